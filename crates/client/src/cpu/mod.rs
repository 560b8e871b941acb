//! Phlox's own backend, which runs its compiler's code on this machine's CPU.

mod backend;
mod code;
mod copy;
mod dispatch;
mod host;
mod job;
mod packed;
mod queue;
mod runs;
mod transfer;

use crate::backend::{Platform, own};
use crate::device::Description;
use crate::worker::Workers;
use crate::{Attribute, ClientOptions, Cpu, Device};
use phlox_distributed::{Cluster, Member};
use phlox_executor::Pool;
use phlox_memory::{FeedQueue, Memory, MemoryOptions};
use phlox_shape::{Result, ensure};
use queue::Flight;
use runs::Launches;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use packed::Copies;

const MOST_DEVICES: usize = 4096;

/// What a client's devices share.
struct Runtime {
    platform: Platform,
    pool: Pool,
    synchronous: bool,
    collective_timeout: Duration,
    /// The other processes, if there are any.
    cluster: Option<Cluster>,
    /// Held while a launch claims its arguments and joins the queues, and counts the launches. So every device
    /// sees them in one order, and a launch only ever waits for earlier ones.
    launches: Mutex<Launches>,
}

struct CpuDevice {
    runtime: Arc<Runtime>,
    memory: Memory,
    transfers: Workers,
    queues: Queues,
}

/// What a device's executions share.
struct Queues {
    launches: Workers,
    /// The executions that may not have ended, oldest first, apart from cheap ones on their callers' threads.
    flights: Mutex<Vec<Flight>>,
    /// The runs that hold temporary memory, or are asking for it.
    arenas: AtomicUsize,
    infeed: FeedQueue,
    outfeed: FeedQueue,
    random_state: Mutex<u128>,
}

impl Device {
    fn runtime(&self) -> &Runtime {
        &own::<CpuDevice>(self.private()).runtime
    }

    fn memory(&self) -> &Memory {
        &own::<CpuDevice>(self.private()).memory
    }

    fn transfers(&self) -> &Workers {
        &own::<CpuDevice>(self.private()).transfers
    }

    fn queues(&self) -> &Queues {
        &own::<CpuDevice>(self.private()).queues
    }
}

fn device(runtime: &Arc<Runtime>, member: Member, memory: Memory) -> Device {
    let is_addressable = member.process == runtime.platform.process_index;
    let attributes = [
        ("instruction_set".into(), Attribute::Text(Cpu::host().name().into())),
        ("threads".into(), Attribute::Integer(runtime.pool.threads() as i64)),
    ];
    let description = Description {
        id: member.id,
        local_hardware_id: member.local_id,
        process_index: member.process,
        is_addressable,
        kind: "cpu".into(),
        attributes: if is_addressable { attributes.into() } else { Vec::new() },
    };
    let (flights, arenas, infeed, outfeed, random_state) = Default::default();
    let (launches, transfers) = (Workers::new("phlox-device"), Workers::new("phlox-transfer"));
    let queues = Queues { launches, flights, arenas, infeed, outfeed, random_state };
    Device::new(
        runtime.clone(),
        description,
        CpuDevice { runtime: runtime.clone(), memory, transfers, queues },
    )
}

/// The devices of a new client.
pub(crate) fn devices(options: &ClientOptions) -> Result<Vec<Device>> {
    let count = options.devices;
    ensure!(
        (1..=MOST_DEVICES).contains(&count),
        "the number of devices must be from 1 to {MOST_DEVICES}, not {count}"
    );
    ensure!(options.threads != Some(0), "a client needs at least one thread");
    ensure!(!options.collective_timeout.is_zero(), "the timeout of collectives must not be zero");
    let mut ids = options.allowed_devices.clone().unwrap_or_else(|| (0..count).collect());
    ids.sort_unstable();
    ids.dedup();
    ensure!(
        ids.last().is_some_and(|&id| id < count),
        "the allowed devices {ids:?} must be some of the ids below {count}"
    );
    let pool = Pool::new(options.threads.unwrap_or(0))?;
    let ClientOptions { synchronous, collective_timeout, .. } = *options;
    let memories = ids.iter().map(|_| Memory::new(&options.memory)).collect::<Result<Vec<_>>>()?;
    let node = options.node.as_ref().filter(|node| node.count() > 1);
    let cluster = node.map(|node| Cluster::join(node, count, &ids, collective_timeout)).transpose()?;
    let members = cluster.as_ref().map_or_else(|| Member::alone(&ids), |cluster| cluster.members().to_vec());
    let (process_index, launches) = (node.map_or(0, |node| node.id() as usize), Mutex::default());
    let platform = Platform {
        name: "cpu".into(),
        version: concat!("phlox ", env!("CARGO_PKG_VERSION")).into(),
        attributes: vec![("compiler_build".into(), Attribute::Text(env!("PHLOX_COMPILER_HASH").into()))],
        process_index,
        runtime: env!("PHLOX_RUNTIME_HASH").into(),
        has_compiler: cfg!(feature = "compiler"),
    };
    let runtime = Arc::new(Runtime { platform, pool, synchronous, collective_timeout, cluster, launches });
    // Nothing is ever allocated on another process's device.
    let (mut memories, unused) = (memories.into_iter(), Memory::new(&MemoryOptions::default())?);
    let make = |member: Member| {
        let memory = (member.process == process_index).then(|| memories.next()).flatten();
        device(&runtime, member, memory.unwrap_or_else(|| unused.clone()))
    };
    Ok(members.into_iter().map(make).collect())
}

//! A device: its memory, its queues and its hidden state.

use crate::client::Runtime;
use crate::launch::Flight;
use crate::plugin::{PluginDevice, lacks};
use crate::worker::Workers;
use crate::{Attribute, Cpu, lock};
use phlox_distributed::Member;
use phlox_memory::{Feed, FeedQueue, Memory, MemoryStats, layout};
use phlox_shape::{ArrayShape, Error, ErrorKind, Literal, Result, ensure};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

#[expect(clippy::large_enum_variant, reason = "it is always in an `Arc`, and launches would pay for a box")]
enum State {
    Cpu(CpuDevice),
    Plugin(PluginDevice),
}

struct CpuDevice {
    member: Member,
    runtime: Arc<Runtime>,
    memory: Memory,
    transfers: Workers,
    queues: Queues,
}

/// What a device's executions share.
pub(crate) struct Queues {
    pub launches: Workers,
    /// The executions that may not have ended, oldest first, apart from cheap ones on their callers' threads.
    pub flights: Mutex<Vec<Flight>>,
    /// The runs that hold temporary memory, or are asking for it.
    pub arenas: AtomicUsize,
    pub infeed: FeedQueue,
    pub outfeed: FeedQueue,
    pub random_state: Mutex<u128>,
}

/// Holds buffers and runs programs. Clones are the same device, and compare equal.
#[derive(Clone)]
pub struct Device(Arc<State>);

impl From<PluginDevice> for Device {
    fn from(device: PluginDevice) -> Self {
        Self(Arc::new(State::Plugin(device)))
    }
}

impl Device {
    pub(crate) fn new(member: Member, runtime: Arc<Runtime>, memory: Memory) -> Self {
        let (flights, arenas, infeed, outfeed, random_state) = Default::default();
        let queues =
            Queues { launches: Workers::new("phlox-device"), flights, arenas, infeed, outfeed, random_state };
        Self(Arc::new(State::Cpu(CpuDevice {
            member,
            runtime,
            memory,
            transfers: Workers::new("phlox-transfer"),
            queues,
        })))
    }

    pub(crate) fn plugin(&self) -> Option<&PluginDevice> {
        if let State::Plugin(device) = &*self.0 { Some(device) } else { None }
    }

    /// Each public method turns a plugin's device away before it gets here.
    fn cpu(&self) -> &CpuDevice {
        let State::Cpu(device) = &*self.0 else { unreachable!("a plugin's device is on the CPU's path") };
        device
    }

    fn queues_for(&self, what: &str) -> Result<&Queues> {
        if self.plugin().is_some() {
            Err(lacks(what))
        } else {
            self.check_addressable().map(|()| self.queues())
        }
    }

    pub(crate) fn check_addressable(&self) -> Result<()> {
        ensure!(self.is_addressable(), "device {} belongs to process {}", self.id(), self.process_index());
        Ok(())
    }

    pub(crate) fn shares_client(&self, other: &Self) -> bool {
        match (&*self.0, &*other.0) {
            (State::Cpu(a), State::Cpu(b)) => Arc::ptr_eq(&a.runtime, &b.runtime),
            (State::Plugin(a), State::Plugin(b)) => Arc::ptr_eq(&a.connection, &b.connection),
            _ => false,
        }
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.cpu().runtime
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.cpu().memory
    }

    pub(crate) fn transfers(&self) -> &Workers {
        &self.cpu().transfers
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.cpu().queues
    }

    /// The number that names it among the devices of all processes.
    pub fn id(&self) -> usize {
        self.plugin().map_or_else(|| self.cpu().member.id, |device| device.description().id)
    }

    /// The number that names it on its own machine.
    pub fn local_hardware_id(&self) -> usize {
        self.plugin()
            .map_or_else(|| self.cpu().member.local_id, |device| device.description().local_hardware_id)
    }

    /// The process that can use it.
    pub fn process_index(&self) -> usize {
        self.plugin().map_or_else(|| self.cpu().member.process, |device| device.description().process_index)
    }

    /// Whether this process can use it.
    pub fn is_addressable(&self) -> bool {
        let is_own = || self.cpu().member.process == self.runtime().process;
        self.plugin().map_or_else(is_own, |device| device.description().is_addressable)
    }

    /// The kind of hardware.
    pub fn kind(&self) -> &str {
        self.plugin().map_or("cpu", |device| &device.description().kind)
    }

    /// Facts about it, by name.
    pub fn attributes(&self) -> Vec<(String, Attribute)> {
        if let Some(device) = self.plugin() {
            return device.description().attributes.clone();
        }
        if !self.is_addressable() {
            return Vec::new();
        }
        let (level, threads) = (Cpu::host().name().into(), self.runtime().pool.threads() as i64);
        vec![
            ("instruction_set".into(), Attribute::Text(level)),
            ("threads".into(), Attribute::Integer(threads)),
        ]
    }

    /// The state of its memory. What a plugin does not count is 0, and its limit `usize::MAX`.
    pub fn memory_stats(&self) -> Result<MemoryStats> {
        self.check_addressable()?;
        self.plugin().map_or_else(|| Ok(self.memory().stats()), PluginDevice::memory_stats)
    }

    /// The shape that a buffer has when it is asked for with this one. The CPU keeps the order of the dimensions,
    /// and drops tiles and packing. A plugin may add its own, which do not show.
    pub fn device_shape(&self, shape: &ArrayShape) -> Result<ArrayShape> {
        shape.validate().map(|()| {
            if *shape == ArrayShape::new(shape.ty(), shape.dims()) {
                shape.clone()
            } else {
                layout::dense(shape)
            }
        })
    }

    /// The shape in the layout that takes the least of this device's memory.
    pub fn compact_shape(&self, shape: &ArrayShape) -> Result<ArrayShape> {
        if self.plugin().is_some() {
            return Err(lacks("asking for a compact layout"));
        }
        shape.validate().map(|()| layout::compact(shape))
    }

    /// The memory that a buffer of this shape takes.
    pub fn bytes_needed(&self, shape: &ArrayShape) -> Result<usize> {
        if self.plugin().is_some() {
            return Err(lacks("asking for a size before there is a buffer"));
        }
        layout::bytes(&self.device_shape(shape)?)
    }

    /// Queues a [`Feed`] or a `&Literal` for the next `infeed` on this device. It does not block.
    pub fn infeed(&self, feed: impl Into<Feed>) -> Result<()> {
        self.queues_for("infeed")?.infeed.push(feed.into());
        Ok(())
    }

    /// Waits for the oldest value that an `outfeed` on this device has left. After `timeout` the error is
    /// `DeadlineExceeded`.
    pub fn outfeed(&self, timeout: Option<Duration>) -> Result<Literal> {
        let start = Instant::now();
        let keep_waiting = || match timeout.filter(|&timeout| start.elapsed() >= timeout) {
            Some(timeout) => {
                Err(Error::new(ErrorKind::DeadlineExceeded, format!("no outfeed came within {timeout:?}")))
            }
            None => Ok(()),
        };
        self.queues_for("outfeed")?.outfeed.pop(&keep_waiting)?.to_literal()
    }

    /// Cancels the device's executions and waits for them to end, empties its feed queues and fails their waiters,
    /// zeroes the state of `rng`, and returns idle memory to the system. Buffers stay valid.
    pub fn reset(&self) -> Result<()> {
        let queues = self.queues_for("resetting a device")?;
        let flights = lock(&queues.flights).clone();
        // The newest go first, so that none starts when an older one ends.
        flights.iter().rev().for_each(Flight::cancel);
        // A callback would be waiting for its own execution.
        if !crate::worker::is_nested() {
            flights.iter().for_each(|flight| drop(flight.done.wait()));
        }
        queues.infeed.reset();
        queues.outfeed.reset();
        *lock(&queues.random_state) = 0;
        self.memory().trim();
        Ok(())
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Device({} {})", self.kind(), self.id())
    }
}

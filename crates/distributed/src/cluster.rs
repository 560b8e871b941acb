//! The devices of all processes, and the way to them.

use crate::Node;
use crate::mpi::{self, Channel, Rank, RunLink, Stamp, World};
use phlox_executor::exchange::Transport;
use phlox_shape::{Error, ErrorKind, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// Starts each value in the store, since another release may mean something else by the rest.
const RELEASE: &str = concat!("phlox ", env!("CARGO_PKG_VERSION"), "\n");

/// One device of a [`Cluster`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its number among the devices of all processes.
    pub id: usize,
    /// Its number in its own process.
    pub local_id: usize,
    /// The process that can use it.
    pub process: usize,
}

impl Member {
    /// The devices of a process that has no others beside it.
    pub fn alone(ids: &[usize]) -> Vec<Self> {
        ids.iter().map(|&id| Self { id, local_id: id, process: 0 }).collect()
    }
}

/// What a process tells the others.
#[derive(Serialize, Deserialize)]
struct Topology {
    processes: u32,
    /// The number of ids that it takes, and those of them that are devices.
    span: u32,
    devices: Vec<u32>,
    /// Why it cannot use MPI.
    obstacle: Option<String>,
}

struct Link {
    world: &'static World,
    channel: Channel,
    /// Each process's.
    ranks: Vec<Rank>,
}

/// What one client knows of the clients that the other processes made with it.
pub struct Cluster {
    process: usize,
    members: Vec<Member>,
    /// Programs without collectives need none, so its error waits until one does.
    link: Result<Link>,
}

/// The keys of the n-th client that each process makes with one store.
struct Meeting<'a> {
    node: &'a Node,
    number: usize,
    timeout: Duration,
}

impl Meeting<'_> {
    fn key(&self, topic: &str, process: u32) -> Vec<u8> {
        format!("phlox/{}/{topic}/{process}", self.number).into()
    }

    /// Gives every process's value, in their order.
    fn share<T: Serialize + DeserializeOwned>(&self, topic: &str, own: &T) -> Result<Vec<T>> {
        let (store, start) = (self.node.store(), Instant::now());
        let value = postcard::to_extend(own, RELEASE.as_bytes().to_vec());
        store.put(
            &self.key(topic, self.node.id()),
            &value.map_err(|error| Error::internal(error.to_string()))?,
        )?;
        let of = |process| {
            let value = store.get(&self.key(topic, process), self.timeout.saturating_sub(start.elapsed()));
            let late = format!("process {process} made no client within {:?}", self.timeout);
            let value = value.map_err(|error| error.at(format_args!("waiting for process {process}")))?;
            let value = value.ok_or_else(|| Error::new(ErrorKind::DeadlineExceeded, late))?;
            let read =
                value.strip_prefix(RELEASE.as_bytes()).and_then(|rest| postcard::from_bytes(rest).ok());
            read.ok_or_else(|| Error::invalid(format!("process {process} is not running {}", RELEASE.trim())))
        };
        (0..self.node.count()).map(of).collect()
    }

    /// MPI starts only if it can in every process, since each waits in it for the rest.
    fn link(&self, topologies: &[Topology]) -> Result<Link> {
        let unusable = |process: usize, why: &str| {
            Error::new(ErrorKind::FailedPrecondition, format!("process {process} cannot use MPI: {why}"))
        };
        let own = self.node.id() as usize;
        for process in std::iter::once(own).chain(0..topologies.len()) {
            topologies[process].obstacle.as_ref().map_or(Ok(()), |why| Err(unusable(process, why)))?;
        }
        let world = World::get();
        let address = world.as_ref().map(|world| world.new_channel()).map_err(ToString::to_string);
        let addresses = self.share("rank", &address)?.into_iter().enumerate();
        let addresses = addresses.map(|(process, address)| address.map_err(|why| unusable(process, &why)));
        let (addresses, world): (Vec<Channel>, _) = (addresses.collect::<Result<_>>()?, world?);
        let ranks: Vec<_> = addresses.iter().map(|address| address.rank).collect();
        if ranks.len() != world.size as usize || !(0..world.size).all(|rank| ranks.contains(&rank)) {
            return Err(unusable(own, "one `mpirun` must start all of the processes, and no others"));
        }
        Ok(Link { world, channel: addresses[0], ranks })
    }
}

impl Cluster {
    /// Tells the other processes of this one's devices, whose `local_ids` rise and are below `span`, and waits up to
    /// `timeout` to hear of theirs.
    pub fn join(node: &Node, span: usize, local_ids: &[usize], timeout: Duration) -> Result<Self> {
        let mut meeting = Meeting { node, number: 0, timeout };
        while node.store().get(&meeting.key("topology", node.id()), Duration::ZERO)?.is_some() {
            meeting.number += 1;
        }
        let own = Topology {
            processes: node.count(),
            span: span as u32,
            devices: local_ids.iter().map(|&id| id as u32).collect(),
            obstacle: mpi::check(node.count()).err().map(|error| error.to_string()),
        };
        let (topologies, mut members, mut first) = (meeting.share("topology", &own)?, Vec::new(), 0);
        for (process, Topology { processes, span, devices, .. }) in topologies.iter().enumerate() {
            let count = node.count();
            ensure!(
                *processes == count,
                "process {process} counts {processes} processes, and this one {count}"
            );
            let member = |&id: &u32| Member { id: first + id as usize, local_id: id as usize, process };
            members.extend(devices.iter().map(member));
            first += *span as usize;
        }
        Ok(Self { process: node.id() as usize, members, link: meeting.link(&topologies) })
    }

    /// The devices of all processes, by rising id.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    fn process_of(&self, id: usize) -> usize {
        let found = self.members.binary_search_by_key(&id, |member| member.id);
        found.map_or(self.process, |i| self.members[i].process)
    }

    /// Fails if collectives cannot reach the devices with these ids.
    pub fn check_reach(&self, ids: &[usize]) -> Result<()> {
        match &self.link {
            Err(error) if ids.iter().any(|&id| self.process_of(id) != self.process) => {
                Err(error.clone().at("collectives between processes run over MPI"))
            }
            _ => Ok(()),
        }
    }

    /// Begins the next run on the devices with these ids, if they reach another process. The n-th that each process
    /// begins on them are one run, and must have one `launch_id` and one [hash](phlox_executor::exchange::pattern) of
    /// their `exchanges`.
    pub fn begin(&self, ids: &[usize], launch_id: Option<u32>, exchanges: u64) -> Option<Box<dyn Transport>> {
        let Link { world, channel, ranks } = self.link.as_ref().ok()?;
        let places: Vec<_> = ids.iter().map(|&id| (id, ranks[self.process_of(id)])).collect();
        let is_spread = places.iter().any(|&(_, rank)| rank != world.rank);
        is_spread
            .then(|| Box::new(RunLink::begin(world, *channel, places, Stamp { launch_id, exchanges })) as _)
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").field("process", &self.process).field("members", &self.members).finish()
    }
}

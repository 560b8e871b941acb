//! How the devices of one run trade arrays. Like [`program`](crate::program), this is internal to Phlox, and may
//! change in any release.
//!
//! Devices of one process copy through shared memory, and a [`Transport`] reaches the rest. Either way, the n-th
//! part that one device sends to another is the n-th that the other receives from it, so groups of devices may take
//! different paths through the program.

mod rendezvous;
mod route;
mod sum;
mod table;

pub use rendezvous::Rendezvous;

use crate::Loaded;
use crate::program::HostOp;
use phlox_shape::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    Gather,
    AllToAll,
    Permute,
    Sum,
}

/// What the sender and the receiver of a part must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    kind: Kind,
    /// A hash of the group's members.
    group: u64,
    bytes: usize,
}

impl Label {
    /// The size of the part.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Checks that the device with the id `sender` sent what the one with the id `receiver` expects.
    pub fn check(&self, expected: &Self, sender: usize, receiver: usize) -> Result<()> {
        if self == expected {
            return Ok(());
        }
        let is_alike = (self.kind, self.bytes) == (expected.kind, expected.bytes);
        let other = if is_alike { " in another group" } else { "" };
        Err(Error::invalid(format!(
            "the devices are at different collectives: device {sender} at {self}, and device {receiver} at \
            {expected}{other}"
        )))
    }
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self.kind {
            Kind::Gather => "a gather",
            Kind::AllToAll => "an all-to-all",
            Kind::Permute => "a permutation",
            Kind::Sum => "a sum",
        };
        write!(f, "{kind} of {}-byte parts", self.bytes)
    }
}

/// One part's way between two devices, which are named by their places in the run.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// The sender.
    pub from: usize,
    /// The receiver.
    pub to: usize,
    /// What both must agree on.
    pub label: Label,
}

/// How far a [`Transfer`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The other device has not arrived.
    Waiting,
    /// Bytes move for as long as it is polled.
    Moving,
    /// Its memory is no longer in use.
    Done,
}

/// A part on its way to or from another process. It is dropped unfinished only after [`Transport::fail`], and then
/// waits until its memory is no longer in use.
pub trait Transfer {
    /// Moves it on, without blocking.
    fn poll(&mut self) -> Result<Progress>;
}

/// One run's way to its devices in other processes.
pub trait Transport: Send + Sync {
    /// Whether the device in this place is another process's.
    fn is_remote(&self, place: usize) -> bool;

    /// Starts to send a part.
    ///
    /// # Safety
    /// `source` holds the part, unchanged, until the transfer is dropped.
    unsafe fn send(&self, part: Part, source: *const u8) -> Result<Box<dyn Transfer + '_>>;

    /// Starts to receive a part.
    ///
    /// # Safety
    /// `target` has room for the part, and nothing else touches it until the transfer is dropped.
    unsafe fn receive(&self, part: Part, target: *mut u8) -> Result<Box<dyn Transfer + '_>>;

    /// Gives the run's first error to the other processes.
    fn fail(&self, error: &Error);

    /// The error that another process has given.
    fn failure(&self) -> Option<Error>;

    /// Ends the share of one of this process's devices. What is sent to it from now on fails the run.
    fn leave(&self, place: usize);
}

/// A hash of a list that is the same in every process: FNV-1a.
pub fn hash(list: impl Iterator<Item = usize>) -> u64 {
    list.fold(0xcbf29ce484222325, |hash, number| (hash ^ number as u64).wrapping_mul(0x100000001b3))
}

/// A hash of the sizes of a program's exchanges, and of which source instruction each comes from. Two compilations of
/// one module for different CPUs may order them differently, and alike parts would then be mistaken for each other.
pub fn pattern(loaded: &Loaded) -> u64 {
    let hosts = loaded.hosts.iter().zip(&loaded.host_origins);
    let exchanges = hosts.filter(|(host, _)| matches!(host.op, HostOp::Exchange(_)));
    let mut order: Vec<_> =
        exchanges.enumerate().map(|(i, (host, origin))| (origin, i, host.result_shape.bytes())).collect();
    order.sort_unstable();
    hash(order.into_iter().flat_map(|(_, i, bytes)| [i, bytes]))
}

/// The error of devices that wait for the one with this id, which has ended its share of the run.
pub fn ended_early(id: usize) -> Error {
    Error::invalid(format!("device {id} ended its run without reaching this collective"))
}

//! What ranks tell each other. The notes from one rank are read in the order in which it wrote them.

use super::communicator::{Rank, Tag};
use phlox_executor::exchange::Label;
use phlox_shape::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// Keeps the runs of one client apart from another's. It is the n-th that some rank has made.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Channel {
    pub rank: Rank,
    pub(super) number: u32,
}

/// A client's runs on one list of devices, which every process begins in the same order.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Series {
    pub channel: Channel,
    /// A hash of the list.
    pub devices: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct RunId {
    pub series: Series,
    pub number: u64,
}

/// How many runs of each series a rank has begun.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Begun(HashMap<Series, u64>);

impl Begun {
    pub fn next(&mut self, series: Series) -> RunId {
        let count = self.0.entry(series).or_default();
        *count += 1;
        RunId { series, number: *count - 1 }
    }

    pub fn has(&self, run: RunId) -> bool {
        self.0.get(&run.series).is_some_and(|&count| run.number < count)
    }
}

/// What the processes of a run must agree on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub launch_id: Option<u32>,
    /// A hash of the program's exchanges.
    pub exchanges: u64,
}

/// One part of an exchange, between the devices with two ids.
#[derive(Serialize, Deserialize)]
pub(super) struct Parcel {
    pub from: usize,
    pub to: usize,
    pub label: Label,
    pub stamp: Stamp,
    pub contents: Contents,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Contents {
    /// The bytes are the rest of the note's message, and are put here once it has been read.
    Enclosed(#[serde(skip)] Vec<u8>),
    /// They follow in chunks with this tag. The sender cannot go on until they are received.
    Follow(Tag),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// Sets a key of the store to the rest of the message.
    Put(Vec<u8>),
    Parcel(RunId, Parcel),
    /// The chunks with this tag are being received.
    Taking(Tag),
    Failed(RunId, Failure),
    /// The process is exiting, and begins no more runs. It goes on with these while it waits for the others.
    Leaving(Begun),
    /// Every process is exiting, and this one sends nothing more.
    Last,
}

/// An error's code and message.
#[derive(Serialize, Deserialize)]
pub(super) struct Failure(i32, String);

impl Failure {
    pub fn of(error: &Error) -> Self {
        Self(error.kind().code(), error.message().into())
    }

    pub fn into_error(self) -> Error {
        Error::new(ErrorKind::from_code(self.0), self.1)
    }
}

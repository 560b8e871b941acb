//! This process's notes: those on their way, and what it has learnt from those it has read.

use super::communicator::{Mpi, Rank, Request, Tag};
use super::note::{Begun, Contents, Failure, Note, Parcel, RunId};
use phlox_executor::exchange::ended_early;
use phlox_shape::{Error, ErrorKind, Result};
use std::collections::{HashMap, VecDeque};

const NOTES: Tag = 0;
/// MPI counts a message's bytes in 31 bits. This is also the memory that throwing a part away takes.
const CHUNK_BYTES: usize = 64 << 20;

/// Where each chunk of a part starts, and its size.
pub(super) fn chunks(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..bytes).step_by(CHUNK_BYTES).map(move |start| (start, CHUNK_BYTES.min(bytes - start)))
}

/// A message in memory of the office's own.
struct Letter {
    rank: Rank,
    request: Request,
    bytes: Vec<u8>,
}

/// Receives a part that nothing wants, since its sender cannot take it back.
struct Drain {
    chunk: Letter,
    tag: Tag,
    bytes_left: usize,
}

/// What has come for a run, which this process may not have begun.
#[derive(Default)]
pub(super) struct Mailbox {
    pub parcels: VecDeque<(Rank, Parcel)>,
    failure: Option<Error>,
    /// The ids of this process's devices that have ended.
    ended: Vec<usize>,
}

pub(super) struct Office {
    pub mpi: Mpi,
    outgoing: Vec<Letter>,
    incoming: Vec<Letter>,
    drains: Vec<Drain>,
    pub store: HashMap<Vec<u8>, Vec<u8>>,
    pub begun: Begun,
    /// A run that has been begun and is not here has ended.
    pub runs: HashMap<RunId, Mailbox>,
    /// The large parts that devices are sending, and whether each is being received.
    pub sending: HashMap<(Rank, Tag), bool>,
    /// The number that they are receiving.
    pub receiving: usize,
    last_tag: Tag,
    /// The ranks that are exiting, this one included, and what each has begun.
    pub leaving: HashMap<Rank, Begun>,
    /// The number of others that have written their last note.
    pub silent: Rank,
    /// Why nothing more can be sent.
    pub fault: Option<Error>,
    /// Whether MPI has been finalised, or is about to be.
    pub is_closed: bool,
}

impl Office {
    pub fn new(mpi: Mpi) -> Self {
        let (outgoing, incoming, drains, store, begun, runs, sending, leaving) = Default::default();
        let (receiving, last_tag, silent, fault, is_closed) = Default::default();
        Self {
            mpi,
            outgoing,
            incoming,
            drains,
            store,
            begun,
            runs,
            sending,
            receiving,
            last_tag,
            leaving,
            silent,
            fault,
            is_closed,
        }
    }

    pub fn others(&self) -> impl Iterator<Item = Rank> + use<> {
        let own = self.mpi.rank;
        (0..self.mpi.size).filter(move |&rank| rank != own)
    }

    /// Whether any message of its own is on its way.
    pub fn is_busy(&self) -> bool {
        !(self.outgoing.is_empty() && self.incoming.is_empty() && self.drains.is_empty())
    }

    pub fn new_tag(&mut self) -> Tag {
        self.last_tag = self.last_tag % self.mpi.last_tag + 1;
        self.last_tag
    }

    /// After an error of MPI's, nothing tells which messages arrived.
    pub fn checked<T>(&mut self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.fault.get_or_insert(error).clone())
    }

    /// Sends a note, with these bytes after it.
    pub fn write(&mut self, rank: Rank, note: &Note, rest: &[u8]) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)?;
        let mut bytes = postcard::to_stdvec(note).map_err(|error| Error::internal(error.to_string()))?;
        bytes.extend_from_slice(rest);
        // SAFETY: the office lives as long as the process, and keeps the bytes until the request has ended.
        let request = unsafe { self.mpi.send(bytes.as_ptr(), bytes.len(), rank, NOTES) };
        self.checked(request).map(|request| self.outgoing.push(Letter { rank, request, bytes }))
    }

    fn receive(&self, rank: Rank, tag: Tag, mut bytes: Vec<u8>) -> Result<Letter> {
        // SAFETY: as in `write`.
        let request = unsafe { self.mpi.receive(bytes.as_mut_ptr(), bytes.len(), rank, tag) }?;
        Ok(Letter { rank, request, bytes })
    }

    fn drain(&mut self, rank: Rank, tag: Tag, bytes: usize) {
        let Some((_, first)) = chunks(bytes).next().filter(|_| !self.is_closed) else { return };
        let chunk = self.receive(rank, tag, vec![0; first]);
        let drain = self.checked(chunk).map(|chunk| Drain { chunk, tag, bytes_left: bytes - first });
        self.drains.extend(drain);
    }

    pub fn discard(&mut self, rank: Rank, parcel: &Parcel) {
        if let Contents::Follow(tag) = parcel.contents {
            self.drain(rank, tag, parcel.label.bytes());
        }
    }

    /// Keeps a parcel for its device, unless that will never ask for it.
    fn deliver(&mut self, run: RunId, rank: Rank, parcel: Parcel) {
        let is_open = self.fault.is_none();
        match self.mailbox(run) {
            Some(mailbox) if mailbox.failure.is_some() => {}
            Some(mailbox) if is_open && !mailbox.ended.contains(&parcel.to) => {
                return mailbox.parcels.push_back((rank, parcel));
            }
            _ => _ = self.write(rank, &Note::Failed(run, Failure::of(&ended_early(parcel.to))), &[]),
        }
        self.discard(rank, &parcel);
    }

    fn mailbox(&mut self, run: RunId) -> Option<&mut Mailbox> {
        if self.begun.has(run) { self.runs.get_mut(&run) } else { Some(self.runs.entry(run).or_default()) }
    }

    /// Changes a run's mailbox, and gets rid of the parcels that it then has no use for.
    fn update(&mut self, run: RunId, change: impl FnOnce(&mut Mailbox)) {
        let Some(mailbox) = self.mailbox(run) else { return };
        change(mailbox);
        std::mem::take(&mut mailbox.parcels)
            .into_iter()
            .for_each(|(rank, parcel)| self.deliver(run, rank, parcel));
    }

    pub fn fail(&mut self, run: RunId, error: Error) {
        self.update(run, |mailbox| _ = mailbox.failure.get_or_insert(error));
    }

    pub fn end_device(&mut self, run: RunId, id: usize) {
        self.update(run, |mailbox| mailbox.ended.push(id));
    }

    pub fn end_run(&mut self, run: RunId) {
        let parcels = self.runs.remove(&run).into_iter().flat_map(|mailbox| mailbox.parcels);
        parcels.for_each(|(rank, parcel)| self.deliver(run, rank, parcel));
    }

    /// A run's error, given the id and the rank of each of its devices.
    pub fn failure(&self, run: RunId, devices: &[(usize, Rank)]) -> Option<Error> {
        let absent = || {
            let has_left = |rank| self.leaving.get(rank).is_some_and(|begun| !begun.has(run));
            let (id, _) = devices.iter().find(|(_, rank)| has_left(rank))?;
            let message = format!("the process of device {id} exited without launching this run");
            Some(Error::new(ErrorKind::FailedPrecondition, message))
        };
        self.runs
            .get(&run)
            .and_then(|mailbox| mailbox.failure.clone())
            .or_else(|| self.fault.clone())
            .or_else(absent)
    }

    fn read(&mut self, rank: Rank, message: &[u8]) -> Result<()> {
        let malformed = |error| Error::invalid(format!("cannot read a message from rank {rank}: {error}"));
        let (note, rest) = postcard::take_from_bytes(message).map_err(malformed)?;
        match note {
            Note::Put(key) => _ = self.store.insert(key, rest.to_vec()),
            Note::Parcel(run, mut parcel) => {
                if let Contents::Enclosed(bytes) = &mut parcel.contents {
                    bytes.extend_from_slice(rest);
                }
                self.deliver(run, rank, parcel);
            }
            Note::Taking(tag) => _ = self.sending.entry((rank, tag)).and_modify(|is_taken| *is_taken = true),
            Note::Failed(run, failure) => self.fail(run, failure.into_error()),
            Note::Leaving(begun) => _ = self.leaving.insert(rank, begun),
            Note::Last => self.silent += 1,
        }
        Ok(())
    }

    fn has_ended(&mut self, letter: &mut Letter) -> Option<Result<()>> {
        self.mpi.test(&mut letter.request).map(|outcome| self.checked(outcome))
    }

    fn collect(&mut self) -> Result<()> {
        while let Some((rank, bytes)) = self.mpi.probe(NOTES)? {
            self.incoming.push(self.receive(rank, NOTES, vec![0; bytes])?);
        }
        Ok(())
    }

    /// Moves every message on, and reads the notes that have come. It does not block.
    pub fn pump(&mut self) {
        if self.is_closed {
            return;
        }
        let outcome = self.collect();
        self.checked(outcome).ok();
        for mut letter in std::mem::take(&mut self.incoming) {
            let is_next = self.incoming.iter().all(|earlier| earlier.rank != letter.rank);
            match is_next.then(|| self.has_ended(&mut letter)).flatten() {
                Some(outcome) => {
                    let outcome = outcome.and_then(|()| self.read(letter.rank, &letter.bytes));
                    self.checked(outcome).ok();
                }
                None => self.incoming.push(letter),
            }
        }
        for mut letter in std::mem::take(&mut self.outgoing) {
            if self.has_ended(&mut letter).is_none() {
                self.outgoing.push(letter);
            }
        }
        for mut drain in std::mem::take(&mut self.drains) {
            match self.has_ended(&mut drain.chunk) {
                Some(_) => self.drain(drain.chunk.rank, drain.tag, drain.bytes_left),
                None => self.drains.push(drain),
            }
        }
    }
}

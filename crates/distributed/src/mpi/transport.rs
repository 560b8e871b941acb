//! One run's parts, on their way between processes.

use super::communicator::{Rank, Request, Tag};
use super::note::{Channel, Contents, Failure, Note, Parcel, RunId, Series, Stamp};
use super::office::{Office, chunks};
use super::world::{GRACE, World};
use phlox_executor::exchange::{Part, Progress, Transfer, Transport, hash};
use phlox_shape::{Error, Result, ensure};
use std::collections::VecDeque;

/// Up to this size a part is copied into its note, and its sender does not wait.
const ENCLOSED_BYTES: usize = 4096;

pub(crate) struct RunLink {
    world: &'static World,
    run: RunId,
    stamp: Stamp,
    /// The id and the rank of the device in each place.
    places: Vec<(usize, Rank)>,
}

impl RunLink {
    pub fn begin(world: &'static World, channel: Channel, places: Vec<(usize, Rank)>, stamp: Stamp) -> Self {
        let (devices, mut office) = (hash(places.iter().map(|place| place.0)), world.office());
        let run = office.begun.next(Series { channel, devices });
        office.runs.entry(run).or_default();
        Self { world, run, stamp, places }
    }

    fn check(&self, office: &Office) -> Result<()> {
        office.failure(self.run, &self.places).map_or(Ok(()), Err)
    }
}

impl Drop for RunLink {
    fn drop(&mut self) {
        self.world.office().end_run(self.run);
    }
}

/// A part that is being sent or received.
struct Passage<'a> {
    link: &'a RunLink,
    part: Part,
    phase: Phase,
    /// The chunks that have not ended, in order.
    requests: VecDeque<Request>,
}

#[derive(Clone, Copy)]
enum Phase {
    Sending(Rank, Tag),
    /// No note has come yet for the part that goes here.
    Expecting(*mut u8),
    Receiving,
    Done,
}

impl Transport for RunLink {
    fn is_remote(&self, place: usize) -> bool {
        self.places[place].1 != self.world.rank
    }

    unsafe fn send(&self, part: Part, source: *const u8) -> Result<Box<dyn Transfer + '_>> {
        let mut passage =
            Box::new(Passage { link: self, part, phase: Phase::Done, requests: VecDeque::new() });
        let ((from, _), (to, rank), label) = (self.places[part.from], self.places[part.to], part.label);
        let note = |contents| Note::Parcel(self.run, Parcel { from, to, label, stamp: self.stamp, contents });
        let mut office = self.world.office();
        if label.bytes() <= ENCLOSED_BYTES {
            // SAFETY: the caller's promise.
            let bytes = unsafe { std::slice::from_raw_parts(source, label.bytes()) };
            office.write(rank, &note(Contents::Enclosed(Vec::new())), bytes)?;
            return Ok(passage);
        }
        let tag = office.new_tag();
        office.write(rank, &note(Contents::Follow(tag)), &[])?;
        office.sending.insert((rank, tag), false);
        passage.phase = Phase::Sending(rank, tag);
        for (start, bytes) in chunks(label.bytes()) {
            // SAFETY: the caller's promise, and dropping the passage waits for its requests.
            let request = unsafe { office.mpi.send(source.add(start), bytes, rank, tag) };
            passage.requests.push_back(office.checked(request)?);
        }
        Ok(passage)
    }

    unsafe fn receive(&self, part: Part, target: *mut u8) -> Result<Box<dyn Transfer + '_>> {
        Ok(Box::new(Passage { link: self, part, phase: Phase::Expecting(target), requests: VecDeque::new() }))
    }

    fn fail(&self, error: &Error) {
        let mut ranks: Vec<_> =
            self.places.iter().map(|place| place.1).filter(|&rank| rank != self.world.rank).collect();
        ranks.sort_unstable();
        ranks.dedup();
        let (mut office, note) = (self.world.office(), Note::Failed(self.run, Failure::of(error)));
        ranks.into_iter().for_each(|rank| _ = office.write(rank, &note, &[]));
        office.fail(self.run, error.clone());
    }

    fn failure(&self) -> Option<Error> {
        self.check(&self.world.office()).err()
    }

    fn leave(&self, place: usize) {
        self.world.office().end_device(self.run, self.places[place].0);
    }
}

impl Passage<'_> {
    fn check_parcel(&self, parcel: &Parcel) -> Result<()> {
        let Parcel { from, to, label, stamp: Stamp { launch_id: theirs, exchanges }, .. } = *parcel;
        let ours = self.link.stamp.launch_id;
        ensure!(
            theirs == ours,
            "the processes launched their runs in different orders: device {from} has the launch id {theirs:?}, and \
            device {to} has {ours:?}"
        );
        label.check(&self.part.label, from, to)?;
        ensure!(
            exchanges == self.link.stamp.exchanges,
            "the programs of devices {from} and {to} differ in their collectives, or in the order of them. Launch the \
            same programs in the same order, and on unlike CPUs compile them for one instruction set"
        );
        Ok(())
    }

    /// Starts on the next parcel from the sender, if it has come.
    fn accept(&mut self, office: &mut Office, target: *mut u8) -> Result<()> {
        let Self { link, part, .. } = *self;
        let Some(parcels) = office.runs.get_mut(&link.run).map(|mailbox| &mut mailbox.parcels) else {
            return Ok(());
        };
        let pair = (link.places[part.from].0, link.places[part.to].0);
        let next = parcels.iter().position(|(_, parcel)| (parcel.from, parcel.to) == pair);
        let Some((rank, parcel)) = next.and_then(|i| parcels.remove(i)) else { return Ok(()) };
        self.check_parcel(&parcel).inspect_err(|_| office.discard(rank, &parcel))?;
        match parcel.contents {
            Contents::Enclosed(bytes) => {
                ensure!(bytes.len() == part.label.bytes(), "a message from rank {rank} has the wrong size");
                // SAFETY: the target has room for the part.
                unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
                self.phase = Phase::Done;
            }
            Contents::Follow(tag) => {
                (self.phase, office.receiving) = (Phase::Receiving, office.receiving + 1);
                office.write(rank, &Note::Taking(tag), &[])?;
                for (start, bytes) in chunks(part.label.bytes()) {
                    // SAFETY: the target has room for the part, and dropping the passage waits for its requests.
                    let request = unsafe { office.mpi.receive(target.add(start), bytes, rank, tag) };
                    self.requests.push_back(office.checked(request)?);
                }
            }
        }
        Ok(())
    }

    /// Forgets the requests that have ended, and gives how many are left.
    fn settle(&mut self, office: &mut Office) -> usize {
        while !office.is_closed
            && let Some(outcome) = self.requests.front_mut().and_then(|request| office.mpi.test(request))
        {
            office.checked(outcome).ok();
            self.requests.pop_front();
        }
        self.requests.len()
    }
}

impl Transfer for Passage<'_> {
    fn poll(&mut self) -> Result<Progress> {
        if let Phase::Done = self.phase {
            return Ok(Progress::Done);
        }
        let office = &mut *self.link.world.office();
        office.pump();
        if let Phase::Expecting(target) = self.phase {
            self.link.check(office)?;
            self.accept(office, target)?;
        }
        let left = self.settle(office);
        self.link.check(office)?;
        Ok(match self.phase {
            Phase::Expecting(_) => Progress::Waiting,
            // A send also ends when the part is thrown away, and MPI may say so before the note of the failure.
            Phase::Sending(rank, tag) if office.sending.get(&(rank, tag)) == Some(&false) => {
                Progress::Waiting
            }
            _ if left == 0 => Progress::Done,
            _ => Progress::Moving,
        })
    }
}

impl Drop for Passage<'_> {
    fn drop(&mut self) {
        let world = self.link.world;
        while let left @ 1.. = self.requests.len() {
            // MPI cannot give the memory back, so the process cannot go on.
            if !world.wait(GRACE, |office| self.settle(office) < left) {
                let [from, to] = [self.part.from, self.part.to].map(|place| self.link.places[place].0);
                let (cause, mpi) =
                    (self.link.failure().map(|error| format!("{error}; and ")), world.office().mpi);
                mpi.abort(&format!(
                    "{}a transfer from device {from} to device {to} has not moved for {GRACE:?}",
                    cause.unwrap_or_default()
                ));
            }
        }
        match self.phase {
            Phase::Sending(rank, tag) => _ = world.office().sending.remove(&(rank, tag)),
            Phase::Receiving => world.office().receiving -= 1,
            Phase::Expecting(_) | Phase::Done => {}
        }
    }
}

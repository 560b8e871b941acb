//! What each device of one process is waiting to send and to receive. One lock guards it all.

use super::route::{Legs, Route};
use super::{Kind, Label, ended_early};
use phlox_shape::{Error, Result};
use smallvec::SmallVec;

/// Up to this size, the second of two devices to arrive copies for both, so that each waits only once.
const SMALL_BYTES: usize = 16 << 10;

pub(super) type Places = SmallVec<[usize; 8]>;

/// A device's open exchange, and the legs of it that nobody has taken.
struct Post {
    label: Label,
    operand: *const u8,
    result: *mut u8,
    sends: Legs,
    receives: Legs,
}

// SAFETY: a device keeps its arrays until it has withdrawn its post and has no readers.
unsafe impl Send for Post {}

#[derive(Default)]
struct Seat {
    post: Option<Post>,
    /// The devices that are copying from its operand, outside the lock.
    readers: usize,
    has_ended: bool,
}

/// A part that its receiver has taken, and must copy and then [release](Table::release).
pub(super) struct Taken {
    pub sender: usize,
    pub source: *const u8,
    target: *mut u8,
    /// For a sum, the same part of the sender's result, which the receiver writes.
    pub reply: *mut u8,
}

// SAFETY: the sender waits for the release, and threads copy distinct ranges.
unsafe impl Sync for Taken {}

impl Taken {
    /// # Safety
    /// The range lies within the part, which has not been released.
    pub unsafe fn copy(&self, start: usize, bytes: usize) {
        // SAFETY: the caller's promise. An operand never overlaps a result.
        unsafe { self.target.add(start).copy_from_nonoverlapping(self.source.add(start), bytes) }
    }
}

pub(super) struct Table {
    seats: Vec<Seat>,
    pub failure: Option<Error>,
}

impl Table {
    pub fn new(places: usize) -> Self {
        Self { seats: (0..places).map(|_| Seat::default()).collect(), failure: None }
    }

    /// Where the leg from one device to another is in the list of each, if both are waiting for it.
    fn find(&self, from: usize, to: usize) -> Option<(usize, usize)> {
        let (sender, receiver) = (self.seats[from].post.as_ref()?, self.seats[to].post.as_ref()?);
        let send = sender.sends.iter().position(|leg| leg.peer == to)?;
        Some((send, receiver.receives.iter().position(|leg| leg.peer == from)?))
    }

    fn take(&mut self, from: usize, to: usize) -> Option<Taken> {
        let (send, receive) = self.find(from, to)?;
        let sender = self.seats[from].post.as_mut()?;
        let offset = sender.sends.swap_remove(send).offset;
        let (source, reply) = (sender.operand.wrapping_add(offset), sender.result.wrapping_add(offset));
        let receiver = self.seats[to].post.as_mut()?;
        let target = receiver.result.wrapping_add(receiver.receives.swap_remove(receive).offset);
        Some(Taken { sender: from, source, target, reply })
    }

    /// Opens a device's exchange, and gives the others that now have something to do. `ids` names each place.
    ///
    /// # Safety
    /// The arrays are the route's, and stay the exchange's alone until [`Table::withdraw`] gives `true`.
    pub unsafe fn post(
        &mut self,
        place: usize,
        route: &Route,
        (operand, result): (*const u8, *mut u8),
        ids: &[usize],
    ) -> Result<Places> {
        let (label, sends, receives) = (route.label, route.sends.clone(), route.receives.clone());
        self.seats[place].post = Some(Post { label, operand, result, sends, receives });
        let mut woken = Places::new();
        let outward = route.sends.iter().map(|leg| (leg.peer, place, leg.peer));
        for (peer, from, to) in outward.chain(route.receives.iter().map(|leg| (leg.peer, leg.peer, place))) {
            let (Some(_), Some(other)) = (self.find(from, to), &self.seats[peer].post) else { continue };
            if let Err(error) = other.label.check(&label, ids[peer], ids[place]) {
                self.seats[place].post = None;
                return Err(error);
            }
            if label.bytes > SMALL_BYTES || label.kind == Kind::Sum {
                woken.extend((to != place).then_some(to));
            } else if let Some(part) = self.take(from, to) {
                // SAFETY: both devices expect this size, and neither can withdraw during the lock.
                unsafe { part.copy(0, label.bytes) };
                woken.extend((peer != place && self.is_done(peer)).then_some(peer));
            }
        }
        Ok(woken)
    }

    /// Takes every part that is ready for a device. Those of a sum come all at once, in the group's order.
    pub fn take_ready(&mut self, place: usize) -> SmallVec<[Taken; 8]> {
        let senders: Places =
            self.seats[place].post.iter().flat_map(|post| &post.receives).map(|leg| leg.peer).collect();
        let is_sum = self.seats[place].post.as_ref().is_some_and(|post| post.label.kind == Kind::Sum);
        if is_sum && senders.iter().any(|&from| self.find(from, place).is_none()) {
            return SmallVec::new();
        }
        let parts: SmallVec<[_; 8]> = senders.into_iter().filter_map(|from| self.take(from, place)).collect();
        parts.iter().for_each(|part| self.seats[part.sender].readers += 1);
        parts
    }

    /// Ends the reading of a part, and says whether its sender was waiting for nothing else.
    pub fn release(&mut self, part: &Taken) -> bool {
        self.seats[part.sender].readers -= 1;
        self.is_done(part.sender)
    }

    /// Whether no other device has anything left to do with a device's arrays.
    pub fn is_done(&self, place: usize) -> bool {
        self.seats[place].readers == 0 && self.awaited(place).next().is_none()
    }

    /// Closes a device's exchange, and says whether its last reader has finished.
    pub fn withdraw(&mut self, place: usize) -> bool {
        self.seats[place].post = None;
        self.seats[place].readers == 0
    }

    pub fn end(&mut self, place: usize) {
        self.seats[place].has_ended = true;
    }

    /// The devices with which one has legs left. Some may be given twice.
    pub fn awaited(&self, place: usize) -> impl Iterator<Item = usize> {
        self.seats[place]
            .post
            .iter()
            .flat_map(|post| post.sends.iter().chain(&post.receives))
            .map(|leg| leg.peer)
    }

    /// The awaited devices that have not come to a device's exchange.
    pub fn missing(&self, place: usize) -> impl Iterator<Item = usize> {
        self.awaited(place).filter(move |&peer| self.find(place, peer).or(self.find(peer, place)).is_none())
    }

    /// Fails if a device waits for one that has ended, or for one that in turn waits for it.
    pub fn check_hope(&self, place: usize, ids: &[usize]) -> Result<()> {
        if let Some(peer) = self.missing(place).find(|&peer| self.seats[peer].has_ended) {
            return Err(ended_early(ids[peer]));
        }
        // A device leaves its exchange only once all of its peers have come, so any ring of waits is for good.
        let (mut seen, mut next) = (vec![false; ids.len()], vec![place]);
        while let Some(waiter) = next.pop() {
            for peer in self.missing(waiter) {
                if peer == place {
                    return Err(Error::invalid(format!(
                        "the devices are at different collectives: device {} and device {} wait for each other",
                        ids[place], ids[waiter]
                    )));
                }
                next.extend((!std::mem::replace(&mut seen[peer], true)).then_some(peer));
            }
        }
        Ok(())
    }
}

//! The pieces of a job that were dealt to one thread, and that any thread may take.
//!
//! A hand outlives the jobs that pass through it, so threads look at it without joining anything. Only one that has
//! taken a piece may touch the job, and the dealer keeps the job alive until every piece has been finished.

use super::sync::{AtomicPtr, AtomicU32, AtomicU64};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Does the pieces that it is given. It must not unwind, and may stop early only if its dealer keeps looking for more.
pub type Job<'a> = &'a (dyn Fn(&mut Pieces) + Sync + 'a);

/// How to take pieces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Draw {
    /// From the front, as the thread that they were dealt to.
    Own,
    /// From the back, so that their own thread keeps those that it had last time.
    Steal,
    /// From the front, and never several at once.
    Single,
}

impl Draw {
    /// The pieces to take, and those that remain. Many small ones go in batches, which keeps threads apart.
    pub fn split(self, left: Range<u32>) -> (Range<u32>, Range<u32>) {
        let count = if self == Self::Single { 1 } else { (left.len() as u32 / 8).max(1) };
        match self {
            Self::Steal => (left.end - count..left.end, left.start..left.end - count),
            _ => (left.start..left.start + count, left.start + count..left.end),
        }
    }
}

#[derive(Default)]
#[repr(align(128))]
pub struct Hand {
    /// The pieces that nobody has taken, with the end in the high half.
    left: AtomicU64,
    unfinished: AtomicU32,
    job: AtomicPtr<()>,
}

fn pack(pieces: Range<u32>) -> u64 {
    u64::from(pieces.end) << 32 | u64::from(pieces.start)
}

fn unpack(word: u64) -> Range<u32> {
    word as u32..(word >> 32) as u32
}

/// The numbers of the pieces that one thread takes from one hand.
pub struct Pieces<'a> {
    hand: &'a Hand,
    draw: Draw,
    batch: Range<u32>,
    taken: u32,
}

impl Pieces<'_> {
    /// Whether some that were taken have not been given yet. A job must not return before they have.
    pub fn is_in_batch(&self) -> bool {
        !self.batch.is_empty()
    }
}

impl Iterator for Pieces<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        if self.batch.is_empty() {
            self.batch = self.hand.take(self.draw)?;
            self.taken += self.batch.len() as u32;
        }
        self.batch.next().map(|piece| piece as usize)
    }
}

impl Hand {
    /// Offers pieces of a job.
    ///
    /// # Safety
    /// The caller is the only dealer of this hand, which [is finished](Hand::is_finished), and it keeps `job` where it
    /// is until it has seen the hand finished again.
    pub unsafe fn deal(&self, job: &Job, pieces: Range<u32>) {
        self.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.unfinished.store(pieces.len() as u32, Relaxed);
        self.left.store(pack(pieces), Release);
    }

    /// Offers more pieces of the same job, and gives the number that are now unfinished.
    ///
    /// # Safety
    /// The caller is the dealer, under the promise of [`Hand::deal`], or is doing one of the pieces.
    pub unsafe fn add(&self, count: u32) -> u32 {
        let before = self.unfinished.fetch_add(count, Relaxed);
        self.left.fetch_add(pack(0..count), Release);
        before + count
    }

    fn take(&self, draw: Draw) -> Option<Range<u32>> {
        let rest =
            |word| Some(unpack(word)).filter(|left| !left.is_empty()).map(|left| pack(draw.split(left).1));
        self.left.fetch_update(Acquire, Relaxed, rest).ok().map(|word| draw.split(unpack(word)).0)
    }

    /// Does pieces of whichever job is in the hand, and says whether there were any.
    pub fn play(&self, draw: Draw) -> bool {
        let Some(batch) = self.take(draw) else { return false };
        let mut pieces = Pieces { hand: self, draw, taken: batch.len() as u32, batch };
        // SAFETY: the job was stored before its pieces, and its dealer waits for the one that this thread holds.
        unsafe { (*self.job.load(Relaxed).cast::<Job>())(&mut pieces) };
        self.unfinished.fetch_sub(pieces.taken, Release);
        true
    }

    /// Whether any piece is left to take.
    pub fn has_pieces(&self) -> bool {
        !unpack(self.left.load(Relaxed)).is_empty()
    }

    /// Whether every piece has been done, and what they wrote can be read.
    pub fn is_finished(&self) -> bool {
        self.unfinished.load(Acquire) == 0
    }
}

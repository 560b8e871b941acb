//! Which steps of a block can start.

use super::sync::{AtomicU32, AtomicU64, spin_loop};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

pub struct Ready {
    /// How many steps each one still waits for.
    waits: Vec<AtomicU32>,
    /// A bit for each step that has been offered and not taken.
    offered: Vec<AtomicU64>,
}

impl Ready {
    pub fn new(waits: &[u32]) -> Self {
        let offered = waits.chunks(64).map(|_| AtomicU64::new(0)).collect();
        Self { waits: waits.iter().map(|&count| AtomicU32::new(count)).collect(), offered }
    }

    /// Tells a step that one before it has finished, and says whether that was the last.
    pub fn release(&self, step: usize) -> bool {
        self.waits[step].fetch_sub(1, AcqRel) == 1
    }

    pub fn can_start(&self, step: usize) -> bool {
        self.waits[step].load(Acquire) == 0
    }

    pub fn offer(&self, step: usize) {
        self.offered[step / 64].fetch_or(1 << (step % 64), Release);
    }

    /// Takes the earliest step on offer, which keeps to the order that was planned for the caches. Each call must have
    /// an offer of its own behind it, though another thread may get that very step.
    pub fn take(&self) -> usize {
        loop {
            for (i, word) in self.offered.iter().enumerate() {
                if let Ok(bits) =
                    word.fetch_update(Acquire, Relaxed, |bits| (bits != 0).then(|| bits & (bits - 1)))
                {
                    return 64 * i + bits.trailing_zeros() as usize;
                }
            }
            spin_loop();
        }
    }
}

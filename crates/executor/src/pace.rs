//! The true time of a step whose estimate is nearly long enough for it to be split.
//!
//! The compiler assumes a fast core and a warm cache. A step that reads from afar takes several times as long, and left
//! on one thread it would soon be most of a run on many.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

/// The estimates that are in doubt.
pub(crate) const DOUBTFUL_NS: Range<u64> = 750..6_000;
/// The least of so many times counts.
const SAMPLES: u32 = 6;

pub(crate) struct Pace {
    samples: AtomicU32,
    least_ns: AtomicU32,
}

impl Pace {
    pub fn new() -> Self {
        Self { samples: AtomicU32::new(0), least_ns: AtomicU32::new(u32::MAX) }
    }

    /// The time to split by, once it is known. An estimate needs a margin that a measurement does not.
    pub fn cost_ns(&self) -> Option<u64> {
        (self.samples.load(Relaxed) >= SAMPLES)
            .then(|| u64::from(self.least_ns.load(Relaxed)).min(1 << 16) * 3 / 2)
    }

    /// Times the whole step on this thread.
    pub fn sample(&self, work: impl FnOnce()) {
        let (start, ()) = (Instant::now(), work());
        self.least_ns.fetch_min(start.elapsed().as_nanos().try_into().unwrap_or(u32::MAX), Relaxed);
        self.samples.fetch_add(1, Relaxed);
    }
}

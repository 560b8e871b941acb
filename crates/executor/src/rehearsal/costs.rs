//! What it costs on this machine for one thread to reach another.

use crate::Pool;
use crate::pool::{self, Backoff, Deal, Job, PATIENCE, Pieces};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

/// The hands that a dealer's cost for each is measured on.
const HANDS: usize = 32;

/// With a longer barrier, the two threads are taking turns on one core.
const SWITCH_NS: f64 = 4_000.0;

/// Times in nanoseconds.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Costs {
    /// Reading the clock.
    pub clock_ns: f64,
    /// The system call that wakes a thread.
    pub signal_ns: f64,
    /// From that call until the thread works.
    pub wake_ns: f64,
    /// Handing a piece to a thread that is awake, and learning that it is done.
    pub barrier_ns: f64,
    /// What each further thread adds to that: the dealer writes its hand, and later reads it.
    pub seat_ns: f64,
}

/// Those of a Xeon of the Skylake family under KVM, for a machine that has no second core to measure with.
impl Default for Costs {
    fn default() -> Self {
        Self { clock_ns: 25.0, signal_ns: 5_000.0, wake_ns: 60_000.0, barrier_ns: 800.0, seat_ns: 30.0 }
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Line(AtomicU64);

/// The lower one, since noise only ever adds time.
pub(super) fn median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2]
}

fn nanoseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64
}

/// Shares two pieces, and keeps the dealer in its own until the other thread has done `theirs`.
fn meet(team: &pool::Driven, theirs: &(dyn Fn() + Sync)) {
    let is_done = Line::default();
    let job = |pieces: &mut Pieces| {
        for piece in pieces {
            let mut backoff = Backoff::default();
            if piece == 1 {
                theirs();
                is_done.0.store(1, Release);
            }
            while is_done.0.load(Acquire) == 0 && team.seat() == 0 {
                team.want(2);
                backoff.wait();
            }
        }
    };
    team.share(&Deal::new(2, 2, (0, 2), false), &(&job as Job), false, || {});
}

impl Costs {
    /// Measures them on two threads of a pool, in some tens of milliseconds. It gives nothing if those cannot get two cores.
    pub fn measure() -> Option<Self> {
        let pool = Pool::new(2).ok().filter(|pool| pool.width(None) == 2)?;
        (0..4).map(|_| Self::sample(&pool)).find(|costs| costs.barrier_ns < SWITCH_NS)
    }

    fn sample(pool: &Pool) -> Self {
        let clock_ns = median((0..101).map(|_| nanoseconds(|| {})));
        let (team, mut signals) = (pool.drive(2), Vec::new());
        let wake_ns = median((0..15).map(|_| {
            std::thread::sleep(PATIENCE + Duration::from_micros(750));
            nanoseconds(|| {
                signals.push(nanoseconds(|| team.want(2)));
                meet(&team, &|| {});
            })
        }));
        let barrier_ns = median((0..301).map(|_| nanoseconds(|| meet(&team, &|| {})) - clock_ns));
        let lines = Vec::from_iter((0..HANDS).map(|_| Line::default()));
        let write = || lines.iter().for_each(|line| line.0.store(1, Relaxed));
        let read = || _ = std::hint::black_box(lines.iter().map(|line| line.0.load(Acquire)).sum::<u64>());
        let seat_ns = median((0..101).map(|_| {
            meet(&team, &write);
            nanoseconds(|| {
                read();
                write();
                // This waits for the stores.
                lines[0].0.fetch_add(1, Relaxed);
            })
        }));
        Self {
            clock_ns,
            signal_ns: median(signals.into_iter()),
            wake_ns,
            barrier_ns,
            seat_ns: seat_ns / HANDS as f64,
        }
    }
}

//! The threads, and the board on which runs offer them work.
//!
//! Whoever has work to share posts it, and does it too. Rayon's threads watch the board for a short while
//! after their last task, so that a run's next step, or the next run, finds them awake.

use phlox_shape::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};

/// How long an idle thread watches the board. Waking one takes about a third of this.
const PATIENCE: Duration = Duration::from_micros(250);
const STACK_BYTES: usize = 16 << 20;

/// A notice is free, being written or withdrawn, or open; its low bits count the threads that are in it.
const HELD: usize = 1 << (usize::BITS - 1);
const OPEN: usize = HELD >> 1;

/// Work that any number of threads can join.
pub(crate) struct Offer<'a> {
    /// Does some of the work as the thread with this number, and says whether there was any.
    pub help: &'a (dyn Fn(usize) -> bool + Sync),
    /// Names the run if the work is short pieces of one step, which that run's threads may do while they wait.
    pub pieces_of: usize,
}

#[derive(Default)]
#[repr(align(128))]
struct Notice {
    state: AtomicUsize,
    offer: AtomicPtr<()>,
    panicked: AtomicBool,
}

struct Board {
    notices: Box<[Notice]>,
    /// The notices from here on have never been used.
    used: AtomicUsize,
    watchers: AtomicUsize,
    /// The threads that are awake and drive devices that work together. Each needs a core.
    drivers: AtomicUsize,
    threads: usize,
}

/// Threads that any number of runs can share.
pub struct Pool {
    workers: Option<rayon::ThreadPool>,
    board: Arc<Board>,
}

/// Counts its thread among the board's drivers.
pub(crate) struct Driving<'a>(&'a Pool);

impl Drop for Driving<'_> {
    fn drop(&mut self) {
        self.0.stop_driving();
    }
}

/// Waits by spinning, then by yielding, then by sleeping.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    pub fn wait(&mut self) {
        self.0 = self.0.saturating_add(1);
        match self.0 {
            0..500 => std::hint::spin_loop(),
            500..10_000 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(50)),
        }
    }
}

impl Board {
    /// How many threads can watch without taking a driver's core, which would hold up all that wait for it.
    fn room(&self) -> usize {
        self.threads.saturating_sub(self.drivers.load(Relaxed).max(1))
    }

    /// Joins each open offer that `wanted` accepts, and says whether any had work.
    fn help(&self, thread: usize, wanted: impl Fn(&Offer) -> bool) -> bool {
        let mut helped = false;
        // Later notices are nested in earlier ones, and so hold them up.
        for notice in self.notices[..self.used.load(Relaxed)].iter().rev() {
            if notice
                .state
                .fetch_update(Acquire, Relaxed, |state| (state & OPEN != 0).then_some(state + 1))
                .is_err()
            {
                continue;
            }
            // SAFETY: the poster stored the offer before it opened the notice, and waits for this thread to leave.
            let offer = unsafe { &*notice.offer.load(Relaxed).cast::<Offer>() };
            match catch_unwind(AssertUnwindSafe(|| wanted(offer) && (offer.help)(thread))) {
                Ok(worked) => helped |= worked,
                Err(_) => notice.panicked.store(true, Relaxed),
            }
            notice.state.fetch_sub(1, Release);
        }
        helped
    }

    fn watch(&self) {
        let (thread, mut idle_since) =
            (rayon::current_thread_index().map_or(0, |index| index + 1), Instant::now());
        while idle_since.elapsed() < PATIENCE && self.watchers.load(Relaxed) <= self.room() {
            for _ in 0..32 {
                if self.help(thread, |_| true) {
                    idle_since = Instant::now();
                }
                std::hint::spin_loop();
            }
            // With more threads than cores, the one that has work needs this core.
            if idle_since.elapsed() > PATIENCE / 8 {
                std::thread::yield_now();
            }
        }
        self.watchers.fetch_sub(1, Relaxed);
    }
}

impl Pool {
    /// A pool in which this many threads work on a run, counting its caller. 0 means one for each core.
    pub fn new(threads: usize) -> Result<Self> {
        let threads =
            if threads == 0 { std::thread::available_parallelism().map_or(1, usize::from) } else { threads };
        phlox_shape::ensure!(threads <= 4096, "{threads} threads is more than the limit of 4096");
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads - 1).stack_size(STACK_BYTES);
        let workers =
            (threads > 1).then(|| builder.thread_name(|i| format!("phlox-{i}")).build()).transpose();
        let workers =
            workers.map_err(|error| Error::exhausted(format!("cannot start {threads} threads: {error}")))?;
        let notices = (0..4 * threads + 8).map(|_| Notice::default()).collect();
        let [used, watchers, drivers] = Default::default();
        Ok(Self { workers, board: Arc::new(Board { notices, used, watchers, drivers, threads }) })
    }

    /// The number of threads that work on a run.
    pub fn threads(&self) -> usize {
        self.board.threads
    }

    pub(crate) fn drive(&self) -> Driving<'_> {
        self.board.drivers.fetch_add(1, Relaxed);
        Driving(self)
    }

    /// Leaves this thread's core to a watcher, if another driver has work to share.
    fn stop_driving(&self) {
        self.board.drivers.fetch_sub(1, Relaxed);
        let notices = &self.board.notices[..self.board.used.load(Relaxed)];
        if notices.iter().any(|notice| notice.state.load(Relaxed) & OPEN != 0) {
            self.wake(usize::MAX);
        }
    }

    /// Parks a thread that is [driving](Pool::drive).
    pub(crate) fn rest(&self, timeout: Duration) {
        self.stop_driving();
        std::thread::park_timeout(timeout);
        self.board.drivers.fetch_add(1, Relaxed);
    }

    pub(crate) fn is_awake(&self) -> bool {
        self.board.watchers.load(Relaxed) > 0
    }

    /// Makes sure that up to this many other threads are watching, or soon will be.
    pub(crate) fn wake(&self, helpers: usize) {
        let (Some(workers), wanted) = (&self.workers, helpers.min(self.board.room())) else { return };
        while self
            .board
            .watchers
            .fetch_update(Relaxed, Relaxed, |count| (count < wanted).then_some(count + 1))
            .is_ok()
        {
            let board = self.board.clone();
            workers.spawn(move || board.watch());
        }
    }

    /// The calling thread's number: 0 unless it is one of the pool's.
    pub(crate) fn thread(&self) -> usize {
        self.workers.as_ref().and_then(rayon::ThreadPool::current_thread_index).map_or(0, |index| index + 1)
    }

    /// Does pieces of the steps that other threads of this run are sharing.
    pub(crate) fn help_run(&self, run: usize) -> bool {
        self.board.help(self.thread(), |offer| offer.pieces_of == run)
    }

    /// Keeps `offer` open while `own` runs, and returns once every thread has left it. If the board is full,
    /// nobody else joins.
    pub(crate) fn share(&self, offer: &Offer, own: impl FnOnce()) {
        let claim = |notice: &Notice| notice.state.compare_exchange(0, HELD, Acquire, Relaxed).is_ok();
        let Some(number) = self.board.notices.iter().position(claim) else { return own() };
        let notice = &self.board.notices[number];
        if self.board.used.load(Relaxed) <= number {
            self.board.used.fetch_max(number + 1, Relaxed);
        }
        notice.offer.store(NonNull::from(offer).as_ptr().cast(), Relaxed);
        notice.state.store(HELD | OPEN, Release);
        let outcome = catch_unwind(AssertUnwindSafe(own));
        notice.state.fetch_and(!OPEN, Relaxed);
        let mut backoff = Backoff::default();
        while notice.state.load(Acquire) != HELD {
            backoff.wait();
        }
        let panicked = notice.panicked.swap(false, Relaxed);
        notice.state.store(0, Release);
        match outcome {
            Err(panic) => resume_unwind(panic),
            Ok(()) if panicked => resume_unwind(Box::new("a task panicked on another thread")),
            Ok(()) => {}
        }
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads()).finish()
    }
}

//! The threads. A run that has work to share drives a *team* of them, whose members stay for a short while after their
//! last piece, so that its next step, or the next run, finds them awake.

mod hand;
mod ready;
mod roster;
mod sync;
mod team;

pub(crate) use hand::{Draw, Hand, Job, Pieces};
pub(crate) use ready::Ready;
pub(crate) use roster::FAN_OUT;
pub(crate) use team::{Deal, Team};

use crate::scratch::Spare;
use phlox_shape::{Error, Result};
use roster::{Crew, Roster};
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long an idle thread stays in its team. Waking one takes about a third of this.
pub(crate) const PATIENCE: Duration = Duration::from_micros(250);
/// How long it stays when its core is needed. The gap between two steps is shorter.
const CROWDED_PATIENCE: Duration = Duration::from_micros(3);
/// With more jobs than this in a team at once, the rest are not shared.
const DECKS: usize = u64::BITS as usize;
const STACK_BYTES: usize = 16 << 20;
pub(crate) const MOST_THREADS: usize = 4096;

/// A worker's number from 1, the address of its team, and its seat there.
#[derive(Clone, Copy)]
struct Place {
    thread: usize,
    team: usize,
    seat: usize,
}

thread_local! {
    static PLACE: Cell<Place> = const { Cell::new(Place { thread: 0, team: 0, seat: 0 }) };
}

/// The calling thread's number: 0 unless it is one of a pool's.
pub(crate) fn thread() -> usize {
    PLACE.get().thread
}

/// A thread that works for a team and is not a member must be its driver.
fn seat_in(team: &Team) -> usize {
    let place = PLACE.get();
    if place.team == std::ptr::from_ref(team).addr() { place.seat } else { 0 }
}

/// Threads that any number of runs can share.
pub struct Pool {
    roster: Arc<Roster<Team>>,
    /// The memory that the tasks of one library call share.
    pub(crate) spare: Spare,
    threads: usize,
    width: usize,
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

/// Works in a seat until there has been nothing to do for a while.
fn serve(crew: &Crew<Team>, seat: usize) {
    let (team, mut turn, mut idle_since) = (&crew.team, 0usize, None);
    loop {
        for _ in 0..32 {
            turn = turn.wrapping_add(1) & usize::MAX >> 1;
            if team.play_own(seat) || team.play_steps() || team.steal(seat, turn) {
                (idle_since, turn) = (None, 0);
            } else {
                std::hint::spin_loop();
            }
        }
        let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
        if idle > if crew.is_crowded() { CROWDED_PATIENCE } else { PATIENCE } {
            return;
        }
        // Another process may need this core.
        if idle > PATIENCE / 8 {
            std::thread::yield_now();
        }
    }
}

fn work(roster: &Roster<Team>, worker: usize) {
    while let Some((crew, seat)) = roster.await_seat(worker) {
        PLACE.set(Place { thread: worker + 1, team: std::ptr::from_ref(&crew.team).addr(), seat });
        serve(&crew, seat);
        roster.leave(worker, || crew.team.has_work(seat));
    }
}

impl Pool {
    /// A pool in which this many threads may work on a run, counting its caller. 0 means one for each core that the
    /// affinity mask and the control group's quota allow. It starts no more than the mask has CPUs for.
    pub fn new(threads: usize) -> Result<Self> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let threads = if threads == 0 { cores() } else { threads };
        Self::start(threads, threads.min(crate::os::allowed_cpus().unwrap_or(threads)))
    }

    /// A pool that starts and uses all of its threads, however few CPUs there are. It is for tests.
    #[doc(hidden)]
    pub fn crowded(threads: usize) -> Result<Self> {
        Self::start(threads.max(1), threads.max(1))
    }

    fn start(threads: usize, width: usize) -> Result<Self> {
        phlox_shape::ensure!(
            threads <= MOST_THREADS,
            "{threads} threads is more than the limit of {MOST_THREADS}"
        );
        let pool = Self { roster: Arc::new(Roster::new(width - 1)), spare: Spare::default(), threads, width };
        for worker in 0..width - 1 {
            let (thread, roster) =
                (std::thread::Builder::new().name(format!("phlox-{worker}")), pool.roster.clone());
            thread
                .stack_size(STACK_BYTES)
                .spawn(move || work(&roster, worker))
                .map_err(|error| Error::exhausted(format!("cannot start {threads} threads: {error}")))?;
        }
        Ok(pool)
    }

    /// The number of threads that may work on a run.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How many do work on one that has this limit.
    #[doc(hidden)]
    pub fn width(&self, limit: Option<usize>) -> usize {
        limit.map_or(self.width, |limit| limit.clamp(1, self.width))
    }

    pub(crate) fn is_awake(&self) -> bool {
        self.roster.is_awake()
    }

    /// A team of up to `size` threads, of which the caller is the first.
    pub(crate) fn drive(&self, size: usize) -> Driven {
        Driven { roster: self.roster.clone(), crew: self.roster.drive(size, || Team::new(size)) }
    }

    /// Lets another thread have the core of one that [drives](Pool::drive) a team, while `wait` runs.
    pub(crate) fn resting<T>(&self, wait: impl FnOnce() -> T) -> T {
        struct Back<'a>(&'a Roster<Team>);
        impl Drop for Back<'_> {
            fn drop(&mut self) {
                self.0.set_resting(false);
            }
        }
        self.roster.set_resting(true);
        let _back = Back(&self.roster);
        wait()
    }

    /// Parks a thread that drives a team.
    pub(crate) fn rest(&self, timeout: Duration) {
        self.resting(|| std::thread::park_timeout(timeout));
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.roster.close();
    }
}

/// A team, for the length of a run.
pub(crate) struct Driven {
    roster: Arc<Roster<Team>>,
    crew: Arc<Crew<Team>>,
}

impl Driven {
    /// Makes sure that this many seats are taken, or soon will be if there are threads to spare.
    pub fn want(&self, seats: usize) {
        self.roster.want(&self.crew, seats.min(self.crew.team.size()));
    }
}

impl std::ops::Deref for Driven {
    type Target = Team;

    fn deref(&self) -> &Team {
        &self.crew.team
    }
}

impl Drop for Driven {
    fn drop(&mut self) {
        self.roster.dismiss(&self.crew);
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads()).finish()
    }
}

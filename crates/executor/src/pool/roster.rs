//! Which thread is in which team, and which are asleep. The lock is taken only when that changes.
//!
//! A run never waits for a thread to come, so whatever is decided here affects its speed alone.

use super::sync::{AtomicBool, AtomicUsize, Condvar, Mutex, MutexGuard, fence};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, PoisonError};

/// How many threads each one wakes before it starts work.
pub const FAN_OUT: usize = 4;

/// The seats of a team. Seat 0 is that of the thread that drives its run. The others stay taken between runs.
pub struct Crew<T> {
    pub team: T,
    number: usize,
    /// How many seats are taken or have been asked for.
    wanted: AtomicUsize,
    /// Whether a member that is idle should go, since its core is needed.
    is_crowded: AtomicBool,
}

impl<T> Crew<T> {
    pub fn is_crowded(&self) -> bool {
        self.is_crowded.load(Relaxed)
    }
}

struct Entry<T> {
    crew: Arc<Crew<T>>,
    is_driven: bool,
    is_taken: Vec<bool>,
    taken: usize,
}

impl<T> Entry<T> {
    fn is_short(&self) -> bool {
        self.is_driven && self.taken < self.crew.wanted.load(Relaxed)
    }
}

struct State<T> {
    entries: Vec<Entry<T>>,
    /// Each worker's entry and seat, if it has one.
    places: Vec<Option<(usize, usize)>>,
    /// The others. The lowest goes first, so a team that has slept gets its threads back in the same seats.
    free: BTreeSet<usize>,
    /// The threads that drive a run and need a core for it.
    drivers: usize,
    is_closed: bool,
}

pub struct Roster<T> {
    state: Mutex<State<T>>,
    bells: Vec<Condvar>,
    seated: AtomicUsize,
}

impl<T> Roster<T> {
    pub fn new(workers: usize) -> Self {
        let (places, free) = (vec![None; workers], (0..workers).collect());
        Self {
            state: Mutex::new(State { entries: Vec::new(), places, free, drivers: 0, is_closed: false }),
            bells: (0..workers).map(|_| Condvar::new()).collect(),
            seated: AtomicUsize::new(0),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether any worker is awake, or soon will be.
    pub fn is_awake(&self) -> bool {
        self.seated.load(Relaxed) > 0
    }

    /// Seats some free workers in the teams that are short, as far as there are cores, and wakes them.
    fn settle(&self, mut guard: MutexGuard<'_, State<T>>) {
        let State { entries, places, free, drivers, .. } = &mut *guard;
        // One driver has a core of its own. Each further one takes a worker's.
        let (spared, mut woken) = (drivers.saturating_sub(1).min(places.len()), [None; FAN_OUT]);
        for woken in &mut woken {
            let neediest =
                entries.iter_mut().filter(|entry| entry.is_short()).min_by_key(|entry| entry.taken);
            let Some(entry) = neediest.filter(|_| free.len() > spared) else { break };
            let Some((worker, seat)) = free.pop_first().zip(entry.is_taken.iter().position(|is| !is)) else {
                break;
            };
            (entry.is_taken[seat], entry.taken) = (true, entry.taken + 1);
            (places[worker], *woken) = (Some((entry.crew.number, seat)), Some(worker));
        }
        let short = entries.iter().filter(|entry| entry.is_short()).count();
        for entry in entries.iter() {
            let is_crowded = free.len() < spared || free.len() == spared && short > entry.is_short().into();
            if entry.crew.is_crowded() != is_crowded {
                entry.crew.is_crowded.store(is_crowded, Relaxed);
            }
        }
        self.seated.store(places.len() - free.len(), Relaxed);
        drop(guard);
        woken.into_iter().flatten().for_each(|worker| self.bells[worker].notify_one());
    }

    /// A team with this many seats for the calling thread to drive: the fullest that is idle, or else a new one.
    pub fn drive(&self, seats: usize, new: impl FnOnce() -> T) -> Arc<Crew<T>> {
        let mut state = self.lock();
        let idle = state.entries.iter().filter(|entry| !entry.is_driven && entry.is_taken.len() == seats);
        let number = idle.rev().max_by_key(|entry| entry.taken).map(|entry| entry.crew.number);
        let number = number.unwrap_or_else(|| {
            let (number, wanted, is_crowded) =
                (state.entries.len(), AtomicUsize::new(1), AtomicBool::new(false));
            let (crew, is_taken) =
                (Crew { team: new(), number, wanted, is_crowded }, (0..seats).map(|seat| seat == 0));
            state.entries.push(Entry {
                crew: crew.into(),
                is_driven: false,
                is_taken: is_taken.collect(),
                taken: 1,
            });
            number
        });
        let entry = &mut state.entries[number];
        entry.is_driven = true;
        entry.crew.wanted.store(entry.taken, Relaxed);
        let crew = entry.crew.clone();
        state.drivers += 1;
        self.settle(state);
        crew
    }

    /// Ends the run that [`Roster::drive`] began.
    pub fn dismiss(&self, crew: &Crew<T>) {
        let mut state = self.lock();
        state.entries[crew.number].is_driven = false;
        state.drivers -= 1;
        self.settle(state);
    }

    /// Says that a driver leaves its core to others for a while, or that it is back.
    pub fn set_resting(&self, is_resting: bool) {
        let mut state = self.lock();
        state.drivers = if is_resting { state.drivers - 1 } else { state.drivers + 1 };
        self.settle(state);
    }

    /// Asks for this many of a team's seats to be taken, after offering work to them.
    #[inline]
    pub fn want(&self, crew: &Crew<T>, seats: usize) {
        // Either this sees that a member has left, or that member sees the work.
        fence(SeqCst);
        if crew.wanted.load(Relaxed) < seats {
            let state = self.lock();
            crew.wanted.store(seats.max(crew.wanted.load(Relaxed)), Relaxed);
            self.settle(state);
        }
    }

    /// Gives up a worker's seat. The team asks for no other in its place, unless it `has_work` after all.
    pub fn leave(&self, worker: usize, has_work: impl FnOnce() -> bool) {
        let mut state = self.lock();
        if let Some((number, seat)) = state.places[worker].take() {
            let entry = &mut state.entries[number];
            (entry.is_taken[seat], entry.taken) = (false, entry.taken - 1);
            let wanted = entry.crew.wanted.swap(entry.taken, Relaxed);
            fence(SeqCst);
            if has_work() {
                entry.crew.wanted.store(wanted, Relaxed);
            }
            state.free.insert(worker);
        }
        self.settle(state);
    }

    /// Sleeps until a worker has a seat, and wakes the next ones. It gives nothing once the roster is closed.
    pub fn await_seat(&self, worker: usize) -> Option<(Arc<Crew<T>>, usize)> {
        let mut state = self.lock();
        while !state.is_closed {
            if let Some((number, seat)) = state.places[worker] {
                let crew = state.entries[number].crew.clone();
                self.settle(state);
                return Some((crew, seat));
            }
            state = self.bells[worker].wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.bells.iter().for_each(Condvar::notify_one);
    }
}

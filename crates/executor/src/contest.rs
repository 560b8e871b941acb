//! Finds out by trying whether work that is repeated, and has only short steps, is faster shared or alone.
//!
//! Sharing such steps moves their data from core to core, which on some machines takes longer than the steps do, and
//! which no step's own time shows. Results are the same either way.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// A longer step gains from threads on any machine.
pub(crate) const LONGEST_STEP_NS: u64 = 30_000;
/// Longer work is not held back to find out.
pub(crate) const LONGEST_TURN_NS: u64 = 500_000;
/// For each phase of a trial, whether it is alone, and its least turns and time. The even ones let threads wake and data
/// settle, and the odd ones are measured.
const PHASES: [(bool, u64, u64); 4] =
    [(false, 1, 200_000), (false, 3, 150_000), (true, 1, 0), (true, 3, 150_000)];
/// A verdict stands for this many times as long as its trial took, and twice as long each time that it is confirmed.
const PATIENCE: u64 = 16;
const MOST_DOUBLINGS: u32 = 6;

#[derive(Default)]
struct Trial {
    phase: usize,
    /// The turns and the time of each phase.
    tallies: [(u64, u64); 4],
    verdict: Option<bool>,
    doublings: u32,
}

impl Trial {
    /// Counts a turn, and gives whether the next are alone, and how many of them need no timing.
    fn record(&mut self, ns: u64) -> (bool, u64) {
        let (tally, (_, turns, time)) = (&mut self.tallies[self.phase], PHASES[self.phase]);
        *tally = (tally.0 + 1, tally.1 + ns.max(1));
        self.phase += usize::from(tally.0 >= turns && tally.1 >= time);
        if let Some(phase) = PHASES.get(self.phase) {
            return (phase.0, 0);
        }
        let [shared, alone] = [1, 3].map(|phase| self.tallies[phase].1 / self.tallies[phase].0);
        let (spent, verdict) = (self.tallies.iter().map(|tally| tally.1).sum::<u64>(), Some(alone <= shared));
        let doublings = if self.verdict == verdict { MOST_DOUBLINGS.min(self.doublings + 1) } else { 0 };
        *self = Self { verdict, doublings, ..Self::default() };
        (alone <= shared, (PATIENCE << doublings).saturating_mul(spent) / alone.min(shared))
    }
}

/// Runs from several threads may miscount each other's turns, which only moves the next trial.
#[derive(Default)]
pub(crate) struct Contest {
    is_alone: AtomicBool,
    /// The turns until the next trial.
    settled: AtomicU64,
    trial: Mutex<Trial>,
}

impl Contest {
    pub fn is_alone(&self) -> bool {
        self.is_alone.load(Relaxed)
    }

    /// Does one turn of the work, which is told whether to keep to one thread.
    pub fn turn(&self, work: impl FnOnce(bool)) {
        if let Some(left) = self.settled.load(Relaxed).checked_sub(1) {
            self.settled.store(left, Relaxed);
            return work(self.is_alone());
        }
        let Ok(mut trial) = self.trial.try_lock() else { return work(self.is_alone()) };
        let (start, ()) = (Instant::now(), work(PHASES[trial.phase].0));
        let (is_alone, settled) = trial.record(start.elapsed().as_nanos() as u64);
        self.is_alone.store(is_alone, Relaxed);
        self.settled.store(settled, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of so many turns, given that of one shared and one alone.
    fn play(trial: &mut Trial, turns: u64, times: [u64; 2]) -> u64 {
        let (mut done, mut total) = (0, 0);
        while done < turns {
            let ns = times[usize::from(PHASES[trial.phase].0)];
            let (is_alone, settled) = trial.record(ns);
            let settled = settled.min(turns - done - 1);
            (done, total) = (done + 1 + settled, total + ns + settled * times[usize::from(is_alone)]);
        }
        total
    }

    #[test]
    fn trials_cost_little_and_follow_a_machine_that_changes() {
        let mut trial = Trial::default();
        for times in [[17_000, 7_000], [3_000, 7_000], [20_000, 400_000], [900, 800]] {
            let (turns, best) = (10_000_000, times[0].min(times[1]));
            play(&mut trial, turns, times);
            assert!(play(&mut trial, turns, times) < turns * best * 101 / 100, "{times:?}");
        }
    }
}

//! Shares work among threads: the pieces of one step, and the independent steps of one block.

use crate::loaded::{Step, Task};
use crate::pool::{Backoff, Offer};
use crate::run::Run;
use phlox_kernels::FloatMode;
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Mutex, PoisonError};

/// The least work worth splitting when the other threads are awake.
pub(crate) const SPLIT_NS: u64 = 6_000;
/// The least work in a run that is worth waking them for.
pub(crate) const WAKE_NS: u64 = 25_000;
/// What a step costs in bookkeeping and cache misses when it is scheduled by its dependencies.
const RELEASE_NS: u64 = 400;

/// A block's dependencies.
pub(crate) struct Graph {
    successors: Vec<Vec<u32>>,
    /// How many steps each one waits for.
    waits: Vec<u32>,
}

impl Graph {
    /// The graph, if two threads would finish clearly sooner by it than by splitting each step in turn.
    pub fn if_worthwhile(steps: &[Step], successors: &[Vec<u32>]) -> Option<Self> {
        let (mut waits, mut ready_at) = (vec![0; steps.len()], vec![0.0f64; steps.len()]);
        let (mut work, mut in_turn, mut longest_path) = (0.0, 0.0, 0.0f64);
        for (i, (step, successors)) in steps.iter().zip(successors).enumerate() {
            let splits = match &step.task {
                Task::Pipeline(pipeline) => pipeline.rows > pipeline.grain,
                Task::Compiled { .. } | Task::Host(_) => false,
                _ => true,
            };
            let cost = step.cost_ns as f64;
            let shared = if splits { cost.min((cost + SPLIT_NS as f64) / 2.0) } else { cost };
            let done_at = ready_at[i] + shared + RELEASE_NS as f64;
            (work, in_turn, longest_path) =
                (work + cost + RELEASE_NS as f64, in_turn + shared, longest_path.max(done_at));
            for &next in successors {
                waits[next as usize] += 1;
                ready_at[next as usize] = ready_at[next as usize].max(done_at);
            }
        }
        let side_by_side = longest_path.max(work / 2.0);
        (side_by_side + (SPLIT_NS as f64) < 0.9 * in_turn)
            .then(|| Self { successors: successors.to_vec(), waits })
    }
}

#[repr(align(128))]
struct Cursor(AtomicUsize);

struct Progress {
    waits: Vec<u32>,
    /// The earliest step goes first, which keeps to the order that was planned for the caches.
    ready: BinaryHeap<Reverse<u32>>,
}

impl Run<'_> {
    /// Calls `task` once for each number below `tasks`.
    ///
    /// Each thread starts on its own stretch, so that from one step to the next it mostly gets the data that
    /// is in its cache. Then it takes what the others have left.
    pub fn for_each(&self, step: &Step, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        self.for_each_until(step, tasks, task, &|| true)
    }

    /// As [`Self::for_each`], for long tasks that share their own steps: this thread helps them until `done`.
    pub fn for_each_until(
        &self,
        step: &Step,
        tasks: usize,
        task: &(dyn Fn(usize) + Sync),
        done: &dyn Fn() -> bool,
    ) {
        let (pool, stretches) = (self.launch.pool, tasks.min(self.threads()));
        if stretches < 2 || !self.wakes && !pool.is_awake() {
            return (0..tasks).for_each(task);
        }
        pool.wake(stretches - 1);
        let edge = |stretch: usize| stretch * tasks / stretches;
        let cursors: SmallVec<[_; 4]> =
            (0..stretches).map(|stretch| Cursor(AtomicUsize::new(edge(stretch)))).collect();
        let work = |thread: usize| {
            let mut worked = false;
            for stretch in (0..stretches).map(|i| (thread + i) % stretches) {
                let (cursor, end) = (&cursors[stretch].0, edge(stretch + 1));
                while let Ok(number) =
                    cursor.fetch_update(Relaxed, Relaxed, |next| (next < end).then_some(next + 1))
                {
                    task(number);
                    worked = true;
                }
            }
            worked
        };
        let help = |thread| {
            let _mode = FloatMode::enter(self.loaded.keep_denormals);
            self.observed(step, true, || work(thread))
        };
        pool.share(&Offer { help: &help, pieces_of: self.id() }, || {
            work(pool.thread());
            let mut backoff = Backoff::default();
            while !done() {
                if pool.help_run(self.id()) {
                    backoff = Backoff::default();
                } else {
                    backoff.wait();
                }
            }
        });
    }

    /// Runs each step once those before it in the graph have finished.
    pub fn side_by_side(&self, steps: &[Step], graph: &Graph) {
        let ready: BinaryHeap<_> =
            (0..).zip(&graph.waits).filter(|(_, waits)| **waits == 0).map(|(i, _)| Reverse(i)).collect();
        let (available, unfinished) = (AtomicUsize::new(ready.len()), AtomicUsize::new(steps.len()));
        let progress = Mutex::new(Progress { waits: graph.waits.clone(), ready });
        let lock = || progress.lock().unwrap_or_else(PoisonError::into_inner);
        let take = |progress: &mut Progress| {
            let next = progress.ready.pop().filter(|_| !self.is_stopping());
            available.store(progress.ready.len(), Relaxed);
            next
        };
        let help = |_| {
            if available.load(Relaxed) == 0 {
                return false;
            }
            let _mode = FloatMode::enter(self.loaded.keep_denormals);
            let mut next = take(&mut lock());
            while let Some(Reverse(step)) = next {
                self.guarded(|| self.step(&steps[step as usize]));
                let progress = &mut *lock();
                for &successor in &graph.successors[step as usize] {
                    progress.waits[successor as usize] -= 1;
                    progress
                        .ready
                        .extend((progress.waits[successor as usize] == 0).then_some(Reverse(successor)));
                }
                unfinished.fetch_sub(1, Release);
                next = take(progress);
                self.launch.pool.wake(progress.ready.len());
            }
            true
        };
        self.launch.pool.wake(available.load(Relaxed));
        self.launch.pool.share(&Offer { help: &help, pieces_of: 0 }, || {
            let mut backoff = Backoff::default();
            while unfinished.load(Acquire) > 0 && !self.is_stopping() {
                if help(0) || self.launch.pool.help_run(self.id()) {
                    backoff = Backoff::default();
                } else {
                    backoff.wait();
                }
            }
        });
    }
}

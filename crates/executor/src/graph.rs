//! A block's dependencies, and whether running its steps side by side pays.

use crate::loaded::{Step, Task};
use std::sync::OnceLock;

/// What a split step loses to handing out its pieces, and to waiting for the last.
const BARRIER_NS: f64 = 3_000.0;
/// What a step costs in bookkeeping and cache misses when it is scheduled by its dependencies.
const RELEASE_NS: f64 = 400.0;
/// The work that each doubling of a step's threads adds, past the first: they read the same data, and end unevenly.
const LOSS_PER_DOUBLING: f64 = 0.1;

pub(crate) struct Graph {
    pub successors: Vec<Vec<u32>>,
    /// How many steps each one waits for.
    pub waits: Vec<u32>,
    /// The verdict for each power of two of threads.
    pays: [OnceLock<bool>; 13],
}

/// A step's time if it has this many threads to itself.
fn shared_ns(step: &Step, threads: usize) -> f64 {
    let most = match &step.task {
        Task::Kernel(kernel) => kernel.extent.div_ceil(kernel.grain.max(1)),
        Task::Compiled { .. } | Task::Host(_) => 1,
        _ => usize::MAX,
    };
    let cost = step.cost_ns as f64;
    let threads = phlox_kernels::pieces(threads, cost).min(threads).min(most).max(1) as f64;
    cost.min(cost / threads * (1.0 + LOSS_PER_DOUBLING * (threads.log2() - 1.0).max(0.0)) + BARRIER_NS)
}

impl Graph {
    /// The graph, unless the block is too short for it to pay on any number of threads.
    pub fn new(steps: &[Step], successors: &[Vec<u32>]) -> Option<Self> {
        let work: f64 = steps.iter().map(|step| step.cost_ns as f64).sum();
        (steps.len() > 1 && work > 2.0 * BARRIER_NS).then(|| {
            let mut waits = vec![0; steps.len()];
            successors.iter().flatten().for_each(|&next| waits[next as usize] += 1);
            Self { successors: successors.to_vec(), waits, pays: Default::default() }
        })
    }

    /// Whether this many threads would finish clearly sooner by the graph than by splitting each step in turn.
    pub fn pays(&self, steps: &[Step], threads: usize) -> bool {
        let power = (threads.ilog2() as usize).min(self.pays.len() - 1);
        *self.pays[power].get_or_init(|| {
            let mut ready_at = vec![0.0f64; steps.len()];
            let (mut work, mut in_turn, mut longest_path) = (0.0, 0.0, 0.0f64);
            for (i, (step, successors)) in steps.iter().zip(&self.successors).enumerate() {
                let shared = shared_ns(step, 1 << power);
                let done_at = ready_at[i] + shared + RELEASE_NS;
                work += step.cost_ns as f64 + RELEASE_NS;
                (in_turn, longest_path) = (in_turn + shared, longest_path.max(done_at));
                for &next in successors {
                    ready_at[next as usize] = ready_at[next as usize].max(done_at);
                }
            }
            longest_path.max(work / f64::from(1 << power)) + 2.0 * BARRIER_NS < 0.9 * in_turn
        })
    }
}

//! Sorting unsigned integers. Equal ones are indistinguishable, so any division of the work gives one result.

use crate::tasks::{Shared, useful_threads};
use crate::{Isa, Parallel};
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// An integer with a sort of its own. The methods need the CPU to have `isa`.
pub(crate) trait Rank: Copy + Ord {
    unsafe fn sort(_isa: Isa, ranks: &mut [Self]) {
        ranks.sort_unstable();
    }

    /// Moves those less than `pivot` to the front, and returns their number.
    unsafe fn partition(_isa: Isa, ranks: &mut [Self], pivot: Self) -> usize {
        partition(ranks, pivot)
    }
}

pub(crate) fn partition<R: Rank>(ranks: &mut [R], pivot: R) -> usize {
    let mut less = 0;
    for i in 0..ranks.len() {
        let moves = ranks[i] < pivot;
        ranks.swap(i, less);
        less += usize::from(moves);
    }
    less
}

impl Rank for u128 {}

/// Sorts on several threads, by first partitioning into a few pieces for each.
pub(super) unsafe fn sort_parallel<R: Rank>(isa: Isa, ranks: &mut [R], parallel: &dyn Parallel) {
    const MOST_PIECES: usize = 64;
    const SAMPLES: usize = 127;
    let threads = useful_threads(parallel, ranks.len() as f64);
    if threads == 1 {
        // SAFETY: the caller's promise.
        return unsafe { R::sort(isa, ranks) };
    }
    let first = Shared::<R>::new(ranks.as_mut_ptr().cast());
    let mut edges: SmallVec<[usize; 2 * MOST_PIECES]> = smallvec![0, ranks.len()];
    // SAFETY: each task has its own piece of the ranks, and writes its own entry of `middles`.
    unsafe {
        let piece =
            |range: Range<usize>| std::slice::from_raw_parts_mut(first.get().add(range.start), range.len());
        while edges.len() <= (4 * threads).min(MOST_PIECES / 2) {
            let mut middles = [0; MOST_PIECES];
            let found = Shared::<usize>::new(middles.as_mut_ptr().cast());
            parallel.run(edges.len() - 1, &|i, _| {
                let (ranks, mut less) = (piece(edges[i]..edges[i + 1]), 0);
                if ranks.len() > 16 * SAMPLES {
                    let mut samples: [R; SAMPLES] =
                        std::array::from_fn(|s| ranks[s * (ranks.len() / SAMPLES)]);
                    R::sort(isa, &mut samples);
                    less = R::partition(isa, ranks, samples[SAMPLES / 2]);
                }
                found.get().add(i).write(edges[i] + less);
            });
            edges = edges
                .iter()
                .zip(middles)
                .flat_map(|(&edge, middle)| [edge, middle])
                .take(2 * edges.len() - 1)
                .collect();
        }
        parallel.run(edges.len() - 1, &|i, _| R::sort(isa, piece(edges[i]..edges[i + 1])));
    }
}

//! Loops that carry long sums. A large total loses the digits of small terms, so the trips are cut into runs,
//! whose sums start from zero and are then added up in the same way.

use super::{Emitter, index::Index, walk::State};
use crate::kir::Val;

/// The terms in a run. Up to twice as many are left as they are.
const RUN: usize = 256;
/// The most runs whose sums are added one after another.
const MOST_RUNS: usize = 128;

type Trip<'t, 'a, 'b> = &'t mut dyn FnMut(&mut Emitter<'a, 'b>, Index, State<'b>) -> State<'b>;

/// What stays the same at every level of runs.
struct Runs<'r> {
    sums: &'r [bool],
    /// The trips in a run.
    run: usize,
    trips: usize,
}

impl<'a, 'b> Emitter<'a, 'b> {
    /// As [`Self::count_to`]. Each trip adds `terms` to those floats of the state that `sums` marks.
    pub fn sum_to(
        &mut self,
        (trips, terms): (usize, usize),
        unrolled: bool,
        (state, sums): (State<'b>, &[bool]),
        body: Trip<'_, 'a, 'b>,
    ) -> State<'b> {
        let run = (RUN / terms.max(1)).max(1);
        if unrolled || trips <= 2 * run || !sums.contains(&true) {
            return self.count_to(trips, unrolled, state, body);
        }
        let range = (self.b.index(0), self.b.index(trips as i64));
        self.sum_runs(&Runs { sums, run, trips }, range, trips, state, body)
    }

    /// The range has at most `count` trips.
    fn sum_runs(
        &mut self,
        runs: &Runs,
        (start, end): (Val<'b>, Val<'b>),
        count: usize,
        state: State<'b>,
        body: Trip<'_, 'a, 'b>,
    ) -> State<'b> {
        let b = self.b;
        if count <= runs.run {
            return b.fold((start, end), count, &state, |counter, state| {
                let counter = self.indices.variable(counter, runs.trips - 1, 1);
                body(self, counter, state)
            });
        }
        let parts = count.div_ceil(runs.run);
        let parts = if parts > MOST_RUNS { parts.isqrt().min(MOST_RUNS) } else { parts };
        let span = count.div_ceil(parts) as i64;
        b.fold((b.index(0), (end - start + (span - 1)).udiv(span)), parts, &state, |part, totals| {
            let (first, marked) = (start + part * span, || totals.iter().copied().zip(runs.sums));
            let fresh = marked().map(|(x, &sums)| if sums { x.constant(-0.0).splat(x.lanes()) } else { x });
            let run =
                self.sum_runs(runs, (first, (first + span).min(end)), span as usize, fresh.collect(), body);
            marked().zip(run).map(|((total, &sums), run)| if sums { total + run } else { run }).collect()
        })
    }
}

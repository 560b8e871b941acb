//! Loops over a range of positions, a vector at a time.

use super::{Emitter, index::Index};
use crate::kir::Val;
use std::ops::Range;

/// Positions are cut into rows, and each row into vectors; the last of either may be short. Both cuts are
/// static, so a short vector's lanes are known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tiling {
    pub row: usize,
    pub lanes: usize,
    pub unrolled: Unrolled,
    /// The loop over vectors is three loops, which meet at these trips. Each knows which side of an edge it is on.
    pub cuts: [usize; 2],
    /// The row is this many of the array's, and a vector takes its `lanes` from each of them.
    pub height: usize,
}

/// Which trips are spelled out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unrolled {
    None,
    /// Those within a row, whose lane patterns then become constants.
    Rows,
    All,
}

impl Default for Tiling {
    fn default() -> Self {
        Self::flat(1)
    }
}

impl Tiling {
    pub fn flat(lanes: usize) -> Self {
        Self::rows(lanes, lanes)
    }

    pub fn rows(row: usize, lanes: usize) -> Self {
        Self { row, lanes, unrolled: Unrolled::None, cuts: [0, 0], height: 1 }
    }

    /// The trips of the loop over vectors.
    pub fn vectors(self, size: usize) -> usize {
        (if self.row == self.lanes { size } else { self.row }) / self.lanes
    }

    /// The cuts of the loop over rows, which is the loop over vectors if a row is one.
    fn row_cuts(self) -> [usize; 2] {
        if self.row == self.lanes { self.cuts } else { [0, 0] }
    }

    /// Whether there are so few rows, and such long ones, that threads must be able to share one.
    pub fn splits_rows(self, size: usize) -> bool {
        self.height == 1 && size / self.row < 64 && self.row >= 64 * self.lanes
    }
}

fn segments(trips: usize, cuts: [usize; 2]) -> impl Iterator<Item = Range<usize>> {
    let [first, second] = cuts.map(|cut| cut.min(trips));
    [0..first, first..second, second..trips].into_iter().filter(|segment| !segment.is_empty())
}

pub(super) type State<'b> = Vec<Val<'b>>;
/// Takes the first position of a vector, and the number of its lanes.
pub(super) type Visit<'v, 'a, 'b> =
    &'v mut dyn FnMut(&mut Emitter<'a, 'b>, Index, usize, State<'b>) -> State<'b>;

impl<'a, 'b> Emitter<'a, 'b> {
    /// Runs `body` for each number below `trips`.
    pub fn count_to(
        &mut self,
        trips: usize,
        unrolled: bool,
        state: State<'b>,
        body: &mut dyn FnMut(&mut Self, Index, State<'b>) -> State<'b>,
    ) -> State<'b> {
        if unrolled || trips < 2 {
            return (0..trips as i64).fold(state, |state, trip| body(self, Index::constant(trip), state));
        }
        let b = self.b;
        b.fold((b.index(0), b.index(trips as i64)), trips, &state, |counter, state| {
            let counter = self.indices.variable(counter, trips - 1, 1);
            body(self, counter, state)
        })
    }

    /// Visits every position below `size`. `sums` marks the state's floats to which each visit adds.
    pub fn walk(
        &mut self,
        size: usize,
        tiling: Tiling,
        (state, sums): (State<'b>, &[bool]),
        visit: Visit<'_, 'a, 'b>,
    ) -> State<'b> {
        let state = segments(size / tiling.row, tiling.row_cuts()).fold(state, |state, rows| {
            self.sum_to(
                (rows.len(), tiling.row.div_ceil(tiling.lanes)),
                tiling.unrolled == Unrolled::All,
                (state, sums),
                &mut |e, row, state| {
                    let start = (row + rows.start as i64) * tiling.row as i64;
                    e.walk_row(start, tiling.row, tiling, (state, sums), visit)
                },
            )
        });
        self.walk_row(
            Index::constant((size - size % tiling.row) as i64),
            size % tiling.row,
            tiling,
            (state, sums),
            visit,
        )
    }

    pub fn walk_row(
        &mut self,
        start: Index,
        length: usize,
        tiling: Tiling,
        (state, sums): (State<'b>, &[bool]),
        visit: Visit<'_, 'a, 'b>,
    ) -> State<'b> {
        if tiling.height > 1 {
            return self.walk_band(start, length, tiling, state, visit);
        }
        let (lanes, tail) = (tiling.lanes, length % tiling.lanes);
        let state = segments(length / lanes, tiling.cuts).fold(state, |state, vectors| {
            self.sum_to(
                (vectors.len(), 1),
                tiling.unrolled != Unrolled::None,
                (state, sums),
                &mut |e, vector, state| {
                    visit(e, start.clone() + (vector + vectors.start as i64) * lanes as i64, lanes, state)
                },
            )
        });
        if tail == 0 { state } else { visit(self, start + (length - tail) as i64, tail, state) }
    }

    /// Visits the rows that end within `start..end`, or the vectors if rows are split. So ranges that
    /// partition the positions visit each once, wherever they are cut.
    pub fn walk_range(
        &mut self,
        size: usize,
        tiling: Tiling,
        (start, end): (Val<'b>, Val<'b>),
        visit: Visit<'_, 'a, 'b>,
    ) {
        let (b, row) = (self.b, tiling.row as i64);
        if !(tiling.splits_rows(size) && size.is_multiple_of(tiling.row)) {
            return self.pieces(
                size,
                (tiling.row, tiling.row_cuts()),
                (start, end),
                &mut |e, first, length| {
                    e.walk_row(first, length, tiling, Default::default(), visit);
                },
            );
        }
        let rows = size / tiling.row;
        b.repeat((start.udiv(row), (end + (row - 1)).udiv(row)), rows, |counter| {
            let base = self.indices.variable(counter, rows - 1, 1) * row;
            let [start, end] = [start, end].map(|edge| (edge - counter * row).max(0).min(row));
            self.pieces(tiling.row, (tiling.lanes, tiling.cuts), (start, end), &mut |e, first, length| {
                visit(e, base.clone() + first, length, State::new());
            });
        });
    }

    fn pieces(
        &mut self,
        size: usize,
        (piece, cuts): (usize, [usize; 2]),
        (start, end): (Val<'b>, Val<'b>),
        visit: &mut dyn FnMut(&mut Self, Index, usize),
    ) {
        let (b, whole, tail) = (self.b, size / piece, size % piece);
        // Another thread may be writing a piece that is not in the range, so its loads must stay in here.
        let only_if = |holds: Val<'b>, then: &mut dyn FnMut()| {
            b.when(holds, || {
                b.fence();
                then();
            });
            b.fence();
        };
        let (from, to) = (start.udiv(piece as i64), end.udiv(piece as i64));
        for segment in segments(whole, cuts) {
            let (first, count) = (segment.start as i64, segment.len());
            let within =
                |edge: Val<'b>| if count == whole { edge } else { (edge - first).max(0).min(count as i64) };
            if count == 1 && whole > 1 {
                let at = Index::constant(first * piece as i64);
                only_if(within(from).ne(within(to)), &mut || visit(self, at.clone(), piece));
                continue;
            }
            b.repeat((within(from), within(to)), count, |counter| {
                let at = (self.indices.variable(counter, count - 1, 1) + first) * piece as i64;
                visit(self, at, piece);
            });
        }
        if tail > 0 {
            let at = Index::constant((size - tail) as i64);
            only_if(end.eq(size as i64) & start.ne(end), &mut || visit(self, at.clone(), tail));
        }
    }
}

//! Loops over a range of positions, a vector at a time.

use super::{Emitter, index::Index};
use crate::kir::Val;

/// Positions are cut into rows, and each row into vectors; the last of either may be short. Both cuts are
/// static, so a short vector's lanes are known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tiling {
    pub row: usize,
    pub lanes: usize,
    pub unrolled: Unrolled,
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
        Self { row: lanes, lanes, unrolled: Unrolled::None }
    }

    /// Whether there are so few rows, and such long ones, that threads must be able to share one.
    pub fn splits_rows(self, size: usize) -> bool {
        size / self.row < 64 && self.row >= 64 * self.lanes
    }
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
        let state = self.sum_to(
            (size / tiling.row, tiling.row.div_ceil(tiling.lanes)),
            tiling.unrolled == Unrolled::All,
            (state, sums),
            &mut |e, row, state| {
                e.walk_row(row * tiling.row as i64, tiling.row, tiling, (state, sums), visit)
            },
        );
        self.walk_row(
            Index::constant((size - size % tiling.row) as i64),
            size % tiling.row,
            tiling,
            (state, sums),
            visit,
        )
    }

    fn walk_row(
        &mut self,
        start: Index,
        length: usize,
        tiling: Tiling,
        state: (State<'b>, &[bool]),
        visit: Visit<'_, 'a, 'b>,
    ) -> State<'b> {
        let (lanes, tail) = (tiling.lanes, length % tiling.lanes);
        let state = self.sum_to(
            (length / lanes, 1),
            tiling.unrolled != Unrolled::None,
            state,
            &mut |e, vector, state| visit(e, start.clone() + vector * lanes as i64, lanes, state),
        );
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
            return self.pieces(size, tiling.row, (start, end), &mut |e, first, length| {
                e.walk_row(first, length, tiling, Default::default(), visit);
            });
        }
        let rows = size / tiling.row;
        b.repeat((start.udiv(row), (end + (row - 1)).udiv(row)), rows, |counter| {
            let base = self.indices.variable(counter, rows - 1, 1) * row;
            let [start, end] = [start, end].map(|edge| (edge - counter * row).max(0).min(row));
            self.pieces(tiling.row, tiling.lanes, (start, end), &mut |e, first, length| {
                visit(e, base.clone() + first, length, State::new());
            });
        });
    }

    fn pieces(
        &mut self,
        size: usize,
        piece: usize,
        (start, end): (Val<'b>, Val<'b>),
        visit: &mut dyn FnMut(&mut Self, Index, usize),
    ) {
        let (b, whole, tail) = (self.b, size / piece, size % piece);
        if whole > 0 {
            b.repeat((start.udiv(piece as i64), end.udiv(piece as i64)), whole, |counter| {
                let first = self.indices.variable(counter, whole - 1, 1) * piece as i64;
                visit(self, first, piece);
            });
        }
        if tail > 0 {
            b.when(end.eq(size as i64) & start.ne(end), || {
                // The tail's memory may exist only while it is in the range, so its loads must stay in here.
                b.fence();
                visit(self, Index::constant((size - tail) as i64), tail);
            });
            b.fence();
        }
    }
}

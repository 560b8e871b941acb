//! Vectors that span a few rows. An operand that is read transposed is then a short run for each column, and is
//! turned in registers.

use super::walk::{State, Tiling, Visit};
use super::{Emitter, index::Index};
use crate::kir::Val;

/// The lanes of a power of two of equally long vectors, end to end.
pub(super) fn join<'b>(parts: &[Val<'b>]) -> Val<'b> {
    if let &[whole] = parts {
        return whole;
    }
    let (first, second) = parts.split_at(parts.len() / 2);
    let (first, second) = (join(first), join(second));
    first.shuffle(second, 0..2 * first.lanes())
}

/// The rows of a patch, from its columns. Each square is turned by itself, in shuffles that stay within 16 bytes.
pub(super) fn turn<'b>(columns: &[Val<'b>]) -> Vec<Val<'b>> {
    let (height, width) = (columns[0].lanes(), columns.len());
    let every = |first: usize| Vec::from_iter(columns[first..].iter().copied().step_by(height));
    let mut rows = Vec::from_iter((0..height).map(|first| join(&every(first))));
    for _ in 0..height.ilog2() {
        let interleave = |row: usize| {
            let source = |lane: usize| {
                lane % 2 * width + lane / height * height + row % 2 * height / 2 + lane % height / 2
            };
            rows[row / 2].shuffle(rows[row / 2 + height / 2], (0..width).map(source))
        };
        rows = (0..height).map(interleave).collect();
    }
    rows
}

impl<'a, 'b> Emitter<'a, 'b> {
    /// Visits whole rows of the array, which are `length` long together. What fills no patch goes row by row.
    pub fn walk_band(
        &mut self,
        start: Index,
        length: usize,
        tiling: Tiling,
        mut state: State<'b>,
        visit: Visit<'_, 'a, 'b>,
    ) -> State<'b> {
        let (Tiling { height, lanes, .. }, columns) = (tiling, tiling.row / tiling.height);
        let patches = if length == tiling.row { columns / lanes } else { 0 };
        self.patch = Some((height, lanes));
        state = self.count_to(patches, false, state, &mut |e, patch, state| {
            visit(e, start.clone() + patch * lanes as i64, height * lanes, state)
        });
        self.patch = None;
        let (done, left) = (patches * lanes, columns - patches * lanes);
        self.count_to(if left > 0 { length / columns } else { 0 }, false, state, &mut |e, row, state| {
            let start = start.clone() + row * columns as i64 + done as i64;
            e.walk_row(start, left, Tiling::rows(left, lanes), (state, &[]), visit)
        })
    }
}

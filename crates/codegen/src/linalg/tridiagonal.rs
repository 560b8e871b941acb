//! `gtsv`: tridiagonal systems, by elimination with partial pivoting.

use super::frame::Frame;
use crate::kir::Val;

/// The bands become those of `U`: its second above the diagonal from place 1 on, its diagonal, and its first.
pub(super) fn solve<'b>(
    f: &Frame<'b>,
    (n, sides): (usize, usize),
    inputs: &[Val<'b>],
    outputs: &[Option<Val<'b>>],
) {
    let ([below, diagonal, above], x) =
        ([0, 1, 2].map(|i| f.load(inputs[i], (n, 1))), f.load(inputs[3], (n, sides)));
    let (zero, last) = (f.index(0), f.index(n - 1));
    let ends = f.carrying(n - 1, &[diagonal, above].map(|band| f.get(band, zero, zero)), |i, row| {
        let (upper, lower) =
            ([row[0], row[1], f.float(0.0)], [below, diagonal, above].map(|band| f.get(band, i + 1, zero)));
        let swaps = lower[0].abs().gt(upper[0].abs());
        let (kept, other) = (
            [0, 1, 2].map(|k| swaps.select(lower[k], upper[k])),
            [0, 1, 2].map(|k| swaps.select(upper[k], lower[k])),
        );
        let factor = other[0].ne(0.0).select(other[0] / kept[0], 0.0);
        f.set(diagonal, i, zero, kept[0]);
        f.set(above, i, zero, kept[1]);
        f.set(below, i + 1, zero, kept[2]);
        f.each(zero, sides, |j| {
            let (upper, lower) = (f.get(x, i, j), f.get(x, i + 1, j));
            let (kept, other) = (swaps.select(lower, upper), swaps.select(upper, lower));
            f.set(x, i, j, kept);
            f.set(x, i + 1, j, other - factor * kept);
        });
        vec![other[1] - factor * kept[1], other[2] - factor * kept[2]]
    });
    f.set(diagonal, last, zero, ends[0]);
    f.each(zero, sides, |j| {
        let end = f.get(x, last, j) / ends[0];
        f.set(x, last, j, end);
        f.carrying(n - 1, &[end, end], |step, later| {
            let i = last - step - 1;
            // The last element of `above` is not in the matrix, and may be anything.
            let rest =
                step.eq(0).select(f.get(x, i, j), f.get(x, i, j) - f.get(below, i + 1, zero) * later[1]);
            let solved = (rest - f.get(above, i, zero) * later[0]) / f.get(diagonal, i, zero);
            f.set(x, i, j, solved);
            vec![solved, later[0]]
        });
    });
    outputs.iter().zip([below, diagonal, above, x]).for_each(|(&output, a)| f.store(output, a));
    f.store_info(outputs[4], f.first_fault(n, |k| f.get(diagonal, k, zero).eq(0.0)));
}

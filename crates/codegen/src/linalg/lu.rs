//! `getrf`: LU with partial pivoting. A singular matrix is factored too.

use super::frame::Frame;
use crate::kir::{Kind, Val};

pub(super) fn factor<'b>(
    f: &Frame<'b>,
    size: (usize, usize),
    inputs: &[Val<'b>],
    outputs: &[Option<Val<'b>>],
) {
    let (a, steps) = (f.load(inputs[0], size), size.0.min(size.1));
    let pivots = f.matrix_of(Kind::I32, (steps, 1));
    f.each_step(steps, |k| {
        // The first of the largest is chosen. A NaN is never chosen over another, nor another over it.
        let (candidates, below) = (f.rows_from(a, k), f.rows_from(a, k + 1));
        let sizes = f.column(a, k).map(|x| x.abs());
        let most = f.fold((&below, &sizes.map(|x| x.constant(0.0).max(x))), f.float(0.0), |a, b| a.max(b));
        let (is_most, last) =
            (below.zip(&sizes, |below, x| below & x.eq(most)), f.number(f.index(a.rows - 1)));
        let first = f.fold((&is_most, &f.row_numbers(a)), last, |a, b| a.min(b));
        let pivot = most.gt(f.get(a, k, k).abs()).select(first, f.number(k));
        f.set(pivots, k, f.index(0), pivot + 1);

        let (at_top, at_pivot) = (f.row(a, f.number(k)), f.row(a, pivot));
        // Gives the new element of row `k`, and the column with that row exchanged.
        let exchanged = |j| {
            let chosen = f.pick(a, pivot, j);
            (chosen, at_top.put(chosen, &at_pivot.put(f.get(a, k, j), &f.column(a, j))))
        };
        let (chosen, column) = exchanged(k);
        let factors = column.map(|x| x / chosen.eq(0.0).select(chosen.constant(1.0), chosen));
        f.update(a, k, &candidates, |_| below.select(&factors, &column));
        f.each(f.index(a.columns) - k, a.columns, |back| {
            let j = f.index(a.columns - 1) - back;
            f.update(a, j, &candidates, |_| exchanged(j).1);
        });
        f.each(k + 1, a.columns, |j| {
            let (top, column) = exchanged(j);
            f.update(a, j, &candidates, |_| below.select(&column.zip(&factors, |x, l| x - l * top), &column));
        });
    });
    f.store(outputs[0], a);
    f.store(outputs[1], pivots);
    f.store_info(outputs[2], f.first_fault(steps, |k| f.get(a, k, k).eq(0.0)));
}

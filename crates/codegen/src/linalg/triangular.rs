//! `potrf` and `trsm`.

use super::frame::{Diagonal, Frame, Matrix};
use crate::kir::Val;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Solve {
    pub left: bool,
    pub lower: bool,
    pub transposed: bool,
    pub unit: bool,
}

/// The other triangle is zeroed, and a failure gives NaN throughout.
pub(super) fn cholesky<'b>(
    f: &Frame<'b>,
    (n, _): (usize, usize),
    inputs: &[Val<'b>],
    outputs: &[Option<Val<'b>>],
) {
    let a = f.load(inputs[0], (n, n));
    f.each_step(n, |k| {
        let (root, old, below) = (f.get(a, k, k).sqrt(), f.column(a, k), f.rows_from(a, k + 1));
        let divided = old.map(|x| x / root);
        let column = below.select(&divided, &f.row(a, f.number(k)).map(|is_k| is_k.select(root, 0.0)));
        f.set_column(a, k, &column);
        f.each(k + 1, n, |j| {
            let (factor, rows) =
                (f.get(a, j, k), if j.as_const().is_some() { f.rows_from(a, j) } else { below.clone() });
            f.update(a, j, &rows, |other| other.zip(&divided, |x, l| x - l * factor));
        });
    });
    let info = f.first_fault(n, |k| !f.get(a, k, k).gt(0.0));
    f.each(f.index(0), n, |j| f.set_column(a, j, &f.column(a, j).map(|x| info.eq(0).select(x, f64::NAN))));
    f.store(outputs[0], a);
    f.store_info(outputs[1], info);
}

pub(super) fn solve<'b>(
    f: &Frame<'b>,
    solve: Solve,
    size: (usize, usize),
    inputs: &[Val<'b>],
    outputs: &[Option<Val<'b>>],
) {
    let n = if solve.left { size.0 } else { size.1 };
    let (a, x) = (f.view(inputs[0], (n, n)), f.load(inputs[1], size));
    let forwards = solve.lower ^ solve.transposed == solve.left;
    let place = |step: Val<'b>| if forwards { step } else { f.index(n - 1) - step };
    let divide = |x: Val<'b>, k| if solve.unit { x } else { x / f.get(a, k, k) };
    if solve.left {
        f.along_diagonal(a, forwards, |at| from_the_left(f, solve, (a, x), at, &divide));
    } else {
        f.each(f.index(0), n, |step| {
            let k = place(step);
            let solved = f.column(x, k).map(|x| divide(x, k));
            f.set_column(x, k, &solved);
            f.each(step + 1, n, |later| {
                let j = place(later);
                let factor = if solve.transposed { f.get(a, j, k) } else { f.get(a, k, j) };
                f.set_column(x, j, &f.column(x, j).zip(&solved, |x, solved| x - solved * factor));
            });
        });
    }
    f.store(outputs[0], x);
}

/// Finishes row `k` of the solution with column `k` of the triangle, which is the way that its memory runs.
fn from_the_left<'b>(
    f: &Frame<'b>,
    solve: Solve,
    (a, x): (Matrix<'b>, Matrix<'b>),
    Diagonal { k, above, own, below }: Diagonal<'b>,
    divide: &dyn Fn(Val<'b>, Val<'b>) -> Val<'b>,
) {
    let (column, others) = (f.column(a, k), if solve.lower { below } else { above });
    f.each(f.index(0), x.columns, |j| {
        if solve.transposed {
            let solved = divide(f.get(x, k, j) - f.dot(&others, &column, &f.column(x, j)), k);
            f.update(x, j, &own, |old| old.map(|_| solved));
        } else {
            let (solved, changed) = (divide(f.get(x, k, j), k), own.zip(&others, |a, b| a | b));
            f.update(x, j, &changed, |old| own.put(solved, &old.zip(&column, |x, a| x - a * solved)));
        }
    });
}

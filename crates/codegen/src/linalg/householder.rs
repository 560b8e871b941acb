//! `geqrf` and `orgqr`. A reflector is `I - tau v v'`, and `v` is kept below the diagonal without its leading 1.

use super::frame::{Column, Frame, Matrix};
use crate::kir::Val;

pub(super) fn qr<'b>(f: &Frame<'b>, size: (usize, usize), inputs: &[Val<'b>], outputs: &[Option<Val<'b>>]) {
    let a = f.load(inputs[0], size);
    let taus = factor(f, a);
    f.store(outputs[0], a);
    f.store(outputs[1], taus);
}

pub(super) fn reflectors<'b>(
    f: &Frame<'b>,
    count: usize,
    size: (usize, usize),
    inputs: &[Val<'b>],
    outputs: &[Option<Val<'b>>],
) {
    f.store(outputs[0], product(f, f.view(inputs[0], size), f.view(inputs[1], (count, 1)), size.1));
}

/// Replaces a matrix with `R` and the reflectors, and gives their `tau`s.
pub(super) fn factor<'b>(f: &Frame<'b>, a: Matrix<'b>) -> Matrix<'b> {
    let taus = f.matrix((a.rows.min(a.columns), 1));
    f.each_step(taus.rows, |k| {
        let (column, head, below) = (f.column(a, k), f.get(a, k, k), f.rows_from(a, k + 1));
        let rest = f.largest(&below, &column);
        // Scaling keeps the squares in range.
        let scale = f.scale(rest.max(head.abs()));
        let inverse = f.float(1.0) / scale;
        let (alpha, tail) = (head * inverse, column.map(|x| x * inverse));
        let beta = -(alpha * alpha + f.dot(&below, &tail, &tail)).sqrt().copysign(alpha);
        let reflects = rest.ne(0.0);
        let (tau, v) = (
            reflects.select((beta - alpha) / beta, 0.0),
            tail.map(|x| reflects.select(x / (alpha - beta), x)),
        );
        let own = f.row(a, f.number(k));
        f.update(a, k, &f.rows_from(a, k), |_| own.put(reflects.select(beta * scale, head), &v));
        f.set(taus, k, f.index(0), tau);
        reflect(f, (&v, tau), k, (a, k + 1));
    });
    taus
}

/// Applies the reflector whose 1 is in row `k` to the columns from `first` on.
fn reflect<'b>(
    f: &Frame<'b>,
    (v, tau): (&Column<'b>, Val<'b>),
    k: Val<'b>,
    (a, first): (Matrix<'b>, Val<'b>),
) {
    let (v, rows) = (f.row(a, f.number(k)).put(f.float(1.0), v), f.rows_from(a, k));
    f.each(first, a.columns, |j| {
        f.update(a, j, &rows, |column| {
            let amount = tau * f.dot(&rows, &v, column);
            column.zip(&v, |x, v| tau.eq(0.0).select(x, x - amount * v))
        });
    });
}

pub(super) fn identity<'b>(f: &Frame<'b>, size: (usize, usize)) -> Matrix<'b> {
    let a = f.matrix(size);
    f.each(f.index(0), size.1, |j| {
        f.set_column(a, j, &f.row(a, f.number(j)).map(|own| own.select(f.float(1.0), 0.0)))
    });
    a
}

/// The first `columns` of the reflectors' product.
pub(super) fn product<'b>(
    f: &Frame<'b>,
    factored: Matrix<'b>,
    taus: Matrix<'b>,
    columns: usize,
) -> Matrix<'b> {
    let q = identity(f, (factored.rows, columns));
    f.each_step(taus.rows, |step| {
        let k = f.index(taus.rows - 1) - step;
        reflect(f, (&f.column(factored, k), f.get(taus, k, f.index(0))), k, (q, k));
    });
    q
}

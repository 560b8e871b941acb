//! Reductions of column-major matrices by reflectors, a [sweep](super::sweep) for each. The results are laid out as
//! LAPACK's are.

use super::field::Field;
use super::lanes::Lanes;
use super::sweep::{GROUP, Group, Pending, Swept, Vector};
use crate::Parallel;
use phlox_kernels::vectorised;
use std::mem::swap;
use std::ops::Range;

/// Makes the reflector for a column whose copy is `v`, and leaves both it and the column's finished part in `column`.
fn finish_column<T: Field>(v: &mut Vector<T>, rows: Range<usize>, column: &mut [T]) -> T {
    let head = rows.end;
    v.store(rows.start, &mut column[rows]);
    let (beta, tau) = v.reflect(head);
    column[head] = beta;
    v.store(head + 1, &mut column[head + 1..]);
    tau
}

/// Makes the update from this corner on, and gives `tau` times the matrix's adjoint times `v` in `to`.
fn project<T: Field>(
    matrix: &mut Swept<T>,
    corner: (usize, usize),
    pending: &Pending<T, 1>,
    (v, tau): (&Vector<T>, T),
    to: &mut Vector<T>,
    parallel: &dyn Parallel,
) {
    matrix.sweep(corner, parallel, &|part| {
        vectorised(
            #[inline(always)]
            |isa| {
                part.visit(
                    corner,
                    #[inline(always)]
                    |mut group, y| [group.update::<1, false>(pending, v, y, isa); 2],
                );
            },
        );
    });
    matrix.found(0, corner.1, to);
    to.scale(tau);
}

/// Replaces whole columns, from row `first` down, with `R` and a reflector for each.
pub(super) fn triangular<T: Field>(
    a: &mut [T],
    rows: usize,
    first: usize,
    taus: &mut [T],
    parallel: &dyn Parallel,
) {
    let (height, count) = (rows - first, taus.len());
    let mut matrix = Swept::new(height, count, false, |j| &a[j * rows..][first..rows]);
    let [mut u, mut v, mut f, mut next] = [height, height, count, count].map(Vector::zeros);
    for (k, (column, tau)) in a.chunks_exact_mut(rows).zip(taus).enumerate() {
        let pending = Pending { columns: [&u], rows: [&f] };
        matrix.column(k, &pending, &mut v);
        *tau = finish_column(&mut v, 0..k, &mut column[first..]);
        project(&mut matrix, (k.saturating_sub(1), k + 1), &pending, (&v, *tau), &mut next, parallel);
        swap(&mut u, &mut v);
        swap(&mut f, &mut next);
    }
}

/// Multiplies the first columns of the identity by the product of reflectors. Each leaves those before its own alone.
pub(super) fn expand<T: Field>(
    (factored, taus): (&[T], &[T]),
    rows: usize,
    target: &mut [T],
    parallel: &dyn Parallel,
) {
    let count = target.len() / rows;
    let mut matrix = Swept::new(rows, count, false, |j| &target[j * rows..][..rows]);
    let [mut u, mut v, mut f, mut next] = [rows, rows, count, count].map(Vector::zeros);
    for (k, &tau) in taus.iter().enumerate().rev() {
        v.set(k, T::ONE);
        v.load(k + 1, &factored[k * rows..][k + 1..rows]);
        let pending = Pending { columns: [&u], rows: [&f] };
        project(&mut matrix, (k, k), &pending, (&v, tau.conjugate()), &mut next, parallel);
        swap(&mut u, &mut v);
        swap(&mut f, &mut next);
    }
    for (j, column) in target.chunks_exact_mut(rows).enumerate() {
        matrix.column(j, &Pending { columns: [&u], rows: [&f] }, &mut v);
        v.store(0, column);
    }
}

/// Makes the update from this corner on, and gives the matrix times `v` in `y`, and its adjoint times `v` in `found`.
/// A Hermitian matrix lacks what is above the tiles on its diagonal, so its product is the sum of the two.
fn both_products<T: Field>(
    (matrix, is_hermitian): (&mut Swept<T>, bool),
    corner: (usize, usize),
    (pending, v): (&Pending<T, 2>, &Vector<T>),
    [y, found]: [&mut Vector<T>; 2],
    parallel: &dyn Parallel,
) {
    matrix.sweep(corner, parallel, &|part| {
        vectorised(
            #[inline(always)]
            |isa| {
                part.visit(
                    corner,
                    #[inline(always)]
                    |mut group, y| {
                        // Such a tile is whole, so it must count once.
                        let (top, before) = (group.top, y[group.top]);
                        let sums = group.update::<2, true>(pending, v, y, isa);
                        if is_hermitian {
                            y[top] = before;
                        }
                        [sums; 2]
                    },
                );
            },
        );
    });
    matrix.sum(y);
    matrix.found(0, corner.1, found);
}

/// Reduces a Hermitian matrix, of which it reads and writes the lower triangle.
pub(super) fn tridiagonal<T: Field>(a: &mut [T], n: usize, taus: &mut [T], parallel: &dyn Parallel) {
    let mut whole = a.to_vec();
    for j in 0..n {
        whole[j * n + j] = T::narrow(a[j * n + j].widen().re.into());
        (j - j % T::Lanes::COUNT..j).for_each(|i| whole[j * n + i] = a[i * n + j].conjugate());
    }
    let mut matrix = Swept::new(n, n, true, |j| &whole[j * n..][..n]);
    drop(whole);
    let [mut u, mut w, mut v, mut y, mut found] = [n; 5].map(Vector::zeros);
    for (k, column) in a.chunks_exact_mut(n).enumerate() {
        let pending = Pending { columns: [&u, &w], rows: [&w, &u] };
        matrix.column(k, &pending, &mut v);
        column[k] = T::narrow(v.get(k).widen().re.into());
        let Some(tau) = taus.get_mut(k) else { break };
        *tau = finish_column(&mut v, k + 1..k + 1, column);
        both_products((&mut matrix, true), (k + 1, k + 1), (&pending, &v), [&mut y, &mut found], parallel);
        y.add(T::ONE, &found);
        y.clear_before(k + 1);
        y.scale(*tau);
        y.add(T::narrow((*tau * y.dot(&v)).widen() * -0.5), &v);
        swap(&mut u, &mut v);
        swap(&mut w, &mut y);
    }
}

/// Reduces a square matrix to upper Hessenberg form.
pub(super) fn hessenberg<T: Field>(a: &mut [T], n: usize, taus: &mut [T], parallel: &dyn Parallel) {
    let mut matrix = Swept::new(n, n, false, |j| &a[j * n..][..n]);
    let [mut u, mut f, mut z, mut v, mut y, mut found] = [n; 6].map(Vector::zeros);
    for (k, column) in a.chunks_exact_mut(n).enumerate() {
        let pending = Pending { columns: [&u, &z], rows: [&f, &u] };
        matrix.column(k, &pending, &mut v);
        let Some(tau) = taus.get_mut(k) else { return v.store(0, column) };
        *tau = finish_column(&mut v, 0..k + 1, column);
        both_products((&mut matrix, false), (0, k + 1), (&pending, &v), [&mut y, &mut found], parallel);
        found.scale(*tau);
        y.add(-found.dot(&v), &v);
        y.scale(*tau);
        swap(&mut u, &mut v);
        swap(&mut f, &mut found);
        swap(&mut z, &mut y);
    }
}

/// `A = Q B P*`, where `B` is real and upper bidiagonal. `Q`'s reflectors are in `A`.
pub(super) struct Bidiagonal<T> {
    pub diagonal: Vec<f64>,
    pub above: Vec<f64>,
    pub left_taus: Vec<T>,
    /// `P`'s reflectors, in the columns of a square matrix. The first one's 1 is in the second row.
    pub right: Vec<T>,
    pub right_taus: Vec<T>,
}

/// Reduces a matrix that is not wide, and whose largest element is near 1.
///
/// A row's reflector is a multiple of the row, but for its first element. So the sweep that finds the row can multiply
/// the matrix by it too, and the product is scaled afterwards.
pub(super) fn bidiagonal<T: Field>(a: &mut [T], rows: usize, parallel: &dyn Parallel) -> Bidiagonal<T> {
    let n = a.len() / rows;
    // Products with a row that is smaller than this may underflow, and it is nothing beside 1.
    let tiny = if size_of::<T::Part>() == 4 { 1e-20 } else { 1e-250 };
    let mut matrix = Swept::new(rows, n, false, |j| &a[j * rows..][..rows]);
    let [mut u, mut z, mut v, mut y, mut next] = [rows; 5].map(Vector::zeros);
    let [mut f, mut g] = [n; 2].map(Vector::zeros);
    let (diagonal, above, left_taus, right_taus) = Default::default();
    let mut result = Bidiagonal { diagonal, above, left_taus, right: vec![T::ZERO; n * n], right_taus };
    for (k, column) in a.chunks_exact_mut(rows).enumerate() {
        let pending = Pending { columns: [&u, &z], rows: [&f, &g] };
        matrix.column(k, &pending, &mut v);
        let tau = finish_column(&mut v, k..k, column);
        result.diagonal.push(column[k].widen().re);
        result.left_taus.push(tau);
        if k + 1 == n {
            break;
        }
        matrix.sweep((k, k + 1), parallel, &|part| {
            vectorised(
                #[inline(always)]
                |isa| {
                    part.visit(
                        (k, k + 1),
                        #[inline(always)]
                        |mut group: Group<T>, y| {
                            let (mut f, mut row) =
                                (group.update::<2, false>(&pending, &v, y, isa), [T::ZERO; GROUP]);
                            for j in 0..GROUP {
                                f[j] *= tau;
                                if group.column + j > k {
                                    row[j] = group.tiles[0][j].get(k % T::Lanes::COUNT).conjugate() - f[j];
                                }
                            }
                            group.combine(row, y, isa);
                            [f, row]
                        },
                    );
                },
            );
        });
        matrix.found(0, k + 1, &mut f);
        matrix.found(1, k + 1, &mut g);
        matrix.column(k + 1, &Pending { columns: [], rows: [] }, &mut next);
        let alpha = g.get(k + 1);
        let (beta, mut right_tau) = g.reflect(k + 1);
        let mut size = beta.widen().re;
        if right_tau == T::ZERO || size.abs() < tiny {
            (size, right_tau) = (if right_tau == T::ZERO { size } else { 0.0 }, T::ZERO);
            y.0.fill(T::Lanes::ZERO);
        } else {
            matrix.sum(&mut y);
            y.add(-beta, &next);
            y.scale(T::ONE.over(alpha - beta));
            y.add(-f.dot(&g), &v);
            y.scale(right_tau);
            y.clear_before(k + 1);
        }
        g.store(k + 2, &mut result.right[k * n..][k + 2..n]);
        result.above.push(size);
        result.right_taus.push(right_tau);
        swap(&mut u, &mut v);
        swap(&mut z, &mut y);
    }
    result
}

//! `geev`: eigenvalues and eigenvectors of any square matrix, from its [Schur form](super::schur), in double precision.
//! faer's vectors overflow for a Jordan block of order 33, and it does not report an iteration that fails.

use super::Loaded;
use super::batch::{cast, for_each};
use super::field::{Field, largest, product, view};
use super::householder::norm;
use super::schur::{self, TINY, store_eigenvalues};
use super::signature::{Matrices, expect, letter};
use super::spectral::Scaled;
use crate::{Call, Parallel, Site};
use faer::c64;
use phlox_shape::Complex;
use phlox_shape::ElementType::{C64, C128, F32, S32};
use std::sync::Arc;

/// The eigenvalues, and the left and the right vectors, each if it is wanted.
type Found = Option<(Vec<c64>, [Vec<c64>; 2])>;

/// The eigenvectors of an upper triangular matrix, of any lengths. Equal eigenvalues are moved apart by a rounding error.
fn triangular_vectors(t: &[c64], n: usize) -> Vec<c64> {
    let mut vectors = vec![c64::ZERO; n * n];
    for (j, x) in vectors.chunks_exact_mut(n).enumerate() {
        let value = t[j * n + j];
        let least = TINY.max(f64::EPSILON * value.l1_norm());
        x[j] = c64::ONE;
        for i in (0..=j).rev() {
            if i < j {
                let gap = t[i * n + i] - value;
                x[i] = x[i].over(if gap.l1_norm() < least { least.into() } else { gap });
            }
            if let size @ 1e100.. = x[i].l1_norm() {
                x.iter_mut().for_each(|x| *x /= size);
            }
            let factor = x[i];
            x[..i].iter_mut().zip(&t[i * n..]).for_each(|(x, t)| *x -= factor * t);
        }
    }
    vectors
}

/// Scales each column, and its row inversely, until their norms are alike, which keeps the digits of small eigenvalues.
/// Gives the factors, which are powers of two.
fn balance<W: Field>(a: &mut [W], n: usize) -> Vec<f64> {
    let (mut factors, mut changed) = (vec![1.0f64; n], true);
    while std::mem::take(&mut changed) {
        for i in 0..n {
            let (column, row) =
                (norm(&a[i * n..][..n]), norm(&Vec::from_iter(a[i..].iter().step_by(n).copied())));
            let factor = libm::scalbn(1.0, (libm::frexp(row).1 - libm::frexp(column).1) / 2);
            let helps = column.min(row) > 0.0 && column * factor + row / factor < 0.95 * (column + row);
            if helps && (1e-100..1e100).contains(&(factors[i] * factor)) {
                a[i * n..][..n].iter_mut().for_each(|x| *x = W::narrow(x.widen() * factor));
                a[i..].iter_mut().step_by(n).for_each(|x| *x = W::narrow(x.widen() / factor));
                (factors[i], changed) = (factors[i] * factor, true);
            }
        }
    }
    factors
}

/// Gives a vector length 1, and makes its largest element real.
fn normalise(vector: &mut [c64]) {
    let length = norm(vector);
    vector.iter_mut().for_each(|x| *x /= length);
    let best = (0..vector.len())
        .fold(0, |best, i| if vector[i].norm_sqr() > vector[best].norm_sqr() { i } else { best });
    if vector[best].im != 0.0 {
        let phase = vector[best].conj() / vector[best].norm();
        vector.iter_mut().for_each(|x| *x *= phase);
        vector[best].im = 0.0;
    }
}

/// Decomposes a matrix that was balanced by these factors.
fn solve<W: Field>(a: Vec<W>, factors: &[f64], wanted: [bool; 2], parallel: &dyn Parallel) -> Found {
    let n = factors.len();
    let form = schur::decompose(a, n, wanted.contains(&true), parallel)?;
    let values: Vec<_> = (0..n).map(|i| form.eigenvalue(i)).collect();
    let [t, z] = form.triangular();
    let side = |is_left: bool| {
        // Read backwards, the adjoint is upper triangular too.
        let mut x = match is_left {
            true => {
                triangular_vectors(&Vec::from_iter((0..n * n).rev().map(|i| t[i % n * n + i / n].conj())), n)
            }
            false => triangular_vectors(&t, n),
        };
        if is_left {
            x.reverse();
        }
        let mut vectors = product(view(&z, n), false, view(&x, n));
        for j in 0..n {
            let (earlier, later) = vectors.split_at_mut(j * n);
            let vector = &mut later[..n];
            vector
                .iter_mut()
                .zip(factors)
                .for_each(|(x, &factor)| *x = if is_left { *x / factor } else { *x * factor });
            normalise(vector);
            // A real matrix has real vectors, and conjugate pairs.
            match values[j].im {
                _ if W::TYPE.is_complex() => {}
                0.0 => vector.iter_mut().for_each(|x| x.im = 0.0),
                ..0.0 => {
                    vector.iter_mut().zip(&earlier[(j - 1) * n..]).for_each(|(x, other)| *x = other.conj())
                }
                _ if t[j * n + j].im < 0.0 => vector.iter_mut().for_each(|x| *x = x.conj()),
                _ => {}
            }
        }
        vectors
    };
    let vectors = [0, 1].map(|i| if wanted[i] { side(i == 0) } else { Vec::new() });
    Some((values, vectors))
}

/// Whether the vectors are those of a matrix that differs from this one, whose size is near 1, by rounding errors.
fn holds<W: Field>(a: &[W], values: &[c64], vectors: &[Vec<c64>; 2]) -> bool {
    let (n, a) = (values.len(), Vec::from_iter(a.iter().map(|x| x.widen())));
    vectors.iter().zip([true, false]).filter(|side| !side.0.is_empty()).all(|(vectors, is_left)| {
        let value = |j: usize| if is_left { values[j].conj() } else { values[j] };
        let moved = product(view(&a, n), is_left, view(vectors, n));
        largest((0..n * n).map(|i| moved[i] - value(i / n) * vectors[i])) <= 16.0 * n as f64 * f64::EPSILON
    })
}

/// Undoing the balance can magnify the vectors' errors. Then the matrix is taken as it is.
fn decompose<W: Field>(
    Scaled { elements, scale }: Scaled<W>,
    n: usize,
    wanted: [bool; 2],
    parallel: &dyn Parallel,
) -> Found {
    let mut balanced = elements.clone();
    let factors = balance(&mut balanced, n);
    let is_unchanged = factors.iter().all(|&factor| factor == 1.0);
    let (values, vectors) = solve(balanced, &factors, wanted, parallel)
        .filter(|(values, vectors)| is_unchanged || holds(&elements, values, vectors))
        .or_else(|| solve(elements, &vec![1.0; n], wanted, parallel))?;
    Some((values.into_iter().map(|value| value * scale).collect(), vectors))
}

pub(super) fn load<T: Field>(site: &Site) -> Loaded
where
    Complex<T::Part>: Field,
{
    let a = Matrices::of(site, 0)?;
    let wanted = [letter(site, "compute_left", "NV")? == 'V', letter(site, "compute_right", "NV")? == 'V'];
    let (n, parts) = (a.rows, if T::TYPE.is_complex() { 1 } else { 2 });
    let (values, vectors) =
        ((T::TYPE, &[n][..]), (if T::TYPE.real() == F32 { C64 } else { C128 }, &[n, n][..]));
    expect(site, &[(T::TYPE, &[n, n])], &[&[values; 2][..parts], &[vectors, vectors, (S32, &[])]].concat())?;
    Ok(Arc::new(move |call: &mut Call| {
        let (all, imaginary) =
            (call.operand::<T>(0)?, if parts == 2 { call.result_bytes(1)? } else { &mut [] });
        let [left, right, info] = [0, 1, 2].map(|i| call.result_bytes(parts + i));
        let arrays = [call.result_bytes(0)?, imaginary, left?, right?, info?];
        let count = if n == 0 { 0 } else { a.count };
        for_each(
            call.context().parallel,
            (count, a.cost_ns(200.0)),
            arrays,
            &|k, [re, im, left, right, info], parallel| {
                let scaled = Scaled::<T::Wide>::new(n, n, |i, j| all[(k * n + j) * n + i].widen());
                let (failure, nan) = (if scaled.is_some() { 1i32 } else { -4 }, c64::new(f64::NAN, f64::NAN));
                let (values, vectors) =
                    scaled.and_then(|scaled| decompose(scaled, n, wanted, parallel)).unwrap_or_else(|| {
                        cast(info).fill(failure);
                        (vec![nan; n], [vec![nan; n * n], vec![nan; n * n]])
                    });
                store_eigenvalues::<T>([re, im], |i| values[i]);
                for (to, from) in [left, right].into_iter().zip(vectors) {
                    cast::<Complex<T::Part>>(to)
                        .iter_mut()
                        .zip(from)
                        .for_each(|(to, from)| *to = Field::narrow(from));
                }
            },
        );
        Ok(())
    }))
}

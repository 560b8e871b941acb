//! `geev`: eigenvalues and eigenvectors of any square matrix, through faer, in double precision.

use super::Loaded;
use super::batch::{cast, for_each};
use super::field::{Field, view, view_mut};
use super::householder::norm;
use super::schur::store_eigenvalues;
use super::signature::{Matrices, expect, letter};
use super::spectral::Scaled;
use crate::{Call, Site};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::{ColMut, Par, c64};
use phlox_kernels::FloatMode;
use phlox_shape::Complex;
use phlox_shape::ElementType::{C64, C128, F32, S32};
use std::sync::Arc;

/// The eigenvalues, and the left and the right vectors, each if it is wanted.
type Found = Option<(Vec<c64>, [Vec<c64>; 2])>;

fn workspace<W: Field>(n: usize, wanted: [bool; 2]) -> (MemBuffer, [Vec<W>; 2]) {
    let [left, right] = wanted.map(|is| if is { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No });
    let memory = MemBuffer::new(evd::evd_scratch::<W>(n, left, right, Par::Seq, Default::default()));
    (memory, wanted.map(|is| vec![W::ZERO; if is { n * n } else { 0 }]))
}

fn complex(a: &[c64], n: usize, wanted: [bool; 2]) -> Found {
    let ((mut memory, mut vectors), mut values) = (workspace::<c64>(n, wanted), vec![c64::ZERO; n]);
    let [left, right] = vectors.each_mut().map(|x| (!x.is_empty()).then(|| view_mut(x, n)));
    let (s, stack) = (ColMut::from_slice_mut(&mut values).as_diagonal_mut(), MemStack::new(&mut memory));
    evd::evd_cplx(view(a, n), s, left, right, Par::Seq, stack, Default::default()).ok()?;
    Some((values, vectors))
}

/// faer gives the vectors of a conjugate pair as the real and the imaginary part of the first.
fn real(a: &[f64], n: usize, wanted: [bool; 2]) -> Found {
    let ((mut memory, mut vectors), mut parts) = (workspace::<f64>(n, wanted), [vec![0.0; n], vec![0.0; n]]);
    let [left, right] = vectors.each_mut().map(|x| (!x.is_empty()).then(|| view_mut(x, n)));
    let [re, im] = parts.each_mut().map(|part| ColMut::from_slice_mut(part).as_diagonal_mut());
    evd::evd_real(view(a, n), re, im, left, right, Par::Seq, MemStack::new(&mut memory), Default::default())
        .ok()?;
    let values: Vec<_> = parts[0].iter().zip(&parts[1]).map(|(&re, &im)| c64::new(re, im)).collect();
    let unpack = |packed: Vec<f64>| {
        let (mut columns, mut unpacked) =
            (packed.chunks_exact(n).zip(&values), Vec::with_capacity(packed.len()));
        while let Some((re, value)) = columns.next() {
            match (value.im != 0.0).then(|| columns.next()).flatten() {
                Some((im, _)) => unpacked.extend(
                    [1.0, -1.0]
                        .into_iter()
                        .flat_map(|sign| re.iter().zip(im).map(move |(&re, im)| c64::new(re, sign * im))),
                ),
                None => unpacked.extend(re.iter().map(c64::from)),
            }
        }
        unpacked
    };
    let vectors = vectors.map(unpack);
    Some((values, vectors))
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

fn decompose<W: Field>(Scaled { mut elements, scale }: Scaled<W>, n: usize, wanted: [bool; 2]) -> Found {
    // faer's complex reciprocal passes through denormals even for numbers near 1.
    let _mode = FloatMode::enter(true);
    let factors = balance(&mut elements, n);
    let (mut values, mut vectors) = match W::TYPE.is_complex() {
        true => complex(bytemuck::cast_slice(&elements), n, wanted),
        false => real(bytemuck::cast_slice(&elements), n, wanted),
    }?;
    values.iter_mut().for_each(|value| *value *= scale);
    for (vectors, power) in vectors.iter_mut().zip([-1, 1]) {
        for vector in vectors.chunks_exact_mut(n) {
            vector.iter_mut().zip(&factors).for_each(|(x, factor)| *x *= factor.powi(power));
            normalise(vector);
        }
    }
    Some((values, vectors))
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
            &|k, [re, im, left, right, info], _| {
                let scaled = Scaled::<T::Wide>::new(n, n, |i, j| all[(k * n + j) * n + i].widen());
                let (failure, nan) = (if scaled.is_some() { 1i32 } else { -4 }, c64::new(f64::NAN, f64::NAN));
                let (values, vectors) =
                    scaled.and_then(|scaled| decompose(scaled, n, wanted)).unwrap_or_else(|| {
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

//! `gtsv`: tridiagonal systems, by elimination with partial pivoting.

use super::Loaded;
use super::batch::{cast, for_ranges};
use super::field::{Field, largest};
use super::signature::{Matrices, expect_in_batch};
use crate::{Call, Site};
use phlox_shape::ElementType::S32;
use std::sync::Arc;

/// Replaces the three bands with those of `U`, from its diagonal on, and does the same eliminations to the columns of `b`.
/// The first element of `below` is not in the matrix, and nor is the last of `above`.
fn eliminate<T: Field>([below, diagonal, above]: [&mut [T]; 3], b: &mut [T]) {
    let n = diagonal.len();
    let (mut pivot, mut next) = (diagonal[0], above[0]);
    for i in 0..n - 1 {
        let mut rows = [[pivot, next, T::ZERO], [below[i + 1], diagonal[i + 1], above[i + 1]]];
        let swaps = usize::from(rows[1][0].size() > pivot.size());
        rows.swap(0, swaps);
        let [kept, other] = rows;
        let factor = if other[0] == T::ZERO { T::ZERO } else { other[0].over(kept[0]) };
        [diagonal[i], above[i], below[i + 1]] = kept;
        (pivot, next) = (other[1] - factor * kept[1], other[2] - factor * kept[2]);
        for column in b.chunks_exact_mut(n) {
            let (kept, other) = (column[i + swaps], column[i + 1 - swaps]);
            (column[i], column[i + 1]) = (kept, other - factor * kept);
        }
    }
    diagonal[n - 1] = pivot;
}

fn substitute<T: Field>([second, diagonal, first]: [&[T]; 3], b: &mut [T], divide: impl Fn(T, T) -> T) {
    let n = diagonal.len();
    for x in b.chunks_exact_mut(n) {
        for i in (0..n).rev() {
            let rest = if i + 2 < n { x[i] - second[i + 1] * x[i + 2] } else { x[i] };
            x[i] = divide(if i + 1 < n { rest - first[i] * x[i + 1] } else { rest }, diagonal[i]);
        }
    }
}

/// `x / pivot`, with the pivot moved from zero by growing steps until that is finite.
fn perturbed<T: Field>(x: T, mut pivot: T, first_step: f64) -> T {
    let (is_finite, mut step) = (|x: T| x.widen().is_finite(), first_step.copysign(pivot.widen().re));
    while is_finite(x) && pivot.size() < Field::ONE && !is_finite(x.over(pivot)) && step.is_finite() {
        (pivot, step) = (pivot + T::narrow(step.into()), 2.0 * step);
    }
    x.over(pivot)
}

/// Gives the number of systems, their order and their right-hand sides.
fn systems<T: Field>(site: &Site, gives_factors: bool) -> phlox_shape::Result<Matrices> {
    let b = Matrices::of(site, 3)?;
    let (band, sides) = ((T::TYPE, &[b.rows][..]), (T::TYPE, &[b.rows, b.columns][..]));
    let all = [band, band, band, sides, (S32, &[][..])];
    expect_in_batch(site, 3, &all[..4], if gives_factors { &all } else { &all[3..4] }).map(|()| b)
}

fn cost_ns(b: Matrices) -> f64 {
    b.rows as f64 * (8.0 + 10.0 * b.columns as f64)
}

pub(super) fn solve<T: Field>(site: &Site) -> Loaded {
    let b = systems::<T>(site, true)?;
    Ok(Arc::new(move |call: &mut Call| {
        let [below, diagonal, above, x] = [0, 1, 2, 3].map(|i| call.result_from(i, i));
        let arrays = [below?, diagonal?, above?, x?, call.result_bytes(4)?];
        for_ranges(
            call.context().parallel,
            (b.count, cost_ns(b)),
            arrays,
            &|_, [below, diagonal, above, x, info], _| {
                let (n, size) = (b.rows, b.rows * b.columns);
                for (i, info) in cast::<i32>(info).iter_mut().enumerate().filter(|_| n > 0) {
                    let mut bands =
                        [&mut *below, diagonal, above].map(|band| &mut cast::<T>(band)[i * n..][..n]);
                    let x = &mut cast::<T>(x)[i * size..][..size];
                    eliminate(bands.each_mut().map(|band| &mut **band), x);
                    *info = bands[1].iter().position(|&pivot| pivot == T::ZERO).map_or(0, |k| k as i32 + 1);
                    substitute(bands.map(|band| &*band), x, T::over);
                }
            },
        );
        Ok(())
    }))
}

/// Gives a finite solution even of a singular system, as inverse iteration needs.
pub(super) fn solve_perturbed<T: Field>(site: &Site) -> Loaded {
    let b = systems::<T>(site, false)?;
    let (epsilon, least) = match size_of::<T::Part>() {
        4 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    };
    Ok(Arc::new(move |call: &mut Call| {
        let bands = [call.operand::<T>(0)?, call.operand(1)?, call.operand(2)?];
        for_ranges(
            call.context().parallel,
            (b.count, cost_ns(b)),
            [call.result_from(0, 3)?],
            &|range, [x], _| {
                for (i, x) in range.zip(cast::<T>(x).chunks_exact_mut(b.rows * b.columns)) {
                    let mut u = bands.map(|band| band[i * b.rows..][..b.rows].to_vec());
                    (u[0][0], u[2][b.rows - 1]) = (T::ZERO, T::ZERO);
                    eliminate(u.each_mut().map(Vec::as_mut_slice), x);
                    let step = (epsilon * largest(u.iter().flatten().copied())).max(least);
                    substitute(u.each_ref().map(Vec::as_slice), x, |x, pivot| perturbed(x, pivot, step));
                }
            },
        );
        Ok(())
    }))
}

//! `getrf`: LU with partial pivoting. A singular matrix is factored too.

use super::Loaded;
use super::batch::{cast, for_columns, for_each, for_ranges};
use super::field::{Field, subtract_product, vectorised, view, view_mut};
use super::signature::{Matrices, expect, updated};
use crate::{Call, Parallel, Site};
use faer::Par;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use phlox_shape::ElementType::S32;
use std::array::from_fn;
use std::sync::Arc;

/// Up to this many columns are eliminated one by one.
const NARROW: usize = 16;
/// This many small matrices are factored together, one in each lane of a vector.
const LANES: usize = 8;

pub(super) fn load<T: Field>(site: &Site) -> Loaded {
    let a = Matrices::of(site, 0)?;
    let matrix = (T::TYPE, &[a.rows, a.columns][..]);
    expect(site, &[matrix], &[matrix, (S32, &[a.diagonal()]), (S32, &[])])?;
    let together = a.count >= LANES / 2 && a.diagonal() > 0 && a.rows.max(a.columns) <= NARROW;
    Ok(Arc::new(move |call: &mut Call| {
        let arrays = [updated(call, 0)?, call.result_bytes(1)?, call.result_bytes(2)?];
        let (parallel, batch) = (call.context().parallel, (a.count, a.cost_ns(1.0)));
        if together {
            for_ranges(parallel, batch, arrays, &|_, [x, pivots, info], _| {
                factor_together::<T>(a, cast(x), cast(pivots), cast(info));
            });
        } else {
            for_each(parallel, batch, arrays, &|_, [x, pivots, info], parallel| {
                if a.diagonal() > 0 {
                    factor::<T>(cast(x), a.rows, 0, cast(pivots), parallel);
                }
                cast(info)[0] = first_zero::<T>(a, cast(x));
            });
        }
        Ok(())
    }))
}

/// Counts from 1, as the pivots do, so that 0 means none.
fn first_zero<T: Field>(a: Matrices, factored: &[T]) -> i32 {
    (0..a.diagonal()).position(|k| factored[k * (a.rows + 1)] == T::ZERO).map_or(0, |k| k as i32 + 1)
}

/// Factors whole columns of `L` interleaved matrices, from row `first` down.
#[inline(always)]
fn eliminate<T: Field, const L: usize>(a: &mut [[T; L]], rows: usize, first: usize, pivots: &mut [[i32; L]]) {
    for (k, pivot) in pivots.iter_mut().enumerate() {
        let (top, column) = (first + k, &a[k * rows..][..rows]);
        let (mut largest, mut best) = (column[top].map(T::size), [top as i32; L]);
        for (row, x) in column.iter().enumerate().skip(top + 1) {
            for lane in 0..L {
                let larger = x[lane].size() > largest[lane];
                largest[lane] = if larger { x[lane].size() } else { largest[lane] };
                best[lane] = if larger { row as i32 } else { best[lane] };
            }
        }
        for lane in (0..L).filter(|&lane| best[lane] != top as i32) {
            for column in a.chunks_exact_mut(rows) {
                let row = best[lane] as usize;
                (column[top][lane], column[row][lane]) = (column[row][lane], column[top][lane]);
            }
        }
        *pivot = best.map(|row| row + 1);
        let (column, later) = a[k * rows..].split_at_mut(rows);
        let divisor = column[top].map(|x| if x == T::ZERO { T::ONE } else { x });
        for x in &mut column[top + 1..] {
            *x = from_fn(|lane| x[lane].over(divisor[lane]));
        }
        for other in later.chunks_exact_mut(rows) {
            let factor = other[top];
            for (y, x) in other[top + 1..].iter_mut().zip(&column[top + 1..]) {
                *y = from_fn(|lane| y[lane] - x[lane] * factor[lane]);
            }
        }
    }
}

fn factor_together<T: Field>(a: Matrices, all: &mut [T], pivots: &mut [i32], info: &mut [i32]) {
    let (size, diagonal) = (a.rows * a.columns, a.diagonal());
    let (lanes, swaps) =
        (&mut [[T::ZERO; LANES]; NARROW * NARROW][..size], &mut [[0; LANES]; NARROW][..diagonal]);
    for (group, pivots) in all.chunks_mut(LANES * size).zip(pivots.chunks_mut(LANES * diagonal)) {
        for (lane, matrix) in group.chunks_exact(size).enumerate() {
            lanes.iter_mut().zip(matrix).for_each(|(to, &from)| to[lane] = from);
        }
        vectorised(
            #[inline(always)]
            || eliminate(lanes, a.rows, 0, swaps),
        );
        for (lane, (matrix, pivots)) in
            group.chunks_exact_mut(size).zip(pivots.chunks_exact_mut(diagonal)).enumerate()
        {
            matrix.iter_mut().zip(&*lanes).for_each(|(to, from)| *to = from[lane]);
            pivots.iter_mut().zip(&*swaps).for_each(|(to, from)| *to = from[lane]);
        }
    }
    info.iter_mut().zip(all.chunks_exact(size)).for_each(|(info, matrix)| *info = first_zero(a, matrix));
}

fn swap_rows<T>(a: &mut [T], rows: usize, first: usize, pivots: &[i32]) {
    for column in a.chunks_exact_mut(rows) {
        pivots.iter().enumerate().for_each(|(k, &row)| column.swap(first + k, row as usize - 1));
    }
}

/// Factors whole columns from row `first` down: the left ones, and then what that leaves of the rest.
fn factor<T: Field>(a: &mut [T], rows: usize, first: usize, pivots: &mut [i32], parallel: &dyn Parallel) {
    if pivots.len() <= NARROW {
        return vectorised(
            #[inline(always)]
            || eliminate::<T, 1>(a.as_chunks_mut().0, rows, first, pivots.as_chunks_mut().0),
        );
    }
    let half = (pivots.len() / 2).next_multiple_of(8);
    let ((left, right), (early, late)) = (a.split_at_mut(half * rows), pivots.split_at_mut(half));
    factor(left, rows, first, early, parallel);
    let (triangle, below) = view(left, rows).get(first.., ..).split_at_row(half);
    for_columns(parallel, right, rows, &|_, block| {
        swap_rows(block, rows, first, early);
        let (mut solved, rest) = view_mut(block, rows).get_mut(first.., ..).split_at_row_mut(half);
        solve_unit_lower_triangular_in_place(triangle, solved.rb_mut(), Par::Seq);
        subtract_product(rest, below, solved.rb());
    });
    factor(right, rows, first + half, late, parallel);
    swap_rows(left, rows, first + half, late);
}

//! Householder reflectors `I - tau v v*`, kept as LAPACK keeps them: each `v` below the diagonal of a
//! column-major matrix, with its leading 1 left out.
//!
//! faer's own QR keeps them otherwise, and drops the columns that it judges dependent.

use super::batch::{for_columns, map};
use super::field::{Field, largest, product, subtract_product, vectorised, view, view_mut};
use super::reduce;
use crate::Parallel;
use faer::c64;
use faer::reborrow::Reborrow;

/// This many reflectors are applied at once, by matrix products.
const BLOCK: usize = 32;
/// Matrix products do not pay for fewer reflectors or columns than this.
const FEW: usize = 8;
/// Sweeps beat matrix products on columns of this many bytes in all, which stay in cache, unless they are this short.
const SWEPT_BYTES: usize = 512 << 10;
const SHORT: usize = 24;
/// Lifts every denormal into the normal range.
const MAGNIFY: f64 = (1u128 << 64) as f64;

pub(super) fn norm<T: Field>(x: &[T]) -> f64 {
    let squares = |scale: f64| x.iter().map(|x| (x.widen() / scale).norm_sqr()).sum::<f64>();
    match squares(1.0) {
        sum @ 1e-280..1e280 => sum.sqrt(),
        _ => match largest(x.iter().copied()) {
            0.0 => 0.0,
            scale => scale * squares(scale).sqrt(),
        },
    }
}

/// Replaces a vector with the real multiple of the first axis that it reflects to, and `v`. Gives `tau`.
#[inline(always)]
pub(super) fn make<T: Field>(head: &mut T, tail: &mut [T]) -> T {
    let (mut alpha, mut rest, mut scale) = (head.widen(), norm(tail), 1.0);
    if rest == 0.0 && alpha.im == 0.0 {
        return T::ZERO;
    }
    // The columns of a matrix of low rank dwindle to denormals, which have too few digits to make a unit vector.
    if T::narrow((alpha.l1_norm().max(rest) / MAGNIFY).into()) == T::ZERO {
        tail.iter_mut().for_each(|x| *x = T::narrow(x.widen() * MAGNIFY));
        (alpha, rest, scale) = (alpha * MAGNIFY, norm(tail), MAGNIFY);
    }
    let beta = -alpha.norm().hypot(rest).copysign(alpha.re);
    let divisor = T::narrow(alpha - beta);
    tail.iter_mut().for_each(|x| *x = x.over(divisor));
    *head = T::narrow((beta / scale).into());
    T::narrow((c64::from(beta) - alpha) / beta)
}

/// Applies the reflector whose 1 is in row `top` to whole columns.
#[inline(always)]
pub(super) fn apply<T: Field>(v: &[T], tau: T, top: usize, columns: &mut [T]) {
    if tau == T::ZERO {
        return;
    }
    for column in columns.chunks_exact_mut(top + 1 + v.len()) {
        let (head, tail) = column[top..].split_at_mut(1);
        let ((vs, v_rest), (xs, x_rest)) = (v.as_chunks::<16>(), tail.as_chunks::<16>());
        let mut sum = v_rest.iter().zip(x_rest).fold(head[0], |sum, (v, &x)| sum + v.conjugate() * x);
        if !vs.is_empty() {
            let mut sums = [T::ZERO; 16];
            for (v, x) in vs.iter().zip(xs) {
                sums = std::array::from_fn(|lane| sums[lane] + v[lane].conjugate() * x[lane]);
            }
            sum = sums.into_iter().fold(sum, |sum, part| sum + part);
        }
        let factor = tau * sum;
        head[0] -= factor;
        tail.iter_mut().zip(v).for_each(|(x, &v)| *x -= factor * v);
    }
}

/// Consecutive reflectors, in whole columns. The first one's 1 is in row `first`.
#[derive(Clone, Copy)]
pub(super) struct Reflectors<'a, T> {
    pub columns: &'a [T],
    pub rows: usize,
    pub first: usize,
    pub taus: &'a [T],
}

/// Their product as `I - V T V*`, where `T` is upper triangular.
struct Compact<T> {
    v: Vec<T>,
    t: Vec<T>,
}

impl<T: Field> Reflectors<'_, T> {
    /// The compact form, if that pays for this many columns.
    fn compact(self, targets: usize) -> Option<Compact<T>> {
        let Self { columns, rows, first, taus } = self;
        let (count, height) = (taus.len(), rows - first);
        if count < FEW || targets < FEW || height <= BLOCK {
            return None;
        }
        let (mut v, mut t) = (vec![T::ZERO; height * count], vec![T::ZERO; count * count]);
        for (k, (to, from)) in v.chunks_exact_mut(height).zip(columns.chunks_exact(rows)).enumerate() {
            to[k] = T::ONE;
            to[k + 1..].copy_from_slice(&from[first + k + 1..]);
        }
        for (k, overlaps) in product(view(&v, height), true, view(&v, height)).chunks_exact(count).enumerate()
        {
            let (earlier, column) = t.split_at_mut(k * count);
            for (j, other) in earlier.chunks_exact(count).enumerate() {
                let factor = taus[k] * overlaps[j];
                column.iter_mut().zip(&other[..=j]).for_each(|(x, &y)| *x -= y * factor);
            }
            column[k] = taus[k];
        }
        Some(Compact { v, t })
    }

    fn apply(self, compact: Option<&Compact<T>>, adjoint: bool, target: &mut [T]) {
        let (Self { columns, rows, first, taus }, count) = (self, self.taus.len());
        let Some(Compact { v, t }) = compact.filter(|_| !target.is_empty()) else {
            return vectorised(
                #[inline(always)]
                || {
                    for k in (0..count).map(|k| if adjoint { k } else { count - 1 - k }) {
                        let tau = if adjoint { taus[k].conjugate() } else { taus[k] };
                        apply(&columns[k * rows..][first + k + 1..rows], tau, first + k, target);
                    }
                },
            );
        };
        let (v, block) = (view(v, rows - first), view_mut(target, rows).get_mut(first.., ..));
        let weights = product(view(t, count), adjoint, view(&product(v, true, block.rb()), count));
        subtract_product(block, v, view(&weights, count));
    }

    /// Multiplies whole columns by `Q`, the product of the reflectors, or by its adjoint.
    pub fn multiply(self, adjoint: bool, target: &mut [T], parallel: &dyn Parallel) {
        self.in_blocks(adjoint, false, target, parallel);
    }

    /// Makes `target` the first columns of `Q`.
    pub fn expand(self, target: &mut [T], parallel: &dyn Parallel) {
        set_identity(target, self.rows);
        if self.first == 0 && suits_sweeps(target, self.rows, 0) {
            return reduce::expand((self.columns, self.taus), self.rows, target, parallel);
        }
        self.in_blocks(false, true, target, parallel);
    }

    /// If the target starts as the identity, each reflector leaves the columns before its own alone.
    fn in_blocks(self, adjoint: bool, is_identity: bool, target: &mut [T], parallel: &dyn Parallel) {
        let (rows, targets) = (self.rows, target.len() / self.rows.max(1));
        if self.taus.len() <= BLOCK {
            let compact = self.compact(targets);
            return for_columns(parallel, target, rows, &|_, part| {
                self.apply(compact.as_ref(), adjoint, part)
            });
        }
        let block = |(i, taus)| Self {
            columns: &self.columns[i * BLOCK * rows..],
            first: self.first + i * BLOCK,
            taus,
            rows,
        };
        let blocks = self.taus.chunks(BLOCK).enumerate().map(block).collect();
        let mut blocks = map(parallel, blocks, &|block: Self| (block, block.compact(targets)));
        if !adjoint {
            blocks.reverse();
        }
        for_columns(parallel, target, rows, &|start, part| {
            for (block, compact) in &blocks {
                let skipped =
                    if is_identity { part.len().min(block.first.saturating_sub(start) * rows) } else { 0 };
                block.apply(compact.as_ref(), adjoint, &mut part[skipped..]);
            }
        });
    }
}

fn suits_sweeps<T>(columns: &[T], rows: usize, first: usize) -> bool {
    let (count, height) = (columns.len() / rows.max(1), rows - first);
    height >= SHORT && (2..=2 * BLOCK).contains(&count) && count * height * size_of::<T>() <= SWEPT_BYTES
}

/// Replaces whole columns, from row `first` down, with `R` and a reflector for each of `taus`.
pub(super) fn factor<T: Field>(
    a: &mut [T],
    rows: usize,
    first: usize,
    taus: &mut [T],
    parallel: &dyn Parallel,
) {
    let step = match taus.len() {
        count if suits_sweeps(&a[..count * rows], rows, first) => count,
        0..=BLOCK => FEW,
        _ => BLOCK,
    };
    for (i, taus) in taus.chunks_mut(step).enumerate() {
        let (first, (panel, later)) =
            (first + i * step, a[i * step * rows..].split_at_mut(taus.len() * rows));
        if suits_sweeps(panel, rows, first) {
            reduce::triangular(panel, rows, first, taus, parallel);
        } else if taus.len() > FEW {
            factor(panel, rows, first, taus, parallel);
        } else {
            vectorised(
                #[inline(always)]
                || {
                    for (k, tau) in taus.iter_mut().enumerate() {
                        let (column, others) = panel[k * rows..].split_at_mut(rows);
                        let (head, tail) = column[first + k..].split_at_mut(1);
                        *tau = make(&mut head[0], tail);
                        apply(tail, tau.conjugate(), first + k, others);
                    }
                },
            );
        }
        Reflectors { columns: panel, rows, first, taus }.multiply(true, later, parallel);
    }
}

/// Makes a column-major matrix the first columns of the identity.
pub(super) fn set_identity<T: Field>(a: &mut [T], rows: usize) {
    a.fill(T::ZERO);
    a.iter_mut().step_by(rows + 1).for_each(|x| *x = T::ONE);
}

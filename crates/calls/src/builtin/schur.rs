//! `gees`: the Schur form, by Francis's iteration with two shifts, in double precision. faer keeps its own private.

use super::batch::{cast, for_each};
use super::field::{Field, largest, vectorised};
use super::householder::{self, Reflectors};
use super::signature::{Matrices, expect, letter, updated};
use super::spectral::{Scaled, store};
use super::{Loaded, reduce};
use crate::{Call, Parallel, Site};
use faer::c64;
use phlox_shape::ElementType::S32;
use std::ops::Range;
use std::sync::Arc;

/// Nothing beside 1, though its square is still a normal number.
pub(super) const TINY: f64 = 1e-150;

/// A Hessenberg matrix whose largest element is near 1, and the basis that it is in, if that is wanted.
pub(super) struct Iteration<W> {
    h: Vec<W>,
    z: Vec<W>,
    n: usize,
}

impl<W: Field> Iteration<W> {
    fn at(&self, i: usize, j: usize) -> c64 {
        self.h[j * self.n + i].widen()
    }

    fn set(&mut self, i: usize, j: usize, value: c64) {
        self.h[j * self.n + i] = W::narrow(value);
    }

    /// Changes `N` vectors of the basis, from number `k`, so that the first is along `x`. Gives what `x` becomes. Those
    /// columns are zero from row `end` down.
    fn reflect<const N: usize>(&mut self, k: usize, x: [c64; N], end: usize) -> c64 {
        let (mut v, n) = (x.map(W::narrow), self.n);
        let (head, tail) = v.split_at_mut(1);
        let tau = householder::make(&mut head[0], tail);
        let beta = std::mem::replace(&mut v[0], W::ONE);
        for column in self.h[k * n..].chunks_exact_mut(n) {
            let x = &mut column[k..k + N];
            let factor = tau.conjugate() * (1..N).fold(x[0], |sum, i| sum + v[i].conjugate() * x[i]);
            (0..N).for_each(|i| x[i] -= factor * v[i]);
        }
        for (matrix, rows) in [(&mut self.h, end), (&mut self.z, n)].into_iter().filter(|x| !x.0.is_empty()) {
            let mut columns = matrix[k * n..].chunks_exact_mut(n);
            let columns: [_; N] = std::array::from_fn(|_| &mut columns.next().unwrap_or_default()[..rows]);
            vectorised(
                #[inline(always)]
                move || {
                    #[allow(clippy::needless_range_loop, reason = "it indexes every column")]
                    for row in 0..rows {
                        let factor =
                            tau * (1..N).fold(columns[0][row], |sum, i| sum + columns[i][row] * v[i]);
                        (0..N).for_each(|i| columns[i][row] -= factor * v[i].conjugate());
                    }
                },
            );
        }
        beta.widen()
    }

    /// Makes a block of two rows triangular or, if it is real and its eigenvalues are not, makes its diagonal equal.
    fn finish_pair(&mut self, k: usize) {
        let block = |this: &Self| {
            let [a, b, c, d] = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(i, j)| this.at(k + i, k + j));
            let scale = largest([a - d, b, c].into_iter()).max(TINY);
            [(a - d) / 2.0, b, c].map(|x| x / scale)
        };
        let is_pair = |[p, b, c]: [c64; 3]| !W::TYPE.is_complex() && (p * p + b * c).re < 0.0;
        if is_pair(block(self)) {
            let [p, b, c] = block(self).map(|x| x.re);
            if p != 0.0 {
                let direction = [(b + c).abs() + (b + c).hypot(2.0 * p), -2.0 * p * (b + c).signum()];
                self.reflect(k, direction.map(c64::from), k + 2);
                let mean = (self.at(k, k) + self.at(k + 1, k + 1)) / 2.0;
                (k..k + 2).for_each(|i| self.set(i, i, mean));
            }
        }
        let [p, b, c] = block(self);
        if !is_pair([p, b, c]) {
            let root = (p * p + b * c).sqrt();
            self.reflect(k, [if (p.conj() * root).re < 0.0 { p - root } else { p + root }, c], k + 2);
            self.set(k + 1, k, c64::ZERO);
        }
    }

    /// Chases a bulge down three rows or more. The shifts are the last block's eigenvalues, unless those are stuck.
    fn sweep(&mut self, Range { start: k, end }: Range<usize>, is_stuck: bool) {
        let (last, corner) = (end - 1, self.at(k, k));
        let (mut a, mut d) = (self.at(last - 1, last - 1), self.at(last, last));
        let mut product = self.at(last - 1, last) * self.at(last, last - 1);
        if is_stuck {
            let size = self.at(last, last - 1).l1_norm() + self.at(last - 1, last - 2).l1_norm();
            (a, d, product) = (d + 0.75 * size, d + 0.75 * size, (-0.4375 * size * size).into());
        }
        let first = ((a - corner) * (d - corner) - product).over(self.at(k + 1, k)) + self.at(k, k + 1);
        let second = (self.at(k + 1, k + 1) - corner) - (a - corner) - (d - corner);
        self.reflect(k, [first, second, self.at(k + 2, k + 1)], end.min(k + 4));
        for k in k + 1..last {
            let below = |i: usize| self.at(k + i, k - 1);
            let beta = match k + 2 < end {
                true => self.reflect::<3>(k, std::array::from_fn(below), end.min(k + 4)),
                false => self.reflect::<2>(k, std::array::from_fn(below), end),
            };
            (k..end.min(k + 3)).for_each(|i| self.set(i, k - 1, if i == k { beta } else { c64::ZERO }));
        }
    }

    /// Whether the element before row `i`'s diagonal is lost beside its neighbours.
    fn splits_at(&self, i: usize) -> bool {
        let size = |i, j| self.at(i, j).l1_norm();
        let mut beside = size(i - 1, i - 1) + size(i, i);
        if beside <= f64::EPSILON * size(i, i - 1) || beside == 0.0 {
            beside = if i > 1 { size(i - 1, i - 2) } else { 0.0 }
                + if i + 1 < self.n { size(i + 1, i) } else { 0.0 };
        }
        size(i, i - 1) <= TINY.max(f64::EPSILON * beside)
    }

    fn run(&mut self) -> Option<()> {
        let (mut end, mut sweeps) = (self.n, 0);
        while end > 0 {
            let start = (1..end).rfind(|&i| self.splits_at(i)).unwrap_or(0);
            if start > 0 {
                self.set(start, start - 1, c64::ZERO);
            }
            if end - start > 2 {
                sweeps = Some(sweeps + 1).filter(|&sweeps| sweeps < 30 * self.n.max(10))?;
                self.sweep(start..end, sweeps % 10 == 0);
                continue;
            }
            if end - start == 2 {
                self.finish_pair(start);
            }
            (end, sweeps) = (start, 0);
        }
        Some(())
    }

    /// The finished form and its basis in complex numbers, with no pairs left.
    pub fn triangular(self) -> [Vec<c64>; 2] {
        let [h, z] = [self.h, self.z].map(|matrix| matrix.into_iter().map(W::widen).collect());
        let mut wide = Iteration::<c64> { h, z, n: self.n };
        for k in 0..self.n - 1 {
            if wide.at(k + 1, k) != c64::ZERO {
                wide.finish_pair(k);
            }
        }
        [wide.h, wide.z]
    }

    /// Of a conjugate pair, the one with the positive imaginary part is first.
    pub fn eigenvalue(&self, i: usize) -> c64 {
        let part = |k: usize| self.at(k, k + 1).norm().sqrt() * self.at(k + 1, k).norm().sqrt();
        let imaginary = if i + 1 < self.n { part(i) } else { 0.0 } - if i > 0 { part(i - 1) } else { 0.0 };
        self.at(i, i) + c64::new(0.0, imaginary)
    }
}

/// Takes a matrix whose largest element is near 1.
pub(super) fn decompose<W: Field>(
    mut h: Vec<W>,
    n: usize,
    with_vectors: bool,
    parallel: &dyn Parallel,
) -> Option<Iteration<W>> {
    let mut taus = vec![W::ZERO; n - 1];
    reduce::hessenberg(&mut h, n, &mut taus, parallel);
    let mut z = vec![W::ZERO; if with_vectors { n * n } else { 0 }];
    if with_vectors {
        Reflectors { columns: &h, rows: n, first: 1, taus: &taus }.expand(&mut z, parallel);
    }
    h.chunks_exact_mut(n).enumerate().for_each(|(j, column)| column[n.min(j + 2)..].fill(W::ZERO));
    let mut iteration = Iteration { h, z, n };
    iteration.run().map(|()| iteration)
}

/// Eigenvalues go in one array if they are complex, and otherwise their imaginary parts go in a second.
pub(super) fn store_eigenvalues<T: Field>([values, imaginary]: [&mut [u8]; 2], value: impl Fn(usize) -> c64) {
    cast::<T>(values).iter_mut().enumerate().for_each(|(i, x)| *x = T::narrow(value(i)));
    cast::<T>(imaginary).iter_mut().enumerate().for_each(|(i, x)| *x = T::narrow(value(i).im.into()));
}

pub(super) fn load<T: Field>(site: &Site) -> Loaded {
    let (a, with_vectors) = (Matrices::of(site, 0)?, letter(site, "mode", "NV")? == 'V');
    letter(site, "sort", "N")?;
    let (n, parts) = (a.rows, if T::TYPE.is_complex() { 1 } else { 2 });
    let (matrix, values) = ((T::TYPE, &[n, n][..]), (T::TYPE, &[n][..]));
    expect(site, &[matrix], &[&[matrix; 2], &[values; 2][..parts], &[(S32, &[][..]); 2]].concat())?;
    Ok(Arc::new(move |call: &mut Call| {
        let imaginary = if parts == 2 { call.result_bytes(3)? } else { &mut [] };
        // None are sorted to the front.
        call.result_bytes(2 + parts)?.fill(0);
        let arrays = [
            updated(call, 0)?,
            call.result_bytes(1)?,
            call.result_bytes(2)?,
            imaginary,
            call.result_bytes(3 + parts)?,
        ];
        let count = if n == 0 { 0 } else { a.count };
        for_each(
            call.context().parallel,
            (count, a.cost_ns(200.0)),
            arrays,
            &|_, [x, z, re, im, info], parallel| {
                let (x, z, nan) = (cast::<T>(x), cast::<T>(z), c64::new(f64::NAN, f64::NAN));
                let scaled = Scaled::<T::Wide>::new(n, n, |i, j| x[j * n + i].widen());
                if let Some((found, scale)) = scaled.and_then(|scaled| {
                    Some((decompose(scaled.elements, n, with_vectors, parallel)?, scaled.scale))
                }) {
                    store(x, &found.h, scale);
                    store(z, &found.z, 1.0);
                    store_eigenvalues::<T>([re, im], |i| found.eigenvalue(i) * scale);
                } else {
                    x.iter_mut().chain(z).for_each(|x| *x = T::narrow(nan));
                    store_eigenvalues::<T>([re, im], |_| nan);
                    cast(info).fill(1i32);
                }
            },
        );
        Ok(())
    }))
}

//! Triangular solves with one right-hand side. These read each element once, so they follow the matrix's memory, and
//! threads share what is not in the blocks on its diagonal.

use crate::isa::with_isa;
use crate::number::Field;
use crate::prepared::{Kernel, Needs};
use crate::tasks::{Nested, Shared, chunks, for_ranges};
use crate::{Env, Isa, Parallel, TriangularSolve};
use std::marker::PhantomData;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// The least order at which this beats a panel.
pub(super) const LEAST: usize = 64;
/// The order of a block on the diagonal.
const BLOCK: usize = 128;
/// The rows of memory that are read together.
const STREAMS: usize = 4;
const LANES: usize = 16;

pub(super) struct VectorSolver<T> {
    spec: TriangularSolve,
    isa: Isa,
    order: usize,
    field: PhantomData<T>,
}

/// Takes each row's product with `x` away from its element of `to`.
#[inline(always)]
fn subtract_dots<T: Field, const N: usize>(rows: [&[T]; N], x: &[T], to: &mut [T], isa: Isa) {
    let (mut sums, (whole, rest)) = ([[T::ZERO; LANES]; N], x.as_chunks::<LANES>());
    let parts = rows.map(|row| &row.as_chunks::<LANES>().0[..whole.len()]);
    for (k, x) in whole.iter().enumerate() {
        for i in 0..N {
            for lane in 0..LANES {
                sums[i][lane] = sums[i][lane].plus_product(parts[i][k][lane], x[lane], isa);
            }
        }
    }
    // Out of sight, so that the loop keeps its vectors.
    for ((sums, row), to) in std::hint::black_box(&mut sums).iter_mut().zip(rows).zip(to) {
        for ((sum, &a), &x) in sums.iter_mut().zip(&row[x.len() - rest.len()..]).zip(rest) {
            *sum = sum.plus_product(a, x, isa);
        }
        for width in [8, 4, 2, 1] {
            (0..width).for_each(|lane| sums[lane] = sums[lane].plus(sums[lane + width]));
        }
        *to = *to - sums[0];
    }
}

/// Takes each row times its element of `x` away from `to`.
#[inline(always)]
fn subtract_multiples<T: Field, const N: usize>(rows: [&[T]; N], x: &[T], to: &mut [T], isa: Isa) {
    let (rows, x): (_, [T; N]) = (rows.map(|row| &row[..to.len()]), std::array::from_fn(|i| -x[i]));
    for (k, to) in to.iter_mut().enumerate() {
        *to = (0..N).fold(*to, |sum, i| sum.plus_product(rows[i][k], x[i], isa));
    }
}

impl<T: Field> VectorSolver<T> {
    pub fn new(spec: &TriangularSolve, isa: Isa, order: usize) -> Self {
        Self { spec: spec.clone(), isa, order, field: PhantomData }
    }

    /// Whether an equation's coefficients are neighbours in memory.
    fn is_by_rows(&self) -> bool {
        self.spec.transpose != self.spec.left_side
    }

    /// Takes the unknowns `known` out of some equations. How each sum is grouped depends on `known` alone.
    ///
    /// # Safety
    /// The two ranges are separate, and the equations' elements of `x` are the caller's.
    unsafe fn eliminate(&self, a: &[T], x: *mut T, known: Range<usize>, equations: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            let (to, x) = (
                from_raw_parts_mut(x.add(equations.start), equations.len()),
                from_raw_parts(x.add(known.start), known.len()),
            );
            let (rows, columns) = if self.is_by_rows() { (equations, known) } else { (known, equations) };
            let row = |i: usize| &a[(rows.start + i) * self.order..][columns.clone()];
            with_isa(
                self.isa,
                #[inline(always)]
                |isa| {
                    let mut i = 0;
                    while i < rows.len() {
                        let (is_group, group) =
                            (i + STREAMS <= rows.len(), || std::array::from_fn(|k| row(i + k)));
                        match (self.is_by_rows(), is_group) {
                            (true, true) => subtract_dots::<T, STREAMS>(group(), x, &mut to[i..], isa),
                            (true, false) => subtract_dots([row(i)], x, &mut to[i..], isa),
                            (false, true) => subtract_multiples::<T, STREAMS>(group(), &x[i..], to, isa),
                            (false, false) => subtract_multiples([row(i)], &x[i..], to, isa),
                        }
                        i += if is_group { STREAMS } else { 1 };
                    }
                },
            );
        }
    }

    /// Solves `width` unknowns at a time, each set by `part`. Rows look back to those that are done, and columns ahead.
    fn substitute(
        &self,
        all: Range<usize>,
        width: usize,
        eliminate: &dyn Fn(Range<usize>, Range<usize>),
        part: &dyn Fn(Range<usize>),
    ) {
        let is_forward = self.spec.lower == self.is_by_rows();
        for steps in chunks(0..all.len(), width) {
            let own = if is_forward {
                all.start + steps.start..all.start + steps.end
            } else {
                all.end - steps.end..all.end - steps.start
            };
            let others = if self.spec.lower { all.start..own.start } else { own.end..all.end };
            if self.is_by_rows() {
                eliminate(others, own.clone());
                part(own);
            } else {
                part(own.clone());
                eliminate(own, others);
            }
        }
    }

    /// # Safety
    /// `x` is the caller's, and starts as the right-hand side.
    unsafe fn solve(&self, a: &[T], x: &Shared<T>, parallel: &dyn Parallel) {
        let (n, is_forward) = (self.order, self.spec.lower == self.is_by_rows());
        let (down, across) = if self.is_by_rows() { (n, 1) } else { (1, n) };
        // SAFETY: tasks have separate equations, and only read the unknowns that are done.
        unsafe {
            let few = |own: Range<usize>| {
                let at = |step: usize| if is_forward { own.start + step } else { own.end - 1 - step };
                for step in 0..own.len() {
                    let (i, x) = (at(step), x.get());
                    let rest = (0..step)
                        .map(at)
                        .fold(*x.add(i), |rest, j| rest - a[i * down + j * across].times(*x.add(j)));
                    *x.add(i) = if self.spec.unit_diagonal { rest } else { rest.over(a[i * (n + 1)]) };
                }
            };
            let alone = |known, equations| self.eliminate(a, x.get(), known, equations);
            let shared = |known: Range<usize>, equations: Range<usize>| {
                let cost_ns = Self::cost_ns(known.len() * equations.len());
                for_ranges(parallel, equations.len().div_ceil(LANES), cost_ns, &|part, _| {
                    let [start, end] =
                        [part.start, part.end].map(|i| equations.end.min(equations.start + i * LANES));
                    alone(known.clone(), start..end);
                });
            };
            self.substitute(0..n, BLOCK, &shared, &|block| self.substitute(block, STREAMS, &alone, &few));
        }
    }

    fn cost_ns(elements: usize) -> f64 {
        (elements * size_of::<T>()) as f64 * 0.06
    }
}

impl<T: Field> Kernel for VectorSolver<T> {
    fn needs(&self) -> Needs {
        let each_ns = 20.0 * self.order as f64 + Self::cost_ns(self.order * self.order / 2);
        Needs { cost_ns: self.spec.batch as f64 * each_ns, ..Needs::default() }
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let ([a, b, x], n) = ([0, 1, 2].map(|i| Shared::<T>::new(buffers[i])), self.order);
        // SAFETY: systems are separate. Conjugating `a` is conjugating both `b` and `x`.
        let solve = |system: usize, parallel: &dyn Parallel| unsafe {
            let x = x.get().add(system * n);
            let conjugate = || {
                (0..n).filter(|_| self.spec.conjugate).for_each(|i| *x.add(i) = x.add(i).read().conjugate())
            };
            x.copy_from(b.get().add(system * n), n);
            conjugate();
            self.solve(from_raw_parts(a.get().add(system * n * n), n * n), &Shared::new(x.cast()), parallel);
            conjugate();
        };
        if self.spec.batch == 1 {
            return solve(0, env.parallel);
        }
        for_ranges(env.parallel, self.spec.batch, self.needs().cost_ns, &|systems, scratch| {
            systems.for_each(|system| solve(system, &Nested(Shared::new(scratch))));
        });
    }
}

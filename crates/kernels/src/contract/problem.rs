//! The one form to which matrix products and convolutions are reduced.

use super::index::{Bounds, Index, Point};
use crate::{GemmAxis, GemmTypes};
use std::cmp::Reverse;

/// The most elements between the terms of an operand that the microkernel still reads in place.
const FAR_TERMS: usize = 128;

/// One axis, with its step in each array.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Axis {
    pub size: usize,
    pub a: Point,
    pub b: Point,
    pub c: isize,
}

impl Axis {
    pub fn new(size: usize, a: isize, b: isize, c: isize) -> Self {
        Self { size, a: a.into(), b: b.into(), c }
    }
}

impl From<&GemmAxis> for Axis {
    fn from(axis: &GemmAxis) -> Self {
        Self::new(axis.size, axis.a, axis.b, axis.c)
    }
}

pub(crate) fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

/// The axes as one array sees them.
pub(crate) fn index(axes: &[Axis], step: fn(&Axis) -> Point) -> Index {
    Index::new(axes.iter().map(|axis| (axis.size, step(axis))))
}

/// `c[batch, m, n] = sum over k of a[batch, m, k] * b[batch, k, n]`, where elements out of bounds are zero.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub types: GemmTypes,
    pub batch: Vec<Axis>,
    pub m: Vec<Axis>,
    pub n: Vec<Axis>,
    pub k: Vec<Axis>,
    /// Where every index is zero. Its size means nothing.
    pub origin: Axis,
    pub a_bounds: Bounds,
    pub b_bounds: Bounds,
    /// Whether `a` is the second buffer and `b` the first.
    pub swapped: bool,
    /// Whether a run may sum any part of `k`, even one that ends inside a word.
    pub ragged: bool,
}

impl Problem {
    /// A single product of two numbers, to which axes can be added.
    pub fn scalar(types: GemmTypes) -> Self {
        let [batch, m, n, k] = Default::default();
        Self {
            types,
            batch,
            m,
            n,
            k,
            origin: Axis::default(),
            a_bounds: Bounds::NONE,
            b_bounds: Bounds::NONE,
            swapped: false,
            ragged: false,
        }
    }

    pub fn outputs(&self) -> usize {
        count(&self.batch) * count(&self.m) * count(&self.n)
    }

    /// Drops axes of one step, and orders the rest for the output's sake.
    pub fn tidy(&mut self) {
        self.m.iter_mut().for_each(|axis| axis.b = Point::default());
        self.n.iter_mut().for_each(|axis| axis.a = Point::default());
        self.k.retain(|axis| axis.size != 1);
        for axes in [&mut self.batch, &mut self.m, &mut self.n] {
            axes.retain(|axis| axis.size != 1);
            axes.sort_by_key(|axis| Reverse(axis.c.unsigned_abs()));
        }
    }

    /// Makes `n` the index to vectorise, and orders `k` for long runs in the operands.
    pub fn orient(mut self, lanes: usize) -> Self {
        // Roughly the cycles for each output element: vectors may be part empty, a `b` that serves few rows is
        // packed for little gain, and an output that is not contiguous along `n` is written element by element.
        let depth = count(&self.k) as f64;
        let cost = |m: &[Axis], n: &[Axis], in_a: fn(&Axis) -> Point, is_narrow: bool| {
            // So is an `a` whose terms lie far apart.
            let far_apart = self.k.iter().all(|axis| in_a(axis).offset.unsigned_abs() > FAR_TERMS);
            // A narrow `a` is copied as well.
            let packed = if far_apart { 1.5 } else { f64::from(is_narrow) } / count(n) as f64;
            let run = index(n, |axis| axis.c.into()).run;
            let scattered = if run.stride != 1 { 1.5 } else { 4.0 / run.len as f64 };
            let filled = count(n) as f64 / count(n).next_multiple_of(lanes) as f64;
            depth * (0.5 / filled + 1.0 / count(m) as f64 + packed) / lanes as f64 + scattered
        };
        let (a, b) = (self.types.a.bytes() < 4, self.types.b.bytes() < 4);
        if cost(&self.n, &self.m, |axis| axis.b, b) < cost(&self.m, &self.n, |axis| axis.a, a) {
            self.swap_operands();
        }
        let dense_columns = index(&self.n, |axis| axis.b).run.stride == 1;
        let dense_rows = index(&self.m, |axis| axis.a).run.stride == 1;
        let follow_b = !dense_columns && (dense_rows || count(&self.m) < count(&self.n));
        self.k.sort_by_key(|axis| Reverse(if follow_b { axis.b } else { axis.a }.offset.unsigned_abs()));

        // Columns that are contiguous only in stretches become a batch of products, if the stretches are long.
        let run = index(&self.n, |axis| axis.c.into()).run;
        if run.stride == 1 && run.len >= 2 * lanes {
            while count(&self.n) > run.len {
                self.batch.push(self.n.remove(0));
            }
        }
        self
    }

    fn swap_operands(&mut self) {
        use std::mem::swap;
        swap(&mut self.types.a, &mut self.types.b);
        swap(&mut self.a_bounds, &mut self.b_bounds);
        swap(&mut self.m, &mut self.n);
        let axes = [&mut self.batch, &mut self.m, &mut self.n, &mut self.k].into_iter().flatten();
        axes.chain([&mut self.origin]).for_each(|axis| swap(&mut axis.a, &mut axis.b));
        self.swapped = !self.swapped;
    }
}

//! Matrices whose row and column numbers each stand for several axes of an array, and that may reach into
//! padding. A convolution's input is such a matrix.

use std::ops::{Add, Mul, Range};

/// How many dimensions of an array can be padded.
pub(crate) const GUARDS: usize = 3;

/// A place in an array, or a step between two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Point {
    /// In elements.
    pub offset: isize,
    /// The coordinate in each padded dimension. A step moves forwards in at most one.
    pub at: [isize; GUARDS],
}

impl From<isize> for Point {
    fn from(offset: isize) -> Self {
        Self { offset, at: [0; GUARDS] }
    }
}

impl Add for Point {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let ([x, y, z], [dx, dy, dz]) = (self.at, other.at);
        let at = [x.wrapping_add(dx), y.wrapping_add(dy), z.wrapping_add(dz)];
        Self { offset: self.offset.wrapping_add(other.offset), at }
    }
}

impl Mul<usize> for Point {
    type Output = Self;

    #[inline(always)]
    fn mul(self, count: usize) -> Self {
        let ([x, y, z], count) = (self.at, count as isize);
        let at = [x.wrapping_mul(count), y.wrapping_mul(count), z.wrapping_mul(count)];
        Self { offset: self.offset.wrapping_mul(count), at }
    }
}

/// The last coordinate of each padded dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bounds(pub [usize; GUARDS]);

impl Bounds {
    pub const NONE: Self = Self([usize::MAX; GUARDS]);

    #[inline(always)]
    pub fn contain(&self, point: Point) -> bool {
        (0..GUARDS).fold(true, |all, d| all & ((point.at[d] as usize) <= self.0[d]))
    }
}

/// The innermost part of an [`Index`], whose elements are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub len: usize,
    pub stride: isize,
    /// The run moves by `step` in padded dimension `guard` after every `block` elements.
    guard: usize,
    step: usize,
    block: usize,
}

impl Run {
    /// The elements that are not padding, of the run that starts at `start`.
    #[inline(always)]
    pub fn clip(&self, start: Point, bounds: &Bounds) -> Range<usize> {
        if self.bounds_across(bounds).contain(start) { self.clip_along(start, bounds) } else { 0..0 }
    }

    /// The bounds of the dimensions in which the run stands still.
    #[inline(always)]
    pub fn bounds_across(&self, bounds: &Bounds) -> Bounds {
        let limit = |d: usize| if self.step > 0 && d == self.guard { usize::MAX } else { bounds.0[d] };
        Bounds([limit(0), limit(1), limit(2)])
    }

    /// The elements that the dimension in which the run moves allows. All runs of an index agree on them.
    #[inline(always)]
    pub fn clip_along(&self, start: Point, bounds: &Bounds) -> Range<usize> {
        let (at, size) = (start.at[self.guard], bounds.0[self.guard] as isize + 1);
        let steps = |distance: isize| match self.step {
            1 => distance.max(0) as usize,
            2 => (distance.max(0) as usize).div_ceil(2),
            step => (distance.max(0) as usize).div_ceil(step),
        };
        if self.step == 0 { 0..self.len } else { steps(-at) * self.block..steps(size - at) * self.block }
    }
}

/// Several axes counted as one number.
#[derive(Clone, Debug)]
pub(crate) struct Index {
    /// Sizes and steps, innermost first.
    axes: Vec<(usize, Point)>,
    /// How many of the axes make up a run.
    run_axes: usize,
    pub run: Run,
    pub len: usize,
    /// The last point, which is the furthest in every padded dimension.
    pub last: Point,
    /// Groups of this many points have the same coordinates in the padded dimensions.
    pub alike: usize,
}

impl Index {
    /// Takes sizes and steps, outermost first.
    pub fn new(given: impl DoubleEndedIterator<Item = (usize, Point)>) -> Self {
        let mut axes: Vec<(usize, Point)> = Vec::new();
        for (size, step) in given.rev().filter(|&(size, _)| size != 1) {
            match axes.last_mut() {
                Some((inner, inner_step)) if *inner_step * *inner == step => *inner *= size,
                _ => axes.push((size, step)),
            }
        }
        let len: usize = axes.iter().map(|axis| axis.0).product();
        if axes.is_empty() || len == 0 {
            axes = vec![(1, 1.into())];
        }
        let guard = |step: Point| step.at.iter().position(|&at| at != 0);
        let (size, step) = axes[0];
        // A row of pixels with all their channels is one run, which padding cuts between pixels.
        let blocked =
            guard(step).is_none() && axes.get(1).is_some_and(|next| next.1.offset == (step * size).offset);
        let (block, (steps, moving)) = if blocked { (size, axes[1]) } else { (1, axes[0]) };
        let guard = guard(moving).unwrap_or(0);
        let run =
            Run { len: block * steps, stride: step.offset, guard, step: moving.at[guard] as usize, block };
        let last = locate(&axes, len.saturating_sub(1));
        let alike = axes.iter().take_while(|axis| axis.1.at == [0; GUARDS]).map(|axis| axis.0).product();
        Self { axes, run_axes: 1 + usize::from(blocked), run, len, last, alike }
    }

    /// Numbers that tell it from every other index without padding.
    pub fn description(&self) -> impl Iterator<Item = isize> {
        let axes = self.axes.iter().flat_map(|(size, step)| [*size as isize, step.offset]);
        [self.len as isize, self.axes.len() as isize].into_iter().chain(axes)
    }

    /// Whether all elements are evenly spaced.
    pub fn is_linear(&self) -> bool {
        self.run.len >= self.len
    }

    #[inline(always)]
    pub fn point(&self, number: usize) -> Point {
        locate(&self.axes, number)
    }

    /// The points from `start` on.
    #[inline(always)]
    pub fn walk(&self, start: usize) -> Walk<'_> {
        Walk::new(&self.axes, start)
    }

    /// Each run that `range` meets: its first point, and the part of it that is in the range.
    #[inline(always)]
    pub fn runs(&self, range: Range<usize>) -> impl Iterator<Item = (Point, Range<usize>)> {
        let len = self.run.len;
        let (first, mut from) =
            if range.start < len { (0, range.start) } else { (range.start / len, range.start % len) };
        let mut walk = Walk::new(&self.axes[self.run_axes..], first);
        let mut left = range.len();
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let part = from..len.min(from + left);
                (left, from) = (left - part.len(), 0);
                if part.is_empty() { None } else { Some((walk.step(), part)) }
            },
        )
    }
}

#[inline(always)]
fn locate(axes: &[(usize, Point)], mut number: usize) -> Point {
    let mut point = Point::default();
    for &(size, step) in axes {
        if number < size {
            return point + step * number;
        }
        point = point + step * (number % size);
        number /= size;
    }
    point
}

/// Successive points of an [`Index`].
pub(crate) struct Walk<'a> {
    axes: &'a [(usize, Point)],
    point: Point,
    step: Point,
    number: usize,
    /// The number at which the innermost axis wraps.
    wrap: usize,
}

impl<'a> Walk<'a> {
    #[inline(always)]
    fn new(axes: &'a [(usize, Point)], number: usize) -> Self {
        let (size, step) = axes.first().copied().unwrap_or((1, Point::default()));
        let wrap = if number < size { size } else { (number / size + 1) * size };
        Self { axes, point: locate(axes, number), step, number, wrap }
    }

    /// How many more points are evenly spaced; zero if the next starts a new line.
    #[inline(always)]
    pub fn left_in_line(&self) -> usize {
        self.wrap - self.number
    }

    /// If the next `count` points are evenly spaced, moves past them and returns the first and the step.
    #[inline(always)]
    pub fn line(&mut self, count: usize) -> Option<(Point, Point)> {
        if self.number + count > self.wrap {
            return None;
        }
        let first = self.point;
        (self.point, self.number) = (first + self.step * count, self.number + count);
        Some((first, self.step))
    }

    /// Returns the current point and moves on.
    #[inline(always)]
    pub fn step(&mut self) -> Point {
        if self.number == self.wrap {
            self.point = locate(self.axes, self.number);
            self.wrap += self.axes.first().map_or(1, |axis| axis.0);
        }
        let point = self.point;
        self.point = point + self.step;
        self.number += 1;
        point
    }
}

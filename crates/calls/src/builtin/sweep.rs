//! The inner loops of the reductions by reflectors. Half of their work is products with one vector, whose speed is that
//! of the cache. So a step's update is put off, and made in the one sweep that gives the next step's products.

use super::field::Field;
use super::householder;
use super::lanes::Lanes;
use crate::{Parallel, lock};
use phlox_kernels::{Isa, trip_by_trip, vectorised};
use std::sync::Mutex;

/// The columns that are swept together.
pub(super) const GROUP: usize = 4;
/// The elements that are worth a part of their own.
const PART: usize = 40_000;
const MOST_PARTS: usize = 32;
/// The fewest elements that a sweep shares among threads.
const SHARED: usize = 12_000;

/// A vector that is padded with zeros.
#[derive(Clone)]
pub(super) struct Vector<T: Field>(pub Vec<T::Lanes>);

impl<T: Field> Vector<T> {
    pub fn zeros(len: usize) -> Self {
        Self(vec![T::Lanes::ZERO; len.div_ceil(T::Lanes::COUNT)])
    }

    #[inline(always)]
    pub fn get(&self, i: usize) -> T {
        self.0[i / T::Lanes::COUNT].get(i % T::Lanes::COUNT)
    }

    #[inline(always)]
    pub fn set(&mut self, i: usize, value: T) {
        self.0[i / T::Lanes::COUNT].set(i % T::Lanes::COUNT, value);
    }

    /// The elements that belong to a group of columns.
    #[inline(always)]
    pub fn group(&self, first: usize) -> [T; GROUP] {
        [self.get(first), self.get(first + 1), self.get(first + 2), self.get(first + 3)]
    }

    pub fn clear_before(&mut self, end: usize) {
        self.0[..end / T::Lanes::COUNT].fill(T::Lanes::ZERO);
        (end - end % T::Lanes::COUNT..end).for_each(|i| self.set(i, T::ZERO));
    }

    /// Copies `from` to the elements from `start` on.
    pub fn load(&mut self, start: usize, from: &[T]) {
        let (head, body) = from.split_at(from.len().min(start.wrapping_neg() % T::Lanes::COUNT));
        head.iter().enumerate().for_each(|(i, &x)| self.set(start + i, x));
        let lanes = &mut self.0[start.div_ceil(T::Lanes::COUNT)..];
        lanes.iter_mut().zip(body.chunks(T::Lanes::COUNT)).for_each(|(to, from)| load(to, from));
    }

    /// Copies the elements from `start` on.
    pub fn store(&self, start: usize, to: &mut [T]) {
        let (head, body) = to.split_at_mut(to.len().min(start.wrapping_neg() % T::Lanes::COUNT));
        head.iter_mut().enumerate().for_each(|(i, x)| *x = self.get(start + i));
        let lanes = &self.0[start.div_ceil(T::Lanes::COUNT)..];
        lanes.iter().zip(body.chunks_mut(T::Lanes::COUNT)).for_each(|(from, to)| store(from, to));
    }

    /// The product of this one's adjoint and another.
    #[inline(never)]
    pub fn dot(&self, other: &Self) -> T {
        vectorised(
            #[inline(always)]
            |isa| {
                let mut sum = T::Lanes::ZERO;
                for (a, &b) in self.0.iter().zip(&other.0) {
                    sum = sum.plus_product(a.conjugate(), b, isa);
                }
                total::<T, 1>(&[sum])[0]
            },
        )
    }

    #[inline(never)]
    pub fn add(&mut self, factor: T, other: &Self) {
        vectorised(
            #[inline(always)]
            |isa| {
                for (a, &b) in self.0.iter_mut().zip(&other.0) {
                    trip_by_trip();
                    *a = a.plus_product(Lanes::splat(factor), b, isa);
                }
            },
        );
    }

    #[inline(never)]
    pub fn scale(&mut self, factor: T) {
        vectorised(
            #[inline(always)]
            |isa| {
                for a in &mut self.0 {
                    trip_by_trip();
                    *a = T::Lanes::ZERO.plus_product(Lanes::splat(factor), *a, isa);
                }
            },
        );
    }

    /// Becomes the reflector that clears what follows element `head`. Gives what that element becomes, and `tau`.
    pub fn reflect(&mut self, head: usize) -> (T, T) {
        let mut alpha = self.get(head);
        self.clear_before(head + 1);
        let (wide, squares) = (alpha.widen(), self.dot(self).widen().re);
        // With these, no square that matters is out of range.
        let safe = if size_of::<T::Part>() == 4 { 1e-24..1e30 } else { 1e-270..1e290 };
        let tau = if safe.contains(&squares) && wide.norm_sqr() < safe.end {
            let beta = -(wide.norm_sqr() + squares).sqrt().copysign(wide.re);
            self.scale(T::narrow((wide - beta).inv()));
            alpha = T::narrow(beta.into());
            T::narrow((beta - wide) / beta)
        } else {
            let mut tail = vec![T::ZERO; self.0.len() * T::Lanes::COUNT - head - 1];
            self.store(head + 1, &mut tail);
            let tau = householder::make(&mut alpha, &mut tail);
            self.load(head + 1, &tail);
            tau
        };
        self.set(head, T::ONE);
        (alpha, tau)
    }
}

#[inline(always)]
fn load<T: Field>(to: &mut T::Lanes, from: &[T]) {
    match from.len() == T::Lanes::COUNT {
        true => (0..T::Lanes::COUNT).for_each(|lane| to.set(lane, from[lane])),
        false => from.iter().enumerate().for_each(|(lane, &x)| to.set(lane, x)),
    }
}

#[inline(always)]
fn store<T: Field>(from: &T::Lanes, to: &mut [T]) {
    match to.len() == T::Lanes::COUNT {
        true => (0..T::Lanes::COUNT).for_each(|lane| to[lane] = from.get(lane)),
        false => to.iter_mut().enumerate().for_each(|(lane, x)| *x = from.get(lane)),
    }
}

/// Adds up each one's lanes. If the compiler saw that from the loop that made them, it would break up their vectors.
#[inline(always)]
fn total<T: Field, const N: usize>(sums: &[T::Lanes; N]) -> [T; N] {
    // Hiding a copy leaves real sums in registers. Complex ones stay whole only in memory.
    let (copy, mut totals) = (*sums, [T::ZERO; N]);
    let sums = std::hint::black_box(if const { size_of::<T::Lanes>() > 64 } { sums } else { &copy });
    for j in 0..N {
        totals[j] = sums[j].sum();
    }
    totals
}

/// One vector's worth of rows of a group of columns.
pub(super) type Tile<T> = [<T as Field>::Lanes; GROUP];

/// The update that has been put off: the matrix loses `columns[i] rows[i]*` for each `i`.
pub(super) struct Pending<'a, T: Field, const N: usize> {
    pub columns: [&'a Vector<T>; N],
    pub rows: [&'a Vector<T>; N],
}

/// Some rows of a group of columns.
pub(super) struct Group<'a, T: Field> {
    pub column: usize,
    /// The place of the first tile, counted in vectors.
    pub top: usize,
    pub tiles: &'a mut [Tile<T>],
}

impl<T: Field> Group<'_, T> {
    /// Makes the update, and gives each column's adjoint times `v`. If it `ADDS`, `y` gains the columns times their own
    /// elements of `v`.
    #[inline(always)]
    pub fn update<const N: usize, const ADDS: bool>(
        &mut self,
        pending: &Pending<T, N>,
        v: &Vector<T>,
        y: &mut [T::Lanes],
        isa: Isa,
    ) -> [T; GROUP] {
        let (rows, zeros) = (self.top..self.top + self.tiles.len(), [T::Lanes::ZERO; GROUP]);
        let (mut factors, mut columns, mut weights, mut sums) = ([zeros; N], [&[][..]; N], zeros, zeros);
        for i in 0..N {
            columns[i] = &pending.columns[i].0[rows.clone()];
            for (to, from) in factors[i].iter_mut().zip(pending.rows[i].group(self.column)) {
                *to = Lanes::splat(-from.conjugate());
            }
        }
        if ADDS {
            for (to, from) in weights.iter_mut().zip(v.group(self.column)) {
                *to = Lanes::splat(from);
            }
        }
        let (v, y) = (&v.0[rows.clone()], if ADDS { &mut y[rows] } else { y });
        for (row, tile) in self.tiles.iter_mut().enumerate() {
            let mut a = *tile;
            for i in 0..N {
                for j in 0..GROUP {
                    a[j] = a[j].plus_product(columns[i][row], factors[i][j], isa);
                }
            }
            for j in 0..GROUP {
                sums[j] = sums[j].plus_product(a[j].conjugate(), v[row], isa);
            }
            if ADDS {
                let mut sum = y[row];
                for j in 0..GROUP {
                    sum = sum.plus_product(a[j], weights[j], isa);
                }
                y[row] = sum;
            }
            *tile = a;
        }
        total::<T, GROUP>(&sums)
    }

    /// Adds the columns, times their weights, to `y`.
    #[inline(always)]
    pub fn combine(&self, weights: [T; GROUP], y: &mut [T::Lanes], isa: Isa) {
        for (tile, y) in self.tiles.iter().zip(&mut y[self.top..]) {
            trip_by_trip();
            let mut sum = *y;
            for j in 0..GROUP {
                sum = sum.plus_product(tile[j], Lanes::splat(weights[j]), isa);
            }
            *y = sum;
        }
    }
}

/// Every so many groups of a matrix's columns, with what the last sweep made of them.
pub(super) struct Part<T: Field> {
    /// Each group's first column and top, and its tiles.
    groups: Vec<(usize, usize, Vec<Tile<T>>)>,
    /// A sum of columns.
    y: Vector<T>,
    /// Two numbers for each column.
    found: Vec<[[T; GROUP]; 2]>,
}

impl<T: Field> Part<T> {
    /// Keeps what `work` gives for each group that reaches `column`, from about `row` down. It also gets `y`.
    #[inline(always)]
    pub fn visit(
        &mut self,
        (row, column): (usize, usize),
        mut work: impl FnMut(Group<T>, &mut [T::Lanes]) -> [[T; GROUP]; 2],
    ) {
        self.y.0.fill(T::Lanes::ZERO);
        let done = self.groups.partition_point(|group| group.0 + GROUP <= column);
        for ((column, own_top, tiles), found) in self.groups[done..].iter_mut().zip(&mut self.found[done..]) {
            let top = (row / T::Lanes::COUNT).max(*own_top);
            *found = work(Group { column: *column, top, tiles: &mut tiles[top - *own_top..] }, &mut self.y.0);
        }
    }
}

/// A copy of a matrix, dealt out in parts that depend on its shape alone. Each stays in one thread's cache.
pub(super) struct Swept<T: Field> {
    parts: Vec<Mutex<Part<T>>>,
    rows: usize,
    columns: usize,
}

impl<T: Field> Swept<T> {
    /// `column` gives each one whole. If it `is_triangle`, the vectors above those that meet the diagonal are left out.
    pub fn new<'a>(
        rows: usize,
        columns: usize,
        is_triangle: bool,
        column: impl Fn(usize) -> &'a [T],
    ) -> Self {
        let (groups, height) = (columns.div_ceil(GROUP), rows.div_ceil(T::Lanes::COUNT));
        let count =
            ((rows * columns / PART) >> u8::from(is_triangle)).clamp(1, MOST_PARTS).min(groups / 4 + 1);
        let count = 1 << count.ilog2();
        let group = |first: usize| {
            let top = if is_triangle { first / T::Lanes::COUNT } else { 0 };
            let mut tiles = vec![[T::Lanes::ZERO; GROUP]; height - top];
            for j in first..columns.min(first + GROUP) {
                let from = column(j)[top * T::Lanes::COUNT..].chunks(T::Lanes::COUNT);
                tiles.iter_mut().zip(from).for_each(|(tile, from)| load(&mut tile[j - first], from));
            }
            (first, top, tiles)
        };
        let part = |number: usize| {
            let groups: Vec<_> = (number..groups).step_by(count).map(|g| group(g * GROUP)).collect();
            Mutex::new(Part {
                found: vec![[[T::ZERO; GROUP]; 2]; groups.len()],
                groups,
                y: Vector::zeros(rows),
            })
        };
        Self { parts: (0..count).map(part).collect(), rows, columns }
    }

    /// Copies a column as it would be after the update.
    pub fn column<const N: usize>(&mut self, j: usize, pending: &Pending<T, N>, to: &mut Vector<T>) {
        let count = self.parts.len();
        let (_, top, tiles) = &owned(&mut self.parts[j / GROUP % count]).groups[j / GROUP / count];
        to.0[*top..].iter_mut().zip(tiles).for_each(|(to, tile)| *to = tile[j % GROUP]);
        (0..N).for_each(|i| to.add(-pending.rows[i].get(j).conjugate(), pending.columns[i]));
    }

    /// Calls `work` on each part, which it [visits](Part::visit) from this corner.
    pub fn sweep(
        &mut self,
        (row, column): (usize, usize),
        parallel: &dyn Parallel,
        work: &(dyn Fn(&mut Part<T>) + Sync),
    ) {
        let (count, left) = (self.parts.len(), (self.rows - row) * (self.columns - column));
        let tasks = count.min(parallel.threads()).min(2 * left / SHARED);
        if tasks < 2 {
            return self.parts.iter_mut().for_each(|part| work(owned(part)));
        }
        parallel.for_each(tasks, &|task| {
            self.parts[task * count / tasks..(task + 1) * count / tasks]
                .iter()
                .for_each(|part| work(&mut lock(part)));
        });
    }

    /// The whole of the last sweep's sum of columns.
    pub fn sum(&mut self, y: &mut Vector<T>) {
        y.0.copy_from_slice(&owned(&mut self.parts[0]).y.0);
        self.parts[1..].iter_mut().for_each(|part| y.add(T::ONE, &owned(part).y));
    }

    /// The first or second of the numbers that the last sweep found, for the columns from `start` on.
    pub fn found(&mut self, which: usize, start: usize, to: &mut Vector<T>) {
        let count = self.parts.len();
        for (number, part) in self.parts.iter_mut().enumerate() {
            for (i, found) in owned(part).found.iter().enumerate().skip(start / GROUP / count) {
                let first = (i * count + number) * GROUP;
                let (lanes, lane) = (&mut to.0[first / T::Lanes::COUNT], first % T::Lanes::COUNT);
                (0..GROUP).for_each(|j| lanes.set(lane + j, found[which][j]));
            }
        }
        to.clear_before(start);
    }
}

fn owned<T>(part: &mut Mutex<T>) -> &mut T {
    part.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner)
}

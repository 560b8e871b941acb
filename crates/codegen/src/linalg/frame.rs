//! Working copies of matrices, and vector code on their columns.

use crate::kir::{Access, Builder, Kind, Val};
use std::cmp::Ordering;

/// Which way the vectors run. At most one of the two sizes is above 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    /// The matrices that are worked on together, one in each lane.
    pub matrices: usize,
    /// The rows of a column that one vector holds.
    pub height: usize,
    /// Whether every loop is spelled out.
    pub unrolled: bool,
}

/// One group of matrices. An *element* has a lane for each of them.
pub(super) struct Frame<'b> {
    pub b: &'b Builder,
    /// The type of the arrays, and the one to compute in.
    stored: Kind,
    pub kind: Kind,
    layout: Layout,
    /// The number of the matrix in each lane. The batch's last also fills the lanes after it.
    members: Vec<Val<'b>>,
}

/// A column-major matrix of elements.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'b> {
    base: Val<'b>,
    first: Val<'b>,
    kind: Kind,
    pub rows: usize,
    pub columns: usize,
    /// The elements from one column to the next.
    pitch: usize,
}

/// A column's vectors, from the top. Lanes below the last row hold anything.
#[derive(Clone)]
pub(super) struct Column<'b>(Vec<Val<'b>>);

impl<'b> Column<'b> {
    pub fn map(&self, f: impl Fn(Val<'b>) -> Val<'b>) -> Self {
        Self(self.0.iter().copied().map(f).collect())
    }

    pub fn zip(&self, other: &Self, f: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(&a, &b)| f(a, b)).collect())
    }

    /// With `self` as the condition.
    pub fn select(&self, if_true: &Self, if_false: &Self) -> Self {
        Self((0..self.0.len()).map(|i| self.0[i].select(if_true.0[i], if_false.0[i])).collect())
    }

    /// As [`Self::select`], with one element for where the condition holds.
    pub fn put(&self, element: Val<'b>, others: &Self) -> Self {
        self.zip(others, |holds, other| holds.select(element, other))
    }
}

/// A place on the diagonal, with the rows above it, its own, and those below.
pub(super) struct Diagonal<'b> {
    pub k: Val<'b>,
    pub above: Column<'b>,
    pub own: Column<'b>,
    pub below: Column<'b>,
}

/// Combines the lanes of a vector.
pub(super) fn fold_lanes<'b>(mut x: Val<'b>, f: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
    while x.lanes() > 1 {
        let half = x.lanes() / 2;
        x = f(x.shuffle(x, 0..half), x.shuffle(x, half..2 * half));
    }
    x
}

/// Exchanges the vectors' numbers with their lanes'.
fn transpose(mut vectors: Vec<Val>) -> Vec<Val> {
    let (count, half) = (vectors.len(), vectors.len() / 2);
    for _ in 0..count.ilog2() {
        let interleave = |i: usize| {
            let lanes = (i % 2 * half..).take(half).flat_map(|lane| [lane, count + lane]);
            vectors[i / 2].splat(count).shuffle(vectors[half + i / 2], lanes)
        };
        vectors = (0..count).map(interleave).collect();
    }
    vectors
}

impl<'b> Frame<'b> {
    pub fn new(
        b: &'b Builder,
        (stored, kind): (Kind, Kind),
        layout: Layout,
        group: Val<'b>,
        count: usize,
    ) -> Self {
        let member = |lane| {
            let number = group * layout.matrices as i64 + lane as i64;
            if count.is_multiple_of(layout.matrices) { number } else { number.min(count as i64 - 1) }
        };
        Self { b, stored, kind, layout, members: (0..layout.matrices).map(member).collect() }
    }

    pub fn index(&self, number: usize) -> Val<'b> {
        self.b.index(number as i64)
    }

    pub fn float(&self, value: f64) -> Val<'b> {
        self.b.float(self.kind, value)
    }

    /// A row's number, as wide as a float.
    pub fn number(&self, row: Val<'b>) -> Val<'b> {
        row.to(Kind::int(self.kind.bits()))
    }

    fn counted(&self, (start, end): (Val<'b>, usize), unrolled: bool, mut body: impl FnMut(Val<'b>)) {
        match start.as_const().map(|start| start as usize) {
            Some(start) if unrolled || end <= start + 1 => (start..end).for_each(|i| body(self.index(i))),
            known => {
                self.b.repeat((start, self.index(end)), known.map_or(end / 2, |start| end - start), body)
            }
        }
    }

    /// A loop that is spelled out only for a tiny matrix.
    pub fn each(&self, start: Val<'b>, end: usize, body: impl FnMut(Val<'b>)) {
        self.counted((start, end), self.layout.unrolled, body);
    }

    /// As [`Self::each`] from 0, with elements that each trip hands to the next.
    pub fn carrying(
        &self,
        trips: usize,
        first: &[Val<'b>],
        body: impl Fn(Val<'b>, Vec<Val<'b>>) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        if self.layout.unrolled || trips < 2 {
            return (0..trips).fold(first.to_vec(), |state, i| body(self.index(i), state));
        }
        let first = Vec::from_iter(first.iter().map(|x| x.splat(self.layout.matrices)));
        self.b.fold((self.index(0), self.index(trips)), trips, &first, body)
    }

    /// A loop along the diagonal. If each row is a vector of its own, spelling it out drops the rows that a step skips.
    pub fn each_step(&self, steps: usize, body: impl FnMut(Val<'b>)) {
        self.counted((self.index(0), steps), self.layout.height == 1, body);
    }

    /// Walks along a square matrix's diagonal with a loop for each vector of rows, so that in all the other vectors it is
    /// known which rows a step skips.
    pub fn along_diagonal(&self, a: Matrix<'b>, forwards: bool, mut body: impl FnMut(Diagonal<'b>)) {
        let (height, bands) = (self.layout.height, a.rows.div_ceil(self.layout.height));
        let real = self.rows_from(a, self.index(0));
        for band in (0..bands).map(|band| if forwards { band } else { bands - 1 - band }) {
            let (top, end) = (band * height, a.rows.min((band + 1) * height));
            self.counted((self.index(top), end), false, |step| {
                let k = if forwards { step } else { self.index(top + end - 1) - step };
                let known = |mut rows: Column<'b>, holds: Option<Ordering>| {
                    for (number, rows) in rows.0.iter_mut().enumerate().filter(|(number, _)| *number != band)
                    {
                        *rows = if holds == Some(number.cmp(&band)) {
                            real.0[number]
                        } else {
                            self.b.bool(false)
                        };
                    }
                    rows
                };
                body(Diagonal {
                    k,
                    above: known(self.rows(a, self.index(0), k), Some(Ordering::Less)),
                    own: known(self.row(a, self.number(k)), None),
                    below: known(self.rows_from(a, k + 1), Some(Ordering::Greater)),
                });
            });
        }
    }

    /// A matrix with any contents.
    pub fn matrix(&self, (rows, columns): (usize, usize)) -> Matrix<'b> {
        self.matrix_of(self.kind, (rows, columns))
    }

    pub fn matrix_of(&self, kind: Kind, (rows, columns): (usize, usize)) -> Matrix<'b> {
        let pitch = rows.next_multiple_of(self.layout.height);
        let base = self.b.slot(pitch * columns * self.layout.matrices * kind.bytes());
        Matrix { base, first: self.index(0), kind, rows, columns, pitch }
    }

    /// `count` elements down from row `i` of column `j`.
    fn access(&self, a: Matrix<'b>, (i, j): (Val<'b>, Val<'b>), count: usize) -> Access {
        let lanes = self.layout.matrices;
        Access::run(a.base, a.first + (j * a.pitch as i64 + i) * lanes as i64, count * lanes)
    }

    pub fn get(&self, a: Matrix<'b>, i: Val<'b>, j: Val<'b>) -> Val<'b> {
        self.b.load_fresh(a.kind, self.access(a, (i, j), 1))
    }

    pub fn set(&self, a: Matrix<'b>, i: Val<'b>, j: Val<'b>, element: Val<'b>) {
        self.b.store(self.access(a, (i, j), 1), element.to(a.kind));
    }

    fn parts(&self, a: Matrix<'b>, j: Val<'b>) -> impl Iterator<Item = Access> {
        let height = self.layout.height;
        (0..a.rows)
            .step_by(height)
            .map(move |top| self.access(a, (self.index(top), j), height.min(a.pitch - top)))
    }

    pub fn column(&self, a: Matrix<'b>, j: Val<'b>) -> Column<'b> {
        let width = self.layout.height * self.layout.matrices;
        let load = |access| {
            let x = self.b.load_fresh(a.kind, access);
            x.shuffle(x, (0..width).map(|lane| lane % x.lanes()))
        };
        Column(self.parts(a, j).map(load).collect())
    }

    pub fn set_column(&self, a: Matrix<'b>, j: Val<'b>, column: &Column<'b>) {
        for (access, x) in self.parts(a, j).zip(&column.0) {
            let fits = x.lanes() <= access.count.next_power_of_two();
            self.b.store(access, if fits { *x } else { x.shuffle(*x, 0..access.count) });
        }
    }

    /// Replaces the chosen rows of a column.
    pub fn update(
        &self,
        a: Matrix<'b>,
        j: Val<'b>,
        rows: &Column<'b>,
        f: impl FnOnce(&Column<'b>) -> Column<'b>,
    ) {
        let old = self.column(a, j);
        let new = rows.select(&f(&old), &old);
        let changed = self.parts(a, j).zip(new.0).zip(old.0).filter(|((_, new), old)| new.id != old.id);
        changed.for_each(|((access, new), _)| self.b.store(access, new));
    }

    pub fn row_numbers(&self, a: Matrix<'b>) -> Column<'b> {
        let (kind, height) = (Kind::int(self.kind.bits()), self.layout.height);
        let numbers = |top| self.b.lanes(kind, &Vec::from_iter((top as i64..).take(height)));
        Column((0..a.rows).step_by(height).map(numbers).collect())
    }

    /// Which rows are from `start` up to `end`.
    pub fn rows(&self, a: Matrix<'b>, start: Val<'b>, end: Val<'b>) -> Column<'b> {
        self.row_numbers(a).map(|row| (row - self.number(start)).below(self.number(end - start)))
    }

    pub fn rows_from(&self, a: Matrix<'b>, start: Val<'b>) -> Column<'b> {
        self.rows(a, start, self.index(a.rows))
    }

    /// Which row has this [number](Self::number).
    pub fn row(&self, a: Matrix<'b>, number: Val<'b>) -> Column<'b> {
        self.row_numbers(a).map(|row| row.eq(number))
    }

    /// The element of a column in the row with this [number](Self::number), which may differ between matrices.
    pub fn pick(&self, a: Matrix<'b>, number: Val<'b>, j: Val<'b>) -> Val<'b> {
        if self.layout.height > 1 {
            return self.get(a, number.to(Kind::I64), j);
        }
        let (column, rows) = (self.column(a, j), self.row(a, number));
        (1..a.rows).fold(column.0[0], |found, i| rows.0[i].select(column.0[i], found))
    }

    /// Combines the chosen rows of a column into one element.
    pub fn fold(
        &self,
        (rows, column): (&Column<'b>, &Column<'b>),
        neutral: Val<'b>,
        f: impl Fn(Val<'b>, Val<'b>) -> Val<'b>,
    ) -> Val<'b> {
        let chosen = rows.0.iter().zip(&column.0).filter(|(chosen, _)| chosen.as_const() != Some(0));
        let all = chosen
            .map(|(chosen, &x)| chosen.select(x, neutral).splat(chosen.lanes().max(x.lanes())))
            .reduce(&f);
        all.map_or(neutral, |all| if self.layout.height > 1 { fold_lanes(all, f) } else { all })
    }

    pub fn dot(&self, rows: &Column<'b>, x: &Column<'b>, y: &Column<'b>) -> Val<'b> {
        self.fold((rows, &x.zip(y, |x, y| x * y)), self.float(0.0), |a, b| a + b)
    }

    /// The greatest magnitude in the chosen rows, or NaN if there is one. Magnitudes are ordered as their bits are.
    pub fn largest(&self, rows: &Column<'b>, column: &Column<'b>) -> Val<'b> {
        let bits = column.map(|x| x.abs().to_bits());
        self.fold((rows, &bits), self.float(0.0).to_bits(), |a, b| a.max(b)).bitcast(self.kind)
    }

    /// A power of two near this magnitude, whose reciprocal is a normal number too.
    pub fn scale(&self, magnitude: Val<'b>) -> Val<'b> {
        let bound = 2f64.powi(if self.kind == Kind::F32 { 126 } else { 1022 });
        (magnitude & f64::INFINITY).max(bound.recip()).min(bound)
    }

    /// The place, from 1, of the first element of the diagonal that is at fault, or else 0.
    pub fn first_fault(&self, steps: usize, is_fault: impl Fn(Val<'b>) -> Val<'b>) -> Val<'b> {
        let none = self.number(self.index(0)).splat(self.layout.matrices);
        let step = |found: Val<'b>, k: Val<'b>| (found.eq(0) & is_fault(k)).select(self.number(k + 1), found);
        self.carrying(steps, &[none], |k, found| vec![step(found[0], k)])[0]
    }

    /// One matrix of an array where it lies, which needs there to be only one in the group.
    fn in_place(&self, array: Val<'b>, kind: Kind, (rows, columns): (usize, usize)) -> Matrix<'b> {
        Matrix {
            base: array,
            first: self.members[0] * (rows * columns) as i64,
            kind,
            rows,
            columns,
            pitch: rows,
        }
    }

    /// The group's matrices in an array, only to be read, and that before anything is stored.
    pub fn view(&self, array: Val<'b>, size: (usize, usize)) -> Matrix<'b> {
        let direct = self.layout.matrices == 1 && self.stored == self.kind;
        if direct { self.in_place(array, self.kind, size) } else { self.load(array, size) }
    }

    /// Visits a matrix's elements in runs as long as the group has lanes. The last may overlap the one before.
    fn each_run(&self, elements: usize, mut visit: impl FnMut(Val<'b>, usize)) {
        let length = self.layout.matrices.min(elements);
        self.each(self.index(0), elements.div_ceil(length), |run| {
            visit((run * length as i64).min((elements - length) as i64), length)
        });
    }

    /// A copy of the group's matrices in an array.
    pub fn load(&self, array: Val<'b>, size: (usize, usize)) -> Matrix<'b> {
        let (a, elements, lanes) = (self.matrix(size), size.0 * size.1, self.layout.matrices);
        if self.layout.height > 1 {
            let source = self.in_place(array, self.stored, size);
            self.each(self.index(0), a.columns, |j| self.set_column(a, j, &self.column(source, j)));
            return a;
        }
        self.each_run(elements, |first, length| {
            let run = |&member: &Val<'b>| {
                let x = self
                    .b
                    .load_fresh(self.stored, Access::run(array, member * elements as i64 + first, length));
                x.shuffle(x, (0..lanes).map(|lane| lane % x.lanes()))
            };
            for (i, element) in (0..length as i64).zip(transpose(self.members.iter().map(run).collect())) {
                self.set(a, first + i, self.index(0), element);
            }
        });
        a
    }

    /// Writes the group's matrices to an array, if it is wanted.
    pub fn store(&self, array: Option<Val<'b>>, a: Matrix<'b>) {
        let (Some(array), elements) = (array, a.rows * a.columns) else { return };
        let stored = if a.kind.is_float() { self.stored } else { a.kind };
        if self.layout.height > 1 {
            let target = self.in_place(array, stored, (a.rows, a.columns));
            return self.each(self.index(0), a.columns, |j| self.set_column(target, j, &self.column(a, j)));
        }
        self.each_run(elements, |first, length| {
            let element = |i: usize| self.get(a, first + i.min(length - 1) as i64, self.index(0)).to(stored);
            for (&member, run) in
                self.members.iter().zip(transpose((0..self.layout.matrices).map(element).collect()))
            {
                self.b.store(
                    Access::run(array, member * elements as i64 + first, length),
                    run.shuffle(run, 0..length),
                );
            }
        });
    }

    /// Writes one integer for each matrix.
    pub fn store_info(&self, array: Option<Val<'b>>, info: Val<'b>) {
        for (array, (lane, &member)) in
            array.into_iter().flat_map(std::iter::repeat).zip(self.members.iter().enumerate())
        {
            self.b.store(Access::run(array, member, 1), info.to(Kind::I32).extract(self.index(lane)));
        }
    }
}

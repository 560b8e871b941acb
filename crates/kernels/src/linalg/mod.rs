//! Cholesky factorisation and triangular solves.
//!
//! Both are forward substitution on a panel of columns as wide as the microkernel. The panel holds the negated
//! solution, so that taking away the rows already solved is the microkernel's multiply-add.

pub(crate) mod cholesky;
pub(crate) mod solve;
mod vector;

use crate::Isa;
use crate::contract::tile::{Panels, Segment, Strip, Tiles};
use crate::isa::with_isa;
use crate::number::Field;
use crate::transpose::transpose_matrix;
use std::ops::Range;

/// Evaluates `$body` with `$t` naming the floating-point type `$ty`.
macro_rules! with_field {
    ($ty:expr, $what:literal, $t:ident => $body:expr) => {{
        use phlox_shape::{Complex, ElementType, Error};
        match $ty {
            ElementType::F32 => {
                type $t = f32;
                Ok($body)
            }
            ElementType::F64 => {
                type $t = f64;
                Ok($body)
            }
            ElementType::C64 => {
                type $t = Complex<f32>;
                Ok($body)
            }
            ElementType::C128 => {
                type $t = Complex<f64>;
                Ok($body)
            }
            ty => Err(Error::unimplemented(format!("{} of {}", $what, ty.name()))),
        }
    }};
}
use with_field;

/// A strided matrix. The methods need the elements that they touch to exist.
#[derive(Clone, Copy)]
struct View<T> {
    first: *mut T,
    down: isize,
    across: isize,
}

impl<T: Field> View<T> {
    fn row_major(first: *mut T, columns: usize) -> Self {
        Self { first, down: columns as isize, across: 1 }
    }

    fn transposed_if(self, transpose: bool) -> Self {
        if transpose { Self { down: self.across, across: self.down, ..self } } else { self }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut T {
        self.first.wrapping_offset(row as isize * self.down + column as isize * self.across)
    }

    fn from(self, row: usize, column: usize) -> Self {
        Self { first: self.at(row, column), ..self }
    }

    #[inline(always)]
    unsafe fn get(self, row: usize, column: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.at(row, column).read() }
    }

    /// Copies a block between views, each of which is contiguous along its rows or its columns.
    unsafe fn copy_to(self, to: Self, rows: usize, columns: usize, isa: Isa) {
        let bytes = size_of::<T>() as isize;
        // SAFETY: the caller's promise.
        unsafe {
            if self.across == 1 && to.across == 1 {
                (0..rows).for_each(|row| to.at(row, 0).copy_from_nonoverlapping(self.at(row, 0), columns));
            } else if self.across == 1 && to.down.abs() == 1 {
                // Both are read from their last row if that is what makes the target ascend.
                let (top, sign) = (if to.down == 1 { 0 } else { rows.saturating_sub(1) }, to.down);
                let (from, to) = (
                    (self.at(top, 0).cast_const().cast(), sign * self.down * bytes),
                    (to.at(top, 0).cast(), to.across * bytes),
                );
                transpose_matrix(isa, bytes as usize, from, to, rows, columns);
            } else {
                let (top, sign) = (if self.down == 1 { 0 } else { rows.saturating_sub(1) }, self.down);
                let (from, to) = (
                    (self.at(top, 0).cast_const().cast(), self.across * bytes),
                    (to.at(top, 0).cast(), sign * to.down * bytes),
                );
                transpose_matrix(isa, bytes as usize, from, to, columns, rows);
            }
        }
    }
}

/// Columns that are being solved together, in scratch memory. Rows are padded to whole vectors.
#[derive(Clone, Copy)]
struct Panel<T> {
    isa: Isa,
    tiles: Tiles,
    rows: View<T>,
    columns: usize,
}

// The methods need the panel's scratch to have the rows that they touch, and `lower` likewise.
impl<T: Field> Panel<T> {
    fn new(isa: Isa, tiles: Tiles, scratch: *mut u8, columns: usize) -> Self {
        Self {
            isa,
            tiles,
            rows: View::row_major(scratch.cast(), columns.next_multiple_of(tiles.lanes)),
            columns,
        }
    }

    fn height(&self) -> usize {
        self.tiles.height(self.columns)
    }

    /// Copies the first `rows` of `from`.
    unsafe fn load(&self, from: View<T>, rows: Range<usize>) {
        let to = self.rows.from(rows.start, 0);
        // SAFETY: the caller's promise.
        unsafe {
            if self.rows.down as usize > self.columns {
                to.first.write_bytes(0, rows.len() * self.rows.down as usize);
            }
            from.from(rows.start, 0).copy_to(to, rows.len(), self.columns, self.isa);
        }
    }

    /// Applies `f` to every element of `rows`.
    #[inline(always)]
    unsafe fn map(&self, rows: Range<usize>, f: impl Fn(T) -> T) {
        // SAFETY: the caller's promise.
        unsafe {
            let values = std::slice::from_raw_parts_mut(
                self.rows.at(rows.start, 0),
                rows.len() * self.rows.down as usize,
            );
            with_isa(
                self.isa,
                #[inline(always)]
                |_| values.iter_mut().for_each(|value| *value = f(*value)),
            );
        }
    }

    /// Takes all earlier rows' share away from a strip.
    unsafe fn eliminate(&self, lower: View<T>, strip: Range<usize>) {
        let bytes = size_of::<T>() as isize;
        let row = |r: usize| strip.start + r.min(strip.len() - 1);
        let strip = Strip {
            a: &std::array::from_fn(|r| lower.at(row(r), 0).cast_const().cast()),
            a_step: lower.across * bytes,
            segments: &[Segment { offset: 0, b_row: 0, words: strip.start }],
            c: &std::array::from_fn(|r| self.rows.at(row(r), 0).cast()),
            rows: strip.len(),
            accumulate: true,
            start: std::ptr::null(),
            ahead: Default::default(),
        };
        let (first, columns) = (self.rows.first.cast_const().cast(), self.rows.down as usize);
        // SAFETY: the caller's promise.
        unsafe {
            self.tiles
                .multiply(&strip, Panels { first, row_step: self.rows.down * bytes, panel_step: 0, columns })
        }
    }

    /// Takes the share of rows `from..row` away from `row`, and then applies `finish` to it.
    #[inline(always)]
    unsafe fn substitute(&self, lower: View<T>, from: usize, row: usize, finish: impl Fn(T) -> T) {
        #[inline(always)]
        unsafe fn lanes<T: Field, const N: usize>(
            rows: View<T>,
            lower: View<T>,
            earlier: Range<usize>,
            isa: Isa,
            finish: impl Fn(T) -> T,
        ) {
            // SAFETY: the caller's promise; rows are whole multiples of `N`.
            unsafe {
                for column in (0..rows.down as usize).step_by(N) {
                    let at = |row: usize| rows.first.add(row * rows.down as usize + column).cast::<[T; N]>();
                    let mut sums = at(earlier.end).read();
                    for solved in earlier.clone() {
                        let factor = lower.get(earlier.end, solved);
                        sums.iter_mut()
                            .zip(&*at(solved))
                            .for_each(|(sum, &x)| *sum = sum.plus_product(factor, x, isa));
                    }
                    sums.iter_mut().for_each(|sum| *sum = finish(*sum));
                    at(earlier.end).write(sums);
                }
            }
        }
        let rows = self.rows;
        // SAFETY: the caller's promise.
        unsafe {
            with_isa(
                self.isa,
                #[inline(always)]
                |isa| match rows.down {
                    width if width % 16 == 0 => lanes::<T, 16>(rows, lower, from..row, isa, finish),
                    width if width % 4 == 0 => lanes::<T, 4>(rows, lower, from..row, isa, finish),
                    _ => lanes::<T, 1>(rows, lower, from..row, isa, finish),
                },
            );
        }
    }

    /// Replaces `rows` of the right-hand side by the negated solution. Earlier rows must hold theirs.
    unsafe fn solve(&self, lower: View<T>, rows: Range<usize>, unit_diagonal: bool) {
        for strip in crate::tasks::chunks(rows, self.height()) {
            // SAFETY: the caller's promise.
            unsafe {
                self.eliminate(lower, strip.clone());
                for row in strip.clone() {
                    let divisor = if unit_diagonal { -T::ONE } else { -lower.get(row, row) };
                    self.substitute(lower, strip.start, row, |sum| sum.over(divisor));
                }
            }
        }
    }
}

//! Scans along an axis that is not the last, with a lane for each column.

use super::{Carry, Monoid, cost_ns};
use crate::isa::with_isa;
use crate::prepared::{Kernel, Needs};
use crate::tasks::{Shared, chunks, for_ranges};
use crate::{Env, Isa, Scan};
use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// Threads share the columns in multiples of this.
const COLUMNS: usize = 128;
/// The rows that are added before the carries are settled.
const RUN: usize = 64;
/// The bytes of a row whose carries stay in the level-1 cache together.
const STRIP_BYTES: usize = 8 << 10;

pub(super) struct Columns<M> {
    spec: Scan,
    isa: Isa,
    op: PhantomData<fn() -> M>,
}

/// Neighbouring columns, from the row at which the scan starts.
struct Strip<T> {
    from: *const T,
    to: *mut T,
    width: usize,
    /// The distance to the next row.
    step: isize,
}

impl<T> Strip<T> {
    #[inline(always)]
    unsafe fn row<'a>(&self, row: usize) -> (&'a [T], &'a mut [T]) {
        let at = row as isize * self.step;
        // SAFETY: the arrays have this row, and the caller holds it once.
        unsafe {
            (
                from_raw_parts(self.from.offset(at), self.width),
                from_raw_parts_mut(self.to.offset(at), self.width),
            )
        }
    }
}

impl<M: Monoid> Columns<M> {
    const STRIP: usize = STRIP_BYTES / size_of::<M::Value>();

    pub fn new(spec: &Scan, isa: Isa) -> Self {
        Self { spec: spec.clone(), isa, op: PhantomData }
    }

    fn needs_carries(&self) -> bool {
        M::DRIFTS && self.spec.len > RUN
    }

    /// Each row continues from the results of the one before.
    #[inline(always)]
    unsafe fn scan_plainly(&self, strip: &Strip<M::Value>) {
        // Hidden, so that the first row flushes its denormals as the others do.
        let identity = std::hint::black_box(M::IDENTITY);
        // SAFETY: the strip has these rows.
        unsafe {
            let (values, mut before) = strip.row(0);
            before.iter_mut().zip(values).for_each(|(to, &value)| *to = M::combine(identity, value));
            for row in 1..self.spec.len {
                let (values, to) = strip.row(row);
                combine_rows::<M>(before, values, to);
                before = to;
            }
        }
    }

    /// `carries` holds two values for each column.
    #[inline(always)]
    unsafe fn scan_carrying(&self, strip: &Strip<M::Value>, carries: *mut M::Value) {
        // SAFETY: the strip has these rows, and the carries are written before they are lent.
        unsafe {
            (0..2 * strip.width).for_each(|i| carries.add(i).write(M::IDENTITY));
            let (high, low) = from_raw_parts_mut(carries, 2 * strip.width).split_at_mut(strip.width);
            for run in chunks(0..self.spec.len, RUN) {
                for row in run {
                    let (values, to) = strip.row(row);
                    carry_row::<M>(high, low, values, to);
                }
                for (high, low) in high.iter_mut().zip(&mut *low) {
                    Carry { high: *high, low: *low } = Carry::<M> { high: *high, low: *low }.settled();
                }
            }
        }
    }
}

#[inline(always)]
fn combine_rows<M: Monoid>(a: &[M::Value], b: &[M::Value], to: &mut [M::Value]) {
    to.iter_mut().zip(a.iter().zip(b)).for_each(|(to, (&a, &b))| *to = M::combine(a, b));
}

#[inline(always)]
fn carry_row<M: Monoid>(high: &[M::Value], low: &mut [M::Value], values: &[M::Value], to: &mut [M::Value]) {
    for ((&high, low), (&value, to)) in high.iter().zip(low).zip(values.iter().zip(to)) {
        let carry = Carry::<M> { high, low: *low }.with(value);
        (*low, *to) = (carry.low, carry.value());
    }
}

impl<M: Monoid> Kernel for Columns<M> {
    fn needs(&self) -> Needs {
        let carries = if self.needs_carries() { 2 * self.spec.inner.min(Self::STRIP) } else { 0 };
        Needs {
            shared_scratch: 0,
            thread_scratch: carries * size_of::<M::Value>(),
            cost_ns: cost_ns(&self.spec),
        }
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let [input, output] = [0, 1].map(|i| Shared::<M::Value>::new(buffers[i]));
        let Scan { outer, len, inner, reverse, .. } = self.spec;
        // Long stretches of each row are faster than many tasks.
        let width = inner.div_ceil(env.parallel.threads().div_ceil(outer)).next_multiple_of(COLUMNS);
        let width = if self.needs_carries() {
            width.div_ceil(width.div_ceil(Self::STRIP)).next_multiple_of(COLUMNS)
        } else {
            width
        };
        let across = inner.div_ceil(width);
        let step = if reverse { -(inner as isize) } else { inner as isize };
        for_ranges(env.parallel, outer * across, cost_ns(&self.spec), &|numbers, scratch| {
            for number in numbers {
                let column = number % across * width;
                let first = (number / across * len + if reverse { len - 1 } else { 0 }) * inner + column;
                // SAFETY: tasks have separate columns, and the scratch holds a strip's carries.
                unsafe {
                    let (from, to) = (input.get().add(first), output.get().add(first));
                    let strip = Strip { from, to, width: width.min(inner - column), step };
                    with_isa(
                        self.isa,
                        #[inline(always)]
                        move |_| match self.needs_carries() {
                            true => self.scan_carrying(&strip, scratch.cast()),
                            false => self.scan_plainly(&strip),
                        },
                    );
                }
            }
        });
    }
}

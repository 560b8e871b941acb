//! Transforms along an axis that is not the last, a few neighbouring columns at a time.

use super::lanewise::Lanewise;
use super::{BLOCK_BYTES, Line, Planner, Real, cost_ns};
use crate::tasks::{Shared, chunks, for_ranges};
use crate::transpose::transpose_matrix;
use crate::{Isa, Parallel};
use phlox_shape::Complex;
use std::slice::from_raw_parts_mut;

enum Method<T: Real> {
    Lanewise(Lanewise<T>),
    /// The columns are turned into rows, in a block that is so far into a task's scratch, after rustfft's own.
    Turned(Line<T>, usize),
}

pub(super) struct Columns<T: Real> {
    isa: Isa,
    pub len: usize,
    /// The number of columns, which is the distance between the elements of one.
    count: usize,
    at_once: usize,
    method: Method<T>,
}

impl<T: Real> Columns<T> {
    pub fn new(planner: &mut Planner<T>, len: usize, count: usize) -> Self {
        let (at_once, method) =
            match (2 * count >= T::LANES).then(|| Lanewise::new(planner, len, count)).flatten() {
                Some(lanewise) => (lanewise.at_once, Method::Lanewise(lanewise)),
                None => {
                    let (fitting, (line, block)) =
                        (BLOCK_BYTES / (len * size_of::<Complex<T>>()), planner.line(len));
                    let at_once =
                        if len <= 4096 { fitting.max(8) / 8 * 8 } else { 1 + 3 * usize::from(len <= 32768) };
                    (at_once.min(count), Method::Turned(line, block))
                }
            };
        Self { isa: planner.isa, len, count, at_once, method }
    }

    /// The elements of all the columns.
    pub fn slab(&self) -> usize {
        self.len * self.count
    }

    /// The bytes that a task needs.
    pub fn scratch(&self) -> usize {
        let block = (self.len * self.at_once * size_of::<Complex<T>>()).next_multiple_of(64);
        block + if let Method::Turned(_, own) = self.method { own } else { 0 }
    }

    /// # Safety
    /// Each array is a slab. They may be the same.
    pub unsafe fn run(&self, arrays: [*mut u8; 2], parallel: &dyn Parallel) {
        let (arrays, len, element) =
            (arrays.map(Shared::<Complex<T>>::new), self.len, size_of::<Complex<T>>());
        let (spread, packed) = ((self.count * element) as isize, (len * element) as isize);
        for_ranges(
            parallel,
            self.count.div_ceil(self.at_once),
            cost_ns::<T>(self.slab(), len),
            &|blocks, scratch| {
                for columns in chunks(
                    blocks.start * self.at_once..self.count.min(blocks.end * self.at_once),
                    self.at_once,
                ) {
                    let ([from, to], width) =
                        (arrays.each_ref().map(|x| x.get().wrapping_add(columns.start)), columns.len());
                    // SAFETY: tasks have separate columns, and the scratch holds `at_once` of them.
                    unsafe {
                        match &self.method {
                            Method::Lanewise(lanewise) => {
                                lanewise.store(lanewise.transform(from, width, scratch), to, width)
                            }
                            Method::Turned(line, own) => {
                                let (block, own) =
                                    (scratch.add(*own), from_raw_parts_mut(scratch.cast(), own / element));
                                transpose_matrix(
                                    self.isa,
                                    element,
                                    (from.cast(), spread),
                                    (block, packed),
                                    len,
                                    width,
                                );
                                line.process_with_scratch(from_raw_parts_mut(block.cast(), len * width), own);
                                transpose_matrix(
                                    self.isa,
                                    element,
                                    (block, packed),
                                    (to.cast(), spread),
                                    width,
                                    len,
                                );
                            }
                        }
                    }
                }
            },
        );
    }
}

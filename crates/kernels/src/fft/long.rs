//! A row that does not fit in cache is transformed as a matrix: along its columns, which are then twiddled and turned
//! into rows, and along the new columns. That takes tables and scratch of about the square root of its length.

use super::columns::Columns;
use super::lanewise::{LONGEST, Lanewise, Planes, radices, times};
use super::{Planner, Real, cost_ns, root_of_unity, rounded};
use crate::isa::{trip_by_trip, with_isa};
use crate::tasks::{Shared, chunks, for_ranges};
use crate::{Isa, Parallel};
use phlox_shape::Complex;

/// The bins that are turned together.
const TILE: usize = 32;

/// The roots of unity of one order, each the product of two from short tables.
pub(super) struct Roots {
    shift: u32,
    coarse: Vec<Complex<f64>>,
    fine: Vec<Complex<f64>>,
}

impl Roots {
    pub fn new(order: usize) -> Self {
        let shift = order.ilog2().div_ceil(2);
        let coarse = (0..order).step_by(1 << shift).map(|k| root_of_unity(k, order)).collect();
        Self { shift, coarse, fine: (0..1 << shift).map(|k| root_of_unity(k, order)).collect() }
    }

    #[inline(always)]
    pub fn get(&self, k: usize) -> Complex<f64> {
        self.coarse[k >> self.shift] * self.fine[k & (self.fine.len() - 1)]
    }
}

pub(super) struct Long<T: Real> {
    isa: Isa,
    is_inverse: bool,
    first: Lanewise<T>,
    second: Columns<T>,
    roots: Roots,
    /// For each bin of the first transform, the twiddles of the first vector of columns.
    twiddles: Vec<Planes<T>>,
}

impl<T: Real> Long<T> {
    /// `None` if the length has too few small factors.
    pub fn new(planner: &mut Planner<T>, len: usize) -> Option<Self> {
        let divides = |&rows: &usize| len.is_multiple_of(rows) && radices(rows).is_some();
        let rows = (TILE..=len.isqrt().min(LONGEST)).rev().find(divides)?;
        let (is_inverse, roots) = (planner.is_inverse, Roots::new(len));
        let twiddle = |k: usize| rounded(if is_inverse { roots.get(k).conj() } else { roots.get(k) });
        let twiddles = (0..rows).map(|bin| Planes::from_fn(|lane| twiddle(bin * lane))).collect();
        let (first, second) =
            (Lanewise::new(planner, rows, len / rows)?, Columns::new(planner, len / rows, rows));
        Some(Self { isa: planner.isa, is_inverse, first, second, roots, twiddles })
    }

    /// The bytes that a task needs.
    pub fn scratch(&self) -> usize {
        self.second.scratch().max(self.first.len * self.first.at_once * size_of::<Complex<T>>())
    }

    /// Twiddles and scales the spectra of `width` columns from number `column` on, and stores them as rows.
    #[inline(always)]
    unsafe fn turn(
        &self,
        spectra: &[Planes<T>],
        (column, width): (usize, usize),
        scale: f64,
        to: *mut Complex<T>,
        isa: Isa,
    ) {
        let mut tile = [self.twiddles[0]; TILE];
        for bins in chunks(0..self.first.len, TILE) {
            for (bin, to) in bins.clone().zip(&mut tile) {
                trip_by_trip();
                let root = self.roots.get(bin * column) * scale;
                let root = rounded(if self.is_inverse { root.conj() } else { root });
                let (from, twiddles) = (spectra[self.first.places[bin] as usize], self.twiddles[bin]);
                *to =
                    Planes::from_fn(|lane| times(from.get(lane), times(twiddles.get(lane), root, isa), isa));
            }
            for lane in 0..width.min(T::LANES) {
                for (bin, from) in bins.clone().zip(&tile) {
                    trip_by_trip();
                    // SAFETY: the caller's array has a row for each column.
                    unsafe { to.add((column + lane) * self.first.len + bin).write(from.get(lane)) };
                }
            }
        }
    }

    /// # Safety
    /// The arrays are separate rows.
    pub unsafe fn run(&self, arrays: [*mut Complex<T>; 2], scale: f64, parallel: &dyn Parallel) {
        let ([from, to], first) = (arrays.map(|array| Shared::<Complex<T>>::new(array.cast())), &self.first);
        let (count, at_once) = (self.second.len, first.at_once);
        // SAFETY: tasks have separate columns of the input, which become separate rows of the output.
        unsafe {
            for_ranges(
                parallel,
                count.div_ceil(at_once),
                cost_ns::<T>(count * first.len, first.len),
                &|blocks, scratch| {
                    for columns in chunks(blocks.start * at_once..count.min(blocks.end * at_once), at_once) {
                        let spectra = first.transform(from.get().add(columns.start), columns.len(), scratch);
                        for (spectra, part) in spectra.chunks_exact(first.len).zip(chunks(columns, T::LANES))
                        {
                            with_isa(
                                self.isa,
                                #[inline(always)]
                                |isa| self.turn(spectra, (part.start, part.len()), scale, to.get(), isa),
                            );
                        }
                    }
                },
            );
            self.second.run([to.get().cast(); 2], parallel);
        }
    }
}

//! Transforms neighbouring columns together, one in each lane, which takes no transposing and no shuffles between
//! passes. rustfft has only transforms of rows.
//!
//! The passes work in place and decimate in frequency, so the bins are put in order as they are stored. An inverse
//! transform is a forward one with its bins in reverse.

use super::{BLOCK_BYTES, Planner, Real, root_of_unity, rounded};
use crate::Isa;
use crate::arch::planes;
use crate::isa::{prefetch, trip_by_trip, with_isa};
use phlox_shape::Complex;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// The longest columns of which a vector's width stays in cache.
pub(super) const LONGEST: usize = 4096;
/// How many rows ahead a load or a store asks for its lines. The processor does not see such long strides coming.
const AHEAD: usize = 8;

/// A complex number in each lane.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Planes<T: Real> {
    re: T::Lanes,
    im: T::Lanes,
}

impl<T: Real> Planes<T> {
    #[inline(always)]
    pub fn from_fn(mut f: impl FnMut(usize) -> Complex<T>) -> Self {
        let mut planes = Self { re: T::ZEROS, im: T::ZEROS };
        for lane in 0..T::LANES {
            Complex { re: planes.re.as_mut()[lane], im: planes.im.as_mut()[lane] } = f(lane);
        }
        planes
    }

    #[inline(always)]
    pub fn get(&self, lane: usize) -> Complex<T> {
        Complex::new(self.re.as_ref()[lane], self.im.as_ref()[lane])
    }
}

#[inline(always)]
pub(super) fn times<T: Real>(a: Complex<T>, b: Complex<T>, isa: Isa) -> Complex<T> {
    Complex::new((a.re * b.re).plus_product(-a.im, b.im, isa), (a.re * b.im).plus_product(a.im, b.re, isa))
}

/// The transform of two to five elements.
#[inline(always)]
fn butterfly<T: Real, const R: usize>(mut x: [Complex<T>; R], isa: Isa) -> [Complex<T>; R] {
    let turned = |z: Complex<T>| Complex::new(z.im, -z.re);
    let along = |base: Complex<T>, factor: f64, z: Complex<T>| {
        Complex::new(
            base.re.plus_product(T::of(factor), z.re, isa),
            base.im.plus_product(T::of(factor), z.im, isa),
        )
    };
    match &mut x[..] {
        [a, b] => (*a, *b) = (*a + *b, *a - *b),
        [a, b, c] => {
            const SIN: f64 = 0.866_025_403_784_438_6;
            let (middle, across) = (along(*a, -0.5, *b + *c), turned(*b - *c));
            (*a, *b, *c) = (*a + (*b + *c), along(middle, SIN, across), along(middle, -SIN, across));
        }
        [a, b, c, d] => {
            let (even, odd, middle, across) = (*a + *c, *b + *d, *a - *c, turned(*b - *d));
            (*a, *b, *c, *d) = (even + odd, middle + across, even - odd, middle - across);
        }
        [a, b, c, d, e] => {
            const COS: [f64; 2] = [0.309_016_994_374_947_45, -0.809_016_994_374_947_5];
            const SIN: [f64; 2] = [0.951_056_516_295_153_5, 0.587_785_252_292_473_1];
            let (outer, inner, wide, narrow) = (*b + *e, *c + *d, turned(*b - *e), turned(*c - *d));
            let (near, far) = (
                along(along(*a, COS[0], outer), COS[1], inner),
                along(along(*a, COS[1], outer), COS[0], inner),
            );
            let near_across = along(wide.scale(T::of(SIN[0])), SIN[1], narrow);
            let far_across = along(wide.scale(T::of(SIN[1])), -SIN[0], narrow);
            *a = *a + (outer + inner);
            (*b, *c, *d, *e) = (near + near_across, far + far_across, far - far_across, near - near_across);
        }
        _ => {}
    }
    x
}

/// Splits each run of `len` into `radix` shorter transforms.
struct Pass<T> {
    radix: usize,
    len: usize,
    /// For each butterfly, those of its outputs but the first.
    twiddles: Vec<Complex<T>>,
}

impl<T: Real> Pass<T> {
    /// One butterfly in each lane, a register's worth at a time, since more would spill.
    #[inline(always)]
    fn step<const R: usize>(mut at: [&mut Planes<T>; R], twiddles: Option<&[Complex<T>]>, isa: Isa) {
        let width = isa.vector_bytes() / size_of::<T>();
        Self::lanes(&mut at, 0..width, twiddles, isa);
        if isa < Isa::Avx512 {
            Self::lanes(&mut at, width..2 * width, twiddles, isa);
        }
        if isa < Isa::Avx2 {
            Self::lanes(&mut at, 2 * width..3 * width, twiddles, isa);
            Self::lanes(&mut at, 3 * width..4 * width, twiddles, isa);
        }
    }

    #[inline(always)]
    fn lanes<const R: usize>(
        at: &mut [&mut Planes<T>; R],
        lanes: Range<usize>,
        twiddles: Option<&[Complex<T>]>,
        isa: Isa,
    ) {
        let from: [Planes<T>; R] = std::array::from_fn(|r| *at[r]);
        let mut to = from;
        for lane in lanes.clone() {
            let mut x = [from[0].get(lane); R];
            for r in 1..R {
                x[r] = from[r].get(lane);
            }
            for (r, mut z) in butterfly(x, isa).into_iter().enumerate() {
                if let Some(twiddles) = twiddles.filter(|_| r > 0) {
                    z = times(z, twiddles[r - 1], isa);
                }
                (to[r].re.as_mut()[lane], to[r].im.as_mut()[lane]) = (z.re, z.im);
            }
        }
        for r in 0..R {
            at[r].re.as_mut()[lanes.clone()].copy_from_slice(&to[r].re.as_ref()[lanes.clone()]);
            at[r].im.as_mut()[lanes.clone()].copy_from_slice(&to[r].im.as_ref()[lanes.clone()]);
        }
    }

    #[inline(always)]
    fn with_radix<const R: usize>(&self, data: &mut [Planes<T>], isa: Isa) {
        let part = self.len / R;
        for run in data.chunks_exact_mut(self.len) {
            trip_by_trip();
            let first = run.as_mut_ptr();
            // SAFETY: these are separate elements of the run.
            let at = |k: usize| std::array::from_fn(|r| unsafe { &mut *first.add(r * part + k) });
            Self::step::<R>(at(0), None, isa);
            for (k, twiddles) in (1..part).zip(self.twiddles.chunks_exact(R - 1)) {
                trip_by_trip();
                Self::step::<R>(at(k), Some(twiddles), isa);
            }
        }
    }
}

pub(super) struct Lanewise<T> {
    isa: Isa,
    pub len: usize,
    /// The distance between the elements of a column.
    stride: usize,
    /// The most columns that are taken together: whole vectors.
    pub at_once: usize,
    passes: Vec<Pass<T>>,
    /// Where the passes leave each bin.
    pub places: Vec<u32>,
}

/// The radices of a length that has no prime factor above 5.
pub(super) fn radices(mut len: usize) -> Option<Vec<usize>> {
    let mut radices = Vec::new();
    while len > 1 {
        let radix = [4, 2, 3, 5].into_iter().find(|&radix| len.is_multiple_of(radix))?;
        radices.push(radix);
        len /= radix;
    }
    Some(radices)
}

impl<T: Real> Lanewise<T> {
    pub fn new(planner: &Planner<T>, len: usize, stride: usize) -> Option<Self> {
        let (radices, mut left) = (radices(len).filter(|_| len <= LONGEST)?, len);
        let pass = |&radix: &usize| {
            let (len, part) = (left, left / radix);
            left = part;
            let twiddles =
                (1..part).flat_map(|k| (1..radix).map(move |r| rounded(root_of_unity(k * r, len))));
            Pass { radix, len, twiddles: twiddles.collect() }
        };
        let passes: Vec<_> = radices.iter().map(pass).collect();
        let place = |bin: usize| {
            let bin = if planner.is_inverse { (len - bin) % len } else { bin };
            let digit = |(place, rest), pass: &Pass<T>| {
                (place + rest % pass.radix * (pass.len / pass.radix), rest / pass.radix)
            };
            passes.iter().fold((0, bin), digit).0 as u32
        };
        let vectors = (BLOCK_BYTES / (len * size_of::<Planes<T>>())).max(if len <= 1024 { 2 } else { 1 });
        let (at_once, places) =
            (vectors.min(stride.div_ceil(T::LANES)) * T::LANES, (0..len).map(place).collect());
        Some(Self { isa: planner.isa, len, stride, at_once, passes, places })
    }

    /// Makes passes on all of `data` until its runs fit the nearest cache, and then finishes each in turn.
    fn passes(&self, passes: &[Pass<T>], data: &mut [Planes<T>]) {
        let Some((pass, later)) = passes.split_first() else { return };
        // SAFETY: the CPU has the call's instruction set.
        unsafe {
            with_isa(
                self.isa,
                #[inline(always)]
                |isa| match pass.radix {
                    2 => pass.with_radix::<2>(data, isa),
                    3 => pass.with_radix::<3>(data, isa),
                    4 => pass.with_radix::<4>(data, isa),
                    _ => pass.with_radix::<5>(data, isa),
                },
            );
        }
        let run = if size_of_val(data) > BLOCK_BYTES / 2 { pass.len / pass.radix } else { data.len() };
        data.chunks_exact_mut(run).for_each(|run| self.passes(later, run));
    }

    #[inline(always)]
    fn prefetch_row(&self, row: *const Complex<T>, width: usize) {
        (0..width)
            .step_by(T::LANES / 2)
            .for_each(|column| prefetch(row.wrapping_add(AHEAD * self.stride + column)));
    }

    /// Gives the spectra of `width` columns, a vector's worth after another.
    ///
    /// # Safety
    /// Those columns start at `from`, and the scratch has room for `at_once` of them.
    pub unsafe fn transform<'a>(
        &self,
        from: *const Complex<T>,
        width: usize,
        scratch: *mut u8,
    ) -> &'a mut [Planes<T>] {
        // SAFETY: the caller's promise.
        unsafe {
            let data = from_raw_parts_mut(scratch.cast::<Planes<T>>(), self.len * width.div_ceil(T::LANES));
            with_isa(
                self.isa,
                #[inline(always)]
                |isa| {
                    for i in 0..self.len {
                        let mut vectors =
                            from_raw_parts(from.add(i * self.stride), width).chunks_exact(T::LANES);
                        self.prefetch_row(from.add(i * self.stride), width);
                        for (v, from) in vectors.by_ref().enumerate() {
                            trip_by_trip();
                            let to = &mut data[v * self.len + i];
                            if !planes::split(
                                isa,
                                size_of::<T>(),
                                from.as_ptr().cast(),
                                (&raw mut *to).cast(),
                            ) {
                                *to = Planes::from_fn(|lane| from[lane]);
                            }
                        }
                        if let rest @ [first, ..] = vectors.remainder() {
                            data[width / T::LANES * self.len + i] =
                                Planes::from_fn(|lane| *rest.get(lane).unwrap_or(first));
                        }
                    }
                },
            );
            data.chunks_exact_mut(self.len).for_each(|column| self.passes(&self.passes, column));
            data
        }
    }

    /// # Safety
    /// `width` columns start at `to`.
    pub unsafe fn store(&self, spectra: &[Planes<T>], to: *mut Complex<T>, width: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            with_isa(
                self.isa,
                #[inline(always)]
                |isa| {
                    for (bin, &place) in self.places.iter().enumerate() {
                        self.prefetch_row(to.add(bin * self.stride), width);
                        let mut vectors =
                            from_raw_parts_mut(to.add(bin * self.stride), width).chunks_exact_mut(T::LANES);
                        for (v, to) in vectors.by_ref().enumerate() {
                            trip_by_trip();
                            let from = &spectra[v * self.len + place as usize];
                            if !planes::join(
                                isa,
                                size_of::<T>(),
                                (&raw const *from).cast(),
                                to.as_mut_ptr().cast(),
                            ) {
                                let from = *from;
                                (0..T::LANES).for_each(|lane| to[lane] = from.get(lane));
                            }
                        }
                        for (lane, to) in vectors.into_remainder().iter_mut().enumerate() {
                            *to = spectra[width / T::LANES * self.len + place as usize].get(lane);
                        }
                    }
                },
            );
        }
    }
}

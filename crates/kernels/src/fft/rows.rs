//! Transforms along the last axis. A real row of even length is transformed as a complex one of half the length.

use super::long::{Long, Roots};
use super::{BLOCK_BYTES, CACHED_BYTES, Line, Planner, Real, cost_ns, root_of_unity, rounded};
use crate::isa::with_isa;
use crate::prepared::Needs;
use crate::tasks::{Shared, chunks, for_ranges};
use crate::{FftKind, Isa, Parallel};
use phlox_shape::Complex;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// The bins of a long real row that are untangled at once.
const BINS: usize = 256;

#[allow(clippy::large_enum_variant, reason = "a transform has just one")]
enum Method<T: Real> {
    /// A task takes whole rows.
    Short(Short<T>),
    /// The threads share each row. A real one has the roots of unity of its own length.
    Long(Long<T>, Option<Roots>),
}

struct Short<T> {
    line: Line<T>,
    at_once: usize,
    /// Where a block of rows is in a task's scratch, after rustfft's own.
    block: usize,
    /// What joins the spectra of the even and the odd elements of a real row.
    twiddles: Vec<Complex<T>>,
}

pub(super) struct Rows<T: Real> {
    isa: Isa,
    kind: FftKind,
    /// The length on the real side, on the complex side, and of the complex transform that is made.
    len: usize,
    pub bins: usize,
    line: usize,
    /// The factor of an inverse transform.
    scale: f64,
    method: Method<T>,
    pub needs: Needs,
}

/// A twiddle of a real row, from the root of unity for its bin.
#[inline(always)]
fn twiddle<T: Real>(root: Complex<f64>, kind: FftKind) -> Complex<T> {
    rounded(Complex::new(root.im, if kind == FftKind::Irfft { root.re } else { -root.re }))
}

impl<T: Real> Rows<T> {
    pub fn new(planner: &mut Planner<T>, kind: FftKind, (count, len): (usize, usize), scale: f64) -> Self {
        let (is_real, element) = (matches!(kind, FftKind::Rfft | FftKind::Irfft), size_of::<Complex<T>>());
        let is_halved = is_real && len.is_multiple_of(2);
        let (line, bins) = (if is_halved { len / 2 } else { len }, if is_real { len / 2 + 1 } else { len });
        let mut needs = Needs { cost_ns: cost_ns::<T>(count * line, len), ..Needs::default() };
        let is_long = line * element > CACHED_BYTES && is_halved == is_real;
        let method = if let Some(long) = is_long.then(|| Long::new(planner, line)).flatten() {
            needs.thread_scratch = long.scratch();
            needs.shared_scratch =
                if kind == FftKind::Irfft { (line * element).next_multiple_of(64) } else { 0 };
            Method::Long(long, is_real.then(|| Roots::new(len)))
        } else {
            let (at_once, (transform, block)) =
                ((BLOCK_BYTES / (line * element)).clamp(1, count), planner.line(line));
            needs.thread_scratch =
                block + if is_real { (at_once * line * element).next_multiple_of(64) } else { 0 };
            let twiddles =
                (0..if is_halved { line } else { 0 }).map(|k| twiddle(root_of_unity(k, len), kind));
            Method::Short(Short { line: transform, at_once, block, twiddles: twiddles.collect() })
        };
        Self { isa: planner.isa, kind, len, bins, line, scale, method, needs }
    }

    /// The size of a row of the input, and of the output.
    pub fn bytes(&self) -> [usize; 2] {
        let (reals, complexes) = (self.len * size_of::<T>(), self.bins * size_of::<Complex<T>>());
        [FftKind::Rfft, FftKind::Irfft]
            .map(|real_side| if self.kind == real_side { reals } else { complexes })
    }

    /// # Safety
    /// The arrays are separate and have `count` rows. The threads and the shared scratch are as `needs` says.
    pub unsafe fn run(
        &self,
        arrays: [*mut u8; 2],
        count: usize,
        (parallel, shared): (&dyn Parallel, *mut u8),
    ) {
        let arrays = arrays.map(Shared::<u8>::new);
        let from = |row: usize| [0, 1].map(|i| arrays[i].get().wrapping_add(row * self.bytes()[i]).cast());
        // SAFETY: tasks have separate rows, and two reals have the layout of a complex number.
        unsafe {
            match &self.method {
                Method::Short(short) => for_ranges(
                    parallel,
                    count,
                    cost_ns::<T>(count * self.line, self.len),
                    &|rows, scratch| {
                        chunks(rows, short.at_once)
                            .for_each(|rows| self.short(short, from(rows.start), rows.len(), scratch));
                    },
                ),
                Method::Long(long, roots) => {
                    (0..count).for_each(|row| {
                        self.long((long, roots.as_ref()), from(row), shared.cast(), parallel)
                    });
                }
            }
        }
    }

    unsafe fn long(
        &self,
        (long, roots): (&Long<T>, Option<&Roots>),
        [input, output]: [*mut Complex<T>; 2],
        spare: *mut Complex<T>,
        parallel: &dyn Parallel,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            match roots {
                None => long.run(
                    [input, output],
                    if self.kind == FftKind::Ifft { self.scale } else { 1.0 },
                    parallel,
                ),
                Some(roots) if self.kind == FftKind::Rfft => {
                    long.run([input, output], 1.0, parallel);
                    self.untangle_long(roots, [output; 2], 0.5, parallel);
                    let [first, last] = ends(output.read());
                    output.write(first);
                    output.add(self.line).write(last);
                }
                Some(roots) => {
                    spare.write(from_ends(input.read(), input.add(self.line).read()));
                    self.untangle_long(roots, [input, spare], 1.0, parallel);
                    long.run([spare, output], self.scale, parallel);
                }
            }
        }
    }

    /// A task reads a stretch of bins and its mirror image before it writes them, so the arrays may be the same.
    unsafe fn untangle_long(
        &self,
        roots: &Roots,
        arrays: [*mut Complex<T>; 2],
        scale: f64,
        parallel: &dyn Parallel,
    ) {
        let ([from, to], line) = (arrays.map(|array| Shared::<Complex<T>>::new(array.cast())), self.line);
        let steps: [_; BINS] = std::array::from_fn(|k| roots.get(k));
        for_ranges(parallel, (line / 2).div_ceil(BINS), 2.0 * line as f64, &|blocks, _| {
            let [mut low, mut high, mut twiddles] = [[Complex::from(T::of(0.0)); BINS]; 3];
            for bins in chunks(1 + blocks.start * BINS..1 + (line / 2).min(blocks.end * BINS), BINS) {
                let (mirrored, count) = (line + 1 - bins.end..line + 1 - bins.start, bins.len());
                let mut half = |bins: Range<usize>, own: &[_], other: &[_]| {
                    let first = roots.get(bins.start);
                    // SAFETY: these bins are this task's, and the CPU has the call's instruction set.
                    unsafe {
                        with_isa(
                            self.isa,
                            #[inline(always)]
                            |_| (0..BINS).for_each(|k| twiddles[k] = twiddle(first * steps[k], self.kind)),
                        );
                        let to = from_raw_parts_mut(to.get().add(bins.start), count);
                        self.untangle([&own[..count], &other[..count], &twiddles], to, T::of(scale));
                    }
                };
                // SAFETY: as above.
                unsafe {
                    low[..count].copy_from_slice(from_raw_parts(from.get().add(bins.start), count));
                    high[..count].copy_from_slice(from_raw_parts(from.get().add(mirrored.start), count));
                }
                half(bins, &low, &high);
                half(mirrored, &high, &low);
            }
        });
    }

    /// Transforms no more rows than fit the block.
    unsafe fn short(
        &self,
        short: &Short<T>,
        [input, output]: [*mut Complex<T>; 2],
        rows: usize,
        scratch: *mut u8,
    ) {
        let (len, bins, line, scale) = (self.len, self.bins, self.line, T::of(self.scale));
        // SAFETY: the arrays have these rows.
        unsafe {
            let from = |width: usize| from_raw_parts(input, rows * width);
            let to = |width: usize| from_raw_parts_mut(output, rows * width);
            let block = || from_raw_parts_mut(scratch.add(short.block).cast::<Complex<T>>(), rows * line);
            let own = from_raw_parts_mut(scratch.cast(), short.block / size_of::<Complex<T>>());
            match self.kind {
                FftKind::Fft | FftKind::Ifft => {
                    short.line.process_immutable_with_scratch(from(len), to(len), own);
                    if self.kind == FftKind::Ifft {
                        to(len).iter_mut().for_each(|z| *z = z.scale(scale));
                    }
                }
                FftKind::Rfft if line < len => {
                    short.line.process_immutable_with_scratch(from(line), block(), own);
                    for (z, x) in block().chunks(line).zip(to(bins).chunks_mut(bins)) {
                        [x[0], x[line]] = ends(z[0]);
                        self.untangle([&z[1..], &z[1..], &short.twiddles[1..]], &mut x[1..line], T::of(0.5));
                    }
                }
                FftKind::Irfft if line < len => {
                    for (x, z) in from(bins).chunks(bins).zip(block().chunks_mut(line)) {
                        z[0] = from_ends(x[0], x[line]).scale(scale);
                        self.untangle([&x[1..line], &x[1..line], &short.twiddles[1..]], &mut z[1..], scale);
                    }
                    short.line.process_immutable_with_scratch(block(), to(line), own);
                }
                FftKind::Rfft => {
                    let reals = from_raw_parts(input.cast::<T>(), rows * len);
                    block().iter_mut().zip(reals).for_each(|(z, &x)| *z = x.into());
                    short.line.process_with_scratch(block(), own);
                    block()
                        .chunks(len)
                        .zip(to(bins).chunks_mut(bins))
                        .for_each(|(z, x)| x.copy_from_slice(&z[..bins]));
                }
                FftKind::Irfft => {
                    for (x, z) in from(bins).chunks(bins).zip(block().chunks_mut(len)) {
                        z[0] = x[0].re.into();
                        (1..bins).for_each(|k| (z[k], z[len - k]) = (x[k], x[k].conj()));
                    }
                    short.line.process_with_scratch(block(), own);
                    let reals = from_raw_parts_mut(output.cast::<T>(), rows * len);
                    reals.iter_mut().zip(block()).for_each(|(x, z)| *x = z.re * scale);
                }
            }
        }
    }

    /// Converts between bins of a real row's spectrum and those of the row read as complex pairs. It takes the bins,
    /// their mirror images in ascending order, and their twiddles.
    fn untangle(&self, [from, mirrored, twiddles]: [&[Complex<T>]; 3], to: &mut [Complex<T>], scale: T) {
        #[inline(always)]
        fn run<T: Real>(
            from: &[Complex<T>],
            mirrored: &[Complex<T>],
            twiddles: &[Complex<T>],
            to: &mut [Complex<T>],
            scale: T,
        ) {
            for (((to, a), b), twiddle) in to.iter_mut().zip(from).zip(mirrored.iter().rev()).zip(twiddles) {
                *to = (a + b.conj() + (a - b.conj()) * twiddle).scale(scale);
            }
        }
        // SAFETY: the CPU has the call's instruction set.
        unsafe {
            with_isa(
                self.isa,
                #[inline(always)]
                |_| run(from, mirrored, twiddles, to, scale),
            );
        }
    }
}

/// The first and last bins of a real row, from the first of its pairs.
fn ends<T: Real>(z: Complex<T>) -> [Complex<T>; 2] {
    [z.re + z.im, z.re - z.im].map(Complex::from)
}

fn from_ends<T: Real>(first: Complex<T>, last: Complex<T>) -> Complex<T> {
    Complex::new(first.re + last.re, first.re - last.re)
}

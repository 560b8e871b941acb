//! Fourier transforms over several axes: the last as [`rows`], and each other as [`columns`].
//!
//! A task takes as many of the last axes together as stay in its cache. The others are a pass each.

mod columns;
mod lanewise;
mod long;
mod rows;

use crate::prepared::{Kernel, Needs, Nothing};
use crate::tasks::{Nested, Shared, for_ranges, reserve};
use crate::{Env, Fft, FftKind, Isa, Parallel};
use columns::Columns;
use phlox_shape::{Complex, ElementType, Error, Result};
use rows::Rows;
use rustfft::{FftDirection, FftNum, FftPlanner, FftPlannerScalar};
use std::sync::Arc;

/// About how many bytes of rows or columns are worked on at once.
const BLOCK_BYTES: usize = 32 << 10;
/// The most that stays in a core's cache from one pass to the next.
const CACHED_BYTES: usize = 512 << 10;

trait Real: FftNum + crate::number::Number {
    /// A cache line of them.
    type Lanes: Copy + Send + Sync + AsRef<[Self]> + AsMut<[Self]>;
    const ZEROS: Self::Lanes;
    const LANES: usize = 64 / size_of::<Self>();

    fn of(value: f64) -> Self;
}

impl Real for f32 {
    type Lanes = [Self; 16];
    const ZEROS: Self::Lanes = [0.0; 16];

    fn of(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    type Lanes = [Self; 8];
    const ZEROS: Self::Lanes = [0.0; 8];

    fn of(value: f64) -> Self {
        value
    }
}

#[inline(always)]
fn rounded<T: Real>(z: Complex<f64>) -> Complex<T> {
    Complex::new(T::of(z.re), T::of(z.im))
}

/// `exp(-2 pi i k / n)`. The angle is brought within an eighth of a turn exactly, which keeps its digits.
fn root_of_unity(k: usize, n: usize) -> Complex<f64> {
    let quarters = (4 * k + n / 2) / n;
    let (sin, cos) =
        (std::f64::consts::FRAC_PI_2 * ((4 * k) as f64 - (quarters * n) as f64) / n as f64).sin_cos();
    let (re, im) = [(cos, -sin), (-sin, -cos), (-cos, sin), (sin, cos)][quarters % 4];
    Complex::new(re, im)
}

/// A rough time for transforms of this length over so many points.
fn cost_ns<T>(points: usize, len: usize) -> f64 {
    points as f64 * ((len as f64).log2() + 2.0) * size_of::<Complex<T>>() as f64 * 0.014
}

type Line<T> = Arc<dyn rustfft::Fft<T>>;

/// Makes rustfft's one-dimensional transforms.
struct Planner<T: Real> {
    isa: Isa,
    is_inverse: bool,
    vector: FftPlanner<T>,
    scalar: FftPlannerScalar<T>,
}

impl<T: Real> Planner<T> {
    /// A transform, and the bytes of its scratch.
    fn line(&mut self, len: usize) -> (Line<T>, usize) {
        let direction = if self.is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        // The vector forms of rustfft need FMA.
        let line = match crate::has_fma(self.isa) {
            true => self.vector.plan_fft(len, direction),
            false => self.scalar.plan_fft(len, direction),
        };
        let scratch = line.get_inplace_scratch_len().max(line.get_immutable_scratch_len());
        (line, (scratch * size_of::<Complex<T>>()).next_multiple_of(64))
    }
}

/// Consecutive items that are transformed whole.
struct Transform<T: Real> {
    kind: FftKind,
    batch: usize,
    rows: Rows<T>,
    /// The other axes, from the innermost.
    columns: Vec<Columns<T>>,
    /// How many of those a task takes together with the rows.
    nested: usize,
    /// Where an inverse real transform keeps the spectrum between passes, in a task's scratch or in the shared one.
    spectrum: usize,
    needs: Needs,
}

pub(crate) fn prepare(spec: &Fft, isa: Isa) -> Result<Box<dyn Kernel>> {
    match spec.ty {
        _ if spec.lengths.is_empty() => Err(Error::invalid("a Fourier transform needs at least one axis")),
        _ if spec.batch == 0 || spec.lengths.contains(&0) => Ok(Box::new(Nothing)),
        ElementType::F32 | ElementType::C64 => Ok(Box::new(Transform::<f32>::new(spec, isa))),
        ElementType::F64 | ElementType::C128 => Ok(Box::new(Transform::<f64>::new(spec, isa))),
        ty => Err(Error::unimplemented(format!("a Fourier transform of {}", ty.name()))),
    }
}

impl<T: Real> Transform<T> {
    fn new(spec: &Fft, isa: Isa) -> Self {
        let (kind, element) = (spec.kind, size_of::<Complex<T>>());
        let (leading, len) = (&spec.lengths[..spec.lengths.len() - 1], spec.lengths[spec.lengths.len() - 1]);
        let is_inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
        let planner =
            &mut Planner { isa, is_inverse, vector: FftPlanner::new(), scalar: FftPlannerScalar::new() };
        let item_rows: usize = leading.iter().product();
        let rows = Rows::new(planner, kind, (spec.batch * item_rows, len), 1.0 / (item_rows * len) as f64);
        let (mut columns, mut size) = (Vec::new(), rows.bins);
        for &len in leading.iter().rev().filter(|&&len| len > 1) {
            columns.push(Columns::new(planner, len, size));
            size *= len;
        }
        let stays =
            |axis: &&Columns<T>| axis.slab() * element <= CACHED_BYTES && axis.slab() < spec.batch * size;
        let nested = columns.iter().take_while(stays).count();

        let mut needs = rows.needs;
        for axis in &columns {
            needs.thread_scratch = needs.thread_scratch.max(axis.scratch());
            needs.cost_ns += spec.batch as f64 * cost_ns::<T>(size, axis.len);
        }
        let spectrum = match kind {
            FftKind::Irfft if nested < columns.len() => reserve(&mut needs.shared_scratch, size * element),
            FftKind::Irfft if nested > 0 => reserve(&mut needs.thread_scratch, size * element),
            _ => 0,
        };
        Self { kind, batch: spec.batch, rows, columns, nested, spectrum, needs }
    }

    /// Transforms `count` consecutive slabs along the last axis and so many more, the outermost pass by itself.
    ///
    /// # Safety
    /// The arrays have those slabs. An inverse real transform overwrites `spectrum`, which has room for one.
    unsafe fn slabs(
        &self,
        [input, output, spectrum]: [*mut u8; 3],
        (count, axes): (usize, usize),
        env: (&dyn Parallel, *mut u8),
    ) {
        let Some(axis) = self.columns[..axes].last() else {
            // SAFETY: the caller's promise.
            return unsafe { self.rows.run([input, output], count, env) };
        };
        let (arrays, rows) = ([input, output, spectrum].map(Shared::<u8>::new), axis.slab() / self.rows.bins);
        let one = |slab: usize, spectrum: *mut u8, env: (&dyn Parallel, *mut u8)| {
            let [input, output] =
                [0, 1].map(|i| arrays[i].get().wrapping_add(slab * rows * self.rows.bytes()[i]));
            // SAFETY: slabs are separate.
            unsafe {
                if self.kind == FftKind::Irfft {
                    // Once the spectrum is a copy, the inner axes can overwrite it.
                    let copy = if axes == self.columns.len() { spectrum } else { input };
                    axis.run([input, copy], env.0);
                    self.slabs([copy, output, spectrum], (axis.len, axes - 1), env);
                } else {
                    self.slabs([input, output, spectrum], (axis.len, axes - 1), env);
                    axis.run([output; 2], env.0);
                }
            }
        };
        if axes > self.nested {
            return (0..count).for_each(|slab| one(slab, spectrum, env));
        }
        for_ranges(env.0, count, cost_ns::<T>(count * axis.slab(), axis.slab()), &|slabs, scratch| {
            let (nested, spectrum) = (Nested(Shared::new(scratch)), scratch.wrapping_add(self.spectrum));
            slabs.for_each(|slab| one(slab, spectrum, (&nested, std::ptr::null_mut())));
        });
    }
}

impl<T: Real> Kernel for Transform<T> {
    fn needs(&self) -> Needs {
        self.needs
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let arrays = [buffers[0], buffers[1], env.shared_scratch.wrapping_add(self.spectrum)];
        // SAFETY: the caller's promise.
        unsafe { self.slabs(arrays, (self.batch, self.columns.len()), (env.parallel, env.shared_scratch)) }
    }
}

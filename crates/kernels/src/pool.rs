//! Select-and-scatter, the gradient of pooling, vectorised over the trailing dimensions that it does not pool.

use crate::isa::with_isa;
use crate::number::Number;
use crate::prepared::{Kernel, Needs, Nothing};
use crate::tasks::{Shared, for_ranges};
use crate::{Env, Isa, PoolDim, Select, SelectAndScatter};
use phlox_shape::{ElementType, Error, Result};
use std::marker::PhantomData;
use std::ops::Range;
use std::slice::from_raw_parts_mut;

/// Threads share the channels of one image in multiples of this.
const CHANNELS: usize = 64;

struct Pool<T> {
    isa: Isa,
    select: Select,
    /// The products of the leading and of the trailing dimensions that are not pooled.
    images: usize,
    channels: usize,
    /// The dimensions between them, with their strides in the operand.
    dims: Vec<(PoolDim, usize)>,
    /// The elements of one image in the operand, the windows in one, and the most taps that any has.
    image: usize,
    windows: usize,
    taps: usize,
    ty: PhantomData<T>,
}

pub(crate) fn prepare(spec: &SelectAndScatter, isa: Isa) -> Result<Box<dyn Kernel>> {
    match spec.ty {
        _ if spec.dims.iter().any(|dim| dim.operand == 0) => Ok(Box::new(Nothing)),
        ElementType::F32 => Ok(Box::new(Pool::<f32>::new(spec, isa))),
        ElementType::F64 => Ok(Box::new(Pool::<f64>::new(spec, isa))),
        ty => Err(Error::unimplemented(format!("a select-and-scatter of {}", ty.name()))),
    }
}

/// The elements of the operand that window `number` covers in one dimension.
#[inline(always)]
fn covered(dim: &PoolDim, number: usize) -> Range<usize> {
    let start = (number * dim.stride) as i64 - dim.low;
    let clamp = |at: i64| at.max(0).min(dim.operand as i64) as usize;
    clamp(start)..clamp(start + dim.window as i64)
}

impl<T: Number + PartialOrd> Pool<T> {
    fn new(spec: &SelectAndScatter, isa: Isa) -> Self {
        let plain = |dim: &&PoolDim| {
            (dim.window, dim.low, dim.source) == (1, 0, dim.operand) && (dim.stride == 1 || dim.source == 1)
        };
        let size = |dims: &[PoolDim]| dims.iter().map(|dim| dim.operand).product::<usize>();
        let (rest, trailing) =
            spec.dims.split_at(spec.dims.len() - spec.dims.iter().rev().take_while(plain).count());
        let (leading, pooled) = rest.split_at(rest.iter().take_while(plain).count());
        let channels = size(trailing);
        let mut dims: Vec<_> =
            (0..pooled.len()).map(|d| (pooled[d], channels * size(&pooled[d + 1..]))).collect();
        if dims.is_empty() {
            dims.push((PoolDim { operand: 1, source: 1, window: 1, stride: 1, low: 0 }, channels));
        }
        Self {
            isa,
            select: spec.select,
            images: size(leading),
            channels,
            dims,
            image: channels * size(pooled),
            windows: pooled.iter().map(|dim| dim.source).product(),
            taps: pooled.iter().map(|dim| dim.window.min(dim.operand)).product(),
            ty: PhantomData,
        }
    }

    /// Lists where each line of taps starts, for the windows of one row, and returns the number of lines.
    fn list_lines(&self, row: usize, lines: &mut [usize]) -> usize {
        let outer = &self.dims[..self.dims.len() - 1];
        let (mut count, mut rest) = (1, row);
        lines[0] = 0;
        for (dim, stride) in outer.iter().rev() {
            let range = covered(dim, rest % dim.source);
            rest /= dim.source;
            for (copy, at) in range.clone().enumerate().rev() {
                (0..count).for_each(|i| lines[copy * count + i] = lines[i] + at * stride);
            }
            count *= range.len();
        }
        count
    }

    /// Handles some channels of one image.
    #[inline(always)]
    unsafe fn scatter(
        &self,
        arrays: [*mut T; 3],
        channels: Range<usize>,
        lines: &mut [usize],
        keeps: impl Fn(T, T) -> bool + Copy,
    ) {
        let [operand, mut source, output] = arrays;
        let (last, step) = self.dims[self.dims.len() - 1];
        for row in 0..self.windows / last.source.max(1) {
            let count = self.list_lines(row, lines);
            for number in 0..last.source {
                let window = Window {
                    operand,
                    source,
                    output,
                    lines: &lines[..count],
                    along: covered(&last, number),
                    step,
                };
                if count > 0 && !window.along.is_empty() {
                    // SAFETY: the window's taps are inside the image.
                    unsafe {
                        let done = window.scatter::<16>(channels.clone(), keeps);
                        let done = window.scatter::<4>(done..channels.end, keeps);
                        window.scatter::<1>(done..channels.end, keeps);
                    }
                }
                source = source.wrapping_add(self.channels);
            }
        }
    }
}

struct Window<'a, T> {
    operand: *const T,
    source: *const T,
    output: *mut T,
    lines: &'a [usize],
    /// The taps of each line, and the distance between them.
    along: Range<usize>,
    step: usize,
}

impl<T: Number> Window<'_, T> {
    /// Handles `N` channels at a time, and returns the first of those left over.
    #[inline(always)]
    unsafe fn scatter<const N: usize>(
        &self,
        mut channels: Range<usize>,
        keeps: impl Fn(T, T) -> bool,
    ) -> usize {
        while channels.len() >= N {
            // SAFETY: every tap has these channels.
            unsafe {
                let read = |from: *const T, at: usize| from.add(at + channels.start).cast::<[T; N]>().read();
                let mut kept = read(self.operand, self.lines[0] + self.along.start * self.step);
                let (mut chosen, mut tap) = ([0u32; N], 0);
                for line in self.lines {
                    for at in self.along.clone() {
                        let next = read(self.operand, line + at * self.step);
                        for i in 0..N {
                            let keep = keeps(kept[i], next[i]);
                            kept[i] = std::hint::select_unpredictable(keep, kept[i], next[i]);
                            chosen[i] = std::hint::select_unpredictable(keep, chosen[i], tap);
                        }
                        tap += 1;
                    }
                }
                let (source, mut tap) = (read(self.source, 0), 0);
                for line in self.lines {
                    for at in self.along.clone().map(|at| line + at * self.step) {
                        let mut sums = read(self.output, at);
                        for i in 0..N {
                            sums[i] = std::hint::select_unpredictable(
                                chosen[i] == tap,
                                sums[i].plus(source[i]),
                                sums[i],
                            );
                        }
                        self.output.add(at + channels.start).cast::<[T; N]>().write(sums);
                        tap += 1;
                    }
                }
            }
            channels.start += N;
        }
        channels.start
    }
}

impl<T: Number + PartialOrd> Kernel for Pool<T> {
    fn needs(&self) -> Needs {
        let visits =
            (self.images * self.windows * self.channels.div_ceil(16)) as f64 * (self.taps + 2) as f64;
        let lines: usize = self.dims[..self.dims.len() - 1]
            .iter()
            .map(|(dim, _)| dim.window.clamp(1, dim.operand))
            .product();
        Needs {
            shared_scratch: 0,
            thread_scratch: lines * size_of::<usize>(),
            cost_ns: 2.0 * visits + 0.1 * (self.images * self.image) as f64,
        }
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let [operand, source, output] = [0, 1, 3].map(|i| Shared::<T>::new(buffers[i]));
        // SAFETY: the third buffer is a scalar.
        let (initial, needs) = (unsafe { buffers[2].cast::<T>().read() }, self.needs());
        let width =
            self.channels.div_ceil(env.parallel.threads().div_ceil(self.images)).next_multiple_of(CHANNELS);
        let across = self.channels.div_ceil(width);
        for_ranges(env.parallel, self.images * across, needs.cost_ns, &|tasks, scratch| {
            for task in tasks {
                let (image, channel) = (task / across, task % across * width);
                let channels = channel..self.channels.min(channel + width);
                // SAFETY: tasks have separate images or channels, and the scratch holds the lines of a window.
                unsafe {
                    let output = output.get().add(image * self.image);
                    let arrays = [
                        operand.get().add(image * self.image),
                        source.get().add(image * self.windows * self.channels),
                        output,
                    ];
                    let lines = from_raw_parts_mut(scratch.cast(), needs.thread_scratch / size_of::<usize>());
                    with_isa(
                        self.isa,
                        #[inline(always)]
                        |_| {
                            let (step, len) = if across == 1 {
                                (self.image, self.image)
                            } else {
                                (self.channels, channels.len())
                            };
                            (channel..self.image)
                                .step_by(step)
                                .for_each(|at| from_raw_parts_mut(output.add(at), len).fill(initial));
                            match self.select {
                                Select::Ge => {
                                    self.scatter(arrays, channels, lines, |kept, next| kept >= next)
                                }
                                Select::Gt => self.scatter(arrays, channels, lines, |kept, next| kept > next),
                                Select::Le => {
                                    self.scatter(arrays, channels, lines, |kept, next| kept <= next)
                                }
                                Select::Lt => self.scatter(arrays, channels, lines, |kept, next| kept < next),
                            }
                        },
                    );
                }
            }
        });
    }
}

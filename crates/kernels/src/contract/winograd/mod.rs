//! A 3 by 3 convolution by Winograd's method, with 16 multiplications for each 2 by 2 tile of outputs in place of 36.
//!
//! The weights are transformed into 16 matrices. A task takes some tiles and some output features, and for each of the
//! four rows of a transformed tile makes four products. Only `depth` affects the order of a sum.

mod task;
mod transform;

use super::Arrays;
use super::tile::{Panels, Tiles};
use crate::isa::with_isa;
use crate::prepared::Needs;
use crate::tasks::{Shared, for_ranges, part, reserve, useful_threads};
use crate::{Conv, ConvDim, Env, GemmTypes, Isa, Machine, Packing};
use phlox_shape::ElementType::F32;
use task::Task;
use transform::BLOCK;

/// With fewer tiles, the transformed weights cost more to make and read than they save.
const FEWEST_TILES: usize = 40;
/// With fewer pairs of an input and an output feature, the transforms of the tiles do.
const FEWEST_PAIRS: usize = 1024;
/// With more input features, a sum would be added in too many parts to keep its digits.
const MOST_INPUTS: usize = 8192;
/// The most tiles, input features and output features that a task works on at once. They share the level-2 cache.
const TILES: usize = 60;
const DEPTH: usize = 128;
const COLUMNS: usize = 128;
/// Keeps the four matrices of a row out of each other's cache sets.
const STAGGER: usize = 320;

pub(super) struct Winograd {
    isa: Isa,
    tiles: Tiles,
    conv: Conv,
    /// The slower and the faster spatial dimension of the output.
    dims: [ConvDim; 2],
    /// The tiles along each, and in all.
    grid: [usize; 2],
    count: usize,
    /// The most tiles in a task, and input features in a product.
    height: usize,
    depth: usize,
    packing: Packing,
    /// Where each of a row's four matrices of inputs is in a task's scratch, each of its products, and a spare pixel.
    inputs: [usize; 4],
    products: [usize; 4],
    spare: usize,
    pub needs: Needs,
}

impl Winograd {
    pub fn new(conv: &Conv, machine: Machine) -> Option<Self> {
        let (Machine { isa, l2, .. }, product_ns) = (machine, machine.rates().multiply_add_ns);
        let mut dims: [ConvDim; 2] = conv.spatial.clone().try_into().ok()?;
        dims.sort_by_key(|dim| std::cmp::Reverse(dim.output.stride));
        let (inputs, outputs) = (conv.input_feature.size, conv.output_feature.size);
        let grid = dims.each_ref().map(|dim| dim.output.size.div_ceil(2));
        let count = conv.output_batch.size.checked_mul(grid[0].checked_mul(grid[1])?)?;
        let is_plain = |dim: &ConvDim| {
            (dim.kernel.size, dim.stride, dim.window_dilation, dim.base_dilation) == (3, 1, 1, 1)
                // A tile that hangs over the edge is partly wasted.
                && dim.output.size >= 4
                && dim.low.unsigned_abs() <= 2
        };
        let suits = !conv.direct
            && conv.types == GemmTypes::uniform(F32)
            && (conv.feature_groups, conv.batch_groups) == (1, 1)
            && (conv.input_feature.stride, conv.output_feature.stride) == (1, 1)
            && dims.iter().all(is_plain)
            && inputs.min(outputs) >= BLOCK
            && inputs.max(outputs) <= MOST_INPUTS
            && inputs * outputs >= FEWEST_PAIRS
            && count >= FEWEST_TILES;
        suits.then_some(())?;

        let tiles = Tiles::of(F32, isa);
        // A tile has four rows of inputs and four of products, and the weights take as much again.
        let height = TILES.min(l2 / (32 * (DEPTH + COLUMNS)));
        let depth = inputs.div_ceil(inputs.div_ceil(DEPTH));
        let (width, mut size) = (outputs.next_multiple_of(tiles.width().max(BLOCK)), 0);
        let kernel = [conv.kernel_input, conv.kernel_output, dims[0].kernel, dims[1].kernel];
        // No product's form starts with a negative number.
        let form = [-1, tiles.width() as isize, dims[0].reversed.into(), dims[1].reversed.into()];
        let form = form.into_iter().chain(kernel.iter().flat_map(|dim| [dim.size as isize, dim.stride]));
        let packing = Packing { bytes: 16 * inputs * width * 4, form: form.collect() };
        let mut matrices =
            |columns: usize| [(); 4].map(|()| reserve(&mut size, height * columns * 4 + STAGGER));
        let areas = (matrices(depth.next_multiple_of(BLOCK)), matrices(width.min(COLUMNS)));
        let spare = reserve(&mut size, COLUMNS * 4);
        let each = (16 * inputs * width) as f64 * product_ns / tiles.lanes as f64 + (inputs + outputs) as f64;
        Some(Self {
            isa,
            tiles,
            conv: conv.clone(),
            dims,
            grid,
            count,
            height,
            depth,
            inputs: areas.0,
            products: areas.1,
            spare,
            needs: Needs {
                shared_scratch: packing.bytes,
                thread_scratch: size,
                cost_ns: count as f64 * each,
            },
            packing,
        })
    }

    /// One of the 16 matrices of the transformed weights, from an input feature and the first output feature of a panel.
    fn panels(&self, weights: *const u8, matrix: usize, input: usize, n: &std::ops::Range<usize>) -> Panels {
        let (row, width) = (self.tiles.width() * 4, self.tiles.width());
        let panel_step = self.conv.input_feature.size * row;
        let offset = matrix * (self.packing.bytes / 16) + n.start / width * panel_step + input * row;
        Panels { first: weights.wrapping_add(offset), row_step: row as isize, panel_step, columns: n.len() }
    }

    /// Transforms a block of output features of one input feature.
    #[inline(always)]
    unsafe fn transform_weights(&self, from: *const f32, to: *mut u8, input: usize, output: usize) {
        let (Conv { kernel_input, kernel_output, .. }, width) = (&self.conv, self.tiles.width());
        let count = BLOCK.min(kernel_output.size - output);
        let tap =
            |dim: &ConvDim, tap: usize| dim.kernel.stride * if dim.reversed { 2 - tap } else { tap } as isize;
        let first = from
            .wrapping_offset(input as isize * kernel_input.stride + output as isize * kernel_output.stride);
        let mut taps = [[[0.0; BLOCK]; 3]; 3];
        // SAFETY: these are `count` of the kernel's elements, and the copy's columns are padded to whole blocks.
        unsafe {
            for (i, block) in taps.as_flattened_mut().iter_mut().enumerate() {
                let from = first.offset(tap(&self.dims[0], i / 3) + tap(&self.dims[1], i % 3));
                if count == BLOCK && kernel_output.stride == 1 {
                    *block = from.cast::<[f32; BLOCK]>().read();
                } else {
                    (0..count).for_each(|n| block[n] = from.offset(n as isize * kernel_output.stride).read());
                }
            }
            let matrices = transform::weights(taps);
            // No panel is narrower than half a block.
            for half in [0, BLOCK / 2] {
                let row = self.panels(to, 0, input, &(output + half..output + BLOCK)).first.cast_mut();
                let mut to = row.cast::<f32>().add((output + half) % width);
                for block in matrices.as_flattened() {
                    to.copy_from_nonoverlapping(block[half..].as_ptr(), BLOCK / 2);
                    to = to.wrapping_byte_add(self.packing.bytes / 16);
                }
            }
        }
    }

    pub unsafe fn run(&self, arrays: &Arrays, env: &Env) {
        let (inputs, outputs) = (self.conv.input_feature.size, self.conv.output_feature.size);
        let mut transform = |to: *mut u8| {
            let (to, cost_ns) = (Shared::<u8>::new(to), 0.1 * self.packing.bytes as f64);
            for_ranges(env.parallel, inputs.div_ceil(BLOCK), cost_ns, &|bands, _| {
                // SAFETY: the CPU has the product's instructions, and each task has its own input features.
                unsafe {
                    with_isa(
                        self.isa,
                        #[inline(always)]
                        |_| {
                            for band in bands {
                                for output in (0..outputs).step_by(BLOCK) {
                                    for input in band * BLOCK..inputs.min((band + 1) * BLOCK) {
                                        self.transform_weights(
                                            arrays.b.get().cast(),
                                            to.get(),
                                            input,
                                            output,
                                        );
                                    }
                                }
                            }
                        },
                    )
                }
            });
        };
        // SAFETY: the caller's promise, and either copy holds all the weights.
        let mut multiply =
            |weights: *const u8| unsafe { self.multiply(arrays, &Shared::new(weights.cast_mut()), env) };
        let operand = (arrays.b.get().cast_const(), &self.packing);
        if !env.keeper.is_some_and(|keeper| keeper.with_packed(operand, &mut transform, &mut multiply)) {
            transform(env.shared_scratch);
            multiply(env.shared_scratch);
        }
    }

    /// The parts that the tiles and the output features are cut into.
    fn parts(&self, threads: usize) -> (usize, usize) {
        let (outputs, width) = (self.conv.output_feature.size, self.tiles.width());
        let (height, panels) = (self.tiles.height(outputs), outputs.div_ceil(width));
        let (strips, least) = (self.count.div_ceil(height), outputs.div_ceil(COLUMNS));
        let fewest = strips.div_ceil(self.height / height);
        // A task fetches its weights as if it had more tiles, and transforms its tiles as if it had more features.
        let time = |&(down, across): &(usize, usize)| {
            let task =
                (strips.div_ceil(down) * height + 4) * (panels.div_ceil(across) * width + self.tiles.lanes);
            (down * across).div_ceil(threads) * task
        };
        let acrosses = [least, 2 * least, 4 * least, 8 * least].map(|across| across.min(panels));
        let grids = acrosses.iter().flat_map(|&across| {
            let filling = (fewest * across).next_multiple_of(threads) / across;
            [fewest, filling.clamp(fewest, strips)].map(|down| (down, across))
        });
        grids.min_by_key(time).unwrap_or((fewest, least))
    }

    unsafe fn multiply(&self, arrays: &Arrays, weights: &Shared<u8>, env: &Env) {
        let (outputs, width) = (self.conv.output_feature.size, self.tiles.width());
        let threads = useful_threads(env.parallel, self.needs.cost_ns);
        let (down, across) = self.parts(threads);
        let tasks = down * across;
        let bundles = tasks.min(if threads < env.parallel.threads() { threads } else { 16 * threads });
        env.parallel.run(bundles, &|bundle, scratch| {
            for number in part(tasks, 1, bundles, bundle) {
                let task = Task {
                    product: self,
                    input: arrays.a.get().cast(),
                    weights: weights.get(),
                    output: arrays.c.get().cast(),
                    tiles: part(self.count, self.tiles.height(outputs), down, number % down),
                    n: part(outputs, width, across, number / down),
                    scratch,
                };
                // SAFETY: tasks have separate parts of the output, each within the product's limits.
                unsafe { task.run() }
            }
        });
    }
}

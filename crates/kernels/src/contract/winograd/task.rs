//! One task of a convolution by Winograd's method.

use super::transform::{self, BLOCK, INPUT_ROWS, OUTPUT_SIGNS};
use super::{DEPTH, TILES, Winograd};
use crate::contract::ahead::{Lines, UpcomingPanels};
use crate::contract::task::strip_rows;
use crate::contract::tile::{MAX_ROWS, Segment, Strip};
use crate::isa::with_isa;
use crate::tasks::part;
use smallvec::SmallVec;
use std::array::from_fn;
use std::cell::Cell;
use std::ops::Range;

/// The features of a pixel in the padding.
static ZEROS: [f32; DEPTH] = [0.0; DEPTH];

/// A tile's image, and the row and column of its first output.
type Place = [usize; 3];

pub(super) struct Task<'a> {
    pub plan: &'a Winograd,
    pub input: *const f32,
    pub weights: *const u8,
    pub output: *mut f32,
    pub tiles: Range<usize>,
    /// The output features.
    pub n: Range<usize>,
    pub scratch: *mut u8,
}

impl Task<'_> {
    /// # Safety
    /// The ranges must be within the plan's limits, and their part of the output be this task's alone.
    pub unsafe fn run(&self) {
        let (plan, [down, across]) = (self.plan, self.plan.grid);
        let place = |tile: usize| [tile / across / down, tile / across % down * 2, tile % across * 2];
        let places = SmallVec::<[Place; TILES.next_power_of_two()]>::from_iter(self.tiles.clone().map(place));
        let inputs = plan.conv.input_feature.size;
        let blocks = inputs.div_ceil(plan.depth);
        // What each call of the microkernels multiplies by, in turn: a matrix and its rows.
        let turn = |turn: usize| {
            (turn / (4 * blocks) % 4 * 4 + turn % 4, part(inputs, 1, blocks, turn / 4 % blocks))
        };
        for (row, block) in (0..4).flat_map(|row| (0..blocks).map(move |block| (row, block))) {
            let first = 4 * (row * blocks + block);
            // SAFETY: the caller's promise.
            unsafe {
                with_isa(
                    plan.isa,
                    #[inline(always)]
                    |_| self.transform_inputs(&places, row, turn(first).1),
                );
                (first..first + 4).for_each(|number| self.multiply(turn(number), turn(number + 1)));
                if block + 1 == blocks {
                    with_isa(
                        plan.isa,
                        #[inline(always)]
                        |_| self.transform_outputs(&places, row),
                    );
                }
            }
        }
    }

    /// The bytes between tiles in the matrices of inputs and of products.
    fn steps(&self) -> [usize; 2] {
        [self.plan.depth.next_multiple_of(BLOCK), self.n.len().next_multiple_of(BLOCK)].map(|len| 4 * len)
    }

    #[inline(always)]
    unsafe fn transform_inputs(&self, places: &[Place], row: usize, k: Range<usize>) {
        let (Winograd { conv, dims, inputs, .. }, (first, second, sign)) = (self.plan, INPUT_ROWS[row]);
        let offset = |dim: usize, at: usize| {
            let at =
                at.checked_add_signed(-dims[dim].low as isize).filter(|&at| at < dims[dim].input.size)?;
            Some(at as isize * dims[dim].input.stride)
        };
        for (tile, &[image, y, x]) in places.iter().enumerate() {
            let origin =
                self.input.wrapping_offset(image as isize * conv.input_batch.stride).wrapping_add(k.start);
            let mut pixels = [[ZEROS.as_ptr(); 4]; 2];
            for (pixels, y) in pixels.iter_mut().zip([y + first, y + second]) {
                for (j, pixel) in pixels.iter_mut().enumerate() {
                    if let (Some(y), Some(x)) = (offset(0, y), offset(1, x + j)) {
                        *pixel = origin.wrapping_offset(y + x);
                    }
                }
            }
            let to = from_fn(|j| self.scratch.wrapping_add(inputs[j] + tile * self.steps()[0]).cast());
            // SAFETY: each pixel is in the input or the zeros, and the plan reserved a row for each tile.
            unsafe { transform::inputs(pixels, sign, to, k.len()) };
        }
    }

    /// Multiplies the tiles by rows `k` of a matrix of weights, while those of the next turn are fetched.
    unsafe fn multiply(&self, (matrix, k): (usize, Range<usize>), next: (usize, Range<usize>)) {
        let (plan, count, [a_step, c_step]) = (self.plan, self.tiles.len(), self.steps());
        let (panels, height) =
            (plan.panels(self.weights, matrix, k.start, &self.n), plan.tiles.height(self.n.len()));
        let (later, mut listed) = (plan.panels(self.weights, next.0, next.1.start, &self.n), Lines::new());
        let mut upcoming =
            UpcomingPanels::new(later, next.1.len(), plan.tiles.width(), count.div_ceil(height));
        let (segments, mut tile) = (&[Segment { offset: 0, b_row: 0, words: k.len() }], 0);
        while tile < count {
            let rows = strip_rows(count - tile, height);
            let row = |area: &[usize; 4], step: usize, r: usize| {
                self.scratch.wrapping_add(area[matrix % 4] + (tile + r.min(rows - 1)) * step)
            };
            let a: [_; MAX_ROWS] = from_fn(|r| row(&plan.inputs, a_step, r).cast_const());
            let c: [_; MAX_ROWS] = from_fn(|r| row(&plan.products, c_step, r));
            listed.add_panels(&mut upcoming);
            let (accumulate, ahead) = (k.start > 0, Cell::new(listed.take()));
            let strip = Strip { a: &a, a_step: 4, segments, rows, accumulate, ahead, ..Strip::row(&c) };
            // SAFETY: the rows are in the plan's areas, and the panels in the weights.
            unsafe { plan.tiles.multiply(&strip, panels) };
            tile += rows;
        }
    }

    /// The offset of this task's first feature in a pixel of the output.
    #[inline(always)]
    fn pixel(&self, [image, y, x]: Place) -> Option<usize> {
        let (batch, [rows, columns]) = (self.plan.conv.output_batch, &self.plan.dims);
        let offset =
            [(image, batch), (y, rows.output), (x, columns.output)].map(|(at, dim)| at * dim.stride as usize);
        (y < rows.output.size && x < columns.output.size).then(|| offset.iter().sum::<usize>() + self.n.start)
    }

    #[inline(always)]
    unsafe fn transform_outputs(&self, places: &[Place], row: usize) {
        let spare = self.scratch.wrapping_add(self.plan.spare).cast();
        for (tile, &[image, y, x]) in places.iter().enumerate() {
            let products =
                |j: usize| self.scratch.wrapping_add(self.plan.products[j] + tile * self.steps()[1]);
            let from = from_fn(|j| products(j).cast_const().cast());
            for (i, sign) in OUTPUT_SIGNS[row].into_iter().enumerate().filter(|(_, sign)| *sign != 0.0) {
                let pixel =
                    |x| self.pixel([image, y + i, x]).map_or(spare, |at| self.output.wrapping_add(at));
                let to = [pixel(x), pixel(x + 1)];
                // SAFETY: each pixel is this task's, or the spare one.
                unsafe {
                    if i == row {
                        transform::outputs::<true>(from, sign, to, self.n.len())
                    } else {
                        transform::outputs::<false>(from, sign, to, self.n.len())
                    }
                }
            }
        }
    }
}

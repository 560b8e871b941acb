//! One task of a convolution by Winograd's method.

use super::transform::{self, BLOCK, INPUT_ROWS, OUTPUT_SIGNS};
use super::{DEPTH, TILES, Winograd};
use crate::ConvDim;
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

/// A tile, with the offsets of its first input and output if all the others are within their images too.
struct Tile {
    place: Place,
    input: Option<isize>,
    output: Option<usize>,
}

pub(super) struct Task<'a> {
    pub product: &'a Winograd,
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
    /// The ranges must be within the product's limits, and their part of the output be this task's alone.
    pub unsafe fn run(&self) {
        let (product, [down, across]) = (self.product, self.product.grid);
        let first = self.tiles.start;
        let mut place = [first / across / down, first / across % down * 2, first % across * 2];
        let mut places = SmallVec::<[Tile; TILES.next_power_of_two()]>::new();
        for _ in self.tiles.clone() {
            let [image, y, x] = place;
            let (input, output) = (self.source([image, y + 3, x + 3]), self.pixel([image, y + 1, x + 1]));
            places.push(Tile {
                place,
                input: input.and(self.source(place)),
                output: output.and(self.pixel(place)),
            });
            place = match (x + 2 < 2 * across, y + 2 < 2 * down) {
                (true, _) => [image, y, x + 2],
                (false, true) => [image, y + 2, 0],
                (false, false) => [image + 1, 0, 0],
            };
        }
        let inputs = product.conv.input_feature.size;
        let blocks = inputs.div_ceil(product.depth);
        // What each call of the microkernels multiplies by, in turn: a matrix and its rows.
        let turn = |turn: usize| {
            (turn / (4 * blocks) % 4 * 4 + turn % 4, part(inputs, 1, blocks, turn / 4 % blocks))
        };
        for (row, block) in (0..4).flat_map(|row| (0..blocks).map(move |block| (row, block))) {
            let first = 4 * (row * blocks + block);
            // SAFETY: the caller's promise.
            unsafe {
                with_isa(
                    product.isa,
                    #[inline(always)]
                    |_| self.transform_inputs(&places, row, turn(first).1),
                );
                (first..first + 4).for_each(|number| self.multiply(turn(number), turn(number + 1)));
                if block + 1 == blocks {
                    with_isa(
                        product.isa,
                        #[inline(always)]
                        |_| self.transform_outputs(&places, row),
                    );
                }
            }
        }
    }

    /// The bytes between tiles in the matrices of inputs and of products.
    fn steps(&self) -> [usize; 2] {
        [self.product.depth.next_multiple_of(BLOCK), self.n.len().next_multiple_of(BLOCK)].map(|len| 4 * len)
    }

    /// The offset of a pixel of the padded input, unless it is padding.
    #[inline(always)]
    fn source(&self, [image, y, x]: Place) -> Option<isize> {
        let offset = |dim: &ConvDim, at: usize| {
            let at = at.checked_add_signed(-dim.low as isize).filter(|&at| at < dim.input.size)?;
            Some(at as isize * dim.input.stride)
        };
        let Winograd { conv, dims, .. } = self.product;
        Some(image as isize * conv.input_batch.stride + offset(&dims[0], y)? + offset(&dims[1], x)?)
    }

    #[inline(always)]
    unsafe fn transform_inputs(&self, places: &[Tile], row: usize, k: Range<usize>) {
        let (Winograd { dims, inputs, .. }, (first, second, sign)) = (self.product, INPUT_ROWS[row]);
        let (origin, rows) = (self.input.wrapping_add(k.start), [first, second]);
        let near: [[isize; 4]; 2] =
            rows.map(|i| from_fn(|j| i as isize * dims[0].input.stride + j as isize * dims[1].input.stride));
        for (tile, &Tile { place: [image, y, x], input, .. }) in places.iter().enumerate() {
            let mut pixels = [[ZEROS.as_ptr(); 4]; 2];
            if let Some(corner) = input {
                (0..8)
                    .for_each(|n| pixels[n / 4][n % 4] = origin.wrapping_offset(corner + near[n / 4][n % 4]));
            } else {
                for (i, j) in (0..8).map(|n| (n / 4, n % 4)) {
                    let at = self.source([image, y + rows[i], x + j]);
                    pixels[i][j] = at.map_or(ZEROS.as_ptr(), |at| origin.wrapping_offset(at));
                }
            }
            let to = from_fn(|j| self.scratch.wrapping_add(inputs[j] + tile * self.steps()[0]).cast());
            // SAFETY: each pixel is in the input or the zeros, and the product reserved a row for each tile.
            unsafe { transform::inputs(pixels, sign, to, k.len()) };
        }
    }

    /// Multiplies the tiles by rows `k` of a matrix of weights, while those of the next turn are fetched.
    unsafe fn multiply(&self, (matrix, k): (usize, Range<usize>), next: (usize, Range<usize>)) {
        let (product, count, [a_step, c_step]) = (self.product, self.tiles.len(), self.steps());
        let (panels, height) =
            (product.panels(self.weights, matrix, k.start, &self.n), product.tiles.height(self.n.len()));
        let (later, mut listed) = (product.panels(self.weights, next.0, next.1.start, &self.n), Lines::new());
        let mut upcoming =
            UpcomingPanels::new(later, next.1.len(), product.tiles.width(), count.div_ceil(height));
        let (segments, mut tile) = (&[Segment { offset: 0, b_row: 0, words: k.len() }], 0);
        while tile < count {
            let rows = strip_rows(count - tile, height);
            let row = |area: &[usize; 4], step: usize, r: usize| {
                self.scratch.wrapping_add(area[matrix % 4] + (tile + r.min(rows - 1)) * step)
            };
            let a: [_; MAX_ROWS] = from_fn(|r| row(&product.inputs, a_step, r).cast_const());
            let c: [_; MAX_ROWS] = from_fn(|r| row(&product.products, c_step, r));
            listed.add_panels(&mut upcoming);
            let (accumulate, ahead) = (k.start > 0, Cell::new(listed.take()));
            let strip = Strip { a: &a, a_step: 4, segments, rows, accumulate, ahead, ..Strip::row(&c) };
            // SAFETY: the rows are in the product's areas, and the panels in the weights.
            unsafe { product.tiles.multiply(&strip, panels) };
            tile += rows;
        }
    }

    /// The offset of this task's first feature in a pixel of the output.
    #[inline(always)]
    fn pixel(&self, [image, y, x]: Place) -> Option<usize> {
        let (batch, [rows, columns]) = (self.product.conv.output_batch, &self.product.dims);
        let offset =
            [(image, batch), (y, rows.output), (x, columns.output)].map(|(at, dim)| at * dim.stride as usize);
        (y < rows.output.size && x < columns.output.size).then(|| offset.iter().sum::<usize>() + self.n.start)
    }

    #[inline(always)]
    unsafe fn transform_outputs(&self, places: &[Tile], row: usize) {
        let spare = self.scratch.wrapping_add(self.product.spare).cast();
        let [down, across] = self.product.dims.each_ref().map(|dim| dim.output.stride as usize);
        for (tile, &Tile { place: [image, y, x], output, .. }) in places.iter().enumerate() {
            let products =
                |j: usize| self.scratch.wrapping_add(self.product.products[j] + tile * self.steps()[1]);
            let from = from_fn(|j| products(j).cast_const().cast());
            for (i, sign) in OUTPUT_SIGNS[row].into_iter().enumerate().filter(|(_, sign)| *sign != 0.0) {
                let pixel =
                    |x| self.pixel([image, y + i, x]).map_or(spare, |at| self.output.wrapping_add(at));
                let to = match output.map(|corner| self.output.wrapping_add(corner + i * down)) {
                    Some(first) => [first, first.wrapping_add(across)],
                    None => [pixel(x), pixel(x + 1)],
                };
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

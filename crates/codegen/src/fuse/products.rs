//! Cuts matrix products into blocks of rows, so that they can be stages of a pipeline. Attention's scores,
//! for one, then never leave the cache between the product that makes them and the one that uses them.

use phlox_kernels::{Gemm, GemmAxis};
use std::cmp::Reverse;

/// A smaller array is in the second-level caches whatever the order.
const LARGE: usize = 2 << 20;
/// The size of a block: the best, and the limits.
const BLOCK_BYTES: usize = 256 << 10;
const BLOCK_LIMITS: std::ops::RangeInclusive<usize> = 16 << 10..=1 << 20;
/// The fewest blocks that leave threads enough to share.
const FEWEST_BLOCKS: usize = 16;
/// The fewest rows or columns that a product is cut down to.
const SHORTEST_SIDE: usize = 32;

/// One of a product's arrays, `a`, `b` or `c` by number, and how many elements it has.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub gemm: &'a Gemm,
    pub array: usize,
    pub elements: usize,
}

/// The product of one block, and the axes that lead from block to block, innermost first.
#[derive(Clone, Debug)]
pub(crate) struct Blocks {
    pub block: Gemm,
    pub outer: Vec<GemmAxis>,
}

fn count(axes: &[GemmAxis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

impl Side<'_> {
    /// The product in parts, each of which touches only its own one of `blocks` equal stretches of the array.
    pub fn cut(self, blocks: usize) -> Option<Blocks> {
        let (mut block, mut outer, length) = (self.gemm.clone(), Vec::new(), self.elements / blocks);
        let stride = |axis: &GemmAxis| [axis.a, axis.b, axis.c][self.array].unsigned_abs();
        let mut last = [block.a_offset, block.b_offset, 0][self.array];
        for axis in [&mut block.batch, &mut block.m, &mut block.n].into_iter().flatten() {
            if axis.size > 1 && stride(axis) * axis.size > length {
                let kept = (length / stride(axis)).max(1);
                axis.size.is_multiple_of(kept).then_some(())?;
                let [a, b, c] = [axis.a, axis.b, axis.c].map(|stride| stride * kept as isize);
                outer.push(GemmAxis { size: axis.size / kept, a, b, c });
                axis.size = kept;
            }
            last += (axis.size - 1) * stride(axis);
        }
        last += block.k.iter().map(|axis| (axis.size - 1) * stride(axis)).sum::<usize>();
        outer.sort_by_key(stride);
        let end = outer.iter().try_fold(length, |at, axis| (stride(axis) == at).then(|| at * axis.size))?;
        (last < length && end == self.elements && count(&outer) == blocks).then_some(Blocks { block, outer })
    }

    /// Whether the product can be cut so, and packing its other operands for each block costs little.
    pub fn suits(self, blocks: usize) -> bool {
        self.cut(blocks).is_some_and(|Blocks { block, .. }| {
            let [m, n, k] = [&block.m, &block.n, &block.k].map(|axes| count(axes));
            let sizes = [m * k, k * n, m * n];
            m >= SHORTEST_SIDE.min(count(&self.gemm.m))
                && n >= SHORTEST_SIDE.min(count(&self.gemm.n))
                && sizes.iter().all(|&size| size <= 2 * sizes[self.array])
        })
    }
}

/// The best divisor of `rows` that `suits`, as the number of blocks of an array of this many bytes.
pub(super) fn choose_blocks(rows: usize, bytes: usize, suits: impl Fn(usize) -> bool) -> Option<usize> {
    let least = FEWEST_BLOCKS.max(bytes.div_ceil(*BLOCK_LIMITS.end()));
    let divisors =
        (1..=rows.isqrt().min(1 << 16)).filter(|&d| rows.is_multiple_of(d)).flat_map(|d| [d, rows / d]);
    divisors
        .filter(|&blocks| bytes >= LARGE && blocks >= least && BLOCK_LIMITS.contains(&(bytes / blocks)))
        .filter(|&blocks| suits(blocks))
        .min_by_key(|&blocks| ((bytes / blocks).max(BLOCK_BYTES), Reverse(bytes / blocks)))
}

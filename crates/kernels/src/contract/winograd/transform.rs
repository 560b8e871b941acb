//! The three linear maps of Winograd's F(2x2, 3x3), on the features of a few pixels.
//!
//! In one dimension, the inputs `d0..d3` become `d0 - d2, d1 + d2, d2 - d1, d1 - d3`, and the taps `g0..g2` become
//! `g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2`. Their four products give `m0 + m1 + m2` and `m1 - m2 - m3`. So each
//! output is made from the inputs of its own window alone, and an infinity or a NaN reaches no other.

use crate::isa::trip_by_trip;
use std::array::from_fn;

/// The features that are transformed at once. No run is shorter.
pub(super) const BLOCK: usize = 16;

/// For each row of a transformed tile, the two rows of inputs that make it, and the sign of the second.
pub(super) const INPUT_ROWS: [(usize, usize, f32); 4] =
    [(0, 2, -1.0), (1, 2, 1.0), (2, 1, -1.0), (1, 3, -1.0)];
/// For each row of a tile's products, its sign in the two rows of outputs.
pub(super) const OUTPUT_SIGNS: [[f32; 2]; 4] = [[1.0, 0.0], [1.0, 1.0], [1.0, -1.0], [0.0, -1.0]];

type Block = [f32; BLOCK];

#[inline(always)]
fn zip<const N: usize>(mut a: [f32; N], b: [f32; N], f: impl Fn(f32, f32) -> f32) -> [f32; N] {
    for i in 0..N {
        a[i] = f(a[i], b[i]);
    }
    a
}

#[inline(always)]
fn spread([first, middle, last]: [Block; 3]) -> [Block; 4] {
    let ends = zip(first, last, |a, b| a + b);
    [first, zip(ends, middle, |a, b| 0.5 * (a + b)), zip(ends, middle, |a, b| 0.5 * (a - b)), last]
}

/// The 16 forms of a block of 3 by 3 weights, row by row.
#[inline(always)]
pub(super) fn weights(taps: [[Block; 3]; 3]) -> [[Block; 4]; 4] {
    let [top, middle, bottom] = [spread(taps[0]), spread(taps[1]), spread(taps[2])];
    let columns: [[Block; 4]; 4] = from_fn(
        #[inline(always)]
        |j| spread([top[j], middle[j], bottom[j]]),
    );
    from_fn(|i| from_fn(|j| columns[j][i]))
}

/// Makes one row of a transformed tile from two rows of four pixels.
///
/// # Safety
/// Every pointer must be valid for `len` features, and that be at least a block.
#[inline(always)]
pub(super) unsafe fn inputs([first, second]: [[*const f32; 4]; 2], sign: f32, to: [*mut f32; 4], len: usize) {
    for at in (0..len).step_by(BLOCK).map(|at| at.min(len - BLOCK)) {
        // SAFETY: the caller's promise. The last block may overlap the one before, and writes the same values there.
        unsafe {
            let mut d = [[0.0; BLOCK]; 4];
            for j in 0..4 {
                let (a, b) =
                    (first[j].add(at).cast::<Block>().read(), second[j].add(at).cast::<Block>().read());
                d[j] = zip(a, b, |a, b| a + sign * b);
            }
            for (&to, (a, b, sign)) in to.iter().zip(INPUT_ROWS) {
                to.add(at).cast::<Block>().write(zip(d[a], d[b], |a, b| a + sign * b));
            }
        }
        trip_by_trip();
    }
}

/// Adds one row of a tile's products to a row of two pixels, or with `FIRST` starts them.
///
/// # Safety
/// Every pointer must be valid for `len` features.
#[inline(always)]
pub(super) unsafe fn outputs<const FIRST: bool>(
    from: [*const f32; 4],
    sign: f32,
    to: [*mut f32; 2],
    len: usize,
) {
    #[inline(always)]
    unsafe fn block<const FIRST: bool, const N: usize>(
        from: [*const f32; 4],
        sign: f32,
        to: [*mut f32; 2],
        at: usize,
    ) {
        // SAFETY: the block is within every row.
        unsafe {
            let mut m = [[0.0; N]; 4];
            for j in 0..4 {
                m[j] = from[j].add(at).cast::<[f32; N]>().read();
            }
            let left = zip(zip(m[1], m[2], |a, b| a + b), m[0], |a, b| a + b);
            let right = zip(zip(m[1], m[2], |a, b| a - b), m[3], |a, b| a - b);
            for (to, terms) in [(to[0], left), (to[1], right)] {
                let to = to.add(at).cast::<[f32; N]>();
                to.write(if FIRST { terms } else { zip(to.read(), terms, |a, b| a + sign * b) });
            }
        }
        trip_by_trip();
    }
    let whole = len - len % BLOCK;
    // SAFETY: the caller's promise.
    unsafe {
        for at in (0..whole).step_by(BLOCK) {
            block::<FIRST, BLOCK>(from, sign, to, at);
        }
        for at in whole..len {
            block::<FIRST, 1>(from, sign, to, at);
        }
    }
}

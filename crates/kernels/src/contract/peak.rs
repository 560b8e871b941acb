//! The most arithmetic that a core can do.

use super::arithmetic::Arithmetic;
use super::tile::{MAX_ROWS, Panels, Segment, Strip};
use crate::{Gemm, GemmTypes, Isa, Scratch};
use std::time::Instant;

/// The operations a second of the microkernel for these types on one core, with its operands in the first-level cache.
/// Measuring them takes a few milliseconds.
pub fn peak_rate(types: GemmTypes) -> Option<f64> {
    const WORDS: usize = 64;
    const SEGMENTS: usize = 64;
    let Arithmetic { tiles, group, .. } =
        Gemm::supports(types.a, types.b, types.c).then(|| Arithmetic::new(types, Isa::detect(), true))?;
    let (columns, rows, row_bytes) = (tiles.width(), tiles.height(tiles.width()), tiles.width() * tiles.word);
    let (zeros, sums) = (Scratch::new(WORDS * row_bytes), Scratch::new(MAX_ROWS * row_bytes));
    let (a, c) = (
        [zeros.as_ptr().cast_const(); MAX_ROWS],
        std::array::from_fn(|r| sums.as_ptr().wrapping_add(r * row_bytes)),
    );
    let segments = &[Segment { offset: 0, b_row: 0, words: WORDS }; SEGMENTS];
    let strip = Strip { a: &a, a_step: tiles.word as isize, segments, rows, ..Strip::row(&c) };
    let panels = Panels { first: zeros.as_ptr(), row_step: row_bytes as isize, panel_step: 0, columns };
    let times = (0..200).map(|_| {
        let start = Instant::now();
        // SAFETY: `zeros` holds the one panel and the rows of `a`, and `sums` those of `c`.
        unsafe { tiles.multiply(&strip, panels) };
        start.elapsed()
    });
    Some((2 * rows * columns * group * WORDS * SEGMENTS) as f64 / times.min()?.as_secs_f64())
}

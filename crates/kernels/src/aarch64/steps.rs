//! The steps of a microkernel that loads several words of `a` into each register.
//!
//! A load for every word would leave a Neoverse N1 too few turns to dispatch the multiply-adds.

use crate::contract::tile::{Products, Terms, load, one_by_one};
use std::arch::asm;

pub(super) trait ByLane: Products {
    const LANES: usize;
    /// The lane counts modulo their number.
    unsafe fn by_lane<const LANE: usize>(
        a: Self::Register,
        b: Self::Register,
        sum: Self::Register,
    ) -> Self::Register;
}

/// Repeats a statement with a constant counter. A loop this long is not unrolled, and its sums would live in memory.
macro_rules! each {
    ($counter:ident in $($value:literal)+, below $end:expr => $body:expr) => {$({
        const $counter: usize = $value;
        if $counter < $end {
            $body;
        }
    })+};
}

/// [`Vector::steps`](crate::contract::tile::Vector::steps), with loads along the rows of `a` or down its columns,
/// if its words are adjacent in either.
#[inline(always)]
pub(super) unsafe fn by_registers<V: ByLane, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V::Register; VECTORS]; ROWS],
    terms: &mut Terms,
    words: usize,
    mut lines: Option<*const u8>,
) {
    /// The steps in a trip.
    const STEPS: usize = 4;
    let (bytes, mut trips, mut left) = (16 / V::LANES, words / STEPS, words % STEPS);
    // SAFETY: as for `Tiles::multiply`. Every word that is loaded is one that is multiplied, and a prefetch never faults.
    unsafe {
        let mut a = [V::zero(); ROWS];
        // Two vectors of `b` at a time, which is all that there is room for.
        macro_rules! step {
            (a[$register:expr][$lane:expr]) => {{
                if let Some(line) = lines {
                    asm!("prfm pldl2keep, [{}, {}]", in(reg) line.addr(), const 64 * STEP, options(nomem, nostack, preserves_flags));
                }
                each!(PAIR in 0 2, below VECTORS => {
                    let from = terms.b.add(16 * PAIR);
                    let b = if PAIR + 1 < VECTORS { load::<V, 2>(from) } else { [load::<V, 1>(from)[0]; 2] };
                    each!(ROW in 0 1 2 3 4 5 6 7, below ROWS => each!(HALF in 0 1, below VECTORS - PAIR => {
                        let sum = &mut sums[ROW % ROWS][(PAIR + HALF) % VECTORS];
                        *sum = V::by_lane::<{ $lane }>(a[$register % ROWS], b[HALF], *sum);
                    }));
                });
                terms.advance();
            }};
        }
        let mut is_column = true;
        each!(ROW in 1 2 3 4 5 6 7, below ROWS => is_column &= terms.a(ROW) == terms.a(0).wrapping_add(ROW * bytes));
        if terms.a_step == bytes as isize {
            while trips > 0 {
                each!(STEP in 0 1 2 3, below STEPS => {
                    if STEP.is_multiple_of(V::LANES) {
                        // Hidden, so that one register indexes every row. Otherwise each would get an addition.
                        asm!("/* {0} */", inout(reg) terms.at, options(pure, nomem, nostack, preserves_flags));
                        each!(ROW in 0 1 2 3 4 5 6 7, below ROWS => a[ROW % ROWS] = load::<V, 1>(terms.a(ROW))[0]);
                    }
                    step!(a[ROW][STEP]);
                });
                (trips, lines) = (trips - 1, lines.map(|line| line.wrapping_add(64 * STEPS)));
            }
        } else if is_column {
            let mut column = terms.a(0);
            while trips > 0 {
                each!(STEP in 0 1 2 3, below STEPS => {
                    each!(PART in 0 1 2 3, below ROWS.div_ceil(V::LANES) => {
                        a[PART % ROWS] = V::load_first(column.add(16 * PART), ROWS - PART * V::LANES);
                    });
                    column = column.wrapping_offset(terms.a_step);
                    step!(a[ROW / V::LANES][ROW]);
                });
                (trips, lines) = (trips - 1, lines.map(|line| line.wrapping_add(64 * STEPS)));
            }
        } else {
            left = words;
        }
        one_by_one::<V, ROWS, VECTORS>(sums, terms, left, lines);
    }
}

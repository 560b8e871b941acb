//! Microkernels for the instructions that multiply two rows by two columns, each a word of 64 bits.
//!
//! A pair of rows keeps the first two columns of each vector in its first row's register, and the others in its second's.

use super::tiles::{F32x4, I32x4};
use crate::contract::tile::{Terms, Tiles, Vector, tiles};
use crate::isa::methods;
use std::arch::{aarch64::*, asm};
use std::mem::transmute_copy;

macro_rules! matrices {
    ($($name:ident: $features:literal, $sums:ty, $text:literal;)+) => {$(
        pub(super) struct $name;

        impl Vector for $name {
            type Register = <$sums as Vector>::Register;

            methods! {
                zero() -> Self::Register = <$sums>::zero();
                add(a: Self::Register, b: Self::Register) -> Self::Register = <$sums>::add(a, b);
                load_first(from: *const u8, lanes: usize) -> Self::Register = <$sums>::load_first(from, lanes);
                store_first(to: *mut u8, lanes: usize, value: Self::Register) = <$sums>::store_first(to, lanes, value);
            }

            #[inline(always)]
            unsafe fn steps<const ROWS: usize, const VECTORS: usize>(
                sums: &mut [[Self::Register; VECTORS]; ROWS],
                terms: &mut Terms,
                words: usize,
                lines: Option<*const u8>,
            ) {
                for step in 0..words {
                    if let Some(first) = lines {
                        super::prefetch_far(first.wrapping_add(64 * step));
                    }
                    // SAFETY: as for `Tiles::multiply`, and the instruction touches only its registers.
                    unsafe {
                        let mut pairs = [vdupq_n_u8(0); ROWS];
                        for r in (0..ROWS).step_by(2) {
                            pairs[r] = vcombine_u8(vld1_u8(terms.a(r)), vld1_u8(terms.a(r + 1)));
                        }
                        for v in 0..VECTORS {
                            for (r, sums) in sums.iter_mut().enumerate() {
                                let columns = vld1q_u8(terms.b.add(32 * v + 16 * (r % 2)));
                                asm!($text, sum = inout(vreg) sums[v], a = in(vreg) pairs[r & !1], b = in(vreg) columns,
                                    options(pure, nomem, nostack, preserves_flags));
                            }
                        }
                    }
                    terms.advance();
                }
            }

            #[inline(always)]
            unsafe fn reorder<const ROWS: usize, const VECTORS: usize>(sums: &mut [[Self::Register; VECTORS]; ROWS]) {
                for [upper, lower] in sums.as_chunks_mut().0 {
                    for (upper, lower) in upper.iter_mut().zip(lower) {
                        // SAFETY: any bits are a register.
                        unsafe {
                            let (left, right) = (transmute_copy(upper), transmute_copy(lower));
                            *upper = transmute_copy(&vzip1q_u64(left, right));
                            *lower = transmute_copy(&vzip2q_u64(left, right));
                        }
                    }
                }
            }
        }

        tiles!($name, $features, false, 4 of 8 => 4, [1: 2 4 6, 2: 2 4 6, 3: 2 4 6, 4: 2 4 6]);
    )+};
}

matrices! {
    Signed: "i8mm", I32x4, "smmla {sum:v}.4s, {a:v}.16b, {b:v}.16b";
    Unsigned: "i8mm", I32x4, "ummla {sum:v}.4s, {a:v}.16b, {b:v}.16b";
    UnsignedBySigned: "i8mm", I32x4, "usmmla {sum:v}.4s, {a:v}.16b, {b:v}.16b";
    Halves: "bf16", F32x4, "bfmmla {sum:v}.4s, {a:v}.8h, {b:v}.8h";
}

//! Transposing tiles in registers.

use crate::Isa;
use crate::transpose::{Rows, Transposer, in_registers};
use std::arch::aarch64::*;
use std::mem::transmute;

/// Defines each interleaving on registers of bytes.
macro_rules! zips {
    ($($register:ty: $($name:ident = $zip:ident),+;)+) => {$($(
        #[inline(always)]
        unsafe fn $name(a: uint8x16_t, b: uint8x16_t) -> uint8x16_t {
            // SAFETY: any bits are a register.
            unsafe {
                let [a, b] = transmute::<[uint8x16_t; 2], [$register; 2]>([a, b]);
                transmute::<$register, uint8x16_t>($zip(a, b))
            }
        }
    )+)+};
}
zips! {
    uint16x8_t: low_16 = vzip1q_u16, high_16 = vzip2q_u16;
    uint32x4_t: low_32 = vzip1q_u32, high_32 = vzip2q_u32;
    uint64x2_t: low_64 = vzip1q_u64, high_64 = vzip2q_u64;
}

in_registers!(neon, "neon", uint8x16_t, |rows| vld1q_u8(rows.0),
    16 => vzip1q_u8 vzip2q_u8, 8 => low_16 high_16, 4 => low_32 high_32, _ => low_64 high_64);

/// The kernel for elements of `bytes`.
pub(crate) fn transposer(_: Isa, bytes: usize, _rows: usize) -> Option<Transposer> {
    Some(match bytes {
        1 => neon::<16>,
        2 => neon::<8>,
        4 => neon::<4>,
        8 => neon::<2>,
        _ => return None,
    })
}

//! The vectors behind NEON's microkernels.
//!
//! A word of `a` is loaded into a register's first lane, and multiplied from there. Copying it to the other lanes
//! would take a turn of a vector unit.

use super::matrices;
use super::steps::{ByLane, by_registers};
use crate::contract::arithmetic::Narrow;
use crate::contract::tile::{Products, Tiles, Vector, one_by_one, steps, tiles};
use crate::{GemmTypes, Isa};
use phlox_shape::ElementType::{self, *};
use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};
use std::mem::transmute;

/// The kernels for a type of 32 bits or more, if there are better than the portable ones.
pub(crate) fn of(ty: ElementType, _: Isa) -> Option<Tiles> {
    match ty {
        F32 => Some(F32x4::TILES),
        F64 => Some(F64x2::TILES),
        C64 => Some(C64x2::TILES),
        C128 => Some(C128x1::TILES),
        S32 | U32 => Some(I32x4::TILES),
        _ => None,
    }
}

/// Kernels that widen `b` as they read it. NEON's conversions would take the multipliers' turns.
pub(crate) fn widening(_: ElementType, _: ElementType, _: Isa) -> Option<Tiles> {
    None
}

/// The kernels that multiply several narrow elements at a time. `flushing` allows those that always flush denormals.
pub(crate) fn narrow(GemmTypes { a, b, c }: GemmTypes, _: Isa, flushing: bool) -> Option<Narrow> {
    let (dots, matrices) = (is_aarch64_feature_detected!("dotprod"), is_aarch64_feature_detected!("i8mm"));
    let (tiles, a) = match (a, b, c) {
        (Bf16, Bf16, _) if flushing && is_aarch64_feature_detected!("bf16") => (matrices::Halves::TILES, a),
        (S8, S8, S32) if matrices => (matrices::Signed::TILES, a),
        (U8, U8, S32) if matrices => (matrices::Unsigned::TILES, a),
        (U8, S8, S32) if matrices => (matrices::UnsignedBySigned::TILES, a),
        (_, S8, S32) if dots => (SignedQuads::TILES, b),
        (_, U8, S32) if dots => (UnsignedQuads::TILES, b),
        _ => return None,
    };
    Some(Narrow { tiles, a, b })
}

/// Loads a register's first 32-bit units, and fills the others.
#[inline(always)]
pub(super) unsafe fn load_units(from: *const u32, units: usize, fill: u32) -> uint32x4_t {
    // SAFETY: the pointer is valid for this many units.
    unsafe {
        let fill = vdupq_n_u32(fill);
        match units {
            0 => fill,
            1 => vld1q_lane_u32::<0>(from, fill),
            2 => vcombine_u32(vld1_u32(from), vget_high_u32(fill)),
            3 => vld1q_lane_u32::<2>(from.add(2), vcombine_u32(vld1_u32(from), vget_high_u32(fill))),
            _ => vld1q_u32(from),
        }
    }
}

/// Stores a register's first 32-bit units.
#[inline(always)]
pub(super) unsafe fn store_units(to: *mut u32, units: usize, value: uint32x4_t) {
    // SAFETY: the pointer is valid for this many units.
    unsafe {
        if units >= 4 {
            return vst1q_u32(to, value);
        }
        if units >= 2 {
            vst1_u32(to, vget_low_u32(value));
        }
        match units {
            1 => vst1q_lane_u32::<0>(to, value),
            3 => vst1q_lane_u32::<2>(to.add(2), value),
            _ => {}
        }
    }
}

/// Defines vectors of so many lanes, and their kernels for each number of vectors and of rows. `$product` may
/// read only the first word of `$a`.
macro_rules! vectors {
    ($features:literal, $steps:ident, $shapes:tt; $(
        $name:ident: $lanes:literal in $register:ty, $add:ident, |$a:ident, $b:ident, $sum:ident| $product:expr;
    )+) => {$(
        pub(super) struct $name;

        impl Vector for $name {
            type Register = $register;

            #[inline(always)]
            unsafe fn zero() -> $register {
                // SAFETY: any bits are a register.
                unsafe { std::mem::zeroed() }
            }

            steps!($steps::<Self, ROWS, VECTORS>);

            #[inline(always)]
            unsafe fn add(a: $register, b: $register) -> $register {
                // SAFETY: every CPU has the instruction.
                unsafe { $add(a, b) }
            }

            #[inline(always)]
            unsafe fn load_first(from: *const u8, lanes: usize) -> $register {
                // SAFETY: the pointer is valid for this many lanes.
                unsafe { transmute::<uint32x4_t, $register>(load_units(from.cast(), lanes * 4 / $lanes, 0)) }
            }

            #[inline(always)]
            unsafe fn store_first(to: *mut u8, lanes: usize, value: $register) {
                // SAFETY: the pointer is valid for this many lanes.
                unsafe { store_units(to.cast(), lanes * 4 / $lanes, transmute::<$register, uint32x4_t>(value)) }
            }

            #[inline(always)]
            fn prefetch_far(line: *const u8) {
                super::prefetch_far(line);
            }
        }

        impl Products for $name {
            #[inline(always)]
            unsafe fn splat(word: *const u8) -> $register {
                // SAFETY: the pointer is valid.
                unsafe { Self::load_first(word, 1) }
            }

            #[inline(always)]
            unsafe fn multiply_add($a: $register, $b: $register, $sum: $register) -> $register {
                // SAFETY: the CPU has the instructions.
                unsafe { $product }
            }
        }

        tiles!($name, $features, false, $lanes of 16 / $lanes => 16 / $lanes, $shapes);
    )+};
}

/// Defines vectors that one instruction multiplies by any lane of `a`.
macro_rules! by_lane {
    ($features:literal; $($name:ident: $lanes:literal in $register:ty, $add:ident, $text:literal;)+) => {$(
        vectors! {
            $features, by_registers, [1: 2 4 6 8, 2: 2 4 6 8, 3: 2 4 6, 4: 2 4 6];
            $name: $lanes in $register, $add, |a, b, sum| Self::by_lane::<0>(a, b, sum);
        }

        impl ByLane for $name {
            const LANES: usize = $lanes;

            #[inline(always)]
            unsafe fn by_lane<const LANE: usize>(a: $register, b: $register, mut sum: $register) -> $register {
                // SAFETY: the CPU has the instruction. It is not declared pure, so that loads stay where they are
                // written: the largest tiles leave no register for an early one.
                unsafe {
                    asm!($text, sum = inout(vreg) sum, a = in(vreg) a, b = in(vreg) b, lane = const LANE % $lanes,
                        options(nomem, nostack, preserves_flags));
                }
                sum
            }
        }
    )+};
}

by_lane! {
    "neon";
    F32x4: 4 in float32x4_t, vaddq_f32, "fmla {sum:v}.4s, {b:v}.4s, {a:v}.s[{lane}]";
    F64x2: 2 in float64x2_t, vaddq_f64, "fmla {sum:v}.2d, {b:v}.2d, {a:v}.d[{lane}]";
    I32x4: 4 in int32x4_t, vaddq_s32, "mla {sum:v}.4s, {b:v}.4s, {a:v}.s[{lane}]";
}

by_lane! {
    "dotprod";
    SignedQuads: 4 in int32x4_t, vaddq_s32, "sdot {sum:v}.4s, {b:v}.16b, {a:v}.4b[{lane}]";
    UnsignedQuads: 4 in int32x4_t, vaddq_s32, "udot {sum:v}.4s, {b:v}.16b, {a:v}.4b[{lane}]";
}

vectors! {
    "neon", one_by_one, [1: 2 4 6, 2: 2 4 6, 3: 2 4 6];
    C64x2: 2 in float32x4_t, vaddq_f32, |a, b, sum| {
        let signs = vld1q_u32([1 << 31, 0, 1 << 31, 0].as_ptr());
        let turned = vreinterpretq_f32_u32(veorq_u32(vreinterpretq_u32_f32(vrev64q_f32(b)), signs));
        vfmaq_laneq_f32::<1>(vfmaq_laneq_f32::<0>(sum, b, a), turned, a)
    };
    C128x1: 1 in float64x2_t, vaddq_f64, |a, b, sum| {
        let signs = vld1q_u64([1 << 63, 0].as_ptr());
        let turned = vreinterpretq_f64_u64(veorq_u64(vreinterpretq_u64_f64(vextq_f64::<1>(b, b)), signs));
        vfmaq_laneq_f64::<1>(vfmaq_laneq_f64::<0>(sum, b, a), turned, a)
    };
}

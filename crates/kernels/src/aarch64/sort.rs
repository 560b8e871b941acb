//! The registers that NEON sorts in.

use crate::Isa;
use crate::isa::methods;
use crate::sort::ranks::Rank;
use crate::sort::vectors::{self, Lanes, first_lanes, masked_first};
use std::arch::aarch64::*;

impl Rank for u32 {
    methods! {
        sort(_: Isa, ranks: &mut [Self]) = vectors::sort::<uint32x4_t>(ranks);
        partition(_: Isa, ranks: &mut [Self], pivot: Self) -> usize = vectors::partition::<uint32x4_t>(ranks, pivot);
    }
}

/// Two lanes, with no instruction for their minimum, take more instructions than the scalar sort.
impl Rank for u64 {}

impl Lanes for uint32x4_t {
    type Rank = u32;

    #[inline(always)]
    unsafe fn enabled<R>(f: impl FnOnce() -> R) -> R {
        f()
    }

    methods! {
        splat(rank: u32) -> Self = vdupq_n_u32(rank);
        order(self, other: Self) -> (Self, Self) = (vminq_u32(self, other), vmaxq_u32(self, other));
        swizzle(self, pattern: usize) -> Self = {
            let v = if pattern & 1 == 1 { vrev64q_u32(self) } else { self };
            if pattern & 2 == 2 { vextq_u32::<2>(v, v) } else { v }
        };
        blend(self, other: Self, bit: u32) -> Self = match bit {
            0 => vbslq_u32(vld1q_u32([0, !0, 0, !0].as_ptr()), other, self),
            _ => vcombine_u32(vget_low_u32(self), vget_high_u32(other)),
        };
        load(from: *const u32, count: usize) -> Self = super::tiles::load_units(from, count, u32::MAX);
        store(self, to: *mut u32, count: usize) = super::tiles::store_units(to, count, self);
        split(self, count: usize, pivot: Self, low: *mut u32, high: *mut u32) -> usize = {
            static ORDERS: [[u8; 16]; 16] = masked_first();
            // Each lane's bit, and above those its share of their number.
            let weights = vld1q_u32([17, 18, 20, 24].as_ptr());
            let real = vtstq_u32(weights, vdupq_n_u32(first_lanes(count)));
            let less = if count == 4 { vcltq_u32(self, pivot) } else { vandq_u32(vcltq_u32(self, pivot), real) };
            let total = vaddvq_u32(vandq_u32(less, weights));
            // The lanes after `count` go between the two parts.
            let order = vld1q_u8(ORDERS[(total | !first_lanes(count)) as usize % 16].as_ptr());
            let both = vqtbl1q_u8(vreinterpretq_u8_u32(self), order);
            vst1q_u8(low.cast(), both);
            vst1q_u8(high.sub(4).cast(), both);
            total as usize / 16
        };
    }
}

//! The registers that AVX2 and AVX-512 sort in.

use crate::Isa;
use crate::isa::methods;
use crate::sort::ranks::Rank;
use crate::sort::vectors::{self, Lanes, first_lanes, masked_first};
use std::arch::x86_64::*;
use std::marker::PhantomData;

macro_rules! ranks {
    ($($t:ty)+) => {$(
        impl Rank for $t {
            methods! {
                sort(isa: Isa, ranks: &mut [Self]) = match isa {
                    Isa::Avx512 => vectors::sort::<Wide<$t>>(ranks),
                    Isa::Avx2 => vectors::sort::<Narrow<$t>>(ranks),
                    Isa::Baseline => ranks.sort_unstable(),
                };
                partition(isa: Isa, ranks: &mut [Self], pivot: Self) -> usize = match isa {
                    Isa::Avx512 => vectors::partition::<Wide<$t>>(ranks, pivot),
                    Isa::Avx2 => vectors::partition::<Narrow<$t>>(ranks, pivot),
                    Isa::Baseline => crate::sort::ranks::partition(ranks, pivot),
                };
            }
        }
    )+};
}
ranks!(u32 u64);

#[derive(Clone, Copy)]
struct Wide<R>(__m512i, PhantomData<R>);

macro_rules! wide {
    ($t:ty: $splat:ident $min:ident $max:ident $blend:ident $less:ident $compress:ident $load:ident $store:ident) => {
        impl Lanes for Wide<$t> {
            type Rank = $t;

            #[inline(always)]
            unsafe fn enabled<R>(f: impl FnOnce() -> R) -> R {
                // SAFETY: the caller's promise.
                unsafe { super::with_avx512(f) }
            }

            methods! {
                splat(rank: $t) -> Self = Self($splat(rank as _), PhantomData);
                order(self, other: Self) -> (Self, Self) =
                    (Self($min(self.0, other.0), PhantomData), Self($max(self.0, other.0), PhantomData));
                swizzle(self, pattern: usize) -> Self = {
                    let units = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
                    let sources = _mm512_xor_si512(units, _mm512_set1_epi32((pattern * 16 / Self::COUNT) as i32));
                    Self(_mm512_permutexvar_epi32(sources, self.0), PhantomData)
                };
                blend(self, other: Self, bit: u32) -> Self =
                    Self($blend([0xaaaau16, 0xcccc, 0xf0f0, 0xff00][bit as usize] as _, self.0, other.0), PhantomData);
                load(from: *const $t, count: usize) -> Self =
                    Self($load(_mm512_set1_epi32(-1), first_lanes(count) as _, from.cast()), PhantomData);
                store(self, to: *mut $t, count: usize) = $store(to.cast(), first_lanes(count) as _, self.0);
                split(self, count: usize, pivot: Self, low: *mut $t, high: *mut $t) -> usize = {
                    let mask = u32::from($less(self.0, pivot.0)) & first_lanes(count);
                    let less = mask.count_ones() as usize;
                    low.cast::<__m512i>().write_unaligned($compress(mask as _, self.0));
                    Self($compress(!mask as _, self.0), PhantomData).store(high.sub(count - less), count - less);
                    less
                };
            }
        }
    };
}
wide!(u32: _mm512_set1_epi32 _mm512_min_epu32 _mm512_max_epu32 _mm512_mask_blend_epi32 _mm512_cmplt_epu32_mask
    _mm512_maskz_compress_epi32 _mm512_mask_loadu_epi32 _mm512_mask_storeu_epi32);
wide!(u64: _mm512_set1_epi64 _mm512_min_epu64 _mm512_max_epu64 _mm512_mask_blend_epi64 _mm512_cmplt_epu64_mask
    _mm512_maskz_compress_epi64 _mm512_mask_loadu_epi64 _mm512_mask_storeu_epi64);

/// AVX2 compares signed integers, so `splat` and `load` flip the top bits, and `store` flips them back.
#[derive(Clone, Copy)]
struct Narrow<R>(__m256i, PhantomData<R>);

macro_rules! narrow {
    ($t:ty: $splat:ident $greater:ident, $masks:literal, |$v:ident| $bits:expr, |$a:ident, $b:ident| $order:expr) => {
        impl Narrow<$t> {
            const UNITS: usize = size_of::<$t>() / 4;

            methods! {
                flipped(v: __m256i) -> __m256i = _mm256_xor_si256(v, $splat((1 as $t).rotate_right(1) as _));
            }
        }

        impl Lanes for Narrow<$t> {
            type Rank = $t;

            #[inline(always)]
            unsafe fn enabled<R>(f: impl FnOnce() -> R) -> R {
                // SAFETY: the caller's promise.
                unsafe { super::with_avx2(f) }
            }

            methods! {
                splat(rank: $t) -> Self = Self(Self::flipped($splat(rank as _)), PhantomData);
                order(self, other: Self) -> (Self, Self) = {
                    let ($a, $b) = (self.0, other.0);
                    let (lesser, greater) = $order;
                    (Self(lesser, PhantomData), Self(greater, PhantomData))
                };
                swizzle(self, pattern: usize) -> Self = {
                    let units = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
                    let sources = _mm256_xor_si256(units, _mm256_set1_epi32((pattern * Self::UNITS) as i32));
                    Self(_mm256_permutevar8x32_epi32(self.0, sources), PhantomData)
                };
                blend(self, other: Self, bit: u32) -> Self = Self(
                    match Self::UNITS << bit {
                        1 => _mm256_blend_epi32::<0xaa>(self.0, other.0),
                        2 => _mm256_blend_epi32::<0xcc>(self.0, other.0),
                        _ => _mm256_blend_epi32::<0xf0>(self.0, other.0),
                    },
                    PhantomData,
                );
                load(from: *const $t, count: usize) -> Self = {
                    let mask = super::first_units(count * Self::UNITS);
                    let padding = _mm256_xor_si256(mask, _mm256_set1_epi32(-1));
                    Self(Self::flipped(_mm256_or_si256(_mm256_maskload_epi32(from.cast(), mask), padding)), PhantomData)
                };
                store(self, to: *mut $t, count: usize) = {
                    // A masked store is slow on AMD's CPUs.
                    if count == Self::COUNT {
                        _mm256_storeu_si256(to.cast(), Self::flipped(self.0));
                    } else if count > 0 {
                        _mm256_maskstore_epi32(to.cast(), super::first_units(count * Self::UNITS), Self::flipped(self.0));
                    }
                };
                split(self, count: usize, pivot: Self, low: *mut $t, high: *mut $t) -> usize = {
                    static ORDERS: [[u8; 8]; $masks] = masked_first();
                    let $v = $greater(pivot.0, Self::flipped(self.0));
                    let mask = $bits as u32 & first_lanes(count);
                    // The lanes after `count` go between the two parts.
                    let order = &ORDERS[(mask | !first_lanes(count)) as usize % $masks];
                    let order = _mm256_cvtepu8_epi32(_mm_loadl_epi64(order.as_ptr().cast()));
                    let both = _mm256_permutevar8x32_epi32(self.0, order);
                    _mm256_storeu_si256(low.cast(), both);
                    _mm256_storeu_si256(high.sub(Self::COUNT).cast(), both);
                    mask.count_ones() as usize
                };
            }
        }
    };
}
narrow!(u32: _mm256_set1_epi32 _mm256_cmpgt_epi32, 256, |v| _mm256_movemask_ps(_mm256_castsi256_ps(v)),
    |a, b| (_mm256_min_epi32(a, b), _mm256_max_epi32(a, b)));
narrow!(u64: _mm256_set1_epi64x _mm256_cmpgt_epi64, 16, |v| _mm256_movemask_pd(_mm256_castsi256_pd(v)), |a, b| {
    let swapped = _mm256_and_si256(_mm256_xor_si256(a, b), _mm256_cmpgt_epi64(a, b));
    (_mm256_xor_si256(a, swapped), _mm256_xor_si256(b, swapped))
});

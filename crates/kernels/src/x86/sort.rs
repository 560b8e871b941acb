//! The registers that AVX2 and AVX-512 sort in.

use super::first_units;
use crate::Isa;
use crate::isa::methods;
use crate::sort::ranks::{Rank, partition};
use crate::sort::vectors::{self, Lanes, first_lanes, masked_first};
use std::arch::x86_64::*;
use std::marker::PhantomData;

impl Rank for u32 {
    methods! {
        sort(isa: Isa, ranks: &mut [Self]) = match isa {
            Isa::Avx512 => vectors::sort::<Wide<u32>>(ranks),
            Isa::Avx2 => vectors::sort::<__m256i>(ranks),
            Isa::Baseline => ranks.sort_unstable(),
        };
        partition(isa: Isa, ranks: &mut [Self], pivot: Self) -> usize = match isa {
            Isa::Avx512 => vectors::partition::<Wide<u32>>(ranks, pivot),
            Isa::Avx2 => vectors::partition::<__m256i>(ranks, pivot),
            Isa::Baseline => partition(ranks, pivot),
        };
    }
}

/// AVX2 has no minimum of these, and its four lanes are slower than the scalar sort.
impl Rank for u64 {
    methods! {
        sort(isa: Isa, ranks: &mut [Self]) = match isa {
            Isa::Avx512 => vectors::sort::<Wide<u64>>(ranks),
            _ => ranks.sort_unstable(),
        };
        partition(isa: Isa, ranks: &mut [Self], pivot: Self) -> usize = match isa {
            Isa::Avx512 => vectors::partition::<Wide<u64>>(ranks, pivot),
            _ => partition(ranks, pivot),
        };
    }
}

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

impl Lanes for __m256i {
    type Rank = u32;

    #[inline(always)]
    unsafe fn enabled<R>(f: impl FnOnce() -> R) -> R {
        // SAFETY: the caller's promise.
        unsafe { super::with_avx2(f) }
    }

    methods! {
        splat(rank: u32) -> Self = _mm256_set1_epi32(rank as i32);
        order(self, other: Self) -> (Self, Self) = (_mm256_min_epu32(self, other), _mm256_max_epu32(self, other));
        swizzle(self, pattern: usize) -> Self = {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_permutevar8x32_epi32(self, _mm256_xor_si256(lanes, _mm256_set1_epi32(pattern as i32)))
        };
        blend(self, other: Self, bit: u32) -> Self = match bit {
            0 => _mm256_blend_epi32::<0xaa>(self, other),
            1 => _mm256_blend_epi32::<0xcc>(self, other),
            _ => _mm256_blend_epi32::<0xf0>(self, other),
        };
        load(from: *const u32, count: usize) -> Self = {
            let mask = first_units(count);
            _mm256_or_si256(_mm256_maskload_epi32(from.cast(), mask), _mm256_xor_si256(mask, Self::splat(u32::MAX)))
        };
        store(self, to: *mut u32, count: usize) = {
            // A masked store is slow on AMD's CPUs.
            if count == 8 {
                _mm256_storeu_si256(to.cast(), self);
            } else if count > 0 {
                _mm256_maskstore_epi32(to.cast(), first_units(count), self);
            }
        };
        split(self, count: usize, pivot: Self, low: *mut u32, high: *mut u32) -> usize = {
            static ORDERS: [[u8; 8]; 256] = masked_first();
            let others = _mm256_cmpeq_epi32(_mm256_max_epu32(self, pivot), self);
            let others = _mm256_movemask_ps(_mm256_castsi256_ps(others)) as u32 & first_lanes(count);
            // The lanes after `count` go between the two parts.
            let order = _mm256_cvtepu8_epi32(_mm_loadl_epi64(ORDERS[usize::from(!others as u8)].as_ptr().cast()));
            let both = _mm256_permutevar8x32_epi32(self, order);
            _mm256_storeu_si256(low.cast(), both);
            _mm256_storeu_si256(high.sub(8).cast(), both);
            count - others.count_ones() as usize
        };
    }
}

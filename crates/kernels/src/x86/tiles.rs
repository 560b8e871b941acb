//! The vectors behind the AVX2 and AVX-512 microkernels.

use super::first_units;
use crate::contract::arithmetic::Narrow;
use crate::contract::tile::{Products, Tiles, Vector, one_by_one, steps, tiles};
use crate::isa::methods;
use crate::{GemmTypes, Isa};
use phlox_shape::ElementType;
use std::arch::x86_64::*;
use std::mem::{transmute, transmute_copy};

/// The kernels for a type of 32 bits or more, if `isa` has better than the portable ones.
pub(crate) fn of(ty: ElementType, isa: Isa) -> Option<Tiles> {
    use ElementType::*;
    let (avx2, avx512) = match ty {
        F32 => (Some(F32x8::TILES), F32x16::TILES),
        F64 => (Some(F64x4::TILES), F64x8::TILES),
        C64 => (Some(C64x4::TILES), C64x8::TILES),
        C128 => (Some(C128x2::TILES), C128x4::TILES),
        S32 | U32 => (Some(I32x8::TILES), I32x16::TILES),
        _ => (None, I64x8::TILES),
    };
    match isa {
        Isa::Baseline => None,
        Isa::Avx2 => avx2,
        Isa::Avx512 => Some(avx512),
    }
}

/// The kernels that multiply several narrow elements at a time. `flushing` allows those that always flush denormals.
pub(crate) fn narrow(GemmTypes { a, b, c }: GemmTypes, isa: Isa, flushing: bool) -> Option<Narrow> {
    use ElementType::*;
    let (tiles, a, b) = match (a, b, c, isa) {
        (Bf16, Bf16, _, Isa::Avx512) if flushing && is_x86_feature_detected!("avx512bf16") => {
            (Bf16Pairs::TILES, a, b)
        }
        (_, S8, S32, Isa::Avx512) if is_x86_feature_detected!("avx512vnni") => (Quads16::TILES, U8, b),
        (_, S8, S32, Isa::Avx2) if is_x86_feature_detected!("avxvnni") => (Quads8::TILES, U8, b),
        (_, S8 | U8, S32, Isa::Avx512) => (Pairs16::TILES, S16, S16),
        (_, S8 | U8, S32, Isa::Avx2) => (Pairs8::TILES, S16, S16),
        _ => return None,
    };
    Some(Narrow { tiles, a, b })
}

/// Kernels like those of `sum`, that widen a `b` of this type as they read it.
pub(crate) fn widening(b: ElementType, sum: ElementType, isa: Isa) -> Option<Tiles> {
    use ElementType::*;
    match (b, sum, isa) {
        (Bf16, F32, Isa::Avx2) => Some(Bf16x8::TILES),
        (F16, F32, Isa::Avx2) => Some(F16x8::TILES),
        (S8, F32, Isa::Avx2) => Some(S8x8::TILES),
        _ => None,
    }
}

/// Loads and stores of the first 32-bit units of a register.
trait Masked: Copy {
    unsafe fn load(from: *const u8, units: usize) -> Self;
    unsafe fn store(self, to: *mut u8, units: usize);
}

impl Masked for __m512i {
    #[inline(always)]
    unsafe fn load(from: *const u8, units: usize) -> Self {
        // SAFETY: lanes outside the mask are not accessed.
        unsafe { _mm512_maskz_loadu_epi32(((1u32 << units) - 1) as u16, from.cast()) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8, units: usize) {
        // SAFETY: lanes outside the mask are not accessed.
        unsafe { _mm512_mask_storeu_epi32(to.cast(), ((1u32 << units) - 1) as u16, self) }
    }
}

impl Masked for __m256i {
    #[inline(always)]
    unsafe fn load(from: *const u8, units: usize) -> Self {
        // SAFETY: lanes outside the mask are not accessed.
        unsafe { _mm256_maskload_epi32(from.cast(), first_units(units)) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8, units: usize) {
        // SAFETY: lanes outside the mask are not accessed.
        unsafe { _mm256_maskstore_epi32(to.cast(), first_units(units), self) }
    }
}

/// Defines vectors of `[word; lanes]`, and their kernels for each number of vectors and of rows.
macro_rules! vectors {
    ($features:literal, $bits:ty, $shapes:tt; $(
        $name:ident: [$word:ty; $lanes:literal] in $register:ty, $add:ident, |$a:ident, $b:ident, $sum:ident| $product:expr
            $(, from $narrow:ty |$from:ident| $widen:expr)?;
    )+) => {$(
        struct $name;

        impl Vector for $name {
            type Register = $register;

            steps!(one_by_one::<Self, ROWS, VECTORS>);

            methods! {
                zero() -> $register = std::mem::zeroed();
                add(a: $register, b: $register) -> $register = $add(a, b);
                load_first(from: *const u8, lanes: usize) -> $register =
                    transmute_copy(&<$bits>::load(from, lanes * size_of::<$word>() / 4));
                store_first(to: *mut u8, lanes: usize, value: $register) =
                    transmute_copy::<_, $bits>(&value).store(to, lanes * size_of::<$word>() / 4);
            }

            #[inline(always)]
            fn prefetch_far(line: *const u8) {
                // SAFETY: a prefetch never faults.
                unsafe { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
            }
        }

        impl Products for $name {
            methods! {
                splat(word: *const u8) -> $register =
                    transmute::<[$word; $lanes], $register>([word.cast::<$word>().read_unaligned(); $lanes]);
                multiply_add($a: $register, $b: $register, $sum: $register) -> $register = $product;
            }

            $(#[inline(always)]
            unsafe fn factors(row: *const u8, vector: usize) -> $register {
                let $from = row.wrapping_add(vector * $lanes * size_of::<$narrow>());
                // SAFETY: the row holds whole vectors of narrow elements.
                unsafe { $widen }
            })?
        }

        // AVX-512's masks cost nothing, but AVX2's are slow.
        tiles!($name, $features, size_of::<$bits>() == 64, $lanes of size_of::<$word>() => size_of::<$word>(), $shapes);
    )+};
}

vectors! {
    "avx512f,avx512dq,avx512bw", __m512i, [1: 2 4 6 8, 2: 2 4 6 8, 3: 2 4 6 8, 4: 2 4 6];
    F32x16: [f32; 16] in __m512, _mm512_add_ps, |a, b, sum| _mm512_fmadd_ps(a, b, sum);
    F64x8: [f64; 8] in __m512d, _mm512_add_pd, |a, b, sum| _mm512_fmadd_pd(a, b, sum);
}

vectors! {
    "avx512f,avx512dq,avx512bw", __m512i, [1: 2 4 6, 2: 2 4 6];
    I32x16: [i32; 16] in __m512i, _mm512_add_epi32, |a, b, sum| _mm512_add_epi32(sum, _mm512_mullo_epi32(a, b));
    I64x8: [i64; 8] in __m512i, _mm512_add_epi64, |a, b, sum| _mm512_add_epi64(sum, _mm512_mullo_epi64(a, b));
    Pairs16: [i32; 16] in __m512i, _mm512_add_epi32, |a, b, sum| _mm512_add_epi32(sum, _mm512_madd_epi16(a, b));
    C64x8: [f64; 8] in __m512, _mm512_add_ps, |a, b, sum| {
        let turned = _mm512_xor_ps(_mm512_permute_ps::<0xb1>(b), _mm512_set4_ps(0.0, -0.0, 0.0, -0.0));
        _mm512_fmadd_ps(_mm512_movehdup_ps(a), turned, _mm512_fmadd_ps(_mm512_moveldup_ps(a), b, sum))
    };
    C128x4: [__m128d; 4] in __m512d, _mm512_add_pd, |a, b, sum| {
        let turned = _mm512_xor_pd(_mm512_permute_pd::<0x55>(b), _mm512_set4_pd(0.0, -0.0, 0.0, -0.0));
        _mm512_fmadd_pd(_mm512_permute_pd::<0xff>(a), turned, _mm512_fmadd_pd(_mm512_movedup_pd(a), b, sum))
    };
}

vectors! {
    "avx512f,avx512vnni", __m512i, [1: 2 4 6, 2: 2 4 6, 3: 2 4 6, 4: 2 4 6];
    Quads16: [i32; 16] in __m512i, _mm512_add_epi32, |a, b, sum| _mm512_dpbusd_epi32(sum, a, b);
}

vectors! {
    "avx512f,avx512bf16", __m512i, [1: 2 4 6, 2: 2 4 6, 3: 2 4 6, 4: 2 4 6];
    Bf16Pairs: [f32; 16] in __m512, _mm512_add_ps, |a, b, sum| {
        _mm512_dpbf16_ps(sum, transmute::<__m512, __m512bh>(a), transmute::<__m512, __m512bh>(b))
    };
}

vectors! {
    "avx2,fma", __m256i, [1: 2 4 6 8, 2: 2 4 6];
    F32x8: [f32; 8] in __m256, _mm256_add_ps, |a, b, sum| _mm256_fmadd_ps(a, b, sum);
    F64x4: [f64; 4] in __m256d, _mm256_add_pd, |a, b, sum| _mm256_fmadd_pd(a, b, sum);
    Pairs8: [i32; 8] in __m256i, _mm256_add_epi32, |a, b, sum| _mm256_add_epi32(sum, _mm256_madd_epi16(a, b));
}

vectors! {
    "avx2,fma,f16c", __m256i, [1: 2 4 6 8, 2: 2 4 6];
    Bf16x8: [f32; 8] in __m256, _mm256_add_ps, |a, b, sum| _mm256_fmadd_ps(a, b, sum), from u16 |row| {
        // Both halves load the same eight elements, so one shuffle that stays within them is enough.
        let places = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908, -1, 0xb0a, -1, 0xd0c, -1, 0xf0e);
        _mm256_castsi256_ps(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(row.cast())), places))
    };
    F16x8: [f32; 8] in __m256, _mm256_add_ps, |a, b, sum| _mm256_fmadd_ps(a, b, sum), from u16 |row| {
        _mm256_cvtph_ps(_mm_loadu_si128(row.cast()))
    };
    S8x8: [f32; 8] in __m256, _mm256_add_ps, |a, b, sum| _mm256_fmadd_ps(a, b, sum), from i8 |row| {
        _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(row.cast())))
    };
}

vectors! {
    "avx2,avxvnni", __m256i, [1: 2 4 6 8, 2: 2 4 6];
    Quads8: [i32; 8] in __m256i, _mm256_add_epi32, |a, b, sum| _mm256_dpbusd_avx_epi32(sum, a, b);
}

vectors! {
    "avx2,fma", __m256i, [1: 2 4, 2: 2 4];
    I32x8: [i32; 8] in __m256i, _mm256_add_epi32, |a, b, sum| _mm256_add_epi32(sum, _mm256_mullo_epi32(a, b));
    C64x4: [f64; 4] in __m256, _mm256_add_ps, |a, b, sum| {
        let signs = _mm256_setr_ps(-0.0, 0.0, -0.0, 0.0, -0.0, 0.0, -0.0, 0.0);
        let turned = _mm256_xor_ps(_mm256_permute_ps::<0xb1>(b), signs);
        _mm256_fmadd_ps(_mm256_movehdup_ps(a), turned, _mm256_fmadd_ps(_mm256_moveldup_ps(a), b, sum))
    };
    C128x2: [__m128d; 2] in __m256d, _mm256_add_pd, |a, b, sum| {
        let turned = _mm256_xor_pd(_mm256_permute_pd::<0x5>(b), _mm256_setr_pd(-0.0, 0.0, -0.0, 0.0));
        _mm256_fmadd_pd(_mm256_permute_pd::<0xf>(a), turned, _mm256_fmadd_pd(_mm256_movedup_pd(a), b, sum))
    };
}

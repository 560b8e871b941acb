//! Everything that is specific to x86-64.

pub(crate) mod float_mode;
pub(crate) mod planes;
mod scan;
mod sort;
pub(crate) mod tiles;
mod transpose;

pub(crate) use scan::scan;
pub(crate) use transpose::transposer;

use crate::Isa;
use std::arch::x86_64::*;

pub(crate) const FIRST_WITH_FMA: Isa = Isa::Avx2;
pub(crate) const BASELINE_REGISTERS: usize = 16;
pub(crate) const HAS_EXACT_EXTREMES: bool = false;

pub(crate) fn detect() -> Isa {
    macro_rules! has {
        ($($feature:tt)+) => { $(is_x86_feature_detected!($feature))&&+ };
    }
    if !has!("avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "popcnt") {
        Isa::Baseline
    } else if has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl") {
        Isa::Avx512
    } else {
        Isa::Avx2
    }
}

#[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
fn with_avx2<R>(f: impl FnOnce() -> R) -> R {
    f()
}

#[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,bmi1,bmi2,lzcnt,popcnt")]
fn with_avx512<R>(f: impl FnOnce() -> R) -> R {
    f()
}

/// Runs `f` compiled for `isa`, which it receives as a constant. `f` and all that it calls in its loops must
/// be `#[inline(always)]`.
///
/// # Safety
/// The CPU must have `isa`.
#[inline(always)]
pub(crate) unsafe fn with_isa<R>(isa: Isa, f: impl FnOnce(Isa) -> R) -> R {
    // SAFETY: the caller's promise.
    unsafe {
        match isa {
            Isa::Avx512 => with_avx512(
                #[inline(always)]
                || f(Isa::Avx512),
            ),
            Isa::Avx2 => with_avx2(
                #[inline(always)]
                || f(Isa::Avx2),
            ),
            Isa::Baseline => f(Isa::Baseline),
        }
    }
}

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
pub(crate) fn prefetch<T>(line: *const T) {
    // SAFETY: a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) }
}

/// A mask of a register's first 32-bit units.
#[inline]
#[target_feature(enable = "avx2")]
fn first_units(units: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(units as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

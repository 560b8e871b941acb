//! The instruction sets that kernels are compiled for.

use serde::{Deserialize, Serialize};

/// A level of vector instructions. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Isa {
    /// What every CPU of the architecture has.
    Baseline,
    /// x86-64-v3: AVX2, FMA, F16C and BMI2.
    Avx2,
    /// x86-64-v4: AVX-512 F, BW, CD, DQ and VL. Further extensions are detected when a plan is made.
    Avx512,
}

impl Isa {
    /// Every level, from the lowest.
    pub const ALL: [Self; 3] = [Self::Baseline, Self::Avx2, Self::Avx512];

    /// The highest level that this CPU runs.
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt)+) => { $(std::arch::is_x86_feature_detected!($feature))&&+ };
            }
            if has!("avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "popcnt") {
                let wide = has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl");
                return if wide { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Baseline
    }
}

/// Runs `f` compiled for `isa`, which it receives as a constant. `f` and all that it calls in its loops must
/// be `#[inline(always)]`.
///
/// # Safety
/// The CPU must have `isa`.
#[inline(always)]
pub(crate) unsafe fn with_isa<R>(isa: Isa, f: impl FnOnce(Isa) -> R) -> R {
    match isa {
        // SAFETY: the caller's promise.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => unsafe { crate::x86::with_avx512(f) },
        // SAFETY: the caller's promise.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => unsafe { crate::x86::with_avx2(f) },
        _ => f(Isa::Baseline),
    }
}

/// Runs `f` compiled for this CPU's level, which it receives as a constant. `f` and all that it calls in its loops must
/// be `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(f: impl FnOnce(Isa) -> R) -> R {
    // SAFETY: the CPU has what it was found to have.
    unsafe { with_isa(Isa::detect(), f) }
}

/// For a loop whose trips are whole vectors. The compiler would otherwise vectorise across trips, with gathers.
#[inline(always)]
pub fn trip_by_trip() {
    std::hint::black_box(());
}

/// Whether this thread reads denormal numbers as zero.
pub(crate) fn flushes_denormals() -> bool {
    std::hint::black_box(f32::from_bits(1)) == std::hint::black_box(0.0)
}

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
pub(crate) fn prefetch<T>(line: *const T) {
    #[cfg(target_arch = "x86_64")]
    crate::x86::prefetch(line.cast());
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

//! The instruction sets that kernels are compiled for.

pub(crate) use crate::arch::{prefetch, with_isa};
use serde::{Deserialize, Serialize};

/// A level of vector instructions. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Isa {
    /// What every CPU of the architecture has: SSE2, or NEON. AArch64's extensions are detected when a call is prepared.
    Baseline,
    /// x86-64-v3: AVX2, FMA, F16C and BMI2.
    Avx2,
    /// x86-64-v4: AVX-512 F, BW, CD, DQ and VL. Further extensions are detected when a call is prepared.
    Avx512,
}

impl Isa {
    /// Every level, from the lowest.
    pub const ALL: [Self; 3] = [Self::Baseline, Self::Avx2, Self::Avx512];

    /// The highest level that this CPU runs.
    pub fn detect() -> Self {
        crate::arch::detect()
    }

    /// The width of a vector register.
    #[inline(always)]
    pub(crate) const fn vector_bytes(self) -> usize {
        16 << self as usize
    }
}

/// Whether a fused multiply-add is one instruction.
#[inline(always)]
pub fn has_fma(isa: Isa) -> bool {
    isa >= crate::arch::FIRST_WITH_FMA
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

/// Implements a trait's unsafe methods, each from one expression.
macro_rules! methods {
    ($($name:ident $parameters:tt $(-> $result:ty)? = $body:expr;)+) => {$(
        #[inline(always)]
        unsafe fn $name $parameters $(-> $result)? {
            // SAFETY: the caller's promise.
            unsafe { $body }
        }
    )+};
}
pub(crate) use methods;

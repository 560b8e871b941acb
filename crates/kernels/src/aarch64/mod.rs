//! Everything that is specific to AArch64. Its one level is the baseline, NEON.

pub(crate) mod float_mode;
mod matrices;
pub(crate) mod planes;
mod sort;
mod steps;
pub(crate) mod tiles;
mod transpose;

pub(crate) use transpose::transposer;

use crate::Isa;
use crate::scan::{Carry, Monoid};

pub(crate) const FIRST_WITH_FMA: Isa = Isa::Baseline;
pub(crate) const BASELINE_REGISTERS: usize = 32;
pub(crate) const HAS_EXACT_EXTREMES: bool = true;

pub(crate) fn detect() -> Isa {
    Isa::Baseline
}

/// Runs `f`, which receives the level as a constant.
///
/// # Safety
/// None is needed on this architecture.
#[inline(always)]
pub(crate) unsafe fn with_isa<R>(_: Isa, f: impl FnOnce(Isa) -> R) -> R {
    f(Isa::Baseline)
}

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
pub(crate) fn prefetch<T>(line: *const T) {
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line.addr(), options(nomem, nostack, preserves_flags))
    }
}

/// The same, but no nearer than the level-2 cache.
#[inline(always)]
fn prefetch_far(line: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) line.addr(), options(nomem, nostack, preserves_flags))
    }
}

/// The number of elements that are scanned within vectors. With four lanes, that takes as many instructions as the
/// portable groups of four do, so it is none.
///
/// # Safety
/// None is needed on this architecture.
#[inline(always)]
pub(crate) unsafe fn scan<M: Monoid>(
    _: Isa,
    _: &[M::Value],
    _: &mut [M::Value],
    _: bool,
    _: Carry<M>,
    _: &mut M::Value,
) -> usize {
    0
}

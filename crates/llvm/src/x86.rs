//! What LLVM is told on x86-64.

use inkwell::targets::{InitializationConfig, Target};
use phlox_kernels::Isa;
use std::ffi::CStr;

pub(crate) const SKIPPED_PASSES: &[&CStr] = &[
    c"-x86-machine-combiner=false",
    c"-x86-cmov-converter=false",
    // This one aborts on a copy whose load had a mask that proved constant.
    c"-x86-disable-avoid-SFB",
];

/// Without the first two, LLVM splits 512-bit vectors in two. Without the last, whether spilled vectors straddle cache
/// lines is the luck of each thread's stack.
pub(crate) const FUNCTION_ATTRIBUTES: &[(&str, &str)] =
    &[("prefer-vector-width", "512"), ("min-legal-vector-width", "512"), ("stackrealign", "")];

pub(crate) fn register(parts: &InitializationConfig) {
    Target::initialize_x86(parts);
}

/// LLVM's name for a level, and its further features.
pub(crate) fn cpu(isa: Isa) -> Option<(&'static str, &'static str)> {
    match isa {
        Isa::Baseline => Some(("x86-64", "")),
        Isa::Avx2 => Some(("x86-64-v3", "")),
        Isa::Avx512 => Some(("x86-64-v4", "")),
        _ => None,
    }
}

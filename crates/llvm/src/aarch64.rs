//! What LLVM is told on AArch64.

use inkwell::targets::{InitializationConfig, Target};
use phlox_kernels::Isa;
use std::ffi::CStr;

pub(crate) const SKIPPED_PASSES: &[&CStr] = &[c"-aarch64-enable-mcr=false"];

/// The generic CPU is scheduled as one that runs in order. Apple requires that x29 always points at a frame.
pub(crate) const FUNCTION_ATTRIBUTES: &[(&str, &str)] =
    &[("tune-cpu", "neoverse-n1"), ("frame-pointer", "all")];

pub(crate) fn register(parts: &InitializationConfig) {
    Target::initialize_aarch64(parts);
}

/// LLVM's name for a level, and its further features. Apple's kernel overwrites x18.
pub(crate) fn cpu(isa: Isa) -> Option<(&'static str, &'static str)> {
    (isa == Isa::Baseline).then_some(("generic", "+neon,+reserve-x18"))
}

//! The register that holds the floating-point mode, MXCSR.

use std::arch::asm;

pub const IEEE: u32 = 0x1f80;
/// Flush-to-zero and denormals-are-zero.
pub const FLUSH: u32 = 0x8040;
/// The record of past exceptions, which is no part of the mode.
pub const FLAGS: u32 = 0x3f;

#[inline]
pub fn get() -> u32 {
    let mut mode = 0u32;
    // SAFETY: it writes four bytes to a local.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
    mode
}

#[inline]
pub fn set(mode: u32) {
    // SAFETY: `mode` was read from the register or is made of the constants above, so no reserved bit is
    // set. The only Rust code that computes in the new mode is the kernels, which are meant to.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
}

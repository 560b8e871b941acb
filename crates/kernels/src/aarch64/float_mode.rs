//! The register that holds the floating-point mode, FPCR.

use std::arch::asm;

pub const IEEE: u32 = 0;
/// Flush-to-zero, for operands and results.
pub const FLUSH: u32 = 1 << 24;
/// The record of past exceptions is in another register.
pub const FLAGS: u32 = 0;

#[inline]
pub fn get() -> u32 {
    let mode: u64;
    // SAFETY: it only reads the register.
    unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
    mode as u32
}

#[inline]
pub fn set(mode: u32) {
    // SAFETY: `mode` was read from the register or is made of the constants above, so no reserved bit is
    // set. The only Rust code that computes in the new mode is the kernels, which are meant to.
    unsafe { asm!("msr fpcr, {}", in(reg) u64::from(mode), options(nostack)) };
}

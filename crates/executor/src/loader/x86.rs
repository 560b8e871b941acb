//! The parts of linking that are particular to x86-64.

use super::malformed;
use object::{Architecture, elf};
use phlox_shape::Result;

pub(super) const ARCHITECTURE: Architecture = Architecture::X86_64;

/// `jmp [rip]`, and the address that it reads.
pub(super) fn stub(address: usize) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0][..], &address.to_le_bytes()].concat()
}

/// What the word at `at` becomes, so that it refers to `target`.
pub(super) fn relocated(kind: u32, _word: u32, at: i64, target: i64) -> Result<u32> {
    match kind {
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => Ok(i32::try_from(target - at).map_err(malformed)? as u32),
        _ => Err(malformed(format_args!("unexpected relocation {kind}"))),
    }
}

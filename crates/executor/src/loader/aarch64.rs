//! The parts of linking that are particular to AArch64.

use super::malformed;
use object::{Architecture, elf};
use phlox_shape::Result;

pub(super) const ARCHITECTURE: Architecture = Architecture::Aarch64;

/// `ldr x16, .+8` and `br x16`, and the address that they read. Any call may change x16.
pub(super) fn stub(address: usize) -> Vec<u8> {
    [&0x5800_0050u32.to_le_bytes()[..], &0xd61f_0200u32.to_le_bytes(), &address.to_le_bytes()].concat()
}

/// The low bits of a distance, if they hold it with its sign.
fn field(distance: i64, bits: u32) -> Result<u32> {
    match distance >> (bits - 1) {
        -1 | 0 => Ok(distance as u32 & u32::MAX >> (32 - bits)),
        _ => Err(malformed("a relocation does not reach its target")),
    }
}

/// What the word at `at` becomes, so that it refers to `target`. Instructions count in pages of 4 KiB, whatever the
/// system's are.
pub(super) fn relocated(kind: u32, word: u32, at: i64, target: i64) -> Result<u32> {
    let in_page = |scale: u32| match target & ((1 << scale) - 1) {
        0 => Ok(word | (target as u32 & 0xfff) >> scale << 10),
        _ => Err(malformed("a constant is misaligned")),
    };
    match kind {
        elf::R_AARCH64_PREL32 => field(target - at, 32),
        elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26 => Ok(word | field((target - at) >> 2, 26)?),
        elf::R_AARCH64_ADR_PREL_PG_HI21 => {
            let pages = field((target >> 12) - (at >> 12), 21)?;
            Ok(word | (pages & 3) << 29 | pages >> 2 << 5)
        }
        elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => in_page(0),
        elf::R_AARCH64_LDST16_ABS_LO12_NC => in_page(1),
        elf::R_AARCH64_LDST32_ABS_LO12_NC => in_page(2),
        elf::R_AARCH64_LDST64_ABS_LO12_NC => in_page(3),
        elf::R_AARCH64_LDST128_ABS_LO12_NC => in_page(4),
        _ => Err(malformed(format_args!("unexpected relocation {kind}"))),
    }
}

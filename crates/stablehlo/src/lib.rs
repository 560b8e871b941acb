//! Reads StableHLO into HLO, without MLIR.
//!
//! Two forms are read: portable bytecode, as frameworks send it through PJRT and as `jax.export` saves
//! it, and text in the pretty or the generic form, CHLO and Shardy ops included.
//!
//! ```
//! let text = "
//!     func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
//!       %0 = stablehlo.multiply %x, %x : tensor<4xf32>
//!       return %0 : tensor<4xf32>
//!     }";
//! assert!(phlox_stablehlo::recognises(text.as_bytes()));
//! let module = phlox_stablehlo::read(text.as_bytes())?;
//! assert_eq!(module.entry().result_shape().to_string(), "f32[4]");
//! # Ok::<(), phlox_shape::Error>(())
//! ```
#![forbid(unsafe_code)]

mod attribute;
mod bytecode;
mod import;
mod print;
mod text;
mod tree;

use phlox_hlo::Module;
use phlox_shape::{Error, Result};
use std::borrow::Cow;

/// The newest version of portable bytecode that can be read, as major, minor and patch.
pub const NEWEST_VERSION: [u32; 3] = [1, 25, 0];

/// The oldest version of portable bytecode that can be read.
pub const OLDEST_VERSION: [u32; 3] = [0, 9, 0];

/// The module's frontend attribute that lists each parameter's memory kind, separated by commas.
/// It is absent if the program names none, and an entry is empty where it names none.
pub const PARAMETER_MEMORY_KINDS: &str = "parameter_memory_kinds";

/// The same as [`PARAMETER_MEMORY_KINDS`], for the results.
pub const RESULT_MEMORY_KINDS: &str = "result_memory_kinds";

/// Whether `bytes` begin as MLIR bytecode or MLIR text does.
pub fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(bytecode::MAGIC) || text::recognises(&unmarked(&bytes[..bytes.len().min(1 << 16)]))
}

/// Text as UTF-8 with no byte order mark. Windows shells redirect output with one, or as UTF-16.
fn unmarked(bytes: &[u8]) -> Cow<'_, [u8]> {
    let [0xff, 0xfe, units @ ..] = bytes else {
        return bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).into();
    };
    let units: Vec<_> = units.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit)).collect();
    String::from_utf16_lossy(&units).into_bytes().into()
}

/// Reads bytecode or text into a verified module, whose entry is the function `main`.
///
/// Several results become a tuple. Functions that `main` does not reach are left out.
pub fn read(bytes: &[u8]) -> Result<Module> {
    let bytes = &*unmarked(bytes);
    let program = if bytes.starts_with(bytecode::MAGIC) {
        bytecode::read(bytes)?
    } else {
        let text = str::from_utf8(bytes)
            .map_err(|error| Error::invalid(format!("neither MLIR bytecode nor text: {error}")))?;
        text::read(text)?
    };
    import::import(&program)
}

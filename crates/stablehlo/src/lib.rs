//! Reads StableHLO into HLO, without MLIR.
//!
//! Three forms are read: portable bytecode, as frameworks send it through PJRT; text in the pretty or the generic
//! form, CHLO and Shardy ops included; and the container that `jax.export` serialises. A program with symbolic
//! sizes is read as a [`Source`], which gives a module for each choice of them.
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
mod export;
mod import;
mod print;
mod quantisation;
mod signature;
mod text;
mod tree;

pub use export::Source;
pub use signature::{Dimension, Input, Signature, Tree};

use phlox_hlo::{Module, decode_text};
use phlox_shape::Result;

/// The newest version of portable bytecode that can be read, as major, minor and patch.
pub const NEWEST_VERSION: [u32; 3] = [1, 25, 0];

/// The oldest version of portable bytecode that can be read.
pub const OLDEST_VERSION: [u32; 3] = [0, 9, 0];

/// The module's frontend attribute that lists each parameter's memory kind, separated by commas.
/// It is absent if the program names none, and an entry is empty where it names none.
pub const PARAMETER_MEMORY_KINDS: &str = "parameter_memory_kinds";

/// The same as [`PARAMETER_MEMORY_KINDS`], for the results.
pub const RESULT_MEMORY_KINDS: &str = "result_memory_kinds";

/// Whether `bytes` begin as MLIR bytecode, MLIR text or a container of `jax.export` does.
pub fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(bytecode::MAGIC)
        || export::recognises(bytes)
        || text::recognises(&decode_text(&bytes[..bytes.len().min(1 << 16)]))
}

/// Reads a program with no symbolic sizes into a verified module for the CPU, whose entry is the function `main`.
///
/// Several results become a tuple. Functions that `main` does not reach are left out.
pub fn read(bytes: &[u8]) -> Result<Module> {
    Source::read(bytes, "cpu")?.module()
}

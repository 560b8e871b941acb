//! XLA's own flags. Two of them change results. The others tune or debug a compiler that is not here, or allow it
//! liberties that Phlox does not take.

use crate::settings::flag;
use phlox_client::shape::{Error, Result};
use phlox_client::{CompileOptions, Cpu};
use prost::Message;

/// The fields of XLA's `DebugOptions`, which holds `XLA_FLAGS` and JAX's own settings.
#[derive(Message)]
struct Flags {
    #[prost(string, tag = "333")]
    xla_cpu_max_isa: String,
    #[prost(bool, optional, tag = "493")]
    xla_cpu_ftz: Option<bool>,
}

/// Applies an encoded `DebugOptions`. It always holds XLA's defaults, which leave Phlox's own settings alone.
pub fn apply(options: &mut CompileOptions, encoded: &[u8]) -> Result<()> {
    let flags = Flags::decode(encoded)
        .map_err(|error| Error::invalid(format!("malformed debug options: {error}")))?;
    options.keep_denormals |= flags.xla_cpu_ftz == Some(false);
    if options.cpu.is_none() {
        options.cpu = instructions(&flags.xla_cpu_max_isa);
    }
    Ok(())
}

/// Sets a flag for one compilation.
pub fn set(options: &mut CompileOptions, name: &str, text: &str) -> Result<()> {
    match name {
        "xla_cpu_ftz" => options.keep_denormals = !flag(text)?,
        "xla_cpu_max_isa" => options.cpu = instructions(text),
        _ => {}
    }
    Ok(())
}

/// The cap that XLA's name for an instruction set implies. Newer sets, and those of other processors, imply none.
fn instructions(name: &str) -> Option<Cpu> {
    match name.to_ascii_uppercase().as_str() {
        "SSE4_2" | "AVX" => Some(Cpu::Baseline),
        "AVX2" => Some(Cpu::Avx2),
        _ => None,
    }
}

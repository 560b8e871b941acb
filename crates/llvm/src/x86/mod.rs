//! The levels of x86-64, and how LLVM is set up for them.

mod workarounds;

use crate::failed;
use inkwell::{
    OptimizationLevel,
    llvm_sys::support::LLVMParseCommandLineOptions,
    targets::{CodeModel, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple},
};
use phlox_shape::Result;
use std::{ffi::CStr, sync::Once};

/// A command line that turns off passes which take a quarter of LLVM's time and find little in our loops.
/// There is no other way to do that, so it holds for all users of this copy of LLVM.
const SKIPPED_PASSES: [&CStr; 12] = [
    c"phlox",
    c"-disable-lsr",
    c"-disable-constant-hoisting",
    c"-disable-machine-sink",
    c"-disable-copyprop",
    c"-disable-postra-machine-licm",
    c"-disable-postra-machine-sink",
    c"-disable-tail-duplicate",
    c"-disable-early-taildup",
    c"-x86-machine-combiner=false",
    c"-x86-cmov-converter=false",
    // This one aborts on a copy whose load had a mask that proved constant.
    c"-x86-disable-avoid-SFB",
];

/// A level of the instruction set. Code for one runs on every CPU that has it, whatever its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// x86-64 with SSE2.
    Baseline,
    /// x86-64-v3.
    Avx2,
    /// x86-64-v4.
    Avx512,
}

/// A kind of CPU to compile for.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    level: Level,
}

impl Machine {
    /// The CPUs that have this level.
    pub fn new(level: Level) -> Self {
        Self { level }
    }

    /// What the code generator should assume.
    pub fn target(&self) -> phlox_codegen::Target {
        let (vector_bytes, masked_bytes) = match self.level {
            Level::Baseline => (16, usize::MAX),
            Level::Avx2 => (32, 4),
            Level::Avx512 => (64, 1),
        };
        let modern = self.level != Level::Baseline;
        phlox_codegen::Target { vector_bytes, fma: modern, half_conversions: modern, masked_bytes }
    }

    /// Without these, LLVM splits 512-bit vectors in two, and a large frame could skip the stack's guard page.
    pub(crate) const FUNCTION_ATTRIBUTES: [(&str, &str); 3] =
        [("prefer-vector-width", "512"), ("min-legal-vector-width", "512"), ("probe-stack", "inline-asm")];

    pub(crate) fn target_machine(&self) -> Result<TargetMachine> {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            let unused =
                InitializationConfig { asm_parser: false, disassembler: false, ..Default::default() };
            Target::initialize_x86(&unused);
            let options = SKIPPED_PASSES.map(CStr::as_ptr);
            // SAFETY: these are that many static strings. LLVM ignores an option that it does not know.
            unsafe { LLVMParseCommandLineOptions(options.len() as i32, options.as_ptr(), c"".as_ptr()) };
        });
        let cpu = match self.level {
            Level::Baseline => "x86-64",
            Level::Avx2 => "x86-64-v3",
            Level::Avx512 => "x86-64-v4",
        };
        let triple = TargetTriple::create("x86_64-unknown-linux-gnu");
        Target::from_triple(&triple)
            .map_err(failed)?
            .create_target_machine(
                &triple,
                cpu,
                "",
                OptimizationLevel::Less,
                RelocMode::PIC,
                CodeModel::Small,
            )
            .ok_or_else(|| failed(format!("no target machine for {cpu}")))
    }
}

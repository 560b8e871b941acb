//! How LLVM is set up. The objects are ELF on every system, since our own loader links them.

use crate::{arch, failed};
use inkwell::{
    OptimizationLevel,
    llvm_sys::support::LLVMParseCommandLineOptions,
    targets::{CodeModel, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple},
};
use phlox_kernels::Machine;
use phlox_shape::{Error, Result};
use std::{ffi::CStr, sync::Once};

/// A command line that turns off passes which take a quarter of LLVM's time and find little in our loops.
/// There is no other way to do that, so it holds for all users of this copy of LLVM.
const SKIPPED_PASSES: [&CStr; 9] = [
    c"phlox",
    c"-disable-lsr",
    c"-disable-constant-hoisting",
    c"-disable-machine-sink",
    c"-disable-copyprop",
    c"-disable-postra-machine-licm",
    c"-disable-postra-machine-sink",
    c"-disable-tail-duplicate",
    c"-disable-early-taildup",
];

pub(crate) fn function_attributes() -> impl Iterator<Item = (&'static str, &'static str)> {
    // A large frame could otherwise skip the stack's guard page.
    arch::FUNCTION_ATTRIBUTES.iter().copied().chain([("probe-stack", "inline-asm")])
}

/// Code for an instruction set runs on every CPU that has it, whatever its model.
pub(crate) fn target_machine(machine: Machine) -> Result<TargetMachine> {
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        arch::register(&InitializationConfig {
            asm_parser: false,
            disassembler: false,
            ..Default::default()
        });
        let options: Vec<_> =
            SKIPPED_PASSES.iter().chain(arch::SKIPPED_PASSES).map(|option| option.as_ptr()).collect();
        // SAFETY: these are that many static strings. LLVM ignores an option that it does not know.
        unsafe { LLVMParseCommandLineOptions(options.len() as i32, options.as_ptr(), c"".as_ptr()) };
    });
    let (isa, name) = (machine.isa, std::env::consts::ARCH);
    let (cpu, features) = arch::cpu(isa).ok_or_else(|| Error::invalid(format!("{name} has no {isa:?}")))?;
    let triple = TargetTriple::create(&format!("{name}-unknown-linux-gnu"));
    Target::from_triple(&triple)
        .map_err(failed)?
        .create_target_machine(
            &triple,
            cpu,
            features,
            OptimizationLevel::Less,
            RelocMode::PIC,
            CodeModel::Small,
        )
        .ok_or_else(|| failed(format!("no target machine for {cpu}")))
}

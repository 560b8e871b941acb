//! Internal to Phlox, with no promise of stability: the CPU back end. Kernel IR goes in, and object code
//! comes out. This is the only crate that links LLVM.

mod control;
mod faults;
mod memory;
mod setup;
mod translate;
mod workarounds;

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
mod arch;

use inkwell::targets::{FileType, TargetMachine};
use inkwell::{context::Context, module::Module, passes::PassBuilderOptions};
use phlox_codegen::kir::{Function, Inst};
use phlox_kernels::Machine;
use phlox_shape::{Error, Result};

/// What [`compile`] produces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// A relocatable object.
    Object,
    /// Assembly text.
    Assembly,
    /// LLVM IR text, after optimisation.
    Ir,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::internal(format!("LLVM: {error}"))
}

/// Compiles each batch of named kernels as one module, up to `threads` at once. It takes a batch when it can start
/// on it, and stops at one that is an error. Calls on different threads are independent.
pub fn compile(
    machine: Machine,
    batches: impl Iterator<Item = Result<Vec<(String, Function)>>>,
    threads: usize,
    output: Output,
) -> Result<Vec<Vec<u8>>> {
    let job = |kernels: Vec<_>| move |context: &Context| module(machine, context, &kernels, output);
    faults::run(batches.map(|batch| batch.map(job)), threads)
}

fn module(
    machine: Machine,
    context: &Context,
    kernels: &[(String, Function)],
    output: Output,
) -> Result<Vec<u8>> {
    let target = setup::target_machine(machine)?;
    let module: Module = context.create_module("phlox");
    module.set_triple(&target.get_triple());
    module.set_data_layout(&target.get_target_data().get_data_layout());
    for (name, function) in kernels {
        translate::function(machine, context, &module, name, function).map_err(failed)?;
    }
    if cfg!(debug_assertions) {
        module.verify().map_err(failed)?;
    }
    // The kernel IR arrives with its values shared and hoisted. Only compiled loops, whose arrays
    // live in slots, have anything left for LLVM's optimiser to find.
    let has_loop =
        |f: &Function| f.block(Function::ENTRY).iter().any(|&v| matches!(f.inst(v), Inst::While(..)));
    if kernels.iter().any(|(_, function)| has_loop(function)) {
        let passes = "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";
        module.run_passes(passes, &target, PassBuilderOptions::create()).map_err(failed)?;
    }
    write(&target, &module, output)
}

fn write(machine: &TargetMachine, module: &Module, output: Output) -> Result<Vec<u8>> {
    let file = match output {
        Output::Ir => return Ok(module.print_to_string().to_bytes().to_vec()),
        Output::Object => FileType::Object,
        Output::Assembly => FileType::Assembly,
    };
    Ok(machine.write_to_memory_buffer(module, file).map_err(failed)?.as_slice().to_vec())
}

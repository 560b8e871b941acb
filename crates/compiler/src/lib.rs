//! The compiler's driver: an HLO module goes in, and a program for `phlox-executor` comes out.
//!
//! ```
//! use phlox_compiler::{Hooks, Options, compile};
//! use phlox_executor::{Launch, Loaded, Pool};
//!
//! let module = "HloModule double
//! ENTRY main {
//!   x = f32[3] parameter(0)
//!   ROOT sum = f32[3] add(x, x)
//! }".parse()?;
//! let loaded = Loaded::new(&compile(&module, &Options::default(), &Hooks::default())?.program)?;
//! assert_eq!(loaded.arena_bytes(), 0);
//!
//! let (pool, x, mut sum) = (Pool::new(2)?, [1f32, 2.0, 3.0], [0f32; 3]);
//! let (arguments, results) = ([x.as_ptr().cast()], [sum.as_mut_ptr().cast()]);
//! // SAFETY: both arrays have the module's shapes, and it needs no arena.
//! unsafe { loaded.run(&Launch::new(&pool, &arguments, &results, std::ptr::null_mut()))? };
//! assert_eq!(sum, [2.0, 4.0, 6.0]);
//! # Ok::<(), phlox_shape::Error>(())
//! ```
#![forbid(unsafe_code)]

mod back_end;
mod dot;
mod hooks;

pub use hooks::{Hooks, Stage};
pub use phlox_kernels::Isa;

use phlox_codegen::Fused;
use phlox_executor::program::Program;
use phlox_hlo::Module;
use phlox_kernels::Machine;
use phlox_llvm::Output;
use phlox_shape::Result;

/// How to compile.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Gives IEEE 754 behaviour for denormal numbers, in place of flushing them to zero.
    pub keep_denormals: bool,
    /// The instruction set to compile for, if not this CPU's. It must be of this CPU's architecture.
    pub isa: Option<Isa>,
    /// The most threads to compile on; 0 means one for each core.
    pub threads: usize,
    /// Leaves every loop to the executor, so that a profile can see its steps.
    #[doc(hidden)]
    pub open_loops: bool,
    /// Verifies the module after each pass, and checks the buffer plan. Debug builds always do.
    pub check: bool,
    /// Changes to what is detected of the CPU, such as `l2=512K,l3=16M`. They affect speed, memory and the order
    /// of sums. The sizes are `l1`, `l2` and `l3`, and `step_ns` is the time that starting a step takes.
    pub machine: String,
    /// Stops planning loop nests after this many decisions, to find the one that causes a fault.
    #[doc(hidden)]
    pub most_nests: Option<usize>,
}

/// The compiler's result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The program. It takes and gives the bytes of each array, or of one device's shard of it, in the order of the
    /// entry's layout for it.
    pub program: Program,
    /// The module that the program's steps come from, optimised and fused.
    pub module: Module,
}

/// Verifies and compiles a module.
pub fn compile(module: &Module, options: &Options, hooks: &Hooks) -> Result<Compiled> {
    let span = tracing::Span::current();
    phlox_passes::thread::run(|| span.in_scope(|| drive(module, options, hooks)))
}

fn drive(source: &Module, options: &Options, hooks: &Hooks) -> Result<Compiled> {
    let (isa, check) = (options.isa.unwrap_or_else(Isa::detect), options.check || cfg!(debug_assertions));
    let mut machine = Machine::detect().with(&options.machine).map_err(|error| error.at("the machine"))?;
    machine.isa = isa;
    let mut passes = phlox_passes::Options::default();
    (passes.keep_denormals, passes.verify) = (options.keep_denormals, check);
    passes.allocates = true;
    hooks.dump(Stage::Partitioned, || {
        let partitioned = phlox_passes::partition(source, &passes)?;
        let gathers: String = partitioned.gathers.iter().map(|line| format!("// {line}\n")).collect();
        Ok(format!("{gathers}{}", partitioned.module))
    })?;
    let optimised = hooks.run("optimise", || {
        // Numbering walks the call graph, which must be sound.
        source.verify()?;
        let mut module = source.clone();
        module.number_origins();
        phlox_passes::optimize(&module, &passes)
    })?;
    hooks.dump(Stage::Optimised, || Ok(optimised.to_string()))?;

    let planning = phlox_codegen::Options { machine, passes, most_nests: options.most_nests };
    let fused = hooks.run("fuse", || Fused::new(optimised, &planning))?;
    hooks.dump(Stage::Fused, || Ok(fused.module().to_string()))?;
    hooks.dump(Stage::Nests, || Ok(fused.nests()))?;
    hooks.dump(Stage::Refusals, || Ok(fused.explain()))?;
    hooks.dump(Stage::Graph, || Ok(dot::graph(fused.module())))?;
    let plan = hooks.run("assign buffers", || phlox_buffers::assign(fused.module()))?;
    hooks.dump(Stage::Buffers, || Ok(plan.to_string()))?;
    if check {
        fused.check()?;
        phlox_buffers::check(fused.module(), &plan)?;
    }

    let (mut program, kernels) = hooks
        .run("emit", || phlox_codegen::lower(&fused, &plan, options.keep_denormals, options.open_loops))?;
    let kernels = back_end::named(kernels);
    hooks.dump(Stage::Steps, || Ok(format!("{:#?}\n", program.entry)))?;
    hooks.dump(Stage::Kernels, || {
        Ok(kernels.iter().map(|(name, kernel)| format!("{name}:\n{kernel}\n")).collect())
    })?;
    for (stage, output) in [(Stage::LlvmIr, Output::Ir), (Stage::Assembly, Output::Assembly)] {
        hooks.dump(stage, || {
            let text =
                phlox_llvm::compile(machine, std::iter::once(Ok(kernels.clone())), 1, output)?.concat();
            Ok(String::from_utf8_lossy(&text).into_owned())
        })?;
    }
    program.objects = hooks.run("llvm", || back_end::compile(machine, kernels, options.threads, hooks))?;
    Ok(Compiled { program, module: fused.into_module() })
}

//! The only calls of the compiler.

use super::Settings;
use crate::Cpu;
use phlox_compiler::{Compiled, Hooks, Options, Stage};
use phlox_executor::program::Program;
use phlox_hlo::Module;
use phlox_shape::{Error, Result, ensure};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

fn run(module: &Module, settings: &Settings, hooks: &Hooks) -> Result<Compiled> {
    let mut options = Options::default();
    (options.keep_denormals, options.isa) = (settings.keep_denormals, Some(Cpu::isa(settings.cpu)));
    options.machine = crate::target::machine_changes();
    (options.threads, options.open_loops) = (settings.threads.unwrap_or(0), settings.open_loops);
    phlox_compiler::compile(module, &options, hooks)
}

pub(crate) fn program(module: &Module, settings: &Settings, cancel: Option<&AtomicBool>) -> Result<Program> {
    let mut hooks = Hooks::default();
    hooks.cancel = cancel;
    Ok(run(module, settings, &hooks)?.program)
}

pub(crate) fn optimised(module: &Module, settings: &Settings) -> Result<Module> {
    Ok(run(module, settings, &Hooks::default())?.module)
}

pub(crate) fn stages() -> Vec<&'static str> {
    Stage::ALL.iter().map(|stage| stage.name()).collect()
}

pub(crate) fn dump(module: &Module, settings: &Settings, stage: &str) -> Result<String> {
    let stages: Vec<_> = Stage::ALL.iter().copied().filter(|known| known.name() == stage).collect();
    ensure!(!stages.is_empty(), "the compiler has no stage `{stage}`");
    let (text, enough, mut hooks) = (OnceLock::new(), AtomicBool::new(false), Hooks::default());
    let keep = |_, dumped: &str| enough.store(text.set(dumped.to_owned()).is_ok(), Ordering::Relaxed);
    (hooks.stages, hooks.cancel) = (&stages, Some(&enough));
    hooks.dump = Some(&keep);
    let outcome = run(module, settings, &hooks);
    text.into_inner()
        .ok_or_else(|| outcome.err().unwrap_or_else(|| Error::internal(format!("no dump of {stage:?}"))))
}

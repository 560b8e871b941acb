//! The `phlox` command.
#![forbid(unsafe_code)]

mod arrays;
mod bench;
mod cache;
mod calls;
mod check;
mod compile;
mod convert;
mod devices;
mod input;
mod inspect;
mod narrow;
mod profile;
mod reference;
mod run;
mod session;
mod settings;
mod sizes;

use clap::{CommandFactory, Parser};
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, atomic::AtomicBool};

const EXAMPLES: &str = "Examples:
  phlox run model.pb x.npy y.npy --output results    Run a module, and save its results as .npy files
  phlox run model.mlir arguments.npz                 Run StableHLO on the arrays of an archive
  phlox run model.mlir weights.safetensors x.npy     Take the weights by name, and the rest by position
  phlox bench model.pb --plugin xla_cuda_plugin.so   Time it on a GPU, with seeded arguments
  phlox check snapshot.pb                            Compare compiled results with the recorded ones
  phlox convert model.pb                             Print a protobuf as HLO text
  phlox compile model.pb --output model.phlox        Save an executable";

/// Compiles XLA programs to native code and runs them.
#[derive(Parser)]
#[command(name = "phlox", version, after_help = EXAMPLES)]
enum Command {
    /// Run a module once, and print or save its results
    Run(run::Run),
    /// Time a module's compilation and its runs
    Bench(bench::Bench),
    /// Show where a module's run time goes
    Profile(profile::Profile),
    /// Print a stage of a module's compilation
    Inspect(inspect::Inspect),
    /// Verify a module, and compare its compiled results with a snapshot's or the interpreter's
    Check(check::Check),
    /// Write a module as HLO text or protobuf
    Convert(convert::Convert),
    /// Save a module as an executable, which runs without the compiler
    Compile(compile::Compile),
    /// List the devices of this machine's CPU, or of a PJRT plugin
    Devices(devices::Devices),
    /// Show or clear the disk cache
    Cache(cache::Cache),
    /// Print the script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    // Nothing needs cleaning up, and this also ends a run that is inside LLVM or the interpreter.
    let always = Arc::new(AtomicBool::new(true));
    signal_hook::flag::register_conditional_shutdown(signal_hook::consts::SIGINT, 130, always).ok();
    let out = &mut io::BufWriter::new(io::stdout());
    let outcome = match Command::parse() {
        Command::Run(command) => command.execute(out),
        Command::Bench(command) => command.execute(out),
        Command::Profile(command) => command.execute(out),
        Command::Inspect(command) => command.execute(out),
        Command::Check(command) => command.execute(out),
        Command::Convert(command) => command.execute(out),
        Command::Completions { shell } => completions(shell, out),
        Command::Compile(command) => command.execute(),
        Command::Devices(command) => command.execute(out),
        Command::Cache(command) => command.execute(out),
    };
    match outcome.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error)
            if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn completions(shell: clap_complete::Shell, out: &mut dyn Write) -> anyhow::Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "phlox", &mut script);
    Ok(out.write_all(&script)?)
}

/// Writes a line to standard error, if anyone is listening.
fn note(message: impl std::fmt::Display) {
    writeln!(io::stderr(), "phlox: {message}").ok();
}

/// A time to three or four figures, in the unit that suits it.
fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (unit, name) = units.into_iter().find(|&(unit, _)| seconds >= unit).unwrap_or((1e-9, "ns"));
    let value = seconds / unit;
    format!("{value:.*} {name}", if value < 10.0 { 2 } else { 1 })
}

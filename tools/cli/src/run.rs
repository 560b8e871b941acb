//! `phlox run`.

use crate::input::Files;
use crate::session::Session;
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use phlox_hlo::Snapshot;
use phlox_shape::{Array, Literal};
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Backend {
    /// Native code
    Cpu,
    /// The slow reference evaluator
    Interpreter,
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    files: Files,
    /// Write the result's arrays here as 0.npy, 1.npy, ...
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Also write the module, its arguments and its result here, as an HloSnapshot
    #[arg(long, value_name = "FILE.pb")]
    snapshot: Option<PathBuf>,
    /// What runs the module
    #[arg(long, value_enum, default_value = "cpu", conflicts_with = "plugin")]
    backend: Backend,
    #[command(flatten)]
    settings: Settings,
}

impl Run {
    fn result(&self) -> Result<Literal> {
        if let (Backend::Cpu, None) = (self.backend, &self.snapshot) {
            return Session::new(&self.files, &self.settings)?.finish();
        }
        let input = self.files.module(&self.settings.target)?;
        ensure!(self.snapshot.is_none() || input.copies() == 1, "a snapshot holds the values of one replica");
        let arguments = self.files.values(&input)?;
        let result = match self.backend {
            Backend::Cpu => Session::start(&input, Some(arguments.clone()), &self.settings)?.finish()?,
            Backend::Interpreter => self.settings.interpret(&input, &arguments)?,
        };
        if let Some(path) = &self.snapshot {
            let mut snapshot = Snapshot::from(input.module().clone());
            (snapshot.arguments, snapshot.result) = (arguments, Some(result.clone()));
            fs::write(path, snapshot.to_protobuf())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(result)
    }

    pub fn execute(&self, out: &mut dyn Write) -> Result<()> {
        let result = self.result()?;
        let arrays: Vec<&Array> =
            result.leaves().into_iter().filter_map(|leaf| leaf.as_array().ok()).collect();
        let Some(folder) = &self.output else {
            return Ok(arrays
                .iter()
                .enumerate()
                .try_for_each(|(i, array)| writeln!(out, "{i}: {}", array.summary()))?);
        };
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        for (i, array) in arrays.iter().enumerate() {
            let path = folder.join(format!("{i}.npy"));
            let written = File::create(&path).and_then(|mut file| array.write_npy(&mut file));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

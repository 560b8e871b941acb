//! `phlox inspect`.

use crate::settings::Target;
use anyhow::Result;
use clap::builder::PossibleValuesParser;
use phlox_client::Client;
use std::io::Write;
use std::path::PathBuf;

const DEFAULT: &str = if cfg!(feature = "compiler") { "fused" } else { "input" };

#[derive(clap::Args)]
pub struct Inspect {
    /// A module in any form that `run` reads
    module: PathBuf,
    /// The stage to print
    #[arg(long, default_value = DEFAULT, value_parser = PossibleValuesParser::new(Client::stages()))]
    stage: String,
    #[command(flatten)]
    target: Target,
}

impl Inspect {
    pub fn execute(&self, out: &mut dyn Write) -> Result<()> {
        let input = self.target.read(&self.module, None)?;
        let text = Client::cpu()?.dump(input.module(), &self.target.options(&input), &self.stage)?;
        Ok(writeln!(out, "{}", text.trim_end())?)
    }
}

//! `phlox compile`.

use crate::settings::Target;
use anyhow::Result;
use phlox_client::Client;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Compile {
    /// A module in any form that `run` reads
    module: PathBuf,
    /// Where to save the executable
    #[arg(long, value_name = "FILE.phlox")]
    output: PathBuf,
    #[command(flatten)]
    target: Target,
}

impl Compile {
    pub fn execute(&self) -> Result<()> {
        let input = self.target.read(&self.module, None)?;
        let client = Client::new(&input.client_options())?;
        Ok(client.compile(input.module(), &self.target.options(&input))?.save(&self.output)?)
    }
}

//! `phlox convert`.

use crate::{input::Input, sizes::Sizes};
use anyhow::{Context, Result};
use std::io::Write;
use std::path::PathBuf;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    /// HLO text
    Text,
    /// An HloModuleProto
    Protobuf,
}

#[derive(clap::Args)]
pub struct Convert {
    /// A module in any form that `run` reads
    module: PathBuf,
    /// Where to write it [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The form to write [default: protobuf if the output ends in .pb, and otherwise text]
    #[arg(long, value_enum, value_name = "FORM")]
    to: Option<Form>,
    #[command(flatten)]
    sizes: Sizes,
}

impl Convert {
    pub fn execute(&self, out: &mut dyn Write) -> Result<()> {
        let input = Input::read(&self.module, &self.sizes, None)?;
        let is_pb = self.output.as_ref().and_then(|path| path.extension()).is_some_and(|end| end == "pb");
        let bytes = match self.to.unwrap_or(if is_pb { Form::Protobuf } else { Form::Text }) {
            Form::Text => format!("{}\n", input.module().to_string().trim_end()).into_bytes(),
            Form::Protobuf => input.module().to_protobuf(),
        };
        match &self.output {
            Some(path) => {
                std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
            }
            None => Ok(out.write_all(&bytes)?),
        }
    }
}

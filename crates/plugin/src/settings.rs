//! Options, from the environment and from the caller, which has the last word.

use phlox_client::shape::{Error, Result, ensure};
use phlox_client::{ClientOptions, CompileOptions};
use std::{fmt::Display, path::PathBuf, str::FromStr, time::Duration};

/// The options that a variable `PHLOX_NAME` sets.
const VARIABLES: [&str; 8] = [
    "threads",
    "memory_limit",
    "keep_packed",
    "collective_timeout",
    "dump_dir",
    "dump_arguments",
    "keep_denormals",
    "cpu",
];

#[derive(Default)]
pub struct Settings {
    pub client: ClientOptions,
    /// What every compilation starts from.
    pub compile: CompileOptions,
    /// Where to write each program that is compiled.
    pub dump: Option<PathBuf>,
    /// Whether to write it again with the arguments of its first run.
    pub dump_arguments: bool,
    /// This process's number, and the number of processes if it is given.
    pub node_id: u32,
    pub nodes: u32,
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T> {
    text.parse().map_err(|error| Error::invalid(format!("cannot read `{text}`: {error}")))
}

pub fn flag(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(Error::invalid(format!("expected true, false, 1 or 0, found `{text}`"))),
    }
}

/// `inf` is no limit.
fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = parse(text)?;
    ensure!(seconds > 0.0, "expected a positive number of seconds, found `{text}`");
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// Sets an option of one compilation, and says whether there is one of that name.
pub fn set_compile_option(options: &mut CompileOptions, name: &str, text: &str) -> Result<bool> {
    match name {
        "keep_denormals" => options.keep_denormals = flag(text)?,
        "threads" => options.threads = Some(parse(text)?),
        "cpu" => options.cpu = Some(text.parse()?),
        _ => return Ok(false),
    }
    Ok(true)
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let mut settings = Self::default();
        for name in VARIABLES {
            let variable = format!("PHLOX_{}", name.to_uppercase());
            if let Some(text) = std::env::var_os(&variable).filter(|text| !text.is_empty()) {
                settings.set(name, &text.to_string_lossy()).map_err(|error| error.at(variable))?;
            }
        }
        Ok(settings)
    }

    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        match name {
            "cpu_device_count" => self.client.devices = parse(text)?,
            "asynchronous" => self.client.synchronous = !flag(text)?,
            "threads" => self.client.threads = Some(parse(text)?),
            "memory_limit" => self.client.memory.limit = Some(parse(text)?),
            "keep_packed" => self.client.memory.keep_packed = flag(text)?,
            "collective_timeout" => self.client.collective_timeout = seconds(text)?,
            "cache_dir" => self.client.cache.folder = Some(text.into()),
            "dump_dir" => self.dump = Some(text.into()),
            "dump_arguments" => self.dump_arguments = flag(text)?,
            "node_id" => self.node_id = parse(text)?,
            "num_nodes" => self.nodes = parse(text)?,
            "partition_index" => {}
            _ => ensure!(set_compile_option(&mut self.compile, name, text)?, "there is no such option"),
        }
        Ok(())
    }
}

//! `phlox bench`.

use crate::duration;
use crate::input::Files;
use crate::session::Session;
use crate::settings::{Settings, seconds};
use anyhow::Result;
use phlox_client::ExecuteOptions;
use std::io::Write;
use std::time::{Duration, Instant};

/// More samples than this tell nothing new.
const MOST_RUNS: usize = 200_000;

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    files: Files,
    /// How long to keep running
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Print the compile time, every run time and the temporary memory as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Bench {
    pub fn execute(&self, out: &mut dyn Write) -> Result<()> {
        let (session, options) = (Session::new(&self.files, &self.settings)?, ExecuteOptions::default());
        session.warm_up(&options)?;
        let (mut runs, begin) = (Vec::new(), Instant::now());
        while runs.is_empty() || runs.len() < MOST_RUNS && begin.elapsed() < self.seconds {
            runs.push(session.time(&options)?.as_secs_f64());
        }

        let (compile_seconds, temp_bytes) =
            (session.compile_time.as_secs_f64(), session.executable.memory_usage()?.temp_bytes);
        if self.json {
            let report = serde_json::json!({"compile_seconds": compile_seconds, "run_seconds": runs, "temp_bytes": temp_bytes});
            return Ok(writeln!(out, "{report}")?);
        }
        runs.sort_by(f64::total_cmp);
        let [least, median, slow] = [0, 5, 9].map(|tenths| duration(runs[runs.len() * tenths / 10]));
        writeln!(out, "compile    {}", duration(compile_seconds))?;
        writeln!(
            out,
            "run        {median} (median of {}; least {least}, 90th percentile {slow})",
            runs.len()
        )?;
        Ok(writeln!(out, "temporary  {temp_bytes} bytes")?)
    }
}

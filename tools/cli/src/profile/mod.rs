//! `phlox profile`.

mod cores;
mod floor;
mod record;
mod source;
mod table;

use crate::duration;
use crate::input::Files;
use crate::session::Session;
use crate::settings::{Settings, seconds};
use anyhow::{Context, Result};
use cores::Forecast;
use floor::Floor;
use phlox_client::{Attribute, ExecuteOptions};
use record::Record;
use source::Source;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use table::Table;

/// The lines of each list that are shown.
const MOST_LINES: usize = 15;

#[derive(clap::Args)]
pub struct Profile {
    #[command(flatten)]
    files: Files,
    /// How long to keep running
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Write each thread's timeline here, for https://ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// List every line, not only the slowest
    #[arg(long)]
    all: bool,
    /// List every step, in the program's order
    #[arg(long)]
    in_order: bool,
    /// Predict the time on this many cores, and show the steps that would keep them idle
    #[arg(long, value_name = "N", conflicts_with_all = ["trace", "in_order"], value_parser = clap::value_parser!(u16).range(1..=4096))]
    cores: Option<u16>,
    /// The memory bandwidth of those cores together, in GB/s
    #[arg(long, value_name = "GB/S", requires = "cores", value_parser = bandwidth)]
    bandwidth: Option<f64>,
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
}

fn bandwidth(text: &str) -> Result<f64> {
    let rate = text.parse().ok().filter(|rate: &f64| (1e-6..=1e9).contains(rate));
    Ok(1e9 * rate.context("expected a positive number of GB/s")?)
}

/// The threads that can work on a run at one moment.
fn threads(session: &Session) -> usize {
    let stated = session.devices[0].attributes().into_iter().find_map(|attribute| match attribute {
        (name, Attribute::Integer(count)) if name == "threads" => Some(count as usize),
        _ => None,
    });
    stated.unwrap_or(1).min(std::thread::available_parallelism().map_or(1, usize::from))
}

/// A record of the program with none of its loops compiled. The command may lack the compiler for that.
fn with_open_loops(session: &mut Session, length: Duration) -> Result<Record> {
    let mut options = session.executable.options();
    options.open_loops = true;
    session.executable = session.client.compile(session.executable.module(), &options)?;
    Record::measure(session, length, false)
}

impl Profile {
    pub fn execute(&self, out: &mut dyn Write) -> Result<()> {
        anyhow::ensure!(
            !self.settings.platform.is_plugin(),
            "a plugin does not report its steps, so use `bench`"
        );
        let mut session = Session::new(&self.files, &self.settings)?;
        let most = if self.all || self.in_order { usize::MAX } else { MOST_LINES };
        if let Some(cores) = self.cores {
            let forecast = Forecast::new(&session, cores.into(), self.bandwidth, self.seconds)?;
            return if self.json {
                Ok(writeln!(out, "{}", forecast.json())?)
            } else {
                forecast.write(out, most)
            };
        }

        session.warm_up(&ExecuteOptions::default())?;
        let (begin, executable, threads) = (Instant::now(), session.executable.clone(), threads(&session));
        let mut record = Record::measure(&session, self.seconds, self.trace.is_some())?;
        let (source, mut floor) = (Source::new(executable.module()), Floor::measure(&session, threads)?);
        if let Some(path) = &self.trace {
            let trace = source.trace(&record.events, begin);
            std::fs::write(path, trace).with_context(|| format!("cannot write {}", path.display()))?;
        }
        if record.has_compiled_loops() {
            match with_open_loops(&mut session, self.seconds / 2) {
                Ok(open) => record.look_into_loops(&open),
                Err(error) => crate::note(format_args!("the steps of compiled loops are not shown: {error}")),
            }
        }
        let mut table = Table::new(&record, &source, &mut floor);
        if !self.in_order {
            table.sort_by_time();
        }
        if self.json {
            let mut report = table.json();
            (report["runs"], report["threads"]) = (record.runs.into(), threads.into());
            (report["core_flops"], report["core_bandwidth"]) = (floor.peak.into(), floor.bandwidth.into());
            return Ok(writeln!(out, "{report}")?);
        }
        let (runs, time) = (record.runs, duration(record.seconds));
        writeln!(
            out,
            "{runs} runs of {time} each. Counts and times are for one run; a loop's include its steps."
        )?;
        let memory = floor.bandwidth.map(|rate| format!(" and {:.1} GB/s", rate / 1e9)).unwrap_or_default();
        let peak = floor.peak / 1e9;
        writeln!(
            out,
            "`floor` is the least time at a core's {peak:.0} GFLOP/s (in f32){memory}, as a share of that taken."
        )?;
        Ok(table.write(out, most)?)
    }
}

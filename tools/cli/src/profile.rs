//! `phlox profile`.

use crate::duration;
use crate::input::Files;
use crate::session::Session;
use crate::settings::{Settings, seconds};
use anyhow::{Context, Result};
use phlox_client::{ExecuteOptions, StepTiming};
use phlox_hlo::Instruction;
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A trace holds the start of the runs, and stays small enough to open.
const TRACE_EVENTS: usize = 200_000;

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
    /// List the steps in the program's order, not the slowest first
    #[arg(long)]
    in_order: bool,
    #[command(flatten)]
    settings: Settings,
}

struct Row {
    step: StepTiming,
    count: u64,
    time: Duration,
}

#[derive(Default)]
struct Record {
    /// By step number.
    rows: Vec<Option<Row>>,
    events: Vec<StepTiming>,
}

impl Record {
    fn add(&mut self, timing: &StepTiming, tracing: bool) {
        if tracing && self.events.len() < TRACE_EVENTS {
            self.events.push(*timing);
        }
        if !timing.helping {
            self.rows.resize_with(self.rows.len().max(timing.step + 1), || None);
            let row =
                self.rows[timing.step].get_or_insert(Row { step: *timing, count: 0, time: Duration::ZERO });
            row.count += 1;
            row.time += timing.end - timing.start;
        }
    }
}

/// The source instructions in canonical order.
struct Source<'a>(Vec<&'a Instruction>);

/// A module's names may hold line breaks, or codes that a terminal would obey.
fn on_one_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

impl Source<'_> {
    /// The step's instruction, and where the user wrote it.
    fn describe(&self, step: &StepTiming) -> (String, String) {
        let Some(instruction) = step.origin.and_then(|origin| self.0.get(origin as usize)) else {
            return (format!("step {}", step.step), String::new());
        };
        let (info, shape) = (&instruction.info, instruction.shape.to_string());
        let place = match info.metadata.source_file.as_str() {
            "" => info.metadata.op_name.clone(),
            file => format!("{file}:{}", info.metadata.source_line),
        };
        let name = if info.name.is_empty() { instruction.op.name() } else { &info.name };
        (format!("{name} {shape:.40}{}", if shape.len() > 40 { "..." } else { "" }), place)
    }

    fn trace(&self, events: &[StepTiming], begin: Instant) -> String {
        let threads = events.iter().map(|event| event.thread + 1).max().unwrap_or(0);
        let names = (0..threads).map(|thread| {
            let name = if thread == 0 { "caller".to_owned() } else { format!("worker {thread}") };
            json!({"ph": "M", "pid": 1, "tid": thread + 1, "name": "thread_name", "args": {"name": name}})
        });
        let spans = events.iter().map(|event| {
            let (name, place) = self.describe(event);
            let [start, length] = [event.start - begin, event.end - event.start].map(|time| time.as_nanos() as f64 / 1e3);
            let args = json!({"step": event.step, "source": place, "helping": event.helping});
            json!({"ph": "X", "pid": 1, "tid": event.thread + 1, "ts": start, "dur": length, "name": name, "cat": event.kind, "args": args})
        });
        let lines: Vec<_> = names.chain(spans).map(|event| event.to_string()).collect();
        format!("{{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n{}\n]}}\n", lines.join(",\n"))
    }
}

impl Profile {
    pub fn execute(&self, out: &mut dyn Write) -> Result<()> {
        anyhow::ensure!(
            !self.settings.platform.is_plugin(),
            "a plugin does not report its steps, so use `bench`"
        );
        let session = Session::new(&self.files, &self.settings)?;
        session.time(&ExecuteOptions::default())?;

        let record = Arc::new(Mutex::new(Record::default()));
        let (shared, tracing, mut options) =
            (record.clone(), self.trace.is_some(), ExecuteOptions::default());
        options.observer = Some(Arc::new(move |timing| {
            shared.lock().unwrap_or_else(PoisonError::into_inner).add(timing, tracing)
        }));
        let (mut runs, mut total, begin) = (0.0, 0.0, Instant::now());
        while runs == 0.0 || begin.elapsed() < self.seconds {
            total += session.time(&options)?.as_secs_f64();
            runs += 1.0;
        }

        let (module, record) =
            (session.executable.module(), record.lock().unwrap_or_else(PoisonError::into_inner));
        let source = Source(module.canonical_order().into_iter().map(|(c, id)| &module[c][id]).collect());
        if let Some(path) = &self.trace {
            let trace = source.trace(&record.events, begin);
            std::fs::write(path, trace).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let mut rows: Vec<_> = record.rows.iter().flatten().collect();
        if !self.in_order {
            rows.sort_by_key(|row| std::cmp::Reverse(row.time));
        }
        writeln!(
            out,
            "{runs} runs of {} each. Counts and times are for one run; a loop's include its steps.",
            duration(total / runs)
        )?;
        writeln!(out, " step    count       time   share  GFLOP/s     GB/s  kind           instruction")?;
        for Row { step, count, time } in rows {
            let (seconds, (name, place)) = (time.as_secs_f64(), source.describe(step));
            let [name, place] = [name, place].map(|text| on_one_line(&text));
            let [flops, bytes] = [step.flops, step.bytes]
                .map(|amount| amount as f64 * *count as f64 / seconds.max(1e-9) / 1e9);
            let (count, time, share) =
                (*count as f64 / runs, duration(seconds / runs), 100.0 * seconds / total);
            let (number, kind) = (step.step, step.kind);
            let line = format!(
                "{number:5} {count:8.0} {time:>10} {share:6.1}% {flops:8.1} {bytes:8.1}  {kind:13}  {name}  {place}"
            );
            writeln!(out, "{}", line.trim_end().replace(char::is_control, " "))?;
        }
        Ok(())
    }
}

//! `phlox profile --cores`: the predicted time on a machine with more cores.

use super::record::Record;
use super::source::{Description, Source, on_one_line};
use crate::duration;
use crate::session::Session;
use anyhow::{Result, ensure};
use phlox_client::ExecuteOptions;
use phlox_client::rehearsal::{Costs, Prediction, Rehearsal, Share};
use serde_json::{Value, json};
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// More rehearsals than this tell nothing new.
const MOST_RUNS: usize = 51;

pub struct Forecast {
    cores: usize,
    /// In bytes a second.
    bandwidth: Option<f64>,
    costs: Costs,
    are_costs_measured: bool,
    one_core_seconds: f64,
    /// Its times include what the client does around the steps.
    prediction: Prediction,
    /// The most idle time first.
    steps: Vec<(usize, Description, Share)>,
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2]
}

impl Forecast {
    pub fn new(session: &Session, cores: usize, bandwidth: Option<f64>, length: Duration) -> Result<Self> {
        let devices = session.devices.len();
        ensure!(devices == 1, "--cores predicts a run on one device, and this program has {devices}");
        let (record, mut alone) =
            (Record::measure(session, Duration::ZERO, false)?, ExecuteOptions::default());
        alone.threads = Some(1);
        let (measured, mut rehearsed) = (Costs::measure(), alone.clone());
        let (costs, are_costs_measured) = (measured.unwrap_or_default(), measured.is_some());
        // Taking turns spreads the machine's noise over both. The first of each may have to get its scratch memory.
        let (mut runs, mut around, mut rehearsals, begin) =
            (Vec::new(), Vec::new(), Vec::new(), Instant::now());
        while runs.len() < 2 || runs.len() < MOST_RUNS && begin.elapsed() < length {
            runs.push(session.time(&alone)?.as_secs_f64());
            let rehearsal = rehearsed.rehearsal.insert(Arc::new(Rehearsal::new(cores, costs))).clone();
            around.push(session.time(&rehearsed)?.as_secs_f64() - rehearsal.seconds());
            rehearsals.push(rehearsal);
        }
        // The first may have been cut before the executor knew the true times of short steps.
        rehearsals.reverse();
        rehearsals[0].blend(&rehearsals);
        let (mut prediction, around) = (rehearsals[0].predict(bandwidth), median(around).max(0.0));
        let Prediction { seconds, cold_seconds, critical_seconds, .. } = &mut prediction;
        [seconds, cold_seconds, critical_seconds].into_iter().for_each(|time| *time += around);
        let source = Source::new(session.executable.module());
        let shares = record.rows.iter().filter_map(|(&number, row)| {
            Some((number, source.describe(&row.step), *prediction.steps.get(number)?))
        });
        let mut steps = Vec::from_iter(shares);
        steps.sort_by(|a, b| b.2.idle_seconds.total_cmp(&a.2.idle_seconds));
        Ok(Self {
            cores,
            bandwidth,
            costs,
            are_costs_measured,
            one_core_seconds: median(runs),
            prediction,
            steps,
        })
    }

    /// A step's part of the time of all cores.
    fn idle_share(&self, share: &Share) -> f64 {
        share.idle_seconds / self.cores as f64 / self.prediction.seconds
    }

    pub fn write(&self, out: &mut dyn Write, most: usize) -> Result<()> {
        let Self { cores, costs, prediction, .. } = self;
        let (gain, idle) = (
            self.one_core_seconds / prediction.seconds,
            self.steps.iter().map(|step| self.idle_share(&step.2)),
        );
        writeln!(out, "one core       {}, measured", duration(self.one_core_seconds))?;
        let (warm, cold) = (duration(prediction.seconds), duration(prediction.cold_seconds));
        writeln!(
            out,
            "{:14} {warm}, predicted: {gain:.1} times as fast ({cold} after a pause)",
            format!("{cores} cores")
        )?;
        writeln!(out, "critical path  {}", duration(prediction.critical_seconds))?;
        writeln!(out, "idle           {:.0}% of the cores' time", 100.0 * idle.sum::<f64>())?;
        let [wake, barrier, seat] =
            [costs.wake_ns, costs.barrier_ns, costs.seat_ns].map(|ns| duration(ns / 1e9));
        writeln!(
            out,
            "\nThis is a prediction. Each piece was timed on one thread, and the scheduler replayed for {cores}."
        )?;
        writeln!(out, "Waking a thread costs {wake}, and a barrier {barrier} and {seat} for each thread.")?;
        if !self.are_costs_measured {
            writeln!(
                out,
                "Those costs are typical ones, since there was no second core free to measure them on."
            )?;
        }
        match self.bandwidth {
            Some(rate) => {
                writeln!(out, "Every operand and result passes through memory, at {} GB/s.", rate / 1e9)?
            }
            None => writeln!(out, "Memory bandwidth is not in it, unless you give --bandwidth.")?,
        }
        writeln!(out, "\nThe steps that keep cores idle\n   step    idle   one core   critical  pieces")?;
        for (number, Description { kind, name, place, .. }, share) in self.steps.iter().take(most) {
            let [work, critical] = [share.work_seconds, share.critical_seconds].map(duration);
            let (idle, pieces) = (100.0 * self.idle_share(share), share.pieces);
            let line = format!(
                "{number:7} {idle:6.1}% {work:>10} {critical:>10} {pieces:7}  {kind:14} {name}  {place}"
            );
            writeln!(out, "{}", on_one_line(line.trim_end()))?;
        }
        Ok(())
    }

    pub fn json(&self) -> Value {
        let Self { costs, prediction, .. } = self;
        let steps = self.steps.iter().map(|(number, Description { kind, name, place, .. }, share)| {
            json!({
                "step": number.to_string(), "kind": kind, "instruction": name, "source": place, "pieces": share.pieces,
                "one_core_seconds": share.work_seconds, "critical_seconds": share.critical_seconds,
                "idle_share": self.idle_share(share),
            })
        });
        json!({
            "cores": self.cores, "bandwidth": self.bandwidth,
            "one_core_seconds": self.one_core_seconds, "predicted_seconds": prediction.seconds,
            "predicted_cold_seconds": prediction.cold_seconds, "critical_path_seconds": prediction.critical_seconds,
            "costs_measured": self.are_costs_measured, "wake_seconds": costs.wake_ns / 1e9, "barrier_seconds": costs.barrier_ns / 1e9,
            "barrier_seconds_per_thread": costs.seat_ns / 1e9, "steps": Vec::from_iter(steps),
        })
    }
}

//! The time of each step, from the reports of many runs.

use crate::session::Session;
use anyhow::Result;
use phlox_client::{ExecuteOptions, StepTiming};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A trace holds the start of the runs, and stays small enough to open.
const TRACE_EVENTS: usize = 200_000;
/// How much of the quickest step's time, in a loop that is not compiled, is that of starting and timing any step.
const OVERHEAD: f64 = 0.95;

/// A step's figures for one run.
#[derive(Clone)]
pub struct Row {
    pub step: StepTiming,
    pub count: f64,
    pub seconds: f64,
    /// The time of all threads that worked on it.
    pub core_seconds: f64,
    /// Whether other steps are within it.
    pub has_steps: bool,
    /// The steps of a compiled loop, whose times are estimates.
    pub inner: Vec<Row>,
}

#[derive(Default)]
pub struct Record {
    /// By step number.
    pub rows: BTreeMap<usize, Row>,
    pub events: Vec<StepTiming>,
    pub runs: usize,
    /// The mean time of a run.
    pub seconds: f64,
}

impl Record {
    fn add(&mut self, step: &StepTiming, tracing: bool) {
        if tracing && self.events.len() < TRACE_EVENTS {
            self.events.push(*step);
        }
        let (seconds, inner) = ((step.end - step.start).as_secs_f64(), Vec::new());
        let new = Row { step: *step, count: 0.0, seconds: 0.0, core_seconds: 0.0, has_steps: false, inner };
        let row = self.rows.entry(step.step).or_insert(new);
        row.core_seconds += seconds;
        if !step.helping {
            (row.count, row.seconds) = (row.count + 1.0, row.seconds + seconds);
        }
    }

    /// Runs the program for this long, and at least once.
    pub fn measure(session: &Session, length: Duration, tracing: bool) -> Result<Self> {
        let (shared, mut options) = (Arc::new(Mutex::new(Self::default())), ExecuteOptions::default());
        let record = shared.clone();
        options.observer = Some(Arc::new(move |step| {
            record.lock().unwrap_or_else(PoisonError::into_inner).add(step, tracing)
        }));
        let (mut runs, mut total, begin) = (0, 0.0, Instant::now());
        while runs == 0 || begin.elapsed() < length {
            (runs, total) = (runs + 1, total + session.time(&options)?.as_secs_f64());
        }
        let mut record = std::mem::take(&mut *shared.lock().unwrap_or_else(PoisonError::into_inner));
        (record.runs, record.seconds) = (runs, total / runs as f64);
        let holders = Vec::from_iter(record.rows.values().filter_map(|row| row.step.within));
        holders
            .into_iter()
            .for_each(|number| _ = record.rows.entry(number).and_modify(|row| row.has_steps = true));
        for row in record.rows.values_mut() {
            [&mut row.count, &mut row.seconds, &mut row.core_seconds]
                .into_iter()
                .for_each(|x| *x /= runs as f64);
        }
        record.share_out_nests();
        Ok(record)
    }

    /// The steps within one, at any depth. They follow it.
    fn within(&self, number: usize) -> impl Iterator<Item = &Row> {
        let later = self.rows.range(number + 1..).map(|entry| entry.1);
        later.take_while(move |row| row.step.within.is_some_and(|holder| holder >= number))
    }

    /// A nest's tiles run at the same time, so each of their steps gets its share of the nest's time.
    fn share_out_nests(&mut self) {
        let nests = self.rows.values().filter(|row| row.step.kind == "nest").map(|row| row.step.step);
        for nest in Vec::from_iter(nests) {
            let own = self.within(nest).filter(|row| row.step.within == Some(nest));
            let scale = (self.rows[&nest].seconds / own.map(|row| row.seconds).sum::<f64>()).min(1.0);
            let count = self.within(nest).count();
            self.rows.range_mut(nest + 1..).take(count).for_each(|(_, row)| row.seconds *= scale);
        }
    }

    pub fn has_compiled_loops(&self) -> bool {
        self.rows.values().any(|row| row.step.kind == "compiled loop")
    }

    /// Divides each compiled loop's time among its steps, as they divide it in a record of the same program with no
    /// loop compiled.
    pub fn look_into_loops(&mut self, open: &Self) {
        let loops = |record: &Self, origin| {
            let is_it =
                |row: &&Row| matches!(row.step.kind, "while" | "compiled loop") && row.step.origin == origin;
            Vec::from_iter(record.rows.values().filter(is_it).map(|row| row.step.step))
        };
        let compiled = self.rows.values().filter(|row| row.step.kind == "compiled loop");
        let twins = compiled.filter_map(|row| {
            let turn = loops(self, row.step.origin).iter().position(|&number| number == row.step.step)?;
            Some((row.step.step, *loops(open, row.step.origin).get(turn)?))
        });
        for (number, twin) in Vec::from_iter(twins) {
            let mut inner = Vec::from_iter(open.within(twin).filter(|row| !row.has_steps).cloned());
            let each =
                inner.iter().map(|row| row.seconds / row.count).fold(f64::INFINITY, f64::min) * OVERHEAD;
            let total: f64 = inner.iter().map(|row| row.seconds - each * row.count).sum();
            for callout in Vec::from_iter(self.within(number).map(|row| row.step.step)) {
                self.rows.remove(&callout);
            }
            let Some(whole) = self.rows.get_mut(&number) else { continue };
            for row in &mut inner {
                let seconds = (row.seconds - each * row.count) * whole.seconds / total.max(f64::MIN_POSITIVE);
                (row.seconds, row.core_seconds) = (seconds, row.core_seconds - row.seconds + seconds);
            }
            (whole.has_steps, whole.inner) = (!inner.is_empty(), inner);
        }
    }
}

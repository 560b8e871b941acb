//! The profile's lines: one for each step, and their totals.

use super::floor::Floor;
use super::record::{Record, Row};
use super::source::{Description, Source, on_one_line};
use crate::duration;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{Result, Write};

/// The figures for one run of a step, or of several steps together.
#[derive(Clone, Copy, Default)]
struct Figures {
    count: f64,
    seconds: f64,
    core_seconds: f64,
    floor_seconds: f64,
    flops: f64,
    bytes: f64,
}

struct Line {
    /// `7.2` is the third step of the compiled loop 7.
    label: String,
    within: Option<usize>,
    has_steps: bool,
    is_estimate: bool,
    description: Description,
    figures: Figures,
}

pub struct Table {
    lines: Vec<Line>,
    run_seconds: f64,
}

const HEADING: &str = "    count       time   share   floor  GFLOP/s     GB/s";

impl Figures {
    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.seconds += other.seconds;
        self.core_seconds += other.core_seconds;
        self.floor_seconds += other.floor_seconds;
        self.flops += other.flops;
        self.bytes += other.bytes;
    }

    fn floor_share(&self) -> f64 {
        self.floor_seconds / self.core_seconds.max(1e-12)
    }

    fn text(&self, run_seconds: f64) -> String {
        let (count, time, share) = (self.count, duration(self.seconds), 100.0 * self.seconds / run_seconds);
        if self.flops + self.bytes == 0.0 {
            return format!("{count:9.0} {time:>10} {share:6.1}% {:25}", "");
        }
        let [flops, bytes] = [self.flops, self.bytes].map(|amount| amount / self.seconds.max(1e-9) / 1e9);
        format!(
            "{count:9.0} {time:>10} {share:6.1}% {:6.0}% {flops:8.1} {bytes:8.1}",
            100.0 * self.floor_share()
        )
    }

    /// These, added to an object.
    fn json(&self, mut object: Value) -> Value {
        let Self { count, seconds, flops, bytes, .. } = *self;
        let fields = [("count", count), ("seconds", seconds), ("flops", flops), ("bytes", bytes)];
        fields.into_iter().for_each(|(name, value)| object[name] = value.into());
        object["floor_share"] = self.floor_share().into();
        object
    }
}

/// Writes the first lines of a list, and what the rest come to.
fn section(out: &mut dyn Write, title: &str, lines: Vec<(f64, String)>, most: usize) -> Result<()> {
    writeln!(out, "\n{title}")?;
    lines.iter().take(most).try_for_each(|line| writeln!(out, "{}", on_one_line(line.1.trim_end())))?;
    match lines.get(most..) {
        Some(rest @ [_, ..]) => {
            let time = duration(rest.iter().map(|line| line.0).sum());
            writeln!(out, "and {} more, which take {time}; --all lists them", rest.len())
        }
        _ => Ok(()),
    }
}

impl Table {
    pub fn new(record: &Record, source: &Source, floor: &mut Floor) -> Self {
        let mut line = |row: &Row, label: String, holder: Option<usize>| {
            let (description, &Row { count, seconds, core_seconds, has_steps, .. }) =
                (source.describe(&row.step), row);
            let times = if has_steps { 0.0 } else { count };
            let floor_seconds = times * floor.seconds(&row.step, description.types);
            let [flops, bytes] = [row.step.flops, row.step.bytes].map(|amount| amount as f64 * times);
            let figures = Figures { count, seconds, core_seconds, floor_seconds, flops, bytes };
            Line {
                label,
                within: holder.or(row.step.within),
                has_steps,
                is_estimate: holder.is_some(),
                description,
                figures,
            }
        };
        let mut lines = Vec::new();
        for (&number, row) in &record.rows {
            lines.push(line(row, number.to_string(), None));
            lines.extend(
                row.inner.iter().enumerate().map(|(i, row)| line(row, format!("{number}.{i}"), Some(number))),
            );
        }
        Self { lines, run_seconds: record.seconds }
    }

    pub fn sort_by_time(&mut self) {
        self.lines.sort_by(|a, b| b.figures.seconds.total_cmp(&a.figures.seconds));
    }

    /// The slowest first. A loop is not counted, since its steps are.
    fn totals<'a, K: Ord>(&'a self, key: impl Fn(&'a Description) -> K) -> Vec<(K, Figures)> {
        let mut totals = BTreeMap::<K, Figures>::new();
        for line in self.lines.iter().filter(|line| !line.has_steps) {
            totals.entry(key(&line.description)).or_default().add(&line.figures);
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
        totals
    }

    /// Writes each list, or its first `most` lines.
    pub fn write(&self, out: &mut dyn Write, most: usize) -> Result<()> {
        let text = |figures: &Figures, start: &str, end: String| {
            (figures.seconds, format!("{start:>7}{}  {end}", figures.text(self.run_seconds)))
        };
        let forms = self.totals(|step| (step.kind, &step.form));
        let forms =
            forms.iter().map(|((kind, form), figures)| text(figures, "", format!("{kind:14} {form}")));
        section(out, &format!("By kind and shape\n       {HEADING}"), forms.collect(), most)?;
        let places = self.totals(|step| &step.place);
        if places.iter().any(|place| !place.0.is_empty()) {
            let name = |place: &str| if place.is_empty() { "(no source)" } else { place }.to_owned();
            let places = places.iter().map(|(place, figures)| text(figures, "", name(place)));
            section(out, &format!("By source line\n       {HEADING}"), places.collect(), most)?;
        }
        let steps = self.lines.iter().map(|line| {
            let Description { kind, name, place, .. } = &line.description;
            let (seconds, text) = text(&line.figures, &line.label, format!("{kind:14} {name}  {place}"));
            (if line.has_steps { 0.0 } else { seconds }, text)
        });
        section(out, &format!("Steps\n   step{HEADING}"), steps.collect(), most)?;
        if self.lines.iter().any(|line| line.is_estimate) {
            writeln!(
                out,
                "\nA step N.M is within the compiled loop N. Its share of that loop's time is an estimate."
            )?;
        }
        Ok(())
    }

    pub fn json(&self) -> Value {
        let steps = self.lines.iter().map(|line| {
            let Description { kind, name, form, place, .. } = &line.description;
            line.figures.json(json!({
                "step": line.label, "within": line.within.map(|holder| holder.to_string()), "has_steps": line.has_steps,
                "estimated": line.is_estimate, "kind": kind, "instruction": name, "shape": form, "source": place,
            }))
        });
        let forms = self.totals(|step| (step.kind, &step.form)).into_iter();
        let places = self.totals(|step| &step.place).into_iter();
        json!({
            "run_seconds": self.run_seconds,
            "steps": Vec::from_iter(steps),
            "by_kind": Vec::from_iter(forms.map(|((kind, form), sum)| sum.json(json!({"kind": kind, "shape": form})))),
            "by_source": Vec::from_iter(places.map(|(place, sum)| sum.json(json!({"source": place})))),
        })
    }
}

//! Predicts a run's time on more cores than there are. This is internal to Phlox, and may change in any release.
//!
//! A rehearsed run cuts its steps and schedules its blocks as it would for that many threads, but does all the pieces
//! on one, and times each. A replay then hands them out by the scheduler's own rules.

mod costs;
mod path;
mod replay;

pub use costs::Costs;

use crate::graph::Graph;
use crate::loaded::Step;
use crate::pool::Deal;
use costs::median;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// Work that follows the span before it. Times are in nanoseconds.
enum Span {
    /// Each step's time in a stretch that one thread does.
    Alone(BTreeMap<usize, f64>),
    Shared(Shared),
    SideBySide(Vec<Node>),
}

/// A step's pieces, with what its [`Deal`] needs.
struct Shared {
    step: usize,
    threads: usize,
    is_for_all: bool,
    pieces: Vec<Piece>,
}

enum Piece {
    Plain(f64),
    Tile(Vec<Span>),
}

/// A step of a block that runs side by side.
struct Node {
    spans: Vec<Span>,
    successors: Vec<u32>,
    waits: u32,
    is_pinned: bool,
}

/// What one step did in all.
#[derive(Clone, Copy, Default)]
struct Total {
    ns: f64,
    bytes: f64,
}

#[derive(Default)]
struct Record {
    spans: Vec<Span>,
    totals: Vec<Total>,
    /// The step that is running, and when it was last charged.
    current: Option<(usize, Instant)>,
    began: Option<Instant>,
    ended: Option<Instant>,
    is_in_piece: bool,
}

/// The times of one run's pieces, when it is cut for this many cores.
pub struct Rehearsal {
    cores: usize,
    costs: Costs,
    record: Mutex<Record>,
}

/// A step's part in a [`Prediction`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Share {
    /// Its time on one core.
    pub work_seconds: f64,
    /// The time of all cores that were idle while it ran, shared equally with whatever ran beside it.
    pub idle_seconds: f64,
    /// Its part of the critical path.
    pub critical_seconds: f64,
    /// The most pieces that it was cut into.
    pub pieces: usize,
}

/// What a replay found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prediction {
    /// The time of a run that follows another at once.
    pub seconds: f64,
    /// The time of one that finds the threads asleep.
    pub cold_seconds: f64,
    /// The longest chain of pieces that must follow each other.
    pub critical_seconds: f64,
    /// By step number.
    pub steps: Vec<Share>,
}

/// About how many of a nest's tiles are unfinished while this one runs, if each thread takes its own in step with the rest.
pub(crate) fn unfinished_at(tile: usize, tiles: usize, threads: usize) -> usize {
    let deal = Deal::new(tiles.try_into().unwrap_or(u32::MAX), threads, (0, threads), false);
    let stretch = deal.stretches().find(|stretch| tile < stretch.end as usize);
    tiles - stretch.map_or(0, |stretch| tile - stretch.start as usize) * deal.seats.len()
}

/// Visits each time, with its step.
fn each_time(spans: &mut [Span], visit: &mut dyn FnMut(usize, &mut f64)) {
    for span in spans {
        match span {
            Span::Alone(times) => times.iter_mut().for_each(|(&step, ns)| visit(step, ns)),
            Span::Shared(Shared { step, pieces, .. }) => pieces.iter_mut().for_each(|piece| match piece {
                Piece::Plain(ns) => visit(*step, ns),
                Piece::Tile(spans) => each_time(spans, visit),
            }),
            Span::SideBySide(nodes) => nodes.iter_mut().for_each(|node| each_time(&mut node.spans, visit)),
        }
    }
}

impl Record {
    /// Charges the time so far to the step that is running.
    fn charge(&mut self, clock_ns: f64) -> Option<usize> {
        let ((step, since), now) = (self.current.take()?, Instant::now());
        let ns = ((now - since).as_nanos() as f64 - clock_ns).max(0.0);
        (self.totals[step].ns, self.ended) = (self.totals[step].ns + ns, Some(now));
        match self.spans.last_mut() {
            Some(Span::Alone(times)) => *times.entry(step).or_default() += ns,
            _ => self.spans.push(Span::Alone([(step, ns)].into())),
        }
        Some(step)
    }

    fn resume(&mut self, step: Option<usize>) {
        self.current = step.map(|step| (step, Instant::now()));
    }
}

impl Rehearsal {
    /// One that has not been run yet.
    pub fn new(cores: usize, costs: Costs) -> Self {
        Self { cores: cores.max(1), costs, record: Mutex::default() }
    }

    pub(crate) fn cores(&self) -> usize {
        self.cores
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The record, unless this is within a piece, all of whose work counts as that piece's.
    fn outside_pieces(&self) -> Option<MutexGuard<'_, Record>> {
        Some(self.record()).filter(|record| !record.is_in_piece)
    }

    /// Runs a step.
    pub(crate) fn step(&self, step: &Step, work: impl FnOnce()) {
        let Some(mut record) = self.outside_pieces() else { return work() };
        let (outer, steps) = (record.charge(self.costs.clock_ns), record.totals.len().max(step.number + 1));
        record.totals.resize(steps, Total::default());
        record.totals[step.number].bytes += step.bytes as f64;
        record.began.get_or_insert_with(Instant::now);
        record.resume(Some(step.number));
        drop(record);
        work();
        let mut record = self.record();
        record.charge(self.costs.clock_ns);
        record.resume(outer);
    }

    /// Runs a step's pieces, unless this is within a piece already.
    pub(crate) fn deal(
        &self,
        step: &Step,
        tasks: usize,
        task: &dyn Fn(usize),
        (threads, is_for_all): (usize, bool),
        are_tiles: bool,
    ) -> bool {
        let Some(mut record) = self.outside_pieces() else { return false };
        let (outer, before) = (record.charge(self.costs.clock_ns), std::mem::take(&mut record.spans));
        record.is_in_piece = !are_tiles;
        drop(record);
        let (mut last, mut total) = (Instant::now(), 0.0);
        let pieces = Vec::from_iter((0..tasks).map(|number| {
            if are_tiles {
                self.record().resume(outer);
                task(number);
                let mut record = self.record();
                record.charge(self.costs.clock_ns);
                return Piece::Tile(std::mem::take(&mut record.spans));
            }
            task(number);
            let since = std::mem::replace(&mut last, Instant::now());
            let ns = ((last - since).as_nanos() as f64 - self.costs.clock_ns).max(0.0);
            total += ns;
            Piece::Plain(ns)
        }));
        let mut record = self.record();
        (record.spans, record.is_in_piece) = (before, false);
        record.totals[step.number].ns += total;
        record.spans.push(Span::Shared(Shared { step: step.number, threads, is_for_all, pieces }));
        record.resume(outer);
        true
    }

    /// Runs a block's steps, unless this is within a piece.
    pub(crate) fn side_by_side(
        &self,
        graph: &Graph,
        steps: &[Step],
        is_pinned: impl Fn(&Step) -> bool,
        run: impl Fn(&Step),
    ) -> bool {
        let Some(mut record) = self.outside_pieces() else { return false };
        let (outer, before) = (record.charge(self.costs.clock_ns), std::mem::take(&mut record.spans));
        drop(record);
        let nodes = Vec::from_iter(steps.iter().enumerate().map(|(i, step)| {
            run(step);
            let (spans, successors) = (std::mem::take(&mut self.record().spans), graph.successors[i].clone());
            Node { spans, successors, waits: graph.waits[i], is_pinned: is_pinned(step) }
        }));
        let mut record = self.record();
        record.spans = before;
        record.spans.push(Span::SideBySide(nodes));
        record.resume(outer);
        true
    }

    /// Gives each piece its median time in these rehearsals of the same program. Whatever interrupted one piece of one
    /// run would otherwise be on the critical path. That time is spread over all pieces instead.
    pub fn blend(&self, all: &[Arc<Self>]) {
        let times = |rehearsal: &Self| {
            let mut times = Vec::new();
            each_time(&mut rehearsal.record().spans, &mut |_, ns| times.push(*ns));
            times
        };
        let (count, mut runs) = (times(self).len(), Vec::from_iter(all.iter().map(|other| times(other))));
        runs.retain(|run| run.len() == count);
        if runs.is_empty() {
            return;
        }
        let medians = Vec::from_iter((0..count).map(|i| median(runs.iter().map(|run| run[i]))));
        let scale = median(runs.iter().map(|run| run.iter().sum())) / medians.iter().sum::<f64>().max(1.0);
        let (Record { spans, totals, .. }, mut medians) = (&mut *self.record(), medians.into_iter());
        totals.iter_mut().for_each(|total| total.ns = 0.0);
        each_time(spans, &mut |step, ns| {
            *ns = scale * medians.next().unwrap_or(0.0);
            totals[step].ns += *ns;
        });
    }

    /// How long the rehearsal took, from its first step to its last.
    pub fn seconds(&self) -> f64 {
        let record = self.record();
        record.began.zip(record.ended).map_or(0.0, |(from, to)| (to - from).as_secs_f64())
    }

    /// Replays the run. With a bandwidth, in bytes a second, every operand and result passes through that.
    pub fn predict(&self, bandwidth: Option<f64>) -> Prediction {
        let record = self.record();
        let share = |total: &Total| Share { work_seconds: total.ns / 1e9, pieces: 1, ..Share::default() };
        let mut steps = Vec::from_iter(record.totals.iter().map(share));
        let memory_share =
            |total: &Total| bandwidth.map_or(0.0, |rate| total.bytes / rate * 1e9 / total.ns.max(1.0));
        let memory_shares = Vec::from_iter(record.totals.iter().map(memory_share));
        let mut replay = replay::Replay::new(self.cores, &self.costs, &memory_shares);
        let [cold, warm] = [(); 2].map(|()| replay.run(&record.spans) / 1e9);
        steps.iter_mut().zip(replay.idle_ns()).for_each(|(step, ns)| step.idle_seconds = ns / 1e9);
        path::count_pieces(&record.spans, &mut steps);
        path::charge(&record.spans, &mut steps);
        Prediction {
            seconds: warm,
            cold_seconds: cold,
            critical_seconds: steps.iter().map(|step| step.critical_seconds).sum(),
            steps,
        }
    }
}

impl std::fmt::Debug for Rehearsal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rehearsal").field("cores", &self.cores).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FREE: Costs = Costs { clock_ns: 0.0, signal_ns: 0.0, wake_ns: 0.0, barrier_ns: 1e-9, seat_ns: 0.0 };

    fn shared(step: usize, threads: usize, pieces: impl Iterator<Item = Piece>) -> Span {
        Span::Shared(Shared { step, threads, is_for_all: step > 0, pieces: pieces.collect() })
    }

    fn plain(step: usize, threads: usize, micros: &[f64]) -> Span {
        shared(step, threads, micros.iter().map(|time| Piece::Plain(time * 1e3)))
    }

    fn alone(step: usize, micros: f64) -> Span {
        Span::Alone([(step, micros * 1e3)].into())
    }

    /// Each step moves a byte a nanosecond.
    fn predict(cores: usize, costs: Costs, bandwidth: Option<f64>, spans: Vec<Span>) -> Prediction {
        let (totals, rehearsal) = (vec![Total { ns: 1.0, bytes: 1.0 }; 2], Rehearsal::new(cores, costs));
        *rehearsal.record() = Record { spans, totals, ..Record::default() };
        rehearsal.predict(bandwidth)
    }

    fn micros<const N: usize>(seconds: [f64; N]) -> [f64; N] {
        seconds.map(|time| (time * 1e6).round())
    }

    #[test]
    fn a_serial_step_is_blamed_for_the_idle_cores() {
        let found = predict(4, FREE, None, vec![plain(0, 4, &[10.0; 8]), alone(1, 30.0)]);
        assert_eq!(micros([found.seconds, found.critical_seconds]), [50.0, 40.0]);
        assert_eq!(micros([0, 1].map(|step| found.steps[step].idle_seconds)), [0.0, 90.0]);
    }

    #[test]
    fn pieces_are_stolen_and_wait_for_memory() {
        let uneven = || vec![plain(0, 2, &[30.0, 30.0, 30.0, 10.0, 10.0, 10.0])];
        assert_eq!(
            micros([None, Some(0.5e9)].map(|rate| predict(2, FREE, rate, uneven()).seconds)),
            [60.0, 240.0]
        );
    }

    #[test]
    fn sleepers_are_woken_as_a_tree() {
        let found = predict(21, Costs { wake_ns: 50e3, ..FREE }, None, vec![plain(0, 21, &[200.0; 21])]);
        assert_eq!(micros([found.seconds, found.cold_seconds]), [200.0, 300.0]);
    }

    #[test]
    fn steps_overlap_unless_they_depend_or_are_pinned() {
        let diamond = |is_pinned| {
            let edges = [(0, vec![1, 2]), (1, vec![3]), (1, vec![3]), (2, vec![])];
            let node =
                |(waits, successors)| Node { spans: vec![alone(0, 10.0)], successors, waits, is_pinned };
            let found = predict(8, FREE, None, vec![Span::SideBySide(edges.map(node).into())]);
            micros([found.seconds, found.critical_seconds])
        };
        assert_eq!([false, true].map(diamond), [[30.0; 2], [40.0; 2]]);
    }

    #[test]
    fn tiles_share_their_steps_with_spare_threads() {
        let tiles = (0..2).map(|_| Piece::Tile(vec![plain(1, 4, &[10.0; 4])]));
        assert_eq!(micros([predict(8, FREE, None, vec![shared(0, 8, tiles)]).seconds]), [10.0]);
    }
}

//! Chooses how each traversal walks its positions, by emitting candidates and pricing the result.
//!
//! Emitting costs a hundredth of what the back end does, and the price sees everything: a lane pattern that
//! became a gather, a value that left the loop, a division that did not cancel.

use super::{
    Emitter, Form, Prefetch, Statement, Stream, gcd, reduce,
    walk::{Tiling, Unrolled},
};
use crate::array;
use crate::kir::{Builder, Val};
use phlox_hlo::{Module, Op};
use phlox_kernels::Machine;
use phlox_shape::Result;

/// Where a statement's code will be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Placement {
    /// In a kernel that is given part of the range.
    Ranged,
    /// In a kernel that always does everything.
    Whole,
    /// Within a compiled loop, where small arrays can live in registers.
    Inline,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Schedule {
    /// The walk over the results.
    pub tiling: Tiling,
    /// Whether the lanes run along the reduction rather than across the results.
    pub along: bool,
    /// The walk over the reduction. Across the results, its lanes are separate accumulators.
    pub reduction: Tiling,
    /// The lanes of one register.
    pub register: usize,
}

/// What emitting one schedule shows about better ones.
#[derive(Clone, Default)]
pub(super) struct Notes {
    /// The row lengths at which a position had to be divided at run time, and those at which each lane had to.
    pub rows: Vec<usize>,
    pub breaks: Vec<usize>,
    /// Whether a load's lanes lay far apart.
    pub has_strides: bool,
    /// Whether padding or a joint was looked for at run time, and the trips at which that starts or stops mattering.
    has_tests: bool,
    edges: Vec<usize>,
}

/// A statement's schedules.
#[derive(Clone, Debug)]
pub(crate) struct Schedules {
    traversals: Vec<(usize, Schedule)>,
    /// The estimated time of the whole statement.
    pub cycles: f64,
    /// See [`Statement::bytes`].
    pub bytes: usize,
}

/// Arrays this small are separate scalars within a compiled loop.
const SCALARS: usize = 4;
/// The most vectors that are spelled out in place of a loop.
const UNROLLED_VECTORS: usize = 8;
/// Past this many instructions in a loop, allocating registers takes more than linear time.
const CROWDED: f64 = 2000.0;

impl Schedules {
    pub fn new(
        module: &Module,
        statement: &Statement,
        machine: Machine,
        placement: Placement,
    ) -> Result<Self> {
        let widths = statement
            .body
            .iter()
            .filter(|(_, x)| array(&x.shape).elements() > 1)
            .map(|(_, x)| array(&x.shape).ty());
        let widths: Vec<_> = widths.map(|ty| ty.real().accumulator().bytes()).collect();
        // Where 64-bit indices meet 32-bit data, the data should fill its registers.
        let width = if widths.contains(&4) { 4 } else { widths.into_iter().max().unwrap_or(4) };
        let bytes = statement.bytes();
        let mut schedules = Self { traversals: Vec::new(), cycles: 0.0, bytes };
        let traversals = statement.traversals();
        for traversal in traversals.iter().copied().enumerate() {
            let search = Search {
                module,
                statement,
                machine,
                placement,
                memory_cycles: (bytes / 128 / traversals.len()) as f64,
                traversal,
                register: machine.vector_bytes() / width,
            };
            let best = search.run()?;
            schedules.traversals.push((traversal.1, best.schedule));
            schedules.cycles += best.cycles;
        }
        Ok(schedules)
    }

    /// The least range that is worth giving a thread.
    pub fn grain(&self) -> usize {
        let (size, Schedule { tiling, .. }) = self.traversals[0];
        if tiling.splits_rows(size) { tiling.lanes } else { tiling.row }
    }

    /// The `streams` are the kernel's buffers after the statement's own.
    pub fn emit<'b>(
        &self,
        module: &Module,
        statement: &Statement,
        b: &'b Builder,
        buffers: &[Val<'b>],
        range: Option<(Val<'b>, Val<'b>)>,
        streams: &[Stream],
    ) {
        let (inputs, outputs) = buffers.split_at(statement.body.parameters().len());
        for (traversal, &(size, schedule)) in self.traversals.iter().enumerate() {
            let mut emitter = Emitter::new(module, &statement.body, b, inputs, schedule);
            emitter
                .streams
                .extend((buffers.len()..).zip(streams).map(|(number, &stream)| (b.buffer(number), stream)));
            emitter.prefetch = Prefetch::of(&statement.body);
            emitter.traversal(statement, (traversal, size), outputs, range);
        }
    }
}

struct Search<'a> {
    module: &'a Module,
    statement: &'a Statement,
    machine: Machine,
    placement: Placement,
    memory_cycles: f64,
    traversal: (usize, usize),
    register: usize,
}

#[derive(Clone)]
struct Trial {
    schedule: Schedule,
    cycles: f64,
    /// The cycles, and a charge for the time that the code takes to compile.
    price: f64,
    notes: Notes,
}

impl Trial {
    /// Earlier candidates are the simpler ones, so a later one must win clearly.
    fn or(self, later: Self) -> Self {
        if later.price < 0.96 * self.price { later } else { self }
    }
}

impl Search<'_> {
    fn trial(&self, schedule: Schedule) -> Result<Trial> {
        let (b, body) = (Builder::new(self.machine), &self.statement.body);
        let parameters = body.parameters().len();
        let buffers = Vec::from_iter((0..self.statement.buffers()).map(|number| b.buffer(number)));
        let mut emitter = Emitter::new(self.module, body, &b, &buffers[..parameters], schedule);
        emitter.traversal(self.statement, self.traversal, &buffers[parameters..], None);
        let (mut notes, failure) = (std::mem::take(&mut emitter.notes), emitter.failure.take());
        let (size, edges) = (self.traversal.1, emitter.indices.edges.iter());
        notes.edges.extend(edges.filter(|edge| edge.0 == schedule.tiling.vectors(size)).map(|edge| edge.1));
        notes.has_tests = emitter.indices.has_tests;
        drop(emitter);
        notes.rows.retain(|&row| row < size && size.is_multiple_of(row));
        for list in [&mut notes.rows, &mut notes.breaks, &mut notes.edges] {
            list.sort_unstable();
            list.dedup();
        }
        let function = b.finish();
        let cycles = function.cycles(self.machine);
        let charge = if self.placement == Placement::Inline { 0.05 } else { 1.0 };
        // Twice the code must buy a tenth of the time, part of which memory takes whatever the schedule.
        let weight = function.weight(self.machine);
        let price = (cycles + self.memory_cycles + charge * weight) * (weight + 100.0).powf(0.15 * charge);
        let price = price * (weight / CROWDED).max(1.0).powf(1.5);
        failure.map_or(Ok(Trial { schedule, cycles, price, notes }), Err)
    }

    fn run(&self) -> Result<Trial> {
        let (size, register, body) = (self.traversal.1, self.register, &self.statement.body);
        let base = Schedule { register, ..Schedule::default() };
        let scalars = self.placement == Placement::Inline && size <= SCALARS;
        let Some((_, reduction)) = reduce::looped(body).next() else {
            if scalars {
                return self.trial(Schedule {
                    tiling: Tiling { unrolled: Unrolled::All, ..Tiling::flat(1) },
                    ..base
                });
            }
            // More lanes overlap a long chain of dependent steps, such as a window's taps.
            let chained =
                body.iter().any(|(_, x)| matches!(x.op, Op::ReduceWindow { .. }) || x.op.is_transcendental());
            let widths = [register, 2 * register, 4 * register];
            let wide = size >= 16 * register && (chained || body.len() > 40);
            let best =
                self.tile(size, &widths[..if wide { 3 } else { 1 }], &|tiling| Schedule { tiling, ..base })?;
            let unrolled = self.unroll(best.clone())?;
            let is_looped =
                unrolled.schedule.tiling.unrolled == Unrolled::None && self.statement.form != Form::Scatter;
            return if is_looped {
                Ok(self.between_edges(best.clone())?.or(self.by_patches(best)?))
            } else {
                Ok(unrolled)
            };
        };
        let (length, (reorders, in_lanes)) =
            (reduce::length(body, reduction), reduce::freedom(self.module, body));
        let innermost = match &reduction.op {
            Op::Reduce { dims, .. } => {
                let sizes = array(&body[reduction.operands[0]].shape).dims().iter().enumerate().rev();
                sizes
                    .skip_while(|(dim, size)| !dims.contains(dim) || **size == 1)
                    .take_while(|(dim, _)| dims.contains(dim))
                    .map(|(_, size)| size)
                    .product()
            }
            _ => length,
        };
        let across = |tiling, ways: usize| Schedule {
            tiling,
            reduction: Tiling::rows(innermost, ways.min(innermost)),
            ..base
        };
        let mut best = self.tile(size, &[register], &|tiling| across(tiling, 1))?;
        let along = if in_lanes { Some(self.along(length, base)?) } else { None };
        if along.as_ref().is_none_or(|along| best.price < 4.0 * along.price) {
            if size > register {
                let mut widths = vec![2 * register, 4 * register, 8 * register];
                widths.retain(|&lanes| lanes / register <= self.most_vectors().max(2));
                best = best.or(self.tile(size, &widths, &|tiling| across(tiling, 1))?);
            }
            let registers = best.schedule.tiling.lanes.min(best.schedule.tiling.row).div_ceil(register);
            if reorders && registers < 4 {
                best = best.clone().or(self.trial(across(best.schedule.tiling, 4 / registers))?);
            }
        }
        Ok(along.into_iter().fold(best, Trial::or))
    }

    /// How many vectors each of the reductions can carry. More accumulators than registers would spill.
    fn most_vectors(&self) -> usize {
        let sums: usize = reduce::looped(&self.statement.body).map(|(_, x)| x.shape.leaf_count()).sum();
        self.register.max(self.machine.vector_bytes() / 4).max(8) / sums
    }

    fn along(&self, length: usize, base: Schedule) -> Result<Trial> {
        let (size, register) = (self.traversal.1, self.register);
        let schedule =
            |reduction, results| Schedule { along: true, reduction, tiling: Tiling::flat(results), ..base };
        let narrow = self.tile(length, &[register], &|reduction| schedule(reduction, 1))?;
        let mut best = narrow.clone();
        if length >= 4 * register {
            best = best
                .or(self.tile(length, &[2 * register, 4 * register], &|reduction| schedule(reduction, 1))?);
        }
        // Several results at once share their loads, and the shuffles that finish them.
        let innermost = array(self.statement.body.result_shape()).dims().iter().rev().find(|&&size| size > 1);
        let most = self.most_vectors();
        let mut counts = vec![
            if most < 4 { 2 } else { 4 }.min(size),
            if length <= 8 * register { register.min(size) } else { 1 },
        ];
        counts.extend(innermost.filter(|&&size| size < 8));
        counts.sort_unstable();
        counts.dedup();
        for results in counts.into_iter().filter(|results| (2..=most).contains(results)) {
            best = best.or(self.trial(schedule(narrow.schedule.reduction, results))?);
        }
        Ok(best)
    }

    /// The best way to walk `size` positions with about so many lanes.
    fn tile(&self, size: usize, widths: &[usize], schedule: &dyn Fn(Tiling) -> Schedule) -> Result<Trial> {
        let mut best = self.trial(schedule(Tiling::flat(widths[0].min(size))))?;
        let rows: Vec<_> =
            best.notes.breaks.iter().copied().filter(|&row| row < size && size.is_multiple_of(row)).collect();
        let mut candidates = Vec::from_iter(widths.iter().map(|&lanes| lanes.min(size)));
        // A vector that holds whole short rows has the same lane pattern on every trip.
        for &row in rows.iter().filter(|&&row| row <= 4 * self.register).take(2) {
            candidates.push(row * (widths[0] / row).max(1));
            // So do a few full vectors that between them hold whole rows.
            let vectors = row / gcd(row, self.register);
            if (2..=UNROLLED_VECTORS).contains(&vectors) && size >= 8 * vectors * self.register {
                let tiling = Tiling {
                    unrolled: Unrolled::Rows,
                    ..Tiling::rows(vectors * self.register, self.register)
                };
                best = best.or(self.trial(schedule(tiling))?);
            }
        }
        for (number, &lanes) in
            candidates.iter().enumerate().filter(|&(i, lanes)| !candidates[..i].contains(lanes))
        {
            let longer =
                rows.iter().copied().filter(|&row| row != lanes && 2 * row > lanes.min(self.register));
            for row in (number > 0).then_some(lanes).into_iter().chain(longer.take(3)) {
                let trial = self.trial(schedule(Tiling::rows(row, lanes)))?;
                let settled = !trial.notes.breaks.iter().any(|row| rows.contains(row));
                best = best.or(trial);
                if settled {
                    break;
                }
            }
        }
        Ok(best)
    }

    /// Walks by rows, so that what is tested for a whole row leaves the loop, and gives the vectors at the edges loops of
    /// their own, so that the others need no masks.
    fn between_edges(&self, first: Trial) -> Result<Trial> {
        let (Trial { schedule, notes, .. }, mut best) = (&first, first.clone());
        let Tiling { row, lanes, .. } = schedule.tiling;
        let longer =
            notes.rows.iter().find(|&&row| row >= 2 * lanes).filter(|_| notes.has_tests && row == lanes);
        let by_rows =
            longer.map(|&row| self.trial(Schedule { tiling: Tiling::rows(row, lanes), ..*schedule }));
        for trial in [first.clone()].into_iter().chain(by_rows.transpose()?) {
            let tiling = trial.schedule.tiling;
            let cuts = match trial.notes.edges[..] {
                [] => None,
                [only] => Some([only; 2]),
                [first, second] => Some([first, second]),
                ref edges => {
                    let ends = [&[0], edges, &[tiling.vectors(self.traversal.1)]].concat();
                    ends.windows(2).map(|pair| [pair[0], pair[1]]).max_by_key(|[start, end]| end - start)
                }
            };
            let cut =
                cuts.map(|cuts| self.trial(Schedule { tiling: Tiling { cuts, ..tiling }, ..*schedule }));
            best = cut.transpose()?.into_iter().fold(best.or(trial), Trial::or);
        }
        Ok(best)
    }

    /// Takes a few rows at once, if lanes lie far apart in an operand.
    fn by_patches(&self, first: Trial) -> Result<Trial> {
        // A column of a patch is 16 bytes.
        let (lanes, size) = (self.register, self.traversal.1);
        let height = (16 * lanes / self.machine.vector_bytes()).min(4);
        let rows = first.notes.rows.iter().filter(|&&row| row >= lanes && size >= height * row);
        let mut best = first.clone();
        for row in rows.take(if first.notes.has_strides { 3 } else { 0 }) {
            let tiling = Tiling { height, ..Tiling::rows(height * row, lanes) };
            best = best.or(self.trial(Schedule { tiling, ..first.schedule })?);
        }
        Ok(best)
    }

    /// Constant positions are what lets a compiled loop keep an array in registers, and a scatter's short window
    /// is not worth a loop.
    fn unroll(&self, best: Trial) -> Result<Trial> {
        let (size, tiling) = (self.traversal.1, best.schedule.tiling);
        let vectors = size.div_ceil(tiling.row) * tiling.row.div_ceil(tiling.lanes);
        let most = match self.placement {
            Placement::Inline => 2 * UNROLLED_VECTORS,
            _ if self.statement.form == Form::Scatter => UNROLLED_VECTORS / 2,
            _ => 1,
        };
        if vectors == 1 || vectors > most {
            return Ok(best);
        }
        let unrolled = |tiling| {
            self.trial(Schedule { tiling: Tiling { unrolled: Unrolled::All, ..tiling }, ..best.schedule })
        };
        Ok(unrolled(tiling)?.or(unrolled(Tiling::flat(self.register))?))
    }
}

//! What a nest would save and what it would add, in nanoseconds of one core, and so the length of its tiles.

use super::graph::{Graph, is_product};
use super::region::{Item, Region, Role};
use crate::array;
use crate::cost::work_ns;
use crate::fuse::Home;
use phlox_hlo::Op;
use phlox_kernels::Machine;

/// The share of its work that a nest must save, since these estimates are rough.
const MARGIN: f64 = 0.02;
const MOST_STRETCHES: usize = 64;
/// The most tiles that add to one total, which would otherwise lose digits.
pub(super) const LONGEST_STRETCH: usize = 256;
/// This many tiles keep the threads busy by themselves.
pub(super) const ENOUGH_TILES: usize = 16;
/// What a meeting of threads costs, in steps.
const BARRIER_STEPS: f64 = 50.0;
/// The share of one tile's time that threads lose by ending unevenly.
const TAIL: f64 = 0.1;
/// With halos, every tile is looked at.
const MOST_HALO_TILES: usize = 512;

/// Into how many stretches the tiles can be parted, if each keeps totals of this many bytes.
pub(super) fn stretches(machine: &Machine, tiles: usize, totals: usize) -> usize {
    (machine.l3 / 2).checked_div(totals).map_or(tiles, |most| most.clamp(1, MOST_STRETCHES).min(tiles))
}

/// The lengths that are worth trying for an axis: a ladder of round numbers, and the divisors near them.
pub(super) fn lengths(size: usize, grain: usize) -> Vec<usize> {
    let units = size.div_ceil(grain);
    let ladder = (0..=units.ilog2()).flat_map(|power| [1 << power, (3 << power) / 2]);
    let divisor = |round: usize| {
        let unit = [16, 4, 1].into_iter().find(|unit| round >= 8 * unit).unwrap_or(1);
        let near = (round - round / 5).div_ceil(unit)..=(round + round / 5) / unit;
        near.take(64).map(|count| count * unit).find(|&length| units.is_multiple_of(length))
    };
    let mut lengths = Vec::from_iter(ladder.flat_map(|round| [Some(round), divisor(round)]).flatten());
    lengths.retain(|&length| length < units);
    lengths.sort_unstable();
    lengths.dedup();
    lengths.into_iter().map(|length| length * grain).collect()
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub length: usize,
    /// What is saved in all.
    pub gain: f64,
    /// Whether tiles repeat next to no work, as those of a batch do.
    pub is_free: bool,
    /// Whether each tile must wait for the one before.
    pub is_ordered: bool,
    /// The bytes that are no longer stored.
    pub absorbed: f64,
}

struct Model<'a> {
    graph: &'a Graph<'a>,
    region: &'a Region,
    machine: &'a Machine,
    /// What each byte beyond the caches costs.
    price: f64,
    /// For each item that exists only as tiles, the last item that reads it.
    deaths: Vec<Option<usize>>,
    /// How many steps read each item, one after another.
    passes: Vec<u32>,
    work: Vec<f64>,
}

impl Model<'_> {
    fn bytes(&self, item: &Item) -> f64 {
        self.graph.bytes(item.id) as f64
    }

    /// What packing an operand moves. A short row costs as much as a longer one.
    fn packed_bytes(&self, item: &Item) -> f64 {
        let shape = array(&self.graph[item.id].shape);
        let row = shape.dims().iter().rfind(|&&size| size > 1).map_or(1, |size| size * shape.ty().bytes());
        self.bytes(item) * (self.machine.step_ns as f64 / row as f64).clamp(1.0, 8.0)
    }

    /// The most bytes of such arrays that are needed at once, given the share of each that a tile holds.
    fn peak(&self, shares: &[f64]) -> f64 {
        let (mut dying, mut live, mut peak) = (vec![0.0; shares.len()], 0.0, 0f64);
        for (number, (item, death)) in self.region.items.iter().zip(&self.deaths).enumerate() {
            let bytes = death.map_or(0.0, |_| self.bytes(item) * shares[number]);
            dying[death.unwrap_or(number)] += bytes;
            // Most ops can write over an operand.
            let kept = if is_product(&self.graph[item.id].op) { dying[number] } else { 0.0 };
            live += bytes - dying[number];
            peak = peak.max(live + kept);
        }
        peak
    }

    /// What the arrays that would exist only as tiles cost, and reading the others again, if a tile holds these shares.
    fn storage_ns(&self, shares: &[f64], tiles: f64, besides: f64) -> f64 {
        let (mut traffic, mut held, peak) = (0.0, 0.0, self.peak(shares));
        for (number, item) in self.region.items.iter().enumerate() {
            let (bytes, passes) = (self.bytes(item) * shares[number], f64::from(self.passes[number]));
            if self.deaths[number].is_some() {
                traffic += (passes + 1.0) * bytes;
            } else if item.dim().is_some() && (item.is_result || item.link().is_none()) {
                let again = if item.is_result { passes } else { (passes - 1.0).max(0.0) };
                (traffic, held) = (traffic + again * bytes, if again > 0.0 { bytes.max(held) } else { held });
            }
        }
        traffic * tiles * self.machine.touch_ns(peak + held + besides)
            + self.price * (peak - self.machine.l3 as f64).max(0.0)
    }

    fn estimate(&self, length: usize, outer: usize) -> Option<Estimate> {
        let (Self { graph, region, machine, .. }, count) = (self, self.region.tiles(length));
        (count > 1 && (count <= MOST_HALO_TILES || !region.has_halos())).then_some(())?;
        (count <= LONGEST_STRETCH || region.running.is_empty()).then_some(())?;
        let (parts, tiles) =
            (region.parts(graph, length, (count - 1) / 2)?, region.size() as f64 / length as f64);
        let share = |(item, parts): (&Item, &smallvec::SmallVec<[_; 1]>)| match item.size {
            0 => 1.0,
            size => parts.iter().map(ExactSizeIterator::len).sum::<usize>() as f64 / size as f64,
        };
        let shares = Vec::from_iter(region.items.iter().zip(&parts).map(share));
        // The bytes that every tile packs, adds to or copies, and the time of everything else.
        let (mut packed, mut carried, mut copied, mut repeated, mut fixed) = (0.0, 0.0, 0.0, 0.0, 0.0);
        let mut steps = 0.0;
        for ((item, &share), &work) in region.items.iter().zip(&shares).zip(&self.work) {
            let (bytes, home) = (self.bytes(item), graph.home(item.id));
            if is_product(&graph[item.id].op) && item.size > 0 {
                let operands = item.operands.iter().map(|&number| &region.items[number]);
                let whole =
                    operands.filter(|operand| operand.size == 0).map(|operand| self.packed_bytes(operand));
                // A convolution's weights may be transformed as well.
                packed +=
                    whole.sum::<f64>() * if matches!(graph[item.id].op, Op::Dot(_)) { 1.0 } else { 3.0 };
            }
            carried += if item.is_carried() { bytes } else { 0.0 };
            let is_input = matches!(item.role, Role::Input(_));
            if item.size > 0 || home != Home::Nowhere {
                repeated += work * (share * tiles - 1.0).max(0.0);
            }
            if is_input && home == Home::Nowhere || item.is_result && home == Home::Once {
                fixed +=
                    2.0 * bytes * machine.touch_ns(bytes) + self.price * (bytes - machine.l3 as f64).max(0.0);
            }
            let Some(dim) = item.dim().filter(|_| is_input || home != Home::Nowhere) else { continue };
            let rows = array(&graph[item.id].shape).dims()[..dim].iter().product::<usize>() as f64;
            fixed += count as f64 * machine.step_ns as f64 * rows / 16.0;
            steps += count as f64;
            if rows > 1.0 && (is_input || item.is_result) {
                copied += bytes * share;
            }
        }
        let besides = packed + carried + copied;
        let touch = machine.touch_ns(self.peak(&shares) + besides);
        repeated += (count - 1) as f64 * packed * (machine.rates().pack_ns + touch)
            + count as f64 * carried * 4.0 * touch;
        fixed += tiles * copied * (0.02 + 2.0 * touch);
        // A last tile of another length is more to compile.
        fixed += if region.size().is_multiple_of(length) { 0.0 } else { 200.0 * machine.step_ns as f64 };
        let stretches =
            if region.running.is_empty() { stretches(machine, count, carried as usize) } else { 1 };
        fixed += stretches as f64 * carried * 3.0 * machine.touch_ns(machine.l3 as f64);
        // Threads that share a tile meet after each of its steps.
        let is_shared =
            outer < ENOUGH_TILES && (stretches == 1 || self.peak(&shares) > (machine.l3 / 2) as f64);
        (!is_shared || outer > 1 || self.bytes(&region.items[region.seed]) > machine.l3 as f64)
            .then_some(())?;
        fixed += steps * machine.step_ns as f64 * if is_shared { BARRIER_STEPS } else { 1.0 };
        let whole = vec![1.0; shares.len()];
        let saved = self.storage_ns(&whole, 1.0, 0.0) - self.storage_ns(&shares, tiles, besides);
        let members =
            region.items.iter().zip(&self.deaths).filter(|(item, death)| item.is_member && death.is_some());
        let work: f64 = self.work.iter().sum();
        Some(Estimate {
            length,
            gain: saved - repeated - fixed - (MARGIN + TAIL / tiles) * work,
            is_free: repeated < 0.01 * work && carried < machine.l1 as f64,
            is_ordered: !region.running.is_empty(),
            absorbed: members.map(|(item, _)| self.bytes(item)).sum(),
        })
    }
}

/// How many steps read each item. Those that wait for equally many others are taken to share a loop.
fn passes(graph: &Graph, region: &Region) -> Vec<u32> {
    let is_step = |item: &Item| item.is_result || graph.home(item.id) == Home::Memory;
    let mut depths = Vec::<u32>::with_capacity(region.items.len());
    for item in &region.items {
        depths.push(
            item.operands.iter().map(|&operand| depths[operand]).max().unwrap_or(0)
                + u32::from(is_step(item)),
        );
    }
    let mut readers = vec![0u64; depths.len()];
    for (number, item) in region.items.iter().enumerate().rev() {
        let steps = if is_step(item) { 1 << (depths[number] % 64) } else { readers[number] };
        item.operands.iter().for_each(|&operand| readers[operand] |= steps);
    }
    readers.into_iter().map(u64::count_ones).collect()
}

/// The lengths of tile that would gain anything, best first. The nests around it make `outer` tiles.
pub(super) fn estimates(graph: &Graph, region: &Region, machine: &Machine, outer: usize) -> Vec<Estimate> {
    let mut deaths = Vec::from_iter(0..region.items.len());
    for (number, item) in region.items.iter().enumerate().rev() {
        let read_at =
            if graph.home(item.id) == Home::Memory || item.is_result { number } else { deaths[number] };
        item.operands.iter().for_each(|&operand| deaths[operand] = deaths[operand].max(read_at));
    }
    let is_absorbed =
        |item: &Item| item.link().is_some() && !item.is_result && graph.home(item.id) == Home::Memory;
    let deaths =
        region.items.iter().zip(deaths).map(|(item, death)| is_absorbed(item).then_some(death)).collect();
    let work = |item: &Item| match item.role {
        Role::Input(_) => 0.0,
        _ => work_ns(graph.computation, &graph[item.id], machine),
    };
    // Memory is worth time only where one array dwarfs the caches.
    let largeness = graph.bytes(region.items[region.seed].id) as f64 * outer as f64 / (8 * machine.l3) as f64;
    // Within other tiles, the time is spent again for each of them.
    let price = machine.rates().memory_ns * largeness.min(1.0).powi(3) / outer.min(8) as f64;
    let model = Model {
        graph,
        region,
        machine,
        price,
        deaths,
        passes: passes(graph, region),
        work: region.items.iter().map(work).collect(),
    };
    let each =
        lengths(region.size(), region.grain).into_iter().filter_map(|length| model.estimate(length, outer));
    let mut estimates = Vec::from_iter(each.filter(|estimate| estimate.gain > 0.0));
    estimates.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    estimates
}

//! A large array that waits for a late reader, as a gradient's do, is made again for it if that costs less than
//! keeping it. Each copy can then be the inside of a nest.

use super::graph::Graph;
use super::splice::Rebuilt;
use super::spread::{Spread, State};
use crate::array;
use crate::cost::work_ns;
use crate::fuse::Home;
use phlox_hlo::{InstrId, Op};
use phlox_kernels::Machine;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// The instructions to repeat, and those that should read the repeats.
struct Repeats {
    copied: BTreeSet<InstrId>,
    readers: BTreeSet<InstrId>,
}

/// What must be repeated if the large arrays that follow from a dimension of `seed` are all to be cut.
fn along(graph: &Graph, seed: InstrId, dim: usize) -> Option<Repeats> {
    let spread = Spread::new(graph, &BTreeMap::from([(graph.maker(seed), dim)]));
    let elements = |id: InstrId| array(&graph[id].shape).elements();
    let is_large = |id: InstrId| {
        matches!(spread.state(id), State::Cut(link) if link.result.is_some())
            && 2 * elements(id) >= elements(seed)
    };
    (is_large(seed) && graph.home(seed) != Home::Nowhere).then_some(())?;
    let is_late = |&id: &InstrId| {
        matches!(spread.state(id), State::After)
            && graph[id].operands.iter().any(|&operand| is_large(operand))
    };
    let readers = BTreeSet::from_iter(spread.ids().filter(is_late));
    // A reader that has nothing else to wait for is late because it needs the array whole, and would need a copy so too.
    let is_early = |&id: &InstrId| match spread.state(id) {
        State::Cut(link) => link.result.is_some(),
        state => matches!(state, State::Before),
    };
    (!readers.iter().any(|&id| graph[id].operands.iter().all(is_early))).then_some(())?;
    let (mut copied, mut pending) = (BTreeSet::new(), Vec::from_iter(readers.iter().copied()));
    while let Some(id) = pending.pop() {
        pending.extend(
            graph[id].operands.iter().filter(|&&operand| is_large(operand) && copied.insert(operand)),
        );
    }
    Some(Repeats { copied, readers })
}

/// The computation with the arrays around `seed` made twice, if that pays.
pub(super) fn recompute<'a>(graph: &'a Graph<'a>, seed: InstrId, machine: &Machine) -> Option<Rebuilt<'a>> {
    let sizes = array(&graph[seed].shape).dims();
    let each = (0..sizes.len()).filter(|&dim| sizes[dim] > 1).filter_map(|dim| along(graph, seed, dim));
    let Repeats { copied, readers } = each.min_by_key(|repeats| repeats.readers.len())?;
    let is_cuttable = |&id: &InstrId| !graph.links(id).is_empty();
    let is_kept = |id: &&InstrId| graph.home(**id) == Home::Memory;
    let kept: usize = copied.iter().filter(is_kept).map(|&id| graph.bytes(id)).max()?;
    let work: f64 = copied.iter().map(|&id| work_ns(graph.computation, &graph[id], machine)).sum();
    let are_arrays = copied.iter().all(|&id| !matches!(graph[id].op, Op::GetTupleElement(_)));
    (are_arrays && readers.iter().all(is_cuttable) && work < machine.rates().memory_ns * kept as f64)
        .then_some(())?;

    let (mut new, mut copies) = (Rebuilt::new(graph), FxHashMap::default());
    for (id, instruction) in graph.computation.iter() {
        let repeated = |new: &Rebuilt, copies: &FxHashMap<InstrId, InstrId>| {
            instruction.remapped(|operand| copies.get(&operand).copied().unwrap_or_else(|| new.find(operand)))
        };
        if copied.contains(&id) {
            copies.insert(id, new.push(repeated(&new, &copies), graph.home(id)));
        }
        let plain = instruction.remapped(|operand| new.find(operand));
        let chosen = if readers.contains(&id) { repeated(&new, &copies) } else { plain };
        new.map[id.index()] = Some(new.push(chosen, graph.home(id)));
    }
    new.computation.set_root(new.find(graph.computation.root()));
    Some(new)
}

//! Follows one axis through a computation, and picks the instructions that should share a loop over it.

use super::graph::{Graph, Running};
use super::link::Link;
use super::region::{Members, Region};
use crate::fuse::Home;
use phlox_hlo::InstrId;
use std::collections::BTreeMap;

/// The most instructions that an axis is followed through.
const MOST_CUT: usize = 2000;
/// The most arrays that a region tries to grow backwards by.
const MOST_SOURCES: usize = 24;

#[derive(Clone, Copy)]
pub(super) enum State<'a> {
    /// It does not depend on the loop.
    Before,
    /// Each tile of it needs only tiles of its operands.
    Cut(&'a Link),
    /// It must wait for the loop to end.
    After,
}

/// The state of each instruction, once some have been cut along a dimension.
pub(super) struct Spread<'a> {
    graph: &'a Graph<'a>,
    first: usize,
    states: Vec<State<'a>>,
}

impl<'a> Spread<'a> {
    pub fn new(graph: &'a Graph<'a>, sources: &BTreeMap<InstrId, usize>) -> Self {
        let mut ends = sources.keys().map(|id| id.index());
        let first = ends.next().unwrap_or(0);
        let (mut last, mut cut) = (ends.next_back().unwrap_or(first), 0);
        let mut spread = Self { graph, first, states: Vec::new() };
        while first + spread.states.len() <= last {
            let id = InstrId::new(first + spread.states.len());
            let mut state = spread.decide(id, sources.get(&id).copied());
            if let State::Cut(_) = state {
                cut += 1;
                last = last.max(graph.users[id.index()].last().map_or(0, |user| user.index()));
                // The elements of a tuple cannot be parted from it.
                if cut > MOST_CUT && graph.maker(id) == id {
                    state = State::After;
                }
            }
            spread.states.push(state);
        }
        spread
    }

    pub fn state(&self, id: InstrId) -> State<'a> {
        let place = id.index().checked_sub(self.first);
        place.map_or(State::Before, |place| self.states.get(place).copied().unwrap_or(State::After))
    }

    /// The instructions that it has looked at.
    pub fn ids(&self) -> impl Iterator<Item = InstrId> + use<> {
        (self.first..self.first + self.states.len()).map(InstrId::new)
    }

    fn decide(&self, id: InstrId, wanted: Option<usize>) -> State<'a> {
        let (instruction, mut places) = (&self.graph[id], smallvec::SmallVec::<[_; 3]>::new());
        for (number, &operand) in instruction.operands.iter().enumerate() {
            match self.state(operand) {
                State::Before => {}
                State::Cut(&Link { result: Some(dim), .. }) => places.push((number, dim)),
                // The maximum so far will do for a softmax's terms.
                State::Cut(_)
                    if self.graph.running().iter().any(|running| running.softmax.views[0] == id) => {}
                _ => return State::After,
            }
        }
        if instruction.control.iter().any(|&earlier| !matches!(self.state(earlier), State::Before)) {
            return State::After;
        }
        if places.is_empty() && wanted.is_none() {
            return State::Before;
        }
        let fits = |link: &&Link| {
            wanted.is_none_or(|dim| link.result == Some(dim))
                && places.iter().all(|place| link.operands.contains(place))
        };
        let otherwise = if places.is_empty() { State::Before } else { State::After };
        self.graph.links(id).iter().find(fits).map_or(otherwise, State::Cut)
    }

    /// The instructions that must be in the loop if an array is to exist only as tiles, unless one cannot be.
    pub fn readers(&self, array: InstrId) -> Option<Vec<InstrId>> {
        let State::Cut(Link { result: Some(_), .. }) = self.state(array) else { return None };
        let (mut found, mut pending) = (Vec::new(), vec![array]);
        while let Some(id) = pending.pop() {
            (id != self.graph.computation.root()).then_some(())?;
            for &user in &self.graph.users[id.index()] {
                let State::Cut(link) = self.state(user) else { return None };
                if !found.contains(&user) {
                    found.push(user);
                    pending.extend(
                        (link.result.is_some() && self.graph.home(user) == Home::Nowhere).then_some(user),
                    );
                }
            }
        }
        Some(found)
    }

    /// The loop that keeps `seed` out of memory, and with it each neighbour of at least `least` bytes.
    fn members(&self, seed: InstrId, least: usize) -> Option<Members> {
        let (mut members, mut pending) = (Members::new(), self.readers(seed)?);
        while let Some(id) = pending.pop() {
            let State::Cut(link) = self.state(id) else { continue };
            if members.insert(id, link.clone()).is_some() {
                continue;
            }
            pending.extend(&self.graph[id].operands);
            if let Some(Running { softmax, sinks }) = self.running(id) {
                let all = sinks.iter().map(|sink| sink.id).chain([softmax.max]);
                all.clone()
                    .all(|id| matches!(self.state(id), State::Cut(Link { result: None, .. })))
                    .then_some(())?;
                pending.extend(all);
            }
            if self.graph[id].shape.is_tuple() {
                pending.extend(&self.graph.users[id.index()]);
            } else if self.is_worth_absorbing(id, least) {
                pending.extend(self.readers(id).into_iter().flatten());
            }
        }
        Some(members)
    }

    /// The softmax for which `id` subtracts a maximum that is still growing, if it does.
    fn running(&self, id: InstrId) -> Option<&'a Running> {
        let running = self.graph.running().iter().find(|running| running.softmax.shifted == id)?;
        matches!(self.state(running.softmax.max), State::Cut(Link { result: None, .. })).then_some(running)
    }

    fn is_worth_absorbing(&self, id: InstrId, least: usize) -> bool {
        match self.graph.home(id) {
            Home::Nowhere => false,
            Home::Once => true,
            Home::Memory => self.graph.weights[id.index()] >= least,
        }
    }
}

/// The region around a dimension of `seed`, grown forwards and backwards through arrays of at least `least` bytes.
pub(super) fn grow(graph: &Graph, (seed, dim): (InstrId, usize), least: usize) -> Option<Region> {
    let mut sources = BTreeMap::from([(graph.maker(seed), dim)]);
    let attempt = |sources: &BTreeMap<InstrId, usize>, added: InstrId| {
        let spread = Spread::new(graph, sources);
        spread.readers(added).filter(|_| spread.is_worth_absorbing(added, least))?;
        Region::new(graph, &spread.members(seed, least)?, seed)
    };
    let (mut region, mut tried) = (attempt(&sources, seed)?, Vec::new());
    while tried.len() < MOST_SOURCES {
        let is_promising = |&(id, dim): &(InstrId, usize)| {
            graph.weights[id.index()] >= least && graph.link_to(id, dim).is_some() && !tried.contains(&id)
        };
        let Some((id, dim)) = region.tiled_inputs().find(is_promising) else { break };
        tried.push(id);
        let mut more = sources.clone();
        more.insert(graph.maker(id), dim);
        if let Some(larger) = attempt(&more, id) {
            (region, sources) = (larger, more);
        }
    }
    Some(region)
}

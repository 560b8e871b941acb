//! Merges groups that can share one loop.

use super::graph::Graph;
use super::groups::{Group, Kind, MAX_SIZE};
use crate::array;
use crate::emit::Form;
use phlox_hlo::{Computation, InstrId};
use rustc_hash::FxHashMap;

/// Reading a smaller array twice costs next to nothing.
const LARGE: usize = 2 << 10;
/// How many earlier readers of an array a group is tried against.
const SIBLINGS: usize = 4;

/// The groups that are left, in an order in which they can run.
pub(super) fn merge(computation: &Computation, groups: Vec<Group>) -> Vec<Group> {
    let mut merger = Merger::new(computation, groups);
    merger.merge_loops();
    let mut groups = Vec::from_iter(merger.groups.into_iter().map(Some));
    merger.graph.sorted().into_iter().filter_map(|group| groups[group].take()).collect()
}

struct Merger<'a> {
    computation: &'a Computation,
    groups: Vec<Group>,
    /// The group that stores each instruction.
    owners: Vec<usize>,
    graph: Graph,
}

impl<'a> Merger<'a> {
    fn new(computation: &'a Computation, groups: Vec<Group>) -> Self {
        let mut owners = vec![usize::MAX; computation.len()];
        for (number, group) in groups.iter().enumerate() {
            group.roots.iter().chain([&group.anchor]).for_each(|root| owners[root.index()] = number);
        }
        let mut graph = Graph::new(groups.iter().map(|group| group.anchor.index()).collect());
        for (number, group) in groups.iter().enumerate().rev() {
            let anchor = &computation[group.anchor];
            let before = group.reads.iter().map(|read| &read.0).chain(&anchor.control);
            before.for_each(|id| graph.connect(owners[id.index()], number));
        }
        Self { computation, groups, owners, graph }
    }

    fn owner(&mut self, id: InstrId) -> usize {
        self.graph.find(self.owners[id.index()])
    }

    fn is_map(&self, group: usize) -> bool {
        matches!(self.groups[group].kind, Kind::Statement(Form::Map)) && !self.groups[group].pinned
    }

    fn elements(&self, group: usize) -> usize {
        array(&self.computation[self.groups[group].anchor].shape).elements()
    }

    fn bytes(&self, id: InstrId) -> usize {
        self.computation[id].shape.bytes()
    }

    /// Whether `reader` reads what `writer` stores only at its own position, if at all.
    fn reads_in_place(&mut self, reader: usize, writer: usize) -> bool {
        (0..self.groups[reader].reads.len()).all(|i| {
            let (id, reading) = self.groups[reader].reads[i];
            reading.path == 0 || self.owner(id) != writer
        })
    }

    fn share_loop(&mut self, kept: usize, gone: usize) -> bool {
        let (a, b) = (&self.groups[kept], &self.groups[gone]);
        let alike = kept != gone
            && self.is_map(kept)
            && self.is_map(gone)
            && self.elements(kept) == self.elements(gone)
            && a.size + b.size <= MAX_SIZE
            && a.reduction.as_ref().zip(b.reduction.as_ref()).is_none_or(|(a, b)| a == b);
        if !(alike
            && self.reads_in_place(kept, gone)
            && self.reads_in_place(gone, kept)
            && self.graph.merge(kept, gone))
        {
            return false;
        }
        let Ok([a, b]) = self.groups.get_disjoint_mut([kept, gone]) else { return false };
        a.roots.append(&mut b.roots);
        a.members.append(&mut b.members);
        a.reads.append(&mut b.reads);
        a.reads.retain(|(id, _)| !a.roots.contains(id));
        (a.size, a.reduction) = (a.size + b.size, a.reduction.take().or(b.reduction.take()));
        true
    }

    /// Merges each group with those that it reads at its own position, and with those that walk the same
    /// large array in the same way.
    fn merge_loops(&mut self) {
        let mut readers: FxHashMap<(InstrId, u64), Vec<usize>> = FxHashMap::default();
        for group in (0..self.groups.len())
            .rev()
            .filter(|&group| matches!(self.groups[group].kind, Kind::Statement(Form::Map)))
            .collect::<Vec<_>>()
        {
            for (id, reading) in self.groups[group].reads.clone() {
                let writer = self.owner(id);
                if reading.path == 0 && self.share_loop(group, writer) || self.bytes(id) < LARGE {
                    continue;
                }
                let siblings = readers.entry((id, reading.path)).or_default();
                for &sibling in siblings.iter().rev().take(SIBLINGS) {
                    let sibling = self.graph.find(sibling);
                    self.share_loop(group, sibling);
                }
                siblings.push(group);
            }
        }
    }
}

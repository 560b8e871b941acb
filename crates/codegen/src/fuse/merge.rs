//! Merges groups: first into stages that share one loop, then into pipelines that share blocks of rows.

use super::graph::Graph;
use super::groups::{Group, Kind, MAX_SIZE};
use crate::array;
use crate::emit::{Form, gcd};
use phlox_hlo::{Computation, InstrId};
use phlox_kernels::Call;
use rustc_hash::FxHashMap;

/// Arrays smaller than this stay in cache whatever the order.
const LARGE: usize = 32 << 10;
/// The longest row of any one array in a pipeline, in bytes.
const LONGEST_ROW: usize = 256 << 10;
/// The fewest rows that leave threads enough to share.
const FEWEST_ROWS: usize = 8;
/// With fewer, a stage would lose threads to a pipeline, which is not worth it to take in a small one.
const AMPLE_ROWS: usize = 64;
const MAX_STAGES: usize = 16;
/// How many earlier readers of an array a group is tried against.
const SIBLINGS: usize = 4;

/// The groups that become one step, in order: perhaps a library call, then stages.
#[derive(Default)]
pub(super) struct Cluster {
    pub groups: Vec<usize>,
    /// The independent rows that all of its stages have; 0 while there is only one group.
    pub rows: usize,
    /// The size of the largest array that its stages walk over.
    bytes: usize,
}

pub(super) struct Merger<'a> {
    computation: &'a Computation,
    pub groups: Vec<Group>,
    /// The group that stores each instruction.
    owners: Vec<usize>,
    graph: Graph,
}

impl<'a> Merger<'a> {
    pub fn new(computation: &'a Computation, groups: Vec<Group>) -> Self {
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
        matches!(self.groups[group].kind, Kind::Stage(Form::Map)) && !self.groups[group].pinned
    }

    pub fn elements(&self, group: usize) -> usize {
        array(&self.computation[self.groups[group].anchor].shape).elements()
    }

    fn bytes(&self, id: InstrId) -> usize {
        self.computation[id].shape.bytes()
    }

    /// The rows that `reader` has in common with `writer`, or 0 if it reads nothing of it; and whether it
    /// reads only at its own position.
    fn reading(&mut self, reader: usize, writer: usize) -> (usize, bool) {
        let mut found = (0, true);
        for i in 0..self.groups[reader].reads.len() {
            let (id, access) = self.groups[reader].reads[i];
            if self.owner(id) == writer {
                found = (gcd(found.0, access.rows), found.1 && access.path == 0);
            }
        }
        found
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
            && self.reading(kept, gone).1
            && self.reading(gone, kept).1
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
    pub fn merge_loops(&mut self) {
        let mut readers: FxHashMap<(InstrId, u64), Vec<usize>> = FxHashMap::default();
        for group in (0..self.groups.len())
            .rev()
            .filter(|&group| matches!(self.groups[group].kind, Kind::Stage(Form::Map)))
            .collect::<Vec<_>>()
        {
            for (id, access) in self.groups[group].reads.clone() {
                let writer = self.owner(id);
                if access.path == 0 && self.share_loop(group, writer) || self.bytes(id) < LARGE {
                    continue;
                }
                let siblings = readers.entry((id, access.path)).or_default();
                for &sibling in siblings.iter().rev().take(SIBLINGS) {
                    let sibling = self.graph.find(sibling);
                    self.share_loop(group, sibling);
                }
                siblings.push(group);
            }
        }
    }

    /// The steps of the computation, in order.
    pub fn into_clusters(mut self) -> (Vec<Group>, Vec<Cluster>) {
        let stages = self.graph.sorted();
        let places: Vec<_> = (0..self.groups.len()).map(|group| self.graph.place(group)).collect();
        let cluster = |group: usize| {
            let Group { roots, reads, .. } = &self.groups[group];
            let walked = roots.iter().chain(reads.iter().filter(|read| read.1.rows > 1).map(|read| &read.0));
            Cluster {
                groups: vec![group],
                rows: 0,
                bytes: walked.map(|&id| self.bytes(id)).max().unwrap_or(0),
            }
        };
        let mut clusters: Vec<_> = (0..self.groups.len()).map(cluster).collect();
        // Stages join each other before any joins a library call, which could only take the first of them.
        for with_library in [false, true] {
            let mut readers: FxHashMap<InstrId, (usize, usize)> = FxHashMap::default();
            for &group in stages.iter().filter(|&&group| self.is_map(group)).collect::<Vec<_>>() {
                for (id, access) in self.groups[group].reads.clone() {
                    let (reader, writer) = (self.graph.find(group), self.owner(id));
                    let takes_epilogue = matches!(&self.groups[writer].kind, Kind::Library(library) if matches!(library.call, Call::Gemm(_) | Call::Conv(_)));
                    let eligible = if with_library {
                        takes_epilogue && !self.groups[writer].pinned
                    } else {
                        self.is_map(writer)
                    };
                    if eligible && self.is_map(reader) && reader != writer {
                        let stores = self.owners[id.index()];
                        self.groups[stores].why_apart =
                            self.share_rows(&mut clusters, writer, reader, 0).err();
                    } else if !with_library && self.bytes(id) >= LONGEST_ROW && access.rows >= FEWEST_ROWS {
                        // Readers of one large array can take each block of it from cache.
                        if let Some((sibling, rows)) = readers.insert(id, (group, access.rows)) {
                            let sibling = self.graph.find(sibling);
                            self.share_rows(&mut clusters, sibling, reader, gcd(rows, access.rows)).ok();
                        }
                    }
                }
            }
        }
        let take = |node: usize| {
            let mut cluster = std::mem::take(&mut clusters[node]);
            cluster
                .groups
                .sort_unstable_by_key(|&group| (group != node || self.is_map(group), places[group]));
            cluster
        };
        let ordered = self.graph.sorted().into_iter().map(take).collect();
        (self.groups, ordered)
    }

    /// Makes two clusters one pipeline, or says why not.
    fn share_rows(
        &mut self,
        clusters: &mut [Cluster],
        kept: usize,
        gone: usize,
        mut rows: usize,
    ) -> Result<(), &'static str> {
        let require = |holds: bool, why| if holds { Ok(()) } else { Err(why) };
        if kept == gone {
            return Ok(());
        }
        require(
            clusters[kept].groups.len() + clusters[gone].groups.len() <= MAX_STAGES,
            "the pipeline is at its length limit",
        )?;
        rows = gcd(rows, gcd(clusters[kept].rows, clusters[gone].rows));
        for (readers, writer) in [(kept, gone), (gone, kept)] {
            for &reader in &clusters[readers].groups {
                rows = gcd(rows, self.reading(reader, writer).0);
            }
        }
        let bytes = clusters[kept].bytes.max(clusters[gone].bytes);
        require(bytes >= LARGE, "the arrays stay in cache anyway")?;
        require(rows >= FEWEST_ROWS, "they have too few leading rows in common")?;
        let is_lopsided = clusters[kept].bytes.min(clusters[gone].bytes) < LARGE / 8 && self.is_map(kept);
        require(
            rows >= AMPLE_ROWS || !is_lopsided,
            "the larger would lose threads, and the smaller stays in cache",
        )?;
        require(bytes / rows <= LONGEST_ROW, "a common row would not fit in cache")?;
        require(self.graph.merge(kept, gone), "another step must run between them")?;
        let mut groups = std::mem::take(&mut clusters[gone].groups);
        groups.append(&mut clusters[kept].groups);
        clusters[kept] = Cluster { groups, rows, bytes };
        Ok(())
    }
}

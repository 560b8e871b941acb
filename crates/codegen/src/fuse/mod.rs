//! Fusion: turns each run of ops into one step, and records what the step's kernels are.
//!
//! [`groups`] decides what is stored, [`merge`] joins the groups into steps, and [`step`] describes each
//! step as a `fusion` for buffer assignment and as a [`Recipe`] for lowering.

mod access;
mod extract;
mod graph;
mod groups;
mod merge;
mod products;
mod step;

pub(crate) use access::own_cost;

use crate::emit::{Form, Stage};
use crate::prepare;
use phlox_hlo::{Computation, ComputationId, Info, InstrId, Module, Op};
use phlox_kernels::{Call, Isa};
use phlox_shape::{ArrayShape, Result, Shape};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// A module whose work is all in `fusion` ops, with the recipe for each.
pub struct Fused {
    pub(crate) module: Module,
    pub(crate) isa: Isa,
    /// By the fusion's body.
    pub(crate) recipes: FxHashMap<ComputationId, Recipe>,
    /// The distinct stages.
    pub(crate) stages: Vec<Stage>,
    decisions: Vec<Decision>,
}

/// Why an array is in memory, and why its step stops there.
struct Decision {
    info: Arc<Info>,
    op: &'static str,
    shape: Shape,
    stored: &'static str,
    apart: Option<&'static str>,
}

/// One of a step's arrays.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slot {
    Operand(usize),
    Result(usize),
    /// An array that exists only a block at a time.
    Window(usize),
}

/// How one step runs: a library call, stages, or the one and then the other on each finished block.
#[derive(Debug, Default)]
pub(crate) struct Recipe {
    pub library: Option<LibraryUse>,
    /// Each stage's place in [`Fused::stages`], and its parameters followed by its results.
    pub stages: Vec<(usize, Vec<Slot>)>,
    /// The matrix products among the stages. With any, each of `rows` is a whole block.
    pub products: Vec<ProductUse>,
    /// The independent rows that the stages share; 0 for a stage by itself.
    pub rows: usize,
    /// The bytes that all stages touch for each row.
    pub row_bytes: usize,
    /// The operands and results that the stages walk by rows, and that are too large to stay in cache.
    pub large: Vec<(Slot, ArrayShape)>,
    /// The full size of each window.
    pub windows: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct LibraryUse {
    pub call: Call,
    pub slots: Vec<Slot>,
    pub comparator: Option<ComputationId>,
    pub cost_ns: u64,
    /// The size of its first result.
    pub elements: usize,
}

#[derive(Debug)]
pub(crate) struct ProductUse {
    /// How many stages come before it.
    pub place: usize,
    pub blocks: products::Blocks,
    pub slots: Vec<Slot>,
    pub cost_ns: u64,
}

/// A computation without its names.
type Structure = Vec<(Op, SmallVec<[InstrId; 4]>, Shape)>;

/// Gives equal stages one number, so that each is compiled once.
#[derive(Default)]
struct Stages {
    list: Vec<Stage>,
    numbers: FxHashMap<(Form, InstrId, Structure), usize>,
    /// The first computation seen with each reducer's structure.
    reducers: FxHashMap<(InstrId, Structure), ComputationId>,
}

impl Stages {
    fn number(&mut self, module: &Module, stage: Stage) -> usize {
        let structure = |body: &Computation| -> Structure {
            body.iter().map(|(_, x)| (x.op.clone(), x.operands.clone(), x.shape.clone())).collect()
        };
        let mut key = structure(&stage.body);
        for callee in key.iter_mut().flat_map(|(op, ..)| op.called_mut()) {
            *callee = *self
                .reducers
                .entry((module[*callee].root(), structure(&module[*callee])))
                .or_insert(*callee);
        }
        *self.numbers.entry((stage.form, stage.body.root(), key)).or_insert_with(|| {
            self.list.push(stage);
            self.list.len() - 1
        })
    }
}

impl Fused {
    /// Fuses a module that is in the normal form that `phlox-passes` gives.
    pub fn new(mut module: Module, isa: Isa) -> Result<Self> {
        // An entry that was only implied would move as computations are added.
        module.set_entry(module.entry_id());
        prepare::prepare(&mut module)?;
        let (effects, mut stages, mut recipes) =
            (module.side_effects(), Stages::default(), FxHashMap::default());
        let mut decisions = Vec::new();
        for id in prepare::executed(&module) {
            let computation = std::mem::take(&mut module[id]);
            let mut merger =
                merge::Merger::new(&computation, groups::form_groups(&module, &computation, &effects)?);
            merger.merge_loops();
            let (groups, clusters) = merger.into_clusters();
            let fusible = clusters.iter().flat_map(|cluster| &cluster.groups).map(|&group| &groups[group]);
            decisions.extend(fusible.filter(|group| !matches!(group.kind, groups::Kind::Opaque)).map(
                |group| {
                    let anchor = &computation[group.anchor];
                    Decision {
                        info: anchor.info.clone(),
                        op: anchor.op.name(),
                        shape: anchor.shape.clone(),
                        stored: group.why_stored,
                        apart: group.why_apart,
                    }
                },
            ));
            let steps = step::Steps::new(&mut module, &computation, &groups, &clusters, isa);
            module[id] = steps.build(&mut stages, &mut recipes)?;
        }
        Ok(Self { module, isa, recipes, stages: stages.list, decisions })
    }

    /// A line for each kernel and library call, which says why fusion stopped there.
    pub fn explain(&self) -> String {
        let line = |Decision { info, op, shape, stored, apart }: &Decision| {
            let apart =
                apart.map(|why| format!("; its reader is another step because {why}")).unwrap_or_default();
            let name = if info.name.is_empty() { *op } else { &info.name };
            format!("{} {shape}: stored because {stored}{apart}\n", name.escape_debug())
        };
        self.decisions.iter().map(line).collect()
    }

    /// The module, for buffer assignment.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The module, once the recipes are no longer needed.
    pub fn into_module(self) -> Module {
        self.module
    }
}

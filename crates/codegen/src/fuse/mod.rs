//! Fusion: turns each run of ops into one step, and records what the step's kernels are.
//!
//! [`groups`] decides what is stored, [`merge`] joins the groups into steps, and [`step`] describes each
//! step as a `fusion` for buffer assignment and as a [`Recipe`] for lowering.

mod access;
mod extract;
mod graph;
mod groups;
mod merge;
mod step;
mod storage;

pub(crate) use access::{is_free, own_cost};

use crate::emit::{Form, Stage};
use crate::nest::{Nest, Planner};
use crate::{Options, prepare};
use phlox_executor::program::Start;
use phlox_hlo::{Computation, ComputationId, InstrId, Instruction, Module, Op};
use phlox_kernels::{Call, Machine};
use phlox_shape::{ArrayShape, Error, Result, Shape};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A module whose work is all in `fusion` ops, with the recipe for each.
pub struct Fused {
    pub(crate) module: Module,
    pub(crate) machine: Machine,
    /// By the fusion's body.
    pub(crate) recipes: FxHashMap<ComputationId, Recipe>,
    /// The distinct stages.
    pub(crate) stages: Vec<Stage>,
    /// Why each large array is in no nest.
    refusals: Vec<String>,
    decisions: Vec<Decision>,
}

/// Where fusion keeps an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Home {
    /// It is computed where it is used.
    Nowhere,
    /// It passes from one kernel of a step to another.
    Cache,
    Memory,
}

/// Why an array is in memory, and why its step stops there.
struct Decision {
    anchor: Instruction,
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

/// How one step runs: a nest, a library call, stages, or a call and then stages on each finished block.
#[derive(Debug, Default)]
pub(crate) struct Recipe {
    pub nest: Option<Nest>,
    pub library: Option<LibraryUse>,
    /// Each stage's place in [`Fused::stages`], and its parameters followed by its results.
    pub stages: Vec<(usize, Vec<Slot>)>,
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
    pub starts: Vec<Start<Slot>>,
    pub comparator: Option<ComputationId>,
    pub cost_ns: u64,
    /// The size of its first result.
    pub elements: usize,
}

/// A computation without its names.
pub(crate) type Structure = (InstrId, Vec<(Op, SmallVec<[InstrId; 4]>, Shape)>);

pub(crate) fn structure(body: &Computation) -> Structure {
    (body.root(), body.iter().map(|(_, x)| (x.op.clone(), x.operands.clone(), x.shape.clone())).collect())
}

/// An instruction's name and shape.
pub(crate) fn describe(Instruction { op, info, shape, .. }: &Instruction) -> String {
    format!("{} {shape}", if info.name.is_empty() { op.name() } else { &info.name }.escape_debug())
}

/// Gives equal stages one number, so that each is compiled once.
#[derive(Default)]
struct Stages {
    list: Vec<Stage>,
    numbers: FxHashMap<(Form, Structure), usize>,
    /// The first computation seen with each reducer's structure.
    reducers: FxHashMap<Structure, ComputationId>,
}

impl Stages {
    fn number(&mut self, module: &Module, stage: Stage) -> usize {
        let mut key = structure(&stage.body);
        for callee in key.1.iter_mut().flat_map(|(op, ..)| op.called_mut()) {
            *callee = *self.reducers.entry(structure(&module[*callee])).or_insert(*callee);
        }
        *self.numbers.entry((stage.form, key)).or_insert_with(|| {
            self.list.push(stage);
            self.list.len() - 1
        })
    }
}

fn clusters(
    module: &Module,
    computation: &Computation,
    effects: &[bool],
) -> Result<(Vec<groups::Group>, Vec<merge::Cluster>)> {
    let mut merger = merge::Merger::new(computation, groups::form_groups(module, computation, effects)?);
    merger.merge_loops();
    Ok(merger.into_clusters())
}

/// Where fusion alone would keep each array of a computation.
pub(crate) fn homes(module: &mut Module, id: ComputationId) -> Result<Vec<Home>> {
    let old = std::mem::take(&mut module[id]);
    let prepared = prepare::prepared(module, &old);
    module[id] = old;
    let (computation, map) = prepared?;
    let (groups, clusters) = clusters(module, &computation, &module.side_effects())?;
    let homes = storage::Keeper::new(&computation, &groups, &clusters).homes(&groups, &clusters);
    Ok(map.into_iter().map(|new| homes[new.index()]).collect())
}

impl Fused {
    /// Fuses a module that is in the normal form that `phlox-passes` gives.
    pub fn new(module: Module, options: &Options) -> Result<Self> {
        Self::plan(module, &mut Planner::new(options))
    }

    pub(crate) fn plan(mut module: Module, planner: &mut Planner) -> Result<Self> {
        // An entry that was only implied would move as computations are added.
        module.set_entry(module.entry_id());
        let (nests, machine) = (planner.plan(&mut module)?, planner.options.machine);
        prepare::prepare(&mut module)?;
        let recipe = |(body, nest)| (body, Recipe { nest: Some(nest), ..Recipe::default() });
        let mut recipes = nests.nests.into_iter().map(recipe).collect();
        let (effects, mut stages, mut decisions) = (module.side_effects(), Stages::default(), Vec::new());
        for id in prepare::executed(&module) {
            let computation = std::mem::take(&mut module[id]);
            let (groups, clusters) = clusters(&module, &computation, &effects)?;
            let fusible = clusters.iter().flat_map(|cluster| &cluster.groups).map(|&group| &groups[group]);
            decisions.extend(fusible.filter(|group| !matches!(group.kind, groups::Kind::Opaque)).map(
                |group| {
                    let anchor = &computation[group.anchor];
                    Decision { anchor: anchor.clone(), stored: group.why_stored, apart: group.why_apart }
                },
            ));
            let steps = step::Steps::new(&mut module, &computation, &groups, &clusters, machine.isa);
            module[id] = steps.build(&mut stages, &mut recipes)?;
        }
        Ok(Self { module, machine, recipes, stages: stages.list, refusals: nests.refusals, decisions })
    }

    /// Each nest that runs, with the computation and the instruction that it is.
    fn each_nest(&self) -> impl Iterator<Item = (&Nest, &Computation, &Instruction)> {
        prepare::executed(&self.module).into_iter().flat_map(move |id| {
            self.module[id].iter().filter_map(move |(_, x)| match &x.op {
                Op::Fusion(fusion) => Some((self.recipes[&fusion.body].nest.as_ref()?, &self.module[id], x)),
                _ => None,
            })
        })
    }

    /// Verifies the module, and proves its nests and their buffer plans right.
    pub fn check(&self) -> Result<()> {
        let internal = |error: Error| Error::internal(format!("after fusion: {error}"));
        self.module.verify().map_err(internal)?;
        for (nest, computation, x) in self.each_nest() {
            let operands = Vec::from_iter(x.operands.iter().map(|&id| &computation[id].shape));
            let Op::Fusion(fusion) = &x.op else { continue };
            let required = fusion.overwrites.iter().filter(|claim| claim.required);
            let updates = Vec::from_iter(required.map(|claim| (claim.output, claim.operand)));
            nest.check(&operands, &x.shape.leaves(), &updates)
                .map_err(|error| internal(error.at(describe(x))))?;
            for span in &nest.spans {
                span.body.fused.check()?;
                phlox_buffers::check(span.body.fused.module(), &span.body.plan)?;
            }
        }
        Ok(())
    }

    /// A line for each large array that is in no nest, and for each kernel and library call, which says why
    /// fusion stopped there. The lines of a nest's tiles follow, indented.
    pub fn explain(&self) -> String {
        let line = |Decision { anchor, stored, apart }: &Decision| {
            let apart =
                apart.map(|why| format!("; its reader is another step because {why}")).unwrap_or_default();
            format!("{}: stored because {stored}{apart}\n", describe(anchor))
        };
        let mut text = String::from_iter(self.refusals.iter().map(|refusal| format!("{refusal}\n")));
        text.extend(self.decisions.iter().map(line));
        for (nest, _, instruction) in self.each_nest() {
            text += &format!("in each tile of {}:\n", describe(instruction));
            text.extend(nest.spans[0].body.fused.explain().lines().map(|line| format!("  {line}\n")));
        }
        text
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

//! Fusion: turns each run of ops into one step, and records what the step's kernels are.
//!
//! [`groups`] decides what is stored, [`merge`] joins the groups that can share a loop, and [`step`] describes each
//! as a `fusion` for buffer assignment and as a [`Recipe`] for lowering.

mod extract;
mod graph;
mod groups;
mod merge;
mod reading;
mod step;

pub(crate) use reading::is_free;

use crate::emit::{Form, Statement};
use crate::nest::{Nest, Planner};
use crate::{Options, prepare};
use phlox_executor::program::Start;
use phlox_hlo::{Computation, ComputationId, InstrId, Instruction, Module, Op};
use phlox_kernels::{Call, Machine};
use phlox_shape::{Error, Result, Shape};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A module whose work is all in `fusion` ops, with the recipe for each.
pub struct Fused {
    pub(crate) module: Module,
    pub(crate) machine: Machine,
    /// By the fusion's body.
    pub(crate) recipes: FxHashMap<ComputationId, Recipe>,
    /// The distinct statements.
    pub(crate) statements: Vec<Statement>,
    /// Why each large array is in no nest.
    refusals: Vec<String>,
    decisions: Vec<Decision>,
}

/// Where fusion keeps an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Home {
    /// It is computed where it is used.
    Nowhere,
    /// It is computed where it is used, but is too much work to do twice.
    Once,
    Memory,
}

/// Why an array is in memory.
struct Decision {
    anchor: Instruction,
    stored: &'static str,
}

/// One of a step's arrays.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slot {
    Operand(usize),
    Result(usize),
}

/// How one step runs.
#[derive(Debug)]
pub(crate) enum Recipe {
    Nest(Nest),
    Library(Box<LibraryUse>),
    /// A place in [`Fused::statements`]. Its buffers are the step's operands, and then its results.
    Statement(usize),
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

/// Gives equal statements one number, so that each is compiled once.
#[derive(Default)]
struct Statements {
    list: Vec<Statement>,
    numbers: FxHashMap<(Form, Structure), usize>,
    /// The first computation seen with each reducer's structure.
    reducers: FxHashMap<Structure, ComputationId>,
}

impl Statements {
    fn number(&mut self, module: &Module, statement: Statement) -> usize {
        let mut key = structure(&statement.body);
        for callee in key.1.iter_mut().flat_map(|(op, ..)| op.called_mut()) {
            *callee = *self.reducers.entry(structure(&module[*callee])).or_insert(*callee);
        }
        *self.numbers.entry((statement.form, key)).or_insert_with(|| {
            self.list.push(statement);
            self.list.len() - 1
        })
    }
}

fn groups(module: &Module, computation: &Computation, effects: &[bool]) -> Result<Vec<groups::Group>> {
    Ok(merge::merge(computation, groups::form_groups(module, computation, effects)?))
}

/// Where fusion alone would keep each array of a computation.
pub(crate) fn homes(module: &mut Module, id: ComputationId) -> Result<Vec<Home>> {
    let old = std::mem::take(&mut module[id]);
    let prepared = prepare::prepared(module, &old);
    module[id] = old;
    let (computation, map) = prepared?;
    let in_memory = step::in_memory(&computation, &groups(module, &computation, &module.side_effects())?);
    Ok(map.into_iter().map(|new| if in_memory[new.index()] { Home::Memory } else { Home::Nowhere }).collect())
}

impl Fused {
    /// Fuses a module that is in the normal form that `phlox-passes` gives.
    pub fn new(module: Module, options: &Options) -> Result<Self> {
        Self::with_planner(module, &mut Planner::new(options))
    }

    pub(crate) fn with_planner(mut module: Module, planner: &mut Planner) -> Result<Self> {
        // An entry that was only implied would move as computations are added.
        module.set_entry(module.entry_id());
        let (nests, machine) = (planner.nests(&mut module)?, planner.options.machine);
        prepare::prepare(&mut module)?;
        let recipe = |(body, nest)| (body, Recipe::Nest(nest));
        let mut recipes = nests.nests.into_iter().map(recipe).collect();
        let (effects, mut statements, mut decisions) =
            (module.side_effects(), Statements::default(), Vec::new());
        for id in prepare::executed(&module) {
            let computation = std::mem::take(&mut module[id]);
            let groups = groups(&module, &computation, &effects)?;
            let fused = groups.iter().filter(|group| !matches!(group.kind, groups::Kind::Opaque));
            decisions.extend(fused.map(|group| Decision {
                anchor: computation[group.anchor].clone(),
                stored: group.why_stored,
            }));
            let steps = step::Steps::new(&mut module, &computation, &groups, machine);
            module[id] = steps.build(&mut statements, &mut recipes)?;
        }
        Ok(Self {
            module,
            machine,
            recipes,
            statements: statements.list,
            refusals: nests.refusals,
            decisions,
        })
    }

    /// Each nest that runs, with the computation and the instruction that it is.
    fn each_nest(&self) -> impl Iterator<Item = (&Nest, &Computation, &Instruction)> {
        prepare::executed(&self.module).into_iter().flat_map(move |id| {
            self.module[id].iter().filter_map(move |(_, x)| match &x.op {
                Op::Fusion(fusion) => match &self.recipes[&fusion.body] {
                    Recipe::Nest(nest) => Some((nest, &self.module[id], x)),
                    _ => None,
                },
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
        let line = |Decision { anchor, stored }: &Decision| {
            format!("{}: stored because {stored}\n", describe(anchor))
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

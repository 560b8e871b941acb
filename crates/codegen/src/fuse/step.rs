//! Turns each group into a `fusion` and its recipe, and states what it may overwrite.

use super::extract::{Region, extract};
use super::groups::{Group, Kind};
use super::{LibraryUse, Recipe, Slot, Statements};
use crate::array;
use crate::emit::{Form, Statement};
use phlox_hlo::{
    Computation, ComputationId, Fusion, FusionKind, InstrId, Instruction, Module, Op, Overwrite,
};
use phlox_kernels::{Call, Machine, Prepared};
use phlox_shape::{Error, Result};
use rustc_hash::FxHashMap;

/// For each array, whether it is the result or some group reads it from memory.
pub(super) fn in_memory(source: &Computation, groups: &[Group]) -> Vec<bool> {
    let (mut is_read, reads) = (vec![false; source.len()], groups.iter().flat_map(|group| &group.reads));
    reads.map(|read| read.0).chain([source.root()]).for_each(|id| is_read[id.index()] = true);
    is_read
}

pub(super) struct Steps<'a> {
    module: &'a mut Module,
    source: &'a Computation,
    groups: &'a [Group],
    machine: Machine,
    in_memory: Vec<bool>,
    output: Computation,
    /// Where each stored array is in the output.
    map: Vec<InstrId>,
}

impl<'a> Steps<'a> {
    pub fn new(
        module: &'a mut Module,
        source: &'a Computation,
        groups: &'a [Group],
        machine: Machine,
    ) -> Self {
        let (output, map) = (Computation::new(source.name()), vec![InstrId::new(0); source.len()]);
        Self { module, source, groups, machine, in_memory: in_memory(source, groups), output, map }
    }

    pub fn build(
        mut self,
        statements: &mut Statements,
        recipes: &mut FxHashMap<ComputationId, Recipe>,
    ) -> Result<Computation> {
        for group in self.groups {
            if let Kind::Opaque = group.kind {
                self.map[group.anchor.index()] =
                    self.output.push(self.source[group.anchor].remapped(|id| self.map[id.index()]));
            } else {
                let (body, recipe) = self.step(group, statements)?;
                recipes.insert(body, recipe);
            }
        }
        self.output.set_root(self.map[self.source.root().index()]);
        Ok(self.output)
    }

    /// The roots that a group writes to memory.
    fn stored(&self, group: &Group) -> Vec<InstrId> {
        let is_optional = matches!(group.kind, Kind::Statement(Form::Map)) && !group.pinned;
        let mut roots = group.roots.clone();
        roots.retain(|root| !is_optional || self.in_memory[root.index()]);
        roots.sort_unstable();
        roots
    }

    /// Whether a group may store `result` over `old`, because it reads that only where it writes.
    fn can_replace(&self, group: &Group, result: InstrId, old: InstrId) -> bool {
        let (new, old_shape) = (array(&self.source[result].shape), array(&self.source[old].shape));
        matches!(group.kind, Kind::Statement(Form::Map))
            && (new.elements(), new.bytes()) == (old_shape.elements(), old_shape.bytes())
            && group.reads.iter().all(|&(id, reading)| id != old || reading.path == 0)
    }

    fn step(&mut self, group: &Group, statements: &mut Statements) -> Result<(ComputationId, Recipe)> {
        let (source, results) = (self.source, self.stored(group));
        let (members, updaters) = (group.members.clone(), [&group.sharers[..], &[group.anchor]].concat());
        // A view that a call reads through for one operand may be in memory for the other.
        let needed = match &group.kind {
            Kind::Library(library) => library
                .inputs
                .iter()
                .copied()
                .chain(library.starts.iter().map(|start| start.scalar))
                .collect(),
            _ => Vec::new(),
        };
        let region =
            Region { members, results: &results, targets: &group.targets, updaters, needed: &needed };
        let (body, operands) = extract(source, region);
        let mut fusion = Fusion::new(FusionKind::Loop, ComputationId::new(self.module.ids().len()));
        let recipe = match &group.kind {
            Kind::Library(library) => {
                let prepared = Prepared::new(&library.call, self.machine)
                    .map_err(|error| error.at(&source[group.anchor].info.name))?;
                (fusion.kind, fusion.scratch_bytes) = (FusionKind::Custom, prepared.shared_scratch());
                let slot =
                    |id: InstrId| Slot::Operand(operands.iter().take_while(|&&other| other != id).count());
                let mut slots = Vec::from_iter(library.inputs.iter().map(|&id| slot(id)));
                slots.extend((0..results.len()).map(Slot::Result));
                // An output that is not written still has its place in the list.
                if let Call::Sort(sort) = &library.call {
                    sort.unwanted.iter().for_each(|i| slots.insert(library.inputs.len() + i, slots[0]));
                }
                let starts = library.starts.iter().map(|start| start.of(slot(start.scalar)));
                Recipe::Library(Box::new(LibraryUse {
                    call: library.call.clone(),
                    slots,
                    starts: starts.collect(),
                    comparator: library.comparator,
                    cost_ns: prepared.cost_ns(),
                    elements: array(&source[group.anchor].shape).elements(),
                }))
            }
            &Kind::Statement(form) => {
                Recipe::Statement(statements.number(self.module, Statement { body: body.clone(), form }))
            }
            Kind::Opaque => return Err(Error::internal("an opaque op has no step")),
        };
        let updates = (0..group.targets.len()).map(|i| Overwrite { output: i, operand: i, required: true });
        fusion.overwrites.extend(updates);
        for (output, &result) in results.iter().enumerate() {
            let replaced =
                (0..operands.len()).filter(|&operand| self.can_replace(group, result, operands[operand]));
            fusion.overwrites.extend(replaced.map(|operand| Overwrite { output, operand, required: false }));
        }
        let body = self.module.push(body);
        self.push(fusion, &operands, group, &results);
        Ok((body, recipe))
    }

    fn push(&mut self, fusion: Fusion, operands: &[InstrId], group: &Group, results: &[InstrId]) {
        // A dot that ends in a transpose is still known as the dot.
        let (anchor, dot) =
            (group.anchor, group.members.iter().find(|&&id| matches!(self.source[id].op, Op::Dot(_))));
        let (shape, info) =
            (self.module[fusion.body].result_shape().clone(), &self.source[*dot.unwrap_or(&anchor)].info);
        let mut instruction =
            Instruction::with_info(Op::Fusion(Box::new(fusion)), operands, shape, info.clone());
        instruction.control.clone_from(&self.source[anchor].control);
        let id = self.output.push(instruction.remapped(|id| self.map[id.index()]));
        self.map[anchor.index()] = id;
        for (index, &result) in results.iter().enumerate() {
            let element = || {
                Instruction::with_info(
                    Op::GetTupleElement(index),
                    &[id],
                    self.source[result].shape.clone(),
                    info.clone(),
                )
            };
            self.map[result.index()] = if results.len() == 1 { id } else { self.output.push(element()) };
        }
    }
}

//! Turns shardings into ops of their own, called marks, so that they outlast the inlining of calls.

use super::placement::Placement;
use super::rules::takes_shards;
use crate::rewrite::{Replacement, without_sharding};
use phlox_hlo::{
    Collective, CollectiveKind, Computation, CustomCall, InstrId, Instruction, Module, Op, Value,
};
use phlox_shape::{ArrayShape, ElementType, Error, Result, Shape, Sharding, ensure};
use rustc_hash::FxHashMap;

/// What a mark says about its result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Mark {
    pub role: Role,
    pub placement: Placement,
    /// The dimensions that propagation may split further.
    pub open: Vec<usize>,
    /// Arrays in one group are to be placed alike.
    pub group: Option<usize>,
    /// Whether it settles the manual axes. Otherwise they are the operand's.
    pub is_binding: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// The result is the operand.
    Constraint,
    /// The result is the operand's tile under this many classes of each dimension's split. The operand is a constraint.
    Enter(Vec<usize>),
    /// The reverse.
    Leave(Vec<usize>),
}

/// A mark is a custom call whose settings are its place here.
#[derive(Default)]
pub(super) struct Marks {
    marks: Vec<Mark>,
    places: FxHashMap<Mark, usize>,
}

/// A constraint keeps XLA's name, under which the other passes drop it from a reducer.
const CONSTRAINT: &str = "Sharding";
const BOUNDARY: &str = "SPMDFullToShardShape";

/// The numbers in `name=[1,2]` or `name=1`, within the settings of a `Sharding` call.
fn setting(instruction: &Instruction, name: &str) -> Vec<usize> {
    let Op::CustomCall(call) = &instruction.op else { return Vec::new() };
    let text = String::from_utf8_lossy(&call.backend_config);
    let value = text.split(';').find_map(|part| part.trim().strip_prefix(name)?.strip_prefix('='));
    value
        .into_iter()
        .flat_map(|value| value.split(['[', ',', ']']))
        .filter_map(|number| number.trim().parse().ok())
        .collect()
}

impl Marks {
    pub fn get(&self, op: &Op) -> Option<&Mark> {
        let Op::CustomCall(call) = op else { return None };
        let place = call.backend_config[..]
            .try_into()
            .ok()
            .filter(|_| [CONSTRAINT, BOUNDARY].contains(&&*call.target))?;
        self.marks.get(usize::from_le_bytes(place))
    }

    fn op(&mut self, mark: Mark) -> Op {
        let mut call = CustomCall::new(if mark.role == Role::Constraint { CONSTRAINT } else { BOUNDARY });
        // A member guides its group even if nothing uses it.
        call.has_side_effect = mark.group.is_some();
        let place = *self.places.entry(mark).or_insert_with_key(|mark| {
            self.marks.push(mark.clone());
            self.marks.len() - 1
        });
        call.backend_config = place.to_le_bytes().to_vec();
        Op::CustomCall(Box::new(call))
    }
}

struct Marking<'a> {
    module: &'a mut Module,
    marks: &'a mut Marks,
    new: Computation,
}

/// Replaces the shardings within a module by marks. Those of the entry's parameters are left out.
pub(super) fn mark(module: &mut Module) -> Result<Marks> {
    let (mut marks, entry) = (Marks::default(), module.entry_id());
    module.set_entry(entry);
    for at in module.post_order() {
        let old = std::mem::take(&mut module[at]);
        let mut marking = Marking { module, marks: &mut marks, new: Computation::new(old.name()) };
        let mut ids = Vec::<InstrId>::new();
        for (id, instruction) in old.iter() {
            let marked = marking.instruction(&old, instruction, &ids, at == entry);
            ids.push(marked.map_err(|error| error.at(old.describe(id)))?);
        }
        marking.new.set_root(ids[old.root().index()]);
        module[at] = marking.new;
    }
    Ok(marks)
}

impl Marking<'_> {
    /// Adds an op that is attributed as `like` is.
    fn push(&mut self, op: Op, operands: &[InstrId], shape: impl Into<Shape>, like: InstrId) -> InstrId {
        self.new.push(Instruction::with_info(op, operands, shape, self.new[like].info.clone()))
    }

    fn push_mark(&mut self, mark: Mark, x: InstrId, shape: &ArrayShape) -> InstrId {
        let op = self.marks.op(mark);
        self.push(op, &[x], shape.clone(), x)
    }

    /// What `source` says about an array of its value.
    fn constraint(&self, source: &Instruction, sharding: &Sharding, shape: &ArrayShape) -> Result<Mark> {
        let open = match sharding {
            Sharding::Unknown => (0..shape.rank()).collect(),
            _ => setting(source, "unspecified_dims"),
        };
        let placement = Placement::of(sharding, shape, self.module.partitions)?;
        let (group, is_binding) = (setting(source, "group").pop(), !placement.manual.is_whole());
        Ok(Mark { role: Role::Constraint, placement, open, group, is_binding })
    }

    fn instruction(
        &mut self,
        old: &Computation,
        source: &Instruction,
        ids: &[InstrId],
        in_entry: bool,
    ) -> Result<InstrId> {
        let mut copy = source.remapped(|id| ids[id.index()]);
        copy.info = without_sharding(&source.info);
        let shardings = source.leaf_shardings();
        let owner = shardings
            .iter()
            .flatten()
            .find_map(|leaf| if let Sharding::Maximal(owner) = leaf { Some(*owner) } else { None });
        let owner = owner.or_else(|| {
            if let Some(Sharding::Maximal(owner)) = source.info.sharding { Some(owner) } else { None }
        });
        let (id, is_given) = match (&source.op, owner) {
            (Op::CustomCall(call), _) if call.is_manual_boundary() => {
                return self.boundary(
                    &old[source.operands[0]],
                    source,
                    copy.operands[0],
                    call.target == BOUNDARY,
                );
            }
            (Op::CustomCall(call), _) if call.target == CONSTRAINT => {
                copy.op = Op::Copy;
                (self.new.push(copy), false)
            }
            _ if takes_shards(source) => return Ok(self.new.push(copy)),
            (Op::SendDone(_) | Op::RecvDone(_) | Op::Collective(_), _) => (self.new.push(copy), false),
            (op, Some(owner)) if op.has_side_effect() || matches!(op, Op::CustomCall(_)) => {
                let result = self.only_on(owner, copy)?;
                return self.each_leaf(result, &mut |this, x, shape| this.tell_all(owner, x, shape));
            }
            (op, _) => (self.new.push(copy), in_entry && matches!(op, Op::Parameter(_))),
        };
        let Some(shardings) = shardings else { return Ok(id) };
        let mut shardings =
            shardings.into_iter().zip(source.shape.leaves()).filter(|(_, leaf)| **leaf != Shape::Token);
        self.each_leaf(id, &mut |this, x, shape| {
            let sharding = shardings.next().map_or(Sharding::Unknown, |(sharding, _)| sharding);
            let mark = this.constraint(source, &sharding, shape)?;
            let says_nothing = shape.rank() == 0 && mark.placement.unreduced.is_whole()
                || sharding == Sharding::Unknown && mark.group.is_none();
            match sharding {
                Sharding::Maximal(owner) if is_given => this.tell_all(owner, x, shape),
                _ if is_given || says_nothing => Ok(x),
                _ => Ok(this.push_mark(mark, x, shape)),
            }
        })
    }

    /// The value with each of its arrays put through `change`.
    fn each_leaf(
        &mut self,
        id: InstrId,
        change: &mut dyn FnMut(&mut Self, InstrId, &ArrayShape) -> Result<InstrId>,
    ) -> Result<InstrId> {
        match self.new[id].shape.clone() {
            Shape::Array(shape) => change(self, id, &shape),
            Shape::Token => Ok(id),
            Shape::Tuple(shapes) => {
                let mut elements = Vec::new();
                for (k, shape) in shapes.iter().enumerate() {
                    let element = self.push(Op::GetTupleElement(k), &[id], shape.clone(), id);
                    elements.push(self.each_leaf(element, change)?);
                }
                Ok(self.push(Op::Tuple, &elements, Shape::Tuple(shapes), id))
            }
        }
    }

    fn boundary(
        &mut self,
        before: &Instruction,
        source: &Instruction,
        x: InstrId,
        enters: bool,
    ) -> Result<InstrId> {
        let describe = |instruction: &Instruction, is_outer: bool| {
            let default = if is_outer { Sharding::Replicated } else { Sharding::Manual };
            self.constraint(
                instruction,
                instruction.info.sharding.as_ref().unwrap_or(&default),
                instruction.shape.as_array()?,
            )
        };
        let (mut from, mut to) = (describe(before, enters)?, describe(source, !enters)?);
        let (given, result) = (before.shape.as_array()?, source.shape.as_array()?);
        let ((outer, whole), (inner, part)) = if enters {
            ((&mut from, given), (&mut to, result))
        } else {
            ((&mut to, result), (&mut from, given))
        };
        let mut counts = Vec::new();
        for (d, (split, within)) in outer.placement.dims.iter().zip(&inner.placement.dims).enumerate() {
            let (size, count) = (whole.dims()[d], split.count() / within.count());
            ensure!(
                split.count().is_multiple_of(within.count()) && part.dims()[d] == size.div_ceil(count),
                "{part} is not the part of {whole} that the shardings give each device"
            );
            if !size.is_multiple_of(count) {
                if !within.is_whole() {
                    return Err(Error::unimplemented(format!(
                        "dimension {d} is split unevenly, and only in part by hand"
                    )));
                }
                [&mut outer.open, &mut inner.open]
                    .into_iter()
                    .for_each(|open| open.retain(|&other| other != d));
            }
            counts.push(count);
        }
        (from.is_binding, to.is_binding) = (true, true);
        to.role = if enters { Role::Enter(counts) } else { Role::Leave(counts) };
        let x = self.push_mark(from, x, given);
        Ok(self.push_mark(to, x, result))
    }

    /// Runs an instruction on one partition. The others get zeros.
    fn only_on(&mut self, owner: usize, instruction: Instruction) -> Result<InstrId> {
        ensure!(owner < self.module.partitions, "there is no partition {owner}");
        let shapes: Vec<_> = instruction.operands.iter().map(|&id| self.new[id].shape.clone()).collect();
        let (op, shape) = (&instruction.op, &instruction.shape);
        let body = Replacement::build(self.module, op.name(), &instruction.info, shapes.iter(), |b, x| {
            let (operands, nothing) = (b.tuple(x), b.tuple(&[]));
            let run = b.computation("owner", |b| {
                let operands: Vec<_> =
                    b.parameter(operands.shape()).elements().into_iter().map(Value::id).collect();
                b.push(Instruction::with_info(op.clone(), &operands, shape.clone(), instruction.info.clone()))
            });
            let skip = b.computation("others", |b| {
                b.parameter(nothing.shape());
                b.zeros(shape)
            });
            let is_owner = b.op(Op::PartitionId, &[]).eq(b.int(ElementType::U32, owner as i128));
            b.op(Op::Conditional { branches: vec![run, skip] }, &[is_owner, operands, nothing])
        })?;
        let op = Op::Call { body: body.install(self.module), composite: false };
        Ok(self.new.push(Instruction::with_info(
            op,
            &instruction.operands,
            shape.clone(),
            instruction.info.clone(),
        )))
    }

    /// Gives every partition the array that `owner` has.
    fn tell_all(&mut self, owner: usize, x: InstrId, shape: &ArrayShape) -> Result<InstrId> {
        let partitions = self.module.partitions;
        let members = (0..partitions).map(|k| (owner + k) % partitions).collect();
        let mut broadcast = Collective::new(CollectiveKind::Broadcast, vec![members]);
        broadcast.channel = 1;
        let told = self.push(Op::Collective(Box::new(broadcast)), &[x], shape.clone(), x);
        let plain = self.new[told].clone();
        self.boundary(&plain, &plain, told, false)
    }
}

//! Loop bodies and branches under construction, and the outer values that they use.
//!
//! A region is built in its parent's builder, so that inner and outer values have one Rust type. An outer value
//! gets a stand-in there, which becomes a part of the parameter once all of them are known.

use super::{Builder, Value};
use crate::{Computation, InstrId, Instruction, Op};
use phlox_shape::Shape;
use std::collections::{BTreeMap, BTreeSet};

/// A value without its builder: its scope and its id.
type Handle = (u32, InstrId);

#[derive(Clone)]
pub(super) struct Region {
    pub scope: u32,
    pub computation: Computation,
    stand_ins: BTreeMap<Handle, InstrId>,
    outer: BTreeMap<InstrId, Handle>,
}

impl Builder<'_> {
    /// Where new instructions go: the innermost region, or 0.
    pub(super) fn scope(&self) -> u32 {
        self.regions.borrow().last().map_or(0, |region| region.scope)
    }

    /// The id that `value` has where new instructions go.
    pub(super) fn local(&self, value: Value) -> InstrId {
        if value.scope == self.scope() {
            return value.id;
        }
        if let Some(recipe) = self.recipe(value) {
            let mut ids = BTreeMap::new();
            for (id, instruction, outer) in recipe {
                let again = || self.push(instruction.remapped(|operand| ids[&operand])).id;
                ids.insert(id, outer.map_or_else(again, |outer| self.local(outer)));
            }
            return ids[&value.id];
        }
        let (shape, handle, mut regions) = (value.shape(), value.order(), self.regions.borrow_mut());
        let Some(region) = regions.last_mut() else { return value.id };
        *region.stand_ins.entry(handle).or_insert_with(|| {
            let id = region.computation.push(Instruction::new(Op::Parameter(0), &[], shape));
            region.outer.insert(id, handle);
            id
        })
    }

    /// For a value of a region that has ended, the instructions that would make it again, each with the outer value
    /// that it stands for. There are none if it needs the region's argument, or has an effect.
    pub(super) fn recipe(&self, value: Value) -> Option<Vec<(InstrId, Instruction, Option<Value<'_>>)>> {
        let ended = self.ended.borrow();
        let region = ended.get(&value.scope).filter(|region| value.id.index() < region.computation.len())?;
        let (mut pending, mut recipe) = (BTreeSet::from([value.id]), Vec::new());
        while let Some(id) = pending.pop_last() {
            let instruction = region.computation[id].clone();
            let outer = region.outer.get(&id).map(|&(scope, id)| Value { builder: self, scope, id });
            match outer {
                Some(outer) => self.check_reach("", outer).ok()?,
                None if matches!(instruction.op, Op::Parameter(_)) || instruction.op.has_side_effect() => {
                    return None;
                }
                // An id is out of order only after an error.
                None if instruction.operands.iter().chain(&instruction.control).any(|&it| it >= id) => {
                    return None;
                }
                None => pending.extend(instruction.operands.iter().chain(&instruction.control)),
            }
            recipe.push((id, instruction, outer));
        }
        recipe.reverse();
        Some(recipe)
    }

    /// Builds a region whose result `build` gives.
    pub(super) fn region<'b>(&'b self, name: &str, build: impl FnOnce() -> Value<'b>) -> Region {
        let scope = self.regions_opened.get() + 1;
        self.regions_opened.set(scope);
        let empty =
            || Region { scope, computation: Computation::new(name), stand_ins: [].into(), outer: [].into() };
        self.regions.borrow_mut().push(empty());
        let info = self.info.borrow().clone();
        let root = build();
        self.check_reach("the result", root).unwrap_or_else(|error| self.fail(error));
        let root = self.local(root);
        self.set_info(info);
        let mut region = self.regions.borrow_mut().pop().unwrap_or_else(empty);
        region.computation.set_root(root);
        self.ended.borrow_mut().insert(scope, region.clone());
        region
    }

    /// The parameter of the innermost region.
    pub(super) fn argument(&self, shape: Shape) -> Value<'_> {
        self.op_with_shape(Op::Parameter(0), &[], shape)
    }

    /// The outer values that any of `regions` uses, each once.
    pub(super) fn captures(&self, regions: &[&Region]) -> Vec<Value<'_>> {
        let mut handles: Vec<_> = regions.iter().flat_map(|region| region.stand_ins.keys()).collect();
        handles.sort_unstable();
        handles.dedup();
        handles.into_iter().map(|&(scope, id)| Value { builder: self, scope, id }).collect()
    }

    /// Makes a computation of `region`. It takes a tuple of `state` and then `captures`. `enter` makes the
    /// region's own parameter of the former, and `leave` makes the result of the region's and the latter.
    pub(super) fn close<'b>(
        &'b self,
        region: &Region,
        (state, captures): (&[Value<'b>], &[Value<'b>]),
        enter: impl Fn(&[Value<'b>]) -> Value<'b>,
        leave: impl FnOnce(Value<'b>, &[Value<'b>]) -> Value<'b>,
    ) -> Computation {
        let closed = self.region(region.computation.name(), || {
            let parts =
                self.argument(Shape::tuple(state.iter().chain(captures).map(|x| x.shape()))).elements();
            let Some((state, passed)) = parts.split_at_checked(state.len()) else { return self.tuple(&[]) };
            let passed_as: BTreeMap<_, _> = captures.iter().map(|x| x.order()).zip(passed).collect();
            let mut ids: Vec<InstrId> = Vec::with_capacity(region.computation.len());
            // An id is out of range only after an error, which discards all this.
            let renamed = |ids: &[InstrId], id: InstrId| ids.get(id.index()).copied().unwrap_or(id);
            for (id, instruction) in region.computation.iter() {
                ids.push(match region.outer.get(&id).and_then(|handle| passed_as.get(handle)) {
                    Some(passed) => passed.id,
                    None if instruction.op == Op::Parameter(0) => enter(state).id,
                    None => self.push(instruction.remapped(|id| renamed(&ids, id))).id,
                });
            }
            leave(self.existing(renamed(&ids, region.computation.root())), passed)
        });
        closed.computation
    }
}

impl Value<'_> {
    /// Tells the values of one builder apart, and is greater than that of each operand.
    #[doc(hidden)]
    pub fn order(self) -> (u32, InstrId) {
        (self.scope, self.id)
    }

    /// The instruction and its operands. An outer value appears as itself, not as its stand-in.
    #[doc(hidden)]
    pub fn definition(self) -> Option<(Instruction, Vec<Self>)> {
        let instruction = self.builder.with_instruction(self, |found| found.cloned())?;
        let (regions, ended) = (self.builder.regions.borrow(), self.builder.ended.borrow());
        let region = regions.iter().find(|region| region.scope == self.scope).or(ended.get(&self.scope));
        let operand = |id: &InstrId| {
            let (scope, id) =
                region.and_then(|region| region.outer.get(id).copied()).unwrap_or((self.scope, *id));
            Value { builder: self.builder, scope, id }
        };
        let operands = instruction.operands.iter().map(operand).collect();
        Some((instruction, operands))
    }
}

//! Simplifies loops and conditionals, in a module that was swept.

mod accumulate;
mod branches;
mod hoist;
mod induction;
mod loops;
mod order;
mod residuals;
mod stacks;

pub(crate) use induction::Loop;
pub(crate) use stacks::allocate;

use crate::rewrite::{Rewrite, Site};
use phlox_hlo::{Builder, Computation, InstrId, Op, Value};
use phlox_shape::{ArrayShape, ElementType};
use std::sync::LazyLock;

pub(crate) fn simplify(site: &Site) -> Rewrite {
    match &site.instruction.op {
        Op::While { condition, body } => {
            accumulate::in_loop(site).or_else(|| loops::simplify(site, *condition, *body))
        }
        Op::Conditional { branches } => {
            accumulate::in_branches(site, branches).or_else(|| branches::simplify(site, branches))
        }
        _ => None,
    }
}

/// The number of the parameter's element that the instruction reads.
pub(crate) fn element(computation: &Computation, id: InstrId) -> Option<usize> {
    match computation[id].op {
        Op::GetTupleElement(k) if computation[computation[id].operands[0]].op == Op::Parameter(0) => Some(k),
        _ => None,
    }
}

/// The shape of an array. Anything else counts as empty.
fn shape(computation: &Computation, id: InstrId) -> &ArrayShape {
    static NONE: LazyLock<ArrayShape> = LazyLock::new(|| ArrayShape::new(ElementType::Pred, [0]));
    computation[id].shape.as_array().unwrap_or(&NONE)
}

/// Whether the value is a constant or an iota, or a view of one, and so costs nothing to make again.
fn is_constant(computation: &Computation, id: InstrId) -> bool {
    let stored = |id: InstrId| matches!(computation[id].op, Op::Constant(_) | Op::Iota { .. });
    stored(id)
        || matches!(computation[id].op, Op::Broadcast { .. } | Op::Reshape)
            && stored(computation[id].operands[0])
}

/// Copies a value for which [`is_constant`] holds.
fn copy_constant<'b>(b: &'b Builder<'b>, computation: &Computation, id: InstrId) -> Value<'b> {
    b.push(computation[id].remapped(|operand| copy_constant(b, computation, operand).id()))
}

/// The instructions of a computation that are needed.
struct Liveness<'a> {
    computation: &'a Computation,
    live: Vec<bool>,
}

impl<'a> Liveness<'a> {
    fn new(computation: &'a Computation) -> Self {
        Self { computation, live: vec![false; computation.len()] }
    }

    /// The instructions that are needed whatever is done with the result.
    fn effects(&self, site: &Site) -> Vec<InstrId> {
        self.computation
            .iter()
            .filter(|(_, instruction)| site.has_effect(&instruction.op))
            .map(|(id, _)| id)
            .collect()
    }

    /// Marks `pending` and what they depend on, short of the operands of those in `stop`. Gives the
    /// parameter's elements that were not needed before.
    fn require(&mut self, mut pending: Vec<InstrId>, stop: &[bool]) -> Vec<usize> {
        let mut elements = Vec::new();
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut self.live[id.index()], true) && stop.get(id.index()) != Some(&true) {
                elements.extend(element(self.computation, id));
                pending.extend(&self.computation[id].operands);
            }
        }
        elements
    }
}

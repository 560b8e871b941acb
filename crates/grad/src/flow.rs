//! Which leaves vary with the inputs, and which the output varies with.
//!
//! Skipping the others does more than save work: a zero cotangent times an infinite slope would be NaN.

use crate::{context::Context, leaves};
use phlox_hlo::{ComputationId, InstrId, Op, UnaryOp};
use phlox_shape::{Result, Shape};

/// One entry for each leaf of a value, or of several in turn.
pub(crate) type Mask = Vec<bool>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Way {
    /// From the operands or parameters to the result.
    Forward,
    Backward,
}

pub(crate) fn floats(shape: &Shape) -> Mask {
    shape
        .leaves()
        .iter()
        .map(|leaf| leaf.as_array().is_ok_and(|array| array.ty().real().is_float()))
        .collect()
}

fn include(mask: &mut [bool], more: &[bool]) {
    mask.iter_mut().zip(more).for_each(|(own, more)| *own |= more);
}

impl Context<'_> {
    /// Carries `mask` across one op.
    pub fn flow(
        &self,
        way: Way,
        op: &Op,
        operands: &[&Shape],
        result: &Shape,
        mask: &[bool],
    ) -> Result<Mask> {
        use UnaryOp::{Ceil, Floor, RoundAway, RoundEven, Sign};
        let is_forward = way == Way::Forward;
        let possible =
            if is_forward { floats(result) } else { operands.iter().flat_map(|x| floats(x)).collect() };
        let mut reached = vec![false; possible.len()];
        match op {
            _ if !mask.contains(&true) => {}
            Op::Unary(Ceil | Floor | RoundAway | RoundEven) => {}
            Op::Unary(Sign) if result.as_array()?.ty().is_float() => {}
            Op::Tuple | Op::Copy | Op::OptBarrier | Op::Domain | Op::AddDependency | Op::Sort { .. } => {
                include(&mut reached, mask);
            }
            Op::GetTupleElement(index) => match leaves::of_element(operands[0], *index) {
                range if is_forward => include(&mut reached, &mask[range]),
                range => include(&mut reached[range], mask),
            },
            Op::Call { body, .. } => reached = self.flow_through(way, *body, mask)?,
            Op::Fusion(fusion) => reached = self.flow_through(way, fusion.body, mask)?,
            Op::Conditional { branches } => {
                let mut own = 0..1;
                for (&branch, argument) in branches.iter().zip(&operands[1..]) {
                    own = own.end..own.end + argument.leaf_count();
                    match way {
                        Way::Forward => {
                            include(&mut reached, &self.flow_through(way, branch, &mask[own.clone()])?)
                        }
                        Way::Backward => {
                            include(&mut reached[own.clone()], &self.flow_through(way, branch, mask)?)
                        }
                    }
                }
            }
            Op::While { body, .. } => reached = self.flow_around(way, *body, mask)?,
            _ => reached.fill(true),
        }
        Ok(reached.into_iter().zip(possible).map(|(reached, possible)| reached && possible).collect())
    }

    /// Carries `mask` across any number of a loop's trips.
    pub fn flow_around(&self, way: Way, body: ComputationId, mask: &[bool]) -> Result<Mask> {
        let mut reached = mask.to_vec();
        loop {
            let mut next = self.flow_through(way, body, &reached)?;
            include(&mut next, &reached);
            if next == reached {
                return Ok(reached);
            }
            reached = next;
        }
    }

    fn flow_through(&self, way: Way, id: ComputationId, mask: &[bool]) -> Result<Mask> {
        let key = (id, way, mask.to_vec());
        if let Some(known) = self.flows.borrow().get(&key) {
            return Ok(known.clone());
        }
        let callee = self.callee(id)?;
        let computation = &callee.computation;
        let mut masks: Vec<Mask> =
            computation.iter().map(|(_, x)| vec![false; x.shape.leaf_count()]).collect();
        let (parameters, root) = (computation.parameters(), [computation.root()]);
        let spread = |masks: &mut [Mask], ids: &[InstrId], mut mask: &[bool]| {
            for id in ids {
                include(&mut masks[id.index()], mask);
                mask = &mask[masks[id.index()].len()..];
            }
        };
        let collect = |masks: &[Mask], ids: &[InstrId]| -> Mask {
            ids.iter().flat_map(|id| &masks[id.index()]).copied().collect()
        };
        let mut order: Vec<_> = computation.iter().filter(|(_, x)| !x.operands.is_empty()).collect();
        let (mut from, mut to) = (&parameters[..], &root[..]);
        if way == Way::Backward {
            order.reverse();
            (from, to) = (to, from);
        }
        spread(&mut masks, from, mask);
        for (id, instruction) in order {
            let (own, operands) = (&[id][..], &instruction.operands[..]);
            let (from, to) = if way == Way::Forward { (operands, own) } else { (own, operands) };
            let shapes: Vec<_> = operands.iter().map(|&x| &computation[x].shape).collect();
            let reached =
                self.flow(way, &instruction.op, &shapes, &instruction.shape, &collect(&masks, from))?;
            spread(&mut masks, to, &reached);
        }
        let reached = collect(&masks, to);
        self.flows.borrow_mut().insert(key, reached.clone());
        Ok(reached)
    }
}

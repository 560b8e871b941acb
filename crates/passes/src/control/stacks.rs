//! Arrays that a loop fills part by part, as a scan does its outputs.

use super::induction::{Progression, starts};
use super::{Loop, shape};
use crate::range::Range;
use crate::rewrite::{Rewrite, Site};
use phlox_hlo::{CustomCall, InstrId, Op};

/// Filling an array this small costs nothing.
const FEW_ELEMENTS: usize = 16;

/// An element of the state that the loop never reads, and leaves nothing of.
pub(super) struct Stack {
    /// The element's number.
    pub k: usize,
    /// What a trip writes.
    pub part: InstrId,
    /// The dimension along which the parts lie, and where each starts.
    pub dim: usize,
    pub at: Progression,
}

impl Loop<'_> {
    pub(super) fn stacks(&self, starts: &[Option<Range>], trips: i128) -> Vec<Stack> {
        let (body, elements, mut uses) = (self.body, self.private_elements(), vec![0; self.body.len()]);
        body.iter().flat_map(|(_, x)| &x.operands).for_each(|id| uses[id.index()] += 1);
        let stack = |(k, &next): (usize, &InstrId)| {
            let (Op::DynamicUpdateSlice, &[old, part, ref corner @ ..]) =
                (&body[next].op, &body[next].operands[..])
            else {
                return None;
            };
            (elements[k] == Some(old) && uses[old.index()] == 1 && uses[next.index()] == 1).then_some(())?;
            let (whole, sizes) = (shape(body, old).dims(), shape(body, part).dims());
            let mut cut = (0..whole.len()).filter(|&dim| sizes[dim] < whole[dim]);
            let dim = cut.next().filter(|_| cut.next().is_none())?;
            let (at, size) = (self.progression(corner[dim], starts, trips)?, sizes[dim] as i128);
            // Clamping only brings the parts closer together.
            let covers =
                Range::new(0, whole[dim] as i128 - size).within(at.range(trips)?) && at.step.abs() <= size;
            covers.then_some(Stack { k, part, dim, at })
        };
        if trips > 0 { self.next.iter().enumerate().filter_map(stack).collect() } else { Vec::new() }
    }
}

/// Gives a loop's stacks memory, in place of initial values.
pub(crate) fn allocate(site: &Site) -> Rewrite {
    let Op::While { condition, body } = site.instruction.op else { return None };
    let (view, starts) = (Loop::new(&site.module[condition], &site.module[body])?, starts(site));
    let mut stacks = view.stacks(&starts, view.trips(&starts)?);
    stacks.retain(|stack| shape(view.body, view.next[stack.k]).elements() > FEW_ELEMENTS);
    (!stacks.is_empty()).then_some(())?;
    site.replace(|b, x| {
        let (mut state, call) =
            (x[0].elements(), Op::CustomCall(Box::new(CustomCall::new(CustomCall::ALLOCATE))));
        for &Stack { k, .. } in &stacks {
            state[k] = b.op_with_shape(call.clone(), &[], state[k].shape());
        }
        b.op(site.instruction.op.clone(), &[b.tuple(&state)])
    })
}

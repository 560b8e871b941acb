//! How many trips a loop makes, where constants decide that.

use crate::leaves;
use phlox_hlo::{BinaryOp, Computation, Direction, InstrId, Op, Value};
use phlox_shape::{Literal, Scalar};

/// The instruction that makes a leaf of `id`, and which of its leaves that is.
fn source(computation: &Computation, mut id: InstrId, mut leaf: usize) -> (InstrId, usize) {
    loop {
        let operands = &computation[id].operands;
        match computation[id].op {
            Op::Copy => id = operands[0],
            Op::GetTupleElement(index) => {
                id = operands[0];
                leaf += leaves::of_element(&computation[id].shape, index).start;
            }
            Op::Tuple => {
                for &operand in operands {
                    id = operand;
                    let Some(later) = leaf.checked_sub(computation[id].shape.leaf_count()) else { break };
                    leaf = later;
                }
            }
            _ => return (id, leaf),
        }
    }
}

/// The leaf of the state that a leaf of `id` is.
fn state_leaf(computation: &Computation, id: InstrId, leaf: usize) -> Option<usize> {
    let (id, leaf) = source(computation, id, leaf);
    (computation[id].op == Op::Parameter(0)).then_some(leaf)
}

/// Whether the body passes a leaf of the state on unchanged.
pub(crate) fn is_invariant(body: &Computation, leaf: usize) -> bool {
    state_leaf(body, body.root(), leaf) == Some(leaf)
}

fn integer(op: &Op) -> Option<i128> {
    let Op::Constant(Literal::Array(array)) = op else { return None };
    match (array.shape().rank() == 0).then(|| array.get(0))? {
        Scalar::Int(value) => Some(value),
        _ => None,
    }
}

/// The integer that `x` is, if it is a constant or a conversion of one that changes nothing.
fn known(mut x: Value) -> Option<i128> {
    let (mut least, mut most) = (i128::MIN, i128::MAX);
    loop {
        let ((instruction, operands), range) = (x.definition()?, x.ty().integer_range()?);
        (least, most) = (least.max(range.0), most.min(range.1));
        x = match instruction.op {
            Op::Copy | Op::Convert => operands[0],
            Op::GetTupleElement(index) => leaves::parts(operands[0])?[index],
            ref op => return integer(op).filter(|value| (least..=most).contains(value)),
        };
    }
}

/// The trips of a loop that steps a counter by a constant from one constant to another. `first` is the state's leaves.
pub(crate) fn count(condition: &Computation, body: &Computation, first: &[Value]) -> Option<usize> {
    let fixed = |computation: &Computation, id| match state_leaf(computation, id, 0) {
        Some(leaf) => known(first[leaf]).filter(|_| is_invariant(body, leaf)),
        None => integer(&computation[source(computation, id, 0).0].op),
    };
    let test = &condition[source(condition, condition.root(), 0).0];
    let (&Op::Compare { direction, .. }, &[a, b]) = (&test.op, &test.operands[..]) else { return None };
    // With the counter on the right, negating everything restores the direction.
    let (counter, bound, side) = match fixed(condition, b) {
        Some(bound) => (state_leaf(condition, a, 0)?, bound, 1),
        None => (state_leaf(condition, b, 0)?, fixed(condition, a)?, -1),
    };
    let next = &body[source(body, body.root(), counter).0];
    let is_counter = |id| state_leaf(body, id, 0) == Some(counter);
    let step = match (&next.op, &next.operands[..]) {
        (Op::Binary(BinaryOp::Add), &[x, by] | &[by, x]) if is_counter(x) => fixed(body, by)?,
        (Op::Binary(BinaryOp::Subtract), &[x, by]) if is_counter(x) => -fixed(body, by)?,
        _ => return None,
    };
    let start = known(first[counter])?;
    let (gap, gain) = ((bound - start) * side, step * side);
    let (gap, gain) = match direction {
        Direction::Lt => (gap, gain),
        Direction::Le => (gap + 1, gain),
        Direction::Gt => (-gap, -gain),
        Direction::Ge => (1 - gap, -gain),
        Direction::Ne if gain != 0 && gap % gain == 0 => (gap.abs(), gain * gap.signum()),
        _ => return None,
    };
    let trips = if gap <= 0 { 0 } else { (gain > 0).then(|| (gap - 1) / gain + 1)? };
    let (least, most) = first[counter].ty().integer_range()?;
    usize::try_from(trips).ok().filter(|_| (least..=most).contains(&(start + trips * step)))
}

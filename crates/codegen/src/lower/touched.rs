//! The bytes that a step reads and writes, for profiles.

use phlox_hlo::{Computation, InstrId, Op};

/// Those of a fusion with this body. Of an array that is only sliced, gathered from or updated, it counts that part.
pub(super) fn bytes(body: &Computation) -> u64 {
    let size = |id: InstrId| body[id].shape.bytes();
    // The part of each array that its users need, and the part that is new in it.
    let (mut read, mut written) = (vec![0usize; body.len()], vec![0; body.len()]);
    for (id, instruction) in body.iter() {
        let operands = &instruction.operands;
        written[id.index()] = match instruction.op {
            Op::DynamicUpdateSlice => size(operands[1]),
            Op::Scatter(_) => operands[operands.len() / 2 + 1..].iter().map(|&updates| size(updates)).sum(),
            Op::Tuple => operands.iter().map(|operand| written[operand.index()]).sum(),
            Op::Reshape | Op::GetTupleElement(_) => written[operands[0].index()],
            _ => size(id),
        }
        .min(size(id));
    }
    read[body.root().index()] = size(body.root());
    for id in Vec::from_iter(body.ids()).into_iter().rev() {
        let instruction = &body[id];
        let share = read[id.index()].min(size(id)) as f64 / size(id).max(1) as f64;
        for (place, &operand) in instruction.operands.iter().enumerate() {
            let part = match (&instruction.op, place) {
                (Op::Slice(_) | Op::DynamicSlice { .. } | Op::Gather(_), 0) => size(id),
                (Op::DynamicUpdateSlice, 0) => 0,
                (Op::Scatter(_), 0) => written[id.index()],
                _ => size(operand),
            };
            read[operand.index()] = read[operand.index()].saturating_add((share * part as f64) as usize);
        }
    }
    let parameters = body.iter().filter(|(_, instruction)| matches!(instruction.op, Op::Parameter(_)));
    parameters
        .map(|(id, _)| read[id.index()].min(size(id)))
        .fold(written[body.root().index()], usize::saturating_add) as u64
}

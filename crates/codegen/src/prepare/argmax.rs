//! An argmax counts in 32 bits where that is enough. Wider indices take twice the registers of its values.

use crate::array;
use phlox_hlo::{Computation, ComputationId, Instruction, Module, Op, Value};
use phlox_shape::ElementType::{S32, S64};
use phlox_shape::Scalar;

/// A reducer that only compares and chooses its `s64`s, with `s32`s in their place.
fn narrowed(reducer: &Computation) -> Option<Computation> {
    let mut narrow = reducer.clone();
    for (id, x) in reducer.iter() {
        let is_wide = |x: &Instruction| array(&x.shape).ty() == S64;
        let touches = is_wide(x) || x.operands.iter().any(|&operand| is_wide(&reducer[operand]));
        (!touches || matches!(x.op, Op::Parameter(_) | Op::Select | Op::Compare { .. } | Op::Tuple))
            .then_some(())?;
        narrow[id].shape =
            x.shape.map_arrays(&mut |x| if x.ty() == S64 { x.with_type(S32) } else { x.clone() });
    }
    Some(narrow)
}

pub(super) fn with_short_indices<'b>(
    (module, computation): (&Module, &Computation),
    operands: &[Value<'b>],
    dims: &[usize],
    reducer: ComputationId,
) -> Option<Value<'b>> {
    let &[values, indices, least, first] = operands else { return None };
    (indices.ty() == S64 && values.ty().bytes() < 8).then_some(())?;
    let dim = match &computation[indices.id()] {
        &Instruction { op: Op::Iota { dim }, .. } => dim,
        Instruction { op: Op::Broadcast { dims }, operands, .. } => {
            let Op::Iota { dim } = computation[operands[0]].op else { return None };
            dims[dim]
        }
        _ => return None,
    };
    let Op::Constant(start) = &computation[first.id()].op else { return None };
    let Scalar::Int(start) = start.as_array().ok()?.get(0) else { return None };
    i32::try_from(start).ok().zip(i32::try_from(indices.size(dim)).ok())?;
    let b = values.builder();
    let reduce = Op::Reduce { dims: dims.to_vec(), reducer: b.add_computation(narrowed(&module[reducer])?) };
    let found = b.op(reduce, &[values, b.iota(S32, &indices.dims(), dim), least, b.int(S32, start)]);
    Some(b.tuple(&[found.element(0), found.element(1).convert(S64)]))
}

//! Gives threads a part in a scatter, whose updates of one element must keep their order.

use crate::emit::monoid;
use phlox_hlo::{BinaryOp, Computation, IndexingDims, Module, Op, Scatter, Value};
use phlox_shape::Scalar;

/// The updates that repay a task.
const PIECE: usize = 1 << 15;
/// Those that repay a target of their own, if it is small.
const SMALL_PIECE: usize = 1 << 13;
const MOST_PIECES: usize = 256;
/// How many instructions are searched for a costly one.
const SEARCHED: usize = 64;
/// Longer windows take long enough to apply that storing them as well would not pay.
const SHORT_WINDOW: usize = 4;

/// A scatter of columns would walk down one column at a time, on one thread. With the rows as a batch, it
/// finishes each row while that is in cache, and threads can share the rows.
pub(super) fn by_rows<'b>(scatter: &Scatter, operands: &[Value<'b>]) -> Option<Value<'b>> {
    let (&[target, indices, updates], old) = (operands, &scatter.dims) else { return None };
    let (dims, windows) = (target.dims(), Vec::from_iter(old.operand_window(target.rank())));
    let innermost = dims.iter().rposition(|&size| size > 1)?;
    let extent =
        |dim| windows.iter().position(|&other| other == dim).map_or(1, |i| updates.dims()[old.window[i]]);
    if dims[0] < 2 || extent(0) < dims[0] || old.index_map.contains(&0) || extent(innermost) > 1 {
        return None;
    }
    let row = old.window[0];
    let numbers = IndexingDims {
        window: old.window[1..].to_vec(),
        operand_batching: [&[0], &old.operand_batching[..]].concat(),
        indices_batching: [0].into_iter().chain(old.indices_batching.iter().map(|dim| dim + 1)).collect(),
        index_vector: old.index_vector + 1,
        ..old.clone()
    };
    let indices =
        indices.broadcast(&[&dims[..1], &indices.dims()].concat(), &Vec::from_iter(1..=indices.rank()));
    let order = Vec::from_iter([row].into_iter().chain((0..updates.rank()).filter(|&dim| dim != row)));
    let updates = if row == 0 { updates } else { updates.transpose(&order) };
    let mut scatter = Box::new(scatter.clone());
    scatter.dims = numbers;
    Some(target.builder().op(Op::Scatter(scatter), &[target, indices, updates]))
}

/// Where the order cannot show, as in counting, each piece of the updates gets a small target of its own.
pub(super) fn in_pieces<'b>(module: &Module, scatter: &Scatter, operands: &[Value<'b>]) -> Option<Value<'b>> {
    let (&[target, indices, updates], old) = (operands, &scatter.dims) else { return None };
    let (op, identity) = monoid(&module[scatter.combiner])?[0];
    let exact = !target.ty().real().is_float() || matches!(op, BinaryOp::Maximum | BinaryOp::Minimum);
    (exact && old.operand_batching.is_empty() && old.index_vector > 0 && !old.window.contains(&0))
        .then_some(())?;
    let (count, elements) = (updates.dims()[0], |x: Value| x.dims().iter().product::<usize>());
    let pieces = (elements(updates) / SMALL_PIECE.max(16 * elements(target))).min(count).min(MOST_PIECES);
    (pieces > 1 && elements(updates) >= 2 * PIECE).then_some(())?;

    let (b, whole, shifted) =
        (target.builder(), count - count % pieces, |dims: &[usize]| dims.iter().map(|dim| dim + 1).collect());
    let mut batched = scatter.clone();
    batched.dims = IndexingDims {
        window: shifted(&old.window),
        collapsed: shifted(&old.collapsed),
        index_map: shifted(&old.index_map),
        operand_batching: vec![0],
        indices_batching: vec![0],
        index_vector: old.index_vector + 1,
    };
    let [cut_indices, cut_updates] = [indices, updates]
        .map(|x| x.slice_dim(0, 0..whole).reshape(&[&[pieces, whole / pieces], &x.dims()[1..]].concat()));
    let identity = b.scalar(target.ty(), Scalar::from_bits(target.ty(), identity));
    let empty = identity.splat(&[&[pieces], &target.dims()[..]].concat());
    let partial = b.op(Op::Scatter(Box::new(batched)), &[empty, cut_indices, cut_updates]);
    let joined = target.binary(op, partial.reduce(scatter.combiner, identity, &[0]));
    let rest = |x: Value<'b>| x.slice_dim(0, whole..count);
    Some(if whole < count {
        b.op(Op::Scatter(Box::new(scatter.clone())), &[joined, rest(indices), rest(updates)])
    } else {
        joined
    })
}

/// Stores updates that cost more to compute than to apply, so that threads can share that part.
pub(super) fn after_its_updates<'b>(
    computation: &Computation,
    scatter: &Scatter,
    operands: &[Value<'b>],
) -> Option<Value<'b>> {
    let &[target, indices, updates] = operands else { return None };
    let (dims, b) = (updates.dims(), target.builder());
    let window: usize = scatter.dims.window.iter().map(|&dim| dims[dim]).product();
    let serial = scatter.dims.operand_batching.is_empty() && window <= SHORT_WINDOW;
    (serial && dims.iter().product::<usize>() >= PIECE).then_some(())?;
    let mut pending = vec![updates.id()];
    for _ in 0..SEARCHED {
        let made = &computation[pending.pop()?];
        if made.op.is_transcendental() || matches!(made.op, Op::Gather(_)) {
            return Some(b.op(
                Op::Scatter(Box::new(scatter.clone())),
                &[target, indices, b.op(Op::OptBarrier, &[updates])],
            ));
        }
        pending.extend(made.operands.iter().filter(|_| made.op.is_elementwise() || made.op == Op::Reshape));
    }
    None
}

//! Chains of broadcasts, reshapes, transposes and reversals. Broadcasts move to the end of a chain.

use crate::graph::{Dims, Graph, pick};
use phlox_hlo::{BinaryOp, InstrId, Instruction, Op};
use phlox_shape::Shape;
use smallvec::SmallVec;

/// If something else reads them untransposed, these ops are done twice.
const MOST_TRANSPOSED_OPS: usize = 6;

fn result_dims(it: &Instruction) -> Option<&[usize]> {
    match &it.shape {
        Shape::Array(array) => Some(array.dims()),
        _ => None,
    }
}

/// Where each of `dims` is in `list`, which holds them all.
pub(super) fn places(dims: &[usize], list: &[usize]) -> Dims {
    dims.iter().filter_map(|dim| list.iter().position(|other| other == dim)).collect()
}

pub(super) fn iota_of_rank_one(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (&Op::Iota { dim }, Shape::Array(shape)) = (&it.op, &it.shape) else { return None };
    (shape.rank() > 1).then_some(())?;
    let line = g.emit(Op::Iota { dim: 0 }, &[], Shape::array(shape.ty(), [shape.dims()[dim]]));
    Some(g.broadcast(line, shape.dims(), &[dim]))
}

pub(super) fn order_broadcast(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let Op::Broadcast { dims } = &it.op else { return None };
    (!dims.is_sorted()).then_some(())?;
    let mut sorted = dims.clone();
    sorted.sort_unstable();
    let x = g.transpose(it.operands[0], &places(&sorted, dims));
    Some(g.broadcast(x, result_dims(it)?, &sorted))
}

/// Drops the operand's dimensions of size 1.
pub(super) fn squeeze_broadcast(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::Broadcast { dims }, sizes) = (&it.op, result_dims(it)?) else { return None };
    if dims.len() == sizes.len() {
        return Some(it.operands[0]);
    }
    let kept: Dims = dims.iter().copied().filter(|&d| sizes[d] != 1).collect();
    (kept.len() < dims.len()).then_some(())?;
    let x = g.reshape(it.operands[0], &pick(sizes, &kept));
    Some(g.broadcast(x, sizes, &kept))
}

pub(super) fn broadcast(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::Broadcast { dims }, sizes, x) = (&it.op, result_dims(it)?, it.operands[0]) else { return None };
    if let Some((source, inner)) = g.as_broadcast(x) {
        return Some(g.broadcast(source, sizes, &pick(dims, &inner)));
    }
    (!dims.is_empty() && g.elements(x) == sizes.iter().product()).then(|| g.reshape(x, sizes))
}

/// Computes an element-wise op of broadcasts only along the dimensions in which one of them varies.
pub(super) fn sink_broadcasts(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let Shape::Array(shape) = &it.shape else { return None };
    let same_width = it.op == Op::BitcastConvert && g.ty(it.operands[0]).bits() == shape.ty().bits();
    (it.op.is_elementwise() || same_width).then_some(())?;
    let sources: SmallVec<[_; 3]> = it.operands.iter().map(|&x| g.as_broadcast(x)).collect::<Option<_>>()?;
    let varying: Dims =
        (0..shape.rank()).filter(|d| sources.iter().any(|(_, dims)| dims.contains(d))).collect();
    (varying.len() < shape.rank()).then_some(())?;
    let sizes = pick(shape.dims(), &varying);
    let smaller = |(source, dims): &(InstrId, Dims)| g.broadcast(*source, &sizes, &places(dims, &varying));
    let operands: SmallVec<[_; 3]> = sources.iter().map(smaller).collect();
    let result = g.emit(it.op.clone(), &operands, Shape::array(shape.ty(), &sizes));
    Some(g.broadcast(result, shape.dims(), &varying))
}

/// An op that only moves elements, when they are all the same.
pub(super) fn of_splat(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let data = if matches!(it.op, Op::Gather(_)) { &it.operands[..1] } else { &it.operands[..] };
    let scalar = g.as_splat(data[0]).filter(|&scalar| data.iter().all(|&x| g.as_splat(x) == Some(scalar)))?;
    Some(g.splat(scalar, result_dims(it)?))
}

pub(super) fn reshape(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let x = it.operands[0];
    if g[x].shape == it.shape {
        return Some(x);
    }
    Some(g.reshape(g.under(&Op::Reshape, x)?, result_dims(it)?))
}

/// Applies if the reshape leaves each of the source's dimensions whole.
pub(super) fn reshape_of_broadcast(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let ((source, dims), from, to) =
        (g.as_broadcast(it.operands[0])?, g.dims(it.operands[0]), result_dims(it)?);
    let outer = |sizes: &[usize], d: usize| sizes[..d].iter().product::<usize>();
    let moved = |&d: &usize| (0..to.len()).find(|&e| to[e] == from[d] && outer(to, e) == outer(&from, d));
    let dims: Dims = dims.iter().map(moved).collect::<Option<_>>()?;
    Some(g.broadcast(source, to, &dims))
}

pub(super) fn transpose(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::Transpose { permutation }, x) = (&it.op, it.operands[0]) else { return None };
    let sizes = g.dims(x);
    if permutation.iter().filter(|&&d| sizes[d] != 1).is_sorted() {
        return Some(g.reshape(x, result_dims(it)?));
    }
    if let Op::Transpose { permutation: inner } = &g[x].op {
        return Some(g.transpose(g.operand(x, 0), &pick(inner, permutation)));
    }
    let (source, dims) = g.as_broadcast(x)?;
    Some(g.broadcast(source, result_dims(it)?, &places(&dims, permutation)))
}

/// Moves a transpose below a few simple ops, if it costs nothing there. Arrays that pass from one column-major
/// custom call to the next, masked on the way, then stay as they are.
pub(super) fn transpose_of_arithmetic(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::Transpose { permutation }, x) = (&it.op, it.operands[0]) else { return None };
    let simple = |x: InstrId| {
        use BinaryOp::*;
        matches!(
            g[x].op,
            Op::Select | Op::Convert | Op::Compare { .. } | Op::Binary(Add | Subtract | Multiply)
        )
    };
    let free = |x: InstrId| match &g[x].op {
        Op::Transpose { permutation: inner } => pick(inner, permutation).is_sorted(),
        _ => {
            let shape = Shape::array(g.ty(x), pick(&g.dims(x), permutation));
            g.as_broadcast(x).is_some() || g.existing(it.op.clone(), &[x], shape).is_some()
        }
    };
    let (mut pending, mut budget) = (vec![x], MOST_TRANSPOSED_OPS);
    while let Some(x) = pending.pop() {
        budget = budget.checked_sub(1).filter(|_| simple(x))?;
        pending.extend(g[x].operands.iter().filter(|&&operand| !free(operand)));
    }
    let operands: SmallVec<[_; 3]> =
        g[x].operands.clone().iter().map(|&x| g.transpose(x, permutation)).collect();
    Some(g.emit(g[x].op.clone(), &operands, it.shape.clone()))
}

pub(super) fn reverse(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::Reverse { dims }, x) = (&it.op, it.operands[0]) else { return None };
    let (source, inner) = match &g[x].op {
        Op::Reverse { dims } => (g.operand(x, 0), &dims[..]),
        _ => (x, &[][..]),
    };
    let sizes = g.dims(x);
    let flipped: Vec<_> =
        (0..sizes.len()).filter(|d| sizes[*d] > 1 && dims.contains(d) != inner.contains(d)).collect();
    if flipped.is_empty() {
        return Some(source);
    }
    (source != x || flipped != *dims)
        .then(|| g.emit(Op::Reverse { dims: flipped }, &[source], it.shape.clone()))
}

/// One part, or consecutive slices that make up a whole array.
pub(super) fn concatenate(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (&Op::Concatenate { dim }, first) = (&it.op, it.operands[0]) else { return None };
    if it.operands.len() == 1 {
        return Some(first);
    }
    let whole = g[first].operands.first().copied().filter(|&whole| g[whole].shape == it.shape)?;
    let follows = |start, &part: &InstrId| match &g[part].op {
        Op::Slice(dims)
            if g.operand(part, 0) == whole && dims[dim].start == start && dims[dim].stride == 1 =>
        {
            Some(dims[dim].limit)
        }
        _ => None,
    };
    it.operands.iter().try_fold(0, follows).map(|_| whole)
}

//! Updates of a part of an array, which should cost no more than that part.

use super::movement::places;
use crate::graph::{Graph, pick};
use crate::sparse::{Link, Sums};
use phlox_hlo::{BinaryOp, InstrId, Instruction, Op, Scatter, UnaryOp};
use phlox_shape::{ElementType, Scalar};

/// How many updates in a row are searched for the array that they started from.
const MAX_CHAIN: usize = 8;

/// An update of everything, or with what is already there.
pub(super) fn needless(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let [x, update, ref starts @ ..] = it.operands[..] else { return None };
    if g[update].shape == it.shape {
        return Some(update);
    }
    let read = &g[update];
    (matches!(read.op, Op::DynamicSlice { .. }) && read.operands[0] == x && read.operands[1..] == *starts)
        .then_some(x)
}

/// A read of exactly what was just written.
pub(super) fn read_back(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let write = Some(&g[it.operands[0]]).filter(|write| write.op == Op::DynamicUpdateSlice)?;
    (write.operands[2..] == it.operands[1..] && g[write.operands[1]].shape == it.shape)
        .then(|| write.operands[1])
}

/// Transposes what is written, if the array that the updates start from needs no transposing.
pub(super) fn transposed(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::Transpose { permutation }, x) = (&it.op, it.operands[0]) else { return None };
    let earlier = |&x: &InstrId| g.under(&Op::DynamicUpdateSlice, x);
    let first = std::iter::successors(earlier(&x), earlier).take(MAX_CHAIN).last()?;
    let Op::Transpose { permutation: inner } = &g[first].op else { return None };
    pick(inner, permutation).is_sorted().then_some(())?;
    let operands = g[x].operands.clone();
    let [old, part] = [0, 1].map(|k| g.transpose(operands[k], permutation));
    Some(g.dynamic_update_slice(old, part, &Vec::from_iter(permutation.iter().map(|&d| operands[2 + d]))))
}

/// Adds an array that is zero outside a few updates, by making those updates to the other operand. The gradient
/// of each lookup is such an array.
pub(super) fn add_sparse(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let [a, b] = it.operands[..] else { return None };
    let (x, sparse) = [(a, b), (b, a)].into_iter().find(|&(x, other)| {
        // Padding costs nothing in a loop that runs anyway.
        let pads = matches!(g[x].op, Op::GetTupleElement(_) | Op::DynamicUpdateSlice | Op::Scatter(_));
        let is_sparse = |id| Sums::new(&g.output.module, g, pads).is_sparse(id);
        let is_result = |id: InstrId| matches!(g[id].op, Op::GetTupleElement(_));
        !is_result(other) && is_sparse(other)
    })?;
    Some(add_updates(g, x, sparse))
}

fn add_updates(g: &mut Graph, x: InstrId, sparse: InstrId) -> InstrId {
    let (it, sums) = (g[sparse].clone(), Sums::new(&g.output.module, g, true));
    let add_at = |g: &mut Graph, x, part, starts: &[InstrId]| {
        let old = g.dynamic_slice(x, starts, &g.dims(part));
        let new = g.binary(BinaryOp::Add, old, part);
        g.dynamic_update_slice(x, new, starts)
    };
    match (sums.link(sparse), &it.op) {
        (Some(Link::Zero), _) => x,
        (Some(Link::Reshape), _) => {
            let x = g.reshape(x, &g.dims(it.operands[0]));
            let sum = add_updates(g, x, it.operands[0]);
            g.reshape(sum, &g.dims(sparse))
        }
        (Some(Link::Sum), _) => it.operands.iter().fold(x, |x, &term| add_updates(g, x, term)),
        (Some(Link::Scatter), _) => {
            let x = add_updates(g, x, it.operands[0]);
            g.with_operands(&it, &[x, it.operands[1], it.operands[2]])
        }
        (Some(Link::Window { added, .. }), _) => {
            let x = add_updates(g, x, it.operands[0]);
            add_at(g, x, added, &it.operands[2..])
        }
        (Some(Link::Pad), Op::Pad(dims)) => {
            let start = |low: i64| g.filled(ElementType::S64, &[], Scalar::Int(low.into()));
            let starts = Vec::from_iter(dims.iter().map(|dim| dim.low).map(start));
            add_at(g, x, it.operands[0], &starts)
        }
        // The result of a loop or a conditional, which will take this sum in.
        _ => g.binary(BinaryOp::Add, x, sparse),
    }
}

/// `select(p, update(x), x)` reads and writes all of `x`. This selects what is written instead, which lets
/// the update happen in place. A vmapped `while` does this to each of its carries.
pub(super) fn select_inside_update(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let [predicate, a, b] = it.operands[..] else { return None };
    if let Some(updates) = chain(g, predicate, a, b) {
        return replay(g, predicate, &updates, b);
    }
    let updates = chain(g, predicate, b, a)?;
    let opposite = g.unary(UnaryOp::Not, predicate);
    replay(g, opposite, &updates, a)
}

/// The updates that lead from `original` to `updated`, latest first, if each can be made conditional.
fn chain(g: &Graph, predicate: InstrId, mut updated: InstrId, original: InstrId) -> Option<Vec<InstrId>> {
    let mut updates = Vec::new();
    while updated != original {
        let maskable = match &g[updated].op {
            Op::DynamicUpdateSlice => true,
            Op::Scatter(scatter) if !g.has_effect(&g[updated].op) => {
                g.as_broadcast(predicate)?.1.iter().all(|d| scatter.dims.operand_batching.contains(d))
            }
            _ => false,
        };
        (maskable && updates.len() < MAX_CHAIN).then_some(())?;
        updates.push(updated);
        updated = g.operand(updated, 0);
    }
    Some(updates)
}

fn replay(g: &mut Graph, predicate: InstrId, updates: &[InstrId], original: InstrId) -> Option<InstrId> {
    updates.iter().rev().try_fold(original, |x, &update| {
        let Instruction { op, operands, shape, .. } = g[update].clone();
        if let Op::Scatter(mut scatter) = op {
            let indices = masked_indices(g, predicate, &scatter, operands[1])?;
            scatter.sorted = false;
            return Some(g.emit(Op::Scatter(scatter), &[x, indices, operands[2]], shape));
        }
        let (new, starts, sizes) = (operands[1], &operands[2..], g.dims(operands[1]));
        let (mask, old) = (g.dynamic_slice(predicate, starts, &sizes), g.dynamic_slice(x, starts, &sizes));
        let chosen = g.select(mask, new, old);
        Some(g.dynamic_update_slice(x, chosen, starts))
    })
}

/// Sends the updates that are not wanted to index -1, where the scatter drops them.
fn masked_indices(g: &mut Graph, predicate: InstrId, scatter: &Scatter, indices: InstrId) -> Option<InstrId> {
    let (rows, dims) = g.as_broadcast(predicate)?;
    let dims = pick(&scatter.dims.indices_batching, &places(&dims, &scatter.dims.operand_batching));
    let mask = g.broadcast(rows, &g.dims(indices), &dims);
    let indices = if g.ty(indices).is_signed() { indices } else { g.convert(indices, ElementType::S64) };
    let outside = g.int_like(indices, -1);
    Some(g.select(mask, indices, outside))
}

//! A tile of a softmax that its mask discards adds nothing to the totals, so it is not computed.

use super::graph::is_product;
use crate::view::unshaped;
use phlox_hlo::{BinaryOp, Builder, Computation, Direction, InstrId, Module, Op, UnaryOp, Value};
use phlox_shape::Result;

/// The instructions of a tile that decide whether it matters.
pub(super) struct Scores {
    /// What the maximum is taken of.
    pub scores: InstrId,
    /// The maximum of the earlier tiles, and the least finite number in its shape.
    pub before: InstrId,
    pub lowest: InstrId,
    /// What the terms are multiplied by.
    pub factors: Vec<InstrId>,
}

fn unbroadcast(body: &Computation, mut id: InstrId) -> InstrId {
    while matches!(body[id].op, Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. }) {
        id = body[id].operands[0];
    }
    id
}

fn any(x: Value) -> Value {
    x.fold(BinaryOp::Or, x.builder().int(x.ty(), 0), &Vec::from_iter(0..x.rank()))
}

/// Makes the entry of a tile, all of whose results are totals, give them back unchanged where it can.
pub(super) fn guard(module: &mut Module, Scores { scores, before, lowest, factors }: Scores) -> Result<()> {
    let (whole, body) = (module.entry_id(), module.entry());
    let (Op::Select, &[mask, yes, no]) =
        (&body[unshaped(body, scores).0].op, &body[unshaped(body, scores).0].operands[..])
    else {
        return Ok(());
    };
    let [mask, yes, no] = [mask, yes, no].map(|id| unbroadcast(body, id));
    let mut is_dear = Vec::with_capacity(body.len());
    for (_, x) in body.iter() {
        is_dear.push(is_product(&x.op) || x.operands.iter().any(|id| is_dear[id.index()]));
    }
    let is_fill = |id: InstrId| crate::array(&body[id].shape).rank() == 0;
    let is_costly = factors.iter().chain([&mask]).any(|id| is_dear[id.index()]);
    if is_costly || is_fill(yes) == is_fill(no) {
        return Ok(());
    }
    let b = Builder::extend(module, body, body[scores].info.clone());
    let (mask, before, lowest) = (b.existing(mask), b.existing(before), b.existing(lowest));
    let (kept, fill) = if is_fill(no) { (mask, no) } else { (mask.unary(UnaryOp::Not), yes) };
    let term = (b.existing(fill).splat(&before.dims()) - before.binary(BinaryOp::Maximum, lowest))
        .unary(UnaryOp::Exp);
    // Zero times anything else is not zero.
    let unbounded = factors.iter().map(|&id| b.existing(id)).filter(|factor| factor.ty().is_float());
    let unbounded = unbounded.map(|factor| factor.unary(UnaryOp::IsFinite).unary(UnaryOp::Not));
    let matters = unbounded
        .chain([term.compare(Direction::Ne, 0)])
        .fold(any(kept), |so_far, x| so_far.binary(BinaryOp::Or, any(x)));
    let parameters = Vec::from_iter(body.parameters().into_iter().map(|id| b.existing(id)));
    let mut totals = module.aliases.clone();
    totals.sort_by_key(|alias| alias.output[0]);
    let results = matters.if_else(
        || b.call(whole, &parameters).elements(),
        || totals.iter().map(|alias| parameters[alias.parameter.number]).collect(),
    );
    let (root, patch, mut entry) = (b.tuple(&results).id(), b.take_patch()?, body.clone());
    drop(b);
    patch.computations.into_iter().for_each(|computation| _ = module.push(computation));
    patch.instructions.into_iter().for_each(|instruction| _ = entry.push(instruction));
    entry.set_root(root);
    module.push(entry);
    Ok(())
}

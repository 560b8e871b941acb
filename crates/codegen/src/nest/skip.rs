//! A tile of a softmax that its mask discards adds nothing to the totals, so it is not computed.

use super::bounds::{Bounds, any, products};
use phlox_hlo::{BinaryOp, Builder, Direction, InstrId, Module, Patch, UnaryOp};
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

/// Makes the entry of a tile, all of whose results are totals, give them back unchanged where it can.
pub(super) fn guard(module: &mut Module, Scores { scores, before, lowest, factors }: Scores) -> Result<()> {
    let (whole, body) = (module.entry_id(), module.entry());
    let b = Builder::extend(module, body, body[scores].info.clone());
    let (values, dear) = (Vec::from_iter(body.ids().map(|id| b.existing(id))), products(body));
    let most = Bounds::new(body, &values, &dear).upper(scores);
    let Some(most) = most.filter(|_| !factors.iter().any(|id| dear[id.index()])) else {
        return Ok(());
    };
    let (before, lowest) = (b.existing(before), b.existing(lowest));
    let term = (most.splat(&before.dims()) - before.binary(BinaryOp::Maximum, lowest)).unary(UnaryOp::Exp);
    // Zero times anything else is not zero.
    let unbounded = factors.iter().map(|&id| b.existing(id)).filter(|factor| factor.ty().is_float());
    let unbounded = unbounded.map(|factor| factor.unary(UnaryOp::IsFinite).unary(UnaryOp::Not));
    let matters =
        unbounded.fold(any(term.compare(Direction::Ne, 0)), |so_far, x| so_far.binary(BinaryOp::Or, any(x)));
    let parameters = Vec::from_iter(body.parameters().into_iter().map(|id| b.existing(id)));
    let mut totals = module.aliases.clone();
    totals.sort_by_key(|alias| alias.output[0]);
    let results = matters.if_else(
        || b.call(whole, &parameters).elements(),
        || totals.iter().map(|alias| parameters[alias.parameter.number]).collect(),
    );
    let (root, patch) = (b.tuple(&results).id(), b.take_patch()?);
    drop(b);
    replace_entry(module, patch, root);
    Ok(())
}

/// Adds an entry that is the old one with a patch, which may call the old one.
pub(super) fn replace_entry(module: &mut Module, patch: Patch, root: InstrId) {
    let mut entry = module.entry().clone();
    patch.computations.into_iter().for_each(|computation| _ = module.push(computation));
    patch.instructions.into_iter().for_each(|instruction| _ = entry.push(instruction));
    entry.set_root(root);
    module.push(entry);
}

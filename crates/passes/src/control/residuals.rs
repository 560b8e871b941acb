//! Keeps one array in place of several that are cheap functions of it.
//!
//! The gradient of a scan saves, say, both `s` and `s * (1 - s)` on each trip, for a second loop to read.
//! [`stack_sources`] has the first loop save only `s`, and [`slice_sources`] has the second work out the rest.

use super::{Loop, element, induction::starts, shape, stacks::Stack};
use crate::rewrite::{Rewrite, Site};
use phlox_hlo::{BinaryOp::*, Computation, ComputationId, InstrId, Instruction, Op, UnaryOp, Value};
use phlox_shape::Shape;
use std::collections::BTreeMap;

/// The longest chain of ops that is computed again.
const DEPTH: usize = 4;

/// Values as element-wise functions of one array and some scalars.
struct Formulas<'a> {
    computation: &'a Computation,
    /// Whether a scalar is at hand where the functions will be computed.
    is_known: &'a dyn Fn(InstrId) -> bool,
}

impl Formulas<'_> {
    /// The known scalar that every element of the value is.
    fn scalar(&self, id: InstrId) -> Option<InstrId> {
        let id = match &self.computation[id].op {
            Op::Broadcast { dims } if dims.is_empty() => self.computation[id].operands[0],
            _ => id,
        };
        (shape(self.computation, id).rank() == 0 && (self.is_known)(id)).then_some(id)
    }

    /// The earliest array that alone decides the value, which may be the value itself.
    fn source(&self, id: InstrId, depth: usize) -> InstrId {
        let Instruction { op, operands, .. } = &self.computation[id];
        let cheap = matches!(
            op,
            Op::Binary(Add | Subtract | Multiply | Maximum | Minimum)
                | Op::Unary(UnaryOp::Negate | UnaryOp::Abs)
                | Op::Compare { .. }
                | Op::Select
        );
        if depth == 0 || !cheap {
            return id;
        }
        let arrays = operands.iter().filter(|&&x| self.scalar(x).is_none());
        let mut sources = arrays.map(|&x| self.source(x, depth - 1));
        sources.next().filter(|&first| sources.all(|other| other == first)).unwrap_or(id)
    }

    /// The sources that several of the numbered values share, each with those values.
    fn families(&self, values: impl Iterator<Item = (usize, InstrId)>) -> Vec<Family> {
        let mut families = BTreeMap::<InstrId, Vec<_>>::new();
        values.for_each(|(k, id)| families.entry(self.source(id, DEPTH)).or_default().push((k, id)));
        let ty = |id| shape(self.computation, id).ty();
        let family = |(source, members): (InstrId, Vec<(usize, InstrId)>)| {
            let heir = members.iter().find(|member| ty(member.1) == ty(source))?.0;
            (members.len() > 1).then_some(Family { source, heir, members })
        };
        families.into_iter().filter_map(family).collect()
    }

    /// Lists the scalars that a member's formula uses.
    fn scalars(&self, id: InstrId, source: InstrId, found: &mut Vec<InstrId>) {
        match self.scalar(id) {
            _ if id == source => {}
            Some(scalar) => found.extend((!found.contains(&scalar)).then_some(scalar)),
            None => self.computation[id].operands.iter().for_each(|&x| self.scalars(x, source, found)),
        }
    }

    /// Applies a member's formula to `x` in place of its source.
    fn apply<'b>(
        &self,
        (id, source): (InstrId, InstrId),
        x: Value<'b>,
        scalar: &dyn Fn(InstrId) -> Value<'b>,
    ) -> Value<'b> {
        if id == source {
            return x;
        }
        if let Some(id) = self.scalar(id) {
            return scalar(id).splat(&x.dims());
        }
        let Instruction { op, operands, .. } = &self.computation[id];
        let operands: Vec<_> = operands.iter().map(|&id| self.apply((id, source), x, scalar)).collect();
        x.builder().op(op.clone(), &operands)
    }
}

/// Elements of a loop's state that stand for functions of one source.
struct Family {
    source: InstrId,
    /// The element that will stand for the source.
    heir: usize,
    members: Vec<(usize, InstrId)>,
}

/// Of the values that a loop stacks trip by trip, stacks only the sources, and computes the rest afterwards.
pub(super) fn stack_sources(site: &Site, view: &Loop, condition: ComputationId) -> Rewrite {
    let (body, starts) = (view.body, starts(site));
    // Stacks that agree in this key have their elements in the same order.
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for Stack { k, mut part, dim, at } in view.stacks(&starts, view.trips(&starts)?) {
        let (whole, size) = (shape(body, view.next[k]).dims(), shape(body, part).dims()[dim]);
        while let (Op::Reshape | Op::Broadcast { .. }, &[x]) = (&body[part].op, &body[part].operands[..])
            && shape(body, x).elements() == shape(body, part).elements()
        {
            part = x;
        }
        alike
            .entry((whole[..dim].iter().product::<usize>(), whole[dim], size, at))
            .or_default()
            .push((k, part));
    }
    let is_known = |id: InstrId| {
        matches!(body[id].op, Op::Constant(_)) || element(body, id).is_some_and(|k| view.is_invariant(k))
    };
    let formulas = Formulas { computation: body, is_known: &is_known };
    let families = Vec::from_iter(alike.into_values().flat_map(|parts| formulas.families(parts.into_iter())));
    (!families.is_empty()).then_some(())?;

    let (mut new, mut next) = (body.clone(), view.next.to_vec());
    for &Family { source, heir, ref members } in &families {
        members.iter().for_each(|&(k, _)| next[k] = body[view.next[k]].operands[0]);
        let mut update = body[view.next[heir]].clone();
        let row = Instruction::with_info(
            Op::Reshape,
            &[source],
            body[update.operands[1]].shape.clone(),
            update.info.clone(),
        );
        update.operands[1] = new.push(row);
        next[heir] = new.push(update);
    }
    let root = new.push(Instruction::new(Op::Tuple, &next, body.result_shape().clone()));
    new.set_root(root);
    site.replace(|b, x| {
        let state = b.op(Op::While { condition, body: b.add_computation(new) }, x).elements();
        let scalar = |id| element(body, id).map_or_else(|| b.push(body[id].clone()), |k| x[0].element(k));
        let mut results = state.clone();
        for Family { source, heir, members } in &families {
            for &(k, id) in members {
                results[k] = formulas.apply((id, *source), state[*heir].reshape(&state[k].dims()), &scalar);
            }
        }
        b.tuple(&results)
    })
}

/// Of the arrays that a loop only reads a slice at a time, carries only the sources.
pub(super) fn slice_sources(site: &Site, view: &Loop, condition: ComputationId) -> Rewrite {
    let (body, elements) = (view.body, view.private_elements());
    let trips: usize = view.trips(&starts(site))?.try_into().ok()?;
    let (users, starts, used) = (body.users(), &site.operand(0).operands, site.used_elements());
    let slice_of = |k: usize| {
        let whole = elements[k].filter(|_| view.is_invariant(k) && !used[k])?;
        // The other user is the root.
        let &[slice, _] = &users[whole.index()][..] else { return None };
        let once = body[slice].shape.bytes().saturating_mul(trips) <= body[whole].shape.bytes();
        let alone = view.next.iter().filter(|&&id| id == whole).count() == 1;
        let is_slice = matches!(body[slice].op, Op::DynamicSlice { .. }) && body[slice].operands[0] == whole;
        (is_slice && trips > 1 && once && alone).then_some(slice)
    };
    let formulas = Formulas { computation: site.computation, is_known: &|_| true };
    let families = formulas.families((0..starts.len()).filter_map(|k| slice_of(k).map(|_| (k, starts[k]))));
    (!families.is_empty()).then_some(())?;

    // The new state ends with the sources and the scalars, and the members are left for `trim` to drop.
    let (mut added, mut slices) =
        (Vec::from_iter(families.iter().map(|family| family.source)), BTreeMap::new());
    for (number, Family { source, members, .. }) in families.iter().enumerate() {
        for &(k, id) in members {
            formulas.scalars(id, *source, &mut added);
            slices.insert(slice_of(k)?, (number, id));
        }
    }
    site.replace_reading(&added, |_, x| {
        view.with_invariants(x[0], &x[1..], condition, &|id, mut copy, more| {
            let Some(&(number, member)) = slices.get(&id) else { return more[0].builder().push(copy) };
            let scalar = |id| more[added.iter().position(|&other| other == id).unwrap_or(0)];
            let source = more[number];
            (copy.operands[0], copy.shape) = (source.id(), Shape::array(source.ty(), shape(body, id).dims()));
            formulas.apply((member, added[number]), source.builder().push(copy), &scalar)
        })
    })
}

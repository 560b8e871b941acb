//! A tile that holds whole rows of masked scores works only on the band of them that the mask leaves.
//!
//! The tile is compiled for a few widths of band. Bounds on what lies outside then show that it would have added
//! nothing, and where they fail to, the whole rows are computed after all.

use super::bounds::{Bounds, any, greatest, products, source};
use super::link::{self, Link, Reach, links};
use super::skip;
use crate::{array, emit};
use phlox_hlo::{BinaryOp, Builder, Computation, Direction, InstrId, Module, Op, UnaryOp, Value};
use phlox_shape::{ElementType, Result};
use std::collections::BTreeMap;

/// The number of widths, of which the last is the whole.
const WIDTHS: usize = 4;
/// A score that is lowered by this much is taken to be masked.
const MASKED: f64 = -1e4;

/// How a mask is applied.
#[derive(Clone, Copy)]
enum Mask {
    Chosen { mask: InstrId, keeps: bool, fill: InstrId },
    Added { bias: InstrId, scores: InstrId },
}

struct Band<'a> {
    module: &'a Module,
    body: &'a Computation,
    masked: InstrId,
    mask: Mask,
    /// The smallest array that holds the mask, and its dimension along the band.
    pattern: (InstrId, usize),
    size: usize,
    /// The instructions that work on the band alone. Those whose link has no result reduce it.
    cut: BTreeMap<InstrId, Link>,
}

/// The mask of the scores that an exponential is taken of. A choice is surer than a sum.
fn find_mask(body: &Computation, dear: &[bool], exp: InstrId) -> Option<(InstrId, Mask)> {
    let (mut id, mut added) = (body[exp].operands[0], None);
    let is_scalar = |id: InstrId| array(&body[source(body, id)].shape).rank() == 0;
    let is_dear = |id: InstrId| dear[id.index()];
    loop {
        id = match (&body[id].op, &body[id].operands[..]) {
            (Op::Select, &[mask, yes, no]) if !is_dear(mask) && is_scalar(yes) != is_scalar(no) => {
                let keeps = is_scalar(no);
                let fill = source(body, if keeps { no } else { yes });
                return Some((id, Mask::Chosen { mask, keeps, fill }));
            }
            (Op::Binary(BinaryOp::Add), &[a, b]) if is_dear(a) != is_dear(b) => {
                let (scores, bias) = if is_dear(a) { (a, b) } else { (b, a) };
                // A given vector is more likely a layer's bias.
                let given = &body[source(body, bias)];
                let long = array(&given.shape).dims().iter().filter(|&&size| size > 1).count();
                if long > usize::from(matches!(given.op, Op::Parameter(_))) {
                    added = added.or(Some((id, Mask::Added { bias, scores })));
                }
                scores
            }
            (Op::Binary(BinaryOp::Subtract) | Op::Convert | Op::Reshape | Op::Transpose { .. }, operands) => {
                operands[0]
            }
            _ => return added,
        };
    }
}

impl<'a> Band<'a> {
    fn find(module: &'a Module, dear: &[bool], exp: InstrId) -> Option<Self> {
        let body = module.entry();
        let (masked, mask) = find_mask(body, dear, exp).filter(|found| dear[found.0.index()])?;
        let shape = array(&body[masked].shape);
        let (dim, &size) = shape.dims().iter().enumerate().max_by_key(|&(_, size)| size)?;
        let (Mask::Chosen { mask: whole, .. } | Mask::Added { bias: whole, .. }) = mask;
        let mut pattern = (whole, dim);
        while let Op::Broadcast { dims } = &body[pattern.0].op {
            pattern = (body[pattern.0].operands[0], dims.iter().position(|&dim| dim == pattern.1)?);
        }
        // A mask that is nearly square leaves every column to some row.
        let sizes = array(&body[pattern.0].shape).dims();
        let is_flat = sizes.iter().filter(|&&other| 2 * other > size).count() == 1;
        (is_flat && (4 * WIDTHS..1 << 30).contains(&size) && shape.ty().bits() >= 16).then_some(())?;
        let mut band = Self { module, body, masked, mask, pattern, size, cut: BTreeMap::new() };
        band.follow(dear, dim)?;
        band.can_vanish().then_some(band)
    }

    /// Follows a dimension of the masked scores to all their readers, and back to the products of their size.
    fn follow(&mut self, dear: &[bool], dim: usize) -> Option<()> {
        let (body, users) = (self.body, self.body.users());
        let elements = |id: InstrId| array(&body[id].shape).elements();
        // Each is an instruction, and the dimension of one of its operands or of its result.
        let mut pending = vec![(self.masked, None, dim)];
        while let Some((id, end, dim)) = pending.pop() {
            let meets = |link: &Link| end.map_or(link.result, |number| link.dim_of(number)) == Some(dim);
            if let Some(link) = self.cut.get(&id) {
                meets(link).then_some(())?;
                continue;
            }
            let link = links(self.module, body, &body[id]).into_iter().find(meets)?;
            (link.reach == Reach::Same && link.size == self.size && !body[id].shape.is_tuple())
                .then_some(())?;
            for &(number, dim) in &link.operands {
                let operand = body[id].operands[number];
                if dear[operand.index()] && elements(operand) >= elements(self.masked) {
                    pending.push((operand, None, dim));
                }
            }
            for &user in users[id.index()].iter().filter(|&&user| user != body.root()) {
                let reads = body[user].operands.iter().enumerate().filter(|&(_, &operand)| operand == id);
                pending.extend(reads.filter_map(|(number, _)| Some((user, Some(number), link.result?))));
            }
            self.cut.insert(id, link);
        }
        Some(())
    }

    fn dim(&self, id: InstrId) -> Option<usize> {
        self.cut.get(&id)?.result
    }

    /// The parameter that holds a result's total so far, if it is one.
    fn total(&self, output: usize) -> Option<usize> {
        self.module.aliases.iter().find(|alias| alias.output[0] == output).map(|alias| alias.parameter.number)
    }

    fn monoid(&self, id: InstrId) -> Option<BinaryOp> {
        let Op::Reduce { reducer, .. } = self.body[id].op else { return None };
        Some(emit::monoid(&self.module[reducer])?[0].0)
    }

    /// The arrays that must be zero outside the band: what is summed along it, and what it gives to the results.
    fn terms(&self) -> Option<Vec<InstrId>> {
        let mut terms = Vec::new();
        for (&id, _) in self.cut.iter().filter(|(_, link)| link.result.is_none()) {
            match (&self.body[id].op, self.monoid(id)) {
                (Op::Dot(_), _) => terms.push(id),
                (_, Some(BinaryOp::Add)) => terms.push(self.body[id].operands[0]),
                (_, Some(BinaryOp::Maximum)) => {}
                _ => return None,
            }
        }
        let results = self.body[self.body.root()].operands.iter().enumerate();
        for (output, &id) in results.filter(|&(_, &id)| self.dim(id).is_some()) {
            match self.total(output) {
                Some(_) if self.body[id].op != Op::Binary(BinaryOp::Add) => return None,
                Some(number) => {
                    (self.body[self.body[id].operands[0]].op == Op::Parameter(number)).then_some(())?;
                    terms.push(self.body[id].operands[1]);
                }
                None => terms.push(id),
            }
        }
        Some(terms)
    }

    /// Whether the terms are zero wherever the exponentials of the masked scores are, if all else is finite.
    fn can_vanish(&self) -> bool {
        let mut zero = Vec::<bool>::with_capacity(self.body.len());
        for (id, x) in self.body.iter() {
            let of = |number: usize| zero[x.operands[number].index()];
            let vanishes = match &x.op {
                Op::Constant(value) => {
                    value.as_array().is_ok_and(|x| x.shape().rank() == 0 && x.bits(0) == 0)
                }
                Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } | Op::Convert => of(0),
                _ if !self.cut.contains_key(&id) => false,
                Op::Unary(UnaryOp::Exp) => id > self.masked,
                Op::Unary(UnaryOp::Negate) | Op::Binary(BinaryOp::Divide) => of(0),
                Op::Binary(BinaryOp::Multiply) | Op::Dot(_) => of(0) || of(1),
                Op::Binary(BinaryOp::Add | BinaryOp::Subtract) => of(0) && of(1),
                Op::Select => of(1) && of(2),
                _ => false,
            };
            zero.push(vanishes);
        }
        self.terms().is_some_and(|terms| terms.iter().all(|id| zero[id.index()]))
    }

    /// The first column that the mask leaves, the width that it leaves, and the greatest bias outside that.
    fn extent<'b>(&self, b: &'b Builder<'b>) -> (Value<'b>, Value<'b>, Value<'b>) {
        let (pattern, dim, size) = (b.existing(self.pattern.0), self.pattern.1, self.size as i64);
        let (hidden, ceiling) = match self.mask {
            Mask::Chosen { keeps, fill, .. } => {
                (if keeps { pattern.unary(UnaryOp::Not) } else { pattern }, b.existing(fill))
            }
            Mask::Added { .. } => {
                let hidden = pattern.compare(Direction::Le, MASKED);
                (hidden, greatest(hidden.select(pattern, f64::NEG_INFINITY)))
            }
        };
        let all = |x: Value<'b>, dims: &[usize]| x.fold(BinaryOp::And, b.int(ElementType::Pred, 1), dims);
        let across = Vec::from_iter((0..pattern.rank()).filter(|&other| other != dim));
        let (seen, columns) =
            (all(hidden, &across).unary(UnaryOp::Not), b.iota(ElementType::S32, &[self.size], 0));
        let first = seen.select(columns, size).fold(BinaryOp::Minimum, size, &[0]);
        let width = seen.select(columns + 1, 0).fold(BinaryOp::Maximum, 0, &[0]) - first;
        // The bounds would fail, and the work on the band be lost.
        let mut is_hopeless = ceiling.compare(Direction::Gt, MASKED);
        if self.cut.keys().any(|&id| self.dim(id).is_none() && self.monoid(id) == Some(BinaryOp::Maximum)) {
            is_hopeless = is_hopeless.binary(BinaryOp::Or, any(all(hidden, &[dim])));
        }
        (first, is_hopeless.select(b.int(ElementType::S32, size.into()), width), ceiling)
    }

    /// The tile on `width` columns: its results, and last whether they are right. If not, its totals are unchanged.
    /// It takes the tile's parameters, and the first column and the greatest bias.
    fn narrow<'b>(&self, b: &'b Builder<'b>, width: usize) -> Option<Value<'b>> {
        let (body, ty) = (self.body, array(&self.body[self.masked].shape).ty());
        let parameters =
            Vec::from_iter(body.parameters().iter().map(|&id| b.parameter(body[id].shape.clone())));
        let [first, ceiling] = [ElementType::S32, ty].map(|ty| b.parameter(phlox_shape::Shape::scalar(ty)));
        let mut values = Vec::<Value>::with_capacity(body.len());
        for (id, instruction) in body.iter().filter(|&(id, _)| id != body.root()) {
            let mut copy = instruction.remapped(|operand| values[operand.index()].id());
            if let Some(link) = self.cut.get(&id) {
                for &(number, dim) in &link.operands {
                    let operand = instruction.operands[number];
                    if self.dim(operand).is_none() {
                        copy.operands[number] =
                            values[operand.index()].dynamic_slice_dim(dim, first, width).id();
                    }
                }
                link::cut(&mut copy, link, width, width, (0, 0));
            }
            values.push(if let Op::Parameter(number) = copy.op { parameters[number] } else { b.push(copy) });
        }
        let is_right = self.proof(b, &values, ceiling)?;
        let result = |(output, &id): (usize, &InstrId)| {
            let (new, old) = (values[id.index()], self.total(output).map(|number| parameters[number]));
            let unless_wrong = |old: Value<'b>| is_right.splat(&new.dims()).select(new, old);
            match (self.dim(id), old) {
                (None, None) => new,
                (None, Some(old)) => unless_wrong(old),
                (Some(dim), None) => b.zeros(&body[id].shape).dynamic_update_slice_dim(dim, first, new),
                (Some(dim), Some(old)) => old.dynamic_update_slice_dim(
                    dim,
                    first,
                    unless_wrong(old.dynamic_slice_dim(dim, first, width)),
                ),
            }
        };
        let results = body[body.root()].operands.iter().enumerate().map(result);
        Some(b.tuple(&Vec::from_iter(results.chain([is_right]))))
    }

    /// Whether the columns outside the band would have changed nothing, given the `values` that the band gave.
    fn proof<'b>(&self, b: &'b Builder<'b>, values: &[Value<'b>], ceiling: Value<'b>) -> Option<Value<'b>> {
        let unknown = Vec::from_iter(self.body.ids().map(|id| self.dim(source(self.body, id)).is_some()));
        let bounds = Bounds::new(self.body, values, &unknown);
        let most = match self.mask {
            Mask::Chosen { .. } => ceiling,
            Mask::Added { scores, .. } => bounds.upper_term(scores)? + ceiling,
        };
        bounds.suppose(self.masked, most);
        let mut is_right = b.int(ElementType::Pred, 1);
        for id in self.terms()? {
            is_right = is_right.binary(BinaryOp::And, bounds.magnitude(id)?.compare(Direction::Eq, 0));
        }
        for &id in self.cut.keys() {
            if self.dim(id).is_none() && self.monoid(id) == Some(BinaryOp::Maximum) {
                let (most, least) =
                    (bounds.upper_term(self.body[id].operands[0])?, -greatest(-values[id.index()]));
                is_right = is_right.binary(BinaryOp::And, most.compare(Direction::Lt, least));
            }
        }
        Some(is_right)
    }
}

/// Makes the entry of a tile work on a band of its rows where it can, and says whether it did.
pub(super) fn narrow(module: &mut Module) -> Result<bool> {
    let (whole, body) = (module.entry_id(), module.entry());
    let dear = products(body);
    let is_exp = |&id: &InstrId| body[id].op == Op::Unary(UnaryOp::Exp);
    let Some(band) = body.ids().filter(is_exp).find_map(|id| Band::find(module, &dear, id)) else {
        return Ok(false);
    };
    let b = Builder::extend(module, body, body[band.masked].info.clone());
    let step = band.size.div_ceil(WIDTHS);
    let step = if step >= 64 { step.next_multiple_of(16) } else { step };
    let mut can_prove = true;
    let branches = Vec::from_iter((1..WIDTHS).map(|steps| {
        b.computation("band", |b| {
            let made = band.narrow(b, steps * step);
            can_prove &= made.is_some();
            made.unwrap_or_else(|| b.tuple(&[]))
        })
    }));
    if !can_prove {
        return Ok(false);
    }
    let (first, width, ceiling) = band.extent(&b);
    let mut parameters = Vec::from_iter(body.parameters().into_iter().map(|id| b.existing(id)));
    let index = (width.binary(BinaryOp::Maximum, 1) - 1) / step as i64;
    let untouched = |(output, &id): (usize, &InstrId)| {
        band.total(output).map_or_else(|| b.zeros(&body[id].shape), |number| parameters[number])
    };
    let mut results = index.switch(WIDTHS, |number| match branches.get(number) {
        Some(&branch) => b.call(branch, &[&parameters[..], &[first, ceiling]].concat()).elements(),
        None => {
            let results = body[body.root()].operands.iter().enumerate().map(untouched);
            results.chain([b.int(ElementType::Pred, 0)]).collect()
        }
    });
    let Some(is_right) = results.pop() else { return b.status().map(|()| false) };
    module.aliases.iter().for_each(|alias| parameters[alias.parameter.number] = results[alias.output[0]]);
    let results = is_right.if_else(|| results.clone(), || b.call(whole, &parameters).elements());
    let (root, patch) = (b.tuple(&results).id(), b.take_patch()?);
    drop(b);
    skip::replace_entry(module, patch, root);
    Ok(true)
}

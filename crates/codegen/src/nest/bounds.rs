//! Bounds on the elements of a tile's array, found without computing its products.
//!
//! Rounding keeps order, so a bound may be computed in the array's own type. It is NaN or infinite if an element may be NaN.

use super::graph::is_product;
use crate::array;
use phlox_hlo::{BinaryOp, Builder, Computation, InstrId, Op, UnaryOp, Value};

/// The most ops that are looked through.
const DEEPEST: usize = 8;

/// What an array is part of.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Nothing,
    /// A choice, which settles the bound by itself or not at all.
    Choice,
    /// A sum, whose other term may outweigh any finite bound.
    Sum,
}

pub(super) struct Bounds<'b> {
    body: &'b Computation,
    b: &'b Builder<'b>,
    dear: Vec<bool>,
}

fn all_dims(x: Value) -> Vec<usize> {
    (0..x.rank()).collect()
}

pub(super) fn any(x: Value) -> Value {
    x.fold(BinaryOp::Or, x.builder().int(x.ty(), 0), &all_dims(x))
}

fn greatest(x: Value) -> Value {
    x.fold(BinaryOp::Maximum, f64::NEG_INFINITY, &all_dims(x))
}

impl<'b> Bounds<'b> {
    pub fn new(body: &'b Computation, b: &'b Builder<'b>) -> Self {
        let mut dear = Vec::with_capacity(body.len());
        for (_, x) in body.iter() {
            dear.push(is_product(&x.op) || x.operands.iter().any(|id| dear[id.index()]));
        }
        Self { body, b, dear }
    }

    /// Whether an array comes from a product.
    pub fn is_dear(&self, id: InstrId) -> bool {
        self.dear[id.index()]
    }

    /// The smallest array with the same set of elements.
    fn source(&self, mut id: InstrId) -> InstrId {
        while matches!(self.body[id].op, Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. }) {
            id = self.body[id].operands[0];
        }
        id
    }

    fn cheap(&self, id: InstrId) -> Option<Value<'b>> {
        (!self.is_dear(id)).then(|| self.b.existing(self.source(id)))
    }

    /// A scalar that no element exceeds, if a mask may make that useful.
    pub fn upper(&self, id: InstrId) -> Option<Value<'b>> {
        self.above(id, Within::Nothing, DEEPEST)
    }

    fn above(&self, id: InstrId, within: Within, depth: usize) -> Option<Value<'b>> {
        let (id, depth) = (self.source(id), depth.checked_sub(1)?);
        let (x, ty) = (&self.body[id], array(&self.body[id].shape).ty());
        let is_summed =
            |&[a, b]: &[InstrId; 2]| within != Within::Choice && self.is_dear(a) != self.is_dear(b);
        match (&x.op, &x.operands[..]) {
            _ if !ty.is_float() || ty.bits() < 16 => None,
            _ if !self.is_dear(id) && (within == Within::Sum || array(&x.shape).rank() == 0) => {
                self.cheap(id).map(greatest)
            }
            (Op::Select, &[mask, yes, no]) => {
                let (mask, within) =
                    (self.cheap(mask)?, if within == Within::Sum { within } else { Within::Choice });
                let [first, second] = [yes, no].map(|id| self.above(id, within, depth));
                let (infinity, _) =
                    (self.b.scalar(ty, phlox_shape::Scalar::Float(f64::INFINITY)), first.or(second)?);
                let side = |id: InstrId, bound: Option<Value<'b>>, taken: Value<'b>| match bound {
                    // Some lane nearly always takes the fill.
                    Some(fill) if array(&self.body[self.source(id)].shape).rank() == 0 => fill,
                    _ => any(taken).select(bound.unwrap_or(infinity), f64::NEG_INFINITY),
                };
                Some(
                    side(yes, first, mask)
                        .binary(BinaryOp::Maximum, side(no, second, mask.unary(UnaryOp::Not))),
                )
            }
            (Op::Binary(BinaryOp::Add), &[a, b]) if is_summed(&[a, b]) => {
                Some(self.above(a, Within::Sum, depth)? + self.above(b, Within::Sum, depth)?)
            }
            (Op::Binary(BinaryOp::Subtract), &[a, b]) if is_summed(&[a, b]) && self.is_dear(a) => {
                Some(self.above(a, Within::Sum, depth)? + greatest(-self.cheap(b)?))
            }
            (Op::Convert, &[a]) => Some(self.above(a, within, depth)?.convert(ty)),
            _ => self.magnitude(id, depth).filter(|_| within == Within::Sum),
        }
    }

    /// A scalar that no element's absolute value exceeds.
    fn magnitude(&self, id: InstrId, depth: usize) -> Option<Value<'b>> {
        let x = &self.body[self.source(id)];
        let ty = Some(array(&x.shape).ty()).filter(|ty| ty.is_float() && ty.bits() >= 16)?;
        if let Some(x) = self.cheap(id) {
            return Some(greatest(x.unary(UnaryOp::Abs)));
        }
        let of = |number: usize| Some(self.magnitude(x.operands[number], depth.checked_sub(1)?)?.convert(ty));
        match &x.op {
            Op::Convert | Op::Unary(UnaryOp::Negate | UnaryOp::Abs | UnaryOp::Tanh) => of(0),
            Op::Binary(BinaryOp::Add | BinaryOp::Subtract) => Some(of(0)? + of(1)?),
            Op::Binary(BinaryOp::Multiply) => Some(of(0)? * of(1)?),
            Op::Binary(BinaryOp::Divide) => {
                Some(of(0)? / -greatest(-self.cheap(x.operands[1])?.unary(UnaryOp::Abs)))
            }
            Op::Dot(dot) => {
                let sizes = array(&self.body[x.operands[0]].shape).dims();
                let terms: usize = dot.lhs_contracting.iter().map(|&dim| sizes[dim]).product();
                // Twice that covers the rounding of the sum, and of any function after it.
                Some(of(0)? * (2.0 * terms as f64) * of(1)?)
            }
            _ => None,
        }
    }
}

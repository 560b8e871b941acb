//! Bounds on the elements of a tile's array, found without computing its products.
//!
//! Rounding keeps order, so a bound may be computed in the array's own type. It is NaN or infinite if an element may be NaN.

use super::graph::is_product;
use crate::array;
use phlox_hlo::{BinaryOp, Computation, InstrId, Op, UnaryOp, Value};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// The most ops that are looked through.
const DEEPEST: usize = 32;

/// What an array is part of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Within {
    Nothing,
    /// A choice, which settles the bound by itself or not at all.
    Choice,
    /// A sum, whose other term may outweigh any finite bound.
    Sum,
}

pub(super) struct Bounds<'a, 'b> {
    body: &'a Computation,
    /// The arrays, of which those that are not dear may be read.
    values: &'a [Value<'b>],
    dear: &'a [bool],
    uppers: RefCell<FxHashMap<(InstrId, Within), Option<Value<'b>>>>,
    magnitudes: RefCell<FxHashMap<InstrId, Option<Value<'b>>>>,
}

fn all_dims(x: Value) -> Vec<usize> {
    (0..x.rank()).collect()
}

pub(super) fn any(x: Value) -> Value {
    x.fold(BinaryOp::Or, x.builder().int(x.ty(), 0), &all_dims(x))
}

pub(super) fn greatest(x: Value) -> Value {
    x.fold(BinaryOp::Maximum, f64::NEG_INFINITY, &all_dims(x))
}

/// Whether each array comes from a product.
pub(super) fn products(body: &Computation) -> Vec<bool> {
    let mut dear = Vec::<bool>::with_capacity(body.len());
    for (_, x) in body.iter() {
        dear.push(is_product(&x.op) || x.operands.iter().any(|id| dear[id.index()]));
    }
    dear
}

/// The smallest array with the same set of elements.
pub(super) fn source(body: &Computation, mut id: InstrId) -> InstrId {
    while matches!(body[id].op, Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. }) {
        id = body[id].operands[0];
    }
    id
}

impl<'a, 'b> Bounds<'a, 'b> {
    pub fn new(body: &'a Computation, values: &'a [Value<'b>], dear: &'a [bool]) -> Self {
        Self { body, values, dear, uppers: RefCell::default(), magnitudes: RefCell::default() }
    }

    fn is_dear(&self, id: InstrId) -> bool {
        self.dear[id.index()]
    }

    fn cheap(&self, id: InstrId) -> Option<Value<'b>> {
        (!self.is_dear(id)).then(|| self.values[source(self.body, id).index()])
    }

    /// Takes a bound as given, for [`Self::upper_term`] and [`Self::magnitude`].
    pub fn suppose(&self, id: InstrId, upper: Value<'b>) {
        self.uppers.borrow_mut().insert((id, Within::Sum), Some(upper));
    }

    /// A scalar that no element exceeds, however loose.
    pub fn upper_term(&self, id: InstrId) -> Option<Value<'b>> {
        self.above(id, Within::Sum, DEEPEST)
    }

    /// A scalar that no element exceeds, if a mask may make that useful.
    pub fn upper(&self, id: InstrId) -> Option<Value<'b>> {
        self.above(id, Within::Nothing, DEEPEST)
    }

    fn above(&self, id: InstrId, within: Within, depth: usize) -> Option<Value<'b>> {
        let key = (source(self.body, id), within);
        let known = self.uppers.borrow().get(&key).copied();
        let bound = known.unwrap_or_else(|| self.find_upper(key.0, within, depth.checked_sub(1)?));
        self.uppers.borrow_mut().insert(key, bound);
        bound
    }

    fn find_upper(&self, id: InstrId, within: Within, depth: usize) -> Option<Value<'b>> {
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
                    (mask.builder().scalar(ty, phlox_shape::Scalar::Float(f64::INFINITY)), first.or(second)?);
                let side = |id: InstrId, bound: Option<Value<'b>>, taken: Value<'b>| match bound {
                    // Some lane nearly always takes the fill.
                    Some(fill) if array(&self.body[source(self.body, id)].shape).rank() == 0 => fill,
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
            _ if within == Within::Sum => self.around(id, depth),
            _ => None,
        }
    }

    /// A scalar that no element's absolute value exceeds, found from the instruction's operands.
    pub fn magnitude(&self, id: InstrId) -> Option<Value<'b>> {
        self.find_magnitude(id, DEEPEST)
    }

    fn around(&self, id: InstrId, depth: usize) -> Option<Value<'b>> {
        let id = source(self.body, id);
        let known = self.magnitudes.borrow().get(&id).copied();
        let bound = known.unwrap_or_else(|| match self.cheap(id) {
            Some(x) => x.ty().is_float().then(|| greatest(x.unary(UnaryOp::Abs))),
            None => self.find_magnitude(id, depth.checked_sub(1)?),
        });
        self.magnitudes.borrow_mut().insert(id, bound);
        bound
    }

    fn find_magnitude(&self, id: InstrId, depth: usize) -> Option<Value<'b>> {
        let x = &self.body[id];
        let ty = Some(array(&x.shape).ty()).filter(|ty| ty.is_float() && ty.bits() >= 16)?;
        let of = |number: usize| Some(self.around(x.operands[number], depth)?.convert(ty));
        // Twice the number of terms covers the rounding of a sum, and of any function after it.
        let terms = |dims: &[usize]| {
            let sizes = array(&self.body[x.operands[0]].shape).dims();
            2.0 * dims.iter().map(|&dim| sizes[dim] as f64).product::<f64>()
        };
        match &x.op {
            Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } => of(0),
            Op::Unary(UnaryOp::Exp) => {
                Some(self.above(x.operands[0], Within::Sum, depth)?.unary(UnaryOp::Exp) * 2.0)
            }
            Op::Select => Some(of(1)?.binary(BinaryOp::Maximum, of(2)?)),
            Op::Convert | Op::Unary(UnaryOp::Negate | UnaryOp::Abs | UnaryOp::Tanh) => of(0),
            Op::Binary(BinaryOp::Add | BinaryOp::Subtract) => Some(of(0)? + of(1)?),
            Op::Binary(BinaryOp::Multiply) => Some(of(0)? * of(1)?),
            Op::Binary(BinaryOp::Divide) => {
                Some(of(0)? / -greatest(-self.cheap(x.operands[1])?.unary(UnaryOp::Abs)))
            }
            Op::Dot(dot) => Some(of(0)? * terms(&dot.lhs_contracting) * of(1)?),
            _ => None,
        }
    }
}

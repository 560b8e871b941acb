//! Keeps padding out of reductions and sorts.

use super::{Padded, ops::values};
use crate::expand::{one_or_tuple, skipping};
use crate::normal_form::plain_binary;
use phlox_hlo::{BinaryOp, ComputationId, Module, Op, Value};
use phlox_shape::{Array, ElementType, Error, Result, Scalar, Shape};

/// The element that `op` ignores, if `ty` has it. The initial value need not be one.
fn identity(op: BinaryOp, ty: ElementType) -> Option<Scalar> {
    use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
    let range = if ty == ElementType::Pred { Some((0, 1)) } else { ty.integer_range() };
    let value = match (op, range) {
        (Add | Or | Xor, Some(_)) => return Some(Scalar::Int(0)),
        (And, Some(_)) => return Some(Scalar::Int(-1)),
        (Maximum, Some((low, _))) => return Some(Scalar::Int(low)),
        (Minimum, Some((_, high))) => return Some(Scalar::Int(high)),
        (Add, None) => -0.0,
        _ if ty.is_complex() => return None,
        (Multiply, _) => 1.0,
        (Maximum, None) => f64::NEG_INFINITY,
        (Minimum, None) => f64::INFINITY,
        _ => return None,
    };
    (Array::from_scalar(ty, Scalar::Float(value)).get(0).to_f64() == value).then_some(Scalar::Float(value))
}

/// A `reduce` or `reduce-window` that skips the padding of `dims`.
pub(super) fn reduce<'b>(module: &Module, mut op: Op, x: &[Padded<'b>], dims: &[usize]) -> Value<'b> {
    let (b, operands, count) = (x[0].value.builder(), values(x), x.len() / 2);
    let (Some(inside), Some(reducer)) = (x[0].inside(dims.iter().copied()), op.called().next()) else {
        return b.op(op, &operands);
    };
    let (ty, original) = (operands[0].ty(), reducer.index() < module.ids().len());
    if let Some(identity) = original.then(|| identity(plain_binary(&module[reducer])?, ty)).flatten() {
        return b.op(
            op,
            &[inside.select(operands[0], b.constant(Array::from_scalar(ty, identity))), operands[1]],
        );
    }
    // Each element carries whether it is real.
    let skipping = skipping(b, reducer, &Vec::from_iter(operands[..count].iter().map(|x| x.ty())));
    op.called_mut().for_each(|reducer| *reducer = skipping);
    let operands = [&operands[..count], &[inside], &operands[count..], &[b.int(ElementType::Pred, 1)]];
    one_or_tuple(&b.op(op, &operands.concat()).elements()[..count])
}

/// Sorts the padding last.
pub(super) fn sort<'b>(x: &[Padded<'b>], dim: usize, stable: bool, comparator: ComputationId) -> Value<'b> {
    let b = x[0].value.builder();
    let operands: Vec<_> = values(x).into_iter().chain(x[0].inside([dim])).collect();
    let comparator = b.computation("padding_last", |b| {
        let p: Vec<_> =
            operands.iter().flat_map(|x| [x.ty(); 2]).map(|ty| b.parameter(Shape::scalar(ty))).collect();
        let (elements, real) = p.split_at(2 * x.len());
        real[0] & (!real[1] | b.call(comparator, elements))
    });
    one_or_tuple(&b.op(Op::Sort { dim, stable, comparator }, &operands).elements()[..x.len()])
}

/// Fills the padding with the last value of the order. Ties go to the lower index, so it never wins.
pub(super) fn top_k_operand<'b>(x: &Padded<'b>, largest: bool) -> Result<Value<'b>> {
    let (b, ty, last) = (x.value.builder(), x.value.ty(), x.sizes.len() - 1);
    let worst = match identity(if largest { BinaryOp::Maximum } else { BinaryOp::Minimum }, ty) {
        _ if x.sizes[last].is_none() => return Ok(x.value),
        Some(Scalar::Int(extreme)) => b.int(ty, extreme),
        // In the total order, a NaN with every fraction bit set lies beyond the infinity of its sign.
        Some(_) => {
            b.constant(Array::from_fn(ty, [], |_| u128::MAX >> (128 - ty.bits() + u32::from(!largest)))?)
        }
        None => return Err(Error::unimplemented(format!("the last dimension cannot be dynamic for {ty}"))),
    };
    Ok(x.filled([last], worst))
}

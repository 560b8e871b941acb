//! Element-wise ops and conversions.

use super::{Inputs, plain, same_dims, same_type};
use crate::{BinaryOp, UnaryOp};
use phlox_shape::{ArrayShape, ElementType, Result, ensure};

pub(super) fn unary(inputs: &Inputs, op: UnaryOp) -> Result<ArrayShape> {
    use UnaryOp::*;
    let [x] = inputs.arrays()?;
    let ty = x.ty();
    let allowed = match op {
        Abs | Negate | Sign => ty != ElementType::Pred,
        Not => ty.is_integer() || ty == ElementType::Pred,
        Clz | Popcnt => ty.is_integer(),
        Ceil | Floor | RoundAway | RoundEven | Erf | Lgamma | Digamma | IsFinite => ty.is_float(),
        Acos | Acosh | Asin | Asinh | Atanh | Cbrt | Cos | Cosh | Exp | Exp2 | Expm1 | Imag | Log | Log1p
        | Log2 | Logistic | Real | Rsqrt | Sin | Sinh | Sqrt | Tan | Tanh => ty.real().is_float(),
    };
    ensure!(allowed, "{} is not defined for {ty}", op.name());
    let result = match op {
        Abs | Real | Imag => ty.real(),
        IsFinite => ElementType::Pred,
        _ => ty,
    };
    Ok(ArrayShape::new(result, x.dims()))
}

fn alike<const N: usize>(inputs: &Inputs) -> Result<ArrayShape> {
    let arrays = inputs.arrays::<N>()?;
    same_dims(&arrays)?;
    arrays.iter().try_for_each(|array| same_type(arrays[0], array))?;
    Ok(plain(arrays[0]))
}

pub(super) fn binary(inputs: &Inputs, op: BinaryOp) -> Result<ArrayShape> {
    use BinaryOp::*;
    let shape = alike::<2>(inputs)?;
    let ty = shape.ty();
    let allowed = match op {
        Add | Multiply | Maximum | Minimum => true,
        Subtract | Divide | Power => ty != ElementType::Pred,
        Remainder => ty.is_integer() || ty.is_float(),
        And | Or | Xor => ty.is_integer() || ty == ElementType::Pred,
        Mulhi | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => ty.is_integer(),
        Atan2 => ty.real().is_float(),
        Complex => ty.complex().is_some(),
    };
    ensure!(allowed, "{} is not defined for {ty}", op.name());
    Ok(shape.with_type(ty.complex().filter(|_| op == Complex).unwrap_or(ty)))
}

pub(super) fn fma(inputs: &Inputs) -> Result<ArrayShape> {
    let shape = alike::<3>(inputs)?;
    ensure!(shape.ty() != ElementType::Pred, "fma is not defined for pred");
    Ok(shape)
}

pub(super) fn compare(inputs: &Inputs) -> Result<ArrayShape> {
    Ok(alike::<2>(inputs)?.with_type(ElementType::Pred))
}

fn scalar_or_same_dims(operand: &ArrayShape, result: &ArrayShape) -> Result<()> {
    if operand.rank() == 0 { Ok(()) } else { same_dims(&[operand, result]) }
}

pub(super) fn select(inputs: &Inputs) -> Result<ArrayShape> {
    let [predicate, on_true, on_false] = inputs.arrays()?;
    ensure!(predicate.ty() == ElementType::Pred, "the predicate must be of type pred, but is {predicate}");
    same_type(on_true, on_false)?;
    same_dims(&[on_true, on_false])?;
    scalar_or_same_dims(predicate, on_true)?;
    Ok(plain(on_true))
}

pub(super) fn clamp(inputs: &Inputs) -> Result<ArrayShape> {
    let [low, x, high] = inputs.arrays()?;
    for bound in [low, high] {
        same_type(bound, x)?;
        scalar_or_same_dims(bound, x)?;
    }
    Ok(plain(x))
}

pub(super) fn convert(inputs: &Inputs) -> Result<ArrayShape> {
    let [x] = inputs.arrays()?;
    Ok(ArrayShape::new(inputs.declared_array()?.ty(), x.dims()))
}

pub(super) fn bitcast_convert(inputs: &Inputs) -> Result<ArrayShape> {
    let [x] = inputs.arrays()?;
    let (from, to) = (x.ty(), inputs.declared_array()?.ty());
    let (wide, narrow) = (from.bits().max(to.bits()), from.bits().min(to.bits()));
    ensure!(
        from.is_complex() == to.is_complex() && wide.is_multiple_of(narrow),
        "cannot reinterpret {from} as {to}"
    );
    let (ratio, mut dims) = ((wide / narrow) as usize, x.dims().to_vec());
    if from.bits() > to.bits() {
        dims.push(ratio);
    } else if from.bits() < to.bits() {
        ensure!(dims.pop() == Some(ratio), "the last dimension of {x} must be {ratio} to make a {to}");
    }
    Ok(ArrayShape::new(to, dims))
}

pub(super) fn reduce_precision(inputs: &Inputs, exponent_bits: u32) -> Result<ArrayShape> {
    let [x] = inputs.arrays()?;
    ensure!(x.ty().is_float(), "reduce-precision is not defined for {}", x.ty());
    ensure!(exponent_bits >= 1, "there must be at least one exponent bit");
    Ok(plain(x))
}

pub(super) fn stochastic_convert(inputs: &Inputs) -> Result<ArrayShape> {
    let [x, random] = inputs.arrays()?;
    let to = inputs.declared_array()?.ty();
    same_dims(&[x, random])?;
    ensure!(x.ty().is_float(), "the operand must be of a floating-point type, but is {x}");
    ensure!(
        random.ty().is_unsigned() && random.ty().bits() == x.ty().bits(),
        "the random bits must be unsigned and as wide as {}, but are {random}",
        x.ty()
    );
    ensure!(to.is_integer(), "the result must be of an integer type, not {to}");
    Ok(ArrayShape::new(to, x.dims()))
}

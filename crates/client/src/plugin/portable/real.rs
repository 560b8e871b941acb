//! Functions of `f32` and `f64`, in forms that neither cancel nor overflow early.

use phlox_hlo::{BinaryOp, UnaryOp, Value};
use phlox_shape::{ElementType, Scalar};
use std::f64::consts::{E, LN_2, LOG2_E};

/// From here on, 1 is lost beside a square.
const LARGE: f64 = 1e9;
/// From here on, `exp(-x)` is lost beside `exp(x)`.
pub const ONE_SIDED: f64 = 20.0;

pub fn function(op: UnaryOp) -> Option<fn(Value) -> Value> {
    Some(match op {
        UnaryOp::Acos => |x| atan2(other_leg(x), x),
        UnaryOp::Asin => |x| atan2(x, other_leg(x)),
        UnaryOp::Acosh => acosh,
        UnaryOp::Asinh => asinh,
        UnaryOp::Atanh => |x| with_sign(log1p(x.abs() * 2 / (like(x, 1.0) - x.abs())) * 0.5, x),
        UnaryOp::Cosh => cosh,
        UnaryOp::Sinh => sinh,
        UnaryOp::Exp2 => exp2,
        UnaryOp::Log2 => log2,
        _ => return None,
    })
}

pub fn like(x: Value<'_>, value: f64) -> Value<'_> {
    x.builder().scalar(x.ty(), Scalar::Float(value)).splat(&x.dims())
}

pub fn bits(x: Value<'_>) -> Value<'_> {
    x.bitcast_convert(if x.ty() == ElementType::F64 { ElementType::S64 } else { ElementType::S32 })
}

/// The magnitude of `x` with the sign of `model`, which may be a zero.
pub fn with_sign<'b>(x: Value<'b>, model: Value<'b>) -> Value<'b> {
    bits(model).lt(0).select(-x.abs(), x.abs())
}

pub fn atan2<'b>(y: Value<'b>, x: Value<'b>) -> Value<'b> {
    y.binary(BinaryOp::Atan2, x)
}

/// XLA's own is off by a hundred units in places, in `f64`. The second term undoes the rounding of the sum.
pub fn log1p(x: Value<'_>) -> Value<'_> {
    let sum = x + 1;
    // `abs` keeps XLA from folding the two constants together.
    let lost = (x - (sum.abs() - 1)) / sum;
    sum.log() + (sum.gt(0) & sum.lt(LARGE)).select(lost, 0)
}

/// `sqrt(1 - x * x)`.
fn other_leg(x: Value<'_>) -> Value<'_> {
    ((like(x, 1.0) - x) * (x + 1)).sqrt()
}

fn acosh(x: Value<'_>) -> Value<'_> {
    let near = log1p(((x - 1) * (x + 1)).sqrt() + (x - 1));
    x.ge(1).select(x.lt(LARGE).select(near, x.log() + LN_2), f64::NAN)
}

pub fn asinh(x: Value<'_>) -> Value<'_> {
    let (a, square) = (x.abs(), x * x);
    let near = log1p(a + square / ((square + 1).sqrt() + 1));
    with_sign(a.lt(LARGE).select(near, a.log() + LN_2), x)
}

/// `exp(a) / 2`, for an `a` from which 1 can be taken exactly.
fn half_exp(a: Value<'_>) -> Value<'_> {
    (a - 1).exp() * (E / 2.0)
}

pub fn cosh(x: Value<'_>) -> Value<'_> {
    let a = x.abs();
    a.lt(ONE_SIDED).select((a.exp() + (-a).exp()) * 0.5, half_exp(a))
}

pub fn sinh(x: Value<'_>) -> Value<'_> {
    let (a, square) = (x.abs(), x * x);
    // Taylor's series, up to the last term that counts below 1.
    let terms = if x.ty() == ElementType::F64 { 9 } else { 5 };
    let series =
        (1..=terms).rev().fold(like(x, 0.0), |rest, k| (rest + 1) * (square / (2 * k * (2 * k + 1))));
    let far = a.lt(ONE_SIDED).select((a.exp() - (-a).exp()) * 0.5, half_exp(a));
    with_sign(a.lt(1).select(a + a * series, far), x)
}

pub fn exp2(x: Value<'_>) -> Value<'_> {
    like(x, 2.0).pow(x)
}

fn log2(x: Value<'_>) -> Value<'_> {
    let near = x.log() * LOG2_E;
    let whole = near.unary(UnaryOp::RoundEven);
    exp2(whole).eq(x).select(whole, near)
}

//! The rarer functions of an `F64`, whose plain formulas would lose too many bits.

use super::{Precision, coefficients, exp, log, polynomial};
use crate::kir::Val;
use Precision::{Full, Rounded};
use std::f64::consts::{FRAC_PI_2, LN_2};

/// What `FRAC_PI_2` lacks.
const QUARTER_TURN_REST: f64 = 6.123_233_995_736_766e-17;
/// From here on, adding 1 to a square changes nothing.
const HUGE: f64 = 1e9;

/// A table that has only an `f64` polynomial.
fn only<'b>(x: Val<'b>, table: &[&[f64]; 1]) -> Val<'b> {
    polynomial(x, &[table[0]; 2], Full)
}

pub(super) fn erf(x: Val) -> Val {
    let near = x.mul_add(polynomial(x * x, &coefficients::ERF_NEAR, Full), x);
    let rest = exp::exp(only(x.abs().min(6.0) - 1.0, &coefficients::ERF_WIDE), Full);
    x.abs().lt(1.0).select(near, (x.constant(1.0) - rest).copysign(x))
}

pub(super) fn cosh(x: Val) -> Val {
    let half = exp::half_exp(x.abs());
    half + x.constant(0.25) / half
}

pub(super) fn sinh(x: Val) -> Val {
    let (half, near) = (exp::half_exp(x.abs()), (x * x * x).mul_add(only(x * x, &coefficients::SINH), x));
    x.abs().lt(1.0).select(near, half - x.constant(0.25) / half).copysign(x)
}

/// Whether `x` is beyond a half in size, and the arc sine, in two parts, of that size or else of
/// `sqrt((1 - size) / 2)`.
fn arc(x: Val) -> (Val, Val, Val) {
    let (size, far) = (x.abs(), x.abs().gt(0.5));
    let square = far.select((x.constant(1.0) - size) * 0.5, x * x);
    let root = far.select(square.sqrt(), size);
    (far, root, root * square * only(square, &coefficients::ASIN))
}

pub(super) fn asin(x: Val) -> Val {
    let (far, root, rest) = arc(x);
    let turned = root.mul_add(-2.0, FRAC_PI_2) + rest.mul_add(-2.0, QUARTER_TURN_REST);
    far.select(turned, root + rest).copysign(x)
}

pub(super) fn acos(x: Val) -> Val {
    let (far, root, rest) = arc(x);
    let from_quarter = x.constant(FRAC_PI_2) - (root.copysign(x) + (rest.copysign(x) - QUARTER_TURN_REST));
    let behind = x.constant(FRAC_PI_2) - (root + (rest - QUARTER_TURN_REST));
    far.select(x.lt(0.0).select(behind, root + rest) * 2.0, from_quarter)
}

/// `log1p(usual)`, or where `size` is huge, the logarithm of twice that.
fn log_or_doubled<'b>(size: Val<'b>, usual: Val<'b>) -> Val<'b> {
    let huge = size.gt(HUGE);
    log::log1p(huge.select(size - 1.0, usual), Full) + huge.select(size.constant(LN_2), 0.0)
}

pub(super) fn asinh(x: Val) -> Val {
    let square = x * x;
    log_or_doubled(x.abs(), x.abs() + square / ((square + 1.0).sqrt() + 1.0)).copysign(x)
}

pub(super) fn acosh(x: Val) -> Val {
    let over = x - 1.0;
    x.lt(1.0).select(x.constant(f64::NAN), log_or_doubled(x, over + over.mul_add(over, over + over).sqrt()))
}

pub(super) fn atanh(x: Val) -> Val {
    let (size, twice) = (x.abs(), x.abs() * 2.0);
    let small = size.lt(0.5);
    let ratio = small.select(twice * size, twice) / (x.constant(1.0) - size);
    (log::log1p(small.select(twice + ratio, ratio), Full) * 0.5).copysign(x)
}

/// One step of Newton's method mends a rough root.
pub(super) fn cbrt(x: Val) -> Val {
    let size = x.abs();
    let rough = exp::exp(log::log(size, Rounded) * (1.0 / 3.0), Rounded);
    let root = (size / (rough * rough) - rough).mul_add(1.0 / 3.0, rough);
    (size.gt(0.0) & size.lt(f64::INFINITY)).select(root, rough).copysign(x)
}

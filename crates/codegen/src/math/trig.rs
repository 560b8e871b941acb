//! Circular functions.

use super::{Precision, by_width, coefficients, polynomial, rounder, sum};
use crate::kir::{Kind, Val};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

/// Parts of pi / 2 with at most 33 bits each, so that their products with a quadrant number are exact.
const QUARTER_TURN: [f64; 4] = [
    1.570_796_326_734_125_6,
    6.077_100_506_303_966e-11,
    2.022_266_248_711_166_5e-21,
    8.478_427_660_368_9e-32,
];
/// Parts that use every bit, for products that are fused.
const QUARTER_TURN_F64: [f64; 3] = [FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];
const QUARTER_TURN_F32: [f64; 3] =
    [1.570_796_370_506_286_6, -4.371_138_828_673_793e-8, -1.715_124_510_005_882e-15];

/// An angle as a number of quarter turns and a remainder.
struct Reduced<'b> {
    quarters: Val<'b>,
    sin: Val<'b>,
    cos: Val<'b>,
}

/// The lanes that are too large for [`remainder`]. The runtime library takes those, in vectors too.
fn is_huge(x: Val) -> Val {
    x.abs().gt(if x.b.machine.has_fma() { by_width(x, 1e6, 1e14) } else { 1e6 })
}

fn remainder(x: Val) -> (Val, Val) {
    if x.kind() == Kind::F32 && !x.b.machine.has_fma() {
        let (quarters, r) = remainder(x.to(Kind::F64));
        return (quarters.to(Kind::I32), r.to(Kind::F32));
    }
    let shifted = x.mul_add(FRAC_2_PI, rounder(x));
    let n = shifted - rounder(x);
    let parts = if x.b.machine.has_fma() {
        by_width(x, &QUARTER_TURN_F32, &QUARTER_TURN_F64)
    } else {
        &QUARTER_TURN[..]
    };
    (shifted.to_bits(), parts.iter().fold(x, |rest, &part| n.mul_add(-part, rest)))
}

fn reduce(x: Val) -> Reduced {
    let (quarters, r) = remainder(x);
    let square = r * r;
    let sin = (r * square).mul_add(polynomial(square, &coefficients::SIN, Precision::Full), r);
    let cos = square.mul_add(polynomial(square, &coefficients::COS, Precision::Full), 1.0);
    Reduced { quarters, sin: x.eq(0.0).select(x, sin), cos }
}

/// The sine of the angle plus so many quarter turns.
fn turned<'b>(angle: &Reduced<'b>, more: i64) -> Val<'b> {
    let (quarters, kind) = (angle.quarters + more, angle.sin.kind());
    (quarters & 1).eq(0).select(angle.sin, angle.cos)
        ^ ((quarters & 2) << i64::from(kind.bits() - 2)).bitcast(kind)
}

pub(super) fn sin(x: Val) -> Val {
    turned(&reduce(x), 0).or_library(is_huge(x), "sin", &[x])
}

pub(super) fn cos(x: Val) -> Val {
    turned(&reduce(x), 1).or_library(is_huge(x), "cos", &[x])
}

/// The tangent of an `F64` that will be rounded to `F32`.
pub(super) fn rough_tan(x: Val) -> Val {
    let (quarters, r) = remainder(x);
    let t = r * (r * r).mul_add(polynomial(r * r, &coefficients::TAN, Precision::Rounded), 1.0);
    let usual = (quarters & 1).eq(0).select(t, x.constant(-1.0) / t);
    x.eq(0.0).select(x, usual).or_library(is_huge(x), "tan", &[x])
}

/// The tangent of an `F64`. It magnifies the remainder's rounding and then divides, so both are kept in two parts.
pub(super) fn precise_tan(x: Val) -> Val {
    if !x.b.machine.has_fma() {
        return Val::library("tan", &[x]);
    }
    let shifted = x.mul_add(FRAC_2_PI, rounder(x));
    let (n, [first, second, third]) = (shifted - rounder(x), QUARTER_TURN_F64);
    let (rough, dropped) = sum(n.mul_add(-first, x), n * -second);
    let (r, low) = sum(rough, n.mul_add(-third, dropped + n.mul_add(-second, -(n * -second))));
    let square = r * r;
    let series = polynomial(square, &coefficients::TAN, Precision::Full);
    let (t, t_low) = sum(r, (r * square).mul_add(series, low.mul_add(square, low)));
    let inverse = x.constant(-1.0) / t;
    let turned = inverse.mul_add(inverse.mul_add(t_low, inverse.mul_add(t, 1.0)), inverse);
    let usual = (shifted.to_bits() & 1).eq(0).select(t, turned);
    x.eq(0.0).select(x, usual).or_library(is_huge(x), "tan", &[x])
}

pub(super) fn atan2<'b>(y: Val<'b>, x: Val<'b>, precision: Precision) -> Val<'b> {
    let (up, along) = (y.abs(), x.abs());
    let steep = up.gt(along);
    let ratio = steep.select(along, up) / steep.select(up, along);
    // Two zeros or two infinities have no ratio.
    let t = up.eq(along).select(up.eq(0.0).select(up.constant(0.0), 1.0), ratio);
    let flat = (t * t * t).mul_add(polynomial(t * t, &coefficients::ATAN, precision), t);
    let behind = x.to_bits().lt(0);
    let base = steep.select(t.constant(FRAC_PI_2), behind.select(t.constant(PI), 0.0));
    (base + (steep ^ behind).select(-flat, flat)).copysign(y)
}

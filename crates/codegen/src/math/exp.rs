//! The exponential, and the functions made from it.

use super::{
    Precision, by_width,
    coefficients::{EXP, TANH},
    fraction_bits, polynomial, rounder,
};
use crate::kir::{Kind, Val};
use std::f64::consts::{LN_2, LOG2_E};

/// ln 2 in two parts, the first so short that multiplying it by an exponent is exact.
pub(super) fn ln_2(x: Val) -> (f64, f64) {
    by_width(
        x,
        (0.693_359_375, -2.121_944_400_546_905_8e-4),
        (0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10),
    )
}

fn bias(x: Val) -> f64 {
    by_width(x, 127.0, 1023.0)
}

/// For `x = n ln 2 + r`: an integer whose low bits are `n + offset`, and `exp(r) - 1`.
fn reduce(x: Val, offset: f64, precision: Precision) -> (Val, Val) {
    let (shifted, (high, low)) = (x.mul_add(LOG2_E, rounder(x) + offset), ln_2(x));
    let n = shifted - (rounder(x) + offset);
    let r = n.mul_add(-low, n.mul_add(-high, x));
    (shifted.to_bits(), (r * r).mul_add(polynomial(r, &EXP, precision), r))
}

/// The power of two whose exponent field is the low bits of `field`.
fn power_of_two<'b>(field: Val<'b>, like: Val<'b>) -> Val<'b> {
    (field << fraction_bits(like)).bitcast(like.kind())
}

/// `(1 + q) 2^n`, given `n` plus twice the bias. Two factors reach both overflow and the denormals.
fn scale<'b>(q: Val<'b>, field: Val<'b>) -> Val<'b> {
    let first = power_of_two(field >> 1, q);
    q.mul_add(first, first) * power_of_two(field - (field >> 1), q)
}

pub(super) fn exp(x: Val, precision: Precision) -> Val {
    let (field, q) =
        reduce(x.max(by_width(x, -104.0, -746.0)).min(by_width(x, 89.0, 710.0)), 2.0 * bias(x), precision);
    scale(q, field)
}

/// `exp(x) / 2` of an `F64` that is not negative, finite wherever that is.
pub(super) fn half_exp(x: Val) -> Val {
    let (field, q) = reduce(x.min(711.0), 2.0 * bias(x) - 1.0, Precision::Full);
    scale(q, field)
}

/// `exp(x + low)`, where `low` is below the last place of `x`.
pub(super) fn exp_of_sum<'b>(x: Val<'b>, low: Val<'b>) -> Val<'b> {
    let (field, q) = reduce(x.max(-746.0).min(710.0), 2.0 * bias(x), Precision::Full);
    let low = x.abs().lt(746.0).select(low, 0.0);
    scale(q + q.mul_add(low, low), field)
}

pub(super) fn exp2(x: Val) -> Val {
    let (x, offset) = (x.max(by_width(x, -151.0, -1076.0)).min(bias(x) + 2.0), rounder(x) + 2.0 * bias(x));
    let r = (x - (x + offset - offset)) * LN_2;
    scale((r * r).mul_add(polynomial(r, &EXP, Precision::Full), r), (x + offset).to_bits())
}

pub(super) fn expm1(x: Val, precision: Precision) -> Val {
    // Half of the power of two stays finite for every finite result.
    let (field, q) = reduce(x.max(-40.0).min(by_width(x, 89.0, 710.0)), bias(x) - 1.0, precision);
    let half = power_of_two(field, x);
    x.abs().lt(1e-20).select(x, q.mul_add(half, half - 0.5) * 2.0)
}

pub(super) fn tanh(x: Val) -> Val {
    let (field, q) = reduce(x.abs().min(20.0) * 2.0, bias(x), Precision::Full);
    let power = power_of_two(field, x);
    let above = q.mul_add(power, power + 1.0);
    // Over every `F32`, this form is within 2.9 ULP if it is fused.
    if x.kind() == Kind::F32 && x.b.machine.has_fma() {
        return (q.mul_add(power, power - 1.0) / above).copysign(x);
    }
    let near = (x * x * x).mul_add(polynomial(x * x, &TANH, Precision::Full), x);
    x.abs().lt(0.55).select(near, x.constant(1.0) - x.constant(2.0) / above).copysign(x)
}

pub(super) fn logistic(x: Val) -> Val {
    let (field, q) = reduce((-x.abs()).max(by_width(x, -104.0, -746.0)), 2.0 * bias(x), Precision::Full);
    let small = scale(q, field);
    x.lt(0.0).select(small, 1.0) / (small + 1.0)
}

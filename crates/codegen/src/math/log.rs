//! Logarithms.

use super::{Precision, by_width, coefficients::LOG, exp::ln_2, fraction_bits, polynomial};
use crate::kir::{Kind, Val};
use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

/// For a normal `x = m 2^n` with `m` near 1: `n` in the place of the exponent field, and `n` as a float.
fn exponent(x: Val) -> (Val, Val) {
    let n = (x.to_bits() - x.constant(FRAC_1_SQRT_2).to_bits()).sar(fraction_bits(x));
    (n << fraction_bits(x), n.to(Kind::I32).to(x.kind()))
}

/// (`n`, `f`) such that a positive `x` is `(1 + f) 2^n`.
pub(super) fn split(x: Val) -> (Val, Val) {
    let denormal = x.lt(by_width(x, f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let x = denormal.select(x * 2f64.powi(60), x);
    let (field, n) = exponent(x);
    (denormal.select(n - 60.0, n), (x.to_bits() - field).bitcast(x.kind()) - 1.0)
}

/// `log(1 + f) + n ln 2`.
fn join<'b>(n: Val<'b>, f: Val<'b>, precision: Precision) -> Val<'b> {
    let (high, low) = ln_2(f);
    n.mul_add(high, (f * f).mul_add(polynomial(f, &LOG, precision), n * low) + f)
}

/// The logarithm of a positive normal number, as a sum of which only the last and least term is inexact.
pub(super) fn in_parts(x: Val, precision: Precision) -> [Val; 3] {
    let ((field, n), (high, low)) = (exponent(x), ln_2(x));
    let f = (x.to_bits() - field).bitcast(x.kind()) - 1.0;
    [n * high, f, (f * f).mul_add(polynomial(f, &LOG, precision), n * low)]
}

/// `usual` where `x` is positive and finite, and the logarithm's limit elsewhere.
pub(super) fn at_the_edges<'b>(x: Val<'b>, usual: Val<'b>) -> Val<'b> {
    let edge = x.eq(0.0).select(x.constant(f64::NEG_INFINITY), f64::NAN);
    x.gt(0.0).select(x.lt(f64::INFINITY).select(usual, x), edge)
}

pub(super) fn log(x: Val, precision: Precision) -> Val {
    let (n, f) = split(x);
    at_the_edges(x, join(n, f, precision))
}

pub(super) fn log2(x: Val) -> Val {
    let (n, f) = split(x);
    at_the_edges(x, (f * f).mul_add(polynomial(f, &LOG, Precision::Full), f).mul_add(LOG2_E, n))
}

pub(super) fn log1p(x: Val, precision: Precision) -> Val {
    let (field, n) = exponent(x + 1.0);
    // Scaling `x` and 1 apart keeps the bits that their sum drops. Four times the scale is never denormal.
    let scale = (x.constant(4.0).to_bits() - field).bitcast(x.kind());
    let f = (x * scale).mul_add(0.25, scale.mul_add(0.25, -1.0));
    x.eq(0.0).select(x, at_the_edges(x + 1.0, join(n, f, precision)))
}

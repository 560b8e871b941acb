//! The gamma function's logarithm, and that one's derivative, of an `F64`. The runtime library has what is not positive.
//!
//! Near their zeros each is its zeros times a polynomial, with one step of the recurrence below a half. Further out it is
//! Stirling's form. A kernel that has both shares the logarithm and the division.

use super::{Precision, coefficients, log, polynomial};
use crate::kir::Val;

/// Where Stirling's form takes over.
const LGAMMA_FAR: f64 = 3.0;
const DIGAMMA_FAR: f64 = 2.0;
/// `(log(2 pi) - 1) / 2`.
const STIRLING: f64 = 0.418_938_533_204_672_7;
/// Digamma's positive zero less 1, as a sum.
const ROOT: [f64; 2] = [0.461_632_144_968_362_25, 9.549_995_429_965_697e-17];

/// Whether `x` takes a step; `z - 1` for the `z` that it comes to; and `(z - 5/4) / (z + 5/4)`, or far out `1 / x`.
fn reduce(x: Val) -> (Val, Val, Val) {
    let (steps, near) = (x.lt(0.5), x.lt(LGAMMA_FAR));
    let a = steps.select(x, x - 1.0);
    (steps, a, near.select(a - 0.25, 1.0) / near.select(a + 2.25, x))
}

/// Every bit of an `F64` takes fused operations.
fn needs_library(x: Val, precision: Precision) -> bool {
    matches!(precision, Precision::Full) && !x.b.machine.has_fma()
}

pub(super) fn lgamma(x: Val, precision: Precision) -> Val {
    if needs_library(x, precision) {
        return Val::library("lgamma", &[x]);
    }
    let ((steps, a, u), [whole, f, rest]) = (reduce(x), log::in_parts(x, precision));
    let step = steps.select(-(whole + (f + rest)), 0.0);
    // `(z - 1) (z - 2)` is kept in two parts.
    let (factor, square) = (polynomial(u, &coefficients::LGAMMA_NEAR, precision), a * a);
    let near = (square - a).mul_add(factor, a.mul_add(a, -square).mul_add(factor, step));
    let tail = u.mul_add(polynomial(u * u, &coefficients::LGAMMA_FAR, precision), STIRLING);
    let far = (x - 0.5).mul_add(whole - 1.0 + f, (x - 0.5).mul_add(rest, tail));
    x.lt(LGAMMA_FAR).select(near, far).or_library(x.lt(f64::MIN_POSITIVE), "lgamma", &[x])
}

pub(super) fn digamma(x: Val, precision: Precision) -> Val {
    if needs_library(x, precision) {
        return Val::library("digamma", &[x]);
    }
    let ((steps, a, u), [whole, f, rest]) = (reduce(x), log::in_parts(x, precision));
    let (factor, r) = (polynomial(u, &coefficients::DIGAMMA_NEAR, precision), x.constant(1.0) / x);
    let near = (a - ROOT[0]).mul_add(factor, factor.mul_add(-ROOT[1], steps.select(-r, 0.0)));
    let tail = r.mul_add(polynomial(r * r, &coefficients::DIGAMMA_FAR, precision), 0.5);
    let far = whole + (f + (-r).mul_add(tail, rest));
    x.lt(DIGAMMA_FAR).select(near, far).or_library(
        x.lt(f64::MIN_POSITIVE) | x.eq(f64::INFINITY),
        "digamma",
        &[x],
    )
}

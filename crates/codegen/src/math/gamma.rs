//! The gamma function's logarithm, and that one's derivative, of an `F64`. The runtime library has what is not positive.
//!
//! Below 3 each is its zeros times a polynomial, with one step of the recurrence below a half. From there on it is
//! Stirling's form. A kernel that has both shares the logarithm and the division.

use super::{Precision, coefficients, log, polynomial};
use crate::kir::Val;

const FAR: f64 = 3.0;
/// `(log(2 pi) - 1) / 2`.
const STIRLING: f64 = 0.418_938_533_204_672_73;
/// Digamma's positive zero less 1, as a sum.
const ROOT: [f64; 2] = [0.461_632_144_968_362_25, 9.549_995_429_965_697e-17];

/// Whether `x` takes a step; `z - 1` for the `z` that it comes to; and `(z - 5/4) / (z + 5/4)`, or far out `1 / x`.
fn reduce(x: Val) -> (Val, Val, Val) {
    let (steps, near) = (x.lt(0.5), x.lt(FAR));
    let a = steps.select(x, x - 1.0);
    (steps, a, near.select(a - 0.25, 1.0) / near.select(a + 2.25, x))
}

/// Every bit of an `F64` takes fused operations.
fn needs_library(x: Val, precision: Precision) -> bool {
    matches!(precision, Precision::Full) && !x.b.target.fma
}

pub(super) fn lgamma(x: Val, precision: Precision) -> Val {
    if needs_library(x, precision) {
        return Val::library("lgamma", &[x]);
    }
    let ((steps, a, u), [whole, f, rest]) = (reduce(x), log::in_parts(x, precision));
    let step = steps.select(-(whole + (f + rest)), 0.0);
    let near = a.mul_add(a, -a).mul_add(polynomial(u, &coefficients::LGAMMA_NEAR, precision), step);
    let tail = u.mul_add(polynomial(u * u, &coefficients::LGAMMA_FAR, precision), STIRLING);
    let far = (x - 0.5).mul_add(whole - 1.0 + f, (x - 0.5).mul_add(rest, tail));
    x.lt(FAR).select(near, far).or_library(x.lt(f64::MIN_POSITIVE), "lgamma", &[x])
}

pub(super) fn digamma(x: Val, precision: Precision) -> Val {
    if needs_library(x, precision) {
        return Val::library("digamma", &[x]);
    }
    let ((steps, a, u), [whole, f, rest]) = (reduce(x), log::in_parts(x, precision));
    let factor = polynomial(u, &coefficients::DIGAMMA_NEAR, precision);
    let near =
        (a - ROOT[0]).mul_add(factor, factor.mul_add(-ROOT[1], steps.select(x.constant(-1.0) / x, 0.0)));
    let far = whole
        + (f + (-u).mul_add(u.mul_add(polynomial(u * u, &coefficients::DIGAMMA_FAR, precision), 0.5), rest));
    x.lt(FAR).select(near, far).or_library(x.lt(f64::MIN_POSITIVE) | x.eq(f64::INFINITY), "digamma", &[x])
}

//! `x^y`, as `exp(y log x)` with a logarithm that has bits to spare.

use super::{Precision, coefficients::ATANH, exp, log, sum};
use crate::kir::{Kind, Unary, Val};

/// The product of two sums of a high and a low part, as such a sum.
fn product<'b>((a, a_low): (Val<'b>, Val<'b>), (b, b_low): (Val<'b>, Val<'b>)) -> (Val<'b>, Val<'b>) {
    (a * b, a_low.fma(b, a.fma(b_low, a.fma(b, -(a * b)))))
}

/// The logarithm of an `F64` to about 68 bits, from `log(1 + f) = 2 atanh(f / (2 + f))`.
fn precise_log(x: Val) -> (Val, Val) {
    let ((n, f), (ln_2, ln_2_low)) = (log::split(x), exp::ln_2(x));
    let (divisor, divisor_low) = sum(x.constant(2.0), f);
    let inverse = x.constant(1.0) / divisor;
    let high = f * inverse;
    let s = (high, (-high).fma(divisor_low, (-high).fma(divisor, f)) * inverse);
    let square = product(s, s);
    let series =
        ATANH[0].iter().rev().map(|&term| x.constant(term)).reduce(|sum, term| sum.fma(square.0, term));
    let (factor, factor_low) = sum(x.constant(2.0 / 3.0), series.unwrap_or(x) * square.0);
    let cubic = product(product(square, s), (factor, factor_low + 3.700_743_415_417_188e-17));
    let (linear, linear_low) = sum(n * ln_2, s.0 * 2.0);
    let (total, total_low) = sum(linear, cubic.0);
    sum(total, n.fma(x.constant(ln_2_low), s.1 * 2.0 + cubic.1 + linear_low + total_low))
}

pub(super) fn power<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let size = if x.kind() == Kind::F32 {
        let exponent = log::log(x.abs().to(Kind::F64), Precision::Rounded) * y.to(Kind::F64);
        exp::exp(exponent, Precision::Rounded).to(Kind::F32)
    } else if x.b.machine.has_fma() {
        let (high, low) = precise_log(x.abs());
        let high = log::at_the_edges(x.abs(), high);
        exp::exp_of_sum(high * y, low.fma(y, high.fma(y, -(high * y))))
    } else {
        return Val::library("pow", &[x, y]);
    };
    let is_whole = |y: Val<'b>| y.unary(Unary::Floor).eq(y);
    let signed = (is_whole(y) & !is_whole(y * 0.5)).select(size.copysign(x), size);
    let real = (x.lt(0.0) & x.gt(f64::NEG_INFINITY) & !is_whole(y)).select(x.constant(f64::NAN), signed);
    (y.eq(0.0) | x.eq(1.0) | x.eq(-1.0) & y.abs().eq(f64::INFINITY)).select(x.constant(1.0), real)
}

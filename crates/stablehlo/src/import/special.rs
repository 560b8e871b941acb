//! Special functions of `f32` and `f64` arrays, in terms of HLO's elementary ones.

use super::series;
use phlox_hlo::{Op, UnaryOp, Value};
use phlox_shape::{ElementType, Scalar};
use std::f64::consts::PI;

/// The Bernoulli numbers B2, B4 and so on.
const BERNOULLI: [f64; 9] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
];

/// From here on, asymptotic series with those numbers are exact in `f64`.
const ASYMPTOTIC: usize = 10;

fn like(x: Value<'_>, value: f64) -> Value<'_> {
    x.builder().scalar(x.ty(), Scalar::Float(value)).splat(&x.dims())
}

fn recip(x: Value<'_>) -> Value<'_> {
    like(x, 1.0) / x
}

/// `x`, except for `value` where `condition` holds.
fn except<'b>(x: Value<'b>, condition: Value<'b>, value: f64) -> Value<'b> {
    condition.select(like(x, value), x)
}

/// Clenshaw's recurrence, without the terms that are too small for the type.
fn chebyshev<'b>(t: Value<'b>, series: &[f64]) -> Value<'b> {
    let negligible = if t.ty() == ElementType::F64 { 0.0 } else { series[0].abs() * 4e-9 };
    let last = series.iter().rposition(|c| c.abs() > negligible).unwrap_or(0);
    let (twice, mut near, mut far) = (t + t, like(t, series[last]), like(t, 0.0));
    for &c in series[1..last].iter().rev() {
        (near, far) = (twice * near + (like(t, c) - far), near);
    }
    t * near - far + series[0]
}

/// The sum of `B(2k) weight(k) x^(k - 1)`, from `k = 1`.
fn bernoulli_series(x: Value<'_>, weight: fn(f64) -> f64) -> Value<'_> {
    let terms = BERNOULLI.iter().enumerate().rev();
    terms.fold(like(x, 0.0), |sum, (i, number)| sum * x + number * weight(i as f64 + 1.0))
}

pub fn erfc(x: Value<'_>) -> Value<'_> {
    // Past 28 the result underflows. The square's rounding error would be magnified by the exponential.
    let a = x.abs().min(28);
    let square = a * a;
    let error = x.builder().op(Op::Fma, &[a, a, -square]);
    let scaled = chebyshev((a - 4) / (a + 4), series::ERFC) / (a * 2 + 1);
    let tail = (scaled - scaled * error) * (-square).exp();
    x.lt(0.5).select(like(x, 1.0) - x.unary(UnaryOp::Erf), tail)
}

pub fn erf_inv(x: Value<'_>) -> Value<'_> {
    let w = -x.builder().op(Op::Fma, &[x, -x, like(x, 1.0)]).log();
    let centre = chebyshev(w * 0.5 - 1, series::ERF_INV_CENTRE);
    let tail = chebyshev((w.sqrt() - 4.125) / 2.125, series::ERF_INV_TAIL);
    x * except(w.lt(4).select(centre, tail), x.abs().eq(1), f64::INFINITY)
}

pub fn bessel_i1e(x: Value<'_>) -> Value<'_> {
    let a = x.abs();
    let near = x / (a + 1) * chebyshev(a * 0.25 - 1, series::I1E_NEAR);
    let far = x.unary(UnaryOp::Sign) * chebyshev(like(a, 16.0) / a - 1, series::I1E_FAR) / a.sqrt();
    a.le(8).select(near, far)
}

/// `lgamma` from 0 up. The series has the zeros at 1 and 2 as factors, so it is accurate near them.
fn lgamma_positive(x: Value<'_>) -> Value<'_> {
    let (mut z, mut product) = (x, like(x, 1.0));
    for _ in 3..ASYMPTOTIC {
        let above = z.gt(3);
        (z, product) = (above.select(z - 1, z), above.select(product * (z - 1), product));
    }
    let below = x.lt(1);
    let (from_one, from_two) = (below.select(x, z - 1), below.select(x - 1, z - 2));
    let series = from_one * from_two * chebyshev(from_two, series::LGAMMA);
    let correction = below.select(x, product).log();
    let small = below.select(series - correction, series + correction);
    let remainder = bernoulli_series(recip(x * x), |k| 1.0 / (2.0 * k * (2.0 * k - 1.0))) / x;
    let stirling = (x - 0.5) * (x.log() - 1) + (remainder + ((2.0 * PI).ln() - 1.0) / 2.0);
    x.lt(ASYMPTOTIC).select(small, stirling)
}

/// `x` less its nearest integer, times pi.
fn reduced_angle(x: Value<'_>) -> Value<'_> {
    (x - x.unary(UnaryOp::RoundEven)) * PI
}

pub fn lgamma(x: Value<'_>) -> Value<'_> {
    let positive = lgamma_positive(x.abs());
    let reflected = -((reduced_angle(x).sin() / PI).abs().log() + x.abs().log()) - positive;
    except(x.lt(0).select(reflected, positive), x.abs().eq(f64::INFINITY), f64::INFINITY)
}

/// `digamma` from 0 up. The series has the zero as a factor, so it is accurate near it.
fn digamma_positive(x: Value<'_>) -> Value<'_> {
    const ZERO: [f64; 2] = [1.4616321449683622, 9.549995429965697e-17];
    let below = x.lt(1);
    let (mut z, mut steps) = (below.select(x + 1, x), below.select(-recip(x), 0));
    for _ in 3..ASYMPTOTIC {
        let above = z.gt(3);
        (z, steps) = (above.select(z - 1, z), above.select(steps + recip(z - 1), steps));
    }
    let small = (z - ZERO[0] - ZERO[1]) * chebyshev(z - 2, series::DIGAMMA) + steps;
    let inverse = recip(x);
    let remainder = bernoulli_series(inverse * inverse, |k| 0.5 / k) * inverse * inverse;
    x.lt(ASYMPTOTIC).select(small, x.log() - (inverse * 0.5 + remainder))
}

pub fn digamma(x: Value<'_>) -> Value<'_> {
    let negative = x.lt(0);
    let positive = digamma_positive(negative.select(-x + 1, x));
    let reflected = positive - like(x, PI) / reduced_angle(x).unary(UnaryOp::Tan);
    except(negative.select(reflected, positive), x.le(0) & x.eq(x.floor()), f64::NAN)
}

/// Hurwitz's zeta function, by the Euler-Maclaurin formula.
pub fn zeta<'b>(s: Value<'b>, q: Value<'b>) -> Value<'b> {
    let head = (0..ASYMPTOTIC).rev().fold(like(q, 0.0), |sum, i| sum + (q + i).pow(-s));
    let z = q + ASYMPTOTIC;
    let (power, inverse_square) = (z.pow(-s), recip(z * z));
    let (mut factor, mut tail) = (s / z * 0.5, z / (s - 1) + 0.5);
    for (i, &number) in BERNOULLI.iter().enumerate() {
        let k = 2 * i + 2;
        tail += factor * number;
        factor = factor * (s + (k - 1)) * (s + k) * inverse_square / ((k + 1) * (k + 2));
    }
    let sum = power.eq(0).select(head, head + power * tail);
    // At a pole, the limit exists only for an even exponent.
    let (pole, even) = (q.le(0) & q.eq(q.floor()), (s % 2).eq(0));
    let sum = except(except(sum, pole, f64::NAN), pole & even, f64::INFINITY);
    except(except(sum, s.lt(1) | (q.le(0) & s.ne(s.floor())), f64::NAN), s.eq(1), f64::INFINITY)
}

pub fn polygamma<'b>(n: Value<'b>, x: Value<'b>) -> Value<'b> {
    let sign = (n % 2) * 2 - 1;
    let higher = sign * lgamma_positive(n + 1).exp() * zeta(n + 1, x);
    except(n.eq(0).select(digamma(x), higher), n.lt(0) | n.ne(n.floor()), f64::NAN)
}

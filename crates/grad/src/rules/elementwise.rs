//! Element-wise ops. At a kink, each takes the mean of the two slopes, so that formulas made of `max` and `abs`
//! are right where the whole is smooth, as `softplus` is at 0. `clamp` alone passes everything on at its bounds.

use super::{no_rule, total};
use crate::backward::Site;
use phlox_hlo::{BinaryOp, Op, UnaryOp, Value};
use phlox_shape::Result;
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, PI};

pub(super) fn apply<'b>(site: &mut Site<'_, 'b>, g: Value<'b>) -> Result<()> {
    let (x, y) = (site.x, site.y);
    match *site.op {
        Op::Unary(op) => site.give_leaves(0, 0, &[unary(op, x[0], y, g)?]),
        Op::Binary(op) => binary(site, op, g)?,
        Op::Fma => {
            site.give(0, || g * x[1]);
            site.give(1, || g * x[0]);
            site.give(2, || g);
        }
        Op::Select => {
            site.give(1, || x[0].select(g, 0));
            site.give(2, || (!x[0]).select(g, 0));
        }
        Op::Clamp => {
            let (is_low, is_high) = (x[1].lt(x[0]), x[1].max(x[0]).gt(x[2]));
            for (i, chosen) in [is_low & !is_high, !(is_low | is_high), is_high].into_iter().enumerate() {
                site.give(
                    i,
                    || if x[i].rank() == 0 { total(chosen.select(g, 0)) } else { chosen.select(g, 0) },
                );
            }
        }
        Op::Convert => site.give(0, || g.convert(x[0].ty())),
        Op::ReducePrecision { .. } => site.give(0, || g),
        _ => return Err(no_rule("this op")),
    }
    Ok(())
}

fn unary<'b>(op: UnaryOp, x: Value<'b>, y: Value<'b>, g: Value<'b>) -> Result<Option<Value<'b>>> {
    use UnaryOp::*;
    // Factored, this keeps its digits near 1.
    let one_less_square = |x: Value<'b>| (1.0 - x) * (1.0 + x);
    Ok(Some(match op {
        Ceil | Floor | RoundAway | RoundEven | Sign | Imag => return Ok(None),
        Real => g,
        Negate => -g,
        Abs => g * x.sign(),
        Exp => g * y,
        Exp2 => g * y * LN_2,
        Expm1 => g * x.exp(),
        Log => g / x,
        Log2 => g / (x * LN_2),
        Log1p => g / (x + 1.0),
        Logistic => g * (y * (1.0 - y)),
        Sqrt => g * 0.5 / y,
        Rsqrt => g * -0.5 * (y / x),
        Cbrt => g / (y * y * 3.0),
        Sin => g * x.cos(),
        Cos => -g * x.sin(),
        Tan => g * (y * y + 1.0),
        Sinh => g * x.cosh(),
        Cosh => g * x.sinh(),
        Tanh => g * one_less_square(y),
        Asin => g * one_less_square(x).rsqrt(),
        Acos => -g * one_less_square(x).rsqrt(),
        Atanh => g / one_less_square(x),
        Asinh => g / y.cosh(),
        Acosh => g * (x - 1.0).rsqrt() * (x + 1.0).rsqrt(),
        Erf => g * (-x * x).exp() * FRAC_2_SQRT_PI,
        Lgamma => g * x.unary(Digamma),
        Digamma => g * trigamma(x),
        _ => return Err(no_rule("this op")),
    }))
}

/// Steps up to where the asymptotic series is exact, and reflects what is negative.
fn trigamma(x: Value<'_>) -> Value<'_> {
    const STEPS: i32 = 12;
    const BERNOULLI: [f64; 6] =
        [-691.0 / 2730.0, 5.0 / 66.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 1.0 / 6.0];
    let wide = x.convert(x.ty().accumulator());
    let z = wide.lt(0).select(1.0 - wide, wide);
    let r = 1.0 / (z + STEPS);
    let series = BERNOULLI.iter().fold(r * r * (7.0 / 6.0), |sum, &number| (sum + number) * (r * r));
    let positive =
        (0..STEPS).rev().fold(r * (series + r * 0.5 + 1.0), |sum, k| sum + 1.0 / ((z + k) * (z + k)));
    let pole = PI / ((wide - wide.round()) * PI).sin();
    wide.lt(0).select(pole * pole - positive, positive).convert(x.ty())
}

fn binary<'b>(site: &mut Site<'_, 'b>, op: BinaryOp, g: Value<'b>) -> Result<()> {
    use BinaryOp::*;
    let (a, b, y) = (site.x[0], site.x[1], site.y);
    for (i, own, other) in [(0, a, b), (1, b, a)] {
        if !site.wants(i) {
            continue;
        }
        let term = match (op, i) {
            (Add, _) | (Subtract | Remainder, 0) => g,
            (Subtract, _) => -g,
            (Multiply, _) => g * other,
            (Divide, 0) => g / b,
            (Divide, _) => -g * (y / b),
            (Remainder, _) => -g * ((a - y) / b).round(),
            (Maximum | Minimum, _) => own.eq(y).select(other.eq(y).select(g * 0.5, g), 0),
            // The slope of `a^0` is 0 even at 0, and so is that of `0^b`.
            (Power, 0) => g * (b * a.pow(b.ne(0).select(b - 1.0, 1))),
            (Power, _) => g * (y * a.ne(0).select(a, 1).log()),
            (Atan2, 0) => g * b / (a * a + b * b),
            (Atan2, _) => -g * a / (a * a + b * b),
            _ => return Err(no_rule("this op")),
        };
        site.give(i, || term);
    }
    Ok(())
}

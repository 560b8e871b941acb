//! Elementary functions of `F32` and `F64` vectors, within 3 ULP and without branches.
//!
//! The common ones are native in both widths. The rest are computed in `F64` for an `F32`, where a plain
//! formula is accurate enough, and with more care for an `F64`.

mod coefficients;
pub(crate) mod complex;
mod double;
mod exp;
mod gamma;
mod log;
mod power;
mod trig;

use crate::kir::{Kind, Unary, Val};
use phlox_hlo::{BinaryOp, UnaryOp};

/// Which of a table's polynomials to use.
#[derive(Clone, Copy)]
enum Precision {
    /// That of the value's own kind.
    Full,
    /// Enough for an `F64` that will be rounded to `F32`.
    Rounded,
}

/// The first choice for an `F32`, and the second for an `F64`.
fn by_width<T>(x: Val, single: T, double: T) -> T {
    if x.kind() == Kind::F32 { single } else { double }
}

/// The width of the fraction field.
fn fraction_bits(x: Val) -> i64 {
    by_width(x, 23, 52)
}

/// Adding this rounds a small number to an integer, and leaves that in the low bits.
fn rounder(x: Val) -> f64 {
    1.5 * (1u64 << fraction_bits(x)) as f64
}

/// The rounded sum, and what the rounding dropped. `a` must have no bit below the last place of `b`, as when
/// it is the larger.
fn sum<'b>(a: Val<'b>, b: Val<'b>) -> (Val<'b>, Val<'b>) {
    (a + b, b - (a + b - a))
}

fn polynomial<'b>(x: Val<'b>, table: &[&[f64]], precision: Precision) -> Val<'b> {
    let terms = match precision {
        Precision::Full => table[by_width(x, 0, 1)],
        Precision::Rounded => table.get(2).unwrap_or(&table[0]),
    };
    let horner = |x: Val<'b>, terms: &[f64], step: usize| {
        let terms = terms.iter().step_by(step).rev().map(|&term| x.constant(term));
        terms.reduce(|sum, term| sum.mul_add(x, term)).unwrap_or(x)
    };
    if terms.len() < 9 {
        return horner(x, terms, 1);
    }
    // Even and odd terms make two short chains. The lowest term goes last, where it rounds least.
    horner(x * x, &terms[2..], 2).mul_add(x, horner(x * x, &terms[1..], 2)).mul_add(x, terms[0])
}

pub(crate) fn unary(op: UnaryOp, x: Val) -> Option<Val> {
    let of_double: fn(Val) -> Val = match op {
        UnaryOp::Exp => return Some(exp::exp(x, Precision::Full)),
        UnaryOp::Exp2 => return Some(exp::exp2(x)),
        UnaryOp::Expm1 => return Some(exp::expm1(x, Precision::Full)),
        UnaryOp::Tanh => return Some(exp::tanh(x)),
        UnaryOp::Logistic => return Some(exp::logistic(x)),
        UnaryOp::Log => return Some(log::log(x, Precision::Full)),
        UnaryOp::Log2 => return Some(log::log2(x)),
        UnaryOp::Log1p => return Some(log::log1p(x, Precision::Full)),
        UnaryOp::Sin => return Some(trig::sin(x)),
        UnaryOp::Cos => return Some(trig::cos(x)),
        UnaryOp::Acos => double::acos,
        UnaryOp::Acosh => double::acosh,
        UnaryOp::Asin => double::asin,
        UnaryOp::Asinh => double::asinh,
        UnaryOp::Atanh => double::atanh,
        UnaryOp::Cbrt => double::cbrt,
        UnaryOp::Cosh => double::cosh,
        UnaryOp::Erf => double::erf,
        UnaryOp::Sinh => double::sinh,
        UnaryOp::Tan => trig::precise_tan,
        UnaryOp::Lgamma => |x| gamma::lgamma(x, Precision::Full),
        UnaryOp::Digamma => |x| gamma::digamma(x, Precision::Full),
        _ => return None,
    };
    Some(match (x.kind(), op) {
        (Kind::F32, UnaryOp::Erf) => erf(x),
        (Kind::F32, _) => widened(op, x.to(Kind::F64)).to(Kind::F32),
        _ => of_double(x),
    })
}

/// The functions whose plain formulas lose a few bits, on an `F32` that has been made an `F64`.
fn widened(op: UnaryOp, x: Val) -> Val {
    use Precision::Rounded;
    let (size, one) = (x.abs(), x.constant(1.0));
    let other_side = || ((one - x) * (one + x)).sqrt();
    match op {
        UnaryOp::Acos => trig::atan2(other_side(), x, Rounded),
        UnaryOp::Asin => trig::atan2(x, other_side(), Rounded),
        UnaryOp::Acosh => x
            .lt(1.0)
            .select(x.constant(f64::NAN), log::log1p(x - 1.0 + ((x - 1.0) * (x + 1.0)).sqrt(), Rounded)),
        UnaryOp::Asinh => {
            let finite = size.min(1e100);
            log::log1p(size + finite * finite / (one + (finite * finite + 1.0).sqrt()), Rounded).copysign(x)
        }
        UnaryOp::Atanh => (log::log1p((size + size) / (one - size), Rounded) * 0.5).copysign(x),
        UnaryOp::Cbrt => exp::exp(log::log(size, Rounded) * (1.0 / 3.0), Rounded).copysign(x),
        UnaryOp::Cosh => {
            let grown = exp::exp(size, Rounded);
            (grown + one / grown) * 0.5
        }
        UnaryOp::Sinh => {
            let grown = exp::expm1(size.min(100.0), Rounded);
            ((grown + grown / (grown + 1.0)) * 0.5).copysign(x)
        }
        UnaryOp::Lgamma => gamma::lgamma(x, Rounded),
        UnaryOp::Digamma => gamma::digamma(x, Rounded),
        _ => trig::rough_tan(x),
    }
}

fn erf(x: Val) -> Val {
    let near = x.mul_add(polynomial(x * x, &coefficients::ERF_NEAR, Precision::Full), x);
    let rest = exp::exp(
        polynomial(x.abs().min(4.0) - 1.0, &coefficients::ERF_FAR, Precision::Full),
        Precision::Full,
    );
    x.abs().lt(1.0).select(near, (x.constant(1.0) - rest).copysign(x))
}

pub(crate) fn binary<'b>(op: BinaryOp, x: Val<'b>, y: Val<'b>) -> Option<Val<'b>> {
    Some(match op {
        BinaryOp::Atan2 => trig::atan2(x, y, Precision::Full),
        BinaryOp::Power => power::power(x, y),
        BinaryOp::Remainder => remainder(x, y),
        _ => return None,
    })
}

/// While the quotient is small, it is right or one too large, and one fused operation gives the rest exactly.
fn remainder<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    if !x.b.machine.has_fma() {
        return Val::library("fmod", &[x, y]);
    }
    let (size, divisor) = (x.abs(), y.abs());
    let quotient = (size / divisor).unary(Unary::Trunc);
    let rest = (-quotient).fma(divisor, size);
    let usual =
        quotient.lt(rounder(x) / 3.0) & divisor.lt(f64::INFINITY) & divisor.gt(by_width(x, 1e-30, 1e-290));
    rest.lt(0.0).select(rest + divisor, rest).copysign(x).or_library(!usual, "fmod", &[x, y])
}

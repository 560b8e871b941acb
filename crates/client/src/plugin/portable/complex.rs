//! Functions of complex numbers, on their parts in `f64`. The sign of a zero chooses the side of a branch cut.

use super::real::{self, ONE_SIDED, atan2, like, log1p, with_sign};
use phlox_hlo::{BinaryOp, UnaryOp, Value};
use phlox_shape::ElementType;
use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E};

/// Above this a square may overflow, and adding 1 changes nothing.
const HUGE: f64 = 1e150;

/// The real and the imaginary part.
type Parts<'b> = [Value<'b>; 2];
type Function = fn(Parts) -> Parts;

pub fn function(op: UnaryOp) -> Option<Function> {
    Some(match op {
        UnaryOp::Acos => acos,
        UnaryOp::Asin => asin,
        UnaryOp::Acosh => |z| {
            let [re, im] = acos(z);
            [im.abs(), with_sign(re, z[1])]
        },
        UnaryOp::Asinh => |[x, y]| {
            let [im, re] = asin([y, x]);
            [re, im]
        },
        UnaryOp::Atanh => atanh,
        UnaryOp::Cosh => |[x, y]| [times_cosh(y.cos(), x), times_sinh(y.sin(), x)],
        UnaryOp::Sinh => |[x, y]| [times_sinh(y.cos(), x), times_cosh(y.sin(), x)],
        UnaryOp::Cbrt => |[x, y]| polar(cbrt(length([x, y])), atan2(y, x) / 3),
        UnaryOp::Exp2 => |[x, y]| polar(real::exp2(x), y * LN_2),
        UnaryOp::Log2 => |[x, y]| [log_length([x, y]) * LOG2_E, atan2(y, x) * LOG2_E],
        _ => return None,
    })
}

pub fn apply(function: Function, z: Value<'_>) -> Value<'_> {
    let parts = [UnaryOp::Real, UnaryOp::Imag].map(|part| z.unary(part).convert(ElementType::F64));
    let [re, im] = function(parts).map(|part| part.convert(z.ty().real()));
    re.binary(BinaryOp::Complex, im)
}

fn is_huge([x, y]: Parts<'_>) -> Value<'_> {
    x.abs().gt(HUGE) | y.abs().gt(HUGE)
}

fn length([x, y]: Parts<'_>) -> Value<'_> {
    let is_infinite = x.abs().eq(f64::INFINITY) | y.abs().eq(f64::INFINITY);
    (!is_infinite).select(x.binary(BinaryOp::Complex, y).abs(), f64::INFINITY)
}

fn log_length([x, y]: Parts<'_>) -> Value<'_> {
    let (long, short) = (x.abs().max(y.abs()), x.abs().min(y.abs()));
    let near_one = log1p((long - 1) * (long + 1) + short * short) * 0.5;
    let far = is_huge([x, y]).select(length([x * 0.5, y * 0.5]).log() + LN_2, length([x, y]).log());
    (long.gt(0.5) & long.lt(2)).select(near_one, far)
}

/// XLA's own raises to a rounded third, so this adds a step of Newton's.
fn cbrt(x: Value<'_>) -> Value<'_> {
    let root = x.unary(UnaryOp::Cbrt);
    (x.gt(0) & x.lt(f64::INFINITY)).select(root + (x / (root * root) - root) / 3, root)
}

fn polar<'b>(radius: Value<'b>, angle: Value<'b>) -> Parts<'b> {
    [radius * angle.cos(), angle.eq(0).select(angle, radius * angle.sin())]
}

/// `factor * exp(|x|) / 2`, for a factor that may bring an overflowing power back into range.
fn times_half_exp<'b>(factor: Value<'b>, x: Value<'b>) -> Value<'b> {
    let root = (x.abs() * 0.5).exp();
    // The selection also keeps XLA from multiplying the two roots first.
    let step = |product: Value<'b>| factor.eq(0).select(factor, product * root);
    step(step(factor * 0.5))
}

fn times_cosh<'b>(factor: Value<'b>, x: Value<'b>) -> Value<'b> {
    x.abs().lt(ONE_SIDED).select(factor * real::cosh(x), times_half_exp(factor, x))
}

fn times_sinh<'b>(factor: Value<'b>, x: Value<'b>) -> Value<'b> {
    let near = (x.eq(0) & factor.ne(factor)).select(x, factor * real::sinh(x));
    x.abs().lt(ONE_SIDED).select(near, times_half_exp(x.lt(0).select(-factor, factor), x))
}

fn sqrt([x, y]: Parts<'_>) -> Parts<'_> {
    // A tiny number is scaled up, since its half might be flushed to zero.
    let is_tiny = length([x, y]).lt(1.0 / HUGE);
    let [a, b] = [x, y].map(|part| is_tiny.select(part * 2f64.powi(200), part));
    let long = ((a.abs() + length([a, b])) * 0.5).sqrt();
    let long = is_tiny.select(long * 2f64.powi(-100), long);
    let short = long.ne(0).select(y.abs() / (long * 2), 0);
    [x.ge(0).select(long, short), with_sign(x.ge(0).select(short, long), y)]
}

/// `sqrt(1 - z)` and `sqrt(1 + z)`.
fn roots([x, y]: Parts<'_>) -> [Parts<'_>; 2] {
    [sqrt([like(x, 1.0) - x, -y]), sqrt([x + 1, y])]
}

fn asin([x, y]: Parts<'_>) -> Parts<'_> {
    let ([[a, b], [c, d]], is_huge) = (roots([x, y]), is_huge([x, y]));
    let im = is_huge.select(log_length([x, y]) + LN_2, real::asinh(a * d - b * c));
    [atan2(x, is_huge.select(y.abs(), a * c - b * d)), with_sign(im, y)]
}

fn acos([x, y]: Parts<'_>) -> Parts<'_> {
    let [[minus, _], [plus, _]] = roots([x, y]);
    [is_huge([x, y]).select(atan2(y.abs(), x), atan2(minus, plus) * 2), -asin([x, y])[1]]
}

fn atanh([x, y]: Parts<'_>) -> Parts<'_> {
    let (a, is_huge, size) = (x.abs(), is_huge([x, y]), length([x, y]));
    let gap = like(x, 1.0) - a;
    let usual = log1p(a * 4 / (gap * gap + y * y)) * 0.25;
    let near = (gap.eq(0) & y.abs().lt(1.0 / HUGE)).select((y.abs().log() - LN_2) * -0.5, usual);
    // The selection also keeps XLA from squaring the size.
    let far = size.ne(f64::INFINITY).select(a / size, 0) / size;
    let angle = (!is_huge).select(atan2(y * 2, gap * (a + 1) - y * y) * 0.5, FRAC_PI_2);
    [with_sign(is_huge.select(far, near), x), with_sign(angle, y)]
}

//! Real floating-point ops on `F32` and `F64` values.

use crate::kir::{Binary, Kind, Unary, Val};
use crate::math;
use phlox_hlo::{BinaryOp, UnaryOp};

pub(super) fn unary(op: UnaryOp, x: Val) -> Option<Val> {
    Some(match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Negate => -x,
        UnaryOp::Real => x,
        UnaryOp::Imag => x.constant(0.0),
        UnaryOp::Ceil => x.unary(Unary::Ceil),
        UnaryOp::Floor => x.unary(Unary::Floor),
        UnaryOp::RoundEven => x.unary(Unary::RoundEven),
        UnaryOp::RoundAway => {
            let under_half =
                if x.kind() == Kind::F32 { 0.5f32.next_down().into() } else { 0.5f64.next_down() };
            (x + x.constant(under_half).copysign(x)).unary(Unary::Trunc)
        }
        UnaryOp::IsFinite => x.abs().lt(f64::INFINITY),
        UnaryOp::Sign => x.is_nan().select(x, x.eq(0.0).select(x.constant(0.0), 1.0).copysign(x)),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Rsqrt => x.constant(1.0) / x.sqrt(),
        _ => return math::unary(op, x),
    })
}

pub(super) fn binary<'b>(op: BinaryOp, x: Val<'b>, y: Val<'b>) -> Option<Val<'b>> {
    Some(match op {
        BinaryOp::Add => x + y,
        BinaryOp::Subtract => x - y,
        BinaryOp::Multiply => x * y,
        BinaryOp::Divide => x / y,
        BinaryOp::Maximum => extreme(true, x, y),
        BinaryOp::Minimum => extreme(false, x, y),
        _ => return math::binary(op, x, y),
    })
}

/// The maximum or minimum, which is NaN if either is, with -0 below +0.
fn extreme<'b>(greatest: bool, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    if x.b.machine.has_exact_extremes() {
        return x.binary(if greatest { Binary::Max } else { Binary::Min }, y);
    }
    let pick = |a: Val<'b>, b: Val<'b>| if greatest { a.max(b) } else { a.min(b) };
    let (x, y) = if x.as_const().is_some() { (y, x) } else { (x, y) };
    let value =
        |bits| if y.kind() == Kind::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
    match y.as_const().map(value) {
        Some(limit) if limit == 0.0 && limit.is_sign_positive() == greatest => {
            if greatest { x.le(y) } else { x.ge(y) }.select(y, x)
        }
        Some(limit) if !limit.is_nan() => pick(x, y),
        _ => {
            // The two orders differ only on a NaN, which survives the `or`, and on the signs of zeros.
            let (a, b) = (pick(x, y), pick(y, x));
            if greatest { (a | b) ^ ((a ^ b) & -0.0) } else { a | b }
        }
    }
}

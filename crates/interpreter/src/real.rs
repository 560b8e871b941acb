//! Functions of real numbers.

use crate::arrays::Bits;
use phlox_hlo::{BinaryOp, UnaryOp};
use phlox_shape::{ElementType, Scalar};

pub(crate) fn unary(op: UnaryOp, x: f64) -> Option<f64> {
    use UnaryOp::*;
    Some(match op {
        Abs => x.abs(),
        Acos => libm::acos(x),
        Acosh if x < 1.0 => f64::NAN,
        Acosh => libm::acosh(x),
        Asin => libm::asin(x),
        Asinh => libm::asinh(x),
        Atanh => libm::atanh(x),
        Cbrt => libm::cbrt(x),
        Ceil => x.ceil(),
        Cos => libm::cos(x),
        Cosh => libm::cosh(x),
        Digamma => phlox_shape::digamma(x),
        Erf => libm::erf(x),
        Exp => libm::exp(x),
        Exp2 => libm::exp2(x),
        Expm1 => libm::expm1(x),
        Floor => x.floor(),
        Lgamma => libm::lgamma(x),
        Log => libm::log(x),
        Log1p => libm::log1p(x),
        Log2 => libm::log2(x),
        Logistic if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
        Logistic => 1.0 / (1.0 + libm::exp(-x)),
        Negate => -x,
        RoundAway => x.round(),
        RoundEven => x.round_ties_even(),
        Rsqrt => 1.0 / x.sqrt(),
        Sign if x == 0.0 => x,
        Sign => x.signum(),
        Sin => libm::sin(x),
        Sinh => libm::sinh(x),
        Sqrt => x.sqrt(),
        Tan => libm::tan(x),
        Tanh => libm::tanh(x),
        _ => return None,
    })
}

pub(crate) fn binary(op: BinaryOp, a: f64, b: f64) -> Option<f64> {
    use BinaryOp::*;
    Some(match op {
        Add => a + b,
        Subtract => a - b,
        Multiply => a * b,
        Divide => a / b,
        Remainder => libm::fmod(a, b),
        Power => libm::pow(a, b),
        Atan2 => libm::atan2(a, b),
        Maximum | Minimum if a.is_nan() => a,
        Maximum | Minimum if b.is_nan() => b,
        Maximum => std::cmp::max_by(a, b, f64::total_cmp),
        Minimum => std::cmp::min_by(a, b, f64::total_cmp),
        _ => return None,
    })
}

/// Rounds to a format that has no denormals. Without fraction bits that format has no NaN either, and
/// infinity takes its place.
pub(crate) fn reduce_precision(
    ty: ElementType,
    bits: Bits,
    exponent_bits: u32,
    mantissa_bits: u32,
) -> Option<Bits> {
    let wide = ty.accumulator();
    if ty != wide {
        let reduced =
            reduce_precision(wide, Scalar::from_bits(ty, bits).to_bits(wide), exponent_bits, mantissa_bits);
        return Some(Scalar::from_bits(wide, reduced?).to_bits(ty));
    }
    let format = ty.float_format()?;
    let (sign, mut magnitude) = (bits as u64 & format.sign_mask(), bits as u64 & format.magnitude_mask());
    if magnitude > format.overflow() {
        return Some(if mantissa_bits > 0 { bits } else { format.overflow().into() });
    }
    if mantissa_bits < format.mantissa_bits {
        let dropped = format.mantissa_bits - mantissa_bits;
        let below_half = (1 << (dropped - 1)) - 1;
        magnitude = (magnitude + below_half + (magnitude >> dropped & 1)) >> dropped << dropped;
    }
    if exponent_bits < format.exponent_bits {
        let exponent = (magnitude >> format.mantissa_bits) as i32 - format.bias;
        let bias = (1 << (exponent_bits - 1)) - 1;
        if exponent > bias {
            magnitude = format.overflow();
        } else if exponent <= -bias {
            magnitude = 0;
        }
    }
    Some((sign | magnitude).into())
}

/// Rounds away from zero if `random`, a fraction of `width` bits, is below the fractional part of `x`.
pub(crate) fn stochastic_round(x: f64, random: u64, width: u32) -> Scalar {
    let threshold = libm::ldexp(x.abs().fract(), width as i32) as u64;
    Scalar::Float(if random < threshold { x.trunc() + x.signum() } else { x.trunc() })
}

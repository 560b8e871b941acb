//! Floats narrower than f32, to and from their bits.

use super::stored_kind;
use crate::kir::{Cast, Kind, Val};
use phlox_shape::{ElementType, FloatFormat, Specials};

/// The fraction width and the exponent bias of a native float.
fn layout(kind: Kind) -> (i64, i64) {
    if kind == Kind::F32 { (23, 127) } else { (52, 1023) }
}

fn narrow_format(ty: ElementType) -> Option<FloatFormat> {
    ty.float_format().filter(|_| ty.bits() < 32)
}

/// The value of a real float element, as `F32` if it is narrower.
pub(super) fn decode(ty: ElementType, x: Val) -> Val {
    let Some(format) = narrow_format(ty) else { return x };
    if ty == ElementType::F16 && x.b.machine.converts_halves() {
        return x.cast(Cast::FromHalf, Kind::F32);
    }
    let bits = x.to_unsigned(Kind::I32);
    if ty == ElementType::Bf16 {
        return (bits << 16).bitcast(Kind::F32);
    }
    let (fraction, bias) = (i64::from(format.mantissa_bits), i64::from(format.bias));
    let magnitude = bits & format.magnitude_mask() as i64;
    let aligned = magnitude << (23 - fraction);
    let normal = (aligned + ((127 - bias) << 23)).bitcast(Kind::F32);
    let finite = if format.specials == Specials::ExponentOnly {
        magnitude.eq(0).select(normal.constant(1 << 22), normal)
    } else {
        magnitude.lt(1 << fraction).select(magnitude.to(Kind::F32) * format.decode(1), normal)
    };
    let (special, nan) = (magnitude.gt(format.max_finite() as i64), finite.constant(f64::NAN));
    let value = match format.specials {
        Specials::Ieee => special.select((aligned | 0x7f80_0000).bitcast(Kind::F32), finite),
        Specials::NanAllOnes | Specials::ExponentOnly => special.select(nan, finite),
        Specials::NanNegativeZero => bits.eq(format.nan() as i64).select(nan, finite),
        Specials::Finite => finite,
    };
    value | ((bits & format.sign_mask() as i64) << i64::from(32 - ty.bits())).bitcast(Kind::F32)
}

/// Adds what makes dropping the low `dropped` bits round to nearest, ties to even.
fn round_bits(bits: Val, dropped: i64) -> Val {
    bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)
}

/// The element of a real float type that is nearest to an `F32` or `F64`.
pub(super) fn encode(ty: ElementType, x: Val) -> Val {
    let Some(format) = narrow_format(ty) else { return x.to(stored_kind(ty)) };
    if x.kind() == Kind::F32 && ty == ElementType::F16 && x.b.machine.converts_halves() {
        return x.cast(Cast::ToHalf, Kind::I16);
    }
    let bits = x.to_bits();
    if x.kind() == Kind::F32 && ty == ElementType::Bf16 {
        return (x.is_nan().select(bits | (1 << 22), round_bits(bits, 16)) >> 16).to(Kind::I16);
    }
    let (wide, wide_bias) = layout(x.kind());
    let (fraction, bias) = (i64::from(format.mantissa_bits), i64::from(format.bias));
    let (absolute, pattern) = (x.abs().to_bits(), |pattern: u64| bits.constant(pattern as i64));
    if format.specials == Specials::ExponentOnly {
        let exponent = ((absolute + (1 << (wide - 1))) >> wide) - (wide_bias - bias);
        let exponent =
            absolute.lt(3 << (wide - 2)).select(pattern(0), exponent.max(0).min(format.nan() as i64));
        return bits.le(0).select(pattern(format.nan()), exponent).to(Kind::I8);
    }
    let normal =
        (round_bits(absolute, wide - fraction) >> (wide - fraction)) - ((wide_bias - bias) << fraction);
    // Adding a number whose last place is the least denormal makes the hardware round to a multiple of that.
    let shifter = x.constant(format.decode(1) * 2f64.powi(wide as i32));
    let denormal = (x.abs() + shifter).to_bits() - shifter.to_bits();
    let magnitude = x.abs().lt(format.decode(1 << fraction)).select(denormal, normal);
    let magnitude = magnitude.gt(format.max_finite() as i64).select(pattern(format.overflow()), magnitude);
    let magnitude = x.is_nan().select(pattern(format.nan()), magnitude);
    let sign = (bits >> i64::from(x.kind().bits() - ty.bits())) & format.sign_mask() as i64;
    match format.specials {
        // Its denormals are those of `f32`, which compare equal to zero just when they are to be flushed.
        _ if ty == ElementType::Bf16 => {
            (magnitude.to(Kind::I32) << 16).bitcast(Kind::F32).eq(0.0).select(sign, magnitude | sign)
        }
        // Only a conversion from `f64` reads a denormal as zero.
        _ if !format.signed => {
            let negative = if x.kind() == Kind::F32 { bits.lt(0) & absolute.ne(0) } else { x.lt(0.0) };
            negative.select(pattern(format.nan()), magnitude)
        }
        Specials::NanNegativeZero => magnitude.eq(0).select(magnitude, magnitude | sign),
        Specials::Finite => magnitude ^ sign,
        _ => magnitude | sign,
    }
    .to(stored_kind(ty))
}

/// A signed integer that orders as the element does in IEEE 754's total order.
pub(super) fn total_order_key(format: FloatFormat, x: Val) -> Val {
    let bits = x.to_bits();
    if !format.signed {
        return bits.to_unsigned(Kind::I16);
    }
    let width = i64::from(bits.kind().bits());
    let top = bits << (width - 1 - i64::from(format.exponent_bits + format.mantissa_bits));
    let key = (bits & format.magnitude_mask() as i64) ^ top.sar(width - 1);
    if format.specials == Specials::NanNegativeZero {
        key.ne(-1).select(key.to(Kind::I16), i64::from(i16::MIN))
    } else {
        key
    }
}

/// Rounds to a format that has no denormals, and back.
pub(super) fn reduce_precision(
    ty: ElementType,
    x: Val,
    exponent_bits: u32,
    mantissa_bits: u32,
) -> Option<Val> {
    let format = ty.float_format()?;
    if ty.bits() < 32 {
        return Some(encode(
            ty,
            reduce_precision(ElementType::F32, decode(ty, x), exponent_bits, mantissa_bits)?,
        ));
    }
    let (original, fraction) = (x.to_bits(), i64::from(format.mantissa_bits));
    let (sign, infinity) = (original & format.sign_mask() as i64, format.overflow() as i64);
    let mut bits = original;
    if mantissa_bits < format.mantissa_bits {
        let dropped = fraction - i64::from(mantissa_bits);
        bits = round_bits(bits, dropped) & (-1 << dropped);
    }
    if exponent_bits < format.exponent_bits {
        let (exponent, bias, reach) =
            (bits & infinity, i64::from(format.bias), (1 << (exponent_bits.max(1) - 1)) - 1);
        bits = exponent.gt((bias + reach) << fraction).select(sign | infinity, bits);
        bits = exponent.le((bias - reach) << fraction).select(sign, bits);
    }
    let is_nan = (original & format.magnitude_mask() as i64).gt(infinity);
    // A format without a fraction has no NaN either.
    Some(
        is_nan
            .select(if mantissa_bits > 0 { original } else { bits.constant(infinity) }, bits)
            .bitcast(x.kind()),
    )
}

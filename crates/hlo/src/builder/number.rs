//! Which numbers a constant can hold.

use phlox_shape::{ElementType, Error, FloatFormat, Result, Scalar};

/// Accepts a number that `ty` holds exactly or, if that is a float type, after ordinary rounding.
pub(super) fn check(ty: ElementType, value: Scalar) -> Result<()> {
    let (parts, range) = (value.to_complex(), ty.integer_range().unwrap_or_default());
    let reason = match ty.real().float_format() {
        _ if parts.im != 0.0 && !ty.is_complex() => "which has no imaginary part".into(),
        Some(format) if rounds(format, parts.re) && (!ty.is_complex() || rounds(format, parts.im)) => {
            return Ok(());
        }
        Some(_) if parts.is_nan() => "which has no NaN".into(),
        Some(format) => {
            let most = format.decode(format.max_finite());
            let least = if format.signed { -most } else { format.decode(0) };
            format!("whose numbers are from {least:e} to {most:e}")
        }
        None if whole(value).is_some_and(|whole| (range.0..=range.1).contains(&whole)) => return Ok(()),
        None => format!("whose numbers are whole and from {} to {}", range.0, range.1),
    };
    let number = match value {
        Scalar::Int(value) => value.to_string(),
        Scalar::Complex(value) => format!("({:?}, {:?})", value.re, value.im),
        _ => format!("{:?}", parts.re),
    };
    Err(Error::invalid(format!("the number {number} does not fit {ty}, {reason}")))
}

fn whole(value: Scalar) -> Option<i128> {
    match value {
        Scalar::Int(value) => Some(value),
        _ => Some(value.to_f64()).filter(|x| x.fract() == 0.0).map(|x| x as i128),
    }
}

fn rounds(format: FloatFormat, x: f64) -> bool {
    let rounded = format.decode(format.encode(x));
    if !x.is_finite() {
        return rounded == x || (rounded.is_nan() && x.is_nan());
    }
    // Some formats saturate, which hides an overflow. Halving a number that large is exact, and shows it.
    let halved = format.decode(format.encode(x / 2.0));
    rounded.is_finite()
        && (x.abs() <= rounded.abs() || 2.0 * halved.abs() <= format.decode(format.max_finite()))
}

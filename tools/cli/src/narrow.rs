//! Converts an argument to its parameter's narrower type.

use anyhow::{Result, bail};
use phlox_shape::{Array, ElementType, Scalar};

/// Whether `--narrow` converts between these types.
pub fn applies(from: ElementType, to: ElementType) -> bool {
    let is_alike = from.is_integer() && (to.is_integer() || to.is_float())
        || from.is_float() && to.is_float()
        || from.is_complex() && to.is_complex();
    is_alike && to.bits() < from.bits()
}

/// Floats round to nearest, and integers must keep their values.
pub fn convert(array: &Array, to: ElementType) -> Result<Array> {
    let narrow = Array::from_fn(to, array.shape().dims(), |i| array.get(i).to_bits(to))?;
    for i in (0..array.shape().elements()).take_while(|_| array.shape().ty().is_integer()) {
        let Scalar::Int(value) = array.get(i) else { continue };
        let is_kept = match narrow.get(i) {
            Scalar::Float(number) => number.fract() == 0.0 && number as i128 == value,
            other => other == Scalar::Int(value),
        };
        if !is_kept {
            bail!("element {i} is {value}, which does not fit {to}");
        }
    }
    Ok(narrow)
}

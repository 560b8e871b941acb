//! How a quantised type's integers stand for floats.

use crate::tree::Type;
use phlox_shape::{ElementType, Result, ensure};
use std::rc::Rc;

/// The integer `q` stands for `(q - zero point) * scale`.
#[derive(PartialEq)]
pub struct Quantisation {
    pub storage: ElementType,
    /// The least and the greatest integer in use.
    pub range: (i64, i64),
    pub expressed: ElementType,
    /// The dimension whose slices each have a scale and a zero point. Without it there is one of each.
    pub axis: Option<usize>,
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
}

impl Quantisation {
    /// The range of an integer type of at most 32 bits.
    pub fn limits(storage: ElementType) -> Option<(i64, i64)> {
        let (least, most) =
            storage.integer_range().filter(|_| storage.is_integer() && storage.bits() <= 32)?;
        Some((least as i64, most as i64))
    }

    pub fn unsupported() -> Type {
        Type::Unsupported(
            "quantisation other than to integers of 2 to 32 bits, per tensor or per axis".into(),
        )
    }

    /// The element type, once it has been checked.
    pub fn into_type(self) -> Result<Type> {
        let Some((least, most)) = Self::limits(self.storage) else { return Ok(Self::unsupported()) };
        let ((low, high), storage) = (self.range, self.storage);
        ensure!(least <= low && low < high && high <= most, "{low}:{high} is not a range of {storage}");
        ensure!(self.expressed.is_float(), "a quantised type stands for floats, not {}", self.expressed);
        ensure!(self.scales.len() == self.zero_points.len(), "each scale must have a zero point");
        for (&scale, zero) in self.scales.iter().zip(&self.zero_points) {
            ensure!(scale.is_finite() && scale > 0.0, "the scale {scale} is not positive and finite");
            ensure!((least..=most).contains(zero), "the zero point {zero} is not a value of {storage}");
        }
        Ok(Type::Quantised(Rc::new(Type::Element(storage)), Rc::new(self)))
    }

    /// Checks that a tensor has a slice for each scale. A negative size is a symbolic one.
    pub fn check_dims(&self, dims: &[i64]) -> Result<()> {
        let (Some(axis), count) = (self.axis, self.scales.len()) else { return Ok(()) };
        let fits = dims.get(axis).is_some_and(|&size| size < 0 || size == count as i64);
        ensure!(fits, "a tensor with {count} scales along dimension {axis} must have that size there");
        Ok(())
    }

    pub fn is_symmetric(&self) -> bool {
        self.zero_points.iter().all(|&zero| zero == 0)
    }
}

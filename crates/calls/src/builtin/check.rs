//! The calls with which StableHLO's test programs check their own results. A difference fails the run.

use super::Loaded;
use crate::{Call, Site};
use phlox_shape::{Array, ElementType, Scalar, ensure};
use std::sync::Arc;

/// The distance that StableHLO's interpreter allows between floats, unless a check names another.
pub(super) const TOLERANCE: f64 = 1e-4;

fn agree(a: Scalar, b: Scalar, tolerance: f64) -> bool {
    let close = |a: f64, b: f64| a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance;
    match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => close(a, b),
        (Scalar::Complex(a), Scalar::Complex(b)) => close(a.re, b.re) && close(a.im, b.im),
        _ => a == b,
    }
}

/// A call's `backend_config` may be its own tolerance. Its result, if it has one, is `true`.
pub(super) fn load(site: &Site, tolerance: f64) -> Loaded {
    let fits = matches!(site.operands(), [a, b] if a == b)
        && site.results().iter().all(|result| result.ty() == ElementType::Pred);
    ensure!(fits, "expected two arrays of one shape, and no result other than a pred");
    let own = str::from_utf8(site.backend_config()).ok().and_then(|text| text.parse().ok());
    let (shape, tolerance) = (site.operands()[0].clone(), own.unwrap_or(tolerance));
    Ok(Arc::new(move |call: &mut Call| {
        let array = |i| Array::from_bytes(shape.ty(), shape.dims(), call.operand_bytes(i)?.to_vec());
        let (a, b) = (array(0)?, array(1)?);
        for i in 0..shape.elements() {
            let (a, b) = (a.get(i), b.get(i));
            ensure!(agree(a, b, tolerance), "the check fails at element {i}: {a:?} and {b:?} differ");
        }
        (0..call.site().results().len()).try_for_each(|i| call.result_bytes(i).map(|bytes| bytes.fill(1)))
    }))
}

//! The gamma function's logarithm and that one's derivative, computed in `f64`.
//!
//! Both have zeros between their poles, so below 0 their errors are small beside 1, not beside the result.

use super::Loaded;
use super::batch::{cast, for_ranges};
use super::signature::updated;
use crate::{Call, Site};
use phlox_shape::{ElementType, Scalar, ensure};
use std::sync::Arc;

const ELEMENT_NS: f64 = 20.0;

pub(super) fn load(site: &Site, function: fn(f64) -> f64) -> Loaded {
    let fits = matches!(site.operands(), [x] if x.ty().is_float()) && site.operands() == site.results();
    ensure!(fits, "expected one array of floats, and a result like it");
    let (ty, count) = (site.operands()[0].ty(), site.operands()[0].elements());
    Ok(Arc::new(move |call: &mut Call| {
        for_ranges(call.context().parallel, (count, ELEMENT_NS), [updated(call, 0)?], &|_, [bytes], _| {
            match ty {
                ElementType::F32 => {
                    cast::<f32>(bytes).iter_mut().for_each(|x| *x = function((*x).into()) as f32)
                }
                ElementType::F64 => cast::<f64>(bytes).iter_mut().for_each(|x| *x = function(*x)),
                _ => bytes.chunks_exact_mut(ty.bytes()).for_each(|x| {
                    let bits = x.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
                    let result = Scalar::Float(function(Scalar::from_bits(ty, bits).to_f64()));
                    x.copy_from_slice(&result.to_bits(ty).to_le_bytes()[..ty.bytes()]);
                }),
            }
        });
        Ok(())
    }))
}

//! Ops on quantised tensors. In HLO such a tensor is its stored integers, and only the types here say what they mean.

use super::scope::{Results, Site};
use super::{quantised_products, table};
use crate::quantisation::Quantisation;
use crate::tree::{Symbolic, Type};
use phlox_hlo::{UnaryOp, Value};
use phlox_shape::{Array, ElementType, Error, Result, Scalar, Shape, ensure};
use std::rc::Rc;

/// The ops that pass tensors on as they are, or leave the arithmetic to their regions.
const PASSING: &[&str] = &[
    "all_gather",
    "all_reduce",
    "all_to_all",
    "bitcast_convert",
    "case",
    "collective_broadcast",
    "collective_permute",
    "composite",
    "custom_call",
    "get_dimension_size",
    "get_tuple_element",
    "if",
    "infeed",
    "map",
    "optimization_barrier",
    "outfeed",
    "recv",
    "reduce",
    "reduce_scatter",
    "reduce_window",
    "scatter",
    "select_and_scatter",
    "send",
    "sort",
    "tuple",
    "while",
];

/// The ops that keep each slice of a per-axis tensor with its scale.
const RESHAPING: &[&str] =
    &["broadcast", "broadcast_in_dim", "dynamic_broadcast_in_dim", "dynamic_reshape", "reshape", "transpose"];

/// The other ops that only move elements.
const MOVING: &[&str] = &[
    "concatenate",
    "dynamic_gather",
    "dynamic_pad",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather",
    "pad",
    "real_dynamic_slice",
    "reverse",
    "select",
    "slice",
];

impl<'a> Site<'a, '_> {
    pub fn quantisation(&self, operand: usize) -> Option<&'a Quantisation> {
        self.scope.importer.program.types[*self.operation.operands.get(operand)?].quantisation()
    }

    pub fn is_quantised(&self) -> bool {
        (0..self.operands.len()).any(|i| self.quantisation(i).is_some())
            || self.declared.iter().any(|ty| ty.quantisation().is_some())
    }
}

/// One of `values` for each element of `x`: the only one, or that of its place along `axis`.
pub(super) fn spread<'b>(
    x: Value<'b>,
    axis: Option<usize>,
    values: impl IntoIterator<Item = Scalar>,
) -> Result<Value<'b>> {
    let (b, ty, values) = (x.builder(), x.ty(), Vec::from_iter(values));
    let list = b.constant(Array::from_fn(ty, [values.len()], |i| values[i].to_bits(ty))?);
    Ok(axis.map_or_else(|| list.reshape(&[]).splat(&x.dims()), |axis| list.broadcast(&x.dims(), &[axis])))
}

fn scales<'b>(x: Value<'b>, q: &Quantisation) -> Result<Value<'b>> {
    spread(x, q.axis, q.scales.iter().copied().map(Scalar::Float))
}

fn zero_points<'b>(x: Value<'b>, q: &Quantisation) -> Result<Value<'b>> {
    spread(x, q.axis, q.zero_points.iter().map(|&zero| Scalar::Int(zero.into())))
}

pub(super) fn dequantise<'b>(mut x: Value<'b>, q: &Quantisation) -> Result<Value<'b>> {
    if !q.is_symmetric() {
        x = x.convert(if q.storage.bits() < 32 { ElementType::S32 } else { ElementType::S64 });
        x = x - zero_points(x, q)?;
    }
    x = x.convert(q.expressed);
    Ok(x * scales(x, q)?)
}

pub(super) fn quantise<'b>(x: Value<'b>, q: &Quantisation) -> Result<Value<'b>> {
    ensure!(x.ty().is_float(), "only floats can be quantised, not {}", x.shape());
    let (shifted, (low, high)) = (x / scales(x, q)? + zero_points(x, q)?, q.range);
    let stored = shifted.clamp(low, high).unary(UnaryOp::RoundEven).convert(q.storage);
    // The float may have rounded the range outwards, and a conversion stops only at the type's own limits.
    Ok(if Quantisation::limits(q.storage) == Some(q.range) { stored } else { stored.clamp(low, high) })
}

/// The same numbers under another quantisation, where none stands for floats.
pub(super) fn requantise<'b>(
    x: Value<'b>,
    from: Option<&Quantisation>,
    to: Option<&Quantisation>,
) -> Result<Value<'b>> {
    if from == to {
        return Ok(x);
    }
    let x = from.map_or(Ok(x), |from| dequantise(x, from))?;
    to.map_or(Ok(x), |to| quantise(x, to))
}

/// Whether the op's stored integers mean in its result what they did in its operands.
fn keeps_meaning(site: &Site, name: &str) -> bool {
    let Some(to) = site.declared.first().and_then(Type::quantisation) else { return false };
    let same = |from: &Quantisation| {
        (from.storage, from.range, &from.scales, &from.zero_points)
            == (to.storage, to.range, &to.scales, &to.zero_points)
    };
    let mut sources = (0..site.operands.len()).filter_map(|i| site.quantisation(i)).peekable();
    (RESHAPING.contains(&name) || MOVING.contains(&name) && to.axis.is_none())
        && sources.peek().is_some()
        && sources.all(same)
}

pub(super) fn import<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let (dialect, name) = site.operation.name.split_once('.').unwrap_or_default();
    let to = site.declared.first().and_then(Type::quantisation);
    match name {
        _ if !dialect.ends_with("hlo") || PASSING.contains(&name) || keeps_meaning(site, name) => {
            return table::unquantised(site);
        }
        "uniform_quantize" | "uniform_dequantize" => {
            if to.is_some() != (name == "uniform_quantize") {
                return Err(Error::invalid("the result has the wrong kind of type"));
            }
            return Ok(vec![requantise(site.exactly::<1>()?[0], site.quantisation(0), to)?]);
        }
        "dot" | "dot_general" | "convolution" | "dynamic_conv" => {
            if let Some(product) = quantised_products::import(site, name)? {
                return Ok(vec![product]);
            }
        }
        _ => {}
    }
    // The specification defines the rest by way of floats.
    let mut floats = site.clone();
    for (i, operand) in floats.operands.iter_mut().enumerate() {
        *operand = requantise(*operand, site.quantisation(i), None)?;
    }
    for ty in floats.declared.to_mut() {
        if let Some(q) = ty.quantisation() {
            *ty = with_element(ty, q.expressed)?;
        }
    }
    let results = table::unquantised(&floats)?.into_iter().zip(site.declared.iter());
    results.map(|(x, ty)| requantise(x, None, ty.quantisation())).collect()
}

/// A tensor of the same dimensions that is not quantised.
fn with_element(tensor: &Type, ty: ElementType) -> Result<Type> {
    Ok(match tensor.symbolic() {
        Some(symbolic) => Type::Symbolic(Rc::new(Symbolic { ty, dims: symbolic.dims.clone() })),
        None => Type::Value(Shape::array(ty, tensor.shape()?.as_array()?.dims())),
    })
}

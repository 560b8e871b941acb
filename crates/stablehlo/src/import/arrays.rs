//! Operations on arrays whose attributes differ from HLO's.

use super::quantised::requantise;
use super::scope::{Results, Site};
use crate::attribute::Attribute;
use crate::tree::Type;
use phlox_hlo::{
    Convolution, Dot, Gather, ImageDims, IndexingDims, KernelDims, Op, OperandPrecision, PadDim, Precision,
    Scatter, SliceDim, UnaryOp, Value, WindowDim,
};
use phlox_shape::{Error, Result, ensure};

/// A complex number becomes real by losing its imaginary part, even on the way to a boolean.
pub(super) fn convert<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let ([x], ty) = (site.exactly()?, site.result_type()?);
    Ok(vec![if x.ty().is_complex() && !ty.is_complex() { x.unary(UnaryOp::Real) } else { x }.convert(ty)])
}

pub(super) fn broadcast<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let ([x], added) = (site.exactly()?, site.get::<Vec<usize>>("broadcast_sizes")?);
    let dims = Vec::from_iter(added.len()..added.len() + x.rank());
    Ok(vec![x.broadcast(&[added, x.dims()].concat(), &dims)])
}

/// A broadcast that may also stretch dimensions of size 1, which HLO's does not.
pub(super) fn stretch<'b>(x: Value<'b>, sizes: &[usize], dims: &[usize]) -> Result<Value<'b>> {
    ensure!(dims.len() == x.rank(), "expected {} broadcast dimensions, found {}", x.rank(), dims.len());
    let stretched = |size, dim| size == 1 && sizes.get(dim).is_some_and(|&size| size != 1);
    let kept = x.dims().into_iter().zip(dims.iter().copied()).filter(|&(size, dim)| !stretched(size, dim));
    let (from, dims): (Vec<_>, Vec<_>) = kept.unzip();
    Ok(x.reshape(&from).broadcast(sizes, &dims))
}

pub(super) fn broadcast_in_dim<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let x = site.operands.first().ok_or_else(|| Error::invalid("the operand is missing"))?;
    Ok(vec![stretch(*x, site.result_array()?.dims(), &site.get::<Vec<usize>>("broadcast_dimensions")?)?])
}

fn zipped<A, B, C, T>(a: Vec<A>, b: Vec<B>, c: Vec<C>, join: impl Fn(A, B, C) -> T) -> Result<Vec<T>> {
    ensure!(a.len() == b.len() && b.len() == c.len(), "the lists for each dimension differ in length");
    Ok(a.into_iter().zip(b).zip(c).map(|((a, b), c)| join(a, b, c)).collect())
}

pub(super) fn slice<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let dim = |start, limit, stride| SliceDim { start, limit, stride };
    if let [x, starts, _, _] = site.operands[..] {
        if site.known::<Vec<i64>>(1).is_err() {
            return slice_at(site, x, starts);
        }
        return site.emit_on(Op::Slice(zipped(site.known(1)?, site.known(2)?, site.known(3)?, dim)?), &[x]);
    }
    site.emit(Op::Slice(zipped(
        site.get("start_indices")?,
        site.get("limit_indices")?,
        site.get("strides")?,
        dim,
    )?))
}

/// A `real_dynamic_slice` whose place is computed at run time, though its sizes are not.
fn slice_at<'b>(site: &Site<'_, 'b>, x: Value<'b>, starts: Value<'b>) -> Results<'b> {
    let ids = &site.operation.operands;
    let sizes: Vec<usize> = match site.scope.importer.sums.get(&ids[2]) {
        Some(&&[start, sizes] | &&[sizes, start]) if start == ids[1] => site.known_value(sizes)?,
        _ => site.result_array()?.dims().to_vec(),
    };
    if site.known::<Vec<i64>>(3)?.iter().any(|&stride| stride != 1) {
        return Err(Error::unimplemented("a slice with strides must start at a known place"));
    }
    let starts = Vec::from_iter((0..x.rank()).map(|d| starts.slice_dim(0, d..d + 1).reshape(&[])));
    Ok(vec![x.dynamic_slice(&starts, &sizes)])
}

pub(super) fn pad<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let dim = |low, high, interior| PadDim { low, high, interior };
    if let [x, value, _, _, _] = site.operands[..] {
        return site
            .emit_on(Op::Pad(zipped(site.known(2)?, site.known(3)?, site.known(4)?, dim)?), &[x, value]);
    }
    let (low, high) = (site.get("edge_padding_low")?, site.get("edge_padding_high")?);
    site.emit(Op::Pad(zipped(low, high, site.get("interior_padding")?, dim)?))
}

fn indexing(site: &Site, names: [&str; 5]) -> Result<IndexingDims> {
    let [window, collapsed, index_map, operand_batching, indices_batching] =
        names.map(|name| site.or_default(name));
    Ok(IndexingDims {
        window: window?,
        collapsed: collapsed?,
        index_map: index_map?,
        operand_batching: operand_batching?,
        indices_batching: indices_batching?,
        index_vector: site.or_default("index_vector_dim")?,
    })
}

pub(super) fn gather<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "start_index_map",
        "operand_batching_dims",
        "start_indices_batching_dims",
    ];
    let (operands, slice_sizes) = match &site.operands[..] {
        [_, _, _] => (&site.operands[..2], site.known(2)?),
        operands => (operands, site.get("slice_sizes")?),
    };
    let mut gather = Gather::new(indexing(site, names)?, slice_sizes);
    gather.sorted = site.or_default("indices_are_sorted")?;
    site.emit_on(Op::Gather(Box::new(gather)), operands)
}

/// A window of `sizes`. `dilations` names the attributes for the operand and for the window.
pub(super) fn window(
    site: &Site,
    sizes: &[usize],
    dilations: [&str; 2],
    padding: Vec<i64>,
) -> Result<Vec<WindowDim>> {
    let rank = sizes.len();
    let list = |name: &str, default| {
        let list: Vec<usize> = site.or_default(name)?;
        ensure!(list.is_empty() || list.len() == rank, "`{name}` must have {rank} entries");
        Ok(if list.is_empty() { vec![default; rank] } else { list })
    };
    ensure!(padding.is_empty() || padding.len() == 2 * rank, "`padding` must have {rank} pairs");
    let (strides, reversed) = (list("window_strides", 1)?, list("window_reversal", 0)?);
    let (base, taps) = (list(dilations[0], 1)?, list(dilations[1], 1)?);
    let edge = |i: usize| padding.get(i).copied().unwrap_or(0);
    let dim = |d: usize| WindowDim {
        size: sizes[d],
        stride: strides[d],
        low: edge(2 * d),
        high: edge(2 * d + 1),
        window_dilation: taps[d],
        base_dilation: base[d],
        reversed: reversed[d] != 0,
    };
    Ok((0..rank).map(dim).collect())
}

/// The operations that combine elements with a region, which may work in wider types than theirs.
pub(super) fn combining<'b>(site: &Site<'_, 'b>, name: &str) -> Results<'b> {
    let mut operands = site.operands.clone();
    let (half, region) = (operands.len() / 2, usize::from(name == "select_and_scatter"));
    for (i, argument) in site.region(region)?.arguments.clone().take(half).enumerate() {
        let ty = site.scope.shape(argument)?.as_array()?.ty();
        let partner = operands.len() - half + i;
        for at in [i + region, partner] {
            let to = site.scope.importer.program.types[argument].quantisation();
            operands[at] = requantise(operands[at], site.quantisation(at), to)?.convert(ty);
        }
    }
    let reducer = site.computation(region)?;
    let window = || {
        let sizes: Vec<usize> = site.or_default("window_dimensions")?;
        window(site, &sizes, ["base_dilations", "window_dilations"], site.or_default("padding")?)
    };
    let op = match name {
        "reduce" => Op::Reduce { dims: site.get("dimensions")?, reducer },
        "reduce_window" => Op::ReduceWindow { window: window()?, reducer },
        "select_and_scatter" => {
            Op::SelectAndScatter { window: window()?, select: site.computation(0)?, scatter: reducer }
        }
        _ => {
            let names = [
                "update_window_dims",
                "inserted_window_dims",
                "scatter_dims_to_operand_dims",
                "input_batching_dims",
                "scatter_indices_batching_dims",
            ];
            let mut scatter = Scatter::new(indexing(site, names)?, reducer);
            (scatter.sorted, scatter.unique) =
                (site.or_default("indices_are_sorted")?, site.or_default("unique_indices")?);
            Op::Scatter(Box::new(scatter))
        }
    };
    site.emit_on(op, &operands)
}

/// The name that HLO gives the dot's algorithm, if it has one.
fn algorithm(site: &Site) -> Result<Option<String>> {
    let Some(lhs) = site.attributes.optional("lhs_precision_type")? else { return Ok(None) };
    let name = |ty: &Type| match ty {
        Type::Tf32 => Ok("tf32"),
        _ => ty.element().map(|ty| if ty.is_float() && ty.bits() == 8 { "any_f8" } else { ty.name() }),
    };
    let (rhs, sum) = (site.get("rhs_precision_type")?, site.get("accumulation_type")?);
    let suffix = match site.get::<usize>("num_primitive_operations")? {
        _ if site.or_default("allow_imprecise_accumulation")? => "_fast_accum".to_owned(),
        1 => String::new(),
        passes => format!("_x{passes}"),
    };
    Ok(Some(format!("dot_{}_{}_{}{suffix}", name(lhs)?, name(rhs)?, name(sum)?)))
}

fn precision(site: &Site) -> Result<Precision> {
    let operand = |attribute: &Attribute| {
        let name: &str = attribute.to()?;
        OperandPrecision::from_name(&name.to_lowercase())
            .ok_or_else(|| Error::invalid(format!("{name} is not a precision")))
    };
    let given: &[Attribute] = site.or_default("precision_config")?;
    let mut operands = given.iter().map(operand).collect::<Result<Vec<_>>>()?;
    if operands.iter().all(|&precision| precision == OperandPrecision::Default) {
        operands.clear();
    }
    let mut precision = Precision::default();
    (precision.operands, precision.algorithm) = (operands, algorithm(site)?);
    Ok(precision)
}

pub(super) fn dot_dimensions(site: &Site) -> Result<Dot> {
    let sides = |kind| {
        Ok::<_, Error>((site.or_default(&format!("lhs_{kind}"))?, site.or_default(&format!("rhs_{kind}"))?))
    };
    let mut dot = Dot::default();
    (dot.lhs_batch, dot.rhs_batch) = sides("batching_dimensions")?;
    (dot.lhs_contracting, dot.rhs_contracting) = sides("contracting_dimensions")?;
    dot.precision = precision(site)?;
    Ok(dot)
}

pub(super) fn plain_dot(site: &Site) -> Result<Dot> {
    let [lhs, _] = site.exactly()?;
    let mut dot = Dot::new(vec![lhs.rank().saturating_sub(1)], vec![0]);
    dot.precision = precision(site)?;
    Ok(dot)
}

pub(super) fn dot<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    site.emit(Op::Dot(Box::new(plain_dot(site)?)))
}

pub(super) fn convolution<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    site.emit_on(Op::Convolution(Box::new(convolution_dimensions(site)?)), &site.operands[..2])
}

pub(super) fn convolution_dimensions(site: &Site) -> Result<Convolution> {
    let (operands, padding) = match site.operands[..] {
        [input, kernel, _] => ([input, kernel], site.known(2)?),
        _ => (site.exactly()?, site.or_default("padding")?),
    };
    let image = |array: &str| {
        Ok::<_, Error>(ImageDims {
            batch: site.get(&format!("{array}_batch_dimension"))?,
            feature: site.get(&format!("{array}_feature_dimension"))?,
            spatial: site.get(&format!("{array}_spatial_dimensions"))?,
        })
    };
    let kernel = KernelDims {
        input_feature: site.get("kernel_input_feature_dimension")?,
        output_feature: site.get("kernel_output_feature_dimension")?,
        spatial: site.get("kernel_spatial_dimensions")?,
    };
    let kernel_sizes = operands[1].dims();
    let size = |&d: &usize| {
        kernel_sizes.get(d).copied().ok_or_else(|| Error::invalid(format!("the kernel has no dimension {d}")))
    };
    let sizes = kernel.spatial.iter().map(size).collect::<Result<Vec<_>>>()?;
    let window = window(site, &sizes, ["lhs_dilation", "rhs_dilation"], padding)?;
    let mut convolution = Convolution::new(window, image("input")?, kernel, image("output")?);
    convolution.feature_groups = site.get("feature_group_count")?;
    convolution.batch_groups = site.get("batch_group_count")?;
    convolution.precision = precision(site)?;
    Ok(convolution)
}

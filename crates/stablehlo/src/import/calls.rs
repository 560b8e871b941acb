//! Calls, composites and custom calls.

use super::scope::{Results, Site, pack_shapes};
use super::{arrays, body, chlo, collective, refine, table};
use crate::attribute::{Attribute, Dictionary};
use crate::print;
use crate::tree::{Operation, Type};
use phlox_hlo::{ComputationId, CustomCall, Op, OperandAlias, Value};
use phlox_shape::{Error, Layout, Result, Shape, ensure};

const TYPED_FFI: i32 = 4;

/// The name of the CHLO op that a composite stands for, if HLO has that op.
fn own_op(attributes: Dictionary<'_>) -> Option<&str> {
    attributes.get::<&str>("name").ok()?.strip_prefix("chlo.").filter(|name| chlo::is_hlo_op(name))
}

/// The functions that an operation needs.
pub fn callees(operation: &Operation) -> impl Iterator<Item = &str> {
    let attributes = operation.attributes();
    let (one, many) = match &*operation.name {
        "func.call" => (attributes.get("callee").ok(), None),
        "stablehlo.composite" if own_op(attributes).is_none() => (attributes.get("decomposition").ok(), None),
        "stablehlo.custom_call" => (None, attributes.get::<&[Attribute]>("called_computations").ok()),
        _ => (None, None),
    };
    many.into_iter().flatten().filter_map(|name| name.to().ok()).chain(one)
}

/// A function on the arguments that it declares.
fn function(site: &Site, name: &str) -> Result<ComputationId> {
    let importer = site.scope.importer;
    let shapes = body(importer.function(name)?)?.arguments.clone().map(|id| site.scope.shape(id).cloned());
    Ok(importer.callee(name, shapes.collect::<Result<_>>()?, Vec::new())?.0)
}

pub(super) fn call<'b>(site: &Site<'_, 'b>, name: &str) -> Results<'b> {
    let (importer, shapes) = (site.scope.importer, site.operands.iter().map(|x| x.shape().without_layout()));
    let (body, known) =
        importer.callee(name, shapes.collect(), importer.all_known(&site.operation.operands))?;
    importer.learn(site.operation.results.clone(), known);
    site.emit(Op::Call { body, composite: false })
}

/// The same operation as a CHLO op, whose attributes are in the dictionary `attributes`.
fn as_chlo<'b>(site: &Site<'_, 'b>, name: &str, attributes: &str) -> Results<'b> {
    chlo::import(&Site { attributes: site.or_default(attributes)?, ..site.clone() }, name)
}

pub(super) fn composite<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    match own_op(site.attributes) {
        Some(name) => as_chlo(site, name, "composite_attributes"),
        None => call(site, site.get("decomposition")?),
    }
}

/// Whether these are the attributes of a custom call that is only there to carry a sharding.
pub(super) fn carries_sharding(attributes: Dictionary) -> bool {
    matches!(
        attributes.get("call_target_name"),
        Ok("Sharding" | "SPMDFullToShardShape" | "SPMDShardToFullShape")
    )
}

pub(super) fn custom_call<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    // The last operands may be the shapes of the results.
    let shapes: Vec<usize> = site.or_default("indices_of_shape_operands")?;
    let count = site.operands.len().saturating_sub(shapes.len());
    ensure!(shapes.iter().copied().eq(count..site.operands.len()), "the shapes must be the last operands");
    let site = &site.sized_by(&shapes)?.first(count);
    match site.get("call_target_name")? {
        "shape_assertion" => refine::assertion(site).map(|()| Vec::new()),
        "stablehlo.dynamic_top_k" => {
            let op = Op::TopK { k: last_size(site)?, largest: true };
            site.emit_on(op, &site.exactly::<2>()?[..1])
        }
        "stablehlo.dynamic_rng_bit_generator" => {
            site.sized_by(&[1])?.emit_on(table::bit_generator(site)?, &site.exactly::<2>()?[..1])
        }
        "stablehlo.dynamic_reduce_window" => dynamic_reduce_window(site),
        "stablehlo.dynamic_approx_top_k" => approximate_top_k(site, Some(last_size(site)?)),
        // There is one memory, and the compiler chooses the layouts within a program.
        "annotate_device_placement"
        | "LayoutConstraint"
        | "MoveToDevice"
        | "MoveToHost"
        | "Pin"
        | "Unpin" => Ok(site.operands.clone()),
        target if carries_sharding(site.attributes) => site.carrier(target),
        "ragged_all_to_all" => collective::ragged_all_to_all(site),
        "AllocateBuffer" | "CreateBuffer" => Ok(site.unpack(site.b.zeros(&site.result()?))),
        "dce_sink" => Ok(Vec::new()),
        "mhlo.topk" => as_chlo(site, "top_k", "mhlo.attributes"),
        "mhlo.erf" => as_chlo(site, "erf", "mhlo.attributes"),
        "mhlo.tan" => as_chlo(site, "tan", "mhlo.attributes"),
        "ApproxTopK" => approximate_top_k(site, None),
        target => foreign(site, target),
    }
}

fn called(site: &Site) -> Result<Vec<ComputationId>> {
    site.or_default::<&[Attribute]>("called_computations")?
        .iter()
        .map(|name| function(site, name.to()?))
        .collect()
}

fn last_size(site: &Site) -> Result<usize> {
    Attribute::integer(site.known_scalar(site.operands.len().saturating_sub(1))?).to()
}

/// The last five operands are what `reduce_window` has as attributes.
fn dynamic_reduce_window<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let [reducer] = called(site)?[..] else { return Err(Error::invalid("expected one reducer")) };
    let first = site.operands.len().saturating_sub(5);
    let list = |(name, i): (&str, usize)| Ok((name.into(), Attribute::integers(site.known::<Vec<i64>>(i)?)));
    let names = ["window_strides", "base_dilations", "window_dilations"];
    let lists = names.into_iter().zip(first + 1..).map(list).collect::<Result<Vec<_>>>()?;
    let (sizes, padding) = (site.known::<Vec<usize>>(first)?, site.known(first + 4)?);
    let with_lists = Site { attributes: Dictionary(&lists), ..site.clone() };
    let window = arrays::window(&with_lists, &sizes, [names[1], names[2]], padding)?;
    site.emit_on(Op::ReduceWindow { window, reducer }, &site.operands[..first])
}

/// An op of the dialect with which StableHLO's tests check themselves, as a built-in custom call.
pub(super) fn check<'b>(site: &Site<'_, 'b>, name: &str) -> Results<'b> {
    let (mut operands, base) = (site.operands.clone(), name.trim_end_matches("_const"));
    if !matches!(base, "expect_eq" | "expect_almost_eq") {
        return Err(table::unsupported());
    }
    operands.extend(site.attributes.optional("value")?.map(|value| site.scope.constant(value)));
    let (mut call, tolerance) =
        (CustomCall::new(format!("check.{base}")), site.attributes.optional::<f64>("tolerance")?);
    call.backend_config = tolerance.map(|tolerance| tolerance.to_string().into_bytes()).unwrap_or_default();
    call.has_side_effect = true;
    site.emit_on(Op::CustomCall(Box::new(call)), &operands)
}

/// An exact answer is a valid approximation: sort, and keep as many as the result holds.
fn approximate_top_k<'b>(site: &Site<'_, 'b>, k: Option<usize>) -> Results<'b> {
    let dim: usize = site.get::<Dictionary>("mhlo.backend_config")?.get("reduction_dim")?;
    let [comparator] = called(site)?[..] else { return Err(Error::invalid("expected one comparator")) };
    let sorted =
        site.b.op(Op::Sort { dim, stable: true, comparator }, &site.operands[..site.operands.len() / 2]);
    let first = |(sorted, ty): (Value<'b>, &Type)| {
        let count = match (ty.shape(), k) {
            (Err(_), Some(k)) => k,
            (shape, _) => shape?.as_array()?.dims().get(dim).copied().unwrap_or(0),
        };
        Ok(sorted.slice_dim(dim, 0..count))
    };
    sorted.elements().into_iter().zip(site.declared.iter()).map(first).collect()
}

/// The shapes in the layouts that the attribute `name` lists, if it lists any.
fn laid_out(site: &Site, name: &str, shapes: &[Shape]) -> Result<Option<Vec<Shape>>> {
    let mut layouts: &[Attribute] = site.or_default(name)?;
    if name == "operand_layouts" && layouts.len() == site.operation.operands.len() {
        // Those of the operands that were shapes go with them.
        layouts = &layouts[..shapes.len()];
    }
    if layouts.is_empty() {
        return Ok(None);
    }
    ensure!(layouts.len() == shapes.len(), "`{name}` must have {} entries", shapes.len());
    let one = |(shape, layout): (&Shape, &Attribute)| {
        let Shape::Array(array) = shape else { return Ok(shape.clone()) };
        let array = array.clone().with_layout(Layout::new(layout.to::<Vec<usize>>()?));
        array.validate().map(|()| array.into())
    };
    shapes.iter().zip(layouts).map(one).collect::<Result<_>>().map(Some)
}

fn foreign<'b>(site: &Site<'_, 'b>, target: &str) -> Results<'b> {
    let mut call = CustomCall::default();
    call.target = target.to_owned();
    call.has_side_effect = site.or_default("has_side_effect")? || target.starts_with("check.");
    call.called = called(site)?;
    // JAX keeps a typed call's settings under another name, and leaves the version at its default.
    let config: Option<&Attribute> =
        site.attributes.optional("mhlo.backend_config")?.or(site.attributes.optional("backend_config")?);
    (call.backend_config, call.api_version) = match config {
        Some(Attribute::Dictionary(entries)) => {
            (print::dictionary(Dictionary(entries))?.into_bytes(), TYPED_FFI)
        }
        _ => {
            let version: i64 = site.attributes.optional("api_version")?.unwrap_or(1);
            ensure!((0..=TYPED_FFI.into()).contains(&version), "{version} is not an API version");
            (site.or_default::<&[u8]>("backend_config")?.to_vec(), version as i32)
        }
    };
    for alias in site.or_default::<&[Attribute]>("output_operand_aliases")? {
        let alias: Dictionary = alias.to()?;
        call.aliases.push(OperandAlias {
            output: alias.or_default("output_tuple_indices")?,
            operand: alias.or_default("operand_index")?,
            operand_path: alias.or_default("operand_tuple_indices")?,
        });
    }
    let operands: Vec<_> = site.operands.iter().map(|x| x.shape().without_layout()).collect();
    call.operand_layouts = laid_out(site, "operand_layouts", &operands)?;
    let result = match site.result()? {
        Shape::Tuple(shapes) => {
            laid_out(site, "result_layouts", &shapes)?.map_or(Shape::Tuple(shapes), Shape::tuple)
        }
        shape => laid_out(site, "result_layouts", std::slice::from_ref(&shape))?.map_or(shape, pack_shapes),
    };
    Ok(site.unpack(site.b.op_with_shape(Op::CustomCall(Box::new(call)), &site.operands, result)))
}

//! Calls, composites and custom calls.

use super::scope::{Results, Site, pack_shapes};
use super::{chlo, collective};
use crate::attribute::{Attribute, Dictionary};
use crate::print;
use crate::tree::Operation;
use phlox_hlo::{ComputationId, CustomCall, Op, OperandAlias, Value};
use phlox_shape::{Error, Layout, Result, Shape, ensure};

const TYPED_FFI: i32 = 4;

/// The name of the CHLO op that a composite stands for, if HLO has that op.
fn own_op(attributes: Dictionary<'_>) -> Option<&str> {
    attributes.get::<&str>("name").ok()?.strip_prefix("chlo.").filter(|name| chlo::is_hlo_op(name))
}

/// The functions that an operation needs.
pub(super) fn callees(operation: &Operation) -> impl Iterator<Item = &str> {
    let attributes = operation.attributes();
    let (one, many) = match &*operation.name {
        "func.call" => (attributes.get("callee").ok(), None),
        "stablehlo.composite" if own_op(attributes).is_none() => (attributes.get("decomposition").ok(), None),
        "stablehlo.custom_call" => (None, attributes.get::<&[Attribute]>("called_computations").ok()),
        _ => (None, None),
    };
    many.into_iter().flatten().filter_map(|name| name.to().ok()).chain(one)
}

fn function(site: &Site, name: &str) -> Result<ComputationId> {
    let id = site.scope.importer.functions.get(name).copied();
    id.ok_or_else(|| Error::invalid(format!("there is no function @{name}")))
}

pub(super) fn call<'b>(site: &Site<'_, 'b>, name: &str) -> Results<'b> {
    site.emit(Op::Call { body: function(site, name)?, composite: false })
}

/// The same operation as a CHLO op, whose attributes are in the dictionary `attributes`.
fn as_chlo<'b>(site: &Site<'_, 'b>, name: &str, attributes: &str) -> Results<'b> {
    chlo::import(
        &Site { attributes: site.or_default(attributes)?, operands: site.operands.clone(), ..*site },
        name,
    )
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
    match site.get("call_target_name")? {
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
        "ApproxTopK" => approximate_top_k(site),
        target => foreign(site, target),
    }
}

fn called(site: &Site) -> Result<Vec<ComputationId>> {
    site.or_default::<&[Attribute]>("called_computations")?
        .iter()
        .map(|name| function(site, name.to()?))
        .collect()
}

/// An exact answer is a valid approximation: sort, and keep as many as the result holds.
fn approximate_top_k<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let dim: usize = site.get::<Dictionary>("mhlo.backend_config")?.get("reduction_dim")?;
    let [comparator] = called(site)?[..] else { return Err(Error::invalid("expected one comparator")) };
    let sorted =
        site.b.op(Op::Sort { dim, stable: true, comparator }, &site.operands[..site.operands.len() / 2]);
    let first = |(sorted, shape): (Value<'b>, Shape)| {
        let count = shape.as_array()?.dims().get(dim).copied().unwrap_or(0);
        Ok(sorted.slice_dim(dim, 0..count))
    };
    sorted.elements().into_iter().zip(site.result_shapes()?).map(first).collect()
}

/// The shapes in the layouts that the attribute `name` lists, if it lists any.
fn laid_out(site: &Site, name: &str, shapes: &[Shape]) -> Result<Option<Vec<Shape>>> {
    let layouts: &[Attribute] = site.or_default(name)?;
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
    call.has_side_effect = site.or_default("has_side_effect")?;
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

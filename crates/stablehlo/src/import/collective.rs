//! Collectives.

use super::scope::{Results, Site};
use crate::attribute::{Attribute, Dictionary};
use phlox_hlo::{Collective, CollectiveKind as Kind, Op, Value};
use phlox_shape::{DeviceGroups, Error, Result, ensure};

/// Reads a matrix whose short rows end in -1, or axes of a mesh.
fn groups(site: &Site, groups: Option<&Attribute>) -> Result<DeviceGroups> {
    match groups {
        None => Ok(DeviceGroups::default()),
        Some(Attribute::Tensor(matrix)) => {
            let (ids, width) =
                (matrix.integers()?, matrix.shape.dims().last().map_or(1, |&width| width.max(1)));
            let members = |row: &[i64]| Attribute::integers(row.iter().copied().filter(|&id| id != -1)).to();
            ids.chunks(width).map(members).collect::<Result<Vec<Vec<usize>>>>().map(Into::into)
        }
        Some(axes) => {
            let axes: Dictionary = axes.to()?;
            let mut mesh = site.scope.importer.mesh(axes.get("mesh")?)?;
            mesh.bare.dims = vec![mesh.axes(axes.get("axes")?)?];
            mesh.bare.groups()
        }
    }
}

fn op(site: &Site, kind: Kind, attributes: Dictionary) -> Result<Op> {
    let name = if kind == Kind::Permute { "source_target_pairs" } else { "replica_groups" };
    let mut op =
        Collective::new(kind, groups(site, attributes.optional(name)?).map_err(|error| error.at(name))?);
    op.channel = attributes.or_default::<i64>("channel_id")?.max(0);
    op.global_ids = attributes.or_default("use_global_device_ids")?;
    Ok(Op::Collective(Box::new(op)))
}

pub(super) fn collective<'b>(site: &Site<'_, 'b>, name: &str) -> Results<'b> {
    if site.or_default("has_dynamic_root")? {
        return Err(Error::unimplemented("a root that is chosen at run time is not supported"));
    }
    let shapes = site.result_types()?;
    ensure!(shapes.len() == site.operands.len(), "it must have a result for each operand");
    // A reducer may be of a wider type than the operands.
    let widened = site.operands.iter().zip(&shapes).map(|(x, shape)| Ok(x.convert(shape.as_array()?.ty())));
    let operands = widened.collect::<Result<Vec<_>>>()?;
    let kind = match name {
        "all_gather" => Kind::AllGather { dim: site.get("all_gather_dim")? },
        "all_reduce" => Kind::AllReduce { reducer: site.computation(0)? },
        "reduce_scatter" => {
            Kind::ReduceScatter { dim: site.get("scatter_dimension")?, reducer: site.computation(0)? }
        }
        "all_to_all" => return operands.into_iter().map(|x| all_to_all(site, x)).collect(),
        "collective_broadcast" => Kind::Broadcast,
        "collective_permute" => Kind::Permute,
        _ if site.scope.importer.is_single_device() => return Ok(operands),
        _ => return Err(Error::unimplemented("this collective is not supported on several devices")),
    };
    let op = op(site, kind, site.attributes)?;
    // Symbolic sizes follow from the groups.
    if site.result().is_ok() {
        site.emit_on(op, &operands)
    } else {
        Ok(site.unpack(site.b.op(op, &operands)))
    }
}

/// HLO's form leaves the parts along the dimension that it cut.
fn all_to_all<'b>(site: &Site<'_, 'b>, x: Value<'b>) -> Result<Value<'b>> {
    let [cut, joined, count] =
        ["split_dimension", "concat_dimension", "split_count"].map(|name| site.get::<usize>(name));
    let (cut, joined, count, mut dims) = (cut?, joined?, count?, x.dims());
    let fits =
        count > 0 && joined < dims.len() && dims.get(cut).is_some_and(|size| size.is_multiple_of(count));
    ensure!(fits, "{} cannot be cut in {count} along dimension {cut}, and joined along {joined}", x.shape());
    let traded = site.b.op(op(site, Kind::AllToAll { dim: Some(cut) }, site.attributes)?, &[x]);
    dims[cut] /= count;
    let mut order: Vec<_> = (0..=dims.len()).filter(|&d| d != cut).collect();
    order.insert(joined, cut);
    let parts = traded.reshape(&[&dims[..cut], &[count], &dims[cut..]].concat()).transpose(&order);
    dims[joined] = dims[joined].saturating_mul(count);
    Ok(parts.reshape(&dims))
}

/// This one is a custom call.
pub(super) fn ragged_all_to_all<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let settings =
        site.attributes.optional("mhlo.backend_config")?.map_or_else(|| site.get("backend_config"), Ok)?;
    site.emit(op(site, Kind::RaggedAllToAll, settings)?)
}

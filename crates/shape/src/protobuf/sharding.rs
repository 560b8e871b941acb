//! Shardings and device assignments as messages.

use super::{signed, size, sizes};
use crate::{
    DeviceAssignment, DeviceList, Error, MeshAxis, MeshSharding, Result, Sharding, Subgroup, Tiling, ensure,
};
use phlox_proto::{
    AxisRefProto, DeviceAssignmentProto, MeshAxesReplicaGroupListProto, MeshProto, NamedShardingProto,
    OpSharding, device_assignment_proto::ComputationDevice, op_sharding::Type,
};

const SUBGROUPS: [(Subgroup, Type); 3] = [
    (Subgroup::Replicated, Type::Replicated),
    (Subgroup::Manual, Type::Manual),
    (Subgroup::Unreduced, Type::Unreduced),
];

fn axes(protos: &[AxisRefProto]) -> Result<Vec<MeshAxis>> {
    let axis = |proto: &AxisRefProto| {
        let factor =
            proto.sub_axis_info.map(|part| sizes("a factor of an axis", &[part.pre_size, part.size]));
        let factor = factor.transpose()?.map(|sizes| (sizes[0], sizes[1]));
        Ok(MeshAxis { index: size("a mesh axis", proto.mesh_axis_index)?, factor })
    };
    protos.iter().map(axis).collect()
}

fn named(proto: &NamedShardingProto) -> Result<Sharding> {
    if proto.reduction_op != 0 {
        return Err(Error::unimplemented("an unreduced axis must hold partial sums"));
    }
    let Some(mesh) = &proto.mesh else { return Ok(Sharding::Replicated) };
    let sharding = MeshSharding {
        dims: proto.dim_shardings.iter().map(|dim| axes(&dim.axes)).collect::<Result<_>>()?,
        manual: axes(&proto.manual_axes)?,
        unreduced: axes(&proto.unreduced_axes)?,
        ..bare_mesh(mesh)?
    };
    sharding.to_sharding()
}

fn bare_mesh(mesh: &MeshProto) -> Result<MeshSharding> {
    let devices = match &mesh.iota_transform {
        Some(iota) if mesh.device_ids.is_empty() => DeviceList::iota(
            &sizes("a grid's dimension", &iota.reshape_dims)?,
            &sizes("a grid's dimension", &iota.transpose_perm)?,
        )?,
        _ => sizes("a device", &mesh.device_ids)?.into(),
    };
    let axes = mesh.axes.iter().map(|axis| size("a mesh axis's size", axis.size)).collect::<Result<_>>()?;
    Ok(MeshSharding { axes, devices, ..MeshSharding::default() })
}

/// The sharding of one dimension along the groups' axes.
impl TryFrom<&MeshAxesReplicaGroupListProto> for MeshSharding {
    type Error = Error;

    fn try_from(proto: &MeshAxesReplicaGroupListProto) -> Result<Self> {
        let mesh = proto.mesh.as_ref().ok_or_else(|| Error::invalid("the groups have no mesh"))?;
        Ok(Self { dims: vec![axes(&proto.axes)?], ..bare_mesh(mesh)? })
    }
}

fn tiled(proto: &OpSharding) -> Result<Sharding> {
    let devices = match &proto.iota_reshape_dims[..] {
        [] => sizes("a device", &proto.tile_assignment_devices)?.into(),
        dims => DeviceList::iota(
            &sizes("a grid's dimension", dims)?,
            &sizes("a grid's dimension", &proto.iota_transpose_perm)?,
        )?,
    };
    let subgroup = |&code: &i32| {
        let found = SUBGROUPS.iter().find(|&&(_, known)| known as i32 == code);
        found.map(|&(kind, _)| kind).ok_or_else(|| Error::invalid(format!("unknown kind of subgroup {code}")))
    };
    let mut subgroups = proto.last_tile_dims.iter().map(subgroup).collect::<Result<Vec<_>>>()?;
    if proto.replicate_on_last_tile_dim && subgroups.is_empty() {
        subgroups.push(Subgroup::Replicated);
    }
    let dims = sizes("a grid's dimension", &proto.tile_assignment_dimensions)?;
    Tiling { dims, devices, subgroups }.into_sharding()
}

fn leaf(proto: &OpSharding) -> Result<Sharding> {
    if let Some(sharding) = &proto.named_sharding {
        return named(sharding);
    }
    match (Type::try_from(proto.r#type), &proto.tile_assignment_devices[..]) {
        (Ok(Type::Replicated), _) => Ok(Sharding::Replicated),
        (Ok(Type::Manual), _) => Ok(Sharding::Manual),
        (Ok(Type::Unreduced), _) => Ok(Sharding::Unreduced),
        (Ok(Type::Unknown), _) => Ok(Sharding::Unknown),
        (Ok(Type::Maximal), &[device]) => size("a device", device).map(Sharding::Maximal),
        (Ok(Type::Maximal), _) => Err(Error::invalid("a maximal sharding needs exactly one device")),
        (Ok(Type::Other), _) => tiled(proto),
        (Ok(Type::Tuple), _) => Err(Error::invalid("tuple shardings cannot nest")),
        _ => Err(Error::unimplemented(format!("unknown kind of sharding {}", proto.r#type))),
    }
}

impl TryFrom<&OpSharding> for Sharding {
    type Error = Error;

    fn try_from(proto: &OpSharding) -> Result<Self> {
        if proto.r#type == Type::Tuple as i32 {
            return proto.tuple_shardings.iter().map(leaf).collect::<Result<_>>().map(Self::Tuple);
        }
        leaf(proto)
    }
}

impl From<&Sharding> for OpSharding {
    fn from(sharding: &Sharding) -> Self {
        let of = |kind: Type| Self { r#type: kind.into(), ..Self::default() };
        match sharding {
            Sharding::Replicated => of(Type::Replicated),
            Sharding::Manual => of(Type::Manual),
            Sharding::Unreduced => of(Type::Unreduced),
            Sharding::Unknown => of(Type::Unknown),
            Sharding::Maximal(device) => Self {
                tile_assignment_dimensions: vec![1],
                tile_assignment_devices: signed(&[*device]),
                ..of(Type::Maximal)
            },
            Sharding::Tuple(leaves) => {
                Self { tuple_shardings: leaves.iter().map(Self::from).collect(), ..of(Type::Tuple) }
            }
            Sharding::Tiled(Tiling { dims, devices, subgroups }) => {
                let replicated = subgroups[..] == [Subgroup::Replicated];
                let code =
                    |kind| SUBGROUPS.iter().find(|(known, _)| known == kind).map(|&(_, code)| code.into());
                let (reshape, order) = devices.briefly().unwrap_or_default();
                let listed = devices.iter().take_while(|_| reshape.is_empty());
                Self {
                    tile_assignment_dimensions: signed(dims),
                    tile_assignment_devices: listed.map(|device| device as i64).collect(),
                    iota_reshape_dims: signed(&reshape),
                    iota_transpose_perm: order.into_iter().map(|d| d as i32).collect(),
                    replicate_on_last_tile_dim: replicated,
                    last_tile_dims: subgroups.iter().filter(|_| !replicated).filter_map(code).collect(),
                    ..of(Type::Other)
                }
            }
        }
    }
}

impl TryFrom<&DeviceAssignmentProto> for DeviceAssignment {
    type Error = Error;

    fn try_from(proto: &DeviceAssignmentProto) -> Result<Self> {
        let replicas = size("the replica count", proto.replica_count)?;
        let partitions = size("the partition count", proto.computation_count)?;
        let columns = &proto.computation_devices;
        ensure!(
            !columns.is_empty()
                && columns.len() == partitions
                && columns.iter().all(|column| column.replica_device_ids.len() == replicas),
            "a device assignment does not list devices for its {replicas} replicas of {partitions} partitions"
        );
        let rows = (0..replicas).flat_map(|r| columns.iter().map(move |column| column.replica_device_ids[r]));
        Self::new(replicas, partitions, rows.map(|id| size("a device", id)).collect::<Result<_>>()?)
    }
}

impl From<&DeviceAssignment> for DeviceAssignmentProto {
    fn from(assignment: &DeviceAssignment) -> Self {
        let partitions = assignment.partitions();
        let column = |partition| {
            let devices = assignment.devices().iter().skip(partition).step_by(partitions);
            ComputationDevice { replica_device_ids: devices.map(|&id| id as i64).collect() }
        };
        Self {
            replica_count: assignment.replicas() as i32,
            computation_count: partitions as i32,
            computation_devices: (0..partitions).map(column).collect(),
        }
    }
}

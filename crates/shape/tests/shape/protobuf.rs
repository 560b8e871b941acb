use crate::sample;
use phlox_proto::{DeviceAssignmentProto, LiteralProto, OpSharding, op_sharding::Type};
use phlox_shape::{
    ArrayShape, DeviceAssignment, ElementType, Layout, Literal, Shape, Sharding, Subgroup, Tiling,
};

#[test]
fn literals_of_every_type_round_trip() {
    let arrays = ElementType::ALL.iter().map(|&ty| sample(ty, &[2, 3]).into());
    let literal =
        Literal::Tuple(vec![Literal::Tuple(arrays.collect()), Literal::Token, Literal::Tuple(vec![])]);
    assert_eq!(Literal::from_protobuf(&literal.to_protobuf()).as_ref(), Ok(&literal));
    assert_eq!(Shape::from_protobuf(&literal.shape().to_protobuf()), Ok(literal.shape()));
}

#[test]
fn elements_follow_the_layout() {
    let literal = Literal::from_slice([2, 3, 2], &(0..12).collect::<Vec<i32>>()).unwrap();
    let model = ArrayShape::new(ElementType::S32, [2, 3, 2]).with_layout(Layout::new([1, 0, 2]));
    let proto = literal.to_message_like(&model.into());
    assert_eq!(proto.s32s, [0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11]);
    assert_eq!(Literal::try_from(&proto), Ok(literal));
}

#[test]
fn a_dynamic_literal_is_cut_to_its_sizes() {
    let shape = Shape::from(ArrayShape::new(ElementType::S32, [2, 3]).with_dynamic_dim(1, true));
    let (shape, s32s) = (Some((&shape).into()), (0..6).collect());
    let mut proto = LiteralProto { shape, s32s, dynamic_sizes: vec![2, 2], ..Default::default() };
    assert_eq!(Literal::try_from(&proto), Literal::from_slice([2, 2], &[0, 1, 3, 4]));
    proto.dynamic_sizes[1] = 4;
    assert!(Literal::try_from(&proto).unwrap_err().message().contains("do not fit"));
    proto.s32s.pop();
    assert!(Literal::try_from(&proto).unwrap_err().message().contains("needs 6 elements, but holds 5"));
}

#[test]
fn shardings_round_trip_and_expand_counted_devices() {
    let tiled = |subgroups| Sharding::Tiled(Tiling::new(vec![2, 2], vec![0, 2, 1, 3], subgroups));
    let mut leaves = vec![Sharding::Replicated, Sharding::Maximal(3), Sharding::Manual, Sharding::Unknown];
    leaves.extend([vec![], vec![Subgroup::Replicated], vec![Subgroup::Manual]].map(tiled));
    let sharding = Sharding::Tuple(leaves);
    assert_eq!(Sharding::from_protobuf(&sharding.to_protobuf()), Ok(sharding));
    let counted = OpSharding {
        r#type: Type::Other.into(),
        tile_assignment_dimensions: vec![2, 2],
        iota_reshape_dims: vec![2, 2],
        iota_transpose_perm: vec![1, 0],
        ..Default::default()
    };
    assert_eq!(Sharding::try_from(&counted), Ok(tiled(vec![])));
}

#[test]
fn the_default_placement_counts_through_replicas_first() {
    let assignment = DeviceAssignment::default_placement(2, 3).unwrap();
    assert_eq!(assignment.devices(), [0, 2, 4, 1, 3, 5]);
    assert_eq!(
        (assignment.device(1, 2), assignment.device(0, 3), assignment.place(4)),
        (Some(5), None, Some((0, 2)))
    );
    assert_eq!(DeviceAssignmentProto::from(&assignment).computation_devices[1].replica_device_ids, [2, 3]);
    assert_eq!(DeviceAssignment::from_protobuf(&assignment.to_protobuf()), Ok(assignment));
    assert!(
        DeviceAssignment::new(1, 2, vec![1, 1]).is_err() && DeviceAssignment::from_protobuf(&[]).is_err()
    );
}

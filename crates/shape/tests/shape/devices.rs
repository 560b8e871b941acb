//! Device lists, against plain vectors.

use phlox_shape::{DeviceGroups, DeviceList, MeshAxis, MeshSharding, Sharding};
use std::hash::{BuildHasher, RandomState};

const PERMUTATIONS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

fn transposed(dims: [usize; 3], [a, b, c]: [usize; 3]) -> Vec<usize> {
    let strides = [dims[1] * dims[2], dims[2], 1];
    let along = |d: usize| (0..dims[d]).map(move |i| i * strides[d]);
    along(a).flat_map(|i| along(b).flat_map(move |j| along(c).map(move |k| i + j + k))).collect()
}

fn grids() -> impl Iterator<Item = ([usize; 3], [usize; 3])> {
    let dims = (0..6 * 6 * 6).map(|i| [1 + i / 36, 1 + i / 6 % 6, 1 + i % 6]);
    dims.flat_map(|dims| PERMUTATIONS.map(|permutation| (dims, permutation)))
}

#[test]
fn a_list_is_the_same_however_it_was_made() {
    let hasher = RandomState::new();
    for (dims, permutation) in grids() {
        let (mut plain, list) =
            (transposed(dims, permutation), DeviceList::iota(&dims, &permutation).unwrap());
        assert_eq!(Vec::from_iter(list.iter()), plain);
        let listed = DeviceList::from(plain.clone());
        assert_eq!((&listed, hasher.hash_one(&listed)), (&list, hasher.hash_one(&list)));
        assert_eq!(listed.briefly().is_some(), plain.len() > 64);
        if let Some((dims, permutation)) = listed.briefly() {
            assert_eq!(DeviceList::iota(&dims, &permutation).unwrap(), list);
        }
        *plain.last_mut().unwrap() = usize::MAX;
        let other = DeviceList::from(plain.clone());
        assert_eq!(Vec::from_iter(other.iter()), plain);
        assert_ne!(other, list);
    }
}

#[test]
fn a_mesh_reorders_its_own_devices() {
    for (dims, permutation) in grids().filter(|(dims, _)| dims.iter().product::<usize>() > 1) {
        let counted = transposed([dims[2], dims[0], dims[1]], [2, 0, 1]);
        for own in [counted.iter().rev().copied().collect(), counted] {
            let mut mesh = MeshSharding::default();
            (mesh.axes, mesh.devices) = (dims.to_vec(), own.clone().into());
            mesh.dims = permutation.map(|index| vec![MeshAxis { index, factor: None }]).to_vec();
            let Sharding::Tiled(tiling) = mesh.to_sharding().unwrap() else {
                panic!("{mesh:?} is not tiled")
            };
            let expected = Vec::from_iter(transposed(dims, permutation).into_iter().map(|place| own[place]));
            assert_eq!(Vec::from_iter(tiling.devices.iter()), expected);
            assert_eq!(tiling.devices, expected.into());
        }
    }
}

#[test]
fn groups_keep_their_sizes() {
    for plain in [vec![], vec![vec![]], vec![vec![0, 2], vec![1, 3]], vec![vec![5], vec![0, 0], vec![1, 2]]] {
        let groups = DeviceGroups::from(plain.clone());
        assert_eq!((groups.len(), Vec::from_iter(groups.iter())), (plain.len(), plain));
    }
    let even = DeviceGroups::even(DeviceList::iota(&[2, 2], &[1, 0]).unwrap(), 2, 2).unwrap();
    assert_eq!((even.to_string(), even), ("{{0,2},{1,3}}".into(), vec![vec![0, 2], vec![1, 3]].into()));
}

//! Shardings that are described by a mesh of named axes.

use crate::{DeviceGroups, DeviceList, Result, Sharding, Subgroup, Tiling, devices::device_count, ensure};

/// An axis of a mesh, or a factor of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MeshAxis {
    /// The axis's number in the mesh.
    pub index: usize,
    /// For a factor: the product of the more major factors, and its own size.
    pub factor: Option<(usize, usize)>,
}

/// A sharding in terms of a mesh. Axes that it does not mention are replicated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MeshSharding {
    /// The size of each axis.
    pub axes: Vec<usize>,
    /// The device at each place of the mesh, in row-major order; empty if they count up from 0.
    pub devices: DeviceList,
    /// For each dimension of the array, the axes that split it, most major first.
    pub dims: Vec<Vec<MeshAxis>>,
    /// The axes that the program handles by itself.
    pub manual: Vec<MeshAxis>,
    /// The axes that hold partial sums.
    pub unreduced: Vec<MeshAxis>,
}

impl MeshSharding {
    /// The groups of devices that differ only along the axes that split the array, each in the order of its tiles.
    pub fn groups(&self) -> Result<DeviceGroups> {
        let count = device_count(&self.axes)?;
        let Sharding::Tiled(Tiling { dims, devices, .. }) = self.to_sharding()? else {
            return DeviceGroups::even(DeviceList::iota(&[count], &[0])?, count, 1);
        };
        let size = dims[..self.dims.len()].iter().product();
        DeviceGroups::even(devices.transposed(&[size, count / size], &[1, 0])?, count / size, size)
    }

    /// The same sharding as a grid of devices.
    pub fn to_sharding(&self) -> Result<Sharding> {
        let count = device_count(&self.axes)?;
        let listed = self.devices.len();
        ensure!(listed == 0 || listed == count, "a mesh of {count} devices lists {listed}");
        if let ([], Some(device)) = (&self.axes[..], self.devices.get(0)) {
            return Ok(Sharding::Maximal(device));
        }
        // An axis is a span of the running product of the mesh's sizes. Its ends cut the mesh into atoms.
        let mut starts = vec![1];
        self.axes.iter().for_each(|size| starts.push(starts[starts.len() - 1] * size));
        let span = |axis: &MeshAxis| {
            ensure!(axis.index < self.axes.len(), "the mesh has no axis {}", axis.index);
            let whole = self.axes[axis.index];
            let (major, size) = axis.factor.unwrap_or((1, whole));
            ensure!(
                whole.is_multiple_of(major.saturating_mul(size)),
                "({major}){size} does not divide {whole}"
            );
            Ok((starts[axis.index] * major, starts[axis.index] * major * size))
        };
        let groups = self.dims.iter().chain([&self.manual, &self.unreduced]);
        let groups: Vec<Vec<_>> =
            groups.map(|axes| axes.iter().map(span).collect()).collect::<Result<_>>()?;
        let mut cuts: Vec<_> = groups.iter().flatten().flat_map(|&(a, b)| [a, b]).chain([1, count]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        ensure!(cuts.windows(2).all(|pair| pair[1] % pair[0] == 0), "the factors of a mesh axis disagree");
        let atoms: Vec<_> = cuts.windows(2).map(|pair| pair[1] / pair[0]).collect();

        let (mut order, mut dims) = (Vec::new(), Vec::new());
        for spans in &groups {
            for &(from, to) in spans {
                for atom in (0..atoms.len()).filter(|&atom| (from..to).contains(&cuts[atom])) {
                    ensure!(!order.contains(&atom), "a sharding uses a mesh axis twice");
                    order.push(atom);
                }
            }
            dims.push(spans.iter().map(|(from, to)| to / from).product());
        }
        let rest: Vec<_> = (0..atoms.len()).filter(|atom| !order.contains(atom)).collect();
        dims.push(rest.iter().map(|&atom| atoms[atom]).product());
        order.extend(rest);

        let kinds = [Subgroup::Manual, Subgroup::Unreduced, Subgroup::Replicated];
        let (subgroups, sizes): (Vec<_>, Vec<usize>) =
            kinds.into_iter().zip(dims.split_off(self.dims.len())).filter(|&(_, size)| size > 1).unzip();
        dims.extend(sizes);
        if count == 1 {
            return Ok(if self.manual.is_empty() { Sharding::Replicated } else { Sharding::Manual });
        }
        let devices = if listed == 0 {
            DeviceList::iota(&atoms, &order)
        } else {
            self.devices.transposed(&atoms, &order)
        }?;
        Tiling { dims, devices, subgroups }.into_sharding()
    }
}

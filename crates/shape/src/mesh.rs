//! Shardings that are described by a mesh of named axes, or by a transposed count.

use crate::{Error, Result, Sharding, Subgroup, Tiling, ensure};

/// The most devices that a compact description may expand to.
const MAX_DEVICES: usize = 1 << 17;

pub(crate) fn device_count(dims: &[usize]) -> Result<usize> {
    let count = dims.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    ensure!((1..=MAX_DEVICES).contains(&count), "a grid of {dims:?} needs 1 to {MAX_DEVICES} devices");
    Ok(count)
}

impl Tiling {
    /// The devices that result from counting through an array of `dims` and transposing it.
    pub fn iota(dims: &[usize], permutation: &[usize]) -> Result<Vec<usize>> {
        device_count(dims)?;
        let mut sorted = permutation.to_vec();
        sorted.sort_unstable();
        ensure!(sorted.into_iter().eq(0..dims.len()), "{permutation:?} does not permute {dims:?}");
        let mut devices = vec![0];
        for &d in permutation.iter().filter(|&&d| dims[d] > 1) {
            let stride: usize = dims[d + 1..].iter().product();
            devices =
                devices.iter().flat_map(|first| (0..dims[d]).map(move |i| first + i * stride)).collect();
        }
        Ok(devices)
    }

    /// The sharding with this grid, which must hold each of its devices once. A grid that splits nothing
    /// and has one kind of subgroup becomes the plain sharding of that kind.
    pub fn into_sharding(self) -> Result<Sharding> {
        let Self { dims, devices, subgroups } = &self;
        let count = device_count(dims)?;
        ensure!(count == devices.len(), "a grid of {dims:?} needs {count} devices, not {}", devices.len());
        ensure!(
            subgroups.len() <= dims.len(),
            "a grid of {dims:?} cannot have {} subgroups",
            subgroups.len()
        );
        let mut sorted = devices.clone();
        sorted.sort_unstable();
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::invalid(format!("device {} appears twice in a sharding", pair[0])));
        }
        let whole = subgroups.iter().rev().zip(dims.iter().rev()).find(|&(_, &size)| size == count);
        Ok(match whole {
            Some((Subgroup::Replicated, _)) => Sharding::Replicated,
            Some((Subgroup::Manual, _)) => Sharding::Manual,
            Some((Subgroup::Unreduced, _)) => Sharding::Unreduced,
            None => Sharding::Tiled(self),
        })
    }
}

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
    pub devices: Vec<usize>,
    /// For each dimension of the array, the axes that split it, most major first.
    pub dims: Vec<Vec<MeshAxis>>,
    /// The axes that the program handles by itself.
    pub manual: Vec<MeshAxis>,
    /// The axes that hold partial sums.
    pub unreduced: Vec<MeshAxis>,
}

impl MeshSharding {
    /// The groups of devices that differ only along the axes that split the array, each in the order of its tiles.
    pub fn groups(&self) -> Result<Vec<Vec<usize>>> {
        let Sharding::Tiled(Tiling { dims, devices, .. }) = self.to_sharding()? else {
            return Ok((0..device_count(&self.axes)?).map(|device| vec![device]).collect());
        };
        let count = dims[self.dims.len()..].iter().product();
        Ok((0..count).map(|first| devices.iter().skip(first).step_by(count).copied().collect()).collect())
    }

    /// The same sharding as a grid of devices.
    pub fn to_sharding(&self) -> Result<Sharding> {
        let count = device_count(&self.axes)?;
        let listed = self.devices.len();
        ensure!(listed == 0 || listed == count, "a mesh of {count} devices lists {listed}");
        if let ([], [device]) = (&self.axes[..], &self.devices[..]) {
            return Ok(Sharding::Maximal(*device));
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
        let places = Tiling::iota(&atoms, &order)?.into_iter();
        let devices = places.map(|place| self.devices.get(place).copied().unwrap_or(place)).collect();
        Tiling { dims, devices, subgroups }.into_sharding()
    }
}

//! How one array lies on the partitions: a sharding, in the form that the partitioner works with.

use super::split::Split;
use crate::graph::Dims;
use phlox_shape::{ArrayShape, Error, Result, Sharding, Subgroup, Tiling};

/// All of its splits are independent. Devices that none of them tells apart hold the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Placement {
    /// Which tile of each dimension a device holds.
    pub dims: Vec<Split>,
    /// Devices that this tells apart have different arrays, and never trade their parts of them.
    pub manual: Split,
    /// The array is the sum over these classes.
    pub unreduced: Split,
}

impl Placement {
    pub fn whole(rank: usize, manual: &Split) -> Self {
        Self { dims: vec![Split::default(); rank], manual: manual.clone(), unreduced: Split::default() }
    }

    /// A maximal sharding counts as replicated.
    pub fn of(sharding: &Sharding, shape: &ArrayShape, devices: usize) -> Result<Self> {
        sharding.check(shape, devices)?;
        let mut placement = Self::whole(shape.rank(), &Split::default());
        match sharding {
            Sharding::Manual => placement.manual = Split::full(devices),
            Sharding::Unreduced => placement.unreduced = Split::full(devices),
            Sharding::Tiled(tiling) => {
                let mut coordinates = vec![0; devices];
                tiling.devices.iter().enumerate().for_each(|(place, device)| coordinates[device] = place);
                let mut rest = Split::new(devices, coordinates).unwrap_or_default();
                for (d, &count) in tiling.dims.iter().enumerate() {
                    let split = rest.major(count);
                    rest = rest.after(count);
                    match d.checked_sub(shape.rank()).map(|k| tiling.subgroups[k]) {
                        None => placement.dims[d] = split,
                        Some(Subgroup::Manual) => placement.manual = placement.manual.join(&split),
                        Some(Subgroup::Unreduced) => placement.unreduced = placement.unreduced.join(&split),
                        Some(_) => {}
                    }
                }
            }
            _ => {}
        }
        Ok(placement)
    }

    pub fn to_sharding(&self, devices: usize) -> Result<Sharding> {
        let all = self.all().ok_or_else(|| Error::internal("a placement's splits depend on each other"))?;
        let mut order: Vec<_> = (0..devices).collect();
        order.sort_by_key(|&device| all.of(device));
        let kinds = [
            (Subgroup::Manual, self.manual.count()),
            (Subgroup::Unreduced, self.unreduced.count()),
            (Subgroup::Replicated, devices / all.count()),
        ];
        let (subgroups, counts): (_, Vec<_>) = kinds.into_iter().filter(|&(_, count)| count > 1).unzip();
        Tiling::new(self.dims.iter().map(Split::count).chain(counts).collect(), order, subgroups)
            .into_sharding()
    }

    /// Every split in turn, if they are independent.
    pub fn all(&self) -> Option<Split> {
        Split::chain(self.dims.iter().chain([&self.manual, &self.unreduced]))
    }

    pub fn is_valid(&self) -> bool {
        self.all().is_some()
    }

    /// This with another split of one dimension.
    pub fn with(&self, dim: usize, split: Split) -> Self {
        let mut changed = self.clone();
        changed.dims[dim] = split;
        changed
    }

    pub fn reduced(&self) -> Self {
        Self { unreduced: Split::default(), ..self.clone() }
    }

    /// Keeps as many splits as can stand beside `manual`.
    pub fn under(&self, manual: &Split) -> Self {
        if *manual == self.manual {
            return self.clone();
        }
        let mut kept = Self::whole(self.dims.len(), manual);
        kept.unreduced = manual.then(&self.unreduced).map_or_else(Split::default, |_| self.unreduced.clone());
        for (d, split) in self.dims.iter().enumerate() {
            kept = Some(kept.with(d, split.clone())).filter(Self::is_valid).unwrap_or(kept);
        }
        kept
    }

    /// The number of different tiles.
    pub fn tiles(&self) -> usize {
        self.dims.iter().map(Split::count).product()
    }

    /// The dimensions of each device's tile.
    pub fn local(&self, whole: &[usize]) -> Dims {
        whole.iter().zip(&self.dims).map(|(size, split)| size.div_ceil(split.count())).collect()
    }

    /// Whether each device's tile under `other` lies within its tile under this.
    pub fn contains(&self, other: &Self, whole: &[usize]) -> bool {
        (0..whole.len()).all(|d| nests(&self.dims[d], &other.dims[d], whole[d]))
    }
}

/// Whether the tiles of `fine` lie within those of `coarse`. Padding shifts the edges of uneven ones.
pub(super) fn nests(coarse: &Split, fine: &Split, size: usize) -> bool {
    coarse.is_whole() || coarse == fine || fine.starts_with(coarse) && size.is_multiple_of(fine.count())
}

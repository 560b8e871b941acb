//! How a value is spread over devices.

use crate::{DeviceList, Error, Result, devices::device_count, ensure};

/// How a value is spread over devices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sharding {
    /// Every device holds all of it.
    Replicated,
    /// One device holds all of it.
    Maximal(usize),
    /// Each device holds a tile.
    Tiled(Tiling),
    /// The program is already written for one device's part.
    Manual,
    /// Each device holds a partial sum.
    Unreduced,
    /// Left to the compiler.
    Unknown,
    /// One sharding for each leaf of a tuple.
    Tuple(Vec<Sharding>),
}

/// A grid of devices. Its leading dimensions split the array's, and one follows for each subgroup.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Tiling {
    /// The grid's dimensions.
    pub dims: Vec<usize>,
    /// The device at each place of the grid, in row-major order.
    pub devices: DeviceList,
    /// What the trailing dimensions of the grid mean.
    pub subgroups: Vec<Subgroup>,
}

impl Tiling {
    /// A grid that is not yet checked.
    pub fn new(dims: Vec<usize>, devices: impl Into<DeviceList>, subgroups: Vec<Subgroup>) -> Self {
        Self { dims, devices: devices.into(), subgroups }
    }

    /// Checks that the grid has room for its subgroups, and holds each of its devices once.
    pub fn validate(&self) -> Result<()> {
        let Self { dims, devices, subgroups } = self;
        let count = device_count(dims)?;
        ensure!(count == devices.len(), "a grid of {dims:?} needs {count} devices, not {}", devices.len());
        ensure!(
            subgroups.len() <= dims.len(),
            "a grid of {dims:?} cannot have {} subgroups",
            subgroups.len()
        );
        match devices.repeated() {
            Some(device) => Err(Error::invalid(format!("device {device} appears twice in a sharding"))),
            None => Ok(()),
        }
    }

    /// The sharding with this grid, if it is valid. A grid that splits nothing and has one kind of subgroup becomes
    /// the plain sharding of that kind.
    pub fn into_sharding(self) -> Result<Sharding> {
        self.validate()?;
        let mut subgroups = self.subgroups.iter().rev().zip(self.dims.iter().rev());
        Ok(match subgroups.find(|&(_, &size)| size == self.devices.len()) {
            Some((Subgroup::Replicated, _)) => Sharding::Replicated,
            Some((Subgroup::Manual, _)) => Sharding::Manual,
            Some((Subgroup::Unreduced, _)) => Sharding::Unreduced,
            None => Sharding::Tiled(self),
        })
    }
}

/// The meaning of a grid dimension that does not split the array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Subgroup {
    /// Its devices hold the same tile.
    Replicated,
    /// The program handles it by itself.
    Manual,
    /// Its devices hold partial sums.
    Unreduced,
}

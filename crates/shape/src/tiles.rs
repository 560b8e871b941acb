//! Which part of an array each device holds, and cutting and joining arrays on the host.

use crate::{Array, ArrayShape, Error, Result, Scalar, Sharding, Subgroup, Tiling, ensure};

impl Tiling {
    /// The place of `device` in each of the grid's dimensions.
    pub fn place(&self, device: usize) -> Option<Vec<usize>> {
        let mut rest = self.devices.iter().position(|other| other == device)?;
        let mut place = vec![0; self.dims.len()];
        for (at, &size) in place.iter_mut().zip(&self.dims).rev() {
            (*at, rest) = (rest.checked_rem(size)?, rest / size);
        }
        Some(place)
    }
}

/// Calls `copy` with the element numbers, in the whole and in the tile, of each row that they share, and its length.
fn each_row(
    whole: &ArrayShape,
    tile: &ArrayShape,
    starts: &[usize],
    mut copy: impl FnMut(usize, usize, usize),
) {
    let shared = |d: usize| tile.dims()[d].min(whole.dims()[d] - starts[d]);
    let Some(last) = whole.rank().checked_sub(1) else { return copy(0, 0, 1) };
    let strides = [whole, tile].map(|shape| ArrayShape::new(shape.ty(), shape.dims()).strides());
    for mut row in 0..(0..last).map(shared).product::<usize>() * shared(last).min(1) {
        let (mut in_whole, mut in_tile) = (starts[last], 0);
        for d in (0..last).rev() {
            in_whole += (starts[d] + row % shared(d)) * strides[0][d];
            in_tile += row % shared(d) * strides[1][d];
            row /= shared(d);
        }
        copy(in_whole, in_tile, shared(last));
    }
}

fn zeros(shape: &ArrayShape) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(shape.bytes()).map_err(|_| Error::exhausted(format!("no memory for {shape}")))?;
    bytes.resize(shape.bytes(), 0);
    Ok(bytes)
}

fn sum(a: Scalar, b: Scalar) -> Scalar {
    match (a, b) {
        (Scalar::Pred(a), Scalar::Pred(b)) => Scalar::Pred(a | b),
        (Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(a + b),
        (Scalar::Complex(a), Scalar::Complex(b)) => Scalar::Complex(a + b),
        _ => Scalar::Float(a.to_f64() + b.to_f64()),
    }
}

/// Devices are numbered by partition.
impl Sharding {
    /// The shape of the part of `whole` that each device has. Where a dimension does not divide evenly, the last
    /// parts end in padding, which may hold anything.
    pub fn shard_shape(&self, whole: &ArrayShape) -> ArrayShape {
        let Self::Tiled(tiling) = self else { return whole.clone() };
        let tiles = tiling.dims.iter().chain(std::iter::repeat(&1));
        let dims: Vec<_> =
            whole.dims().iter().zip(tiles).map(|(size, &tiles)| size.div_ceil(tiles.max(1))).collect();
        let shard = ArrayShape::new(whole.ty(), dims).with_layout(whole.layout());
        (0..whole.rank())
            .filter(|&d| whole.is_dynamic_dim(d))
            .fold(shard, |shard, d| shard.with_dynamic_dim(d, true))
    }

    /// Where in `whole` the part that `device` holds starts, if it holds one.
    pub fn shard_start(&self, whole: &ArrayShape, device: usize) -> Option<Vec<usize>> {
        match self {
            Self::Maximal(owner) if *owner != device => None,
            Self::Tiled(tiling) => {
                let (place, shard) = (tiling.place(device)?, self.shard_shape(whole));
                (0..whole.rank())
                    .map(|d| Some(whole.dims()[d].min(place.get(d)? * shard.dims()[d])))
                    .collect()
            }
            _ => Some(vec![0; whole.rank()]),
        }
    }

    /// Checks that this suits an array of `whole` on so many partitions.
    pub fn check(&self, whole: &ArrayShape, partitions: usize) -> Result<()> {
        match self {
            Self::Tuple(_) => return Err(Error::invalid(format!("the sharding {self} is for a tuple"))),
            Self::Maximal(device) => {
                ensure!(*device < partitions, "the sharding {self} does not suit {partitions} partitions");
            }
            Self::Tiled(tiling) => {
                tiling.validate()?;
                ensure!(
                    tiling.devices.len() == partitions
                        && tiling.devices.iter().all(|device| device < partitions),
                    "the sharding {self} does not suit {partitions} partitions"
                );
                let fits = tiling.dims.len() == whole.rank() + tiling.subgroups.len();
                ensure!(fits, "the sharding {self} does not suit {whole}");
            }
            _ => {}
        }
        Ok(())
    }

    /// The place of `device` among those that share a tile in the way `kind`.
    fn rank_among(&self, kind: Subgroup, device: usize) -> usize {
        match (self, kind) {
            (Self::Tiled(tiling), _) => {
                let places = tiling.place(device).unwrap_or_default().into_iter().rev();
                places
                    .zip(tiling.subgroups.iter().rev())
                    .filter(|&(_, &of)| of == kind)
                    .map(|(at, _)| at)
                    .sum()
            }
            (Self::Manual, Subgroup::Manual)
            | (Self::Unreduced, Subgroup::Unreduced)
            | (Self::Replicated | Self::Unknown, Subgroup::Replicated) => device,
            _ => 0,
        }
    }

    /// What each partition has of `whole`. Padding is zero, as is all that a device has no share in. Of the devices
    /// that hold partial sums, the first has the value.
    pub fn shard(&self, whole: &Array, partitions: usize) -> Result<Vec<Array>> {
        self.check(whole.shape(), partitions)?;
        let (shape, width) = (self.shard_shape(whole.shape()), whole.shape().ty().bytes());
        let part = |device| {
            let starts = self.shard_start(whole.shape(), device);
            let starts = starts.filter(|_| self.rank_among(Subgroup::Unreduced, device) == 0);
            if starts.is_some() && shape == *whole.shape() && starts.iter().flatten().all(|&start| start == 0)
            {
                return Ok(whole.clone());
            }
            let mut bytes = zeros(&shape)?;
            starts.iter().for_each(|starts| {
                each_row(whole.shape(), &shape, starts, |from, to, length| {
                    bytes[to * width..][..length * width]
                        .copy_from_slice(&whole.bytes()[from * width..][..length * width]);
                });
            });
            Array::from_bytes(shape.ty(), shape.dims(), bytes)
        };
        (0..partitions).map(part).collect()
    }

    /// The array of the shape `whole` of which each partition has one of `shards`. Partial sums are added up.
    pub fn assemble(&self, whole: &ArrayShape, shards: &[Array]) -> Result<Array> {
        ensure!(!shards.is_empty(), "there are no shards");
        self.check(whole, shards.len())?;
        let (shape, ty) = (self.shard_shape(whole), whole.ty());
        let (mut bytes, width) = (zeros(whole)?, ty.bytes());
        let mut order: Vec<_> = (0..shards.len()).collect();
        order.sort_by_key(|&device| self.rank_among(Subgroup::Unreduced, device));
        for device in order {
            let (shard, found) = (&shards[device], shards[device].shape());
            ensure!(
                (found.ty(), found.dims()) == (ty, shape.dims()),
                "shard {device} must be {shape}, but is {found}"
            );
            ensure!(
                self.rank_among(Subgroup::Manual, device) == 0,
                "with the sharding {self} there is no whole array"
            );
            let starts = self
                .shard_start(whole, device)
                .filter(|_| self.rank_among(Subgroup::Replicated, device) == 0);
            let is_first = self.rank_among(Subgroup::Unreduced, device) == 0;
            let Some(starts) = starts else { continue };
            each_row(whole, &shape, &starts, |to, from, length| {
                let row = &mut bytes[to * width..][..length * width];
                if is_first {
                    return row.copy_from_slice(&shard.bytes()[from * width..][..length * width]);
                }
                for (i, element) in row.chunks_exact_mut(width).enumerate() {
                    let so_far = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
                    let total = sum(Scalar::from_bits(ty, so_far), shard.get(from + i));
                    element.copy_from_slice(&total.to_bits(ty).to_le_bytes()[..width]);
                }
            });
        }
        Array::from_bytes(ty, whole.dims(), bytes)
    }
}

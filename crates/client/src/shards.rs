//! Arrays that are spread over an executable's devices.

use crate::compile::{leaves, shardings};
use crate::{Buffer, Device, Executable};
use phlox_shape::{Array, ArrayShape, Error, Literal, Result, Shape, Sharding, ensure};

/// How one of an executable's arguments or results is spread over its devices. Each replica has its own array.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShardedShape {
    /// The shape of the whole array. [`Sharding::shard_shape`] gives that on each device.
    pub whole: ArrayShape,
    /// Which part each partition has.
    pub sharding: Sharding,
    /// The ids of the devices that hold a part, in the assignment's order. The others are still given, and give, a
    /// buffer of the shard's shape.
    pub devices: Vec<usize>,
}

impl Executable {
    fn sharded_shapes(&self, whole: &Shape, shardings: Vec<Sharding>) -> Vec<ShardedShape> {
        let assigned = self.assignment().map_or(&[][..], |assignment| assignment.devices());
        let describe = |(whole, sharding): (ArrayShape, Sharding)| {
            let holds = |&(place, _): &(usize, &usize)| {
                sharding.shard_start(&whole, place % self.partitions()).is_some()
            };
            ShardedShape {
                devices: assigned.iter().enumerate().filter(holds).map(|(_, &id)| id).collect(),
                whole,
                sharding,
            }
        };
        leaves(whole).zip(shardings).map(describe).collect()
    }

    /// How each of [`Executable::parameters`] is spread.
    pub fn sharded_parameters(&self) -> Vec<ShardedShape> {
        let [parameters, _] = shardings(self.module());
        self.sharded_shapes(&Shape::tuple(self.module().entry().parameter_shapes()), parameters)
    }

    /// How each of [`Executable::results`] is spread.
    pub fn sharded_results(&self) -> Vec<ShardedShape> {
        let [_, results] = shardings(self.module());
        self.sharded_shapes(self.module().entry().result_shape(), results)
    }

    /// Cuts one replica's whole arguments, one for each of the module's parameters, into a list of buffers for each of
    /// its devices that this process can use, in the order of its partitions.
    pub fn shard(&self, replica: usize, arguments: &[Literal]) -> Result<Vec<Vec<Buffer>>> {
        let portable =
            || Error::invalid(format!("{} is portable, so it has no devices to shard over", self.name()));
        let assignment = self.assignment().ok_or_else(portable)?;
        ensure!(replica < self.replicas(), "{} has no replica {replica}", self.name());
        let partition = |device: &Device| {
            assignment.place(device.id()).filter(|place| place.0 == replica).map(|place| place.1)
        };
        let devices: Vec<_> = self
            .addressable_devices()
            .iter()
            .filter_map(|device| Some((device, partition(device)?)))
            .collect();
        let (values, parameters) =
            (arguments.iter().flat_map(Literal::leaves).collect::<Vec<_>>(), self.sharded_parameters());
        let (wanted, given) = (parameters.len(), values.len());
        ensure!(wanted == given, "{} takes {wanted} arrays and tokens, but was given {given}", self.name());
        let mut lists: Vec<_> = devices.iter().map(|_| Vec::new()).collect();
        for (i, (value, ShardedShape { whole, sharding, .. })) in
            values.into_iter().zip(parameters).enumerate()
        {
            let shards = match value {
                Literal::Array(array) if sharding != Sharding::Replicated => {
                    let found = array.shape();
                    let fits = (found.ty(), found.dims()) == (whole.ty(), whole.dims());
                    ensure!(fits, "argument {i} of {}: expected {whole}, found {found}", self.name());
                    sharding.shard(array, self.partitions())?.into_iter().map(Literal::Array).collect()
                }
                _ => vec![value.clone(); self.partitions()],
            };
            for (list, &(device, partition)) in lists.iter_mut().zip(&devices) {
                list.extend(device.put_leaves(&shards[partition])?);
            }
        }
        Ok(lists)
    }

    /// Waits for the results of one replica's partitions, given in order, and joins them on the host into the
    /// module's result.
    pub fn assemble(&self, results: &[&[Buffer]]) -> Result<Literal> {
        let (shapes, whole) = (self.sharded_results(), self.module().entry().result_shape());
        ensure!(
            results.len() == self.partitions() && results.iter().all(|list| list.len() == shapes.len()),
            "expected {} lists of {} results",
            self.partitions(),
            shapes.len()
        );
        let join = |(i, (shape, leaf)): (usize, (&ShardedShape, &Shape))| match (leaf, &shape.sharding) {
            (Shape::Token, _) => {
                results.iter().try_for_each(|list| list[i].ready().wait()).map(|()| Literal::Token)
            }
            (_, Sharding::Replicated) => results[0][i].to_literal(),
            (_, sharding) => {
                let shards = results.iter().map(|list| list[i].to_literal()?.as_array().cloned());
                let joined = sharding.assemble(&shape.whole, &shards.collect::<Result<Vec<Array>>>()?);
                joined.map(Literal::Array).map_err(|error| error.at(format_args!("result {i}")))
            }
        };
        let joined = shapes.iter().zip(whole.leaves()).enumerate().map(join).collect::<Result<Vec<_>>>()?;
        Literal::from_leaves(whole, &mut joined.into_iter())
    }
}

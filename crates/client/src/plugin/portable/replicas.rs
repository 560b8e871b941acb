//! XLA runs partitions only through its partitioner, which takes a program without shardings to be the same on all.

use super::{Expansion, replace};
use phlox_hlo::{Instruction, Module, Op};
use phlox_shape::{Result, Sharding};
use std::borrow::Cow;

fn splits(sharding: &Sharding) -> bool {
    match sharding {
        Sharding::Tuple(leaves) => leaves.iter().any(splits),
        other => !matches!(other, Sharding::Replicated | Sharding::Unknown),
    }
}

/// Makes each partition a replica, unless shardings tell them apart.
pub fn without_idle_partitions(module: &mut Cow<Module>) -> Result<()> {
    let partitions = module.partitions;
    let is_sharded = |(at, id)| {
        let instruction: &Instruction = &module[at][id];
        instruction.info.sharding.iter().any(splits)
    };
    if partitions == 1 || module.canonical_order().into_iter().any(is_sharded) {
        return Ok(());
    }
    let changed = module.to_mut();
    for (at, id) in changed.canonical_order() {
        let groups = changed.participants(&changed[at], &changed[at][id]);
        let groups = groups.map_err(|error| error.at(changed[at].describe(id)))?;
        if let Op::Collective(collective) = &mut changed[at][id].op {
            (collective.groups, collective.channel, collective.global_ids) = (groups.into(), 0, false);
        }
    }
    (changed.replicas, changed.partitions) = (changed.replicas * partitions, 1);
    replace(module, |instruction| -> Option<Expansion> {
        match instruction.op {
            Op::ReplicaId => Some(Box::new(move |b, _| b.op(Op::ReplicaId, &[]) / partitions)),
            Op::PartitionId => Some(Box::new(move |b, _| b.op(Op::ReplicaId, &[]) % partitions)),
            _ => None,
        }
    })
}

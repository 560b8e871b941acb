//! The ops that trade values between devices, and which devices take part in them.

use crate::{Computation, ComputationId, Instruction, Module, Op};
use phlox_shape::{DeviceAssignment, DeviceGroups, Error, Result, Shape, ensure};

/// What a [`Collective`] does with the operands of a group's members. Sums and the like run through the members in
/// the group's order. Several operands are treated one by one, and give a tuple.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CollectiveKind {
    /// Gives each member the reduction of the operands.
    AllReduce {
        /// A function of two scalars.
        reducer: ComputationId,
    },
    /// Gives each member the operands, joined.
    AllGather {
        /// The dimension to join along.
        dim: usize,
    },
    /// Gives member `i` part `i` of the reduction of the operands.
    ReduceScatter {
        /// The dimension to cut along.
        dim: usize,
        /// A function of two scalars.
        reducer: ComputationId,
    },
    /// Part `j` of member `i` becomes part `i` of member `j`.
    AllToAll {
        /// The dimension to cut along. Without one, the parts are the operands.
        dim: Option<usize>,
    },
    /// (input, output, input offsets, send sizes, output offsets, receive sizes): each member writes ranges of its
    /// input's rows into the others' outputs. The four lists have the same number of entries for each member.
    RaggedAllToAll,
    /// Each group is a source and a target, which gets the source's operand. Other devices get zeros.
    Permute,
    /// Gives each member the operand of the first. Devices in no group get zeros.
    Broadcast,
}

/// An op that the devices of each group do together.
///
/// The numbers in the groups are replicas if there is no channel, and each partition has groups of its own.
/// With a channel they are partitions, except that for a reduction or a gather they are replicas with all of their
/// partitions. With `global_ids` they are `replica * partitions + partition`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Collective {
    /// What it does.
    pub kind: CollectiveKind,
    /// The groups. Having none means one of all, except for a permutation.
    pub groups: DeviceGroups,
    /// The channel, or 0.
    pub channel: i64,
    /// Whether the groups name devices.
    pub global_ids: bool,
    /// Whether this is the `-start` form, which only `all-reduce`, `all-gather` and `collective-permute` have.
    /// The latter two then give (operands, result, contexts...).
    pub started: bool,
}

impl Collective {
    /// A collective among replicas.
    pub fn new(kind: CollectiveKind, groups: impl Into<DeviceGroups>) -> Self {
        Self { kind, groups: groups.into(), channel: 0, global_ids: false, started: false }
    }

    pub(crate) fn name(&self) -> &'static str {
        match (self.kind, self.started) {
            (CollectiveKind::AllReduce { .. }, false) => "all-reduce",
            (CollectiveKind::AllReduce { .. }, true) => "all-reduce-start",
            (CollectiveKind::AllGather { .. }, false) => "all-gather",
            (CollectiveKind::AllGather { .. }, true) => "all-gather-start",
            (CollectiveKind::Permute, false) => "collective-permute",
            (CollectiveKind::Permute, true) => "collective-permute-start",
            (CollectiveKind::ReduceScatter { .. }, _) => "reduce-scatter",
            (CollectiveKind::AllToAll { .. }, _) => "all-to-all",
            (CollectiveKind::RaggedAllToAll, _) => "ragged-all-to-all",
            (CollectiveKind::Broadcast, _) => "collective-broadcast",
        }
    }

    /// The dimension that it joins or cuts along.
    pub fn dim(&self) -> Option<usize> {
        match self.kind {
            CollectiveKind::AllGather { dim } | CollectiveKind::ReduceScatter { dim, .. } => Some(dim),
            CollectiveKind::AllToAll { dim } => dim,
            _ => None,
        }
    }

    /// Whether its instruction's value is (operands, result, contexts...).
    #[doc(hidden)]
    pub fn is_wrapped(&self) -> bool {
        self.started && !matches!(self.kind, CollectiveKind::AllReduce { .. })
    }

    /// Whether a channel makes it span whole replicas, rather than run within each.
    pub(crate) fn spans_replicas(&self) -> bool {
        use CollectiveKind::{AllGather, AllReduce, ReduceScatter};
        matches!(self.kind, AllReduce { .. } | AllGather { .. } | ReduceScatter { .. })
    }

    /// The groups, checked against the number of things that they may name.
    fn groups_of(&self, count: usize, what: &str) -> Result<Vec<Vec<usize>>> {
        let is_pairs = self.kind == CollectiveKind::Permute;
        if self.groups.is_empty() && !is_pairs {
            return Ok(vec![(0..count).collect()]);
        }
        let mut seen = vec![[false; 2]; count];
        for (i, id) in self.groups.iter().flat_map(|group| group.into_iter().enumerate()) {
            ensure!(id < count, "it names {what} {id}, but the program has {count}");
            let repeated = std::mem::replace(&mut seen[id][if is_pairs { i } else { 0 }], true);
            ensure!(!repeated, "it names {what} {id} twice");
        }
        match seen.iter().position(|seen| !seen[0]) {
            Some(id) if !is_pairs && self.kind != CollectiveKind::Broadcast => {
                Err(Error::invalid(format!("{what} {id} is in none of its groups")))
            }
            _ => Ok(self.groups.iter().collect()),
        }
    }

    fn device_groups(&self, replicas: usize, partitions: usize) -> Result<Vec<Vec<usize>>> {
        let devices = DeviceAssignment::default_placement(replicas, partitions)?.devices().len();
        let for_each = |groups: Vec<Vec<usize>>, others: usize, place: &dyn Fn(usize, usize) -> usize| {
            let of =
                |other| groups.iter().map(move |group| group.iter().map(|&id| place(id, other)).collect());
            (0..others).flat_map(of).collect()
        };
        Ok(if self.global_ids {
            self.groups_of(devices, "device")?
        } else if self.channel == 0 {
            for_each(self.groups_of(replicas, "replica")?, partitions, &|r, p| r * partitions + p)
        } else if self.spans_replicas() {
            let whole = |group: &Vec<usize>| {
                group.iter().flat_map(|r| r * partitions..(r + 1) * partitions).collect()
            };
            self.groups_of(replicas, "replica")?.iter().map(whole).collect()
        } else {
            for_each(self.groups_of(partitions, "partition")?, replicas, &|p, r| r * partitions + p)
        })
    }

    fn check_size(&self, members: usize, operands: &[&Shape], result: &Shape) -> Result<()> {
        let result = if self.is_wrapped() { &result.as_tuple()?[1] } else { result };
        for (x, y) in operands.iter().zip(result.leaves()) {
            let (from, to) = (x.as_array()?.dims(), y.as_array()?.dims());
            let fits = match self.kind {
                CollectiveKind::AllGather { dim } => from[dim].checked_mul(members) == Some(to[dim]),
                CollectiveKind::ReduceScatter { dim, .. } => to[dim].checked_mul(members) == Some(from[dim]),
                CollectiveKind::AllToAll { dim: Some(dim) } => from[dim].is_multiple_of(members),
                CollectiveKind::AllToAll { dim: None } => operands.len() == members,
                CollectiveKind::RaggedAllToAll => operands[2].as_array()?.elements().is_multiple_of(members),
                _ => true,
            };
            ensure!(fits, "its shapes do not suit a group of {members} devices");
        }
        Ok(())
    }
}

impl Module {
    /// The groups of a verified collective of `computation`, each device being `replica * partitions + partition`.
    /// It is an error if they do not suit the module's numbers of replicas and partitions, or the op's shapes.
    pub fn participants(
        &self,
        computation: &Computation,
        instruction: &Instruction,
    ) -> Result<Vec<Vec<usize>>> {
        let Op::Collective(collective) = &instruction.op else { return Ok(Vec::new()) };
        let groups = collective.device_groups(self.replicas, self.partitions)?;
        let operands: Vec<_> = instruction.operands.iter().map(|&id| &computation[id].shape).collect();
        let mut sizes: Vec<_> = groups.iter().map(Vec::len).collect();
        sizes.dedup();
        let is_ragged = collective.kind == CollectiveKind::RaggedAllToAll;
        ensure!(sizes.len() < 2 || collective.dim().is_none() && !is_ragged, "its groups differ in size");
        sizes.into_iter().try_for_each(|size| collective.check_size(size, &operands, &instruction.shape))?;
        Ok(groups)
    }
}

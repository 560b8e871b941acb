//! How the entry's arguments and results are spread over the partitions.

use crate::{Instruction, Module, Op};
use phlox_shape::{Shape, Sharding};

impl Instruction {
    /// The sharding of each leaf of a verified instruction's value, if it has any.
    pub fn leaf_shardings(&self) -> Option<Vec<Sharding>> {
        let count = self.shape.leaf_count();
        Some(match self.info.sharding.as_ref()? {
            Sharding::Tuple(leaves) => leaves[..count].to_vec(),
            all => vec![all.clone(); count],
        })
    }

    fn set_leaf_shardings(&mut self, leaves: &mut dyn Iterator<Item = Sharding>) {
        let mut leaves: Vec<_> = leaves.take(self.shape.leaf_count()).collect();
        self.info_mut().sharding = match self.shape {
            Shape::Tuple(_) => (!leaves.is_empty()).then_some(Sharding::Tuple(leaves)),
            _ => leaves.pop(),
        };
    }
}

/// These are for verified modules. A leaf is an array or a token, and they go depth first.
impl Module {
    /// The sharding of each leaf of the entry's parameters, where it has one.
    pub fn parameter_shardings(&self) -> Vec<Option<Sharding>> {
        self.entry().parameters().into_iter().flat_map(|id| shardings(&self.entry()[id])).collect()
    }

    /// The sharding of each leaf of the entry's result, where it has one.
    pub fn result_shardings(&self) -> Vec<Option<Sharding>> {
        shardings(&self.entry()[self.entry().root()])
    }

    /// The numbers of the parameters' leaf and of the result's leaf that each alias pairs.
    #[doc(hidden)]
    pub fn aliased_leaves(&self) -> Vec<(usize, usize)> {
        let (parameters, result) = (self.entry().parameter_shapes(), self.entry().result_shape());
        let firsts: Vec<_> = parameters
            .iter()
            .scan(0, |next, shape| Some(std::mem::replace(next, *next + shape.leaf_count())))
            .collect();
        let leaf = |shape: &Shape, path| shape.subshape(path).map_or(0, |(_, leaf)| leaf);
        let aliases = self.aliases.iter().map(|alias| (&alias.parameter, &alias.output));
        aliases
            .map(|(from, to)| {
                (firsts[from.number] + leaf(&parameters[from.number], &from.path), leaf(result, to))
            })
            .collect()
    }

    /// Sets the sharding of each leaf of the entry's parameters, and of its result.
    pub fn set_entry_shardings(&mut self, parameters: &[Sharding], results: &[Sharding]) {
        let (id, mut parameters) = (self.entry_id(), parameters.iter().cloned());
        let entry = &mut self[id];
        // Only a tuple's own sharding says nothing about how it is computed.
        let root = entry.root();
        let is_used = entry.iter().any(|(_, instruction)| instruction.operands.contains(&root));
        if is_used || !matches!(entry[root].op, Op::Tuple | Op::Copy) {
            let copy = entry.push(Instruction::new(Op::Copy, &[root], entry[root].shape.clone()));
            entry.set_root(copy);
        }
        let root = entry.root();
        entry[root].set_leaf_shardings(&mut results.iter().cloned());
        entry.parameters().into_iter().for_each(|id| entry[id].set_leaf_shardings(&mut parameters));
    }
}

fn shardings(instruction: &Instruction) -> Vec<Option<Sharding>> {
    let absent = || vec![None; instruction.shape.leaf_count()];
    instruction.leaf_shardings().map_or_else(absent, |leaves| leaves.into_iter().map(Some).collect())
}

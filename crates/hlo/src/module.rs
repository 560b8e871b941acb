//! Modules: computations that call each other, and the entry's contract with its caller.

use crate::{Computation, InstrId};
use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

/// A computation's place in its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ComputationId(u32);

impl ComputationId {
    /// The id of the computation at `index`.
    pub fn new(index: usize) -> Self {
        Self(index as u32)
    }

    /// The place, for indexing side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An array within one of the entry's parameters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ParameterPath {
    /// The parameter's number.
    pub number: usize,
    /// The tuple path within it.
    pub path: Vec<usize>,
}

/// An array of the result that takes over the memory of a donated argument.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Alias {
    /// The tuple path within the result.
    pub output: Vec<usize>,
    /// The argument.
    pub parameter: ParameterPath,
    /// Whether it is an error not to donate the argument.
    pub must: bool,
}

/// A whole program. The layouts of the entry's parameters and root are those of its arguments and result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Module {
    /// The name.
    pub name: String,
    /// The results that reuse arguments.
    pub aliases: Vec<Alias>,
    /// Donated arguments that the compiler may pair with any result.
    pub donors: Vec<ParameterPath>,
    /// Annotations from the framework.
    pub frontend_attributes: BTreeMap<String, String>,
    /// The number of replicas that the module was written for.
    pub replicas: usize,
    /// The number of partitions that the module was written for.
    pub partitions: usize,
    computations: Vec<Computation>,
    entry: Option<ComputationId>,
}

impl Module {
    /// An empty module.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            aliases: Vec::new(),
            donors: Vec::new(),
            frontend_attributes: BTreeMap::new(),
            replicas: 1,
            partitions: 1,
            computations: Vec::new(),
            entry: None,
        }
    }

    /// Adds a computation. Callers and callees may come in any order.
    pub fn push(&mut self, computation: Computation) -> ComputationId {
        self.computations.push(computation);
        ComputationId::new(self.computations.len() - 1)
    }

    /// The computation that the program starts in: the last, unless another was set.
    pub fn entry_id(&self) -> ComputationId {
        self.entry.unwrap_or(ComputationId::new(self.computations.len().saturating_sub(1)))
    }

    /// The computation that the program starts in.
    pub fn entry(&self) -> &Computation {
        &self[self.entry_id()]
    }

    /// Chooses the computation that the program starts in.
    pub fn set_entry(&mut self, entry: ComputationId) {
        self.entry = Some(entry);
    }

    /// The ids of all computations, reachable or not.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = ComputationId> + ExactSizeIterator + use<> {
        (0..self.computations.len()).map(ComputationId::new)
    }

    /// The computations that `root` reaches, each after those that it calls.
    pub fn post_order_from(&self, root: ComputationId) -> Vec<ComputationId> {
        let mut seen = rustc_hash::FxHashSet::default();
        let (mut order, mut pending) = (Vec::new(), vec![(root, false)]);
        while let Some((id, expanded)) = pending.pop() {
            if expanded {
                order.push(id);
            } else if seen.insert(id) {
                pending.push((id, true));
                let callees = self[id].iter().rev().flat_map(|(_, instruction)| instruction.op.called());
                pending.extend(callees.map(|callee| (callee, false)));
            }
        }
        order
    }

    /// The computations that the entry reaches, each after those that it calls.
    pub fn post_order(&self) -> Vec<ComputationId> {
        self.post_order_from(self.entry_id())
    }

    /// For each computation, whether running it has a side effect.
    pub fn side_effects(&self) -> Vec<bool> {
        let mut effects = vec![false; self.computations.len()];
        for id in self.post_order() {
            effects[id.index()] = self[id].iter().any(|(_, instruction)| {
                instruction.op.has_side_effect()
                    || instruction.op.called().any(|callee| effects[callee.index()])
            });
        }
        effects
    }

    /// The reachable instructions in canonical order, which does not depend on names.
    pub fn canonical_order(&self) -> Vec<(ComputationId, InstrId)> {
        self.post_order().into_iter().flat_map(|c| self[c].ids().map(move |id| (c, id))).collect()
    }

    /// Sets each instruction's `origin` to its place in [`Module::canonical_order`], so that compiled
    /// steps can point back at the source without holding its names.
    #[doc(hidden)]
    pub fn number_origins(&mut self) {
        for (number, (computation, id)) in self.canonical_order().into_iter().enumerate() {
            self[computation][id].info_mut().origin = Some(number as u32);
        }
    }
}

impl Index<ComputationId> for Module {
    type Output = Computation;

    fn index(&self, id: ComputationId) -> &Computation {
        &self.computations[id.index()]
    }
}

impl IndexMut<ComputationId> for Module {
    fn index_mut(&mut self, id: ComputationId) -> &mut Computation {
        &mut self.computations[id.index()]
    }
}

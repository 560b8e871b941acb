//! A computation, with what the planner asks about each instruction.

use super::link::{Link, links};
use super::softmax::{Sink, Softmax};
use crate::cost::own_cost;
use crate::fuse::{Home, is_free};
use crate::{array, prepare};
use phlox_hlo::{Computation, InstrId, Instruction, Module, Op};
use std::cell::OnceCell;

/// A softmax whose maximum can grow from tile to tile, with the sums that must then be rescaled.
#[derive(Clone, Debug)]
pub(super) struct Running {
    pub softmax: Softmax,
    pub sinks: Vec<Sink>,
}

pub(super) struct Graph<'a> {
    pub module: &'a Module,
    pub computation: &'a Computation,
    pub users: Vec<Vec<InstrId>>,
    homes: &'a [Home],
    /// Whether each array is a few simple ops away from much smaller ones, as a mask is.
    cheap: Vec<bool>,
    pub weights: Vec<usize>,
    links: Vec<OnceCell<Vec<Link>>>,
    running: OnceCell<Vec<Running>>,
}

impl std::ops::Index<InstrId> for Graph<'_> {
    type Output = Instruction;

    fn index(&self, id: InstrId) -> &Instruction {
        &self.computation[id]
    }
}

impl<'a> Graph<'a> {
    pub fn new(module: &'a Module, computation: &'a Computation, homes: &'a [Home]) -> Self {
        let mut cheap = Vec::with_capacity(computation.len());
        for (_, x) in computation.iter() {
            let elements = |x: &Instruction| array(&x.shape).elements();
            let is_small = |id: InstrId| 8 * elements(&computation[id]) <= elements(x);
            let is_simple = is_free(&x.op) || x.op.is_elementwise() && own_cost(computation, x) <= 3.0;
            cheap.push(
                is_simple
                    && !x.operands.is_empty()
                    && x.operands.iter().all(|&id| cheap[id.index()] || is_small(id)),
            );
        }
        let links = vec![OnceCell::new(); computation.len()];
        Self {
            module,
            computation,
            users: computation.users(),
            homes,
            cheap,
            weights: weights(computation),
            links,
            running: OnceCell::new(),
        }
    }

    pub fn links(&self, id: InstrId) -> &[Link] {
        self.links[id.index()].get_or_init(|| links(self.module, self.computation, &self[id]))
    }

    /// Each softmax that can run so.
    pub fn running(&self) -> &[Running] {
        let running = |id| {
            let softmax = Softmax::of(self, id)?;
            Some(Running { sinks: softmax.sinks(self)?, softmax })
        };
        self.running.get_or_init(|| self.computation.ids().filter_map(running).collect())
    }

    /// The link that gives one dimension of an instruction's result.
    pub fn link_to(&self, id: InstrId, dim: usize) -> Option<&Link> {
        self.links(id).iter().find(|link| link.result == Some(dim))
    }

    /// Where an array would be without nests.
    pub fn home(&self, id: InstrId) -> Home {
        match self[id].op {
            Op::Reshape => Home::Nowhere,
            _ if prepare::computes_tuple(&self[id]) => Home::Nowhere,
            Op::GetTupleElement(_) => self.homes[id.index()].max(Home::Once),
            // However it is fused, it is too much work to do twice.
            ref op
                if is_product(op)
                    || matches!(op, Op::Reduce { .. }) && own_cost(self.computation, &self[id]) > 16.0 =>
            {
                self.homes[id.index()].max(Home::Once)
            }
            _ => self.homes[id.index()],
        }
    }

    /// Whether a tile should compute an array again rather than be given it.
    pub fn is_repeatable(&self, id: InstrId) -> bool {
        match self[id].op {
            ref op if prepare::is_allocation(op) => true,
            Op::Constant(_) => array(&self[id].shape).elements() == 1,
            _ => self[id].control.is_empty() && (self.home(id) == Home::Nowhere || self.cheap[id.index()]),
        }
    }

    /// The instruction that does the work of `id`, which may be one of its several results.
    pub fn maker(&self, id: InstrId) -> InstrId {
        match (&self[id].op, &self[id].operands[..]) {
            (Op::GetTupleElement(_), &[tuple]) if prepare::computes_tuple(&self[tuple]) => tuple,
            _ => id,
        }
    }

    pub fn bytes(&self, id: InstrId) -> usize {
        self[id].shape.bytes()
    }
}

/// The bytes that are at stake in storing each array. Whoever waits for a reduction usually reads its operand again.
pub(super) fn weights(computation: &Computation) -> Vec<usize> {
    let mut weights = Vec::<usize>::with_capacity(computation.len());
    for (_, x) in computation.iter() {
        let behind = x.operands.iter().map(|&id| match (&x.op, computation[id].shape.bytes()) {
            (Op::Reduce { .. }, bytes) => bytes / 4,
            (op, bytes) if (op.is_elementwise() || *op == Op::Reshape) && weights[id.index()] > bytes => {
                weights[id.index()]
            }
            _ => 0,
        });
        weights.push(behind.fold(x.shape.bytes(), usize::max));
    }
    weights
}

/// Whether the op packs or walks a whole operand again for each tile that uses it.
pub(super) fn is_product(op: &Op) -> bool {
    matches!(op, Op::Dot(_) | Op::Convolution(_))
}

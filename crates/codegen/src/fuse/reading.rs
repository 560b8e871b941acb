//! How an op reads its operands, and what it costs.

use crate::cost::own_cost;
use crate::{array, emit};
use phlox_hlo::{Computation, InstrId, Instruction, Op};
use std::hash::BuildHasher;

/// One way in which a group evaluates an array.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// Stands for the function from the group's position to the array's; 0 is the identity.
    pub path: u64,
    /// How many elements are evaluated, counting repeats.
    pub evaluations: f64,
    /// How many times the code is spelled out.
    pub copies: usize,
}

impl Reading {
    pub fn identity(elements: usize) -> Self {
        Self { path: 0, evaluations: elements as f64, copies: 1 }
    }

    /// How operand number `operand` is evaluated when `instruction` is evaluated in this way.
    pub fn through(self, computation: &Computation, instruction: &Instruction, operand: usize) -> Self {
        let (op, result) = (&instruction.op, array(&instruction.shape));
        if op.is_elementwise()
            || matches!((op, operand), (Op::Reshape | Op::BitcastConvert, _) | (Op::DynamicUpdateSlice, 0))
        {
            return self;
        }
        let source = array(&computation[instruction.operands[operand]].shape);
        // A gather of single elements reads each index where it writes that element.
        if matches!((op, operand), (Op::Gather(gather), 1) if gather.slice_sizes.iter().all(|&size| size == 1))
            && source.elements() == result.elements()
        {
            return self;
        }
        let hash = |what: &dyn Fn(&rustc_hash::FxBuildHasher) -> u64| {
            rustc_hash::FxBuildHasher.hash_one((
                self.path,
                what(&rustc_hash::FxBuildHasher),
                source.dims(),
                result.dims(),
            )) | 1
        };
        let path = match op {
            // Reductions that differ only in their reducers walk alike.
            Op::Reduce { dims, .. } => hash(&|hasher| hasher.hash_one(dims)),
            _ => hash(&|hasher| hasher.hash_one((op, operand))),
        };
        let (repeats, copies) = match op {
            Op::Reduce { .. } => {
                let terms = source.elements() / result.elements();
                (terms, if emit::is_unrolled(computation, instruction) { terms } else { 1 })
            }
            Op::ReduceWindow { window, .. } => {
                let taps = window.iter().fold(1usize, |taps, w| taps.saturating_mul(w.size));
                (taps, taps.min(9))
            }
            // Every load below a gather becomes one.
            Op::Gather(_) if operand == 0 => (4, 1),
            _ => (1, 1),
        };
        let copies = self.copies.saturating_mul(copies);
        // A scalar leaves every loop.
        let evaluations = if source.elements() == 1 { 1.0 } else { self.evaluations * repeats as f64 };
        let (path, copies) = if source.elements() == 1 { (1, 1) } else { (path, copies) };
        Self { path, evaluations, copies }
    }
}

/// The cost of reading an element from memory, in simple ops.
pub(super) const LOAD: f64 = 3.0;

/// Whether an op does no work of its own, so that it is best repeated wherever it is used.
pub(crate) fn is_free(op: &Op) -> bool {
    matches!(
        op,
        Op::Constant(_)
            | Op::Iota { .. }
            | Op::Broadcast { .. }
            | Op::Reshape
            | Op::Transpose { .. }
            | Op::Reverse { .. }
            | Op::Slice(_)
    )
}

/// The work below an instruction, and a set of bits that stands for the arrays that it ends in.
#[derive(Clone, Copy, Default)]
struct Cone {
    work: f64,
    loads: u64,
}

impl Cone {
    fn stored(id: InstrId) -> Self {
        Self { work: 0.0, loads: 1 << (id.index() % 61) }
    }

    fn cost(self) -> f64 {
        self.work + LOAD * f64::from(self.loads.count_ones())
    }
}

/// For each instruction, the cost of one element if everything that is likely to be fused into it is.
pub(super) fn cone_costs(
    computation: &Computation,
    users: &[Vec<InstrId>],
    fusible: impl Fn(InstrId) -> bool,
) -> Vec<f64> {
    let (mut cones, mut costs) =
        (Vec::<Cone>::with_capacity(computation.len()), Vec::with_capacity(computation.len()));
    for (id, instruction) in computation.iter() {
        let (mut below, own) = (Cone::default(), own_cost(computation, instruction));
        for (i, operand) in instruction.operands.iter().enumerate() {
            let cone = if instruction.operands[..i.min(2)].contains(operand) {
                Cone::default()
            } else {
                cones[operand.index()]
            };
            below = Cone { work: (below.work + cone.work).min(1e6), loads: below.loads | cone.loads };
        }
        let cone = match instruction.op {
            _ if !fusible(id) => Cone::stored(id),
            // What is costly below a broadcast gets stored, and is then read from cache.
            Op::Broadcast { .. } => Cone { work: below.cost().min(0.5), loads: 0 },
            Op::Reduce { .. } => Cone { work: own * (1.0 + below.cost()), loads: 0 },
            _ => Cone { work: own + below.work, ..below },
        };
        costs.push(cone.cost());
        // A costly op with several users is stored as soon as they part, so they can count on reading it.
        cones.push(if own > 2.0 * LOAD && users[id.index()].len() > 1 { Cone::stored(id) } else { cone });
    }
    costs
}

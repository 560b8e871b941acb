//! Estimates of the arithmetic and memory traffic of a program, counted as XLA counts them.

use crate::{BinaryOp, Computation, Instruction, Module, Op, UnaryOp, WindowDim};
use phlox_shape::Shape;
use std::ops::{Add, Mul};

/// The work in an instruction or a computation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Cost {
    /// Simple arithmetic operations of any type. A multiply-add is two.
    pub flops: f64,
    /// Calls of elementary functions.
    pub transcendentals: f64,
    /// Bytes read and written, if every instruction outside a fusion went through memory.
    pub bytes: f64,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, f64::add)
    }
}

impl Mul<f64> for Cost {
    type Output = Self;

    fn mul(self, times: f64) -> Self {
        self.zip(self, |amount, _| amount * times)
    }
}

impl Cost {
    fn flops(flops: f64) -> Self {
        Self { flops, ..Self::default() }
    }

    fn zip(self, other: Self, f: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            flops: f(self.flops, other.flops),
            transcendentals: f(self.transcendentals, other.transcendentals),
            bytes: f(self.bytes, other.bytes),
        }
    }

    /// The cost of one instruction of a verified `computation`, given the [`Module::costs`] of its module.
    pub fn of(instruction: &Instruction, computation: &Computation, costs: &[Cost]) -> Self {
        let callees = instruction.op.called().map(|id| costs[id.index()]);
        match instruction.op {
            Op::Call { .. } | Op::While { .. } | Op::AsyncStart { .. } => {
                callees.fold(Self::default(), Add::add)
            }
            Op::Conditional { .. } => callees.fold(Self::default(), |a, b| a.zip(b, f64::max)),
            _ => Self {
                bytes: traffic(instruction, computation),
                ..arithmetic(instruction, computation, costs)
            },
        }
    }
}

impl Module {
    /// The cost of running a verified module. A loop counts as one trip, and a conditional as its
    /// dearest branch.
    pub fn cost(&self) -> Cost {
        self.costs()[self.entry_id().index()]
    }

    /// The cost of each computation of a verified module, or zero where the entry does not reach it.
    pub fn costs(&self) -> Vec<Cost> {
        let mut costs = vec![Cost::default(); self.ids().len()];
        for id in self.post_order() {
            let each = self[id].iter().map(|(_, instruction)| Cost::of(instruction, &self[id], &costs));
            costs[id.index()] = each.fold(Cost::default(), Add::add);
        }
        costs
    }
}

impl Op {
    /// Whether this is an element-wise elementary function, which costs many simple operations.
    #[doc(hidden)]
    pub fn is_transcendental(&self) -> bool {
        use UnaryOp::*;
        match self {
            Self::Unary(op) => match op {
                Abs | Ceil | Clz | Floor | Imag | IsFinite | Negate | Not | Popcnt | Real | RoundAway
                | RoundEven | Sign => false,
                Acos | Acosh | Asin | Asinh | Atanh | Cbrt | Cos | Cosh | Erf | Exp | Exp2 | Expm1 | Log
                | Log1p | Log2 | Logistic | Rsqrt | Sin | Sinh | Sqrt | Tan | Tanh | Lgamma | Digamma => true,
            },
            Self::Binary(op) => matches!(op, BinaryOp::Atan2 | BinaryOp::Power),
            _ => false,
        }
    }
}

/// The dimensions of an array, or of a tuple's first.
fn dims(shape: &Shape) -> &[usize] {
    match shape {
        Shape::Array(array) => array.dims(),
        Shape::Tuple(elements) => elements.first().map_or(&[], dims),
        Shape::Token => &[],
    }
}

fn product(sizes: impl IntoIterator<Item = usize>) -> f64 {
    sizes.into_iter().map(|size| size as f64).product()
}

fn arithmetic(instruction: &Instruction, computation: &Computation, costs: &[Cost]) -> Cost {
    let operand = |i: usize| dims(&computation[instruction.operands[i]].shape);
    let elements = |i: usize| product(operand(i).iter().copied());
    let result = dims(&instruction.shape);
    let outputs = product(result.iter().copied());
    let taps = |window: &[WindowDim]| product(window.iter().map(|dim| dim.size));
    let contracted = |dims: &[usize]| product(dims.iter().map(|&d| operand(0)[d]));
    match &instruction.op {
        op if op.is_transcendental() => Cost { transcendentals: outputs, ..Cost::default() },
        Op::Fma => Cost::flops(2.0 * outputs),
        op if op.is_elementwise() => Cost::flops(outputs),
        Op::Rng(_) => Cost { transcendentals: outputs, ..Cost::default() },
        Op::RngBitGenerator(_) => {
            let bits = instruction.shape.subshape(&[1]).map_or(&[][..], |(bits, _)| dims(bits));
            Cost { transcendentals: product(bits.iter().copied()), ..Cost::default() }
        }
        Op::Reduce { reducer, .. } => costs[reducer.index()] * (elements(0) - outputs).max(0.0),
        Op::ReduceWindow { window, reducer } => costs[reducer.index()] * (outputs * (taps(window) - 1.0)),
        Op::SelectAndScatter { window, select, scatter } => {
            (costs[select.index()] * (taps(window) - 1.0) + costs[scatter.index()]) * elements(1)
        }
        Op::Scatter(scatter) => costs[scatter.combiner.index()] * elements(instruction.operands.len() - 1),
        Op::Map { body } => costs[body.index()] * outputs,
        Op::Scan(scan) => costs[scan.body.index()] * operand(0)[scan.dim] as f64,
        Op::Fusion(fusion) => costs[fusion.body.index()],
        Op::Dot(dot) => Cost::flops(2.0 * outputs * contracted(&dot.lhs_contracting)),
        Op::RaggedDot(ragged) => {
            let per_group = usize::from(ragged.dot.lhs_contracting.contains(&ragged.lhs_ragged[0]));
            let outputs = product(result[per_group..].iter().copied());
            Cost::flops(2.0 * outputs * contracted(&ragged.dot.lhs_contracting))
        }
        Op::Convolution(convolution) => {
            let (output, kernel) = (&convolution.output, &convolution.kernel);
            let channels = [result[output.batch], result[output.feature], operand(1)[kernel.input_feature]];
            let pairs = convolution.window.iter().enumerate().map(|(i, window)| {
                useful_taps(window, operand(0)[convolution.input.spatial[i]], result[output.spatial[i]])
            });
            Cost::flops(2.0 * product(channels) * pairs.product::<f64>())
        }
        Op::Sort { .. } => Cost::flops(elements(0) * elements(0).max(1.0).log2().ceil()),
        Op::TopK { .. } => Cost::flops(elements(0)),
        Op::Fft { lengths, .. } => {
            Cost::flops(8.0 * elements(0) * lengths.iter().map(|n| f64::from(n.max(&1).ilog2())).sum::<f64>())
        }
        Op::Cholesky { .. } => Cost::flops(outputs * result[result.len() - 1] as f64 / 3.0),
        Op::TriangularSolve(_) => Cost::flops(outputs * operand(0)[result.len() - 1] as f64),
        Op::BatchNormInference(_) => Cost::flops(3.0 * outputs),
        Op::BatchNormTraining(_) | Op::BatchNormGrad(_) => Cost::flops(7.0 * outputs),
        _ => Cost::default(),
    }
}

/// The number of (output, tap) pairs along one dimension that meet an element rather than padding.
fn useful_taps(window: &WindowDim, size: usize, outputs: usize) -> f64 {
    /// Beyond this many pairs the edges hardly matter, and counting would be slow.
    const EXACT_LIMIT: f64 = 65536.0;
    let pairs = outputs as f64 * window.size as f64;
    if pairs > EXACT_LIMIT {
        return pairs / window.base_dilation as f64;
    }
    let useful = |output| (0..window.size).filter(|&tap| window.source(output, tap, size).is_some()).count();
    (0..outputs).map(useful).sum::<usize>() as f64
}

fn traffic(instruction: &Instruction, computation: &Computation) -> f64 {
    let operands = instruction.operands.iter().map(|&id| computation[id].shape.bytes() as f64);
    let result = || instruction.shape.bytes() as f64;
    match instruction.op {
        Op::Parameter(_)
        | Op::Constant(_)
        | Op::Tuple
        | Op::GetTupleElement(_)
        | Op::Bitcast
        | Op::OptBarrier
        | Op::AddDependency
        | Op::Domain
        | Op::AsyncUpdate
        | Op::AsyncDone
        | Op::AllReduceDone
        | Op::AllGatherDone
        | Op::CollectivePermuteDone
        | Op::CopyDone => 0.0,
        Op::Slice(_) | Op::DynamicSlice { .. } | Op::Gather(_) => {
            2.0 * result() + operands.skip(1).sum::<f64>()
        }
        Op::DynamicUpdateSlice => operands.clone().skip(1).chain(operands.skip(1).take(1)).sum(),
        Op::Scatter(_) => {
            let from_indices = operands.skip(instruction.operands.len() / 2).enumerate();
            from_indices.map(|(i, bytes)| if i == 0 { bytes } else { 3.0 * bytes }).sum()
        }
        _ => result() + operands.sum::<f64>(),
    }
}

//! The ops, each with its attributes.

use crate::{
    BatchNorm, BinaryOp, Channel, Collective, CollectiveKind, ComputationId, Convolution, CustomCall,
    Direction, Distribution, Dot, FftKind, Fusion, Gather, PadDim, RaggedDot, RngAlgorithm, Scan, Scatter,
    SliceDim, TriangularSolve, UnaryOp, WindowDim,
};
use phlox_shape::{Literal, Shape};
use smallvec::{SmallVec, smallvec};

/// What an instruction computes. Lists in parentheses are its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// The computation's parameter with this number.
    Parameter(usize),
    /// A fixed value.
    Constant(Literal),
    /// Each element's index in one dimension.
    Iota {
        /// The dimension to count along.
        dim: usize,
    },
    /// An element-wise function of one operand.
    Unary(UnaryOp),
    /// An element-wise function of two operands.
    Binary(BinaryOp),
    /// `a * b + c`, rounded once.
    Fma,
    /// An element-wise comparison.
    Compare {
        /// The question.
        direction: Direction,
        /// Whether floats are ordered by their bits, from -NaN to +NaN.
        total_order: bool,
    },
    /// (predicate, on true, on false).
    Select,
    /// (low, operand, high).
    Clamp,
    /// Conversion to the result's element type.
    Convert,
    /// The same bits as another element type.
    BitcastConvert,
    /// Rounds to a narrower format and back.
    ReducePrecision {
        /// The format's exponent width.
        exponent_bits: u32,
        /// The format's fraction width.
        mantissa_bits: u32,
    },
    /// (operand, random bits).
    StochasticConvert,
    /// Repeats the operand.
    Broadcast {
        /// The result dimension of each operand dimension.
        dims: Vec<usize>,
    },
    /// The same elements, in row-major order, with other dimensions.
    Reshape,
    /// (operand, the size of each result dimension...).
    DynamicReshape,
    /// The same memory under another shape and layout.
    Bitcast,
    /// Reorders dimensions.
    Transpose {
        /// The operand dimension of each result dimension.
        permutation: Vec<usize>,
    },
    /// Flips dimensions.
    Reverse {
        /// The dimensions to flip.
        dims: Vec<usize>,
    },
    /// A static, strided part of the operand.
    Slice(Vec<SliceDim>),
    /// (operand, padding value).
    Pad(Vec<PadDim>),
    /// Joins the operands.
    Concatenate {
        /// The dimension to join along.
        dim: usize,
    },
    /// The operand, perhaps in another layout.
    Copy,
    /// (operand, starts...), the starts being clamped.
    DynamicSlice {
        /// The slice's dimensions.
        sizes: Vec<usize>,
    },
    /// (operand, update, starts...), the starts being clamped.
    DynamicUpdateSlice,
    /// Slices at computed places.
    Gather(Box<Gather>),
    /// Updates at computed places.
    Scatter(Box<Scatter>),
    /// (operands..., initial values...).
    Reduce {
        /// The dimensions to remove.
        dims: Vec<usize>,
        /// Takes the accumulators, then the elements.
        reducer: ComputationId,
    },
    /// (operands..., initial values...).
    ReduceWindow {
        /// One entry for each dimension.
        window: Vec<WindowDim>,
        /// Takes the accumulators, then the elements.
        reducer: ComputationId,
    },
    /// (operand, source, initial value).
    SelectAndScatter {
        /// One entry for each dimension.
        window: Vec<WindowDim>,
        /// Whether to keep the first of two elements.
        select: ComputationId,
        /// Accumulates a source element.
        scatter: ComputationId,
    },
    /// Applies a computation to each element.
    Map {
        /// A function of scalars.
        body: ComputationId,
    },
    /// Carries state along a dimension.
    Scan(Scan),
    /// A general contraction.
    Dot(Box<Dot>),
    /// A contraction in groups of varying size.
    RaggedDot(Box<RaggedDot>),
    /// (input, kernel).
    Convolution(Box<Convolution>),
    /// Sorts the operands together.
    Sort {
        /// The dimension to sort along.
        dim: usize,
        /// Whether equal elements keep their order.
        stable: bool,
        /// Less-than, taking two elements of each operand in turn.
        comparator: ComputationId,
    },
    /// The extreme values of the last dimension and their indices.
    TopK {
        /// How many to keep.
        k: usize,
        /// Whether to keep the largest, or the smallest.
        largest: bool,
    },
    /// A Fourier transform.
    Fft {
        /// The transform.
        kind: FftKind,
        /// The lengths of the trailing dimensions.
        lengths: Vec<usize>,
    },
    /// The Cholesky factor.
    Cholesky {
        /// Whether to use the lower triangle.
        lower: bool,
    },
    /// Solves a triangular system.
    TriangularSolve(TriangularSolve),
    /// (operand, scale, offset, mean, variance).
    BatchNormInference(BatchNorm),
    /// (operand, scale, offset), giving (result, mean, variance).
    BatchNormTraining(BatchNorm),
    /// (operand, scale, mean, variance, gradient), giving the first three's gradients.
    BatchNormGrad(BatchNorm),
    /// Random numbers from hidden state, given the distribution's two parameters.
    Rng(Distribution),
    /// Takes a state, and gives (state, bits).
    RngBitGenerator(RngAlgorithm),
    /// The hidden 128-bit state, as `u64[2]`.
    RngGetAndUpdateState {
        /// What to add to the state.
        delta: i64,
    },
    /// A tuple of the operands.
    Tuple,
    /// One element of a tuple.
    GetTupleElement(usize),
    /// Runs a computation.
    Call {
        /// The computation.
        body: ComputationId,
        /// Whether this is a composite, named by its frontend attributes.
        composite: bool,
    },
    /// Runs a computation as one step.
    Fusion(Box<Fusion>),
    /// A loop over one state.
    While {
        /// Whether to go on.
        condition: ComputationId,
        /// The next state.
        body: ComputationId,
    },
    /// (selector, one argument for each branch).
    Conditional {
        /// For a `pred` selector, the true branch and then the false.
        branches: Vec<ComputationId>,
    },
    /// A function known by name.
    CustomCall(Box<CustomCall>),
    /// The operand, hidden from optimisation.
    OptBarrier,
    /// A token that follows the operands.
    AfterAll,
    /// (operand, token).
    AddDependency,
    /// The operand, at a boundary between shardings.
    Domain,
    /// Gives ((operands...), result, context...).
    AsyncStart {
        /// The computation to run.
        body: ComputationId,
        /// The execution thread's name.
        thread: String,
    },
    /// Passes on the value of an `async-start`.
    AsyncUpdate,
    /// The result of an `async-start`.
    AsyncDone,
    /// Gives (copy, operand, context).
    CopyStart,
    /// The result of a `copy-start`.
    CopyDone,
    /// Takes a token, and gives (data, token).
    Infeed {
        /// Opaque settings.
        config: Vec<u8>,
    },
    /// (data, token), giving a token.
    Outfeed {
        /// Opaque settings.
        config: Vec<u8>,
        /// The data's shape, with the layout to send it in.
        shape: Shape,
    },
    /// (data, token), giving (data, context, token).
    Send(Channel),
    /// The token of a `send`.
    SendDone(Channel),
    /// Takes a token, and gives (data, context, token).
    Recv(Channel),
    /// The (data, token) of a `recv`.
    RecvDone(Channel),
    /// A dimension's size at run time, as `s32`.
    GetDimensionSize {
        /// The dimension.
        dim: usize,
    },
    /// (operand, size), making a dimension dynamic.
    SetDimensionSize {
        /// The dimension.
        dim: usize,
    },
    /// The number of the running replica, as `u32`.
    ReplicaId,
    /// The number of the running partition, as `u32`.
    PartitionId,
    /// Trades values with other devices.
    Collective(Box<Collective>),
    /// The result of an `all-reduce-start`.
    AllReduceDone,
    /// The result of an `all-gather-start`.
    AllGatherDone,
    /// The result of a `collective-permute-start`.
    CollectivePermuteDone,
}

/// Serves both shared and mutable access, so that the two lists cannot drift apart.
macro_rules! called {
    ($op:expr, $iter:ident, $($borrow:tt)+) => {
        match $op {
            Op::Reduce { reducer: body, .. }
            | Op::ReduceWindow { reducer: body, .. }
            | Op::Sort { comparator: body, .. }
            | Op::Map { body }
            | Op::Call { body, .. }
            | Op::AsyncStart { body, .. } => smallvec![body],
            Op::SelectAndScatter { select, scatter, .. } => smallvec![select, scatter],
            Op::While { condition, body } => smallvec![condition, body],
            Op::Conditional { branches } => branches.$iter().collect(),
            Op::CustomCall(call) => call.called.$iter().collect(),
            Op::Scatter(scatter) => smallvec![$($borrow)+ scatter.combiner],
            Op::Scan(scan) => smallvec![$($borrow)+ scan.body],
            Op::Fusion(fusion) => smallvec![$($borrow)+ fusion.body],
            Op::Collective(collective) => match $($borrow)+ collective.kind {
                CollectiveKind::AllReduce { reducer } | CollectiveKind::ReduceScatter { reducer, .. } => {
                    smallvec![reducer]
                }
                _ => SmallVec::new(),
            },
            _ => SmallVec::new(),
        }
    };
}

impl Op {
    /// The opcode in HLO text and protobuf.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Parameter(_) => "parameter",
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Fma => "fma",
            Self::Compare { .. } => "compare",
            Self::Select => "select",
            Self::Clamp => "clamp",
            Self::Convert => "convert",
            Self::BitcastConvert => "bitcast-convert",
            Self::ReducePrecision { .. } => "reduce-precision",
            Self::StochasticConvert => "stochastic-convert",
            Self::Broadcast { .. } => "broadcast",
            Self::Reshape => "reshape",
            Self::DynamicReshape => "dynamic-reshape",
            Self::Bitcast => "bitcast",
            Self::Transpose { .. } => "transpose",
            Self::Reverse { .. } => "reverse",
            Self::Slice(_) => "slice",
            Self::Pad(_) => "pad",
            Self::Concatenate { .. } => "concatenate",
            Self::Copy => "copy",
            Self::DynamicSlice { .. } => "dynamic-slice",
            Self::DynamicUpdateSlice => "dynamic-update-slice",
            Self::Gather(_) => "gather",
            Self::Scatter(_) => "scatter",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce-window",
            Self::SelectAndScatter { .. } => "select-and-scatter",
            Self::Map { .. } => "map",
            Self::Scan(_) => "scan",
            Self::Dot(_) => "dot",
            Self::RaggedDot(_) => "ragged-dot",
            Self::Convolution(_) => "convolution",
            Self::Sort { .. } => "sort",
            Self::TopK { .. } => "topk",
            Self::Fft { .. } => "fft",
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular-solve",
            Self::BatchNormInference(_) => "batch-norm-inference",
            Self::BatchNormTraining(_) => "batch-norm-training",
            Self::BatchNormGrad(_) => "batch-norm-grad",
            Self::Rng(_) => "rng",
            Self::RngBitGenerator(_) => "rng-bit-generator",
            Self::RngGetAndUpdateState { .. } => "rng-get-and-update-state",
            Self::Tuple => "tuple",
            Self::GetTupleElement(_) => "get-tuple-element",
            Self::Call { .. } => "call",
            Self::Fusion(_) => "fusion",
            Self::While { .. } => "while",
            Self::Conditional { .. } => "conditional",
            Self::CustomCall(_) => "custom-call",
            Self::OptBarrier => "opt-barrier",
            Self::AfterAll => "after-all",
            Self::AddDependency => "add-dependency",
            Self::Domain => "domain",
            Self::AsyncStart { .. } => "async-start",
            Self::AsyncUpdate => "async-update",
            Self::AsyncDone => "async-done",
            Self::CopyStart => "copy-start",
            Self::CopyDone => "copy-done",
            Self::Infeed { .. } => "infeed",
            Self::Outfeed { .. } => "outfeed",
            Self::Send(_) => "send",
            Self::SendDone(_) => "send-done",
            Self::Recv(_) => "recv",
            Self::RecvDone(_) => "recv-done",
            Self::GetDimensionSize { .. } => "get-dimension-size",
            Self::SetDimensionSize { .. } => "set-dimension-size",
            Self::ReplicaId => "replica-id",
            Self::PartitionId => "partition-id",
            Self::Collective(collective) => collective.name(),
            Self::AllReduceDone => "all-reduce-done",
            Self::AllGatherDone => "all-gather-done",
            Self::CollectivePermuteDone => "collective-permute-done",
        }
    }

    /// The computations that this op runs.
    pub fn called(&self) -> impl Iterator<Item = ComputationId> {
        let called: SmallVec<[&ComputationId; 2]> = called!(self, iter, &);
        called.into_iter().copied()
    }

    /// The computations that this op runs, for renumbering.
    pub fn called_mut(&mut self) -> impl Iterator<Item = &mut ComputationId> {
        let called: SmallVec<[&mut ComputationId; 2]> = called!(self, iter_mut, &mut);
        called.into_iter()
    }

    /// Whether each result element depends only on the operands' elements at its own index.
    /// `bitcast-convert` is left out because it may change the dimensions.
    pub fn is_elementwise(&self) -> bool {
        matches!(
            self,
            Self::Unary(_)
                | Self::Binary(_)
                | Self::Fma
                | Self::Compare { .. }
                | Self::Select
                | Self::Clamp
                | Self::Convert
                | Self::ReducePrecision { .. }
                | Self::StochasticConvert
        )
    }

    /// Whether the op itself, apart from any computation it calls, does more than give a result.
    pub fn has_side_effect(&self) -> bool {
        match self {
            Self::CustomCall(call) => call.has_side_effect,
            // Every device must meet its collectives, and in one order.
            Self::Collective(_)
            | Self::Rng(_)
            | Self::RngGetAndUpdateState { .. }
            | Self::Infeed { .. }
            | Self::Outfeed { .. }
            | Self::Send(_)
            | Self::SendDone(_)
            | Self::Recv(_)
            | Self::RecvDone(_) => true,
            _ => false,
        }
    }
}

//! The attributes of the ops that have several.

use crate::{ComputationId, FusionKind, OperandPrecision, Transpose};
use phlox_shape::{ElementType, Shape};

/// One dimension of a `slice`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceDim {
    /// The first index.
    pub start: usize,
    /// The index to stop before.
    pub limit: usize,
    /// The step between indices.
    pub stride: usize,
}

/// One dimension of a `pad`. Negative edges remove elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PadDim {
    /// Elements added before the first.
    pub low: i64,
    /// Elements added after the last.
    pub high: i64,
    /// Elements added between neighbours.
    pub interior: usize,
}

/// One dimension of a sliding window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDim {
    /// The number of taps.
    pub size: usize,
    /// The step between windows.
    pub stride: usize,
    /// Padding before the dilated operand.
    pub low: i64,
    /// Padding after the dilated operand.
    pub high: i64,
    /// The distance between taps.
    pub window_dilation: usize,
    /// The distance between the operand's elements.
    pub base_dilation: usize,
    /// Whether a convolution's kernel is flipped.
    pub reversed: bool,
}

/// A window of one tap that visits every element.
impl Default for WindowDim {
    fn default() -> Self {
        Self { size: 1, stride: 1, low: 0, high: 0, window_dilation: 1, base_dilation: 1, reversed: false }
    }
}

impl WindowDim {
    /// The element of a dimension of `size` that `tap` of window number `output` meets, unless it meets
    /// padding. The window must be verified, and `output` and `tap` in range.
    pub fn source(&self, output: usize, tap: usize, size: usize) -> Option<usize> {
        let dilated =
            usize::try_from((output * self.stride + tap * self.window_dilation) as i64 - self.low).ok()?;
        Some(dilated / self.base_dilation).filter(|&i| dilated.is_multiple_of(self.base_dilation) && i < size)
    }
}

/// The precision asked of a dot or convolution.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Precision {
    /// One entry for each operand, or none.
    pub operands: Vec<OperandPrecision>,
    /// The algorithm as HLO text names it, such as `dot_bf16_bf16_f32`.
    pub algorithm: Option<String>,
}

/// Where a dot's algorithm rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Rounding {
    /// The type that the operands are converted to.
    pub operands: ElementType,
    /// The fraction width that they are then rounded to, if the type has more.
    pub mantissa_bits: Option<u32>,
    /// The type that the sums are rounded to.
    pub result: ElementType,
}

impl Precision {
    /// The rounding that the algorithm asks for. Those that emulate `f32` in several passes get `f32`.
    #[doc(hidden)]
    pub fn rounding(&self) -> Option<Rounding> {
        use ElementType::{Bf16, F16, F32, F64};
        let (operands, mantissa_bits, result) = match self.algorithm.as_deref()?.strip_prefix("dot_")? {
            "f16_f16_f16" => (F16, None, F16),
            "f16_f16_f32" => (F16, None, F32),
            "bf16_bf16_bf16" => (Bf16, None, Bf16),
            "bf16_bf16_f32" | "bf16_bf16_fp8x3" | "bf16_bf16_fp8x4" => (Bf16, None, F32),
            "tf32_tf32_f32" => (F32, Some(10), F32),
            "f64_f64_f64" => (F64, None, F64),
            _ => (F32, None, F32),
        };
        Some(Rounding { operands, mantissa_bits, result })
    }
}

/// A `dot`. The result's dimensions are the batch ones, then the left's free ones, then the right's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Dot {
    /// The left operand's batch dimensions.
    pub lhs_batch: Vec<usize>,
    /// The right operand's batch dimensions.
    pub rhs_batch: Vec<usize>,
    /// The left operand's summed dimensions.
    pub lhs_contracting: Vec<usize>,
    /// The right operand's summed dimensions.
    pub rhs_contracting: Vec<usize>,
    /// The precision.
    pub precision: Precision,
}

impl Dot {
    /// A dot that sums over these dimensions of each operand.
    pub fn new(lhs_contracting: Vec<usize>, rhs_contracting: Vec<usize>) -> Self {
        Self { lhs_contracting, rhs_contracting, ..Self::default() }
    }

    /// The same with batch dimensions.
    #[must_use]
    pub fn with_batch(self, lhs_batch: Vec<usize>, rhs_batch: Vec<usize>) -> Self {
        Self { lhs_batch, rhs_batch, ..self }
    }

    /// The left operand's other dimensions, given its rank.
    pub fn lhs_free(&self, rank: usize) -> Vec<usize> {
        (0..rank).filter(|d| !self.lhs_batch.contains(d) && !self.lhs_contracting.contains(d)).collect()
    }

    /// The right operand's other dimensions, given its rank.
    pub fn rhs_free(&self, rank: usize) -> Vec<usize> {
        (0..rank).filter(|d| !self.rhs_batch.contains(d) && !self.rhs_contracting.contains(d)).collect()
    }
}

/// A `ragged-dot`, whose third operand holds the group sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RaggedDot {
    /// The underlying dot.
    pub dot: Dot,
    /// The left operand's dimension that is split into groups.
    pub lhs_ragged: Vec<usize>,
    /// The right operand's dimension that selects a group.
    pub rhs_group: Vec<usize>,
}

impl RaggedDot {
    /// A dot in groups.
    pub fn new(dot: Dot, lhs_ragged: Vec<usize>, rhs_group: Vec<usize>) -> Self {
        Self { dot, lhs_ragged, rhs_group }
    }

    /// The left operand's dimensions that the group sizes may vary over, given its rank: the batch
    /// dimensions, and those of the ragged dimension's own kind that come before it.
    #[doc(hidden)]
    pub fn outer_dims(&self, rank: usize) -> Vec<usize> {
        let contracting = self.lhs_ragged.iter().any(|d| self.dot.lhs_contracting.contains(d));
        let kind = if contracting { self.dot.lhs_contracting.clone() } else { self.dot.lhs_free(rank) };
        self.dot.lhs_batch.iter().copied().chain(kind).take_while(|d| !self.lhs_ragged.contains(d)).collect()
    }
}

/// The role of each dimension of a convolution's input or output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ImageDims {
    /// The batch dimension.
    pub batch: usize,
    /// The feature dimension.
    pub feature: usize,
    /// The spatial dimensions, in the window's order.
    pub spatial: Vec<usize>,
}

/// The role of each dimension of a convolution's kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KernelDims {
    /// The input feature dimension.
    pub input_feature: usize,
    /// The output feature dimension.
    pub output_feature: usize,
    /// The spatial dimensions, in the window's order.
    pub spatial: Vec<usize>,
}

/// A `convolution`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Convolution {
    /// One entry for each spatial dimension.
    pub window: Vec<WindowDim>,
    /// The input's dimensions.
    pub input: ImageDims,
    /// The kernel's dimensions.
    pub kernel: KernelDims,
    /// The result's dimensions.
    pub output: ImageDims,
    /// The number of groups that the input features form.
    pub feature_groups: usize,
    /// The number of groups that the input batch forms.
    pub batch_groups: usize,
    /// The precision.
    pub precision: Precision,
}

impl Convolution {
    /// A convolution without groups.
    pub fn new(window: Vec<WindowDim>, input: ImageDims, kernel: KernelDims, output: ImageDims) -> Self {
        Self {
            window,
            input,
            kernel,
            output,
            feature_groups: 1,
            batch_groups: 1,
            precision: Precision::default(),
        }
    }
}

/// How a gather or scatter relates its operand, its indices, and its result or updates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IndexingDims {
    /// The dimensions of the result or updates that run within a slice (`offset_dims`, `update_window_dims`).
    pub window: Vec<usize>,
    /// The operand's dimensions that a slice drops (`collapsed_slice_dims`, `inserted_window_dims`).
    pub collapsed: Vec<usize>,
    /// The operand dimension of each index component (`start_index_map`, `scatter_dims_to_operand_dims`).
    pub index_map: Vec<usize>,
    /// The operand's batching dimensions.
    pub operand_batching: Vec<usize>,
    /// The indices' batching dimensions.
    pub indices_batching: Vec<usize>,
    /// The indices' dimension that holds the components; their rank if it is implicit.
    pub index_vector: usize,
}

impl IndexingDims {
    /// The operand dimension that each of `window` runs along, given the operand's rank.
    pub fn operand_window(&self, rank: usize) -> impl Iterator<Item = usize> {
        (0..rank).filter(|d| !self.collapsed.contains(d) && !self.operand_batching.contains(d))
    }
}

/// A `gather` of (operand, indices).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Gather {
    /// The dimension numbers.
    pub dims: IndexingDims,
    /// The slice's size in each of the operand's dimensions.
    pub slice_sizes: Vec<usize>,
    /// Whether the indices are promised to be sorted.
    pub sorted: bool,
}

impl Gather {
    /// A gather with no promise about its indices.
    pub fn new(dims: IndexingDims, slice_sizes: Vec<usize>) -> Self {
        Self { dims, slice_sizes, sorted: false }
    }
}

/// A `scatter` of (operands..., indices, updates...).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Scatter {
    /// The dimension numbers.
    pub dims: IndexingDims,
    /// Combines the current elements with the updates.
    pub combiner: ComputationId,
    /// Whether the indices are promised to be sorted.
    pub sorted: bool,
    /// Whether the indices are promised to be distinct.
    pub unique: bool,
}

impl Scatter {
    /// A scatter with no promise about its indices.
    pub fn new(dims: IndexingDims, combiner: ComputationId) -> Self {
        Self { dims, combiner, sorted: false, unique: false }
    }
}

/// A `triangular-solve` of (a, b).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TriangularSolve {
    /// Solves `op(a) x = b` if set, and `x op(a) = b` if not.
    pub left_side: bool,
    /// Whether `a` is in the lower triangle.
    pub lower: bool,
    /// Whether the diagonal is taken to be ones.
    pub unit_diagonal: bool,
    /// The `op` applied to `a`.
    pub transpose: Transpose,
}

/// The attributes of the batch-norm ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchNorm {
    epsilon_bits: u32,
    /// The feature dimension.
    pub feature: usize,
}

impl BatchNorm {
    /// Normalises over every dimension but `feature`.
    pub fn new(epsilon: f32, feature: usize) -> Self {
        Self { epsilon_bits: epsilon.to_bits(), feature }
    }

    /// What is added to the variance.
    pub fn epsilon(self) -> f32 {
        f32::from_bits(self.epsilon_bits)
    }
}

/// A `scan` of (inputs..., initial carries...), giving (outputs..., final carries...).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Scan {
    /// Takes one slice of each input and the carries; gives one slice of each output and the carries.
    pub body: ComputationId,
    /// The dimension to run along.
    pub dim: usize,
    /// The number of carries.
    pub carries: usize,
    /// Whether to run from the end.
    pub reverse: bool,
    /// Whether the body is associative, if known.
    pub associative: Option<bool>,
}

impl Scan {
    /// A scan from the start.
    pub fn new(body: ComputationId, dim: usize, carries: usize) -> Self {
        Self { body, dim, carries, reverse: false, associative: None }
    }
}

/// A part of an instruction's result that must live in the memory of a part of an operand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OperandAlias {
    /// The tuple path within the result.
    pub output: Vec<usize>,
    /// The operand's number.
    pub operand: usize,
    /// The tuple path within the operand.
    pub operand_path: Vec<usize>,
}

/// A `custom-call`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CustomCall {
    /// The name of the function.
    pub target: String,
    /// The function's own settings.
    pub backend_config: Vec<u8>,
    /// XLA's `CustomCallApiVersion`; 4 is the typed FFI.
    pub api_version: i32,
    /// Whether the call must run even if its result is unused.
    pub has_side_effect: bool,
    /// The operands' shapes with the layouts that the function needs, if it constrains them.
    pub operand_layouts: Option<Vec<Shape>>,
    /// The results that the function writes over its operands.
    pub aliases: Vec<OperandAlias>,
    /// The computations that the function is given.
    pub called: Vec<ComputationId>,
}

impl CustomCall {
    /// The target that takes nothing, and gives an array with any contents.
    #[doc(hidden)]
    pub const ALLOCATE: &str = "AllocateBuffer";

    /// A call of `target` with no settings.
    pub fn new(target: impl Into<String>) -> Self {
        Self { target: target.into(), ..Self::default() }
    }

    /// Whether it is one of the two that pass between a whole array and each device's part of it.
    #[doc(hidden)]
    pub fn is_manual_boundary(&self) -> bool {
        matches!(&*self.target, "SPMDFullToShardShape" | "SPMDShardToFullShape")
    }
}

/// A claim that a fusion can write one leaf of its result over an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Overwrite {
    /// The number of the result's leaf.
    pub output: usize,
    /// The operand's number. The claim covers this use alone, not another operand in the same memory.
    pub operand: usize,
    /// Whether the fusion only updates the leaf, which must therefore start as the operand.
    pub required: bool,
}

/// A `fusion`: a call that is compiled as one step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Fusion {
    /// The kind.
    pub kind: FusionKind,
    /// The fused computation.
    pub body: ComputationId,
    /// What the code generator allows buffer assignment to share. No serialised form carries this.
    #[doc(hidden)]
    pub overwrites: Vec<Overwrite>,
    /// Temporary memory that the step needs while it runs. No serialised form carries this.
    #[doc(hidden)]
    pub scratch_bytes: usize,
}

impl Fusion {
    /// A fusion that makes no claims about memory.
    pub fn new(kind: FusionKind, body: ComputationId) -> Self {
        Self { kind, body, overwrites: Vec::new(), scratch_bytes: 0 }
    }
}

/// The channel of a `send` or `recv`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channel {
    /// Pairs the two ends.
    pub id: i64,
    /// Whether the other end is the host.
    pub host: bool,
}

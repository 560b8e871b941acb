//! The description of each operation. Sizes, strides and offsets count elements, and arrays are dense
//! and row-major unless strides are given.

use phlox_shape::{ElementType, FloatFormat, Specials};
use serde::{Deserialize, Serialize};

/// One operation. Each lists its buffers: inputs, then outputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Call {
    /// (a, b, c).
    Gemm(Gemm),
    /// (a, b, group sizes, c).
    RaggedDot(RaggedDot),
    /// (input, kernel, output).
    Conv(Conv),
    /// (input, output).
    Transpose(Transpose),
    /// (inputs..., outputs...).
    Sort(Sort),
    /// (input, values, s32 indices).
    TopK(TopK),
    /// (input, output).
    Scan(Scan),
    /// (input, output).
    Fft(Fft),
    /// (a, factor), and then s32 orders if it reports them.
    Cholesky(Cholesky),
    /// (a, b, x).
    TriangularSolve(TriangularSolve),
    /// (operand, source, scalar initial value, output).
    SelectAndScatter(SelectAndScatter),
}

/// The element types of a contraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GemmTypes {
    /// The left operand, or a convolution's input.
    pub a: ElementType,
    /// The right operand, or a convolution's kernel.
    pub b: ElementType,
    /// The result.
    pub c: ElementType,
}

impl GemmTypes {
    /// One type throughout.
    pub fn uniform(ty: ElementType) -> Self {
        Self { a: ty, b: ty, c: ty }
    }
}

/// One axis of a contraction. The stride of the array that lacks the axis is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GemmAxis {
    /// The number of steps.
    pub size: usize,
    /// The stride in `a`.
    pub a: isize,
    /// The stride in `b`.
    pub b: isize,
    /// The stride in `c`.
    pub c: isize,
}

/// `c[batch, m, n] = sum over k of a[batch, m, k] * b[batch, k, n]`, each index being any number of axes
/// in any order. The strides of `c` must be those of a dense array, with its axes in any order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gemm {
    /// The element types; see [`Gemm::supports`].
    pub types: GemmTypes,
    /// The axes of all three arrays.
    pub batch: Vec<GemmAxis>,
    /// The axes of `a` and `c`.
    pub m: Vec<GemmAxis>,
    /// The axes of `b` and `c`.
    pub n: Vec<GemmAxis>,
    /// The axes of `a` and `b`.
    pub k: Vec<GemmAxis>,
    /// The element of `a` at which every index is zero.
    pub a_offset: usize,
    /// The element of `b` at which every index is zero.
    pub b_offset: usize,
}

impl Gemm {
    /// Whether a [`Gemm`], [`RaggedDot`] or [`Conv`] takes these types.
    pub fn supports(a: ElementType, b: ElementType, c: ElementType) -> bool {
        use ElementType::*;
        matches!(
            (a, b, c),
            (F32 | Bf16 | F16 | S8, F32 | Bf16 | F16 | S8, F32 | Bf16 | F16) | (S8 | U8, S8 | U8, S32)
        ) || (a == c && b == c && matches!(c, F64 | S32 | S64 | U32 | U64 | C64 | C128))
    }
}

/// Which axis of a [`RaggedDot`] is split into groups. In each mode `a` is `[batch, m, k]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RaggedMode {
    /// `b` is `[batch, groups, k, n]` and `c` is `[batch, m, n]`. Rows after the last group are zero.
    NonContracting,
    /// `b` is `[batch, k, n]` and `c` is `[groups, batch, m, n]`.
    Contracting,
    /// `b` is `[batch, k, n]` and `c` is `[batch, m, n]`. The group sizes have no effect, and are not read.
    Batch,
}

/// A contraction in consecutive groups, whose sizes are a `[batch, groups]` array. A negative size counts
/// as zero, and groups are cut off at the end of the axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RaggedDot {
    /// The element types; see [`Gemm::supports`].
    pub types: GemmTypes,
    /// The type of the group sizes: an integer of 8 to 64 bits.
    pub size_type: ElementType,
    /// The ragged axis.
    pub mode: RaggedMode,
    /// The number of independent problems.
    pub batch: usize,
    /// The number of groups.
    pub groups: usize,
    /// The rows of `a`.
    pub m: usize,
    /// The columns of `b`.
    pub n: usize,
    /// The length of the sums.
    pub k: usize,
}

/// One dimension of a strided array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dim {
    /// The number of elements.
    pub size: usize,
    /// The distance between them.
    pub stride: isize,
}

/// One spatial dimension of a [`Conv`]. The output's size stands in for the high padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConvDim {
    /// The dimension in the input.
    pub input: Dim,
    /// The dimension in the kernel.
    pub kernel: Dim,
    /// The dimension in the output.
    pub output: Dim,
    /// The step between windows.
    pub stride: usize,
    /// The padding before the dilated input.
    pub low: i64,
    /// The distance between taps.
    pub window_dilation: usize,
    /// The distance between the input's elements.
    pub base_dilation: usize,
    /// Whether the kernel is flipped.
    pub reversed: bool,
}

/// XLA's convolution, with each dimension as its array has it. The output must be dense, with its
/// dimensions in any order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Conv {
    /// The element types; see [`Gemm::supports`].
    pub types: GemmTypes,
    /// The input's batch dimension.
    pub input_batch: Dim,
    /// The input's feature dimension.
    pub input_feature: Dim,
    /// The kernel's input feature dimension.
    pub kernel_input: Dim,
    /// The kernel's output feature dimension.
    pub kernel_output: Dim,
    /// The output's batch dimension.
    pub output_batch: Dim,
    /// The output's feature dimension.
    pub output_feature: Dim,
    /// The spatial dimensions.
    pub spatial: Vec<ConvDim>,
    /// The number of groups that the input features form.
    pub feature_groups: usize,
    /// The number of groups that the input batch forms.
    pub batch_groups: usize,
    /// Whether each output must be a sum of the products as they are written.
    pub direct: bool,
}

/// A permutation of an array's dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Transpose {
    /// The size of an element: 1, 2, 4, 8 or 16.
    pub element_bytes: usize,
    /// The input's dimensions.
    pub dims: Vec<usize>,
    /// The input dimension that each output dimension is.
    pub permutation: Vec<usize>,
}

/// How floating-point keys are ordered. Integers ignore it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FloatOrder {
    /// IEEE 754's total order: -NaN, -inf, -0, +0, +inf, +NaN.
    Total,
    /// JAX's order: the zeros are equal, and all NaNs are equal and greatest. Denormals are zeros too if
    /// the thread flushes them.
    Jax,
}

/// One key of a [`Sort`]. Its operand's type says whether it is signed, unsigned or floating-point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortKey {
    /// The operand's number.
    pub operand: usize,
    /// Whether greater keys go first. Equal ones still keep their order.
    pub descending: bool,
    /// The order of floats.
    pub order: FloatOrder,
}

impl SortKey {
    /// Whether this type can be the key of a [`Sort`] or [`TopK`].
    pub fn supports(ty: ElementType) -> bool {
        let signed_zeros =
            |f: FloatFormat| f.signed && matches!(f.specials, Specials::Ieee | Specials::NanAllOnes);
        ty.bits() >= 8 && (ty.is_integer() || ty.float_format().is_some_and(signed_zeros))
    }
}

/// A stable sort of `[outer, len, inner]` arrays along the middle axis.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sort {
    /// The type of each operand.
    pub operands: Vec<ElementType>,
    /// The product of the dimensions before the axis.
    pub outer: usize,
    /// The length of the axis.
    pub len: usize,
    /// The product of the dimensions after the axis.
    pub inner: usize,
    /// The keys, most significant first. With none, [`Env::comparator`](crate::Env::comparator) decides.
    pub keys: Vec<SortKey>,
    /// The `s32` or `s64` operands, none of them a key, that count along the axis. Their inputs are not read.
    pub counting: Vec<usize>,
    /// The operands whose outputs are not written. At least one must be left.
    pub unwanted: Vec<usize>,
}

/// The first `k` of each row of a `[rows, len]` array in total order. Ties go to the lower index.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TopK {
    /// The element type; see [`SortKey::supports`].
    pub ty: ElementType,
    /// The number of rows.
    pub rows: usize,
    /// The length of a row.
    pub len: usize,
    /// How many to keep.
    pub k: usize,
    /// Whether to keep the largest rather than the smallest.
    pub largest: bool,
}

/// What a [`Scan`] accumulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScanOp {
    /// The sum.
    Add,
    /// The product.
    Mul,
    /// The maximum, or NaN if there is one.
    Max,
    /// The minimum, or NaN if there is one.
    Min,
}

/// An inclusive cumulative reduction of an `[outer, len, inner]` array along the middle axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scan {
    /// The element type: f32, f64, s32, s64, u32 or u64.
    pub ty: ElementType,
    /// The reduction.
    pub op: ScanOp,
    /// The product of the dimensions before the axis.
    pub outer: usize,
    /// The length of the axis.
    pub len: usize,
    /// The product of the dimensions after the axis.
    pub inner: usize,
    /// Whether to run from the end.
    pub reverse: bool,
}

/// The direction and domain of an [`Fft`]. The inverse ones divide by the number of points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FftKind {
    /// Complex to complex.
    Fft,
    /// The inverse of `Fft`.
    Ifft,
    /// Real to complex; the last axis of length `n` becomes `n / 2 + 1`, or 0 if `n` is.
    Rfft,
    /// The inverse of `Rfft`.
    Irfft,
}

/// A discrete Fourier transform over the trailing axes of a `[batch, lengths...]` array.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fft {
    /// The kind.
    pub kind: FftKind,
    /// The precision: f32 or c64, or else f64 or c128.
    pub ty: ElementType,
    /// The product of the leading dimensions.
    pub batch: usize,
    /// XLA's `fft_length`: the transformed dimensions, as the real side has them.
    pub lengths: Vec<usize>,
}

/// The Cholesky factors of `[batch, n, n]` matrices. Only one triangle is read, and the other is zero in
/// the result. A matrix that is not positive definite gives all NaN.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cholesky {
    /// The element type: f32, f64, c64 or c128.
    pub ty: ElementType,
    /// The number of matrices.
    pub batch: usize,
    /// Their order.
    pub n: usize,
    /// Whether to use the lower triangle.
    pub lower: bool,
    /// Whether to give, for each matrix, the order of its first leading minor that is not positive, or else 0.
    pub reports: bool,
}

/// Solves `op(a) x = b` or `x op(a) = b`, where `b` and `x` are `[batch, m, n]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TriangularSolve {
    /// The element type: f32, f64, c64 or c128.
    pub ty: ElementType,
    /// The number of systems.
    pub batch: usize,
    /// The rows of `b`.
    pub m: usize,
    /// The columns of `b`.
    pub n: usize,
    /// Whether `a` is on the left, and so is `[batch, m, m]` rather than `[batch, n, n]`.
    pub left_side: bool,
    /// Whether `a` is in the lower triangle.
    pub lower: bool,
    /// Whether the diagonal is taken to be ones.
    pub unit_diagonal: bool,
    /// Whether `op` transposes.
    pub transpose: bool,
    /// Whether `op` conjugates. The adjoint sets both.
    pub conjugate: bool,
}

/// The comparison `select(kept, next)` under which a window keeps the element that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Select {
    /// `kept >= next`.
    Ge,
    /// `kept > next`.
    Gt,
    /// `kept <= next`.
    Le,
    /// `kept < next`.
    Lt,
}

/// One dimension of a [`SelectAndScatter`]. The source's size stands in for the high padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PoolDim {
    /// The operand's size.
    pub operand: usize,
    /// The source's size, which is the number of windows.
    pub source: usize,
    /// The number of taps.
    pub window: usize,
    /// The step between windows.
    pub stride: usize,
    /// The padding before the operand. Padding is never selected.
    pub low: i64,
}

/// Adds each source element to the element that its window selects, starting from the initial value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SelectAndScatter {
    /// The element type: f32 or f64.
    pub ty: ElementType,
    /// The selection.
    pub select: Select,
    /// The dimensions.
    pub dims: Vec<PoolDim>,
}

//! Values under construction, with their methods and operators.

use super::Builder;
use crate::{BinaryOp, ComputationId, Direction, Dot, InstrId, Op, PadDim, SliceDim, UnaryOp};
use phlox_shape::{ArrayShape, ElementType, Error, Result, Scalar, Shape};
use std::ops;

/// The result of an instruction in a [`Builder`].
///
/// Element-wise methods and operators take Rust numbers too, and broadcast as NumPy does. They never convert
/// between element types.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    pub(super) builder: &'b Builder<'b>,
    /// The loop body or branch that holds the instruction, or 0.
    pub(super) scope: u32,
    pub(super) id: InstrId,
}

/// A [`Value`], or a Rust number that takes the element type of the value it meets. It must fit that type, as
/// for [`Builder::scalar`].
pub trait Operand<'b> {
    /// This as a value that can be combined with `other`.
    fn beside(self, other: Value<'b>) -> Value<'b>;
}

impl<'b> Operand<'b> for Value<'b> {
    fn beside(self, _: Value<'b>) -> Value<'b> {
        self
    }
}

macro_rules! numbers {
    ($($rust:ty => $variant:ident,)+) => {$(
        impl<'b> Operand<'b> for $rust {
            #[track_caller]
            fn beside(self, other: Value<'b>) -> Value<'b> {
                other.builder.scalar(other.ty(), Scalar::$variant(self as _))
            }
        }
    )+};
}

numbers! { f32 => Float, f64 => Float, i32 => Int, i64 => Int, u32 => Int, u64 => Int, usize => Int, }

macro_rules! shorthands {
    ($general:ident($enum:ident): $($method:ident $variant:ident),+) => {$(
        #[doc = concat!("Applies [`", stringify!($enum), "::", stringify!($variant), "`].")]
        #[track_caller]
        pub fn $method(self, other: impl Operand<'b>) -> Self {
            self.$general($enum::$variant, other)
        }
    )+};
    ($($method:ident $variant:ident),+) => {$(
        #[doc = concat!("Applies [`UnaryOp::", stringify!($variant), "`].")]
        #[track_caller]
        pub fn $method(self) -> Self {
            self.unary(UnaryOp::$variant)
        }
    )+};
}

impl<'b> Value<'b> {
    /// The instruction's id.
    pub fn id(self) -> InstrId {
        self.id
    }

    /// The builder that holds it.
    pub fn builder(self) -> &'b Builder<'b> {
        self.builder
    }

    /// The shape. It is a token's after an error.
    pub fn shape(self) -> Shape {
        self.with_shape(Shape::clone)
    }

    fn read_array<T>(self, read: impl FnOnce(&ArrayShape) -> T) -> Option<T> {
        self.with_shape(|shape| match shape {
            Shape::Array(array) => Some(read(array)),
            _ => None,
        })
    }

    /// An array's element type; `Pred` for anything else.
    pub fn ty(self) -> ElementType {
        self.read_array(ArrayShape::ty).unwrap_or(ElementType::Pred)
    }

    /// An array's dimensions; none for anything else.
    pub fn dims(self) -> Vec<usize> {
        self.read_array(|array| array.dims().to_vec()).unwrap_or_default()
    }

    /// An array's number of dimensions; 0 for anything else.
    pub fn rank(self) -> usize {
        self.read_array(ArrayShape::rank).unwrap_or(0)
    }

    /// An array's size in dimension `dim`. If it has none that is an error, and this gives 1.
    #[track_caller]
    pub fn size(self, dim: usize) -> usize {
        self.checked_size(dim).unwrap_or_else(|error| {
            self.builder.fail(error.at("size"));
            1
        })
    }

    #[track_caller]
    pub(super) fn checked_size(self, dim: usize) -> Result<usize> {
        self.builder.places.note();
        let shape = self.array()?;
        shape
            .dims()
            .get(dim)
            .copied()
            .ok_or_else(|| Error::invalid(format!("{shape} has no dimension {dim}")))
    }

    /// The size of `dim` when the program runs, as a scalar of type `ty`.
    pub(super) fn running_size(self, dim: usize, ty: ElementType) -> Result<Self> {
        let size = self.checked_size(dim)?;
        if self.array()?.is_dynamic_dim(dim) {
            return Ok(self.builder.op(Op::GetDimensionSize { dim }, &[self]).convert(ty));
        }
        Ok(self.builder.int(ty, size as i128))
    }

    pub(super) fn array(self) -> Result<ArrayShape> {
        self.with_shape(|shape| shape.as_array().cloned())
    }

    /// A value that does not exist reads as a token, which no array op accepts.
    fn with_shape<T>(self, read: impl FnOnce(&Shape) -> T) -> T {
        self.builder.with_instruction(self, |found| read(found.map_or(&Shape::Token, |found| &found.shape)))
    }

    /// An element-wise function of one operand.
    #[track_caller]
    pub fn unary(self, op: UnaryOp) -> Self {
        self.builder.op(Op::Unary(op), &[self])
    }

    /// An element-wise function of two operands.
    #[track_caller]
    pub fn binary(self, op: BinaryOp, other: impl Operand<'b>) -> Self {
        self.elementwise(Op::Binary(op), &[self, other.beside(self)])
    }

    /// An element-wise comparison, in which NaN is unordered.
    #[track_caller]
    pub fn compare(self, direction: Direction, other: impl Operand<'b>) -> Self {
        self.elementwise(Op::Compare { direction, total_order: false }, &[self, other.beside(self)])
    }

    shorthands!(abs Abs, cos Cos, exp Exp, floor Floor, log Log, rsqrt Rsqrt, sin Sin, sqrt Sqrt, tanh Tanh);
    shorthands!(acos Acos, acosh Acosh, asin Asin, asinh Asinh, atanh Atanh, cosh Cosh, sinh Sinh, tan Tan);
    shorthands!(cbrt Cbrt, erf Erf, exp2 Exp2, expm1 Expm1, log1p Log1p, log2 Log2, sigmoid Logistic);
    shorthands!(ceil Ceil, round RoundAway, round_ties_even RoundEven, sign Sign, is_finite IsFinite);
    shorthands!(real Real, imag Imag, count_ones Popcnt, leading_zeros Clz);
    shorthands!(binary(BinaryOp): atan2 Atan2, max Maximum, min Minimum, pow Power);
    shorthands!(compare(Direction): eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    /// `on_true` where this predicate holds, and `on_false` elsewhere.
    #[track_caller]
    pub fn select(self, on_true: Self, on_false: impl Operand<'b>) -> Self {
        self.elementwise(Op::Select, &[self, on_true, on_false.beside(on_true)])
    }

    /// Limits each element to a range.
    #[track_caller]
    pub fn clamp(self, low: impl Operand<'b>, high: impl Operand<'b>) -> Self {
        self.elementwise(Op::Clamp, &[low.beside(self), self, high.beside(self)])
    }

    /// Converts to `ty`, unless that is its type already.
    #[track_caller]
    pub fn convert(self, ty: ElementType) -> Self {
        if self.read_array(ArrayShape::ty) == Some(ty) {
            return self;
        }
        self.builder.op_with_shape(Op::Convert, &[self], Shape::scalar(ty))
    }

    /// The same bits as `ty`.
    #[track_caller]
    pub fn bitcast_convert(self, ty: ElementType) -> Self {
        self.builder.op_with_shape(Op::BitcastConvert, &[self], Shape::scalar(ty))
    }

    /// Repeats this into an array of `sizes`, in which its own dimensions become `dims`. Those of size 1
    /// stretch.
    #[track_caller]
    pub fn broadcast(self, sizes: &[usize], dims: &[usize]) -> Self {
        if !self.builder.is_exact {
            return self.stretch(sizes, dims);
        }
        self.builder.op_with_shape(
            Op::Broadcast { dims: dims.to_vec() },
            &[self],
            Shape::array(self.ty(), sizes),
        )
    }

    /// Fills an array of `sizes` with this scalar.
    #[track_caller]
    pub fn splat(self, sizes: &[usize]) -> Self {
        if sizes.is_empty() && self.rank() == 0 { self } else { self.broadcast(sizes, &[]) }
    }

    /// The same elements with the dimensions `sizes`.
    #[track_caller]
    pub fn reshape(self, sizes: &[usize]) -> Self {
        if self.read_array(|array| array.dims() == sizes) == Some(true) {
            return self;
        }
        self.builder.op_with_shape(Op::Reshape, &[self], Shape::array(self.ty(), sizes))
    }

    /// Makes dimension `permutation[i]` the `i`th.
    #[track_caller]
    pub fn transpose(self, permutation: &[usize]) -> Self {
        self.builder.op(Op::Transpose { permutation: permutation.to_vec() }, &[self])
    }

    /// Flips `dims`.
    #[track_caller]
    pub fn reverse(self, dims: &[usize]) -> Self {
        self.builder.op(Op::Reverse { dims: dims.to_vec() }, &[self])
    }

    /// One range of each dimension.
    #[track_caller]
    pub fn slice(self, ranges: impl IntoIterator<Item = ops::Range<usize>>) -> Self {
        let dims =
            ranges.into_iter().map(|range| SliceDim { start: range.start, limit: range.end, stride: 1 });
        self.builder.op(Op::Slice(dims.collect()), &[self])
    }

    /// A range of dimension `dim`, and all of the others.
    #[track_caller]
    pub fn slice_dim(self, dim: usize, range: ops::Range<usize>) -> Self {
        let mut ranges: Vec<_> = self.dims().into_iter().map(|size| 0..size).collect();
        match ranges.get_mut(dim) {
            Some(whole) => *whole = range,
            None => ranges.push(range),
        }
        self.slice(ranges)
    }

    /// Pads each dimension with the scalar `value`.
    #[track_caller]
    pub fn pad(self, value: impl Operand<'b>, dims: &[PadDim]) -> Self {
        self.builder.op(Op::Pad(dims.to_vec()), &[self, value.beside(self)])
    }

    /// The part of `sizes` at `starts`, which are clamped.
    #[track_caller]
    pub fn dynamic_slice(self, starts: &[Self], sizes: &[usize]) -> Self {
        self.builder.op(Op::DynamicSlice { sizes: sizes.to_vec() }, &[&[self], starts].concat())
    }

    /// This with `update` written at `starts`, which are clamped.
    #[track_caller]
    pub fn dynamic_update_slice(self, update: Self, starts: &[Self]) -> Self {
        self.builder.op(Op::DynamicUpdateSlice, &[&[self, update], starts].concat())
    }

    /// Removes `dims` by combining their elements with `reducer`.
    #[track_caller]
    pub fn reduce(self, reducer: ComputationId, initial: impl Operand<'b>, dims: &[usize]) -> Self {
        self.builder.op(Op::Reduce { dims: dims.to_vec(), reducer }, &[self, initial.beside(self)])
    }

    /// Removes `dims` by combining their elements with `op`.
    #[track_caller]
    pub fn fold(self, op: BinaryOp, initial: impl Operand<'b>, dims: &[usize]) -> Self {
        self.reduce(self.builder.combiner(op, self.ty()), initial, dims)
    }

    /// Sums over `dims`.
    #[track_caller]
    pub fn sum(self, dims: &[usize]) -> Self {
        self.fold(BinaryOp::Add, 0, dims)
    }

    /// A general contraction.
    #[track_caller]
    pub fn dot(self, other: Self, dot: Dot) -> Self {
        self.builder.op(Op::Dot(Box::new(dot)), &[self, other])
    }

    /// Contracts this array's last dimension with the other's first. [`Value::batch_matmul`] is NumPy's `@`.
    #[track_caller]
    pub fn matmul(self, other: Self) -> Self {
        let lhs_contracting = vec![self.rank().saturating_sub(1)];
        self.dot(other, Dot { lhs_contracting, rhs_contracting: vec![0], ..Dot::default() })
    }

    /// One element of a tuple.
    #[track_caller]
    pub fn element(self, index: usize) -> Self {
        self.builder.op(Op::GetTupleElement(index), &[self])
    }

    /// Each element of a tuple. Any other value is its own only element.
    #[track_caller]
    pub fn elements(self) -> Vec<Self> {
        self.builder.places.note();
        match self.shape() {
            Shape::Tuple(shapes) => (0..shapes.len()).map(|i| self.element(i)).collect(),
            _ => vec![self],
        }
    }
}

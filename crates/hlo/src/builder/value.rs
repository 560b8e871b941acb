//! Values under construction, with their methods and operators.

use super::Builder;
use crate::{BinaryOp, ComputationId, Direction, Dot, InstrId, Op, PadDim, SliceDim, UnaryOp};
use phlox_shape::{ArrayShape, ElementType, Scalar, Shape};
use smallvec::SmallVec;
use std::ops;

/// The result of an instruction in a [`Builder`].
///
/// Element-wise methods and operators take Rust numbers too, and broadcast operands of rank 0.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    pub(super) builder: &'b Builder<'b>,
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
            fn beside(self, other: Value<'b>) -> Value<'b> {
                other.builder.scalar(other.ty(), Scalar::$variant(self as _))
            }
        }
    )+};
}

numbers! { f64 => Float, i32 => Int, i64 => Int, u32 => Int, u64 => Int, usize => Int, }

macro_rules! shorthands {
    ($general:ident($enum:ident): $($method:ident $variant:ident),+) => {$(
        #[doc = concat!("Applies [`", stringify!($enum), "::", stringify!($variant), "`].")]
        pub fn $method(self, other: impl Operand<'b>) -> Self {
            self.$general($enum::$variant, other)
        }
    )+};
    ($($method:ident $variant:ident),+) => {$(
        #[doc = concat!("Applies [`UnaryOp::", stringify!($variant), "`].")]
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
        self.builder.with_shape(self.id, Shape::clone)
    }

    fn read_array<T>(self, read: impl FnOnce(&ArrayShape) -> T) -> Option<T> {
        self.builder.with_shape(self.id, |shape| match shape {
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

    fn elementwise(self, op: Op, operands: &[Self]) -> Self {
        let mut operands = SmallVec::<[_; 3]>::from_slice(operands);
        if let Some(array) = operands.iter().copied().find(|x| x.rank() > 0) {
            operands.iter_mut().filter(|x| x.rank() == 0).for_each(|x| *x = x.splat(&array.dims()));
        }
        self.builder.op(op, &operands)
    }

    /// An element-wise function of one operand.
    pub fn unary(self, op: UnaryOp) -> Self {
        self.builder.op(Op::Unary(op), &[self])
    }

    /// An element-wise function of two operands.
    pub fn binary(self, op: BinaryOp, other: impl Operand<'b>) -> Self {
        self.elementwise(Op::Binary(op), &[self, other.beside(self)])
    }

    /// An element-wise comparison, in which NaN is unordered.
    pub fn compare(self, direction: Direction, other: impl Operand<'b>) -> Self {
        self.elementwise(Op::Compare { direction, total_order: false }, &[self, other.beside(self)])
    }

    shorthands!(abs Abs, cos Cos, exp Exp, floor Floor, log Log, rsqrt Rsqrt, sin Sin, sqrt Sqrt, tanh Tanh);
    shorthands!(binary(BinaryOp): max Maximum, min Minimum, pow Power);
    shorthands!(compare(Direction): eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    /// `on_true` where this predicate holds, and `on_false` elsewhere.
    pub fn select(self, on_true: Self, on_false: impl Operand<'b>) -> Self {
        self.elementwise(Op::Select, &[self, on_true, on_false.beside(on_true)])
    }

    /// Limits each element to a range.
    pub fn clamp(self, low: impl Operand<'b>, high: impl Operand<'b>) -> Self {
        self.elementwise(Op::Clamp, &[low.beside(self), self, high.beside(self)])
    }

    /// Converts to `ty`, unless that is its type already.
    pub fn convert(self, ty: ElementType) -> Self {
        if self.read_array(ArrayShape::ty) == Some(ty) {
            return self;
        }
        self.builder.op_with_shape(Op::Convert, &[self], Shape::scalar(ty))
    }

    /// The same bits as `ty`.
    pub fn bitcast_convert(self, ty: ElementType) -> Self {
        self.builder.op_with_shape(Op::BitcastConvert, &[self], Shape::scalar(ty))
    }

    /// Repeats this into an array of `sizes`, in which its own dimensions become `dims`.
    pub fn broadcast(self, sizes: &[usize], dims: &[usize]) -> Self {
        self.builder.op_with_shape(
            Op::Broadcast { dims: dims.to_vec() },
            &[self],
            Shape::array(self.ty(), sizes),
        )
    }

    /// Fills an array of `sizes` with this scalar.
    pub fn splat(self, sizes: &[usize]) -> Self {
        if sizes.is_empty() && self.rank() == 0 { self } else { self.broadcast(sizes, &[]) }
    }

    /// The same elements with the dimensions `sizes`.
    pub fn reshape(self, sizes: &[usize]) -> Self {
        if self.read_array(|array| array.dims() == sizes) == Some(true) {
            return self;
        }
        self.builder.op_with_shape(Op::Reshape, &[self], Shape::array(self.ty(), sizes))
    }

    /// Makes dimension `permutation[i]` the `i`th.
    pub fn transpose(self, permutation: &[usize]) -> Self {
        self.builder.op(Op::Transpose { permutation: permutation.to_vec() }, &[self])
    }

    /// Flips `dims`.
    pub fn reverse(self, dims: &[usize]) -> Self {
        self.builder.op(Op::Reverse { dims: dims.to_vec() }, &[self])
    }

    /// One range of each dimension.
    pub fn slice(self, ranges: impl IntoIterator<Item = ops::Range<usize>>) -> Self {
        let dims =
            ranges.into_iter().map(|range| SliceDim { start: range.start, limit: range.end, stride: 1 });
        self.builder.op(Op::Slice(dims.collect()), &[self])
    }

    /// A range of dimension `dim`, and all of the others.
    pub fn slice_dim(self, dim: usize, range: ops::Range<usize>) -> Self {
        let mut ranges: Vec<_> = self.dims().into_iter().map(|size| 0..size).collect();
        match ranges.get_mut(dim) {
            Some(whole) => *whole = range,
            None => ranges.push(range),
        }
        self.slice(ranges)
    }

    /// Pads each dimension with the scalar `value`.
    pub fn pad(self, value: impl Operand<'b>, dims: &[PadDim]) -> Self {
        self.builder.op(Op::Pad(dims.to_vec()), &[self, value.beside(self)])
    }

    /// The part of `sizes` at `starts`, which are clamped.
    pub fn dynamic_slice(self, starts: &[Self], sizes: &[usize]) -> Self {
        self.builder.op(Op::DynamicSlice { sizes: sizes.to_vec() }, &[&[self], starts].concat())
    }

    /// This with `update` written at `starts`, which are clamped.
    pub fn dynamic_update_slice(self, update: Self, starts: &[Self]) -> Self {
        self.builder.op(Op::DynamicUpdateSlice, &[&[self, update], starts].concat())
    }

    /// Removes `dims` by combining their elements with `reducer`.
    pub fn reduce(self, reducer: ComputationId, initial: impl Operand<'b>, dims: &[usize]) -> Self {
        self.builder.op(Op::Reduce { dims: dims.to_vec(), reducer }, &[self, initial.beside(self)])
    }

    /// Removes `dims` by combining their elements with `op`.
    pub fn fold(self, op: BinaryOp, initial: impl Operand<'b>, dims: &[usize]) -> Self {
        self.reduce(self.builder.combiner(op, self.ty()), initial, dims)
    }

    /// Sums over `dims`.
    pub fn sum(self, dims: &[usize]) -> Self {
        self.fold(BinaryOp::Add, 0, dims)
    }

    /// A general contraction.
    pub fn dot(self, other: Self, dot: Dot) -> Self {
        self.builder.op(Op::Dot(Box::new(dot)), &[self, other])
    }

    /// Contracts this array's last dimension with the other's first.
    pub fn matmul(self, other: Self) -> Self {
        let lhs_contracting = vec![self.rank().saturating_sub(1)];
        self.dot(other, Dot { lhs_contracting, rhs_contracting: vec![0], ..Dot::default() })
    }

    /// One element of a tuple.
    pub fn element(self, index: usize) -> Self {
        self.builder.op(Op::GetTupleElement(index), &[self])
    }

    /// Each element of a tuple. Any other value is its own only element.
    pub fn elements(self) -> Vec<Self> {
        match self.shape() {
            Shape::Tuple(shapes) => (0..shapes.len()).map(|i| self.element(i)).collect(),
            _ => vec![self],
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)+) => {$(
        impl<'b, T: Operand<'b>> ops::$trait<T> for Value<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )+};
}

operators! {
    Add add Add,
    Sub sub Subtract,
    Mul mul Multiply,
    Div div Divide,
    Rem rem Remainder,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
}

/// Arithmetic for signed types and logical for unsigned ones, as in Rust.
impl<'b, T: Operand<'b>> ops::Shr<T> for Value<'b> {
    type Output = Self;

    fn shr(self, other: T) -> Self {
        let signed = self.ty().is_signed();
        self.binary(if signed { BinaryOp::ShiftRightArithmetic } else { BinaryOp::ShiftRightLogical }, other)
    }
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Negate)
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

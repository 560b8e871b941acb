//! The builder's ops that have no one operand to be a method of.

use super::{Builder, Value};
use crate::{BinaryOp, ComputationId, Op};
use phlox_shape::{Array, ElementType, Literal, Scalar, Shape};

impl Builder<'_> {
    /// A fixed value.
    #[track_caller]
    pub fn constant(&self, literal: impl Into<Literal>) -> Value<'_> {
        self.op(Op::Constant(literal.into()), &[])
    }

    /// A constant of rank 0. A float type rounds `value`. Any other change is an error: a fraction for an integer
    /// type, a number out of range, or an infinity or a NaN that the type lacks. To wrap or saturate, give
    /// [`Builder::constant`] the result of [`Array::from_scalar`].
    #[track_caller]
    pub fn scalar(&self, ty: ElementType, value: Scalar) -> Value<'_> {
        self.places.note();
        super::number::check(ty, value).unwrap_or_else(|error| self.fail(error));
        self.constant(Array::from_scalar(ty, value))
    }

    /// A constant of rank 0: an integer, which must fit `ty` as for [`Builder::scalar`].
    #[track_caller]
    pub fn int(&self, ty: ElementType, value: i128) -> Value<'_> {
        self.scalar(ty, Scalar::Int(value))
    }

    /// Zeros in every array of `shape`, and a fresh token for every token. `f8e8m0fnu` has no zero, and gets NaN.
    #[track_caller]
    pub fn zeros(&self, shape: &Shape) -> Value<'_> {
        self.places.note();
        match shape {
            Shape::Array(array) => {
                self.constant(Array::from_scalar(array.ty(), Scalar::Int(0))).splat(array.dims())
            }
            Shape::Tuple(shapes) => self.tuple(&shapes.iter().map(|s| self.zeros(s)).collect::<Vec<_>>()),
            Shape::Token => self.op(Op::AfterAll, &[]),
        }
    }

    /// Each element's index in dimension `dim`.
    #[track_caller]
    pub fn iota(&self, ty: ElementType, dims: &[usize], dim: usize) -> Value<'_> {
        self.op_with_shape(Op::Iota { dim }, &[], Shape::array(ty, dims))
    }

    /// A tuple.
    #[track_caller]
    pub fn tuple(&self, elements: &[Value]) -> Value<'_> {
        self.op(Op::Tuple, elements)
    }

    /// Joins arrays along `dim`.
    #[track_caller]
    pub fn concatenate(&self, parts: &[Value], dim: usize) -> Value<'_> {
        self.op(Op::Concatenate { dim }, parts)
    }

    /// Runs a computation.
    #[track_caller]
    pub fn call(&self, body: ComputationId, arguments: &[Value]) -> Value<'_> {
        self.op(Op::Call { body, composite: false }, arguments)
    }

    /// A computation that applies `op` to two scalars, for reductions and scatters.
    #[track_caller]
    pub fn combiner(&self, op: BinaryOp, ty: ElementType) -> ComputationId {
        self.computation(op.name(), |b| {
            b.parameter(Shape::scalar(ty)).binary(op, b.parameter(Shape::scalar(ty)))
        })
    }
}

//! Shorthands for adding instructions, which work out the shapes.

use super::{Dims, Graph};
use crate::normal_form::is_flat;
use phlox_hlo::{BinaryOp, ComputationId, Direction, InstrId, Instruction, Op, SliceDim, UnaryOp};
use phlox_shape::{Array, ElementType, Literal, Scalar, Shape};
use smallvec::SmallVec;

impl Graph<'_> {
    /// The instruction with other operands.
    pub fn with_operands(&mut self, instruction: &Instruction, operands: &[InstrId]) -> InstrId {
        self.emit(instruction.op.clone(), operands, instruction.shape.clone())
    }

    pub fn constant(&mut self, literal: impl Into<Literal>) -> InstrId {
        let literal = literal.into();
        let shape = literal.shape();
        self.emit(Op::Constant(literal), &[], shape)
    }

    /// An array full of one number.
    pub fn filled(&mut self, ty: ElementType, dims: &[usize], value: Scalar) -> InstrId {
        if dims.contains(&0)
            && let Ok(empty) = Array::from_bytes(ty, dims, Vec::new())
        {
            return self.constant(empty);
        }
        let scalar = self.constant(Array::from_scalar(ty, value));
        self.splat(scalar, dims)
    }

    /// An integer with the type and dimensions of `like`.
    pub fn int_like(&mut self, like: InstrId, value: i128) -> InstrId {
        self.filled(self.ty(like), &self.dims(like), Scalar::Int(value))
    }

    pub fn float_like(&mut self, like: InstrId, value: f64) -> InstrId {
        self.filled(self.ty(like), &self.dims(like), Scalar::Float(value))
    }

    pub fn zeros(&mut self, shape: &Shape) -> InstrId {
        match shape {
            Shape::Array(array) => self.filled(array.ty(), array.dims(), Scalar::Int(0)),
            Shape::Tuple(shapes) => {
                let elements: Vec<_> = shapes.iter().map(|shape| self.zeros(shape)).collect();
                self.tuple(&elements)
            }
            Shape::Token => self.emit(Op::AfterAll, &[], Shape::Token),
        }
    }

    pub fn tuple(&mut self, elements: &[InstrId]) -> InstrId {
        self.emit(Op::Tuple, elements, Shape::tuple(elements.iter().map(|&id| self[id].shape.clone())))
    }

    /// The result of a variadic op.
    pub fn one_or_tuple(&mut self, values: &[InstrId]) -> InstrId {
        if let [only] = *values { only } else { self.tuple(values) }
    }

    /// The arrays and tokens within a value.
    pub fn leaves(&self, value: InstrId) -> Vec<InstrId> {
        let (mut leaves, mut pending) = (Vec::new(), vec![value]);
        while let Some(id) = pending.pop() {
            match self[id].op {
                Op::Tuple => pending.extend(self[id].operands.iter().rev()),
                _ => leaves.push(id),
            }
        }
        leaves
    }

    /// A tuple of the value's leaves.
    pub fn unnest(&mut self, value: InstrId) -> InstrId {
        self.tuple(&self.leaves(value))
    }

    /// Undoes [`Graph::unnest`].
    pub fn nest(&mut self, leaves: InstrId, shape: &Shape) -> InstrId {
        self.nest_from(leaves, shape, &mut 0)
    }

    fn nest_from(&mut self, leaves: InstrId, shape: &Shape, taken: &mut usize) -> InstrId {
        let Shape::Tuple(shapes) = shape else {
            *taken += 1;
            return self.operand(leaves, *taken - 1);
        };
        let elements: Vec<_> = shapes.iter().map(|shape| self.nest_from(leaves, shape, taken)).collect();
        self.tuple(&elements)
    }

    /// An op whose result is like its last operand.
    fn like_last(&mut self, op: Op, operands: &[InstrId]) -> InstrId {
        self.emit(op, operands, self[operands[operands.len() - 1]].shape.clone())
    }

    pub fn unary(&mut self, op: UnaryOp, x: InstrId) -> InstrId {
        self.like_last(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, a: InstrId, b: InstrId) -> InstrId {
        self.like_last(Op::Binary(op), &[a, b])
    }

    pub fn select(&mut self, predicate: InstrId, on_true: InstrId, on_false: InstrId) -> InstrId {
        self.like_last(Op::Select, &[predicate, on_true, on_false])
    }

    pub fn compare(&mut self, direction: Direction, a: InstrId, b: InstrId) -> InstrId {
        let shape = Shape::array(ElementType::Pred, self.dims(a));
        self.emit(Op::Compare { direction, total_order: false }, &[a, b], shape)
    }

    pub fn convert(&mut self, x: InstrId, ty: ElementType) -> InstrId {
        if self.ty(x) == ty { x } else { self.emit(Op::Convert, &[x], Shape::array(ty, self.dims(x))) }
    }

    pub fn broadcast(&mut self, x: InstrId, sizes: &[usize], dims: &[usize]) -> InstrId {
        self.emit(Op::Broadcast { dims: dims.to_vec() }, &[x], Shape::array(self.ty(x), sizes))
    }

    pub fn splat(&mut self, scalar: InstrId, sizes: &[usize]) -> InstrId {
        if sizes.is_empty() { scalar } else { self.broadcast(scalar, sizes, &[]) }
    }

    pub fn reshape(&mut self, x: InstrId, sizes: &[usize]) -> InstrId {
        if *self.dims(x) == *sizes {
            x
        } else {
            self.emit(Op::Reshape, &[x], Shape::array(self.ty(x), sizes))
        }
    }

    pub fn transpose(&mut self, x: InstrId, permutation: &[usize]) -> InstrId {
        let shape = Shape::array(self.ty(x), pick(&self.dims(x), permutation));
        self.emit(Op::Transpose { permutation: permutation.to_vec() }, &[x], shape)
    }

    pub fn slice(&mut self, x: InstrId, dims: Vec<SliceDim>) -> InstrId {
        let sizes: Dims = dims.iter().map(|dim| (dim.limit - dim.start).div_ceil(dim.stride)).collect();
        self.emit(Op::Slice(dims), &[x], Shape::array(self.ty(x), sizes))
    }

    pub fn dynamic_slice(&mut self, x: InstrId, starts: &[InstrId], sizes: &[usize]) -> InstrId {
        let shape = Shape::array(self.ty(x), sizes);
        self.emit(Op::DynamicSlice { sizes: sizes.to_vec() }, &[&[x], starts].concat(), shape)
    }

    pub fn dynamic_update_slice(&mut self, x: InstrId, update: InstrId, starts: &[InstrId]) -> InstrId {
        self.emit(Op::DynamicUpdateSlice, &[&[x, update], starts].concat(), self[x].shape.clone())
    }

    /// A computation that applies `op` to two scalars.
    pub fn combiner(&mut self, op: BinaryOp, ty: ElementType) -> ComputationId {
        let mut inner = Graph::new(self.output);
        inner.info = self.info.clone();
        let [a, b] = [0, 1].map(|number| inner.emit(Op::Parameter(number), &[], Shape::scalar(ty)));
        let root = inner.binary(op, a, b);
        inner.finish(op.name(), root)
    }

    /// Applies a computation to each element of the arguments, if it is flat, and gives its results.
    pub fn map(&mut self, function: ComputationId, arguments: &[InstrId]) -> Option<Vec<InstrId>> {
        let function = Some(&self.output.module[function]).filter(|function| is_flat(function))?.clone();
        let (dims, mut values) = (self.dims(arguments[0]), Vec::<InstrId>::new());
        for (_, Instruction { op, operands, shape, .. }) in function.iter() {
            let operands: SmallVec<[_; 3]> = operands.iter().map(|id| values[id.index()]).collect();
            values.push(match op {
                Op::Parameter(number) => arguments[*number],
                Op::Tuple => return Some(operands.into_vec()),
                Op::Constant(literal) => {
                    let scalar = self.constant(literal.clone());
                    self.splat(scalar, &dims)
                }
                _ => self.emit(op.clone(), &operands, Shape::array(shape.as_array().ok()?.ty(), &dims)),
            });
        }
        Some(vec![values[function.root().index()]])
    }
}

/// The entries of `values` at `places`.
pub(crate) fn pick(values: &[usize], places: &[usize]) -> Dims {
    places.iter().map(|&place| values[place]).collect()
}

/// The permutation that undoes this one.
pub(crate) fn inverse(permutation: &[usize]) -> Dims {
    let mut undone = Dims::from_slice(permutation);
    permutation.iter().enumerate().for_each(|(to, &from)| undone[from] = to);
    undone
}

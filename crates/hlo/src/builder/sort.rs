//! Sorting. It is stable, the zeros are equal, and NaN is the greatest number.

use super::{Value, reduce::index_type};
use crate::{Direction, Op};
use phlox_shape::{Array, Scalar, Shape, ensure};

/// Makes the zeros one value and the NaNs another, so that the order of bits is the order wanted.
fn canonical(x: Value) -> Value {
    if !x.ty().is_float() {
        return x;
    }
    // Unchecked, since a type that lacks either number never selects it.
    let [zero, nan] =
        [0.0, f64::NAN].map(|n| x.builder.constant(Array::from_scalar(x.ty(), Scalar::Float(n))));
    x.ne(x).select(nan, x.eq(zero).select(zero, x))
}

impl Value<'_> {
    /// Sorts along `dim`, with NaNs last.
    #[track_caller]
    pub fn sort(self, dim: usize) -> Self {
        self.sorted(dim, Direction::Lt, false)
    }

    /// Sorts along `dim` from the greatest, with NaNs first.
    #[track_caller]
    pub fn sort_descending(self, dim: usize) -> Self {
        self.sorted(dim, Direction::Gt, false)
    }

    /// Where each element of [`Value::sort`] came from, as `s32` if the size fits. Equal ones keep their order.
    #[track_caller]
    pub fn argsort(self, dim: usize) -> Self {
        self.sorted(dim, Direction::Lt, true)
    }

    /// As [`Value::argsort`], for [`Value::sort_descending`].
    #[track_caller]
    pub fn argsort_descending(self, dim: usize) -> Self {
        self.sorted(dim, Direction::Gt, true)
    }

    /// The `k` greatest elements of the last dimension, from the greatest, and their `s32` indices.
    #[track_caller]
    pub fn top_k(self, k: usize) -> (Self, Self) {
        let both = self.builder.op(Op::TopK { k, largest: true }, &[self]);
        (both.element(0), both.element(1))
    }

    #[track_caller]
    fn sorted(self, dim: usize, direction: Direction, wants_indices: bool) -> Self {
        let b = self.builder;
        b.attempt("sort", || {
            let (size, mut operands) = (self.checked_size(dim)?, vec![self]);
            ensure!(!self.ty().is_complex(), "{} has no order", self.ty());
            operands.extend(wants_indices.then(|| b.iota(index_type(size), &self.dims(), dim)));
            let comparator = b.computation("precedes", |b| {
                let pairs = operands.iter().flat_map(|x| [x.ty(); 2]);
                let pairs: Vec<_> = pairs.map(|ty| b.parameter(Shape::scalar(ty))).collect();
                let compare = Op::Compare { direction, total_order: self.ty().is_float() };
                b.op(compare, &[canonical(pairs[0]), canonical(pairs[1])])
            });
            let sorted = b.op(Op::Sort { dim, stable: true, comparator }, &operands);
            Ok(if wants_indices { sorted.element(1) } else { sorted })
        })
    }
}

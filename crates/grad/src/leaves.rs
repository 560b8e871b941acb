//! Tuples as lists of their arrays and tokens, depth first.

use phlox_hlo::{Builder, Op, Value};
use phlox_shape::Shape;
use std::ops::Range;

/// Which of a tuple's leaves are those of element `index`.
pub(crate) fn of_element(tuple: &Shape, index: usize) -> Range<usize> {
    tuple.subshape(&[index]).map_or(0..0, |(element, first)| first..first + element.leaf_count())
}

/// The operands of `x`, if it is a `tuple`.
pub(crate) fn parts(x: Value) -> Option<Vec<Value>> {
    x.definition().filter(|(instruction, _)| instruction.op == Op::Tuple).map(|(_, operands)| operands)
}

pub(crate) fn split(x: Value) -> Vec<Value> {
    if !x.shape().is_tuple() {
        return vec![x];
    }
    parts(x).unwrap_or_else(|| x.elements()).into_iter().flat_map(split).collect()
}

pub(crate) fn join<'b>(b: &'b Builder<'b>, shape: &Shape, mut leaves: &[Value<'b>]) -> Value<'b> {
    let Shape::Tuple(shapes) = shape else { return leaves[0] };
    let element = |shape: &Shape| {
        let own;
        (own, leaves) = leaves.split_at(shape.leaf_count());
        join(b, shape, own)
    };
    b.tuple(&shapes.iter().map(element).collect::<Vec<_>>())
}

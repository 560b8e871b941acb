//! `bitcast` as transposes, `scan` as a loop, and `ragged-dot` as a dot on masked copies.

use crate::plugin::order::{order, physical, places};
use phlox_hlo::{Builder, Op, RaggedDot, Scan, Value};
use phlox_shape::{ArrayShape, ElementType, ElementType::S64, Shape};

/// XLA chooses its own layouts within a module. What changes the width of the elements is left to it.
pub fn bitcast<'b>(b: &'b Builder<'b>, x: Value<'b>, result: &ArrayShape) -> Value<'b> {
    match x.shape() {
        Shape::Array(from)
            if (from.ty().bits(), from.elements()) == (result.ty().bits(), result.elements()) =>
        {
            let same = if from.ty() == result.ty() { x } else { x.bitcast_convert(result.ty()) };
            same.transpose(&order(&from)).reshape(physical(result).dims()).transpose(&places(result))
        }
        _ => b.op_with_shape(Op::Bitcast, &[x], result.clone()),
    }
}

pub fn scan<'b>(b: &'b Builder<'b>, operands: &[Value<'b>], scan: &Scan, shape: &Shape) -> Value<'b> {
    let (inputs, carries) = operands.split_at(operands.len() - scan.carries);
    let shapes = shape.as_tuple().unwrap_or(std::slice::from_ref(shape));
    let (dim, length, outputs) = (scan.dim, inputs[0].dims()[scan.dim], shapes.len() - scan.carries);
    let mut state: Vec<_> = shapes[..outputs].iter().map(|output| b.zeros(output)).collect();
    state.extend(carries.iter().chain(inputs));
    if length > 0 {
        state = b.for_loop(length, &state, |trip, mut state| {
            let (b, at) = (trip.builder(), if scan.reverse { -trip + (length - 1) } else { trip });
            let starts =
                |x: Value| Vec::from_iter((0..x.rank()).map(|d| if d == dim { at } else { b.int(S64, 0) }));
            let layer = |x: Value, size: &[usize]| [&x.dims()[..dim], size, &x.dims()[dim + 1..]].concat();
            let (results, inputs) = state.split_at_mut(shapes.len());
            let layers =
                inputs.iter().map(|&x| x.dynamic_slice(&starts(x), &layer(x, &[1])).reshape(&layer(x, &[])));
            let arguments: Vec<_> = layers.chain(results[outputs..].iter().copied()).collect();
            for (k, (x, new)) in results.iter_mut().zip(b.call(scan.body, &arguments).elements()).enumerate()
            {
                *x = if k < outputs {
                    x.dynamic_update_slice(new.reshape(&layer(*x, &[1])), &starts(*x))
                } else {
                    new
                };
            }
            state
        });
    }
    if shape.is_tuple() { b.tuple(&state[..shapes.len()]) } else { state[0] }
}

/// The left operand is repeated for each group, with zeros outside that group.
pub fn ragged_dot<'b>([lhs, rhs, sizes]: [Value<'b>; 3], ragged: &RaggedDot, ty: ElementType) -> Value<'b> {
    let (b, dim, rank, mut dot) = (lhs.builder(), ragged.lhs_ragged[0], lhs.rank(), ragged.dot.clone());
    let multiply = |lhs, dot| {
        b.op_with_shape(super::with_older_algorithm(Op::Dot(Box::new(dot))), &[lhs, rhs], Shape::scalar(ty))
    };
    if dot.lhs_batch.contains(&dim) {
        return multiply(lhs, dot);
    }
    let (last, length) = (sizes.rank() - 1, lhs.dims()[dim]);
    let sizes = if sizes.ty() == ElementType::U64 { sizes.min(length) } else { sizes };
    let (sizes, groups) = (sizes.convert(S64).clamp(0, length), sizes.dims()[last]);
    // Each group ends at the sum of the sizes up to its own.
    let pairs = [&sizes.dims()[..], &[groups]].concat();
    let counts = b.iota(S64, &pairs, last).le(b.iota(S64, &pairs, last + 1));
    let ends = counts.select(sizes.broadcast(&pairs, &Vec::from_iter(0..=last)), 0).sum(&[last]);

    let dims = [&lhs.dims()[..], &[groups]].concat();
    let targets = [&ragged.outer_dims(rank)[..last], &[rank]].concat();
    let mut sorted = Vec::from_iter(0..=last);
    sorted.sort_by_key(|&d| targets[d]);
    let spread = |x: Value<'b>| {
        x.transpose(&sorted).broadcast(&dims, &Vec::from_iter(sorted.iter().map(|&d| targets[d])))
    };
    let index = b.iota(S64, &dims, dim);
    let is_inside = index.ge(spread(ends - sizes)) & index.lt(spread(ends));
    let masked = is_inside.select(lhs.broadcast(&dims, &Vec::from_iter(0..rank)), b.int(lhs.ty(), 0));
    if let [group] = ragged.rhs_group[..] {
        dot.lhs_contracting.push(rank);
        dot.rhs_contracting.push(group);
        return multiply(masked, dot);
    }
    // The groups are the left operand's last free dimension, and come first in the result.
    let (place, product) = (rank - dot.lhs_contracting.len(), multiply(masked, dot));
    product.transpose(&Vec::from_iter([place].into_iter().chain((0..product.rank()).filter(|&d| d != place))))
}

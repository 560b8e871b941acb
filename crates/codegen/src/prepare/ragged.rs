//! Puts a `ragged-dot` in the one form that the library takes: `[batch, m, k]` on the left.

use super::{contraction, reduction};
use phlox_hlo::{Computation, Dot, Op, RaggedDot, Value};
use phlox_shape::{ArrayShape, ElementType};

/// `x` with each list of dimensions merged into one.
fn grouped<'b>(x: Value<'b>, groups: &[&[usize]]) -> Value<'b> {
    let dims = x.dims();
    x.transpose(&groups.concat())
        .reshape(&Vec::from_iter(groups.iter().map(|group| group.iter().map(|&dim| dims[dim]).product())))
}

pub(super) fn canonical<'b>(
    computation: &Computation,
    ragged: &RaggedDot,
    operands: &[Value<'b>],
    result: &ArrayShape,
) -> Value<'b> {
    let (dot, dim, (lhs, rhs, sizes)) =
        (&ragged.dot, ragged.lhs_ragged[0], (operands[0], operands[1], operands[2]));
    let b = lhs.builder();
    if dot.lhs_batch.contains(&dim) {
        let plain = contraction::dot(computation, dot, [lhs, rhs], result);
        return plain
            .unwrap_or_else(|| b.op_with_shape(Op::Dot(Box::new(dot.clone())), &[lhs, rhs], result.clone()));
    }
    let (lhs_free, mut rhs_free) = (dot.lhs_free(lhs.rank()), dot.rhs_free(rhs.rank()));
    rhs_free.retain(|dim| !ragged.rhs_group.contains(dim));
    let contracting = dot.lhs_contracting.contains(&dim);
    let kind = if contracting { &dot.lhs_contracting } else { &lhs_free };
    let split = kind.iter().take_while(|&&other| other != dim).count();
    let size = |dims: &[usize]| dims.iter().map(|&dim| lhs.dims()[dim]).product::<usize>();
    // The dimensions of its kind before the ragged one join the batch, and those after it scale the sizes.
    let (outer, inner) = (ragged.outer_dims(lhs.rank()), &kind[split..]);
    let (batch, before, groups) =
        (size(&dot.lhs_batch), size(&kind[..split]), sizes.dims()[sizes.rank() - 1]);
    let limit = b.int(ElementType::S64, lhs.dims()[dim] as i128);
    let sizes = if sizes.ty() == ElementType::U64 { sizes.clamp(0, i64::MAX) } else { sizes };
    let sizes = sizes.convert(ElementType::S64).clamp(0, limit) * size(&inner[1..]);
    let sizes = if sizes.rank() == 1 {
        sizes.broadcast(&[batch * before, groups], &[1])
    } else {
        sizes.reshape(&[batch * before, groups])
    };
    let (lhs, rhs) = if contracting {
        let (rhs_before, rhs_inner) = dot.rhs_contracting.split_at(split);
        (
            grouped(lhs, &[&outer, &lhs_free, inner]),
            grouped(rhs, &[&[&dot.rhs_batch, rhs_before].concat(), rhs_inner, &rhs_free]),
        )
    } else {
        let rhs = grouped(rhs, &[&dot.rhs_batch, &ragged.rhs_group, &dot.rhs_contracting, &rhs_free]);
        let (k, n) = (rhs.dims()[2], rhs.dims()[3]);
        let rhs = if before > 1 { rhs.broadcast(&[batch, before, groups, k, n], &[0, 2, 3, 4]) } else { rhs };
        (grouped(lhs, &[&outer, inner, &dot.lhs_contracting]), rhs.reshape(&[batch * before, groups, k, n]))
    };
    let dot = Dot::new(vec![2], vec![rhs.rank() - 2]).with_batch(vec![0], vec![0]);
    let (lhs_ragged, rhs_group) = if contracting { (vec![2], vec![]) } else { (vec![1], vec![1]) };
    let (op, (m, n)) = (
        Op::RaggedDot(Box::new(RaggedDot::new(dot, lhs_ragged, rhs_group))),
        (lhs.dims()[1], rhs.dims()[rhs.rank() - 1]),
    );
    let sums = contracting && before > 1;
    let dims = [contracting.then_some(groups).as_slice(), &[batch * before, m, n]].concat();
    let shape = ArrayShape::new(if sums { result.ty().accumulator() } else { result.ty() }, dims);
    let product = contraction::in_library_types(&op, &[lhs, rhs, sizes], &shape)
        .unwrap_or_else(|| b.op_with_shape(op, &[lhs, rhs, sizes], shape));
    let product = if sums {
        reduction::sum(product.reshape(&[groups * batch, before, m * n]), &[1]).convert(result.ty())
    } else {
        product
    };
    product.reshape(result.dims())
}

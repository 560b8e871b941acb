//! Thin and tiny dots become products and sums, which fuse. The rest get types that the library takes.

use super::reduction;
use phlox_hlo::{Computation, Dot, Op, Value};
use phlox_kernels::Gemm;
use phlox_shape::{ArrayShape, ElementType};

/// The type in which products are formed and summed.
pub(crate) fn working_type(operands: [ElementType; 2], result: ElementType) -> ElementType {
    let wider =
        operands.into_iter().find(|ty| ty.is_float() && result.is_float() && ty.bits() > result.bits());
    if result.is_integer() && result.bits() < 32 || result == ElementType::Pred {
        return ElementType::S32;
    }
    wider.unwrap_or(result).accumulator()
}

/// The same dot or convolution with its types converted, if the library needs that.
pub(super) fn in_library_types<'b>(
    op: &Op,
    operands: &[Value<'b>],
    result: &ArrayShape,
) -> Option<Value<'b>> {
    if Gemm::supports(operands[0].ty(), operands[1].ty(), result.ty()) {
        return None;
    }
    let working = working_type([operands[0].ty(), operands[1].ty()], result.ty());
    let mut operands = operands.to_vec();
    if !Gemm::supports(operands[0].ty(), operands[1].ty(), working) {
        operands[..2].iter_mut().for_each(|x| *x = x.convert(working));
    }
    Some(
        operands[0]
            .builder()
            .op_with_shape(op.clone(), &operands, result.with_type(working))
            .convert(result.ty()),
    )
}

/// Whether packing the operands would cost more than it saves.
fn is_thin(m: usize, n: usize, k: usize) -> bool {
    m.min(n) == 1
        || k == 1
        || m.min(n).max(k) <= 4
        || m.saturating_mul(n) <= 16
        || m.saturating_mul(n).saturating_mul(k) <= 1024
}

pub(super) fn dot<'b>(
    computation: &Computation,
    dot: &Dot,
    operands: [Value<'b>; 2],
    result: &ArrayShape,
) -> Option<Value<'b>> {
    let (dims, b) = (operands.map(Value::dims), operands[0].builder());
    let (batch, contracting) =
        ([&dot.lhs_batch, &dot.rhs_batch], [&dot.lhs_contracting, &dot.rhs_contracting]);
    let free = [dot.lhs_free(dims[0].len()), dot.rhs_free(dims[1].len())];
    let size = |side: usize, of: &[usize]| of.iter().map(|&dim| dims[side][dim]).product();
    let (m, n) = (size(0, &free[0]), size(1, &free[1]));
    if !is_thin(m, n, size(0, contracting[0])) {
        return in_library_types(&Op::Dot(Box::new(dot.clone())), &operands, result);
    }
    // Each operand before any transpose, and the place in it of each dimension.
    let sources =
        operands.map(|x| match (x.id().index() < computation.len()).then(|| &computation[x.id()]) {
            Some(made) if let Op::Transpose { permutation } = &made.op => {
                (b.existing(made.operands[0]), permutation.clone())
            }
            _ => (x, (0..x.rank()).collect()),
        });
    // The summed dimensions go where the larger operand has them, so that its memory is read in order.
    let large = usize::from(n > m);
    let place = |dim: usize| sources[large].1[dim];
    let mut summed = Vec::from_iter(0..contracting[0].len());
    summed.sort_by_key(|&i| place(contracting[large][i]));
    let first = summed.first().map_or(0, |&i| place(contracting[large][i]));
    let kept = batch[large]
        .iter()
        .copied()
        .enumerate()
        .chain((batch[0].len() + large * free[0].len()..).zip(free[large].iter().copied()));
    let at = kept
        .filter(|&(_, dim)| place(dim) > first && dims[large][dim] > 1)
        .map(|(at, _)| at)
        .min()
        .unwrap_or(result.rank());

    let mut sizes = result.dims().to_vec();
    sizes.splice(at..at, summed.iter().map(|&i| dims[0][contracting[0][i]]));
    let working = working_type(operands.map(Value::ty), result.ty());
    let [lhs, rhs] = [0, 1].map(|side| {
        let (source, places) = &sources[side];
        let mut targets = vec![0; places.len()];
        let kept =
            batch[side].iter().enumerate().chain((batch[0].len() + side * free[0].len()..).zip(&free[side]));
        kept.for_each(|(to, &dim)| targets[places[dim]] = if to < at { to } else { to + summed.len() });
        (at..).zip(&summed).for_each(|(to, &i)| targets[places[contracting[side][i]]] = to);
        source.convert(working).broadcast(&sizes, &targets)
    });
    Some(reduction::sum(lhs * rhs, &Vec::from_iter(at..at + summed.len())).convert(result.ty()))
}

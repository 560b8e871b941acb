//! Thin and tiny dots become products and sums, which fuse. The rest get types that the library takes.

use super::reduction;
use phlox_hlo::{Computation, Dot, Op, Value};
use phlox_kernels::Gemm;
use phlox_shape::{ArrayShape, ElementType};

/// The most rows whose sums fit in registers together, so that the other operand is read once and where it is.
const FEW_ROWS: usize = 8;
/// An operand of this many elements is likely to come from memory.
const LONG_OPERAND: usize = 1 << 18;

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

/// Whether the other operand is better read where it is. Each further row makes more code and leaves fewer registers,
/// which only an operand that is beyond the caches repays.
fn has_few_rows(rows: usize, columns: usize, k: usize, terms_adjoin: bool) -> bool {
    // Across the results, a row takes several registers.
    let most = if terms_adjoin { FEW_ROWS } else { FEW_ROWS / 2 };
    rows <= most && k >= 4 * rows && columns.saturating_mul(k) >= 1024 << rows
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
    let (k, large) = (size(0, contracting[0]), usize::from(n > m));
    // Each operand before any transpose, and the place in it of each dimension.
    let sources =
        operands.map(|x| match (x.id().index() < computation.len()).then(|| &computation[x.id()]) {
            Some(phlox_hlo::Instruction { op: Op::Transpose { permutation }, operands, .. }) => {
                (b.existing(operands[0]), permutation.clone())
            }
            _ => (x, (0..x.rank()).collect()),
        });
    // The summed dimensions go where the larger operand has them, so that its memory is read in order.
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
    let terms_adjoin = at == result.rank();
    let rows = match () {
        () if is_thin(m, n, k) => 1,
        () if has_few_rows(m.min(n), m.max(n), k, terms_adjoin) => m.min(n),
        () => return in_library_types(&Op::Dot(Box::new(dot.clone())), &operands, result),
    };

    // Each of several rows is a product of its own, and their sums share a loop and so what it loads.
    let (small, mut sizes) = (1 - large, result.dims().to_vec());
    let first_free = |side: usize| batch[0].len() + side * free[0].len();
    let apart = if rows > 1 { &free[small][..] } else { &[] };
    sizes[first_free(small)..][..apart.len()].fill(1);
    // So is each half of a long matrix beside a single row, since a core reads two streams from memory faster than one.
    let is_long = rows == 1 && terms_adjoin && m.max(n).saturating_mul(k) >= LONG_OPERAND;
    let halved = free[large].first().filter(|&&dim| is_long && place(dim) == 0 && dims[large][dim] % 2 == 0);
    let halves = match halved.map(|&dim| dims[large][dim] / 2) {
        Some(half) => {
            sizes[first_free(large)] = half;
            vec![sources[large].0.slice_dim(0, 0..half), sources[large].0.slice_dim(0, half..2 * half)]
        }
        None => vec![sources[large].0],
    };
    sizes.splice(at..at, summed.iter().map(|&i| dims[0][contracting[0][i]]));
    let working = working_type(operands.map(Value::ty), result.ty());
    let spread = |side: usize, source: Value<'b>| {
        let places = &sources[side].1;
        let mut targets = vec![0; places.len()];
        let kept = batch[side].iter().enumerate().chain((first_free(side)..).zip(&free[side]));
        kept.for_each(|(to, &dim)| targets[places[dim]] = if to < at { to } else { to + summed.len() });
        (at..).zip(&summed).for_each(|(to, &i)| targets[places[contracting[side][i]]] = to);
        source.convert(working).broadcast(&sizes, &targets)
    };
    let halves = Vec::from_iter(halves.into_iter().map(|half| spread(large, half)));
    let products = |mut number: usize| {
        let (mut row, places) = (sources[small].0, &sources[small].1);
        for &dim in apart.iter().rev() {
            let coordinate = number % dims[small][dim];
            (row, number) =
                (row.slice_dim(places[dim], coordinate..coordinate + 1), number / dims[small][dim]);
        }
        let row = spread(small, row);
        halves.iter().map(move |&half| if large == 0 { half * row } else { row * half })
    };
    let terms = Vec::from_iter((0..rows).flat_map(products));
    let sums = reduction::sums(&terms, &Vec::from_iter(at..at + summed.len()));
    let join = |parts: &[Value<'b>], side: usize| match parts {
        &[whole] => whole,
        _ => b.concatenate(parts, first_free(side)),
    };
    let whole = join(&Vec::from_iter(sums.chunks(halves.len()).map(|halves| join(halves, large))), small);
    Some(if rows > 1 { whole.reshape(result.dims()) } else { whole }.convert(result.ty()))
}

//! The spectrum of a real array is half of one, and its mirror image.

use phlox_hlo::{BinaryOp, Builder, Computation, FftKind, InstrId, Op, UnaryOp, Value};

/// With fewer elements or shorter rows than these, mirroring costs what it saves.
const FEWEST: usize = 4096;
const SHORTEST: usize = 64;

/// A forward transform whose operand was converted from a real array.
pub(super) fn of_real<'b>(
    computation: &Computation,
    b: &'b Builder<'b>,
    operand: InstrId,
    lengths: &[usize],
) -> Option<Value<'b>> {
    let (made, &len) = (&computation[operand], lengths.last()?);
    let (shape, real) =
        (crate::array(&made.shape), b.existing(*made.operands.first().filter(|_| made.op == Op::Convert)?));
    (!real.ty().is_complex() && shape.elements() >= FEWEST && len >= SHORTEST && len.is_multiple_of(2))
        .then_some(())?;
    let half =
        b.op(Op::Fft { kind: FftKind::Rfft, lengths: lengths.to_vec() }, &[real.convert(shape.ty().real())]);
    let last = shape.rank() - 1;
    let reversed = |x: Value<'b>, dim: usize, end: usize| {
        b.op(Op::Reverse { dims: vec![dim] }, &[x.slice_dim(dim, 1..end)])
    };
    // Along the other axes too, bin `k` mirrors bin `-k`.
    let axes = (shape.rank() - lengths.len()..last).filter(|&dim| shape.dims()[dim] > 1);
    let mirror = axes.fold(reversed(half, last, len / 2), |x, dim| {
        b.concatenate(&[x.slice_dim(dim, 0..1), reversed(x, dim, shape.dims()[dim])], dim)
    });
    let conjugate = mirror.unary(UnaryOp::Real).binary(BinaryOp::Complex, -mirror.unary(UnaryOp::Imag));
    Some(b.concatenate(&[half, conjugate], last))
}

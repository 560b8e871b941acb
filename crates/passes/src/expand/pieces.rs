//! Long reductions of floats by a reducer that is no single op, such as `logaddexp`. One running total would
//! stall, so neighbours are reduced in pieces. Their order is kept, and the initial value is taken once.

use phlox_hlo::{Builder, ComputationId, Op, PadDim, Value};
use phlox_shape::{ElementType, Shape};

const PIECE: usize = 128;
/// The most elements that go into one running total.
pub(super) const LONGEST: usize = 8 * PIECE;

/// A reducer of elements of `types` that each come with a `pred`, and count only if it holds.
pub(crate) fn skipping(b: &Builder, reducer: ComputationId, types: &[ElementType]) -> ComputationId {
    let count = types.len();
    b.computation("skip_padding", |b| {
        let flagged = || types.iter().copied().chain([ElementType::Pred]);
        let [p, q] = [(); 2].map(|()| Vec::from_iter(flagged().map(|ty| b.parameter(Shape::scalar(ty)))));
        let both = b.call(reducer, &[&p[..count], &q[..count]].concat()).elements();
        let pick = |k: usize| q[count].select(p[count].select(both[k], q[k]), p[k]);
        b.tuple(&(0..count).map(pick).chain([p[count] | q[count]]).collect::<Vec<_>>())
    })
}

pub(super) fn reduce<'b>(
    x: Value<'b>,
    initial: Value<'b>,
    dims: &[usize],
    reducer: ComputationId,
) -> Value<'b> {
    let (b, sizes) = (x.builder(), x.dims());
    let kept = Vec::from_iter((0..sizes.len()).filter(|d| !dims.contains(d)));
    let (before, after) = kept.split_at(kept.partition_point(|&d| d < dims[0]));
    let [outer, mut length, inner] =
        [before, dims, after].map(|dims| dims.iter().map(|&d| sizes[d]).product());
    let mut x = x.transpose(&[before, dims, after].concat()).reshape(&[outer, length, inner]);
    let (skipping, no) = (skipping(b, reducer, &[x.ty()]), b.int(ElementType::Pred, 0));
    while length > LONGEST {
        let pieces = length.div_ceil(PIECE);
        let end = PadDim { high: (pieces * PIECE - length) as i64, ..PadDim::default() };
        let cut = |x: Value<'b>, fill: Value<'b>| {
            x.pad(fill, &[PadDim::default(), end, PadDim::default()]).reshape(&[outer, pieces, PIECE, inner])
        };
        let operands = [cut(x, initial), cut((!no).splat(&x.dims()), no), initial, no];
        (x, length) = (b.op(Op::Reduce { dims: vec![2], reducer: skipping }, &operands).element(0), pieces);
    }
    x.reduce(reducer, initial, &[1]).reshape(&Vec::from_iter(kept.iter().map(|&d| sizes[d])))
}

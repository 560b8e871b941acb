//! Ops that move whole blocks of elements.

use super::{in_order, no_rule, others, total, zeros_like};
use crate::backward::Site;
use phlox_hlo::{Op, PadDim, SliceDim, Value};
use phlox_shape::{ElementType, Result};

pub(super) fn apply<'b>(site: &mut Site<'_, 'b>, g: Value<'b>) -> Result<()> {
    let (b, x) = (site.context.b, site.x);
    let sizes = x[0].dims();
    match site.op {
        Op::Reshape => site.give(0, || g.reshape(&sizes)),
        Op::Transpose { permutation } => site.give(0, || in_order(g, permutation)),
        Op::Reverse { dims } => site.give(0, || g.reverse(dims)),
        Op::Broadcast { dims } => site.give(0, || {
            let mut sorted = Vec::from_iter(0..dims.len());
            sorted.sort_by_key(|&d| dims[d]);
            in_order(g.sum(&others(g.rank(), dims)), &sorted)
        }),
        Op::Slice(dims) => site.give(0, || {
            let around = |((dim, size), taken): ((&SliceDim, usize), usize)| PadDim {
                low: dim.start as i64,
                high: (size - dim.start - (taken - 1) * dim.stride - 1) as i64,
                interior: if taken > 1 { dim.stride - 1 } else { 0 },
            };
            g.pad(0, &dims.iter().zip(sizes).zip(g.dims()).map(around).collect::<Vec<_>>())
        }),
        Op::Pad(dims) => {
            site.give(0, || {
                let undo = |dim: &PadDim| PadDim { low: -dim.low, high: -dim.high, interior: 0 };
                let spread = g.pad(0, &dims.iter().map(undo).collect::<Vec<_>>());
                let pick =
                    |(dim, limit): (&PadDim, _)| SliceDim { start: 0, limit, stride: dim.interior + 1 };
                b.op(Op::Slice(dims.iter().zip(spread.dims()).map(pick).collect()), &[spread])
            });
            site.give(1, || total(b.int(ElementType::Pred, 0).splat(&x[0].dims()).pad(1, dims).select(g, 0)));
        }
        Op::Concatenate { dim } => {
            let mut range = 0..0;
            for (i, part) in x.iter().enumerate() {
                range = range.end..range.end + part.size(*dim);
                site.give(i, || g.slice_dim(*dim, range.clone()));
            }
        }
        Op::DynamicSlice { sizes } => {
            site.update(0, |sum| sum.dynamic_update_slice(sum.dynamic_slice(&x[1..], sizes) + g, &x[1..]));
        }
        Op::DynamicUpdateSlice => {
            site.give(1, || g.dynamic_slice(&x[2..], &x[1].dims()));
            site.give(0, || g.dynamic_update_slice(zeros_like(x[1]), &x[2..]));
        }
        _ => return Err(no_rule("this op")),
    }
    Ok(())
}

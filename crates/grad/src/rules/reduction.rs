//! Ops that apply a computation across elements. One with an unusual reducer is rebuilt from element-wise ops, in
//! a logarithmic number of rounds, and that is differentiated.

use super::{no_rule, others, sole_op, total};
use crate::{backward::Site, context::Context, leaves};
use phlox_hlo::{BinaryOp, ComputationId, Op, SliceDim, Value, WindowDim};
use phlox_shape::{ElementType, Result, Shape};

/// Applies `reducer` to each element of some arrays and as many others.
fn combine<'b>(
    context: &Context<'b>,
    reducer: ComputationId,
    x: &[Value<'b>],
    y: &[Value<'b>],
) -> Result<Vec<Value<'b>>> {
    context.recompute(reducer, &[x, y].concat(), Some(&x[0].dims())).map(leaves::split)
}

fn each<'b>(x: &[Value<'b>], function: impl Fn(Value<'b>) -> Value<'b>) -> Vec<Value<'b>> {
    x.iter().copied().map(function).collect()
}

fn joined<'b>(x: &[Value<'b>], y: &[Value<'b>], dim: usize) -> Vec<Value<'b>> {
    x.iter().zip(y).map(|(&x, &y)| x.builder().concatenate(&[x, y], dim)).collect()
}

pub(super) fn map(site: &mut Site, body: ComputationId) -> Result<()> {
    let (context, dims) = (site.context, site.y.dims());
    site.give_as(|x| context.recompute(body, x, Some(&dims)))
}

pub(super) fn reduce(site: &mut Site, dims: &[usize], reducer: ComputationId) -> Result<()> {
    let (context, x, y, sizes) = (site.context, site.x, site.y, site.x[0].dims());
    let kept = others(sizes.len(), dims);
    let spread = |reduced| Value::broadcast(reduced, &sizes, &kept);
    match (sole_op(&context.callee(reducer)?.computation), site.cotangent) {
        (Some(BinaryOp::Add), &[Some(g)]) => {
            site.give(0, || spread(g));
            site.give(1, || total(g));
        }
        (Some(BinaryOp::Maximum | BinaryOp::Minimum), &[Some(g)]) => {
            let (wins, initial_wins, wide) = (x[0].eq(spread(y)), x[1].eq(y), g.ty().accumulator());
            let ties = wins.convert(ElementType::S64).sum(dims) + initial_wins.convert(ElementType::S64);
            let share = (g.convert(wide) / ties.max(1).convert(wide)).convert(g.ty());
            site.give(0, || wins.select(spread(share), 0));
            site.give(1, || total(initial_wins.select(share, 0)));
        }
        _ => site.give_as(|x| {
            let (x, initial) = x.split_at(x.len() / 2);
            let result: Vec<_> = kept.iter().map(|&d| sizes[d]).collect();
            let order = [others(sizes.len(), &kept), kept.clone()].concat();
            let (mut rows, initial) =
                (each(x, |x| x.transpose(&order).flatten(..dims.len())), each(initial, |x| x.splat(&result)));
            while let count @ 2.. = rows[0].size(0) {
                let paired = count / 2 * 2;
                let [even, odd] = [0, 1].map(|start| each(&rows, |x| every_other_row(x, start, paired)));
                let rest = each(&rows, |x| x.slice_dim(0, paired..count));
                rows = joined(&combine(context, reducer, &even, &odd)?, &rest, 0);
            }
            Ok(context.b.tuple(&match rows[0].size(0) {
                0 => initial,
                _ => combine(context, reducer, &initial, &each(&rows, |x| x.squeeze(0)))?,
            }))
        })?,
    }
    Ok(())
}

fn every_other_row(x: Value, start: usize, limit: usize) -> Value {
    let mut dims: Vec<_> =
        x.dims().into_iter().map(|limit| SliceDim { start: 0, limit, stride: 1 }).collect();
    dims.iter_mut().take(1).for_each(|first| *first = SliceDim { start, limit, stride: 2 });
    x.builder().op(Op::Slice(dims), &[x])
}

/// The length of `count` elements that lie `step` apart.
pub(super) fn span(count: usize, step: usize) -> i64 {
    (count as i64 - 1) * step as i64 + 1
}

/// The window that brings to each of `inputs` elements the `outputs` that it went into, with its taps reversed.
pub(super) fn transposed(dim: &WindowDim, inputs: usize, outputs: usize) -> WindowDim {
    WindowDim {
        stride: dim.base_dilation,
        base_dilation: dim.stride,
        low: span(dim.size, dim.window_dilation) - 1 - dim.low,
        high: span(inputs, dim.base_dilation) - span(outputs, dim.stride) + dim.low,
        reversed: false,
        ..*dim
    }
}

/// The dimension that `window` accumulates along, and whether it does so from the end.
fn cumulative(window: &[WindowDim], sizes: &[usize]) -> Option<(usize, bool)> {
    let mut sliding = (0..window.len()).filter(|&d| window[d] != WindowDim::default());
    let dim = sliding.next()?;
    let (whole, edge) = (WindowDim { size: sizes[dim], ..WindowDim::default() }, sizes[dim] as i64 - 1);
    let ends = [WindowDim { low: edge, ..whole }, WindowDim { high: edge, ..whole }];
    ends.iter()
        .position(|end| *end == window[dim])
        .filter(|_| sliding.next().is_none())
        .map(|end| (dim, end == 1))
}

pub(super) fn reduce_window(site: &mut Site, window: &[WindowDim], reducer: ComputationId) -> Result<()> {
    let (context, b, x, y, sizes) = (site.context, site.context.b, site.x, site.y, site.x[0].dims());
    // A window of one tap, as along a dimension of size 1, is cumulative in no rounds.
    let is_plain = window.iter().all(|dim| *dim == WindowDim::default());
    let along = cumulative(window, &sizes);
    match (sole_op(&context.callee(reducer)?.computation), site.cotangent) {
        (Some(BinaryOp::Add), &[Some(g)]) => {
            site.give(0, || {
                let window = (0..sizes.len()).map(|d| transposed(&window[d], sizes[d], g.size(d))).collect();
                b.op(Op::ReduceWindow { window, reducer }, &[g, b.int(g.ty(), 0)])
            });
            site.give(1, || total(g));
        }
        _ if is_plain || along.is_some() => site.give_as(|x| {
            let (mut sums, initial) = (x[..x.len() / 2].to_vec(), &x[x.len() / 2..]);
            if let Some((dim, from_end)) = along {
                let count = sizes[dim];
                for shift in (0..usize::BITS).map(|round| 1 << round).take_while(|&shift| shift < count) {
                    let part =
                        |range: std::ops::Range<usize>| each(&sums, |x| x.slice_dim(dim, range.clone()));
                    let both = combine(context, reducer, &part(0..count - shift), &part(shift..count))?;
                    sums = match from_end {
                        true => joined(&both, &part(count - shift..count), dim),
                        false => joined(&part(0..shift), &both, dim),
                    };
                }
            }
            Ok(b.tuple(&combine(context, reducer, &each(initial, |x| x.splat(&sizes)), &sums)?))
        })?,
        (Some(op @ (BinaryOp::Maximum | BinaryOp::Minimum)), &[Some(g)]) => {
            let (ty, initial_wins) = (g.ty(), y.eq(x[1]));
            site.give(0, || {
                let select = b.computation("keeps_first", |b| {
                    let [first, second] = [ty; 2].map(|ty| b.parameter(Shape::scalar(ty)));
                    if op == BinaryOp::Maximum { first.ge(second) } else { first.le(second) }
                });
                let op = Op::SelectAndScatter {
                    window: window.to_vec(),
                    select,
                    scatter: b.combiner(BinaryOp::Add, ty),
                };
                b.op(op, &[x[0], (!initial_wins).select(g, 0), b.int(ty, 0)])
            });
            site.give(1, || total(initial_wins.select(g, 0)));
        }
        _ => return Err(no_rule("this reducer, unless the window is cumulative")),
    }
    Ok(())
}

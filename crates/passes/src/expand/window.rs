//! Windowed ops as loops over the taps. Each trip handles one tap of every window.

use super::{flatten, numbers, one_or_tuple, sequential};
use crate::normal_form::{is_flat, plain_binary, plain_ordering};
use crate::rewrite::{Rewrite, Site};
use phlox_hlo::{BinaryOp, ComputationId, IndexingDims, Op, PadDim, Scatter, SliceDim, Value, WindowDim};
use phlox_shape::ElementType::{F32, Pred, S64};
use phlox_shape::Shape;

fn tap_count(window: &[WindowDim]) -> usize {
    window.iter().map(|dim| dim.size).product()
}

/// Dilates and pads `x`, so that every tap of every window meets an element.
fn padded<'b>(x: Value<'b>, value: Value<'b>, window: &[WindowDim]) -> Value<'b> {
    let pad = |dim: &WindowDim| PadDim { low: dim.low, high: dim.high, interior: dim.base_dilation - 1 };
    x.pad(value, &window.iter().map(pad).collect::<Vec<_>>())
}

/// What tap number `tap` meets in each of the windows, which have the dimensions `sizes`.
fn under_tap<'b>(padded: Value<'b>, window: &[WindowDim], sizes: &[usize], tap: Value<'b>) -> Value<'b> {
    let start = |d: usize| tap / tap_count(&window[d + 1..]) % window[d].size * window[d].window_dilation;
    let span = |d: usize| SliceDim {
        start: 0,
        limit: (sizes[d] - 1) * window[d].stride + 1,
        stride: window[d].stride,
    };
    let (starts, spans): (Vec<_>, Vec<_>) = (0..window.len()).map(|d| (start(d), span(d))).unzip();
    let block = padded.dynamic_slice(&starts, &spans.iter().map(|span| span.limit).collect::<Vec<_>>());
    padded.builder().op(Op::Slice(spans), &[block])
}

pub(super) fn reduce_window<'b>(
    x: &[Value<'b>],
    window: &[WindowDim],
    reducer: ComputationId,
    sizes: &[usize],
) -> Vec<Value<'b>> {
    let (b, count) = (x[0].builder(), x.len() / 2);
    let (arrays, initial) = x.split_at(count);
    let types: Vec<_> = arrays.iter().map(|x| x.ty()).collect();
    let mut state: Vec<_> = initial.iter().map(|initial| initial.splat(sizes)).collect();
    state.extend(arrays.iter().zip(initial).map(|(&x, &initial)| padded(x, initial, window)));
    state.push(padded(b.int(Pred, 1).splat(&x[0].dims()), b.int(Pred, 0), window));
    let state = b.for_loop(tap_count(window), &state, |tap, mut state| {
        let mut arguments = state.clone();
        arguments[count..].iter_mut().for_each(|x| *x = under_tap(*x, window, sizes, tap));
        for (k, result) in sequential::map(reducer, &arguments[..2 * count], &types).into_iter().enumerate() {
            state[k] = arguments[2 * count].select(result, state[k]);
        }
        state
    });
    state[..count].to_vec()
}

pub(super) fn reduce<'b>(x: &[Value<'b>], dims: &[usize], reducer: ComputationId) -> Value<'b> {
    let (mut window, mut sizes) = (vec![WindowDim::default(); x[0].rank()], x[0].dims());
    dims.iter().for_each(|&d| window[d].size = std::mem::replace(&mut sizes[d], 1));
    let kept: Vec<_> = (0..sizes.len()).filter(|d| !dims.contains(d)).map(|d| sizes[d]).collect();
    one_or_tuple(
        &reduce_window(x, &window, reducer, &sizes).iter().map(|x| x.reshape(&kept)).collect::<Vec<_>>(),
    )
}

pub(super) fn select_and_scatter(
    site: &Site,
    window: &[WindowDim],
    select: ComputationId,
    scatter: ComputationId,
) -> Rewrite {
    let ty = site.instruction.shape.as_array().ok()?.ty();
    let adds = plain_binary(&site.module[scatter]) == Some(BinaryOp::Add);
    if let Some(direction) = plain_ordering(&site.module[select]).filter(|_| adds && ty.is_float()) {
        (ty != ty.accumulator()).then_some(())?;
        return site.replace(|b, x| {
            let select = b.computation("select", |b| {
                b.parameter(Shape::scalar(F32)).compare(direction, b.parameter(Shape::scalar(F32)))
            });
            let op = Op::SelectAndScatter {
                window: window.to_vec(),
                select,
                scatter: b.combiner(BinaryOp::Add, F32),
            };
            b.op(op, &[0, 1, 2].map(|k| x[k].convert(F32))).convert(ty)
        });
    }
    let flat = is_flat(&site.module[select]);
    site.replace(|b, x| {
        let (wide, sizes) = (if adds { ty.accumulator() } else { ty }, x[0].dims());
        let combiner = if adds { b.combiner(BinaryOp::Add, wide) } else { scatter };
        let dims = IndexingDims {
            collapsed: vec![0],
            index_map: vec![0],
            index_vector: 1,
            ..IndexingDims::default()
        };
        let scatter = Op::Scatter(Box::new(Scatter::new(dims, combiner)));
        let chosen = choose(x[0], window, &x[1].dims(), select, flat);
        let operands = [x[2].convert(wide).splat(&sizes), chosen, x[1].convert(wide)].map(flatten);
        b.op(scatter, &operands).reshape(&sizes).convert(ty)
    })
}

/// The number of the element that `select` prefers in each window, or -1 where there is only padding.
fn choose<'b>(
    x: Value<'b>,
    window: &[WindowDim],
    sizes: &[usize],
    select: ComputationId,
    flat: bool,
) -> Value<'b> {
    let b = x.builder();
    let (zero, none) = (b.zeros(&Shape::scalar(x.ty())), b.int(S64, -1));
    let state = [
        none.splat(sizes),
        zero.splat(sizes),
        padded(numbers(b, S64, &x.dims()), none, window),
        padded(x, zero, window),
    ];
    b.for_loop(tap_count(window), &state, |tap, mut state| {
        let [number, value] = [2, 3].map(|k| under_tap(state[k], window, sizes, tap));
        let keep = match flat {
            true => tap.builder().op(Op::Map { body: select }, &[state[1], value]),
            false => sequential::map(select, &[state[1], value], &[Pred])[0],
        };
        let keep = number.lt(0) | state[0].ge(0) & keep;
        (state[0], state[1]) = (keep.select(state[0], number), keep.select(state[1], value));
        state
    })[0]
}

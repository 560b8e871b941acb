//! Splits long reductions, so that threads can share them and memory is read in order. The pieces depend
//! on the shape alone, which keeps results the same on any number of threads.

use crate::emit::monoid;
use phlox_hlo::{BinaryOp, ComputationId, Module, Value};
use phlox_shape::Scalar;

/// The elements in one piece: enough to repay a task, and few enough to stay in cache.
const PIECE: usize = 16384;
/// The most rows that a sum down columns reads at once, which is as many streams as prefetchers follow.
const STREAMS: usize = 32;

/// With this many results, threads share those instead.
const ENOUGH_RESULTS: usize = 16;

pub(super) fn sum<'b>(x: Value<'b>, dims: &[usize]) -> Value<'b> {
    let (b, zero) = (x.builder(), x.builder().int(x.ty(), 0));
    reduce(x, zero, zero, dims, b.combiner(BinaryOp::Add, x.ty()))
}

pub(super) fn split<'b>(
    module: &Module,
    operands: &[Value<'b>],
    dims: &[usize],
    reducer: ComputationId,
) -> Option<Value<'b>> {
    let &[x, initial] = operands else { return None };
    cut(&x.dims(), dims)?;
    let identity = monoid(&module[reducer])?[0].1;
    let identity = x.builder().scalar(x.ty(), Scalar::from_bits(x.ty(), identity));
    Some(reduce(x, initial, identity, dims, reducer))
}

fn reduce<'b>(
    x: Value<'b>,
    initial: Value<'b>,
    identity: Value<'b>,
    dims: &[usize],
    reducer: ComputationId,
) -> Value<'b> {
    let sizes = x.dims();
    let Some((run, piece)) = cut(&sizes, dims) else { return x.reduce(reducer, initial, dims) };
    let (at, length) = (run.start, sizes[run.clone()].iter().product::<usize>());
    let with = |middle: &[usize]| [&sizes[..at], middle, &sizes[run.end..]].concat();
    // The dimensions to reduce when `run` has become `count` of them, of which the last is reduced.
    let reduced = |count: usize| {
        let outside = dims.iter().filter(|dim| !run.contains(dim));
        Vec::from_iter(
            outside.map(|&dim| if dim < at { dim } else { dim + count - run.len() }).chain([at + count - 1]),
        )
    };
    let (pieces, whole, x) = (length / piece, length - length % piece, x.reshape(&with(&[length])));
    let body = if whole < length { x.slice_dim(at, 0..whole) } else { x };
    let partial = body.reshape(&with(&[pieces, piece])).reduce(reducer, identity, &reduced(2));
    let at_partial = at - dims.iter().filter(|&&dim| dim < at).count();
    let rest = (whole < length).then(|| {
        x.slice_dim(at, whole..length).reshape(&with(&[1, length - whole])).reduce(
            reducer,
            identity,
            &reduced(2),
        )
    });
    let partial = rest.map_or(partial, |rest| x.builder().concatenate(&[partial, rest], at_partial));
    reduce(partial, initial, identity, &[at_partial], reducer)
}

/// The outermost run of reduced dimensions, and how many of its steps make a piece, if it should be cut.
fn cut(sizes: &[usize], dims: &[usize]) -> Option<(std::ops::Range<usize>, usize)> {
    let start = (0..sizes.len()).find(|dim| dims.contains(dim) && sizes[*dim] > 1)?;
    let end = (start..sizes.len()).find(|dim| !dims.contains(dim) && sizes[*dim] > 1).unwrap_or(sizes.len());
    let end = start + (start..end).take_while(|dim| dims.contains(dim)).count();
    let product = |range: std::ops::Range<usize>, reduced: Option<bool>| -> usize {
        range
            .filter(|dim| reduced.is_none_or(|reduced| dims.contains(dim) == reduced))
            .map(|dim| sizes[dim])
            .product()
    };
    let down_columns = !dims.contains(&(0..sizes.len()).rfind(|&dim| sizes[dim] > 1)?);
    // A very long sum is cut anyway, for its accuracy.
    let shared = product(0..sizes.len(), Some(false)) >= ENOUGH_RESULTS;
    if !down_columns && shared && product(0..sizes.len(), Some(true)) < 16 * PIECE {
        return None;
    }
    let inner = product(end..sizes.len(), None);
    let least = if down_columns { STREAMS.div_ceil(product(end..sizes.len(), Some(true))) } else { 1 };
    let wanted = (PIECE / inner).max(least);
    if product(start..end, None) < 4 * wanted {
        return None;
    }
    // Pieces of whole inner dimensions keep the index arithmetic of views simple, and exact pieces leave no rest.
    let inner = (start..=end).map(|dim| product(dim..end, None)).find(|&inner| inner <= 2 * wanted)?;
    let (steps, wanted) = (product(start..end, None) / inner, (wanted / inner).max(1));
    let exact = (wanted.div_ceil(2)..=wanted)
        .rev()
        .chain(wanted..=2 * wanted)
        .find(|&count| steps.is_multiple_of(count));
    Some((start..end, exact.unwrap_or(wanted) * inner))
}

//! Splits long reductions, so that threads can share them and memory is read in order. The pieces depend
//! on the shape alone, which keeps results the same on any number of threads.

use crate::emit::monoid;
use phlox_hlo::{BinaryOp, ComputationId, Module, Op, Value};
use phlox_shape::{Scalar, Shape};

/// The elements in one piece: enough to repay a task, and few enough to stay in cache.
const PIECE: usize = 16384;
/// The most rows that a sum down columns reads at once, which is as many streams as prefetchers follow.
const STREAMS: usize = 16;

/// With this many results, threads share those instead.
const ENOUGH_RESULTS: usize = 16;

pub(super) fn sum<'b>(x: Value<'b>, dims: &[usize]) -> Value<'b> {
    sums(&[x], dims)[0]
}

/// The sums of arrays of one shape, in one loop.
pub(super) fn sums<'b>(arrays: &[Value<'b>], dims: &[usize]) -> Vec<Value<'b>> {
    let (b, ty, count) = (arrays[0].builder(), arrays[0].ty(), arrays.len());
    let adder = b.computation(BinaryOp::Add.name(), |b| {
        let terms = Vec::from_iter((0..2 * count).map(|_| b.parameter(Shape::scalar(ty))));
        let sums = Vec::from_iter((0..count).map(|i| terms[i] + terms[count + i]));
        if count == 1 { sums[0] } else { b.tuple(&sums) }
    });
    let zero = b.int(ty, 0);
    reduce(arrays, zero, zero, dims, adder)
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
    Some(reduce(&[x], initial, identity, dims, reducer)[0])
}

fn reduce<'b>(
    arrays: &[Value<'b>],
    initial: Value<'b>,
    identity: Value<'b>,
    dims: &[usize],
    reducer: ComputationId,
) -> Vec<Value<'b>> {
    let (b, sizes) = (initial.builder(), arrays[0].dims());
    let apply = |view: &dyn Fn(Value<'b>) -> Value<'b>, initial: Value<'b>, dims: &[usize]| {
        let operands = arrays.iter().map(|&x| view(x)).chain(arrays.iter().map(|_| initial));
        let reduced = b.op(Op::Reduce { dims: dims.to_vec(), reducer }, &Vec::from_iter(operands));
        if arrays.len() == 1 { vec![reduced] } else { reduced.elements() }
    };
    let Some((run, piece)) = cut(&sizes, dims) else { return apply(&|x| x, initial, dims) };
    let (at, length) = (run.start, sizes[run.clone()].iter().product::<usize>());
    let with = |middle: &[usize]| [&sizes[..at], middle, &sizes[run.end..]].concat();
    // The dimensions to reduce when `run` has become two, of which the last is reduced.
    let outside = dims.iter().filter(|dim| !run.contains(dim));
    let reduced =
        Vec::from_iter(outside.map(|&dim| if dim < at { dim } else { dim + 2 - run.len() }).chain([at + 1]));
    let in_pieces = |range: std::ops::Range<usize>, piece: usize| {
        let view = |x: Value<'b>| {
            let x = x.reshape(&with(&[length]));
            let part = if range.len() < length { x.slice_dim(at, range.clone()) } else { x };
            part.reshape(&with(&[range.len() / piece, piece]))
        };
        apply(&view, identity, &reduced)
    };
    let (whole, at_partial) = (length - length % piece, at - dims.iter().filter(|&&dim| dim < at).count());
    let mut partial = in_pieces(0..whole, piece);
    if whole < length {
        for (partial, rest) in partial.iter_mut().zip(in_pieces(whole..length, length - whole)) {
            *partial = b.concatenate(&[*partial, rest], at_partial);
        }
    }
    reduce(&partial, initial, identity, &[at_partial], reducer)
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

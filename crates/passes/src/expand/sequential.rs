//! Loops that call a computation on one element at a time, whatever it holds.

use super::scan::{read_layer, write_layer};
use super::{flatten, numbers, one_or_tuple};
use crate::graph::pick;
use phlox_hlo::{BinaryOp, ComputationId, Gather, Op, Scatter, Value};
use phlox_shape::{Array, ElementType, ElementType::S64, Shape};

/// Applies `function`, whose results have `types`, to each element of the arguments.
pub(super) fn map<'b>(
    function: ComputationId,
    arguments: &[Value<'b>],
    types: &[ElementType],
) -> Vec<Value<'b>> {
    let (b, dims) = (arguments[0].builder(), arguments[0].dims());
    let count = dims.iter().product();
    let results = types.iter().map(|&ty| b.zeros(&Shape::array(ty, [count])));
    let state: Vec<_> = results.chain(arguments.iter().copied().map(flatten)).collect();
    let state = b.for_loop(count, &state, |i, mut state| {
        let elements: Vec<_> = state[types.len()..].iter().map(|&x| read_layer(x, 0, i)).collect();
        for (array, value) in state.iter_mut().zip(i.builder().call(function, &elements).elements()) {
            *array = write_layer(*array, value, 0, i);
        }
        state
    });
    state[..types.len()].iter().map(|result| result.reshape(&dims)).collect()
}

pub(super) fn scatter<'b>(x: &[Value<'b>], scatter: &Scatter) -> Value<'b> {
    let (b, count, sizes) = (x[0].builder(), x.len() / 2, x[0].dims());
    let update_sizes = x[count + 1].dims();
    let outer: Vec<_> = (0..update_sizes.len()).filter(|d| !scatter.dims.window.contains(d)).collect();
    let order = [&outer[..], &scatter.dims.window].concat();
    let targets = targets(x[count], scatter, &sizes, &update_sizes, &outer);
    let in_order = [targets].into_iter().chain(x[count + 1..].iter().copied()).map(|x| x.transpose(&order));
    let state: Vec<_> = x[..count].iter().copied().chain(in_order).map(flatten).collect();
    let state = b.for_loop(update_sizes.iter().product(), &state, |i, mut state| {
        let at = read_layer(state[count], 0, i);
        let old = state[..count].iter().map(|&x| read_layer(x, 0, at));
        let arguments: Vec<_> = old.chain(state[count + 1..].iter().map(|&x| read_layer(x, 0, i))).collect();
        for (k, new) in i.builder().call(scatter.combiner, &arguments).elements().into_iter().enumerate() {
            state[k] = write_layer(state[k], at.ge(0).select(new, arguments[k]), 0, at);
        }
        state
    });
    one_or_tuple(&state[..count].iter().map(|result| result.reshape(&sizes)).collect::<Vec<_>>())
}

/// For each update, the number of the element that it goes to, or -1 if it is dropped.
fn targets<'b>(
    indices: Value<'b>,
    scatter: &Scatter,
    sizes: &[usize],
    updates: &[usize],
    outer: &[usize],
) -> Value<'b> {
    let (b, dims) = (indices.builder(), &scatter.dims);
    let mut index_sizes = indices.dims();
    index_sizes.resize(outer.len() + 1, 1);
    let indices = indices.convert(S64).reshape(&index_sizes);
    let mut slice_sizes = vec![1; sizes.len()];
    dims.operand_window(sizes.len()).zip(&dims.window).for_each(|(d, &w)| slice_sizes[d] = updates[w]);
    let last = dims
        .index_map
        .iter()
        .map(|&d| flatten(b.constant(Array::scalar((sizes[d] - slice_sizes[d]) as i64))));
    let last = b.concatenate(&last.collect::<Vec<_>>(), 0).broadcast(&index_sizes, &[dims.index_vector]);
    let fits = (indices.ge(0) & indices.le(last)).fold(BinaryOp::And, 1, &[dims.index_vector]);
    let gather = Gather::new(dims.clone(), slice_sizes);
    let clamped = b.op(Op::Gather(Box::new(gather)), &[numbers(b, S64, sizes), indices]);
    fits.broadcast(updates, outer).select(clamped, -1)
}

/// A merge sort, which moves one element of each array on each trip.
pub(super) fn sort<'b>(x: &[Value<'b>], dim: usize, comparator: ComputationId) -> Value<'b> {
    let (b, sizes, count) = (x[0].builder(), x[0].dims(), x.len());
    let (length, total) = (sizes[dim], sizes.iter().product());
    let order: Vec<_> = (0..sizes.len()).filter(|&d| d != dim).chain([dim]).collect();
    let rows: Vec<_> = x.iter().map(|x| flatten(x.transpose(&order))).collect();
    let rows = b.for_loop(length.next_power_of_two().ilog2() as usize, &rows, |level, rows| {
        let b = level.builder();
        let (width, taken) = (b.int(S64, 1) << level, b.int(S64, 0));
        let state = b.for_loop(total, &[&rows[..], &rows, &[width, taken]].concat(), |i, mut state| {
            // `taken` elements of this pair of runs have come from the left one.
            let (width, done) = (state[2 * count], i % length % (state[2 * count] * 2));
            let (start, taken) = (i - done, done.ne(0).select(state[2 * count + 1], 0));
            let (left, right) = (start + taken, start + width + (done - taken));
            let end = (start + width * 2).min(i - i % length + length);
            let pairs =
                state[count..2 * count].iter().flat_map(|&x| [right, left].map(|at| read_layer(x, 0, at)));
            let pairs: Vec<_> = pairs.collect();
            let from_right = right.lt(end) & (taken.eq(width) | i.builder().call(comparator, &pairs));
            for k in 0..count {
                state[k] = write_layer(state[k], from_right.select(pairs[2 * k], pairs[2 * k + 1]), 0, i);
            }
            state[2 * count + 1] = from_right.select(taken, taken + 1);
            state
        });
        state[..count].to_vec()
    });
    let restore = |row: &Value<'b>| row.reshape(&pick(&sizes, &order)).broadcast(&sizes, &order);
    one_or_tuple(&rows.iter().map(restore).collect::<Vec<_>>())
}

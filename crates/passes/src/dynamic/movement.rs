//! The ops that move elements to places that depend on the sizes.

use super::{Padded, Sizes, ops::values};
use phlox_hlo::{Gather, IndexingDims, Op, PadDim, Value};
use phlox_shape::{ElementType::S64, Shape};

/// `x` with `room(d)` more elements at the end of each dimension.
pub(super) fn extended<'b>(x: Value<'b>, room: impl Fn(usize) -> usize) -> Value<'b> {
    let zero = x.builder().zeros(&Shape::scalar(x.ty()));
    x.pad(
        zero,
        &(0..x.rank()).map(|d| PadDim { high: room(d) as i64, ..PadDim::default() }).collect::<Vec<_>>(),
    )
}

/// Reversing puts the padding first, so the elements then move down.
pub(super) fn reverse<'b>(x: &Padded<'b>, dims: &[usize]) -> Value<'b> {
    let (b, bounds) = (x.value.builder(), x.value.dims());
    let moves = |d: usize| dims.contains(&d) && x.sizes[d].is_some();
    let start = |d: usize| if moves(d) { -x.wide_size(d) + bounds[d] } else { b.int(S64, 0) };
    let reversed = extended(x.value.reverse(dims), |d| if moves(d) { bounds[d] } else { 0 });
    reversed.dynamic_slice(&(0..bounds.len()).map(start).collect::<Vec<_>>(), &bounds)
}

/// Each part is written over the padding of the one before it.
pub(super) fn concatenate<'b>(parts: &[Padded<'b>], dim: usize, bounds: &[usize]) -> Value<'b> {
    let b = parts[0].value.builder();
    let fixed = parts.iter().position(|x| x.sizes[dim].is_some()).map_or(parts.len(), |k| k + 1);
    let first = b.concatenate(&values(&parts[..fixed]), dim);
    let mut result = extended(first, |d| bounds[d] - first.dims()[d]);
    let mut starts = vec![b.int(S64, 0); bounds.len()];
    for (k, part) in parts.iter().enumerate() {
        if k >= fixed {
            result = result.dynamic_update_slice(part.value, &starts);
        }
        starts[dim] += part.wide_size(dim);
    }
    result
}

/// For each dynamic dimension, the number of elements in the dimensions before it. A reshape that keeps
/// these leaves each one at the head of its run of dimensions, where padding stays at the end.
fn heads(bounds: &[usize], sizes: &Sizes) -> Vec<usize> {
    (0..bounds.len()).filter(|&d| sizes[d].is_some()).map(|d| bounds[..d].iter().product()).collect()
}

pub(super) fn reshape<'b>(x: &Padded<'b>, bounds: &[usize], sizes: &Sizes<'b>) -> Value<'b> {
    match heads(&x.value.dims(), &x.sizes) == heads(bounds, sizes) {
        true => x.value.reshape(bounds),
        false => regroup(x, bounds, sizes),
    }
}

pub(super) fn dynamic_reshape<'b>(x: &Padded<'b>, bounds: &[usize], sizes: Sizes<'b>) -> Padded<'b> {
    // With several sizes, elements may pass between runs even though the bounds would keep them apart.
    let several = sizes.iter().flatten().count() > 1;
    Padded { value: if several { regroup(x, bounds, &sizes) } else { reshape(x, bounds, &sizes) }, sizes }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Gathers each row of the result from the row with the same number among the operand's actual ones. A row
/// is the longest run of elements that holds no padding on either side.
fn regroup<'b>(x: &Padded<'b>, bounds: &[usize], sizes: &Sizes<'b>) -> Value<'b> {
    let (b, from, count) = (x.value.builder(), x.value.dims(), bounds.iter().product::<usize>());
    if count == 0 {
        return x.value.reshape(bounds);
    }
    let head = |sizes: &Sizes| sizes.iter().rposition(Option::is_some).map_or(0, |d| d + 1);
    let tail = |bounds: &[usize], sizes: &Sizes| bounds[head(sizes)..].iter().product::<usize>();
    let row = gcd(tail(&from, &x.sizes), tail(bounds, sizes));
    // The (bound, size) of each dimension of an array of rows, fastest first.
    let grid = |bounds: &[usize], sizes: &Sizes<'b>| -> Vec<(Value<'b>, Value<'b>)> {
        let outer = (0..head(sizes)).rev().map(|d| (bounds[d], sizes[d]));
        let dims = [(tail(bounds, sizes) / row, None)].into_iter().chain(outer);
        let dims = dims.map(|(bound, size)| (b.int(S64, bound as i128), size));
        dims.map(|(bound, size)| (bound, size.map_or(bound, |size| size.convert(S64)))).collect()
    };
    // Takes a number apart in one radix, and puts its digits together in another.
    let recode = |number: Value<'b>, radices: &mut dyn Iterator<Item = (Value<'b>, Value<'b>)>| {
        let start = (number, b.int(S64, 0), b.int(S64, 1));
        radices
            .fold(start, |(rest, sum, unit), (old, new)| (rest / old, sum + rest % old * unit, unit * new))
            .1
    };
    let actual = recode(b.iota(S64, &[count / row], 0), &mut grid(bounds, sizes).into_iter());
    let source = recode(actual, &mut grid(&from, &x.sizes).into_iter().map(|(bound, size)| (size, bound)));
    let dims = IndexingDims {
        window: vec![1],
        collapsed: vec![0],
        index_map: vec![0],
        index_vector: 1,
        ..Default::default()
    };
    let gather = Op::Gather(Box::new(Gather::new(dims, vec![1, row])));
    b.op(gather, &[x.value.reshape(&[count / row, row]), source]).reshape(bounds)
}

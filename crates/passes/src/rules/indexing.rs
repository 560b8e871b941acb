//! Reads and writes at computed places, when something is known about those places.

use super::slice::run;
use crate::graph::{Dims, Graph, inverse, pick};
use crate::range::Range;
use phlox_hlo::{BinaryOp, Direction, IndexingDims, InstrId, Instruction, Op};
use phlox_shape::{ElementType, Scalar};

/// Makes a start constant if clamping leaves it one value. A read with only such starts is a `slice`.
pub(super) fn known_starts(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (x, room) = (it.operands[0], g.dims(it.operands[0]));
    let (first, sizes) = match &it.op {
        Op::DynamicSlice { sizes } => (1, Dims::from_slice(sizes)),
        _ => (2, g.dims(it.operands[1])),
    };
    let (mut operands, mut slice) = (it.operands.clone(), Vec::new());
    for (d, start) in operands[first..].iter_mut().enumerate() {
        let (range, last) = (g.range(*start)?, (room[d] - sizes[d]) as i128);
        let Some(value) = Range::new(range.low.clamp(0, last), range.high.clamp(0, last)).only() else {
            continue;
        };
        slice.push(run(value as usize, sizes[d], 1));
        if range.only() != Some(value) {
            *start = g.int_like(*start, value);
        }
    }
    if first == 1 && slice.len() == sizes.len() {
        return Some(g.slice(x, slice));
    }
    (operands != it.operands).then(|| g.with_operands(it, &operands))
}

pub(super) fn slice_of_broadcast(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::DynamicSlice { sizes }, (source, dims)) = (&it.op, g.as_broadcast(it.operands[0])?) else {
        return None;
    };
    let starts: Vec<_> = dims.iter().map(|&d| it.operands[1 + d]).collect();
    let smaller = g.dynamic_slice(source, &starts, &pick(sizes, &dims));
    Some(g.broadcast(smaller, sizes, &dims))
}

pub(super) fn slice_of_transpose(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::DynamicSlice { sizes }, Op::Transpose { permutation }) = (&it.op, &g[it.operands[0]].op) else {
        return None;
    };
    let (permutation, back) = (permutation.clone(), inverse(permutation));
    let starts: Vec<_> = back.iter().map(|&d| it.operands[1 + d]).collect();
    let slice = g.dynamic_slice(g.operand(it.operands[0], 0), &starts, &pick(sizes, &back));
    Some(g.transpose(slice, &permutation))
}

/// What a scan over `arange` reads is its own counter.
pub(super) fn slice_of_iota(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::DynamicSlice { sizes }, &[x, start]) = (&it.op, &it.operands[..]) else { return None };
    (matches!(g[x].op, Op::Iota { .. }) && g.ty(x).is_integer()).then_some(())?;
    let last = g.range(start)?.high.min((g.elements(x) - sizes[0]) as i128);
    let bounds = [g.int_like(start, 0), start, g.int_like(start, last.max(0))];
    let clamped = g.emit(Op::Clamp, &bounds, g[start].shape.clone());
    let first = g.convert(clamped, g.ty(x));
    let (first, steps) = (g.splat(first, sizes), g.emit(Op::Iota { dim: 0 }, &[], it.shape.clone()));
    Some(g.binary(BinaryOp::Add, first, steps))
}

/// The start in each of the operand's dimensions, if there is only one index vector.
fn single_start(g: &mut Graph, dims: &IndexingDims, indices: InstrId, rank: usize) -> Option<Vec<InstrId>> {
    (g.elements(indices) == dims.index_map.len()).then_some(())?;
    let mut starts = vec![g.filled(g.ty(indices), &[], Scalar::Int(0)); rank];
    let sizes = g.dims(indices);
    for (k, &d) in dims.index_map.iter().enumerate() {
        let place = (0..sizes.len()).map(|d| run(if d == dims.index_vector { k } else { 0 }, 1, 1));
        let component = g.slice(indices, place.collect());
        starts[d] = g.reshape(component, &[]);
    }
    Some(starts)
}

/// A dimension that a gather drops may be given the size 0, and still one element is read.
pub(super) fn nonzero_slice_sizes(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let Op::Gather(gather) = &it.op else { return None };
    let mut gather = gather.slice_sizes.contains(&0).then(|| gather.clone())?;
    gather.slice_sizes.iter_mut().for_each(|size| *size = (*size).max(1));
    Some(g.emit(Op::Gather(gather), &it.operands, it.shape.clone()))
}

pub(super) fn single_gather(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::Gather(gather), &[x, indices]) = (&it.op, &it.operands[..]) else { return None };
    let starts = single_start(g, &gather.dims, indices, gather.slice_sizes.len())?;
    let slice = g.dynamic_slice(x, &starts, &gather.slice_sizes);
    Some(g.reshape(slice, it.shape.as_array().ok()?.dims()))
}

/// Where the scatter would drop its window, the update writes back what it read.
pub(super) fn single_scatter(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let Op::Scatter(scatter) = &it.op else { return None };
    let (arrays, rest) = it.operands.split_at(it.operands.len() / 2);
    let (room, update_sizes) = (g.dims(arrays[0]), g.dims(rest[1]));
    let starts = single_start(g, &scatter.dims, rest[0], room.len())?;
    let mut sizes = vec![1; room.len()];
    scatter
        .dims
        .operand_window(room.len())
        .zip(&scatter.dims.window)
        .for_each(|(d, &w)| sizes[d] = update_sizes[w]);

    let mut fits = g.filled(ElementType::Pred, &[], Scalar::Pred(true));
    for &d in &scatter.dims.index_map {
        let last = Range::of_type(g.ty(starts[d]))?.high.min((room[d] - sizes[d]) as i128);
        for (direction, bound) in [(Direction::Ge, 0), (Direction::Le, last)] {
            let bound = g.int_like(starts[d], bound);
            let inside = g.compare(direction, starts[d], bound);
            fits = g.binary(BinaryOp::And, fits, inside);
        }
    }
    let fits = g.splat(fits, &sizes);
    let mut arguments: Vec<_> = arrays.iter().map(|&x| g.dynamic_slice(x, &starts, &sizes)).collect();
    arguments.extend(rest[1..].iter().map(|&update| g.reshape(update, &sizes)));
    let mut results = g.map(scatter.combiner, &arguments)?;
    for (k, result) in results.iter_mut().enumerate() {
        let update = g.select(fits, *result, arguments[k]);
        *result = g.dynamic_update_slice(arrays[k], update, &starts);
    }
    Some(g.one_or_tuple(&results))
}

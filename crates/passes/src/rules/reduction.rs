//! Ops that combine elements.

use crate::graph::Graph;
use crate::normal_form::plain_binary;
use phlox_hlo::{BinaryOp, Direction, InstrId, Instruction, Op, UnaryOp, WindowDim};
use phlox_shape::{ElementType, Scalar};

/// The most updates that are added to one element in turn, where a sum would have grouped them.
const FEW_UPDATES: usize = 64;

pub(super) fn inline_map(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    Some(g.map(it.op.called().next()?, &it.operands)?[0])
}

pub(super) fn order_dims(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let Op::Reduce { dims, reducer } = &it.op else { return None };
    let mut dims = (!dims.is_sorted()).then(|| dims.clone())?;
    dims.sort_unstable();
    Some(g.emit(Op::Reduce { dims, reducer: *reducer }, &it.operands, it.shape.clone()))
}

/// Separates reductions that have nothing to do with each other if one is a sum of floats, which takes care.
pub(super) fn separate_sums(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (shapes, reducer) = (it.shape.as_tuple().ok()?, &g.output.module[it.op.called().next()?]);
    let root = Some(&reducer[reducer.root()]).filter(|root| root.op == Op::Tuple)?;
    let plain = |(k, &id): (usize, &InstrId)| {
        let Op::Binary(op) = reducer[id].op else { return None };
        let parameters = reducer[id].operands.iter().map(|&x| &reducer[x].op);
        parameters.eq(&[Op::Parameter(k), Op::Parameter(shapes.len() + k)]).then_some(op)
    };
    let ops = root.operands.iter().enumerate().map(plain).collect::<Option<Vec<_>>>()?;
    ops.iter().zip(&it.operands).find(|&(&op, &x)| op == BinaryOp::Add && g.ty(x).real().is_float())?;
    let alone = |(k, binary): (usize, BinaryOp)| {
        let (mut op, operands) = (it.op.clone(), [it.operands[k], it.operands[shapes.len() + k]]);
        let ty = g.ty(operands[0]);
        op.called_mut().for_each(|reducer| *reducer = g.combiner(binary, ty));
        g.emit(op, &operands, shapes[k].clone())
    };
    let results = Vec::from_iter(ops.into_iter().enumerate().map(alone));
    Some(g.tuple(&results))
}

/// Sums narrow floats in `f32`.
pub(super) fn widen_sum(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let shape = it.shape.as_array().ok().filter(|shape| shape.ty().accumulator() != shape.ty())?;
    (plain_binary(&g.output.module[it.op.called().next()?])? == BinaryOp::Add).then_some(())?;
    let mut op = it.op.clone();
    op.called_mut().for_each(|reducer| *reducer = g.combiner(BinaryOp::Add, ElementType::F32));
    let operands = [0, 1].map(|k| g.convert(it.operands[k], ElementType::F32));
    let sum = g.emit(op, &operands, shape.with_type(ElementType::F32));
    Some(g.convert(sum, shape.ty()))
}

/// A reduction of one element for each result is the reducer applied once.
pub(super) fn single_element(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let sizes = it.shape.leaves()[0].as_array().ok()?.dims();
    let single = match &it.op {
        Op::ReduceWindow { window, .. } => window.iter().all(|dim| *dim == WindowDim::default()),
        _ => g.elements(it.operands[0]) == sizes.iter().product(),
    };
    single.then_some(())?;
    let (arrays, initial) = it.operands.split_at(it.operands.len() / 2);
    let mut arguments: Vec<_> = initial.iter().map(|&x| g.splat(x, sizes)).collect();
    arguments.extend(arrays.iter().map(|&x| g.reshape(x, sizes)));
    let results = g.map(it.op.called().next()?, &arguments)?;
    Some(g.one_or_tuple(&results))
}

/// A sum along the axis that a scatter into zeros indexes needs only one place on that axis. The gradient of picking one
/// element of each row has this form.
pub(super) fn of_few_updates(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::Reduce { dims, reducer }, &[x, initial]) = (&it.op, &it.operands[..]) else { return None };
    let negated = g.under(&Op::Unary(UnaryOp::Negate), x);
    let made = &g[negated.unwrap_or(x)];
    let (Op::Scatter(scatter), &[zeros, indices, updates]) = (&made.op, &made.operands[..]) else {
        return None;
    };
    let (mut scatter, mut sizes) = (scatter.clone(), g.dims(x));
    let &[dim] = &scatter.dims.index_map[..] else { return None };
    let adds = |callee| plain_binary(&g.output.module[callee]) == Some(BinaryOp::Add);
    let size = std::mem::replace(&mut sizes[dim], 1);
    let suits = size > FEW_UPDATES
        && dims.contains(&dim)
        && scatter.dims.collapsed.contains(&dim)
        && adds(*reducer)
        && adds(scatter.combiner)
        && g.as_number(zeros)?.to_complex().norm() == 0.0
        // The updates that can meet are those of one batch.
        && g.elements(indices) <= FEW_UPDATES * scatter.dims.indices_batching.iter().map(|&d| g.dims(indices)[d]).product::<usize>();
    suits.then_some(())?;

    // An index that is out of range, a negative one included, becomes 1 and so stays out of it.
    let signed = g.convert(indices, ElementType::S64);
    let unsigned = g.convert(signed, ElementType::U64);
    let limit = g.filled(ElementType::U64, &g.dims(indices), Scalar::Int(size as i128));
    let is_outside = g.compare(Direction::Ge, unsigned, limit);
    let (indices, zeros) = (g.convert(is_outside, ElementType::S32), g.splat(g.as_splat(zeros)?, &sizes));
    (scatter.sorted, scatter.unique) = (false, false);
    let mut few = g.emit(Op::Scatter(scatter), &[zeros, indices, updates], g[zeros].shape.clone());
    if negated.is_some() {
        few = g.unary(UnaryOp::Negate, few);
    }
    Some(g.with_operands(it, &[few, initial]))
}

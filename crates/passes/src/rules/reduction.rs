//! Ops that combine elements.

use crate::graph::Graph;
use crate::normal_form::plain_binary;
use phlox_hlo::{BinaryOp, InstrId, Instruction, Op, WindowDim};
use phlox_shape::ElementType;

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

//! Sums of `exp(x - max(x))`, and products with those terms, need not wait for the maximum: a loop along the
//! reduced axis can rescale them as it grows. A division by such a sum can wait until after a product.

use super::graph::Graph;
use super::splice::Rebuilt;
use crate::fuse::Home;
use crate::view::unshaped;
use crate::{array, emit};
use phlox_hlo::{BinaryOp, Computation, InstrId, Instruction, Op, UnaryOp};
use phlox_shape::{ArrayShape, ElementType, Scalar};
use rustc_hash::FxHashMap;

/// The size of each dimension that is longer than 1, and whether it is reduced.
type Pattern = Vec<(usize, bool)>;

fn pattern(shape: &ArrayShape, is_reduced: impl Fn(usize) -> bool) -> Pattern {
    let long = shape.dims().iter().enumerate().filter(|(_, size)| **size > 1);
    long.map(|(dim, &size)| (size, is_reduced(dim))).collect()
}

/// A sum or a product that reduces just the axes of the maximum.
#[derive(Clone, Debug)]
pub(super) struct Sink {
    pub id: InstrId,
    /// The number of the operand that has the terms.
    pub operand: usize,
    /// The result's dimension for each axis that the maximum keeps.
    dims: Vec<usize>,
}

impl Sink {
    /// Appends `value`, which has an element for each maximum, repeated to the sink's dimensions and in the type of `to`.
    pub fn spread(&self, computation: &mut Computation, value: InstrId, to: &ArrayShape) -> InstrId {
        let (ty, info) = (to.ty(), computation[value].info.clone());
        let shape =
            |dims: &[usize]| ArrayShape::new(ty, Vec::from_iter(dims.iter().map(|&dim| to.dims()[dim])));
        let mut permutation = Vec::from_iter(0..self.dims.len());
        permutation.sort_by_key(|&axis| self.dims[axis]);
        let dims = Vec::from_iter(permutation.iter().map(|&axis| self.dims[axis]));
        let steps = [
            (Op::Convert, array(&computation[value].shape).with_type(ty)),
            (Op::Reshape, shape(&self.dims)),
            (Op::Transpose { permutation }, shape(&dims)),
            (Op::Broadcast { dims }, to.clone()),
        ];
        steps.into_iter().fold(value, |id, (op, shape)| {
            let is_needless = match &op {
                Op::Transpose { permutation } => permutation.is_sorted(),
                _ => shape == *array(&computation[id].shape),
            };
            if is_needless {
                id
            } else {
                computation.push(Instruction::with_info(op, &[id], shape, info.clone()))
            }
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Softmax {
    pub max: InstrId,
    /// The reshapes and the broadcast that lead from the maximum to `shifted`.
    pub views: Vec<InstrId>,
    pub shifted: InstrId,
    pub exp: InstrId,
    pattern: Pattern,
}

/// A reduction by `op` of `x`, if `broadcast` repeats one along just the axes that it reduced. Also the views between.
fn repeated(
    graph: &Graph,
    broadcast: InstrId,
    op: BinaryOp,
    x: InstrId,
) -> Option<(InstrId, Vec<InstrId>, Pattern)> {
    let Op::Broadcast { dims: kept } = &graph[broadcast].op else { return None };
    let (reduce, mut views) = unshaped(graph.computation, graph[broadcast].operands[0]);
    let (Op::Reduce { dims, reducer }, &[source, initial]) = (&graph[reduce].op, &graph[reduce].operands[..])
    else {
        return None;
    };
    let Op::Constant(initial) = &graph[initial].op else { return None };
    let identity = if op == BinaryOp::Add { 0.0 } else { f64::NEG_INFINITY };
    let found = pattern(array(&graph[source].shape), |dim| dims.contains(&dim));
    views.push(broadcast);
    let matches = emit::monoid(&graph.module[*reducer])?[0].0 == op
        && initial.as_array().ok()?.get(0) == Scalar::Float(identity)
        && unshaped(graph.computation, source).0 == unshaped(graph.computation, x).0
        && found == pattern(array(&graph[broadcast].shape), |dim| !kept.contains(&dim))
        && views.iter().all(|view| graph.users[view.index()].len() == 1 && *view != graph.computation.root());
    matches.then_some((reduce, views, found))
}

impl Softmax {
    pub fn of(graph: &Graph, exp: InstrId) -> Option<Self> {
        let is_wide = matches!(array(&graph[exp].shape).ty(), ElementType::F32 | ElementType::F64);
        (graph[exp].op == Op::Unary(UnaryOp::Exp) && is_wide).then_some(())?;
        let shifted = graph[exp].operands[0];
        let (Op::Binary(BinaryOp::Subtract), &[x, wide]) = (&graph[shifted].op, &graph[shifted].operands[..])
        else {
            return None;
        };
        let (max, views, pattern) = repeated(graph, wide, BinaryOp::Maximum, x)?;
        Some(Self { max, views, shifted, exp, pattern })
    }

    /// The readers of `terms` through reshapes, if all are sinks.
    fn sinks_of(&self, graph: &Graph, terms: InstrId) -> Option<Vec<Sink>> {
        let (mut sinks, mut pending) = (Vec::new(), vec![terms]);
        while let Some(terms) = pending.pop() {
            (terms != graph.computation.root()).then_some(())?;
            for &id in &graph.users[terms.index()] {
                let Instruction { op, operands, shape, .. } = &graph[id];
                match op {
                    Op::Reshape => {
                        pending.push(id);
                        continue;
                    }
                    Op::Dot(_)
                        if operands[0] != operands[1]
                            && array(shape).ty() == array(&graph[terms].shape).ty() => {}
                    Op::Reduce { reducer, .. } if operands.len() == 2 && operands[1] != terms => {
                        (emit::monoid(&graph.module[*reducer])?[0].0 == BinaryOp::Add).then_some(())?
                    }
                    _ => return None,
                }
                let arrays = Vec::from_iter(operands.iter().map(|&operand| array(&graph[operand].shape)));
                let (axes, operand) = (op.axes(&arrays, shape), usize::from(operands[0] != terms));
                let result = |dim| axes.iter().find(|axis| axis.operands.contains(&(operand, dim)))?.result;
                let is_once = sinks.iter().all(|sink: &Sink| sink.id != id);
                (is_once && pattern(arrays[operand], |dim| result(dim).is_none()) == self.pattern)
                    .then_some(())?;
                let long = (0..arrays[operand].rank()).filter(|&dim| arrays[operand].dims()[dim] > 1);
                sinks.push(Sink { id, operand, dims: long.filter_map(result).collect() });
            }
        }
        Some(sinks)
    }

    /// Everything that reads the terms, if all of it can be rescaled.
    pub fn sinks(&self, graph: &Graph) -> Option<Vec<Sink>> {
        let is_private =
            graph.users[self.shifted.index()] == [self.exp] && self.shifted != graph.computation.root();
        self.sinks_of(graph, self.exp).filter(|_| is_private)
    }
}

/// The sum that `id` divides the terms of a softmax by, the views of that sum, and the products that alone read it.
fn division(graph: &Graph, id: InstrId) -> Option<(InstrId, Vec<InstrId>, Vec<Sink>)> {
    let (Op::Binary(BinaryOp::Divide), &[terms, wide]) = (&graph[id].op, &graph[id].operands[..]) else {
        return None;
    };
    let softmax = Softmax::of(graph, terms)?;
    let (sum, views, pattern) = repeated(graph, wide, BinaryOp::Add, terms)?;
    let sinks = softmax.sinks_of(graph, id).filter(|_| pattern == softmax.pattern)?;
    let is_smaller =
        |sink: &Sink| matches!(graph[sink.id].op, Op::Dot(_)) && 2 * graph.bytes(sink.id) <= graph.bytes(id);
    sinks.iter().all(is_smaller).then_some((sum, views, sinks))
}

/// The computation with each such division of `seeds` made after its products, if there is any.
pub(super) fn divide_last(graph: &Graph, seeds: &[InstrId]) -> Option<Computation> {
    // Each instruction that goes, with what takes its place if anything does; and each product with its divisor.
    let (mut removed, mut products) = (FxHashMap::default(), FxHashMap::default());
    for &id in seeds {
        let Some((sum, views, sinks)) = division(graph, id) else { continue };
        if sinks.iter().all(|sink| !products.contains_key(&sink.id)) {
            removed.extend(views.into_iter().map(|view| (view, sum)).chain([(id, graph[id].operands[0])]));
            products.extend(sinks.into_iter().map(|sink| (sink.id, (sink, sum))));
        }
    }
    (!products.is_empty()).then_some(())?;
    let mut new = Rebuilt::new(graph);
    for (id, instruction) in graph.computation.iter() {
        let mut made = match removed.get(&id) {
            Some(&replacement) => new.find(replacement),
            None => new.push(instruction.remapped(|operand| new.find(operand)), Home::Nowhere),
        };
        if let Some((sink, sum)) = products.get(&id) {
            let (sum, Instruction { shape, info, .. }) = (new.find(*sum), instruction);
            let operands = [made, sink.spread(&mut new.computation, sum, array(shape))];
            let divide =
                Instruction::with_info(Op::Binary(BinaryOp::Divide), &operands, shape.clone(), info.clone());
            made = new.push(divide, Home::Nowhere);
        }
        new.map[id.index()] = Some(made);
    }
    new.computation.set_root(new.find(graph.computation.root()));
    Some(new.computation)
}

//! Puts a nest in the place of its instructions.

use super::body::Sum;
use super::graph::Graph;
use super::region::{Region, Role};
use crate::array;
use crate::fuse::Home;
use phlox_hlo::{
    BinaryOp, Computation, ComputationId, Fusion, FusionKind, InstrId, Instruction, Op, Overwrite, PadDim,
};
use phlox_shape::{ArrayShape, Result, Shape};
use rustc_hash::FxHashMap;

/// A computation that is being rebuilt, with the home of each instruction.
pub(super) struct Rebuilt<'a> {
    graph: &'a Graph<'a>,
    pub computation: Computation,
    pub homes: Vec<Home>,
    /// What each of the old instructions has become.
    pub map: Vec<Option<InstrId>>,
}

impl<'a> Rebuilt<'a> {
    pub fn new(graph: &'a Graph<'a>) -> Self {
        let (computation, map) =
            (Computation::new(graph.computation.name()), vec![None; graph.computation.len()]);
        Self { graph, computation, homes: Vec::new(), map }
    }

    pub fn find(&self, old: InstrId) -> InstrId {
        self.map[old.index()].unwrap_or(old)
    }

    pub fn push(&mut self, instruction: Instruction, home: Home) -> InstrId {
        let id = self.computation.push(instruction);
        self.homes.resize(self.computation.len(), home);
        id
    }

    fn copy(&mut self, old: InstrId) {
        let new = self.push(self.graph[old].remapped(|id| self.find(id)), self.graph.home(old));
        self.map[old.index()] = Some(new);
    }
}

/// The totals of all stretches.
fn totals(sum: &Sum, stretches: usize) -> ArrayShape {
    ArrayShape::new(sum.shape.ty(), [&[stretches], sum.shape.dims()].concat())
}

/// What the nest's `fusion` computes, uncut. Its first stretch stands for them all.
pub(super) fn meaning(
    graph: &Graph,
    region: &Region,
    inputs: &[InstrId],
    stretches: usize,
) -> Result<Computation> {
    let (mut body, mut map, mut roots) = (Computation::new("nest"), FxHashMap::default(), Vec::new());
    let mut numbers = 0..;
    let mut parameter = |body: &mut Computation, shape: Shape| {
        body.push(Instruction::new(Op::Parameter(numbers.next().unwrap_or(0)), &[], shape))
    };
    map.extend(inputs.iter().map(|&id| (id, parameter(&mut body, graph[id].shape.clone()))));
    for item in region.items.iter().filter(|item| !matches!(item.role, Role::Input(_))) {
        let instruction = graph[item.id].remapped(|id| map[&id]);
        if !item.is_carried() {
            let id = *map.entry(item.id).or_insert_with(|| body.push(instruction));
            roots.extend(item.is_result.then_some(id));
        } else if item.is_result {
            let sum = Sum::of(graph, item.id)?;
            let (partial, shape) = (sum.push_partial(&mut body, instruction), totals(&sum, stretches));
            let first = body.push(Instruction::new(Op::Reshape, &[partial], totals(&sum, 1)));
            map.insert(item.id, partial);
            let mut padding = vec![PadDim::default(); shape.rank()];
            padding[0].high = stretches as i64 - 1;
            let identity = sum.push_identity(&mut body);
            let padded = body.push(Instruction::new(Op::Pad(padding), &[first, identity], shape.clone()));
            let before = parameter(&mut body, shape.clone().into());
            roots.push(body.push(Instruction::new(Op::Binary(sum.op), &[before, padded], shape)));
        }
    }
    let shape = Shape::tuple(roots.iter().map(|&id| body[id].shape.clone()));
    body.push(Instruction::new(Op::Tuple, &roots, shape));
    Ok(body)
}

/// The nest's step in the computation around it.
pub(super) struct Step<'a> {
    pub region: &'a Region,
    pub inputs: &'a [InstrId],
    pub stretches: usize,
    pub scratch_bytes: usize,
    pub shape: Shape,
    /// The number that its [`meaning`] will have in the module. The added computations follow it.
    pub body: ComputationId,
}

/// The computation with the nest in it, and the computations that this adds to the module.
pub(super) fn splice<'a>(graph: &'a Graph<'a>, step: &Step) -> Result<(Rebuilt<'a>, Vec<Computation>)> {
    let (old, items) = (graph.computation, &step.region.items);
    let (mut is_live, mut waits, mut is_result) =
        (vec![false; old.len()], vec![false; old.len()], vec![false; old.len()]);
    for item in items.iter().filter(|item| item.is_member) {
        (waits[item.id.index()], is_result[item.id.index()]) = (true, item.is_result);
    }
    step.inputs.iter().chain([&old.root()]).for_each(|id| is_live[id.index()] = true);
    // A carried reduction meets its initial value after the nest.
    let reductions =
        items.iter().filter(|item| item.is_carried() && matches!(old[item.id].op, Op::Reduce { .. }));
    reductions.for_each(|item| is_live[old[item.id].operands[1].index()] = true);
    let effects = graph.module.side_effects();
    for (id, x) in old.iter().rev() {
        is_live[id.index()] |= matches!(x.op, Op::Parameter(_))
            || x.op.has_side_effect()
            || x.op.called().any(|callee| effects[callee.index()]);
        if is_live[id.index()] && !is_result[id.index()] {
            x.operands.iter().chain(&x.control).for_each(|operand| is_live[operand.index()] = true);
        }
    }
    let last = items.iter().filter(|item| item.is_member).map(|item| item.id).max().unwrap_or(old.root());
    let (mut new, mut added) = (Rebuilt::new(graph), Vec::new());
    for (id, x) in old.iter() {
        waits[id.index()] |=
            id > last || x.operands.iter().chain(&x.control).any(|operand| waits[operand.index()]);
        if is_live[id.index()] && !waits[id.index()] {
            new.copy(id);
        }
    }
    push_nest(&mut new, step, &mut added)?;
    for id in old.ids().filter(|id| is_live[id.index()] && waits[id.index()] && !is_result[id.index()]) {
        new.copy(id);
    }
    new.computation.set_root(new.find(old.root()));
    Ok((new, added))
}

fn push_nest(new: &mut Rebuilt, step: &Step, added: &mut Vec<Computation>) -> Result<()> {
    let (graph, region) = (new.graph, step.region);
    let mut operands = Vec::from_iter(step.inputs.iter().map(|&id| new.find(id)));
    operands.iter().for_each(|id| new.homes[id.index()] = Home::Memory);
    let mut fusion = Fusion::new(FusionKind::Custom, step.body);
    fusion.scratch_bytes = step.scratch_bytes;
    for (output, (_, item)) in region.results().enumerate().filter(|(_, (_, item))| item.is_carried()) {
        let sum = Sum::of(graph, item.id)?;
        let (identity, info) = (sum.push_identity(&mut new.computation), graph[item.id].info.clone());
        let fill = Op::Broadcast { dims: Vec::new() };
        fusion.overwrites.push(Overwrite { output, operand: operands.len(), required: true });
        operands.push(new.push(
            Instruction::with_info(fill, &[identity], totals(&sum, step.stretches), info),
            Home::Memory,
        ));
    }
    let info = graph[region.items[region.seed].id].info.clone();
    let nest = Instruction::with_info(Op::Fusion(Box::new(fusion)), &operands, step.shape.clone(), info);
    let nest = new.push(nest, Home::Memory);
    for (output, ((_, item), shape)) in region.results().zip(step.shape.as_tuple()?).enumerate() {
        let old = &graph[item.id];
        let like = |op, operands: &[InstrId], shape: Shape| {
            Instruction::with_info(op, operands, shape, old.info.clone())
        };
        let mut id = new.push(like(Op::GetTupleElement(output), &[nest], shape.clone()), Home::Memory);
        if item.is_carried() {
            let sum = Sum::of(graph, item.id)?;
            let finish = match old.op {
                Op::Reduce { reducer, .. } => like(
                    Op::Reduce { dims: vec![0], reducer },
                    &[id, new.find(old.operands[1])],
                    old.shape.clone(),
                ),
                _ if step.stretches == 1 => like(Op::Reshape, &[id], sum.shape.clone().into()),
                _ => {
                    added.push(adder(&sum));
                    let (reducer, zero) = (
                        ComputationId::new(step.body.index() + added.len()),
                        sum.push_identity(&mut new.computation),
                    );
                    like(Op::Reduce { dims: vec![0], reducer }, &[id, zero], sum.shape.clone().into())
                }
            };
            id = new.push(finish, Home::Memory);
            for (running, sink) in region.sinks(item.id) {
                // Where every score is minus infinity, the terms are NaN and the tiles' were zero.
                let max = new.find(running.softmax.max);
                let nothing =
                    like(Op::Binary(BinaryOp::Subtract), &[max, max], new.computation[max].shape.clone());
                let nothing = new.push(nothing, Home::Nowhere);
                let nothing = sink.spread(&mut new.computation, nothing, &sum.shape);
                id = new.push(
                    like(Op::Binary(BinaryOp::Add), &[id, nothing], sum.shape.clone().into()),
                    Home::Nowhere,
                );
            }
            if sum.shape != *array(&old.shape) {
                id = new.push(like(Op::Convert, &[id], old.shape.clone()), Home::Memory);
            }
        }
        new.map[item.id.index()] = Some(id);
    }
    Ok(())
}

fn adder(sum: &Sum) -> Computation {
    let (mut adder, scalar) = (Computation::new("add"), sum.identity.shape());
    let operands =
        [0, 1].map(|number| adder.push(Instruction::new(Op::Parameter(number), &[], scalar.clone())));
    adder.push(Instruction::new(Op::Binary(sum.op), &operands, scalar.clone()));
    adder
}

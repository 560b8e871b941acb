//! The module that one tile runs, and its ports.

use super::graph::Graph;
use super::link::{self, Link, Reach};
use super::loops::Labels;
use super::region::{Item, Parts, Region, Role};
use super::skip::{self, Scores};
use super::{Part, Port};
use crate::{array, emit, prepare};
use phlox_hlo::{
    Alias, BinaryOp, Computation, ComputationId, InstrId, Instruction, Module, Op, ParameterPath, SliceDim,
    UnaryOp,
};
use phlox_shape::{Array, ArrayShape, ElementType, Error, Result, Scalar, Shape};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// How the partial results of a carried item are combined.
pub(super) struct Sum {
    pub op: BinaryOp,
    /// The op's identity, in the type of the partial results.
    pub identity: Array,
    pub shape: ArrayShape,
}

impl Sum {
    pub fn of(graph: &Graph, id: InstrId) -> Result<Self> {
        let (instruction, result) = (&graph[id], array(&graph[id].shape));
        let (op, bits, ty) = match instruction.op {
            Op::Reduce { reducer, .. } => {
                let found = emit::monoid(&graph.module[reducer]);
                let (op, bits) =
                    found.ok_or_else(|| Error::internal("a carried reduction has no identity"))?[0];
                (op, bits, result.ty())
            }
            _ => {
                let types = [0, 1].map(|k| array(&graph[instruction.operands[k]].shape).ty());
                (BinaryOp::Add, 0, prepare::working_type(types, result.ty()))
            }
        };
        Ok(Self { op, identity: Array::from_fn(ty, [], |_| bits)?, shape: result.with_type(ty) })
    }

    pub fn push_identity(&self, computation: &mut Computation) -> InstrId {
        let shape = self.identity.shape().clone();
        computation.push(Instruction::new(Op::Constant(self.identity.clone().into()), &[], shape))
    }

    /// Appends the instruction that gives a partial result.
    pub fn push_partial(&self, computation: &mut Computation, mut instruction: Instruction) -> InstrId {
        if let Op::Reduce { .. } = instruction.op {
            instruction.operands[1] = self.push_identity(computation);
        }
        instruction.shape = self.shape.clone().into();
        computation.push(instruction)
    }
}

/// A module with its ports.
pub(super) struct Tile {
    pub module: Module,
    pub parameters: Vec<Port>,
    pub results: Vec<Port>,
}

pub(super) struct Cutter<'a> {
    pub graph: &'a Graph<'a>,
    pub region: &'a Region,
    pub length: usize,
    /// The nest's operands, apart from what it carries.
    pub inputs: &'a [InstrId],
    /// How the inside of the region's `while` is cut, if it has one.
    pub labels: Option<&'a Labels>,
}

struct Draft<'a> {
    cutter: &'a Cutter<'a>,
    parts: &'a Parts,
    tile: Tile,
    body: Computation,
    /// For each item, the instruction of each part. A whole item has one once it is needed.
    made: Vec<Vec<InstrId>>,
    imported: FxHashMap<ComputationId, ComputationId>,
    /// The new total of each carried instruction.
    totals: FxHashMap<InstrId, InstrId>,
    /// For each growing maximum, what the earlier tiles' sums are multiplied by.
    scales: FxHashMap<InstrId, InstrId>,
    scores: Option<Scores>,
}

impl Cutter<'_> {
    pub fn tile(&self, number: usize, parts: &Parts) -> Result<Tile> {
        let (items, mut roots) = (&self.region.items, Vec::new());
        let mut draft = Draft {
            cutter: self,
            parts,
            tile: Tile { module: Module::new("tile"), parameters: Vec::new(), results: Vec::new() },
            body: Computation::new("tile"),
            made: vec![Vec::new(); items.len()],
            imported: FxHashMap::default(),
            totals: FxHashMap::default(),
            scales: FxHashMap::default(),
            scores: None,
        };
        for (place, item) in items.iter().enumerate() {
            let whole = (item.size == 0).then_some(0..0);
            for range in parts[place].iter().cloned().chain(whole) {
                let id = draft.make(item, range)?;
                draft.made[place].push(id);
            }
        }
        for (output, (place, item)) in self.region.results().enumerate() {
            let share = self.region.share(item, self.length, number);
            let (root, part) = match item.dim() {
                Some(dim) => (draft.fetch(place, &share), self.part(item, dim, share)),
                None => (draft.totals[&item.id], Part::Carried),
            };
            roots.push(root);
            draft.tile.results.push(Port { array: output, part });
        }
        let Draft { mut tile, mut body, scores, .. } = draft;
        let shape = Shape::tuple(roots.iter().map(|&id| body[id].shape.clone()));
        body.push(Instruction::new(Op::Tuple, &roots, shape));
        tile.module.push(body);
        if let ([only], Some(scores)) = (&self.region.running[..], scores)
            && roots.len() == only.sinks.len() + 1
        {
            skip::guard(&mut tile.module, scores)?;
        }
        Ok(tile)
    }

    fn part(&self, item: &Item, dim: usize, range: Range<usize>) -> Part {
        Part::Tile { dim, start: range.start, length: range.len(), step: self.region.step(item, self.length) }
    }
}

impl Draft<'_> {
    fn parameter(&mut self, port: Port, shape: Shape, like: &Instruction) -> InstrId {
        self.tile.parameters.push(port);
        let op = Op::Parameter(self.tile.parameters.len() - 1);
        self.body.push(Instruction::with_info(op, &[], shape, like.info.clone()))
    }

    /// Some of an item, from the part that holds it.
    fn fetch(&mut self, place: usize, range: &Range<usize>) -> InstrId {
        let number = self.parts[place].partition_point(|part| part.end < range.end);
        let (id, part) = (self.made[place][number], &self.parts[place][number]);
        let Some(dim) = self.cutter.region.items[place].dim().filter(|_| part != range) else { return id };
        slice(&mut self.body, id, dim, range.start - part.start..range.end - part.start)
    }

    fn make(&mut self, item: &Item, range: Range<usize>) -> Result<InstrId> {
        let Cutter { graph, region, inputs, .. } = self.cutter;
        let mut instruction = graph[item.id].clone();
        if let Role::Input(dim) = item.role {
            let array = inputs.partition_point(|&id| id < item.id);
            let shape = dim
                .map_or(instruction.shape.clone(), |dim| link::resized(&instruction.shape, dim, range.len()));
            let part = dim.map_or(Part::Whole, |dim| self.cutter.part(item, dim, range));
            return Ok(self.parameter(Port { array, part }, shape, &instruction));
        }
        let reads = region.reads(item, &range);
        if let (Op::GetTupleElement(_), [(_, read, _)]) = (&instruction.op, &reads[..]) {
            // A tuple cannot be sliced, so its element is taken first.
            let (tuple, dim) = (item.operands[0], item.dim().unwrap_or(0));
            let number = self.parts[tuple].partition_point(|part| part.end < read.end);
            let whole = &self.parts[tuple][number];
            instruction.operands[0] = self.made[tuple][number];
            instruction.shape = link::resized(&instruction.shape, dim, whole.len());
            let element = self.body.push(instruction);
            return Ok(slice(
                &mut self.body,
                element,
                dim,
                range.start - whole.start..range.end - whole.start,
            ));
        }
        instruction.operands.clear();
        for (number, &operand) in item.operands.iter().enumerate() {
            match reads.iter().find(|read| read.0 == number) {
                None => instruction.operands.push(self.made[operand][0]),
                Some((_, read, _)) if read.is_empty() => {}
                Some((_, read, _)) => instruction.operands.push(self.fetch(operand, read)),
            }
        }
        let labels = self.cutter.labels.map(|labels| (labels, range.len()));
        for callee in instruction.op.called_mut() {
            *callee = self.import(*callee, labels);
        }
        match (&instruction.op, item.link()) {
            (Op::Tuple | Op::While { .. }, _) => instruction.shape = passed_shape(&self.body, &instruction),
            (_, Some(Link { result: None, .. })) => {
                let sum = Sum::of(graph, item.id)?;
                let partial = sum.push_partial(&mut self.body, instruction);
                return self.carry(item, &sum, partial);
            }
            (_, Some(link)) => {
                let first = reads.first().filter(|_| link.reach != Reach::Joined);
                let (read, padding) = first.map_or((0, (0, 0)), |(_, read, padding)| (read.len(), *padding));
                link::cut(&mut instruction, link, range.len(), read, padding);
            }
            _ => {}
        }
        Ok(self.body.push(instruction))
    }

    fn apply(&mut self, op: Op, operands: &[InstrId]) -> InstrId {
        let Instruction { shape, info, .. } = self.body[operands[0]].clone();
        self.body.push(Instruction::with_info(op, operands, shape, info))
    }

    /// Adds a partial result to its stretch's total, and gives what the rest of the tile sees of it.
    fn carry(&mut self, item: &Item, sum: &Sum, partial: InstrId) -> Result<InstrId> {
        let (Cutter { graph, region, inputs, .. }, number) = (self.cutter, self.tile.parameters.len());
        let earlier = || region.results().take_while(|(_, other)| other.id != item.id);
        let array = inputs.len() + earlier().filter(|(_, item)| item.is_carried()).count();
        let port = Port { array, part: Part::Carried };
        let mut before = self.parameter(port, sum.shape.clone().into(), &graph[item.id]);
        let parameter = ParameterPath { number, path: Vec::new() };
        self.tile.module.aliases.push(Alias { output: vec![earlier().count()], parameter, must: false });
        for (running, sink) in region.sinks(item.id) {
            let scale = sink.spread(&mut self.body, self.scales[&running.softmax.max], &sum.shape);
            before = self.apply(Op::Binary(BinaryOp::Multiply), &[before, scale]);
            let factor = matches!(graph[item.id].op, Op::Dot(_))
                .then(|| self.body[partial].operands[1 - sink.operand]);
            self.scores.iter_mut().for_each(|scores| scores.factors.extend(factor));
        }
        let total = self.apply(Op::Binary(sum.op), &[before, partial]);
        self.totals.insert(item.id, total);
        if !region.is_running_max(item.id) {
            return Ok(total);
        }
        // While every score has been minus infinity, the terms must be zero.
        let (ty, lowest) =
            (sum.shape.ty(), if sum.shape.ty() == ElementType::F32 { f32::MIN.into() } else { f64::MIN });
        let lowest = Array::from_fn(ty, [], |_| Scalar::Float(lowest).to_bits(ty))?;
        let lowest = self.body.push(Instruction::new(Op::Constant(lowest.into()), &[], Shape::scalar(ty)));
        let lowest = self.body.push(Instruction::new(
            Op::Broadcast { dims: Vec::new() },
            &[lowest],
            sum.shape.clone(),
        ));
        let finite = self.apply(Op::Binary(BinaryOp::Maximum), &[total, lowest]);
        let fall = self.apply(Op::Binary(BinaryOp::Subtract), &[before, finite]);
        let scale = self.apply(Op::Unary(UnaryOp::Exp), &[fall]);
        self.scales.insert(item.id, scale);
        self.scores =
            Some(Scores { scores: self.body[partial].operands[0], before, lowest, factors: Vec::new() });
        Ok(finite)
    }

    /// Copies a computation into the tile's module, cut as the labels say for a tile of this length.
    fn import(&mut self, id: ComputationId, labels: Option<(&Labels, usize)>) -> ComputationId {
        let source = self.cutter.graph.module;
        for id in source.post_order_from(id) {
            if self.imported.contains_key(&id) {
                continue;
            }
            let mut copy = source[id].clone();
            labels.into_iter().for_each(|(labels, length)| labels.cut(id, &mut copy, length));
            for instruction in copy.ids() {
                copy[instruction].op.called_mut().for_each(|callee| *callee = self.imported[callee]);
            }
            self.imported.insert(id, self.tile.module.push(copy));
        }
        self.imported[&id]
    }
}

fn slice(body: &mut Computation, id: InstrId, dim: usize, range: Range<usize>) -> InstrId {
    let (whole, info) = (&body[id].shape, body[id].info.clone());
    let mut dims =
        Vec::from_iter(array(whole).dims().iter().map(|&limit| SliceDim { start: 0, limit, stride: 1 }));
    if range.len() == dims[dim].limit {
        return id;
    }
    (dims[dim].start, dims[dim].limit) = (range.start, range.end);
    body.push(Instruction::with_info(Op::Slice(dims), &[id], link::resized(whole, dim, range.len()), info))
}

/// The shape of a `tuple` or a `while`, which only pass their operands' on.
fn passed_shape(body: &Computation, instruction: &Instruction) -> Shape {
    let mut shapes = instruction.operands.iter().map(|&id| body[id].shape.clone());
    if instruction.op == Op::Tuple { Shape::tuple(shapes) } else { shapes.next().unwrap_or(Shape::Token) }
}

//! Rebuilds a module in one walk from its entry. Calls are inlined and tuples taken apart on the way, and
//! the graph simplifies and shares each instruction as it arrives.

use crate::graph::{Graph, Output};
use crate::{Options, control::Loop, range::Range, rewrite::without_sharding, rules::transposed_dot};
use phlox_hlo::{ComputationId, InstrId, Instruction, Module, Op};
use phlox_shape::Shape;
use smallvec::SmallVec;
use std::cell::LazyCell;

pub(crate) fn sweep(source: &Module, options: &Options) -> Module {
    let mut output = Output::new(options);
    let entry =
        Sweep { source, functions: vec![None; source.ids().len()] }.function(&mut output, source.entry_id());
    reachable_part(output.module, entry, source)
}

/// Drops the computations whose callers turned out to be dead.
pub(crate) fn reachable_part(mut all: Module, entry: ComputationId, source: &Module) -> Module {
    let mut module = Module::new(&source.name);
    module.aliases.clone_from(&source.aliases);
    module.donors.clone_from(&source.donors);
    module.frontend_attributes.clone_from(&source.frontend_attributes);
    (module.replicas, module.partitions) = (source.replicas, source.partitions);
    let mut renumbered = vec![entry; all.ids().len()];
    for id in all.post_order_from(entry) {
        let mut computation = std::mem::take(&mut all[id]);
        for at in computation.ids() {
            computation[at].op.called_mut().for_each(|callee| *callee = renumbered[callee.index()]);
        }
        renumbered[id.index()] = module.push(computation);
    }
    module
}

struct Sweep<'a> {
    source: &'a Module,
    /// The rebuilt form of each computation that instructions may share.
    functions: Vec<Option<ComputationId>>,
}

impl Sweep<'_> {
    /// Rebuilds a computation with the signature that it has.
    fn function(&mut self, output: &mut Output, id: ComputationId) -> ComputationId {
        if let Some(rebuilt) = self.functions[id.index()] {
            return rebuilt;
        }
        let (computation, mut graph) = (&self.source[id], Graph::new(output));
        let mut arguments = Vec::new();
        for (number, parameter) in computation.parameters().into_iter().enumerate() {
            graph.info = without_sharding(&computation[parameter].info);
            arguments.push(graph.emit(
                Op::Parameter(number),
                &[],
                computation[parameter].shape.without_layout(),
            ));
        }
        let root = self.inline(&mut graph, id, &arguments);
        *self.functions[id.index()].insert(graph.finish(computation.name(), root))
    }

    fn inline(&mut self, graph: &mut Graph, id: ComputationId, arguments: &[InstrId]) -> InstrId {
        let (computation, caller) = (&self.source[id], graph.info.clone());
        let mut values: Vec<InstrId> = Vec::with_capacity(computation.len());
        let users = LazyCell::new(|| computation.users());
        let is_unshared_dot = |id: InstrId| {
            matches!(computation[id].op, Op::Dot(_))
                && id != computation.root()
                && users[id.index()].len() == 1
        };
        for (_, instruction) in computation.iter() {
            let x: SmallVec<[_; 4]> = instruction.operands.iter().map(|id| values[id.index()]).collect();
            values.push(match instruction.op {
                Op::Parameter(number) => arguments[number],
                Op::GetTupleElement(index) => graph.operand(x[0], index),
                Op::CopyDone => graph.operand(x[0], 0),
                Op::AsyncDone | Op::AllGatherDone | Op::CollectivePermuteDone => graph.operand(x[0], 1),
                Op::SendDone(_) => graph.operand(x[0], 2),
                Op::RecvDone(_) => graph.tuple(&[graph.operand(x[0], 0), graph.operand(x[0], 2)]),
                Op::Copy | Op::Domain | Op::AddDependency | Op::AsyncUpdate | Op::AllReduceDone => x[0],
                Op::Transpose { ref permutation } if is_unshared_dot(instruction.operands[0]) => {
                    transposed_dot(graph, x[0], permutation)
                        .unwrap_or_else(|| self.instruction(graph, instruction, &x))
                }
                _ => self.instruction(graph, instruction, &x),
            });
        }
        graph.info = caller;
        values[computation.root().index()]
    }

    fn instruction(&mut self, graph: &mut Graph, instruction: &Instruction, x: &[InstrId]) -> InstrId {
        graph.info = without_sharding(&instruction.info);
        match &instruction.op {
            Op::Tuple => graph.tuple(x),
            Op::Call { body, .. } => self.inline(graph, *body, x),
            Op::Fusion(fusion) => self.inline(graph, fusion.body, x),
            Op::While { condition, body } => self.while_loop(graph, *condition, *body, x[0]),
            Op::Conditional { branches } => self.conditional(graph, branches, x, &instruction.shape),
            op => {
                let mut op = op.clone();
                op.called_mut().for_each(|callee| *callee = self.function(graph.output, *callee));
                graph.emit(op, x, instruction.shape.without_layout())
            }
        }
    }

    /// Starts a copy of a control-flow computation whose parameter is the leaves of `argument`, and gives
    /// the graph and its result. `ranges` are facts about those leaves.
    fn region<'g>(
        &mut self,
        outer: &'g mut Graph,
        id: ComputationId,
        argument: InstrId,
        ranges: &[Option<Range>],
    ) -> (Graph<'g>, InstrId) {
        let (shape, info) = (outer[argument].shape.clone(), outer.info.clone());
        let mut graph = Graph::new(outer.output);
        graph.info = info;
        let parameter = graph.emit(Op::Parameter(0), &[], unnested(&shape));
        for (k, range) in ranges.iter().enumerate() {
            graph.assume(graph.operand(parameter, k), *range);
        }
        let argument = graph.nest(parameter, &shape);
        let result = self.inline(&mut graph, id, &[argument]);
        (graph, result)
    }

    fn while_loop(
        &mut self,
        graph: &mut Graph,
        condition: ComputationId,
        body: ComputationId,
        initial: InstrId,
    ) -> InstrId {
        let (source, state) = (self.source, graph.unnest(initial));
        let starts: Vec<_> = graph[state].operands.iter().map(|&leaf| graph.range(leaf)).collect();
        let ranges = Loop::new(&source[condition], &source[body]).map(|view| view.ranges(&starts));

        let (inner, result) = self.region(graph, condition, initial, &[]);
        let condition = inner.finish_unshared(source[condition].name(), result);
        let (mut inner, result) = self.region(graph, body, initial, &ranges.unwrap_or_default());
        let result = inner.unnest(result);
        let body = inner.finish_unshared(source[body].name(), result);

        let result = graph.emit(Op::While { condition, body }, &[state], graph[state].shape.clone());
        graph.nest(result, &graph[initial].shape.clone())
    }

    fn conditional(
        &mut self,
        graph: &mut Graph,
        branches: &[ComputationId],
        x: &[InstrId],
        shape: &Shape,
    ) -> InstrId {
        let last = branches.len() - 1;
        let taken = match graph.range(x[0]).and_then(|range| range.only()) {
            Some(value) if graph.ty(x[0]).is_integer() => {
                Some(usize::try_from(value).map_or(last, |k| k.min(last)))
            }
            Some(value) => Some(usize::from(value == 0)),
            None => (last == 0).then_some(0),
        };
        if let Some(k) = taken {
            return self.inline(graph, branches[k], &[x[1 + k]]);
        }
        let (mut operands, mut rebuilt) = (vec![x[0]], Vec::new());
        for (&branch, &argument) in branches.iter().zip(&x[1..]) {
            let leaves = graph.unnest(argument);
            let ranges: Vec<_> = graph[leaves].operands.iter().map(|&leaf| graph.range(leaf)).collect();
            let (mut inner, result) = self.region(graph, branch, argument, &ranges);
            let result = inner.unnest(result);
            rebuilt.push(inner.finish_unshared(self.source[branch].name(), result));
            operands.push(leaves);
        }
        let result =
            graph.emit(Op::Conditional { branches: rebuilt }, &operands, unnested(&shape.without_layout()));
        graph.nest(result, shape)
    }
}

fn unnested(shape: &Shape) -> Shape {
    Shape::tuple(shape.leaves().into_iter().cloned())
}

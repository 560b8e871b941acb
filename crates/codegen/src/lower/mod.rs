//! Turns a fused module and its buffer plan into a program's steps, and the kernels that they call.

mod control;
mod nest;
mod routine;
mod statement;
mod touched;

use crate::emit::{self, Placement, Schedules};
use crate::fuse::{Fused, Recipe, Slot};
use crate::kir::Function;
use crate::linalg::Routine;
use phlox_buffers::{self as buffers, Action};
use phlox_executor::program::{
    self, Block, BufferId, Exchange, Host, HostOp, KernelId, Location, Program, Step, Work,
};
use phlox_hlo::{Collective, CollectiveKind, Computation, Cost, InstrId, Instruction, Op};
use phlox_kernels::Call;
use phlox_kernels::Machine;
use phlox_shape::{ArrayShape, Error, Result, SharedBytes};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// What a loop is assumed to run for.
const TRIPS: u64 = 1000;

/// Whether an op needs no fusion: buffer assignment or the executor deals with it.
pub(crate) fn runs_unfused(op: &Op) -> bool {
    host_op(op).is_some()
        || matches!(
            op,
            Op::Parameter(_)
                | Op::Constant(_)
                | Op::Tuple
                | Op::GetTupleElement(_)
                | Op::Reshape
                | Op::OptBarrier
                | Op::AfterAll
                | Op::AddDependency
                | Op::Fusion(_)
                | Op::While { .. }
                | Op::Conditional { .. }
        )
}

/// Whether the surroundings of the run must do the op.
pub(crate) fn is_host_op(op: &Op) -> bool {
    host_op(op).is_some() && !crate::prepare::is_allocation(op)
}

fn host_op(op: &Op) -> Option<HostOp> {
    Some(match op {
        Op::CustomCall(call) => HostOp::CustomCall {
            target: call.target.clone(),
            backend_config: call.backend_config.clone(),
            api_version: call.api_version,
        },
        Op::RngGetAndUpdateState { delta } => HostOp::RngState(*delta),
        Op::ReplicaId => HostOp::ReplicaId,
        Op::PartitionId => HostOp::PartitionId,
        Op::Collective(collective) => HostOp::Exchange(exchange(collective)),
        Op::Infeed { .. } => HostOp::Infeed,
        Op::Outfeed { .. } => HostOp::Outfeed,
        Op::Send(channel) => HostOp::Send(channel.id),
        Op::Recv(channel) => HostOp::Recv(channel.id),
        _ => return None,
    })
}

fn exchange(Collective { kind, groups, .. }: &Collective) -> Exchange {
    let groups: Vec<_> = groups.iter().collect();
    let from_first = |skipped: usize| {
        let pairs = groups.iter().flat_map(|group| group[skipped..].iter().map(|&target| (group[0], target)));
        Exchange::Permute(pairs.collect())
    };
    match kind {
        CollectiveKind::AllGather { .. } => Exchange::Gather(groups),
        CollectiveKind::AllToAll { .. } => Exchange::AllToAll(groups),
        CollectiveKind::AllReduce { .. } => Exchange::Sum(groups),
        CollectiveKind::Broadcast => from_first(0),
        _ => from_first(1),
    }
}

fn number(id: buffers::BufferId) -> BufferId {
    id.index() as BufferId
}

fn numbers(ids: &[buffers::BufferId]) -> Vec<BufferId> {
    ids.iter().copied().map(number).collect()
}

struct Lowering<'a> {
    fused: &'a Fused,
    plan: &'a buffers::Plan,
    machine: Machine,
    costs: Vec<Cost>,
    /// How many times the plan names each buffer.
    uses: Vec<usize>,
    scheduled: FxHashMap<(usize, Placement), Rc<Schedules>>,
    compiled: FxHashMap<(usize, Vec<emit::Stream>), KernelId>,
    streams: nest::Streams,
    shared: &'a mut Shared,
}

/// What a program has in common with the bodies of its nests.
struct Shared {
    machine: Machine,
    /// Whether to leave every loop to the executor.
    open_loops: bool,
    kernels: Vec<Function>,
    routines: FxHashMap<(Routine, Vec<bool>), KernelId>,
    constants: Vec<SharedBytes>,
    /// Each body that has been lowered, by its address and what it prefetches.
    bodies: FxHashMap<(*const Fused, nest::Streams), (Block, Vec<program::Buffer>)>,
}

fn total(block: &Block) -> u64 {
    block.steps.iter().fold(0, |sum, step| sum.saturating_add(step.cost_ns))
}

/// The program, which lacks only its objects, and the kernels that those must define.
pub fn lower(
    fused: &Fused,
    plan: &buffers::Plan,
    keep_denormals: bool,
    open_loops: bool,
) -> Result<(Program, Vec<Function>)> {
    let (kernels, routines, constants, bodies) = Default::default();
    let mut shared = Shared { machine: fused.machine, open_loops, kernels, routines, constants, bodies };
    let (entry, buffers) = shared.lower(fused, plan, None)?;
    let Shared { kernels: functions, constants, .. } = shared;
    let (machine, kernels, arena_bytes) = (fused.machine, functions.len() as u32, plan.arena_bytes);
    let objects = Vec::new();
    Ok((
        Program { machine, keep_denormals, objects, kernels, constants, buffers, arena_bytes, entry },
        functions,
    ))
}

impl Shared {
    /// The steps of a module's entry, and the buffers that they name.
    fn lower(
        &mut self,
        fused: &Fused,
        plan: &buffers::Plan,
        streams: nest::Streams,
    ) -> Result<(Block, Vec<program::Buffer>)> {
        let mut uses = vec![0; plan.buffers.len()];
        plan.parameters.iter().chain(&plan.results).for_each(|id| uses[id.index()] += 1);
        for action in &plan.entry.actions {
            control::each_use(action, &mut |id, _| uses[id.index()] += 1);
        }
        let ((scheduled, compiled), machine, costs) =
            (Default::default(), self.machine, fused.module.costs());
        let entry =
            Lowering { fused, plan, machine, costs, uses, scheduled, compiled, streams, shared: self }
                .block(&plan.entry)?;

        let mut locate = |buffer: &buffers::Buffer| {
            let location = match buffer.location {
                buffers::Location::Parameter(leaf) => Location::Parameter(leaf),
                buffers::Location::Result(leaf) => Location::Result(leaf),
                buffers::Location::Arena { offset } => Location::Arena(offset),
                buffers::Location::Constant { computation, instr, leaf } => {
                    let Op::Constant(literal) = &fused.module[computation][instr].op else {
                        return Err(Error::internal("a constant's buffer names another op"));
                    };
                    let array = literal.leaves()[leaf].as_array();
                    self.constants.push(array.map(|array| array.shared_bytes()).unwrap_or_default());
                    Location::Constant(self.constants.len() - 1)
                }
            };
            Ok(program::Buffer { bytes: buffer.bytes, location })
        };
        Ok((entry, plan.buffers.iter().map(&mut locate).collect::<Result<_>>()?))
    }
}

impl<'a> Lowering<'a> {
    fn add_kernel(&mut self, function: Function) -> KernelId {
        self.shared.kernels.push(function);
        self.shared.kernels.len() as KernelId - 1
    }

    fn block(&mut self, block: &'a buffers::Block) -> Result<Block> {
        let computation = &self.fused.module[block.computation];
        let steps =
            block.actions.iter().map(|action| self.step(computation, action)).collect::<Result<_>>()?;
        Ok(Block { steps, successors: block.successors.clone() })
    }

    fn step(&mut self, computation: &'a Computation, action: &'a Action) -> Result<Step> {
        let step = |instr: InstrId, work, cost_ns| Step {
            work,
            origin: computation[instr].info.origin,
            cost_ns,
            flops: 0,
            bytes: 0,
        };
        Ok(match *action {
            Action::Copy { from, to } => {
                let bytes = self.plan[from].bytes as u64;
                let work = Work::Copy { from: number(from), to: number(to) };
                Step { work, origin: None, cost_ns: self.copy_ns(2 * bytes), flops: 0, bytes: 2 * bytes }
            }
            Action::Run { instr, ref operands, ref results, scratch } => {
                let instruction = &computation[instr];
                let (work, cost_ns) = match Routine::of(computation, instruction, self.machine) {
                    Some(found) => self.routine(
                        found,
                        routine::wanted(computation, instr),
                        &numbers(&[&operands[..], results].concat()),
                    ),
                    None => self.run(computation, instruction, operands, results, scratch)?,
                };
                let cost = Cost::of(instruction, computation, &self.costs);
                let bytes = match &instruction.op {
                    Op::Fusion(fusion) => touched::bytes(&self.fused.module[fusion.body]),
                    _ => cost.bytes as u64,
                };
                Step { flops: cost.flops as u64, bytes, ..step(instr, work, cost_ns) }
            }
            Action::While { instr, .. } if !self.shared.open_loops && self.is_worth_compiling(action) => {
                let (work, cost_ns) = self.compile_loop(computation, action)?;
                step(instr, work, cost_ns.saturating_mul(TRIPS))
            }
            Action::While { instr, ref condition, predicate, ref body, ref swaps } => {
                let (condition, body) = (self.block(condition)?, self.block(body)?);
                let cost_ns = total(&condition).saturating_add(total(&body)).saturating_mul(TRIPS);
                let swaps = swaps.iter().map(|&(a, b)| (number(a), number(b))).collect();
                step(instr, Work::While { condition, predicate: number(predicate), body, swaps }, cost_ns)
            }
            Action::Conditional { instr, selector, ref branches } => {
                let branches =
                    branches.iter().map(|branch| self.block(branch)).collect::<Result<Vec<_>>>()?;
                let cost_ns = branches.iter().map(total).max().unwrap_or(0);
                step(instr, Work::Conditional { selector: number(selector), branches }, cost_ns)
            }
        })
    }

    fn run(
        &mut self,
        computation: &Computation,
        instruction: &Instruction,
        operands: &[buffers::BufferId],
        results: &[buffers::BufferId],
        scratch: Option<buffers::BufferId>,
    ) -> Result<(Work, u64)> {
        let (operands, results) = (numbers(operands), numbers(results));
        let operand_shapes = || instruction.operands.iter().map(|&operand| &computation[operand].shape);
        if crate::prepare::is_allocation(&instruction.op) {
            return Ok((Work::Kernel(program::Kernel::default()), 0));
        }
        let Op::Fusion(fusion) = &instruction.op else {
            let op = host_op(&instruction.op)
                .ok_or_else(|| Error::internal(format!("{} has no step", instruction.op.name())))?;
            let (operand_shapes, result_shape) =
                (operand_shapes().cloned().collect(), instruction.shape.clone());
            // Nothing is known of a custom call but the size of its arrays.
            let cost_ns =
                operands.iter().chain(&results).map(|&id| self.plan.buffers[id as usize].bytes as u64).sum();
            return Ok((
                Work::Host(Box::new(Host { op, operand_shapes, result_shape, operands, results })),
                cost_ns,
            ));
        };
        let name = |error: Error| error.at(&instruction.info.name);
        let library = match &self.fused.recipes[&fusion.body] {
            Recipe::Nest(nest) => {
                let shapes = (Vec::from_iter(operand_shapes()), instruction.shape.leaves());
                return self.nest(nest, (&shapes.0, &operands), (&shapes.1, &results), scratch.map(number));
            }
            &Recipe::Statement(statement) => {
                let streams = self
                    .streams
                    .take_if(|streams| streams.0 == fusion.body)
                    .map_or(Vec::new(), |streams| streams.1);
                let (kernel, cost_ns) =
                    self.statement(statement, [operands, results].concat(), &streams).map_err(name)?;
                return Ok((Work::Kernel(kernel), cost_ns));
            }
            Recipe::Library(library) => library,
        };
        let buffer = |slot| match slot {
            Slot::Operand(number) => operands[number],
            Slot::Result(number) => results[number],
        };
        let comparator = library.comparator.map(|callee| {
            let types = if let Call::Sort(sort) = &library.call { &sort.operands[..] } else { &[] };
            let shapes: Vec<_> = types.iter().map(|&ty| ArrayShape::new(ty, [library.elements])).collect();
            Ok(self.add_kernel(
                emit::comparator(&self.fused.module, callee, &shapes, self.machine).map_err(name)?,
            ))
        });
        let call = program::Library {
            call: library.call.clone(),
            buffers: library.slots.iter().copied().map(buffer).collect(),
            starts: library.starts.iter().map(|start| start.of(buffer(start.scalar))).collect(),
            scratch: scratch.map(number),
            comparator: comparator.transpose()?,
        };
        Ok((Work::Library(Box::new(call)), library.cost_ns))
    }
}

//! Compiles a loop of small steps into one function, with its small arrays in registers.

use super::{Lowering, number, routine::wanted};
use crate::cost::rough_cycles;
use crate::emit::Placement;
use crate::fuse::Recipe;
use crate::kir::{Access, Builder, Kind, Val};
use crate::linalg::Routine;
use crate::prepare::is_allocation;
use phlox_buffers::{Action, Block, BufferId, Location};
use phlox_executor::program::{Step, Work};
use phlox_hlo::{Computation, Op};
use phlox_shape::Result;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// What the executor spends on each step.
const DISPATCH_CYCLES: f64 = 40.0;
/// A longer step is left to the executor, which can split it.
const INLINE_CYCLES: f64 = 30000.0;
/// The most instructions in one function.
const MAX_SIZE: usize = 3000;
/// What a routine of linear algebra counts as.
const ROUTINE_SIZE: usize = 40;
/// In a longer one, values from before the loop would only wait on the stack.
const HOISTING_SIZE: usize = 600;
/// The largest array that is kept in the function's own frame, and the most bytes of them.
const SLOT_BYTES: usize = 512;
const FRAME_BYTES: usize = 32 << 10;

/// Visits each mention of a buffer within an action, and says whether it is written.
pub(super) fn each_use(action: &Action, visit: &mut dyn FnMut(BufferId, bool)) {
    match action {
        Action::Run { operands, results, scratch, .. } => {
            operands.iter().for_each(|&id| visit(id, false));
            results.iter().chain(scratch).for_each(|&id| visit(id, true));
        }
        Action::Copy { from, to } => {
            [(from, false), (to, true)].into_iter().for_each(|(&id, written)| visit(id, written))
        }
        Action::While { predicate, swaps, .. } => {
            visit(*predicate, false);
            swaps.iter().flat_map(|&(a, b)| [a, b]).for_each(|id| visit(id, true));
        }
        Action::Conditional { selector, .. } => visit(*selector, false),
    }
    action.blocks().into_iter().flat_map(|block| &block.actions).for_each(|inner| each_use(inner, visit));
}

fn allocates(computation: &Computation, action: &Action) -> bool {
    matches!(action, Action::Run { instr, .. } if is_allocation(&computation[*instr].op))
}

/// One trip through a loop, with every branch taken.
#[derive(Default)]
struct Survey {
    steps: usize,
    size: usize,
    cycles: f64,
    /// The buffers that callouts use, which must be in memory.
    shared: Vec<BufferId>,
}

struct Function<'b> {
    b: &'b Builder,
    homes: FxHashMap<BufferId, Val<'b>>,
    callouts: Vec<Step>,
    cost_ns: u64,
}

impl<'a> Lowering<'a> {
    /// The statement that an action is, and its buffers, if it is small enough to go in a loop's function.
    fn inline_statement(&self, computation: &Computation, action: &Action) -> Option<(usize, Vec<BufferId>)> {
        let Action::Run { instr, operands, results, .. } = action else { return None };
        let Op::Fusion(fusion) = &computation[*instr].op else { return None };
        let Recipe::Statement(statement) = self.fused.recipes[&fusion.body] else { return None };
        (rough_cycles(&self.fused.statements[statement], &self.machine) < INLINE_CYCLES)
            .then(|| (statement, [&operands[..], results].concat()))
    }

    /// The routine that an action is, if it is short enough to go in a loop's function.
    fn inline_routine(&self, computation: &Computation, action: &Action) -> Option<Routine> {
        let Action::Run { instr, .. } = action else { return None };
        Routine::of(computation, &computation[*instr], self.machine)
            .filter(|found| found.rough_cycles() < INLINE_CYCLES)
    }

    fn is_inline_control(&self, action: &Action) -> bool {
        match action {
            Action::While { swaps, .. } => swaps.is_empty(),
            Action::Copy { from, .. } => (self.plan[*from].bytes as f64) < 8.0 * INLINE_CYCLES,
            other => matches!(other, Action::Conditional { .. }),
        }
    }

    fn survey(&self, action: &Action, survey: &mut Survey) {
        for block in action.blocks() {
            let computation = &self.fused.module[block.computation];
            for inner in &block.actions {
                if let Some((statement, _)) = self.inline_statement(computation, inner) {
                    let statement = &self.fused.statements[statement];
                    (survey.steps, survey.size) = (survey.steps + 1, survey.size + statement.body.len());
                    survey.cycles += rough_cycles(statement, &self.machine);
                } else if let Some(routine) = self.inline_routine(computation, inner) {
                    (survey.steps, survey.size) = (survey.steps + 1, survey.size + ROUTINE_SIZE);
                    survey.cycles += routine.rough_cycles();
                } else if self.is_inline_control(inner) {
                    survey.steps += 1;
                    self.survey(inner, survey);
                } else if !allocates(computation, inner) {
                    each_use(inner, &mut |id, _| {
                        survey.cycles += self.plan[id].bytes as f64 / 16.0;
                        survey.shared.push(id);
                    });
                }
            }
        }
    }

    pub(super) fn is_worth_compiling(&self, action: &Action) -> bool {
        let mut survey = Survey::default();
        self.survey(action, &mut survey);
        self.is_inline_control(action)
            && survey.size <= MAX_SIZE
            && survey.steps as f64 * DISPATCH_CYCLES > 0.04 * survey.cycles
    }

    /// The loop as one step, and the time of one trip.
    pub(super) fn compile_loop(
        &mut self,
        computation: &'a Computation,
        action: &'a Action,
    ) -> Result<(Work, u64)> {
        let (mut survey, mut uses) = (Survey::default(), BTreeMap::<BufferId, (usize, bool)>::new());
        self.survey(action, &mut survey);
        each_use(action, &mut |id, written| {
            let entry = uses.entry(id).or_default();
            *entry = (entry.0 + 1, entry.1 || written);
        });
        survey.shared.sort_unstable();

        let b = Builder::new(self.machine);
        let mut function = Function { b: &b, homes: FxHashMap::default(), callouts: Vec::new(), cost_ns: 0 };
        let (mut frame, mut written_back) = (0, Vec::new());
        for (position, (&id, &(count, written))) in uses.iter().enumerate() {
            let (memory, bytes) = (b.buffer(position), self.plan[id].bytes);
            if let Location::Constant { computation, instr, leaf } = self.plan[id].location
                && let Op::Constant(literal) = &self.fused.module[computation][instr].op
            {
                b.set_contents(memory, literal.leaves()[leaf].as_array()?.shared_bytes());
            }
            if !written && survey.size <= HOISTING_SIZE {
                b.set_unchanging(memory);
            }
            if !written
                || bytes > SLOT_BYTES
                || frame + bytes > FRAME_BYTES
                || survey.shared.binary_search(&id).is_ok()
            {
                function.homes.insert(id, memory);
                continue;
            }
            let slot = b.slot(bytes);
            frame += bytes.next_multiple_of(64);
            function.homes.insert(id, slot);
            if count < self.uses[id.index()] {
                b.copy(slot, memory, bytes);
                written_back.push((memory, slot, bytes));
            }
        }
        self.inline(&mut function, computation, action)?;
        written_back.into_iter().for_each(|(memory, slot, bytes)| b.copy(memory, slot, bytes));
        let Function { callouts, cost_ns, .. } = function;
        let (kernel, buffers) = (
            self.add_kernel(b.finish().with_registers(self.machine)),
            uses.keys().copied().map(number).collect(),
        );
        Ok((Work::Compiled { kernel, buffers, callouts }, cost_ns))
    }

    fn inline_block(&mut self, function: &mut Function, block: &'a Block) -> Result<()> {
        let computation = &self.fused.module[block.computation];
        block.actions.iter().try_for_each(|action| self.inline(function, computation, action))
    }

    fn inline(
        &mut self,
        function: &mut Function,
        computation: &'a Computation,
        action: &'a Action,
    ) -> Result<()> {
        let b = function.b;
        if let Some((statement, buffers)) = self.inline_statement(computation, action) {
            let schedules = self.schedules(statement, Placement::Inline)?;
            b.fence();
            schedules.emit(
                &self.fused.module,
                &self.fused.statements[statement],
                b,
                &Vec::from_iter(buffers.iter().map(|id| function.homes[id])),
                None,
                &[],
            );
            function.cost_ns += 1 + self.nanoseconds(schedules.cycles);
            return Ok(());
        }
        let read = |home: Val, kind| b.load_fresh(kind, Access::run(home, b.index(0), 1));
        let mut outcome = Ok(());
        match action {
            Action::Copy { from, to } if self.is_inline_control(action) => {
                b.copy(function.homes[to], function.homes[from], self.plan[*from].bytes)
            }
            Action::While { condition, predicate, body, .. } if self.is_inline_control(action) => b
                .repeat_while(|is_body| {
                    outcome = outcome
                        .clone()
                        .and(self.inline_block(function, if is_body { body } else { condition }));
                    (!is_body).then(|| read(function.homes[predicate], Kind::I8).ne(0))
                }),
            Action::Conditional { selector, branches, .. } => {
                let home = function.homes[selector];
                let selector = if self.plan[*selector].bytes == 1 {
                    read(home, Kind::I8).eq(0)
                } else {
                    read(home, Kind::I32)
                };
                b.switch(selector, branches.len(), |case| {
                    outcome = outcome.clone().and(self.inline_block(function, &branches[case]))
                });
            }
            _ if allocates(computation, action) => {}
            _ => match (action, self.inline_routine(computation, action)) {
                (Action::Run { instr, operands, results, .. }, Some(routine)) => {
                    let homes = Vec::from_iter(operands.iter().chain(results).map(|id| function.homes[id]));
                    routine.emit(b, &homes, &wanted(computation, *instr), None);
                    function.cost_ns += self.nanoseconds(routine.rough_cycles());
                }
                _ => {
                    b.callout(function.callouts.len());
                    let step = self.step(computation, action)?;
                    function.cost_ns = function.cost_ns.saturating_add(step.cost_ns);
                    function.callouts.push(step);
                }
            },
        }
        outcome
    }
}

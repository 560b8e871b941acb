//! A stage's kernel, and the range that it runs over.

use super::{BYTES_PER_NS, Lowering};
use crate::emit::{Form, Placement, Plan, Stage, Stream};
use crate::kir::Builder;
use crate::{array, fuse};
use phlox_executor::program::{BufferId, Kernel};
use phlox_hlo::Op;
use phlox_shape::Result;
use std::rc::Rc;

/// A stage that takes fewer cycles than this is never split over threads.
const UNSPLIT_CYCLES: f64 = 3000.0;
pub(super) const CYCLES_PER_NS: f64 = 2.5;

/// A stage's cycles, guessed before it is emitted.
pub(super) fn rough_cycles(stage: &Stage) -> f64 {
    let body = &stage.body;
    let each = body.iter().map(|(_, x)| {
        let elements = |id| array(&body[id].shape).elements() as f64;
        match x.op {
            Op::Scatter(_) => 16.0 * elements(x.operands[x.operands.len() - 1]),
            Op::DynamicUpdateSlice => 2.0 * elements(x.operands[1]),
            _ => fuse::own_cost(body, x) * array(&x.shape).elements().max(8) as f64,
        }
    });
    (each.sum::<f64>() + 4.0 * stage.extent() as f64) / 16.0
}

impl Lowering<'_> {
    pub(super) fn stage_plan(&mut self, stage: usize, placement: Placement) -> Result<Rc<Plan>> {
        if let Some(plan) = self.plans.get(&(stage, placement)) {
            return Ok(plan.clone());
        }
        let plan =
            Rc::new(Plan::new(&self.fused.module, &self.fused.stages[stage], self.machine, placement)?);
        self.plans.insert((stage, placement), plan.clone());
        Ok(plan)
    }

    /// A stage's step, which also prefetches `streams`, and its time in nanoseconds.
    pub(super) fn stage(
        &mut self,
        number: usize,
        mut buffers: Vec<BufferId>,
        streams: &[(BufferId, Stream)],
    ) -> Result<(Kernel, u64)> {
        let stage = &self.fused.stages[number];
        let is_whole = stage.extent() == 1 || rough_cycles(stage) < UNSPLIT_CYCLES;
        let plan = self.stage_plan(number, if is_whole { Placement::Whole } else { Placement::Ranged })?;
        let key = (number, Vec::from_iter(streams.iter().map(|stream| stream.1)));
        let function = self.compiled.get(&key).copied().unwrap_or_else(|| {
            let b = Builder::new(self.machine);
            let arrays = Vec::from_iter((0..stage.buffers()).map(|number| b.buffer(number)));
            plan.emit(&self.fused.module, stage, &b, &arrays, (!is_whole).then(|| b.range()), &key.1);
            let function = self.add_kernel(b.finish());
            *self.compiled.entry(key).or_insert(function)
        });
        buffers.extend(streams.iter().map(|stream| stream.0));
        let extent = if is_whole { 1 } else { stage.extent() };
        let grain = if is_whole || stage.form == Form::Scatter { 1 } else { plan.grain() };
        let cost_ns = ((plan.cycles / CYCLES_PER_NS) as u64).max(plan.bytes as u64 / (4 * BYTES_PER_NS));
        Ok((Kernel { function, buffers, extent, grain }, cost_ns))
    }
}

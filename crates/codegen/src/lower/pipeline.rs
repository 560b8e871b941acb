//! A step's stages: their kernels, and the blocks of rows that they run on.

use super::{BYTES_PER_NS, Lowering, Variant};
use crate::array;
use crate::emit::{Form, Placement, Plan, Stage, Stream};
use crate::fuse::{self, Recipe, Slot};
use crate::kir::Builder;
use phlox_executor::program::{self, Arg, BufferId, KernelId, Pipeline};
use phlox_hlo::Op;
use phlox_shape::Result;
use std::rc::Rc;

/// What one block of a pipeline should touch: about the first-level cache.
const BLOCK_BYTES: usize = 48 << 10;
/// A stage that takes fewer cycles than this is never split over threads.
const UNSPLIT_CYCLES: f64 = 3000.0;
/// The most bytes that a stage prefetches in each of its cycles. With more it would only wait in another place.
const PREFETCH_RATE: f64 = 8.0;
pub(super) const CYCLES_PER_NS: f64 = 2.5;

pub(super) fn buffer<T: Copy>(slot: Slot, operands: &[T], results: &[T]) -> Option<T> {
    match slot {
        Slot::Operand(number) => Some(operands[number]),
        Slot::Result(number) => Some(results[number]),
        Slot::Window(_) => None,
    }
}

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
    pub(super) fn stage_plan(&mut self, variant @ (stage, placement, multiple): Variant) -> Result<Rc<Plan>> {
        if let Some(plan) = self.plans.get(&variant) {
            return Ok(plan.clone());
        }
        let plan = Rc::new(Plan::new(
            &self.fused.module,
            &self.fused.stages[stage],
            self.machine,
            placement,
            multiple,
        )?);
        self.plans.insert(variant, plan.clone());
        Ok(plan)
    }

    fn kernel(&mut self, variant: Variant, streams: Vec<Stream>) -> Result<(KernelId, Rc<Plan>)> {
        let plan = self.stage_plan(variant)?;
        let key = (variant, streams);
        if let Some(&kernel) = self.compiled.get(&key) {
            return Ok((kernel, plan));
        }
        let (stage, b) = (&self.fused.stages[variant.0], Builder::new(self.machine));
        let buffers = Vec::from_iter((0..stage.buffers()).map(|number| b.buffer(number)));
        plan.emit(
            &self.fused.module,
            stage,
            &b,
            &buffers,
            (variant.1 == Placement::Ranged).then(|| b.range()),
            &key.1,
        );
        let kernel = self.add_kernel(b.finish());
        self.compiled.insert(key, kernel);
        Ok((kernel, plan))
    }

    /// Memory would idle while a pipeline works on a block in cache, so its busiest stage prefetches the next.
    /// Gives that stage's place, and the arrays with the sizes of their elements.
    fn streamed_arrays(&self, recipe: &Recipe) -> (usize, Vec<(Slot, usize)>) {
        let stages = recipe.stages.iter().map(|stage| &self.fused.stages[stage.0]).enumerate();
        let arrays = |stage: &Stage| {
            let alike = recipe.large.iter().filter(|array| array.1.elements() == stage.extent());
            Vec::from_iter(alike.map(|(slot, shape)| (*slot, shape.ty().bytes())))
        };
        let wanted = recipe.stages.len() > 1 && recipe.library.is_none();
        let is_busy = |stage: &Stage| {
            let bytes = arrays(stage).iter().map(|array| array.1 * stage.extent()).sum::<usize>();
            bytes > 0 && bytes as f64 <= PREFETCH_RATE * rough_cycles(stage)
        };
        stages
            .filter(|(_, stage)| wanted && is_busy(stage))
            .max_by_key(|(_, stage)| rough_cycles(stage) as u64)
            .map_or((0, Vec::new()), |(place, stage)| (place, arrays(stage)))
    }

    /// A recipe's stages, and their time in nanoseconds.
    pub(super) fn pipeline(
        &mut self,
        recipe: &Recipe,
        operands: &[BufferId],
        results: &[BufferId],
    ) -> Result<(Pipeline, u64)> {
        // One stage needs no blocks, and may be cut wherever its own loops allow.
        let blocked = recipe.stages.len() > 1;
        let block = 1 << (BLOCK_BYTES / recipe.row_bytes.max(1)).min(recipe.rows / 8).max(1).ilog2();
        let mut pipeline = Pipeline { rows: recipe.rows, grain: block, block, ..Pipeline::default() };
        let mut windows = Vec::new();
        for bytes in &recipe.windows {
            let row_bytes = bytes / recipe.rows;
            windows.push(Arg::Window { offset: pipeline.scratch_bytes, row_bytes });
            pipeline.scratch_bytes += (block * row_bytes).next_multiple_of(64);
        }
        let arg = |&slot: &Slot| match slot {
            Slot::Window(number) => windows[number],
            _ => Arg::Buffer(buffer(slot, operands, results).unwrap_or_default()),
        };
        let (mut cycles, mut streamed) = (0.0, 0);
        let (busiest, streamed_arrays) = self.streamed_arrays(recipe);
        for (place, (number, slots)) in recipe.stages.iter().enumerate() {
            let stage = &self.fused.stages[*number];
            let (extent, exact) = (stage.extent(), recipe.rows > 0);
            let whole = !exact && (extent == 1 || rough_cycles(stage) < UNSPLIT_CYCLES);
            let scale = if exact {
                extent / recipe.rows
            } else if whole {
                extent
            } else {
                1
            };
            let placement = if whole { Placement::Whole } else { Placement::Ranged };
            let fetched = if place == busiest { &streamed_arrays[..] } else { &[] };
            let streams =
                fetched.iter().map(|&(_, element_bytes)| Stream { element_bytes, distance: block * scale });
            let multiple = (blocked || exact && scale > 1).then_some(block * scale);
            let (kernel, plan) = self.kernel((*number, placement, multiple), streams.collect())?;
            if !blocked {
                pipeline.rows = extent / scale;
                pipeline.grain = match (exact, whole) {
                    (true, _) if scale > 1 => block,
                    (true, _) => plan.grain(),
                    (_, true) => 1,
                    _ if stage.form == Form::Scatter => 1,
                    _ => plan.loose_grain(),
                };
                pipeline.block = pipeline.rows;
            }
            let args = slots.iter().chain(fetched.iter().map(|array| &array.0)).map(arg).collect();
            pipeline.stages.push(program::Stage { kernel, scale, args });
            cycles += plan.cycles;
            streamed += plan.bytes;
        }
        Ok((pipeline, ((cycles / CYCLES_PER_NS) as u64).max(streamed as u64 / (4 * BYTES_PER_NS))))
    }
}

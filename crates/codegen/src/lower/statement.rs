//! A statement's kernel, and the range that it runs over.

use super::{BYTES_PER_NS, Lowering};
use crate::emit::{Form, Placement, Schedules, Statement, Stream};
use crate::kir::Builder;
use crate::{array, fuse};
use phlox_executor::program::{BufferId, Kernel};
use phlox_hlo::Op;
use phlox_shape::Result;
use std::rc::Rc;

/// A statement that takes fewer cycles than this is never split over threads.
const UNSPLIT_CYCLES: f64 = 3000.0;
pub(super) const CYCLES_PER_NS: f64 = 2.5;

/// A statement's cycles, guessed before it is emitted.
pub(super) fn rough_cycles(statement: &Statement) -> f64 {
    let body = &statement.body;
    let each = body.iter().map(|(_, x)| {
        let elements = |id| array(&body[id].shape).elements() as f64;
        match x.op {
            Op::Scatter(_) => 16.0 * elements(x.operands[x.operands.len() - 1]),
            Op::DynamicUpdateSlice => 2.0 * elements(x.operands[1]),
            _ => fuse::own_cost(body, x) * array(&x.shape).elements().max(8) as f64,
        }
    });
    (each.sum::<f64>() + 4.0 * statement.extent() as f64) / 16.0
}

impl Lowering<'_> {
    pub(super) fn schedules(&mut self, statement: usize, placement: Placement) -> Result<Rc<Schedules>> {
        if let Some(schedules) = self.scheduled.get(&(statement, placement)) {
            return Ok(schedules.clone());
        }
        let schedules = Rc::new(Schedules::new(
            &self.fused.module,
            &self.fused.statements[statement],
            self.machine,
            placement,
        )?);
        self.scheduled.insert((statement, placement), schedules.clone());
        Ok(schedules)
    }

    /// A statement's step, which also prefetches `streams`, and its time in nanoseconds.
    pub(super) fn statement(
        &mut self,
        number: usize,
        mut buffers: Vec<BufferId>,
        streams: &[(BufferId, Stream)],
    ) -> Result<(Kernel, u64)> {
        let statement = &self.fused.statements[number];
        let is_whole = statement.extent() == 1 || rough_cycles(statement) < UNSPLIT_CYCLES;
        let schedules =
            self.schedules(number, if is_whole { Placement::Whole } else { Placement::Ranged })?;
        let key = (number, Vec::from_iter(streams.iter().map(|stream| stream.1)));
        let function = self.compiled.get(&key).copied().unwrap_or_else(|| {
            let b = Builder::new(self.machine);
            let arrays = Vec::from_iter((0..statement.buffers()).map(|number| b.buffer(number)));
            schedules.emit(
                &self.fused.module,
                statement,
                &b,
                &arrays,
                (!is_whole).then(|| b.range()),
                &key.1,
            );
            let function = self.add_kernel(b.finish());
            *self.compiled.entry(key).or_insert(function)
        });
        buffers.extend(streams.iter().map(|stream| stream.0));
        let extent = if is_whole { 1 } else { statement.extent() };
        let grain = if is_whole || statement.form == Form::Scatter { 1 } else { schedules.grain() };
        let cost_ns =
            ((schedules.cycles / CYCLES_PER_NS) as u64).max(schedules.bytes as u64 / (4 * BYTES_PER_NS));
        Ok((Kernel { function, buffers, extent, grain }, cost_ns))
    }
}

//! A statement's kernel, and the range that it runs over.

use super::Lowering;
use crate::cost::rough_cycles;
use crate::emit::{Form, Placement, Schedules, Stream};
use crate::kir::Builder;
use phlox_executor::program::{BufferId, Kernel};
use phlox_shape::Result;
use std::rc::Rc;

/// A statement that takes fewer cycles than this is never split over threads.
const UNSPLIT_CYCLES: f64 = 3000.0;

impl Lowering<'_> {
    pub(super) fn nanoseconds(&self, cycles: f64) -> u64 {
        (cycles / self.machine.rates().cycles_per_ns) as u64
    }

    pub(super) fn copy_ns(&self, bytes: u64) -> u64 {
        (bytes as f64 / self.machine.rates().copied_bytes_per_ns) as u64
    }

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
        let is_whole = statement.extent() == 1 || rough_cycles(statement, &self.machine) < UNSPLIT_CYCLES;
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
        let cost_ns = self.nanoseconds(schedules.cycles).max(self.copy_ns(schedules.bytes as u64) / 4);
        Ok((Kernel { function, buffers, extent, grain }, cost_ns))
    }
}

//! Steps for the custom calls that are generated.

use super::Lowering;
use crate::kir::Builder;
use crate::linalg::Routine;
use phlox_executor::program::{BufferId, Kernel, Work};
use phlox_hlo::{Computation, InstrId, Op};

/// Which of a call's results anything reads.
pub(super) fn wanted(computation: &Computation, call: InstrId) -> Vec<bool> {
    let shape = &computation[call].shape;
    let mut wanted = vec![!shape.is_tuple(); shape.leaf_count()];
    for (_, user) in computation.iter().skip(call.index()) {
        match user.op {
            Op::GetTupleElement(k) if user.operands[0] == call => wanted[k] = true,
            _ => {}
        }
    }
    wanted
}

impl Lowering<'_> {
    /// `buffers` are the operands and then the results. Gives the time in nanoseconds too.
    pub(super) fn routine(
        &mut self,
        routine: Routine,
        wanted: Vec<bool>,
        buffers: &[BufferId],
    ) -> (Work, u64) {
        let (rows, cost_ns) = (routine.extent(), self.nanoseconds(routine.rough_cycles()));
        let key = (routine, wanted);
        let kernel = self.shared.routines.get(&key).copied().unwrap_or_else(|| {
            let b = Builder::new(self.machine);
            let arrays = Vec::from_iter((0..buffers.len()).map(|number| b.buffer(number)));
            key.0.emit(&b, &arrays, &key.1, (rows > 1).then(|| b.range()));
            let kernel = self.add_kernel(b.finish().with_registers(self.machine));
            *self.shared.routines.entry(key).or_insert(kernel)
        });
        (
            Work::Kernel(Kernel { function: kernel, buffers: buffers.to_vec(), extent: rows, grain: 1 }),
            cost_ns,
        )
    }
}

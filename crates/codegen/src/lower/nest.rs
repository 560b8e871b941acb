//! A nest's step: each body's own steps, and its ports in bytes.

use super::Lowering;
use crate::array;
use crate::nest::{Nest, Part, Port};
use phlox_executor::program::{self, BufferId, Rows, Work};
use phlox_shape::{Result, Shape};

/// One side of a nest: the shape and the buffer of each array.
pub(super) type Arrays<'a> = (&'a [&'a Shape], &'a [BufferId]);

/// `end` is the size of the tile's memory so far.
fn port(port: &Port, (shapes, buffers): Arrays, is_result: bool, end: &mut usize) -> program::Port {
    let (whole, buffer) = (array(shapes[port.array]), buffers[port.array]);
    let plain = program::Port { buffer, offset: 0, tile_step: 0, stretch_step: 0, rows: None };
    match port.part {
        Part::Whole => plain,
        Part::Carried => program::Port { stretch_step: whole.bytes() / whole.dims()[0], ..plain },
        Part::Tile { dim, start, length, step } => {
            let unit = whole.strides()[dim] * whole.ty().bytes();
            let (count, bytes) = (whole.dims()[..dim].iter().product::<usize>(), length * unit);
            let rows = Rows { count, bytes, step: whole.dims()[dim] * unit, place: *end };
            let rows = port.part.is_copied(whole, is_result).then_some(rows);
            *end += rows.map_or(0, |_| (count * bytes).next_multiple_of(64));
            program::Port { offset: start * unit, tile_step: step * unit, rows, ..plain }
        }
    }
}

impl Lowering<'_> {
    pub(super) fn nest(
        &mut self,
        nest: &Nest,
        operands: Arrays,
        results: Arrays,
        scratch: Option<BufferId>,
    ) -> Result<(Work, u64)> {
        let (mut spans, mut cost_ns) = (Vec::new(), 0u64);
        for span in &nest.spans {
            let key = std::ptr::from_ref(&span.body.fused);
            if !self.shared.bodies.contains_key(&key) {
                let lowered = self.shared.lower(&span.body.fused, &span.body.plan)?;
                self.shared.bodies.insert(key, lowered);
            }
            let (block, buffers) = self.shared.bodies[&key].clone();
            let mut bytes = span.body.plan.arena_bytes.next_multiple_of(64);
            let parameters = span.parameters.iter().map(|at| port(at, operands, false, &mut bytes)).collect();
            let results = span.results.iter().map(|at| port(at, results, true, &mut bytes)).collect();
            cost_ns = cost_ns.saturating_add(super::total(&block).saturating_mul(span.tiles as u64));
            spans.push(program::Span { tiles: span.tiles, block, buffers, bytes, parameters, results });
        }
        let shared = scratch.filter(|_| nest.is_sequential);
        Ok((Work::Nest(Box::new(program::Nest { spans, stretches: nest.stretches, shared })), cost_ns))
    }
}

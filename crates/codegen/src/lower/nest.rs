//! A nest's step: each body's own steps, and its ports in bytes.

use super::{Lowering, number};
use crate::array;
use crate::cost::rough_cycles;
use crate::emit::Stream;
use crate::fuse::Recipe;
use crate::nest::{Nest, Part, Port, Span};
use phlox_executor::program::{self, BufferId, Rows, Work};
use phlox_hlo::{ComputationId, Op};
use phlox_shape::{Result, Shape};

/// The most bytes that a statement prefetches in each of its cycles. With more it would only wait in another place.
const PREFETCH_RATE: f64 = 8.0;

/// The `fusion` of a tile that prefetches for the next tile, and what it prefetches.
pub(super) type Streams = Option<(ComputationId, Vec<(BufferId, Stream)>)>;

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
    /// Memory would idle while a tile works in cache, so its busiest statement prefetches. Library calls do that for themselves.
    fn streams(&self, span: &Span, operands: &[&Shape], results: &[&Shape]) -> Streams {
        let (fused, plan, mut parts) = (&span.body.fused, &span.body.plan, Vec::new());
        let sides = [
            (&span.parameters, &plan.parameters, operands, false),
            (&span.results, &plan.results, results, true),
        ];
        for (ports, buffers, arrays, is_result) in sides {
            for (port, &buffer) in ports.iter().zip(buffers) {
                let (whole, Part::Tile { dim, step, .. }) = (array(arrays[port.array]), port.part) else {
                    continue;
                };
                if whole.bytes() >= 4 * self.machine.l2 && !port.part.is_copied(whole, is_result) {
                    let distance = step * whole.strides()[dim];
                    parts.push((number(buffer), Stream { element_bytes: whole.ty().bytes(), distance }));
                }
            }
        }
        let mut statements = Vec::new();
        for (_, x) in fused.module.entry().iter() {
            let Op::Fusion(fusion) = &x.op else { continue };
            let Recipe::Statement(statement) = fused.recipes[&fusion.body] else { return None };
            let (statement, mut alike) = (&fused.statements[statement], parts.clone());
            alike.retain(|part| part.1.distance == statement.extent());
            let bytes: usize = alike.iter().map(|part| part.1.element_bytes * statement.extent()).sum();
            let cycles = rough_cycles(statement, &self.machine);
            if bytes > 0 && bytes as f64 <= PREFETCH_RATE * cycles {
                statements.push((cycles as u64, (fusion.body, alike)));
            }
        }
        statements.into_iter().max_by_key(|statement| statement.0).map(|statement| statement.1)
    }

    pub(super) fn nest(
        &mut self,
        nest: &Nest,
        operands: Arrays,
        results: Arrays,
        scratch: Option<BufferId>,
    ) -> Result<(Work, u64)> {
        let (mut spans, mut cost_ns) = (Vec::new(), 0u64);
        for span in &nest.spans {
            let key = (std::ptr::from_ref(&span.body.fused), self.streams(span, operands.0, results.0));
            if !self.shared.bodies.contains_key(&key) {
                let lowered = self.shared.lower(&span.body.fused, &span.body.plan, key.1.clone())?;
                self.shared.bodies.insert(key.clone(), lowered);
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

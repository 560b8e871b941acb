//! Prefetching for reductions. One that reads several rows at once jumps about more than the hardware follows, so it asks
//! for what it will read later in the order of the addresses, and as fast as it reads.

use super::{Emitter, index::Index, reduce};
use crate::kir::Val;
use phlox_hlo::{Computation, InstrId, Op};
use phlox_shape::ArrayShape;

/// A smaller array is soon read, or still in the cache.
const LEAST_BYTES: usize = 64 << 10;
/// What is asked for is at least this far ahead: what memory delivers during one request, and a few rows more.
const LEAST_DISTANCE: usize = 8 << 10;
/// From further ahead it would leave the level-2 cache before it is read.
const MOST_DISTANCE: usize = 256 << 10;
const LINE: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prefetch {
    Never,
    Allowed,
    /// The loads being emitted are for the start of `count` of the `terms`. The loop is within a `slab` of them.
    Now {
        count: usize,
        slab: usize,
        terms: usize,
    },
}

impl Prefetch {
    /// What lies beyond a gathered row is not what comes next.
    pub fn of(body: &Computation) -> Self {
        if body.iter().any(|(_, x)| matches!(x.op, Op::Gather(_))) { Self::Never } else { Self::Allowed }
    }
}

impl<'b> Emitter<'_, 'b> {
    /// For `steps` of a reduction from `first`, in the `results`. Terms are computed only to find their loads' addresses,
    /// through whatever views and conversions lie between.
    pub fn prefetch_terms(&mut self, id: InstrId, results: &Index, first: &Index, steps: usize) {
        let (body, lanes) = (self.body, self.indices.count(results));
        let (Op::Reduce { dims, .. }, Prefetch::Allowed) = (&body[id].op, self.prefetch) else { return };
        let (shape, length) = (self.shape(body[id].operands[0]), reduce::length(body, &body[id]));
        let outermost = dims.iter().copied().filter(|&dim| shape.dims()[dim] > 1).min().unwrap_or(0);
        let slab = shape.dims()[outermost..].iter().product::<usize>().max(lanes * length);
        // The hardware follows a single row by itself, unless converting narrow elements keeps it from looking ahead.
        let is_narrow = |&id: &InstrId| {
            self.shape(id).ty().bytes() < shape.ty().bytes() && self.shape(id).bytes() >= LEAST_BYTES
        };
        if slab == length && !body.parameters().iter().any(is_narrow) {
            return;
        }
        let passed = self.indices.first_lane(results) * length as i64 + first.clone() * lanes as i64;
        self.prefetch = Prefetch::Now { count: steps * lanes, slab, terms: shape.elements() };
        for &operand in reduce::looped(body).flat_map(|(_, x)| &x.operands[..x.operands.len() / 2]) {
            self.element(operand, &passed);
        }
        self.prefetch = Prefetch::Allowed;
    }

    pub fn prefetch_beyond(&mut self, base: Val<'b>, shape: &ArrayShape, at: &Index) {
        let Prefetch::Now { count, slab, terms } = self.prefetch else { return };
        // Each element of a smaller array serves several terms, as a byte of two nibbles does.
        let (repeats, bytes) = (terms.div_ceil(shape.elements()), shape.ty().bytes());
        let distance = (slab.saturating_mul(bytes) / repeats).max(LEAST_DISTANCE);
        if repeats <= 2 && shape.bytes() >= LEAST_BYTES && distance <= MOST_DISTANCE && 2 * slab <= terms {
            let parts = self.indices.parts(at);
            let start = (parts.uniform + parts.pattern[0]) * bytes as i64;
            for line in (0..count * bytes / repeats).step_by(LINE) {
                self.b.prefetch(base, start + (distance + line) as i64);
            }
        }
    }
}

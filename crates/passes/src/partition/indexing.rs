//! Reads and writes at computed places of a dimension that is split.

use super::local::Local;
use super::reshard::Placed;
use super::rules::carrier;
use crate::graph::Graph;
use phlox_hlo::{BinaryOp, Direction, IndexingDims, InstrId, Op, PadDim, SliceDim};
use phlox_shape::{ElementType, Scalar, Shape};

impl Local<'_, '_> {
    /// Indices relative to the device's tile of `operand`, and whether each of them points into it.
    pub(super) fn own_indices(
        &mut self,
        dims: &IndexingDims,
        indices: InstrId,
        operand: InstrId,
        is_picked: &dyn Fn(usize) -> bool,
        clamps: bool,
    ) -> (InstrId, InstrId) {
        let (g, splits) = (&mut *self.g, self.choice.placement(0).dims);
        let (tile, sizes, vector) = (g.dims(operand), g.dims(indices), dims.index_vector);
        let mut one = sizes.clone();
        one.iter_mut().skip(vector).take(1).for_each(|size| *size = 1);
        let mut is_own = g.filled(ElementType::Pred, &one, Scalar::Pred(true));
        let shifts = |d: usize| !splits[d].is_whole() && is_picked(d);
        if !dims.index_map.iter().any(|&d| shifts(d)) {
            return (indices, is_own);
        }
        let (indices, mut components) = (widen(g, indices), Vec::new());
        for (k, &d) in dims.index_map.iter().enumerate() {
            let range = |(along, &limit)| match along == vector {
                true => SliceDim { start: k, limit: k + 1, stride: 1 },
                false => SliceDim { start: 0, limit, stride: 1 },
            };
            let mut index = g.slice(indices, sizes.iter().enumerate().map(range).collect());
            if shifts(d) {
                let size = self.choice.rule.arrays[0][d].size as i128;
                // A scatter's index stays out of range, and nothing wraps.
                let bounds = if clamps { [0, size - 1] } else { [-1, size] };
                let [low, high] = bounds.map(|value| g.int_like(index, value));
                let start = self.devices.offset(g, &splits[d], tile[d]);
                let (start, clamped) =
                    (g.splat(start, &one), g.emit(Op::Clamp, &[low, index, high], g[index].shape.clone()));
                index = g.binary(BinaryOp::Subtract, clamped, start);
                is_own = and_within(g, is_own, index, tile[d]);
            }
            components.push(index);
        }
        let joined = match components[..] {
            [only] => only,
            _ => g.emit(Op::Concatenate { dim: vector }, &components, Shape::array(ElementType::S64, sizes)),
        };
        (joined, is_own)
    }

    /// A gather from an operand that is split where the indices pick. One device has each slice.
    pub(super) fn lookup(&mut self, op: Op, dims: &IndexingDims, x: &[InstrId], shape: &Shape) -> Placed {
        let Op::Gather(gather) = &self.instruction.op else { unreachable!("only a gather looks up") };
        let (indices, is_own) = self.own_indices(dims, x[1], x[0], &|d| gather.slice_sizes[d] == 1, true);
        let g = &mut *self.g;
        let found = g.emit(op, &[x[0], indices], shape.clone());
        let (ty, sizes) = (g.ty(found), g.dims(found));
        let outer: Vec<_> = (0..sizes.len()).filter(|d| !dims.window.contains(d)).collect();
        let is_own = g.reshape(is_own, &crate::graph::pick(&sizes, &outer));
        let (is_own, bits) = (g.broadcast(is_own, &sizes, &outer), as_bits(g, found));
        let zeros = g.int_like(bits, 0);
        let own = g.select(is_own, bits, zeros);
        self.settle_bits(own, ty)
    }

    /// Of each element one device has the bits, and the rest zeros. A sum of bits keeps denormals and the signs of zeros.
    fn settle_bits(&mut self, bits: InstrId, ty: ElementType) -> Placed {
        let Placed { id, placement } = self.settle(bits);
        Placed { id: reinterpret(self.g, id, ty), placement }
    }

    /// Where a range of `length` from `start`, once clamped, begins relative to the device's `tile` of dimension `d`.
    fn relative(&mut self, start: InstrId, length: usize, d: usize, tile: usize) -> InstrId {
        let (g, size) = (&mut *self.g, self.choice.rule.arrays[0][d].size);
        let [low, high] = [0, size - length].map(|bound| g.int_like(start, bound as i128));
        let clamped = g.emit(Op::Clamp, &[low, start, high], g[start].shape.clone());
        let first = self.devices.offset(g, &self.choice.placement(0).dims[d], tile);
        g.binary(BinaryOp::Subtract, clamped, first)
    }

    /// A slice that cuts into dimensions that are split. Each device takes it from its tile, set in zeros.
    pub(super) fn slice(&mut self, x: &[InstrId], shape: &Shape) -> Placed {
        let (ty, tile, sizes) = (self.g.ty(x[0]), self.g.dims(x[0]), super::rules::dims(shape));
        let mut part = as_bits(self.g, x[0]);
        let mut starts: Vec<_> = x[1..].iter().map(|&start| widen(self.g, start)).collect();
        let is_cut = |d: usize| self.choice.is_lookup(&self.choice.rule.arrays[0][d]);
        if let Op::Slice(ranges) = &self.instruction.op {
            let whole = |d: usize| SliceDim { start: 0, limit: tile[d], stride: 1 };
            let others = |(d, range): (usize, &SliceDim)| match is_cut(d) {
                true => whole(d),
                false => SliceDim { limit: range.limit.min(tile[d]), ..*range },
            };
            part = self.g.slice(part, ranges.iter().enumerate().map(others).collect());
            let start =
                |(d, range): (usize, &SliceDim)| Scalar::Int(if is_cut(d) { range.start as i128 } else { 0 });
            starts = ranges
                .iter()
                .enumerate()
                .map(start)
                .map(|at| self.g.filled(ElementType::S64, &[], at))
                .collect();
        }
        let (mut padded, mut padding) = (self.g.dims(part), vec![PadDim::default(); tile.len()]);
        for d in (0..tile.len()).filter(|&d| is_cut(d)).collect::<Vec<_>>() {
            let (relative, margin) = (
                self.relative(starts[d], sizes[d], d, tile[d]),
                self.g.int_like(starts[d], sizes[d] as i128),
            );
            starts[d] = self.g.binary(BinaryOp::Add, relative, margin);
            (padding[d].low, padding[d].high) = (sizes[d] as i64, sizes[d] as i64);
            padded[d] += 2 * sizes[d];
        }
        let (bits, g) = (self.g.ty(part), &mut *self.g);
        let zero = g.filled(bits, &[], Scalar::Int(0));
        let padded = g.emit(Op::Pad(padding), &[part, zero], Shape::array(bits, padded));
        let own = g.dynamic_slice(padded, &starts, sizes);
        self.settle_bits(own, ty)
    }

    /// The operands of an update of single layers of split dimensions. A device that lacks the layer rewrites its own.
    pub(super) fn own_update(&mut self, x: &[InstrId]) -> Vec<InstrId> {
        let (arrays, splits) = (&self.choice.rule.arrays, self.choice.placement(0).dims);
        let cut: Vec<_> =
            (0..splits.len()).filter(|&d| !splits[d].is_whole() && arrays[1][d].factors.is_empty()).collect();
        if cut.is_empty() {
            return x.to_vec();
        }
        let (tile, sizes) = (self.g.dims(x[0]), self.g.dims(x[1]));
        let mut starts: Vec<_> = x[2..].iter().map(|&start| widen(self.g, start)).collect();
        let mut is_own = self.g.filled(ElementType::Pred, &[], Scalar::Pred(true));
        for d in cut {
            starts[d] = self.relative(starts[d], 1, d, tile[d]);
            is_own = and_within(self.g, is_own, starts[d], tile[d]);
        }
        let (is_own, old) = (self.g.splat(is_own, &sizes), self.g.dynamic_slice(x[0], &starts, &sizes));
        [vec![x[0], self.g.select(is_own, x[1], old)], starts].concat()
    }
}

/// Indices as `s64`. Those beyond it stay beyond any array.
fn widen(g: &mut Graph, mut indices: InstrId) -> InstrId {
    if g.ty(indices) == ElementType::U64 {
        let most = g.int_like(indices, i64::MAX.into());
        indices = g.binary(BinaryOp::Minimum, indices, most);
    }
    g.convert(indices, ElementType::S64)
}

/// Whether `holds` does, and `index` is from 0 to below `size`.
fn and_within(g: &mut Graph, holds: InstrId, index: InstrId, size: usize) -> InstrId {
    [(Direction::Ge, 0), (Direction::Lt, size)].into_iter().fold(holds, |holds, (direction, bound)| {
        let bound = g.int_like(index, bound as i128);
        let also = g.compare(direction, index, bound);
        g.binary(BinaryOp::And, holds, also)
    })
}

fn as_bits(g: &mut Graph, x: InstrId) -> InstrId {
    reinterpret(g, x, carrier(g.ty(x)).unwrap_or(g.ty(x)))
}

fn reinterpret(g: &mut Graph, x: InstrId, ty: ElementType) -> InstrId {
    if g.ty(x) == ty { x } else { g.emit(Op::BitcastConvert, &[x], Shape::array(ty, g.dims(x))) }
}

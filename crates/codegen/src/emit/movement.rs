//! The ops that only move elements, as arithmetic on positions.

use super::{Emitter, index::Index};
use crate::array;
use crate::element::{self, Element};
use crate::kir::{Kind, Val};
use phlox_hlo::{Gather, IndexingDims, InstrId, Instruction, Op};
use phlox_shape::{ArrayShape, ElementType};

/// The sizes and strides of the dimensions that are not `named`, and then of those that are.
pub(super) fn split_axes(shape: &ArrayShape, named: &[usize]) -> [(Vec<usize>, Vec<i64>); 2] {
    [false, true].map(|wanted| {
        let all = shape.dims().iter().copied().zip(strides(shape)).enumerate();
        all.filter(|(dim, _)| named.contains(dim) == wanted).map(|(_, axis)| axis).unzip()
    })
}

pub(super) fn strides(shape: &ArrayShape) -> Vec<i64> {
    shape.strides().into_iter().map(|stride| stride as i64).collect()
}

/// How one dimension of an operand lies in a larger frame: its element `i` is at `i * dilation` when
/// `coordinate` counts from its first.
pub(super) struct Placed {
    pub dim: usize,
    pub coordinate: Index,
    pub dilation: usize,
}

impl<'a, 'b> Emitter<'a, 'b> {
    /// The sum of each coordinate of `at`, which is a position in an array of `dims`, times its stride.
    pub fn view(&mut self, at: &Index, dims: &[usize], strides: &[i64]) -> Index {
        // Dimensions that stay neighbours need not be taken apart.
        let mut runs: Vec<(i64, i64)> = Vec::new();
        for (&size, &stride) in dims.iter().zip(strides).rev().filter(|(size, _)| **size != 1) {
            match runs.last_mut() {
                Some((length, step)) if step.checked_mul(*length) == Some(stride) => *length *= size as i64,
                _ => runs.push((size as i64, stride)),
            }
        }
        let Some((_, outermost)) = runs.pop() else { return Index::default() };
        let (mut rest, mut sum, mut row) = (at.clone(), Index::default(), 1);
        for (length, step) in runs {
            let before = (self.indices.lane_divisions, self.indices.divisions);
            let (quotient, coordinate) = self.indices.divide(&rest, length);
            (rest, sum, row) = (quotient, sum + coordinate * step, row * length as usize);
            self.notes.breaks.extend((self.indices.lane_divisions > before.0).then_some(row));
            self.notes.rows.extend((self.indices.divisions > before.1).then_some(row));
        }
        self.indices.recombine(sum + rest * outermost)
    }

    pub fn coordinate(&mut self, at: &Index, dims: &[usize], dim: usize) -> Index {
        self.view(at, dims, &Vec::from_iter((0..dims.len()).map(|d| i64::from(d == dim))))
    }

    /// The position in an array of `shape` that the `placed` coordinates give, and the lanes in which they
    /// meet it, unless none do. Its other dimensions are those of the frame that `at` is in.
    pub fn locate(
        &mut self,
        shape: &ArrayShape,
        at: &Index,
        frame: &[usize],
        placed: Vec<Placed>,
    ) -> Option<(Index, Val<'b>)> {
        let (mut steps, mut position, mut inside) = (strides(shape), Index::default(), self.b.bool(true));
        for Placed { dim, coordinate, dilation } in placed {
            let size = shape.dims()[dim];
            let (index, between) = self.indices.divide(&coordinate, dilation as i64);
            inside = inside & self.indices.test(&between, 1) & self.indices.test(&index, size);
            if inside.as_const() == Some(0) {
                return None;
            }
            position = position + self.indices.assume(index, size) * std::mem::take(&mut steps[dim]);
        }
        let position = position + self.view(at, frame, &steps);
        Some((self.indices.recombine(position), inside))
    }

    /// The elements of `inner` where [`Self::locate`] finds them, and `outside` elsewhere.
    fn inset(
        &mut self,
        inner: InstrId,
        at: &Index,
        frame: &[usize],
        placed: Vec<Placed>,
        outside: &mut dyn FnMut(&mut Self) -> Element<'b>,
    ) -> Element<'b> {
        let Some((position, inside)) = self.locate(self.shape(inner), at, frame, placed) else {
            return outside(self);
        };
        let element = self.element(inner, &position);
        if inside.as_const().is_some() { element } else { element.or_else(inside, outside(self)) }
    }

    /// An integer element as an index from 0 to `limit`, and whether it was in that range already.
    pub fn clamped(&mut self, id: InstrId, at: &Index, limit: usize) -> (Index, Val<'b>) {
        let (ty, count) = (self.shape(id).ty(), self.indices.count(at));
        let kind = if ty.bits() <= 32 && limit < i32::MAX as usize { Kind::I32 } else { Kind::I64 };
        let value = element::extend(ty, self.element(id, at).re, kind);
        let clamped = if ty.is_signed() { value.max(0).min(limit as i64) } else { value.umin(limit as i64) };
        let index = if limit == 0 { Index::default() } else { self.indices.variable(clamped, limit, count) };
        (index, value.below(limit as i64 + 1))
    }

    /// The position in `outer` of element `at` of a slice of `sizes` at `starts`.
    pub fn sliced(&mut self, outer: &ArrayShape, sizes: &[usize], starts: &[InstrId], at: &Index) -> Index {
        let steps = strides(outer);
        let mut position = self.view(at, sizes, &steps);
        for (dim, &start) in starts.iter().enumerate() {
            position = position
                + self.clamped(start, &Index::default(), outer.dims()[dim] - sizes[dim]).0 * steps[dim];
        }
        position
    }

    pub fn movement(&mut self, instruction: &'a Instruction, at: &Index) -> Element<'b> {
        let (shape, operands) = (array(&instruction.shape), &instruction.operands[..]);
        let dims = shape.dims();
        let source = operands.first().map_or(shape, |&operand| self.shape(operand));
        let position = match &instruction.op {
            &Op::Iota { dim } => {
                let coordinate = self.coordinate(at, dims, dim);
                let value = self.indices.value(&coordinate);
                let from = if value.kind() == Kind::I32 { ElementType::S32 } else { ElementType::S64 };
                return element::convert(from, shape.ty(), value.into());
            }
            Op::Pad(padding) => {
                let mut placed = Vec::new();
                for (dim, pad) in padding.iter().enumerate().filter(|(_, pad)| **pad != Default::default()) {
                    let dilation = if source.dims()[dim] > 1 { pad.interior + 1 } else { 1 };
                    placed.push(Placed {
                        dim,
                        coordinate: self.coordinate(at, dims, dim) + -pad.low,
                        dilation,
                    });
                }
                return self.inset(operands[0], at, dims, placed, &mut |e| {
                    e.element(operands[1], &Index::default())
                });
            }
            &Op::Concatenate { dim } => {
                let coordinate = self.coordinate(at, dims, dim);
                return self.concatenate(operands, at, dims, dim, coordinate);
            }
            Op::DynamicUpdateSlice => {
                let mut placed = Vec::new();
                for (dim, &size) in
                    self.shape(operands[1]).dims().iter().enumerate().filter(|&(dim, &size)| size < dims[dim])
                {
                    let start = self.clamped(operands[2 + dim], &Index::default(), dims[dim] - size).0;
                    placed.push(Placed {
                        dim,
                        coordinate: self.coordinate(at, dims, dim) + start * -1,
                        dilation: 1,
                    });
                }
                return self.inset(operands[1], at, dims, placed, &mut |e| e.element(operands[0], at));
            }
            Op::DynamicSlice { sizes } => self.sliced(source, sizes, &operands[1..], at),
            Op::Gather(gather) => self.gathered(gather, source, operands[1], dims, at),
            op => match crate::view::View::dense(source).then(op, dims) {
                Some(view) => self.view(at, dims, &view.strides) + view.offset,
                None => return self.unsupported(op, source.ty(), shape.ty()),
            },
        };
        self.element(operands[0], &position)
    }

    fn concatenate(
        &mut self,
        parts: &[InstrId],
        at: &Index,
        dims: &[usize],
        dim: usize,
        coordinate: Index,
    ) -> Element<'b> {
        let (first, size) = (parts[0], self.shape(parts[0]).dims()[dim]);
        if parts.len() == 1 {
            let coordinate = self.indices.assume(coordinate, size);
            return self.inset(first, at, dims, vec![Placed { dim, coordinate, dilation: 1 }], &mut |e| {
                Element::constant(e.b, e.shape(first).ty(), 0)
            });
        }
        let placed = vec![Placed { dim, coordinate: coordinate.clone(), dilation: 1 }];
        self.inset(first, at, dims, placed, &mut |e| {
            e.concatenate(&parts[1..], at, dims, dim, coordinate.clone() + -(size as i64))
        })
    }

    /// Where the window that goes with `at` starts in `operand`, and whether it is in range unclamped. `at` is
    /// a position in an array of `dims`, whose dimensions `batch` run over the indices.
    pub fn window_start(
        &mut self,
        numbers: &IndexingDims,
        (operand, window): (&ArrayShape, &[usize]),
        indices: InstrId,
        (dims, batch): (&[usize], &[usize]),
        at: &Index,
    ) -> (Index, Val<'b>) {
        let (operand_strides, index_strides) = (strides(operand), strides(self.shape(indices)));
        let (mut in_indices, mut in_operand) = (vec![0; dims.len()], vec![0; dims.len()]);
        for (&dim, index_dim) in
            batch.iter().zip((0..index_strides.len()).filter(|&d| d != numbers.index_vector))
        {
            in_indices[dim] = index_strides[index_dim];
            if let Some(pair) = numbers.indices_batching.iter().position(|&d| d == index_dim) {
                in_operand[dim] = operand_strides[numbers.operand_batching[pair]];
            }
        }
        let (vector, step) =
            (self.view(at, dims, &in_indices), index_strides.get(numbers.index_vector).copied().unwrap_or(0));
        let (mut start, mut valid) = (self.view(at, dims, &in_operand), self.b.bool(true));
        for (component, &dim) in (0..).zip(&numbers.index_map) {
            let (index, in_range) = self.clamped(
                indices,
                &(vector.clone() + component * step),
                operand.dims()[dim] - window[dim],
            );
            (start, valid) = (start + index * operand_strides[dim], valid & in_range);
        }
        (start, valid)
    }

    fn gathered(
        &mut self,
        gather: &Gather,
        operand: &ArrayShape,
        indices: InstrId,
        dims: &[usize],
        at: &Index,
    ) -> Index {
        let (numbers, operand_strides) = (&gather.dims, strides(operand));
        let batch: Vec<_> = (0..dims.len()).filter(|dim| !numbers.window.contains(dim)).collect();
        let window: Vec<_> = gather.slice_sizes.iter().map(|&size| size.max(1)).collect();
        let mut steps = vec![0; dims.len()];
        for (&dim, operand_dim) in numbers.window.iter().zip(numbers.operand_window(operand.rank())) {
            steps[dim] = operand_strides[operand_dim];
        }
        self.window_start(numbers, (operand, &window), indices, (dims, &batch), at).0
            + self.view(at, dims, &steps)
    }
}

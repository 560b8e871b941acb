//! Reading and writing at computed indices.

use super::{Operand, Value};
use crate::{BinaryOp, Gather, IndexingDims, Op, Scatter};
use phlox_shape::{ElementType, Result, Shape, ensure};

/// Some elements of an array.
struct Selection<'b> {
    indices: Value<'b>,
    dims: IndexingDims,
    slice_sizes: Vec<usize>,
    /// The dimensions of what is read or written.
    sizes: Vec<usize>,
}

impl<'b> Value<'b> {
    /// The slices at `indices` of dimension `dim`, whose place the indices' dimensions take: NumPy's `take`.
    /// A negative index counts from the end, and one that is still out of range is clamped.
    #[track_caller]
    pub fn take(self, indices: Self, dim: usize) -> Self {
        self.builder.attempt("take", || self.read(self.slices(indices, dim)?, dim))
    }

    /// For each of `indices`, the element in its own place but at that index in `dim`: NumPy's `take_along_axis`.
    /// The indices have this array's rank, and stretch to its other dimensions. Their range is as for `take`.
    #[track_caller]
    pub fn take_along(self, indices: Self, dim: usize) -> Self {
        self.builder.attempt("take_along", || self.read(self.points(indices, dim)?, dim))
    }

    /// This with `updates`, which broadcast, in the places that [`Value::take`] reads. An index out of range
    /// writes nothing. On the CPU, the last of equal indices wins.
    #[track_caller]
    pub fn index_set(self, indices: Self, updates: impl Operand<'b>, dim: usize) -> Self {
        self.builder.attempt("index_set", || Ok(self.write(self.slices(indices, dim)?, updates, false)))
    }

    /// As [`Value::index_set`], but adds every update.
    #[track_caller]
    pub fn index_add(self, indices: Self, updates: impl Operand<'b>, dim: usize) -> Self {
        self.builder.attempt("index_add", || Ok(self.write(self.slices(indices, dim)?, updates, true)))
    }

    /// As [`Value::index_set`], in the places that [`Value::take_along`] reads.
    #[track_caller]
    pub fn scatter_set(self, indices: Self, updates: impl Operand<'b>, dim: usize) -> Self {
        self.builder.attempt("scatter_set", || Ok(self.write(self.points(indices, dim)?, updates, false)))
    }

    /// As [`Value::scatter_set`], but adds every update.
    #[track_caller]
    pub fn scatter_add(self, indices: Self, updates: impl Operand<'b>, dim: usize) -> Self {
        self.builder.attempt("scatter_add", || Ok(self.write(self.points(indices, dim)?, updates, true)))
    }

    /// The `size` slices of dimension `dim` from the scalar `start`, which is clamped.
    #[track_caller]
    pub fn dynamic_slice_dim(self, dim: usize, start: Self, size: usize) -> Self {
        self.builder.attempt("dynamic_slice_dim", || {
            let (starts, mut sizes) = (self.starts(dim, start)?, self.dims());
            sizes[dim] = size;
            Ok(self.dynamic_slice(&starts, &sizes))
        })
    }

    /// This with `update` written from the scalar `start` of dimension `dim`, which is clamped.
    #[track_caller]
    pub fn dynamic_update_slice_dim(self, dim: usize, start: Self, update: Self) -> Self {
        let write = || Ok(self.dynamic_update_slice(update, &self.starts(dim, start)?));
        self.builder.attempt("dynamic_update_slice_dim", write)
    }

    fn starts(self, dim: usize, start: Self) -> Result<Vec<Self>> {
        self.checked_size(dim)?;
        let mut starts = vec![self.builder.int(start.ty(), 0); self.rank()];
        starts[dim] = start;
        Ok(starts)
    }

    fn counted_from_start(self, indices: Self, dim: usize) -> Result<Self> {
        let (size, shape) = (self.checked_size(dim)?, indices.array()?);
        ensure!(shape.ty().is_integer(), "the indices must be integers, but are {shape}");
        if shape.ty().is_unsigned() {
            return Ok(indices);
        }
        let fits = shape.ty().integer_range().is_some_and(|range| size as i128 <= range.1);
        let indices = if fits { indices } else { indices.convert(ElementType::S64) };
        Ok(indices.lt(0).select(indices + self.running_size(dim, indices.ty())?, indices))
    }

    fn slices(self, indices: Self, dim: usize) -> Result<Selection<'b>> {
        let (indices, own, rank) = (self.counted_from_start(indices, dim)?, self.dims(), indices.rank());
        let sizes = [&own[..dim], &indices.dims(), &own[dim + 1..]].concat();
        let dims = IndexingDims {
            window: (0..dim).chain(dim + rank..sizes.len()).collect(),
            collapsed: vec![dim],
            index_map: vec![dim],
            index_vector: rank,
            ..IndexingDims::default()
        };
        Ok(Selection { indices, dims, slice_sizes: [&own[..dim], &[1], &own[dim + 1..]].concat(), sizes })
    }

    fn points(self, indices: Self, dim: usize) -> Result<Selection<'b>> {
        let (indices, mut sizes) = (self.counted_from_start(indices, dim)?, self.dims());
        ensure!(indices.rank() == sizes.len(), "{} and {} differ in rank", self.shape(), indices.shape());
        let slice_sizes = sizes.iter().map(|&size| size.min(1)).collect();
        sizes[dim] = indices.checked_size(dim)?;
        let others: Vec<_> = (0..sizes.len()).filter(|&d| d != dim).collect();
        let dims = IndexingDims {
            window: Vec::new(),
            collapsed: vec![dim],
            index_map: vec![dim],
            operand_batching: others.clone(),
            indices_batching: others,
            index_vector: sizes.len(),
        };
        Ok(Selection { indices: indices.broadcast_to(&sizes), dims, slice_sizes, sizes })
    }

    fn read(self, Selection { indices, dims, slice_sizes, .. }: Selection<'b>, dim: usize) -> Result<Self> {
        ensure!(self.checked_size(dim)? > 0, "dimension {dim} of {} is empty", self.shape());
        Ok(self.builder.op(Op::Gather(Box::new(Gather::new(dims, slice_sizes))), &[self, indices]))
    }

    fn write(self, selection: Selection<'b>, updates: impl Operand<'b>, adds: bool) -> Self {
        let (b, ty) = (self.builder, self.ty());
        let combiner = match adds {
            true => b.combiner(BinaryOp::Add, ty),
            false => b.computation("replace", |b| [ty; 2].map(|ty| b.parameter(Shape::scalar(ty)))[1]),
        };
        let updates = updates.beside(self).broadcast_to(&selection.sizes);
        b.op(
            Op::Scatter(Box::new(Scatter::new(selection.dims, combiner))),
            &[self, selection.indices, updates],
        )
    }
}

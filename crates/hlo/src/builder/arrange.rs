//! Adding, removing, joining and splitting dimensions.

use super::{Builder, Value};
use phlox_shape::{Error, ensure};
use std::ops::{Bound, RangeBounds};

impl Value<'_> {
    /// Inserts a dimension of size 1, which becomes number `dim`.
    #[track_caller]
    pub fn unsqueeze(self, dim: usize) -> Self {
        self.builder.attempt("unsqueeze", || {
            let (shape, mut dims) = (self.array()?, self.dims());
            ensure!(dim <= dims.len(), "cannot insert dimension {dim} into {shape}");
            dims.insert(dim, 1);
            Ok(self.reshape(&dims))
        })
    }

    /// Removes dimension `dim`, which must have size 1.
    #[track_caller]
    pub fn squeeze(self, dim: usize) -> Self {
        self.builder.attempt("squeeze", || {
            ensure!(self.checked_size(dim)? == 1, "dimension {dim} of {} is not of size 1", self.shape());
            let mut dims = self.dims();
            dims.remove(dim);
            Ok(self.reshape(&dims))
        })
    }

    /// Merges a range of dimensions into one: `..` for all, or `1..` for all but a batch.
    #[track_caller]
    pub fn flatten(self, dims: impl RangeBounds<usize>) -> Self {
        self.builder.attempt("flatten", || {
            let (shape, mut sizes) = (self.array()?, self.dims());
            let range: (Bound<usize>, Bound<usize>) =
                (dims.start_bound().cloned(), dims.end_bound().cloned());
            let merged =
                sizes.get(range).map(|merged| merged.iter().fold(1, |n, &size| size.saturating_mul(n)));
            let merged = merged.ok_or_else(|| Error::invalid(format!("the range is outside {shape}")))?;
            sizes.splice(range, [merged]);
            Ok(self.reshape(&sizes))
        })
    }

    /// Exchanges two dimensions.
    #[track_caller]
    pub fn swap_dims(self, a: usize, b: usize) -> Self {
        self.builder.attempt("swap_dims", || {
            self.checked_size(a.max(b))?;
            let mut permutation: Vec<_> = (0..self.rank()).collect();
            permutation.swap(a, b);
            Ok(self.transpose(&permutation))
        })
    }

    /// Cuts dimension `dim` into `N` equal parts: `let [q, k, v] = x.split(1)`.
    #[track_caller]
    pub fn split<const N: usize>(self, dim: usize) -> [Self; N] {
        self.builder.places.note();
        std::array::from_fn(|i| {
            self.builder.attempt("split", || {
                let size = self.checked_size(dim)?;
                ensure!(size.is_multiple_of(N), "dimension {dim} of {} has no {N} equal parts", self.shape());
                ensure!(!self.array()?.is_dynamic_dim(dim), "dimension {dim} of {} is dynamic", self.shape());
                Ok(self.slice_dim(dim, size / N * i..size / N * (i + 1)))
            })
        })
    }
}

impl Builder<'_> {
    /// Joins arrays of one shape along a new dimension, which becomes number `dim`.
    #[track_caller]
    pub fn stack(&self, parts: &[Value], dim: usize) -> Value<'_> {
        self.attempt("stack", || {
            parts.iter().try_for_each(|&part| self.check_reach("an operand", part))?;
            Ok(self.concatenate(&parts.iter().map(|part| part.unsqueeze(dim)).collect::<Vec<_>>(), dim))
        })
    }
}

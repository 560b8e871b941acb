//! Arrays that are strided views of a dense one.

use phlox_hlo::{Computation, InstrId, Op};
use phlox_shape::ArrayShape;

/// Element `i` of the view is element `offset + sum(i[d] * strides[d])` of the dense array.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct View {
    pub dims: Vec<usize>,
    pub strides: Vec<i64>,
    pub offset: i64,
}

impl View {
    pub fn dense(shape: &ArrayShape) -> Self {
        Self {
            dims: shape.dims().to_vec(),
            strides: shape.strides().into_iter().map(|x| x as i64).collect(),
            offset: 0,
        }
    }

    /// The view after `op`, which gives `dims`, if that is one too.
    pub fn then(&self, op: &Op, dims: &[usize]) -> Option<Self> {
        let mut view = Self { dims: dims.to_vec(), strides: vec![0; dims.len()], offset: self.offset };
        match op {
            Op::Broadcast { dims } => {
                for (from, &to) in dims.iter().enumerate().filter(|&(from, _)| self.dims[from] > 1) {
                    view.strides[to] = self.strides[from];
                }
            }
            Op::Transpose { permutation } => {
                view.strides = permutation.iter().map(|&from| self.strides[from]).collect()
            }
            Op::Reverse { dims: flipped } => {
                view.strides.clone_from(&self.strides);
                for &dim in flipped {
                    view.offset += (dims[dim] as i64 - 1) * self.strides[dim];
                    view.strides[dim] *= -1;
                }
            }
            Op::Slice(slices) => {
                for (dim, slice) in slices.iter().enumerate() {
                    view.offset += slice.start as i64 * self.strides[dim];
                    view.strides[dim] =
                        if dims[dim] > 1 { slice.stride as i64 * self.strides[dim] } else { 0 };
                }
            }
            Op::Reshape => {
                let mut source = self.dims.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1);
                // What is left of the source dimensions that are being cut up, and its stride.
                let (mut left, mut step) = (1, 1);
                for (dim, &size) in dims.iter().enumerate().rev() {
                    while left % size != 0 {
                        let (&more, &stride) = source.next()?;
                        if left == 1 {
                            step = stride;
                        } else if stride != step * left as i64 {
                            return None;
                        }
                        left *= more;
                    }
                    view.strides[dim] = step;
                    (left, step) = (left / size, step * size as i64);
                }
            }
            _ => return None,
        }
        Some(view)
    }
}

/// The instruction below any reshapes, and those reshapes, the first first.
pub(crate) fn unshaped(computation: &Computation, mut id: InstrId) -> (InstrId, Vec<InstrId>) {
    let mut reshapes = Vec::new();
    while computation[id].op == Op::Reshape {
        reshapes.insert(0, id);
        id = computation[id].operands[0];
    }
    (id, reshapes)
}

//! NumPy's broadcasting.

use super::Value;
use crate::Op;
use phlox_shape::{Shape, ensure};
use smallvec::SmallVec;

/// The dimensions that `values` broadcast to, if they do.
fn common_dims(values: &[Value]) -> Option<Vec<usize>> {
    let mut common = vec![1; values.iter().map(|x| x.rank()).max()?];
    for x in values {
        for (size, own) in common.iter_mut().rev().zip(x.dims().into_iter().rev()) {
            match (*size, own) {
                (_, 1) => {}
                (1, _) => *size = own,
                _ if *size == own => {}
                _ => return None,
            }
        }
    }
    Some(common)
}

impl Value<'_> {
    /// Repeats this into an array of `sizes` as NumPy does: the last dimensions line up, and those of size 1
    /// stretch.
    #[track_caller]
    pub fn broadcast_to(self, sizes: &[usize]) -> Self {
        self.builder.attempt("broadcast_to", || {
            let shape = self.array()?;
            let fits =
                shape.dims().iter().rev().zip(sizes.iter().rev()).all(|(&own, &to)| own == 1 || own == to);
            ensure!(fits && shape.rank() <= sizes.len(), "{shape} does not broadcast to {sizes:?}");
            let dims: Vec<_> = (sizes.len() - shape.rank()..sizes.len()).collect();
            Ok(if shape.dims() == sizes { self } else { self.stretch(sizes, &dims) })
        })
    }

    /// HLO's `broadcast` stretches no dimension, so this first drops those that must.
    #[track_caller]
    pub(super) fn stretch(self, sizes: &[usize], dims: &[usize]) -> Self {
        let (mut x, mut dims) = (self, dims.to_vec());
        if let Some(shape) = self.array().ok().filter(|shape| shape.rank() == dims.len()) {
            let stretches = |d: usize| {
                shape.dims()[d] == 1
                    && !shape.is_dynamic_dim(d)
                    && sizes.get(dims[d]).is_some_and(|&to| to != 1)
            };
            let kept: (Vec<_>, Vec<_>) =
                (0..dims.len()).filter(|&d| !stretches(d)).map(|d| (shape.dims()[d], dims[d])).unzip();
            (x, dims) = (self.reshape(&kept.0), kept.1);
        }
        self.builder.op_with_shape(Op::Broadcast { dims }, &[x], Shape::array(self.ty(), sizes))
    }

    /// Applies `op` to operands of one size. If they do not broadcast, shape inference says so.
    #[track_caller]
    pub(super) fn elementwise(self, op: Op, operands: &[Self]) -> Self {
        let mut operands = SmallVec::<[_; 3]>::from_slice(operands);
        self.builder.places.note();
        if let Some(array) = operands.iter().copied().find(|x| x.rank() > 0) {
            match if self.builder.is_exact { None } else { common_dims(&operands) } {
                Some(dims) => operands.iter_mut().for_each(|x| *x = x.broadcast_to(&dims)),
                None => {
                    operands.iter_mut().filter(|x| x.rank() == 0).for_each(|x| *x = x.splat(&array.dims()))
                }
            }
        }
        self.builder.op(op, &operands)
    }
}

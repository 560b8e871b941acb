//! Buffers to and from the arrays of `ndarray`.

use crate::{Buffer, Device, HostRule};
use ndarray::{ArrayBase, Data, Dimension};
use phlox_shape::{ArrayShape, Error, Native, Result};

impl Device {
    /// Copies an array or a view with any strides, during the call. Needs the feature `ndarray`.
    pub fn put_ndarray<T: Native>(
        &self,
        array: &ArrayBase<impl Data<Elem = T>, impl Dimension>,
    ) -> Result<Buffer> {
        if let Some(values) = array.as_slice() {
            return self.put_slice(array.shape(), values);
        }
        // The stride of a dimension of size 1 may be anything.
        let in_bytes =
            |(&stride, &size): (&isize, &usize)| if size > 1 { stride * size_of::<T>() as isize } else { 0 };
        let strides: Vec<_> = array.strides().iter().zip(array.shape()).map(in_bytes).collect();
        let shape = ArrayShape::new(T::TYPE, array.shape());
        // SAFETY: these are the array's own address and strides, and it is borrowed until the copy has been made.
        unsafe { self.put_host(array.as_ptr().cast(), &shape, Some(&strides), HostRule::CopyNow, || ()) }
    }
}

impl Buffer {
    /// Waits for the value and copies it, if its elements are of type `T` and its rank is that of `D`. Needs the
    /// feature `ndarray`.
    pub fn to_ndarray<T: Native, D: Dimension>(&self) -> Result<ndarray::Array<T, D>> {
        let literal = self.to_literal()?;
        let shape = literal.as_array()?.shape();
        let rank = D::NDIM.unwrap_or(shape.rank());
        ndarray::ArrayD::from_shape_vec(shape.dims(), literal.to_vec()?)
            .and_then(|array| array.into_dimensionality())
            .map_err(|_| Error::invalid(format!("cannot read {shape} as an ndarray of rank {rank}")))
    }
}

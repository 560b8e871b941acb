//! Arrays and literals to and from those of `ndarray`.

use crate::{Array, ArrayShape, Error, Literal, Native, Result};
use ndarray::{ArrayBase, Data, Dimension};

impl Array {
    /// A copy of an array or a view with any strides. Needs the feature `ndarray`.
    pub fn from_ndarray<T: Native>(array: &ArrayBase<impl Data<Elem = T>, impl Dimension>) -> Result<Self> {
        let (shape, mut bytes) = (ArrayShape::new(T::TYPE, array.shape()), Vec::new());
        shape.validate()?;
        // A broadcast view can be far larger than its memory.
        bytes
            .try_reserve_exact(shape.bytes())
            .map_err(|_| Error::exhausted(format!("no memory for {shape}")))?;
        match array.as_slice() {
            Some(values) => bytes.extend_from_slice(bytemuck::cast_slice(values)),
            None => array.iter().for_each(|value| bytes.extend_from_slice(bytemuck::bytes_of(value))),
        }
        Self::from_bytes(T::TYPE, shape.dims(), bytes)
    }

    /// A copy, if the elements are of type `T` and the rank is that of `D`. Needs the feature `ndarray`.
    pub fn to_ndarray<T: Native, D: Dimension>(&self) -> Result<ndarray::Array<T, D>> {
        let (shape, values) = (self.shape(), self.to_vec()?);
        let rank = D::NDIM.unwrap_or(shape.rank());
        ndarray::ArrayD::from_shape_vec(shape.dims(), values)
            .and_then(|array| array.into_dimensionality())
            .map_err(|_| Error::invalid(format!("cannot read {shape} as an ndarray of rank {rank}")))
    }
}

impl Literal {
    /// As [`Array::from_ndarray`].
    pub fn from_ndarray<T: Native>(array: &ArrayBase<impl Data<Elem = T>, impl Dimension>) -> Result<Self> {
        Array::from_ndarray(array).map(Self::Array)
    }

    /// As [`Array::to_ndarray`].
    pub fn to_ndarray<T: Native, D: Dimension>(&self) -> Result<ndarray::Array<T, D>> {
        self.as_array()?.to_ndarray()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ndarray::{Array2, Axis, Ix1, Ix2, Slice, array};

    #[test]
    fn any_strides_go_in_and_come_back() {
        let (x, row) = (array![[1i16, 2, 3], [4, 5, 6]], array![7i16, 8]);
        let wide = row.broadcast((3, 2)).unwrap();
        let backwards = x.slice_axis(Axis(1), Slice::new(0, None, -2));
        let empty = x.slice_axis(Axis(0), (..0).into());
        for view in [x.view(), x.t(), backwards, empty, wide] {
            let literal = Literal::from_ndarray(&view).unwrap();
            assert_eq!(literal.to_vec::<i16>().unwrap(), view.iter().copied().collect::<Vec<_>>());
            let back: Array2<i16> = literal.to_ndarray().unwrap();
            assert_eq!(back, view);
        }
        let literal = Literal::from_ndarray(&x).unwrap();
        assert!(literal.to_ndarray::<i16, Ix1>().unwrap_err().message().contains("rank 1"));
        assert!(literal.to_ndarray::<f32, Ix2>().unwrap_err().message().contains("as f32"));
        assert!(Literal::from_ndarray(&row.broadcast((1 << 53, 2)).unwrap()).is_err());
    }
}

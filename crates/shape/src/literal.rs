//! Values held on the host.

use crate::{ArrayShape, ElementType, Error, Native, Result, Scalar, Shape, SharedBytes, ensure};

/// An array on the host. Its elements are in row-major order, and its shape is static with the default
/// layout. Clones share their bytes, and equality compares bits.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Array {
    shape: ArrayShape,
    bytes: SharedBytes,
}

impl Array {
    /// An array of little-endian elements in row-major order.
    pub fn from_bytes(ty: ElementType, dims: impl AsRef<[usize]>, mut bytes: Vec<u8>) -> Result<Self> {
        let shape = ArrayShape::new(ty, dims);
        shape.validate()?;
        ensure!(bytes.len() == shape.bytes(), "{shape} takes {} bytes, not {}", shape.bytes(), bytes.len());
        if ty == ElementType::Pred {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        } else if ty.bits() < 8 {
            bytes.iter_mut().for_each(|byte| *byte &= (1 << ty.bits()) - 1);
        }
        Ok(Self { shape, bytes: bytes.into() })
    }

    /// As [`Array::from_bytes`], but with no copy unless an element has bits set that its type lacks.
    #[doc(hidden)]
    pub fn from_shared(ty: ElementType, dims: impl AsRef<[usize]>, bytes: SharedBytes) -> Result<Self> {
        let shape = ArrayShape::new(ty, dims);
        shape.validate()?;
        ensure!(bytes.len() == shape.bytes(), "{shape} takes {} bytes, not {}", shape.bytes(), bytes.len());
        let bits = ty.bits();
        if bits < 8 && bytes.iter().any(|byte| byte >> bits != 0) {
            return Self::from_bytes(ty, shape.dims(), bytes.to_vec());
        }
        Ok(Self { shape, bytes })
    }

    /// The corner of size `dims` of an array of `shape` whose dimensions lie in `bytes` in the order
    /// `minor_to_major`. The caller has checked that all of these agree.
    pub(crate) fn from_ordered(
        shape: &ArrayShape,
        minor_to_major: &[usize],
        dims: &[usize],
        bytes: &[u8],
    ) -> Result<Self> {
        let (ty, rank) = (shape.ty(), shape.rank());
        if dims == shape.dims() && minor_to_major.iter().copied().eq((0..rank).rev()) {
            return Self::from_bytes(ty, dims, bytes.to_vec());
        }
        let (mut strides, mut stride) = (vec![0; rank], ty.bytes());
        for &d in minor_to_major {
            strides[d] = stride;
            stride *= shape.dims()[d];
        }
        let count: usize = dims.iter().product();
        let (mut ordered, mut index, mut at) = (Vec::with_capacity(count * ty.bytes()), vec![0; rank], 0);
        for _ in 0..count {
            ordered.extend_from_slice(&bytes[at..at + ty.bytes()]);
            for d in (0..rank).rev() {
                (index[d], at) = (index[d] + 1, at + strides[d]);
                if index[d] < dims[d] {
                    break;
                }
                (index[d], at) = (0, at - dims[d] * strides[d]);
            }
        }
        Self::from_bytes(ty, dims, ordered)
    }

    /// An array of `values` in row-major order.
    pub fn from_slice<T: Native>(dims: impl AsRef<[usize]>, values: &[T]) -> Result<Self> {
        let shape = ArrayShape::new(T::TYPE, dims);
        ensure!(
            values.len() == shape.elements(),
            "{shape} has {} elements, not {}",
            shape.elements(),
            values.len()
        );
        Self::from_bytes(T::TYPE, shape.dims(), bytemuck::cast_slice(values).to_vec())
    }

    /// An array whose element number `i` has the bit pattern `bits(i)`. Fails if memory is short.
    pub fn from_fn(
        ty: ElementType,
        dims: impl AsRef<[usize]>,
        mut bits: impl FnMut(usize) -> u128,
    ) -> Result<Self> {
        let shape = ArrayShape::new(ty, dims);
        shape.validate()?;
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(shape.bytes())
            .map_err(|_| Error::exhausted(format!("no memory for {shape}")))?;
        for i in 0..shape.elements() {
            bytes.extend_from_slice(&bits(i).to_le_bytes()[..ty.bytes()]);
        }
        Self::from_bytes(ty, shape.dims(), bytes)
    }

    /// An array of rank 0.
    pub fn scalar<T: Native>(value: T) -> Self {
        Self { shape: ArrayShape::scalar(T::TYPE), bytes: bytemuck::bytes_of(&value).to_vec().into() }
    }

    /// An array of rank 0 that holds `value` converted to `ty`.
    pub fn from_scalar(ty: ElementType, value: Scalar) -> Self {
        let bytes = value.to_bits(ty).to_le_bytes()[..ty.bytes()].to_vec();
        Self { shape: ArrayShape::scalar(ty), bytes: bytes.into() }
    }

    /// The shape.
    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements' bytes, shared with this array.
    #[doc(hidden)]
    pub fn shared_bytes(&self) -> SharedBytes {
        self.bytes.clone()
    }

    /// The elements, if they are of type `T`.
    pub fn to_vec<T: Native>(&self) -> Result<Vec<T>> {
        ensure!(self.shape.ty() == T::TYPE, "cannot read {} as {}", self.shape, T::TYPE);
        Ok(self.bytes.chunks_exact(T::TYPE.bytes()).map(T::read).collect())
    }

    /// The bit pattern of element number `i`.
    ///
    /// # Panics
    /// If `i` is out of range.
    pub fn bits(&self, i: usize) -> u128 {
        let (mut bits, width) = ([0; 16], self.shape.ty().bytes());
        bits[..width].copy_from_slice(&self.bytes[i * width..][..width]);
        u128::from_le_bytes(bits)
    }

    /// The value of element number `i`.
    ///
    /// # Panics
    /// If `i` is out of range.
    pub fn get(&self, i: usize) -> Scalar {
        Scalar::from_bits(self.shape.ty(), self.bits(i))
    }

    /// The same elements with other dimensions.
    pub fn reshape(&self, dims: impl AsRef<[usize]>) -> Result<Self> {
        let shape = ArrayShape::new(self.shape.ty(), dims);
        shape.validate()?;
        ensure!(shape.elements() == self.shape.elements(), "cannot reshape {} to {shape}", self.shape);
        Ok(Self { shape, bytes: self.bytes.clone() })
    }
}

/// Prints [`Array::summary`].
impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.summary())
    }
}

/// An array of rank 1.
impl<T: Native> From<Vec<T>> for Array {
    fn from(values: Vec<T>) -> Self {
        let bytes = bytemuck::cast_slice::<T, u8>(&values).to_vec().into();
        Self { shape: ArrayShape::new(T::TYPE, [values.len()]), bytes }
    }
}

/// A value on the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    /// An array.
    Array(Array),
    /// A tuple of values.
    Tuple(Vec<Literal>),
    /// A token.
    Token,
}

impl Literal {
    /// An array of `values` in row-major order.
    pub fn from_slice<T: Native>(dims: impl AsRef<[usize]>, values: &[T]) -> Result<Self> {
        Array::from_slice(dims, values).map(Self::Array)
    }

    /// An array of rank 0.
    pub fn scalar<T: Native>(value: T) -> Self {
        Self::Array(Array::scalar(value))
    }

    /// Builds a value with the tuple structure of `shape`, taking one of `leaves` for each array or token.
    pub fn from_leaves(shape: &Shape, leaves: &mut dyn Iterator<Item = Literal>) -> Result<Self> {
        match shape {
            Shape::Tuple(shapes) => shapes
                .iter()
                .map(|shape| Self::from_leaves(shape, leaves))
                .collect::<Result<_>>()
                .map(Self::Tuple),
            _ => leaves.next().ok_or_else(|| Error::invalid(format!("no value is left for {shape}"))),
        }
    }

    /// The shape.
    pub fn shape(&self) -> Shape {
        match self {
            Self::Array(array) => array.shape.clone().into(),
            Self::Tuple(elements) => Shape::tuple(elements.iter().map(Self::shape)),
            Self::Token => Shape::Token,
        }
    }

    /// The array, or an error for a tuple or token.
    pub fn as_array(&self) -> Result<&Array> {
        match self {
            Self::Array(array) => Ok(array),
            _ => Err(Error::invalid(format!("expected an array, found {}", self.shape()))),
        }
    }

    /// The elements of an array of `T`.
    pub fn to_vec<T: Native>(&self) -> Result<Vec<T>> {
        self.as_array()?.to_vec()
    }

    /// The arrays and tokens within, depth first.
    pub fn leaves(&self) -> Vec<&Literal> {
        match self {
            Self::Tuple(elements) => elements.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }
}

/// An array of rank 1.
impl<T: Native> From<Vec<T>> for Literal {
    fn from(values: Vec<T>) -> Self {
        Self::Array(values.into())
    }
}

impl From<Array> for Literal {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

//! Moves arrays between row-major order and any of XLA's layouts, tiled and packed ones included.
//!
//! ```
//! use phlox_memory::layout;
//! use phlox_shape::{Array, Layout};
//!
//! let array = Array::from_slice([2, 3], &[1u8, 2, 3, 4, 5, 6])?;
//! let mut tiled = Layout::row_major(2);
//! tiled.tiles = vec![vec![2, 2]];
//! let shape = array.shape().clone().with_layout(tiled);
//!
//! let bytes = layout::encode(&array, &shape)?;
//! assert_eq!(bytes, [1, 2, 4, 5, 3, 0, 6, 0]);
//! assert_eq!(layout::decode(&bytes, &shape)?, array);
//! # Ok::<(), phlox_shape::Error>(())
//! ```

#[doc(hidden)]
pub use crate::strided::copy_strided;

use phlox_shape::{Array, ArrayShape, Error, Layout, MAX_ARRAY_BYTES, Result, ensure};

/// The shape with only the order of its layout: no tiles, packing or memory space. The CPU holds arrays so.
pub fn dense(shape: &ArrayShape) -> ArrayShape {
    shape.clone().with_layout(Layout::new(shape.layout().minor_to_major))
}

/// The shape in the layout that takes the least memory on the CPU and is the fastest there: row-major.
pub fn compact(shape: &ArrayShape) -> ArrayShape {
    shape.clone().with_layout(Layout::row_major(shape.rank()))
}

/// The stride in bytes of each dimension of a valid shape when it is [`dense`].
pub fn strides(shape: &ArrayShape) -> Vec<isize> {
    let (mut strides, mut stride) = (vec![0; shape.rank()], shape.ty().bytes());
    for d in shape.layout().minor_to_major {
        strides[d] = stride as isize;
        stride *= shape.dims()[d];
    }
    strides
}

/// Finds elements in a tiled or packed array.
struct Tiling {
    layout: Layout,
    bits: usize,
    /// Each dimension's index and size, from the most major.
    axes: Vec<(usize, usize)>,
    within: Vec<(usize, usize)>,
}

impl Tiling {
    fn new(shape: &ArrayShape) -> Result<Self> {
        shape.validate()?;
        let (layout, ty) = (shape.layout(), shape.ty());
        let bits = if layout.element_bits == 0 { 8 * ty.bytes() } else { layout.element_bits as usize };
        let packs = [1, 2, 4].contains(&bits) && bits >= ty.bits() as usize;
        if !packs && bits != 8 * ty.bytes() {
            return Err(Error::unimplemented(format!(
                "{shape:#} cannot be stored in elements of {bits} bits"
            )));
        }
        ensure!(
            layout.tiles.iter().all(|tile| tile.last() != Some(&Layout::COMBINE)),
            "a tile of {shape:#} ends with `*`"
        );
        Ok(Self { layout, bits, axes: Vec::new(), within: Vec::new() })
    }

    fn is_dense(&self) -> bool {
        self.layout.tiles.is_empty() && self.bits >= 8
    }

    /// The place of the element at `index`, and the number of places, which saturates.
    fn locate(&mut self, index: &[usize], dims: &[usize]) -> (usize, usize) {
        let join = |(i, n): (usize, usize), (j, m): (usize, usize)| {
            (i.wrapping_mul(m).wrapping_add(j), n.saturating_mul(m))
        };
        let Self { layout, axes, within, .. } = self;
        axes.clear();
        axes.extend(layout.minor_to_major.iter().rev().map(|&d| (index[d], dims[d])));
        for tile in &layout.tiles {
            while axes.len() < tile.len() {
                axes.insert(0, (0, 1));
            }
            let (first, mut joined) = (axes.len() - tile.len(), (0, 1));
            for (k, &size) in tile.iter().enumerate() {
                joined = join(joined, axes[first + k]);
                if size != Layout::COMBINE {
                    let ((i, n), size) = (std::mem::replace(&mut joined, (0, 1)), size as usize);
                    axes[first + within.len()] = (i / size, n.div_ceil(size));
                    within.push((i % size, size));
                }
            }
            axes.truncate(first + within.len());
            axes.append(within);
        }
        axes.iter().copied().fold((0, 1), join)
    }

    /// Calls `visit` with each element's row-major number and the place of its first bit.
    fn each(&mut self, shape: &ArrayShape, mut visit: impl FnMut(usize, usize)) {
        let (mut index, dims) = (vec![0; shape.rank()], shape.dims());
        for number in 0..shape.elements() {
            visit(number, self.locate(&index, dims).0 * self.bits);
            for d in (0..dims.len()).rev() {
                index[d] = (index[d] + 1) % dims[d];
                if index[d] > 0 {
                    break;
                }
            }
        }
    }
}

/// The bytes that a shape takes in its layout, with the padding of its tiles.
pub fn bytes(shape: &ArrayShape) -> Result<usize> {
    let mut tiling = Tiling::new(shape)?;
    let bytes = tiling.locate(&vec![0; shape.rank()], shape.dims()).1.saturating_mul(tiling.bits).div_ceil(8);
    ensure!(bytes <= MAX_ARRAY_BYTES, "the size of {shape:#} overflows the limit of 2^56 bytes");
    Ok(bytes)
}

fn reserve(bytes: usize, shape: &ArrayShape) -> Result<Vec<u8>> {
    let mut room = Vec::new();
    room.try_reserve_exact(bytes)
        .map_err(|_| Error::exhausted(format!("the host has no memory for {shape:#}")))?;
    Ok(room)
}

fn zeroed(bytes: usize, shape: &ArrayShape) -> Result<Vec<u8>> {
    let mut zeros = reserve(bytes, shape)?;
    zeros.resize(bytes, 0);
    Ok(zeros)
}

/// An array's bytes in the layout of `shape`. Padding is zero, and packed elements start at the low bits.
pub fn encode(array: &Array, shape: &ArrayShape) -> Result<Vec<u8>> {
    let (own, source, width) = (array.shape(), array.bytes(), shape.ty().bytes());
    ensure!((own.ty(), own.dims()) == (shape.ty(), shape.dims()), "cannot lay {own} out as {shape:#}");
    let (mut tiling, mut target) = (Tiling::new(shape)?, zeroed(bytes(shape)?, shape)?);
    if tiling.is_dense() {
        // SAFETY: both arrays are dense, and of this type and size.
        unsafe {
            copy_strided(
                own.dims(),
                width,
                (source.as_ptr(), &strides(own)),
                (target.as_mut_ptr(), &strides(shape)),
            )
        };
    } else if tiling.bits < 8 {
        tiling.each(shape, |number, bit| target[bit / 8] |= source[number] << (bit % 8));
    } else {
        tiling.each(shape, |number, bit| {
            target[bit / 8..][..width].copy_from_slice(&source[number * width..][..width])
        });
    }
    Ok(target)
}

/// The array whose bytes are in the layout of `shape`.
pub fn decode(source: &[u8], shape: &ArrayShape) -> Result<Array> {
    let (needed, width) = (bytes(shape)?, shape.ty().bytes());
    ensure!(source.len() == needed, "{shape:#} takes {needed} bytes, not {}", source.len());
    if shape.is_row_major() {
        let mut target = reserve(needed, shape)?;
        target.extend_from_slice(source);
        return Array::from_bytes(shape.ty(), shape.dims(), target);
    }
    let (mut tiling, mut target) = (Tiling::new(shape)?, zeroed(shape.bytes(), shape)?);
    if tiling.is_dense() {
        let (from, to) = (strides(shape), strides(&compact(shape)));
        // SAFETY: both arrays are dense, and of this type and size.
        unsafe { copy_strided(shape.dims(), width, (source.as_ptr(), &from), (target.as_mut_ptr(), &to)) };
    } else if tiling.bits < 8 {
        let mask = (1 << tiling.bits) - 1;
        tiling.each(shape, |number, bit| target[number] = source[bit / 8] >> (bit % 8) & mask);
    } else {
        tiling.each(shape, |number, bit| {
            target[number * width..][..width].copy_from_slice(&source[bit / 8..][..width])
        });
    }
    Array::from_bytes(shape.ty(), shape.dims(), target)
}

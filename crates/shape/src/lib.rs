//! Element types, shapes, layouts, literals and shardings, and the error type of every Phlox crate.
//!
//! ```
//! use phlox_shape::Literal;
//!
//! let matrix = Literal::from_slice([2, 2], &[1f32, 2.0, 3.0, 4.0])?;
//! assert_eq!(matrix.shape().to_string(), "f32[2,2]");
//! assert_eq!(matrix.to_vec::<f32>()?[2], 3.0);
//! # Ok::<(), phlox_shape::Error>(())
//! ```
#![forbid(unsafe_code)]

mod assignment;
mod bytes;
mod devices;
mod digamma;
mod display;
mod element;
mod error;
mod float;
mod layout;
mod literal;
mod mesh;
// Its tests run without the feature, which would rebuild every crate above this one.
#[cfg(any(test, feature = "ndarray"))]
mod ndarray;
mod npy;
mod parse;
mod protobuf;
mod scalar;
mod shape;
mod sharding;
mod tiles;

pub use assignment::DeviceAssignment;
#[doc(hidden)]
pub use bytes::SharedBytes;
pub use devices::{DeviceGroups, DeviceList};
#[doc(hidden)]
pub use digamma::digamma;
pub use element::ElementType;
pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use float::{FloatFormat, Specials};
pub use half::{bf16, f16};
pub use layout::Layout;
pub use literal::{Array, Literal};
#[doc(hidden)]
pub use mesh::{MeshAxis, MeshSharding};
pub use num_complex::Complex;
pub use scalar::{Native, Scalar};
pub use shape::{ArrayShape, MAX_ARRAY_BYTES, MAX_RANK, MAX_TUPLE_DEPTH, Shape};
pub use sharding::{Sharding, Subgroup, Tiling};

//! Custom calls: functions that a compiled program calls by name.
//!
//! A [`Registry`] maps names to [`Target`]s. When a program is loaded, the target makes a [`Handler`] for each
//! [`Site`] that names it, and each execution gives that handler a [`Call`].
//!
//! ```
//! use phlox_calls::{Context, Registry, Site};
//! use phlox_shape::Array;
//!
//! let registry = Registry::new();
//! registry.register_fn("negate", |call| {
//!     let (x, y) = (call.operand::<f32>(0)?, call.result::<f32>(0)?);
//!     y.iter_mut().zip(x).for_each(|(y, x)| *y = -x);
//!     Ok(())
//! });
//!
//! // A client does the rest for each `custom-call` of a program.
//! let x = Array::from_slice([2], &[1f32, -2.0])?;
//! let site = Site::new("negate", vec![x.shape().clone().into()], x.shape().clone().into());
//! let results = registry.evaluate(&site, &[x], &[], Context::default())?;
//! assert_eq!(results[0].to_vec::<f32>()?, [-1.0, 2.0]);
//! # Ok::<(), phlox_shape::Error>(())
//! ```
//!
//! Functions in other languages come in through [`ffi`].
//!
//! # Built-in targets
//!
//! Every registry has these, unless their names are bound to something else. They give the same bits on any
//! number of threads.
//!
//! | Names | What JAX calls them for |
//! |---|---|
//! | `lapack_?potrf_ffi`, `lapack_?trsm_ffi` | `cholesky`, `triangular_solve` |
//! | `lapack_?getrf_ffi` | `lu`, `solve`, `inv`, `det` |
//! | `lapack_?geqrf_ffi`, `lapack_?orgqr_ffi`, `lapack_?ungqr_ffi` | `qr`, `householder_product` |
//! | `lapack_?syevd_ffi`, `lapack_?heevd_ffi` | `eigh` |
//! | `lapack_?gesdd_ffi`, `lapack_?gesvd_ffi` | `svd` |
//! | `lapack_?geqp3_ffi`, `lapack_?ormqr_ffi`, `lapack_?unmqr_ffi` | `qr` with pivoting, `ormqr` |
//! | `lapack_?geev_ffi`, `lapack_?gees_ffi` | `eig`, `schur` |
//! | `lapack_?gehrd_ffi`, `lapack_?sytrd_ffi`, `lapack_?hetrd_ffi` | `hessenberg`, `tridiagonal` |
//! | `lapack_?gtsv_ffi`, `tridiagonal_solve_perturbed_ffi` | `tridiagonal_solve` |
//! | `Qr`, `ProductOfElementaryHouseholderReflectors`, `Eigh` | `qr` and `eigh`, in exports for other platforms |
//! | `cpu_lgamma_ffi`, `cpu_digamma_ffi` | `lgamma`, `digamma` |
//!
//! `?` is `s`, `d`, `c` or `z`. Eigenvectors, Schur vectors and singular vectors may differ from LAPACK's in sign or phase.

mod attributes;
mod builtin;
mod call;
pub mod ffi;
mod registry;
mod site;

pub use attributes::{Attribute, Attributes};
pub use call::{Call, Context, Parallel};
pub use registry::{Handler, Registry, Target};
pub use site::Site;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock here guards a value that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

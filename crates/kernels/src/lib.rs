//! Precompiled kernels that Phlox programs call: contractions, convolutions, sorts, scans, transforms
//! and dense linear algebra. This crate is internal to Phlox, and its interface may change in any release.
//!
//! A [`Call`] is plain data that describes one operation. A [`Prepared`] is one made ready for a machine,
//! and runs it without allocating. Results are the same bits on any number of threads.
//!
//! ```
//! use phlox_kernels::{Call, Env, Machine, Prepared, Scan, ScanOp, Scratch, Serial};
//! use phlox_shape::ElementType;
//!
//! let scan = Scan { ty: ElementType::F32, op: ScanOp::Add, outer: 1, len: 3, inner: 1, reverse: false };
//! let prepared = Prepared::new(&Call::Scan(scan), Machine::detect())?;
//! let (serial, shared) = (Serial::new(prepared.thread_scratch()), Scratch::new(prepared.shared_scratch()));
//! let (mut input, mut output) = ([1f32, 2.0, 3.0], [0f32; 3]);
//! let buffers = [input.as_mut_ptr().cast(), output.as_mut_ptr().cast()];
//! // SAFETY: both buffers hold the three elements, and the scratch is what the call asks for.
//! unsafe { prepared.run(&buffers, &Env::new(&serial, shared.as_ptr())) };
//! assert_eq!(output, [1.0, 3.0, 6.0]);
//! # Ok::<(), phlox_shape::Error>(())
//! ```

mod angles;
mod call;
mod contract;
mod env;
mod fft;
mod float_mode;
mod isa;
mod linalg;
mod machine;
mod number;
mod os;
mod pool;
mod prepared;
mod rates;
mod scan;
mod sort;
mod sum;
mod tasks;
mod transpose;

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86/mod.rs")]
mod arch;

pub use angles::{Angle, sines};
pub use call::*;
pub use contract::peak::peak_rate;
pub use env::{Comparator, Env, Keeper, Packing, Parallel, Scratch, Serial};
pub use float_mode::FloatMode;
pub use isa::{Isa, has_fma, trip_by_trip, vectorised};
pub use machine::Machine;
pub use prepared::Prepared;
pub use rates::Rates;
pub use sum::{SumFn, sum_of};
pub use tasks::pieces;

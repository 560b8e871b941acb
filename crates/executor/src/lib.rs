//! Loads compiled programs and runs them on a pool of threads. It needs no LLVM.
//!
//! A [`Program`](program::Program) is plain data. [`Loaded`] maps its code and prepares its library calls,
//! and runs it on memory that the caller supplies. Most programs want `phlox-client`, which does that safely.
//!
//! ```
//! use phlox_executor::program::{Block, Buffer, Location, Program, Step, Work};
//! use phlox_executor::{Launch, Loaded, Pool};
//!
//! // A program whose one step copies its argument to its result.
//! let buffers = [Location::Parameter(0), Location::Result(0)].map(|location| Buffer { bytes: 4, location });
//! let step = Step { work: Work::Copy { from: 0, to: 1 }, origin: None, cost_ns: 1, flops: 0, bytes: 8 };
//! let entry = Block { steps: vec![step], successors: vec![vec![]] };
//! let loaded = Loaded::new(&Program { buffers: buffers.to_vec(), entry, ..Program::default() })?;
//!
//! let (pool, argument, mut result) = (Pool::new(2)?, *b"flox", [0; 4]);
//! let (arguments, results) = ([argument.as_ptr()], [result.as_mut_ptr()]);
//! // SAFETY: both arrays have the size that the program states, and it needs no arena.
//! unsafe { loaded.run(&Launch::new(&pool, &arguments, &results, std::ptr::null_mut()))? };
//! assert_eq!(result, argument);
//! # Ok::<(), phlox_shape::Error>(())
//! ```

pub mod exchange;
mod launch;
mod loaded;
mod loader;
mod pool;
pub mod program;
mod run;
mod schedule;
mod scratch;

pub use launch::{HostCall, Launch, Timing};
pub use loaded::Loaded;
pub use pool::Pool;

//! Loads compiled programs and runs them on a pool of threads. It needs no LLVM.
//!
//! A [`Program`] comes from `phlox-compiler`, whose documentation has an example. [`Loaded`] maps its code and prepares
//! its library calls, and runs it on memory that the caller supplies. Most programs want `phlox-client`, which does that
//! safely, and also runs custom calls, feeds and collectives.

mod contest;
#[doc(hidden)]
pub mod exchange;
mod graph;
mod launch;
mod loaded;
mod loader;
mod nest;
#[cfg_attr(target_vendor = "apple", path = "os/apple.rs")]
#[cfg_attr(not(target_vendor = "apple"), path = "os/linux.rs")]
mod os;
mod pace;
mod pool;
#[doc(hidden)]
pub mod program;
#[doc(hidden)]
pub mod rehearsal;
mod run;
mod schedule;
mod scratch;

#[doc(hidden)]
pub use launch::HostCall;
pub use launch::{Launch, Timing};
pub use loaded::Loaded;
pub use pool::Pool;
#[doc(inline)]
pub use program::Program;

//! A device's memory: an allocator with a limit and statistics, conversion between layouts, and the queues
//! of infeed and outfeed.
//!
//! ```
//! use phlox_memory::{Limit, Memory, MemoryOptions, Purpose};
//! use phlox_shape::{ArrayShape, ElementType, ErrorKind};
//!
//! let mut options = MemoryOptions::default();
//! options.limit = Some(Limit::Bytes(6 << 20));
//! let memory = Memory::new(&options)?;
//!
//! let matrix = ArrayShape::new(ElementType::F32, [1024, 1024]);
//! let first = memory.allocate(Purpose::Array(&matrix))?;
//! let error = memory.allocate(Purpose::Array(&matrix)).unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
//! assert!(error.message().ends_with("the largest buffers are f32[1024,1024] (4.0 MiB)"));
//!
//! drop(first);
//! assert_eq!(memory.allocate(Purpose::Array(&matrix))?.len(), 4 << 20);
//! # Ok::<(), phlox_shape::Error>(())
//! ```

mod feed;
pub mod layout;
mod memory;
mod options;
#[cfg_attr(target_vendor = "apple", path = "os/apple.rs")]
#[cfg_attr(not(target_vendor = "apple"), path = "os/linux/mod.rs")]
mod os;
mod pool;
mod spare;
mod strided;
mod system;

pub use feed::{Feed, FeedQueue};
pub use memory::{Block, Memory, MemoryStats, Purpose};
pub use options::{Allocator, Limit, MemoryOptions, Strategy};
#[doc(hidden)]
pub use spare::Spare;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Every block starts at a multiple of this.
pub const ALIGNMENT: usize = 64;

/// No code panics while it holds one of this crate's locks.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! What the hand-offs are built of. Their tests compile them again with a model checker's in place of these.

pub use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};
pub use std::sync::{Condvar, Mutex, MutexGuard};

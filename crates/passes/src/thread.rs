//! Threads to compile on. The partitioner, the emitter and LLVM recurse, and a caller's stack may be small.

use phlox_shape::{Error, Result};
use std::thread::{Builder, Scope, ScopedJoinHandle};

const STACK_BYTES: usize = 64 << 20;

/// Starts `work` on a thread with a large stack.
pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    let thread = Builder::new().name("phlox-compile".into()).stack_size(STACK_BYTES);
    thread
        .spawn_scoped(scope, work)
        .map_err(|error| Error::exhausted(format!("cannot start a thread to compile on: {error}")))
}

/// Waits for a thread. A panic becomes an error.
pub fn join<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::internal(format!("the compiler panicked: {}", message.unwrap_or("no message"))))
    })
}

/// Does both.
pub fn run<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| join(spawn(scope, work)?))
}

//! A child of `fork` has none of its parent's threads, so it is refused any work that would wait for them.

use phlox_client::shape::{Error, ErrorKind, Result};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static FORKED: AtomicBool = AtomicBool::new(false);

/// Called before the first thread starts. A child that is forked earlier works as any process does.
pub fn watch() {
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler only stores a flag.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

#[inline]
pub fn check() -> Result<()> {
    if FORKED.load(Relaxed) { Err(refusal()) } else { Ok(()) }
}

#[cold]
fn refusal() -> Error {
    let message = "Phlox cannot work in a process that was forked after it started. \
        Fork earlier, or use the start method `spawn` or `forkserver`";
    Error::new(ErrorKind::FailedPrecondition, message)
}

//! What is particular to macOS, which has neither limits on a process's memory nor huge pages.

use libc::c_void;

pub(crate) fn memory_limit() -> Option<usize> {
    None
}

pub(crate) fn prefer_huge_pages(_: *mut c_void, _: usize) {}

/// Gives pages back to the system. They are zero when they are next read.
///
/// # Safety
/// They are anonymous and private, and nothing uses them.
pub(crate) unsafe fn discard(start: *mut c_void, bytes: usize) {
    // `madvise` would leave them counted against the process until memory is short.
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the caller's promise.
    unsafe { libc::mmap(start, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
}

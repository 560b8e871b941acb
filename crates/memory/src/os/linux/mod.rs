//! What is particular to Linux.

mod cgroup;

use libc::c_void;

/// The limit on this process's memory, if it has one.
pub(crate) fn memory_limit() -> Option<usize> {
    cgroup::memory_limit("/".as_ref())
}

pub(crate) fn prefer_huge_pages(start: *mut c_void, bytes: usize) {
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(start, bytes, libc::MADV_HUGEPAGE) };
}

/// Gives pages back to the system. They are zero when they are next read.
///
/// # Safety
/// They are anonymous and private, and nothing uses them.
pub(crate) unsafe fn discard(start: *mut c_void, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(start, bytes, libc::MADV_DONTNEED) };
}

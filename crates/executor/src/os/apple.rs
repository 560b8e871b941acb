//! What is particular to macOS.

use libc::c_void;

unsafe extern "C" {
    fn sys_icache_invalidate(start: *mut c_void, bytes: usize);
}

/// There are no affinity masks.
pub(crate) fn allowed_cpus() -> Option<usize> {
    std::thread::available_parallelism().ok().map(usize::from)
}

/// New memory for [`write_code`]. A failure leaves its cause in `errno`.
pub(crate) fn map_for_code(bytes: usize) -> Option<*mut c_void> {
    // Each thread sees such memory as either writable or executable.
    let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_JIT;
    // SAFETY: a new anonymous mapping touches no existing memory.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
    (start != libc::MAP_FAILED).then_some(start)
}

/// Fills the memory and makes it executable, for every thread.
///
/// # Safety
/// It is new from [`map_for_code`], and of the code's size.
pub(crate) unsafe fn write_code(start: *mut c_void, code: &[u8]) -> bool {
    // SAFETY: the caller's promise. This thread runs no generated code while it may write.
    unsafe {
        libc::pthread_jit_write_protect_np(0);
        start.cast::<u8>().copy_from_nonoverlapping(code.as_ptr(), code.len());
        libc::pthread_jit_write_protect_np(1);
        sys_icache_invalidate(start, code.len());
    }
    true
}

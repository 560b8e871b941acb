//! What is particular to Linux.

use libc::c_void;

/// The CPUs in this thread's affinity mask. Unlike a quota, they bound how many threads can run at one moment.
pub(crate) fn allowed_cpus() -> Option<usize> {
    let mut mask = [0u64; crate::pool::MOST_THREADS / 64];
    // SAFETY: the mask has the size that is given.
    let status = unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    Some(mask.iter().map(|word| word.count_ones() as usize).sum()).filter(|&count| status == 0 && count > 0)
}

/// New memory for [`write_code`]. A failure leaves its cause in `errno`, here and there.
pub(crate) fn map_for_code(bytes: usize) -> Option<*mut c_void> {
    let (writable, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping touches no existing memory.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, writable, private, -1, 0) };
    (start != libc::MAP_FAILED).then_some(start)
}

/// Fills the memory and makes it executable, for every thread.
///
/// # Safety
/// It is new from [`map_for_code`], and of the code's size.
pub(crate) unsafe fn write_code(start: *mut c_void, code: &[u8]) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        start.cast::<u8>().copy_from_nonoverlapping(code.as_ptr(), code.len());
        #[cfg(target_arch = "aarch64")]
        forget_old_code(start, code.len());
        libc::mprotect(start, code.len(), libc::PROT_READ | libc::PROT_EXEC) == 0
    }
}

/// Instruction caches do not follow stores here, and a core may have fetched what was once at these addresses.
///
/// # Safety
/// The memory is mapped.
#[cfg(target_arch = "aarch64")]
unsafe fn forget_old_code(start: *mut c_void, bytes: usize) {
    unsafe extern "C" {
        fn __clear_cache(start: *mut c_void, end: *mut c_void);
    }
    // SAFETY: the caller's promise, and the barriers take no memory.
    unsafe {
        __clear_cache(start, start.byte_add(bytes));
        // Empties the pipelines of the other threads. Kernels before 4.16 have no way to, and refuse.
        libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0);
        libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0);
    }
}

//! What the operating system and the global allocator supply.

use crate::{ALIGNMENT, Allocator, os};
use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::LazyLock;

/// The size of a huge page, and the unit in which memory is mapped and returned.
pub(crate) const GRANULE: usize = 2 << 20;

/// The machine's memory, or the control group's limit if that is less.
pub(crate) fn total_bytes() -> usize {
    static TOTAL: LazyLock<usize> = LazyLock::new(|| {
        // SAFETY: `sysconf` only reads its argument.
        let [pages, size] =
            [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
        let physical = usize::try_from(pages.saturating_mul(size)).unwrap_or(usize::MAX);
        os::memory_limit().map_or(physical, |limit| limit.min(physical))
    });
    *TOTAL
}

/// Anonymous memory that starts at a multiple of [`GRANULE`], so that huge pages can back all of it.
pub(crate) struct Mapping {
    address: usize,
    bytes: usize,
}

impl Mapping {
    pub fn new(bytes: usize, populate: bool) -> Option<Self> {
        let (bytes, access) = (bytes.checked_add(GRANULE)?, libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches no existing memory.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
        let mapping =
            (address != libc::MAP_FAILED).then(|| Self { address: address.expose_provenance(), bytes })?;
        os::prefer_huge_pages(address, bytes);
        // SAFETY: the writes are within the mapping, which nothing else uses.
        unsafe {
            for page in
                (mapping.start()..mapping.start() + bytes - GRANULE).step_by(4096).take_while(|_| populate)
            {
                std::ptr::with_exposed_provenance_mut::<u8>(page).write_volatile(0);
            }
        }
        Some(mapping)
    }

    pub fn start(&self) -> usize {
        self.address.next_multiple_of(GRANULE)
    }

    /// Gives a granule's pages back to the system.
    ///
    /// # Safety
    /// The granule is within the mapping, and nothing uses it.
    pub unsafe fn discard(&self, granule: usize) {
        let address = std::ptr::with_exposed_provenance_mut(self.start() + granule * GRANULE);
        // SAFETY: the caller's promise.
        unsafe { os::discard(address, GRANULE) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this owns the mapping, and the pool drops it only when none of it is in use.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.address), self.bytes) };
    }
}

/// The global allocator, zeroed. It aligns by hand, because `memalign` is several times slower than `malloc`.
pub(crate) struct Global;

fn padded(bytes: usize) -> Option<Layout> {
    Layout::array::<u8>(bytes.checked_add(ALIGNMENT)?).ok()
}

// SAFETY: the address is aligned, and has `bytes` of the allocation after it.
unsafe impl Allocator for Global {
    fn allocate(&self, bytes: usize) -> Option<NonNull<u8>> {
        // SAFETY: the size is not 0. The gap is 1 to `ALIGNMENT` bytes, and its last byte records its length.
        unsafe {
            // `calloc` gets fresh pages for nothing, but is slower than `malloc` for small blocks.
            let (layout, is_small) = (padded(bytes)?, bytes < crate::memory::SMALL);
            let start =
                NonNull::new(if is_small { alloc::alloc(layout) } else { alloc::alloc_zeroed(layout) })?;
            let gap = ALIGNMENT - start.addr().get() % ALIGNMENT;
            start.add(gap).write_bytes(0, if is_small { bytes } else { 0 });
            start.add(gap - 1).write(gap as u8);
            Some(start.add(gap))
        }
    }

    unsafe fn free(&self, address: NonNull<u8>, bytes: usize) {
        if let Some(layout) = padded(bytes) {
            // SAFETY: this undoes `allocate`.
            unsafe { alloc::dealloc(address.sub(address.sub(1).read().into()).as_ptr(), layout) }
        }
    }
}

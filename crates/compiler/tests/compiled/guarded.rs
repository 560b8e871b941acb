//! Memory between two pages that fault when touched.

fn page() -> usize {
    // SAFETY: `sysconf` only reads its argument.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The guard that an array lies against.
#[derive(Clone, Copy)]
pub enum Edge {
    Start,
    End,
}

pub struct Guarded {
    mapping: *mut u8,
    /// The bytes between the guards.
    usable: usize,
    offset: usize,
    bytes: usize,
    junk: u8,
}

impl Guarded {
    /// `bytes` of junk, as close to one guard as `align` allows. Each edge has its own junk, so results that
    /// differ between the two have read memory that nothing wrote.
    pub fn new(bytes: usize, align: usize, edge: Edge) -> Self {
        let (usable, flags) =
            (bytes.max(1).next_multiple_of(page()), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let (offset, junk) = match edge {
            Edge::Start => (0, 0xff),
            Edge::End => (usable - bytes.next_multiple_of(align), 0xa4),
        };
        // SAFETY: a new mapping, of which only the pages between the guards are opened and written.
        let mapping = unsafe {
            let mapping =
                libc::mmap(std::ptr::null_mut(), usable + 2 * page(), libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            assert_eq!(libc::mprotect(mapping.add(page()), usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            mapping.add(page()).write_bytes(junk, usable);
            mapping.cast()
        };
        Self { mapping, usable, offset, bytes, junk }
    }

    pub fn address(&self) -> *mut u8 {
        self.mapping.wrapping_add(page() + self.offset)
    }

    pub fn contents(&mut self) -> &mut [u8] {
        // SAFETY: these bytes are mapped, initialised, and borrowed through `self`.
        unsafe { std::slice::from_raw_parts_mut(self.address(), self.bytes) }
    }

    /// Whether the bytes between the array and the guards are as they were.
    pub fn is_intact(&self) -> bool {
        // SAFETY: these bytes are mapped and initialised, and no run is writing them.
        let all = unsafe { std::slice::from_raw_parts(self.mapping.add(page()), self.usable) };
        let margins = [&all[..self.offset], &all[self.offset + self.bytes..]];
        margins.iter().all(|margin| **margin == vec![self.junk; margin.len()])
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this owns the mapping.
        unsafe { libc::munmap(self.mapping.cast(), self.usable + 2 * page()) };
    }
}

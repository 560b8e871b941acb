//! Copies a large array on several threads.

use crate::Device;
use phlox_memory::layout;
use phlox_shape::ArrayShape;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

/// Less than this for each thread does not repay waking it.
const THREAD_BYTES: usize = 512 << 10;
/// These fill a memory bus.
const MOST_THREADS: usize = 8;
/// So that a thread that comes late still gets a share.
const PIECES_PER_THREAD: usize = 8;

struct Pieces {
    shape: ArrayShape,
    from: (*const u8, Vec<isize>),
    to: (*mut u8, Vec<isize>),
    /// The dimension that is cut, and the length of each piece in it.
    axis: usize,
    length: usize,
    /// Where the next piece starts.
    next: AtomicUsize,
    /// Each thread reads it while it may have a piece.
    working: RwLock<()>,
}

// SAFETY: the addresses are used only for a piece, each piece goes to one thread, and the caller waits for them all.
unsafe impl Send for Pieces {}
// SAFETY: as above.
unsafe impl Sync for Pieces {}

impl Pieces {
    fn work(&self) {
        let (_working, mut dims) = (self.working.read(), self.shape.dims().to_vec());
        let size = dims[self.axis];
        loop {
            let start = self.next.fetch_add(self.length, Relaxed);
            if start >= size {
                return;
            }
            dims[self.axis] = self.length.min(size - start);
            let from = self.from.0.wrapping_offset(start as isize * self.from.1[self.axis]);
            let to = self.to.0.wrapping_offset(start as isize * self.to.1[self.axis]);
            // SAFETY: the piece is within the arrays that the caller of `copy_in` vouches for.
            unsafe {
                layout::copy_strided(&dims, self.shape.ty().bytes(), (from, &self.from.1), (to, &self.to.1))
            };
        }
    }
}

/// Copies an array with any strides to a dense one of `device`'s, and returns when that is done.
///
/// # Safety
/// As [`layout::copy_strided`], with the target dense in `shape`.
pub(super) unsafe fn copy_in(device: &Device, shape: ArrayShape, from: (*const u8, Vec<isize>), to: *mut u8) {
    let threads = (shape.bytes() / THREAD_BYTES).min(device.runtime().pool.width(None)).min(MOST_THREADS);
    let (dims, to, count) = (shape.dims(), (to, layout::strides(&shape)), threads * PIECES_PER_THREAD);
    // The slowest dimension that is long enough gives the longest stretches of the target.
    let axis = (0..shape.rank()).max_by_key(|&d| (dims[d].min(count), to.1[d]));
    let Some(axis) = axis.filter(|_| threads > 1) else {
        // SAFETY: the caller's promise.
        return unsafe { layout::copy_strided(dims, shape.ty().bytes(), (from.0, &from.1), (to.0, &to.1)) };
    };
    let (length, (next, working)) = (dims[axis].div_ceil(count), Default::default());
    let pieces = Arc::new(Pieces { shape, from, to, axis, length, next, working });
    for _ in 1..threads {
        let pieces = pieces.clone();
        device.transfers().push(None, move |_| pieces.work());
    }
    pieces.work();
    drop(pieces.working.write());
}

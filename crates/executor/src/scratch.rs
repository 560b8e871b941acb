//! Scratch memory, kept between runs.

use phlox_kernels::Scratch;
use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};

/// Larger blocks go back to the system after each use.
const KEPT_BYTES: usize = 16 << 20;

thread_local! {
    /// A stack, because a library call needs scratch while its tile holds some.
    static SPARE: RefCell<Vec<(usize, Scratch)>> = const { RefCell::new(Vec::new()) };
}

/// Lends `work` at least this many bytes, 64-aligned.
pub(crate) fn with_scratch<T>(bytes: usize, work: impl FnOnce(*mut u8) -> T) -> T {
    if bytes == 0 {
        return work(std::ptr::without_provenance_mut(64));
    }
    // A thread that is ending has no spare memory left, and allocates.
    let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
    let block = spare.filter(|block| block.0 >= bytes).unwrap_or_else(|| (bytes, Scratch::new(bytes)));
    let result = work(block.1.as_ptr());
    if block.0 <= KEPT_BYTES {
        SPARE.try_with(|spare| spare.borrow_mut().push(block)).ok();
    }
    result
}

/// Blocks that any thread may borrow. There are as many as were ever in use at once.
#[derive(Default)]
pub(crate) struct Spare(Mutex<Vec<(usize, Scratch)>>);

impl Spare {
    /// As [`with_scratch`].
    pub fn lend(&self, bytes: usize, work: impl FnOnce(*mut u8)) {
        let blocks = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = blocks().pop();
        let block = spare.filter(|block| block.0 >= bytes).unwrap_or_else(|| (bytes, Scratch::new(bytes)));
        work(block.1.as_ptr());
        blocks().push(block);
    }
}

//! Blocks that only save time, and so are given up when memory runs short.

use crate::{Block, lock};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

type Slot = RwLock<Option<Block>>;

/// A block that its [`Memory`](crate::Memory) may take back at any time, except while it is being read.
pub struct Spare(Arc<Slot>);

impl Spare {
    /// Calls `work` with the block's address, or says that it is gone. It never waits, and `work` must not allocate.
    pub fn read(&self, work: impl FnOnce(*const u8)) -> bool {
        self.0.try_read().is_ok_and(|block| block.as_ref().map(|block| work(block.as_ptr())).is_some())
    }
}

/// One memory's spare blocks.
#[derive(Default)]
pub(crate) struct Spares(Mutex<Vec<Weak<Slot>>>);

impl Spares {
    /// Adds a block, which `fill` writes and then says whether to keep.
    pub fn add(
        &self,
        allocate: impl FnOnce() -> Option<Block>,
        fill: impl FnOnce(*mut u8) -> bool,
    ) -> Option<Spare> {
        let slot = Arc::new(Slot::default());
        // It is listed before it takes any memory, so that whoever finds too little also finds it.
        let mut contents = slot.try_write().ok()?;
        let mut slots = lock(&self.0);
        if slots.len() == slots.capacity() {
            slots.retain(|slot| slot.strong_count() > 0);
        }
        slots.push(Arc::downgrade(&slot));
        drop(slots);
        *contents = Some(allocate().filter(|block| fill(block.as_ptr()))?);
        drop(contents);
        Some(Spare(slot))
    }

    /// Frees all of them, waiting for those that are in use, and says whether there were any.
    pub fn reclaim(&self) -> bool {
        let slots = Vec::from_iter(lock(&self.0).iter().filter_map(Weak::upgrade));
        slots.iter().for_each(|slot| *slot.write().unwrap_or_else(PoisonError::into_inner) = None);
        !slots.is_empty()
    }
}

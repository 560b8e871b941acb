//! The memory behind a buffer, which lives until its last use has ended.

use crate::backend::Private;
use crate::cpu::Copies;
use crate::{Event, Promise};
use phlox_memory::{Block, layout};
use phlox_shape::ArrayShape;
use smallvec::SmallVec;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

/// Memory that the client's caller lent, with the function that gives it back.
pub(crate) struct Loan {
    address: *mut u8,
    release: Option<Box<dyn FnOnce() + Send>>,
}

// SAFETY: the lender vouches for the memory on every thread, and only `drop` touches the function.
unsafe impl Send for Loan {}
// SAFETY: as above.
unsafe impl Sync for Loan {}

impl Loan {
    pub fn new(address: *const u8, release: impl FnOnce() + Send + 'static) -> Self {
        Self { address: address.cast_mut(), release: Some(Box::new(release)) }
    }

    pub fn address(&self) -> *mut u8 {
        self.address
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // This may be a device's thread, in the midst of ending a run.
        catch_unwind(AssertUnwindSafe(|| self.release.take().map(|release| release()))).ok();
    }
}

pub(crate) struct Storage<T: ?Sized = Private> {
    /// Null unless the CPU's client holds it. It never changes.
    address: AtomicPtr<u8>,
    pub is_lent: bool,
    /// The external references. It rises only under the lock of the buffer that holds this.
    pub pins: AtomicUsize,
    pub packed: Copies,
    /// What gives the memory back when it is dropped.
    pub owner: T,
}

impl Storage {
    pub fn new(address: *mut u8, is_lent: bool, owner: impl Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Storage {
            address: address.into(),
            is_lent,
            pins: AtomicUsize::new(0),
            packed: Copies::default(),
            owner,
        })
    }

    pub fn owned(block: Block) -> Arc<Self> {
        Self::new(block.as_ptr(), false, block)
    }

    pub fn lent(loan: Loan) -> Arc<Self> {
        Self::new(loan.address(), true, loan)
    }

    pub fn address(&self) -> *mut u8 {
        self.address.load(Ordering::Relaxed)
    }

    /// Whether nothing outside the client can see it.
    pub fn is_writable(&self) -> bool {
        !self.is_lent && self.pins.load(Ordering::Acquire) == 0
    }
}

/// An array's value. It is stored densely in its logical dimensions, even if those are below their bounds.
#[derive(Clone)]
pub(crate) struct Value {
    pub storage: Arc<Storage>,
    /// Ends when the memory has been written.
    pub defined: Event,
    /// For a dynamic shape on the CPU, the logical one. It is set before `defined` succeeds.
    pub logical: Option<Arc<OnceLock<ArrayShape>>>,
}

impl Value {
    pub fn new(storage: Arc<Storage>, defined: Event) -> Self {
        Self { storage, defined, logical: None }
    }

    /// The logical shape, given the buffer's. The value must have been defined.
    pub fn shape<'a>(&'a self, bounds: &'a ArrayShape) -> &'a ArrayShape {
        self.logical.as_ref().and_then(|logical| logical.get()).unwrap_or(bounds)
    }
}

/// What a live buffer holds.
pub(crate) struct Contents {
    pub value: Value,
    /// The reads that may not have ended. A donor waits for them.
    pub uses: SmallVec<[Event; 2]>,
}

/// A read of a buffer, which ends when this is dropped.
pub(crate) struct Reading {
    pub value: Value,
    pub bounds: ArrayShape,
    pub _ended: Promise,
}

/// The static shape with these dimensions, and the type and layout of `shape`.
pub(crate) fn resized(shape: &ArrayShape, dims: &[usize]) -> ArrayShape {
    ArrayShape::new(shape.ty(), dims).with_layout(shape.layout())
}

/// Copies the corner of size `dims` of one dense array to that of another.
///
/// # Safety
/// Each address is valid for its shape, and they do not overlap. Both shapes have one type, and contain `dims`.
pub(crate) unsafe fn copy_corner(dims: &[usize], from: (*const u8, &ArrayShape), to: (*mut u8, &ArrayShape)) {
    // SAFETY: the caller's promise.
    unsafe {
        layout::copy_strided(
            dims,
            to.1.ty().bytes(),
            (from.0, &layout::strides(from.1)),
            (to.0, &layout::strides(to.1)),
        )
    }
}

//! What a kernel is given besides its buffers: threads, scratch memory and generated code.

use std::cell::UnsafeCell;
use std::sync::{Arc, Mutex, PoisonError};

/// A fork-join over a pool of threads.
pub trait Parallel: Sync {
    /// How many threads may take part.
    fn threads(&self) -> usize;

    /// Calls `f(task, thread_scratch)` once for each task in `0..tasks`, and returns when all have finished.
    ///
    /// The scratch is 64-aligned, holds [`Prepared::thread_scratch`](crate::Prepared::thread_scratch) bytes and is
    /// the task's own while it runs. Every task must see the caller's floating-point mode. Tasks never
    /// wait on each other or call `run`. Small calls pass one task to get scratch, so that must be cheap.
    fn run(&self, tasks: usize, f: &(dyn Fn(usize, *mut u8) + Sync));

    /// Lends `work` this many 64-aligned, initialised bytes for its tasks to share, or else gives `false`.
    fn lend(&self, _bytes: usize, _work: &mut dyn FnMut(*mut u8)) -> bool {
        false
    }
}

/// One packed form of an operand. Equal ones hold the same bytes, whichever product asks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    /// Its size.
    pub bytes: usize,
    pub(crate) form: Arc<[isize]>,
}

/// Keeps the packed forms of operands that do not change.
pub trait Keeper: Sync {
    /// Lends `work` a packed form of the operand whose first element has this address, or else gives `false`. A new copy
    /// is 64-aligned and initialised, and `pack` writes it.
    fn with_packed(
        &self,
        operand: (*const u8, &Packing),
        pack: &mut dyn FnMut(*mut u8),
        work: &mut dyn FnMut(*const u8),
    ) -> bool;
}

#[repr(align(64))]
struct Line(#[expect(dead_code)] UnsafeCell<[u8; 64]>);

/// 64-aligned memory. It is initialised, because kernels make slices of it.
pub struct Scratch(Box<[Line]>);

impl Scratch {
    /// At least this many bytes.
    pub fn new(bytes: usize) -> Self {
        Self((0..bytes.div_ceil(64)).map(|_| Line(UnsafeCell::new([0; 64]))).collect())
    }

    /// The first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr().cast_mut().cast()
    }
}

/// Runs every task on the calling thread.
pub struct Serial(Mutex<Scratch>);

impl Serial {
    /// Allocates `thread_scratch` bytes for the tasks.
    pub fn new(thread_scratch: usize) -> Self {
        Self(Mutex::new(Scratch::new(thread_scratch)))
    }
}

impl Parallel for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn run(&self, tasks: usize, f: &(dyn Fn(usize, *mut u8) + Sync)) {
        let scratch = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (0..tasks).for_each(|task| f(task, scratch.as_ptr()));
    }
}

/// Whether the element with the first flat number in a sort's inputs goes before that with the second.
pub type Comparator<'a> = &'a (dyn Fn(usize, usize) -> bool + Sync);

/// The surroundings of one run.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    /// The threads.
    pub parallel: &'a dyn Parallel,
    /// [`Prepared::shared_scratch`](crate::Prepared::shared_scratch) bytes, 64-aligned.
    pub shared_scratch: *mut u8,
    /// Needed by a [`Sort`](crate::Sort) without keys.
    pub comparator: Option<Comparator<'a>>,
    /// Spares a contraction the packing of its weights.
    pub keeper: Option<&'a dyn Keeper>,
}

impl<'a> Env<'a> {
    /// An environment with no generated code.
    pub fn new(parallel: &'a dyn Parallel, shared_scratch: *mut u8) -> Self {
        Self { parallel, shared_scratch, comparator: None, keeper: None }
    }
}

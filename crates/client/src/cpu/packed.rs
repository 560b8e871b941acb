//! The packed forms of weights, which stay beside a buffer or a constant that products read again and again.

use super::job::Task;
use crate::lock;
use phlox_kernels::{Keeper, Packing};
use phlox_memory::Spare;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

/// An operand is packed for keeping at this use. Making the copy costs about as much as two uses save.
const KEPT_AT_USE: u32 = 3;
/// The most bytes of copies for each byte of an array: two forms, such as a matrix and its transpose, with padding.
const MOST_COPIES: usize = 3;
/// The most operands within one array that are counted.
const MOST_OPERANDS: usize = 4096;

enum Operand {
    Used(u32),
    /// Some thread is making the copy.
    Packing,
    Kept(Arc<Spare>),
}

/// An operand's address and form.
type Key = (usize, Packing);

#[derive(Default)]
struct Books {
    operands: HashMap<Key, Operand>,
    bytes: usize,
}

/// The packed copies of the operands within some memory.
#[derive(Default)]
pub(crate) struct Copies {
    books: OnceLock<Box<Mutex<Books>>>,
    /// Whether the memory's address has left the client, so that anyone may write to it.
    is_exposed: AtomicBool,
}

impl Copies {
    /// Drops the copies, before the memory is written.
    pub fn forget(&self) {
        if let Some(books) = self.books.get() {
            *lock(books) = Books::default();
        }
    }

    /// Drops them for good.
    pub fn expose(&self) {
        self.is_exposed.store(true, Relaxed);
        self.forget();
    }

    /// Counts a use, and gives the copy if there is one or `make` should make it now.
    fn find(&self, key: &Key, room: usize, make: impl FnOnce() -> Option<Spare>) -> Option<Arc<Spare>> {
        let shared = self.books.get_or_init(Box::default);
        let mut books = lock(shared);
        if self.is_exposed.load(Relaxed) {
            return None;
        }
        let (is_full, fits) = (books.operands.len() >= MOST_OPERANDS, books.bytes + key.1.bytes <= room);
        match books.operands.get_mut(key) {
            Some(Operand::Kept(copy)) => return Some(copy.clone()),
            Some(Operand::Used(uses)) if *uses + 1 < KEPT_AT_USE => *uses += 1,
            Some(operand @ Operand::Used(_)) if fits => {
                *operand = Operand::Packing;
                books.bytes += key.1.bytes;
                drop(books);
                let copy = make().map(Arc::new);
                self.settle(key, copy.clone());
                return copy;
            }
            None if !is_full => drop(books.operands.insert(key.clone(), Operand::Used(1))),
            _ => {}
        }
        None
    }

    /// Records the copy that an operand has from now on, unless it has been forgotten.
    fn settle(&self, key: &Key, copy: Option<Arc<Spare>>) {
        let books = &mut *lock(self.books.get_or_init(Box::default));
        if let Some(operand @ (Operand::Packing | Operand::Kept(_))) = books.operands.get_mut(key) {
            books.bytes -= if copy.is_none() { key.1.bytes } else { 0 };
            *operand = copy.map_or(Operand::Used(0), Operand::Kept);
        }
    }
}

/// Finds the copies for one run.
pub(super) struct RunKeeper<'a> {
    task: &'a Task,
    stop: &'a AtomicBool,
    /// The memory that nothing writes, by address. Most runs never ask.
    arrays: OnceLock<Vec<(Range<usize>, &'a Copies)>>,
}

impl<'a> RunKeeper<'a> {
    pub fn new(task: &'a Task, stop: &'a AtomicBool) -> Self {
        Self { task, stop, arrays: OnceLock::new() }
    }

    fn arrays(&self) -> Vec<(Range<usize>, &'a Copies)> {
        let Task { executable, inputs, .. } = self.task;
        let arguments = inputs.iter().zip(executable.parameters()).filter_map(|(input, parameter)| {
            let (storage, start) = (&input.value.storage, input.value.storage.address().addr());
            let is_constant = !input.in_place && !storage.is_lent && input.other_shape.is_none();
            is_constant.then(|| (start..start + parameter.shape.bytes(), &storage.packed))
        });
        let constants = executable.loaded().constants().zip(&executable.bound().packed);
        let mut arrays = Vec::from_iter(arguments.chain(constants).filter(|array| !array.0.is_empty()));
        arrays.sort_unstable_by_key(|array| array.0.start);
        arrays
    }
}

impl Keeper for RunKeeper<'_> {
    fn with_packed(
        &self,
        (operand, packing): (*const u8, &Packing),
        pack: &mut dyn FnMut(*mut u8),
        work: &mut dyn FnMut(*const u8),
    ) -> bool {
        let (arrays, address) = (self.arrays.get_or_init(|| self.arrays()), operand.addr());
        let before = &arrays[..arrays.partition_point(|array| array.0.start <= address)];
        let Some((array, copies)) = before.last().filter(|array| address < array.0.end) else { return false };
        // A run that is stopping leaves work undone.
        let fill = |copy| {
            pack(copy);
            !self.stop.load(Relaxed)
        };
        let (key, make) =
            ((address, packing.clone()), || self.task.device.memory().spare(packing.bytes, fill));
        let Some(copy) = copies.find(&key, MOST_COPIES.saturating_mul(array.len()), make) else {
            return false;
        };
        let is_there = copy.read(work);
        if !is_there {
            copies.settle(&key, None);
        }
        is_there
    }
}

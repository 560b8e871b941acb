//! Dividing work among threads.

use crate::Parallel;
use std::ops::Range;

/// Work shorter than this stays on one thread.
const SPLIT_NS: f64 = 6_000.0;
/// The least work that is worth one more thread.
const THREAD_NS: f64 = 750.0;
/// What each thread adds to the time of handing out a step's pieces and collecting them.
const SEAT_NS: f64 = 25.0;
/// A thread's share is cut into pieces of at least this much, and at most so many, which a faster thread can take over.
const PIECE_NS: f64 = 6_000.0;
const PIECES_PER_THREAD: usize = 8;

/// A pointer that tasks share, each writing its own part.
pub(crate) struct Shared<T>(*mut T);

impl<T> Shared<T> {
    pub fn new(pointer: *mut u8) -> Self {
        Self(pointer.cast())
    }

    pub fn get(&self) -> *mut T {
        self.0
    }
}

// SAFETY: only the address is shared. Each access through it is unsafe, and justified where it is made.
unsafe impl<T> Sync for Shared<T> {}

/// The threads of work that is already inside a task: just this one, with this scratch.
pub(crate) struct Nested(pub Shared<u8>);

impl Parallel for Nested {
    fn threads(&self) -> usize {
        1
    }

    fn run(&self, tasks: usize, f: &(dyn Fn(usize, *mut u8) + Sync)) {
        (0..tasks).for_each(|task| f(task, self.0.get()));
    }
}

#[inline]
pub(crate) fn worthwhile(threads: usize, cost_ns: f64) -> usize {
    if cost_ns < SPLIT_NS {
        1
    } else {
        threads.min((cost_ns / THREAD_NS).min((cost_ns / SEAT_NS).sqrt()) as usize).max(1)
    }
}

/// How many threads are worth asking to do this much work.
pub(crate) fn useful_threads(parallel: &dyn Parallel, cost_ns: f64) -> usize {
    worthwhile(parallel.threads(), cost_ns)
}

/// How many pieces to cut work into that would take one of these threads this long.
#[inline]
pub fn pieces(threads: usize, cost_ns: f64) -> usize {
    match worthwhile(threads, cost_ns) {
        1 => 1,
        useful if useful < threads => useful,
        _ => threads * ((cost_ns / PIECE_NS) as usize / threads).clamp(1, PIECES_PER_THREAD),
    }
}

/// Part `index` of `0..len`, cut at multiples of `unit` into `parts` nearly equal ones.
pub(crate) fn part(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    if parts == 1 {
        return 0..len;
    }
    let units = len.div_ceil(unit);
    let (each, extra) = (units / parts, units % parts);
    let edge = |i: usize| ((i * each + i.min(extra)) * unit).min(len);
    edge(index)..edge(index + 1)
}

/// `range` in consecutive pieces of `size`, the last one shorter.
#[inline(always)]
pub(crate) fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let chunk = start..range.end.min(start + size);
        start = chunk.end;
        (!chunk.is_empty()).then_some(chunk)
    })
}

/// Calls `f(items, thread_scratch)` on ranges that cover `0..items`. They depend on the number of threads.
pub(crate) fn for_ranges(
    parallel: &dyn Parallel,
    items: usize,
    cost_ns: f64,
    f: &(dyn Fn(Range<usize>, *mut u8) + Sync),
) {
    let tasks = items.min(pieces(parallel.threads(), cost_ns));
    if tasks > 0 {
        parallel.run(tasks, &|task, scratch| f(part(items, 1, tasks, task), scratch));
    }
}

/// Reserves whole cache lines at the end of a scratch area of `size` bytes, and returns their offset.
pub(crate) fn reserve(size: &mut usize, bytes: usize) -> usize {
    let offset = *size;
    *size += bytes.next_multiple_of(64);
    offset
}

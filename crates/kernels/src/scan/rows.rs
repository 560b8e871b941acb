//! Scans along the last axis.
//!
//! A row is cut into blocks, chunks and vectors, counted from where the scan starts. A sum that drifts is scanned
//! from zero in each chunk, so a chunk's total can be found without those before it, to the last bit.

use super::{Carry, Monoid, cost_ns};
use crate::isa::with_isa;
use crate::prepared::{Kernel, Needs};
use crate::tasks::{Shared, chunks, for_ranges, part, useful_threads};
use crate::{Env, Isa, Scan};
use std::marker::PhantomData;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

const CHUNK: usize = 1024;
/// The chunks in a block. Their totals are found side by side.
const CHUNKS: usize = 4;
/// The carry is settled between blocks, and threads share a few long rows by blocks.
const BLOCK: usize = CHUNKS * CHUNK;
/// The shortest row that threads share.
const SHARED: usize = 32 * BLOCK;
/// The shortest stretch that is scanned in vectors.
const VECTORISED: usize = 32;
/// What stands in for a vector's lanes on the baseline.
const GROUP: usize = 4;

pub(super) struct Rows<M> {
    spec: Scan,
    isa: Isa,
    op: PhantomData<fn() -> M>,
}

/// What the shared scratch holds for each block.
struct Summary<M: Monoid> {
    totals: [M::Value; CHUNKS],
    start: Carry<M>,
}

impl<M: Monoid> Rows<M> {
    /// The values that finding a block's totals takes.
    const ROOM: usize = BLOCK / 2 + BLOCK / 4;

    pub fn new(spec: &Scan, isa: Isa) -> Self {
        Self { spec: spec.clone(), isa, op: PhantomData }
    }

    fn is_shared(&self) -> bool {
        self.spec.outer < 8 && self.spec.len >= SHARED
    }

    /// Where these steps of the scan are among `len` elements.
    #[inline(always)]
    fn place(&self, len: usize, steps: Range<usize>) -> Range<usize> {
        if self.spec.reverse { len - steps.end..len - steps.start } else { steps }
    }

    #[inline(always)]
    unsafe fn scan_chunk(&self, from: &[M::Value], to: &mut [M::Value], carry: Carry<M>) -> Carry<M> {
        let (len, mut done) = (from.len(), 0);
        let at = |step: usize| self.place(len, step..step + 1).start;
        let result = |total| if M::DRIFTS { carry.with(total).value() } else { total };
        let mut total = if M::DRIFTS { M::IDENTITY } else { carry.low };
        if len >= VECTORISED {
            // SAFETY: the CPU has the call's instruction set.
            done = unsafe { crate::arch::scan(self.isa, from, to, self.spec.reverse, carry, &mut total) };
        }
        while M::DRIFTS && len >= VECTORISED && done + GROUP <= len {
            let [a, b, c, d]: [_; GROUP] = std::array::from_fn(|k| from[at(done + k)]);
            let pair = M::combine(a, b);
            let sums = [a, pair, M::combine(pair, c), M::combine(pair, M::combine(c, d))];
            (0..GROUP).for_each(|k| to[at(done + k)] = result(M::combine(total, sums[k])));
            (total, done) = (M::combine(total, sums[GROUP - 1]), done + GROUP);
        }
        for i in (done..len).map(at) {
            total = M::combine(total, from[i]);
            to[i] = result(total);
        }
        if M::DRIFTS { carry.with(total) } else { Carry { low: total, ..carry } }
    }

    /// Scans whole blocks, and what is left of a row after them.
    unsafe fn scan_blocks(&self, from: &[M::Value], to: &mut [M::Value], mut carry: Carry<M>) -> Carry<M> {
        for steps in chunks(0..from.len(), if M::DRIFTS { CHUNK } else { from.len() }) {
            let (ends_block, chunk) = (steps.end.is_multiple_of(BLOCK), self.place(from.len(), steps));
            // SAFETY: the caller's promise.
            carry = unsafe { self.scan_chunk(&from[chunk.clone()], &mut to[chunk], carry) };
            if ends_block {
                carry = carry.settled();
            }
        }
        carry
    }

    /// The total of each chunk of a whole block, in the order of the scan, and grouped as the scan groups it.
    #[inline(always)]
    fn totals(&self, isa: Isa, block: &[M::Value], room: &mut [M::Value]) -> [M::Value; CHUNKS] {
        if !M::ROUNDS {
            // Any grouping will do, so the first total stands for all.
            let (mut lanes, mut totals) = ([M::IDENTITY; 32], [M::IDENTITY; CHUNKS]);
            for values in block.as_chunks::<32>().0 {
                lanes.iter_mut().zip(values).for_each(|(lane, &value)| *lane = M::combine(*lane, value));
            }
            totals[0] = lanes.into_iter().fold(M::IDENTITY, M::combine);
            return totals;
        }
        let lanes = if isa == Isa::Baseline { GROUP } else { isa.vector_bytes() / size_of::<M::Value>() };
        let ((mut sums, mut spare), mut count) = (room.split_at_mut(BLOCK / 2), BLOCK / 2);
        combine_pairs::<M>(block, sums);
        while count > BLOCK / lanes {
            combine_pairs::<M>(&sums[..count], spare);
            (sums, spare, count) = (spare, sums, count / 2);
        }
        let (sums, vectors, mut totals) = (&sums[..BLOCK / lanes], CHUNK / lanes, [M::IDENTITY; CHUNKS]);
        for vector in 0..vectors {
            for (chunk, total) in totals.iter_mut().enumerate() {
                let step = chunk * vectors + vector;
                *total = M::combine(*total, sums[self.place(sums.len(), step..step + 1).start]);
            }
        }
        totals
    }

    /// Each row has `threads`, and one part more. The first part is scanned while the totals of the next are found, and
    /// then all the others are. So the ends of a row are read only once.
    unsafe fn scan_shared(
        &self,
        input: &Shared<M::Value>,
        output: &Shared<M::Value>,
        threads: usize,
        env: &Env,
    ) {
        let (Scan { outer, len, .. }, shared) =
            (self.spec.clone(), Shared::<Summary<M>>::new(env.shared_scratch));
        let blocks = len.div_ceil(BLOCK);
        let (own, summary) = (
            |number| part(blocks, 1, threads + 1, number),
            |row: usize, block: usize| shared.get().wrapping_add(row * blocks + block),
        );
        let extent = |row: usize, blocks: Range<usize>| {
            let place = self.place(len, blocks.start * BLOCK..len.min(blocks.end * BLOCK));
            (row * len + place.start, place.len())
        };
        // SAFETY: parts are separate, the shared scratch holds a summary of each block, and a task's holds the room.
        unsafe {
            let scan = |row: usize, number: usize, start: Carry<M>| {
                let (at, len) = extent(row, own(number));
                self.scan_blocks(
                    from_raw_parts(input.get().add(at), len),
                    from_raw_parts_mut(output.get().add(at), len),
                    start,
                )
            };
            env.parallel.run(outer * threads, &|task, scratch| {
                let (row, number) = (task / threads, task % threads);
                if number == 0 {
                    return summary(row, 0)
                        .write(Summary { totals: [M::IDENTITY; CHUNKS], start: scan(row, 0, Carry::EMPTY) });
                }
                scratch.cast::<M::Value>().write_bytes(0, Self::ROOM);
                let room = from_raw_parts_mut(scratch.cast(), Self::ROOM);
                for block in own(number) {
                    let values = from_raw_parts(input.get().add(extent(row, block..block + 1).0), BLOCK);
                    let totals = with_isa(
                        self.isa,
                        #[inline(always)]
                        |isa| self.totals(isa, values, room),
                    );
                    summary(row, block).write(Summary { totals, start: Carry::EMPTY });
                }
            });
            for row in 0..outer {
                let mut carry = (*summary(row, 0)).start;
                for block in own(1).start..own(threads).start {
                    (*summary(row, block)).start = carry;
                    carry = (*summary(row, block)).totals.into_iter().fold(carry, Carry::with).settled();
                }
                summary(row, own(threads).start)
                    .write(Summary { totals: [M::IDENTITY; CHUNKS], start: carry });
            }
            env.parallel.run(outer * threads, &|task, _| {
                // Each thread goes on to the part whose totals it found, which is in its cache.
                let (row, number) = (task / threads, (task + threads - 1) % threads + 1);
                scan(row, number, (*summary(row, own(number).start)).start);
            });
        }
    }
}

#[inline(always)]
fn scan_short<'a, M: Monoid>(
    row: impl Iterator<Item = (&'a M::Value, &'a mut M::Value)>,
    mut total: M::Value,
) {
    for (&value, to) in row {
        total = M::combine(total, value);
        *to = total;
    }
}

#[inline(always)]
fn combine_pairs<M: Monoid>(from: &[M::Value], to: &mut [M::Value]) {
    to.iter_mut().zip(from.as_chunks().0).for_each(|(to, &[a, b])| *to = M::combine(a, b));
}

impl<M: Monoid> Kernel for Rows<M> {
    fn needs(&self) -> Needs {
        let shared = usize::from(self.is_shared());
        Needs {
            shared_scratch: shared
                * self.spec.outer
                * self.spec.len.div_ceil(BLOCK)
                * size_of::<Summary<M>>(),
            thread_scratch: shared * Self::ROOM * size_of::<M::Value>(),
            cost_ns: cost_ns(&self.spec),
        }
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let ([input, output], len) = ([0, 1].map(|i| Shared::<M::Value>::new(buffers[i])), self.spec.len);
        // SAFETY: the caller's promise, and tasks have separate rows.
        unsafe {
            let threads = useful_threads(env.parallel, cost_ns(&self.spec)).div_ceil(self.spec.outer);
            if self.is_shared() && threads > 1 {
                return self.scan_shared(&input, &output, threads.min(len / BLOCK - 1), env);
            }
            for_ranges(env.parallel, self.spec.outer, cost_ns(&self.spec), &|rows, _| {
                // Hidden, so that a row's first element is flushed as the others are.
                let identity = std::hint::black_box(M::IDENTITY);
                for row in rows {
                    let (from, to) = (input.get().add(row * len), output.get().add(row * len));
                    let (from, to) = (from_raw_parts(from, len), from_raw_parts_mut(to, len));
                    match len {
                        ..VECTORISED if self.spec.reverse => {
                            scan_short::<M>(from.iter().zip(to).rev(), identity)
                        }
                        ..VECTORISED => scan_short::<M>(from.iter().zip(to), identity),
                        VECTORISED..CHUNK => _ = self.scan_chunk(from, to, Carry::EMPTY),
                        _ => _ = self.scan_blocks(from, to, Carry::EMPTY),
                    }
                }
            });
        }
    }
}

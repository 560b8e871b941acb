//! The best few of each row. One pass finds a rank that at least `k` elements reach, and a second collects the
//! few that do.

use super::key::{Bits, Encoding};
use super::ranks::Rank;
use crate::isa::with_isa;
use crate::prepared::{Kernel, Needs, Nothing};
use crate::tasks::{Shared, for_ranges};
use crate::{Env, FloatOrder, Isa, TopK};
use phlox_shape::{Error, Result};
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// The elements that are tested against the threshold at once.
const CHUNK: usize = 64;

/// A rank above a 32-bit position.
trait Candidate: Rank {
    fn new(rank: u64, position: usize) -> Self;
    fn split(self) -> (u64, usize);
}

macro_rules! candidates {
    ($($t:ty)+) => {$(
        impl Candidate for $t {
            #[inline(always)]
            fn new(rank: u64, position: usize) -> Self {
                Self::from(rank) << 32 | position as Self
            }

            #[inline(always)]
            fn split(self) -> (u64, usize) {
                ((self >> 32) as u64, self as u32 as usize)
            }
        }
    )+};
}
candidates!(u64 u128);

struct Selector {
    spec: TopK,
    isa: Isa,
    /// Better elements have lower ranks.
    encoding: Encoding,
    /// How many interleaved groups the first pass finds the best of; zero for no first pass.
    groups: usize,
    /// The candidates that are kept before the worst are dropped.
    capacity: usize,
}

pub(crate) fn prepare(spec: &TopK, isa: Isa) -> Result<Box<dyn Kernel>> {
    let encoding = Encoding::new(spec.ty, FloatOrder::Total, spec.largest)?;
    if spec.k > spec.len || spec.len > 1 << 31 {
        return Err(Error::invalid(format!("the top {} of {} elements, with s32 indices", spec.k, spec.len)));
    }
    if spec.rows == 0 || spec.k == 0 {
        return Ok(Box::new(Nothing));
    }
    let groups = (2 * spec.k).next_multiple_of(CHUNK);
    let (groups, capacity) = (if 4 * groups <= spec.len { groups } else { 0 }, (4 * groups).min(spec.len));
    Ok(Box::new(Selector { spec: spec.clone(), isa, encoding, groups, capacity }))
}

impl Kernel for Selector {
    fn needs(&self) -> Needs {
        Needs {
            shared_scratch: 0,
            thread_scratch: (self.capacity + CHUNK) * if self.encoding.bytes == 8 { 16 } else { 8 },
            cost_ns: self.spec.rows as f64 * (0.12 * self.spec.len as f64 + 2.0 * self.capacity as f64),
        }
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let buffers = [0, 1, 2].map(|i| Shared::<u8>::new(buffers[i]));
        let select = match self.encoding.bytes {
            1 => Self::select::<u8, u64>,
            2 => Self::select::<u16, u64>,
            4 => Self::select::<u32, u64>,
            _ => Self::select::<u64, u128>,
        };
        for_ranges(env.parallel, self.spec.rows, self.needs().cost_ns, &|rows, scratch| {
            // SAFETY: rows are separate, and the scratch is what `needs` asks for.
            rows.for_each(|row| unsafe { select(self, &buffers, row, scratch) });
        });
    }
}

impl Selector {
    unsafe fn select<B: Bits, C: Candidate>(&self, buffers: &[Shared<u8>; 3], row: usize, scratch: *mut u8) {
        let (len, k) = (self.spec.len, self.spec.k);
        // SAFETY: the buffers have this row. The candidates take the scratch's first part, which is at least
        // `groups` of them, and the first pass keeps its bests in the second half.
        unsafe {
            let keys = from_raw_parts(buffers[0].get().cast::<B>().add(row * len), len);
            let mut threshold = B::truncate(u64::MAX);
            if self.groups > 0 {
                let bests = from_raw_parts_mut(scratch.cast::<C>().add(self.groups).cast::<B>(), self.groups);
                with_isa(
                    self.isa,
                    #[inline(always)]
                    |_| find_bests(self.encoding, keys, bests),
                );
                let candidates = from_raw_parts_mut(scratch.cast::<C>(), self.groups);
                candidates.iter_mut().zip(bests).for_each(|(to, best)| *to = C::new((*best).into(), 0));
                C::sort(self.isa, candidates);
                threshold = B::truncate(candidates[k - 1].split().0);
            }
            let candidates = from_raw_parts_mut(scratch.cast::<C>(), self.capacity + CHUNK);
            let count = with_isa(
                self.isa,
                #[inline(always)]
                |_| self.collect(keys, threshold, candidates),
            );
            C::sort(self.isa, &mut candidates[..count]);
            for (i, candidate) in candidates[..k].iter().enumerate() {
                let position = candidate.split().1;
                buffers[1].get().cast::<B>().add(row * k + i).write(keys[position]);
                buffers[2].get().cast::<i32>().add(row * k + i).write(position as i32);
            }
        }
    }

    /// Gathers at least the best `k` of the keys that reach `threshold`, and returns their number.
    #[inline(always)]
    unsafe fn collect<B: Bits, C: Candidate>(
        &self,
        keys: &[B],
        mut threshold: B,
        candidates: &mut [C],
    ) -> usize {
        let (encoding, k, mut count) = (self.encoding, self.spec.k, 0);
        let (whole, rest) = keys.as_chunks::<CHUNK>();
        for (number, chunk) in whole.iter().enumerate() {
            if !chunk.iter().fold(false, |any, &bits| any | (encoding.total_rank(bits) <= threshold)) {
                continue;
            }
            let hits = chunk
                .iter()
                .enumerate()
                .map(|(i, &bits)| u64::from(encoding.total_rank(bits) <= threshold) << i);
            let mut hits = hits.fold(0, |all, hit| all | hit);
            while hits != 0 {
                let i = hits.trailing_zeros() as usize;
                candidates[count] = C::new(encoding.total_rank(chunk[i]).into(), number * CHUNK + i);
                (count, hits) = (count + 1, hits & (hits - 1));
            }
            if count > self.capacity {
                // SAFETY: the CPU has the call's instruction set.
                unsafe { C::sort(self.isa, &mut candidates[..count]) };
                // A later element that ties with the last kept one loses to it.
                (count, threshold) = (k, B::truncate(candidates[k - 1].split().0.saturating_sub(1)));
            }
        }
        for (i, &bits) in rest.iter().enumerate() {
            candidates[count] = C::new(encoding.total_rank(bits).into(), whole.len() * CHUNK + i);
            count += usize::from(encoding.total_rank(bits) <= threshold);
        }
        count
    }
}

/// The best rank in each of several disjoint groups of keys.
#[inline(always)]
fn find_bests<B: Bits>(encoding: Encoding, keys: &[B], bests: &mut [B]) {
    bests.fill(B::truncate(u64::MAX));
    for stretch in keys.chunks_exact(bests.len()) {
        for (bests, chunk) in bests.as_chunks_mut::<CHUNK>().0.iter_mut().zip(stretch.as_chunks::<CHUNK>().0)
        {
            let chunk = *chunk;
            bests.iter_mut().zip(chunk).for_each(|(best, bits)| *best = encoding.total_rank(bits).min(*best));
        }
    }
}

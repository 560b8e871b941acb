//! Quicksort in vectors: partitioning by permutation, and bitonic networks in registers for short pieces.

use super::ranks::Rank;

/// The vectors that a partition reads at a time.
const UNROLL: usize = 4;

/// A register of ranks. The methods need its instruction set, and valid pointers.
pub(crate) trait Lanes: Copy {
    type Rank: Rank + Into<u64> + TryFrom<u64>;
    const COUNT: usize = size_of::<Self>() / size_of::<Self::Rank>();
    /// Runs `f` compiled for the instruction set.
    unsafe fn enabled<R>(f: impl FnOnce() -> R) -> R;
    unsafe fn splat(rank: Self::Rank) -> Self;
    /// The lesser and the greater in each lane.
    unsafe fn order(self, other: Self) -> (Self, Self);
    /// Lane `i` of the result is lane `i ^ pattern`.
    unsafe fn swizzle(self, pattern: usize) -> Self;
    /// Takes the lanes whose number has this bit from `other`.
    unsafe fn blend(self, other: Self, bit: u32) -> Self;
    /// The lanes after `count` are the greatest value.
    unsafe fn load(from: *const Self::Rank, count: usize) -> Self;
    unsafe fn store(self, to: *mut Self::Rank, count: usize);
    /// Of the first `count` lanes, writes those less than `pivot` from `low` on, and the others up to `high`, and
    /// returns the number of the former. It may spoil a vector's room at each. Those are apart, or the same.
    unsafe fn split(self, count: usize, pivot: Self, low: *mut Self::Rank, high: *mut Self::Rank) -> usize;
}

/// A bit for each of the first lanes.
#[inline(always)]
pub(crate) fn first_lanes(count: usize) -> u32 {
    (1 << count) - 1
}

/// For each mask of lanes, the order of a register's `UNITS` parts that puts those lanes first.
pub(crate) const fn masked_first<const MASKS: usize, const UNITS: usize>() -> [[u8; UNITS]; MASKS] {
    let (mut table, each, mut mask) = ([[0; UNITS]; MASKS], UNITS / MASKS.ilog2() as usize, 0);
    while mask < MASKS {
        let (mut next, mut unit) = ([mask.count_ones() as usize * each, 0], 0);
        while unit < UNITS {
            let side = &mut next[mask >> (unit / each) & 1];
            table[mask][*side] = unit as u8;
            (*side, unit) = (*side + 1, unit + 1);
        }
        mask += 1;
    }
    table
}

/// Orders every pair of elements whose numbers differ by exclusive or with `PATTERN`, if there are that many.
#[inline(always)]
unsafe fn exchange<V: Lanes, const N: usize, const PATTERN: usize>(v: &mut [V; N]) {
    let (across, within) = (PATTERN / V::COUNT, PATTERN % V::COUNT);
    // SAFETY: the caller's promise.
    unsafe {
        if across == 0 {
            for v in v {
                let (lesser, greater) = v.order(v.swizzle(within));
                *v = lesser.blend(greater, within.ilog2());
            }
        } else if across < N {
            for low in 0..N {
                if low < low ^ across {
                    // The upper vector stays reversed. It is bitonic either way, which is all that later steps need.
                    (v[low], v[low ^ across]) = v[low].order(v[low ^ across].swizzle(within));
                }
            }
        }
    }
}

/// Sorts up to `N` vectors.
#[inline(always)]
unsafe fn network<V: Lanes, const N: usize>(ranks: &mut [V::Rank]) {
    let (first, len) = (ranks.as_mut_ptr(), ranks.len());
    let count = |i: usize| len.saturating_sub(i * V::COUNT).min(V::COUNT);
    // SAFETY: the counts keep every access inside the slice, and any bits are a register.
    unsafe {
        let mut v: [V; N] = std::mem::zeroed();
        for (i, v) in v.iter_mut().enumerate() {
            *v = V::load(first.wrapping_add(i * V::COUNT), count(i));
        }
        // Each merge compares an element with its mirror image, and then at halving distances.
        macro_rules! merges {
            ($($mirror:literal: $($distance:literal)*;)+) => {$(
                if const { $mirror < N * V::COUNT } {
                    exchange::<V, N, $mirror>(&mut v);
                    $(exchange::<V, N, $distance>(&mut v);)*
                }
            )+};
        }
        merges! {
            1: ; 3: 1; 7: 2 1; 15: 4 2 1; 31: 8 4 2 1; 63: 16 8 4 2 1; 127: 32 16 8 4 2 1; 255: 64 32 16 8 4 2 1;
        }
        for (i, v) in v.into_iter().enumerate() {
            v.store(first.wrapping_add(i * V::COUNT), count(i));
        }
    }
}

/// The free space in the middle of a partition.
struct Gap<V: Lanes> {
    low: *mut V::Rank,
    high: *mut V::Rank,
}

impl<V: Lanes> Gap<V> {
    /// Puts the first `count` lanes at the two ends of the gap, which must have a vector's room at each.
    #[inline(always)]
    unsafe fn place(&mut self, v: V, count: usize, pivot: V) {
        // SAFETY: the caller's promise.
        unsafe {
            let less = v.split(count, pivot, self.low, self.high);
            (self.low, self.high) = (self.low.add(less), self.high.sub(count - less));
        }
    }
}

#[inline(always)]
unsafe fn partition_long<V: Lanes>(ranks: &mut [V::Rank], pivot: V::Rank) -> usize {
    let (block, range) = (UNROLL * V::COUNT, ranks.as_mut_ptr_range());
    // SAFETY: a block from each end is held in registers, so the free space is two blocks in all. Reading from
    // the end with less of it leaves both ends room for all that was read. A partial vector is the last to be read,
    // and then the whole gap is free.
    unsafe {
        let read = |from: *mut V::Rank| from.cast::<[V; UNROLL]>().read_unaligned();
        let (pivot, held) = (V::splat(pivot), [read(range.start), read(range.end.sub(block))]);
        let mut gap = Gap { low: range.start, high: range.end };
        let (mut low, mut high) = (range.start.add(block), range.end.sub(block));
        let mut take = |gap: &Gap<V>, count: usize| {
            let from_low = low.offset_from(gap.low) <= gap.high.offset_from(high);
            let from = if from_low { low } else { high.sub(count) };
            (low, high) = if from_low { (low.add(count), high) } else { (low, from) };
            from
        };
        let mut unread = ranks.len() - 2 * block;
        while unread >= block {
            for v in read(take(&gap, block)) {
                gap.place(v, V::COUNT, pivot);
            }
            unread -= block;
        }
        while unread > 0 {
            let count = unread.min(V::COUNT);
            let v = take(&gap, count).cast::<V>().read_unaligned();
            gap.place(v, count, pivot);
            unread -= count;
        }
        for &v in held.as_flattened() {
            gap.place(v, V::COUNT, pivot);
        }
        gap.low.offset_from(range.start) as usize
    }
}

/// Runs an expression compiled for the instruction set of `V`.
macro_rules! enabled {
    ($body:expr) => {
        V::enabled(
            #[inline(always)]
            || $body,
        )
    };
}

/// Moves the elements less than `pivot` to the front, and returns their number.
///
/// # Safety
/// The CPU must have the instruction set of `V`.
pub(crate) unsafe fn partition<V: Lanes>(ranks: &mut [V::Rank], pivot: V::Rank) -> usize {
    if ranks.len() < 2 * UNROLL * V::COUNT {
        return super::ranks::partition(ranks, pivot);
    }
    // SAFETY: the caller's promise, and there are two blocks.
    unsafe { enabled!(partition_long::<V>(ranks, pivot)) }
}

/// # Safety
/// The CPU must have the instruction set of `V`.
pub(crate) unsafe fn sort<V: Lanes>(ranks: &mut [V::Rank]) {
    // SAFETY: the caller's promise.
    unsafe { quicksort::<V>(ranks, 2 * (ranks.len() | 1).ilog2()) }
}

unsafe fn quicksort<V: Lanes>(ranks: &mut [V::Rank], depth: u32) {
    // SAFETY: the caller's promise.
    unsafe {
        match ranks.len().div_ceil(V::COUNT) {
            0..=1 => enabled!(network::<V, 1>(ranks)),
            2 => enabled!(network::<V, 2>(ranks)),
            3..=4 => enabled!(network::<V, 4>(ranks)),
            5..=8 => enabled!(network::<V, 8>(ranks)),
            9..=16 => enabled!(network::<V, 16>(ranks)),
            _ if depth == 0 => ranks.sort_unstable(),
            _ => {
                let step = ranks.len() / 16;
                let mut samples: [_; 16] = std::array::from_fn(|i| ranks[i * step + step / 2]);
                quicksort::<V>(&mut samples, 0);
                let (pivot, less) = (samples[8], partition::<V>(ranks, samples[8]));
                if less > 0 {
                    quicksort::<V>(&mut ranks[..less], depth - 1);
                    quicksort::<V>(&mut ranks[less..], depth - 1);
                } else if let Some(Ok(next)) = pivot.into().checked_add(1).map(V::Rank::try_from) {
                    // The pivot is the least, so its copies are done once they are at the front.
                    let equal = partition::<V>(ranks, next);
                    quicksort::<V>(&mut ranks[equal..], depth - 1);
                }
            }
        }
    }
}

//! Sorts many short rows at once, one in each lane. An element's place is the number of those that go before it.

use super::key::{Bits, Encoding, with_bits};
use super::{Row, Sorter};
use crate::isa::{trip_by_trip, with_isa};
use crate::tasks::{Shared, chunks};
use std::ops::Range;

/// The longest row for which counting beats a sort of its own.
pub(super) const LONGEST: usize = 8;
/// The rows that are sorted together.
pub(super) const ROWS: usize = 32;

/// A number for each row.
type Across = [u64; ROWS];

/// Gives each element the number of those with a lower rank. Equal ranks keep the order of `before`, or else their own.
#[inline(always)]
fn count(ranks: &[Across], before: Option<&[Across]>, places: &mut [Across]) {
    for (i, (own, places)) in ranks.iter().zip(places).enumerate() {
        let mut sums = [0; ROWS];
        for (j, other) in ranks.iter().enumerate() {
            trip_by_trip();
            if let Some(before) = before {
                let (theirs, ours) = (&before[j], &before[i]);
                for lane in 0..ROWS {
                    let wins_tie = (other[lane] == own[lane]) & (theirs[lane] < ours[lane]);
                    sums[lane] += u64::from((other[lane] < own[lane]) | wins_tie);
                }
            } else if j < i {
                for lane in 0..ROWS {
                    sums[lane] += u64::from(other[lane] <= own[lane]);
                }
            } else {
                for lane in 0..ROWS {
                    sums[lane] += u64::from(other[lane] < own[lane]);
                }
            }
        }
        *places = sums;
    }
}

// Each method needs the rows to be valid, and to be the caller's own in the outputs. `starts` are their first elements.
impl Sorter {
    pub(super) unsafe fn sort_short(&self, buffers: &Shared<*mut u8>, rows: Range<usize>) {
        let (len, inner, whole) = (self.spec.len, self.spec.inner, Row { buffers, start: 0 });
        let mut arrays = [[[0; ROWS]; LONGEST]; 3];
        let [ranks, mut places, mut before] = arrays.each_mut().map(|array| &mut array[..len]);
        let (mut slab, mut column) = (rows.start / inner * len * inner, rows.start % inner);
        for block in chunks(rows, ROWS) {
            let starts = &mut [0; ROWS][..block.len()];
            for start in starts.iter_mut() {
                *start = slab + column;
                (slab, column) =
                    if column + 1 == inner { (slab + len * inner, 0) } else { (slab, column + 1) };
            }
            // SAFETY: the caller's promise.
            unsafe {
                for (done, key) in self.digits.iter().rev().filter(|digit| digit.skipped == 0).enumerate() {
                    let encoding = key.encoding.in_mode();
                    with_bits!(encoding.bytes, B => self.load_ranks::<B>(whole.of(key.operand), encoding, starts, ranks));
                    std::mem::swap(&mut places, &mut before);
                    with_isa(
                        self.isa,
                        #[inline(always)]
                        |_| count(ranks, (done > 0).then_some(before), places),
                    );
                }
                for (i, ty) in
                    self.spec.operands.iter().enumerate().filter(|(i, _)| !self.spec.unwanted.contains(i))
                {
                    let place = match ty.bytes() {
                        1 => Self::place::<1>,
                        2 => Self::place::<2>,
                        4 => Self::place::<4>,
                        8 => Self::place::<8>,
                        _ => Self::place::<16>,
                    };
                    place(self, whole, i, starts, places);
                }
            }
        }
    }

    unsafe fn load_ranks<B: Bits>(
        &self,
        keys: *const B,
        encoding: Encoding,
        starts: &[usize],
        ranks: &mut [Across],
    ) {
        for (i, ranks) in ranks.iter_mut().enumerate() {
            let mut bits = [B::truncate(0); ROWS];
            // SAFETY: each row has this element.
            unsafe {
                let keys = keys.add(i * self.spec.inner);
                bits.iter_mut().zip(starts).for_each(|(bits, &start)| *bits = keys.add(start).read());
                with_isa(
                    self.isa,
                    #[inline(always)]
                    move |_| {
                        for (rank, bits) in ranks.iter_mut().zip(bits) {
                            *rank = encoding.rank(bits).into();
                        }
                    },
                );
            }
        }
    }

    unsafe fn place<const BYTES: usize>(
        &self,
        whole: Row,
        operand: usize,
        starts: &[usize],
        places: &[Across],
    ) {
        let (inner, counts) = (self.spec.inner, self.spec.counting.contains(&operand));
        // SAFETY: each place is in its row.
        unsafe {
            let [from, to] =
                [0, self.spec.operands.len()].map(|first| whole.of::<[u8; BYTES]>(first + operand));
            for (i, places) in places.iter().enumerate() {
                let position = std::array::from_fn(|byte| (i as u128).to_le_bytes()[byte]);
                for (&start, &place) in starts.iter().zip(places) {
                    let element = if counts { position } else { from.add(start + i * inner).read() };
                    to.add(start + place as usize * inner).write(element);
                }
            }
        }
    }
}

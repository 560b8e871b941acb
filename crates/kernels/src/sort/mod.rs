//! Stable sorts. A key's leading bits and the element's position make one integer, and sorting those gives the
//! permutation. Elements that tie are then sorted on the following bits, and so on through the keys.

mod key;
mod merge;
pub(crate) mod ranks;
mod short;
pub(crate) mod top_k;
pub(crate) mod vectors;

use crate::isa::with_isa;
use crate::prepared::{Kernel, Needs, Nothing};
use crate::tasks::{Nested, Shared, for_ranges};
use crate::{Comparator, Env, Isa, Parallel, Sort};
use key::{Bits, Encoding, with_bits};
use phlox_shape::{Error, Result};
use ranks::{Rank, sort_parallel};
use std::slice::from_raw_parts_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Some of a key's bits.
struct Digit {
    operand: usize,
    encoding: Encoding,
    /// How many more significant bits earlier digits have taken.
    skipped: u32,
}

struct Sorter {
    spec: Sort,
    isa: Isa,
    digits: Vec<Digit>,
    /// The low bits of an entry, which hold the position.
    position_mask: u64,
    /// Whether there is only a contiguous key, whose ranks can be sorted in the output.
    key_only: bool,
    /// Whether the threads share each row, rather than take whole ones.
    long_rows: bool,
    /// Whether rows are sorted side by side.
    short_rows: bool,
}

pub(crate) fn prepare(spec: &Sort, isa: Isa) -> Result<Box<dyn Kernel>> {
    if spec.outer == 0 || spec.len == 0 || spec.inner == 0 {
        return Ok(Box::new(Nothing));
    }
    let position_bits = spec.len.next_power_of_two().ilog2();
    let mut digits = Vec::new();
    for key in &spec.keys {
        let Some(&ty) = spec.operands.get(key.operand) else {
            return Err(Error::invalid(format!(
                "a sort of {} operands has no operand {}",
                spec.operands.len(),
                key.operand
            )));
        };
        let encoding = Encoding::new(ty, key.order, key.descending)?;
        let skips = (0..ty.bits()).step_by(64 - position_bits as usize);
        digits.extend(skips.map(|skipped| Digit { operand: key.operand, encoding, skipped }));
    }
    let key_only =
        spec.keys.len() == 1 && spec.inner == 1 && matches!(spec.operands[..], [ty] if ty.bytes() >= 4);
    let long_rows = !digits.is_empty() && spec.len >= 1 << 15 && spec.outer * spec.inner < 8;
    let short_rows =
        !digits.is_empty() && spec.len <= short::LONGEST && spec.outer * spec.inner >= short::ROWS / 4;
    let position_mask = (1 << position_bits) - 1;
    Ok(Box::new(Sorter { spec: spec.clone(), isa, digits, position_mask, key_only, long_rows, short_rows }))
}

/// The buffers of one run, and the first element of a row in each.
#[derive(Clone, Copy)]
struct Row<'a> {
    buffers: &'a Shared<*mut u8>,
    start: usize,
}

impl Row<'_> {
    unsafe fn of<T>(&self, buffer: usize) -> *mut T {
        // SAFETY: the run has this buffer, whose elements are of the size of `T`.
        unsafe { self.buffers.get().add(buffer).read().cast::<T>().add(self.start) }
    }
}

impl Kernel for Sorter {
    fn needs(&self) -> Needs {
        let Sort { outer, len, inner, .. } = self.spec;
        if self.short_rows {
            let each_ns = 2.0 + self.spec.operands.len() as f64 + 0.08 * (len * self.spec.keys.len()) as f64;
            return Needs { cost_ns: (outer * len * inner) as f64 * each_ns, ..Needs::default() };
        }
        let (entries, step_ns) = if self.digits.is_empty() { (2 * len, 4.0) } else { (len, 0.2) };
        let scratch = if self.key_only { 0 } else { entries * size_of::<u64>() };
        Needs {
            shared_scratch: if self.long_rows { scratch } else { 0 },
            thread_scratch: if self.long_rows { 0 } else { scratch },
            cost_ns: (outer * inner) as f64 * (30.0 + len as f64 * (len as f64).log2() * step_ns),
        }
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let Sort { outer, len, inner, .. } = self.spec;
        let (buffers, comparator) = (&Shared::new(buffers.as_ptr().cast_mut().cast()), env.comparator);
        let sort_row = |row: usize, entries: *mut u8, parallel: &dyn Parallel| {
            let row = Row { buffers, start: row / inner * len * inner + row % inner };
            // SAFETY: rows are separate, and `entries` is the scratch that `needs` asks for.
            unsafe {
                match self.digits.first() {
                    Some(digit) if self.key_only && digit.encoding.bytes == 4 => {
                        self.sort_keys::<u32>(row, parallel)
                    }
                    Some(_) if self.key_only => self.sort_keys::<u64>(row, parallel),
                    _ => self.sort_entries(row, entries.cast(), parallel, comparator),
                }
            }
        };
        if self.long_rows {
            (0..outer * inner).for_each(|row| sort_row(row, env.shared_scratch, env.parallel));
        } else if self.short_rows {
            // SAFETY: rows are separate.
            for_ranges(env.parallel, outer * inner, self.needs().cost_ns, &|rows, _| unsafe {
                self.sort_short(buffers, rows)
            });
        } else {
            for_ranges(env.parallel, outer * inner, self.needs().cost_ns, &|rows, scratch| {
                rows.for_each(|row| sort_row(row, scratch, &Nested(Shared::new(scratch))));
            });
        }
    }
}

// Each method needs the row to be valid, and to be the caller's own in the outputs.
impl Sorter {
    unsafe fn sort_keys<B: Bits + Rank>(&self, row: Row, parallel: &dyn Parallel) {
        let (len, encoding, merged) =
            (self.spec.len, self.digits[0].encoding.in_mode(), AtomicBool::new(false));
        // SAFETY: tasks take separate parts of the row.
        unsafe {
            let input = |start: usize, len: usize| std::slice::from_raw_parts(row.of::<B>(0).add(start), len);
            let output = |start: usize, len: usize| from_raw_parts_mut(row.of::<B>(1).add(start), len);
            for_ranges(parallel, len, 0.15 * len as f64, &|part, _| {
                let (input, output) = (input(part.start, part.len()), output(part.start, part.len()));
                let any = with_isa(
                    self.isa,
                    #[inline(always)]
                    move |_| {
                        let mut any = false;
                        for (to, &bits) in output.iter_mut().zip(input) {
                            *to = encoding.rank(bits);
                            any |= *to != encoding.total_rank(bits);
                        }
                        any
                    },
                );
                if any {
                    merged.store(true, Relaxed);
                }
            });
            sort_parallel(self.isa, output(0, len), parallel);
            let first_of = |bits: B| output(0, len).partition_point(|&rank| rank < encoding.rank(bits));
            let places = merged.load(Relaxed).then(|| [0, u64::MAX].map(|bits| first_of(B::truncate(bits))));
            for_ranges(parallel, len, 0.15 * len as f64, &|part, _| {
                let output = output(part.start, part.len());
                with_isa(
                    self.isa,
                    #[inline(always)]
                    move |_| output.iter_mut().for_each(|rank| *rank = encoding.bits(*rank)),
                );
            });
            // Zeros and NaNs have lost their own bits, which are put back in their first order.
            if let Some(mut places) = places {
                let output = output(0, len);
                for &bits in input(0, len) {
                    let (zero, nan) = encoding.class(bits);
                    if zero || nan {
                        output[places[usize::from(nan)]] = bits;
                        places[usize::from(nan)] += 1;
                    }
                }
            }
        }
    }

    unsafe fn sort_entries(
        &self,
        row: Row,
        scratch: *mut u64,
        parallel: &dyn Parallel,
        comparator: Option<Comparator>,
    ) {
        let (len, inner, operands) = (self.spec.len, self.spec.inner, &self.spec.operands);
        // SAFETY: the scratch holds the entries, and as many again for a comparator. Positions are below `len`.
        unsafe {
            let entries = from_raw_parts_mut(scratch, len);
            if self.digits.is_empty() {
                entries.iter_mut().zip(0..).for_each(|(entry, position)| *entry = position);
                if let Some(before) = comparator {
                    let flat = |position: u64| row.start + position as usize * inner;
                    merge::merge_sort(entries, from_raw_parts_mut(scratch.add(len), len), &|a, b| {
                        before(flat(a), flat(b))
                    });
                }
            } else {
                with_bits!(self.digits[0].encoding.bytes, B => self.first_entries::<B>(row, entries));
                sort_parallel(self.isa, entries, parallel);
                self.break_ties(row, entries);
            }
            let entries = &*entries;
            for_ranges(parallel, len, (len * operands.len()) as f64, &|part, _| {
                for (i, ty) in operands.iter().enumerate().filter(|(i, _)| !self.spec.unwanted.contains(i)) {
                    let permute = match ty.bytes() {
                        4 if self.spec.counting.contains(&i) => Self::positions::<4>,
                        8 if self.spec.counting.contains(&i) => Self::positions::<8>,
                        1 => Self::permute::<1>,
                        2 => Self::permute::<2>,
                        4 => Self::permute::<4>,
                        8 => Self::permute::<8>,
                        _ => Self::permute::<16>,
                    };
                    permute(self, row, i, part.start, &entries[part.clone()]);
                }
            });
        }
    }

    #[inline(always)]
    fn entry<B: Bits>(rank: B, skipped: u32, position: u64, position_mask: u64) -> u64 {
        rank.into() << (64 - 8 * size_of::<B>() as u32 + skipped) & !position_mask | position
    }

    unsafe fn first_entries<B: Bits>(&self, row: Row, entries: &mut [u64]) {
        let (encoding, inner, mask) =
            (self.digits[0].encoding.in_mode(), self.spec.inner, self.position_mask);
        // SAFETY: the row has an element for each entry.
        unsafe {
            let keys = row.of::<B>(self.digits[0].operand);
            with_isa(
                self.isa,
                #[inline(always)]
                move |_| {
                    for (i, entry) in entries.iter_mut().enumerate() {
                        *entry = Self::entry(encoding.rank(keys.add(i * inner).read()), 0, i as u64, mask);
                    }
                },
            );
        }
    }

    /// Takes entries sorted on the first digit, and sorts each run of equal ones on the rest.
    unsafe fn break_ties(&self, row: Row, entries: &mut [u64]) {
        let mask = self.position_mask;
        for digit in &self.digits[1..] {
            let (encoding, mut tied) = (digit.encoding.in_mode(), false);
            let mut mark = 0;
            for run in entries.chunk_by_mut(|a, b| (a ^ b) <= mask) {
                if run.len() > 1 {
                    tied = true;
                    // SAFETY: each position is in the row.
                    unsafe {
                        with_bits!(encoding.bytes, B => for entry in run.iter_mut() {
                            let bits = row.of::<B>(digit.operand).add((*entry & mask) as usize * self.spec.inner).read();
                            *entry = Self::entry(encoding.rank(bits), digit.skipped, *entry & mask, mask);
                        });
                        u64::sort(self.isa, run);
                    }
                }
                // From here on the leading bits only tell groups of equal elements apart, so they alternate.
                for group in run.chunk_by_mut(|a, b| (a ^ b) <= mask) {
                    group.iter_mut().for_each(|entry| *entry = *entry & mask | mark);
                    mark ^= 1 << 63;
                }
            }
            if !tied {
                break;
            }
        }
    }

    unsafe fn positions<const BYTES: usize>(&self, row: Row, operand: usize, start: usize, entries: &[u64]) {
        for (i, &entry) in entries.iter().enumerate() {
            let position = (entry & self.position_mask).to_le_bytes();
            // SAFETY: each entry has a place in the row.
            unsafe {
                let to = row
                    .of::<[u8; BYTES]>(self.spec.operands.len() + operand)
                    .add((start + i) * self.spec.inner);
                to.write(std::array::from_fn(|byte| position[byte]));
            }
        }
    }

    unsafe fn permute<const BYTES: usize>(&self, row: Row, operand: usize, start: usize, entries: &[u64]) {
        let (inner, mask) = (self.spec.inner, self.position_mask);
        // SAFETY: each position is in the row.
        unsafe {
            let (from, to) =
                (row.of::<[u8; BYTES]>(operand), row.of::<[u8; BYTES]>(self.spec.operands.len() + operand));
            for (i, &entry) in entries.iter().enumerate() {
                to.add((start + i) * inner).write(from.add((entry & mask) as usize * inner).read());
            }
        }
    }
}

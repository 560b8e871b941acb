//! The loops of one task of a blocked product.

use super::ahead::{Lines, Upcoming, UpcomingPanels};
use super::blocked::{BAND, Blocked, Fetch, MAX_SEGMENTS};
use super::gather::Source;
use super::index::{Point, Walk};
use super::shared::Packed;
use super::tile::{MAX_ROWS, Segment, Strip};
use smallvec::SmallVec;
use std::cell::Cell;
use std::ops::Range;

/// This many strips widen a kept `b` for themselves in less time than a pass over it takes.
const FEW_STRIPS: usize = 8;

type Segments = SmallVec<[Segment; MAX_SEGMENTS]>;

/// One block of the output, and the terms to sum into it.
pub(super) struct Task<'a> {
    pub product: &'a Blocked,
    pub a: Source<'a>,
    pub b: Source<'a>,
    /// The packed copy of `b`, if the tasks share one, and this task's batch.
    pub packed: Option<(&'a Packed, usize)>,
    pub c: *mut u8,
    pub c_origin: isize,
    pub m: Range<usize>,
    pub n: Range<usize>,
    pub k: Range<usize>,
    /// Where the sums of row `m.start` go, and the bytes between rows, if not straight to the output.
    pub sums: Option<(*mut u8, usize)>,
    pub scratch: *mut u8,
}

/// The height of the next strip. Two rows alone cannot keep the multipliers busy, so the last two strips share.
#[inline(always)]
pub(super) fn strip_rows(left: usize, height: usize) -> usize {
    if left > height && left <= height + 2 { (left / 2).next_multiple_of(2) } else { left.min(height) }
}

impl Task<'_> {
    /// # Safety
    /// The ranges must be within the product's limits, and the block of the output be this task's alone.
    pub unsafe fn run(&self) {
        let mut start = self.k.start;
        // An empty sum still takes one block, which writes the zeros.
        loop {
            let k = self.depth_from(start);
            start = k.end;
            // SAFETY: the caller's promise.
            unsafe { self.run_block(k) };
            if start == self.k.end {
                break;
            }
        }
    }

    fn depth_from(&self, start: usize) -> Range<usize> {
        start..self.k.end.min(start + self.product.depth)
    }

    /// The terms and columns of the block after `k`. A thread's next task is usually the next columns.
    fn next_block(&self, k: &Range<usize>) -> (Range<usize>, Range<usize>) {
        let Range { start, end } = self.n;
        if k.end < self.k.end {
            (self.depth_from(k.end), start..end)
        } else {
            (self.depth_from(self.k.start), end..self.product.b.columns.len.min(2 * end - start))
        }
    }

    /// That block's part of a kept copy of `b`.
    fn upcoming_panels(&self, k: &Range<usize>, strips: usize) -> Option<UpcomingPanels> {
        let ((copy, batch), (k, n)) = (self.packed.filter(|packed| packed.0.is_kept)?, self.next_block(k));
        let (words, width) =
            (k.len().div_ceil(self.product.arithmetic.group), self.product.arithmetic.tiles.width());
        Some(UpcomingPanels::new(copy.panels(batch, k.start, &n), words, width, strips))
    }

    /// What the block after `k` will read from memory before it can start. That is `b` if it is packed, and both
    /// operands of a weight gradient, which reads them in place and only once.
    fn upcoming(&self, k: &Range<usize>) -> [Option<Upcoming<'_>>; 2] {
        let Blocked { a, b, a_fetch, b_fetch, arithmetic, .. } = self.product;
        let gradient = *a_fetch == Fetch::Clipped && k.end < self.k.end;
        let (k, n) = self.next_block(k);
        // The bands overlap in memory, so the last one stands for all.
        let band = self.m.end.saturating_sub(a.rows.alike).max(self.m.start)..self.m.end;
        let of_a = gradient.then(|| Upcoming {
            source: self.a,
            bytes: arithmetic.a.bytes,
            rows: (&a.columns, k.clone()),
            columns: (&a.rows, band),
        });
        let is_packed_here = *b_fetch != Fetch::InPlace && self.packed.is_none();
        let of_b = (gradient || b.far && is_packed_here && !n.is_empty()).then(|| {
            let (rows, columns) = ((&b.rows, k), (&b.columns, n));
            let (rows, columns) = if *b_fetch == Fetch::Columns { (columns, rows) } else { (rows, columns) };
            Upcoming { source: self.b, bytes: arithmetic.b.bytes, rows, columns }
        });
        [of_a, of_b]
    }

    /// Lists where a row has terms `k`, leaving out the padding if the row's place is given.
    fn list_segments(&self, k: &Range<usize>, place: Option<Point>, segments: &mut Segments) {
        let (a, arithmetic) = (&self.product.a, &self.product.arithmetic);
        let (run, shift, mut before) = (a.columns.run, arithmetic.group.trailing_zeros(), 0);
        segments.clear();
        for (start, part) in a.columns.runs(k.clone()) {
            let inside = place.map_or(part.clone(), |place| run.clip(place + start, &a.bounds));
            let real = part.start.max(inside.start)..part.end.min(inside.end);
            if !real.is_empty() {
                let offset = (start.offset + real.start as isize * run.stride) * arithmetic.a.bytes as isize;
                let b_row = (before + real.start - part.start) >> shift;
                segments.push(Segment { offset, b_row, words: real.len() >> shift });
            }
            before += part.len();
        }
    }

    /// Points at the next rows of `a` where they are, and returns whether none of them meets padding.
    #[inline(always)]
    fn locate_rows(&self, walk: &mut Walk, pointers: &mut [*const u8]) -> bool {
        let (a, bytes) = (&self.product.a, self.product.arithmetic.a.bytes as isize);
        let address = |offset: isize| self.a.base.wrapping_offset(offset.wrapping_mul(bytes));
        let inside =
            |first: Point, last: Point| a.bounds.contain(first) & a.bounds.contain(last + a.columns.last);
        if let Some((first, step)) = walk.line(pointers.len()) {
            let (first, count) = (self.a.origin + first, pointers.len());
            let mut offset = first.offset;
            for pointer in pointers {
                *pointer = address(offset);
                offset = offset.wrapping_add(step.offset);
            }
            return inside(first, first + step * (count - 1));
        }
        pointers.iter_mut().fold(true, |all, pointer| {
            let at = self.a.origin + walk.step();
            *pointer = address(at.offset);
            all & inside(at, at)
        })
    }

    /// Finds the next rows of the output, the first of which is `row`, and where their sums go.
    #[inline(always)]
    fn locate_sums(
        &self,
        walk: &mut Walk,
        row: usize,
        offsets: &mut [isize],
        sums: &mut [*mut u8; MAX_ROWS],
    ) {
        let product = self.product;
        let line = walk.line(offsets.len());
        // Sums that are finished in one block need only a strip's room.
        let slot = if product.is_gathered && product.depth >= product.a.columns.len {
            0
        } else {
            row - self.m.start
        };
        for (r, (offset, to)) in offsets.iter_mut().zip(sums).enumerate() {
            *offset = self.c_origin
                + line.map_or_else(|| walk.step().offset, |(first, step)| (first + step * r).offset);
            *to = match self.sums {
                Some((sums, step)) => sums.wrapping_add(step * (slot + r)),
                None => self.c.wrapping_add((*offset as usize + self.n.start) * product.arithmetic.tiles.sum),
            };
        }
    }

    unsafe fn run_block(&self, k: Range<usize>) {
        let (product, tiles, fetch) = (self.product, &self.product.arithmetic.tiles, self.product.a_fetch);
        let (word, words, height) =
            (tiles.word, k.len().div_ceil(product.arithmetic.group), tiles.height(self.n.len()));
        let (packed, mut in_place) = ([Segment { offset: 0, b_row: 0, words }], Segments::new());
        if fetch == Fetch::InPlace {
            self.list_segments(&k, None, &mut in_place);
        }
        let (mut a_rows, mut c_rows) = (product.a.rows.walk(self.m.start), product.c.rows.walk(self.m.start));
        let (mut lines, strips) = (Lines::new(), self.m.len().div_ceil(height).max(1));
        let mut upcoming =
            self.upcoming(&k).map(|block| block.map(|block| (block.rows.1.len().div_ceil(strips), block)));
        let mut upcoming_panels = self.upcoming_panels(&k, strips);
        let (mut row, mut band) = (self.m.start, self.m.start..self.m.start);
        let (mut a, mut c, mut offsets) = ([self.a.base; MAX_ROWS], [self.c; MAX_ROWS], [0; MAX_ROWS]);
        // SAFETY: `a` is read in place only within its bounds. Everything else is in the areas that the product
        // reserved, or in this task's block of the output.
        unsafe {
            let copy = self.scratch.add(product.areas.a);
            let is_kept = self.packed.is_some_and(|packed| packed.0.is_kept);
            let widening = product.arithmetic.widening.filter(|_| is_kept && strips <= FEW_STRIPS);
            let tiles = widening.as_ref().unwrap_or(tiles);
            let panels = match self.packed {
                Some((copy, batch)) if is_kept && widening.is_none() => {
                    product.widened(copy.panels(batch, k.start, &self.n), &k, self.scratch)
                }
                Some((copy, batch)) => copy.panels(batch, k.start, &self.n),
                None => product.panels(self.b, k.clone(), self.n.clone(), self.scratch),
            };
            let start = if product.arithmetic.biased {
                product.bias_correction(panels, words, self.scratch)
            } else {
                std::ptr::null()
            };
            while row < self.m.end {
                if row == band.end {
                    band = row..self.m.end;
                    if fetch == Fetch::Columns {
                        band.end = band.end.min(row + BAND);
                        product.pack_band(self.a, band.clone(), k.clone(), copy);
                    } else if fetch == Fetch::Clipped {
                        band.end = band.end.min((row + 1).next_multiple_of(product.a.rows.alike));
                        self.list_segments(
                            &k,
                            Some(self.a.origin + product.a.rows.point(row)),
                            &mut in_place,
                        );
                    }
                }
                let rows = strip_rows(band.end - row, height);
                let direct = matches!(fetch, Fetch::InPlace | Fetch::Clipped)
                    && (self.locate_rows(&mut a_rows, &mut a[..rows]) || fetch == Fetch::Clipped);
                let (mut a_step, mut segments) =
                    (product.a.columns.run.stride * word as isize, &in_place[..]);
                if !direct {
                    let (first, row_bytes, word_bytes) = match fetch {
                        Fetch::Columns => (copy.add((row - band.start) * word), word, BAND * word),
                        _ => (copy, product.pack_rows(self.a, row..row + rows, k.clone(), copy), word),
                    };
                    (0..MAX_ROWS).for_each(|r| a[r] = first.wrapping_add(r * row_bytes));
                    (a_step, segments) = (word_bytes as isize, &packed);
                }
                if rows % 2 == 1 {
                    a[rows] = a[0];
                }
                self.locate_sums(&mut c_rows, row, &mut offsets[..rows], &mut c);
                if product.a.far && matches!(fetch, Fetch::InPlace | Fetch::Rows) {
                    let (rows, columns) =
                        ((&product.a.rows, row + rows..self.m.end), (&product.a.columns, k.clone()));
                    let bytes = product.arithmetic.a.bytes;
                    lines.add(&mut Upcoming { source: self.a, bytes, rows, columns }, height);
                }
                for (rows_per_strip, block) in upcoming.iter_mut().flatten() {
                    lines.add(block, *rows_per_strip);
                }
                if let Some(block) = &mut upcoming_panels {
                    lines.add_panels(block);
                }
                let (accumulate, ahead) = (k.start > self.k.start, Cell::new(lines.take()));
                tiles.multiply(
                    &Strip { a: &a, a_step, segments, c: &c, rows, accumulate, start, ahead },
                    panels,
                );
                if k.end == self.k.end && product.is_gathered {
                    for (&sums, &offset) in c.iter().zip(&offsets[..rows]) {
                        product.write_row(sums, self.c, offset, self.n.clone());
                    }
                }
                row += rows;
            }
        }
    }
}

//! The loops of one task of a blocked product.

use super::ahead::{Lines, Upcoming, UpcomingPanels};
use super::blocked::{Access, BAND, Blocked, MAX_SEGMENTS};
use super::gather::Source;
use super::index::{Point, Walk};
use super::shared::Packed;
use super::tile::{MAX_ROWS, Segment, Strip};
use smallvec::SmallVec;
use std::cell::Cell;
use std::ops::Range;

type Segments = SmallVec<[Segment; MAX_SEGMENTS]>;

/// One block of the output, and the terms to sum into it.
pub(super) struct Task<'a> {
    pub plan: &'a Blocked,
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
    /// The ranges must be within the plan's limits, and the block of the output be this task's alone.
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
        start..self.k.end.min(start + self.plan.depth)
    }

    /// The terms and columns of the block after `k`. A thread's next task is usually the next columns.
    fn next_block(&self, k: &Range<usize>) -> (Range<usize>, Range<usize>) {
        let Range { start, end } = self.n;
        if k.end < self.k.end {
            (self.depth_from(k.end), start..end)
        } else {
            (self.depth_from(self.k.start), end..self.plan.b.columns.len.min(2 * end - start))
        }
    }

    /// That block's part of a kept copy of `b`.
    fn upcoming_panels(&self, k: &Range<usize>, strips: usize) -> Option<UpcomingPanels> {
        let ((copy, batch), (k, n)) = (self.packed.filter(|packed| packed.0.is_kept)?, self.next_block(k));
        let (words, width) =
            (k.len().div_ceil(self.plan.arithmetic.group), self.plan.arithmetic.tiles.width());
        Some(UpcomingPanels::new(copy.panels(batch, k.start, &n), words, width, strips))
    }

    /// What the block after `k` will read from memory before it can start. That is `b` if it is packed, and both
    /// operands of a weight gradient, which reads them in place and only once.
    fn upcoming(&self, k: &Range<usize>) -> [Option<Upcoming<'_>>; 2] {
        let Blocked { a, b, a_access, b_access, arithmetic, .. } = self.plan;
        let gradient = *a_access == Access::Clipped && k.end < self.k.end;
        let (k, n) = self.next_block(k);
        // The bands overlap in memory, so the last one stands for all.
        let band = self.m.end.saturating_sub(a.rows.alike).max(self.m.start)..self.m.end;
        let of_a = gradient.then(|| Upcoming {
            source: self.a,
            bytes: arithmetic.a.bytes,
            rows: (&a.columns, k.clone()),
            columns: (&a.rows, band),
        });
        let is_packed_here = *b_access != Access::InPlace && self.packed.is_none();
        let of_b = (gradient || b.far && is_packed_here && !n.is_empty()).then(|| {
            let (rows, columns) = ((&b.rows, k), (&b.columns, n));
            let (rows, columns) =
                if *b_access == Access::Columns { (columns, rows) } else { (rows, columns) };
            Upcoming { source: self.b, bytes: arithmetic.b.bytes, rows, columns }
        });
        [of_a, of_b]
    }

    /// Lists where a row has terms `k`, leaving out the padding if the row's place is given.
    fn list_segments(&self, k: &Range<usize>, place: Option<Point>, segments: &mut Segments) {
        let (a, arithmetic) = (&self.plan.a, &self.plan.arithmetic);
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
        let (a, bytes) = (&self.plan.a, self.plan.arithmetic.a.bytes as isize);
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
        let plan = self.plan;
        let line = walk.line(offsets.len());
        // Sums that are finished in one block need only a strip's room.
        let slot = if plan.staged && plan.depth >= plan.a.columns.len { 0 } else { row - self.m.start };
        for (r, (offset, to)) in offsets.iter_mut().zip(sums).enumerate() {
            *offset = self.c_origin
                + line.map_or_else(|| walk.step().offset, |(first, step)| (first + step * r).offset);
            *to = match self.sums {
                Some((sums, step)) => sums.wrapping_add(step * (slot + r)),
                None => self.c.wrapping_add((*offset as usize + self.n.start) * plan.arithmetic.tiles.sum),
            };
        }
    }

    unsafe fn run_block(&self, k: Range<usize>) {
        let (plan, tiles, access) = (self.plan, &self.plan.arithmetic.tiles, self.plan.a_access);
        let (word, words, height) =
            (tiles.word, k.len().div_ceil(plan.arithmetic.group), tiles.height(self.n.len()));
        let (packed, mut in_place) = ([Segment { offset: 0, b_row: 0, words }], Segments::new());
        if access == Access::InPlace {
            self.list_segments(&k, None, &mut in_place);
        }
        let (mut a_rows, mut c_rows) = (plan.a.rows.walk(self.m.start), plan.c.rows.walk(self.m.start));
        let (mut lines, strips) = (Lines::new(), self.m.len().div_ceil(height).max(1));
        let mut upcoming =
            self.upcoming(&k).map(|block| block.map(|block| (block.rows.1.len().div_ceil(strips), block)));
        let mut upcoming_panels = self.upcoming_panels(&k, strips);
        let (mut row, mut band) = (self.m.start, self.m.start..self.m.start);
        let (mut a, mut c, mut offsets) = ([self.a.base; MAX_ROWS], [self.c; MAX_ROWS], [0; MAX_ROWS]);
        // SAFETY: `a` is read in place only within its bounds. Everything else is in the areas that the plan
        // reserved, or in this task's block of the output.
        unsafe {
            let copy = self.scratch.add(plan.areas.a);
            let panels = match self.packed {
                Some((copy, batch)) if copy.is_kept => {
                    plan.widened(copy.panels(batch, k.start, &self.n), &k, self.scratch)
                }
                Some((copy, batch)) => copy.panels(batch, k.start, &self.n),
                None => plan.panels(self.b, k.clone(), self.n.clone(), self.scratch),
            };
            let start = if plan.arithmetic.biased {
                plan.bias_correction(panels, words, self.scratch)
            } else {
                std::ptr::null()
            };
            while row < self.m.end {
                if row == band.end {
                    band = row..self.m.end;
                    if access == Access::Columns {
                        band.end = band.end.min(row + BAND);
                        plan.pack_band(self.a, band.clone(), k.clone(), copy);
                    } else if access == Access::Clipped {
                        band.end = band.end.min((row + 1).next_multiple_of(plan.a.rows.alike));
                        self.list_segments(&k, Some(self.a.origin + plan.a.rows.point(row)), &mut in_place);
                    }
                }
                let rows = strip_rows(band.end - row, height);
                let direct = matches!(access, Access::InPlace | Access::Clipped)
                    && (self.locate_rows(&mut a_rows, &mut a[..rows]) || access == Access::Clipped);
                let (mut a_step, mut segments) = (plan.a.columns.run.stride * word as isize, &in_place[..]);
                if !direct {
                    let (first, row_bytes, word_bytes) = match access {
                        Access::Columns => (copy.add((row - band.start) * word), word, BAND * word),
                        _ => (copy, plan.pack_rows(self.a, row..row + rows, k.clone(), copy), word),
                    };
                    (0..MAX_ROWS).for_each(|r| a[r] = first.wrapping_add(r * row_bytes));
                    (a_step, segments) = (word_bytes as isize, &packed);
                }
                if rows % 2 == 1 {
                    a[rows] = a[0];
                }
                self.locate_sums(&mut c_rows, row, &mut offsets[..rows], &mut c);
                if plan.a.far && matches!(access, Access::InPlace | Access::Rows) {
                    let (rows, columns) =
                        ((&plan.a.rows, row + rows..self.m.end), (&plan.a.columns, k.clone()));
                    let bytes = plan.arithmetic.a.bytes;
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
                if k.end == self.k.end && plan.staged {
                    for (&sums, &offset) in c.iter().zip(&offsets[..rows]) {
                        plan.write_row(sums, self.c, offset, self.n.clone());
                    }
                }
                row += rows;
            }
        }
    }
}

//! Lists of the cache lines that will be needed next. The microkernel prefetches one at each step, so that
//! memory is read while the multipliers work.

use super::gather::Source;
use super::index::Index;
use super::tile::{LineRun, Panels};
use std::mem::MaybeUninit;
use std::ops::Range;

const CAPACITY: usize = 128;
/// Hardware prefetching takes over after this many lines of a row.
const ROW_LINES: usize = 64;
const LINE: usize = 64;

/// Rows of an operand that have yet to be listed.
pub(super) struct Upcoming<'a> {
    pub source: Source<'a>,
    /// The size of an element.
    pub bytes: usize,
    pub rows: (&'a Index, Range<usize>),
    pub columns: (&'a Index, Range<usize>),
}

/// Rows of packed panels that have yet to be listed.
pub(super) struct UpcomingPanels {
    panels: Panels,
    /// The lines of each panel.
    each: usize,
    /// The lines of all of them in turn, and how many each strip asks for.
    lines: Range<usize>,
    share: usize,
}

impl UpcomingPanels {
    /// So many `rows` of panels that are `width` columns wide, spread over `strips`.
    pub fn new(panels: Panels, rows: usize, width: usize, strips: usize) -> Self {
        let each = (rows * panels.row_step as usize).div_ceil(LINE);
        let lines = 0..each * panels.columns.div_ceil(width);
        Self { panels, each, share: lines.len().div_ceil(strips), lines }
    }
}

pub(super) struct Lines {
    lines: [MaybeUninit<LineRun>; CAPACITY],
    len: usize,
}

impl Lines {
    #[inline(always)]
    pub fn new() -> Self {
        Self { lines: [const { MaybeUninit::uninit() }; CAPACITY], len: 0 }
    }

    /// Takes up to `rows` rows from `block`, and lists their lines if they are contiguous and there is room.
    #[inline(always)]
    pub fn add(&mut self, block: &mut Upcoming, rows: usize) {
        let (columns, first, rows) = (block.columns.0, block.rows.1.start, rows.min(block.rows.1.len()));
        block.rows.1.start += rows;
        if rows == 0 || columns.run.stride != 1 || columns.run.len * block.bytes < LINE {
            return;
        }
        let mut list = |offset: isize, elements: usize| {
            let offset = block.source.origin.offset.wrapping_add(offset);
            let row = block.source.base.wrapping_offset(offset.wrapping_mul(block.bytes as isize));
            if let Some(entry) = self.lines.get_mut(self.len) {
                entry
                    .write((row, (row.addr() % LINE + elements * block.bytes).div_ceil(LINE).min(ROW_LINES)));
                self.len += 1;
            }
        };
        let (range, rows) = (&block.columns.1, first..first + rows.min(CAPACITY));
        if columns.is_linear() && block.rows.0.is_linear() {
            let stride = block.rows.0.run.stride;
            return rows.for_each(|row| list(row as isize * stride + range.start as isize, range.len()));
        }
        for (start, part) in columns.runs(range.clone()) {
            let mut walk = block.rows.0.walk(first);
            for _ in rows.clone() {
                list((start + walk.step()).offset.wrapping_add(part.start as isize), part.len());
            }
        }
    }

    /// Takes one strip's lines from `block`, in runs that are short enough for any microkernel's call.
    #[inline(always)]
    pub fn add_panels(&mut self, block: &mut UpcomingPanels) {
        let UpcomingPanels { panels, each, lines, share } = block;
        let end = lines.end.min(lines.start + *share);
        while lines.start < end && self.len < CAPACITY {
            let (panel, line) = (lines.start / *each, lines.start % *each);
            let run = (*each - line).min(end - lines.start).min(ROW_LINES / 4);
            self.lines[self.len]
                .write((panels.first.wrapping_add(panel * panels.panel_step + line * LINE), run));
            (self.len, lines.start) = (self.len + 1, lines.start + run);
        }
    }

    /// Empties the list, and returns what it held.
    #[inline(always)]
    pub fn take(&mut self) -> &[LineRun] {
        // SAFETY: the first `len` entries have been written.
        unsafe { std::slice::from_raw_parts(self.lines.as_ptr().cast(), std::mem::take(&mut self.len)) }
    }
}

//! Preparing the operands of a blocked product for the microkernel.

use super::arithmetic::Arithmetic;
use super::blocked::{BAND, Blocked, Fetch, TURN_WORDS};
use super::gather::{Cutout, ONE_PANEL, Source, interleave};
use super::tile::{MAX_ROWS, Panels, Segment, Strip};
use crate::tasks::chunks;
use crate::transpose::transpose_matrix;
use std::ops::Range;

// Every method needs `source` to be the product's operand, ranges within its limits, and a task's scratch.
impl Blocked {
    /// Rows `k` and columns `n` of `b`.
    pub(super) unsafe fn panels(
        &self,
        source: Source,
        k: Range<usize>,
        n: Range<usize>,
        scratch: *mut u8,
    ) -> Panels {
        let (tiles, group, b) = (&self.arithmetic.tiles, self.arithmetic.group, &self.b);
        let (word, columns) = (tiles.word, n.len());
        let whole_vectors = columns.is_multiple_of(tiles.lanes);
        if self.b_fetch == Fetch::InPlace && whole_vectors {
            let row_step = b.rows.run.stride * word as isize;
            return Panels {
                first: self.corner(source, &k, &n),
                row_step,
                panel_step: tiles.width() * word,
                columns,
            };
        }
        let width = tiles.width().min(columns.next_multiple_of(tiles.lanes));
        let (first, panel_step) =
            (scratch.wrapping_add(self.areas.b), k.len().div_ceil(group) * width * word);
        let panels = Panels { first, row_step: (width * word) as isize, panel_step, columns };
        // SAFETY: the product reserved room for the panels.
        unsafe { self.pack((source, &self.arithmetic), k, n, panels, scratch) };
        panels
    }

    /// Copies rows `k` and columns `n` of `b` into panels that have room for them.
    pub(super) unsafe fn pack(
        &self,
        (source, arithmetic): (Source, &Arithmetic),
        k: Range<usize>,
        n: Range<usize>,
        panels: Panels,
        scratch: *mut u8,
    ) {
        let (tiles, group, b) = (&arithmetic.tiles, arithmetic.group, &self.b);
        let (to, row_bytes) = (panels.first.cast_mut(), panels.row_step as usize);
        let (width, panel_words) = (row_bytes / tiles.word, panels.panel_step / tiles.word);
        // SAFETY: the caller's promise.
        unsafe {
            if !n.len().is_multiple_of(tiles.lanes) {
                to.add(n.len() / width * panels.panel_step)
                    .write_bytes(0, k.len().div_ceil(group) * row_bytes);
            }
            if self.b_fetch == Fetch::Columns {
                for (i, n) in chunks(n, width).enumerate() {
                    self.turn_panel(
                        (source, arithmetic),
                        k.clone(),
                        n,
                        to.add(i * panels.panel_step),
                        width,
                        scratch,
                    );
                }
            } else if group > 1 {
                self.interleave_rows(source, k, n, panels, scratch);
            } else {
                let (rows, columns, panels) = ((&b.rows, k), (&b.columns, n), (width, panel_words));
                (arithmetic.b.gather)(
                    self.isa,
                    &Cutout { source, rows, columns, to, row_step: width, panels },
                );
            }
        }
    }

    fn corner(&self, source: Source, k: &Range<usize>, n: &Range<usize>) -> *const u8 {
        let corner = source.origin + self.b.rows.point(k.start) + self.b.columns.point(n.start);
        source.base.wrapping_offset(corner.offset * self.arithmetic.b.bytes as isize)
    }

    /// Packs one panel of a column-major `b`.
    unsafe fn turn_panel(
        &self,
        (source, arithmetic): (Source, &Arithmetic),
        k: Range<usize>,
        n: Range<usize>,
        to: *mut u8,
        width: usize,
        scratch: *mut u8,
    ) {
        let (word, group, b) = (arithmetic.tiles.word, arithmetic.group, &self.b);
        let row_bytes = (width * word) as isize;
        // SAFETY: the panel has a row for each word, and the turning area holds `TURN_WORDS` of each column.
        unsafe {
            if b.is_plain()
                && arithmetic.b.verbatim
                && b.rows.run.stride == 1
                && k.len().is_multiple_of(group)
            {
                let from =
                    (self.corner(source, &k, &n), b.columns.run.stride * self.arithmetic.b.bytes as isize);
                return transpose_matrix(self.isa, word, from, (to, row_bytes), n.len(), k.len() / group);
            }
            let (turn, row_step) = (scratch.add(self.areas.turn), TURN_WORDS * group);
            for (i, k) in chunks(k, row_step).enumerate() {
                let words = k.len().div_ceil(group);
                if words * group > k.len() {
                    turn.write_bytes(0, n.len() * TURN_WORDS * word);
                }
                let (rows, columns) = ((&b.columns, n.clone()), (&b.rows, k));
                let block = Cutout { source, rows, columns, to: turn, row_step, panels: ONE_PANEL };
                (arithmetic.b.gather)(self.isa, &block);
                let (from, to) = (
                    (turn.cast_const(), (TURN_WORDS * word) as isize),
                    to.add(i * TURN_WORDS * width * word),
                );
                transpose_matrix(self.isa, word, from, (to, row_bytes), n.len(), words);
            }
        }
    }

    /// Packs a row-major `b` whose words hold several rows.
    unsafe fn interleave_rows(
        &self,
        source: Source,
        k: Range<usize>,
        n: Range<usize>,
        panels: Panels,
        scratch: *mut u8,
    ) {
        let (word, group, b) = (self.arithmetic.tiles.word, self.arithmetic.group, &self.b);
        let padded = n.len().next_multiple_of(self.arithmetic.tiles.lanes);
        // SAFETY: the turning area holds eight rows of words, and each panel a row for each word.
        unsafe {
            let pack = |from: *const u8, step: isize, row: usize, words: usize| {
                let to = Panels { first: panels.first.offset(row as isize * panels.row_step), ..panels };
                match (word / group, word) {
                    (1, 4) => interleave::<u8, u32>(self.isa, from, step, to, words),
                    (1, _) => interleave::<u8, u64>(self.isa, from, step, to, words),
                    (_, 4) => interleave::<u16, u32>(self.isa, from.cast(), step, to, words),
                    _ => interleave::<u16, u64>(self.isa, from.cast(), step, to, words),
                }
            };
            let whole = padded == n.len() && k.len().is_multiple_of(group);
            if whole && b.is_plain() && self.arithmetic.b.verbatim && b.columns.run.stride == 1 {
                return pack(self.corner(source, &k, &n), b.rows.run.stride, 0, k.len() / group);
            }
            let turn = scratch.add(self.areas.turn);
            for (i, k) in chunks(k, 8 * group).enumerate() {
                let words = k.len().div_ceil(group);
                if words * group > k.len() || padded > n.len() {
                    turn.write_bytes(0, words * padded * word);
                }
                let (rows, columns) = ((&b.rows, k), (&b.columns, n.clone()));
                let block = Cutout { source, rows, columns, to: turn, row_step: padded, panels: ONE_PANEL };
                (self.arithmetic.b.gather)(self.isa, &block);
                pack(turn, padded as isize, 8 * i, words);
            }
        }
    }

    /// The row at which sums start if `a` is biased: minus the bias times the sum of each column.
    pub(super) unsafe fn bias_correction(&self, panels: Panels, words: usize, scratch: *mut u8) -> *const u8 {
        let columns = panels.columns.next_multiple_of(self.arithmetic.tiles.lanes);
        let (bias, segments) = ([0x80u8; 4], &[Segment { offset: 0, b_row: 0, words }]);
        // SAFETY: the product reserved a padded row of s32, and the strip reads the same word at every step.
        unsafe {
            let row = scratch.add(self.areas.start);
            let rows = [row; MAX_ROWS];
            let strip = Strip { a: &[bias.as_ptr(); MAX_ROWS], segments, ..Strip::row(&rows) };
            self.arithmetic.tiles.multiply(&strip, Panels { columns, ..panels });
            std::slice::from_raw_parts_mut(row.cast::<i32>(), columns).iter_mut().for_each(|x| *x = -*x);
            row
        }
    }

    /// Copies a strip of `a` row by row, and returns the bytes between its rows.
    pub(super) unsafe fn pack_rows(
        &self,
        source: Source,
        m: Range<usize>,
        k: Range<usize>,
        to: *mut u8,
    ) -> usize {
        let (word, group) = (self.arithmetic.tiles.word, self.arithmetic.group);
        let words = k.len().div_ceil(group);
        let row_bytes = (words * word).next_multiple_of(64);
        // SAFETY: the product reserved room for a strip.
        unsafe {
            if words * group > k.len() {
                (0..m.len())
                    .for_each(|row| to.add(row * row_bytes + (words - 1) * word).write_bytes(0, word));
            }
            let (rows, columns, row_step) =
                ((&self.a.rows, m), (&self.a.columns, k), row_bytes / word * group);
            (self.arithmetic.a.gather)(
                self.isa,
                &Cutout { source, rows, columns, to, row_step, panels: ONE_PANEL },
            );
        }
        row_bytes
    }

    /// Copies up to [`BAND`] rows of `a` column by column.
    pub(super) unsafe fn pack_band(&self, source: Source, m: Range<usize>, k: Range<usize>, to: *mut u8) {
        let (rows, columns) = ((&self.a.columns, k), (&self.a.rows, m));
        // SAFETY: the product reserved room for a band.
        unsafe {
            (self.arithmetic.a.gather)(
                self.isa,
                &Cutout { source, rows, columns, to, row_step: BAND, panels: ONE_PANEL },
            )
        }
    }
}

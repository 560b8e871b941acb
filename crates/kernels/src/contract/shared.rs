//! One packed copy of all of `b`, which the threads make together and every task reads.
//!
//! For each batch it holds the panels one after another, each with a row for every word of `k`.

use super::blocked::{Blocked, TURN_WORDS};
use super::gather::Source;
use super::tile::Panels;
use crate::Parallel;
use crate::tasks::{Shared, for_ranges};

const PACKED_BYTES_PER_NS: f64 = 10.0;

impl Blocked {
    /// The bytes of a panel's row, and of the whole panel.
    fn shared_steps(&self) -> (usize, usize) {
        let tiles = &self.arithmetic.tiles;
        let row = tiles.width().min(self.c.columns.len.next_multiple_of(tiles.lanes)) * tiles.word;
        (row, row * self.a.columns.len.div_ceil(self.arithmetic.group))
    }

    fn panel_count(&self) -> usize {
        self.c.columns.len.div_ceil(self.arithmetic.tiles.width())
    }

    pub(super) fn shared_bytes(&self) -> usize {
        self.shared_steps().1.saturating_mul(self.panel_count()).saturating_mul(self.c.batch.len)
    }

    /// Where a batch's part of the copy starts.
    pub(super) fn shared_batch(&self, copy: *const u8, batch: usize) -> *const u8 {
        copy.wrapping_add(batch * self.panel_count() * self.shared_steps().1)
    }

    /// A batch's panels from a term that starts a word, and a column that starts a panel.
    pub(super) fn shared_panels(
        &self,
        batch: *const u8,
        term: usize,
        column: usize,
        columns: usize,
    ) -> Panels {
        let (row_step, panel_step) = self.shared_steps();
        let offset =
            column / self.arithmetic.tiles.width() * panel_step + term / self.arithmetic.group * row_step;
        Panels { first: batch.wrapping_add(offset), row_step: row_step as isize, panel_step, columns }
    }

    /// # Safety
    /// `b` is the plan's operand, and `copy` has room for [`Self::shared_bytes`].
    pub(super) unsafe fn pack_shared(&self, b: &Shared<u8>, copy: &Shared<u8>, parallel: &dyn Parallel) {
        let (k, n, width) = (self.a.columns.len, self.c.columns.len, self.arithmetic.tiles.width());
        let (terms, panels) = (TURN_WORDS * self.arithmetic.group, self.panel_count());
        let (bands, cost_ns) = (k.div_ceil(terms), self.shared_bytes() as f64 / PACKED_BYTES_PER_NS);
        for_ranges(parallel, self.c.batch.len * bands * panels, cost_ns, &|mut units, scratch| {
            while !units.is_empty() {
                let (band, panel) = (units.start / panels, units.start % panels);
                // The plan's area for conversions holds the rows of one block.
                let count = units.len().min(panels - panel).min((self.width / width).max(1));
                let (batch, term) = (band / bands, band % bands * terms);
                let (k, n) = (term..k.min(term + terms), panel * width..n.min((panel + count) * width));
                let origin = self.b.origin + self.b.batch.point(batch);
                let to = self.shared_panels(self.shared_batch(copy.get(), batch), k.start, n.start, n.len());
                // SAFETY: each unit is its own rows of its own panel.
                unsafe {
                    self.pack(Source { base: b.get(), origin, bounds: &self.b.bounds }, k, n, to, scratch)
                };
                units.start += count;
            }
        });
    }
}

//! One packed copy of all of `b`, which the threads make together and every task reads.

use super::arithmetic::Arithmetic;
use super::blocked::{Blocked, TURN_WORDS};
use super::gather::Source;
use super::tile::Panels;
use crate::Parallel;
use crate::tasks::{Shared, for_ranges};
use std::ops::Range;

/// For each batch the copy holds the panels one after another, each with a row for every word of `k`.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The bytes of a panel's row, of a panel, of a batch's panels, and of the whole.
    pub row: usize,
    panel: usize,
    batch: usize,
    pub bytes: usize,
    /// The columns in a panel, and the terms in a word.
    width: usize,
    group: usize,
}

/// Such a copy.
pub(super) struct Packed {
    pub first: Shared<u8>,
    pub layout: Layout,
    /// Whether an earlier run made it, so that it is not in the caches.
    pub is_kept: bool,
}

impl Packed {
    /// A batch's panels from a term that starts a word, for columns that start a panel.
    pub fn panels(&self, batch: usize, term: usize, n: &Range<usize>) -> Panels {
        let Layout { row, panel, width, group, .. } = self.layout;
        let offset = batch * self.layout.batch + n.start / width * panel + term / group * row;
        let first = self.first.get().wrapping_add(offset);
        Panels { first, row_step: row as isize, panel_step: panel, columns: n.len() }
    }
}

impl Blocked {
    pub(super) fn layout(&self, &Arithmetic { tiles, group, .. }: &Arithmetic) -> Layout {
        let (n, width) = (self.c.columns.len, tiles.width());
        let row = width.min(n.next_multiple_of(tiles.lanes)) * tiles.word;
        let panel = row.saturating_mul(self.a.columns.len.div_ceil(group));
        let batch = panel.saturating_mul(n.div_ceil(width));
        Layout { row, panel, batch, bytes: batch.saturating_mul(self.c.batch.len), width, group }
    }

    pub(super) fn shared_bytes(&self) -> usize {
        self.layout(&self.arithmetic).bytes
    }

    /// # Safety
    /// `b` is the product's operand, and `copy` has the layout for `arithmetic` and room for it.
    pub(super) unsafe fn pack_all(
        &self,
        b: &Shared<u8>,
        (copy, arithmetic): (&Packed, &Arithmetic),
        parallel: &dyn Parallel,
    ) {
        let (k, n, width) = (self.a.columns.len, self.c.columns.len, copy.layout.width);
        let (terms, panels) = (TURN_WORDS * arithmetic.group, n.div_ceil(width));
        let ns_per_byte = self.rates.pack_ns + 1.0 / self.rates.copied_bytes_per_ns;
        let (bands, cost_ns) = (k.div_ceil(terms), copy.layout.bytes as f64 * ns_per_byte);
        for_ranges(parallel, self.c.batch.len * bands * panels, cost_ns, &|mut units, scratch| {
            while !units.is_empty() {
                let (band, panel) = (units.start / panels, units.start % panels);
                // The product's area for conversions holds the rows of one block.
                let count = units.len().min(panels - panel).min((self.width / width).max(1));
                let (batch, term) = (band / bands, band % bands * terms);
                let (k, n) = (term..k.min(term + terms), panel * width..n.min((panel + count) * width));
                let origin = self.b.origin + self.b.batch.point(batch);
                let (source, to) = (
                    Source { base: b.get(), origin, bounds: &self.b.bounds },
                    copy.panels(batch, k.start, &n),
                );
                // SAFETY: each unit is its own rows of its own panel.
                unsafe { self.pack((source, arithmetic), k, n, to, scratch) };
                units.start += count;
            }
        });
    }
}

//! A packed copy of `b` that outlives the run, for an operand that does not change.
//!
//! It has the layout of the shared copy, but keeps narrow elements narrow: it is read from memory on every run.

use super::arithmetic::{Arithmetic, Reader};
use super::blocked::{Blocked, Fetch};
use super::index::Bounds;
use super::tile::{Panels, Tiles};
use crate::Packing;
use phlox_shape::ElementType;
use std::ops::Range;

/// A smaller operand is packed in about the time that finding its copy takes.
const LEAST_BYTES: usize = 16 << 10;
/// With more rows, packing is too small a part of the time to be worth the memory.
const MOST_ROWS: usize = 1024;

pub(super) struct Kept {
    pub packing: Packing,
    /// The product's arithmetic, as it would be if it multiplied the copy's elements.
    pub stored: Arithmetic,
}

impl Blocked {
    /// The copy that is worth keeping of a `b` of this type, if any is.
    pub(super) fn worth_keeping(&self, ty: ElementType) -> Option<Kept> {
        let (Arithmetic { tiles, group, .. }, b) = (self.arithmetic, &self.b);
        let narrow = Arithmetic {
            tiles: Tiles { word: ty.bytes(), ..tiles },
            b: Reader::copying(ty),
            ..self.arithmetic
        };
        let stored = if group == 1 { narrow } else { self.arithmetic };
        let layout = self.layout(&stored);
        let is_packed = self.b_fetch != Fetch::InPlace && b.bounds == Bounds::NONE;
        (is_packed && layout.bytes >= LEAST_BYTES && self.c.rows.len <= MOST_ROWS).then(|| {
            let elements = [ty as usize, stored.tiles.word, group, layout.row].map(|x| x as isize);
            let axes = [&b.batch, &b.rows, &b.columns].into_iter().flat_map(|index| index.description());
            Kept {
                packing: Packing { bytes: layout.bytes, form: elements.into_iter().chain(axes).collect() },
                stored,
            }
        })
    }

    /// Rows `k` of some of a kept copy's panels, widened into a task's scratch if they are narrow.
    ///
    /// # Safety
    /// The panels must be within the copy, and within the product's limits for a block.
    pub(super) unsafe fn widened(&self, kept: Panels, k: &Range<usize>, scratch: *mut u8) -> Panels {
        let Arithmetic { tiles, group, b, .. } = &self.arithmetic;
        if b.verbatim || *group > 1 {
            return kept;
        }
        let (first, row) = (scratch.wrapping_add(self.areas.b), kept.row_step as usize / b.bytes);
        let panel_step = k.len() * row * tiles.word;
        for panel in 0..kept.columns.div_ceil(tiles.width()) {
            // SAFETY: the product reserved room for a block's panels.
            unsafe {
                let (from, to) = (kept.first.add(panel * kept.panel_step), first.add(panel * panel_step));
                (b.convert)(self.isa, from, to, 1, k.len() * row);
            }
        }
        Panels { first, row_step: (row * tiles.word) as isize, panel_step, ..kept }
    }
}

//! Runs the tiles of a nest.

use crate::loaded::{Block, Step};
use crate::program::{self, Buffer, BufferId, Port, Rows};
use crate::rehearsal;
use crate::run::{COPY_PIECE_BYTES, Run};
use crate::scratch::with_scratch;
use smallvec::SmallVec;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// [`program::Nest`], with everything looked up.
pub(crate) struct Nest {
    pub spans: Vec<Span>,
    pub stretches: usize,
    pub shared: Option<BufferId>,
}

pub(crate) struct Span {
    tiles: usize,
    pub block: Block,
    buffers: Vec<Buffer>,
    bytes: usize,
    parameters: Vec<Port>,
    results: Vec<Port>,
}

impl Span {
    pub fn new(span: &program::Span, block: Block) -> Self {
        let (buffers, parameters, results) =
            (span.buffers.clone(), span.parameters.clone(), span.results.clone());
        Self { tiles: span.tiles, block, buffers, bytes: span.bytes, parameters, results }
    }
}

/// The progress of a parallel nest.
pub(crate) struct Tiles<'a> {
    unfinished: AtomicUsize,
    outer: Option<&'a Tiles<'a>>,
}

impl Tiles<'_> {
    /// How many of a run's threads one tile may count on. Whole tiles are the better work, so while there are enough of
    /// them each keeps to one thread.
    pub fn threads_each(&self, threads: usize) -> usize {
        let threads = self.outer.map_or(threads, |outer| outer.threads_each(threads));
        threads.div_ceil(self.unfinished.load(Relaxed).max(1))
    }
}

impl Run<'_> {
    pub fn nest(&self, step: &Step, nest: &Nest) {
        if let Some(shared) = nest.shared {
            let memory = self.address(shared);
            return (0..nest.stretches).for_each(|stretch| self.stretch(step, nest, stretch, memory));
        }
        let bytes = nest.spans.iter().map(|span| span.bytes).max().unwrap_or(0);
        let (tiles, threads) =
            (Tiles { unfinished: AtomicUsize::new(nest.stretches), outer: self.within }, self.threads());
        let mut inner = *self;
        inner.within = Some(&tiles);
        let task = |stretch| {
            if self.launch.rehearsal.is_some() {
                tiles.unfinished.store(rehearsal::unfinished_at(stretch, nest.stretches, threads), Relaxed);
            }
            self.guarded(|| with_scratch(bytes, |memory| inner.stretch(step, nest, stretch, memory)));
            tiles.unfinished.fetch_sub(1, Relaxed);
        };
        self.deal(step, nest.stretches, &task, true);
    }

    fn stretch(&self, step: &Step, nest: &Nest, stretch: usize, memory: *mut u8) {
        let count: usize = nest.spans.iter().map(|span| span.tiles).sum();
        let edge = |stretch: usize| (stretch as u128 * count as u128 / nest.stretches as u128) as usize;
        let (start, end, mut first) = (edge(stretch), edge(stretch + 1), 0);
        for span in &nest.spans {
            for tile in (start.max(first)..end.min(first + span.tiles)).take_while(|_| !self.is_stopping()) {
                self.tile(step, span, (tile - first, stretch), memory);
            }
            first += span.tiles;
        }
    }

    fn tile(&self, step: &Step, span: &Span, (tile, stretch): (usize, usize), memory: *mut u8) {
        let part = |port: &Port| {
            let offset = port.offset + tile * port.tile_step + stretch * port.stretch_step;
            self.address(port.buffer).wrapping_add(offset)
        };
        let seen = |port: &Port| port.rows.map_or_else(|| part(port), |rows| memory.wrapping_add(rows.place));
        let arguments: SmallVec<[_; 16]> =
            span.parameters.iter().map(|port| seen(port).cast_const()).collect();
        let results: SmallVec<[_; 8]> = span.results.iter().map(seen).collect();
        let table = match self.loaded.table(&span.buffers, &arguments, &results, memory) {
            Ok(table) => table,
            Err(error) => return self.fail(error),
        };
        let strided = |port: &Port| Some((part(port), seen(port), port.rows?));
        for (part, copy, rows) in span.parameters.iter().filter_map(strided) {
            self.copy_rows(step, rows, (part, rows.step), (copy, rows.bytes));
        }
        let mut inner = *self;
        (inner.buffers, inner.table) = (&span.buffers, &table);
        inner.block(&span.block);
        for (part, copy, rows) in span.results.iter().filter_map(strided) {
            self.copy_rows(step, rows, (copy, rows.bytes), (part, rows.step));
        }
    }

    /// Each side is its first row, and the distance between its rows.
    fn copy_rows(&self, step: &Step, rows: Rows, from: (*mut u8, usize), to: (*mut u8, usize)) {
        let [from, to] = [from, to].map(|(first, step)| (first.expose_provenance(), step));
        let each = COPY_PIECE_BYTES.div_ceil(rows.bytes);
        self.for_each(step, rows.count.div_ceil(each), &|piece| {
            for row in piece * each..rows.count.min((piece + 1) * each) {
                let [from, to] = [from, to]
                    .map(|(first, step)| std::ptr::with_exposed_provenance_mut::<u8>(first + row * step));
                // SAFETY: the compiler kept the port within its array and the tile's memory, which are apart.
                unsafe { to.copy_from_nonoverlapping(from, rows.bytes) }
            }
        });
    }
}

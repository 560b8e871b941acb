//! The microkernel: a few rows of `a` times a few vectors' width of `b`, summed in registers.
//!
//! It counts in words. A word is what one step multiplies into one sum: one operand element, or several narrow ones.

use super::portable::portable;
use crate::Isa;
use crate::isa::prefetch;
use phlox_shape::{Complex, ElementType};
use std::cell::Cell;

/// The most rows that any microkernel takes.
pub(crate) const MAX_ROWS: usize = 8;
/// The steps that cover a fetch from the level-2 cache.
const LAST_WORDS: usize = 24;

/// A stretch of the sum along which the words of `a` are evenly spaced.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    /// The bytes from a row's pointer to the first word.
    pub offset: isize,
    /// The row of the panel that the first word multiplies.
    pub b_row: usize,
    pub words: usize,
}

/// A cache line, and how many lines from there on.
pub(crate) type LineRun = (*const u8, usize);

/// A few rows of `a` and of `c`.
pub(crate) struct Strip<'a> {
    /// Entries past `rows` must be readable too; their products are dropped.
    pub a: &'a [*const u8; MAX_ROWS],
    /// The bytes between words of `a`.
    pub a_step: isize,
    pub segments: &'a [Segment],
    pub c: &'a [*mut u8; MAX_ROWS],
    pub rows: usize,
    /// Whether to add to `c` rather than overwrite it.
    pub accumulate: bool,
    /// Null, or a row at which the sums start, padded to whole vectors.
    pub start: *const u8,
    /// Cache lines that have yet to be prefetched.
    pub ahead: Cell<&'a [LineRun]>,
}

impl<'a> Strip<'a> {
    /// A single row of empty sums.
    pub fn row(c: &'a [*mut u8; MAX_ROWS]) -> Self {
        let (a, start) = (&[std::ptr::null(); MAX_ROWS], std::ptr::null());
        Self { a, a_step: 0, segments: &[], c, rows: 1, accumulate: false, start, ahead: Cell::default() }
    }
}

/// Columns of `b`, in panels as wide as the widest microkernel. Rows are padded to whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub first: *const u8,
    /// The bytes between rows.
    pub row_step: isize,
    /// The bytes between panels.
    pub panel_step: usize,
    pub columns: usize,
}

/// Takes a strip, a panel and its row step, the panel's offset in bytes in `c`, and the lanes of its last vector.
pub(crate) type TileFn = unsafe fn(&Strip, *const u8, isize, usize, usize);

/// The microkernels of one kind of arithmetic.
#[derive(Clone, Copy)]
pub(crate) struct Tiles {
    pub lanes: usize,
    /// The bytes in a word, and in a sum.
    pub word: usize,
    pub sum: usize,
    /// By the number of vectors, then by pairs of rows.
    pub kernels: &'static [&'static [TileFn]],
}

impl Tiles {
    /// The kernels that multiply and add values of `ty`, which has 32 bits or more.
    pub fn of(ty: ElementType, isa: Isa) -> Self {
        if let Some(tiles) = crate::arch::tiles::of(ty, isa) {
            return tiles;
        }
        match ty {
            ElementType::F32 => portable::<f32, 4>(),
            ElementType::F64 => portable::<f64, 2>(),
            ElementType::C64 => portable::<Complex<f32>, 2>(),
            ElementType::C128 => portable::<Complex<f64>, 1>(),
            _ if ty.bytes() == 4 => portable::<u32, 4>(),
            _ => portable::<u64, 1>(),
        }
    }

    /// The columns in a panel.
    pub fn width(&self) -> usize {
        self.lanes * self.kernels.len()
    }

    /// The most rows in a strip of this many columns.
    pub fn height(&self, columns: usize) -> usize {
        2 * self.kernels[columns.div_ceil(self.lanes).clamp(1, self.kernels.len()) - 1].len()
    }

    /// Multiplies a strip by every panel.
    ///
    /// # Safety
    /// The strip and panels must describe valid memory, and the strip be no higher than [`Self::height`].
    #[inline]
    pub unsafe fn multiply(&self, strip: &Strip, b: Panels) {
        let (width, mut panel, mut column) = (self.width(), b.first, 0);
        while column < b.columns {
            let last = width.min(b.columns - column) - 1;
            let kernel = self.kernels[last >> self.lanes.trailing_zeros()][(strip.rows - 1) / 2];
            // SAFETY: the caller's promise.
            unsafe { kernel(strip, panel, b.row_step, column * self.sum, (last & (self.lanes - 1)) + 1) };
            panel = panel.wrapping_add(b.panel_step);
            column += width;
        }
    }
}

/// Where the next step finds its words of `a`, and its row of `b`.
pub(crate) struct Terms {
    rows: [*const u8; MAX_ROWS],
    pub at: isize,
    pub a_step: isize,
    pub b: *const u8,
    b_step: isize,
}

impl Terms {
    #[inline(always)]
    fn new(strip: &Strip, segment: &Segment, panel: *const u8, b_step: isize) -> Self {
        let b = panel.wrapping_offset(segment.b_row as isize * b_step);
        Self { rows: *strip.a, at: segment.offset, a_step: strip.a_step, b, b_step }
    }

    #[inline(always)]
    pub fn a(&self, row: usize) -> *const u8 {
        self.rows[row].wrapping_offset(self.at)
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.at += self.a_step;
        self.b = self.b.wrapping_offset(self.b_step);
    }
}

/// A vector of words. The methods need the instruction set that the type belongs to, and valid pointers.
pub(crate) trait Vector {
    type Register: Copy;
    unsafe fn zero() -> Self::Register;
    unsafe fn add(a: Self::Register, b: Self::Register) -> Self::Register;
    unsafe fn load_first(from: *const u8, lanes: usize) -> Self::Register;
    unsafe fn store_first(to: *mut u8, lanes: usize, value: Self::Register);
    /// Prefetches no nearer than the level-2 cache.
    #[inline(always)]
    fn prefetch_far(_line: *const u8) {}
    /// Adds this many words' products to the sums, in order, and prefetches as many `lines`.
    unsafe fn steps<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[Self::Register; VECTORS]; ROWS],
        terms: &mut Terms,
        words: usize,
        lines: Option<*const u8>,
    );
    /// Changes between rows of sums and the order in which the steps keep them, in either direction.
    #[inline(always)]
    unsafe fn reorder<const ROWS: usize, const VECTORS: usize>(_: &mut [[Self::Register; VECTORS]; ROWS]) {}
}

/// A vector that is multiplied by one word of `a` at a time.
pub(crate) trait Products: Vector {
    /// The word, in the form that `multiply_add` takes.
    unsafe fn splat(word: *const u8) -> Self::Register;
    unsafe fn multiply_add(a: Self::Register, b: Self::Register, sum: Self::Register) -> Self::Register;
    /// One of the vectors in a row of `b`.
    #[inline(always)]
    unsafe fn factors(row: *const u8, vector: usize) -> Self::Register {
        // SAFETY: the row holds whole vectors.
        unsafe { row.cast::<Self::Register>().add(vector).read_unaligned() }
    }
}

/// Implements [`Vector::steps`] by a function of the same form.
macro_rules! steps {
    ($function:path) => {
        #[inline(always)]
        unsafe fn steps<const ROWS: usize, const VECTORS: usize>(
            sums: &mut [[Self::Register; VECTORS]; ROWS],
            terms: &mut crate::contract::tile::Terms,
            words: usize,
            lines: Option<*const u8>,
        ) {
            // SAFETY: the caller's promise.
            unsafe { $function(sums, terms, words, lines) }
        }
    };
}
pub(crate) use steps;

/// Defines a vector's `TILES`. The table has, for each number of vectors, the numbers of rows. With `$masks`, even a whole
/// last vector is stored through a mask.
macro_rules! tiles {
    ($name:ident, $features:literal, $masks:expr, $lanes:literal of $word:expr => $sum:expr,
        [$($vectors:literal: $($rows:literal)+),+]) => {
        impl $name {
            pub const TILES: Tiles =
                Tiles { lanes: $lanes, word: $word, sum: $sum, kernels: &[$(&[$(Self::kernel::<$rows, $vectors>),+]),+] };

            #[target_feature(enable = $features)]
            unsafe fn kernel<const ROWS: usize, const VECTORS: usize>(
                strip: &crate::contract::tile::Strip,
                b: *const u8,
                b_step: isize,
                column: usize,
                lanes: usize,
            ) {
                let last = ($masks || lanes < $lanes).then_some(lanes);
                // SAFETY: the caller's promise.
                unsafe { crate::contract::tile::tile::<Self, ROWS, VECTORS>(strip, b, b_step, column, last) }
            }
        }
    };
}
pub(crate) use tiles;

#[inline(always)]
pub(crate) unsafe fn load<V: Vector, const VECTORS: usize>(from: *const u8) -> [V::Register; VECTORS] {
    // SAFETY: the pointer is valid for the vectors.
    unsafe {
        let mut row = [V::zero(); VECTORS];
        for (v, to) in row.iter_mut().enumerate() {
            *to = from.cast::<V::Register>().add(v).read_unaligned();
        }
        row
    }
}

/// The plain form of [`Vector::steps`].
#[inline(always)]
pub(crate) unsafe fn one_by_one<V: Products, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V::Register; VECTORS]; ROWS],
    terms: &mut Terms,
    words: usize,
    lines: Option<*const u8>,
) {
    for step in 0..words {
        if let Some(first) = lines {
            V::prefetch_far(first.wrapping_add(64 * step));
        }
        // SAFETY: as for `Tiles::multiply`.
        unsafe {
            let mut row = [V::zero(); VECTORS];
            for (v, to) in row.iter_mut().enumerate() {
                *to = V::factors(terms.b, v);
            }
            for (r, sums) in sums.iter_mut().enumerate() {
                let x = V::splat(terms.a(r));
                for v in 0..VECTORS {
                    sums[v] = V::multiply_add(x, row[v], sums[v]);
                }
            }
        }
        terms.advance();
    }
}

/// The body of every [`TileFn`].
#[inline(always)]
pub(crate) unsafe fn tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
    strip: &Strip,
    panel: *const u8,
    b_step: isize,
    column: usize,
    last_lanes: Option<usize>,
) {
    let bytes = size_of::<V::Register>();
    // SAFETY: as for `Tiles::multiply`; the last vector of `c` is touched only in its first lanes.
    unsafe {
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        if !strip.start.is_null() {
            sums = [load::<V, VECTORS>(strip.start.add(column)); ROWS];
            V::reorder(&mut sums);
        }
        let prefetch_output = || {
            for c in &strip.c[..ROWS] {
                (0..VECTORS).for_each(|v| prefetch(c.wrapping_add(column + v * bytes)));
            }
        };
        prefetch_output();
        for segment in strip.segments {
            let (mut terms, mut words) = (Terms::new(strip, segment, panel, b_step), segment.words);
            // Steps of smaller tiles are too short to hide a prefetch in.
            if ROWS * VECTORS >= 8 {
                let mut ahead = strip.ahead.get();
                while let [(first, lines), later @ ..] = ahead
                    && words > 0
                {
                    let lines = words.min(*lines);
                    V::steps(&mut sums, &mut terms, lines, Some(*first));
                    (ahead, words) = (later, words - lines);
                }
                strip.ahead.set(ahead);
                // By now `b` has pushed the output out of the level-1 cache.
                if words > 4 * LAST_WORDS {
                    V::steps(&mut sums, &mut terms, words - LAST_WORDS, None);
                    words = LAST_WORDS;
                    prefetch_output();
                }
            }
            V::steps(&mut sums, &mut terms, words, None);
        }
        V::reorder(&mut sums);
        // Written out row by row: as a loop it is too long to be unrolled, and the sums would live in memory.
        macro_rules! store_rows {
            ($($r:literal)+) => {$(
                if $r < ROWS && ($r + 1 < ROWS || $r < strip.rows) {
                    store::<V, VECTORS>(strip.c[$r].add(column), sums[$r % ROWS], strip.accumulate, last_lanes);
                }
            )+};
        }
        store_rows!(0 1 2 3 4 5 6 7);
    }
}

#[inline(always)]
unsafe fn store<V: Vector, const VECTORS: usize>(
    c: *mut u8,
    sums: [V::Register; VECTORS],
    accumulate: bool,
    last_lanes: Option<usize>,
) {
    let (c, last) = (c.cast::<V::Register>(), VECTORS - 1);
    // SAFETY: the row holds all vectors but the last, and `last_lanes` of that.
    unsafe {
        for (v, &sum) in sums[..last].iter().enumerate() {
            c.add(v).write_unaligned(if accumulate { V::add(sum, c.add(v).read_unaligned()) } else { sum });
        }
        let (c, sum) = (c.add(last), sums[last]);
        match last_lanes {
            None => c.write_unaligned(if accumulate { V::add(sum, c.read_unaligned()) } else { sum }),
            Some(lanes) => {
                let sum = if accumulate { V::add(sum, V::load_first(c.cast(), lanes)) } else { sum };
                V::store_first(c.cast(), lanes, sum);
            }
        }
    }
}

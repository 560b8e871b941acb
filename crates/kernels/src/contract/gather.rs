//! Copying a block of an operand into scratch memory, with its padding, and converting its type.

use super::index::{Bounds, Index, Point};
use super::tile::Panels;
use crate::Isa;
use crate::isa::{prefetch, with_isa};
use crate::number::Cast;
use crate::tasks::chunks;
use smallvec::SmallVec;
use std::ops::{BitOrAssign, Range, Shl};

/// An operand's memory, seen from the place where a matrix in it starts.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub base: *const u8,
    pub origin: Point,
    pub bounds: &'a Bounds,
}

/// A block to copy into row-major panels. Distances count elements of the copy.
pub(crate) struct Cutout<'a> {
    pub source: Source<'a>,
    pub rows: (&'a Index, Range<usize>),
    pub columns: (&'a Index, Range<usize>),
    pub to: *mut u8,
    pub row_step: usize,
    /// The columns in a panel, and the distance between panels.
    pub panels: (usize, usize),
}

/// For a copy that is not cut into panels.
pub(crate) const ONE_PANEL: (usize, usize) = (usize::MAX, 0);

/// How many rows ahead of the copy their lines are asked for.
const PREFETCH_ROWS: isize = 12;

/// The part of a run of columns that goes into one panel.
struct Piece {
    start: Point,
    part: Range<usize>,
    to: usize,
}

/// # Safety
/// The CPU must have `isa`, and the block describe valid memory of the two types.
pub(crate) unsafe fn gather<S: Cast<D>, D: Copy>(isa: Isa, block: &Cutout) {
    const BATCH: usize = 32;
    let mut pieces = SmallVec::<[Piece; BATCH]>::new();
    let (width, panel_step) = block.panels;
    let (mut panel, mut column, mut left) = (0, 0, block.columns.1.len());
    for (start, mut rest) in block.columns.0.runs(block.columns.1.clone()) {
        while !rest.is_empty() {
            let len = rest.len().min(width - column);
            pieces.push(Piece { start, part: rest.start..rest.start + len, to: panel + column });
            (rest.start, column, left) = (rest.start + len, column + len, left - len);
            if column == width {
                (panel, column) = (panel + panel_step, 0);
            }
            if pieces.len() == BATCH || left == 0 {
                let pieces_now = pieces.as_slice();
                // SAFETY: the caller's promise.
                unsafe {
                    with_isa(
                        isa,
                        #[inline(always)]
                        |_| copy_pieces::<S, D>(block, pieces_now),
                    );
                }
                pieces.clear();
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_pieces<S: Cast<D>, D: Copy>(block: &Cutout, pieces: &[Piece]) {
    let Source { base, origin, bounds } = block.source;
    let (run, reach, bounds) = (block.columns.0.run, block.columns.0.last, *bounds);
    let across = run.bounds_across(&bounds);
    let (mut rows, mut left) = (block.rows.0.walk(block.rows.1.start), block.rows.1.len());
    let (mut to, row_step) = (block.to.cast::<D>(), block.row_step);
    let from = |row: isize, piece: &Piece, first: usize| {
        let offset = piece.start.offset.wrapping_add(run.stride.wrapping_mul(first as isize));
        base.cast::<S>().wrapping_offset(row.wrapping_add(offset))
    };
    while left > 0 {
        let count = rows.left_in_line().clamp(1, left);
        let (first, step) = rows.line(count).unwrap_or_else(|| (rows.step(), Point::default()));
        let mut row = origin + first;
        left -= count;
        // SAFETY: only elements within the bounds are read, and each piece has its place in the copy.
        unsafe {
            if run.stride == 1 && bounds.contain(row) && bounds.contain(row + step * (count - 1) + reach) {
                // Hardware prefetching does not follow rows from page to page.
                let far = step.offset.unsigned_abs() * size_of::<S>() >= 1024;
                for _ in 0..count {
                    for piece in pieces {
                        let (from, len) = (from(row.offset, piece, piece.part.start), piece.part.len());
                        if far {
                            let later = from.wrapping_offset(step.offset.wrapping_mul(PREFETCH_ROWS));
                            let lines = (len * size_of::<S>()).div_ceil(64).min(8);
                            (0..lines).for_each(|line| prefetch(later.wrapping_byte_add(64 * line)));
                        }
                        convert(from, 1, to.add(piece.to), len);
                    }
                    (row.offset, to) = (row.offset.wrapping_add(step.offset), to.wrapping_add(row_step));
                }
                continue;
            }
            for _ in 0..count {
                let inside = run.clip_along(row, &bounds);
                for piece in pieces {
                    let (to, Range { start, end }) = (to.add(piece.to), piece.part.clone());
                    let low = inside.start.max(start).min(end);
                    let high =
                        if across.contain(row + piece.start) { inside.end.max(low).min(end) } else { low };
                    fill(to, low - start, S::default());
                    fill(to.add(high - start), end - high, S::default());
                    convert(from(row.offset, piece, low), run.stride, to.add(low - start), high - low);
                }
                (row, to) = (row + step, to.wrapping_add(row_step));
            }
        }
    }
}

/// Calls `$f::<N>(start)` on blocks of N that cover `0..$len`. The last may overlap the one before, which for
/// short rows is much faster than a scalar tail or a call of `memcpy`.
macro_rules! cover {
    ($len:expr, $f:ident($($argument:expr),+)) => {{
        let len = $len;
        if len >= 16 {
            let mut at = 0;
            loop {
                $f::<16, _, _>(at.min(len - 16), $($argument),+);
                at += 16;
                if at >= len {
                    break;
                }
            }
        } else if len >= 4 {
            [0, 4.min(len - 4), 8.min(len - 4), len - 4].into_iter().for_each(|at| $f::<4, _, _>(at, $($argument),+));
        } else if len >= 1 {
            [0, len / 2, len - 1].into_iter().for_each(|at| $f::<1, _, _>(at, $($argument),+));
        }
    }};
}

#[inline(always)]
unsafe fn fill<S: Cast<D>, D: Copy>(to: *mut D, len: usize, value: S) {
    #[inline(always)]
    unsafe fn block<const N: usize, S: Cast<D>, D: Copy>(at: usize, to: *mut D, value: S) {
        // SAFETY: the block is inside the row.
        unsafe { to.add(at).cast::<[D; N]>().write([value.cast(); N]) }
    }
    // SAFETY: the caller's row holds `len` elements.
    unsafe { cover!(len, block(to, value)) }
}

#[inline(always)]
unsafe fn convert<S: Cast<D>, D: Copy>(from: *const S, stride: isize, to: *mut D, len: usize) {
    #[inline(always)]
    unsafe fn block<const N: usize, S: Cast<D>, D>(at: usize, from: *const S, to: *mut D) {
        // SAFETY: the block is inside both rows.
        unsafe {
            let values = from.add(at).cast::<[S; N]>().read();
            for (i, value) in values.into_iter().enumerate() {
                to.add(at + i).write(value.cast());
            }
        }
    }
    // SAFETY: the caller's rows hold `len` elements.
    unsafe {
        if stride == 1 && size_of::<S>() < 4 && len >= 64 {
            (0..len).step_by(64).for_each(|at| block::<64, _, _>(at.min(len - 64), from, to));
        } else if stride == 1 {
            cover!(len, block(from, to));
        } else {
            (0..len).for_each(|i| to.add(i).write(from.offset(i as isize * stride).read().cast()));
        }
    }
}

/// Converts `len` consecutive elements, and writes them `stride` apart.
///
/// # Safety
/// The CPU must have `isa`, and both rows hold `len` elements of their types.
pub(crate) unsafe fn scatter<S: Cast<D>, D: Copy>(
    isa: Isa,
    from: *const u8,
    to: *mut u8,
    stride: isize,
    len: usize,
) {
    let (from, to) = (from.cast::<S>(), to.cast::<D>());
    // SAFETY: the caller's promise.
    unsafe {
        if stride == 1 {
            with_isa(
                isa,
                #[inline(always)]
                |_| convert(from, 1, to, len),
            );
        } else {
            (0..len).for_each(|i| to.offset(i as isize * stride).write(from.add(i).read().cast()));
        }
    }
}

/// An integer that holds several narrow elements.
pub(crate) trait Word: Copy + Default + BitOrAssign + Shl<usize, Output = Self> {}
impl Word for u32 {}
impl Word for u64 {}

/// Makes `words` rows of words in panels, each word from one column of neighbouring rows at `from`.
///
/// # Safety
/// The CPU must have `isa`. The rows are `step` elements apart, and both sides are padded to whole vectors.
pub(crate) unsafe fn interleave<T: Copy + Into<W>, W: Word>(
    isa: Isa,
    from: *const T,
    step: isize,
    to: Panels,
    words: usize,
) {
    #[inline(always)]
    unsafe fn rows<T: Copy + Into<W>, W: Word, const N: usize>(
        mut from: *const T,
        step: isize,
        to: Panels,
        words: usize,
    ) {
        let (group, width) = (size_of::<W>() / size_of::<T>(), to.row_step as usize / size_of::<W>());
        for row in 0..words {
            let mut panel = to.first.wrapping_offset(row as isize * to.row_step).cast::<W>().cast_mut();
            for columns in chunks(0..to.columns, width) {
                for at in columns.clone().step_by(N) {
                    let mut words = [W::default(); N];
                    for part in 0..group {
                        let from = from.wrapping_offset(part as isize * step).wrapping_add(at);
                        prefetch(from.wrapping_offset(step.wrapping_mul(2 * PREFETCH_ROWS)));
                        // SAFETY: the caller's promise.
                        for (word, value) in words.iter_mut().zip(unsafe { from.cast::<[T; N]>().read() }) {
                            *word |= value.into() << (8 * size_of::<T>() * part);
                        }
                    }
                    // SAFETY: the caller's promise.
                    unsafe { panel.add(at - columns.start).cast::<[W; N]>().write(words) };
                }
                panel = panel.wrapping_byte_add(to.panel_step);
            }
            from = from.wrapping_offset(group as isize * step);
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        with_isa(
            isa,
            #[inline(always)]
            |isa| match isa {
                Isa::Avx512 => rows::<T, W, 16>(from, step, to, words),
                Isa::Avx2 => rows::<T, W, 8>(from, step, to, words),
                Isa::Baseline => rows::<T, W, 4>(from, step, to, words),
            },
        );
    }
}

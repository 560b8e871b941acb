//! Transposition, in tiles that use whole cache lines on both sides.

use crate::prepared::{Kernel, Needs, Nothing};
use crate::tasks::{Shared, for_ranges};
use crate::{Env, Isa, Transpose};
use phlox_shape::{Error, Result};

/// The first element of a matrix, and the bytes between its rows.
pub(crate) type Rows<P> = (P, isize);

/// Takes both matrices, and the rows and columns of the first.
pub(crate) type Transposer = unsafe fn(Rows<*const u8>, Rows<*mut u8>, usize, usize);

/// Defines a transposition of elements of `16 / N` bytes, for matrices no smaller than one tile. Each 128-bit
/// lane of a register is loaded from a different row, so only shuffles within lanes are needed.
macro_rules! in_registers {
    ($name:ident, $features:literal, $register:ty, |$rows:ident| $load:expr, $($n:pat => $low:ident $high:ident),+) => {
        #[target_feature(enable = $features)]
        unsafe fn $name<const N: usize>(from: Rows<*const u8>, to: Rows<*mut u8>, rows: usize, columns: usize) {
            let (bytes, height) = (16 / N, N * size_of::<$register>() / 16);
            let tile = |row: usize, column: usize| {
                // SAFETY: the tile is inside both matrices.
                unsafe {
                    let corner = from.0.offset(row as isize * from.1).add(column * bytes);
                    let mut v: [$register; N] = std::mem::zeroed();
                    for (r, v) in v.iter_mut().enumerate() {
                        let $rows = (corner.offset(r as isize * from.1), N as isize * from.1);
                        *v = $load;
                        // Between them, the tiles of one cache line's columns reach every row.
                        let ahead = corner.wrapping_offset(((r + column / N * N) % height) as isize * from.1);
                        crate::isa::prefetch(ahead.wrapping_add(128));
                    }
                    for _ in 0..N.ilog2() {
                        let old = v;
                        for i in 0..N / 2 {
                            let (a, b) = (old[i], old[i + N / 2]);
                            (v[2 * i], v[2 * i + 1]) = match N {
                                $($n => ($low(a, b), $high(a, b)),)+
                            };
                        }
                    }
                    for (c, v) in v.into_iter().enumerate() {
                        let to = to.0.offset((column + c) as isize * to.1).add(row * bytes);
                        to.cast::<$register>().write_unaligned(v);
                        crate::isa::prefetch(to.wrapping_add(256));
                    }
                }
            };
            // A cache line of columns at a time. The last tile of each side overlaps the one before.
            for line in (0..columns).step_by(4 * N) {
                for row in (0..rows).step_by(height) {
                    for column in (line..columns.min(line + 4 * N)).step_by(N) {
                        tile(row.min(rows - height), column.min(columns - N));
                    }
                }
            }
        }
    };
}
pub(crate) use in_registers;

/// Transposes `rows` by `columns` elements of `bytes` each.
///
/// # Safety
/// The CPU must have `isa`, and the two matrices be valid and separate.
pub(crate) unsafe fn transpose_matrix(
    isa: Isa,
    bytes: usize,
    from: Rows<*const u8>,
    to: Rows<*mut u8>,
    rows: usize,
    columns: usize,
) {
    #[inline(always)]
    unsafe fn each(bytes: usize, from: Rows<*const u8>, to: Rows<*mut u8>, rows: usize, columns: usize) {
        let copy = |row: usize, column: usize| {
            // SAFETY: the element is in both matrices.
            unsafe {
                let element = from.0.offset(row as isize * from.1).add(column * bytes);
                to.0.offset(column as isize * to.1).add(row * bytes).copy_from_nonoverlapping(element, bytes);
            }
        };
        if rows >= columns {
            (0..columns).for_each(|column| (0..rows).for_each(|row| copy(row, column)));
        } else {
            (0..rows).for_each(|row| (0..columns).for_each(|column| copy(row, column)));
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        if rows.min(columns) * bytes >= 16
            && let Some(kernel) = crate::arch::transposer(isa, bytes, rows)
        {
            return kernel(from, to, rows, columns);
        }
        match bytes {
            1 => each(1, from, to, rows, columns),
            2 => each(2, from, to, rows, columns),
            4 => each(4, from, to, rows, columns),
            8 => each(8, from, to, rows, columns),
            16 => each(16, from, to, rows, columns),
            _ => each(bytes, from, to, rows, columns),
        }
    }
}

/// A dimension, with its strides in bytes.
#[derive(Clone, Copy)]
struct Dim {
    size: usize,
    from: usize,
    to: usize,
}

struct Tiled {
    isa: Isa,
    /// The size of what moves as a whole: an element, or the trailing dimensions that stay in place.
    bytes: usize,
    /// The dimension that is contiguous in the output, and the one that is in the input.
    rows: Dim,
    columns: Dim,
    tile: (usize, usize),
    /// The other dimensions, innermost first.
    outer: Vec<Dim>,
    total_bytes: usize,
}

pub(crate) fn prepare(spec: &Transpose, isa: Isa) -> Result<Box<dyn Kernel>> {
    let rank = spec.dims.len();
    if spec.permutation.len() != rank || !(0..rank).all(|d| spec.permutation.contains(&d)) {
        return Err(Error::invalid(format!(
            "{:?} is not a permutation of {rank} dimensions",
            spec.permutation
        )));
    }
    if spec.dims.contains(&0) || spec.element_bytes == 0 {
        return Ok(Box::new(Nothing));
    }
    let mut dims: Vec<Dim> = Vec::new();
    let (mut bytes, mut total_bytes) = (spec.element_bytes, spec.element_bytes);
    for &d in spec.permutation.iter().rev().filter(|&&d| spec.dims[d] > 1) {
        let (size, from) = (spec.dims[d], spec.element_bytes * spec.dims[d + 1..].iter().product::<usize>());
        match dims.last_mut() {
            None if from == bytes => bytes *= size,
            Some(inner) if inner.from * inner.size == from => inner.size *= size,
            _ => dims.push(Dim { size, from, to: total_bytes }),
        }
        total_bytes *= size;
    }
    let mut take = |wanted: &dyn Fn(&Dim) -> bool| {
        dims.iter().position(wanted).map_or(Dim { size: 1, from: 0, to: 0 }, |d| dims.remove(d))
    };
    let (rows, columns) = (take(&|dim| dim.to == bytes), take(&|dim| dim.from == bytes));
    // About 64 KiB, and square unless one side is short.
    let (elements, side) = (((64 << 10) / bytes).max(1), (512 / bytes).clamp(4, 128));
    let width = columns.size.min(side.max(elements / rows.size));
    let tile = (rows.size.min((elements / width).next_multiple_of(side).max(side)), width);
    Ok(Box::new(Tiled { isa, bytes, rows, columns, tile, outer: dims, total_bytes }))
}

impl Kernel for Tiled {
    fn needs(&self) -> Needs {
        Needs { cost_ns: 0.06 * self.total_bytes as f64, ..Needs::default() }
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let (input, output) = (Shared::<u8>::new(buffers[0]), Shared::<u8>::new(buffers[1]));
        let Self { rows, columns, tile: (height, width), .. } = *self;
        let (down, across) = (rows.size.div_ceil(height), columns.size.div_ceil(width));
        let tiles = down * across * self.outer.iter().map(|dim| dim.size).product::<usize>();
        for_ranges(env.parallel, tiles, self.needs().cost_ns, &|tiles, _| {
            for tile in tiles {
                let (row, column) = (tile % down * height, tile / down % across * width);
                let (mut from, mut to) =
                    (row * rows.from + column * columns.from, row * rows.to + column * columns.to);
                let mut rest = tile / down / across;
                for dim in &self.outer {
                    (from, to) = (from + rest % dim.size * dim.from, to + rest % dim.size * dim.to);
                    rest /= dim.size;
                }
                // SAFETY: tiles are separate parts of the arrays.
                unsafe {
                    let from = (input.get().add(from).cast_const(), rows.from as isize);
                    let to = (output.get().add(to), columns.to as isize);
                    transpose_matrix(
                        self.isa,
                        self.bytes,
                        from,
                        to,
                        height.min(rows.size - row),
                        width.min(columns.size - column),
                    );
                }
            }
        });
    }
}

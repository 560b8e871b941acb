//! How a matrix product is cut into blocks.
//!
//! A block of `b` is packed to stay in the level-2 cache. Strips of `a`, a few rows high, pass over it, each
//! staying in the level-1 cache, and read in place where possible. Only `depth` and `splits` affect the order
//! of a sum, and they depend on the shape and the machine alone.

use super::arithmetic::Arithmetic;
use super::grid::Choice;
use super::index::{Bounds, Index, Point};
use super::kept::Kept;
use super::problem::{Axis, Problem, index};
use crate::prepared::Needs;
use crate::tasks::reserve;
use crate::{Isa, Machine, Rates};

/// For this many rows or fewer, copying `b` costs about as much as multiplying by it.
const FEW_ROWS: usize = 16;
/// About this many blocks are added to one sum. More would lose digits, and are summed in parts.
const RUN: usize = 256;
/// An output with fewer blocks than this, of so many rows and one panel, gets more tasks by summing `k` in parts.
const WANTED_TASKS: usize = 256;
const TASK_ROWS: usize = 48;
/// The fewest terms in such a part, and the most bytes of all the parts' sums.
const PART_TERMS: usize = 768;
const PARTS_BYTES: usize = 640 << 10;
/// The most segments in a strip that is read in place.
pub(super) const MAX_SEGMENTS: usize = 64;
/// How many rows of a column-major `a` are packed at once: whole strips and whole cache lines.
pub(super) const BAND: usize = 48;
/// The words of each column of a column-major `b` that are converted at once.
pub(super) const TURN_WORDS: usize = 64;

/// One of the three arrays.
pub(super) struct Matrix {
    pub batch: Index,
    pub rows: Index,
    pub columns: Index,
    pub origin: Point,
    pub bounds: Bounds,
    /// Whether it is unlikely to be in the level-2 cache.
    pub far: bool,
}

impl Matrix {
    fn new(p: &Problem, rows: &[Axis], columns: &[Axis], bounds: Bounds, step: fn(&Axis) -> Point) -> Self {
        let [batch, rows, columns] = [&p.batch, rows, columns].map(|axes| index(axes, step));
        // A padded operand is a convolution's input, whose neighbouring rows overlap.
        let far = bounds == Bounds::NONE && rows.len * columns.len >= 64 << 10;
        Self { batch, rows, columns, origin: step(&p.origin), bounds, far }
    }

    /// Whether it has no padding, and evenly spaced rows and columns.
    pub fn is_plain(&self) -> bool {
        self.bounds == Bounds::NONE && self.rows.is_linear() && self.columns.is_linear()
    }

    /// Whether copying goes faster down the columns than along the rows.
    fn is_column_major(&self) -> bool {
        let cost = |index: &Index| {
            let element = match index.run.stride.unsigned_abs() {
                _ if index.run.stride == 1 => 0.1,
                0..16 => 1.0,
                _ => 2.0,
            };
            element + 8.0 / index.run.len.min(BAND) as f64
        };
        cost(&self.rows) < cost(&self.columns)
    }
}

/// How the microkernel gets at an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fetch {
    /// Where it is, except for strips that reach into padding, and blocks that end inside a vector.
    InPlace,
    /// Where it is, with strips whose rows meet the same padding, and skip it.
    Clipped,
    /// From a copy made row by row.
    Rows,
    /// From a copy made column by column.
    Columns,
}

/// Offsets into a task's scratch.
#[derive(Default)]
pub(super) struct Areas {
    pub a: usize,
    pub b: usize,
    /// Where `b` is converted before it is transposed or interleaved.
    pub turn: usize,
    pub start: usize,
    pub sums: usize,
}

pub(super) struct Blocked {
    pub isa: Isa,
    pub rates: Rates,
    pub arithmetic: Arithmetic,
    pub swapped: bool,
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub a_fetch: Fetch,
    pub b_fetch: Fetch,
    /// The most elements of `k` in a block.
    pub depth: usize,
    /// The most columns in a block.
    pub width: usize,
    /// The most rows in a task.
    pub height: usize,
    /// Whether sums are gathered in scratch, because the output is narrower or not contiguous.
    pub is_gathered: bool,
    /// The number of parts of `k` that are summed separately, in shared scratch.
    pub splits: usize,
    pub areas: Areas,
    pub needs: Needs,
    pub choice: Choice,
    pub kept: Option<Kept>,
}

impl Blocked {
    pub fn new(p: &Problem, machine: Machine, flushing: bool) -> Self {
        let (Machine { isa, l1, l2, .. }, rates) = (machine, machine.rates());
        // A block of `b` shares the cache with the next one, and with strips and sums on their way through.
        let block_bytes = l2 / 4;
        let arithmetic = Arithmetic::new(p.types, isa, flushing);
        let Arithmetic { tiles, group, .. } = arithmetic;
        let a = Matrix::new(p, &p.m, &p.k, p.a_bounds, |axis| axis.a);
        let b = Matrix::new(p, &p.k, &p.n, p.b_bounds, |axis| axis.b);
        let c = Matrix::new(p, &p.m, &p.n, Bounds::NONE, |axis| axis.c.into());
        let (batch, m, n, k) = (c.batch.len, c.rows.len, c.columns.len, a.columns.len);
        let (word, padded_n) = (tiles.word, n.next_multiple_of(tiles.lanes));

        let a_fetch = if p.ragged && group > 1 { Fetch::Rows } else { a_fetch(&a, &arithmetic) };
        let b_fetch = b_fetch(&b, &arithmetic, m);
        let narrowed = arithmetic.c_bytes != tiles.sum;
        let far_rows = b.rows.run.stride.unsigned_abs() * word > 1024;
        let most_words = match (a_fetch, b_fetch) {
            // Few rows at a time, each read from end to end, is what hardware prefetching can follow.
            (_, Fetch::InPlace) if far_rows && k * n * word > l2 / 2 => 32,
            (_, Fetch::Columns) if m <= FEW_ROWS => 512 / word,
            (Fetch::Columns | Fetch::Clipped, _) => 2048 / word,
            (Fetch::InPlace, _) => (8192 / word).min(1024),
            _ => 2560 / word,
        };
        let most_words = most_words.min(block_bytes / (tiles.width() * word));
        let in_segments =
            matches!(a_fetch, Fetch::InPlace | Fetch::Clipped) && k > a.columns.run.len * MAX_SEGMENTS;
        let most_words =
            if in_segments { most_words.min(a.columns.run.len * (MAX_SEGMENTS - 8)) } else { most_words };
        let words = k.div_ceil(group).max(1);
        let words = words.div_ceil(words.div_ceil(most_words));
        let words = if words * group < k { words.next_multiple_of(16) } else { words };
        let depth = words * group;
        let block_bytes = match (a_fetch, b_fetch) {
            // A copy that serves few rows should not leave the level-1 cache.
            (_, Fetch::Columns) if m <= FEW_ROWS => l1.clamp(16 << 10, 64 << 10) / 2,
            // Each block of `b` means converting all of `a` again.
            (Fetch::Rows | Fetch::Columns, _) if a.far => 2 * block_bytes,
            // Nothing prefetches the first block, which a few strips would wait for.
            (Fetch::InPlace, _) if m <= 4 * FEW_ROWS && a.bounds == Bounds::NONE => block_bytes / 4,
            _ => block_bytes,
        };
        let width = (block_bytes / (words * word))
            .saturating_sub(tiles.width() / 2)
            .max(1)
            .next_multiple_of(tiles.width())
            .min(2048)
            .min(padded_n);

        let sum_bytes = batch * m * padded_n * tiles.sum;
        let tasks = batch * m.div_ceil(TASK_ROWS) * n.div_ceil(tiles.width());
        // Joining a part costs as much as a few terms of each row, and a term costs no less for fewer rows than a strip.
        let least_terms = PART_TERMS * m.clamp(2, FEW_ROWS) / FEW_ROWS;
        let splits =
            (WANTED_TASKS / tasks.max(1)).min(k / least_terms).min(PARTS_BYTES / sum_bytes.max(1)).max(1);
        let splits = if p.types.c.is_integer() { splits } else { splits.max((k / depth / RUN).min(RUN)) };
        let splits = 1 << splits.ilog2();
        let is_gathered = splits == 1 && (narrowed || !c.columns.is_linear() || c.columns.run.stride != 1);
        let waiting = is_gathered && depth < k;
        let height = if waiting { (l2 / 4 / (width * tiles.sum)).next_multiple_of(24).min(m) } else { m };

        let mut size = 0;
        let a_rows = match a_fetch {
            Fetch::InPlace if a.bounds == Bounds::NONE => 0,
            Fetch::Clipped => 0,
            Fetch::Columns => BAND,
            _ => tiles.height(1),
        };
        let b_columns = match b_fetch {
            Fetch::InPlace if n == padded_n => 0,
            _ => width.next_multiple_of(width.min(tiles.width())),
        };
        let turn_words = match b_fetch {
            Fetch::Columns => tiles.width() * TURN_WORDS,
            _ if group > 1 => 8 * width,
            _ => 0,
        };
        let sum_rows = if waiting { height } else { usize::from(is_gathered) * tiles.height(1) };
        let areas = Areas {
            a: reserve(
                &mut size,
                a_rows * (words * word).next_multiple_of(if a_rows == BAND { 1 } else { 64 }),
            ),
            b: reserve(&mut size, b_columns * words * word),
            turn: reserve(&mut size, turn_words * word),
            start: reserve(&mut size, usize::from(arithmetic.biased) * width * tiles.sum),
            sums: reserve(&mut size, sum_rows * width * tiles.sum),
        };
        let [rows, columns, terms] = [batch * m, padded_n, k].map(|count| count as f64);
        let moved = (rows * (columns + terms) + batch as f64 * columns * terms) * tiles.sum as f64;
        let needs = Needs {
            shared_scratch: if splits > 1 { splits * sum_bytes } else { 0 },
            thread_scratch: size,
            cost_ns: rows * columns * terms * arithmetic.ns_per_product(&rates)
                + 0.01 * moved
                + 60.0 * batch as f64,
        };
        let swapped = p.swapped;
        let product = Self {
            isa,
            rates,
            arithmetic,
            swapped,
            a,
            b,
            c,
            a_fetch,
            b_fetch,
            depth,
            width,
            height,
            is_gathered,
            splits,
            areas,
            needs,
            choice: Choice::default(),
            kept: None,
        };
        Self { kept: product.worth_keeping(p.types.b), ..product }
    }
}

fn a_fetch(a: &Matrix, arithmetic: &Arithmetic) -> Fetch {
    let (k, run) = (&a.columns, a.columns.run);
    if arithmetic.group > 1 {
        let whole_words = k.is_linear() && run.stride == 1 && k.len.is_multiple_of(arithmetic.group);
        return if arithmetic.a.verbatim && whole_words { Fetch::InPlace } else { Fetch::Rows };
    }
    // Words that are far apart fall into few cache sets.
    let near = run.stride.unsigned_abs() * arithmetic.a.bytes <= 512 || k.len <= 16;
    let readable = arithmetic.a.verbatim && near && (k.len <= run.len * MAX_SEGMENTS || run.len >= 6);
    let mostly_padded = a.bounds != Bounds::NONE && a.is_column_major();
    if readable && !mostly_padded {
        Fetch::InPlace
    } else if readable && a.rows.alike >= 8 {
        Fetch::Clipped
    } else if a.is_column_major() {
        Fetch::Columns
    } else {
        Fetch::Rows
    }
}

fn b_fetch(b: &Matrix, arithmetic: &Arithmetic, m: usize) -> Fetch {
    if b.is_plain() && arithmetic.b.verbatim && arithmetic.group == 1 && b.columns.run.stride == 1 {
        let row_bytes = b.rows.run.stride.unsigned_abs() * arithmetic.b.bytes;
        let already_packed = row_bytes <= 256 && row_bytes.is_multiple_of(64);
        return if m <= FEW_ROWS || already_packed { Fetch::InPlace } else { Fetch::Rows };
    }
    if b.is_column_major() { Fetch::Columns } else { Fetch::Rows }
}

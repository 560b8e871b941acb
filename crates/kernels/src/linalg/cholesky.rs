//! Cholesky factorisation. A group of rows of the lower factor is a triangular solve with the rows above it.

use super::{Panel, View, with_field};
use crate::contract::tile::Tiles;
use crate::number::Field;
use crate::prepared::{Kernel, Needs, Nothing};
use crate::tasks::{Nested, Shared, chunks, for_ranges};
use crate::{Cholesky, Env, Isa, Parallel};
use phlox_shape::Result;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;

/// The greatest order that is factored by scalar code.
const TINY: usize = 12;
/// Threads share the rows below each diagonal block of this order.
const BLOCK: usize = 128;

type Outcome = std::result::Result<(), usize>;

struct Factoriser<T> {
    spec: Cholesky,
    isa: Isa,
    tiles: Tiles,
    field: PhantomData<T>,
}

pub(crate) fn prepare(spec: &Cholesky, isa: Isa) -> Result<Box<dyn Kernel>> {
    if spec.batch == 0 || (spec.n == 0 && !spec.reports) {
        return Ok(Box::new(Nothing));
    }
    with_field!(spec.ty, "a Cholesky factorisation", T => {
        Box::new(Factoriser::<T> { spec: spec.clone(), isa, tiles: Tiles::of(spec.ty, isa), field: PhantomData })
    })
}

// The methods take matrices of the call's order, and fail at the first row whose pivot is not positive.
impl<T: Field> Factoriser<T> {
    /// The transpose of the upper factor is the lower factor of the transpose.
    fn view(&self, matrix: &Shared<T>) -> View<T> {
        View::row_major(matrix.get(), self.spec.n).transposed_if(!self.spec.lower)
    }

    unsafe fn factor_tiny(&self, a: View<T>, l: View<T>) -> Outcome {
        // SAFETY: the views have these elements.
        unsafe {
            for column in 0..self.spec.n {
                let rest = |row| {
                    (0..column).fold(a.get(row, column), |rest, i| {
                        rest - l.get(row, i).times(l.get(column, i).conjugate())
                    })
                };
                let root = rest(column).positive_root().ok_or(column)?;
                l.at(column, column).write(root);
                for row in column + 1..self.spec.n {
                    l.at(row, column).write(rest(row).over(root));
                    l.at(column, row).write(T::ZERO);
                }
            }
        }
        Ok(())
    }

    /// Computes `columns` of a panel's worth of `rows` of the factor, whose earlier columns are done. The columns
    /// end either at the diagonal's end in these rows, or before its start.
    unsafe fn factor_rows(
        &self,
        a: View<T>,
        l: View<T>,
        rows: Range<usize>,
        columns: Range<usize>,
        scratch: *mut u8,
    ) -> Outcome {
        let panel = Panel::<T>::new(self.isa, self.tiles, scratch, rows.len());
        // The panel is the adjoint of these rows.
        let [from, to] = [a, l].map(|view| view.from(rows.start, 0).transposed_if(true));
        let solved = columns.start..columns.end.min(rows.start);
        // SAFETY: the scratch holds a panel of every row, and these rows of the factor are the caller's.
        unsafe {
            panel.load(to, 0..columns.start);
            panel.map(0..columns.start, |value| -value.conjugate());
            panel.load(from, columns.clone());
            panel.map(columns.clone(), T::conjugate);
            panel.solve(l, solved.clone(), false);
            panel.map(solved.clone(), |value| -value.conjugate());
            panel.rows.from(solved.start, 0).copy_to(
                to.from(solved.start, 0),
                solved.len(),
                rows.len(),
                self.isa,
            );
            if columns.end <= rows.start {
                return Ok(());
            }
            panel.map(solved, |value| -value.conjugate());
            for strip in chunks(rows.clone(), panel.height()) {
                panel.eliminate(l, strip.clone());
                for row in strip.clone() {
                    let diagonal = row - rows.start;
                    let known = |i: usize| l.get(row, i).times(panel.rows.get(i, diagonal));
                    let square =
                        (strip.start..row).fold(panel.rows.get(row, diagonal), |sum, i| sum.plus(known(i)));
                    let root = square.positive_root().ok_or(row)?;
                    // Lanes before the diagonal hold the other triangle of `a`, and nothing reads their results.
                    panel.substitute(l, strip.start, row, |sum| sum.over(-root));
                    l.at(row, row).write(root);
                    for below in diagonal + 1..rows.len() {
                        to.at(row, below).write(-panel.rows.get(row, below).conjugate());
                    }
                }
            }
        }
        Ok(())
    }

    unsafe fn factor_blocked(&self, a: &Shared<T>, l: &Shared<T>, parallel: &dyn Parallel) -> Outcome {
        let (n, width) = (self.spec.n, self.tiles.width());
        let failure = OnceLock::new();
        for block in chunks(0..n, if n > 3 * BLOCK && self.spec.batch < 4 { BLOCK } else { n }) {
            // SAFETY: a group of rows is factored after those above it, or beside others that it does not read.
            unsafe {
                parallel.run(1, &|_, scratch| {
                    let factor = |rows: Range<usize>| {
                        self.factor_rows(
                            self.view(a),
                            self.view(l),
                            rows.clone(),
                            block.start..rows.end,
                            scratch,
                        )
                    };
                    if let Err(row) = chunks(block.clone(), width).try_for_each(factor) {
                        failure.get_or_init(|| row);
                    }
                });
                if let Some(&row) = failure.get() {
                    return Err(row);
                }
                let cost =
                    ((n - block.end) * block.end * block.len()) as f64 * 0.16 / self.tiles.lanes as f64;
                for_ranges(parallel, (n - block.end).div_ceil(width), cost, &|groups, scratch| {
                    for rows in
                        chunks(block.end + groups.start * width..n.min(block.end + groups.end * width), width)
                    {
                        // These rows have no pivot in the block.
                        _ = self.factor_rows(self.view(a), self.view(l), rows, block.clone(), scratch);
                    }
                });
            }
        }
        for row in 0..n {
            let unused = if self.spec.lower { row + 1..n } else { 0..row };
            // SAFETY: the row has these elements.
            unsafe { l.get().add(row * n + unused.start).write_bytes(0, unused.len()) };
        }
        Ok(())
    }
}

impl<T: Field> Kernel for Factoriser<T> {
    fn needs(&self) -> Needs {
        let (n, tiles) = (self.spec.n, &self.tiles);
        let each_ns = (n * n) as f64 * (1.0 + 0.04 * n as f64 / tiles.lanes as f64) + 10.0 * n as f64;
        Needs {
            shared_scratch: 0,
            thread_scratch: if n <= TINY {
                0
            } else {
                n * tiles.width().min(n.next_multiple_of(tiles.lanes)) * size_of::<T>()
            },
            cost_ns: self.spec.batch as f64 * each_ns,
        }
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let (arrays, n) = ([0, 1].map(|i| Shared::<T>::new(buffers[i])), self.spec.n);
        let orders = self.spec.reports.then(|| Shared::<i32>::new(buffers[2]));
        let factor = |matrix: usize, parallel: &dyn Parallel| {
            let [a, l] =
                [0, 1].map(|i| Shared::<T>::new(arrays[i].get().wrapping_add(matrix * n * n).cast()));
            // SAFETY: matrices are separate.
            unsafe {
                let outcome = match n {
                    0..=TINY => self.factor_tiny(self.view(&a), self.view(&l)),
                    _ => self.factor_blocked(&a, &l, parallel),
                };
                if outcome.is_err() {
                    std::slice::from_raw_parts_mut(l.get(), n * n).fill(T::NAN);
                }
                if let Some(orders) = &orders {
                    orders.get().add(matrix).write(outcome.map_or_else(|row| row as i32 + 1, |()| 0));
                }
            }
        };
        if self.spec.batch == 1 || (self.spec.batch < 4 && n > 3 * BLOCK) {
            (0..self.spec.batch).for_each(|matrix| factor(matrix, env.parallel));
        } else {
            for_ranges(env.parallel, self.spec.batch, self.needs().cost_ns, &|matrices, scratch| {
                matrices.for_each(|matrix| factor(matrix, &Nested(Shared::new(scratch))));
            });
        }
    }
}

//! Triangular solves. Every variant is a lower-triangular solve from the left, seen through strides.

use super::vector::{self, VectorSolver};
use super::{Panel, View, with_field};
use crate::contract::tile::Tiles;
use crate::number::Field;
use crate::prepared::{Kernel, Needs, Nothing};
use crate::tasks::{Shared, for_ranges};
use crate::{Env, Isa, TriangularSolve};
use phlox_shape::Result;
use std::marker::PhantomData;

struct Solver<T> {
    spec: TriangularSolve,
    isa: Isa,
    tiles: Tiles,
    /// The order of `a`, and the number of right-hand sides.
    order: usize,
    sides: usize,
    field: PhantomData<T>,
}

pub(crate) fn prepare(spec: &TriangularSolve, isa: Isa) -> Result<Box<dyn Kernel>> {
    let (order, sides) = if spec.left_side { (spec.m, spec.n) } else { (spec.n, spec.m) };
    if spec.batch == 0 || order == 0 || sides == 0 {
        return Ok(Box::new(Nothing));
    }
    if sides == 1 && order >= vector::LEAST {
        return with_field!(spec.ty, "a triangular solve", T => Box::new(VectorSolver::<T>::new(spec, isa, order)));
    }
    with_field!(spec.ty, "a triangular solve", T => {
        Box::new(Solver::<T> { spec: spec.clone(), isa, tiles: Tiles::of(spec.ty, isa), order, sides, field: PhantomData })
    })
}

impl<T: Field> Solver<T> {
    fn is_tiny(&self) -> bool {
        self.order * self.sides <= 24
    }

    /// The lower-triangular matrix, the right-hand sides and the solution of one system.
    fn views(&self, arrays: &[Shared<T>; 3], system: usize) -> [View<T>; 3] {
        let TriangularSolve { m, n, left_side, lower, transpose, .. } = self.spec;
        let (order, flipped) = (self.order, transpose == left_side);
        let a = View::row_major(arrays[0].get().wrapping_add(system * order * order), order)
            .transposed_if(flipped);
        let [b, x] = [1, 2].map(|i| {
            View::row_major(arrays[i].get().wrapping_add(system * m * n), n).transposed_if(!left_side)
        });
        if lower != flipped {
            return [a, b, x];
        }
        let upside_down = |view: View<T>| View { down: -view.down, ..view.from(order - 1, 0) };
        [View { across: -a.across, ..upside_down(a).from(0, order - 1) }, upside_down(b), upside_down(x)]
    }

    unsafe fn solve_tiny(&self, [a, b, x]: [View<T>; 3]) {
        let entry = |value: T| if self.spec.conjugate { value.conjugate() } else { value };
        for side in 0..self.sides {
            for row in 0..self.order {
                // SAFETY: the views have these elements.
                unsafe {
                    let rest = (0..row)
                        .fold(b.get(row, side), |rest, i| rest - entry(a.get(row, i)).times(x.get(i, side)));
                    x.at(row, side).write(if self.spec.unit_diagonal {
                        rest
                    } else {
                        rest.over(entry(a.get(row, row)))
                    });
                }
            }
        }
    }

    unsafe fn solve_panel(&self, [a, b, x]: [View<T>; 3], column: usize, scratch: *mut u8) {
        let (rows, columns) = (0..self.order, self.tiles.width().min(self.sides - column));
        let panel = Panel::new(self.isa, self.tiles, scratch, columns);
        // SAFETY: the scratch holds a panel of every row. Conjugating `a` is conjugating both `b` and `x`.
        unsafe {
            panel.load(b.from(0, column), rows.clone());
            if self.spec.conjugate {
                panel.map(rows.clone(), T::conjugate);
            }
            panel.solve(a, rows.clone(), self.spec.unit_diagonal);
            if self.spec.conjugate {
                panel.map(rows.clone(), T::conjugate);
            }
            panel.map(rows, |value| -value);
            panel.rows.copy_to(x.from(0, column), self.order, columns, self.isa);
        }
    }
}

impl<T: Field> Kernel for Solver<T> {
    fn needs(&self) -> Needs {
        let (order, padded) = (self.order as f64, self.sides.next_multiple_of(self.tiles.lanes));
        let (thread_scratch, each_ns) = match self.is_tiny() {
            true => (0, 10.0 + order * self.sides as f64 * (2.0 + 0.3 * order)),
            false => (
                self.order * padded.min(self.tiles.width()) * size_of::<T>(),
                100.0 + order * (padded / self.tiles.lanes) as f64 * (8.0 + 0.1 * order),
            ),
        };
        Needs { shared_scratch: 0, thread_scratch, cost_ns: self.spec.batch as f64 * each_ns }
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let arrays = [0, 1, 2].map(|i| Shared::<T>::new(buffers[i]));
        let panels = if self.is_tiny() { 1 } else { self.sides.div_ceil(self.tiles.width()) };
        for_ranges(env.parallel, self.spec.batch * panels, self.needs().cost_ns, &|tasks, scratch| {
            for task in tasks {
                // SAFETY: tasks have separate columns of the solution.
                unsafe {
                    match self.is_tiny() {
                        true => self.solve_tiny(self.views(&arrays, task)),
                        false => self.solve_panel(
                            self.views(&arrays, task / panels),
                            task % panels * self.tiles.width(),
                            scratch,
                        ),
                    }
                }
            }
        });
    }
}

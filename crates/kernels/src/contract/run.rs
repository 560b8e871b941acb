//! Dividing a blocked product into tasks.

use super::Arrays;
use super::blocked::Blocked;
use super::gather::Source;
use super::grid::{Demand, Grid};
use super::kept::Kept;
use super::shared::Packed;
use super::task::Task;
use super::tile::{MAX_ROWS, Panels, Strip};
use crate::Env;
use crate::tasks::{Shared, for_ranges, part, useful_threads};
use std::ops::Range;

impl Blocked {
    /// Computes rows `m` from terms `k`.
    pub(super) unsafe fn run(&self, arrays: &Arrays, m: Range<usize>, k: Range<usize>, env: &Env) {
        let share = (m.len() * k.len().max(1)) as f64 / (self.c.rows.len * self.a.columns.len.max(1)) as f64;
        let threads = useful_threads(env.parallel, self.needs.cost_ns * share);
        let may_share = !k.is_empty() && k.len() == self.a.columns.len;
        let demand = Demand { rows: m.len(), threads, may_share };
        let grid = self.grid(demand);
        let b = if self.swapped { &arrays.a } else { &arrays.b };
        // SAFETY: the caller's promise, and each copy has the size that was asked for.
        unsafe {
            let multiply = |copy: Option<&Packed>| {
                self.run_grid(arrays, copy, (m.clone(), k.clone()), (grid, threads), env)
            };
            if let (Some(Kept { packing, stored }), Some(keeper), true) = (&self.kept, env.keeper, may_share)
            {
                let copy =
                    |first| Packed { first: Shared::new(first), layout: self.layout(stored), is_kept: true };
                let operand =
                    b.get().wrapping_offset(self.b.origin.offset * self.arithmetic.b.bytes as isize);
                let pack = &mut |first| self.pack_all(b, (&copy(first), stored), env.parallel);
                let work = &mut |first: *const u8| multiply(Some(&copy(first.cast_mut())));
                if keeper.with_packed((operand, packing), pack, work) {
                    return;
                }
            }
            let mut with_copy = |first: *mut u8| {
                let copy = Packed {
                    first: Shared::new(first),
                    layout: self.layout(&self.arithmetic),
                    is_kept: false,
                };
                self.pack_all(b, (&copy, &self.arithmetic), env.parallel);
                multiply(Some(&copy));
            };
            if !grid.shares_panels || !env.parallel.lend(self.shared_bytes(), &mut with_copy) {
                multiply(None);
            }
        }
    }

    unsafe fn run_grid(
        &self,
        arrays: &Arrays,
        copy: Option<&Packed>,
        (m, k): (Range<usize>, Range<usize>),
        (Grid { down, across, .. }, threads): (Grid, usize),
        env: &Env,
    ) {
        let (tiles, n) = (&self.arithmetic.tiles, self.c.columns.len);
        let row_unit = if self.height < self.c.rows.len { 1 } else { tiles.height(n) };
        let (shared, sum_row) =
            (Shared::<u8>::new(env.shared_scratch), n.next_multiple_of(tiles.lanes) * tiles.sum);
        let [a, b] = if self.swapped { [&arrays.b, &arrays.a] } else { [&arrays.a, &arrays.b] };
        let tasks = self.c.batch.len * self.splits * down * across;
        // Each piece calls on a thread, if there is one for it.
        let bundles =
            tasks.min(if threads == 1 || threads < env.parallel.threads() { threads } else { 16 * threads });
        let run_task = |number: usize, scratch: *mut u8| {
            let (column_part, rest) = (number % across, number / across);
            let (row_part, slab) = (rest % down, rest / down);
            let (split, batch) = (slab % self.splits, slab / self.splits);
            let shift = |range: Range<usize>, by: usize| range.start + by..range.end + by;
            let rows = shift(part(m.len(), row_unit, down, row_part), m.start);
            let n = part(n, tiles.width(), across, column_part);
            let sums = if self.splits > 1 {
                let offset = (slab * self.c.rows.len + rows.start) * sum_row + n.start * tiles.sum;
                Some((shared.get().wrapping_add(offset), sum_row))
            } else {
                self.is_gathered.then(|| (scratch.wrapping_add(self.areas.sums), self.width * tiles.sum))
            };
            let task = Task {
                product: self,
                a: Source {
                    base: a.get(),
                    origin: self.a.origin + self.a.batch.point(batch),
                    bounds: &self.a.bounds,
                },
                b: Source {
                    base: b.get(),
                    origin: self.b.origin + self.b.batch.point(batch),
                    bounds: &self.b.bounds,
                },
                packed: copy.map(|copy| (copy, batch)),
                c: arrays.c.get(),
                c_origin: self.c.origin.offset + self.c.batch.point(batch).offset,
                m: rows,
                n,
                k: shift(part(k.len(), 16, self.splits, split), k.start),
                sums,
                scratch,
            };
            // SAFETY: tasks have separate blocks of the output, each within the product's limits.
            unsafe { task.run() }
        };
        env.parallel.run(bundles, &|bundle, scratch| {
            part(tasks, 1, bundles, bundle).for_each(|i| run_task(i, scratch))
        });
        if self.splits > 1 {
            let (panels, rows) = (n.div_ceil(tiles.width()), self.c.batch.len * m.len());
            let cost_ns = (rows * self.splits * sum_row) as f64 / self.rates.copied_bytes_per_ns;
            for_ranges(env.parallel, rows * panels, cost_ns, &|mut units, _| {
                while !units.is_empty() {
                    let (row, panel) = (units.start / panels, units.start % panels);
                    let count = units.len().min(panels - panel);
                    let columns = panel * tiles.width()..n.min((panel + count) * tiles.width());
                    let place = (row / m.len(), m.start + row % m.len());
                    // SAFETY: every part of these sums has been written, and each unit is joined once.
                    unsafe { self.join_splits(shared.get(), sum_row, place, columns, arrays.c.get()) };
                    units.start += count;
                }
            });
        }
    }

    /// Adds up the parts of columns `n` of one row, in order.
    unsafe fn join_splits(
        &self,
        sums: *mut u8,
        row_bytes: usize,
        (batch, row): (usize, usize),
        n: Range<usize>,
        c: *mut u8,
    ) {
        let (tiles, slab) = (&self.arithmetic.tiles, self.c.rows.len * row_bytes);
        let nothing = Panels { first: std::ptr::null(), row_step: 0, panel_step: 0, columns: n.len() };
        let at = self.c.origin + self.c.batch.point(batch) + self.c.rows.point(row);
        // SAFETY: the shared scratch holds a padded row for each part. An empty sum adds its start.
        unsafe {
            let total = sums.add(batch * self.splits * slab + row * row_bytes + n.start * tiles.sum);
            let rows = [total; MAX_ROWS];
            for split in 1..self.splits {
                let strip = Strip { accumulate: true, start: total.add(split * slab), ..Strip::row(&rows) };
                tiles.multiply(&strip, nothing);
            }
            self.write_row(total, c, at.offset, n);
        }
    }

    /// Converts columns `n` of a row of sums into the row of the output that starts at element `row`.
    pub(super) unsafe fn write_row(&self, mut sums: *const u8, c: *mut u8, row: isize, n: Range<usize>) {
        let stride = self.c.columns.run.stride;
        for (start, part) in self.c.columns.runs(n) {
            let at = row + start.offset + part.start as isize * stride;
            // SAFETY: the row of sums and the output both have these columns.
            unsafe {
                let to = c.offset(at * self.arithmetic.c_bytes as isize);
                (self.arithmetic.scatter)(self.isa, sums, to, stride, part.len());
                sums = sums.add(part.len() * self.arithmetic.tiles.sum);
            }
        }
    }
}

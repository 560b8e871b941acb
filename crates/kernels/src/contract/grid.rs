//! How many tasks a blocked product is cut into, and whether they share one packed copy of `b`.

use super::blocked::{Blocked, Fetch};
use crate::tasks::worthwhile;
use std::sync::Mutex;

/// What the wait between packing and multiplying costs.
const BARRIER_NS: f64 = 2_000.0;

/// The parts that the rows and the columns are cut into.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub down: usize,
    pub across: usize,
    pub shares_panels: bool,
}

/// What a grid is chosen for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Demand {
    pub rows: usize,
    pub threads: usize,
    pub may_share: bool,
}

/// The last choice. With many threads, making it takes as long as a small product's share.
#[derive(Default)]
pub(super) struct Choice(Mutex<Option<(Demand, Grid)>>);

impl Blocked {
    pub(super) fn grid(&self, demand: Demand) -> Grid {
        let (down, across) = (demand.rows.div_ceil(self.height), self.c.columns.len.div_ceil(self.width));
        let least = Grid { down, across, shares_panels: false };
        if demand.threads == 1 {
            return least;
        }
        let Ok(mut choice) = self.choice.0.try_lock() else { return self.fastest_grid(demand, least) };
        choice.take_if(|last| last.0 != demand);
        choice.get_or_insert_with(|| (demand, self.fastest_grid(demand, least))).1
    }

    fn fastest_grid(&self, Demand { rows: m, threads, may_share }: Demand, least: Grid) -> Grid {
        let (tiles, n) = (&self.arithmetic.tiles, self.c.columns.len);
        let (strips, panels) = (m.div_ceil(tiles.height(n)), n.div_ceil(tiles.width()));
        let others = self.c.batch.len * self.splits;
        // Times count products of a row and a column. A task pays for getting `b` as if it had more rows, and for getting
        // `a` likewise.
        let packing_rows = match (self.b.far, self.b_fetch) {
            (true, _) => 24,
            (false, Fetch::InPlace) => 2,
            (false, _) => 10,
        };
        let extra_columns =
            if matches!(self.a_fetch, Fetch::InPlace | Fetch::Clipped) { 1 } else { tiles.lanes };
        let unit_ns =
            (self.a.columns.len / self.splits).max(1) as f64 * self.arithmetic.ns_per_product(&self.rates);
        let packing = (others * packing_rows * n) as f64 / threads as f64 + BARRIER_NS / unit_ns;
        // Threads start and run unevenly, so all wait for part of a task at the end: the more, the more there are.
        let tail = (0.15 * threads.ilog2() as f64).min(0.6);
        let time = |&Grid { down, across, shares_panels }: &Grid| {
            let rounds = (others * down * across).div_ceil(threads);
            let rows = (strips.div_ceil(down) * tiles.height(n)).min(m);
            let rows = rows + if shares_panels { packing_rows / 4 } else { packing_rows };
            let task = rows * (panels.div_ceil(across) * tiles.width() + extra_columns);
            (rounds as f64 + tail) * task as f64 + if shares_panels { packing } else { 0.0 }
        };
        // The copy may be as large as those that the threads would otherwise make for themselves. Two gain too little.
        let may_share = may_share
            && threads > 2
            && self.b_fetch != Fetch::InPlace
            && self.shared_bytes() <= threads * self.needs.thread_scratch;
        let most_across = panels.min(least.across + threads);
        let grids = (least.across..=most_across).flat_map(|across| {
            let fill = |rounds: usize| rounds * threads / (others * across);
            let downs = [1, fill(1), fill(1) + 1, fill(2), fill(4), fill(8), threads, 4 * threads];
            downs.into_iter().flat_map(move |down| {
                let down = down.min(strips).max(least.down);
                [false, may_share && down > 2].map(|shares_panels| Grid { down, across, shares_panels })
            })
        });
        grids.map(|grid| (time(&grid), grid)).min_by(|x, y| x.0.total_cmp(&y.0)).map_or(least, |best| best.1)
    }

    pub(super) fn borrowed_scratch(&self, threads: usize) -> usize {
        let (rows, threads) = (self.c.rows.len, worthwhile(threads, self.needs.cost_ns));
        let shares = self.grid(Demand { rows, threads, may_share: true }).shares_panels;
        if shares { self.shared_bytes() } else { 0 }
    }
}

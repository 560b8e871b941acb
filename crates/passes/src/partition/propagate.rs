//! Works out a placement for every array from the few that have shardings.

use super::flow::{Cause, Flow, Passing, Site, SlotId};
use super::placement::Placement;
use super::split::Split;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Whether devices that are alike under `manual` are given alike arrays by a collective with these groups.
fn keeps_alike(groups: &[Vec<usize>], is_pairs: bool, manual: &Split, devices: usize) -> bool {
    let mut sources = vec![Vec::new(); devices];
    for group in groups {
        let classes = || group.iter().map(|&member| manual.of(member));
        for (rank, &member) in group.iter().enumerate().skip(is_pairs.into()) {
            sources[member] = classes().chain([rank]).collect();
        }
    }
    let mut seen = FxHashMap::default();
    sources
        .iter()
        .enumerate()
        .all(|(device, source)| *seen.entry(manual.of(device)).or_insert(source) == source)
}

impl Flow {
    pub fn propagate(&mut self, devices: usize) {
        self.find_manual(devices);
        self.firsts.clone().into_iter().for_each(|site| drop(self.visit(site, false)));
        let mut users = vec![Vec::new(); self.slots.len()];
        for (number, site) in self.sites.iter().enumerate() {
            site.slots
                .iter()
                .filter(|&&slot| !self.slots[slot].is_free)
                .for_each(|&slot| users[slot].push(number));
        }
        // An op that could go several ways waits for the plain ones, and at first only guides its results.
        for results_only in [true, false] {
            let key = |sites: &[Site], number: usize| (!sites[number].is_plain, number);
            let mut pending: BTreeSet<_> =
                (0..self.sites.len()).map(|number| key(&self.sites, number)).collect();
            while let Some((is_unclear, number)) = pending.pop_first() {
                for slot in self.visit(number, results_only && is_unclear) {
                    pending.extend(users[slot].iter().map(|&user| key(&self.sites, user)));
                }
            }
        }
    }

    /// The placement of each of a site's arrays. One that can be made in any gets what the others suggest.
    pub fn placements(&mut self, site: usize) -> Vec<Placement> {
        let slots = self.sites[site].slots.clone();
        let before: Vec<_> = slots.iter().map(|&slot| self.slots[slot].clone()).collect();
        slots.iter().for_each(|&slot| self.slots[slot].is_free = false);
        self.visit(site, false);
        let placements = slots.iter().map(|&slot| self.slots[slot].placement.clone()).collect();
        slots.into_iter().zip(before).for_each(|(slot, before)| self.slots[slot] = before);
        placements
    }

    /// Settles which devices may hold different arrays in each slot.
    fn find_manual(&mut self, devices: usize) {
        let mut manual: Vec<_> = self.slots.iter().map(|slot| slot.placement.manual.clone()).collect();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            // What a collective adds depends on all that its operand brings, so it comes second.
            for trades in [false, true] {
                for (slot, cause) in &self.causes {
                    let more = match cause {
                        Cause::Follows(other)
                            if manual[*other].is_whole() || manual[*other] == manual[*slot] =>
                        {
                            continue;
                        }
                        Cause::Follows(other) => manual[*slot].join(&manual[*other]),
                        Cause::Trades(groups, is_pairs)
                            if !trades || keeps_alike(groups, *is_pairs, &manual[*slot], devices) =>
                        {
                            continue;
                        }
                        _ => Split::full(devices),
                    };
                    changed |= std::mem::replace(&mut manual[*slot], more) != manual[*slot];
                }
            }
        }
        self.slots
            .iter_mut()
            .zip(manual)
            .for_each(|(slot, manual)| slot.placement = slot.placement.under(&manual));
    }

    /// Passes splits between the arrays of one site, and gives those that changed.
    fn visit(&mut self, number: usize, results_only: bool) -> Vec<SlotId> {
        let (Site { rule, slots, passes_partial_sums, .. }, mut changed) = (&self.sites[number], Vec::new());
        let pairs = match passes_partial_sums {
            Passing::Never => &[][..],
            Passing::Backwards => &[(1, 0)],
            Passing::BothWays => &[(1, 0), (0, 1)],
        };
        for &(from, to) in pairs {
            let (unreduced, slot) =
                (self.slots[slots[from]].placement.unreduced.clone(), &mut self.slots[slots[to]]);
            let is_open = !slot.is_stated && !slot.is_free && slot.placement.unreduced.is_whole();
            if is_open
                && !unreduced.is_whole()
                && slot.placement.all().is_some_and(|all| all.then(&unreduced).is_some())
            {
                slot.placement.unreduced = unreduced;
                changed.push(slots[to]);
            }
        }

        // Where arrays disagree, the largest has its way, since moving it would cost the most.
        let mut order: Vec<_> =
            (0..slots.len()).filter(|&k| self.slots[slots[k]].placement.tiles() > 1).collect();
        order.sort_by_key(|&k| Reverse(self.slots[slots[k]].shape.bytes()));
        let (mut splits, mut factors) = (vec![Split::default(); rule.factors.len()], Vec::new());
        for k in order {
            let dims = rule.arrays[k].iter().zip(&self.slots[slots[k]].placement.dims);
            for (factor, split) in dims.flat_map(|(dim, split)| rule.project(dim, split)) {
                if split != splits[factor] && split.starts_with(&splits[factor]) {
                    splits[factor] = split;
                    factors.push(factor);
                }
            }
        }
        for factor in factors {
            for (k, &id) in slots.iter().enumerate().skip(if results_only { rule.operands } else { 0 }) {
                let slot = &mut self.slots[id];
                let Some(d) = rule.arrays[k].iter().position(|dim| dim.factors.contains(&factor)) else {
                    continue;
                };
                let (split, now) =
                    (rule.compose(&rule.arrays[k][d], &splits).0, slot.placement.dims[d].clone());
                if slot.is_free || !slot.open[d] || !split.starts_with(&now) {
                    continue;
                }
                let counts = (now.count() + 1..=split.count()).rev();
                let prefixes = counts.filter(|&count| {
                    split.count().is_multiple_of(count) && count.is_multiple_of(now.count())
                });
                let mut finer = prefixes.map(|count| slot.placement.with(d, split.major(count)));
                if let Some(placement) = finer.find(|placement| placement.is_valid()) {
                    slot.placement = placement;
                    changed.push(id);
                }
            }
        }
        changed
    }
}

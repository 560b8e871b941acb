//! Chooses how to split one op's work, given where its arrays are best kept.

use super::flow::{Site, Slot};
use super::placement::Placement;
use super::rules::{Dim, Factor, Kind, Rule, dims};
use super::split::Split;
use std::cmp::Reverse;

/// A multiply-add in a contraction takes about this share of the time that moving a byte between devices does.
const CONTRACTION_COST: f64 = 0.1;

/// A split for each factor of a rule.
pub(super) struct Choice<'a> {
    pub rule: &'a Rule,
    pub splits: Vec<Split>,
    manual: &'a Split,
    /// The classes of the partial sums that pass through the op.
    passing: &'a Split,
}

impl Choice<'_> {
    /// Where array `k` of the rule lies while the op runs.
    pub fn placement(&self, k: usize) -> Placement {
        let dims = self.rule.arrays[k].iter().map(|dim| self.rule.compose(dim, &self.splits).0).collect();
        let unreduced = if k < self.rule.operands { Split::default() } else { self.partial() };
        Placement { dims, manual: self.manual.clone(), unreduced }
    }

    /// The classes of devices that each get a part of a reduction.
    pub fn partial(&self) -> Split {
        let reduced =
            self.splits.iter().zip(&self.rule.factors).filter(|(_, factor)| factor.kind != Kind::Parallel);
        Split::chain(reduced.map(|(split, _)| split)).unwrap_or_default().unordered()
    }

    /// Whether a dimension is split where the op picks from it.
    pub fn is_lookup(&self, dim: &Dim) -> bool {
        dim.factors
            .iter()
            .any(|&factor| self.rule.factors[factor].kind == Kind::Lookup && !self.splits[factor].is_whole())
    }

    /// Splits a factor further, as far along `split` as the other factors allow.
    fn extend(&mut self, factor: usize, split: &Split, admits: &dyn Fn(&Split) -> bool) {
        let (rule, before) = (self.rule, self.splits[factor].clone());
        let (size, kind) = (rule.factors[factor].size, rule.factors[factor].kind);
        if kind == Kind::Moved || !split.starts_with(&before) {
            return;
        }
        let counts =
            (before.count() + 1..=split.count()).rev().filter(|&count| split.count().is_multiple_of(count));
        // Padding would join in a reduction.
        for count in counts.filter(|&count| kind != Kind::Reduced || size.is_multiple_of(count)) {
            self.splits[factor] = split.major(count);
            let is_whole = rule.arrays.iter().flatten().all(|dim| rule.compose(dim, &self.splits).1);
            if is_whole
                && admits(&self.splits[factor])
                && Split::chain(self.splits.iter().chain([self.manual, self.passing])).is_some()
            {
                return;
            }
        }
        self.splits[factor] = before;
    }

    /// The bytes that each device would receive, and its share of the work.
    fn cost(&self, slots: &[&Slot]) -> (f64, f64) {
        let mut moved = 0.0;
        for (k, slot) in slots.iter().enumerate().filter(|(_, slot)| !slot.is_free) {
            let (needed, bytes) = (self.placement(k), slot.shape.bytes() as f64);
            let (from, to) =
                if k < self.rule.operands { (&slot.placement, &needed) } else { (&needed, &slot.placement) };
            if !from.contains(to, dims(&slot.shape)) {
                moved += bytes / from.tiles().min(to.tiles()) as f64;
            }
            // A sum is scattered, and then gathered as far as is needed.
            if k >= self.rule.operands && from.unreduced != to.unreduced {
                moved += bytes / from.tiles() as f64 + bytes / to.tiles() as f64;
            }
        }
        let share = |(factor, split): (&Factor, &Split)| factor.size.div_ceil(split.count()) as f64;
        (moved, self.rule.factors.iter().zip(&self.splits).map(share).product())
    }
}

/// Tries letting each array have its way first, and keeps the cheapest outcome. `admits` may veto a split.
pub(super) fn choose<'a>(
    site: &'a Site,
    slots: &[Slot],
    manual: &'a Split,
    passing: &'a Split,
    is_contraction: bool,
    admits: &dyn Fn(&Split) -> bool,
) -> Choice<'a> {
    let (rule, slots) = (&site.rule, site.slots.iter().map(|&slot| &slots[slot]).collect::<Vec<_>>());
    let mut order: Vec<_> = (0..slots.len()).filter(|&k| slots[k].placement.tiles() > 1).collect();
    order.sort_by_key(|&k| (k < rule.operands, Reverse(slots[k].shape.bytes())));
    // Without a leader, operands only add the reductions, which leaves the result where it is wanted.
    let attempt = |leader: Option<usize>| {
        let mut choice = Choice { rule, splits: vec![Split::default(); rule.factors.len()], manual, passing };
        for &k in leader.iter().chain(&order) {
            let dims = rule.arrays[k].iter().zip(&slots[k].placement.dims);
            for (factor, split) in dims.flat_map(|(dim, split)| rule.project(dim, split)) {
                if leader.is_some() || k >= rule.operands || rule.factors[factor].kind != Kind::Parallel {
                    choice.extend(factor, &split, admits);
                }
            }
        }
        let (moved, work) = choice.cost(&slots);
        (moved, moved + work * if is_contraction { CONTRACTION_COST } else { 1.0 }, choice)
    };
    let (moved, cost, first) = attempt(None);
    let others = order.iter().filter(|_| moved > 0.0).take(3).map(|&leader| attempt(Some(leader)));
    others.fold((cost, first), |best, (_, cost, choice)| if cost < best.0 { (cost, choice) } else { best }).1
}

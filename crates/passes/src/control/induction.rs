//! Finds a loop's counters, their ranges and the number of trips.

use super::element;
use crate::{range::Range, rewrite::Site};
use phlox_hlo::{BinaryOp, Computation, Direction, InstrId, Op, UnaryOp};
use phlox_shape::{Literal, Shape};

/// How far into a conjunction a test of a counter is looked for.
const MAX_CONJUNCTION_DEPTH: usize = 4;
/// No loop gets through this many trips, which would take decades.
const ENDLESS: i128 = 1 << 62;
/// How many ops may lie between a counter and what is computed from it.
const MAX_PROGRESSION_DEPTH: usize = 6;

/// A loop whose state is a tuple that does not nest, and whose body ends in a `tuple`.
pub(crate) struct Loop<'a> {
    pub(super) condition: &'a Computation,
    pub(super) body: &'a Computation,
    /// What the body gives for each element.
    pub(super) next: &'a [InstrId],
}

/// A test of a counter that must pass for the loop to go on.
struct Guard {
    counter: usize,
    /// The counter's values in the body.
    values: Range,
    most_trips: i128,
    /// Whether the test fails after exactly that many.
    exact: bool,
}

/// An integer that is `first + step * trip` on each trip.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Progression {
    pub first: i128,
    pub step: i128,
}

impl Progression {
    pub fn range(self, trips: i128) -> Option<Range> {
        let last = self.first.checked_add(self.step.checked_mul(trips - 1)?)?;
        Some(Range::new(self.first.min(last), self.first.max(last)))
    }

    fn times(self, factor: i128) -> Option<Self> {
        Some(Self { first: self.first.checked_mul(factor)?, step: self.step.checked_mul(factor)? })
    }
}

/// The range of each element of a loop's state before the first trip.
pub(super) fn starts(site: &Site) -> Vec<Option<Range>> {
    ranges(site.computation, site.instruction.operands[0])
}

pub(super) fn ranges(computation: &Computation, tuple: InstrId) -> Vec<Option<Range>> {
    computation[tuple].operands.iter().map(|&id| constant_range(computation, id)).collect()
}

fn constant_range(computation: &Computation, id: InstrId) -> Option<Range> {
    match &computation[id].op {
        Op::Constant(Literal::Array(array)) if array.shape().rank() == 0 => Range::of_constant(array),
        _ => None,
    }
}

impl<'a> Loop<'a> {
    pub fn new(condition: &'a Computation, body: &'a Computation) -> Option<Self> {
        let root = &body[body.root()];
        let regular = root.op == Op::Tuple && !root.shape.as_tuple().ok()?.iter().any(Shape::is_tuple);
        regular.then_some(Self { condition, body, next: &root.operands })
    }

    pub(super) fn is_invariant(&self, k: usize) -> bool {
        element(self.body, self.next[k]) == Some(k)
    }

    /// The instruction of the body that reads each element of the state, unless the condition reads it too.
    pub(super) fn private_elements(&self) -> Vec<Option<InstrId>> {
        let mut found = vec![None; self.next.len()];
        self.body.ids().for_each(|id| element(self.body, id).into_iter().for_each(|k| found[k] = Some(id)));
        self.condition.ids().filter_map(|id| element(self.condition, id)).for_each(|k| found[k] = None);
        found
    }

    /// The course of one integer in the body over `trips` trips, if it is even and never wraps.
    pub(super) fn progression(
        &self,
        id: InstrId,
        starts: &[Option<Range>],
        trips: i128,
    ) -> Option<Progression> {
        self.progression_within(id, starts, trips, MAX_PROGRESSION_DEPTH)
    }

    fn progression_within(
        &self,
        id: InstrId,
        starts: &[Option<Range>],
        trips: i128,
        depth: usize,
    ) -> Option<Progression> {
        let it = &self.body[id];
        let shape =
            it.shape.as_array().ok().filter(|shape| shape.elements() == 1 && shape.ty().is_integer())?;
        let x = |k: usize| self.progression_within(it.operands[k], starts, trips, depth.checked_sub(1)?);
        let sum =
            |a: Progression, b: Progression| Progression { first: a.first + b.first, step: a.step + b.step };
        let found = match it.op {
            Op::Constant(_) => Progression { first: constant_range(self.body, id)?.only()?, step: 0 },
            Op::GetTupleElement(_) => {
                let k = element(self.body, id)?;
                Progression {
                    first: starts[k]?.only()?,
                    step: if self.is_invariant(k) { 0 } else { self.step(k)? },
                }
            }
            Op::Convert | Op::Reshape | Op::Broadcast { .. } => x(0)?,
            Op::Unary(UnaryOp::Negate) => x(0)?.times(-1)?,
            Op::Binary(BinaryOp::Add) => sum(x(0)?, x(1)?),
            Op::Binary(BinaryOp::Subtract) => sum(x(0)?, x(1)?.times(-1)?),
            Op::Binary(BinaryOp::Multiply) => x(0)?.times(x(1).filter(|factor| factor.step == 0)?.first)?,
            _ => return None,
        };
        let step = if trips > 1 { found.step } else { 0 };
        found.range(trips)?.within(Range::of_type(shape.ty())?).then_some(Progression { step, ..found })
    }

    /// What each trip adds to an element, if that is a constant integer.
    pub(super) fn step(&self, k: usize) -> Option<i128> {
        let next = &self.body[self.next[k]];
        let (&Op::Binary(op), &[a, b]) = (&next.op, &next.operands[..]) else { return None };
        let amount = constant_range(self.body, b)?.only().filter(|_| element(self.body, a) == Some(k))?;
        match op {
            BinaryOp::Add if next.shape.as_array().ok()?.ty().is_integer() => Some(amount),
            BinaryOp::Subtract => Some(-amount),
            _ => None,
        }
    }

    fn whole_range(&self, k: usize) -> Option<Range> {
        Range::of_type(self.body[self.next[k]].shape.as_array().ok()?.ty())
    }

    /// `starts` holds the range of each element before the first trip.
    fn guard(&self, test: InstrId, starts: &[Option<Range>], depth: usize) -> Option<Guard> {
        let (direction, a, b) = match (&self.condition[test].op, &self.condition[test].operands[..]) {
            (Op::Binary(BinaryOp::And), tests) if depth < MAX_CONJUNCTION_DEPTH => {
                let guard = tests.iter().find_map(|&test| self.guard(test, starts, depth + 1))?;
                return Some(Guard { exact: false, ..guard });
            }
            (&Op::Compare { direction, .. }, &[a, b]) => (direction, a, b),
            _ => return None,
        };
        let counter = element(self.condition, a)?;
        let invariant = || starts[element(self.condition, b).filter(|&k| self.is_invariant(k))?];
        let (start, step, bound) =
            (starts[counter]?, self.step(counter)?, constant_range(self.condition, b).or_else(invariant)?);
        let values = match direction {
            Direction::Lt if step > 0 => Range::new(start.low, bound.high - 1),
            Direction::Le if step > 0 => Range::new(start.low, bound.high),
            Direction::Gt if step < 0 => Range::new(bound.low + 1, start.high),
            Direction::Ge if step < 0 => Range::new(bound.low, start.high),
            _ => return None,
        };
        let most_trips = ((values.high - values.low).div_euclid(step.abs()) + 1).max(0);
        let wraps = !Range::new(values.low + step, values.high + step).within(self.whole_range(counter)?);
        let exact = start.only().and(bound.only()).is_some();
        (most_trips == 0 || !wraps).then_some(Guard { counter, values, most_trips, exact })
    }

    /// The number of trips, if it is known.
    pub(super) fn trips(&self, starts: &[Option<Range>]) -> Option<i128> {
        if constant_range(self.condition, self.condition.root()).and_then(Range::only) == Some(0) {
            return Some(0);
        }
        let guard = self.guard(self.condition.root(), starts, 0)?;
        (guard.exact || guard.most_trips == 0).then_some(guard.most_trips)
    }

    /// The range of each element at the start of the body.
    pub fn ranges(&self, starts: &[Option<Range>]) -> Vec<Option<Range>> {
        // With one trip the counter would fold to a constant, and the loop could no longer be counted.
        let guard = self.guard(self.condition.root(), starts, 0).filter(|guard| guard.most_trips > 1);
        let range = |k: usize| match &guard {
            _ if self.is_invariant(k) => starts[k],
            Some(guard) if guard.counter == k => Some(guard.values),
            _ => {
                let trips = guard.as_ref().map_or(ENDLESS, |guard| guard.most_trips);
                let (start, travel) = (starts[k]?, self.step(k)?.checked_mul(trips - 1)?);
                let range =
                    start.hull(Range::new(start.low.checked_add(travel)?, start.high.checked_add(travel)?));
                range.within(self.whole_range(k)?).then_some(range)
            }
        };
        (0..starts.len()).map(range).collect()
    }
}

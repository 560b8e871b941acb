//! Unrolls short loops, and leaves the others carrying only what they need.

use super::induction::starts;
use super::{Liveness, Loop, copy_constant, hoist::Invariants, is_constant, order, residuals};
use crate::graph::pick;
use crate::rewrite::{Rewrite, Site};
use phlox_hlo::{Computation, ComputationId, InstrId, Instruction, Op, Value};
use phlox_shape::Shape;
use rustc_hash::FxHashMap;

const MAX_UNROLLED_TRIPS: i128 = 8;
const MAX_UNROLLED_INSTRUCTIONS: i128 = 640;

pub(super) fn simplify(site: &Site, condition: ComputationId, body: ComputationId) -> Rewrite {
    let view = Loop::new(&site.module[condition], &site.module[body])?;
    unroll(site, &view, body)
        .or_else(|| trim(site, &view, condition))
        .or_else(|| residuals::stack_sources(site, &view, condition))
        .or_else(|| residuals::slice_sources(site, &view, condition))
        .or_else(|| order::reorder(site, &view, condition, body))
}

fn unroll(site: &Site, view: &Loop, body: ComputationId) -> Rewrite {
    let trips =
        view.trips(&starts(site)).filter(|_| Liveness::new(view.condition).effects(site).is_empty())?;
    let short = trips <= MAX_UNROLLED_TRIPS && trips * view.body.len() as i128 <= MAX_UNROLLED_INSTRUCTIONS;
    (trips <= 1 || short && view.body.ids().all(|id| fuses_freely(view.body, id))).then_some(())?;
    site.replace(|b, x| (0..trips).fold(x[0], |state, _| b.call(body, &[state])))
}

/// Whether copies of the instruction in a row still read each element about once. Overlapping slices, as
/// in a stencil, do not.
fn fuses_freely(body: &Computation, id: InstrId) -> bool {
    let instruction = &body[id];
    match instruction.op {
        Op::Slice(_) | Op::DynamicSlice { .. } => {
            2 * instruction.shape.bytes() <= body[instruction.operands[0]].shape.bytes()
        }
        Op::Parameter(_) | Op::GetTupleElement(_) | Op::Tuple | Op::Constant(_) | Op::Iota { .. } => true,
        Op::Broadcast { .. } | Op::Reshape | Op::BitcastConvert => true,
        ref op => op.is_elementwise(),
    }
}

/// Where the simplified loop gets an element of the old state.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// The old element with this number: itself, or an earlier one that is always equal.
    Carry(usize),
    /// A copy of the constant that it starts as and stays.
    Constant(InstrId),
}

fn sources(site: &Site, view: &Loop) -> Vec<Source> {
    let mut first_alike = FxHashMap::default();
    let source = |(k, &start): (usize, &InstrId)| match view.step(k).or(view.is_invariant(k).then_some(0)) {
        Some(0) if is_constant(site.computation, start) => Source::Constant(start),
        Some(step) => Source::Carry(*first_alike.entry((start, step)).or_insert(k)),
        None => Source::Carry(k),
    };
    site.operand(0).operands.iter().enumerate().map(source).collect()
}

/// Sinks constants and broadcasts, hoists invariant work, and drops the carries that are then unused or repeated.
fn trim(site: &Site, view: &Loop, condition: ComputationId) -> Rewrite {
    let (sources, invariants, used) =
        (sources(site, view), Invariants::new(site, view), site.used_elements());
    let (mut test, mut body) = (Liveness::new(view.condition), Liveness::new(view.body));
    let mut pending: Vec<_> = (0..used.len()).filter(|&k| used[k] && !view.is_invariant(k)).collect();
    pending.extend(test.require([test.effects(site), vec![view.condition.root()]].concat(), &[]));
    pending.extend(body.require(body.effects(site), &invariants.worth_hoisting));
    let mut needed = vec![false; sources.len()];
    while let Some(k) = pending.pop() {
        if let Source::Carry(k) = sources[k]
            && !std::mem::replace(&mut needed[k], true)
        {
            pending.extend(body.require(vec![view.next[k]], &invariants.worth_hoisting));
        }
    }
    let kept: Vec<_> = (0..needed.len()).filter(|&k| needed[k]).collect();
    let hoisted: Vec<_> =
        view.body.ids().filter(|id| body.live[id.index()] && invariants.worth_hoisting[id.index()]).collect();
    let reads_invariant = (0..used.len()).any(|k| used[k] && view.is_invariant(k));
    let renumbering = Renumbering { site, view, sources, kept };
    let shrinks = renumbering.kept.len() < used.len()
        || renumbering.kept.iter().any(|&k| renumbering.broadcast(k).is_some());
    (shrinks || !hoisted.is_empty() || reads_invariant).then_some(())?;

    site.replace(|b, x| {
        let (preheader, remainder) = (invariants.preheader(&hoisted), invariants.remainder(&hoisted));
        let (preheader, remainder) = (b.add_computation(preheader), b.add_computation(remainder));
        let initial = renumbering.new_state(x[0], &b.call(preheader, x).elements());
        let condition = b.computation(view.condition.name(), |b| {
            b.call(condition, &[b.tuple(&renumbering.old_state(b.parameter(initial.shape())))])
        });
        let body = b.computation(view.body.name(), |b| {
            let state = b.parameter(initial.shape());
            let hoisted = &state.elements()[renumbering.kept.len()..];
            renumbering.new_state(
                b.call(remainder, &[&[b.tuple(&renumbering.old_state(state))], hoisted].concat()),
                hoisted,
            )
        });
        let state = b.op(Op::While { condition, body }, &[initial]);
        let mut results = renumbering.old_state(state);
        (0..results.len()).filter(|&k| view.is_invariant(k)).for_each(|k| results[k] = x[0].element(k));
        b.tuple(&results)
    })
}

/// Converts between the states of the old loop and the new.
struct Renumbering<'a> {
    site: &'a Site<'a>,
    view: &'a Loop<'a>,
    sources: Vec<Source>,
    /// The old elements that the new state starts with.
    kept: Vec<usize>,
}

impl Renumbering<'_> {
    fn start(&self, k: usize) -> &Instruction {
        &self.site.computation[self.site.operand(0).operands[k]]
    }

    /// The sizes and dimensions of an invariant element that is a broadcast. Only its operand is carried.
    fn broadcast(&self, k: usize) -> Option<(&[usize], &[usize])> {
        let Instruction { op: Op::Broadcast { dims }, shape: Shape::Array(shape), .. } = self.start(k) else {
            return None;
        };
        self.view.is_invariant(k).then_some((shape.dims(), dims))
    }

    fn new_state<'b>(&self, old: Value<'b>, hoisted: &[Value<'b>]) -> Value<'b> {
        let carried = |&k: &usize| {
            let Some((sizes, dims)) = self.broadcast(k) else { return old.element(k) };
            let first = (0..sizes.len()).map(|d| if dims.contains(&d) { 0..sizes[d] } else { 0..1 });
            old.element(k).slice(first).reshape(&pick(sizes, dims))
        };
        old.builder().tuple(&self.kept.iter().map(carried).chain(hoisted.iter().copied()).collect::<Vec<_>>())
    }

    /// Zeros stand in for the elements that nothing reads.
    fn old_state<'b>(&self, new: Value<'b>) -> Vec<Value<'b>> {
        let value = |source: &Source| match *source {
            Source::Constant(id) => copy_constant(new.builder(), self.site.computation, id),
            Source::Carry(k) => match (self.kept.binary_search(&k), self.broadcast(k)) {
                (Ok(at), Some((sizes, dims))) => new.element(at).broadcast(sizes, dims),
                (Ok(at), None) => new.element(at),
                (Err(_), _) => new.builder().zeros(&self.start(k).shape),
            },
        };
        self.sources.iter().map(value).collect()
    }
}

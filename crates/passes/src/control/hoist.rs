//! Chooses the work that a loop's body can leave to the code before the loop.

use super::{Loop, element, induction::ranges};
use crate::rewrite::Site;
use phlox_hlo::{Computation, ComputationId, InstrId, Instruction, Module, Op, Value};
use phlox_shape::Shape;

/// A value this small is worth keeping, however little it is made from.
const SMALL_BYTES: usize = 1024;

/// Whether an instruction ends without failing, whatever its operands.
fn always_ends(module: &Module, computation: &Computation, id: InstrId) -> bool {
    let Instruction { op, operands, .. } = &computation[id];
    let callees_end =
        || op.called().all(|callee| module[callee].ids().all(|id| always_ends(module, &module[callee], id)));
    match *op {
        Op::While { condition, body } => {
            let view = Loop::new(&module[condition], &module[body]);
            view.is_some_and(|view| view.trips(&ranges(computation, operands[0])).is_some()) && callees_end()
        }
        Op::Conditional { .. } => callees_end(),
        // LAPACK reports what went wrong in its results.
        Op::CustomCall(ref call) => call.target.starts_with("lapack_"),
        _ => !matches!(op, Op::Call { .. }),
    }
}

pub(super) struct Invariants<'a> {
    body: &'a Computation,
    /// For each instruction that gives the same on every trip, the bytes of stored data behind it.
    weights: Vec<Option<usize>>,
    /// The invariant instructions that do real work, and take no more memory than their data.
    pub worth_hoisting: Vec<bool>,
}

impl<'a> Invariants<'a> {
    pub fn new(site: &Site, view: &Loop<'a>) -> Self {
        let (body, mut weights, mut worth_hoisting) = (view.body, Vec::<Option<usize>>::new(), Vec::new());
        for (id, Instruction { op, operands, shape, .. }) in body.iter() {
            let inputs =
                operands.iter().try_fold(0usize, |sum, x| Some(sum.saturating_add(weights[x.index()]?)));
            let weight = match op {
                Op::Constant(_) => Some(shape.bytes()),
                _ if element(body, id).is_some_and(|k| view.is_invariant(k)) => Some(shape.bytes()),
                // The loop may make no trips.
                _ if !always_ends(site.module, body, id) => None,
                Op::Parameter(_) | Op::OptBarrier => None,
                _ if site.has_effect(op) => None,
                _ => inputs.map(|inputs| inputs.min(shape.bytes())),
            };
            let is_view = element(body, id).is_some()
                || operands.is_empty()
                || matches!(op, Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } | Op::Slice(_));
            let fits = weight.is_some_and(|weight| shape.bytes() <= weight.max(SMALL_BYTES));
            worth_hoisting.push(fits && !is_view && matches!(shape, Shape::Array(_)));
            weights.push(weight);
        }
        Self { body, weights, worth_hoisting }
    }

    /// A computation from the loop's initial state to a tuple of the `hoisted` values.
    pub fn preheader(&self, hoisted: &[InstrId]) -> Computation {
        let (mut computation, mut copies) =
            (Computation::new("preheader"), vec![InstrId::new(0); self.body.len()]);
        for (id, instruction) in self.body.iter() {
            if self.weights[id.index()].is_some() || instruction.op == Op::Parameter(0) {
                copies[id.index()] =
                    computation.push(instruction.remapped(|operand| copies[operand.index()]));
            }
        }
        let values: Vec<_> = hoisted.iter().map(|id| copies[id.index()]).collect();
        let shape = Shape::tuple(hoisted.iter().map(|&id| self.body[id].shape.clone()));
        computation.push(Instruction::new(Op::Tuple, &values, shape));
        computation
    }

    /// The body, with the `hoisted` values as further parameters.
    pub fn remainder(&self, hoisted: &[InstrId]) -> Computation {
        let mut body = self.body.clone();
        for (number, &id) in (1..).zip(hoisted) {
            body[id].op = Op::Parameter(number);
            body[id].operands.clear();
        }
        body
    }
}

/// Takes an instruction of the old body, a copy that reads the new one, and the added invariants.
type Copier<'f> = &'f dyn for<'c> Fn(InstrId, Instruction, &[Value<'c>]) -> Value<'c>;

impl Loop<'_> {
    /// Runs the loop with `more` invariants, and with what `copy` makes of each instruction of the body.
    pub(super) fn with_invariants<'b>(
        &self,
        initial: Value<'b>,
        more: &[Value<'b>],
        condition: ComputationId,
        copy: Copier,
    ) -> Value<'b> {
        let (b, count) = (initial.builder(), self.next.len());
        let initial = b.tuple(&[&initial.elements(), more].concat());
        let condition = b.computation(self.condition.name(), |b| {
            b.call(condition, &[b.tuple(&b.parameter(initial.shape()).elements()[..count])])
        });
        let body = b.computation(self.body.name(), |b| {
            let (state, mut values) = (b.parameter(initial.shape()).elements(), Vec::<Value>::new());
            let (old, more) = state.split_at(count);
            for (id, instruction) in self.body.iter() {
                values.push(match instruction.op {
                    Op::Parameter(_) => b.tuple(old),
                    _ => copy(id, instruction.remapped(|x| values[x.index()].id()), more),
                });
            }
            b.tuple(&[&values[self.body.root().index()].elements(), more].concat())
        });
        b.tuple(&b.op(Op::While { condition, body }, &[initial]).elements()[..count])
    }
}

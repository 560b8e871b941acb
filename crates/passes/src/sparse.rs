//! Recognises arrays that are zero outside a few updates, which are best added by making those updates.

use crate::control::element;
use crate::normal_form::plain_binary;
use phlox_hlo::{BinaryOp, Computation, InstrId, Instruction, Module, Op};
use phlox_shape::{ElementType, Literal};
use std::{cell::Cell, ops::Index};

/// The most instructions that one question looks at.
const BUDGET: usize = 200;
/// A smaller array is added whole in no time.
const FEWEST_ELEMENTS: usize = 64;
const FEWEST_PADDED_ELEMENTS: usize = 1024;

/// How an array comes from its first operand.
#[derive(Clone, Copy)]
pub(crate) enum Link {
    Zero,
    Reshape,
    /// Both operands are added.
    Sum,
    /// Few elements are added by a `scatter`.
    Scatter,
    /// `added` is added to a part. `read` is that part before, unless the operand is all zeros.
    Window {
        added: InstrId,
        read: Option<InstrId>,
    },
    /// A small operand has zeros put around it.
    Pad,
}

/// Questions about the sums in a computation, which may be under construction.
pub(crate) struct Sums<'a> {
    module: &'a Module,
    code: &'a dyn Index<InstrId, Output = Instruction>,
    /// Whether padding counts as an update.
    pads: bool,
    budget: Cell<usize>,
}

impl<'a> Sums<'a> {
    pub fn new(module: &'a Module, code: &'a dyn Index<InstrId, Output = Instruction>, pads: bool) -> Self {
        Self { module, code, pads, budget: Cell::new(BUDGET) }
    }

    fn elements(&self, id: InstrId) -> usize {
        self.code[id].shape.as_array().map_or(0, |array| array.elements())
    }

    pub fn is_zero(&self, id: InstrId) -> bool {
        match &self.code[id].op {
            Op::Broadcast { dims } if dims.is_empty() => self.is_zero(self.code[id].operands[0]),
            Op::Constant(Literal::Array(x)) if x.shape().rank() == 0 => {
                x.get(0).to_complex().norm() == 0.0 && x.shape().ty() != ElementType::Pred
            }
            _ => false,
        }
    }

    pub fn link(&self, id: InstrId) -> Option<Link> {
        let (Instruction { op, operands, .. }, whole) = (&self.code[id], self.elements(id));
        match (op, &operands[..]) {
            _ if whole < FEWEST_ELEMENTS => None,
            _ if self.is_zero(id) => Some(Link::Zero),
            (Op::Reshape, _) => Some(Link::Reshape),
            (Op::Binary(BinaryOp::Add), _) => Some(Link::Sum),
            // With more updates there is little to gain, and they are better summed among themselves first.
            (Op::Scatter(scatter), &[_, _, updates]) if self.elements(updates) <= whole => {
                (plain_binary(&self.module[scatter.combiner])? == BinaryOp::Add).then_some(Link::Scatter)
            }
            (Op::DynamicUpdateSlice, &[old, part, ref starts @ ..]) if 2 * self.elements(part) <= whole => {
                if self.is_zero(old) {
                    return Some(Link::Window { added: part, read: None });
                }
                let (Op::Binary(BinaryOp::Add), &[a, b]) =
                    (&self.code[part].op, &self.code[part].operands[..])
                else {
                    return None;
                };
                let (read, added) =
                    [(a, b), (b, a)].into_iter().find(|&(x, _)| self.is_part(x, old, starts))?;
                Some(Link::Window { added, read: Some(read) })
            }
            (Op::Pad(dims), &[part, value]) if self.pads && self.is_zero(value) => {
                let plain = dims.iter().all(|dim| dim.low >= 0 && dim.high >= 0 && dim.interior == 0);
                (plain && whole >= FEWEST_PADDED_ELEMENTS.max(8 * self.elements(part))).then_some(Link::Pad)
            }
            _ => None,
        }
    }

    /// Whether `id` is the part of `whole` at `starts`.
    fn is_part(&self, id: InstrId, whole: InstrId, starts: &[InstrId]) -> bool {
        let (read, is_at) = (
            &self.code[id],
            |start: usize, id: InstrId| matches!(&self.code[id].op, Op::Constant(Literal::Array(x)) if x.get(0).to_f64() == start as f64),
        );
        read.operands.first() == Some(&whole)
            && match &read.op {
                Op::DynamicSlice { .. } => read.operands[1..] == *starts,
                Op::Slice(dims) => {
                    dims.iter().zip(starts).all(|(dim, &id)| dim.stride == 1 && is_at(dim.start, id))
                }
                _ => false,
            }
    }

    /// Whether the array is zeros to which something was added in a few places.
    pub fn is_sparse(&self, id: InstrId) -> bool {
        self.updates(id).is_some_and(|count| count > 0)
    }

    fn spend(&self) -> Option<()> {
        self.budget.get().checked_sub(1).map(|left| self.budget.set(left))
    }

    fn inside<T>(&self, callee: &Computation, ask: impl FnOnce(&Sums) -> T) -> T {
        let inner = Sums { module: self.module, code: callee, pads: true, budget: self.budget.clone() };
        let answer = ask(&inner);
        self.budget.set(inner.budget.get());
        answer
    }

    /// The number of updates that lead from zeros to the array.
    fn updates(&self, id: InstrId) -> Option<usize> {
        self.spend()?;
        let operands = &self.code[id].operands;
        match self.link(id) {
            Some(Link::Zero) => Some(0),
            Some(Link::Pad) => Some(1),
            Some(Link::Reshape) => self.updates(operands[0]),
            Some(Link::Sum) => Some(self.updates(operands[1])? + self.updates(operands[0])?),
            Some(Link::Scatter | Link::Window { .. }) => Some(1 + self.updates(operands[0])?),
            None if self.elements(id) < FEWEST_ELEMENTS => None,
            None => self.branch_updates(id).or_else(|| {
                let (start, _, count) = self.carried(id)?;
                Some(count + self.updates(start)?)
            }),
        }
    }

    /// As [`Self::updates`], for a result that each branch of a conditional makes from zeros of its own.
    pub fn branch_updates(&self, id: InstrId) -> Option<usize> {
        let Op::GetTupleElement(k) = self.code[id].op else { return None };
        let Op::Conditional { branches } = &self.code[self.code[id].operands[0]].op else { return None };
        let count = |branch: &Computation| self.inside(branch, |sums| sums.updates(result(branch, k)?));
        branches.iter().map(|&branch| count(&self.module[branch])).sum()
    }

    /// For a result of a loop or conditional that only adds updates to an array that it is given: that array, how
    /// many tuples pass it in, and the number of updates.
    fn carried(&self, id: InstrId) -> Option<(InstrId, usize, usize)> {
        let Op::GetTupleElement(k) = self.code[id].op else { return None };
        let control = &self.code[self.code[id].operands[0]];
        let (callees, arguments) = match &control.op {
            Op::While { condition, body } => {
                let condition = &self.module[*condition];
                condition.ids().all(|id| element(condition, id) != Some(k)).then_some(())?;
                (std::slice::from_ref(body), &control.operands[..])
            }
            Op::Conditional { branches } => (&branches[..], &control.operands[1..]),
            _ => return None,
        };
        let (mut start, mut total) = (None, 0);
        for (&callee, &argument) in callees.iter().zip(arguments) {
            let (callee, argument) = (&self.module[callee], &self.code[argument]);
            let (from, count) = self.inside(callee, |sums| sums.accumulated(callee, result(callee, k)?))?;
            let given = *argument.operands.get(from).filter(|_| argument.op == Op::Tuple)?;
            let stays = from == k || !matches!(control.op, Op::While { .. });
            (stays && *start.get_or_insert(given) == given).then_some(())?;
            total += count;
        }
        let tuples = (0..arguments.len()).filter(|&n| !arguments[..n].contains(&arguments[n])).count();
        Some((start?, tuples, total))
    }

    /// The element of the parameter that becomes `last` by updates, and their number, if nothing else sees the
    /// array on its way.
    fn accumulated(&self, computation: &Computation, last: InstrId) -> Option<(usize, usize)> {
        // Each value on the way, with the number of its uses that are on the way too.
        let (mut way, mut at, mut total) = (vec![(last, 1)], last, 0);
        while element(computation, at).is_none() {
            self.spend()?;
            let operands = &computation[at].operands;
            let (earlier, uses, count) = match self.link(at) {
                Some(Link::Reshape) => (operands[0], 1, 0),
                Some(Link::Scatter) => (operands[0], 1, 1),
                Some(Link::Window { read, .. }) => {
                    way.extend([(read?, 1), (operands[1], 1)]);
                    (operands[0], 2, 1)
                }
                Some(Link::Sum) => (0..2).find_map(|k| {
                    Some((operands[k], 1, self.updates(operands[1 - k]).filter(|&n| n > 0)?))
                })?,
                Some(Link::Zero | Link::Pad) => return None,
                None => {
                    let (found, control) = (self.carried(at)?, &computation[operands[0]]);
                    let tuples = control.operands.iter().filter(|&&x| computation[x].op == Op::Tuple);
                    way.extend(tuples.map(|&x| (x, control.operands.iter().filter(|&&y| y == x).count())));
                    found
                }
            };
            way.push((earlier, uses));
            (at, total) = (earlier, total + count);
        }
        let mut uses = vec![0; computation.len()];
        computation.iter().flat_map(|(_, x)| &x.operands).for_each(|id| uses[id.index()] += 1);
        way.iter().all(|&(id, count)| uses[id.index()] == count).then_some((element(computation, at)?, total))
    }
}

fn result(computation: &Computation, k: usize) -> Option<InstrId> {
    let root = &computation[computation.root()];
    root.operands.get(k).copied().filter(|_| root.op == Op::Tuple)
}

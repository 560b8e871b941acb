//! Has a loop or conditional make its few updates to the array that its result would be added to, and not to zeros.

use crate::rewrite::{Replacement, Rewrite, Site};
use crate::sparse::Sums;
use phlox_hlo::{BinaryOp, ComputationId, InstrId, Op, Value};

/// The sums that results go straight into.
#[derive(Default)]
struct Totals {
    /// Each result's number, and what it is added to.
    elements: Vec<usize>,
    others: Vec<InstrId>,
    /// Each sum, and the result.
    absorbed: Vec<(InstrId, InstrId)>,
}

impl Totals {
    fn find(site: &Site, is_sparse: impl Fn(&Sums, InstrId) -> bool) -> Option<Self> {
        let (computation, mut totals) = (site.computation, Self::default());
        for (k, result) in site.elements().into_iter().enumerate() {
            let Some((result, sum)) = result.and_then(|result| Some((result, site.only_user(result)?)))
            else {
                continue;
            };
            let (Op::Binary(BinaryOp::Add), &[a, b]) = (&computation[sum].op, &computation[sum].operands[..])
            else {
                continue;
            };
            let other = if a == result { b } else { a };
            let other =
                if computation[other].op == Op::Reshape { computation[other].operands[0] } else { other };
            if other < site.id && is_sparse(&Sums::new(site.module, computation, true), result) {
                totals.elements.push(k);
                totals.others.push(other);
                totals.absorbed.push((sum, result));
            }
        }
        (!totals.elements.is_empty()).then_some(totals)
    }

    /// Adds the `others` to the elements of a tuple.
    fn add<'b>(&self, tuple: Value<'b>, others: &[Value<'b>], is_zero: impl Fn(usize) -> bool) -> Value<'b> {
        let mut values = tuple.elements();
        for (&k, other) in self.elements.iter().zip(others) {
            let other = other.reshape(&values[k].dims());
            values[k] = if is_zero(k) { other } else { other + values[k] };
        }
        tuple.builder().tuple(&values)
    }

    fn absorb(&self, rewrite: Rewrite) -> Rewrite {
        rewrite.map(|built| built.map(|built| Replacement::absorbing(built, &self.absorbed)))
    }
}

pub(super) fn in_loop(site: &Site) -> Rewrite {
    let (totals, sums) =
        (Totals::find(site, |sums, id| sums.is_sparse(id))?, Sums::new(site.module, site.computation, true));
    totals.absorb(site.replace_reading(&totals.others, |b, x| {
        let initial = totals.add(x[0], &x[1..], |k| sums.is_zero(site.operand(0).operands[k]));
        b.op(site.instruction.op.clone(), &[initial])
    }))
}

pub(super) fn in_branches(site: &Site, branches: &[ComputationId]) -> Rewrite {
    let totals = Totals::find(site, |sums, id| sums.branch_updates(id).is_some_and(|count| count > 0))?;
    totals.absorb(site.replace_reading(&totals.others, |b, x| {
        let (mut operands, mut adding) = (vec![x[0]], Vec::new());
        for (&id, &argument) in branches.iter().zip(&x[1..]) {
            let (branch, argument) =
                (&site.module[id], b.tuple(&[&[argument], &x[1 + branches.len()..]].concat()));
            let is_zero =
                |k: usize| Sums::new(site.module, branch, true).is_zero(branch[branch.root()].operands[k]);
            operands.push(argument);
            adding.push(b.computation(branch.name(), |b| {
                let given = b.parameter(argument.shape()).elements();
                totals.add(b.call(id, &given[..1]), &given[1..], is_zero)
            }));
        }
        b.op(Op::Conditional { branches: adding }, &operands)
    }))
}

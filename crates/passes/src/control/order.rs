//! Chooses the order in which a loop keeps each array's dimensions.
//!
//! The new loop transposes the array on its way in and out of each trip. The sweep then cancels those transposes
//! against the ones that are there, and moves them into slices, updates and dots.

use super::{Loop, is_constant, shape};
use crate::graph::{Dims, inverse, pick};
use crate::rewrite::{Rewrite, Site};
use phlox_hlo::{Computation, ComputationId, InstrId, Op, Value};
use phlox_shape::ArrayShape;

/// Runs of neighbours this long make good use of the cache lines that they are in.
const RUN_BYTES: usize = 32;
/// The lines of this many shorter runs stay in cache until the next trips have used the rest of them.
const CACHED_RUNS: usize = 4096;
/// The sizes of an array of which a loop is given a second copy, for a dot.
const COPIED_BYTES: std::ops::RangeInclusive<usize> = 1 << 10..=1 << 20;
/// A product of more rows than this hardly notices how its other operand is laid out.
const FEW_ROWS: usize = 32;

struct Uses<'a> {
    body: &'a Computation,
    users: Vec<Vec<InstrId>>,
}

impl Uses<'_> {
    fn readers(&self, id: InstrId) -> impl Iterator<Item = InstrId> {
        self.users[id.index()].iter().copied().filter(|&user| user != self.body.root())
    }

    /// Whether the body touches only parts of an array, which are easy to reach in this order. `last` is
    /// what it hands on.
    fn suits_parts(&self, mut array: InstrId, last: InstrId, order: &[usize]) -> bool {
        let (body, whole) = (self.body, shape(self.body, array));
        loop {
            let mut updated = None;
            for user in self.readers(array) {
                let part = match body[user].op {
                    Op::DynamicSlice { .. } => user,
                    Op::DynamicUpdateSlice if updated.replace(user).is_none() => body[user].operands[1],
                    _ => return false,
                };
                if body[user].operands[0] != array || !is_compact(whole, shape(body, part), order) {
                    return false;
                }
            }
            let Some(next) = updated else { return array == last };
            array = next;
        }
    }

    /// The order in which an instruction would rather find all of an array, if it is not the one that it has.
    fn wanted_by(&self, user: InstrId, array: InstrId) -> Option<Dims> {
        let (body, whole) = (self.body, shape(self.body, array));
        match &body[user].op {
            Op::Transpose { permutation } => Some(Dims::from_slice(permutation)),
            // A few rows are best multiplied along the result's columns, but one is best summed as it lies.
            Op::Dot(dot) if body[user].operands[0] != array && COPIED_BYTES.contains(&whole.bytes()) => {
                let free = dot.rhs_free(whole.rank());
                let size = |dims: &[usize]| pick(whole.dims(), dims).iter().product::<usize>();
                let rows = shape(body, user).elements() / (size(&free) * size(&dot.rhs_batch));
                let sums_along_rows = dot.rhs_contracting.contains(&(whole.rank() - 1));
                (sums_along_rows && (2..=FEW_ROWS.min(size(&free))).contains(&rows))
                    .then(|| [&dot.rhs_batch[..], &dot.rhs_contracting, &free].concat().into())
            }
            _ => None,
        }
    }
}

fn is_compact(whole: &ArrayShape, part: &ArrayShape, order: &[usize]) -> bool {
    let cut = order.iter().rposition(|&dim| part.dims()[dim] < whole.dims()[dim]).unwrap_or(0);
    let run: usize = pick(part.dims(), &order[cut..]).iter().product();
    run * part.ty().bytes() >= RUN_BYTES || part.elements() / run <= CACHED_RUNS
}

pub(super) fn reorder(site: &Site, view: &Loop, condition: ComputationId, body: ComputationId) -> Rewrite {
    let (uses, results) = (Uses { body: view.body, users: view.body.users() }, site.elements());
    let permutation = |id: InstrId| match &site.computation[id].op {
        Op::Transpose { permutation } => Some(Dims::from_slice(permutation)),
        _ => None,
    };
    let choose = |(k, array): (usize, Option<InstrId>)| {
        let (array, start, next) = (array?, site.operand(0).operands[k], view.next[k]);
        (shape(view.body, array).rank() > 1 && uses.readers(array).next().is_some()).then_some(())?;
        (view.body[view.body.root()].operands.iter().filter(|&&id| id == next || id == array).count() == 1)
            .then_some(())?;
        let before = permutation(start).map(|permutation| inverse(&permutation));
        if view.is_invariant(k) {
            let mut wishes = uses.readers(array).map(|user| uses.wanted_by(user, array));
            let wanted = wishes.next()?.filter(|first| wishes.all(|other| other.as_ref() == Some(first)));
            return wanted.or(before.filter(|order| uses.suits_parts(array, next, order)));
        }
        let after = permutation(site.only_user(results[k]?)?)?;
        let starts_so = is_constant(site.computation, start) || before.as_ref() == Some(&after);
        (starts_so && uses.suits_parts(array, next, &after)).then_some(after)
    };
    let orders = view.private_elements().into_iter().enumerate().map(choose);
    let there = Vec::from_iter(orders.map(|order| order.filter(|order| !order.is_sorted())));
    there.iter().any(Option::is_some).then_some(())?;
    let back = Vec::from_iter(there.iter().map(|order| order.as_deref().map(inverse)));

    site.replace(|b, x| {
        let initial = transposed(x[0], &there);
        let condition = b.computation(view.condition.name(), |b| {
            b.call(condition, &[transposed(b.parameter(initial.shape()), &back)])
        });
        let body = b.computation(view.body.name(), |b| {
            transposed(b.call(body, &[transposed(b.parameter(initial.shape()), &back)]), &there)
        });
        transposed(b.op(Op::While { condition, body }, &[initial]), &back)
    })
}

fn transposed<'b>(state: Value<'b>, orders: &[Option<Dims>]) -> Value<'b> {
    let each = |(x, order): (Value<'b>, &Option<Dims>)| order.as_ref().map_or(x, |order| x.transpose(order));
    state.builder().tuple(&Vec::from_iter(state.elements().into_iter().zip(orders).map(each)))
}

//! Calls, conditionals and loops. Each computes its inner values again, and differentiates those.

use super::{no_rule, zeros_like};
use crate::backward::{Cotangent, Site};
use crate::flow::{Mask, Way};
use crate::{leaves, trips};
use phlox_hlo::{ComputationId, Value};
use phlox_shape::{ElementType, Result, Shape};

pub(super) fn call(site: &mut Site, body: ComputationId) -> Result<()> {
    let (context, shape) = (site.context, Shape::tuple(site.x.iter().map(|x| x.shape())));
    site.give_as(|x| {
        let arguments = leaves::parts(leaves::join(context.b, &shape, x)).unwrap_or_default();
        context.recompute(body, &arguments, None)
    })
}

fn chosen<T: Copy>(all: &[T], mask: &[bool]) -> Vec<T> {
    all.iter().zip(mask).filter(|pair| *pair.1).map(|pair| *pair.0).collect()
}

/// Puts `values` in the places that `mask` marks.
fn placed<'b>(values: &[Value<'b>], mask: &[bool]) -> Cotangent<'b> {
    let mut values = values.iter().copied();
    mask.iter().map(|&marked| if marked { values.next() } else { None }).collect()
}

/// The cotangents of the leaves `x` that `mask` marks, with their zeros spelt out.
fn dense<'b>(cotangent: &[Option<Value<'b>>], x: &[Value<'b>], mask: &[bool]) -> Vec<Value<'b>> {
    let pairs = chosen(cotangent, mask).into_iter().zip(chosen(x, mask));
    pairs.map(|(g, x)| g.unwrap_or_else(|| zeros_like(x))).collect()
}

/// The operands' leaves that the part of the result with a cotangent depends on, among those that vary.
fn wanted(site: &Site, varies: &[bool]) -> Result<Mask> {
    let shapes: Vec<_> = site.x.iter().map(|x| x.shape()).collect();
    let seeded: Mask = site.cotangent.iter().map(Option::is_some).collect();
    let matters =
        site.context.flow(Way::Backward, site.op, &Vec::from_iter(&shapes), &site.y.shape(), &seeded)?;
    Ok(matters.iter().zip(varies).map(|(&matters, &varies)| matters && varies).collect())
}

pub(super) fn conditional(site: &mut Site, branches: &[ComputationId]) -> Result<()> {
    let (context, operands) = (site.context, site.x);
    let x: Vec<_> = operands.iter().flat_map(|&x| leaves::split(x)).collect();
    let wanted = wanted(site, &(0..operands.len()).flat_map(|i| site.mask(i)).collect::<Mask>())?;
    let (mut own, mut outcome) = (0..1, Ok(()));
    // A true predicate chooses branch 0.
    let index = if operands[0].ty() == ElementType::Pred {
        (!operands[0]).convert(ElementType::S32)
    } else {
        operands[0]
    };
    let terms = index.switch(branches.len(), |k| {
        let (shape, mut terms) = (operands[k + 1].shape(), vec![None; x.len()]);
        own = own.end..own.end + shape.leaf_count();
        let run = |x: &[_]| context.recompute(branches[k], &[leaves::join(context.b, &shape, x)], None);
        match context.pull_through((&x[own.clone()], &wanted[own.clone()]), site.cotangent, run) {
            Ok(found) => terms[own.clone()].copy_from_slice(&found),
            Err(error) => outcome = outcome.clone().and(Err(error)),
        }
        dense(&terms, &x, &wanted)
    });
    outcome.map(|()| site.give_all(&placed(&terms, &wanted)))
}

/// One loop stacks the state before each trip, and a second takes the trips from the last to the first. The compiler
/// drops the stacks that the second turns out not to read.
pub(super) fn counted_loop<'b>(
    site: &mut Site<'_, 'b>,
    condition: ComputationId,
    body: ComputationId,
) -> Result<()> {
    let (context, b, shape, first) = (site.context, site.context.b, site.y.shape(), leaves::split(site.x[0]));
    let computation = &context.callee(body)?.computation;
    let count = trips::count(&context.callee(condition)?.computation, computation, &first)
        .ok_or_else(|| no_rule("a loop whose number of trips is not a constant"))?;
    if count == 0 {
        site.give_all(site.cotangent);
        return Ok(());
    }
    let wanted = wanted(site, &context.flow_around(Way::Forward, body, &site.mask(0))?)?;
    let changes: Mask = (0..first.len()).map(|leaf| !trips::is_invariant(computation, leaf)).collect();
    let state = |changing: &[Value<'b>]| -> Vec<_> {
        placed(changing, &changes).into_iter().zip(&first).map(|(now, &first)| now.unwrap_or(first)).collect()
    };
    let trip = |state: &[Value<'b>]| context.recompute(body, &[leaves::join(b, &shape, state)], None);
    // After an error a body passes its values on, so that the builder finds no second one.
    let mut outcome = Ok(());

    let changing = chosen(&first, &changes);
    let stacks = changing.iter().map(|x| b.zeros(&Shape::array(x.ty(), [vec![count], x.dims()].concat())));
    let saved = b.for_loop(count, &[changing.clone(), stacks.collect()].concat(), |i, values| {
        let (now, stacks) = values.split_at(changing.len());
        let save =
            |(stack, x): (&Value<'b>, &Value<'b>)| stack.dynamic_update_slice_dim(0, i, x.unsqueeze(0));
        match b.status().and_then(|()| trip(&state(now))) {
            Ok(next) => {
                [chosen(&leaves::split(next), &changes), stacks.iter().zip(now).map(save).collect()].concat()
            }
            Err(error) => {
                outcome = Err(error);
                values
            }
        }
    });
    outcome.clone().and(b.status())?;

    let terms = b.for_loop(count, &dense(site.cotangent, &first, &wanted), |i, later| {
        let row = b.int(i.ty(), count as i128 - 1) - i;
        let then: Vec<_> =
            saved[changing.len()..].iter().map(|x| x.dynamic_slice_dim(0, row, 1).squeeze(0)).collect();
        match context.pull_through((&state(&then), &wanted), &placed(&later, &wanted), trip) {
            Ok(earlier) => dense(&earlier, &first, &wanted),
            Err(error) => {
                outcome = Err(error);
                later
            }
        }
    });
    outcome.map(|()| site.give_all(&placed(&terms, &wanted)))
}

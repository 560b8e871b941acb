//! Ops that move elements to computed places.

use super::{no_rule, others, sole_op, zeros_like};
use crate::backward::Site;
use phlox_hlo::{BinaryOp, ComputationId, Gather, IndexingDims, Op, Scatter, Value};
use phlox_shape::ElementType::{S64, U64};
use phlox_shape::{Result, Shape};

/// The indices as `s64`, and as a gather of `slice_sizes` from `x` clamps them.
fn clamped<'b>(x: Value, indices: Value<'b>, dims: &IndexingDims, slice_sizes: &[usize]) -> [Value<'b>; 2] {
    let wide = if indices.ty() == U64 { indices.min(i64::MAX) } else { indices }.convert(S64);
    let last: Vec<_> =
        dims.index_map.iter().map(|&d| x.size(d) as i64 - slice_sizes[d].max(1) as i64).collect();
    let last = match indices.builder().constant(last) {
        last if dims.index_vector < wide.rank() => last.broadcast(&wide.dims(), &[dims.index_vector]),
        last => last.reshape(&[]),
    };
    [wide, wide.clamp(0, last)]
}

fn scattered<'b>(dims: &IndexingDims, combiner: ComputationId, operands: [Value<'b>; 3]) -> Value<'b> {
    operands[0].builder().op(Op::Scatter(Box::new(Scatter::new(dims.clone(), combiner))), &operands)
}

pub(super) fn gather<'b>(site: &mut Site<'_, 'b>, gather: &Gather, g: Value<'b>) -> Result<()> {
    if site.wants(0) {
        // A scatter would drop what the gather clamped.
        let [_, indices] = clamped(site.x[0], site.x[1], &gather.dims, &gather.slice_sizes);
        let add = site.context.b.combiner(BinaryOp::Add, g.ty());
        site.update(0, |sum| scattered(&gather.dims, add, [sum, indices, g]));
    }
    Ok(())
}

pub(super) fn scatter<'b>(site: &mut Site<'_, 'b>, scatter: &Scatter, g: Value<'b>) -> Result<()> {
    let (b, dims, y) = (site.context.b, &scatter.dims, site.y);
    let [x, indices, updates] = [0, 1, 2].map(|i| site.x[i]);
    if updates.dims().contains(&0) {
        site.give(0, || g);
        return Ok(());
    }
    let mut slice_sizes = vec![1; x.rank()];
    dims.operand_window(x.rank()).zip(&dims.window).for_each(|(d, &own)| slice_sizes[d] = updates.size(own));
    let [wide, inside] = clamped(x, indices, dims, &slice_sizes);
    let fits = wide.eq(inside);
    let fits = if dims.index_vector < fits.rank() { fits.reduce_min(&[dims.index_vector]) } else { fits };
    let fits = fits.broadcast(&updates.dims(), &others(updates.rank(), &dims.window));
    // What each update meets in `from`, or zero if it is dropped.
    let met = |from: Value<'b>| {
        let gather = Gather::new(dims.clone(), slice_sizes.clone());
        fits.select(b.op(Op::Gather(Box::new(gather)), &[from, indices]), 0)
    };

    let combiner = &site.context.callee(scatter.combiner)?.computation;
    match sole_op(combiner) {
        Some(op @ (BinaryOp::Add | BinaryOp::Subtract)) => {
            site.give(0, || g);
            site.give(2, || if op == BinaryOp::Add { met(g) } else { -met(g) });
        }
        Some(BinaryOp::Multiply) if scatter.unique || !site.wants(2) => {
            site.give(0, || scattered(dims, scatter.combiner, [g, indices, updates]));
            site.give(2, || met(g * x));
        }
        Some(BinaryOp::Multiply) => return Err(no_rule("the updates of a product whose indices may repeat")),
        Some(BinaryOp::Maximum | BinaryOp::Minimum) => {
            let (stays, wins) = (x.eq(y), met(y).eq(updates));
            let ties = scattered(
                dims,
                b.combiner(BinaryOp::Add, S64),
                [stays.convert(S64), indices, wins.convert(S64)],
            );
            let share = g / ties.max(1).convert(g.ty());
            site.give(0, || stays.select(share, 0));
            site.give(2, || wins.select(met(share), 0));
        }
        None if combiner[combiner.root()].op == Op::Parameter(1) => {
            // Of the updates to one place only one stays, and scattering their numbers shows which.
            let numbers = (b.iota(S64, &[updates.dims().iter().product()], 0) + 1).reshape(&updates.dims());
            let replace = b.computation("replace", |b| [S64; 2].map(|ty| b.parameter(Shape::scalar(ty)))[1]);
            let winners = scattered(dims, replace, [b.int(S64, 0).splat(&x.dims()), indices, numbers]);
            site.give(0, || winners.eq(0).select(g, 0));
            site.give(2, || if scatter.unique { met(g) } else { met(winners).eq(numbers).select(met(g), 0) });
        }
        _ => return Err(no_rule("this combiner")),
    }
    Ok(())
}

pub(super) fn sort(site: &mut Site, dim: usize, comparator: ComputationId) -> Result<()> {
    let (b, x) = (site.context.b, site.x);
    let operands = [x, &[b.iota(S64, &x[0].dims(), dim)]].concat();
    let comparator = b.computation("precedes", |b| {
        let pairs: Vec<_> =
            operands.iter().flat_map(|x| [x.ty(); 2]).map(|ty| b.parameter(Shape::scalar(ty))).collect();
        b.call(comparator, &pairs[..2 * x.len()])
    });
    let origins = b.op(Op::Sort { dim, stable: true, comparator }, &operands).element(x.len());
    for (i, g) in site.cotangent.iter().enumerate() {
        if let Some(g) = *g {
            site.give(i, || zeros_like(g).scatter_add(origins, g, dim));
        }
    }
    Ok(())
}

pub(super) fn top_k<'b>(site: &mut Site<'_, 'b>, g: Value<'b>) -> Result<()> {
    let origins = site.y.element(1);
    site.update(0, |sum| sum.scatter_add(origins, g, g.rank() - 1));
    Ok(())
}

//! For each op, its operands' cotangents from its result's. A rule calls the operands `x`, the result `y`, and the
//! cotangent `g`.

mod contraction;
mod control;
mod elementwise;
mod indexing;
mod movement;
mod reduction;

use crate::{backward::Site, leaves};
use phlox_hlo::{BinaryOp, Computation, Op, Value};
use phlox_shape::{Error, Result, Shape};

pub(crate) fn apply(mut site: Site) -> Result<()> {
    let (op, cotangent, site) = (site.op, site.cotangent, &mut site);
    match op {
        Op::Tuple | Op::Copy | Op::OptBarrier | Op::Domain | Op::AddDependency => site.give_all(cotangent),
        Op::CustomCall(call) if call.target == "Sharding" => site.give_all(cotangent),
        Op::GetTupleElement(i) => {
            site.give_leaves(0, leaves::of_element(&site.x[0].shape(), *i).start, cotangent)
        }
        _ => return check_arrays(site).and_then(|()| apply_to_several(site)),
    }
    Ok(())
}

fn check_arrays(site: &Site) -> Result<()> {
    let is_control =
        matches!(site.op, Op::Call { .. } | Op::Fusion(_) | Op::While { .. } | Op::Conditional { .. });
    for shape in site.x.iter().chain([&site.y]).map(|x| x.shape()) {
        for array in shape.leaves().into_iter().filter_map(|leaf| leaf.as_array().ok()) {
            if array.is_dynamic() || (array.ty().is_complex() && !is_control) {
                return Err(no_rule(&format!("it on {array}")));
            }
        }
    }
    Ok(())
}

/// The ops that may have several results.
fn apply_to_several(site: &mut Site) -> Result<()> {
    match (site.op, site.cotangent) {
        (Op::Call { body, .. }, _) => control::call(site, *body),
        (Op::Fusion(fusion), _) => control::call(site, fusion.body),
        (Op::Conditional { branches }, _) => control::conditional(site, branches),
        (Op::While { condition, body }, _) => control::counted_loop(site, *condition, *body),
        (Op::Reduce { dims, reducer }, _) => reduction::reduce(site, dims, *reducer),
        (Op::ReduceWindow { window, reducer }, _) => reduction::reduce_window(site, window, *reducer),
        (Op::Map { body }, _) => reduction::map(site, *body),
        (Op::Sort { dim, comparator, .. }, _) => indexing::sort(site, *dim, *comparator),
        (Op::TopK { .. }, &[Some(g), _]) => indexing::top_k(site, g),
        (Op::CustomCall(call), &[Some(g), _]) if call.target == "TopK" => indexing::top_k(site, g),
        (Op::CustomCall(call), _) => Err(no_rule(&format!("the target `{}`", call.target))),
        (Op::Scatter(scatter), &[Some(g)]) => indexing::scatter(site, scatter, g),
        (Op::Gather(gather), &[Some(g)]) => indexing::gather(site, gather, g),
        (Op::Dot(dot), &[Some(g)]) => contraction::dot(site, dot, g),
        (Op::Convolution(convolution), &[Some(g)]) => contraction::convolution(site, convolution, g),
        (op, &[Some(g)]) if op.is_elementwise() => elementwise::apply(site, g),
        (_, &[Some(g)]) => movement::apply(site, g),
        _ => Err(no_rule("this op")),
    }
}

fn no_rule(what: &str) -> Error {
    Error::unimplemented(format!("there is no gradient rule for {what}"))
}

pub(crate) fn zeros_like(x: Value) -> Value {
    x.builder().zeros(&Shape::array(x.ty(), x.dims()))
}

fn total(x: Value) -> Value {
    x.sum(&Vec::from_iter(0..x.rank()))
}

/// The dimensions of an array of `rank` that are not in `dims`.
fn others(rank: usize, dims: &[usize]) -> Vec<usize> {
    (0..rank).filter(|d| !dims.contains(d)).collect()
}

/// Puts in order an array whose dimension `i` stands for `dims[i]`.
fn in_order<'b>(x: Value<'b>, dims: &[usize]) -> Value<'b> {
    let mut permutation = Vec::from_iter(0..dims.len());
    permutation.sort_by_key(|&i| dims[i]);
    if dims.is_sorted() { x } else { x.transpose(&permutation) }
}

/// The op that a reducer applies to its two parameters, if it does nothing else.
fn sole_op(reducer: &Computation) -> Option<BinaryOp> {
    let root = &reducer[reducer.root()];
    let (&Op::Binary(op), &[a, b]) = (&root.op, &reducer.parameters()[..]) else { return None };
    let commutes = matches!(op, BinaryOp::Add | BinaryOp::Multiply | BinaryOp::Maximum | BinaryOp::Minimum);
    (root.operands[..] == [a, b] || (commutes && root.operands[..] == [b, a])).then_some(op)
}

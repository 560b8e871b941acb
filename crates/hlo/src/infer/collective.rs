//! Collectives. What depends on the number of devices is checked by `Module::participants`.

use super::{Inputs, control::context, distinct_dims, one_or_tuple, plain, same_dims, same_type};
use crate::{Collective, CollectiveKind as Kind};
use phlox_shape::{ArrayShape, Error, Result, Shape, ensure};

/// The size along `dim` of result `k`, which follows from the groups unless it is declared.
fn resized(inputs: &Inputs, op: &Collective, k: usize, x: &ArrayShape, dim: usize) -> Result<ArrayShape> {
    distinct_dims("the dimension", [&dim], x.rank())?;
    let mut dims = x.dims().to_vec();
    dims[dim] = match (inputs.declared, op.groups.sizes().next()) {
        (Some(declared), _) => {
            let path =
                op.is_wrapped().then_some(1).into_iter().chain((inputs.operands.len() > 1).then_some(k));
            let found = declared.subshape(&path.collect::<Vec<_>>());
            let size = found.and_then(|(y, _)| y.as_array().ok()?.dims().get(dim).copied());
            size.ok_or_else(|| Error::invalid(format!("{declared} is no result for {x}")))?
        }
        (None, Some(size)) if matches!(op.kind, Kind::AllGather { .. }) => dims[dim].saturating_mul(size),
        (None, Some(size)) => dims[dim] / size,
        (None, None) => return Err(Error::invalid("without groups, the result's shape must be given")),
    };
    Ok(ArrayShape::new(x.ty(), dims))
}

fn ragged(inputs: &Inputs) -> Result<Shape> {
    let [input, output, lists @ ..] = inputs.arrays::<6>()?;
    same_type(input, output)?;
    ensure!(
        input.rank() > 0 && output.rank() > 0 && input.dims()[1..] == output.dims()[1..],
        "{input} and {output} differ in their rows"
    );
    for list in lists {
        ensure!(list.rank() == 1 && list.ty().is_integer(), "expected a list of integers, found {list}");
    }
    same_dims(&lists).map(|()| plain(output).into())
}

pub(super) fn collective(inputs: &Inputs, op: &Collective) -> Result<Shape> {
    ensure!(op.groups.sizes().all(|size| size > 0), "a group is empty");
    ensure!(op.kind != Kind::Permute || op.groups.sizes().all(|size| size == 2), "expected pairs");
    ensure!(!op.started || op.name().ends_with("-start"), "it has no start form");
    let arrays = inputs.all_arrays()?;
    let mut results = Vec::new();
    for (k, &x) in arrays.iter().enumerate() {
        if x.is_dynamic() {
            return Err(Error::unimplemented(format!("a collective cannot take the dynamic shape {x}")));
        }
        if let [reducer] = inputs.callees {
            reducer.combines("reducer", &[x])?;
        }
        results.push(Shape::Array(match op.kind {
            Kind::RaggedAllToAll => return ragged(inputs),
            Kind::AllGather { dim } | Kind::ReduceScatter { dim, .. } => resized(inputs, op, k, x, dim)?,
            Kind::AllToAll { dim: Some(dim) } => {
                distinct_dims("the dimension", [&dim], x.rank()).map(|()| plain(x))?
            }
            Kind::AllToAll { dim: None } => {
                same_type(x, arrays[0]).and(same_dims(&[x, arrays[0]])).map(|()| plain(x))?
            }
            _ => plain(x),
        }));
    }
    let result =
        if op.kind == (Kind::AllToAll { dim: None }) { Shape::tuple(results) } else { one_or_tuple(results) };
    if !op.is_wrapped() {
        return Ok(result);
    }
    let contexts = inputs.declared.map_or(Ok(&[][..]), Shape::as_tuple)?.len().saturating_sub(2);
    let known = [one_or_tuple(inputs.operands.iter().copied().cloned().collect()), result];
    Ok(Shape::tuple(known.into_iter().chain(std::iter::repeat_n(context(), contexts))))
}

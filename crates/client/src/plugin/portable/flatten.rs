//! Gives a module the only signature that every plugin takes: static arrays in, and an array or a tuple of arrays out,
//! all row-major.

use crate::plugin::order::{order, physical, pick, places};
use crate::storage::resized;
use phlox_hlo::{Alias, Computation, InstrId, Instruction, Module, Op, ParameterPath};
use phlox_shape::{DeviceList, ElementType, Error, Result, Shape, Sharding};

fn push(entry: &mut Computation, op: Op, operands: &[InstrId], shape: &Shape) -> InstrId {
    entry.push(Instruction::with_info(op, operands, shape.clone(), Default::default()))
}

/// The numbers of the next parameters for a leaf and for a size.
struct Numbers {
    leaf: usize,
    size: usize,
}

fn parameter(entry: &mut Computation, number: &mut usize, shape: &Shape) -> InstrId {
    *number += 1;
    push(entry, Op::Parameter(*number - 1), &[], shape)
}

/// A value of this shape, made of new parameters.
fn gather(entry: &mut Computation, shape: &Shape, next: &mut Numbers) -> InstrId {
    let elements = match shape {
        Shape::Tuple(elements) => elements,
        Shape::Token => return parameter(entry, &mut next.leaf, shape),
        Shape::Array(array) => {
            let mut sized = resized(array, array.dims());
            let mut value = parameter(entry, &mut next.leaf, &physical(&sized).into());
            if !array.is_row_major() {
                value = push(
                    entry,
                    Op::Transpose { permutation: places(array) },
                    &[value],
                    &sized.clone().into(),
                );
            }
            for dim in (0..array.rank()).filter(|&d| array.is_dynamic_dim(d)) {
                let size = parameter(entry, &mut next.size, &Shape::scalar(ElementType::S32));
                sized = sized.with_dynamic_dim(dim, true);
                value = push(entry, Op::SetDimensionSize { dim }, &[value, size], &sized.clone().into());
            }
            return value;
        }
    };
    let operands: Vec<_> = elements.iter().map(|element| gather(entry, element, next)).collect();
    push(entry, Op::Tuple, &operands, shape)
}

fn scatter(entry: &mut Computation, value: InstrId, shape: &Shape, leaves: &mut Vec<InstrId>) {
    let elements = match shape {
        Shape::Tuple(elements) => elements,
        Shape::Array(array) if !array.is_row_major() => {
            let transpose = Op::Transpose { permutation: order(array) };
            return leaves.push(push(entry, transpose, &[value], &physical(array).into()));
        }
        _ => return leaves.push(value),
    };
    for (index, element) in elements.iter().enumerate() {
        let part = push(entry, Op::GetTupleElement(index), &[value], element);
        scatter(entry, part, element, leaves);
    }
}

fn is_dynamic(shape: &Shape) -> bool {
    shape.as_array().is_ok_and(|array| array.is_dynamic())
}

fn is_plain(shape: &Shape) -> bool {
    *shape == Shape::Token || shape.as_array().is_ok_and(|array| array.is_row_major() && !array.is_dynamic())
}

/// The shardings of the leaves of `shape`, for their dimensions in the order of their layouts.
fn reordered(shape: &Shape, shardings: Vec<Sharding>) -> Result<Vec<Sharding>> {
    let one = |(leaf, mut sharding): (&Shape, Sharding)| {
        if let (Shape::Array(array), Sharding::Tiled(tiling)) = (leaf, &mut sharding)
            && !array.is_row_major()
        {
            let order = Vec::from_iter(order(array).into_iter().chain(array.rank()..tiling.dims.len()));
            let sources = Vec::from_iter(DeviceList::iota(&tiling.dims, &order)?.iter());
            tiling.devices = pick(&Vec::from_iter(tiling.devices.iter()), &sources).into();
            tiling.dims = pick(&tiling.dims, &order);
        }
        Ok(sharding)
    };
    shape.leaves().into_iter().zip(shardings).map(one).collect()
}

/// The module with a parameter for each leaf of its parameters and then for each dynamic dimension, since the C API
/// cannot make a dynamic buffer. It has no tuple within its result. There is none if the source is so already.
pub fn flatten(source: &Module) -> Result<Option<Module>> {
    let old = source.entry();
    let (parameters, result) = (old.parameter_shapes(), old.result_shape());
    let has_plain_result = result.as_tuple().unwrap_or(std::slice::from_ref(result)).iter().all(is_plain);
    if has_plain_result && parameters.iter().all(is_plain) {
        return Ok(None);
    }
    let (mut new, mut ids) = (Computation::new(old.name()), Vec::<InstrId>::new());
    let mut next = Numbers { leaf: 0, size: parameters.iter().map(Shape::leaf_count).sum() };
    let (firsts, values): (Vec<_>, Vec<_>) =
        parameters.iter().map(|shape| (next.leaf, gather(&mut new, shape, &mut next))).unzip();
    for (_, instruction) in old.iter() {
        ids.push(match instruction.op {
            Op::Parameter(number) => values[number],
            _ => new.push(instruction.remapped(|id| ids[id.index()])),
        });
    }
    let mut root = ids[old.root().index()];
    if !has_plain_result {
        let mut leaves = Vec::new();
        scatter(&mut new, root, result, &mut leaves);
        let flat = Shape::tuple(leaves.iter().map(|&leaf| new[leaf].shape.clone()));
        root = if result.is_tuple() { push(&mut new, Op::Tuple, &leaves, &flat) } else { leaves[0] };
    }
    new.set_root(root);

    let mut module = source.clone();
    module[source.entry_id()] = new;
    if source.partitions > 1 {
        let [inputs, outputs] = crate::compile::shardings(source);
        let mut inputs = reordered(&Shape::tuple(parameters.clone()), inputs)?;
        inputs.resize(next.size, Sharding::Replicated);
        module.set_entry_shardings(&inputs, &reordered(result, outputs)?);
    }
    let leaf = |shape: &Shape, path: &[usize]| {
        shape.subshape(path).map(|found| found.1).ok_or_else(|| Error::internal("an alias leads nowhere"))
    };
    // XLA keeps a dynamic array's sizes in its buffer, which is then larger than a static one.
    let is_static =
        |shape: &Shape, path: &[usize]| shape.subshape(path).is_none_or(|found| !is_dynamic(found.0));
    module.aliases.retain(|Alias { parameter, output, .. }| {
        is_static(&parameters[parameter.number], &parameter.path) && is_static(result, output)
    });
    for alias in &mut module.aliases {
        let ParameterPath { number, path } = &alias.parameter;
        let number = firsts[*number] + leaf(&parameters[*number], path)?;
        alias.parameter = ParameterPath { number, path: Vec::new() };
        if result.is_tuple() {
            alias.output = vec![leaf(result, &alias.output)?];
        }
    }
    Ok(Some(module))
}

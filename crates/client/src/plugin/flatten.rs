//! Gives a module the only signature that every plugin takes: arrays in, and an array or a tuple of arrays out.

use phlox_hlo::{Computation, InstrId, Instruction, Module, Op, ParameterPath};
use phlox_shape::{Error, Result, Shape};
use std::borrow::Cow;

fn push(entry: &mut Computation, op: Op, operands: &[InstrId], shape: &Shape) -> InstrId {
    entry.push(Instruction::with_info(op, operands, shape.clone(), Default::default()))
}

/// A value of this shape, made of new parameters from `next` on.
fn gather(entry: &mut Computation, shape: &Shape, next: &mut usize) -> InstrId {
    let Shape::Tuple(elements) = shape else {
        *next += 1;
        return push(entry, Op::Parameter(*next - 1), &[], shape);
    };
    let operands: Vec<_> = elements.iter().map(|element| gather(entry, element, next)).collect();
    push(entry, Op::Tuple, &operands, shape)
}

fn scatter(entry: &mut Computation, value: InstrId, shape: &Shape, leaves: &mut Vec<InstrId>) {
    let Shape::Tuple(elements) = shape else { return leaves.push(value) };
    for (index, element) in elements.iter().enumerate() {
        let part = push(entry, Op::GetTupleElement(index), &[value], element);
        scatter(entry, part, element, leaves);
    }
}

/// The module with a parameter for each leaf of its parameters, and no tuple within its result.
pub fn flatten(source: &Module) -> Result<Cow<'_, Module>> {
    let old = source.entry();
    let (parameters, result) = (old.parameter_shapes(), old.result_shape());
    let is_nested = result.as_tuple().is_ok_and(|elements| elements.iter().any(Shape::is_tuple));
    if !is_nested && !parameters.iter().any(Shape::is_tuple) {
        return Ok(Cow::Borrowed(source));
    }
    let (mut new, mut ids, mut count) = (Computation::new(old.name()), Vec::<InstrId>::new(), 0);
    let (firsts, values): (Vec<_>, Vec<_>) =
        parameters.iter().map(|shape| (count, gather(&mut new, shape, &mut count))).unzip();
    for (_, instruction) in old.iter() {
        ids.push(match instruction.op {
            Op::Parameter(number) => values[number],
            _ => new.push(instruction.remapped(|id| ids[id.index()])),
        });
    }
    let mut root = ids[old.root().index()];
    if is_nested {
        let mut leaves = Vec::new();
        scatter(&mut new, root, result, &mut leaves);
        root = push(&mut new, Op::Tuple, &leaves, &Shape::tuple(result.leaves().into_iter().cloned()));
    }
    new.set_root(root);

    let mut module = source.clone();
    module[source.entry_id()] = new;
    if source.partitions > 1 {
        let [parameters, results] = crate::compile::shardings(source);
        module.set_entry_shardings(&parameters, &results);
    }
    let leaf = |shape: &Shape, path: &[usize]| {
        shape.subshape(path).map(|found| found.1).ok_or_else(|| Error::internal("an alias leads nowhere"))
    };
    for alias in &mut module.aliases {
        let ParameterPath { number, path } = &alias.parameter;
        let number = firsts[*number] + leaf(&parameters[*number], path)?;
        alias.parameter = ParameterPath { number, path: Vec::new() };
        if is_nested {
            alias.output = vec![leaf(result, &alias.output)?];
        }
    }
    Ok(Cow::Owned(module))
}

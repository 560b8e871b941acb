//! What an executable takes and gives, leaf by leaf.

use crate::transfer::token_shape;
use phlox_hlo::{Alias, Computation, Module, Op};
use phlox_memory::layout;
use phlox_shape::{ArrayShape, Shape, Sharding};

/// What donating an argument does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Donation {
    /// No result can use its memory.
    Unused,
    /// A result takes over its memory. If it is kept instead, it is copied.
    Optional,
    /// A result takes over its memory, and keeping it is an error.
    Required,
}

/// One array or token of an executable's parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// The shape on each device. An argument in another layout is converted on each execution.
    pub shape: ArrayShape,
    /// What donating it does.
    pub donation: Donation,
    /// The result that takes over its memory.
    pub result: Option<usize>,
    /// Whether that result may differ from it: for a variable, whether the program may modify it.
    pub modified: bool,
}

pub(crate) struct Signature {
    pub parameters: Vec<Parameter>,
    pub results: Vec<ArrayShape>,
    /// For each result, the parameter whose memory it takes over.
    pub donors: Vec<Option<usize>>,
    pub result_shape: Shape,
}

pub(crate) fn leaves(shape: &Shape) -> impl Iterator<Item = ArrayShape> {
    shape.leaves().into_iter().map(|leaf| leaf.as_array().map_or_else(|_| token_shape(), layout::dense))
}

/// Whether the alias's result is its parameter, having gone through nothing but tuples and copies.
fn passes_through(entry: &Computation, alias: &Alias) -> bool {
    let (mut at, mut path): (_, Vec<_>) =
        (&entry[entry.root()], alias.output.iter().rev().copied().collect());
    loop {
        let operand = match at.op {
            Op::Parameter(number) => {
                return number == alias.parameter.number && path.iter().rev().eq(&alias.parameter.path);
            }
            Op::Tuple => path.pop(),
            Op::GetTupleElement(index) => {
                path.push(index);
                Some(0)
            }
            Op::Copy => Some(0),
            _ => None,
        };
        let Some(operand) = operand else { return false };
        at = &entry[at.operands[operand]];
    }
}

/// The sharding of each leaf of the parameters, and of the result. With one partition they mean nothing.
pub(crate) fn shardings(module: &Module) -> [Vec<Sharding>; 2] {
    let effective =
        |leaf: Option<Sharding>| leaf.filter(|_| module.partitions > 1).unwrap_or(Sharding::Replicated);
    [module.parameter_shardings(), module.result_shardings()]
        .map(|leaves| leaves.into_iter().map(effective).collect())
}

/// The shapes of the parameters and of the result on each device.
pub(crate) fn shard_shapes(module: &Module) -> (Vec<Shape>, Shape) {
    fn shard(whole: &Shape, shardings: &mut dyn Iterator<Item = Sharding>) -> Shape {
        match whole {
            Shape::Tuple(shapes) => {
                Shape::tuple(shapes.iter().map(|shape| shard(shape, shardings)).collect::<Vec<_>>())
            }
            leaf => match (leaf, shardings.next()) {
                (Shape::Array(array), Some(sharding)) => sharding.shard_shape(array).into(),
                _ => leaf.clone(),
            },
        }
    }
    let (entry, [mut parameters, mut results]) = (module.entry(), shardings(module).map(Vec::into_iter));
    (
        entry.parameter_shapes().iter().map(|shape| shard(shape, &mut parameters)).collect(),
        shard(entry.result_shape(), &mut results),
    )
}

impl Signature {
    pub fn of(module: &Module) -> Self {
        let (entry, (shapes, result_shape)) = (module.entry(), shard_shapes(module));
        let unused = |shape| Parameter { shape, donation: Donation::Unused, result: None, modified: false };
        let mut parameters: Vec<_> = shapes.iter().flat_map(leaves).map(unused).collect();
        let results: Vec<_> = leaves(&result_shape).collect();
        let mut donors = vec![None; results.len()];
        for (alias, (donor, result)) in module.aliases.iter().zip(module.aliased_leaves()) {
            let parameter = &mut parameters[donor];
            parameter.donation = if alias.must { Donation::Required } else { Donation::Optional };
            (parameter.result, parameter.modified) = (Some(result), !passes_through(entry, alias));
            donors[result] = Some(donor);
        }
        Self { parameters, results, donors, result_shape }
    }
}

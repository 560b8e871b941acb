//! The entry function and its contract with the caller: layouts, donation, shardings and memory kinds.

use super::scope::{Scope, info, pack};
use super::sharding::{Annotation, constrain};
use super::{Importer, body};
use crate::attribute::{Attribute, Dictionary};
use crate::tree::{Operation, Region, ValueId};
use crate::{PARAMETER_MEMORY_KINDS, RESULT_MEMORY_KINDS};
use phlox_hlo::{Alias, Info, Instruction, Module, Op, ParameterPath, Value};
use phlox_shape::{Error, Layout, Result, Shape, Sharding, ensure};
use std::sync::Arc;

const LAYOUT_MODE: &str = "mhlo.layout_mode";

/// One dictionary for each of `count` arguments or results.
fn annotations<'a>(main: &'a Operation, name: &str, count: usize) -> Result<Vec<Dictionary<'a>>> {
    let given: &[Attribute] = main.attributes().or_default(name)?;
    ensure!(given.is_empty() || given.len() == count, "`{name}` must have {count} entries");
    (0..count).map(|i| given.get(i).map_or(Ok(Dictionary::default()), Attribute::to)).collect()
}

/// `shape` in the layout that the annotations ask for. By default it is row-major.
fn laid_out(shape: &Shape, annotations: Dictionary) -> Result<Shape> {
    let mode: &str = annotations.or_default(LAYOUT_MODE)?;
    let (Shape::Array(array), false) = (shape, matches!(mode, "" | "default" | "auto")) else {
        return Ok(shape.without_layout());
    };
    let order = mode.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).and_then(|order| {
        order
            .trim_end_matches(':')
            .split_terminator(',')
            .map(|d| d.trim().parse().ok())
            .collect::<Option<Vec<_>>>()
    });
    let order = order.ok_or_else(|| Error::unimplemented(format!("the layout {mode} is not supported")))?;
    let array = array.clone().with_layout(Layout::new(order));
    array.validate().map(|()| array.into())
}

/// The layout in which a value costs nothing to give: for a transpose, the one that leaves its elements where they are.
fn natural_layout(scope: &Scope, region: &Region, value: ValueId) -> Result<Layout> {
    let (mut value, mut places) = (value, Vec::from_iter(0..scope.shape(value)?.as_array()?.rank()));
    for operation in region.operations.iter().rev() {
        if *operation.name == *"stablehlo.transpose" && operation.results.contains(&value) {
            let permutation: Vec<usize> = operation.attributes().get("permutation")?;
            places.iter_mut().for_each(|place| *place = permutation[*place]);
            value = operation.operands[0];
        }
    }
    let source = scope.value(value)?.shape().as_array()?.layout().minor_to_major;
    Ok(Layout::new(Vec::from_iter(source.iter().filter_map(|d| places.iter().position(|place| place == d)))))
}

/// The sharding of an argument or a result. If the compiler has a say in it, what is known goes on the value.
fn sharded<'b>(x: Value<'b>, annotation: Option<Annotation>) -> (Value<'b>, Option<Sharding>) {
    match annotation {
        Some(annotation) if !annotation.open.is_empty() => {
            (constrain(x.builder(), Info::default(), x, annotation), Some(Sharding::Unknown))
        }
        _ => (x, annotation.map(|annotation| annotation.sharding)),
    }
}

/// The sharding of each leaf of a result. Without one, it is the compiler's to choose.
fn leaves(sharding: Option<Sharding>, x: Value) -> Vec<Sharding> {
    match sharding.unwrap_or(Sharding::Unknown) {
        Sharding::Tuple(leaves) => leaves,
        all => vec![all; x.shape().leaf_count()],
    }
}

pub(super) fn import(importer: &Importer, main: &Operation) -> Result<Module> {
    let (b, region) = (importer.builder, body(main)?);
    let (scope, place) = (Scope::new(importer, b), |error| importer.place(main, error));
    let inputs = annotations(main, "arg_attrs", region.arguments.len()).map_err(place)?;
    let mut parameters = Vec::new();
    for ((id, location), &annotations) in region.arguments.clone().zip(&region.locations).zip(&inputs) {
        let (mut info, annotation) = (info(location), importer.annotation(annotations).map_err(place)?);
        info.name = location.name.to_string();
        info.sharding = annotation
            .as_ref()
            .map(|it| if it.open.is_empty() { it.sharding.clone() } else { Sharding::Unknown });
        b.set_info(Arc::new(info));
        let shape = scope.shape(id).and_then(|shape| laid_out(shape, annotations)).map_err(place)?;
        parameters.push(sharded(b.parameter(shape), annotation).0);
    }
    b.set_info(Arc::default());
    let mut results = scope.region(region, parameters)?;
    let (outputs, mut shardings) =
        (annotations(main, "res_attrs", results.len()).map_err(place)?, Vec::new());
    let returned = region.operations.last().into_iter().flat_map(|last| &last.operands);
    for ((result, &id), &annotations) in results.iter_mut().zip(returned).zip(&outputs) {
        let shape =
            match (laid_out(&result.shape(), annotations).map_err(place)?, annotations.get(LAYOUT_MODE)) {
                (Shape::Array(array), Ok("auto")) => {
                    array.with_layout(natural_layout(&scope, region, id)?).into()
                }
                (shape, _) => shape,
            };
        let (value, sharding) = sharded(*result, importer.annotation(annotations).map_err(place)?);
        *result = if shape == value.shape() {
            value
        } else {
            b.push(Instruction::new(Op::Copy, &[value.id()], shape))
        };
        shardings.extend(leaves(sharding, value));
    }
    let mut root = pack(b, &results);
    if importer.partitions > 1 && !shardings.is_empty() {
        let mut copy = Instruction::new(Op::Copy, &[root.id()], root.shape());
        copy.info_mut().sharding =
            if copy.shape.is_tuple() { Some(Sharding::Tuple(shardings)) } else { shardings.pop() };
        root = b.push(copy);
    }
    let mut module = b.finish(root)?;
    (module.replicas, module.partitions) = (importer.replicas, importer.partitions);
    donations(&mut module, &inputs, outputs.len()).map_err(place)?;
    for (name, annotations) in [(PARAMETER_MEMORY_KINDS, inputs), (RESULT_MEMORY_KINDS, outputs)] {
        let kinds = annotations
            .iter()
            .map(|one| one.or_default("mhlo.memory_kind"))
            .collect::<Result<Vec<&str>>>()?;
        if kinds.iter().any(|kind| !kind.is_empty()) {
            module.frontend_attributes.insert(name.to_owned(), kinds.join(","));
        }
    }
    if !module.aliases.is_empty() || !module.donors.is_empty() || !importer.is_single_device() {
        module.verify()?;
    }
    Ok(module)
}

fn donations(module: &mut Module, inputs: &[Dictionary], results: usize) -> Result<()> {
    for (number, annotations) in inputs.iter().enumerate() {
        let parameter = ParameterPath { number, path: Vec::new() };
        if let Some(result) = annotations.optional::<usize>("tf.aliasing_output")? {
            ensure!(
                result < results,
                "argument {number} is donated to result {result}, which does not exist"
            );
            let output = if results == 1 { Vec::new() } else { vec![result] };
            module.aliases.push(Alias { output, parameter, must: false });
        } else if annotations.or_default("jax.buffer_donor")? {
            module.donors.push(parameter);
        }
    }
    Ok(())
}

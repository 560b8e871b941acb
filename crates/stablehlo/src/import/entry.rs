//! The entry function and its contract with the caller: layouts, donation, shardings and memory kinds.

use super::Importer;
use super::scope::{Scope, info, pack};
use super::sharding::{Annotation, constrain};
use crate::attribute::{Attribute, Dictionary};
use crate::tree::{Operation, Region, ValueId, body};
use crate::{PARAMETER_MEMORY_KINDS, RESULT_MEMORY_KINDS};
use phlox_hlo::{Alias, Info, Instruction, Module, Op, ParameterPath, Value};
use phlox_shape::{Array, Error, Layout, Result, Scalar, Shape, Sharding, ensure};
use std::{ops::Range, sync::Arc};

const LAYOUT_MODE: &str = "mhlo.layout_mode";

/// How the entry's parameters become the arguments of `main`.
#[derive(Clone)]
pub struct Contract {
    pub parameters: Vec<Parameter>,
    /// The value of the first argument, if that is the index of a platform and no parameter.
    pub platform: Option<usize>,
    /// Whether the tokens that order effects are made within, and left out of the result.
    pub hides_tokens: bool,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    /// It is absent until symbolic sizes are chosen.
    pub shape: Option<Shape>,
    /// Its place among the arguments, unless the framework dropped it as unused.
    pub argument: Option<usize>,
}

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
    let (mut value, mut places) = (value, Vec::from_iter(0..scope.value(value)?.rank()));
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

/// Makes the parameters, and gives each one's annotations and the arguments of `main`.
fn arguments<'a, 'b>(
    scope: &Scope<'_, 'b>,
    main: &'a Operation,
    contract: &Contract,
) -> Result<(Vec<Dictionary<'a>>, Vec<Value<'b>>)> {
    let (importer, b, region) = (scope.importer, scope.b, body(main)?);
    let all = annotations(main, "arg_attrs", region.arguments.len())?;
    let (mut inputs, mut arguments) = (Vec::new(), vec![None; all.len()]);
    for Parameter { name, shape, argument } in &contract.parameters {
        let annotations = argument.map(|i| all[i]).unwrap_or_default();
        let mut info = argument.map(|i| info(&region.locations[i])).unwrap_or_default();
        let annotation = importer.annotation(annotations)?;
        info.name.clone_from(name);
        // The serialised forms keep this one as it is.
        info.metadata.op_name.clone_from(name);
        info.sharding = annotation
            .as_ref()
            .map(|it| if it.open.is_empty() { it.sharding.clone() } else { Sharding::Unknown });
        b.set_info(Arc::new(info));
        let shape = shape.as_ref().ok_or_else(|| Error::invalid(format!("`{name}` has no size")))?;
        let value = sharded(b.parameter(laid_out(shape, annotations)?), annotation).0;
        argument.iter().for_each(|&i| arguments[i] = Some(value));
        inputs.push(annotations);
    }
    b.set_info(Arc::default());
    if let Some(index) = contract.platform {
        let id = region.arguments.clone().next().ok_or_else(|| Error::invalid("it takes no platform"))?;
        let index = Array::from_scalar(scope.shape(id)?.as_array()?.ty(), Scalar::Int(index as i128));
        arguments[0] = Some(b.constant(index.clone()));
        importer.learn([id], [Some(index)]);
    }
    Ok((inputs, arguments.into_iter().map(|x| x.unwrap_or_else(|| b.zeros(&Shape::Token))).collect()))
}

pub(super) fn import(importer: &Importer, main: &Operation, contract: &Contract) -> Result<Module> {
    let (b, region) = (importer.builder, body(main)?);
    let (scope, place) = (Scope::new(importer, b), |error| importer.place(main, error));
    let (inputs, arguments) = arguments(&scope, main, contract).map_err(place)?;
    let mut results = scope.region(region, arguments)?;
    let (mut outputs, mut shardings) =
        (annotations(main, "res_attrs", results.len()).map_err(place)?, Vec::new());
    let hidden = results.iter().take_while(|x| contract.hides_tokens && x.shape() == Shape::Token).count();
    results.drain(..hidden);
    outputs.drain(..hidden);
    for ((result, &id), &annotations) in results.iter_mut().zip(&region.returned()[hidden..]).zip(&outputs) {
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
    donations(&mut module, &inputs, hidden..hidden + outputs.len()).map_err(place)?;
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

/// `results` are those of `main` that the entry gives.
fn donations(module: &mut Module, inputs: &[Dictionary], results: Range<usize>) -> Result<()> {
    for (number, annotations) in inputs.iter().enumerate() {
        let parameter = ParameterPath { number, path: Vec::new() };
        if let Some(result) = annotations.optional::<usize>("tf.aliasing_output")? {
            ensure!(
                results.contains(&result),
                "argument {number} is donated to result {result}, which does not exist"
            );
            let output = if results.len() == 1 { Vec::new() } else { vec![result - results.start] };
            module.aliases.push(Alias { output, parameter, must: false });
        } else if annotations.or_default("jax.buffer_donor")? {
            module.donors.push(parameter);
        }
    }
    Ok(())
}

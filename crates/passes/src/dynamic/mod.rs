//! Removes bounded dynamic shapes. An array keeps its bounds, and its sizes travel beside it as `s32` scalars.
//!
//! Padding may hold anything. The op that would observe it is the one that masks it.

mod control;
mod indexing;
mod movement;
mod ops;
mod reduction;

use crate::rewrite::{Replacement, without_sharding};
use phlox_hlo::{Builder, Computation, ComputationId, Instruction, Module, Op, Value};
use phlox_shape::{ArrayShape, ElementType, Error, Result, Shape, ensure};
use rustc_hash::FxHashMap;
use std::{borrow::Cow, sync::Arc};

/// The size of each dimension of each leaf in turn, where it may be below the bound.
type Sizes<'b> = Vec<Option<Value<'b>>>;

/// Which entries of some [`Sizes`] are present.
type Pattern = Vec<bool>;

/// A static value that stands for a dynamic one.
#[derive(Clone)]
struct Padded<'b> {
    value: Value<'b>,
    sizes: Sizes<'b>,
}

fn arrays(shape: &Shape) -> impl Iterator<Item = &ArrayShape> {
    shape.leaves().into_iter().filter_map(|leaf| if let Shape::Array(x) = leaf { Some(x) } else { None })
}

fn bounds(shape: &Shape) -> Vec<usize> {
    arrays(shape).flat_map(|x| x.dims().iter().copied()).collect()
}

fn declared_pattern(shape: &Shape) -> Pattern {
    arrays(shape).flat_map(|x| (0..x.rank()).map(|d| x.is_dynamic_dim(d))).collect()
}

fn static_shape(shape: &Shape) -> Shape {
    shape.map_arrays(&mut |x| (0..x.rank()).fold(x.clone(), |x, d| x.with_dynamic_dim(d, false)))
}

fn size_shape() -> Shape {
    Shape::scalar(ElementType::S32)
}

impl<'b> Padded<'b> {
    fn whole(value: Value<'b>) -> Self {
        Self { value, sizes: vec![None; bounds(&value.shape()).len()] }
    }

    /// Takes one of `sizes` for each dimension that `pattern` marks.
    fn new(value: Value<'b>, pattern: &[bool], sizes: &mut dyn Iterator<Item = Value<'b>>) -> Self {
        Self {
            value,
            sizes: pattern.iter().map(|&dynamic| if dynamic { sizes.next() } else { None }).collect(),
        }
    }

    fn pattern(&self) -> Pattern {
        self.sizes.iter().map(Option::is_some).collect()
    }

    fn is_dynamic(&self) -> bool {
        self.sizes.iter().any(Option::is_some)
    }

    /// The size of dimension `d` of an array.
    fn size(&self, d: usize) -> Value<'b> {
        self.sizes[d]
            .unwrap_or_else(|| self.value.builder().int(ElementType::S32, self.value.dims()[d] as i128))
    }

    /// The same as an `s64`, in which arithmetic cannot overflow.
    fn wide_size(&self, d: usize) -> Value<'b> {
        let bound = || self.value.builder().int(ElementType::S64, self.value.dims()[d] as i128);
        self.sizes[d].map_or_else(bound, |size| size.convert(ElementType::S64))
    }

    /// The sizes that `pattern` marks.
    fn sizes_in(&self, pattern: &[bool]) -> Vec<Value<'b>> {
        let bound = |bound: usize| self.value.builder().int(ElementType::S32, bound as i128);
        let sizes =
            self.sizes.iter().zip(bounds(&self.value.shape())).zip(pattern).filter(|(_, marked)| **marked);
        sizes.map(|((size, most), _)| size.unwrap_or_else(|| bound(most))).collect()
    }

    /// Where an array's indices in `dims` are within its sizes, unless that is everywhere.
    fn inside(&self, dims: impl IntoIterator<Item = usize>) -> Option<Value<'b>> {
        let index = |d| self.value.builder().iota(ElementType::S32, &self.value.dims(), d);
        dims.into_iter().filter_map(|d| self.sizes[d].map(|size| index(d).lt(size))).reduce(|a, b| a & b)
    }

    /// The array with the scalar `fill` in the padding of `dims`.
    fn filled(&self, dims: impl IntoIterator<Item = usize>, fill: Value<'b>) -> Value<'b> {
        self.inside(dims).map_or(self.value, |inside| inside.select(self.value, fill))
    }

    fn zeroed(&self, dims: impl IntoIterator<Item = usize>) -> Value<'b> {
        self.filled(dims, self.value.builder().zeros(&Shape::scalar(self.value.ty())))
    }
}

/// A static computation. It takes the sizes as more parameters, and gives (result, sizes...) if there are any.
#[derive(Clone)]
struct Lowered {
    id: ComputationId,
    result: Pattern,
}

struct Lowering<'m> {
    module: &'m Module,
    /// Whether each computation, or one that it calls, has a dynamic shape of its own.
    dynamic: Vec<bool>,
    done: FxHashMap<(ComputationId, Pattern), Lowered>,
}

fn is_dynamic(instruction: &Instruction) -> bool {
    fn any(shape: &Shape) -> bool {
        match shape {
            Shape::Array(array) => array.is_dynamic(),
            Shape::Tuple(shapes) => shapes.iter().any(any),
            Shape::Token => false,
        }
    }
    match &instruction.op {
        Op::SetDimensionSize { .. } | Op::DynamicReshape => true,
        Op::CustomCall(call) if matches!(&*call.target, "PadToStatic" | "SliceToDynamic") => true,
        _ => any(&instruction.shape),
    }
}

/// Makes every shape static. The crate's documentation gives the entry's new signature.
pub(crate) fn make_static(module: &mut Cow<Module>) -> Result<()> {
    let mut dynamic = vec![false; module.ids().len()];
    for id in module.post_order() {
        let calls_one =
            |instruction: &Instruction| instruction.op.called().any(|callee| dynamic[callee.index()]);
        dynamic[id.index()] =
            module[id].iter().any(|(_, instruction)| is_dynamic(instruction) || calls_one(instruction));
    }
    if !dynamic[module.entry_id().index()] {
        return Ok(());
    }
    let (entry, mut verdict) = (module.entry(), Ok(()));
    let mut lowering = Lowering { module, dynamic, done: FxHashMap::default() };
    let replacement = Replacement::build(module, entry.name(), &Arc::default(), [].iter(), |b, _| {
        let pattern: Pattern = entry.parameter_shapes().iter().flat_map(declared_pattern).collect();
        lowering.entry(b, &pattern).unwrap_or_else(|error| {
            verdict = Err(error);
            b.tuple(&[])
        })
    });
    let replacement = verdict.and(replacement)?;
    let becomes_tuple = entry.result_shape().as_array().is_ok_and(ArrayShape::is_dynamic);
    let module = module.to_mut();
    let entry = replacement.install(module);
    module.set_entry(entry);
    if becomes_tuple {
        module.aliases.iter_mut().for_each(|alias| alias.output = vec![0]);
    }
    Ok(())
}

/// Declares the parameters of `computation`, and then one for each size that `pattern` marks.
fn parameters<'b>(b: &'b Builder<'b>, computation: &Computation, pattern: &[bool]) -> Vec<Padded<'b>> {
    let parameter = |id| {
        let Instruction { shape, info, .. } = &computation[id];
        b.set_info(without_sharding(info));
        b.parameter(static_shape(shape))
    };
    let values: Vec<_> = computation.parameters().into_iter().map(parameter).collect();
    b.set_info(Arc::default());
    let (mut sizes, mut rest) = (std::iter::repeat_with(|| b.parameter(size_shape())), pattern);
    let padded = |value: Value<'b>| {
        let own;
        (own, rest) = rest.split_at(bounds(&value.shape()).len());
        Padded::new(value, own, &mut sizes)
    };
    values.into_iter().map(padded).collect()
}

impl Lowering<'_> {
    fn entry<'b>(&mut self, b: &'b Builder<'b>, pattern: &[bool]) -> Result<Value<'b>> {
        let entry = self.module.entry();
        let mut arguments = parameters(b, entry, pattern);
        for argument in &mut arguments {
            for (size, bound) in argument.sizes.iter_mut().zip(bounds(&argument.value.shape())) {
                *size = size.map(|size| size.clamp(0, bound));
            }
        }
        let (result, shape) = (self.body(b, entry, &arguments)?, entry.result_shape());
        let declared = declared_pattern(shape);
        if result.pattern().into_iter().zip(&declared).any(|(found, declared)| found && !declared) {
            let message =
                format!("the result has a dynamic dimension that its shape {shape} declares static");
            return Err(Error::invalid(message).at(entry.describe(entry.root())));
        }
        Ok(match result.sizes_in(&declared) {
            sizes if sizes.is_empty() => result.value,
            sizes => b.tuple(&[result.value.elements(), sizes].concat()),
        })
    }

    /// Copies a computation's instructions into `b`.
    fn body<'b>(
        &mut self,
        b: &'b Builder<'b>,
        computation: &Computation,
        arguments: &[Padded<'b>],
    ) -> Result<Padded<'b>> {
        let mut values: Vec<Padded> = Vec::with_capacity(computation.len());
        for (id, instruction) in computation.iter() {
            b.set_info(without_sharding(&instruction.info));
            let operands: Vec<_> = instruction.operands.iter().map(|id| values[id.index()].clone()).collect();
            let result = match instruction.op {
                Op::Parameter(number) => Ok(arguments[number].clone()),
                _ => self.instruction(b, computation, instruction, &operands),
            };
            let result = result.and_then(|result| as_declared(result, &instruction.shape));
            values.push(result.map_err(|error| error.at(computation.describe(id)))?);
        }
        Ok(values.swap_remove(computation.root().index()))
    }

    /// The static form of a computation whose parameters are dynamic where `pattern` says.
    fn computation(&mut self, b: &Builder, id: ComputationId, pattern: Pattern) -> Result<Lowered> {
        let computation = &self.module[id];
        if !self.dynamic[id.index()] && !pattern.contains(&true) {
            return Ok(Lowered { id, result: declared_pattern(computation.result_shape()) });
        }
        let key = (id, pattern);
        if let Some(lowered) = self.done.get(&key) {
            return Ok(lowered.clone());
        }
        let mut result = Ok(Pattern::new());
        let id = b.computation(computation.name(), |b| {
            let value = self.body(b, computation, &parameters(b, computation, &key.1));
            result = value.as_ref().map(Padded::pattern).map_err(Error::clone);
            match value {
                Ok(value) if value.is_dynamic() => control::pack(&value, &value.pattern()),
                Ok(value) => value.value,
                Err(_) => b.tuple(&[]),
            }
        });
        let lowered = Lowered { id, result: result? };
        self.done.insert(key, lowered.clone());
        Ok(lowered)
    }
}

/// Restores the layouts, which the entry's result and a bitcast observe.
fn as_declared<'b>(mut result: Padded<'b>, declared: &Shape) -> Result<Padded<'b>> {
    let (b, shape) = (result.value.builder(), static_shape(declared));
    for (size, bound) in result.sizes.iter().zip(bounds(&shape)) {
        ensure!(
            size.is_none() || i32::try_from(bound).is_ok(),
            "the dynamic dimension's bound {bound} overflows s32"
        );
    }
    if result.value.shape() != shape {
        result.value = b.push(Instruction::new(Op::Copy, &[result.value.id()], shape));
    }
    Ok(result)
}

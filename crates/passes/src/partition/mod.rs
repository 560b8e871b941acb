//! The SPMD partitioner: turns a program on whole arrays, some with shardings, into one on each device's parts.
//!
//! `marks` makes the shardings into ops, and the usual sweep inlines all calls. `flow` ties the arrays together by the
//! table in `rules`, and `propagate` finds a placement for each. `emit` then rebuilds each op: `choose` splits its
//! work, `reshard` brings its operands into place, and `local` and `indexing` write one device's share.
//! Before all that, `custom` lets a caller write the share of its own calls.

mod choose;
mod combine;
pub mod custom;
mod declared;
mod emit;
mod flow;
mod indexing;
mod local;
mod marks;
mod placement;
mod propagate;
mod reshard;
mod rules;
mod split;

use crate::graph::Output;
use crate::rewrite::{Scope, rewrite};
use crate::{Options, admit, expand, sweep};
use emit::Emitter;
use flow::Flow;
use marks::Marks;
use phlox_hlo::{Instruction, Module, Op};
use phlox_shape::{DeviceAssignment, Error, Result, Shape, Sharding, ensure};
use placement::Placement;
use reshard::Devices;
use split::{Split, gcd};
use std::borrow::Cow;

/// The program that each partition runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Partitioned {
    /// It has no shardings, and takes and gives each device's shards.
    pub module: Module,
    /// A line, for people, for each place at which an array is gathered.
    pub gathers: Vec<String>,
}

/// Whether any sharding makes one partition's work differ from the program as it is written.
pub(crate) fn is_sharded(module: &Module) -> bool {
    let splits = |sharding: &Sharding| !matches!(sharding, Sharding::Replicated | Sharding::Unknown);
    let matters = |instruction: &Instruction| match &instruction.info.sharding {
        Some(Sharding::Tuple(leaves)) => leaves.iter().any(splits),
        other => other.as_ref().is_some_and(splits),
    };
    module.partitions > 1
        && module.post_order().into_iter().any(|id| module[id].iter().any(|(_, it)| matters(it)))
}

fn entry_shardings(module: &Module) -> [Vec<Sharding>; 2] {
    let or_replicated = |leaves: Vec<Option<Sharding>>| {
        leaves.into_iter().map(|leaf| leaf.unwrap_or(Sharding::Replicated)).collect()
    };
    [module.parameter_shardings(), module.result_shardings()].map(or_replicated)
}

/// The module in the form that the partitioner reads, and the placement of each of its arrays.
fn analyse(source: &Module, options: &Options) -> Result<(Module, Marks, Flow)> {
    admit::admit(source)?;
    // This bounds the number of devices, for each of which there are tables.
    DeviceAssignment::default_placement(source.replicas, source.partitions)?;
    for (at, id) in source.canonical_order() {
        if source[at][id]
            .shape
            .leaves()
            .iter()
            .any(|leaf| matches!(leaf, Shape::Array(array) if array.is_dynamic()))
        {
            return Err(Error::unimplemented("a sharded program cannot have dynamic shapes")
                .at(source[at].describe(id)));
        }
    }
    let [parameters, results] = entry_shardings(source);
    let mut module = Cow::Borrowed(source);
    let marks = marks::mark(module.to_mut())?;
    rewrite(&mut module, Scope::Everything, expand::before_partitioning)?;
    let module = sweep::sweep(&module, options);
    let mut flow = Flow::new(&module, &marks, &parameters, &results)?;
    for (parameter, result) in source.aliased_leaves() {
        flow.prefer_alike(flow.parameters[parameter], flow.results[result]);
    }
    flow.propagate(module.partitions);
    // A caller is given no uneven tiles that it did not ask for.
    for &slot in flow.parameters.iter().chain(&flow.results) {
        let slot = &mut flow.slots[slot];
        let sizes = rules::dims(&slot.shape).iter().zip(&slot.open);
        for (split, (&size, _)) in slot.placement.dims.iter_mut().zip(sizes).filter(|(_, (_, open))| **open) {
            *split = if size == 0 { Split::default() } else { split.major(gcd(split.count(), size)) };
        }
    }
    Ok((module, marks, flow))
}

/// Replaces each [`Sharding::Unknown`] of a verified module's arguments and results by the sharding that the program
/// suggests, and drops the aliases whose shards then differ in size. Those without a sharding are replicated.
pub fn choose_shardings(module: &mut Module) -> Result<()> {
    let (mut shardings, is_sharded) = (entry_shardings(module), is_sharded(module));
    let has_choice = shardings.iter().flatten().any(|sharding| *sharding == Sharding::Unknown);
    if has_choice || is_sharded {
        let flow = (has_choice && is_sharded)
            .then(|| analyse(module, &Options::default()))
            .transpose()?
            .map(|(.., flow)| flow);
        for (side, shardings) in shardings.iter_mut().enumerate() {
            for (k, sharding) in
                shardings.iter_mut().enumerate().filter(|(_, sharding)| **sharding == Sharding::Unknown)
            {
                let placement = flow
                    .as_ref()
                    .map(|flow| &flow.slots[[&flow.parameters, &flow.results][side][k]].placement);
                *sharding = placement
                    .map_or(Ok(Sharding::Replicated), |it: &Placement| it.to_sharding(module.partitions))?;
            }
        }
        module.set_entry_shardings(&shardings[0], &shardings[1]);
    }
    keep_fitting_aliases(module, &shardings)
}

fn keep_fitting_aliases(module: &mut Module, [parameters, results]: &[Vec<Sharding>; 2]) -> Result<()> {
    let (inputs, output) =
        (Shape::tuple(module.entry().parameter_shapes()), module.entry().result_shape().clone());
    let (inputs, outputs, is_split) = (inputs.leaves(), output.leaves(), module.partitions > 1);
    let shard = |leaf: &Shape, sharding: &Sharding| match leaf {
        Shape::Array(array) if is_split => sharding.shard_shape(array).into(),
        _ => leaf.clone(),
    };
    let pairs = module.aliased_leaves();
    for (alias, (from, to)) in std::mem::take(&mut module.aliases).into_iter().zip(pairs) {
        let (argument, result) = (shard(inputs[from], &parameters[from]), shard(outputs[to], &results[to]));
        if argument.bytes() == result.bytes() {
            module.aliases.push(alias);
        } else {
            ensure!(
                !alias.must,
                "result {to} cannot reuse the memory of argument {from}: their shards are {result} and {argument}"
            );
            module.donors.push(alias.parameter);
        }
    }
    Ok(())
}

/// Verifies `module`, and gives the program that each of its partitions runs.
pub fn partition(module: &Module, options: &Options) -> Result<Partitioned> {
    module.verify()?;
    let mut source = module.clone();
    choose_shardings(&mut source)?;
    if !is_sharded(&source) {
        return Ok(Partitioned { module: source, gathers: Vec::new() });
    }
    let (module, marks, flow) = analyse(&source, options)?;
    let devices = Devices { replicas: module.replicas, partitions: module.partitions };
    let mut emitter = Emitter { module: &module, marks: &marks, flow: &flow, devices, gathers: Vec::new() };
    let mut output = Output::extending(&module, options);
    let entry = emitter.entry(&mut output)?;
    let mut result = sweep::reachable_part(output.module, entry, &source);
    let effects = result.side_effects();
    result.ids().for_each(|id| result[id] = combine::combine(&result[id], &effects));

    // The sweep dropped the layouts that the caller was promised.
    let (id, mut slots) = (result.entry_id(), &flow.parameters[..]);
    let entry = &mut result[id];
    for (parameter, whole) in entry.parameters().into_iter().zip(source.entry().parameter_shapes()) {
        entry[parameter].shape = emitter.shape(&whole, slots);
        slots = &slots[whole.leaf_count()..];
    }
    let shape = emitter.shape(source.entry().result_shape(), &flow.results);
    if shape != *entry.result_shape() {
        let root = entry.push(Instruction::new(Op::Copy, &[entry.root()], shape));
        entry.set_root(root);
    }
    result.verify().map_err(|error| Error::internal(error.message()).at("after partitioning"))?;
    Ok(Partitioned { module: result, gathers: emitter.gathers })
}

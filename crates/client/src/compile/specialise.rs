//! Writes compile options into a module, so that the cache key and the saved form need only the module.

use super::signature::shard_shapes;
use super::{CompileOptions, Settings};
use phlox_hlo::{Alias, Computation, InstrId, Instruction, Module, Op, ParameterPath};
use phlox_shape::{Error, Result, Shape, ensure};
use std::collections::{HashMap, HashSet, VecDeque};

/// Verifies a module, and gives it with the options applied, and the options that remain.
pub(crate) fn specialise(source: &Module, options: &CompileOptions) -> Result<(Module, Settings)> {
    source.verify()?;
    ensure!(options.threads != Some(0), "a program needs at least one thread");
    let mut module = source.clone();
    count_devices(&mut module, options)?;
    add_variables(&mut module, options)?;
    if options.argument_layouts.is_some() || options.result_layout.is_some() || !options.constants.is_empty()
    {
        rewrite_entry(&mut module, options)?;
    }
    super::partition::choose_shardings(&mut module)?;
    pair_donors(&mut module);
    let &CompileOptions { keep_denormals, cpu, portable, threads, open_loops, .. } = options;
    Ok((
        module,
        Settings {
            keep_denormals,
            cpu,
            portable,
            threads,
            open_loops,
            assignment: options.assignment.clone(),
        },
    ))
}

fn count_devices(module: &mut Module, options: &CompileOptions) -> Result<()> {
    let assigned =
        options.assignment.as_ref().map(|assignment| (assignment.replicas(), assignment.partitions()));
    let default = assigned.unwrap_or((module.replicas, module.partitions));
    let (replicas, partitions) =
        (options.replicas.unwrap_or(default.0), options.partitions.unwrap_or(default.1));
    ensure!(replicas > 0 && partitions > 0, "the replica and partition counts must be positive");
    ensure!(
        assigned.is_none_or(|counts| counts == (replicas, partitions)),
        "the assignment is not for {replicas} replicas of {partitions} partitions"
    );
    let alone = assigned.is_none() && (replicas, partitions) == (1, 1);
    ensure!(
        alone || !options.portable,
        "a portable executable has one replica, one partition and no assignment"
    );
    (module.replicas, module.partitions) = (replicas, partitions);
    Ok(())
}

/// The path and shape of each leaf.
fn leaf_paths(shape: &Shape) -> Vec<(Vec<usize>, &Shape)> {
    let Shape::Tuple(elements) = shape else { return vec![(Vec::new(), shape)] };
    let within = |(i, element)| {
        leaf_paths(element).into_iter().map(move |(path, leaf)| ([vec![i], path].concat(), leaf))
    };
    elements.iter().enumerate().flat_map(within).collect()
}

fn add_variables(module: &mut Module, options: &CompileOptions) -> Result<()> {
    if options.variables.is_empty() {
        return Ok(());
    }
    let (parameters, result) = (module.entry().parameter_shapes(), module.entry().result_shape().clone());
    let leaves = leaf_paths(&result);
    for (&number, &leaf) in &options.variables {
        let Some((shape, (output, update))) = parameters.get(number).zip(leaves.get(leaf)) else {
            let counts = format!("there are {} parameters and {} results", parameters.len(), leaves.len());
            return Err(Error::invalid(format!("variable {number} cannot be result {leaf}: {counts}")));
        };
        ensure!(shape.compatible(update), "variable {number} is {shape}, but result {leaf} is {update}");
        ensure!(
            !options.constants.contains_key(&number),
            "parameter {number} is both a variable and a constant"
        );
        let taken = |alias: &Alias| alias.output == *output && alias.parameter.number != number;
        ensure!(
            !module.aliases.iter().any(taken),
            "variable {number} cannot be result {leaf}, which updates another argument"
        );
        module.aliases.retain(|alias| alias.parameter.number != number);
        module.donors.retain(|donor| donor.number != number);
        module.aliases.push(Alias {
            output: output.clone(),
            parameter: ParameterPath { number, path: Vec::new() },
            must: true,
        });
    }
    Ok(())
}

/// `shape` with the layouts of `model`.
fn laid_out(shape: &Shape, model: &Shape) -> Result<Shape> {
    model.validate()?;
    ensure!(shape.compatible(model), "it is for {model}, not for {shape}");
    let mut layouts = model.leaves().into_iter().filter_map(|leaf| Some(leaf.as_array().ok()?.layout()));
    Ok(shape
        .map_arrays(&mut |array| array.clone().with_layout(layouts.next().unwrap_or_else(|| array.layout()))))
}

/// Folds the constants in, and sets the layouts. A copy stands between each new layout and the instructions
/// that may count on the old one.
fn rewrite_entry(module: &mut Module, options: &CompileOptions) -> Result<()> {
    let (old, count) = (module.entry(), module.entry().parameters().len());
    let given = options.argument_layouts.as_ref().map_or(count, Vec::len);
    ensure!(given == count, "there are {given} argument layouts for {count} parameters");
    ensure!(
        options.constants.range(count..).next().is_none(),
        "a constant's number is out of range for {count} parameters"
    );
    let renumber = |number: usize| number - options.constants.range(..number).count();
    let (mut new, mut ids) = (Computation::new(old.name()), Vec::<InstrId>::new());
    let copy = |new: &mut Computation, id: InstrId, shape: &Shape| match new[id].shape == *shape {
        true => id,
        false => new.push(Instruction::with_info(Op::Copy, &[id], shape.clone(), new[id].info.clone())),
    };
    for (_, source) in old.iter() {
        let mut instruction = source.remapped(|id| ids[id.index()]);
        if let Op::Parameter(number) = source.op {
            instruction.op = Op::Parameter(renumber(number));
            if let Some(value) = options.constants.get(&number) {
                let (found, wanted) = (value.shape(), source.shape.without_layout());
                ensure!(found == wanted, "constant {number} must be {wanted}, but is {found}");
                instruction.op = Op::Constant(value.clone());
            } else if let Some(layouts) = &options.argument_layouts {
                let shape = laid_out(&source.shape, &layouts[number]);
                instruction.shape =
                    shape.map_err(|error| error.at(format_args!("the layout of argument {number}")))?;
            }
        }
        let id = new.push(instruction);
        ids.push(copy(&mut new, id, &source.shape));
    }
    let result = laid_out(old.result_shape(), options.result_layout.as_ref().unwrap_or(old.result_shape()));
    let root =
        copy(&mut new, ids[old.root().index()], &result.map_err(|error| error.at("the result's layout"))?);
    new.set_root(root);
    let entry = module.entry_id();
    module[entry] = new;
    let keep = |path: &mut ParameterPath| {
        let kept = !options.constants.contains_key(&path.number);
        path.number = renumber(path.number);
        kept
    };
    module.aliases.retain_mut(|alias| keep(&mut alias.parameter));
    module.donors.retain_mut(keep);
    Ok(())
}

/// Gives each donor the first free result of its own shape or, failing that, of its size.
fn pair_donors(module: &mut Module) {
    let mut donors = std::mem::take(&mut module.donors);
    if donors.is_empty() {
        return;
    }
    let (parameters, result) = shard_shapes(module);
    for exact in [true, false] {
        let kind = |shape: &Shape| (shape.bytes(), exact.then(|| shape.clone()));
        let is_static = |shape: &Shape| shape.as_array().is_ok_and(|array| !array.is_dynamic());
        let taken: HashSet<_> = module.aliases.iter().map(|alias| alias.output.clone()).collect();
        let mut free = HashMap::<_, VecDeque<_>>::new();
        for (path, shape) in
            leaf_paths(&result).into_iter().filter(|(path, shape)| is_static(shape) && !taken.contains(path))
        {
            free.entry(kind(shape)).or_default().push_back(path);
        }
        donors.retain(|donor| {
            let shape = parameters[donor.number].subshape(&donor.path).filter(|found| is_static(found.0));
            let Some(output) = shape.and_then(|(shape, _)| free.get_mut(&kind(shape))?.pop_front()) else {
                return true;
            };
            module.aliases.push(Alias { output, parameter: donor.clone(), must: false });
            false
        });
    }
}

/// Stops the compiler from generating a routine of LAPACK whose name the user has bound to something else.
pub(crate) fn keep_bound_calls(module: &mut Module, calls: &phlox_calls::Registry) {
    for computation in module.ids() {
        for id in module[computation].ids() {
            let instruction = &mut module[computation][id];
            if let phlox_hlo::Op::CustomCall(call) = &instruction.op
                && call.target.starts_with("lapack_")
                && calls.is_bound(&call.target)
            {
                instruction.info_mut().frontend_attributes.insert("inlineable".into(), "false".into());
            }
        }
    }
}

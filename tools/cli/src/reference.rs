//! Runs a module on the interpreter, on as many devices as it is for.

use crate::input::Input;
use crate::session::pack;
use anyhow::{Result, ensure};
use phlox_hlo::{Module, Op};
use phlox_interpreter::{Options, evaluate_on_devices};
use phlox_shape::{Literal, Sharding};

/// Whether anything but shardings tells its devices apart.
fn names_devices(module: &Module) -> bool {
    module.canonical_order().into_iter().any(|(c, id)| match &module[c][id].op {
        Op::CustomCall(call) => call.is_manual_boundary(),
        op => matches!(op, Op::Collective(_) | Op::ReplicaId | Op::PartitionId),
    })
}

/// What each partition has of one replica's arguments.
fn shard(module: &Module, arguments: &[Literal]) -> Result<Vec<Vec<Literal>>> {
    let (mut shardings, mut lists) =
        (module.parameter_shardings().into_iter(), vec![Vec::new(); module.partitions]);
    for argument in arguments {
        let cut = |(leaf, sharding): (&Literal, Option<Sharding>)| match (leaf, sharding) {
            (Literal::Array(array), Some(sharding)) => {
                Ok(sharding.shard(array, module.partitions)?.into_iter().map(Literal::Array).collect())
            }
            _ => Ok(vec![leaf.clone(); module.partitions]),
        };
        let leaves =
            argument.leaves().into_iter().zip(&mut shardings).map(cut).collect::<Result<Vec<Vec<_>>>>()?;
        for (partition, list) in lists.iter_mut().enumerate() {
            list.push(Literal::from_leaves(
                &argument.shape(),
                &mut leaves.iter().map(|shards| shards[partition].clone()),
            )?);
        }
    }
    Ok(lists)
}

fn assemble(module: &Module, results: &[Literal]) -> Result<Literal> {
    let (whole, mut leaves) = (module.entry().result_shape(), Vec::new());
    for (k, (shape, sharding)) in whole.leaves().into_iter().zip(module.result_shardings()).enumerate() {
        let shards: Result<Vec<_>, _> =
            results.iter().map(|result| result.leaves()[k].as_array().cloned()).collect();
        leaves.push(match (shape.as_array(), sharding) {
            (Ok(shape), Some(sharding)) => sharding.assemble(shape, &shards?)?.into(),
            _ => results[0].leaves()[k].clone(),
        });
    }
    Ok(Literal::from_leaves(whole, &mut leaves.into_iter())?)
}

pub fn evaluate(input: &Input, arguments: &[Literal], options: &Options) -> Result<Literal> {
    let (module, copies) = (input.module(), input.copies());
    ensure!(copies <= 4096, "{copies} devices are more than the limit of 4096");
    let shares = (0..copies).map(|copy| input.share(arguments, copy));
    // Without the partitioner where that is possible, so that `check` tests it.
    if !names_devices(module) || module.replicas == 1 && module.partitions == 1 {
        let results = shares.map(|share| phlox_interpreter::evaluate(module, share, options));
        return Ok(pack(results.collect::<Result<_, _>>()?));
    } else if !input.is_sharded() {
        return Ok(pack(evaluate_on_devices(
            module,
            &shares.map(<[_]>::to_vec).collect::<Vec<_>>(),
            options,
        )?));
    }
    let mut module = module.clone();
    phlox_passes::choose_shardings(&mut module)?;
    let lists = shares.map(|share| shard(&module, share)).collect::<Result<Vec<_>>>()?.concat();
    let program = phlox_passes::partition(&module, &phlox_passes::Options::default())?.module;
    let results = evaluate_on_devices(&program, &lists, options)?;
    Ok(pack(
        results.chunks(module.partitions).map(|replica| assemble(&module, replica)).collect::<Result<_>>()?,
    ))
}

//! Lets a framework write one device's share of its own custom calls, once their shardings are known.
//!
//! Each such call becomes a manual region, so what is compiled, cached and saved needs the framework no more.

use super::analyse;
use super::placement::Placement;
use super::split::Split;
use crate::admit::admit;
use crate::rewrite::Replacement;
use crate::{Options, thread};
use phlox_hlo::{ComputationId, CustomCall, Info, InstrId, Instruction, Module, Op, Value};
use phlox_shape::{ArrayShape, ElementType, Error, Result, Shape, Sharding, ensure};

/// A value, and the sharding that propagation gives it.
pub struct Sharded {
    /// The whole value's.
    pub shape: Shape,
    /// For a tuple, it has an entry for each leaf.
    pub sharding: Sharding,
}

/// One use of a custom call.
pub struct Query {
    /// Its target and settings.
    pub call: CustomCall,
    /// What it takes.
    pub operands: Vec<Sharded>,
    /// What it gives.
    pub result: Sharded,
    /// A scalar's sharding, whose manual axes are those around the call.
    manual: Sharding,
}

/// One device's share of a call.
pub struct Share {
    /// Takes the device's tile of each operand, and gives its tile of the result.
    pub body: Module,
    /// How those tiles are cut.
    pub operands: Vec<Sharding>,
    /// The same for the result.
    pub result: Sharding,
}

type Place = (ComputationId, InstrId);

/// Replaces each call of a target that `is_custom`. `answer` is asked about each use of the call, on this thread, until
/// it gives a share. A call that gets none passes its first operand on.
pub fn replace_calls(
    module: &mut Module,
    is_custom: impl Fn(&str) -> bool,
    mut answer: impl FnMut(&Query) -> Result<Option<Share>>,
) -> Result<()> {
    let is_one = |op: &Op| matches!(op, Op::CustomCall(call) if is_custom(&call.target));
    if !module.ids().any(|at| module[at].iter().any(|(_, instruction)| is_one(&instruction.op))) {
        return Ok(());
    }
    module.verify()?;
    admit(module)?;
    let entry = module.entry_id();
    unshare(module, is_one);
    module.set_entry(entry);
    let mut places = module.canonical_order();
    places.retain(|&(at, id)| is_one(&module[at][id].op));
    for (queries, (at, id)) in thread::run(|| queries(module, &places))?.into_iter().zip(places) {
        let mut answers = queries.iter().filter_map(|query| Some((query, answer(query).transpose()?)));
        let body = match answers.next() {
            Some((query, share)) => share.and_then(|share| manual_region(module, (at, id), query, &share)),
            None => passing_on(module, (at, id)),
        };
        let body = body.map_err(|error| error.at(module[at].describe(id)))?.install(module);
        module[at][id].op = Op::Call { body, composite: false };
        module.set_entry(entry);
    }
    Ok(())
}

/// Gives each caller its own copy of a computation that leads to such an op, since their shardings may differ.
fn unshare(module: &mut Module, is_one: impl Fn(&Op) -> bool) {
    let mut leads = vec![false; module.ids().len()];
    for at in module.post_order() {
        let reaches = |op: &Op| is_one(op) || op.called().any(|callee| leads[callee.index()]);
        leads[at.index()] = module[at].iter().any(|(_, instruction)| reaches(&instruction.op));
    }
    let mut pending = vec![module.entry_id()];
    while let Some(at) = pending.pop() {
        let mut computation = std::mem::take(&mut module[at]);
        for id in computation.ids() {
            for callee in computation[id].op.called_mut().filter(|callee| leads[callee.index()]) {
                *callee = module.push(module[*callee].clone());
                pending.push(*callee);
            }
        }
        module[at] = computation;
    }
}

/// The uses of each call. Unrolling may copy one, and an unused one has none.
fn queries(source: &Module, places: &[Place]) -> Result<Vec<Vec<Query>>> {
    // No target has this name, and its settings are the call's place in the list.
    const TAG: &str = "\0custom";
    let (mut tagged, mut calls) = (source.clone(), Vec::new());
    for (number, &(at, id)) in places.iter().enumerate() {
        if let Op::CustomCall(call) = &mut tagged[at][id].op {
            calls.push((**call).clone());
            (call.target, call.backend_config) = (TAG.into(), number.to_le_bytes().into());
        }
    }
    let (module, _, mut flow) = analyse(&tagged, &Options::default())?;
    let mut queries = Vec::from_iter(places.iter().map(|_| Vec::new()));
    for (at, id) in module.canonical_order() {
        let Instruction { op: Op::CustomCall(call), operands, shape, .. } = &module[at][id] else { continue };
        let number = call.backend_config[..].try_into().map(usize::from_le_bytes);
        let Some(number) = number.ok().filter(|&number| call.target == TAG && number < calls.len()) else {
            continue;
        };
        let site = flow.values[at.index()].get(id.index()).and_then(|value| value.1);
        let site =
            site.ok_or_else(|| Error::unimplemented("a call within a reducer cannot be partitioned"))?;
        let placements = flow.placements(site);
        let manual = placements.iter().fold(Split::default(), |manual, one| manual.join(&one.manual));
        let manual = Placement::whole(0, &manual).to_sharding(module.partitions)?;
        let mut leaves = placements.iter().map(|one| one.reduced().to_sharding(module.partitions));
        let mut sharded = |shape: &Shape| {
            let mut own = leaves.by_ref().take(shape.leaf_count()).collect::<Result<Vec<_>>>()?;
            let sharding = if shape.is_tuple() { Sharding::Tuple(own) } else { own.swap_remove(0) };
            Ok(Sharded { shape: shape.clone(), sharding })
        };
        let operands = operands.iter().map(|&id| sharded(&module[at][id].shape)).collect::<Result<_>>()?;
        queries[number].push(Query {
            call: calls[number].clone(),
            operands,
            result: sharded(shape)?,
            manual,
        });
    }
    Ok(queries)
}

/// A call that nothing reads may give anything.
fn passing_on(module: &Module, (at, id): Place) -> Result<Replacement> {
    let Instruction { operands, shape, info, .. } = &module[at][id];
    Replacement::build(
        module,
        "unpartitioned",
        info,
        operands.iter().map(|&id| &module[at][id].shape),
        |b, x| x.first().copied().filter(|x| x.shape().compatible(shape)).unwrap_or_else(|| b.zeros(shape)),
    )
}

/// Copies the computations of `other`, and gives its entry's new id.
fn adopt(module: &mut Module, other: &Module) -> ComputationId {
    let mut ids = vec![other.entry_id(); other.ids().len()];
    for id in other.post_order() {
        let mut computation = other[id].clone();
        for at in computation.ids() {
            computation[at].op.called_mut().for_each(|callee| *callee = ids[callee.index()]);
        }
        ids[id.index()] = module.push(computation);
    }
    ids[other.entry_id().index()]
}

/// One of XLA's custom calls that carry a sharding.
fn carrier<'b>(target: &str, x: Value<'b>, shape: Shape, sharding: &Sharding, info: &Info) -> Value<'b> {
    let mut instruction =
        Instruction::new(Op::CustomCall(Box::new(CustomCall::new(target))), &[x.id()], shape);
    (instruction.info_mut().metadata, instruction.info_mut().sharding) =
        (info.metadata.clone(), Some(sharding.clone()));
    x.builder().push(instruction)
}

fn manual_region(module: &mut Module, (at, id): Place, query: &Query, share: &Share) -> Result<Replacement> {
    let (info, partitions, count) = (module[at][id].info.clone(), module.partitions, query.operands.len());
    ensure!(share.operands.len() == count, "{count} operands were given {} shardings", share.operands.len());
    let results = query.result.shape.as_tuple().unwrap_or(std::slice::from_ref(&query.result.shape));
    let each = |sharding: &Sharding| match sharding {
        Sharding::Tuple(leaves) => leaves.clone(),
        _ => vec![sharding.clone(); results.len()],
    };
    let (given, propagated) = (each(&share.result), each(&query.result.sharding));
    ensure!(given.len() == results.len(), "{} results were given {} shardings", results.len(), given.len());
    let manual = Placement::of(&query.manual, &ArrayShape::new(ElementType::Pred, []), partitions)?.manual;
    let fit = |(shape, sharding): (&Shape, &Sharding)| {
        let (array, placement) = (shape.as_array()?, Placement::of(sharding, shape.as_array()?, partitions)?);
        let sharding = placement.under(&manual).to_sharding(partitions)?;
        Ok((Shape::from(sharding.shard_shape(array)), sharding))
    };
    let shapes = query.operands.iter().map(|operand| &operand.shape);
    let inputs = shapes.clone().zip(&share.operands).map(fit).collect::<Result<Vec<_>>>()?;
    let outputs = results.iter().zip(&given).map(fit).collect::<Result<Vec<_>>>()?;
    let (wanted, found) =
        (Shape::tuple(outputs.iter().map(|it| it.0.clone())), share.body.entry().result_shape());
    ensure!(
        wanted.compatible(&Shape::tuple(found.leaves().into_iter().cloned())),
        "each device's share must give {wanted}, but gives {found}"
    );
    let body = adopt(module, &share.body);
    Replacement::build(module, "partitioned", &info, shapes, |b, x| {
        let constrain = |x, sharding| carrier("Sharding", x, x.shape(), sharding, &info);
        let enter = |(&x, (tile, sharding)): (_, &'_ (Shape, Sharding))| {
            let x = carrier("Sharding", x, x.shape(), sharding, &info);
            carrier("SPMDFullToShardShape", x, tile.clone(), &Sharding::Manual, &info)
        };
        let tiles =
            b.op(Op::Call { body, composite: false }, &Vec::from_iter(x.iter().zip(&inputs).map(enter)));
        let tiles = if found.is_tuple() { tiles.elements() } else { vec![tiles] };
        let leave = |(k, tile)| {
            let (tile, whole): (_, &Shape) = (constrain(tile, &Sharding::Manual), &results[k]);
            let (_, sharding): &(Shape, Sharding) = &outputs[k];
            constrain(carrier("SPMDShardToFullShape", tile, whole.clone(), sharding, &info), &propagated[k])
        };
        let wholes = Vec::from_iter(tiles.into_iter().enumerate().map(leave));
        if query.result.shape.is_tuple() { b.tuple(&wholes) } else { wholes[0] }
    })
}

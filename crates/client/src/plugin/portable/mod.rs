//! Rewrites a module into what any XLA since 2024 takes.

mod arrays;
mod complex;
mod exact;
mod flatten;
mod real;
mod replicas;

use phlox_hlo::{
    BinaryOp, Builder, Computation, InstrId, Instruction, Module, Op, Precision, UnaryOp, Value,
};
use phlox_proto::{HloModuleProto, Message, ReplicaGroup};
use phlox_shape::{DeviceList, ElementType, Result};
use std::borrow::Cow;
use std::sync::Arc;

/// The module to give a plugin, for the same devices in the same order. Its parameters are the leaves of the source's,
/// at their bounds, and then an `s32` for each of their dynamic dimensions.
pub(super) fn rewrite(source: &Module) -> Result<Cow<'_, Module>> {
    let mut module = Cow::Borrowed(source);
    replace(&mut module, expansion)?;
    replace(&mut module, bounded_size)?;
    replicas::without_idle_partitions(&mut module)?;
    Ok(flatten::flatten(&module)?.map_or(module, Cow::Owned))
}

/// An `HloModuleProto` that lists every group in full. An older XLA would skip the brief form, and join all devices.
pub(super) fn encode(module: &Module) -> Result<Vec<u8>> {
    let mut proto = HloModuleProto::from(module);
    for instruction in proto.computations.iter_mut().flat_map(|computation| &mut computation.instructions) {
        let Some(brief) = instruction.iota_collective_device_list.take() else { continue };
        let dims: Vec<_> = brief.iota_reshape_dims.iter().map(|&size| size as usize).collect();
        let order: Vec<_> = brief.iota_transpose_perm.iter().map(|&d| d as usize).collect();
        let members: Vec<_> = DeviceList::iota(&dims, &order)?.iter().map(|id| id as i64).collect();
        let groups = members.chunks(brief.num_devices_per_group as usize);
        instruction.replica_groups = groups.map(|group| ReplicaGroup { replica_ids: group.into() }).collect();
    }
    Ok(proto.encode_to_vec())
}

/// Gives an instruction's value in other terms, from its operands.
type Expansion<'a> = Box<dyn for<'b> Fn(&'b Builder<'b>, &[Value<'b>]) -> Value<'b> + 'a>;

/// Replaces each instruction for which `rule` has an expansion.
fn replace(module: &mut Cow<Module>, rule: impl Fn(&Instruction) -> Option<Expansion>) -> Result<()> {
    let entry = module.entry_id();
    for at in module.post_order() {
        if !module[at].iter().any(|(_, instruction)| rule(instruction).is_some()) {
            continue;
        }
        let (module, mut ids) = (module.to_mut(), Vec::<InstrId>::new());
        let (old, mut new) = (module[at].clone(), Computation::new(module[at].name()));
        for (id, source) in old.iter() {
            let mut instruction = source.remapped(|id| ids[id.index()]);
            if let Some(expand) = rule(source) {
                let mut info = source.info.clone();
                Arc::make_mut(&mut info).sharding = None;
                let b = Builder::extend(module, &new, info);
                let operands: Vec<_> = instruction.operands.iter().map(|&id| b.existing(id)).collect();
                // The copy keeps the layout, the sharding and the control edges.
                (instruction.op, instruction.operands) = (Op::Copy, [expand(&b, &operands).id()][..].into());
                let patch = b.take_patch().map_err(|error| error.at(old.describe(id)))?;
                patch.instructions.into_iter().for_each(|added| _ = new.push(added));
                patch.computations.into_iter().for_each(|added| _ = module.push(added));
            }
            ids.push(new.push(instruction));
        }
        new.set_root(ids[old.root().index()]);
        module[at] = new;
        module.set_entry(entry);
    }
    Ok(())
}

/// XLA would give a result a size beyond its bound.
fn bounded_size(instruction: &Instruction) -> Option<Expansion<'_>> {
    let Op::SetDimensionSize { dim } = instruction.op else { return None };
    Some(Box::new(move |b, x| b.op(Op::SetDimensionSize { dim }, &[x[0], x[1].clamp(0, x[0].dims()[dim])])))
}

/// An older dot algorithm that rounds as a newer one does.
fn older_algorithm(precision: &Precision) -> Option<&'static str> {
    match precision.algorithm.as_deref()? {
        "dot_bf16_bf16_f32_x9" => Some("dot_f32_f32_f32"),
        "dot_bf16_bf16_fp8x3" | "dot_bf16_bf16_fp8x4" => Some("dot_bf16_bf16_f32"),
        _ => None,
    }
}

fn with_older_algorithm(mut op: Op) -> Op {
    let precision = match &mut op {
        Op::Dot(dot) => &mut dot.precision,
        Op::Convolution(convolution) => &mut convolution.precision,
        _ => return op,
    };
    older_algorithm(precision).into_iter().for_each(|older| precision.algorithm = Some(older.into()));
    op
}

/// For the ops that XLA gained lately, or that not all of its back ends compile.
fn expansion(instruction: &Instruction) -> Option<Expansion<'_>> {
    let Instruction { op, shape, .. } = instruction;
    let again = || -> Expansion {
        Box::new(|b, x| b.op_with_shape(with_older_algorithm(op.clone()), x, shape.clone()))
    };
    Some(match op {
        &Op::Unary(op) => return unary(op, shape.as_array().ok()?.ty()),
        Op::Binary(BinaryOp::Mulhi) => Box::new(|_, x| exact::mulhi(x[0], x[1])),
        Op::Bitcast => {
            let result = shape.as_array().ok()?;
            Box::new(move |b, x| arrays::bitcast(b, x[0], result))
        }
        Op::Fma => Box::new(|_, x| exact::fma(x[0], x[1], x[2])),
        Op::Scan(scan) => Box::new(|b, x| arrays::scan(b, x, scan, shape)),
        Op::RaggedDot(ragged) => {
            let ty = shape.as_array().ok()?.ty();
            Box::new(move |_, x| arrays::ragged_dot([x[0], x[1], x[2]], ragged, ty))
        }
        Op::Dot(dot) if older_algorithm(&dot.precision).is_some() => again(),
        Op::Convolution(convolution) if older_algorithm(&convolution.precision).is_some() => again(),
        _ => return None,
    })
}

fn unary(op: UnaryOp, ty: ElementType) -> Option<Expansion<'static>> {
    if ty.is_complex() {
        let function = complex::function(op)?;
        Some(Box::new(move |_, z| complex::apply(function, z[0])))
    } else {
        let function = real::function(op)?;
        Some(Box::new(move |_, x| function(x[0].convert(ty.accumulator())).convert(ty)))
    }
}

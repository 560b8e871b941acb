//! Rewrites that choose how an op will run: as generated code or in the kernel library, whole or in pieces.

mod argmax;
mod bitcast;
mod concatenate;
mod contraction;
mod convolution;
mod fft;
mod ragged;
mod reduction;
mod scan;
mod scatter;

use phlox_hlo::{
    Builder, Computation, ComputationId, CustomCall, FftKind, InstrId, Instruction, Module, Op, Value,
};
use phlox_kernels::SortKey;
use phlox_shape::{ElementType, Result};

pub(crate) use contraction::working_type;
pub(crate) use scan::cumulative;

/// The entry and the computations of its control flow, as opposed to reducers and the like.
pub(crate) fn executed(module: &Module) -> Vec<ComputationId> {
    let (mut found, mut next) = (vec![module.entry_id()], 0);
    while let Some(&id) = found.get(next) {
        let control =
            module[id].iter().filter(|(_, x)| matches!(x.op, Op::While { .. } | Op::Conditional { .. }));
        found.extend(control.flat_map(|(_, x)| x.op.called()));
        next += 1;
    }
    found
}

/// Whether the op computes its tuple's elements, which are then only ever reached through one
/// `get-tuple-element` each.
pub(crate) fn computes_tuple(instruction: &Instruction) -> bool {
    let computes = matches!(
        instruction.op,
        Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::Scatter(_) | Op::Sort { .. } | Op::TopK { .. }
    );
    computes && instruction.shape.is_tuple()
}

/// Whether the op only sets memory aside, for a loop that writes all of it.
pub(crate) fn is_allocation(op: &Op) -> bool {
    matches!(op, Op::CustomCall(call) if call.target == CustomCall::ALLOCATE)
}

pub(crate) fn prepare(module: &mut Module) -> Result<()> {
    for id in executed(module) {
        let old = std::mem::take(&mut module[id]);
        module[id] = prepared(module, &old)?.0;
    }
    Ok(())
}

/// One computation after the rewrites, and what each of its instructions has become.
pub(crate) fn prepared(module: &mut Module, old: &Computation) -> Result<(Computation, Vec<InstrId>)> {
    let (mut new, mut map) = (Computation::new(old.name()), Vec::<InstrId>::with_capacity(old.len()));
    for (_, instruction) in old.iter() {
        let mut instruction = instruction.remapped(|id| map[id.index()]);
        unshare_fills(&mut new, &mut instruction);
        crate::linalg::spare_bands(&mut instruction);
        map.push(append(module, &mut new, instruction)?);
    }
    new.set_root(map[old.root().index()]);
    Ok((new, map))
}

/// Gives whatever may update a broadcast scalar in place one of its own: filling is cheaper than copying.
fn unshare_fills(new: &mut Computation, instruction: &mut Instruction) {
    let updated = match instruction.op {
        Op::Tuple => instruction.operands.len(),
        Op::Scatter(_) => instruction.operands.len() / 2,
        Op::DynamicUpdateSlice => 1,
        _ => 0,
    };
    for operand in &mut instruction.operands[..updated] {
        let op = &new[*operand].op;
        if is_allocation(op) || matches!(op, Op::Broadcast { dims } if dims.is_empty()) {
            *operand = new.push(new[*operand].clone());
        }
    }
}

fn append(module: &mut Module, new: &mut Computation, instruction: Instruction) -> Result<InstrId> {
    if let Op::GetTupleElement(index) = instruction.op
        && new[instruction.operands[0]].op == Op::Tuple
        && instruction.control.is_empty()
    {
        return Ok(new[instruction.operands[0]].operands[index]);
    }
    let b = Builder::extend(module, new, instruction.info.clone());
    let Some(result) = rewrite(module, new, &b, &instruction).map(Value::id) else {
        drop(b);
        return Ok(new.push(instruction));
    };
    let patch = b.take_patch()?;
    drop(b);
    for computation in patch.computations {
        module.push(computation);
    }
    for mut added in patch.instructions {
        added.control.clone_from(&instruction.control);
        new.push(added);
    }
    Ok(result)
}

fn rewrite<'b>(
    module: &Module,
    computation: &Computation,
    b: &'b Builder<'b>,
    instruction: &Instruction,
) -> Option<Value<'b>> {
    let operands = || Vec::from_iter(instruction.operands.iter().map(|&id| b.existing(id)));
    let result = crate::array(&instruction.shape);
    let rewritten = match &instruction.op {
        Op::Dot(dot) => contraction::dot(computation, dot, [0, 1].map(|i| operands()[i]), result),
        op @ Op::Convolution(conv) => convolution::by_taps(conv, &operands(), result)
            .or_else(|| contraction::in_library_types(op, &operands(), result))
            .or_else(|| convolution::padded_first(conv, &operands(), result)),
        Op::RaggedDot(ragged) => Some(ragged::canonical(computation, ragged, &operands(), result)),
        Op::Scatter(scatter) => scatter::by_rows(scatter, &operands())
            .or_else(|| scatter::in_pieces(module, scatter, &operands()))
            .or_else(|| scatter::after_its_updates(computation, scatter, &operands())),
        Op::Concatenate { dim } => {
            concatenate::as_rows(&operands(), *dim).or_else(|| concatenate::in_groups(&operands(), *dim))
        }
        Op::Fft { kind: FftKind::Fft, lengths } => {
            fft::of_real(computation, b, instruction.operands[0], lengths)
        }
        Op::BitcastConvert => bitcast::between_widths(operands()[0], result),
        Op::Reduce { dims, reducer } => reduction::split(module, &operands(), dims, *reducer)
            .or_else(|| argmax::with_short_indices((module, computation), &operands(), dims, *reducer)),
        Op::ReduceWindow { .. } => scan::rewrite(module, computation, b, instruction),
        op @ Op::TopK { .. } if !SortKey::supports(result.ty()) => {
            let wide = if result.ty().is_float() { ElementType::F32 } else { ElementType::S32 };
            let found = b.op(op.clone(), &[operands()[0].convert(wide)]);
            Some(b.tuple(&[found.element(0).convert(result.ty()), found.element(1)]))
        }
        _ => None,
    };
    rewritten
        .or_else(|| computes_tuple(instruction).then(|| b.tuple(&b.push(instruction.clone()).elements())))
}

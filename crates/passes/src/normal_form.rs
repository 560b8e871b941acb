//! Recognises the normal form and its parts. The crate's documentation describes it.

use phlox_hlo::{BinaryOp, Computation, Direction, InstrId, Instruction, Module, Op};
use phlox_shape::{ElementType, Literal, Result, Shape, ensure};

/// Whether a computation is only element-wise ops on scalars.
pub(crate) fn is_flat(computation: &Computation) -> bool {
    computation.iter().all(|(id, Instruction { op, shape, .. })| match shape {
        Shape::Array(array) if array.rank() == 0 => {
            op.is_elementwise() || matches!(op, Op::Parameter(_) | Op::Constant(_) | Op::BitcastConvert)
        }
        _ => *op == Op::Tuple && id == computation.root(),
    })
}

/// The op of a computation that does nothing but apply it to its two parameters, in order.
fn only_op(computation: &Computation) -> Option<&Op> {
    let root = &computation[computation.root()];
    let parameters = root.operands.iter().map(|&id| &computation[id].op);
    (computation.len() == 3 && parameters.eq(&[Op::Parameter(0), Op::Parameter(1)])).then_some(&root.op)
}

pub(crate) fn plain_binary(computation: &Computation) -> Option<BinaryOp> {
    match only_op(computation)? {
        Op::Binary(op) => Some(*op),
        _ => None,
    }
}

pub(crate) fn plain_ordering(computation: &Computation) -> Option<Direction> {
    match *only_op(computation)? {
        Op::Compare { direction: Direction::Eq | Direction::Ne, .. } => None,
        Op::Compare { direction, total_order: false } => Some(direction),
        _ => None,
    }
}

pub(crate) fn is_empty(shape: &Shape) -> bool {
    matches!(shape, Shape::Array(array) if array.elements() == 0)
}

/// Whether the op may have an operand or result without elements.
pub(crate) fn is_plumbing(op: &Op) -> bool {
    op.has_side_effect()
        || matches!(
            op,
            Op::Parameter(_)
                | Op::Constant(_)
                | Op::Tuple
                | Op::GetTupleElement(_)
                | Op::While { .. }
                | Op::Conditional { .. }
                | Op::OptBarrier
                | Op::CustomCall(_)
        )
}

pub(crate) fn check(module: &Module) -> Result<()> {
    let mut owned = vec![false; module.ids().len()];
    for computation in module.ids().map(|id| &module[id]) {
        for (id, instruction) in computation.iter() {
            check_values(computation, instruction)
                .and_then(|()| check_op(module, computation, instruction))
                .map_err(|error| error.at(computation.describe(id)))?;
            if matches!(instruction.op, Op::While { .. } | Op::Conditional { .. }) {
                for callee in instruction.op.called() {
                    let shared = std::mem::replace(&mut owned[callee.index()], true);
                    ensure!(!shared, "computation {} is shared", module[callee].name());
                }
            }
        }
    }
    Ok(())
}

fn check_values(
    computation: &Computation,
    Instruction { op, operands, shape, .. }: &Instruction,
) -> Result<()> {
    ensure!(*shape == shape.without_layout(), "it has a layout");
    let inputs = || operands.iter().map(|&id| &computation[id]);
    let mut shapes = inputs().map(|input| &input.shape).chain(shape.leaves());
    ensure!(is_plumbing(op) || !shapes.any(is_empty), "it has an array without elements");
    let reads_elements = matches!(op, Op::GetTupleElement(_));
    ensure!(
        inputs().all(|input| !input.shape.is_tuple() || (input.op == Op::Tuple) != reads_elements),
        "it uses a tuple that is not taken apart"
    );
    Ok(())
}

fn check_op(module: &Module, computation: &Computation, instruction: &Instruction) -> Result<()> {
    let Instruction { op, operands, shape, .. } = instruction;
    let array = |id: &InstrId| computation[*id].shape.as_array().ok();
    let ty = operands.first().and_then(array).map(|array| array.ty());
    let wide = ty.is_some_and(|ty| ty == ty.accumulator());
    let callees_are_flat = || op.called().all(|callee| is_flat(&module[callee]));
    let unnested = |shape: &Shape| shape.as_tuple().is_ok_and(|shapes| !shapes.iter().any(Shape::is_tuple));
    let normal = match op {
        _ if op.is_elementwise() => {
            operands.iter().flat_map(array).all(|x| shape.as_array().is_ok_and(|y| x.dims() == y.dims()))
        }
        Op::Constant(literal) => {
            matches!(literal, Literal::Array(array) if array.shape().rank() == 0 || !crate::rules::is_splat(array))
        }
        Op::Iota { .. } => shape.as_array()?.rank() == 1,
        Op::Broadcast { dims } => dims.is_sorted(),
        Op::Reduce { dims, .. } if !dims.is_sorted() => false,
        Op::Reduce { reducer, .. } | Op::ReduceWindow { reducer, .. } => {
            callees_are_flat() && (wide || plain_binary(&module[*reducer]) != Some(BinaryOp::Add))
        }
        Op::Scatter(_) | Op::Sort { .. } => callees_are_flat(),
        Op::SelectAndScatter { select, scatter, .. } => {
            matches!(ty, Some(ElementType::F32 | ElementType::F64))
                && plain_ordering(&module[*select]).is_some()
                && plain_binary(&module[*scatter]) == Some(BinaryOp::Add)
        }
        Op::Cholesky { .. } | Op::TriangularSolve(_) => wide,
        Op::Dot(dot) => dot.precision.algorithm.is_none(),
        Op::RaggedDot(ragged) => ragged.dot.precision.algorithm.is_none(),
        Op::Convolution(convolution) => convolution.precision.algorithm.is_none(),
        Op::While { .. } => unnested(shape),
        Op::Conditional { .. } => {
            unnested(shape) && operands[1..].iter().all(|&id| unnested(&computation[id].shape))
        }
        Op::Collective(op) => crate::expand::is_exchange(module, op, shape),
        Op::CustomCall(call) => !["Sharding", "TopK"].contains(&call.target.as_str()),
        Op::Call { .. }
        | Op::Fusion(_)
        | Op::Map { .. }
        | Op::Scan(_)
        | Op::AsyncStart { .. }
        | Op::AsyncUpdate
        | Op::AsyncDone
        | Op::AllReduceDone
        | Op::AllGatherDone
        | Op::CollectivePermuteDone
        | Op::CopyStart
        | Op::CopyDone
        | Op::SendDone(_)
        | Op::RecvDone(_)
        | Op::Copy
        | Op::Bitcast
        | Op::Domain
        | Op::AddDependency
        | Op::GetDimensionSize { .. }
        | Op::BatchNormInference(_)
        | Op::BatchNormTraining(_)
        | Op::BatchNormGrad(_)
        | Op::Rng(_)
        | Op::RngBitGenerator(_) => false,
        _ => true,
    };
    ensure!(normal, "it is not in the normal form");
    Ok(())
}

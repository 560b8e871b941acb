//! Keeps a loop's complex arrays as two real ones. In memory their parts alternate, so every kernel would otherwise
//! shuffle them apart, and together again.
//!
//! An op on split arrays becomes `complex` of its two parts, and reads its operands through `real` and `imag`. The next
//! sweep cancels those. What a library call reads or gives stays whole.

use crate::normal_form::plain_binary;
use crate::rewrite::{Rewrite, Site};
use phlox_hlo::{
    BinaryOp, Builder, Computation, ComputationId, InstrId, Instruction, Module, Op, UnaryOp, Value,
};
use phlox_shape::Shape;

/// A smaller array is a vector or two either way.
const FEWEST: usize = 16;

/// How an op with a complex result acts on parts.
#[derive(Clone, Copy, PartialEq)]
enum Action {
    /// It moves each alike.
    Moves,
    /// It adds, negates or chooses among each alike.
    Linear,
    /// A reduction or a scatter that adds each alike.
    Sums,
    /// A product of its two operands.
    Bilinear,
    /// It is element-wise, so it can take and give them in registers.
    Joined,
}

fn is_complex(shape: &Shape) -> bool {
    matches!(shape, Shape::Array(array) if array.ty().is_complex())
}

/// `None` if the op has a kernel of its own for whole arrays.
fn action(module: &Module, computation: &Computation, instruction: &Instruction) -> Option<Action> {
    let adds = |callee: ComputationId| plain_binary(&module[callee]) == Some(BinaryOp::Add);
    let operand = |k: usize| computation[instruction.operands[k]].shape.as_array().ok();
    Some(match &instruction.op {
        Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } | Op::Reverse { .. } | Op::Slice(_) => {
            Action::Moves
        }
        Op::Pad(_)
        | Op::Concatenate { .. }
        | Op::DynamicSlice { .. }
        | Op::DynamicUpdateSlice
        | Op::Gather(_) => Action::Moves,
        Op::Select | Op::Unary(UnaryOp::Negate) | Op::Binary(BinaryOp::Add | BinaryOp::Subtract) => {
            Action::Linear
        }
        Op::Reduce { reducer, .. } if adds(*reducer) => Action::Sums,
        Op::Scatter(scatter) if adds(scatter.combiner) => Action::Sums,
        Op::Binary(BinaryOp::Multiply) => Action::Bilinear,
        // A sum of a few arrays with weights, such as the stages of a step of an integrator.
        Op::Dot(dot) => {
            let (a, b, result) = (operand(0)?, operand(1)?, instruction.shape.as_array().ok()?);
            let terms: usize = dot.lhs_contracting.iter().map(|&d| a.dims()[d]).product();
            let is_thin = terms <= FEWEST && a.elements().max(b.elements()) == terms * result.elements();
            (is_thin && a.ty() == result.ty() && b.ty() == result.ty()).then_some(Action::Bilinear)?
        }
        Op::Parameter(_) | Op::GetTupleElement(_) | Op::Tuple | Op::Constant(_) => Action::Joined,
        op if op.is_elementwise() => Action::Joined,
        _ => return None,
    })
}

/// For each instruction, whether a library call gives it or reads it, perhaps through views.
fn whole(module: &Module, computation: &Computation) -> Vec<bool> {
    let mut whole = vec![false; computation.len()];
    for (id, instruction) in computation.iter().rev() {
        let needs_whole = match action(module, computation, instruction) {
            Some(action) => action == Action::Moves && whole[id.index()],
            // An inner loop that has been split is a call by now.
            None if matches!(instruction.op, Op::Call { .. } | Op::Conditional { .. }) => false,
            None => {
                whole[id.index()] = true;
                true
            }
        };
        instruction.operands.iter().for_each(|operand| whole[operand.index()] |= needs_whole);
    }
    whole
}

fn parts(z: Value<'_>) -> [Value<'_>; 2] {
    [UnaryOp::Real, UnaryOp::Imag].map(|part| if is_complex(&z.shape()) { z.unary(part) } else { z })
}

/// A tuple with the real part in place of each `split` element, and the imaginary parts at the end.
fn apart<'b>(state: Value<'b>, split: &[usize]) -> Value<'b> {
    let mut elements = state.elements();
    for &k in split {
        let [re, im] = parts(elements[k]);
        elements[k] = re;
        elements.push(im);
    }
    state.builder().tuple(&elements)
}

fn together<'b>(state: Value<'b>, split: &[usize]) -> Value<'b> {
    let mut elements = state.elements();
    let imaginary = elements.split_off(elements.len() - split.len());
    split.iter().zip(imaginary).for_each(|(&k, im)| elements[k] = elements[k].binary(BinaryOp::Complex, im));
    state.builder().tuple(&elements)
}

/// The instruction, in terms of the parts of its operands.
fn on_parts<'b>(
    b: &'b Builder<'b>,
    instruction: &Instruction,
    action: Action,
    operands: &[Value<'b>],
) -> Value<'b> {
    let shape = instruction.shape.map_arrays(&mut |array| array.with_type(array.ty().real()));
    let (mut op, x) = (instruction.op.clone(), Vec::from_iter(operands.iter().map(|&z| parts(z))));
    if action == Action::Sums {
        let number = Shape::scalar(x[0][0].ty());
        let add = b.computation("add", |b| b.parameter(number.clone()) + b.parameter(number.clone()));
        op.called_mut().for_each(|callee| *callee = add);
    }
    let apply = |operands: &[Value<'b>]| b.op_with_shape(op.clone(), operands, shape.clone());
    let [re, im] = match (action, &x[..]) {
        (Action::Bilinear, &[[p, q], [r, s]]) => {
            [apply(&[p, r]) - apply(&[q, s]), apply(&[p, s]) + apply(&[q, r])]
        }
        _ => [0, 1].map(|part| apply(&Vec::from_iter(x.iter().map(|x| x[part])))),
    };
    re.binary(BinaryOp::Complex, im)
}

/// A copy of a loop's computation in which all that follows from the `split` elements of the state is split too.
fn spread<'b>(
    b: &'b Builder<'b>,
    module: &Module,
    computation: &Computation,
    state: Value<'b>,
    split: &[usize],
) -> Value<'b> {
    let (whole, mut values, mut is_split) =
        (whole(module, computation), Vec::<Value>::new(), Vec::<bool>::new());
    for (id, instruction) in computation.iter() {
        b.set_info(instruction.info.clone());
        let operands = Vec::from_iter(instruction.operands.iter().map(|operand| values[operand.index()]));
        let follows = match instruction.op {
            Op::GetTupleElement(k) => match computation[instruction.operands[0]].op {
                Op::Parameter(_) => split.contains(&k),
                ref op => matches!(op, Op::Call { .. } | Op::Conditional { .. }),
            },
            Op::Binary(BinaryOp::Complex) | Op::Convert => true,
            // Its copies fuse into whatever reads them.
            Op::Broadcast { .. } => true,
            _ => instruction.operands.iter().any(|operand| is_split[operand.index()]),
        };
        let action = action(module, computation, instruction);
        let action = action.filter(|_| follows && is_complex(&instruction.shape) && !whole[id.index()]);
        is_split.push(action.is_some());
        values.push(match (&instruction.op, action) {
            (Op::Parameter(_), _) => state,
            (Op::Conditional { branches }, _) => {
                let is_apart = |side: usize, k: usize| {
                    let argument = &computation[instruction.operands[side + 1]];
                    argument.op == Op::Tuple && is_split[argument.operands[k].index()]
                };
                through_branches(module, branches, &operands, &is_apart)
            }
            (op, None | Some(Action::Joined)) => {
                b.op_with_shape(op.clone(), &operands, instruction.shape.clone())
            }
            (_, Some(action)) => on_parts(b, instruction, action, &operands),
        });
    }
    values[computation.root().index()]
}

/// A conditional whose branches take the elements that are apart already as their parts, and give theirs so too.
fn through_branches<'b>(
    module: &Module,
    branches: &[ComputationId],
    operands: &[Value<'b>],
    is_apart: &dyn Fn(usize, usize) -> bool,
) -> Value<'b> {
    let (b, gives) =
        (operands[0].builder(), |&branch: &ComputationId| choose(module, &module[branch], false));
    let mut results = Vec::from_iter(branches.iter().filter_map(gives).flatten());
    results.sort_unstable();
    results.dedup();
    let (mut arguments, mut copies) = (vec![operands[0]], Vec::new());
    for (side, (&branch, &whole)) in branches.iter().zip(&operands[1..]).enumerate() {
        let split = Vec::from_iter((0..whole.shape().leaf_count()).filter(|&k| is_apart(side, k)));
        let argument = apart(whole, &split);
        arguments.push(argument);
        copies.push(b.computation(module[branch].name(), |b| {
            let state = together(b.parameter(argument.shape()), &split);
            apart(spread(b, module, &module[branch], state, &split), &results)
        }));
    }
    together(b.op(Op::Conditional { branches: copies }, &arguments), &results)
}

/// The elements of a result that are worth splitting. One that `is_carried` is also the next trip's parameter.
fn choose(module: &Module, body: &Computation, is_carried: bool) -> Option<Vec<usize>> {
    let (whole, root) = (whole(module, body), &body[body.root()]);
    let is_large = |id: InstrId| {
        is_complex(&body[id].shape) && body[id].shape.as_array().is_ok_and(|x| x.elements() >= FEWEST)
    };
    (root.op == Op::Tuple && root.operands.iter().any(|&next| is_large(next))).then_some(())?;
    let mut wanted = Vec::from_iter(root.operands.iter().map(|&next| is_large(next) && !whole[next.index()]));
    for (id, instruction) in body.iter().filter(|_| is_carried) {
        if let Op::GetTupleElement(k) = instruction.op
            && matches!(body[instruction.operands[0]].op, Op::Parameter(_))
        {
            wanted[k] &= !whole[id.index()];
        }
    }
    Some(Vec::from_iter((0..wanted.len()).filter(|&k| wanted[k]))).filter(|split| !split.is_empty())
}

pub(crate) fn split_loop(site: &Site) -> Rewrite {
    let &Op::While { condition, body } = &site.instruction.op else { return None };
    let (module, split) = (site.module, choose(site.module, &site.module[body], true)?);
    site.replace(|b, x| {
        let initial = apart(x[0], &split);
        let copy = |id: ComputationId| {
            b.computation(module[id].name(), |b| {
                let result =
                    spread(b, module, &module[id], together(b.parameter(initial.shape()), &split), &split);
                if id == body { apart(result, &split) } else { result }
            })
        };
        together(b.op(Op::While { condition: copy(condition), body: copy(body) }, &[initial]), &split)
    })
}

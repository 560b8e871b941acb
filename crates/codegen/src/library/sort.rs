//! Sorts. Recognises comparators that order by keys, so that a sort need not call them.

use super::Library;
use crate::array;
use phlox_hlo::{BinaryOp, Computation, ComputationId, Direction, InstrId, Instruction, Module, Op};
use phlox_kernels::{Call, FloatOrder, Sort, SortKey};
use phlox_shape::ElementType;

pub(super) fn call(
    module: &Module,
    computation: &Computation,
    sort: &Instruction,
    dim: usize,
    callee: ComputationId,
) -> Library {
    let (keys, (before, after)) = (keys(&module[callee]), array(&sort.shape).dims().split_at(dim));
    let comparator = keys.is_none().then_some(callee);
    let mut spec = Sort {
        operands: sort.operands.iter().map(|&operand| array(&computation[operand].shape).ty()).collect(),
        outer: before.iter().product(),
        len: after[0],
        inner: after[1..].iter().product(),
        keys: keys.unwrap_or_default(),
        ..Sort::default()
    };
    let (mut inputs, mut absorbed) = (sort.operands.to_vec(), Vec::new());
    // The positions that an argsort carries along are what the library sorts anyway.
    for i in
        (0..inputs.len()).filter(|&i| comparator.is_none() && spec.keys.iter().all(|key| key.operand != i))
    {
        let made = &computation[inputs[i]];
        let iota = if made.op == (Op::Broadcast { dims: vec![dim] }) { made.operands[0] } else { inputs[i] };
        let counts = computation[iota].op == Op::Iota { dim: if iota == inputs[i] { dim } else { 0 } };
        if counts && matches!(spec.operands[i], ElementType::S32 | ElementType::S64) {
            absorbed.extend([iota, inputs[i]]);
            inputs[i] = inputs[spec.keys[0].operand];
            spec.counting.push(i);
        }
    }
    Library { call: Call::Sort(spec), inputs, starts: Vec::new(), absorbed, comparator }
}

fn mirrored(direction: Direction) -> Direction {
    match direction {
        Direction::Lt => Direction::Gt,
        Direction::Gt => Direction::Lt,
        Direction::Le => Direction::Ge,
        Direction::Ge => Direction::Le,
        same => same,
    }
}

/// What a computation asks of its first parameter and its second, if it only compares them.
pub(super) fn plain_comparison(computation: &Computation) -> Option<Direction> {
    comparison(computation, computation.root()).map(|(direction, ..)| direction)
}

/// The keys of a lexicographic comparator: `less(key) | (equal(key) & rest)`.
fn keys(comparator: &Computation) -> Option<Vec<SortKey>> {
    let (mut keys, mut id) = (Vec::new(), comparator.root());
    let either_way = |id: InstrId, op| match comparator[id].operands[..] {
        [a, b] if comparator[id].op == Op::Binary(op) => vec![(a, b), (b, a)],
        _ => Vec::new(),
    };
    let strict = |id| {
        let (direction, operand, order) = comparison(comparator, id)?;
        matches!(direction, Direction::Lt | Direction::Gt).then_some(SortKey {
            operand,
            descending: direction == Direction::Gt,
            order,
        })
    };
    loop {
        if let Some(last) = strict(id) {
            keys.push(last);
            return Some(keys);
        }
        let (key, rest) = either_way(id, BinaryOp::Or).into_iter().find_map(|(less, tie)| {
            let key = strict(less)?;
            let is_tie = |&(equal, _): &_| {
                comparison(comparator, equal) == Some((Direction::Eq, key.operand, key.order))
            };
            Some((key, either_way(tie, BinaryOp::And).into_iter().find(is_tie)?.1))
        })?;
        keys.push(key);
        id = rest;
    }
}

/// How `id` compares one operand's two elements, that operand, and the order that it uses.
fn comparison(comparator: &Computation, id: InstrId) -> Option<(Direction, usize, FloatOrder)> {
    let (&Op::Compare { direction, total_order }, &[a, b]) =
        (&comparator[id].op, &comparator[id].operands[..])
    else {
        return None;
    };
    let ((first, canonical), (second, also_canonical)) =
        (parameter(comparator, a)?, parameter(comparator, b)?);
    let supported = SortKey::supports(array(&comparator[a].shape).ty());
    // An ordinary comparison is no order at all if there are NaNs, and agrees with JAX's if there are none.
    let order = if total_order && !canonical { FloatOrder::Total } else { FloatOrder::Jax };
    let direction = if first < second { direction } else { mirrored(direction) };
    (supported && first ^ second == 1 && canonical == also_canonical).then_some((direction, first / 2, order))
}

/// The number of the parameter that `id` is, and whether its zeros and NaNs were each made one value.
fn parameter(comparator: &Computation, id: InstrId) -> Option<(usize, bool)> {
    let number =
        |id: InstrId| if let Op::Parameter(number) = comparator[id].op { Some(number) } else { None };
    if let Some(number) = number(id) {
        return Some((number, false));
    }
    let constant = |id: InstrId| match &comparator[id].op {
        Op::Constant(literal) => Some(literal.as_array().ok()?.get(0).to_f64()),
        _ => None,
    };
    // (what is tested, what it is tested against, the replacement, the value otherwise)
    let replaces = |id: InstrId, direction| match comparator[id].operands[..] {
        [test, with, otherwise]
            if comparator[id].op == Op::Select
                && comparator[test].op == Op::Compare { direction, total_order: false } =>
        {
            Some((comparator[test].operands[0], comparator[test].operands[1], constant(with)?, otherwise))
        }
        _ => None,
    };
    let (x, itself, nan, rest) = replaces(id, Direction::Ne)?;
    let (tested, against, zero, otherwise) = replaces(rest, Direction::Eq)?;
    let canonical = [itself, tested, otherwise] == [x; 3]
        && nan.is_nan()
        && nan.is_sign_positive()
        && zero == 0.0
        && constant(against)? == 0.0;
    number(x).filter(|_| canonical).map(|number| (number, true))
}

//! Cumulative `reduce-window`s, whose windows each run to one end of an axis. Taken as written they cost the
//! square of its length.

use crate::{array, emit::monoid};
use phlox_hlo::{
    BinaryOp, Builder, Computation, InstrId, Instruction, Module, Op, PadDim, UnaryOp, Value, WindowDim,
};
use phlox_kernels::{Scan, ScanOp};
use phlox_shape::{Array, ElementType, Scalar};

/// Shorter axes are quick enough as they are.
const SHORTEST: usize = 9;
/// How many partial results one round of a general scan combines.
const RADIX: usize = 4;

/// A window of `size` taps that ends at each element, or starts there.
fn reaching(size: usize, dilation: usize, reverse: bool) -> WindowDim {
    let reach = ((size - 1) * dilation) as i64;
    let (low, high) = if reverse { (0, reach) } else { (reach, 0) };
    WindowDim { size, low, high, window_dilation: dilation, ..WindowDim::default() }
}

/// The axis along which every window reaches one end, and whether that is the far end.
fn open_ended(instruction: &Instruction) -> Option<(usize, bool)> {
    let Op::ReduceWindow { window, .. } = &instruction.op else { return None };
    let axis = window.iter().position(|w| *w != WindowDim::default())?;
    let (count, WindowDim { size, low, high, .. }) = (array(&instruction.shape).dims()[axis], window[axis]);
    let alone = window[axis + 1..].iter().all(|w| *w == WindowDim::default());
    let dense = window[axis] == WindowDim { size, low, high, ..WindowDim::default() };
    (alone && dense && count.min(size) >= SHORTEST && low.max(high) >= count as i64 - 1)
        .then_some((axis, high > low))
}

/// The same, if each window's other end is its own element.
fn axis(computation: &Computation, instruction: &Instruction) -> Option<(usize, bool)> {
    let ((axis, reverse), Op::ReduceWindow { window, .. }) = (open_ended(instruction)?, &instruction.op)
    else {
        return None;
    };
    let len = array(&computation[instruction.operands[0]].shape).dims()[axis];
    (window[axis] == reaching(len.max(1), 1, reverse)).then_some((axis, reverse))
}

fn scan_op(op: BinaryOp) -> Option<ScanOp> {
    match op {
        BinaryOp::Add => Some(ScanOp::Add),
        BinaryOp::Multiply => Some(ScanOp::Mul),
        BinaryOp::Maximum => Some(ScanOp::Max),
        BinaryOp::Minimum => Some(ScanOp::Min),
        _ => None,
    }
}

fn is_constant(computation: &Computation, id: InstrId, bits: u128) -> bool {
    let Op::Constant(literal) = &computation[id].op else { return false };
    literal.as_array().is_ok_and(|value| value.get(0) == Scalar::from_bits(value.shape().ty(), bits))
}

/// The library's scan that a `reduce-window` is, apart from its type.
pub(crate) fn cumulative(
    module: &Module,
    computation: &Computation,
    instruction: &Instruction,
) -> Option<Scan> {
    let ((axis, reverse), shape) = (axis(computation, instruction)?, array(&instruction.shape));
    let [(op, identity)] = monoid(&module[instruction.op.called().next()?])?[..] else { return None };
    let op = scan_op(op)?;
    let (outer, inner) = (shape.dims()[..axis].iter().product(), shape.dims()[axis + 1..].iter().product());
    let scan = Scan { ty: shape.ty(), op, outer, len: shape.dims()[axis], inner, reverse };
    is_constant(computation, instruction.operands[1], identity).then_some(scan)
}

pub(super) fn rewrite<'b>(
    module: &Module,
    computation: &Computation,
    b: &'b Builder<'b>,
    instruction: &Instruction,
) -> Option<Value<'b>> {
    let Op::ReduceWindow { window, reducer } = &instruction.op else { return None };
    let mut operands: Vec<_> = instruction.operands.iter().map(|&id| b.existing(id)).collect();
    if let Some([(op, identity)]) = monoid(&module[*reducer]).as_deref()
        && scan_op(*op).is_some()
    {
        let (x, initial) = (operands[0], operands[1]);
        if x.ty().bits() >= 32
            && !x.ty().is_complex()
            && cumulative(module, computation, instruction).is_some()
        {
            return None;
        }
        let scanned = in_library(*op, x, window, open_ended(instruction)?);
        return Some(if is_constant(computation, initial.id(), *identity) {
            scanned
        } else {
            initial.binary(*op, scanned)
        });
    }
    let (axis, reverse) = axis(computation, instruction)?;
    // Each round takes in the initial value again. HLO requires that to be harmless, but it can be seen not
    // to be if it is not a known op's identity.
    let (count, len) = (operands.len() / 2, window[axis].size);
    let identities = monoid(&module[*reducer]).unwrap_or_default();
    if len <= RADIX.pow(3)
        || identities
            .iter()
            .zip(&instruction.operands[count..])
            .any(|(op, &id)| !is_constant(computation, id, op.1))
    {
        return None;
    }
    for dilation in std::iter::successors(Some(1), |dilation| Some(dilation * RADIX))
        .take_while(|&dilation| dilation < len)
    {
        let mut window = window.clone();
        window[axis] = reaching(RADIX.min(len.div_ceil(dilation)), dilation, reverse);
        let round = b.op(Op::ReduceWindow { window, reducer: *reducer }, &operands).elements();
        operands.splice(..count, round);
    }
    Some(if instruction.shape.is_tuple() { b.tuple(&operands[..count]) } else { operands[0] })
}

/// Open-ended windows from the identity, as part of a scan in a type that the library has.
fn in_library<'b>(
    op: BinaryOp,
    x: Value<'b>,
    window: &[WindowDim],
    (axis, reverse): (usize, bool),
) -> Value<'b> {
    let (b, ty, WindowDim { size, low, high, .. }) = (x.builder(), x.ty(), window[axis]);
    let identity = Scalar::Float(match op {
        BinaryOp::Multiply => 1.0,
        BinaryOp::Maximum => f64::NEG_INFINITY,
        BinaryOp::Minimum => f64::INFINITY,
        _ => 0.0,
    });
    let len = x.dims()[axis] as i64;
    let count = (low + len + high) as usize - (size - 1);
    // The padding that no window's moving end passes over is left out.
    let (near, far) = if reverse { (high, low) } else { (low, high) };
    let near = (near - (size as i64 - 1)).max(0);
    let mut padding = vec![PadDim::default(); x.rank()];
    (padding[axis].low, padding[axis].high) = if reverse { (far, near) } else { (near, far) };
    let (len, mut window) = ((near + len + far) as usize, window.to_vec());
    window[axis] = reaching(len, 1, reverse);
    let run = |x: Value<'b>| {
        let identity = b.constant(Array::from_scalar(x.ty(), identity));
        let x = if (near, far) == (0, 0) { x } else { x.pad(identity, &padding) };
        let all = b
            .op(Op::ReduceWindow { window: window.clone(), reducer: b.combiner(op, x.ty()) }, &[x, identity]);
        if count == len {
            all
        } else {
            all.slice_dim(axis, if reverse { 0..count } else { len - count..len })
        }
    };
    match ty {
        _ if ty.is_complex() => {
            run(x.unary(UnaryOp::Real)).binary(BinaryOp::Complex, run(x.unary(UnaryOp::Imag)))
        }
        _ if ty.bits() >= 32 => run(x),
        _ => run(x.convert(if ty.is_float() { ElementType::F32 } else { ElementType::S32 })).convert(ty),
    }
}

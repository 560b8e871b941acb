//! Identities of element-wise ops that hold for every value, NaN and signed zero included.

use crate::{graph::Graph, range::Range};
use phlox_hlo::{BinaryOp, Direction, InstrId, Instruction, Op, UnaryOp};
use phlox_shape::{ElementType, Scalar};
use smallvec::SmallVec;

pub(super) fn binary_parts(it: &Instruction) -> Option<(BinaryOp, InstrId, InstrId)> {
    match (&it.op, &it.operands[..]) {
        (&Op::Binary(op), &[a, b]) => Some((op, a, b)),
        _ => None,
    }
}

pub(super) fn broadcast_scalars(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let dims = g.dims(it.operands[1]);
    it.operands.iter().find(|&&x| g.dims(x) != dims)?;
    let full = |&x: &InstrId| if g.dims(x) == dims { x } else { g.splat(x, &dims) };
    let operands: SmallVec<[_; 3]> = it.operands.iter().map(full).collect();
    Some(g.with_operands(it, &operands))
}

/// Puts a constant on the right of a commutative op, and otherwise the earlier operand on the left.
pub(super) fn order_operands(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    use BinaryOp::*;
    let (op, a, b) = binary_parts(it)?;
    let commutes = matches!(op, Add | Multiply | And | Or | Xor)
        || matches!(op, Maximum | Minimum) && !g.ty(a).is_complex();
    let key = |x| (g.as_number(x).is_some(), x);
    (commutes && key(a) > key(b)).then(|| g.with_operands(it, &[b, a]))
}

pub(super) fn unary(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    use UnaryOp::*;
    let (&Op::Unary(op), x) = (&it.op, it.operands[0]) else { return None };
    let ty = g.ty(x);
    match (op, &g[x].op) {
        (Not, Op::Unary(Not)) => Some(g.operand(x, 0)),
        // Negation gives NaN in a float type that has no sign.
        (Negate, Op::Unary(Negate)) if ty.float_format().is_none_or(|format| format.signed) => {
            Some(g.operand(x, 0))
        }
        (Abs, Op::Unary(Abs)) => Some(x),
        (Abs, _) if g.range(x)?.low >= 0 => Some(x),
        (Real, Op::Binary(BinaryOp::Complex)) => Some(g.operand(x, 0)),
        (Imag, Op::Binary(BinaryOp::Complex)) => Some(g.operand(x, 1)),
        (Real, _) if ty.is_float() => Some(x),
        (Imag, _) if ty.is_float() => Some(g.int_like(x, 0)),
        _ => None,
    }
}

/// The value of an integer type with every bit set.
fn all_ones(ty: ElementType) -> Option<i128> {
    if ty.is_signed() { Some(-1) } else { Range::of_type(ty).map(|range| range.high) }
}

/// An op that gives its left operand.
pub(super) fn identity(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    use BinaryOp::*;
    let (op, a, b) = binary_parts(it)?;
    if a == b && matches!(op, And | Or | Maximum | Minimum) {
        return Some(a);
    }
    let neutral = match (g.as_number(b)?, op) {
        (Scalar::Complex(_), _) => false,
        (Scalar::Float(x), Add) => x == 0.0 && x.is_sign_negative(),
        (Scalar::Float(x), Subtract) => x == 0.0 && x.is_sign_positive(),
        (Scalar::Float(x), Maximum) => x == f64::NEG_INFINITY,
        (Scalar::Float(x), Minimum) => x == f64::INFINITY,
        (x, Multiply | Divide) => x.to_f64() == 1.0,
        (x, Add | Subtract | Or | Xor | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical) => {
            x.to_f64() == 0.0
        }
        (_, And) => g.as_integer(b) == all_ones(g.ty(b)),
        (Scalar::Int(x), Remainder) => g.range(a)?.within(Range::new(0, x - 1)),
        _ => false,
    };
    neutral.then_some(a)
}

/// An op on integers whose result one operand settles.
pub(super) fn dominant(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    use BinaryOp::*;
    let (op, a, b) = binary_parts(it)?;
    let (x, y) = (g.range(a)?, g.range(b)?);
    match op {
        Maximum | Minimum if x.high <= y.low => Some(if op == Maximum { b } else { a }),
        Maximum | Minimum if y.high <= x.low => Some(if op == Maximum { a } else { b }),
        Or if y.only() == all_ones(g.ty(b)) => Some(b),
        Subtract | Xor if a == b => Some(g.int_like(a, 0)),
        _ => None,
    }
}

/// `(x + 1) + 2` and `x - 3` on integers become one addition.
pub(super) fn merge_offsets(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (op, a, b) = binary_parts(it)?;
    let Scalar::Int(offset) = g.as_number(b)? else { return None };
    let (x, offset) = match (op, binary_parts(&g[a])) {
        (BinaryOp::Subtract, _) if g.ty(a).is_signed() => (a, -offset),
        (BinaryOp::Add, Some((BinaryOp::Add, x, inner))) => (x, offset + g.as_integer(inner)?),
        _ => return None,
    };
    let offset = g.int_like(x, offset);
    Some(g.binary(BinaryOp::Add, x, offset))
}

/// Division by a power of two, if both it and its reciprocal are normal numbers of the type.
pub(super) fn exact_reciprocal(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (_, a, b) = binary_parts(it)?;
    let (Scalar::Float(divisor), format) = (g.as_number(b)?, g.ty(a).float_format()?) else { return None };
    let normal = |x: f64| {
        let bits = format.encode(x);
        x.is_normal()
            && format.decode(bits) == x
            && (bits & format.magnitude_mask()) >> format.mantissa_bits > 0
    };
    (divisor.to_bits() << 12 == 0 && normal(divisor) && normal(1.0 / divisor)).then_some(())?;
    let reciprocal = g.float_like(a, 1.0 / divisor);
    Some(g.binary(BinaryOp::Multiply, a, reciprocal))
}

pub(super) fn compare_with_itself(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (&Op::Compare { direction, .. }, &[a, b]) = (&it.op, &it.operands[..]) else { return None };
    let holds = Scalar::Pred(matches!(direction, Direction::Eq | Direction::Le | Direction::Ge));
    (a == b && g.range(a).is_some()).then(|| g.filled(ElementType::Pred, &g.dims(a), holds))
}

pub(super) fn select(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let [predicate, a, b] = it.operands[..] else { return None };
    if let Some(known) = g.as_integer(predicate).or((a == b).then_some(1)) {
        return Some(if known == 1 { a } else { b });
    }
    if let Some(opposite) = g.under(&Op::Unary(UnaryOp::Not), predicate) {
        return Some(g.select(opposite, b, a));
    }
    let settled = |x, k| if g.under(&Op::Select, x) == Some(predicate) { g.operand(x, k) } else { x };
    let inner = (settled(a, 1), settled(b, 2));
    if inner != (a, b) {
        return Some(g.select(predicate, inner.0, inner.1));
    }
    (g.as_number(a)? == Scalar::Pred(true) && g.as_number(b)? == Scalar::Pred(false)).then_some(predicate)
}

pub(super) fn needless_clamp(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let [low, x, high] = it.operands[..] else { return None };
    g.range(x)?.within(Range::new(g.range(low)?.high, g.range(high)?.low)).then_some(x)
}

/// Skips an earlier conversion that kept every value.
pub(super) fn convert(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (x, to) = (it.operands[0], it.shape.as_array().ok()?.ty());
    if g.ty(x) == to {
        return Some(x);
    }
    let source = g.under(&Op::Convert, x)?;
    let lossless = match (g.ty(source), g.ty(x)) {
        (from, via @ (ElementType::F32 | ElementType::F64)) => from.is_float() && from.bits() < via.bits(),
        (_, via) => g.range(source)?.within(Range::of_type(via)?),
    };
    lossless.then(|| g.convert(source, to))
}

pub(super) fn bitcast_convert(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let x = it.operands[0];
    [Some(x), g.under(&Op::BitcastConvert, x)].into_iter().flatten().find(|&x| g[x].shape == it.shape)
}

pub(super) fn convert_iota(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let x = it.operands[0];
    let exact = matches!(g[x].op, Op::Iota { .. }) && g.range(x)? == Range::new(0, g.elements(x) as i128 - 1);
    exact.then(|| g.emit(g[x].op.clone(), &[], it.shape.clone()))
}

/// `x > c` is `max(x, c) > c`. A rectifier's gradient then needs only its result kept, and not `x` as well.
pub(super) fn compare_rectified(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::Compare { direction: Direction::Gt, total_order: false }, &[x, limit]) =
        (&it.op, &it.operands[..])
    else {
        return None;
    };
    g.as_number(limit).filter(|_| g.elements(x) > 1)?;
    let rectified = g.existing(Op::Binary(BinaryOp::Maximum), &[x, limit], g[x].shape.clone())?;
    Some(g.with_operands(it, &[rectified, limit]))
}

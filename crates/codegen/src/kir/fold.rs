//! Simplifies integer and boolean instructions as they are built, which is mostly index arithmetic.

use super::{Binary, Cast, Compare, Function, Inst, Type, Value};

pub(super) enum Folded {
    Same(Value),
    Const(u64),
    Lanes(Box<[u64]>),
}

pub(super) fn simplify(function: &Function, inst: &Inst, ty: Type) -> Option<Folded> {
    identity(function, inst, ty).or_else(|| {
        let operands = inst.operands();
        operands.iter().all(|&x| matches!(function.inst(x), Inst::Const(_) | Inst::Lanes(_))).then_some(())?;
        let lane = |lane| evaluate(function, inst, ty, lane).map(|bits| bits & ty.kind.mask());
        let first = lane(0)?;
        if (1..ty.lanes).all(|other| lane(other) == Some(first)) {
            return Some(Folded::Const(first));
        }
        (0..ty.lanes).map(lane).collect::<Option<_>>().map(Folded::Lanes)
    })
}

fn identity(function: &Function, inst: &Inst, ty: Type) -> Option<Folded> {
    let constant = |value| match function.inst(value) {
        &Inst::Const(bits) => Some(bits),
        _ => None,
    };
    Some(Folded::Same(match *inst {
        Inst::Select(_, a, b) if a == b => a,
        Inst::Select(condition, a, b) => [b, a][constant(condition)? as usize],
        Inst::Cast(_, a) if function.ty(a) == ty => a,
        Inst::Cast(Cast::Bits, a) => match *function.inst(a) {
            Inst::Cast(Cast::Bits, source) if function.ty(source) == ty => source,
            _ => return None,
        },
        Inst::Extract(a, _) => return constant(a).map(Folded::Const),
        Inst::Binary(op, a, b) if !ty.kind.is_float() => {
            use Binary::*;
            match (op, constant(a), constant(b)) {
                (Add | Sub | Or | Xor | Shl | LogicalShr | ArithmeticShr, _, Some(0)) => a,
                (Mul | UnsignedDiv, _, Some(1)) => a,
                (Add | Or | Xor, Some(0), _) => b,
                (And | Mul, Some(0), _) | (And | Mul, _, Some(0)) => return Some(Folded::Const(0)),
                (And, Some(x), _) if x == ty.kind.mask() => b,
                (And, _, Some(y)) if y == ty.kind.mask() => a,
                _ => return None,
            }
        }
        _ => return None,
    }))
}

/// One lane of an instruction whose operands are constants.
fn evaluate(function: &Function, inst: &Inst, ty: Type, lane: usize) -> Option<u64> {
    let at = |value, lane: usize| match function.inst(value) {
        &Inst::Const(bits) => Some(bits),
        Inst::Lanes(lanes) => lanes.get(lane).copied(),
        _ => None,
    };
    let integer = |value| {
        let (kind, bits) = (function.ty(value).kind, at(value, lane)?);
        (!kind.is_float()).then_some((bits, (bits << (64 - kind.bits())) as i64 >> (64 - kind.bits())))
    };
    match *inst {
        Inst::Lanes(ref lanes) => Some(lanes[lane]),
        Inst::Splat(a) => at(a, lane),
        Inst::Cast(Cast::Bits, a) if function.ty(a).lanes == ty.lanes => at(a, lane),
        Inst::Extract(a, from) => at(a, at(from, 0)? as usize),
        Inst::Shuffle(a, b, ref lanes) => {
            let (from, count) = (lanes[lane] as usize, function.ty(a).lanes);
            at(if from < count { a } else { b }, from % count)
        }
        Inst::Select(condition, a, b) => at(if at(condition, lane)? == 0 { b } else { a }, lane),
        Inst::Cast(Cast::Signed, a) if !ty.kind.is_float() => Some(integer(a)?.1 as u64),
        Inst::Cast(Cast::Unsigned, a) if !ty.kind.is_float() => Some(integer(a)?.0),
        Inst::Compare(compare, a, b) => {
            let ((x, signed_x), (y, signed_y)) = (integer(a)?, integer(b)?);
            Some(u64::from(match compare {
                Compare::Eq => x == y,
                Compare::Ne => x != y,
                Compare::Lt => signed_x < signed_y,
                Compare::Le => signed_x <= signed_y,
                Compare::UnsignedLt => x < y,
                Compare::UnsignedLe => x <= y,
            }))
        }
        Inst::Binary(op, a, b) => {
            let ((x, signed_x), (y, signed_y)) = (integer(a)?, integer(b)?);
            match op {
                Binary::Add => Some(x.wrapping_add(y)),
                Binary::Sub => Some(x.wrapping_sub(y)),
                Binary::Mul => Some(x.wrapping_mul(y)),
                Binary::And => Some(x & y),
                Binary::Or => Some(x | y),
                Binary::Xor => Some(x ^ y),
                Binary::UnsignedDiv => x.checked_div(y),
                Binary::UnsignedRem => x.checked_rem(y),
                Binary::UnsignedMin => Some(x.min(y)),
                Binary::Min => Some(signed_x.min(signed_y) as u64),
                Binary::Max => Some(signed_x.max(signed_y) as u64),
                _ => None,
            }
        }
        _ => None,
    }
}

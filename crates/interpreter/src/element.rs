//! The element-wise ops, on one element.

use crate::{arrays::Bits, complex, real};
use phlox_hlo::{BinaryOp, Direction, Op, UnaryOp};
use phlox_shape::{Complex, ElementType, Error, Result, Scalar, Specials};
use std::cmp::Ordering;

/// Reads and writes numbers as arithmetic sees them.
#[derive(Clone, Copy)]
pub(crate) struct Mode {
    pub keep_denormals: bool,
}

/// Narrow floats are computed in `f32`, so only `f32`'s denormals are denormal for them.
fn least_normal(ty: ElementType) -> f64 {
    if ty.real() == ElementType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}

impl Mode {
    fn flush(self, ty: ElementType, x: f64) -> f64 {
        if !self.keep_denormals && x.abs() < least_normal(ty) { 0f64.copysign(x) } else { x }
    }

    /// Flushes the result `x` of a rounded operation. A few results that round up to a normal number go too. On AArch64
    /// they are all those that are `short` of it, and on x86-64 those that would be at full precision, which the
    /// operation with a `doubled` result shows.
    fn underflow(self, ty: ElementType, x: f64, doubled: f64, short: impl FnOnce() -> bool) -> f64 {
        let is_tiny = x.abs() == least_normal(ty)
            && if cfg!(target_arch = "aarch64") { short() } else { doubled.abs() < 2.0 * x.abs() };
        if is_tiny && !self.keep_denormals { 0f64.copysign(x) } else { self.flush(ty, x) }
    }

    fn round(self, ty: ElementType, x: f64) -> f64 {
        match ty.real() {
            ElementType::F64 => self.flush(ty, x),
            _ => self
                .underflow(ty, (x as f32).into(), ((2.0 * x) as f32).into(), || x.abs() < least_normal(ty)),
        }
    }

    /// `a * b + c`, rounded once to `ty`, or to `f32` if that is wider.
    fn multiply_add(self, ty: ElementType, a: f64, b: f64, c: f64) -> Scalar {
        let [x, doubled] = [1.0, 2.0].map(|by| match ty {
            ElementType::F64 => libm::fma(by * a, b, by * c),
            _ => libm::fmaf((by * a) as f32, b as f32, (by * c) as f32).into(),
        });
        // A difference that underflows keeps its sign.
        let short = || libm::fma(x.signum() * a, b, x.signum() * c - x.abs()).is_sign_negative();
        Scalar::Float(self.underflow(ty, x, doubled, short))
    }

    pub fn read(self, ty: ElementType, bits: Bits) -> Scalar {
        match Scalar::from_bits(ty, bits) {
            Scalar::Float(x) => Scalar::Float(self.flush(ty, x)),
            Scalar::Complex(z) => Scalar::Complex(Complex::new(self.flush(ty, z.re), self.flush(ty, z.im))),
            exact => exact,
        }
    }

    pub fn write(self, ty: ElementType, value: Scalar) -> Bits {
        let rounded = match value {
            _ if !ty.real().is_float() => value,
            Scalar::Float(x) => Scalar::Float(self.round(ty, x)),
            Scalar::Complex(z) => Scalar::Complex(Complex::new(self.round(ty, z.re), self.round(ty, z.im))),
            exact => exact,
        };
        rounded.to_bits(ty)
    }

    pub fn convert(self, from: ElementType, to: ElementType, bits: Bits) -> Bits {
        let wide = |ty: ElementType| ty.real() == ElementType::F64;
        if from == to {
            bits
        } else if from.real().is_float() && to.real().is_float() && wide(from) == wide(to) {
            Scalar::from_bits(from, bits).to_bits(to)
        } else if wide(from) && to.real() == ElementType::F32 {
            self.write(to, self.read(from, bits))
        } else {
            // Rounds once, where `write` would go through `f32`.
            let rounded = self.read(from, bits).to_bits(to);
            if wide(from) { self.read(to, rounded).to_bits(to) } else { rounded }
        }
    }
}

/// An element-wise op, or a `bitcast-convert` between types of one width.
pub(crate) struct ElementOp<'a> {
    pub op: &'a Op,
    /// The type of the first operand.
    pub from: ElementType,
    pub to: ElementType,
    pub mode: Mode,
}

impl ElementOp<'_> {
    /// Applies the op to as many of the operands as it takes.
    pub fn apply(&self, operands: [Bits; 3]) -> Result<Bits> {
        let undefined =
            || Error::unimplemented(format!("{} of {} is not supported", self.op.name(), self.from));
        self.try_apply(operands).ok_or_else(undefined)
    }

    fn try_apply(&self, [a, b, c]: [Bits; 3]) -> Option<Bits> {
        let Self { from, to, mode, .. } = *self;
        let read = |bits| mode.read(from, bits);
        let value = match *self.op {
            Op::Select => return Some(if a != 0 { b } else { c }),
            Op::BitcastConvert => return Some(a),
            Op::Convert => return Some(mode.convert(from, to, a)),
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                return real::reduce_precision(from, a, exponent_bits, mantissa_bits);
            }
            Op::StochasticConvert => real::stochastic_round(read(a).to_f64(), b as u64, from.bits()),
            Op::Unary(op) => return self.unary(op, a),
            Op::Binary(BinaryOp::Complex) => return Some(a | b << from.bits()),
            Op::Binary(BinaryOp::Multiply) if from == ElementType::F64 => {
                mode.multiply_add(from, read(a).to_f64(), read(b).to_f64(), -0.0)
            }
            Op::Binary(BinaryOp::Divide) if from == ElementType::F64 => {
                let (a, b) = (read(a).to_f64(), read(b).to_f64());
                Scalar::Float(
                    mode.underflow(from, a / b, 2.0 * a / b, || a.abs() < least_normal(from) * b.abs()),
                )
            }
            Op::Binary(op) => binary(op, from, read(a), read(b))?,
            Op::Clamp => {
                binary(BinaryOp::Minimum, from, binary(BinaryOp::Maximum, from, read(a), read(b))?, read(c))?
            }
            Op::Fma => fma(mode, from, read(a), read(b), read(c)),
            Op::Compare { direction, total_order: true } if from.is_float() => {
                Scalar::Pred(holds(direction, Some(rank(from, a).cmp(&rank(from, b))))?)
            }
            Op::Compare { direction, .. } => Scalar::Pred(holds(direction, order(read(a), read(b)))?),
            _ => return None,
        };
        Some(mode.write(to, value))
    }

    fn unary(&self, op: UnaryOp, bits: Bits) -> Option<Bits> {
        let ty = self.from;
        let part = ty.real().bits();
        let format = ty.real().float_format().filter(|format| format.specials == Specials::Ieee);
        let sign = format.map(|format| Bits::from(format.sign_mask()));
        let value = match (op, sign) {
            (UnaryOp::Real, _) => return Some(bits & ((1 << part) - 1)),
            (UnaryOp::Imag, _) if ty.is_complex() => return Some(bits >> part),
            (UnaryOp::Imag, _) => Scalar::Int(0),
            (UnaryOp::Negate, Some(sign)) if ty.is_complex() => return Some(bits ^ sign ^ sign << part),
            (UnaryOp::Negate, Some(sign)) => return Some(bits ^ sign),
            (UnaryOp::Abs, Some(sign)) if ty.is_float() => return Some(bits & !sign),
            _ => match self.mode.read(ty, bits) {
                Scalar::Pred(x) => Scalar::Pred(!x),
                Scalar::Int(x) => Scalar::Int(integer_unary(op, ty, x, bits)?),
                Scalar::Float(x) if op == UnaryOp::IsFinite => Scalar::Pred(x.is_finite()),
                Scalar::Float(x) => Scalar::Float(real::unary(op, x)?),
                Scalar::Complex(z) => Scalar::Complex(complex::unary(op, z)?),
            },
        };
        Some(self.mode.write(self.to, value))
    }
}

fn integer_unary(op: UnaryOp, ty: ElementType, x: i128, bits: Bits) -> Option<i128> {
    Some(match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Negate => -x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Not => !x,
        UnaryOp::Clz => (bits.leading_zeros() - (Bits::BITS - ty.bits())).into(),
        UnaryOp::Popcnt => bits.count_ones().into(),
        _ => return None,
    })
}

fn binary(op: BinaryOp, ty: ElementType, a: Scalar, b: Scalar) -> Option<Scalar> {
    use BinaryOp::*;
    Some(match (a, b) {
        (Scalar::Pred(a), Scalar::Pred(b)) => Scalar::Pred(match op {
            Add | Or | Maximum => a | b,
            Multiply | And | Minimum => a & b,
            Xor => a ^ b,
            _ => return None,
        }),
        (Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(integer_binary(op, ty, a, b)?),
        (Scalar::Float(a), Scalar::Float(b)) => Scalar::Float(real::binary(op, a, b)?),
        _ => Scalar::Complex(complex::binary(op, a.to_complex(), b.to_complex())?),
    })
}

/// The result is wrapped to the type afterwards, which is all that `MIN / -1` needs.
fn integer_binary(op: BinaryOp, ty: ElementType, a: i128, b: i128) -> Option<i128> {
    use BinaryOp::*;
    let width = ty.bits();
    let unsigned = |x: i128| x & ((1 << width) - 1);
    let shift = unsigned(b).min(width.into());
    Some(match op {
        Add => a + b,
        Subtract => a - b,
        Multiply => a.wrapping_mul(b),
        Mulhi => a.wrapping_mul(b) >> width,
        Divide => a.checked_div(b).unwrap_or(-1),
        Remainder => a.checked_rem(b).unwrap_or(a),
        Power if b < 0 && a.abs() != 1 => 0,
        Power => (0..width).rev().fold(1, |power: i128, bit| {
            power.wrapping_mul(power).wrapping_mul(if b.abs() >> bit & 1 == 1 { a } else { 1 })
        }),
        Maximum => a.max(b),
        Minimum => a.min(b),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        ShiftLeft => a << shift,
        ShiftRightLogical => unsigned(a) >> shift,
        ShiftRightArithmetic => a << (128 - width) >> (128 - width) >> shift,
        _ => return None,
    })
}

fn fma(mode: Mode, ty: ElementType, a: Scalar, b: Scalar, c: Scalar) -> Scalar {
    match (a, b, c) {
        (Scalar::Int(a), Scalar::Int(b), Scalar::Int(c)) => Scalar::Int(a.wrapping_mul(b).wrapping_add(c)),
        (Scalar::Float(a), Scalar::Float(b), Scalar::Float(c)) => mode.multiply_add(ty, a, b, c),
        _ => Scalar::Complex(a.to_complex() * b.to_complex() + c.to_complex()),
    }
}

fn order(a: Scalar, b: Scalar) -> Option<Ordering> {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Some(a.cmp(&b)),
        _ => complex::order(a.to_complex(), b.to_complex()),
    }
}

fn holds(direction: Direction, order: Option<Ordering>) -> Option<bool> {
    let question = match direction {
        Direction::Eq => Ordering::is_eq,
        Direction::Ne => return Some(order != Some(Ordering::Equal)),
        Direction::Lt => Ordering::is_lt,
        Direction::Le => Ordering::is_le,
        Direction::Gt => Ordering::is_gt,
        Direction::Ge => Ordering::is_ge,
        _ => return None,
    };
    Some(order.is_some_and(question))
}

/// An integer that sorts as a real element does in the total order.
pub(crate) fn rank(ty: ElementType, bits: Bits) -> i128 {
    let Some(format) = ty.float_format() else {
        return match Scalar::from_bits(ty, bits) {
            Scalar::Int(value) => value,
            _ => bits as i128,
        };
    };
    let magnitude = i128::from(bits as u64 & format.magnitude_mask());
    match bits as u64 & format.sign_mask() {
        0 => magnitude,
        _ if magnitude == 0 && format.specials == Specials::NanNegativeZero => i128::MIN + 1,
        _ => -1 - magnitude,
    }
}

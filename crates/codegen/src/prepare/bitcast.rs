//! A `bitcast-convert` between types of different widths, as shifts of unsigned integers.

use phlox_hlo::{BinaryOp, UnaryOp, Value};
use phlox_shape::{ArrayShape, ElementType};

pub(super) fn between_widths<'b>(x: Value<'b>, result: &ArrayShape) -> Option<Value<'b>> {
    if x.ty().bits() == result.ty().bits() {
        return None;
    }
    let (b, count) = (x.builder(), x.dims().iter().product());
    if !x.ty().is_complex() {
        return Some(real(x.reshape(&[count]), result.ty())?.reshape(result.dims()));
    }
    let parts = [UnaryOp::Real, UnaryOp::Imag].map(|part| x.unary(part).reshape(&[count, 1]));
    let pairs = real(b.concatenate(&parts, 1).reshape(&[2 * count]), result.ty().real())?
        .reshape(&[result.elements(), 2]);
    Some(pairs.slice_dim(1, 0..1).binary(BinaryOp::Complex, pairs.slice_dim(1, 1..2)).reshape(result.dims()))
}

/// The elements of type `to` that the bits of a flat array make, in any shape.
fn real(x: Value, to: ElementType) -> Option<Value> {
    let (b, count, unsigned) =
        (x.builder(), x.dims()[0], |bits: u32| ElementType::integer(bits.next_power_of_two(), false));
    let (from_bits, to_bits) = (x.ty().bits(), to.bits());
    let (wide, narrow) = (unsigned(from_bits.max(to_bits))?, from_bits.min(to_bits));
    let ratio = (from_bits.max(to_bits) / narrow) as usize;
    let shifts = |rows| b.iota(wide, &[rows, ratio], 1) * narrow;
    let x = if from_bits == 6 { six_bits(x)? } else { x.bitcast_convert(unsigned(from_bits)?) };
    let bits = if from_bits > to_bits {
        x.broadcast(&[count, ratio], &[0])
            .binary(BinaryOp::ShiftRightLogical, shifts(count))
            .convert(unsigned(to_bits)?)
    } else {
        let pieces = x.convert(wide).reshape(&[count / ratio, ratio]);
        pieces.binary(BinaryOp::ShiftLeft, shifts(count / ratio)).fold(BinaryOp::Or, 0, &[1])
    };
    if to_bits == 6 { from_six_bits(bits, to) } else { Some(bits.bitcast_convert(to)) }
}

/// No integer type has six bits. But a float of six bits, times this factor, is an `f16` with the same sign, and
/// with the same exponent and fraction fields, shifted left by this much.
fn as_half(ty: ElementType) -> Option<(f64, u32)> {
    ty.float_format().map(|format| (2f64.powi(format.bias - 15), 10 - format.mantissa_bits))
}

fn six_bits(x: Value) -> Option<Value> {
    let (factor, shift) = as_half(x.ty())?;
    let half =
        (x.convert(ElementType::F32) * factor).convert(ElementType::F16).bitcast_convert(ElementType::U16);
    Some((((half >> shift) & 31) | ((half >> 10) & 32)).convert(ElementType::U8))
}

fn from_six_bits(bits: Value, to: ElementType) -> Option<Value> {
    let ((factor, shift), bits) = (as_half(to)?, bits.convert(ElementType::U16));
    let half = (((bits & 31) << shift) | ((bits & 32) << 10)).bitcast_convert(ElementType::F16);
    Some((half.convert(ElementType::F32) * factor.recip()).convert(to))
}

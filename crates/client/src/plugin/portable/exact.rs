//! Products that keep all their bits: `fma` and `mulhi`.

use super::real::bits;
use phlox_hlo::{UnaryOp, Value};
use phlox_shape::ElementType::{self, F32, F64, S32, S64, U32, U64};

/// The parts of a smaller `f64` might be flushed to zero.
const TINY: f64 = 1e-270;

/// The rounded sum, and what that lacks. A constant belongs second, where XLA cannot fold it away.
fn two_sum<'b>(a: Value<'b>, b: Value<'b>) -> (Value<'b>, Value<'b>) {
    let sum = a + b;
    let taken = sum - a;
    (sum, (a - (sum - taken)) + (b - taken))
}

/// A sum whose last bit is set if it is inexact, so that rounding it again rounds only once.
fn odd_sum<'b>(a: Value<'b>, b: Value<'b>) -> Value<'b> {
    let (sum, error) = two_sum(a, b);
    let (bits, is_inexact) = (bits(sum), error.abs().gt(0));
    let truncated = sum.lt(0).eq(error.lt(0)).select(bits, bits - 1);
    is_inexact.select((truncated | 1).bitcast_convert(F64), sum)
}

/// Two numbers of 26 bits that add up to `x`. Their products are exact, so a compiler may fuse them as it likes.
fn halves(x: Value<'_>) -> [Value<'_>; 2] {
    let high = ((bits(x) + (1i64 << 26)) & (-1i64 << 27)).bitcast_convert(F64);
    [high, x - high]
}

/// It rounds once, except near the ends of the range of `f64`.
pub fn fma<'b>(a: Value<'b>, b: Value<'b>, c: Value<'b>) -> Value<'b> {
    let ty = a.ty();
    if !ty.is_float() {
        return a * b + c;
    } else if ty != F64 {
        return odd_sum(a.convert(F64) * b.convert(F64), c.convert(F64)).convert(F32).convert(ty);
    }
    let ([a1, a0], [b1, b0]) = (halves(a), halves(b));
    let (product, rest) = two_sum(a1 * b1, a1 * b0 + a0 * b1);
    let (sum, error) = two_sum(product, c);
    let fused = sum + odd_sum(error, rest + a0 * b0);
    let is_safe = a.abs().min(b.abs()).min(product.abs()).gt(TINY) & fused.unary(UnaryOp::IsFinite);
    is_safe.select(fused, a * b + c)
}

pub fn mulhi<'b>(a: Value<'b>, b: Value<'b>) -> Value<'b> {
    let ty = a.ty();
    if ty.bits() < 64 {
        let [narrow, wide]: [ElementType; 2] = if ty.is_signed() { [S32, S64] } else { [U32, U64] };
        let wide = if ty.bits() <= 16 { narrow } else { wide };
        return ((a.convert(wide) * b.convert(wide)) >> ty.bits()).convert(ty);
    }
    let limbs = |x: Value<'b>| [x.bitcast_convert(U64) >> 32, x.bitcast_convert(U64) & u32::MAX];
    let ([a1, a0], [b1, b0]) = (limbs(a), limbs(b));
    let [carry, middle] = limbs(a1 * b0 + ((a0 * b0) >> 32));
    let high = (a1 * b1 + carry + ((a0 * b1 + middle) >> 32)).bitcast_convert(ty);
    if ty.is_signed() { high - ((a >> 63) & b) - ((b >> 63) & a) } else { high }
}

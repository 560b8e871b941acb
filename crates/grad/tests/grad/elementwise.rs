//! Element-wise ops.

use super::*;
use phlox_hlo::{BinaryOp, Op, UnaryOp};
use phlox_shape::ElementType::{F32, S32};

#[test]
fn every_function_of_one_float() {
    use UnaryOp::*;
    for &op in UnaryOp::ALL.iter().filter(|op| !matches!(op, Clz | Popcnt | Not)) {
        check(&[&[8]], |_, x| match op {
            Acosh => (x[0] + 1.0).unary(op),
            Lgamma | Digamma => (x[0] * 0.5 + 0.25).unary(op) + (x[0] * 0.5 - 0.75).unary(op),
            Log | Log2 | Sqrt | Rsqrt => x[0].unary(op),
            _ => (x[0] * 2.0 - 1.0).unary(op),
        });
    }
}

#[test]
fn every_function_of_several() {
    use BinaryOp::*;
    for op in [Add, Subtract, Multiply, Divide, Remainder, Maximum, Minimum, Atan2] {
        // Either sign, but away from the pole at 0, where differences are no guide.
        check(&[&[8], &[8]], |_, x| (x[0] * 4.0 - 2.0).binary(op, x[1] * (x[1] - 0.5).sign()));
    }
    check(&[&[4], &[4]], |_, x| x[0].pow(x[1]) + (-x[0]).pow(3) + x[0] * x[0]);
    check(&[&[3], &[3], &[3]], |b, x| b.op(Op::Fma, x));
    check(&[&[8], &[8]], |_, x| x[0].gt(0.5).select(x[0], x[1]));
    check(&[&[16], &[16], &[16]], |_, x| x[1].clamp(x[0], x[2]));
    check(&[&[], &[16], &[]], |b, x| b.op(Op::Clamp, &[x[0] * 0.5, x[1], x[2] * 0.3 + 0.5]));
    check(&[&[4]], |b, x| b.op(Op::ReducePrecision { exponent_bits: 11, mantissa_bits: 52 }, x));
    check(&[&[4]], |_, x| (x[0] * 9.0).convert(S32).convert(F64) * x[0]);
    check(&[&[2, 3]], |b, x| {
        let x = x[0] - 0.5;
        b.tuple(&[x.relu(), x.silu(), x.gelu(), x.gelu_tanh(), x.softmax(0), x.log_softmax(1)])
    });
}

#[test]
fn kinks_and_poles() {
    assert_eq!(slopes(&[-1.0, 0.0, 1.0], |x| x.relu()), [0.0, 0.0, 1.0]);
    assert_eq!(slopes(&[0.0], |x| x.max(0) + (-x.abs()).exp().log1p()), [0.5]);
    assert_eq!(slopes(&[0.0], |x| x.pow(0) + x.pow(1) + x.pow(2)), [1.0]);
    assert_eq!(slopes(&[2.0, 1.0, 2.0], |x| x.reduce_max(&[0])), [0.5, 0.0, 0.5]);
    assert_eq!(slopes(&[2.0, 0.0, 3.0], |x| x.product(&[0])), [0.0, 6.0, 0.0]);
    assert_eq!(slopes(&[3.0], |x| x * x.stop_gradient()), [3.0]);
    assert_eq!(slopes(&[3.0], |x| (x.convert(F32) * 2.5).convert(F64)), [2.5]);
}

//! The numbers that a builder accepts.

use phlox_hlo::{BinaryOp, Builder, PadDim, Value};
use phlox_shape::ElementType::{self, *};
use phlox_shape::{Complex, Scalar, Shape};

fn error(ty: ElementType, build: impl FnOnce(Value) -> Value) -> Option<String> {
    let b = Builder::new("main");
    b.finish(build(b.parameter(Shape::array(ty, [4])))).err().map(|error| error.message().to_owned())
}

#[test]
fn every_method_refuses_a_number_that_does_not_fit() {
    type Build = fn(Value) -> Value;
    let cases: [(_, Build, _); 8] = [
        (S32, |x| x * 0.5, "0.5 does not fit s32"),
        (U8, |x| x.lt(256), "256 does not fit u8, whose numbers are whole and from 0 to 255"),
        (S8, |x| x.clamp(-200, 100), "-200 does not fit s8"),
        (U32, |x| x.eq(x).select(x, -1), "-1 does not fit u32"),
        (S64, |x| x.pad(u64::MAX, &[PadDim::default()]), "18446744073709551615 does not fit s64"),
        (S32, |x| x.fold(BinaryOp::Maximum, f64::NEG_INFINITY, &[0]), "-inf does not fit s32"),
        (F16, |x| x + 65520, "65520 does not fit f16, whose numbers are from -6.5504e4 to 6.5504e4"),
        (Pred, |x| x & x.builder().int(Pred, 2), "2 does not fit pred"),
    ];
    for (ty, build, cause) in cases {
        let message = error(ty, build).expect(cause);
        assert!(message.contains(cause) && message.contains("main"), "{message}");
    }
}

#[test]
fn only_a_float_type_may_round() {
    let fits = |ty, value| {
        let b = Builder::new("main");
        b.finish(b.scalar(ty, value)).is_ok()
    };
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    let cases: [(_, &[f64], &[f64]); 10] = [
        (S4, &[-8.0, 7.0, -0.0], &[8.0, -9.0, 1e-300, nan]),
        (U64, &[2f64.powi(63)], &[2f64.powi(64), -1.0, infinity]),
        (Pred, &[0.0, 1.0], &[-1.0, 0.5, nan]),
        (F16, &[0.1, 65519.0, 1e-30, infinity, nan], &[65520.0, -1e9]),
        (C64, &[0.1, -infinity], &[1e39]),
        (F64, &[f64::MAX, f64::MIN, 5e-324, nan], &[]),
        (F8E4M3Fn, &[464.0, nan], &[465.0, infinity]),
        (F4E2M1Fn, &[-6.9, 5.1, 0.1], &[7.0, -1e9, infinity, nan]),
        (F8E5M3Fnu, &[0.0, 118_784.0, nan], &[-1.0, 118_785.0]),
        (F8E8M0Fnu, &[3.0], &[0.0, -2.0]),
    ];
    for (ty, good, bad) in cases {
        good.iter().for_each(|&x| assert!(fits(ty, Scalar::Float(x)), "{x} as {ty}"));
        bad.iter().for_each(|&x| assert!(!fits(ty, Scalar::Float(x)), "{x} as {ty}"));
    }
    assert!(fits(U64, Scalar::Int(u64::MAX.into())) && fits(F32, Scalar::Int((1 << 24) + 1)));
    let complex = |im| Scalar::Complex(Complex::new(1.0, im));
    assert!(fits(S8, complex(0.0)) && !fits(F32, complex(1.0)) && !fits(C64, complex(1e39)));
}

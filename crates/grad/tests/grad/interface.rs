//! Whole modules, and errors.

use super::*;
use phlox_grad::{grad, module::value_and_grad};
use phlox_hlo::Op;
use phlox_shape::ElementType::{S8, S32};

#[test]
fn chosen_parameters_get_gradients_beside_the_result() {
    let module: Module = "HloModule m
    ENTRY main {
      n = s32[] parameter(2)
      unused = f64[2] parameter(1)
      pair = (f64[], f64[]) parameter(0)
      a = f64[] get-tuple-element(pair), index=0
      b = f64[] get-tuple-element(pair), index=1
      loss = f64[] multiply(a, b)
      ROOT both = (f64[], s32[]) tuple(loss, n)
    }"
    .parse()
    .unwrap();
    let pair = Literal::Tuple(vec![Literal::scalar(2f64), Literal::scalar(5f64)]);
    let result = evaluate(
        &value_and_grad(&module, &[1, 0]).unwrap(),
        &[pair, vec![1f64, 1.0].into(), Literal::scalar(7)],
    );
    assert_eq!(result.shape().to_string(), "((f64[], s32[]), f64[2], (f64[], f64[]))");
    assert_eq!(numbers(&result), [10.0, 7.0, 0.0, 0.0, 5.0, 2.0]);
    for (number, cause) in [(2, "only real floats"), (3, "no parameter 3")] {
        assert!(value_and_grad(&module, &[number]).unwrap_err().message().contains(cause));
    }
}

fn error(function: impl for<'b> FnOnce(&'b Builder<'b>, Value<'b>) -> Value<'b>) -> String {
    let b = Builder::new("main");
    let x = b.parameter(Shape::array(F64, [2, 2]));
    b.finish(grad(function(&b, x), &[x])[0]).unwrap_err().to_string()
}

#[test]
fn an_op_without_a_rule_is_named_with_its_place() {
    let line = line!() + 1;
    let message = error(|b, x| {
        b.for_loop(2, &[x], |_, s| vec![b.op(Op::Cholesky { lower: true }, &s)])[0].sum(&[0, 1])
    });
    let place = message.split("cholesky at ").nth(1).unwrap();
    let (file, rest) = place.split_once(':').unwrap();
    let (found, cause) = rest.split_once(": ").unwrap();
    assert!(file == file!() && (line..line + 3).contains(&found.parse().unwrap()), "{message}");
    assert_eq!(cause, "there is no gradient rule for this op");
}

#[test]
fn other_mistakes_are_named() {
    let has = |message: String, cause: &str| assert!(message.contains(cause), "{message}");
    has(error(|_, x| x), "must be a floating-point scalar, but is f64[2,2]");
    has(error(|_, x| x.sum(&[5])), "dimension 5 is out of range");
    has(error(|b, x| b.while_loop(x.sum(&[0, 1]), |s| s.lt(9), |s| s * 2.0)), "trips is not a constant");
    let wraps = error(|b, x| {
        let body = |s| b.tuple(&[Value::element(s, 0) * 2.0, s.element(1) + 100]);
        b.while_loop(b.tuple(&[x, b.int(S8, 0)]), |s| s.element(1).lt(120), body).element(0).sum(&[0, 1])
    });
    has(wraps, "trips is not a constant");
    has(error(|_, x| x.convert(phlox_shape::ElementType::C128).abs().sum(&[0, 1])), "on c128[2,2]");
    has(
        error(|b, x| b.op(Op::SetDimensionSize { dim: 0 }, &[x, b.int(S32, 1)]).sum(&[0, 1])),
        "on f64[<=2,2]",
    );
    let repeats = error(|b, x| {
        let draw = || {
            b.op_with_shape(
                Op::Rng(phlox_hlo::Distribution::Uniform),
                &[b.int(F64, 0), b.int(F64, 1)],
                x.shape(),
            )
        };
        b.for_loop(2, &[x], |_, s| vec![s[0] * draw()])[0].sum(&[0, 1])
    });
    has(repeats, "side effect of rng");
}

//! Loops and branches that use outer values.

use super::*;
use phlox_shape::{ElementType::*, Shape};

#[test]
fn loops_use_outer_values_at_any_depth() {
    gives("{0,8,256}", |b| {
        let w = counting(b, &[3]) * 2.0;
        b.for_loop(3, &[counting(b, &[3]) * counting(b, &[3])], |_, s| vec![w * s[0]])[0]
    });
    gives("130", |b| {
        let (step, limit) = (b.int(S32, 13), b.int(S32, 120));
        b.while_loop(step, |x| limit.gt(x), |x| x + step)
    });
    gives("66 10", |b| {
        let (ten, zero) = (b.int(S64, 10), b.int(S64, 0));
        b.tuple(&b.for_loop(3, &[zero, zero], |i, s| {
            vec![b.for_loop(2, &s[..1], |_, t| vec![t[0] + i + ten])[0], ten]
        }))
    });
}

#[test]
fn branches_use_outer_values() {
    gives("{10,33}", |b| {
        let (x, y) = (counting(b, &[2]), b.int(F64, 5));
        b.for_loop(4, &[x], |i, s| (i % 2).eq(0).if_else(|| vec![s[0] + y], || vec![s[0] * (x + 1.0) - x]))[0]
            + x * 2.0
    });
    for (k, expected) in [(0, "7"), (1, "8"), (5, "9"), (-1, "9")] {
        gives(expected, |b| {
            let seven = b.int(S32, 7);
            b.int(S32, k).switch(3, |k| vec![seven + k])[0]
        });
    }
}

#[test]
fn a_parameter_asked_for_in_a_body_is_the_modules() {
    let b = Builder::new("main");
    let result = b.for_loop(2, &[b.int(S32, 1)], |_, s| vec![s[0] * b.parameter(Shape::scalar(S32))])[0];
    let nine =
        phlox_interpreter::evaluate(&b.finish(result).unwrap(), &[Literal::scalar(3)], &Default::default());
    assert_eq!(nine.unwrap(), Literal::scalar(9));
}

#[test]
fn what_a_body_makes_of_outer_values_outlives_it() {
    gives("42", |b| {
        let mut made = b.int(S32, 20);
        b.for_loop(0, &[], |_, state| {
            b.for_loop(2, &[], |_, state| {
                made += 1;
                state
            });
            made *= 2;
            state
        });
        made
    });
}

#[test]
fn mistakes_are_named() {
    fails("has ended", |b| {
        let mut inner = b.int(S64, 0);
        b.for_loop(1, &[], |i, s| {
            inner = i;
            s
        });
        -inner
    });
    fails("the body must give s32[], but gives (s32[])", |b| {
        let x = b.int(S32, 1);
        b.while_loop(x, |s| s.lt(x), |s| b.tuple(&[s]))
    });
    fails("branch 1 must give", |b| b.int(Pred, 1).if_else(|| vec![b.int(S32, 0)], Vec::new)[0]);
    fails("not pred[]", |b| b.int(S32, 1).if_else(|| vec![b.int(S32, 0)], || vec![b.int(S32, 0)])[0]);
    fails("another computation", |b| {
        let other = Builder::new("other");
        b.for_loop(1, &[other.int(S32, 0)], |_, s| vec![s[0] + b.int(S32, 1)])[0]
    });
}

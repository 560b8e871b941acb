//! Calls, conditionals and loops.

use super::*;
use phlox_grad::grad;
use phlox_hlo::{Direction, Op};
use phlox_shape::ElementType::{S8, S32};

#[test]
fn calls_and_tuples() {
    let build = |is_inside: bool| {
        check(&[&[2], &[2]], |b, x| {
            let body = b.computation("f", |b| {
                let [x, y] = [(); 2].map(|()| b.parameter(Shape::array(F64, [2])));
                b.tuple(&[x * y.sin(), b.tuple(&[y, x.gt(y)])])
            });
            let first = b.op(Op::OptBarrier, &[b.call(body, &[x[0], x[0] * x[1]])]);
            let y = b.call(body, &[first.element(0), first.element(1).element(0)]).element(0);
            // A module's calls are inlined before they are differentiated, but not a builder's.
            if is_inside { b.tuple(&phlox_grad::vjp(y, y, x)) } else { y }
        })
    };
    build(false);
    build(true);
    let square = |x: Value| {
        let shape = x.shape();
        x.builder().computation("product", |b| b.parameter(shape.clone()) * b.parameter(shape))
    };
    assert_eq!(slopes(&[3.0], |x| x.builder().call(square(x), &[x, x])), [6.0]);
}

#[test]
fn branches() {
    for k in [-1, 0, 1, 2] {
        check(&[&[2], &[2]], |b, x| {
            let y = b.int(S32, k).switch(3, |k| vec![[x[0].sin(), x[0] * x[1], x[1]][k], x[0]]);
            b.int(S32, k).gt(0).if_else(|| vec![y[0] * y[1]], || vec![y[0].exp()])[0]
        });
    }
}

#[test]
fn loops_that_scan_nest_and_branch() {
    for trips in [0, 1, 4] {
        check(&[&[2], &[2, 2], &[4, 2]], |b, x| {
            b.tuple(&b.for_loop(trips, &[x[0], b.int(F64, 0).splat(&[4, 2])], |i, s| {
                let h = (s[0].matmul(x[1]) + x[2].dynamic_slice_dim(0, i, 1).squeeze(0)).tanh();
                vec![h, s[1].dynamic_update_slice_dim(0, i, h.unsqueeze(0))]
            }))
        });
    }
    check(&[&[2], &[]], |b, x| {
        b.for_loop(3, &[x[0]], |i, s| {
            let inner = b.for_loop(2, &s, |_, t| vec![(t[0] * x[1] + s[0]).sin()])[0];
            i.eq(1).if_else(|| vec![inner * x[0]], || vec![inner])
        })[0]
    });
    // The input reaches the result only after two trips.
    check(&[&[]], |b, x| {
        b.for_loop(3, &[b.int(F64, 1), b.int(F64, 2), x[0]], |_, s| vec![s[1] * s[0], s[2], s[0]])[0]
    });
}

#[test]
fn counters_run_either_way() {
    use Direction::*;
    let cases = [(1, 2, Lt, 6), (1, 2, Le, 5), (5, -2, Gt, 0), (4, -2, Ge, 0), (6, -2, Ne, 0), (3, 1, Lt, 0)];
    for ((start, step, direction, bound), is_mirrored) in
        cases.into_iter().flat_map(|case| [(case, false), (case, true)])
    {
        check(&[&[]], |b, x| {
            let (bound, mirror) = (b.int(S8, bound), [(Lt, Gt), (Le, Ge), (Gt, Lt), (Ge, Le), (Ne, Ne)]);
            let mirrored = mirror.iter().find(|pair| pair.0 == direction).unwrap().1;
            b.while_loop(
                b.tuple(&[x[0], b.int(S8, start)]),
                |s| {
                    if is_mirrored {
                        bound.compare(mirrored, s.element(1))
                    } else {
                        s.element(1).compare(direction, bound)
                    }
                },
                |s| b.tuple(&[(s.element(0) + s.element(1).convert(F64)).sin(), s.element(1) + step]),
            )
        });
    }
}

#[test]
fn what_the_output_does_not_use_is_left_alone() {
    // The second value has an infinite slope.
    assert_eq!(
        slopes(&[0.0], |x| x.builder().for_loop(2, &[x, x], |_, s| vec![s[0] * 3.0, s[0].sqrt()])[0]),
        [9.0]
    );
}

#[test]
fn a_gradient_inside_a_loop_sees_outer_values() {
    let module = built(&[&[]], |b, x| {
        let square = x[0] * x[0];
        b.for_loop(2, &[x[0]], |_, s| vec![grad(square * s[0], x)[0] + grad(s[0] * square, &s)[0]])[0]
    });
    // Each trip gives 2xs + x^2.
    assert_eq!(numbers(&evaluate(&module, &[Literal::scalar(3f64)])), [171.0]);
}

#[test]
fn a_gradient_has_a_gradient() {
    check(&[&[2], &[2, 2]], |b, x| {
        let h = b.for_loop(3, &x[..1], |_, s| vec![s[0].matmul(x[1]).tanh()])[0];
        b.tuple(&grad(h.log_softmax(0).product(&[0]), x))
    });
}

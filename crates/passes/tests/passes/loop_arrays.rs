//! The large arrays of loops: their initial values, their order, and sums into them.

use crate::{Agreement, compare, count};
use phlox_hlo::{Builder, Module, Op, Value};
use phlox_passes::{Options, optimize};
use phlox_shape::{ElementType::*, Shape};

fn module(build: impl for<'b> FnOnce(&'b Builder<'b>) -> Value<'b>) -> Module {
    let b = Builder::new("test");
    b.finish(build(&b)).unwrap()
}

/// Whether the array that `trips` trips fill, `size` rows at a time from row `first + step * trip`, starts unfilled.
fn is_allocated(trips: usize, (first, step): (i64, i64), size: usize, reads: bool) -> bool {
    let module = module(|b| {
        let (rows, x) = (b.parameter(Shape::array(F32, [12, 5])), b.parameter(Shape::array(F32, [size, 5])));
        b.for_loop(trips, &[rows, x], |i, state| {
            let x = if reads { state[0].slice_dim(0, 0..size) } else { state[1].sin() };
            vec![state[0].dynamic_update_slice_dim(0, i * step + first, x), x]
        })[0]
    });
    let mut options = Options::default();
    (options.verify, options.allocates) = (true, true);
    count(&optimize(&module, &options).unwrap(), "custom-call") == 1
}

#[test]
fn an_array_that_a_loop_overwrites_needs_no_initial_value() {
    for (trips, course, size) in
        [(12, (0, 1), 1), (12, (11, -1), 1), (4, (0, 3), 3), (5, (-1, 3), 3), (6, (0, 2), 3)]
    {
        assert!(is_allocated(trips, course, size, false), "{trips} {course:?} {size}");
        assert!(!is_allocated(trips, course, size, true));
    }
    for (trips, course, size) in
        [(11, (0, 1), 1), (12, (1, 1), 1), (12, (10, -1), 1), (6, (0, 3), 2), (12, (0, 0), 1)]
    {
        assert!(!is_allocated(trips, course, size, false), "{trips} {course:?} {size}");
    }
}

#[test]
fn a_program_that_asks_for_bare_memory_gets_zeros() {
    let text = r#"ENTRY e { ROOT a = f32[30] custom-call(), custom_call_target="AllocateBuffer" }"#;
    assert_eq!(crate::ops(&crate::optimized(&crate::parse(text))), ["broadcast"]);
}

#[test]
fn transposes_around_a_loop_move_into_its_slices_and_updates() {
    let scan = module(|b| {
        let xs = b.parameter(Shape::array(F32, [3, 10, 8])).transpose(&[1, 0, 2]);
        let start = [b.zeros(&Shape::array(F32, [1, 3, 8])), b.zeros(&xs.shape())];
        let ends = b.for_loop(10, &start, |i, state| {
            let next = state[0].sin() + xs.dynamic_slice_dim(0, i, 1);
            vec![next, state[1].dynamic_update_slice_dim(0, i, next)]
        });
        ends[1].transpose(&[1, 0, 2])
    });
    assert_eq!(count(&compare(&scan, Agreement::Exact, 2), "transpose"), 0);
}

/// The number of instructions in loops and branches that make a whole array of 40 by 32, other than in place.
fn whole_arrays(module: &Module) -> usize {
    let inner = module.ids().filter(|&id| id != module.entry_id()).flat_map(|id| module[id].iter());
    let makes = |op: &Op| matches!(op, Op::Broadcast { .. } | Op::Pad(_) | Op::Binary(_));
    inner.filter(|(_, x)| makes(&x.op) && x.shape.as_array().unwrap().elements() == 40 * 32).count()
}

#[test]
fn sums_of_lookups_gradients_cost_only_their_rows() {
    type Term = for<'b> fn(Value<'b>, Value<'b>, Value<'b>) -> Value<'b>;
    let row: Term = |zeros, rows, i| zeros.dynamic_update_slice_dim(0, i, rows.slice_dim(0, 0..1));
    let rows: Term = |zeros, rows, i| zeros.index_add(i.builder().iota(S64, &[3], 0) / 2 + i, rows, 0);
    let first: Term =
        |_, rows, _| rows.pad(0, &[phlox_hlo::PadDim { low: 1, high: 36, interior: 0 }, Default::default()]);
    for (term, nesting) in
        [row, rows, first].into_iter().flat_map(|term| (0..6).map(move |nesting| (term, nesting)))
    {
        let gradient = module(|b| {
            let (x, u) = (b.parameter(Shape::array(S32, [40, 32])), b.parameter(Shape::array(S32, [3, 32])));
            let zeros = b.zeros(&x.shape());
            let term = |i| term(zeros, u * Value::convert(i, S32), i);
            let perhaps = |i| Value::lt(i, 3).if_else(|| vec![term(i)], || vec![zeros])[0];
            b.for_loop(9, &[x], |i, total| {
                let sum = match nesting {
                    0 => term(i),
                    1 => term(i) + term(i * 2) + row(zeros, u, i + 1),
                    2 => perhaps(i),
                    3 => b.for_loop(9, &[zeros], |j, inner| vec![inner[0] + term(i + j)])[0] + term(i),
                    4 => b.for_loop(9, &[zeros], |j, inner| vec![inner[0] + perhaps(i - j)])[0],
                    _ => b.for_loop(9, &[zeros], |j, middle| {
                        vec![
                            middle[0]
                                + b.for_loop(2, &[zeros], |k, inner| vec![inner[0] + term(i + j + k)])[0],
                        ]
                    })[0],
                };
                vec![total[0] + sum]
            })[0]
        });
        let optimised = compare(&gradient, Agreement::Exact, 1);
        assert_eq!(whole_arrays(&optimised), 0, "{nesting}\n{optimised}");
    }
}

#[test]
fn a_loop_that_reads_its_total_starts_from_its_own_zeros() {
    let looks = module(|b| {
        let x = b.parameter(Shape::array(S32, [40, 32]));
        let zeros = b.zeros(&x.shape());
        let total = b.for_loop(9, &[zeros], |i, total| {
            vec![total[0] + zeros.dynamic_update_slice_dim(0, i / 2, total[0].slice_dim(0, 0..1) + 1)]
        });
        x + total[0]
    });
    compare(&looks, Agreement::Exact, 2);
}

#[test]
fn an_inner_loop_that_repeats_itself_is_hoisted_if_it_must_end() {
    for (counted, outer_loops) in [(true, 2), (false, 1)] {
        let nest = module(|b| {
            let (x, y) = (b.parameter(Shape::array(S32, [5])), b.parameter(Shape::array(S32, [5])));
            b.for_loop(9, &[x], |_, x| {
                let inner = match counted {
                    true => b.for_loop(9, &[y], |_, y| vec![y[0] * 3 + 1])[0],
                    false => b.while_loop(y, |y| y.sum(&[0]).gt(0), |y| y / 2),
                };
                vec![x[0] * inner]
            })[0]
        });
        let optimised = compare(&nest, Agreement::Exact, 1);
        assert_eq!(
            optimised.entry().iter().filter(|(_, x)| matches!(x.op, Op::While { .. })).count(),
            outer_loops
        );
    }
}

//! What running sums of floats promise beyond being close on short inputs.

use crate::harness::{Case, Random, Value, decode, encode, epsilon, flushing};
use phlox_kernels::{Call, Scan, ScanOp};
use phlox_shape::ElementType::{self, F32, F64};

/// Lengths and widths that reach short rows, vectors, chunks, threads' blocks, and narrow and wide columns.
const SHAPES: [(usize, usize); 7] =
    [(31, 1), (1500, 1), (9001, 1), (140_003, 1), (50, 3), (50_001, 3), (70, 2100)];

/// Gives `check` the terms and results of the first and last column, in the order of the scan. `term` takes the step.
fn for_each_scan(
    op: ScanOp,
    mut term: impl FnMut(ElementType, usize, usize) -> f64,
    check: impl Fn(ElementType, &[f64], &[f64]),
) {
    for (ty, reverse) in [(F32, false), (F32, true), (F64, false), (F64, true)] {
        for (len, inner) in SHAPES {
            let row = |step: usize| if reverse { len - 1 - step } else { step };
            let input =
                encode(ty, &Vec::from_iter((0..len * inner).map(|i| term(ty, row(i / inner), len).into())));
            let (call, terms) =
                (Call::Scan(Scan { ty, op, outer: 1, len, inner, reverse }), decode(ty, &input));
            for (_, outputs) in flushing(|| Case::new(call, vec![input.clone()], vec![input.len()]).run()) {
                let results = decode(ty, &outputs[0]);
                for column in [0, inner - 1] {
                    let of = |all: &[Value]| {
                        Vec::from_iter((0..len).map(|step| all[row(step) * inner + column].re))
                    };
                    check(ty, &of(&terms), &of(&results));
                }
            }
        }
    }
}

#[test]
fn the_error_does_not_grow_with_the_length() {
    for_each_scan(
        ScanOp::Add,
        |_, _, _| 0.1,
        |ty, terms, sums| {
            for (count, sum) in (1..).zip(sums) {
                let exact = f64::from(count) * terms[0];
                assert!(
                    (sum - exact).abs() <= 32.0 * epsilon(ty) * exact,
                    "{ty}: {sum} for {exact} of {}",
                    sums.len()
                );
            }
        },
    );
}

#[test]
fn a_zero_changes_nothing_and_a_positive_term_never_lowers_the_sum() {
    let random = &mut Random(1);
    // Sums near the least normal number have errors that are flushed.
    for (signs, tiny) in [([1.0, 1.0], false), ([1.0, -1.0], false), ([1.0, 1.0], true)] {
        let term = |ty, _, _| {
            let least = if ty == F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
            let size = (random.bits() >> 11) as f64 * 0.5f64.powi(48 + random.pick(&[0, 0, 5, 20, 50]));
            random.pick(&[0.0, 1.0]) * random.pick(&signs) * size * if tiny { least } else { 1.0 }
        };
        for_each_scan(ScanOp::Add, term, |ty, terms, sums| {
            for (step, (&term, pair)) in terms[1..].iter().zip(sums.windows(2)).enumerate() {
                let in_order =
                    if term == 0.0 { pair[1] == pair[0] } else { pair[1] >= pair[0] || signs[1] < 0.0 };
                assert!(in_order, "{ty}: {pair:?} at {step} of {}, adding {term}", sums.len());
            }
        });
    }
}

#[test]
fn infinities_and_nan_are_those_of_the_plain_sum() {
    for second in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
        let term = |_, step, len| match step {
            _ if step == len / 5 => f64::INFINITY,
            _ if step == len / 5 * 4 => second,
            _ => 1.0,
        };
        for_each_scan(ScanOp::Add, term, |_, terms, sums| {
            let mut plain = 0.0;
            for (term, &sum) in terms.iter().zip(sums) {
                plain += term;
                assert!(sum == plain || (sum.is_nan() && plain.is_nan()), "{sum} for {plain}");
            }
        });
    }
}

#[test]
fn a_product_takes_neighbours_together() {
    for_each_scan(
        ScanOp::Mul,
        |_, step, _| [16.0, 0.0625][step % 2],
        |_, _, products| {
            assert!(products.iter().enumerate().all(|(step, &product)| product == [16.0, 1.0][step % 2]));
        },
    );
}

//! Random numbers. Each bound on a mean is about five standard errors.

use super::*;
use phlox_shape::ElementType::*;

const COUNT: usize = 4000;

fn draw(seed: i128, from: fn(Value) -> Value) -> Vec<f64> {
    run(|b| from(b.int(U64, seed)).convert(F64)).to_vec().unwrap()
}

fn mean(values: &[f64], of: impl Fn(f64) -> f64) -> f64 {
    values.iter().map(|&x| of(x)).sum::<f64>() / values.len() as f64
}

#[test]
fn draws_have_their_distributions() {
    let types: [fn(Value) -> Value; 3] = [
        |k| k.random_uniform(Bf16, &[COUNT]),
        |k| k.random_uniform(F32, &[COUNT]),
        |k| k.random_uniform(F64, &[COUNT]),
    ];
    for uniform in types.map(|from| draw(1, from)) {
        assert!(
            uniform.iter().all(|x| (0.0..1.0).contains(x)) && (mean(&uniform, |x| x) - 0.5).abs() < 0.025
        );
    }
    let normal = draw(2, |key| key.random_normal(F32, &[COUNT]));
    assert!(mean(&normal, |x| x).abs() < 0.08 && (mean(&normal, |x| x * x) - 1.0).abs() < 0.11);
    assert!((mean(&normal, |x| f64::from(x.abs() < 1.0)) - 0.6827).abs() < 0.037);
    let integers = draw(3, |key| key.random_integers(S8, &[COUNT], -2..3));
    assert!(integers.iter().all(|x| (-2.0..3.0).contains(x)));
    assert!((-2..3).all(|n| (mean(&integers, |x| f64::from(x == n.into())) - 0.2).abs() < 0.032));
    fails("256 does not fit u8", |b| b.int(U64, 0).random_integers(U8, &[], 0..257));
    fails("a key must be u64[]", |b| b.int(S32, 0).random_normal(F32, &[]));
}

#[test]
fn keys_repeat_their_numbers_and_split_into_others() {
    let own = draw(7, |key| key.random_uniform(F64, &[4]));
    assert_eq!(own, draw(7, |key| key.random_uniform(F64, &[4])));
    let second = draw(7, |key| key.random_split::<2>()[1].random_uniform(F64, &[4]));
    assert_eq!(
        second,
        draw(7, |key| key.random_fold_in(key.builder().int(S32, 1)).random_uniform(F64, &[4]))
    );
    let first = draw(7, |key| key.random_split::<2>()[0].random_uniform(F64, &[4]));
    let mut all = [own, first, second, draw(8, |key| key.random_uniform(F64, &[4]))].concat();
    all.sort_by(f64::total_cmp);
    all.dedup();
    assert_eq!(all.len(), 16);
}

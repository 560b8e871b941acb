//! Broadcasting, arranging, products, reductions, indexing and sorting.

use super::*;
use phlox_shape::ElementType::*;

#[test]
fn operators_broadcast_as_numpy_does() {
    gives("{{0,2,4},{3,5,7}}", |b| counting(b, &[2, 3]) + counting(b, &[3]));
    gives("{{0,-1,-2},{1,0,-1}}", |b| counting(b, &[2, 1]) - counting(b, &[1, 3]));
    gives("{{9,9},{0,1}}", |b| counting(b, &[2, 1]).gt(0).select(counting(b, &[2]), 9));
    gives("{{0,0},{1,1}}", |b| counting(b, &[2, 1]).broadcast(&[2, 2], &[0, 1]));
    gives("{{},{}}", |b| counting(b, &[2, 1]) * counting(b, &[0]));
    gives("{3,1}", |b| {
        let mut x = (1.0 - counting(b, &[2])).abs();
        x += 0.5f32;
        2 * x
    });
    fails("f64[2,3] and f64[2] differ", |b| counting(b, &[2, 3]) + counting(b, &[2]));
    fails("does not broadcast to [3]", |b| counting(b, &[1, 3]).broadcast_to(&[3]));
    let b = Builder::exact("importer");
    assert!(b.finish(counting(&b, &[2, 3]) + counting(&b, &[3])).is_err());
}

#[test]
fn dimensions_are_arranged() {
    gives("{{0,1,2,3},{4,5,6,7}}", |b| counting(b, &[2, 2, 2]).flatten(1..));
    gives("{{0},{1}}", |b| counting(b, &[1, 2]).squeeze(0).unsqueeze(1));
    gives("{{0,2},{1,3}}", |b| b.stack(&counting(b, &[4]).split::<2>(0), 1));
    gives("{{0,2},{1,3}}", |b| counting(b, &[2, 2]).swap_dims(1, 0));
    fails("not of size 1", |b| counting(b, &[2]).squeeze(0));
    fails("range is outside", |b| counting(b, &[2]).flatten(1..3));
    fails("no 2 equal parts", |b| counting(b, &[3]).split::<2>(0)[0]);
    fails("has no dimension 4", |b| counting(b, &[counting(b, &[3]).size(4)]));
}

/// Sums the products for every value of every letter.
fn naive_einsum(equation: &str, dims: &[&[usize]]) -> Vec<f64> {
    let (inputs, output) = equation.split_once("->").unwrap();
    let terms = || inputs.split(',').zip(dims);
    let mut sizes = std::collections::BTreeMap::new();
    for (letter, &size) in terms().flat_map(|(term, dims)| term.chars().zip(*dims)) {
        sizes.entry(letter).and_modify(|known: &mut usize| *known = size.max(*known)).or_insert(size);
    }
    let mut sums = vec![0.0; output.chars().map(|letter| sizes[&letter]).product()];
    for mut rest in 0..sizes.values().product() {
        let mut at = sizes.clone();
        at.values_mut().for_each(|size| (*size, rest) = (rest % *size, rest / *size));
        let element = |(term, dims): (&str, &&[usize])| {
            term.chars().zip(*dims).fold(0, |n, (letter, size)| n * size + at[&letter] % size) as f64 + 1.0
        };
        sums[output.chars().fold(0, |n, l| n * sizes[&l] + at[&l])] += terms().map(element).product::<f64>();
    }
    sums
}

#[test]
fn einsum_and_batched_products_equal_their_sums() {
    let cases: [(_, _, &[&[usize]]); 14] = [
        ("ij, jk", "ij,jk->ik", &[&[2, 3], &[3, 4]]),
        ("ba", "ba->ab", &[&[2, 3]]),
        ("aB", "aB->Ba", &[&[2, 3]]),
        ("ii", "ii->", &[&[3, 3]]),
        ("ijii->ji", "ijii->ji", &[&[2, 3, 2, 2]]),
        ("i,j,", "i,j,->ij", &[&[2], &[3], &[]]),
        ("ab,cd,bc,ce->da", "ab,cd,bc,ce->da", &[&[2, 3], &[4, 2], &[3, 4], &[4, 2]]),
        ("i...,...i", "iab,bi->ab", &[&[2, 3, 1], &[4, 2]]),
        ("ij,ij->i", "ij,ij->i", &[&[2, 1], &[2, 3]]),
        ("@", "bij,bjk->bik", &[&[2, 1, 2], &[2, 2, 1]]),
        ("@", "abij,bjk->abik", &[&[2, 1, 2, 3], &[4, 3, 2]]),
        ("@", "j,bjk->bk", &[&[3], &[2, 3, 2]]),
        ("@", "bij,j->bi", &[&[2, 2, 3], &[3]]),
        ("@", "j,j->", &[&[3], &[3]]),
    ];
    for (equation, explicit, dims) in cases {
        let result = run(|b| {
            let x: Vec<_> = dims.iter().map(|dims| counting(b, dims) + 1.0).collect();
            if equation == "@" { x[0].batch_matmul(x[1]) } else { b.einsum(equation, &x) }
        });
        assert_eq!(result.to_vec::<f64>().unwrap(), naive_einsum(explicit, dims), "{equation}");
        assert_eq!(result.as_array().unwrap().shape().rank(), explicit.split("->").last().unwrap().len());
    }
    for (equation, cause) in [
        ("ij", "names 1 operands"),
        ("ij,jk", "`j` has the sizes 3 and 2"),
        ("ii,jk", "two sizes"),
        ("i,jk", "does not fit the rank"),
        ("ij,ij->k", "in no operand"),
        ("ij,ij->ii", "twice"),
        ("...j,ij->i", "lacks"),
        ("i.,ij", "not a letter"),
    ] {
        fails(cause, |b| b.einsum(equation, &[counting(b, &[2, 3]); 2]));
    }
    fails("cannot multiply", |b| counting(b, &[2, 1]).batch_matmul(counting(b, &[3, 2])));
}

#[test]
fn reductions() {
    gives("{{1},{4}} {{3,5,7}} {{2},{5}} {{0}} {0,60}", |b| {
        let x = counting(b, &[2, 3]);
        let kept = [x.mean_keepdim(&[1]), x.sum_keepdim(&[0]), x.max_keepdim(&[1]), x.min_keepdim(&[0, 1])];
        b.tuple(&[b.tuple(&kept), x.product(&[1])])
    });
    gives("{{0,1,3},{3,7,12}}", |b| counting(b, &[2, 3]).cumsum(1));
    gives("-128 255 false -448 inf", |b| {
        let [s8, u8, pred, f8, f16] = [S8, U8, Pred, F8E4M3Fn, F16].map(|ty| counting(b, &[0]).convert(ty));
        b.tuple(&[
            s8.reduce_max(&[0]),
            u8.reduce_min(&[0]),
            pred.reduce_max(&[0]),
            f8.reduce_max(&[0]),
            f16.reduce_min(&[0]),
        ])
    });
    // The sum overflows f16.
    gives("1000", |b| b.int(F16, 1000).splat(&[100]).mean(&[0]));
    gives("{1,1,0} {0,1,0}", |b| {
        let (nan, low) = (f32::NAN, f32::NEG_INFINITY);
        let x = b.constant(vec![1.0, 3.0, 3.0, 5.0, nan, nan, low, low, low]).reshape(&[3, 3]);
        b.tuple(&[x.argmax(1), x.argmin(1)])
    });
    fails("is empty", |b| counting(b, &[0]).argmax(0));
    fails("floating-point", |b| b.iota(S32, &[2], 0).mean(&[0]));
}

#[test]
fn indexing() {
    gives("{{{2,0},{2,2}},{{5,3},{5,5}}}", |b| {
        counting(b, &[2, 3]).take(b.constant(vec![2, 0, -1, 7]).reshape(&[2, 2]), 1)
    });
    gives("299", |b| counting(b, &[300]).take(b.int(S8, -1), 0));
    gives("{{2},{3}}", |b| counting(b, &[2, 3]).take_along(b.constant(vec![2u8, 0]).unsqueeze(1), 1));
    gives("{{2,0},{5,3}}", |b| counting(b, &[2, 3]).take_along(b.constant(vec![-1, 0]).unsqueeze(0), 1));
    gives("{{0,1},{4,5}} {{0,1},{2,3}} {{0,1},{2,5}}", |b| {
        let (x, rows) = (counting(b, &[2, 2]), b.constant(vec![1, 5, -1]));
        b.tuple(&[
            x.index_add(rows, 1, 0),
            x.index_set(b.int(S32, -3), 9, 0),
            x.index_add(rows, counting(b, &[2]), 0),
        ])
    });
    gives("{{0,9},{9,3}} {{0,10},{11,3}}", |b| {
        let (x, columns) = (counting(b, &[2, 2]), b.constant(vec![1, 0]).unsqueeze(1));
        b.tuple(&[x.scatter_set(columns, 9, 1), x.scatter_add(columns, 9, 1)])
    });
    gives("{{0,1,1},{3,4,4}}", |b| {
        let x = counting(b, &[2, 3]);
        x.dynamic_update_slice_dim(1, b.int(S32, 2), x.dynamic_slice_dim(1, b.int(U8, 1), 1))
    });
    fails("must be integers", |b| counting(b, &[2]).take(counting(b, &[2]), 0));
    fails("differ in rank", |b| counting(b, &[2, 2]).take_along(b.int(S32, 0), 0));
}

#[test]
fn sorting_is_stable_and_nan_is_greatest() {
    gives("{-1,0,-0.0,2,-nan} {4,1,3,2,0} {0,2,1,3,4} {3,2,1} {3,2} {2,0}", |b| {
        let (x, n) = (b.constant(vec![-f32::NAN, 0.0, 2.0, -0.0, -1.0]), b.constant(vec![2, 1, 3]));
        let (values, indices) = n.top_k(2);
        b.tuple(&[x.sort(0), x.argsort(0), x.argsort_descending(0), n.sort_descending(0), values, indices])
    });
}

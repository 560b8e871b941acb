//! Eigenvalues and singular values of matrices that are large enough to be divided, and that make that hard.

use super::*;

/// Hermitian matrices, and ones of any shape.
fn hard(ty: ElementType, rows: usize, n: usize) -> Vec<Matrix> {
    let (noise, thin) =
        (Matrix::random(ty, rows.max(n), rows.max(n), 1), Matrix::random(ty, rows.max(n), 3, 2));
    let hermitian = |i: usize, j: usize| noise.at(i, j) + noise.at(j, i).conj();
    let bands = |diagonal: &dyn Fn(usize) -> f64, beside: &dyn Fn(usize) -> f64| {
        Matrix::new(rows, n, |i, j| [diagonal(i), beside(i.min(j)), 0.0][i.abs_diff(j).min(2)].into())
    };
    vec![
        Matrix::new(rows, n, hermitian),
        Matrix::new(rows, n, |i, j| hermitian(i, j) * 0.5f64.powi((i + j) as i32)),
        Matrix::new(rows, n, |i, j| if (i * j + i + j) % 29 == 3 { hermitian(i, j) } else { C::ZERO }),
        thin.times(&thin.adjoint()).corner(rows, n),
        bands(&|_| 2.0, &|_| -1.0),
        // Copies of Wilkinson's matrix, barely joined.
        bands(&|i| ((i % 11) as f64 - 5.0).abs(), &|i| if i % 11 == 10 { 1e-9 } else { 1.0 }),
        bands(&|_| 1.0, &|i| 1e-17 * i as f64),
        bands(&|_| 0.0, &|i| (i % 2) as f64),
    ]
}

fn eigh(prefix: char, ty: ElementType, mode: char, all: &[Matrix]) -> Vec<Array> {
    let (target, n) =
        (format!("lapack_{prefix}{}evd_ffi", if ty.is_complex() { "he" } else { "sy" }), all[0].rows);
    run(
        &target,
        &[("uplo", 'L'), ("mode", mode)],
        &[batch(ty, all)],
        &[(ty, &[n, n]), (ty.real(), &[n]), (S32, &[])],
    )
}

fn svd(prefix: char, ty: ElementType, mode: char, all: &[Matrix]) -> Vec<Array> {
    let (m, n) = (all[0].rows, all[0].columns);
    let results = [(ty, &[m, n][..]), (ty.real(), &[m.min(n)]), (ty, &[m, m]), (ty, &[n, n]), (S32, &[])];
    run(&format!("lapack_{prefix}gesdd_ffi"), &[("mode", mode)], &[batch(ty, all)], &results)
}

fn check_eigh(prefix: char, ty: ElementType, all: &[Matrix]) {
    let [with, without] = ['V', 'N'].map(|mode| eigh(prefix, ty, mode, all));
    for (i, a) in all.iter().enumerate() {
        let v = Matrix::of(&with[0], i);
        assert_orthonormal(ty, &v);
        for w in [&with, &without].map(|results| Matrix::of(&results[1], i)) {
            assert!(w.by_columns.is_sorted_by_key(|x| x.re));
            assert_product(ty, &[&v, &diagonal(&w, a.rows, a.rows), &v.adjoint()], a);
        }
    }
}

fn check_svd(prefix: char, ty: ElementType, all: &[Matrix]) {
    let [with, without] = ['A', 'N'].map(|mode| svd(prefix, ty, mode, all));
    for (i, a) in all.iter().enumerate() {
        let [u, vt] = [2, 3].map(|j| Matrix::of(&with[j], i));
        [&u, &vt].into_iter().for_each(|q| assert_orthonormal(ty, q));
        for s in [&with, &without].map(|results| Matrix::of(&results[1], i)) {
            assert!(s.by_columns.is_sorted_by_key(|x| -x.re) && s.by_columns.iter().all(|x| x.re >= 0.0));
            assert_product(ty, &[&u, &diagonal(&s, a.rows, a.columns), &vt], a);
        }
    }
}

#[test]
fn graded_sparse_and_clustered_matrices() {
    for ((prefix, ty), n) in [(TYPES[1], 45), (TYPES[3], 33)] {
        let _mode = FloatMode::enter(ty.is_complex());
        check_eigh(prefix, ty, &hard(ty, n, n));
        check_svd(prefix, ty, &hard(ty, n, n + 3));
    }
}

#[test]
fn single_precision_is_reduced_as_it_is() {
    let (_mode, (prefix, ty)) = (FloatMode::enter(false), TYPES[0]);
    check_eigh(prefix, ty, &hard(ty, 129, 129)[1..2]);
    check_svd(prefix, ty, &hard(ty, 131, 129)[3..4]);
}

/// The matrix is dealt out in parts, which threads share.
#[test]
fn a_shared_reduction_gives_the_same_bits() {
    let (_mode, a) = (FloatMode::enter(false), Matrix::random(F64, 600, 64, 0));
    let results = run(
        "lapack_dgeqrf_ffi",
        &[],
        &[batch(F64, std::slice::from_ref(&a))],
        &[(F64, &[600, 64]), (F64, &[64])],
    );
    let r = Matrix::of(&results[0], 0).corner(64, 64).triangle(false, 0.0);
    assert_product(F64, &[&r.adjoint(), &r], &a.adjoint().times(&a));
    let a = Matrix::random(F64, 285, 285, 0);
    let s = Matrix::of(&svd('d', F64, 'N', std::slice::from_ref(&a))[1], 0);
    let squares = |x: &Matrix| x.by_columns.iter().map(C::norm_sqr).sum::<f64>();
    assert!((squares(&s) / squares(&a) - 1.0).abs() < 1e-13);
}

#[test]
fn a_diagonal_keeps_its_least_values() {
    let mut expected = Vec::from_iter((0..39).map(|i| 1e-5f64.powi(i)).chain([0.0]));
    let n = expected.len();
    let a = [Matrix::new(n, n, |i, j| if i == j { expected[i * 7 % n].into() } else { C::ZERO })];
    assert_eq!(svd('d', F64, 'N', &a)[1].to_vec(), Ok(expected.clone()));
    expected.reverse();
    assert_eq!(eigh('d', F64, 'N', &a)[1].to_vec(), Ok(expected));
}

//! The factorisations, each checked by multiplying its factors back together. Denormals are flushed, as
//! they are in a run.

mod forms;
mod spectra;

use crate::Threads;
use phlox_calls::{Context, Registry, Site};
use phlox_kernels::FloatMode;
use phlox_shape::ElementType::{C64, C128, F32, F64, S32};
use phlox_shape::{Array, Complex, ElementType, Scalar, Shape};

type C = Complex<f64>;

const TYPES: [(char, ElementType); 4] = [('s', F32), ('d', F64), ('c', C64), ('z', C128)];

#[derive(Clone)]
struct Matrix {
    rows: usize,
    columns: usize,
    by_columns: Vec<C>,
}

impl Matrix {
    fn new(rows: usize, columns: usize, element: impl Fn(usize, usize) -> C) -> Self {
        Self { rows, columns, by_columns: (0..rows * columns).map(|i| element(i % rows, i / rows)).collect() }
    }

    fn random(ty: ElementType, rows: usize, columns: usize, seed: usize) -> Self {
        let noise = |n: usize| {
            let z = ((n + (seed << 32)) as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            ((z ^ z >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 52) as f64 / 2048.0 - 1.0
        };
        let imaginary = f64::from(u8::from(ty.is_complex()));
        Self::new(rows, columns, |i, j| {
            C::new(noise(2 * (i * columns + j)), imaginary * noise(2 * (i * columns + j) + 1))
        })
    }

    fn identity(n: usize) -> Self {
        Self::new(n, n, |i, j| f64::from(u8::from(i == j)).into())
    }

    /// Matrix number `k` of a batch. A batch of vectors has matrices of one column.
    fn of(array: &Array, k: usize) -> Self {
        let dims = array.shape().dims();
        let (rows, columns) = (dims[1], dims.get(2).map_or(1, |&columns| columns));
        Self::new(rows, columns, |i, j| array.get((k * columns + j) * rows + i).to_complex())
    }

    fn at(&self, i: usize, j: usize) -> C {
        self.by_columns[j * self.rows + i]
    }

    fn map(&self, f: impl Fn(usize, usize, C) -> C) -> Self {
        Self::new(self.rows, self.columns, |i, j| f(i, j, self.at(i, j)))
    }

    fn adjoint(&self) -> Self {
        Self::new(self.columns, self.rows, |i, j| self.at(j, i).conj())
    }

    fn corner(&self, rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, |i, j| self.at(i, j))
    }

    /// One triangle, with `other` in the other.
    fn triangle(&self, lower: bool, other: f64) -> Self {
        self.map(|i, j, x| if i == j || (i > j) == lower { x } else { other.into() })
    }

    fn times(&self, other: &Self) -> Self {
        Self::new(self.rows, other.columns, |i, j| {
            (0..self.columns).map(|k| self.at(i, k) * other.at(k, j)).sum()
        })
    }
}

/// Checks a product of `factors` by what it does to a few vectors, which is far cheaper than forming it.
#[track_caller]
fn assert_product(ty: ElementType, factors: &[&Matrix], expected: &Matrix) {
    let probe = Matrix::random(C128, expected.columns, 2, 99);
    let actual = factors.iter().rev().fold(probe.clone(), |x, factor| factor.times(&x));
    let epsilon = if ty.real() == F32 { f32::EPSILON.into() } else { f64::EPSILON };
    let scale = expected.by_columns.iter().fold(0.0, |most: f64, x| most.max(x.norm()));
    let bound = 12.0 * epsilon * scale * expected.rows.max(expected.columns) as f64;
    for (a, e) in actual.by_columns.iter().zip(&expected.times(&probe).by_columns) {
        assert!((a - e).norm() <= bound, "{ty}[{},{}]: {a} is not {e}", expected.rows, expected.columns);
    }
}

#[track_caller]
fn assert_orthonormal(ty: ElementType, q: &Matrix) {
    assert_product(ty, &[&q.adjoint(), q], &Matrix::identity(q.columns));
}

fn batch(ty: ElementType, all: &[Matrix]) -> Array {
    let size = all[0].by_columns.len();
    let element = |i: usize| Scalar::Complex(all[i / size].by_columns[i % size]).to_bits(ty);
    Array::from_fn(ty, [all.len(), all[0].rows, all[0].columns], element).unwrap()
}

fn site(
    target: &str,
    letters: &[(&str, char)],
    operands: &[Array],
    results: &[(ElementType, &[usize])],
) -> Site {
    let config: Vec<_> =
        letters.iter().map(|&(name, letter)| format!("{name} = {} : ui8", letter as u8)).collect();
    let count = &operands[0].shape().dims()[..1];
    let results = Shape::tuple(results.iter().map(|&(ty, dims)| Shape::array(ty, [count, dims].concat())));
    Site::new(target, operands.iter().map(|x| x.shape().clone().into()).collect(), results)
        .with_config(format!("{{{}}}", config.join(", ")).into(), 4)
}

/// Runs a call apart on one thread, and in place on three, which must give the same bits.
fn run(
    target: &str,
    letters: &[(&str, char)],
    operands: &[Array],
    results: &[(ElementType, &[usize])],
) -> Vec<Array> {
    let site = site(target, letters, operands, results);
    let overwritten =
        operands.iter().rposition(|x| x.shape() == &site.results()[0]).filter(|_| !target.contains("geev"));
    let alias = overwritten.map(|operand| (0, if target.contains("gtsv") { 0 } else { operand }));
    let apart = Registry::new().evaluate(&site, operands, &[], Context::default()).unwrap();
    assert!(
        Registry::new().evaluate(&site, operands, alias.as_slice(), Threads(3).context()).unwrap() == apart,
        "{target}"
    );
    apart
}

/// Batches that reach each path: empty, tiny and many, blocked, and split by columns. The second matrix of a
/// batch has rank 1, and the third is zero.
fn cases(ty: ElementType, largest: usize) -> impl Iterator<Item = Vec<Matrix>> {
    let sizes = [
        (2, 0, 3),
        (1, 3, 0),
        (1, 1, 1),
        (3, 5, 2),
        (203, 4, 4),
        (9, 3, 7),
        (3, 45, 41),
        (1, 70, 20),
        (1, 40, largest),
    ];
    sizes.into_iter().map(move |(count, rows, columns)| {
        let matrix = |k: usize| match k {
            1 | 2 => Matrix::new(rows, columns, |_, _| (2.0 - k as f64).into()),
            _ => Matrix::random(ty, rows, columns, k),
        };
        (0..count).map(matrix).collect()
    })
}

#[test]
fn cholesky_reads_one_triangle_and_reports_failure() {
    let _mode = FloatMode::enter(false);
    for ((prefix, ty), (n, uplo)) in
        TYPES.into_iter().flat_map(|ty| [(3, 'L'), (5, 'U'), (70, 'L'), (33, 'U')].map(|n| (ty, n)))
    {
        let x = Matrix::random(ty, n, 3, 0);
        let a = x.times(&x.adjoint()).map(|i, j, x| x + f64::from(u8::from(i == j)));
        let operand = batch(ty, &[a.triangle(uplo == 'L', f64::NAN), a.map(|_, _, x| -x)]);
        let results = run(
            &format!("lapack_{prefix}potrf_ffi"),
            &[("uplo", uplo)],
            &[operand],
            &[(ty, &[n, n]), (S32, &[])],
        );
        let factor = Matrix::of(&results[0], 0);
        let lower = if uplo == 'L' { factor } else { factor.adjoint() };
        assert_product(ty, &[&lower, &lower.adjoint()], &a);
        assert_eq!(results[1].to_vec(), Ok(vec![0, 1]));
    }
}

#[test]
fn cholesky_reports_the_first_minor_that_is_not_positive() {
    let _mode = FloatMode::enter(false);
    for (i, n) in [0, 1, 5, 12, 13, 70, 150, 400].into_iter().enumerate() {
        let ((prefix, ty), uplo) = (TYPES[i % 4], ['L', 'U', 'U'][i % 3]);
        // Each order has a pivot that is negative, zero or NaN, and so has the last.
        let orders = [n / 2, 0, n * 9 / 10];
        let spoilt = |order: usize, pivot: f64| {
            Matrix::identity(n).map(|i, j, x| {
                if order > 0 && i == j && (i + 1 == order || i + 1 == n) { pivot.into() } else { x }
            })
        };
        for pivot in [-1.0, 0.0, f64::NAN] {
            let operand = batch(ty, &orders.map(|order| spoilt(order, pivot)));
            let target = format!("lapack_{prefix}potrf_ffi");
            let results = run(&target, &[("uplo", uplo)], &[operand], &[(ty, &[n, n]), (S32, &[])]);
            assert_eq!(
                results[1].to_vec(),
                Ok(orders.map(|order| order as i32).to_vec()),
                "{ty} {n} {pivot}"
            );
        }
    }
}

#[test]
fn lu_reports_the_first_zero_pivot() {
    for (count, n, order) in [(1, 5, 3), (9, 5, 5), (2, 45, 29)] {
        let a = Matrix::random(F64, n, n, 0)
            .map(|_, j, x| if j + 1 == order || j + 1 == n { C::ZERO } else { x });
        let results = run(
            "lapack_dgetrf_ffi",
            &[],
            &[batch(F64, &vec![a; count])],
            &[(F64, &[n, n]), (S32, &[n]), (S32, &[])],
        );
        assert_eq!(results[2].to_vec(), Ok(vec![order as i32; count]));
    }
}

#[test]
fn gesdd_calls_a_nan_an_illegal_argument() {
    let x = batch(F32, &[Matrix::identity(2), Matrix::identity(2).triangle(false, f64::NAN)]);
    let (square, vector) = ((F32, &[2, 2][..]), (F32, &[2][..]));
    let results =
        run("lapack_sgesdd_ffi", &[("mode", 'A')], &[x], &[square, vector, square, square, (S32, &[])]);
    assert_eq!(results[4].to_vec(), Ok(vec![0, -4]));
}

#[test]
fn triangular_solves_in_every_variant() {
    let _mode = FloatMode::enter(false);
    for ((prefix, ty), variant) in TYPES.into_iter().flat_map(|ty| (0..48).map(move |variant| (ty, variant)))
    {
        let [left, lower, unit, small] = [0, 1, 2, 3].map(|bit| variant >> bit & 1 == 1);
        let ((m, n), operation) = (if small { (3, 2) } else { (19, 35) }, ['N', 'T', 'C'][variant / 16]);
        let (order, pick) =
            (if left { m } else { n }, |yes: bool, letters: [char; 2]| letters[usize::from(!yes)]);
        let a = Matrix::random(ty, order, order, 0).map(|i, j, x| if i == j { x + 3.0 } else { x / 8.0 });
        let b = Matrix::random(ty, m, n, 1);
        let mut operands =
            vec![batch(ty, &[a.triangle(lower, f64::NAN)]), batch(ty, std::slice::from_ref(&b))];
        operands.extend(small.then(|| Array::from_scalar(ty, Scalar::Int(2))));
        let letters = [
            ("side", pick(left, ['L', 'R'])),
            ("uplo", pick(lower, ['L', 'U'])),
            ("diag", pick(unit, ['U', 'N'])),
            ("trans_x", operation),
        ];
        let x = Matrix::of(
            &run(&format!("lapack_{prefix}trsm_ffi"), &letters, &operands, &[(ty, &[m, n])])[0],
            0,
        );
        let a = a.triangle(lower, 0.0).map(|i, j, x| if i == j && unit { 1.0.into() } else { x });
        let a = if operation == 'N' {
            a
        } else {
            a.adjoint().map(|_, _, x| if operation == 'T' { x.conj() } else { x })
        };
        assert_product(
            ty,
            &if left { [&a, &x] } else { [&x, &a] },
            &b.map(|_, _, x| if small { x * 2.0 } else { x }),
        );
    }
}

#[test]
fn lu_pivots_and_survives_singular_matrices() {
    let _mode = FloatMode::enter(false);
    for ((prefix, ty), all) in TYPES.into_iter().flat_map(|ty| cases(ty.1, 170).map(move |all| (ty, all))) {
        let (m, n, k) = (all[0].rows, all[0].columns, all[0].rows.min(all[0].columns));
        let results = run(
            &format!("lapack_{prefix}getrf_ffi"),
            &[],
            &[batch(ty, &all)],
            &[(ty, &[m, n]), (S32, &[k]), (S32, &[])],
        );
        for (i, a) in all.iter().enumerate() {
            let (both, mut rows) = (Matrix::of(&results[0], i), (0..m).collect::<Vec<_>>());
            (0..k).for_each(|j| rows.swap(j, results[1].bits(i * k + j) as usize - 1));
            let l = both.corner(m, k).triangle(true, 0.0).map(|i, j, x| if i == j { 1.0.into() } else { x });
            assert_product(
                ty,
                &[&l, &both.corner(k, n).triangle(false, 0.0)],
                &a.map(|i, j, _| a.at(rows[i], j)),
            );
            assert!(l.by_columns.iter().all(|x| x.norm() < 1.42));
            assert_eq!(results[2].bits(i), if k > 0 && matches!(i, 1 | 2) { 3 - i as u128 } else { 0 });
        }
    }
}

#[test]
fn qr_gives_reflectors_that_multiply_out() {
    for keep_denormals in [false, true] {
        let _mode = FloatMode::enter(keep_denormals);
        check_qr();
    }
}

fn check_qr() {
    for ((prefix, ty), all) in TYPES.into_iter().flat_map(|ty| cases(ty.1, 170).map(move |all| (ty, all))) {
        let (m, n, k) = (all[0].rows, all[0].columns, all[0].rows.min(all[0].columns));
        let results =
            run(&format!("lapack_{prefix}geqrf_ffi"), &[], &[batch(ty, &all)], &[(ty, &[m, n]), (ty, &[k])]);
        let factored: Vec<_> = (0..all.len()).map(|i| Matrix::of(&results[0], i)).collect();
        let square: Vec<_> = factored
            .iter()
            .map(|a| Matrix::new(m, m, |i, j| if j < k { a.at(i, j) } else { 7.0.into() }))
            .collect();
        let target = format!("lapack_{prefix}{}gqr_ffi", if ty.is_complex() { "un" } else { "or" });
        let qs = run(&target, &[], &[batch(ty, &square), results[1].clone()], &[(ty, &[m, m])]);
        for (i, a) in all.iter().enumerate() {
            assert_orthonormal(ty, &Matrix::of(&qs[0], i));
            assert_product(ty, &[&Matrix::of(&qs[0], i), &factored[i].triangle(false, 0.0)], a);
        }
    }
}

fn diagonal(values: &Matrix, rows: usize, columns: usize) -> Matrix {
    Matrix::new(rows, columns, |i, j| if i == j { values.at(i, 0) } else { 0.0.into() })
}

/// Scales whose squares the type cannot hold.
fn extreme(ty: ElementType, i: usize) -> f64 {
    2f64.powi([0, 1, 0, -1][i % 4] * if ty.real() == F32 { 80 } else { 700 })
}

#[test]
fn eigh_reads_one_triangle() {
    let _mode = FloatMode::enter(false);
    for ((prefix, ty), all) in TYPES.into_iter().flat_map(|ty| cases(ty.1, 30).map(move |all| (ty, all))) {
        let (n, uplo) = (all[0].rows, ['L', 'U'][all.len() % 2]);
        let hermitian = |(i, x): (usize, &Matrix)| x.times(&x.adjoint()).map(|_, _, x| x * extreme(ty, i));
        let all: Vec<_> = all.iter().take(9).enumerate().map(hermitian).collect();
        let operand = batch(ty, &all.iter().map(|a| a.triangle(uplo == 'L', f64::NAN)).collect::<Vec<_>>());
        let target = format!("lapack_{prefix}{}evd_ffi", if ty.is_complex() { "he" } else { "sy" });
        let results = run(
            &target,
            &[("uplo", uplo), ("mode", 'V')],
            &[operand],
            &[(ty, &[n, n]), (ty.real(), &[n]), (S32, &[])],
        );
        for (i, a) in all.iter().enumerate() {
            let (v, w) = (Matrix::of(&results[0], i), Matrix::of(&results[1], i));
            assert!(w.by_columns.is_sorted_by_key(|x| x.re) && results[2].bits(i) == 0);
            assert_orthonormal(ty, &v);
            assert_product(ty, &[&v, &diagonal(&w, n, n), &v.adjoint()], a);
        }
    }
}

#[test]
fn svd_in_every_mode() {
    let _mode = FloatMode::enter(false);
    for ((prefix, ty), all) in TYPES.into_iter().flat_map(|ty| cases(ty.1, 50).map(move |all| (ty, all))) {
        let (m, n, k) = (all[0].rows, all[0].columns, all[0].rows.min(all[0].columns));
        let all: Vec<_> =
            all.iter().take(9).enumerate().map(|(i, a)| a.map(|_, _, x| x * extreme(ty, i))).collect();
        let svd = |mode: char, left: usize, right: usize| {
            let results =
                [(ty, &[m, n][..]), (ty.real(), &[k]), (ty, &[m, left]), (ty, &[right, n]), (S32, &[])];
            run(&format!("lapack_{prefix}gesdd_ffi"), &[("mode", mode)], &[batch(ty, &all)], &results)
        };
        let values = svd('N', m, n).swap_remove(1);
        for results in [svd('A', m, n), svd('S', k, k)] {
            for (i, a) in all.iter().enumerate() {
                let (s, [u, vt]) = (Matrix::of(&values, i), [2, 3].map(|j| Matrix::of(&results[j], i)));
                assert!(s.by_columns.is_sorted_by_key(|x| -x.re) && results[4].bits(i) == 0);
                assert_orthonormal(ty, &u);
                assert_orthonormal(ty, &vt.adjoint());
                for s in [s, Matrix::of(&results[1], i)] {
                    assert_product(ty, &[&u, &diagonal(&s, u.columns, vt.rows), &vt], a);
                }
            }
        }
    }
}

/// These orders are divided and conquered, where close and equal values are the hard cases.
#[test]
fn large_spectra_with_clusters() {
    let (_mode, n) = (FloatMode::enter(false), 140);
    let thin = Matrix::random(F64, n, 5, 0);
    let band = |i: usize, j: usize| [(i as f64 - 69.5).abs(), 1.0, 0.0][i.abs_diff(j).min(2)].into();
    let all = [thin.times(&thin.adjoint()), Matrix::identity(n), Matrix::new(n, n, band)];
    let (x, square, vector) = ([batch(F64, &all)], (F64, &[n, n][..]), (F64, &[n][..]));
    let evaluate = |site| Registry::new().evaluate(&site, &x, &[], Context::default()).unwrap();
    let eigh = evaluate(site(
        "lapack_dsyevd_ffi",
        &[("uplo", 'L'), ("mode", 'V')],
        &x,
        &[square, vector, (S32, &[])],
    ));
    let svd = evaluate(site(
        "lapack_dgesdd_ffi",
        &[("mode", 'A')],
        &x,
        &[square, vector, square, square, (S32, &[])],
    ));
    for (i, a) in all.iter().enumerate() {
        let [v, w, s, u, vt] = [&eigh[0], &eigh[1], &svd[1], &svd[2], &svd[3]].map(|x| Matrix::of(x, i));
        [&v, &u, &vt].into_iter().for_each(|q| assert_orthonormal(F64, q));
        assert_product(F64, &[&v, &diagonal(&w, n, n), &v.adjoint()], a);
        assert_product(F64, &[&u, &diagonal(&s, n, n), &vt], a);
    }
}

/// faer's divide and conquer gives this matrix's decomposition to only three digits.
#[test]
fn svd_of_a_sparse_matrix_keeps_its_digits() {
    let (n, mut state) = (140, 14u64);
    let mut a = Matrix::new(n, n, |_, _| 0.0.into());
    for _ in 0..n {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let [row, column, value] = [48, 32, 16].map(|shift| usize::from((state >> shift) as u16));
        a.by_columns[column % n * n + row % n] = (value as f64 / 32768.0 - 1.0).into();
    }
    let (x, square) = ([batch(F64, std::slice::from_ref(&a))], (F64, &[n, n][..]));
    let [values, all] = ['N', 'A'].map(|mode| {
        let site = site(
            "lapack_dgesdd_ffi",
            &[("mode", mode)],
            &x,
            &[square, (F64, &[n]), square, square, (S32, &[])],
        );
        Registry::new().evaluate(&site, &x, &[], Context::default()).unwrap()
    });
    let [s, u, vt] = [&values[1], &all[2], &all[3]].map(|x| Matrix::of(x, 0));
    assert_product(F64, &[&u, &diagonal(&s, n, n), &vt], &a);
}

#[test]
fn a_matrix_that_is_not_finite_fails_alone() {
    let x = batch(F32, &[Matrix::identity(2).triangle(false, f64::INFINITY), Matrix::identity(2)]);
    let (square, vector) = ((F32, &[2, 2][..]), (F32, &[2][..]));
    let eigh = run(
        "lapack_ssyevd_ffi",
        &[("uplo", 'L'), ("mode", 'V')],
        std::slice::from_ref(&x),
        &[square, vector, (S32, &[])],
    );
    let svd = run("lapack_sgesvd_ffi", &[("mode", 'A')], &[x], &[square, vector, square, square, (S32, &[])]);
    for results in [eigh, svd] {
        assert_eq!(format!("{:?}", results[1].to_vec::<f32>().unwrap()), "[NaN, NaN, 1.0, 1.0]");
        assert_eq!(results.last().unwrap().to_vec(), Ok(vec![1, 0]));
    }
}

#[test]
fn xlas_own_targets_are_row_major() {
    let rounded =
        |x: &Array| x.to_vec::<f64>().unwrap().iter().map(|x| (x * 1e9).round() / 1e9).collect::<Vec<_>>();
    let a = Array::from_slice([1, 3, 2], &[3f64, 3.0, 4.0, 4.0, 0.0, 2.0]).unwrap();
    let factored = run("Qr", &[], &[a], &[(F64, &[3, 2]), (F64, &[2])]);
    assert_eq!(rounded(&factored[0])[..3], [-5.0, -5.0, 0.5]);
    let q = run("ProductOfElementaryHouseholderReflectors", &[], &factored, &[(F64, &[3, 2])]);
    assert_eq!(rounded(&q[0]).iter().map(|x| x.abs()).collect::<Vec<_>>(), [0.6, 0.0, 0.8, 0.0, 0.0, 1.0]);
    let a = [Array::from_slice([1, 2, 2], &[2f64, 3.0, 1.0, 2.0]).unwrap()];
    for (config, expected) in [("1,1,15,1e-6", [1.0, 3.0]), ("0,1,15,1e-6", [-1.0, 5.0])] {
        let site = site("Eigh", &[], &a, &[(F64, &[2, 2]), (F64, &[2])]).with_config(config.into(), 1);
        assert_eq!(
            rounded(&Registry::new().evaluate(&site, &a, &[], Context::default()).unwrap()[1]),
            expected
        );
    }
}

#[test]
fn wrong_sites_are_refused_at_load() {
    let x = [batch(F32, &[Matrix::identity(2)])];
    for (target, letter, message) in [
        ("lapack_dpotrf_ffi", 'L', "the operands must be (f64[1,2,2]), but are (f32[1,2,2])"),
        ("lapack_spotrf_ffi", 'L', "the results must be (f32[1,2,2], s32[1]), but are (f32[1,2,2])"),
        ("lapack_spotrf_ffi", 'X', "the attribute `uplo` must be the code of a letter of LU"),
        ("lapack_strsm_ffi", 'L', "operand 1 must be a matrix, or a batch of them"),
        ("lapack_sheevd_ffi", 'L', "no function of that name is registered"),
    ] {
        let error =
            Registry::new().load(&site(target, &[("uplo", letter)], &x, &[(F32, &[2, 2])])).err().unwrap();
        assert_eq!(error.message(), format!("custom call `{target}`: {message}"));
    }
}

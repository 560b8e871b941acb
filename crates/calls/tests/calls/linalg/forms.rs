//! The rarer routines: Hessenberg, tridiagonal and Schur forms, general eigenvalues, and more of QR.

use super::*;

/// The routine with the first name for real numbers, and the second for complex ones.
fn target(prefix: char, ty: ElementType, names: [&str; 2]) -> String {
    format!("lapack_{prefix}{}_ffi", names[usize::from(ty.is_complex())])
}

/// The product of the reflectors in a matrix's columns, of which the first has its 1 in row `first`.
fn reflected(a: &Matrix, taus: &Matrix, first: usize) -> Matrix {
    (0..taus.rows).fold(Matrix::identity(a.rows), |q, k| {
        let v = Matrix::new(a.rows, 1, |i, _| {
            if i > first + k { a.at(i, k) } else { f64::from(u8::from(i == first + k)).into() }
        });
        let moved = q.times(&v);
        q.map(|i, j, x| x - taus.at(k, 0) * moved.at(i, 0) * v.at(j, 0).conj())
    })
}

/// Matrices that are random, of rank 1, zero, a cycle, a Jordan block, and a rotation in each plane.
fn squares(ty: ElementType, n: usize) -> Vec<Matrix> {
    let pattern = |f: &dyn Fn(usize, usize) -> f64| Matrix::new(n, n, |i, j| f(i, j).into());
    vec![
        Matrix::random(ty, n, n, 0).map(|_, _, x| x * extreme(ty, n)),
        pattern(&|_, _| 1.0),
        pattern(&|_, _| 0.0),
        pattern(&|i, j| f64::from(u8::from(i == (j + 1) % n))),
        pattern(&|i, j| f64::from(u8::from(i == j || i == j + 1))),
        pattern(&|i, j| if i ^ j == 1 { i as f64 - j as f64 } else { 0.0 }),
    ]
}

fn typed_sizes() -> impl Iterator<Item = (char, ElementType, usize)> {
    TYPES.into_iter().flat_map(|(prefix, ty)| [0, 1, 2, 3, 7, 21].map(|n| (prefix, ty, n)))
}

#[test]
fn hessenberg_and_tridiagonal_forms() {
    let _mode = FloatMode::enter(false);
    for (prefix, ty, n) in typed_sizes() {
        let (all, band) = (squares(ty, n), [n.saturating_sub(1)]);
        let settings = [("low", '\x01'), ("high", n as u8 as char)];
        let results = run(
            &target(prefix, ty, ["gehrd"; 2]),
            &settings,
            &[batch(ty, &all)],
            &[(ty, &[n, n]), (ty, &band), (S32, &[])],
        );
        for (i, a) in all.iter().enumerate() {
            let both = Matrix::of(&results[0], i);
            let (q, h) = (
                reflected(&both, &Matrix::of(&results[1], i), 1),
                both.map(|i, j, x| if i > j + 1 { C::ZERO } else { x }),
            );
            assert_product(ty, &[&q, &h, &q.adjoint()], a);
        }
        let a = all[0].map(|i, j, x| x + all[0].at(j, i).conj());
        for uplo in ['L', 'U'] {
            let shapes = [(ty, &[n, n][..]), (ty.real(), &[n]), (ty.real(), &band), (ty, &band), (S32, &[])];
            let operand = batch(ty, &[a.triangle(uplo == 'L', 7.0)]);
            let results =
                run(&target(prefix, ty, ["sytrd", "hetrd"]), &[("uplo", uplo)], &[operand], &shapes);
            let mirrored = |x: Matrix| {
                if uplo == 'L' { x } else { x.map(|i, j, _| x.at(x.rows - 1 - i, x.columns - 1 - j)) }
            };
            let [both, d, e, taus] = [0, 1, 2, 3].map(|k| mirrored(Matrix::of(&results[k], 0)));
            let t = a.map(|i, j, _| {
                if i == j {
                    d.at(i, 0)
                } else if i.abs_diff(j) == 1 {
                    e.at(i.min(j), 0)
                } else {
                    C::ZERO
                }
            });
            let q = reflected(&both, &taus, 1);
            assert_product(ty, &[&q, &t, &q.adjoint()], &mirrored(a.clone()));
            assert!((0..n).all(|j| (0..j).all(|i| both.at(i, j) == 7.0.into())));
        }
    }
}

/// The eigenvalues of matrix `k`, from one array of complex numbers or two of their parts.
fn eigenvalues(parts: &[Array], k: usize) -> Matrix {
    let imaginary = parts.get(1).map(|part| Matrix::of(part, k));
    Matrix::of(&parts[0], k)
        .map(|i, _, x| x + imaginary.as_ref().map_or(C::ZERO, |part| part.at(i, 0) * C::I))
}

#[test]
fn schur_forms_are_standard() {
    let _mode = FloatMode::enter(false);
    for (prefix, ty, n) in typed_sizes() {
        let (all, parts) = (squares(ty, n), if ty.is_complex() { 1 } else { 2 });
        let (square, vector) = ((ty, &[n, n][..]), (ty, &[n][..]));
        let shapes = [&[square; 2], &[vector; 2][..parts], &[(S32, &[][..]); 2]].concat();
        let results = run(
            &target(prefix, ty, ["gees"; 2]),
            &[("mode", 'V'), ("sort", 'N')],
            &[batch(ty, &all)],
            &shapes,
        );
        for (k, a) in all.iter().enumerate() {
            let ([t, z], values) =
                ([0, 1].map(|i| Matrix::of(&results[i], k)), eigenvalues(&results[2..2 + parts], k));
            assert_eq!(results[3 + parts].bits(k), 0);
            assert_orthonormal(ty, &z);
            assert_product(ty, &[&z, &t, &z.adjoint()], a);
            for j in 0..n {
                let is_pair = !ty.is_complex() && values.at(j, 0).im > 0.0;
                assert!((j + 1 + usize::from(is_pair)..n).all(|i| t.at(i, j) == C::ZERO));
                assert_eq!(values.at(j, 0).re, t.at(j, j).re);
                assert!(
                    !is_pair
                        || values.at(j + 1, 0) == values.at(j, 0).conj()
                            && t.at(j, j + 1).re.signum() != t.at(j + 1, j).re.signum()
                );
            }
        }
    }
}

fn eig(prefix: char, ty: ElementType, all: &[Matrix]) -> Vec<(Matrix, [Matrix; 2], i32)> {
    let (n, parts) = (all[0].rows, if ty.is_complex() { 1 } else { 2 });
    let (square, vector) = ((if ty.real() == F32 { C64 } else { C128 }, &[n, n][..]), (ty, &[n][..]));
    let shapes = [&[vector; 2][..parts], &[square, square, (S32, &[])]].concat();
    let results = run(
        &target(prefix, ty, ["geev"; 2]),
        &[("compute_left", 'V'), ("compute_right", 'V')],
        &[batch(ty, all)],
        &shapes,
    );
    let one = |k| {
        (
            eigenvalues(&results[..parts], k),
            [0, 1].map(|i| Matrix::of(&results[parts + i], k)),
            results[parts + 2].bits(k) as i32,
        )
    };
    (0..all.len()).map(one).collect()
}

#[test]
fn eigenvectors_on_both_sides_are_normalised() {
    let _mode = FloatMode::enter(false);
    for (prefix, ty, n) in typed_sizes() {
        let all = squares(ty, n);
        for (a, (values, [left, right], info)) in all.iter().zip(eig(prefix, ty, &all)) {
            assert_eq!(info, 0);
            let values = diagonal(&values, n, n);
            for (a, v, values) in [(a, &right, &values), (&a.adjoint(), &left, &values.adjoint())] {
                // Adding the matrix gives the bound its scale.
                let (moved, scaled) = (a.times(v), v.times(values));
                assert_product(ty, &[&a.map(|i, j, x| x + moved.at(i, j) - scaled.at(i, j))], a);
                for vector in v.by_columns.chunks(n.max(1)) {
                    let most = vector.iter().map(|x| x.norm()).fold(0.0, f64::max);
                    assert!((vector.iter().map(C::norm_sqr).sum::<f64>() - 1.0).abs() < 1e-6);
                    assert!(vector.iter().any(|x| x.im == 0.0 && x.re.abs() > most - 1e-6));
                }
            }
        }
    }
}

#[test]
fn eigenvectors_survive_long_jordan_blocks_and_grading() {
    let (n, noise) = (33, Matrix::random(F64, 33, 33, 0));
    let all = [squares(F64, n).swap_remove(4), noise.map(|_, j, x| x * 0.3f64.powi((n - j) as i32))];
    for (a, (values, [_, v], _)) in all.iter().zip(eig('d', F64, &all)) {
        let moved = a.times(&v);
        assert_product(F64, &[&a.map(|i, j, x| x + moved.at(i, j) - v.at(i, j) * values.at(j, 0))], a);
    }
}

#[test]
fn eigenvalues_survive_bad_scaling_and_fail_alone() {
    let bands = Matrix::new(3, 3, |i, j| [2.0, 1.0, 0.0][i.abs_diff(j)].into());
    let scaled = Matrix::new(3, 3, |i, j| (bands.at(i, j) + 1.0) * 1e12f64.powi(i as i32 - j as i32));
    let found = eig('d', F64, &[scaled, bands.triangle(true, f64::NAN)]);
    assert!(found[0].0.by_columns.iter().any(|x| (x - 2.0).norm() < 1e-13));
    assert!(found[1].2 == -4 && found[1].0.at(0, 0).is_nan());
}

#[test]
fn pivoted_qr_reveals_rank_and_its_reflectors_multiply() {
    let _mode = FloatMode::enter(false);
    for ((prefix, ty), (m, n)) in
        TYPES.into_iter().flat_map(|ty| [(0, 2), (3, 5), (40, 12)].map(|size| (ty, size)))
    {
        let (k, a) = (m.min(n), Matrix::random(ty, m, n, 0));
        let all = [a.clone(), a.map(|i, j, _| a.at(i, j % 2) * (1 + j) as f64)];
        // The first matrix's last column must lead.
        let marks = Array::from_fn(S32, [2, n], |i| u128::from(i + 1 == n)).unwrap();
        let results = run(
            &target(prefix, ty, ["geqp3"; 2]),
            &[],
            &[batch(ty, &all), marks],
            &[(ty, &[m, n]), (S32, &[n]), (ty, &[k])],
        );
        assert_eq!(results[1].bits(0), n as u128);
        let qs = [0, 1].map(|i| reflected(&Matrix::of(&results[0], i), &Matrix::of(&results[2], i), 0));
        for (i, a) in all.iter().enumerate() {
            let r = Matrix::of(&results[0], i).triangle(false, 0.0);
            assert_product(
                ty,
                &[&qs[i], &r],
                &a.map(|row, j, _| a.at(row, results[1].bits(i * n + j) as usize - 1)),
            );
            assert!((2..k).all(|j| r.at(j, j).norm() <= [r.at(j - 1, j - 1).norm(), 1e-4][i]));
        }
        for (left, adjoint) in [(true, true), (true, false), (false, true), (false, false)] {
            let c = if left { Matrix::random(ty, m, 9, 5) } else { Matrix::random(ty, 9, m, 5) };
            let settings = [("left", u8::from(left) as char), ("transpose", u8::from(adjoint) as char)];
            let operands = [results[0].clone(), results[2].clone(), batch(ty, &[c.clone(), c.clone()])];
            let product = run(
                &target(prefix, ty, ["ormqr", "unmqr"]),
                &settings,
                &operands,
                &[(ty, &[c.rows, c.columns])],
            );
            let q = if adjoint { qs[1].adjoint() } else { qs[1].clone() };
            assert_product(ty, &if left { [&q, &c] } else { [&c, &q] }, &Matrix::of(&product[0], 1));
        }
    }
}

#[test]
fn tridiagonal_systems_pivot_and_may_be_perturbed() {
    let _mode = FloatMode::enter(false);
    for (prefix, ty, n) in typed_sizes() {
        // The diagonal of the first is weak, and the second is singular.
        let a = Matrix::random(ty, n, n, 0)
            .map(|i, j, x| [x / 64.0 + 0.02, x / 4.0 + 1.0, C::ZERO][i.abs_diff(j).min(2)]);
        let (all, x) =
            ([a.clone(), a.map(|i, _, x| if i + 1 == n { C::ZERO } else { x })], Matrix::random(ty, n, 2, 1));
        let band = |offset: usize| {
            let element = |i: usize| match (i % n + offset).checked_sub(1).filter(|&j| j < n) {
                Some(j) => Scalar::Complex(all[i / n].at(i % n, j)).to_bits(ty),
                None => Scalar::Float(f64::NAN).to_bits(ty),
            };
            Array::from_fn(ty, [2, n], element).unwrap()
        };
        let (b, vector, sides) = (a.times(&x), (ty, &[n][..]), (ty, &[n, 2][..]));
        let operands = [band(0), band(1), band(2), batch(ty, &[b.clone(), b.clone()])];
        let plain = run(
            &target(prefix, ty, ["gtsv"; 2]),
            &[],
            &operands,
            &[vector, vector, vector, sides, (S32, &[])],
        );
        let perturbed = run("tridiagonal_solve_perturbed_ffi", &[], &operands, &[sides]);
        assert_eq!(plain[4].to_vec(), Ok(vec![0, n as i32]));
        [&plain[3], &perturbed[0]]
            .into_iter()
            .for_each(|found| assert_product(ty, &[&a, &Matrix::of(found, 0)], &b));
        assert!(n < 2 || Matrix::of(&perturbed[0], 1).by_columns.iter().all(|x| x.is_finite()));
    }
}

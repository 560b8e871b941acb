use crate::harness::{Case, Random, Value, encode, epsilon};
use phlox_kernels::*;
use phlox_shape::ElementType::{self, *};

/// A well-conditioned lower-triangular matrix.
fn lower_triangle(random: &mut Random, ty: ElementType, n: usize) -> Vec<Value> {
    let entry = |(at, z): (usize, Value)| match (at % n).cmp(&(at / n)) {
        std::cmp::Ordering::Less => z / n.next_power_of_two() as f64,
        std::cmp::Ordering::Equal => z + 3.0,
        std::cmp::Ordering::Greater => Value::ZERO,
    };
    random.values(ty, n * n).into_iter().enumerate().map(entry).collect()
}

fn matrix(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> Value) -> Vec<Value> {
    (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect()
}

#[test]
fn cholesky_recovers_the_factor() {
    let random = &mut Random(13);
    for round in 0..100 {
        let (ty, lower) = (random.pick(&[F32, F64, C64, C128]), random.flip());
        let (n, batch) = if round < 3 {
            (401, 1)
        } else {
            (random.pick(&[0, 1, 2, 7, 12, 13, 32, 45, 70, 131]), 1 + random.below(3))
        };
        let (mut a, mut expected) = (vec![], vec![]);
        for _ in 0..batch {
            let (mut l, definite) = (lower_triangle(random, ty, n), round < 2 || random.below(5) > 0);
            (0..n).for_each(|i| l[i * n + i].im = 0.0);
            let spoilt = if definite { n } else { random.below(n.max(1)) };
            a.extend(matrix(n, n, |i, j| match i == j || (i > j) == lower {
                true if i == spoilt && j == spoilt => Value::from(-1.0),
                true => (0..=i.min(j)).map(|k| l[i * n + k] * l[j * n + k].conj()).sum(),
                false => f64::NAN.into(),
            }));
            expected.extend(matrix(n, n, |i, j| match (definite, lower) {
                (false, _) => f64::NAN.into(),
                (true, true) => l[i * n + j],
                (true, false) => l[j * n + i].conj(),
            }));
        }
        let call = Call::Cholesky(Cholesky { ty, batch, n, lower, reports: false });
        Case::new(call, vec![encode(ty, &a)], vec![a.len() * ty.bytes()]).expect(
            ty,
            &expected,
            64.0 * epsilon(ty),
        );
    }
}

#[test]
fn triangular_solves_recover_the_solution() {
    let random = &mut Random(14);
    for round in 0..330 {
        let (ty, batch) = (random.pick(&[F32, F64, C64, C128]), 1 + random.below(2));
        let [m, n] = [(); 2].map(|_| random.pick(&[0, 1, 1, 2, 4, 8, 19, 33, 70]));
        let [left_side, lower, unit_diagonal, transpose, conjugate] = [(); 5].map(|_| random.flip());
        // One vector, and several blocks of the matrix.
        let long = random.pick(&[64, 131, 131, 259, 301]);
        let [m, n] = if round < 300 {
            [m, n]
        } else if left_side {
            [long, 1]
        } else {
            [1, long]
        };
        let (order, mut a, mut b, mut expected) = (if left_side { m } else { n }, vec![], vec![], vec![]);
        for _ in 0..batch {
            let (l, x) = (lower_triangle(random, ty, order), random.values(ty, m * n));
            let stored = |i: usize, j: usize| if lower { l[i * order + j] } else { l[j * order + i] };
            let op = matrix(order, order, |i, j| {
                let z = if i == j && unit_diagonal {
                    Value::ONE
                } else if transpose {
                    stored(j, i)
                } else {
                    stored(i, j)
                };
                if conjugate { z.conj() } else { z }
            });
            let unread = |i: usize, j: usize| if i == j { unit_diagonal } else { (i > j) != lower };
            a.extend(matrix(order, order, |i, j| if unread(i, j) { f64::NAN.into() } else { stored(i, j) }));
            let (left, right) = if left_side { (&op, &x) } else { (&x, &op) };
            b.extend(matrix(m, n, |i, j| (0..order).map(|k| left[i * order + k] * right[k * n + j]).sum()));
            expected.extend(x);
        }
        let spec = TriangularSolve { ty, batch, m, n, left_side, lower, unit_diagonal, transpose, conjugate };
        let case = Case::new(
            Call::TriangularSolve(spec),
            vec![encode(ty, &a), encode(ty, &b)],
            vec![b.len() * ty.bytes()],
        );
        case.expect(ty, &expected, 64.0 * epsilon(ty));
    }
}

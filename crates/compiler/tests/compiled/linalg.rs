//! The routines of LAPACK that are generated, against the built-in custom calls.

use crate::check::{self, Bound};
use crate::random::Random;
use phlox_calls::{Context, Registry, Site};
use phlox_hlo::{Builder, CustomCall, Op, OperandAlias};
use phlox_shape::{Array, ArrayShape, ElementType, Literal, Scalar, Shape};

/// (matrices, rows, columns), for every way that the vectors run, with and without a last group that is not full.
const SIZES: [(usize, usize, usize); 7] =
    [(1, 3, 3), (2, 1, 1), (19, 4, 2), (16, 7, 6), (1, 14, 14), (3, 21, 5), (5, 3, 5)];

/// What is odd about a matrix.
#[derive(Clone, Copy, Debug)]
enum Oddity {
    None,
    ZeroColumn,
    Element(f64),
    Scaled(f64),
}

struct Trial {
    site: Site,
    actual: Vec<Array>,
    arguments: Vec<Array>,
}

/// Runs a routine on `count` matrices. The shapes leave the batch out, and only `updated` has odd elements. An
/// integer result is marked by `true`.
fn trials(
    (name, settings): (&str, &[(&str, char)]),
    (count, turn): (usize, usize),
    (takes, updated): (&[&[usize]], usize),
    gives: &[(&[usize], bool)],
    mut visit: impl FnMut(Trial, Oddity),
) {
    let (ty, prefix, far) = [(ElementType::F64, 'd', 1e200), (ElementType::F32, 's', 1e25)][turn % 2];
    let shape = |ty, dims: &[usize]| Shape::array(ty, [&[count], dims].concat());
    let operands = Vec::from_iter(takes.iter().map(|dims| shape(ty, dims)));
    let results = gives.iter().map(|&(dims, counts)| shape(if counts { ElementType::S32 } else { ty }, dims));
    let result = Shape::tuple(results);
    let mut call = CustomCall::new(format!("lapack_{prefix}{name}_ffi"));
    let settings =
        Vec::from_iter(settings.iter().map(|&(name, letter)| format!("{name} = {} : ui8", letter as u8)));
    (call.backend_config, call.api_version) = (format!("{{{}}}", settings.join(", ")).into_bytes(), 4);
    let output = gives.iter().position(|given| given.0 == takes[updated]).unwrap();
    call.aliases.push(OperandAlias { output: vec![output], operand: updated, operand_path: Vec::new() });
    let site =
        Site::new(&call.target, operands.clone(), result.clone()).with_config(call.backend_config.clone(), 4);

    let b = Builder::new("routine");
    let given = Vec::from_iter(operands.iter().map(|shape| b.parameter(shape.clone())));
    let run = || b.op_with_shape(Op::CustomCall(Box::new(call.clone())), &given, result.clone()).elements();
    // In a branch in a loop it becomes part of the loop's function.
    let results = match turn % 3 {
        0 => b.for_loop(9, &b.zeros(&result).elements(), |i, old| i.eq(4).if_else(run, || old)),
        _ => run(),
    };
    let (module, isas) = (b.finish(b.tuple(&results)).unwrap(), check::isas());
    let loaded = check::load(&module, isas[isas.len() - 1 - turn / 2 % isas.len()], false).unwrap();

    let mut random = Random(turn as u64);
    let elements = [f64::NAN, f64::INFINITY, -9.0].map(Oddity::Element);
    for oddity in [Oddity::None, Oddity::ZeroColumn, Oddity::Scaled(far), Oddity::Scaled(far.recip())]
        .into_iter()
        .chain(elements)
    {
        let argument = |(number, shape): (usize, &Shape)| {
            let (dims, rows) = (shape.as_array().unwrap().dims(), takes[number][0]);
            let (size, odd) = (takes[number].iter().product::<usize>(), number == updated);
            let (member, place) = (random.below(count), random.below(size));
            let element = |i: usize| {
                // A heavy diagonal keeps the others well conditioned, but would leave nothing to pivot on.
                let heavy = i % size % rows == i % size / rows && matches!(name, "potrf" | "trsm");
                let x =
                    random.between(-999, 999) as f64 / 1000.0 + if heavy { rows as f64 + 1.0 } else { 0.0 };
                let x = match oddity {
                    Oddity::ZeroColumn if odd && i / size == member && i % size / rows == place / rows => 0.0,
                    Oddity::Element(value) if odd && i == member * size + place => value,
                    Oddity::Scaled(factor) if odd => x * factor,
                    _ => x,
                };
                Scalar::Float(x).to_bits(ty)
            };
            Array::from_fn(ty, dims, element).unwrap()
        };
        let arguments = Vec::from_iter(operands.iter().enumerate().map(argument));
        let actual =
            check::run(&module, &loaded, &Vec::from_iter(arguments.iter().cloned().map(Literal::from)))
                .unwrap();
        visit(Trial { site: site.clone(), actual, arguments }, oddity);
    }
}

impl Trial {
    #[track_caller]
    fn agrees(&self, result: usize, oddity: Oddity) {
        let built_in =
            Registry::new().evaluate(&self.site, &self.arguments, &[], Context::default()).unwrap();
        let (mut actual, mut expected) = (self.actual[result].clone(), built_in[result].clone());
        // Whether an infinity has become NaN depends on the order of the arithmetic.
        if actual.shape().ty().is_float() {
            [actual, expected] =
                [actual, expected].map(|x| map(&x, |x| if x.is_finite() { x } else { f64::NAN }));
        }
        if let Err((_, why)) = check::compare(&actual, &expected, Bound::Overall(256.0)) {
            panic!("result {result} with {oddity:?}: {why}\n{:?}", self.site);
        }
    }

    #[track_caller]
    fn agrees_wholly(self, oddity: Oddity) {
        (0..self.actual.len()).for_each(|result| self.agrees(result, oddity));
    }
}

fn map(x: &Array, f: impl Fn(f64) -> f64) -> Array {
    let ty = ArrayShape::ty(x.shape());
    Array::from_fn(ty, x.shape().dims(), |i| Scalar::Float(f(x.get(i).to_f64())).to_bits(ty)).unwrap()
}

#[test]
fn cholesky_and_lu() {
    for (turn, (count, m, n)) in SIZES.into_iter().enumerate() {
        let (square, matrix) = (&[m, m][..], &[m, n][..]);
        let name = ("potrf", &[("uplo", 'L')][..]);
        trials(name, (count, turn), (&[square], 0), &[(square, false), (&[], true)], Trial::agrees_wholly);
        let gives = [(matrix, false), (&[m.min(n)], true), (&[], true)];
        trials(("getrf", &[]), (count, turn + 1), (&[matrix], 0), &gives, Trial::agrees_wholly);
    }
}

#[test]
fn triangular_solves() {
    for turn in 0..24 {
        let pick = |bit: usize, choices: [char; 2]| choices[turn >> bit & 1];
        let (side, (count, m, n)) =
            if turn < 16 { (pick(3, ['L', 'R']), SIZES[turn % 7]) } else { ('L', (1, 2 * turn + 5, 1)) };
        let settings = [
            ("side", side),
            ("uplo", pick(0, ['L', 'U'])),
            ("trans_x", pick(1, ['N', 'T'])),
            ("diag", pick(2, ['N', 'U'])),
        ];
        let a = [if side == 'L' { m } else { n }; 2];
        trials(
            ("trsm", &settings),
            (count, turn / 3 + turn),
            (&[&a, &[m, n]], 1),
            &[(&[m, n], false)],
            Trial::agrees_wholly,
        );
    }
}

#[test]
fn tridiagonal_solves() {
    for (turn, (count, m, n)) in SIZES.into_iter().chain([(9, 100, 1)]).enumerate() {
        let (band, sides) = (&[m][..], &[m, n][..]);
        let gives = [(band, false), (band, false), (band, false), (sides, false), (&[], true)];
        trials(("gtsv", &[]), (count, turn), (&[band, band, band, sides], 3), &gives, |trial, oddity| {
            let ([below, diagonal, above, b], x) = (&trial.arguments[..], &trial.actual[3]) else {
                panic!("four operands")
            };
            let at = |x: &Array, i: usize| x.get(i).to_f64();
            assert!((0..count).all(|k| at(&trial.actual[4], k) == 0.0));
            for column in (0..count * n).filter(|column| (0..m).all(|i| at(b, column * m + i).is_finite())) {
                let largest = (0..m).map(|i| at(x, column * m + i).abs()).fold(0.0, f64::max);
                for (i, row) in (0..m).map(|i| (column * m + i, i)) {
                    let term = |band: &Array, i: usize| at(band, column / n * m + row) * at(x, i);
                    let sides = if row > 0 { term(below, i - 1) } else { 0.0 }
                        + if row + 1 < m { term(above, i + 1) } else { 0.0 };
                    let error = (sides + term(diagonal, i) - at(b, i)).abs();
                    assert!(
                        error <= 8.0 * largest * check::spacing(x.shape().ty(), 1.0),
                        "{error:e} with {oddity:?}"
                    );
                }
            }
        });
    }
}

#[test]
fn householder_reflectors() {
    for (turn, (count, m, n)) in SIZES.into_iter().enumerate() {
        let (matrix, taus) = (&[m, n][..], &[m.min(n)][..]);
        trials(
            ("geqrf", &[]),
            (count, turn),
            (&[matrix], 0),
            &[(matrix, false), (taus, false)],
            // An infinity spoils its reflector's `tau`, and leaves the vector open.
            |trial, oddity| match oddity {
                Oddity::Element(f64::INFINITY) => trial.agrees(1, oddity),
                _ => trial.agrees_wholly(oddity),
            },
        );
        let tall = &[m.max(n), m.min(n)][..];
        trials(
            ("orgqr", &[]),
            (count, turn + 1),
            (&[tall, &[tall[1].div_ceil(2)]], 0),
            &[(tall, false)],
            |trial, oddity| {
                // The vectors of real reflectors are finite and short.
                if matches!(oddity, Oddity::None | Oddity::ZeroColumn) {
                    trial.agrees_wholly(oddity);
                }
            },
        );
    }
}

/// Checks that each finite matrix of a batch is `u diag(values) v'`, with orthonormal columns in both.
fn check_factors(
    trial: &Trial,
    a: impl Fn(usize, usize, usize) -> f64,
    [u, v]: [&dyn Fn(usize, usize, usize) -> f64; 2],
    left: usize,
) {
    let (&[count, m, n], values) = (trial.arguments[0].shape().dims(), &trial.actual[1]) else {
        panic!("not a batch")
    };
    let bound = 12.0 * check::spacing(values.shape().ty(), 1.0);
    for member in (0..count).filter(|member| values.get(member * n).to_f64().is_finite()) {
        let value = |k: usize| values.get(member * n + k).to_f64();
        for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
            let sum: f64 = (0..n).map(|k| u(member, i, k) * value(k) * v(member, j, k)).sum();
            let error = (sum - a(member, i, j)).abs();
            assert!(error <= bound * value(0).abs().max(value(n - 1).abs()), "{error:e}\n{:?}", trial.site);
        }
        for (q, rows, columns) in [(u, m, left), (v, n, n)] {
            for (j, k) in (0..columns).flat_map(|j| (0..columns).map(move |k| (j, k))) {
                let sum: f64 = (0..rows).map(|i| q(member, i, j) * q(member, i, k)).sum();
                assert!((sum - f64::from(j == k)).abs() <= bound, "{sum}\n{:?}", trial.site);
            }
        }
    }
}

fn element(x: &Array, member: usize, i: usize, j: usize) -> f64 {
    let (rows, columns) = (x.shape().dims()[1], x.shape().dims()[2]);
    x.get((member * columns + j) * rows + i).to_f64()
}

#[test]
fn eigenvectors_and_singular_vectors() {
    for (turn, (count, m, n)) in
        [(1, 3, 3), (2, 1, 1), (19, 4, 2), (9, 7, 6), (1, 5, 2), (8, 3, 3)].into_iter().enumerate()
    {
        let (square, matrix, lower) = (&[n, n][..], &[m, n][..], turn % 4 < 2);
        let settings = [("mode", 'V'), ("uplo", if lower { 'L' } else { 'U' })];
        trials(
            ("syevd", &settings),
            (count, turn),
            (&[square], 0),
            &[(square, false), (&[n], false), (&[], true)],
            |trial, oddity| {
                (1..3).for_each(|result| trial.agrees(result, oddity));
                let a = |k, i, j| {
                    if (i > j) == lower {
                        element(&trial.arguments[0], k, i, j)
                    } else {
                        element(&trial.arguments[0], k, j, i)
                    }
                };
                let v = |k, i, j| element(&trial.actual[0], k, i, j);
                check_factors(&trial, a, [&v, &v], n);
            },
        );
        let (mode, left) = [('A', m), ('S', n), ('S', n), ('A', m), ('N', n), ('A', m)][turn];
        let gives = [(matrix, false), (&[n], false), (&[m, left], false), (square, false), (&[], true)];
        trials(("gesdd", &[("mode", mode)]), (count, turn + 1), (&[matrix], 0), &gives, |trial, oddity| {
            [1, 4].into_iter().for_each(|result| trial.agrees(result, oddity));
            let (u, v) =
                (|k, i, j| element(&trial.actual[2], k, i, j), |k, i, j| element(&trial.actual[3], k, j, i));
            if mode != 'N' {
                check_factors(&trial, |k, i, j| element(&trial.arguments[0], k, i, j), [&u, &v], left);
            }
        });
    }
}

//! `syevd` and `gesdd` of tiny matrices, by Jacobi's rotations, which have no branches for lanes to disagree on.

use super::frame::{Frame, Matrix, fold_lanes};
use super::householder::{self, identity};
use crate::kir::{Access, Kind, Val};

/// Convergence is quadratic, and takes about six.
const MOST_SWEEPS: usize = 40;
/// In a matrix whose largest element is near 1, an overlap below this is nothing, and its square is still a number.
const NEGLIGIBLE: f64 = 1e-150;

struct Rotation<'b> {
    sine: Val<'b>,
    /// The tangents of the angle and of half of it.
    tangent: Val<'b>,
    half: Val<'b>,
    turns: Val<'b>,
}

impl<'b> Rotation<'b> {
    /// The one that zeroes `overlap` in a symmetric 2 by 2 matrix, unless that is within `tolerance` of nothing.
    fn new([first, second]: [Val<'b>; 2], overlap: Val<'b>, tolerance: f64) -> Self {
        let turns = (overlap * overlap).gt((first * second).abs() * (tolerance * tolerance))
            & overlap.abs().gt(NEGLIGIBLE);
        let (gap, twice) = (second - first, overlap + overlap);
        let tangent = turns.select(twice / (gap + (gap * gap + twice * twice).sqrt().copysign(gap)), 0.0);
        let secant = (tangent * tangent + 1.0).sqrt();
        Self { sine: tangent / secant, tangent, half: tangent / (secant + 1.0), turns }
    }

    /// Written as corrections, which round less than products with the cosine.
    fn apply(&self, f: &Frame<'b>, a: Matrix<'b>, (p, q): (Val<'b>, Val<'b>)) {
        let (x, y) = (f.column(a, p), f.column(a, q));
        f.set_column(a, p, &x.zip(&y, |x, y| x - self.sine * (y + self.half * x)));
        f.set_column(a, q, &x.zip(&y, |x, y| y + self.sine * (x - self.half * y)));
    }
}

fn each_pair<'b>(f: &Frame<'b>, n: usize, mut visit: impl FnMut(Val<'b>, Val<'b>)) {
    f.each(f.index(0), n - 1, |p| f.each(p + 1, n, |q| visit(p, q)));
}

/// Visits all pairs of columns again and again, until no visit has turned any matrix.
fn converge<'b>(f: &Frame<'b>, n: usize, visit: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) {
    let (b, zero, turned) = (f.b, f.index(0), f.matrix_of(Kind::I64, (1, 1)));
    let going = Access::run(b.slot(Kind::I64.bytes()), zero, 1);
    b.store(going, f.index(1));
    b.repeat((zero, f.index(MOST_SWEEPS)), n + 2, |_| {
        b.when(b.load_fresh(Kind::I64, going).ne(0), || {
            f.set(turned, zero, zero, zero);
            each_pair(f, n, |p, q| {
                f.set(turned, zero, zero, visit(p, q).select(f.index(1), f.get(turned, zero, zero)))
            });
            b.store(going, fold_lanes(f.get(turned, zero, zero), |a, b| a | b));
        });
    });
}

/// Brings a matrix's largest element near 1. Gives that element's size, and what the matrix was divided by.
fn normalise<'b>(f: &Frame<'b>, a: Matrix<'b>) -> (Val<'b>, Val<'b>) {
    let largest = |j, most: Vec<Val<'b>>| {
        vec![f.largest(&f.rows_from(a, f.index(0)), &f.column(a, j)).to_bits().max(most[0])]
    };
    let most = f.carrying(a.columns, &[f.index(0)], largest)[0].bitcast(f.kind);
    let scale = f.scale(most);
    f.each(f.index(0), a.columns, |j| {
        f.set_column(a, j, &f.column(a, j).map(|x| x * (f.float(1.0) / scale)))
    });
    (most, scale)
}

/// Orders the values, and the matrices' columns with them, so that no pair `is_wrong`.
fn sort<'b>(
    f: &Frame<'b>,
    values: Matrix<'b>,
    matrices: &[Matrix<'b>],
    is_wrong: impl Fn(Val<'b>, Val<'b>) -> Val<'b>,
) {
    each_pair(f, values.columns, |p, q| {
        let swaps = is_wrong(f.get(values, f.index(0), p), f.get(values, f.index(0), q));
        for &a in [values].iter().chain(matrices) {
            let (x, y) = (f.column(a, p), f.column(a, q));
            f.set_column(a, p, &x.zip(&y, |x, y| swaps.select(y, x)));
            f.set_column(a, q, &x.zip(&y, |x, y| swaps.select(x, y)));
        }
    });
}

/// Stores a multiple of a matrix, or NaN in its place if `most` is not finite.
fn finish<'b>(f: &Frame<'b>, output: Option<Val<'b>>, (a, factor): (Matrix<'b>, Val<'b>), most: Val<'b>) {
    if output.is_some() {
        let factor = most.lt(f64::INFINITY).select(factor, f64::NAN);
        f.each(f.index(0), a.columns, |j| f.set_column(a, j, &f.column(a, j).map(|x| x * factor)));
        f.store(output, a);
    }
}

pub(super) fn eigh<'b>(
    f: &Frame<'b>,
    lower: bool,
    n: usize,
    inputs: &[Val<'b>],
    outputs: &[Option<Val<'b>>],
) {
    let (a, zero) = (f.load(inputs[0], (n, n)), f.index(0));
    each_pair(
        f,
        n,
        |p, q| if lower { f.set(a, p, q, f.get(a, q, p)) } else { f.set(a, q, p, f.get(a, p, q)) },
    );
    let ((most, scale), vectors) = (normalise(f, a), outputs[0].map(|_| identity(f, (n, n))));
    converge(f, n, |p, q| {
        let (ends, overlap) = ([f.get(a, p, p), f.get(a, q, q)], f.get(a, p, q));
        let rotation = Rotation::new(ends, overlap, f64::EPSILON / 2.0);
        [a].into_iter().chain(vectors).for_each(|a| rotation.apply(f, a, (p, q)));
        let (shift, left) = (rotation.tangent * overlap, rotation.turns.select(f.float(0.0), overlap));
        for (i, j, element) in [(p, p, ends[0] - shift), (q, q, ends[1] + shift), (p, q, left), (q, p, left)]
        {
            f.set(a, i, j, element);
        }
        (0..n)
            .for_each(|j| [p, q].into_iter().for_each(|i| f.set(a, i, f.index(j), f.get(a, f.index(j), i))));
        rotation.turns
    });
    let values = f.matrix((1, n));
    f.each(zero, n, |k| f.set(values, zero, k, f.get(a, k, k)));
    sort(f, values, vectors.as_slice(), |first, second| first.gt(second));
    vectors.into_iter().for_each(|vectors| finish(f, outputs[0], (vectors, f.float(1.0)), most));
    finish(f, outputs[1], (values, scale), most);
    f.store_info(outputs[2], most.lt(f64::INFINITY).select(zero, 1));
}

/// Turns the columns until they are orthogonal. QR then finds `U`, also where some are zero.
pub(super) fn svd<'b>(
    f: &Frame<'b>,
    (left, has_vectors): (usize, bool),
    (m, n): (usize, usize),
    inputs: &[Val<'b>],
    outputs: &[Option<Val<'b>>],
) {
    let (a, zero) = (f.load(inputs[0], (m, n)), f.index(0));
    f.store(outputs[0], a);
    let ((most, scale), all) = (normalise(f, a), f.rows_from(a, zero));
    let v = (has_vectors && outputs[3].is_some()).then(|| identity(f, (n, n)));
    converge(f, n, |p, q| {
        let (x, y) = (f.column(a, p), f.column(a, q));
        let rotation = Rotation::new(
            [f.dot(&all, &x, &x), f.dot(&all, &y, &y)],
            f.dot(&all, &x, &y),
            (m as f64).sqrt() * f64::EPSILON,
        );
        [a].into_iter().chain(v).for_each(|a| rotation.apply(f, a, (p, q)));
        rotation.turns
    });
    let values = f.matrix((1, n));
    f.each(zero, n, |j| {
        let own = f.scale(f.largest(&all, &f.column(a, j)));
        let column = f.column(a, j).map(|x| x * (f.float(1.0) / own));
        f.set(values, zero, j, f.dot(&all, &column, &column).sqrt() * own);
    });
    sort(f, values, &Vec::from_iter([a].into_iter().chain(v)), |first, second| first.lt(second));
    finish(f, outputs[1], (values, scale), most);
    let factor = f.float(if has_vectors { 1.0 } else { 0.0 });
    if outputs[2].is_some() {
        let u = householder::product(f, a, householder::factor(f, a), left);
        f.each(zero, n, |j| f.set_column(u, j, &f.column(u, j).map(|x| x ^ (f.get(a, j, j) & -0.0))));
        finish(f, outputs[2], (u, factor), most);
    }
    if outputs[3].is_some() {
        let v = v.unwrap_or_else(|| identity(f, (n, n)));
        each_pair(f, n, |p, q| {
            let (above, below) = (f.get(v, p, q), f.get(v, q, p));
            f.set(v, p, q, below);
            f.set(v, q, p, above);
        });
        finish(f, outputs[3], (v, factor), most);
    }
    // LAPACK blames its fourth argument for a NaN.
    f.store_info(outputs[4], most.is_nan().select(f.b.index(-4), most.lt(f64::INFINITY).select(zero, 1)));
}

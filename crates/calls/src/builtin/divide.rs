//! Eigenvalues of a symmetric tridiagonal matrix and singular values of a bidiagonal one, with their vectors, by
//! dividing and conquering. In the bases of its two halves, either is a diagonal matrix and a [vector](super::secular).
//!
//! faer's does not run on a run's threads, and loses most digits on a few sparse matrices.

use super::batch::{for_columns, map};
use super::field::{multiply_into, view, view_mut};
use super::secular::Secular;
use crate::{Context, Parallel};
use std::borrow::Cow;
use std::ops::Range;

/// What changes a matrix of size 1 by no more than this is dropped.
const NEGLIGIBLE: f64 = 2.0 * f64::EPSILON;
/// The roots that a task finds.
const ROOTS: usize = 32;
/// The least order that is worth a task.
const SMALL: usize = 24;

/// Column-major vectors. Where they are not wanted, they have only the rows that later steps need.
#[derive(Default)]
pub(super) struct Basis {
    rows: usize,
    elements: Vec<f64>,
}

impl Basis {
    pub fn column(&self, j: usize) -> &[f64] {
        &self.elements[j * self.rows..][..self.rows]
    }

    /// The one of order 1, or its first and last row.
    fn unit(is_wanted: bool) -> Self {
        let rows = if is_wanted { 1 } else { 2 };
        Self { rows, elements: vec![1.0; rows] }
    }
}

/// Values in no order, and their vectors.
#[derive(Default)]
pub(super) struct Spectrum {
    pub values: Vec<f64>,
    /// Eigenvectors, or right singular vectors. A matrix with one more column than rows has its null vector last.
    pub right: Basis,
    pub left: Basis,
}

/// A vector's upper and lower rows. One that is empty is zero.
type Halves<'a> = [Cow<'a, [f64]>; 2];

fn half(which: usize, elements: &[f64]) -> Halves<'_> {
    [0, 1].map(|i| Cow::Borrowed(if i == which { elements } else { &[] }))
}

/// One column of the matrix that joins two halves.
struct Pole<'a> {
    d: f64,
    z: f64,
    /// Its right and its left vector.
    vectors: [Halves<'a>; 2],
}

impl Pole<'_> {
    /// Rotates the vectors of two poles so that this one takes all of the other's `z`.
    fn absorb(&mut self, other: &mut Self, sides: usize) {
        let length = self.z.hypot(other.z);
        if other.z == 0.0 {
            return;
        }
        let (c, s) = (self.z / length, other.z / length);
        (self.z, other.z) = (length, 0.0);
        for (a, b) in self.vectors[..sides].iter_mut().flatten().zip(other.vectors.iter_mut().flatten()) {
            let (rows, a, b) = (a.len().max(b.len()), a.to_mut(), b.to_mut());
            a.resize(rows, 0.0);
            b.resize(rows, 0.0);
            a.iter_mut().zip(b).for_each(|(a, b)| (*a, *b) = (c * *a + s * *b, c * *b - s * *a));
        }
    }
}

/// `diag(d) + coupling z z'`, or for singular values `diag(d)` with `z` as the row of the first pole, which is 0.
struct Joint<'a> {
    poles: Vec<Pole<'a>>,
    coupling: Option<f64>,
    /// The upper and lower rows of the right vectors, and of the left ones.
    heights: [[usize; 2]; 2],
    null: Option<Pole<'a>>,
}

impl<'a> Joint<'a> {
    /// Takes out the poles that are values already: those with no `z`, and all but one of those that coincide.
    fn deflate(&mut self, scale: f64) -> Vec<Pole<'a>> {
        let (fixed, least) = (usize::from(self.coupling.is_none()), NEGLIGIBLE * scale);
        self.poles[fixed..].sort_by(|a, b| a.d.total_cmp(&b.d));
        let (mut kept, mut done) = (Vec::<Pole>::with_capacity(self.poles.len()), Vec::new());
        for mut pole in self.poles.drain(..) {
            if kept.len() < fixed {
                kept.push(pole);
            } else if self.coupling.unwrap_or(1.0) * pole.z.abs() <= least {
                done.push(pole);
            } else {
                if let Some(last) = kept[fixed..].last_mut().filter(|last| pole.d - last.d <= least) {
                    pole.absorb(last, 2);
                    done.extend(kept.pop());
                }
                kept.push(pole);
            }
        }
        self.poles = kept;
        done
    }

    fn solve(mut self, parallel: &dyn Parallel) -> Spectrum {
        let size = |pole: &Pole| pole.d.abs().max(self.coupling.unwrap_or(pole.z.abs()));
        let scale = self.poles.iter().map(size).fold(0.0, f64::max);
        let mut done = self.deflate(scale);
        if let [_] = self.poles[..]
            && let Some(mut pole) = self.poles.pop()
        {
            pole.d += self.coupling.map_or(pole.z.abs(), |coupling| coupling * pole.z * pole.z);
            if self.coupling.is_none() && pole.z < 0.0 {
                pole.vectors[0].iter_mut().flat_map(Cow::to_mut).for_each(|x| *x = -*x);
            }
            done.push(pole);
        }
        let count = self.poles.len();
        let basis = |side: usize| {
            let ([upper, lower], null) = (self.heights[side], self.null.as_ref().filter(|_| side == 0));
            let mut elements =
                vec![0.0; (upper + lower) * (count + done.len() + usize::from(null.is_some()))];
            let columns = elements.chunks_exact_mut((upper + lower).max(1)).skip(count);
            for (column, [top, bottom]) in
                columns.zip(done.iter().chain(null).map(|pole| &pole.vectors[side]))
            {
                column[..top.len()].copy_from_slice(top);
                column[upper..][..bottom.len()].copy_from_slice(bottom);
            }
            Basis { rows: upper + lower, elements }
        };
        let mut bases = [basis(0), basis(1)];
        let mut values = if count > 0 { self.mix(scale, &mut bases, parallel) } else { Vec::new() };
        values.extend(done.iter().map(|pole| pole.d));
        let [right, left] = bases;
        Spectrum { values, right, left }
    }

    /// Gives the values that the poles become, and makes their vectors the first of each basis.
    fn mix(&self, scale: f64, bases: &mut [Basis; 2], parallel: &dyn Parallel) -> Vec<f64> {
        let (count, is_singular) = (self.poles.len(), self.coupling.is_none());
        let weight = |pole: &Pole| match self.coupling {
            Some(coupling) => coupling / scale * pole.z * pole.z,
            None => (pole.z / scale).abs().max(NEGLIGIBLE).powi(2),
        };
        let mut d: Vec<_> = self.poles.iter().map(|pole| pole.d / scale).collect();
        if is_singular {
            d[1] = d[1].max(NEGLIGIBLE / 2.0);
        }
        let secular =
            Secular { d, are_square_roots: is_singular, weights: self.poles.iter().map(weight).collect() };
        let parts =
            |width: usize| (0..count).step_by(width).map(move |start| start..count.min(start + width));
        let roots =
            map(parallel, parts(ROOTS).collect(), &|part| Vec::from_iter(part.map(|j| secular.root(j))))
                .concat();
        let z = map(parallel, parts(2 * ROOTS).collect(), &|part| secular.matching(&roots, part)).concat();

        // The vectors that have upper rows come first, and those that have lower ones last, so no zeros are multiplied.
        for (side, basis) in bases.iter_mut().enumerate().filter(|(_, basis)| basis.rows > 0) {
            let has = |i: usize| self.poles[i].vectors[side].each_ref().map(|half| !half.is_empty());
            let mut order: Vec<_> = (0..count).collect();
            order.sort_by_key(|&i| (!has(i)[0], has(i)[1]));
            let packed = [0, 1].map(|which| {
                let first = order.iter().position(|&i| has(i)[which]).unwrap_or(0);
                (first, Vec::from_iter(order.iter().map(|&i| &*self.poles[i].vectors[side][which])).concat())
            });
            let d: Vec<_> = order.iter().map(|&i| secular.d[i]).collect();
            let signed =
                |(&i, &d): (&usize, &f64)| z[i].copysign(self.poles[i].z) * if side == 1 { d } else { 1.0 };
            let z: Vec<_> = order.iter().zip(&d).map(signed).collect();
            let own_row = order.iter().position(|&i| i == 0).filter(|_| side == 1);
            let (rows, heights) = (basis.rows, self.heights[side]);
            for_columns(parallel, &mut basis.elements[..rows * count], rows, &|first, block| {
                let mut mixing = vec![0.0; block.len() / rows * count];
                for (vector, &root) in mixing.chunks_exact_mut(count).zip(&roots[first..]) {
                    secular.vector(root, &d, &z, vector);
                    own_row.into_iter().for_each(|row| vector[row] = -1.0);
                    let inverse = view(vector, count).squared_norm_l2().sqrt().recip();
                    vector.iter_mut().for_each(|x| *x *= inverse);
                }
                let (upper, lower) = view_mut(block, rows).split_at_row_mut(heights[0]);
                for (to, (first, from)) in
                    [upper, lower].into_iter().zip(&packed).filter(|half| !half.1.1.is_empty())
                {
                    let from = view(from, to.nrows());
                    multiply_into(to, from, view(&mixing, count).subrows(*first, from.ncols()));
                }
            });
        }
        roots.into_iter().map(|root| secular.value(root) * scale).collect()
    }
}

/// A matrix, any run of whose rows can be solved.
trait Divisible: Sync {
    /// The halves of these rows, unless they are too few.
    fn halves(&self, rows: &Range<usize>) -> Option<[Range<usize>; 2]>;
    fn leaf(&self, rows: Range<usize>) -> Spectrum;
    fn join(&self, halves: [Range<usize>; 2], solved: [Spectrum; 2], parallel: &dyn Parallel) -> Spectrum;
}

/// Joins the solutions that `part` gives for the runs that are no longer than `longest`.
fn conquer(
    matrix: &dyn Divisible,
    (rows, longest): (Range<usize>, usize),
    part: &mut dyn FnMut(Range<usize>) -> Spectrum,
    parallel: &dyn Parallel,
) -> Spectrum {
    let Some(halves) = matrix.halves(&rows).filter(|_| rows.len() > longest) else { return part(rows) };
    let solved = halves.clone().map(|half| conquer(matrix, (half, longest), part, parallel));
    matrix.join(halves, solved, parallel)
}

/// The threads first take whole parts, and then share each join. The arithmetic is the same however many they are.
fn solve(matrix: &dyn Divisible, n: usize, parallel: &dyn Parallel) -> Spectrum {
    let longest = n.div_ceil(2 * parallel.threads()).max(SMALL);
    let (mut parts, mut unseen) = (Vec::new(), Vec::from_iter(Some(0..n)));
    while let Some(rows) = unseen.pop() {
        match matrix.halves(&rows).filter(|_| rows.len() > longest) {
            Some([upper, lower]) => unseen.extend([lower, upper]),
            None => parts.push(rows),
        }
    }
    let whole = |rows| conquer(matrix, (rows, 0), &mut |rows| matrix.leaf(rows), Context::default().parallel);
    let mut solved = map(parallel, parts, &whole).into_iter();
    conquer(matrix, (0..n, longest), &mut |_| solved.next().unwrap_or_default(), parallel)
}

/// A diagonal, and the elements beside it.
#[derive(Clone, Copy)]
pub(super) struct Bands<'a> {
    pub diagonal: &'a [f64],
    pub beside: &'a [f64],
    pub wants_vectors: bool,
}

impl Bands<'_> {
    /// The rows that a half's right vectors give to the joined ones.
    fn kept(&self, which: usize, basis: &Basis) -> Range<usize> {
        if self.wants_vectors { 0..basis.rows } else { which..which + 1 }
    }

    /// Column `j` of the upper or the lower half. Its `z` is its element in the row next to the other half, times `link`.
    fn pole<'a>(&self, which: usize, (half_solved, j): (&'a Spectrum, usize), link: f64) -> Pole<'a> {
        let Spectrum { values, right, left } = half_solved;
        let (column, left) = (right.column(j), if j < values.len() { left.column(j) } else { &[] });
        Pole {
            d: values.get(j).copied().unwrap_or(0.0),
            z: link * column[if which == 0 { right.rows - 1 } else { 0 }],
            vectors: [half(which, &column[self.kept(which, right)]), half(which, left)],
        }
    }

    fn poles<'a>(&self, solved: &'a [Spectrum; 2], links: [f64; 2]) -> impl Iterator<Item = Pole<'a>> {
        let columns = (0..2).flat_map(|which| (0..solved[which].values.len()).map(move |j| (which, j)));
        columns.map(move |(which, j)| self.pole(which, (&solved[which], j), links[which]))
    }

    pub fn eigen(self, parallel: &dyn Parallel) -> Spectrum {
        solve(&Tridiagonal(self), self.diagonal.len(), parallel)
    }

    pub fn singular(self, parallel: &dyn Parallel) -> Spectrum {
        solve(&Bidiagonal(self), self.diagonal.len(), parallel)
    }
}

/// Each element beside the diagonal is torn out as a matrix of rank 1, which takes some of the diagonal with it.
struct Tridiagonal<'a>(Bands<'a>);

impl Divisible for Tridiagonal<'_> {
    fn halves(&self, rows: &Range<usize>) -> Option<[Range<usize>; 2]> {
        let middle = rows.start.midpoint(rows.end);
        (rows.len() > 1).then_some([rows.start..middle, middle..rows.end])
    }

    fn leaf(&self, Range { start: i, .. }: Range<usize>) -> Spectrum {
        let torn = |i: usize| self.0.beside.get(i).map_or(0.0, |x| x.abs());
        let values = vec![self.0.diagonal[i] - torn(i.wrapping_sub(1)) - torn(i)];
        Spectrum { values, right: Basis::unit(self.0.wants_vectors), left: Basis::default() }
    }

    fn join(
        &self,
        [upper, _]: [Range<usize>; 2],
        solved: [Spectrum; 2],
        parallel: &dyn Parallel,
    ) -> Spectrum {
        let link = self.0.beside[upper.end - 1];
        let heights = [[0, 1].map(|which| self.0.kept(which, &solved[which].right).len()), [0; 2]];
        let poles = self.0.poles(&solved, [1.0, link.signum()]).collect();
        Joint { poles, coupling: Some(link.abs()), heights, null: None }.solve(parallel)
    }
}

/// The middle row is torn out. A run of rows has one more column than rows, unless it is the last.
struct Bidiagonal<'a>(Bands<'a>);

impl Divisible for Bidiagonal<'_> {
    fn halves(&self, rows: &Range<usize>) -> Option<[Range<usize>; 2]> {
        let middle = rows.start.midpoint(rows.end);
        (!rows.is_empty()).then_some([rows.start..middle, middle + 1..rows.end])
    }

    fn leaf(&self, rows: Range<usize>) -> Spectrum {
        let right = if rows.end < self.0.diagonal.len() {
            Basis::unit(self.0.wants_vectors)
        } else {
            Basis::default()
        };
        Spectrum { right, ..Spectrum::default() }
    }

    fn join(
        &self,
        [upper, lower]: [Range<usize>; 2],
        mut solved: [Spectrum; 2],
        parallel: &dyn Parallel,
    ) -> Spectrum {
        let links = [self.0.diagonal[upper.end], self.0.beside.get(upper.end).copied().unwrap_or(0.0)];
        // The middle row counts as the last of the upper ones.
        let mut own = Vec::new();
        if self.0.wants_vectors {
            let (Basis { rows, elements }, n) = (std::mem::take(&mut solved[0].left), upper.len());
            let mut longer = vec![0.0; (n + 1) * n];
            let columns = longer.chunks_exact_mut(n + 1).zip(elements.chunks_exact(rows.max(1)));
            columns.for_each(|(to, from)| to[..n].copy_from_slice(from));
            solved[0].left = Basis { rows: n + 1, elements: longer };
            own = Vec::from_iter((0..=n).map(|i| f64::from(u8::from(i == n))));
        }
        let mut first = self.0.pole(0, (&solved[0], upper.len()), links[0]);
        first.vectors[1] = half(0, &own);
        let mut null =
            (lower.end < self.0.diagonal.len()).then(|| self.0.pole(1, (&solved[1], lower.len()), links[1]));
        null.iter_mut().for_each(|null| first.absorb(null, 1));
        let heights = [
            [0, 1].map(|which| self.0.kept(which, &solved[which].right).len()),
            solved.each_ref().map(|x| x.left.rows),
        ];
        let poles = [first].into_iter().chain(self.0.poles(&solved, links)).collect();
        Joint { poles, coupling: None, heights, null }.solve(parallel)
    }
}

//! The secular equation `1 + sum(w[i] / (p[i] - x)) = 0`, whose roots are the eigenvalues of `diag(p) + z z'`, where
//! `w = z^2`. A root is kept as its distance from the nearest pole, so that every `p[i] - x` has all its digits.

use phlox_kernels::vectorised;
use std::ops::Range;

const LANES: usize = 8;
/// A root takes about four steps. One that is nearly double may take one for each bit.
const MOST_STEPS: usize = 400;

pub(super) struct Secular {
    /// The poles, which ascend strictly, or their square roots.
    pub d: Vec<f64>,
    pub are_square_roots: bool,
    /// All are positive.
    pub weights: Vec<f64>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Root {
    /// The nearest pole's entry of `d`.
    origin: f64,
    offset: f64,
}

impl Secular {
    /// The difference of the poles that have these entries of `d`.
    #[inline(always)]
    fn gap(&self, a: f64, b: f64) -> f64 {
        (a - b) * if self.are_square_roots { a + b } else { 1.0 }
    }

    /// The root, or its square root.
    pub fn value(&self, Root { origin, offset }: Root) -> f64 {
        origin + offset / if self.are_square_roots { origin + (origin * origin + offset).sqrt() } else { 1.0 }
    }

    /// The sum of the terms before `split` and its slope, and the same for the rest.
    #[inline(never)]
    fn evaluate(&self, split: usize, x: Root) -> [[f64; 2]; 2] {
        let mut totals = [[0.0; 2]; 2];
        vectorised(
            #[inline(always)]
            |_| {
                for (part, total) in [0..split, split..self.d.len()].into_iter().zip(&mut totals) {
                    let ((d, d_rest), (w, w_rest)) =
                        (self.d[part.clone()].as_chunks::<LANES>(), self.weights[part].as_chunks::<LANES>());
                    if !d.is_empty() {
                        let mut sums = [[0.0; LANES]; 2];
                        for (d, w) in d.iter().zip(w) {
                            for lane in 0..LANES {
                                let inverse = 1.0 / (self.gap(d[lane], x.origin) - x.offset);
                                sums[0][lane] += w[lane] * inverse;
                                sums[1][lane] += w[lane] * inverse * inverse;
                            }
                        }
                        // Out of sight, so that the loop keeps its vectors.
                        for (total, s) in total.iter_mut().zip(std::hint::black_box(&sums)) {
                            *total = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
                        }
                    }
                    for (&d, w) in d_rest.iter().zip(w_rest) {
                        let inverse = 1.0 / (self.gap(d, x.origin) - x.offset);
                        *total = [total[0] + w * inverse, total[1] + w * inverse * inverse];
                    }
                }
            },
        );
        totals
    }

    /// The root after pole `j`, of two or more. Each step solves a model with just the two nearest poles, which has the
    /// value and the slope of the terms on each side. If that leaves the known bounds, it halves them.
    pub fn root(&self, j: usize) -> Root {
        let is_last = j + 1 == self.d.len();
        let split = if is_last { j } else { j + 1 };
        let (left, right) = (self.d[split - 1], self.d[split]);
        let width = self.gap(right, left);
        let mut bounds = [0.0, if is_last { self.weights.iter().sum::<f64>() * 1.001 } else { width }];
        let mut x = Root { origin: self.d[j], offset: bounds[1] / 2.0 };
        for step in 0..MOST_STEPS {
            let [[below, below_slope], [above, above_slope]] = self.evaluate(split, x);
            let value = 1.0 + below + above;
            if step == 0 && !is_last && value < 0.0 {
                (x, bounds) = (Root { origin: right, offset: -x.offset }, [-width, 0.0]);
            }
            let noise =
                1.0 + 2.0 * (below.abs() + above.abs()) + x.offset.abs() * (below_slope + above_slope);
            if value.abs() <= f64::EPSILON * noise {
                break;
            }
            bounds[usize::from(value > 0.0)] = x.offset;
            // The model is `c + s / (left - x) + t / (right - x)`.
            let [to_left, to_right] = [left, right].map(|pole| self.gap(pole, x.origin) - x.offset);
            let (s, t) = (to_left * to_left * below_slope, to_right * to_right * above_slope);
            let c = value - to_left * below_slope - to_right * above_slope;
            let between = |c: f64, near: f64, far: f64| {
                let (a, b) = (c * width + near + far, c * width - near + far);
                let root = (b * b + 4.0 * near * far).sqrt();
                if a > 0.0 { 2.0 * near * width / (a + root) } else { (a - root) / (2.0 * c) }
            };
            let modelled = if is_last {
                let a = c * width - s - t;
                let root = (a * a + 4.0 * c * t * width).sqrt();
                if a > 0.0 { 2.0 * t * width / (a + root) } else { (root - a) / (2.0 * c) }
            } else if x.origin == left {
                between(c, s, t)
            } else {
                -between(-c, t, s)
            };
            let is_within = |offset: f64| bounds[0] < offset && offset < bounds[1];
            let next = if is_within(modelled) { modelled } else { bounds[0].midpoint(bounds[1]) };
            if modelled == x.offset || !is_within(next) {
                break;
            }
            x.offset = next;
        }
        x
    }

    /// The magnitudes of some elements of the `z` of which these are the exact roots. Vectors made from that one are
    /// orthogonal, as Gu and Eisenstat showed.
    #[inline(never)]
    pub fn matching(&self, roots: &[Root], part: Range<usize>) -> Vec<f64> {
        let (d, mut products) = (&self.d[part.clone()], vec![1.0; part.len()]);
        vectorised(
            #[inline(always)]
            |_| {
                for (root, &pole) in roots.iter().zip(&self.d) {
                    for (product, &d) in products.iter_mut().zip(d) {
                        let gap = self.gap(d, pole);
                        *product *=
                            (self.gap(d, root.origin) - root.offset) / if gap == 0.0 { 1.0 } else { gap };
                    }
                }
            },
        );
        products.iter_mut().for_each(|product| *product = product.abs().sqrt());
        products
    }

    /// The eigenvector for a root, of any length. `d` and `z` may be in any order.
    #[inline(never)]
    pub fn vector(&self, root: Root, d: &[f64], z: &[f64], to: &mut [f64]) {
        vectorised(
            #[inline(always)]
            |_| {
                for ((to, &d), z) in to.iter_mut().zip(d).zip(z) {
                    *to = z / (self.gap(d, root.origin) - root.offset);
                }
            },
        );
    }
}

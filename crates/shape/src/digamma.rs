//! The digamma function, for the interpreter and the runtime alike, since libm lacks it.

use std::f64::consts::PI;

/// Digamma's positive zero, as a sum.
const ROOT: [f64; 2] = [1.461_632_144_968_362_2, 9.549_995_429_965_697e-17];
/// From here on, the asymptotic series is exact in `f64`.
const FAR: f64 = 10.0;
/// `B(2k) / 2k`, from `k = 8` down to 1.
const SERIES: [f64; 8] = [
    -3617.0 / 8160.0,
    1.0 / 12.0,
    -691.0 / 32760.0,
    1.0 / 132.0,
    -1.0 / 240.0,
    1.0 / 252.0,
    -1.0 / 120.0,
    1.0 / 12.0,
];

/// The logarithmic derivative of the gamma function. It has zeros between its poles, so below 0 its error is small
/// beside 1, not beside the result.
pub fn digamma(x: f64) -> f64 {
    if x == 0.0 {
        return -x.recip();
    }
    if x < 0.0 {
        // The tangent's argument is reduced exactly.
        let part = x - x.round();
        let cotangent = if part.abs() == 0.5 { 0.0 } else { libm::tan(PI * part).recip() };
        return if part == 0.0 { f64::NAN } else { positive(1.0 - x, false) - PI * cotangent };
    }
    // Here all else is lost beside the pole.
    if x < 1e-20 { -x.recip() } else { positive(x, true) }
}

/// The rounded sum, and what the rounding dropped.
fn sum(a: f64, b: f64) -> (f64, f64) {
    let (total, moved) = (a + b, a + b - a);
    (total, (a - (total - moved)) + (b - moved))
}

/// If it `is_careful`, it follows the roundings of its largest terms, and is within 1 ULP.
fn positive(x: f64, is_careful: bool) -> f64 {
    if x >= FAR {
        let u = (x * x).recip();
        return libm::log(x) - (0.5 / x + u * SERIES.iter().fold(0.0, |sum, c| sum * u + c));
    }
    // The difference from the value at the root, with the distance to it taken out so that nothing cancels.
    let (rough, dropped) = sum(x, -ROOT[0]);
    let ((distance, distance_low), a, b) = (sum(rough, dropped - ROOT[1]), x + FAR, ROOT[0] + FAR);
    let (u, v) = ((a * a).recip(), (b * b).recip());
    let (_, slope) =
        SERIES.iter().chain(&[0.0]).fold((0.0, 0.0), |(sum, slope), c| (sum * u + c, slope * v + sum));
    let (mut steps, mut low) = (0.5 / (a * b) + slope * (a + b) * u * v, 0.0);
    for k in (0..FAR as u32).rev().map(f64::from) {
        let ((p, p_low), (q, q_low)) = (sum(x, k), sum(ROOT[0], k));
        let step = (p * q).recip();
        let (total, dropped) = sum(steps, step);
        if is_careful {
            let product_low = libm::fma(p, q, -(p * q)) + p * (q_low + ROOT[1]) + p_low * q;
            low += dropped + step * (libm::fma(-step, p * q, 1.0) - step * product_low);
        }
        steps = total;
    }
    libm::fma(distance, steps, libm::log1p(distance / b) + (distance * low + distance_low * steps))
}

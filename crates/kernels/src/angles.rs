//! Sines and cosines of angles of any size, in vectors. Generated code calls these where its own reduction would lose
//! digits. They fuse nothing, so every instruction set gives the same bits.

use crate::Isa;
use crate::isa::{trip_by_trip, with_isa};
use std::f64::consts::FRAC_PI_2;

const LANES: usize = 8;

/// The digits of 2 / pi in base 2^24.
#[rustfmt::skip]
const DIGITS: [i32; 49] = [
    0xa2f983, 0x6e4e44, 0x1529fc, 0x2757d1, 0xf534dd, 0xc0db62, 0x95993c, 0x439041, 0xfe5163, 0xabdebb,
    0xc561b7, 0x246e3a, 0x424dd2, 0xe00649, 0x2eea09, 0xd1921c, 0xfe1deb, 0x1cb129, 0xa73ee8, 0x8235f5,
    0x2ebb44, 0x84e99c, 0x7026b4, 0x5f7e41, 0x3991d6, 0x398353, 0x39f49c, 0x845f8b, 0xbdf928, 0x3b1ff8,
    0x97ffde, 0x05980f, 0xef2f11, 0x8b5a0a, 0x6d1f6d, 0x367ecf, 0x27cb09, 0xb74f46, 0x3f669e, 0x5fea2d,
    0x7527ba, 0xc7ebe5, 0xf17b3d, 0x0739f7, 0x8a5292, 0xea6bfb, 0x5fb11f, 0x8d5d08, 0x560330,
];
/// pi / 2 as its first 26 bits and the rest.
const QUARTER_TURN: [f64; 2] = [1.5707963109016418, 1.5893254773528196e-08];

/// The Taylor series of `(sin(r) - r) / r^3` and `(cos(r) - 1) / r^2` in `r^2`, a term of each at a time.
const SERIES: [[f64; 2]; 9] = {
    let (mut series, mut term, mut k) = ([[0.0; 2]; 9], 1.0, 0);
    while k < series.len() {
        let n = (2 * k + 2) as f64;
        term *= -(n - 1.0) * n;
        series[k] = [1.0 / (term * (n + 1.0)), 1.0 / term];
        k += 1;
    }
    series
};

/// A type of angle.
pub trait Angle: Copy + Default + Into<f64> {
    /// The width of the significand.
    const PRECISION: i32;
    /// The digits of 2 / pi that the value nearest a multiple of pi / 2 needs.
    const DIGITS: usize;
    /// The terms of the series that matter.
    const TERMS: usize;

    /// The nearest value.
    fn round(value: f64) -> Self;
}

impl Angle for f32 {
    const PRECISION: i32 = 24;
    const DIGITS: usize = 5;
    const TERMS: usize = 5;

    #[inline(always)]
    fn round(value: f64) -> Self {
        value as f32
    }
}

impl Angle for f64 {
    const PRECISION: i32 = 53;
    const DIGITS: usize = 9;
    const TERMS: usize = SERIES.len();

    #[inline(always)]
    fn round(value: f64) -> Self {
        value
    }
}

/// The first 26 bits and the rest.
#[inline(always)]
fn halves(x: f64) -> (f64, f64) {
    let high = f64::from_bits(x.to_bits() & (u64::MAX << 27));
    (high, x - high)
}

/// A number of quarter turns: a whole one that is right modulo 4, and a fraction in two parts.
#[derive(Default)]
struct Quarters {
    whole: [f64; LANES],
    high: [f64; LANES],
    low: [f64; LANES],
}

impl Quarters {
    #[inline(always)]
    fn add(&mut self, lane: usize, term: f64, is_precise: bool) {
        let within = term - 4.0 * (0.25 * term).round_ties_even();
        let (old, fraction) = (self.high[lane], within - within.round_ties_even());
        let sum = old + fraction;
        if is_precise {
            self.low[lane] += (old - (sum - (sum - old))) + (fraction - (sum - old));
        }
        self.whole[lane] += within.round_ties_even() + sum.round_ties_even();
        self.high[lane] = sum - sum.round_ties_even();
    }
}

/// Payne and Hanek's reduction: each product with a digit is exact, and those that are whole turns are skipped.
#[inline(always)]
fn block<T: Angle>(angles: &mut [T; LANES], more: f64) {
    let (is_precise, mut quarters) = (T::PRECISION > 26, Quarters::default());
    let (mut first, mut scaled) = ([0; LANES], [0.0; LANES]);
    for lane in 0..LANES {
        let x: f64 = angles[lane].into();
        let exponent = (x.to_bits() >> 52 & 0x7ff) as i32 - 1023;
        let skipped = (exponent - T::PRECISION - 1).max(0) / 24;
        first[lane] = (skipped as usize).min(DIGITS.len() - T::DIGITS);
        scaled[lane] = x * f64::from_bits(((1023 - 24 * skipped) as u64) << 52);
    }
    let mut rows = [[0; LANES]; <f64 as Angle>::DIGITS];
    for (lane, &first) in first.iter().enumerate() {
        trip_by_trip();
        rows.iter_mut().zip(&DIGITS[first..][..T::DIGITS]).for_each(|(row, &digit)| row[lane] = digit);
    }
    for digits in &std::hint::black_box(&rows)[..T::DIGITS] {
        for lane in 0..LANES {
            scaled[lane] /= f64::from(1 << 24);
            let ((high, low), digit) = (halves(scaled[lane]), f64::from(digits[lane]));
            quarters.add(lane, high * digit, is_precise);
            if is_precise {
                quarters.add(lane, low * digit, is_precise);
            }
        }
    }
    for (lane, angle) in angles.iter_mut().enumerate() {
        let ((high, rest), [turn, turn_rest]) = (halves(quarters.high[lane]), QUARTER_TURN);
        let r = high * turn + (high * turn_rest + (rest + quarters.low[lane]) * FRAC_PI_2);
        // This leaves the whole number in the low bits.
        let quadrant = (quarters.whole[lane] + more + 1.5 * (1u64 << 52) as f64).to_bits();
        let is_odd = quadrant & 1 == 1;
        let (lead, mut sum) = (if is_odd { 1.0 } else { r }, 0.0);
        for &[sin, cos] in SERIES[..T::TERMS].iter().rev() {
            sum = sum * (r * r) + if is_odd { cos } else { sin };
        }
        let value = lead + lead * (r * r) * sum;
        *angle = T::round(f64::from_bits(value.to_bits() ^ (quadrant & 2) << 62));
    }
}

/// Replaces each angle that is not tiny with its sine, or with its cosine.
pub fn sines<T: Angle>(angles: &mut [T], are_cosines: bool) {
    // SAFETY: the CPU has what it was found to have.
    unsafe {
        with_isa(
            Isa::detect(),
            #[inline(always)]
            |_| {
                for part in angles.chunks_mut(LANES) {
                    let mut padded = [T::default(); LANES];
                    let is_short = part.len() < LANES;
                    if is_short {
                        padded[..part.len()].copy_from_slice(part);
                    }
                    block(part.first_chunk_mut().unwrap_or(&mut padded), f64::from(u8::from(are_cosines)));
                    if is_short {
                        part.copy_from_slice(&padded[..part.len()]);
                    }
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values of each type that come nearest a multiple of pi / 2, with their cosines from mpmath.
    #[test]
    fn the_hardest_angles_keep_their_digits() {
        let (mut single, mut double) =
            ([16_367_173.0 * 2f32.powi(72)], [6_381_956_970_095_103.0 * 2f64.powi(797)]);
        sines(&mut single, true);
        sines(&mut double, true);
        assert_eq!(single, [-1.6147698e-09]);
        assert!((double[0] / -4.687165924254628e-19 - 1.0).abs() <= f64::EPSILON);
    }
}

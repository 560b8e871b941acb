//! Scans within a vector, in a logarithmic number of steps.

use crate::Isa;
use crate::scan::{Carry, Monoid};
use std::arch::{asm, x86_64::*};
use std::mem::transmute_copy;

/// The most steps that a vector takes.
const STEPS: usize = 4;

/// The units that each step combines with those of `N` lanes, and then those of the lane that is scanned last.
///
/// A step gives the later half of each group of lanes the total of its earlier half. Shifting the whole vector
/// would cost the same, but would group each lane's terms in its own way.
const fn sources<const N: usize, const UNITS: usize>(reverse: bool) -> [[i32; UNITS]; STEPS + 1] {
    let (mut table, units, flip) = ([[0; UNITS]; STEPS + 1], UNITS / N, if reverse { N - 1 } else { 0 });
    let mut entry = 0;
    while entry < (STEPS + 1) * UNITS {
        let (step, unit) = (entry / UNITS, entry % UNITS);
        let lane = (unit / units) ^ flip;
        let source = match step {
            STEPS => (N - 1) ^ flip,
            _ if (lane >> step) & 1 == 1 => ((lane >> step << step) - 1) ^ flip,
            _ => N,
        };
        table[step][unit] = (source * units + unit % units) as i32;
        entry += 1;
    }
    table
}

/// Defines a scan of whole vectors. `$pick` takes 32-bit units from `$v` by number, and from `$fill` where the
/// number has the bit that counts the units set.
macro_rules! scanner {
    ($name:ident, $features:literal, $register:ty, $class:ident, |$v:ident, $numbers:ident, $fill:ident| $pick:expr) => {
        /// `N` is the number of lanes. With the direction fixed, the compiler finds the cheapest shuffles.
        #[target_feature(enable = $features)]
        unsafe fn $name<M: Monoid, const N: usize, const REVERSE: bool>(
            from: &[M::Value],
            to: &mut [M::Value],
            carry: Carry<M>,
            total: &mut M::Value,
        ) -> usize {
            const UNITS: usize = size_of::<$register>() / 4;
            // SAFETY: a register is exactly `N` values, and each vector is inside both slices.
            unsafe {
                // Hides where a vector's lanes came from, or the compiler would take it apart to combine them.
                let whole = |mut v: $register| {
                    asm!("/* {0} */", inout($class) v, options(pure, nomem, nostack, preserves_flags));
                    v
                };
                let combine = |a: $register, b: $register| {
                    let (mut a, b): ([M::Value; N], [M::Value; N]) = (transmute_copy(&a), transmute_copy(&b));
                    a.iter_mut().zip(b).for_each(|(a, b)| *a = M::combine(*a, b));
                    whole(transmute_copy(&a))
                };
                let pick = |$v: $register, $numbers: $register, $fill: $register| whole($pick);
                let sources = const { sources::<N, UNITS>(REVERSE) };
                let [mut steps @ .., last]: [$register; STEPS + 1] = transmute_copy(&sources);
                // Given this step's numbers, the compiler joins two halves in a way that can wait for the carry.
                steps[N.ilog2() as usize - 1] = whole(steps[N.ilog2() as usize - 1]);
                let splat = |value: M::Value| whole(transmute_copy(&[value; N]));
                let (identity, high, low) = (splat(M::IDENTITY), splat(carry.high), splat(carry.low));
                let mut before = splat(*total);
                let (len, vectors) = (from.len(), from.len() / N);
                for i in 0..vectors {
                    let at = if REVERSE { len - (i + 1) * N } else { i * N };
                    let mut v = from.as_ptr().add(at).cast::<$register>().read_unaligned();
                    for &step in &steps[..N.ilog2() as usize] {
                        v = combine(pick(v, step, identity), v);
                    }
                    let result = combine(before, v);
                    let result = if M::DRIFTS { combine(high, combine(low, result)) } else { result };
                    to.as_mut_ptr().add(at).cast::<$register>().write_unaligned(result);
                    before = combine(before, pick(v, last, identity));
                }
                *total = transmute_copy(&before);
                vectors * N
            }
        }
    };
}

scanner!(avx512, "avx512f,avx512dq,avx512vl,avx512bw", __m512i, zmm_reg, |v, numbers, fill| {
    _mm512_permutex2var_epi32(v, numbers, fill)
});
scanner!(avx2, "avx2", __m256i, ymm_reg, |v, numbers, fill| {
    let outside = _mm256_srai_epi32::<31>(_mm256_slli_epi32::<28>(numbers));
    _mm256_blendv_epi8(_mm256_permutevar8x32_epi32(v, numbers), fill, outside)
});

/// Scans as many elements as fill whole vectors, continuing from `total`, and returns their number. If the
/// total drifts, the results are on top of `carry`.
///
/// # Safety
/// The CPU must have `isa`, and the slices be of one length.
pub(crate) unsafe fn scan<M: Monoid>(
    isa: Isa,
    from: &[M::Value],
    to: &mut [M::Value],
    reverse: bool,
    carry: Carry<M>,
    total: &mut M::Value,
) -> usize {
    macro_rules! run {
        ($name:ident, $lanes:literal) => {
            match reverse {
                true => $name::<M, $lanes, true>(from, to, carry, total),
                false => $name::<M, $lanes, false>(from, to, carry, total),
            }
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        match isa {
            Isa::Baseline => 0,
            Isa::Avx2 if const { size_of::<M::Value>() == 4 } => run!(avx2, 8),
            Isa::Avx2 => run!(avx2, 4),
            Isa::Avx512 if const { size_of::<M::Value>() == 4 } => run!(avx512, 16),
            Isa::Avx512 => run!(avx512, 8),
        }
    }
}

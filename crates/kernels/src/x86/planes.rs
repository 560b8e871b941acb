//! Moves between complex numbers and separate real and imaginary parts, which the compiler does one by one for AVX2.

use crate::Isa;
use std::arch::x86_64::*;

/// Parts 128 bytes of complex numbers into 64 of real parts and 64 of imaginary ones, or gives `false`.
///
/// # Safety
/// The CPU has `isa`, and both pointers have those bytes. A part has four or eight.
#[inline(always)]
pub(crate) unsafe fn split(isa: Isa, part: usize, from: *const f64, to: *mut f64) -> bool {
    for half in (0..2).filter(|_| isa == Isa::Avx2) {
        // SAFETY: the caller's promise.
        unsafe {
            let from = from.add(8 * half);
            let (a, b) =
                (_mm256_loadu2_m128d(from.add(4), from), _mm256_loadu2_m128d(from.add(6), from.add(2)));
            let (x, y) = (_mm256_castpd_ps(a), _mm256_castpd_ps(b));
            let (re, im) = match part {
                4 => (
                    _mm256_castps_pd(_mm256_shuffle_ps::<0x88>(x, y)),
                    _mm256_castps_pd(_mm256_shuffle_ps::<0xdd>(x, y)),
                ),
                _ => (_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b)),
            };
            _mm256_storeu_pd(to.add(4 * half), re);
            _mm256_storeu_pd(to.add(8 + 4 * half), im);
        }
    }
    isa == Isa::Avx2
}

/// Undoes [`split`].
///
/// # Safety
/// The same.
#[inline(always)]
pub(crate) unsafe fn join(isa: Isa, part: usize, from: *const f64, to: *mut f64) -> bool {
    for half in (0..2).filter(|_| isa == Isa::Avx2) {
        // SAFETY: the caller's promise.
        unsafe {
            let (re, im) = (_mm256_loadu_pd(from.add(4 * half)), _mm256_loadu_pd(from.add(8 + 4 * half)));
            let (x, y) = (_mm256_castpd_ps(re), _mm256_castpd_ps(im));
            let (a, b) = match part {
                4 => (_mm256_castps_pd(_mm256_unpacklo_ps(x, y)), _mm256_castps_pd(_mm256_unpackhi_ps(x, y))),
                _ => (_mm256_unpacklo_pd(re, im), _mm256_unpackhi_pd(re, im)),
            };
            _mm256_storeu_pd(to.add(8 * half), _mm256_permute2f128_pd::<0x20>(a, b));
            _mm256_storeu_pd(to.add(8 * half + 4), _mm256_permute2f128_pd::<0x31>(a, b));
        }
    }
    isa == Isa::Avx2
}

//! Transposing tiles in registers.

use crate::Isa;
use crate::transpose::{Rows, Transposer, in_registers};
use std::arch::x86_64::*;

#[inline(always)]
unsafe fn lane(rows: Rows<*const u8>, row: isize) -> __m128i {
    // SAFETY: the caller's row has these 16 bytes.
    unsafe { _mm_loadu_si128(rows.0.offset(row * rows.1).cast()) }
}

in_registers!(sse2, "sse2", __m128i, |rows| lane(rows, 0),
    16 => _mm_unpacklo_epi8 _mm_unpackhi_epi8, 8 => _mm_unpacklo_epi16 _mm_unpackhi_epi16,
    4 => _mm_unpacklo_epi32 _mm_unpackhi_epi32, _ => _mm_unpacklo_epi64 _mm_unpackhi_epi64);
in_registers!(avx2, "avx2", __m256i, |rows| _mm256_set_m128i(lane(rows, 1), lane(rows, 0)),
    8 => _mm256_unpacklo_epi16 _mm256_unpackhi_epi16,
    4 => _mm256_unpacklo_epi32 _mm256_unpackhi_epi32, _ => _mm256_unpacklo_epi64 _mm256_unpackhi_epi64);
in_registers!(avx512, "avx512f", __m512i,
    |rows| _mm512_inserti64x4::<1>(
        _mm512_castsi256_si512(_mm256_set_m128i(lane(rows, 1), lane(rows, 0))),
        _mm256_set_m128i(lane(rows, 3), lane(rows, 2)),
    ),
    4 => _mm512_unpacklo_epi32 _mm512_unpackhi_epi32, _ => _mm512_unpacklo_epi64 _mm512_unpackhi_epi64);

/// The widest kernel for this many rows of elements of `bytes`.
pub(crate) fn transposer(isa: Isa, bytes: usize, rows: usize) -> Option<Transposer> {
    let fits = |level: Isa| isa >= level && rows * bytes >= level.vector_bytes();
    Some(match bytes {
        4 if fits(Isa::Avx512) => avx512::<4>,
        8 if fits(Isa::Avx512) => avx512::<2>,
        2 if fits(Isa::Avx2) => avx2::<8>,
        4 if fits(Isa::Avx2) => avx2::<4>,
        8 if fits(Isa::Avx2) => avx2::<2>,
        1 => sse2::<16>,
        2 => sse2::<8>,
        4 => sse2::<4>,
        8 => sse2::<2>,
        _ => return None,
    })
}

//! The compiler finds NEON's loads and stores of complex numbers' parts by itself.

use crate::Isa;

#[inline(always)]
pub(crate) unsafe fn split(_: Isa, _: usize, _: *const f64, _: *mut f64) -> bool {
    false
}

pub(crate) use split as join;

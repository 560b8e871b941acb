//! The sum of several arrays, written to several.

use crate::Isa;
use crate::isa::{prefetch, with_isa};
use crate::number::{Cast, Number};
use phlox_shape::{ElementType, Error, Result, bf16, f16};
use std::ops::Range;

/// How far ahead each array is prefetched. There may be more of them than the hardware follows.
const AHEAD_BYTES: usize = 1024;

/// Adds a range of bytes of each source, in turn, and writes the sums to that range of each target.
///
/// # Safety
/// There is a source, and each array has the range, which is aligned for its elements. A target may be a source.
pub type SumFn = unsafe fn(sources: &[*const u8], targets: &[*mut u8], bytes: Range<usize>);

/// The sum for arrays of this type. Narrow floats are added as `f32`.
pub fn sum_of(ty: ElementType) -> Result<SumFn> {
    Ok(match ty.real() {
        ElementType::Bf16 => sum::<bf16, f32>,
        ElementType::F16 => sum::<f16, f32>,
        ElementType::F32 => sum::<f32, f32>,
        ElementType::F64 => sum::<f64, f64>,
        ElementType::S32 | ElementType::U32 => sum::<u32, u32>,
        ElementType::S64 | ElementType::U64 => sum::<u64, u64>,
        _ => return Err(Error::unimplemented(format!("a sum of arrays of {ty}"))),
    })
}

unsafe fn sum<S: Cast<T>, T: Number + Cast<S>>(
    sources: &[*const u8],
    targets: &[*mut u8],
    bytes: Range<usize>,
) {
    // SAFETY: the caller's promise.
    unsafe {
        with_isa(
            Isa::detect(),
            #[inline(always)]
            |_| {
                let done = blocks::<S, T, 64>(sources, targets, bytes.clone());
                blocks::<S, T, 1>(sources, targets, done..bytes.end);
            },
        )
    }
}

/// Does `N` elements at a time, and gives the first byte of those left over.
#[inline(always)]
unsafe fn blocks<S: Cast<T>, T: Number + Cast<S>, const N: usize>(
    sources: &[*const u8],
    targets: &[*mut u8],
    mut bytes: Range<usize>,
) -> usize {
    let size = size_of::<[S; N]>();
    while bytes.len() >= size {
        let fetch = |array: *const u8| {
            (0..size / 64)
                .for_each(|line| prefetch(array.wrapping_add(bytes.start + AHEAD_BYTES + 64 * line)))
        };
        // SAFETY: every array has these elements, and all are read before any is written.
        unsafe {
            let (first, mut sums) = (sources[0].add(bytes.start).cast::<[S; N]>().read(), [T::ZERO; N]);
            fetch(sources[0]);
            (0..N).for_each(|i| sums[i] = first[i].cast());
            for &source in &sources[1..] {
                let terms = source.add(bytes.start).cast::<[S; N]>().read();
                fetch(source);
                (0..N).for_each(|i| sums[i] = sums[i].plus(terms[i].cast()));
            }
            let mut narrowed = first;
            (0..N).for_each(|i| narrowed[i] = sums[i].cast());
            for &target in targets {
                fetch(target);
                target.add(bytes.start).cast::<[S; N]>().write(narrowed);
            }
        }
        bytes.start += size;
    }
    bytes.start
}

//! A device's part of a sum over its group.

use crate::HostCall;
use crate::run::COPY_PIECE_BYTES;
use phlox_kernels::sum_of;
use phlox_shape::Result;

struct Arrays<'a>(&'a [*const u8], &'a [*mut u8]);

// SAFETY: threads write distinct ranges.
unsafe impl Sync for Arrays<'_> {}

/// Adds `bytes` of each source into each target, on the run's threads.
///
/// # Safety
/// Each array has that many bytes of the call's element type, and nothing else writes any or reads a target.
pub(super) unsafe fn add(
    call: &HostCall,
    sources: &[*const u8],
    targets: &[*mut u8],
    bytes: usize,
) -> Result<()> {
    let (sum, arrays) = (sum_of(call.op.result_shape.as_array()?.ty())?, &Arrays(sources, targets));
    let each = (2 * COPY_PIECE_BYTES).div_ceil(sources.len()).next_multiple_of(4096);
    (call.for_each)(bytes.div_ceil(each), &|piece| {
        let Arrays(sources, targets) = arrays;
        // SAFETY: the caller's promise.
        unsafe { sum(sources, targets, piece * each..bytes.min((piece + 1) * each)) }
    });
    Ok(())
}

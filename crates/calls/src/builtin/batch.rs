//! Spreads a batch over threads. No result depends on how it is cut.

use crate::{Context, Parallel, lock};
use bytemuck::Pod;
use std::ops::Range;
use std::sync::Mutex;

/// The least work that is worth a task.
const TASK_NS: f64 = 10_000.0;
/// The columns of one matrix that a task updates.
const COLUMNS: usize = 128;

/// An empty slice of bytes need not be aligned.
pub(super) fn cast<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

fn for_parts<P: Send>(parallel: &dyn Parallel, parts: Vec<P>, work: &(dyn Fn(P) + Sync)) {
    let (count, parts) = (parts.len(), Mutex::new(parts.into_iter()));
    parallel.for_each(count, &|_| {
        let part = lock(&parts).next();
        part.into_iter().for_each(work);
    });
}

/// What `work` makes of each part.
pub(super) fn map<P: Send, R: Send>(
    parallel: &dyn Parallel,
    parts: Vec<P>,
    work: &(dyn Fn(P) -> R + Sync),
) -> Vec<R> {
    if parts.len() < 2 || parallel.threads() == 1 {
        return parts.into_iter().map(work).collect();
    }
    let mut results: Vec<_> = parts.iter().map(|_| None).collect();
    for_parts(parallel, parts.into_iter().zip(&mut results).collect(), &|(part, result)| {
        *result = Some(work(part))
    });
    results.into_iter().flatten().collect()
}

/// Calls `work` on blocks of whole columns of a column-major matrix, each with the number of its first. The blocks
/// depend on its shape alone.
pub(super) fn for_columns<T: Send>(
    parallel: &dyn Parallel,
    a: &mut [T],
    rows: usize,
    work: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    match (a.len() / rows.max(1)).div_ceil(COLUMNS) {
        0 => {}
        1 => work(0, a),
        blocks => {
            let width = (a.len() / rows).div_ceil(blocks.next_multiple_of(2)).next_multiple_of(4);
            let blocks = a.chunks_mut(rows * width).enumerate().collect();
            for_parts(parallel, blocks, &|(number, block)| work(number * width, block));
        }
    }
}

/// Takes which items these are, their part of each array, and the threads that are free to help.
type Work<'a, I, const N: usize> = &'a (dyn Fn(I, [&mut [u8]; N], &dyn Parallel) + Sync);

fn take_front<'a, const N: usize>(arrays: &mut [&'a mut [u8]; N], bytes: [usize; N]) -> [&'a mut [u8]; N] {
    std::array::from_fn(|k| arrays[k].split_off_mut(..bytes[k]).unwrap_or_default())
}

/// Calls `work` on ranges of the `count` equal items that each array holds.
pub(super) fn for_ranges<const N: usize>(
    parallel: &dyn Parallel,
    (count, each_ns): (usize, f64),
    mut arrays: [&mut [u8]; N],
    work: Work<Range<usize>, N>,
) {
    // Without this, a huge batch of empty matrices would take for ever.
    if count == 0 || arrays.iter().all(|array| array.is_empty()) {
        return;
    }
    let tasks = ((count as f64 * each_ns / TASK_NS) as usize).min(count).min(8 * parallel.threads());
    if tasks <= 1 || parallel.threads() == 1 {
        return work(0..count, arrays, parallel);
    }
    let (sizes, step) = (arrays.each_ref().map(|array| array.len() / count), count.div_ceil(tasks));
    let ranges = (0..count).step_by(step).map(|start| start..count.min(start + step));
    let parts = ranges.map(|range| (take_front(&mut arrays, sizes.map(|size| size * range.len())), range));
    for_parts(parallel, parts.collect(), &|(arrays, range)| work(range, arrays, Context::default().parallel));
}

/// The same, one item at a time.
pub(super) fn for_each<const N: usize>(
    parallel: &dyn Parallel,
    batch: (usize, f64),
    arrays: [&mut [u8]; N],
    work: Work<usize, N>,
) {
    for_ranges(parallel, batch, arrays, &|range, mut arrays, parallel| {
        let sizes = arrays.each_ref().map(|array| array.len() / range.len());
        range.for_each(|i| work(i, take_front(&mut arrays, sizes), parallel));
    });
}

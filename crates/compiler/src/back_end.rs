//! Runs LLVM on batches of kernels, side by side.

use crate::Hooks;
use phlox_codegen::kir::Function;
use phlox_executor::program::kernel_symbol;
use phlox_llvm::{Machine, Output};
use phlox_passes::thread::{join, spawn};
use phlox_shape::Result;
use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A module costs LLVM about as much as a kernel of this many instructions, and a function a third of that.
const MODULE_SIZE: usize = 90;
/// Longer batches would leave threads idle at the end, and delay a cancellation.
const BATCH_SIZE: usize = 60 * MODULE_SIZE;

pub(crate) fn named(kernels: &[Function]) -> Vec<(String, &Function)> {
    (0..).zip(kernels).map(|(number, kernel)| (kernel_symbol(number), kernel)).collect()
}

pub(crate) fn compile(
    machine: Machine,
    mut kernels: Vec<(String, &Function)>,
    threads: usize,
    hooks: &Hooks,
) -> Result<Vec<Vec<u8>>> {
    let threads =
        if threads == 0 { std::thread::available_parallelism().map_or(1, usize::from) } else { threads };
    let size = |kernel: &Function| kernel.size() + MODULE_SIZE / 3;
    let total: usize = kernels.iter().map(|kernel| size(kernel.1)).sum();
    let count = total
        .div_ceil(BATCH_SIZE)
        .next_multiple_of(threads)
        .min(total.div_ceil(MODULE_SIZE))
        .min(kernels.len());
    let mut batches = vec![(0, Vec::new()); count];
    kernels.sort_by_key(|kernel| Reverse(size(kernel.1)));
    for kernel in kernels {
        if let Some((load, batch)) = batches.iter_mut().min_by_key(|batch| batch.0) {
            *load += size(kernel.1);
            batch.push(kernel);
        }
    }

    let next = AtomicUsize::new(0);
    let work = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&number| number < count);
        taken
            .map(|number| {
                Ok((number, hooks.run("batch", || machine.compile(&batches[number].1, Output::Object))?))
            })
            .collect::<Result<Vec<_>>>()
    };
    let mut objects = std::thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let others: Vec<_> = (1..threads.min(count)).filter_map(|_| spawn(scope, work).ok()).collect();
        let own = work();
        others.into_iter().map(join).collect::<Vec<_>>().into_iter().chain([own]).collect::<Result<Vec<_>>>()
    })?
    .concat();
    objects.sort_unstable_by_key(|object| object.0);
    Ok(objects.into_iter().map(|object| object.1).collect())
}

//! Runs LLVM on batches of kernels, side by side.

use crate::Hooks;
use phlox_codegen::kir::Function;
use phlox_executor::program::kernel_symbol;
use phlox_kernels::Machine;
use phlox_llvm::Output;
use phlox_shape::Result;
use std::cmp::Reverse;

/// A module costs LLVM about as much as a kernel of this many instructions, and a function a third of that.
const MODULE_SIZE: usize = 90;
/// Longer batches would leave threads idle at the end, and delay a cancellation.
const BATCH_SIZE: usize = 60 * MODULE_SIZE;

pub(crate) fn named(kernels: Vec<Function>) -> Vec<(String, Function)> {
    (0..).zip(kernels).map(|(number, kernel)| (kernel_symbol(number), kernel)).collect()
}

pub(crate) fn compile(
    machine: Machine,
    mut kernels: Vec<(String, Function)>,
    threads: usize,
    hooks: &Hooks,
) -> Result<Vec<Vec<u8>>> {
    let threads =
        if threads == 0 { std::thread::available_parallelism().map_or(1, usize::from) } else { threads };
    let size = |kernel: &Function| kernel.size() + MODULE_SIZE / 3;
    let total: usize = kernels.iter().map(|kernel| size(&kernel.1)).sum();
    // The batches are the same on every machine, and so is the code. More of them keep more cores busy, for an overhead
    // that is an ever smaller share.
    let count = total
        .div_ceil(BATCH_SIZE)
        .max((total / (4 * MODULE_SIZE)).isqrt())
        .next_multiple_of(2)
        .min(total.div_ceil(MODULE_SIZE))
        .min(kernels.len());
    let mut batches = vec![(0, Vec::new()); count];
    kernels.sort_by_key(|kernel| Reverse(size(&kernel.1)));
    for kernel in kernels {
        if let Some((load, batch)) = batches.iter_mut().min_by_key(|batch| batch.0) {
            *load += size(&kernel.1);
            batch.push(kernel);
        }
    }

    phlox_llvm::compile(
        machine,
        batches.into_iter().map(|batch| hooks.check().map(|()| batch.1)),
        threads,
        Output::Object,
    )
}

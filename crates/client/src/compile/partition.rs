//! The client's own calls of the partitioner.

use phlox_hlo::Module;
use phlox_passes::thread;
use phlox_shape::Result;

/// Settles the shardings of the arguments and results, so that a saved executable keeps them in any release.
pub(crate) fn choose_shardings(module: &mut Module) -> Result<()> {
    match module.partitions {
        1 => phlox_passes::choose_shardings(module),
        _ => thread::run(|| phlox_passes::choose_shardings(module)),
    }
}

pub(crate) fn partitioned(module: &Module, keep_denormals: bool) -> Result<Module> {
    let mut options = phlox_passes::Options::default();
    options.keep_denormals = keep_denormals;
    thread::run(|| Ok(phlox_passes::partition(module, &options)?.module))
}

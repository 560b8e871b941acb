//! The client's own calls of the partitioner.

use phlox_hlo::Module;
use phlox_shape::{Error, Result};

/// The partitioner recurses over calls, and the caller's stack may be small.
const STACK_BYTES: usize = 64 << 20;

fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread
            .map_err(|error| Error::exhausted(format!("cannot start a thread to compile on: {error}")))?;
        thread.join().unwrap_or_else(|_| Err(Error::internal("the partitioner panicked")))
    })
}

/// Settles the shardings of the arguments and results, so that a saved executable keeps them in any release.
pub(crate) fn choose_shardings(module: &mut Module) -> Result<()> {
    match module.partitions {
        1 => phlox_passes::choose_shardings(module),
        _ => on_own_thread(|| phlox_passes::choose_shardings(module)),
    }
}

pub(crate) fn partitioned(module: &Module, keep_denormals: bool) -> Result<Module> {
    let mut options = phlox_passes::Options::default();
    options.keep_denormals = keep_denormals;
    on_own_thread(|| Ok(phlox_passes::partition(module, &options)?.module))
}

//! Compiles HLO modules and runs them: a PJRT client in Rust.
//!
//! A [`Client`] has [`Device`]s, which hold [`Buffer`]s, and compiles modules to [`Executable`]s. Transfers and
//! executions may finish in the background: what depends on them waits by itself, and an [`Event`] tells the
//! caller. Every type is `Send` and `Sync`.
//!
//! ```
//! # #[cfg(feature = "compiler")] {
//! use phlox_client::{Argument, Client, CompileOptions};
//! use phlox_client::{hlo::Builder, shape::{ElementType, Shape}};
//!
//! let builder = Builder::new("square");
//! let x = builder.parameter(Shape::array(ElementType::F32, [3]));
//! let module = builder.finish(x * x)?;
//!
//! let client = Client::cpu()?;
//! let square = client.compile(&module, &CompileOptions::default())?;
//! let x = client.devices()[0].put_slice([3], &[1f32, 2.0, 3.0])?;
//! let results = square.run(&[Argument::Keep(&x)])?;
//! assert_eq!(results[0].to_vec::<f32>()?, [1.0, 4.0, 9.0]);
//! # }
//! # Ok::<(), phlox_client::shape::Error>(())
//! ```
//!
//! [`Client::plugin`] gives the same types on a GPU, or on whatever else a PJRT [`Plugin`] drives.
//!
//! Without the default feature `compiler`, the crate links no LLVM, and runs [`SavedExecutable`]s and plugins.

mod arguments;
mod backend;
mod buffer;
mod client;
mod compile;
mod cpu;
mod device;
mod event;
mod executable;
mod file;
mod function;
mod launch;
#[cfg(feature = "__ndarray")]
mod ndarray;
mod options;
mod plugin;
mod saved;
mod shards;
mod storage;
mod target;
mod transfer;
mod weights;
mod worker;

pub use buffer::{Buffer, ExternalReference};
pub use client::{Attribute, CacheScope, Client};
pub use compile::{CacheStats, CompileOptions, Donation, Parameter};
pub use device::Device;
pub use event::{Event, Promise};
pub use executable::{Executable, MemoryUsage};
pub use function::Function;
pub use launch::{Argument, Dispatch, ExecuteOptions, Execution, HostChannels, Observer};
pub use options::{CacheOptions, ClientOptions};
pub use phlox_distributed::{KeyValueStore, Node};
pub use phlox_executor::Timing as StepTiming;
#[doc(hidden)]
pub use phlox_executor::rehearsal;
pub use plugin::{GpuAllocator, GpuOptions, Plugin, PluginOptions};
pub use saved::SavedExecutable;
pub use shards::ShardedShape;
pub use target::Cpu;
pub use transfer::HostRule;
#[doc(hidden)]
pub use weights::ParameterNames;
pub use weights::Safetensors;
pub use {
    phlox_calls as calls, phlox_grad as grad, phlox_hlo as hlo, phlox_memory as memory, phlox_shape as shape,
    phlox_stablehlo as stablehlo,
};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Reads a module in any form: StableHLO as bytecode, text or a container of `jax.export`, or what
/// [`hlo::Snapshot::read`] takes. One with symbolic sizes needs [`Client::function`].
pub fn read_module(bytes: &[u8]) -> shape::Result<hlo::Snapshot> {
    if stablehlo::recognises(bytes) {
        stablehlo::read(bytes).map(Into::into)
    } else {
        hlo::Snapshot::read(bytes)
    }
}

/// What this crate's locks guard stays valid if a holder panics.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

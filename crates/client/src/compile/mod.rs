//! From a module and its options to loaded code.

mod caches;
#[cfg_attr(not(feature = "compiler"), path = "no_compiler.rs")]
pub(crate) mod compiler;
mod key;
mod partition;
mod signature;
mod specialise;

pub use caches::CacheStats;
pub(crate) use caches::Caches;
pub(crate) use key::key;
pub(crate) use partition::partitioned;
pub use signature::{Donation, Parameter};
pub(crate) use signature::{Signature, leaves, shardings};
pub(crate) use specialise::{keep_bound_calls, specialise};

use crate::Cpu;
use crate::backend::{Backend, Code};
use phlox_shape::{DeviceAssignment, Literal, Shape};
use std::collections::BTreeMap;

/// What makes the code that the caches lack.
type Toolchain = dyn Backend;

/// How to compile. Parameters are numbered as in the module.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompileOptions {
    /// Gives IEEE 754 behaviour for denormal numbers, in place of flushing them to zero.
    pub keep_denormals: bool,
    /// The newest instructions to use, if not all that this CPU has.
    pub cpu: Option<Cpu>,
    /// The number of replicas, if not the assignment's or the module's.
    pub replicas: Option<usize>,
    /// The number of partitions, if not the assignment's or the module's.
    pub partitions: Option<usize>,
    /// The devices, if not those of [`Client::default_assignment`](crate::Client::default_assignment).
    pub assignment: Option<DeviceAssignment>,
    /// Assigns no device, so that the executable can run on any one.
    pub portable: bool,
    /// Each parameter's shape with the layouts that it is to have, if not the module's.
    pub argument_layouts: Option<Vec<Shape>>,
    /// The result's shape with the layouts that it is to have, if not the module's.
    pub result_layout: Option<Shape>,
    /// The parameters that always have one value. They are folded in, and are no longer arguments.
    pub constants: BTreeMap<usize, Literal>,
    /// The array parameters that are updated in place, each with the leaf of the result that is its new value.
    /// They must be donated.
    pub variables: BTreeMap<usize, usize>,
    /// The most threads that compile it or work on one of its runs, if not all of the client's. The code is the same.
    pub threads: Option<usize>,
    /// Leaves every loop to the executor, which is slower, so that an observer sees its steps.
    #[doc(hidden)]
    pub open_loops: bool,
}

/// The options that remain once the others have been written into the module.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Settings {
    pub keep_denormals: bool,
    pub cpu: Option<Cpu>,
    pub assignment: Option<DeviceAssignment>,
    pub portable: bool,
    pub threads: Option<usize>,
    pub open_loops: bool,
}

impl Settings {
    pub fn options(&self) -> CompileOptions {
        let Self { keep_denormals, cpu, assignment, portable, threads, open_loops } = self.clone();
        CompileOptions {
            keep_denormals,
            cpu,
            assignment,
            portable,
            threads,
            open_loops,
            ..CompileOptions::default()
        }
    }
}

//! Lets one client span several processes. This crate is internal to Phlox, and may change in any release, apart
//! from [`KeyValueStore`] and [`Node`], which `phlox-client` re-exports.
//!
//! The processes find each other through a key-value store, and their collectives move bytes through MPI. That is
//! loaded at run time, with MPICH's ABI or Open MPI's, so nothing needs it until a job has several processes.

mod cluster;
mod mpi;
mod store;

#[doc(hidden)]
pub use cluster::{Cluster, Member};
#[doc(hidden)]
pub use mpi::leave;
pub use store::{KeyValueStore, Node};

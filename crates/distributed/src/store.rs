//! The key-value store through which processes find each other.

use crate::mpi::World;
use phlox_shape::{Result, ensure};
use std::sync::Arc;
use std::time::Duration;

/// A map that all of a job's processes share. Clients put each key once.
pub trait KeyValueStore: Send + Sync {
    /// Sets a key's value.
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Waits for a key's value, and gives `None` after `timeout`, which may be zero.
    fn get(&self, key: &[u8], timeout: Duration) -> Result<Option<Vec<u8>>>;
}

/// One process's place among several.
#[derive(Clone)]
pub struct Node {
    id: u32,
    count: u32,
    store: Arc<dyn KeyValueStore>,
}

impl Node {
    /// Process `id` of `count`, which count from 0.
    pub fn new(id: u32, count: u32, store: Arc<dyn KeyValueStore>) -> Result<Self> {
        ensure!(id < count, "the node's id must be below the count of {count}, not {id}");
        Ok(Self { id, count, store })
    }

    /// This process's rank in the job that `mpirun` started, with a store that MPI carries. The first call waits for
    /// every rank to make it. The error is `FailedPrecondition` without `mpirun`, or without an MPI library that can
    /// talk to it.
    pub fn mpi() -> Result<Self> {
        let world = World::get().map_err(|error| error.at("this process cannot use MPI"))?;
        Self::new(world.rank as u32, world.size as u32, Arc::new(world))
    }

    /// This process's number.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The number of processes.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The store that they share.
    pub fn store(&self) -> &dyn KeyValueStore {
        &*self.store
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Node({} of {})", self.id, self.count)
    }
}

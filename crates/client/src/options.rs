//! How to make a client.

use crate::Node;
use phlox_calls::Registry;
use phlox_memory::MemoryOptions;
use std::path::PathBuf;
use std::time::Duration;

/// How to make a [`Client`](crate::Client).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// The number of devices, whose ids count from 0. They share the threads. The default is 1.
    pub devices: usize,
    /// The ids of the only devices to make, if not all.
    pub allowed_devices: Option<Vec<usize>>,
    /// This process's place among several, which all make a client at the same point. Each one's ids then follow those
    /// of the process before it, and `devices` and `allowed_devices` speak of its own.
    pub node: Option<Node>,
    /// The threads that work on a run, counting the one that drives it. The default is one for each core.
    pub threads: Option<usize>,
    /// Makes transfers and launches finish before they return, unless a launch asks to be queued.
    pub synchronous: bool,
    /// How long a device waits for another at a collective, before the run fails with `DeadlineExceeded`. It also
    /// bounds the wait for the other processes' clients. The default is 30 minutes, since the other may be compiling, loading data, or busy with earlier launches.
    pub collective_timeout: Duration,
    /// Each device's memory.
    pub memory: MemoryOptions,
    /// Where compiled programs are kept.
    pub cache: CacheOptions,
    /// The functions that custom calls name.
    pub calls: Registry,
}

impl Default for ClientOptions {
    fn default() -> Self {
        let (memory, cache, calls) = (MemoryOptions::default(), CacheOptions::default(), Registry::new());
        Self {
            devices: 1,
            allowed_devices: None,
            node: None,
            threads: None,
            synchronous: false,
            collective_timeout: Duration::from_secs(30 * 60),
            memory,
            cache,
            calls,
        }
    }
}

/// Where compiled programs are kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CacheOptions {
    /// The budget in memory; 0 keeps nothing. The default is 256 MiB.
    pub memory_bytes: usize,
    /// A folder that only this user can write to, since its entries are trusted code. Any other turns the disk cache off,
    /// with a warning on standard error. The default is `PHLOX_CACHE_DIR`, and none without that.
    pub folder: Option<PathBuf>,
    /// The budget in that folder. The default is 2 GiB.
    pub disk_bytes: u64,
}

impl Default for CacheOptions {
    fn default() -> Self {
        let folder =
            std::env::var_os("PHLOX_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        Self { memory_bytes: 256 << 20, folder, disk_bytes: 2 << 30 }
    }
}

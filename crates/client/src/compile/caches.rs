//! Finds code in memory, then on disk, and compiles it as a last resort.

use super::{Code, Settings, Toolchain};
use crate::{CacheOptions, lock};
use phlox_cache::{Cache, DiskCache, Key, Scope};
use phlox_hlo::Module;
use phlox_shape::{Error, Result};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// What a client's caches have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Requests that the memory cache answered.
    pub hits: u64,
    /// Requests that it did not.
    pub misses: u64,
    /// The misses that the disk answered.
    pub disk_hits: u64,
    /// Entries that the disk could not take.
    pub disk_failures: u64,
    /// Entries dropped from memory to stay within the budget.
    pub evictions: u64,
    /// The entries in memory.
    pub entries: usize,
    /// Their size.
    pub bytes: usize,
    /// The time spent in the compiler.
    pub compile_time: Duration,
}

pub(crate) struct Caches {
    pub memory: Cache<Code>,
    disk: Option<DiskCache>,
    /// The fields that the memory cache does not count.
    stats: Mutex<CacheStats>,
    warned: AtomicBool,
}

impl Caches {
    pub fn new(options: &CacheOptions) -> Self {
        let mut caches = Self {
            memory: Cache::new(options.memory_bytes),
            disk: None,
            stats: Mutex::default(),
            warned: false.into(),
        };
        match options.folder.as_ref().map(|folder| DiskCache::open(folder, options.disk_bytes)).transpose() {
            Ok(disk) => caches.disk = disk,
            Err(error) => caches.warn(&Error::new(error.kind(), format!("{error}. The disk cache is off"))),
        }
        caches
    }

    /// The program still runs, so this is no error. Without it, nobody would learn why every start is slow.
    fn warn(&self, error: &Error) {
        tracing::warn!("{error}");
        lock(&self.stats).disk_failures += 1;
        if !self.warned.swap(true, Ordering::Relaxed) {
            writeln!(std::io::stderr(), "phlox: warning: {error}").ok();
        }
    }

    pub fn get(
        &self,
        toolchain: &Toolchain,
        key: Key,
        scope: Option<&Scope<Code>>,
        cancel: Option<&AtomicBool>,
        module: &Module,
        settings: &Settings,
    ) -> Result<Arc<Code>> {
        self.memory.get_or_make(key, scope, cancel, || {
            let stored = self.read(key, |bytes| toolchain.decode(bytes, module, settings));
            let code = stored
                .map_or_else(|| self.compile(key, || toolchain.compile(module, settings, cancel)), Ok)?;
            let bytes = code.bytes();
            Ok((code, bytes))
        })
    }

    fn read(&self, key: Key, decode: impl FnOnce(&[u8]) -> Result<Code>) -> Option<Code> {
        let code = decode(&self.disk.as_ref()?.get(key)?).ok()?;
        lock(&self.stats).disk_hits += 1;
        Some(code)
    }

    fn compile(&self, key: Key, compile: impl FnOnce() -> Result<Code>) -> Result<Code> {
        let start = Instant::now();
        let code = compile();
        lock(&self.stats).compile_time += start.elapsed();
        let code = code?;
        if let Some(Err(error)) = self.disk.as_ref().map(|disk| disk.put(key, &code.encode()?)) {
            self.warn(&error);
        }
        Ok(code)
    }

    pub fn stats(&self) -> CacheStats {
        let phlox_cache::CacheStats { hits, misses, evictions, entries, bytes, .. } = self.memory.stats();
        CacheStats { hits, misses, evictions, entries, bytes, ..*lock(&self.stats) }
    }
}

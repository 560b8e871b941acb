//! The cache on disk: one file for each entry, which is a checksum and then the value.
//!
//! It needs no lock. A file is written under a name of its own and renamed, so a reader sees all of it or none.
//! Nothing is synced, because the checksum catches what a power cut leaves.

use crate::Key;
use phlox_shape::{Error, ErrorKind, Result};
use rustix::process::{Resource, geteuid, getrlimit};
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

const ENTRY: &str = "entry";
const PARTIAL: &str = "partial";
/// A partial file of this age belongs to a writer that died.
const ABANDONED: Duration = Duration::from_secs(600);

/// What a cache's folder holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskUsage {
    /// The number of entries.
    pub entries: usize,
    /// The size of the cache's files.
    pub bytes: u64,
}

/// Byte strings by key, in a folder that any number of one user's processes can share.
#[derive(Debug)]
pub struct DiskCache {
    folder: PathBuf,
    limit: u64,
    /// What this process may write before it next measures the folder.
    allowance: AtomicU64,
}

/// Whether only this user, or root, can have written it.
fn is_trusted(metadata: &Metadata) -> bool {
    metadata.mode() & 0o022 == 0 && [0, geteuid().as_raw()].contains(&metadata.uid())
}

fn checksum(key: Key, value: &[u8]) -> blake3::Hash {
    blake3::keyed_hash(key.as_bytes(), value)
}

fn failed(action: &str, path: &Path, error: &io::Error) -> Error {
    Error::new(ErrorKind::Unknown, format!("cannot {action} {}: {error}", path.display()))
}

/// Creates the folder if it is missing, and checks that it can be trusted.
fn create(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let metadata = created
        .and_then(|()| fs::metadata(folder))
        .map_err(|error| failed("create the cache folder", folder, &error))?;
    if is_trusted(&metadata) {
        return Ok(());
    }
    let (folder, mode, owner) = (folder.display(), metadata.mode() & 0o7777, metadata.uid());
    let message = format!(
        "refusing the cache folder {folder} (mode {mode:o}, owner {owner}): other users can write to it, and its \
        entries are run as code; use a folder of your own with mode 700"
    );
    Err(Error::new(ErrorKind::FailedPrecondition, message))
}

impl DiskCache {
    /// Opens a folder that is to hold about `limit` bytes at most, and creates it private if it is missing.
    ///
    /// The error is `FailedPrecondition` if other users can write to it, and `Unknown` if the system fails.
    pub fn open(folder: impl AsRef<Path>, limit: u64) -> Result<Self> {
        let folder = folder.as_ref();
        create(folder)?;
        let folder = fs::canonicalize(folder).map_err(|error| failed("open", folder, &error))?;
        Ok(Self { folder, limit, allowance: AtomicU64::new(0) })
    }

    /// The folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{key}.{ENTRY}"))
    }

    /// The value of `key`, unless it is missing, damaged, another key's or another user's.
    pub fn get(&self, key: Key) -> Option<Vec<u8>> {
        // Opening a pipe would otherwise wait for a writer.
        let flags = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        let mut file = OpenOptions::new().read(true).custom_flags(flags).open(self.path(key)).ok()?;
        file.metadata().ok().filter(|metadata| metadata.is_file() && is_trusted(metadata))?;
        let (mut stored, mut value) = ([0; 32], Vec::new());
        file.read_exact(&mut stored).and_then(|()| file.read_to_end(&mut value)).ok()?;
        // The time orders evictions. A read-only disk has none to order.
        file.set_modified(SystemTime::now()).ok();
        (checksum(key, &value) == stored).then_some(value)
    }

    /// Stores a value, and evicts the least recently used ones if the folder is over its limit.
    pub fn put(&self, key: Key, value: &[u8]) -> Result<()> {
        static WRITES: AtomicU64 = AtomicU64::new(0);
        let bytes = (blake3::OUT_LEN + value.len()) as u64;
        if bytes > self.limit {
            return Ok(());
        }
        // Writing past `ulimit -f` would kill the process.
        if getrlimit(Resource::Fsize).current.is_some_and(|most| bytes > most) {
            return Err(failed(
                "write to the cache folder",
                &self.folder,
                &io::ErrorKind::FileTooLarge.into(),
            ));
        }
        // Someone may have cleared the cache by removing its folder.
        create(&self.folder)?;
        // Processes in different containers can have the same id.
        let writer =
            Key::of(&(std::process::id(), WRITES.fetch_add(1, Relaxed), SystemTime::now())).to_string();
        let partial = self.folder.join(format!("{key}.{}.{PARTIAL}", &writer[..16]));
        let write = |mut file: File| {
            file.write_all(checksum(key, value).as_bytes())?;
            file.write_all(value)?;
            file.set_modified(SystemTime::now())?;
            fs::rename(&partial, self.path(key))
        };
        if let Err(error) =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(&partial).and_then(write)
        {
            fs::remove_file(&partial).ok();
            return Err(failed("write to the cache folder", &self.folder, &error));
        }
        match self.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)) {
            Ok(_) => Ok(()),
            Err(_) => self.evict(),
        }
    }

    /// The cache's own files, oldest first, and whether each is an entry. The folder may hold others.
    fn files(&self) -> Result<Vec<(SystemTime, u64, PathBuf, bool)>> {
        let listing = fs::read_dir(&self.folder).map_err(|error| failed("list", &self.folder, &error))?;
        let describe = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            let (key, kind) = (name.split('.').next()?, name.rsplit('.').next()?);
            let metadata = file
                .metadata()
                .ok()
                .filter(|_| [ENTRY, PARTIAL].contains(&kind) && blake3::Hash::from_hex(key).is_ok())?;
            Some((metadata.modified().ok()?, metadata.len(), file.path(), kind == ENTRY))
        };
        let mut files: Vec<_> = listing.flatten().filter_map(describe).collect();
        files.sort_unstable();
        Ok(files)
    }

    fn evict(&self) -> Result<()> {
        let files = self.files()?;
        let mut total: u64 = files.iter().map(|file| file.1).sum();
        for (modified, bytes, path, is_entry) in files {
            if if is_entry { total > self.limit } else { modified.elapsed().is_ok_and(|age| age > ABANDONED) }
            {
                // Another process may have got there first.
                fs::remove_file(path).ok();
                total -= bytes;
            }
        }
        // Other processes are filling the same room.
        self.allowance.store(self.limit.saturating_sub(total) / 8, Relaxed);
        Ok(())
    }

    /// What the folder holds.
    pub fn usage(&self) -> Result<DiskUsage> {
        let files = self.files()?;
        Ok(DiskUsage {
            entries: files.iter().filter(|file| file.3).count(),
            bytes: files.iter().map(|file| file.1).sum(),
        })
    }

    /// Removes the cache's files, and no others.
    pub fn clear(&self) -> Result<()> {
        self.files()?.iter().try_for_each(|(_, _, path, _)| match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", path, &error)),
            _ => Ok(()),
        })
    }
}

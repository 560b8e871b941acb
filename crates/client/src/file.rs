//! Maps files, and replaces them without disturbing those who have them mapped.

use memmap2::{Mmap, UncheckedAdvice};
use phlox_shape::{Error, ErrorKind, Result, SharedBytes};
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

pub(crate) fn failed(verb: &str, path: &Path, error: &io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        io::ErrorKind::OutOfMemory => ErrorKind::ResourceExhausted,
        _ => ErrorKind::Unknown,
    };
    Error::new(kind, format!("cannot {verb} {}: {error}", path.display()))
}

/// Joins pieces of a file, unless memory is short.
pub(crate) fn join<'a>(pieces: impl Iterator<Item = &'a [u8]> + Clone) -> Result<Vec<u8>> {
    let (mut bytes, length) = (Vec::new(), pieces.clone().map(<[u8]>::len).sum());
    bytes
        .try_reserve_exact(length)
        .map_err(|_| Error::exhausted(format!("out of memory for {length} bytes")))?;
    pieces.for_each(|piece| bytes.extend_from_slice(piece));
    Ok(bytes)
}

pub(crate) fn copy(part: &[u8]) -> Result<SharedBytes> {
    join([part].into_iter()).map(Into::into)
}

/// All of a file.
#[derive(Clone)]
pub(crate) enum Contents {
    Mapped(Arc<Mmap>),
    /// From a pipe, or a file system that cannot map.
    Read(Arc<Vec<u8>>),
}

impl Contents {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let (mut file, mut bytes) = (File::open(path)?, Vec::new());
            // SAFETY: Phlox replaces files by renaming, and the public functions that map one say that it must not be
            // written to. No program can rule out that another does.
            match unsafe { Mmap::map(&file) } {
                Ok(map) if !map.is_empty() => Ok(Self::Mapped(Arc::new(map))),
                _ => file.read_to_end(&mut bytes).map(|_| Self::Read(Arc::new(bytes))),
            }
        };
        open().map_err(|error| failed("read", path, &error))
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Read(bytes) => bytes,
        }
    }

    /// A part, which the caller has checked that the file has.
    pub fn part(&self, range: Range<usize>) -> Result<SharedBytes> {
        let part = match self {
            Self::Mapped(map) => SharedBytes::mapped(map.clone(), range).map(Ok),
            Self::Read(bytes) => bytes.get(range).map(copy),
        };
        part.unwrap_or_else(|| Err(Error::internal("a range is outside its file")))
    }

    /// Takes the pages that have been read out of the process's resident memory, until they are read again.
    pub fn release(&self) {
        if let Self::Mapped(map) = self {
            // SAFETY: the mapping is shared and read-only, so its pages come back from the file as they were.
            unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
        }
    }
}

/// Writes a new file and renames it to `path`. A pipe or a device is written to as it is.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush())
    };
    let replace = || {
        let old = fs::metadata(path).ok();
        // A link stays one. A file that has no name, as standard output may be, cannot be renamed to.
        let target = match fs::canonicalize(path) {
            Ok(target) if target.is_file() => target,
            Err(_) if old.is_none() && !path.is_symlink() => std::path::absolute(path)?,
            _ => return fill(&File::create(path)?),
        };
        let new = tempfile::Builder::new()
            .prefix(".phlox")
            .permissions(old.map_or(Permissions::from_mode(0o666), |old| old.permissions()))
            .tempfile_in(target.parent().unwrap_or(&target))?;
        fill(new.as_file())?;
        new.persist(&target).map(drop).map_err(|failure| failure.error)
    };
    replace().map_err(|error| failed("write", path, &error))
}

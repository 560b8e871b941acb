//! Executable memory, which is never writable at the same time.

use crate::os;
use phlox_shape::{Error, ErrorKind, Result};

pub(super) struct Mapping {
    start: *mut libc::c_void,
    bytes: usize,
}

// SAFETY: the memory is read-only once the mapping exists, and belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

/// The error of the call that has just failed.
fn failed(bytes: usize) -> Error {
    let error = std::io::Error::last_os_error();
    let (kind, advice) = match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => (
            ErrorKind::FailedPrecondition,
            ". The system forbids this process to make memory executable, which compiled code needs. Set \
            `MemoryDenyWriteExecute=no` in its systemd unit, allow it `execmem` under SELinux, or start it without \
            PR_SET_MDWE or a seccomp filter on `mprotect`. `phlox run --backend interpreter` needs no such memory",
        ),
        Some(libc::ENOMEM | libc::EAGAIN) => (
            ErrorKind::ResourceExhausted,
            ". The process is out of memory or address space, or has reached `vm.max_map_count`",
        ),
        _ => (ErrorKind::Unknown, ""),
    };
    Error::new(kind, format!("cannot map {bytes} bytes of code: {error}{advice}"))
}

impl Mapping {
    pub fn executable(contents: &[u8]) -> Result<Self> {
        let bytes = contents.len();
        if bytes == 0 {
            return Ok(Self { start: std::ptr::null_mut(), bytes });
        }
        let start = os::map_for_code(bytes).ok_or_else(|| failed(bytes))?;
        let mapping = Self { start, bytes };
        // SAFETY: the mapping is new and has this size, and nothing else refers to it.
        if unsafe { os::write_code(start, contents) } { Ok(mapping) } else { Err(failed(bytes)) }
    }

    pub fn start(&self) -> *const u8 {
        self.start.cast_const().cast()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: this owns the mapping, and every run borrows the program that holds it.
            unsafe { libc::munmap(self.start, self.bytes) };
        }
    }
}

//! A program's read-only arrays, at addresses that suit their elements.

use phlox_shape::{Error, Result, SharedBytes};

/// The size of the widest element, and what XLA promises to custom calls.
const ALIGNMENT: usize = 16;

pub(crate) struct Constant {
    bytes: SharedBytes,
    start: usize,
}

impl Constant {
    /// Shares the bytes if they happen to be aligned, as most allocators leave them, and otherwise copies them.
    pub fn new(bytes: &SharedBytes) -> Result<Self> {
        if bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            return Ok(Self { bytes: bytes.clone(), start: 0 });
        }
        let mut copy = Vec::<u8>::new();
        copy.try_reserve_exact(bytes.len() + ALIGNMENT).map_err(|_| {
            Error::exhausted(format!("out of memory for a constant of {} bytes", bytes.len()))
        })?;
        let start = copy.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        copy.resize(start, 0);
        copy.extend_from_slice(bytes);
        Ok(Self { bytes: copy.into(), start })
    }

    pub fn addresses(&self) -> std::ops::Range<usize> {
        self.as_ptr().addr()..self.bytes.as_ptr_range().end.addr()
    }

    pub fn as_ptr(&self) -> *const u8 {
        self.bytes[self.start..].as_ptr()
    }
}

//! Where memory comes from, and how much of it may be used.

use phlox_shape::{Error, Result, ensure};
use std::{fmt, ptr::NonNull, str::FromStr, sync::Arc};

/// A source of memory that the caller supplies.
///
/// # Safety
/// `allocate` must give memory of at least the size asked for, aligned to [`ALIGNMENT`](crate::ALIGNMENT),
/// that nothing else uses until it is passed to `free`.
pub unsafe trait Allocator: Send + Sync {
    /// Gives `bytes` of memory, or `None` if there is too little. `bytes` is never 0.
    fn allocate(&self, bytes: usize) -> Option<NonNull<u8>>;

    /// Takes memory back.
    ///
    /// # Safety
    /// The memory came from `allocate` with this size, and is not used again.
    unsafe fn free(&self, address: NonNull<u8>, bytes: usize);
}

/// Where memory comes from.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Strategy {
    /// A best-fit pool that grows as needed, and returns what has been idle for a few seconds.
    #[default]
    Pool,
    /// A best-fit pool that takes the whole limit at the start, and keeps it.
    Preallocate,
    /// Rust's global allocator.
    System,
    /// The caller's allocator. Each block is zeroed before it is used.
    Custom(Arc<dyn Allocator>),
}

impl fmt::Debug for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pool => "Pool",
            Self::Preallocate => "Preallocate",
            Self::System => "System",
            Self::Custom(_) => "Custom",
        })
    }
}

/// The most memory that may be in use at once.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Limit {
    /// A number of bytes.
    Bytes(usize),
    /// A fraction of the machine's memory, or of the limit on the process's control group (a container's, a Slurm
    /// job's or a systemd unit's) if that is less.
    Fraction(f64),
}

impl Limit {
    /// The limit in bytes on this machine.
    pub fn bytes(self) -> Result<usize> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Fraction(share) => {
                ensure!(
                    share > 0.0 && share.is_finite(),
                    "the fraction of memory must be above 0, not {share}"
                );
                Ok((crate::system::total_bytes() as f64 * share) as usize)
            }
        }
    }
}

/// Reads `1048576`, `512M`, `1.5GiB` or `80%`. The units are powers of 1024.
impl FromStr for Limit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let unit = unit.trim().to_ascii_uppercase();
        let prefix = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(&unit);
        match (number.parse::<f64>(), ["", "K", "M", "G", "T"].iter().position(|&known| known == prefix)) {
            (Ok(percent), _) if unit == "%" => Ok(Self::Fraction(percent / 100.0)),
            (Ok(count), Some(power)) if power > 0 || count.fract() == 0.0 => {
                Ok(Self::Bytes((count * (1u64 << (10 * power)) as f64) as usize))
            }
            _ => Err(Error::invalid(format!("`{text}` is not a size such as 1048576, 512M, 1.5GiB or 80%"))),
        }
    }
}

/// How to manage a device's memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryOptions {
    /// Where it comes from.
    pub strategy: Strategy,
    /// How much may be in use. The default is a [`Limit::Fraction`] of 1.
    pub limit: Option<Limit>,
    /// Whether the packed forms of weights are kept from one run to the next, while half of the limit is free. They count
    /// as in use, and go when anything else needs the room. The default is `true`.
    pub keep_packed: bool,
}

impl Default for MemoryOptions {
    fn default() -> Self {
        Self { strategy: Strategy::default(), limit: None, keep_packed: true }
    }
}

//! A device's memory: its limit, its statistics, and the blocks that are in use.

use crate::spare::{Spare, Spares};
use crate::system::Global;
use crate::{ALIGNMENT, Allocator, Limit, MemoryOptions, Strategy, lock, pool::Pool};
use phlox_shape::{ArrayShape, Error, Result, ensure};
use rustc_hash::FxHashMap;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// Smaller blocks take no lock: they skip the pool, and are not named in errors.
pub(crate) const SMALL: usize = 8 << 10;
const TICK: Duration = Duration::from_secs(1);

/// What a block is for, which gives its size and its name in errors.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Purpose<'a> {
    /// An array, stored densely.
    Array(&'a ArrayShape),
    /// This many bytes for the temporary arrays of a run.
    Temporary(usize),
}

impl Purpose<'_> {
    fn bytes(self) -> usize {
        match self {
            Self::Array(shape) => shape.bytes(),
            Self::Temporary(bytes) => bytes,
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Array(shape) => format!("{shape} ({})", size(shape.bytes())),
            Self::Temporary(bytes) => format!("a run's temporary arrays ({})", size(bytes)),
        }
    }
}

fn size(bytes: usize) -> String {
    match bytes.max(1).ilog2() / 10 {
        0 => format!("{bytes} bytes"),
        n => format!(
            "{:.1} {}iB",
            bytes as f64 / (1u64 << (10 * n)) as f64,
            char::from(b" KMGTPE"[n as usize])
        ),
    }
}

/// The state of a device's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The bytes in live blocks.
    pub bytes_in_use: usize,
    /// The most that has been in use at once.
    pub peak_bytes_in_use: usize,
    /// The most that may be in use.
    pub limit: usize,
    /// The address space that the pool holds, in use or not.
    pub pool_bytes: usize,
    /// The largest block that the pool can give without growing.
    pub largest_free_block: usize,
    /// The largest block so far.
    pub largest_allocation: usize,
    /// The number of blocks so far.
    pub allocations: usize,
}

#[derive(Default)]
struct Books {
    pool: Pool,
    /// The size and shape of each large block, by address.
    live: FxHashMap<usize, (usize, Option<ArrayShape>)>,
    /// Whether a thread is ageing the pool.
    watched: bool,
}

struct Shared {
    strategy: Strategy,
    limit: usize,
    in_use: AtomicUsize,
    peak: AtomicUsize,
    largest: AtomicUsize,
    allocations: AtomicUsize,
    books: Mutex<Books>,
    /// None if none are to be kept.
    spares: Option<Spares>,
}

/// One device's memory. Clones share it.
#[derive(Clone)]
pub struct Memory(Arc<Shared>);

/// Memory that is freed when dropped. Its first contents are unspecified but initialised, since safe code can read
/// what a program leaves unwritten: padding, or a result that a custom call ignores.
pub struct Block {
    address: NonNull<u8>,
    bytes: usize,
    memory: Memory,
}

// SAFETY: the block owns its memory, and touches it only to free it.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Shared {
    /// Where a block of this size comes from, if not from the pool.
    fn allocator(&self, bytes: usize) -> Option<&dyn Allocator> {
        match &self.strategy {
            Strategy::Custom(allocator) => Some(&**allocator),
            Strategy::Pool | Strategy::Preallocate if bytes >= SMALL => None,
            _ => Some(&Global),
        }
    }

    fn exhausted(&self, purpose: Purpose, cause: &str) -> Error {
        let mut live: Vec<_> = lock(&self.books).live.values().cloned().collect();
        live.sort_by_key(|block| std::cmp::Reverse(block.0));
        let describe = |(bytes, shape): &(_, Option<_>)| {
            shape.as_ref().map_or(Purpose::Temporary(*bytes), Purpose::Array).describe()
        };
        let largest = live.iter().take(5).map(describe).collect::<Vec<_>>().join(", ");
        let (wanted, used, limit) = (purpose.describe(), size(self.in_use.load(Relaxed)), size(self.limit));
        let joint = if largest.is_empty() { "" } else { "; the largest buffers are " };
        Error::exhausted(format!(
            "out of memory for {wanted}: {cause}{used} of the limit of {limit} is in use{joint}{largest}"
        ))
    }
}

/// Ages the pool until it has nothing more to return, or is gone.
fn watch(shared: &Weak<Shared>) {
    let age = |shared: Arc<Shared>| {
        let mut books = lock(&shared.books);
        books.watched = books.pool.age(1);
        books.watched
    };
    std::thread::sleep(TICK);
    while shared.upgrade().is_some_and(age) {
        std::thread::sleep(TICK);
    }
}

impl Memory {
    /// Memory with these options.
    pub fn new(options: &MemoryOptions) -> Result<Self> {
        let (limit, mut books) = (options.limit.unwrap_or(Limit::Fraction(1.0)).bytes()?, Books::default());
        if let Strategy::Preallocate = options.strategy {
            ensure!(options.limit.is_some(), "preallocating memory needs a limit");
            let pool = (limit < crate::system::total_bytes()).then(|| Pool::preallocated(limit)).flatten();
            books.pool =
                pool.ok_or_else(|| Error::exhausted(format!("cannot preallocate {}", size(limit))))?;
        }
        let [in_use, peak, largest, allocations] = Default::default();
        let (strategy, books) = (options.strategy.clone(), Mutex::new(books));
        let spares = options.keep_packed.then(Spares::default);
        Ok(Self(Arc::new(Shared { strategy, limit, in_use, peak, largest, allocations, books, spares })))
    }

    /// Gives the error that [`Memory::allocate`] would if the block were over the limit now.
    pub fn check(&self, purpose: Purpose) -> Result<()> {
        let fits = || self.0.in_use.load(Relaxed).saturating_add(purpose.bytes()) <= self.0.limit;
        if fits() || self.reclaim() && fits() { Ok(()) } else { Err(self.0.exhausted(purpose, "")) }
    }

    /// A new block. The error is `ResourceExhausted`, and names the largest blocks.
    pub fn allocate(&self, purpose: Purpose) -> Result<Block> {
        let attempt = || self.within(self.0.limit, purpose);
        let block = attempt().or_else(|cause| if self.reclaim() { attempt() } else { Err(cause) });
        block.map_err(|cause| self.0.exhausted(purpose, cause))
    }

    /// A block that `fill` writes and then says whether to keep, if there is plenty of room for it.
    #[doc(hidden)]
    pub fn spare(&self, bytes: usize, fill: impl FnOnce(*mut u8) -> bool) -> Option<Spare> {
        self.0.spares.as_ref()?.add(|| self.within(self.0.limit / 2, Purpose::Temporary(bytes)).ok(), fill)
    }

    fn reclaim(&self) -> bool {
        self.0.spares.as_ref().is_some_and(Spares::reclaim)
    }

    /// A block that brings the bytes in use to no more than `limit`. The error is the cause, if that is not the limit.
    fn within(&self, limit: usize, purpose: Purpose) -> Result<Block, &'static str> {
        let (shared, bytes) = (&*self.0, purpose.bytes());
        if bytes == 0 {
            let address = NonNull::without_provenance(const { std::num::NonZero::new(ALIGNMENT).unwrap() });
            return Ok(Block { address, bytes, memory: self.clone() });
        }
        let claim = |used: usize| used.checked_add(bytes).filter(|&total| total <= limit);
        let before = shared.in_use.fetch_update(Relaxed, Relaxed, claim).map_err(|_| "")?;
        let Some(address) = self.obtain(purpose) else {
            shared.in_use.fetch_sub(bytes, Relaxed);
            return Err("no free block is that large; ");
        };
        for (record, value) in [(&shared.peak, before + bytes), (&shared.largest, bytes)] {
            if record.load(Relaxed) < value {
                record.fetch_max(value, Relaxed);
            }
        }
        shared.allocations.fetch_add(1, Relaxed);
        Ok(Block { address, bytes, memory: self.clone() })
    }

    fn obtain(&self, purpose: Purpose) -> Option<NonNull<u8>> {
        let bytes = purpose.bytes();
        let address = match self.0.allocator(bytes) {
            Some(allocator) => allocator.allocate(bytes)?,
            None => {
                let address =
                    lock(&self.0.books).pool.allocate(bytes.checked_next_multiple_of(ALIGNMENT)?)?;
                NonNull::new(std::ptr::with_exposed_provenance_mut(address))?
            }
        };
        if let Strategy::Custom(_) = self.0.strategy {
            // SAFETY: the allocator gave this many bytes. It does not promise that they are initialised.
            unsafe { address.write_bytes(0, bytes) };
        }
        if bytes >= SMALL {
            let shape = if let Purpose::Array(shape) = purpose { Some(shape.clone()) } else { None };
            lock(&self.0.books).live.insert(address.addr().get(), (bytes, shape));
        }
        Some(address)
    }

    /// Returns the pool's free memory to the system now, rather than after a few seconds.
    pub fn trim(&self) {
        lock(&self.0.books).pool.age(u8::MAX);
    }

    /// The statistics.
    pub fn stats(&self) -> MemoryStats {
        let (shared, books) = (&self.0, lock(&self.0.books));
        MemoryStats {
            bytes_in_use: shared.in_use.load(Relaxed),
            peak_bytes_in_use: shared.peak.load(Relaxed),
            limit: shared.limit,
            pool_bytes: books.pool.reserved_bytes(),
            largest_free_block: books.pool.largest_free(),
            largest_allocation: shared.largest.load(Relaxed),
            allocations: shared.allocations.load(Relaxed),
        }
    }
}

impl Block {
    /// The address, a multiple of [`ALIGNMENT`].
    pub fn as_ptr(&self) -> *mut u8 {
        self.address.as_ptr()
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.bytes
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (shared, address) = (&self.memory.0, self.address.addr().get());
        let allocator = shared.allocator(self.bytes);
        if self.bytes >= SMALL {
            let mut books = lock(&shared.books);
            books.live.remove(&address);
            if allocator.is_none() {
                books.pool.free(address, self.bytes.next_multiple_of(ALIGNMENT));
                if !books.watched && matches!(shared.strategy, Strategy::Pool) {
                    let (thread, shared) =
                        (std::thread::Builder::new().name("phlox-memory".into()), Arc::downgrade(shared));
                    books.watched = thread.spawn(move || watch(&shared)).is_ok();
                }
            }
        }
        if let Some(allocator) = allocator.filter(|_| self.bytes > 0) {
            // SAFETY: the block came from this allocator with this size.
            unsafe { allocator.free(self.address, self.bytes) };
        }
        shared.in_use.fetch_sub(self.bytes, Relaxed);
    }
}

impl std::fmt::Debug for Block {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Block({} bytes at {:p})", self.bytes, self.address)
    }
}

impl std::fmt::Debug for Memory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.stats().fmt(f)
    }
}

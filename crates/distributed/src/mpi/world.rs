//! MPI's life in this process, from its start to the process's exit, and the store that it carries.

use super::abi::Handle;
use super::communicator::{Mpi, Rank};
use super::note::{Channel, Note};
use super::office::Office;
use crate::KeyValueStore;
use phlox_shape::{Error, ErrorKind, Result};
use std::collections::hash_map::Entry;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// How often notes are read when no device is waiting for any, and when some are on their way.
const IDLE_POLL: Duration = Duration::from_millis(20);
const BUSY_POLL: Duration = Duration::from_micros(200);
/// How long another process may take to do what needs only its background thread.
pub(super) const GRACE: Duration = Duration::from_secs(60);
/// Over TCP, MPICH 4.0 hangs if one rank finalises while another still polls: the first gets its answer to
/// disconnecting, and has stopped listening when the second asks. So all are silent for this long beforehand.
const HUSH: Duration = Duration::from_millis(200);

static WORLD: OnceLock<Result<World>> = OnceLock::new();

unsafe extern "C" {
    /// As `atexit`, but the function is told the exit status.
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The ranks of the job.
pub(crate) struct World {
    pub rank: Rank,
    pub size: Rank,
    office: Mutex<Office>,
    channels: AtomicU32,
    /// A child of `fork` is no rank.
    pid: u32,
}

fn started() -> Option<&'static World> {
    WORLD.get()?.as_ref().ok().filter(|world| world.pid == std::process::id())
}

/// Tells the other processes that this one begins no more runs, so that they fail those that would wait for it.
/// Exiting does this too, so it is for a program that waits for the others before it exits.
pub fn leave() {
    started().inspect(|world| world.leave());
}

/// A process that fails leaves MPI as it is, which makes `mpirun` end the others.
extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if let Some(world) = started().filter(|_| status == 0)
        && world.close()
    {
        let mpi = world.office().mpi;
        // The thread ends with the process, unless MPI hangs after all.
        std::thread::Builder::new().spawn(give_up).ok();
        mpi.finalize();
    }
}

fn give_up() {
    std::thread::sleep(GRACE);
    eprintln!(
        "phlox: warning: the process has not ended {GRACE:?} after calling MPI_Finalize, so it ends now"
    );
    // SAFETY: a null stream stands for all of them, and the process was exiting with this status.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(0)
    }
}

extern "C" fn at_finalize(_: Handle, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    started().map(World::close);
    0
}

impl World {
    /// Starts MPI the first time, which waits for every rank.
    pub fn get() -> Result<&'static Self> {
        WORLD.get_or_init(Self::start).as_ref().map_err(Clone::clone)
    }

    fn start() -> Result<Self> {
        let mpi = Mpi::start(at_finalize)?;
        // Other ranks must get rid of their parts and hear of failures, whatever the program is doing.
        let serve =
            || WORLD.wait().iter().for_each(|world| _ = world.wait(Duration::MAX, |office| office.is_closed));
        let thread = std::thread::Builder::new().name("phlox-mpi".into()).spawn(serve);
        thread.map_err(|error| Error::exhausted(format!("cannot start a thread: {error}")))?;
        if mpi.is_ours {
            // SAFETY: the function takes no argument of ours, and plugins are never unloaded.
            unsafe { on_exit(at_exit, std::ptr::null_mut()) };
        }
        let (office, pid) = (Mutex::new(Office::new(mpi)), std::process::id());
        Ok(Self { rank: mpi.rank, size: mpi.size, office, channels: AtomicU32::new(0), pid })
    }

    pub(super) fn office(&self) -> MutexGuard<'_, Office> {
        self.office.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn new_channel(&self) -> Channel {
        Channel { rank: self.rank, number: self.channels.fetch_add(1, Relaxed) }
    }

    /// Reads notes until something holds, and says whether it did within `timeout`. MPI's own waits would spin.
    pub(super) fn wait(&self, timeout: Duration, mut holds: impl FnMut(&mut Office) -> bool) -> bool {
        let start = Instant::now();
        loop {
            let mut office = self.office();
            office.pump();
            if holds(&mut office) {
                return true;
            }
            let (is_busy, waited) = (office.is_busy(), start.elapsed());
            drop(office);
            if waited >= timeout {
                return false;
            }
            std::thread::sleep(if is_busy { BUSY_POLL } else { (waited / 8).clamp(BUSY_POLL, IDLE_POLL) });
        }
    }

    fn leave(&self) {
        let mut office = self.office();
        let begun = office.begun.clone();
        if let Entry::Vacant(entry) = office.leaving.entry(self.rank) {
            entry.insert(begun.clone());
            let note = Note::Leaving(begun);
            office.others().for_each(|rank| _ = office.write(rank, &note, &[]));
        }
    }

    /// Waits for every process to exit, and then for every message to end. It says whether MPI can be finalised.
    fn close(&self) -> bool {
        self.leave();
        self.wait(Duration::MAX, |office| {
            office.fault.is_some() || office.leaving.len() == self.size as usize
        });
        let mut office = self.office();
        let is_sound = office.fault.is_none();
        office.others().for_each(|rank| _ = office.write(rank, &Note::Last, &[]));
        let exiting = Error::new(ErrorKind::Cancelled, "the process is exiting");
        office.fault.get_or_insert(exiting.clone());
        office
            .runs
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|run| office.fail(run, exiting.clone()));
        drop(office);
        let is_quiet = |office: &mut Office| {
            office.silent == self.size - 1
                && !office.is_busy()
                && office.sending.is_empty()
                && office.receiving == 0
        };
        let is_quiet = is_sound && self.wait(GRACE, is_quiet);
        let was_closed = std::mem::replace(&mut self.office().is_closed, true);
        std::thread::sleep(if was_closed { Duration::ZERO } else { HUSH });
        is_quiet
    }
}

/// Every rank keeps every value.
impl KeyValueStore for &World {
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let (mut office, note) = (self.office(), Note::Put(key.to_vec()));
        office.store.insert(key.to_vec(), value.to_vec());
        office.others().try_for_each(|rank| office.write(rank, &note, value))
    }

    fn get(&self, key: &[u8], timeout: Duration) -> Result<Option<Vec<u8>>> {
        let mut outcome = Ok(None);
        self.wait(timeout, |office| {
            outcome = match (office.store.get(key), &office.fault) {
                (Some(value), _) => Ok(Some(value.clone())),
                (None, Some(fault)) => Err(fault.clone()),
                (None, None)
                    if !timeout.is_zero()
                        && self.size > 1
                        && office.others().all(|rank| office.leaving.contains_key(&rank)) =>
                {
                    Err(Error::new(ErrorKind::FailedPrecondition, "every other process has exited"))
                }
                (None, None) => Ok(None),
            };
            outcome != Ok(None)
        });
        outcome
    }
}

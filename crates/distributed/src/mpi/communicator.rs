//! Starts MPI, and sends and receives through it.

use super::abi::{Handle, Status, THREAD_MULTIPLE};
use super::launcher::Launcher;
use super::library::{Library, OnDelete};
use super::unusable;
use phlox_shape::{Error, Result};
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

pub(crate) type Rank = c_int;
pub(super) type Tag = c_int;

/// Calls a function, and turns its code into an error.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*)) => {
        $library.outcome(stringify!($name), ($library.functions.$name)($($argument),*))
    };
}

/// Fails if MPI could not start among this many processes. It starts nothing.
pub(crate) fn check(processes: u32) -> Result<()> {
    let launcher = Launcher::detect()?;
    match launcher.contradiction(processes) {
        Some(started) => Err(unusable(format!("the job has {processes} processes, but {started}"))),
        None => Library::get(&launcher).map(drop),
    }
}

/// Keeps an attribute from a communicator's duplicates. Open MPI takes no null pointer for this.
extern "C" fn never_copy(
    _: Handle,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes a variable for the answer.
    unsafe { copied.write(0) };
    0
}

/// A send or a receive that has started.
pub(super) struct Request(Handle);

/// A communicator of all ranks, which is Phlox's alone. It must not be used once MPI has been finalised.
#[derive(Clone, Copy)]
pub(super) struct Mpi {
    library: &'static Library,
    comm: Handle,
    pub rank: Rank,
    pub size: Rank,
    pub last_tag: Tag,
    /// Whether Phlox started MPI, rather than the program.
    pub is_ours: bool,
}

impl Mpi {
    /// Starts MPI unless the program has, and waits for every rank. Finalising it first calls `on_finalize`.
    pub fn start(on_finalize: OnDelete) -> Result<Self> {
        let launcher = Launcher::detect()?;
        let library = Library::get(&launcher)?;
        let Library { comm_world, comm_self, .. } = *library;
        let (mut started, mut ended, mut level, mut key) = (0, 0, 0, 0);
        // The standard promises this many tags.
        let mut mpi = Self { library, comm: 0, rank: 0, size: 0, last_tag: 32767, is_ours: false };
        // SAFETY: each call is as the standard describes it, and only writes to these variables.
        unsafe {
            call!(library, Initialized(&mut started))?;
            call!(library, Finalized(&mut ended))?;
            if ended != 0 {
                return Err(unusable("the program has finalised MPI"));
            }
            mpi.is_ours = started == 0;
            if mpi.is_ours {
                call!(library, Init_thread(null_mut(), null_mut(), THREAD_MULTIPLE, &mut level))?;
            }
            call!(library, Query_thread(&mut level))?;
            if level < THREAD_MULTIPLE {
                return Err(unusable("MPI must be initialised with MPI_THREAD_MULTIPLE"));
            }
            call!(library, Comm_dup(comm_world, &mut mpi.comm))?;
            // Errors that belong to no communicator go to one of the first two, which may be the program's.
            for comm in [comm_world, comm_self].into_iter().filter(|_| mpi.is_ours).chain([mpi.comm]) {
                call!(library, Comm_set_errhandler(comm, library.errors_return))?;
            }
            call!(library, Comm_rank(mpi.comm, &mut mpi.rank))?;
            call!(library, Comm_size(mpi.comm, &mut mpi.size))?;
            if let Some(started) = launcher.contradiction(mpi.size as u32) {
                return Err(unusable(format!(
                    "{started} processes, but the MPI library ({}) counts {}, so it cannot talk to that launcher. \
                    Use the launcher that it was built for, or name another library in PHLOX_MPI_LIBRARY. Ubuntu \
                    24.04's MPICH cannot talk to its own `mpirun`: use Open MPI there",
                    library.name, mpi.size
                )));
            }
            let mut last_tag = std::ptr::null();
            call!(library, Comm_get_attr(comm_world, library.abi.tag_ub, &mut last_tag, &mut 0))?;
            mpi.last_tag = last_tag.as_ref().map_or(mpi.last_tag, |&tag| tag);
            call!(library, Comm_create_keyval(never_copy, on_finalize, &mut key, null_mut()))?;
            call!(library, Comm_set_attr(comm_self, key, null_mut()))?;
        }
        Ok(mpi)
    }

    /// # Safety
    /// The bytes stay valid and unchanged until the request has ended.
    pub unsafe fn send(&self, start: *const u8, bytes: usize, to: Rank, tag: Tag) -> Result<Request> {
        let (mut request, count) = (0, count(bytes)?);
        // SAFETY: the caller's promise.
        unsafe {
            call!(self.library, Isend(start, count, self.library.byte, to, tag, self.comm, &mut request))
        }?;
        Ok(Request(request))
    }

    /// # Safety
    /// The bytes stay valid, and nothing else touches them, until the request has ended.
    pub unsafe fn receive(&self, start: *mut u8, bytes: usize, from: Rank, tag: Tag) -> Result<Request> {
        let (mut request, count) = (0, count(bytes)?);
        // SAFETY: the caller's promise.
        unsafe {
            call!(self.library, Irecv(start, count, self.library.byte, from, tag, self.comm, &mut request))
        }?;
        Ok(Request(request))
    }

    /// The sender and the size of a message with this tag that nothing is receiving.
    pub fn probe(&self, tag: Tag) -> Result<Option<(Rank, usize)>> {
        let (abi, mut found, mut status, mut bytes) = (self.library.abi, 0, Status::default(), 0);
        // SAFETY: the calls only write to these variables.
        unsafe {
            call!(self.library, Iprobe(abi.any_source, tag, self.comm, &mut found, &mut status))?;
            if found != 0 {
                call!(self.library, Get_count(&status, self.library.byte, &mut bytes))?;
            }
        }
        Ok((found != 0).then_some((status.0[abi.status_source], bytes as usize)))
    }

    /// How a request ended, if it has. It may be asked again.
    pub fn test(&self, request: &mut Request) -> Option<Result<()>> {
        let mut done = 0;
        // SAFETY: the handle is MPI's, which nulls it when it frees it.
        let outcome = unsafe { call!(self.library, Test(&mut request.0, &mut done, &mut Status::default())) };
        (done != 0 || outcome.is_err()).then_some(outcome)
    }

    pub fn finalize(&self) {
        // SAFETY: it takes nothing.
        unsafe { (self.library.functions.Finalize)() };
    }

    /// Ends every process of the job.
    pub fn abort(&self, why: &str) -> ! {
        eprintln!("phlox: error: {why}");
        // SAFETY: it takes only numbers.
        unsafe { (self.library.functions.Abort)(self.library.comm_world, 1) };
        std::process::abort()
    }
}

fn count(bytes: usize) -> Result<c_int> {
    bytes.try_into().map_err(|_| Error::exhausted(format!("{bytes} bytes are too many for one MPI message")))
}

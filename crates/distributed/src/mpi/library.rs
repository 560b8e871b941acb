//! Finds MPI and calls it. The handles and the constants are those of MPICH's ABI.

use phlox_shape::{Error, ErrorKind, Result};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

pub(crate) type Rank = c_int;
pub(super) type Tag = c_int;
type Handle = c_int;

const WORLD: Handle = 0x4400_0000;
const SELF: Handle = 0x4400_0001;
const BYTE: Handle = 0x4c00_010d;
const ERRORS_RETURN: Handle = 0x5400_0001;
const TAG_UB: Handle = 0x6440_0001;
const ANY_SOURCE: Rank = -2;
const THREAD_MULTIPLE: c_int = 3;
const MAX_ERROR_STRING: usize = 512;
const MAX_LIBRARY_VERSION_STRING: usize = 8192;

/// The last two are there to be refused by name.
const FILES: [&CStr; 4] = [c"libmpi.so.12", c"libmpich.so.12", c"libmpi.so.40", c"libmpi.so"];
/// How the libraries with this ABI describe themselves.
const FAMILY: [&str; 3] = ["MPICH", "MVAPICH", "Intel(R) MPI"];
const ADVICE: &str = "Install MPICH, or name its library in PHLOX_MPI_LIBRARY";

#[derive(Default)]
#[repr(C)]
struct Status {
    count: [c_int; 2],
    source: Rank,
    tag: Tag,
    error: c_int,
}

pub(super) type OnFinalize = extern "C" fn(Handle, c_int, *mut c_void, *mut c_void) -> c_int;

macro_rules! functions {
    ($($name:ident($($type:ty),*);)+) => {
        #[expect(non_snake_case, reason = "they are MPI's names")]
        struct Functions {
            $($name: unsafe extern "C" fn($($type),*) -> c_int,)+
        }

        impl Functions {
            /// # Safety
            /// The library is open, and has MPICH's ABI.
            unsafe fn of(library: *mut c_void) -> Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { Ok(Self { $($name: symbol(library, concat!("MPI_", stringify!($name)))?,)+ }) }
            }
        }
    };
}

functions! {
    Initialized(*mut c_int);
    Finalized(*mut c_int);
    Init_thread(*mut c_int, *mut c_void, c_int, *mut c_int);
    Query_thread(*mut c_int);
    Finalize();
    Abort(Handle, c_int);
    Error_string(c_int, *mut c_char, *mut c_int);
    Comm_dup(Handle, *mut Handle);
    Comm_rank(Handle, *mut Rank);
    Comm_size(Handle, *mut Rank);
    Comm_set_errhandler(Handle, Handle);
    Comm_create_keyval(*const c_void, OnFinalize, *mut c_int, *mut c_void);
    Comm_set_attr(Handle, c_int, *mut c_void);
    Comm_get_attr(Handle, c_int, *mut *const c_int, *mut c_int);
    Isend(*const u8, c_int, Handle, Rank, Tag, Handle, *mut Handle);
    Irecv(*mut u8, c_int, Handle, Rank, Tag, Handle, *mut Handle);
    Iprobe(Rank, Tag, Handle, *mut c_int, *mut Status);
    Get_count(*const Status, Handle, *mut c_int);
    Test(*mut Handle, *mut c_int, *mut Status);
}

/// Calls a function, and turns its code into an error.
macro_rules! call {
    ($functions:expr, $name:ident($($argument:expr),*)) => {
        $functions.outcome(stringify!($name), ($functions.$name)($($argument),*))
    };
}

fn unusable(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::FailedPrecondition, why)
}

/// # Safety
/// The library is open, and `F` is the type of a pointer to this function.
unsafe fn symbol<F>(library: *mut c_void, name: &str) -> Result<F> {
    // SAFETY: the name ends in a null byte, and the caller's promise.
    unsafe {
        let address = libc::dlsym(library, format!("{name}\0").as_ptr().cast());
        if address.is_null() {
            return Err(unusable(format!("the MPI library has no function `{name}`")));
        }
        Ok(std::mem::transmute_copy(&address))
    }
}

fn text(buffer: &[u8]) -> String {
    let text = String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default());
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn open() -> Result<*mut c_void> {
    let named = std::env::var_os("PHLOX_MPI_LIBRARY").filter(|name| !name.is_empty());
    let named = named.and_then(|name| CString::new(name.into_encoded_bytes()).ok());
    let mut reason = None;
    for file in named.as_deref().map_or(FILES.to_vec(), |name| vec![name]) {
        // SAFETY: the name ends in a null byte, and the loader's message is this thread's.
        unsafe {
            let library = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
            if !library.is_null() {
                return Ok(library);
            }
            reason = reason.or(libc::dlerror().as_ref().map(|why| text(CStr::from_ptr(why).to_bytes())));
        }
    }
    let reason = reason.unwrap_or_default();
    Err(unusable(format!("cannot load MPI ({reason}). {ADVICE}")))
}

fn load() -> Result<Functions> {
    type Describe = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
    type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let (library, mut name, mut standard) = (open()?, [0; MAX_LIBRARY_VERSION_STRING], -1);
    // SAFETY: these two take no handles, so every ABI agrees on them, and they may be called before MPI starts.
    unsafe {
        symbol::<Describe>(library, "MPI_Get_library_version")?(name.as_mut_ptr(), &mut 0);
        if let Ok(version) = symbol::<Version>(library, "MPI_Abi_get_version") {
            version(&mut standard, &mut 0);
        }
    }
    let name = text(name.split(|byte| b",\n".contains(byte)).next().unwrap_or_default());
    if standard > 0 || !FAMILY.iter().any(|member| name.contains(member)) {
        let abi = if standard > 0 { "the standard ABI" } else { "an ABI of its own" };
        return Err(unusable(format!(
            "the MPI library is {name}, with {abi}, and Phlox needs MPICH's. {ADVICE}"
        )));
    }
    // SAFETY: the library has just said what it is.
    unsafe { Functions::of(library) }
}

/// The library, if a launcher that suits it started this process.
fn functions() -> Result<&'static Functions> {
    static FUNCTIONS: OnceLock<Result<Functions>> = OnceLock::new();
    let is_set = |name| std::env::var_os(name).is_some();
    if !["PMI_RANK", "PMI_ID"].into_iter().any(is_set) {
        if is_set("OMPI_COMM_WORLD_RANK") {
            return Err(unusable("Open MPI's `mpirun` started it, and Phlox needs MPICH's"));
        }
        if !is_set("PMIX_RANK") {
            return Err(unusable(
                "it was not started by `mpirun`. Start the job as in `mpirun -n 2 PROGRAM`",
            ));
        }
    }
    FUNCTIONS.get_or_init(load).as_ref().map_err(Clone::clone)
}

/// Fails if MPI could not start among this many processes. It starts nothing.
pub(crate) fn check(processes: u32) -> Result<()> {
    functions()?;
    match std::env::var("PMI_SIZE").ok().and_then(|size| size.parse::<u32>().ok()) {
        Some(size) if size != processes => {
            Err(unusable(format!("the job has {processes} processes, but `mpirun` started {size}")))
        }
        _ => Ok(()),
    }
}

impl Functions {
    fn outcome(&self, function: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut buffer = [0u8; MAX_ERROR_STRING];
        // SAFETY: the buffer has room for any message.
        unsafe { (self.Error_string)(code, buffer.as_mut_ptr().cast(), &mut 0) };
        Err(Error::new(ErrorKind::Unknown, format!("MPI_{function} failed: {}", text(&buffer))))
    }
}

/// A send or a receive that has started.
pub(super) struct Request(Handle);

/// A communicator of all ranks, which is Phlox's alone. It must not be used once MPI has been finalised.
#[derive(Clone, Copy)]
pub(super) struct Mpi {
    functions: &'static Functions,
    comm: Handle,
    pub rank: Rank,
    pub size: Rank,
    pub last_tag: Tag,
    /// Whether Phlox started MPI, rather than the program.
    pub is_ours: bool,
}

impl Mpi {
    /// Starts MPI unless the program has, and waits for every rank. Finalising it first calls `on_finalize`.
    pub fn start(on_finalize: OnFinalize) -> Result<Self> {
        let functions = functions().map_err(|error| error.at("this process cannot use MPI"))?;
        let (mut started, mut ended, mut level, mut key) = (0, 0, 0, 0);
        // The standard promises this many tags.
        let mut mpi = Self { functions, comm: 0, rank: 0, size: 0, last_tag: 32767, is_ours: false };
        // SAFETY: each call is as the standard describes it, and only writes to these variables.
        unsafe {
            call!(functions, Initialized(&mut started))?;
            call!(functions, Finalized(&mut ended))?;
            if ended != 0 {
                return Err(unusable("the program has finalised MPI"));
            }
            mpi.is_ours = started == 0;
            if mpi.is_ours {
                call!(functions, Init_thread(null_mut(), null_mut(), THREAD_MULTIPLE, &mut level))?;
            }
            call!(functions, Query_thread(&mut level))?;
            if level < THREAD_MULTIPLE {
                return Err(unusable("MPI must be initialised with MPI_THREAD_MULTIPLE"));
            }
            call!(functions, Comm_dup(WORLD, &mut mpi.comm))?;
            // Errors that belong to no communicator go to one of the first two, which may be the program's.
            for comm in [WORLD, SELF].into_iter().filter(|_| mpi.is_ours).chain([mpi.comm]) {
                call!(functions, Comm_set_errhandler(comm, ERRORS_RETURN))?;
            }
            call!(functions, Comm_rank(mpi.comm, &mut mpi.rank))?;
            call!(functions, Comm_size(mpi.comm, &mut mpi.size))?;
            let mut last_tag = std::ptr::null();
            call!(functions, Comm_get_attr(WORLD, TAG_UB, &mut last_tag, &mut 0))?;
            mpi.last_tag = last_tag.as_ref().map_or(mpi.last_tag, |&tag| tag);
            call!(functions, Comm_create_keyval(std::ptr::null(), on_finalize, &mut key, null_mut()))?;
            call!(functions, Comm_set_attr(SELF, key, null_mut()))?;
        }
        Ok(mpi)
    }

    /// # Safety
    /// The bytes stay valid and unchanged until the request has ended.
    pub unsafe fn send(&self, start: *const u8, bytes: usize, to: Rank, tag: Tag) -> Result<Request> {
        let (mut request, count) = (0, count(bytes)?);
        // SAFETY: the caller's promise.
        unsafe { call!(self.functions, Isend(start, count, BYTE, to, tag, self.comm, &mut request)) }?;
        Ok(Request(request))
    }

    /// # Safety
    /// The bytes stay valid, and nothing else touches them, until the request has ended.
    pub unsafe fn receive(&self, start: *mut u8, bytes: usize, from: Rank, tag: Tag) -> Result<Request> {
        let (mut request, count) = (0, count(bytes)?);
        // SAFETY: the caller's promise.
        unsafe { call!(self.functions, Irecv(start, count, BYTE, from, tag, self.comm, &mut request)) }?;
        Ok(Request(request))
    }

    /// The sender and the size of a message with this tag that nothing is receiving.
    pub fn probe(&self, tag: Tag) -> Result<Option<(Rank, usize)>> {
        let (mut found, mut status, mut bytes) = (0, Status::default(), 0);
        // SAFETY: the calls only write to these variables.
        unsafe {
            call!(self.functions, Iprobe(ANY_SOURCE, tag, self.comm, &mut found, &mut status))?;
            if found != 0 {
                call!(self.functions, Get_count(&status, BYTE, &mut bytes))?;
            }
        }
        Ok((found != 0).then_some((status.source, bytes as usize)))
    }

    /// How a request ended, if it has. It may be asked again.
    pub fn test(&self, request: &mut Request) -> Option<Result<()>> {
        let mut done = 0;
        // SAFETY: the handle is MPI's, which nulls it when it frees it.
        let outcome =
            unsafe { call!(self.functions, Test(&mut request.0, &mut done, &mut Status::default())) };
        (done != 0 || outcome.is_err()).then_some(outcome)
    }

    pub fn finalize(&self) {
        // SAFETY: it takes nothing.
        unsafe { (self.functions.Finalize)() };
    }

    /// Ends every process of the job.
    pub fn abort(&self, why: &str) -> ! {
        eprintln!("phlox: error: {why}");
        // SAFETY: it takes only numbers.
        unsafe { (self.functions.Abort)(WORLD, 1) };
        std::process::abort()
    }
}

fn count(bytes: usize) -> Result<c_int> {
    bytes.try_into().map_err(|_| Error::exhausted(format!("{bytes} bytes are too many for one MPI message")))
}

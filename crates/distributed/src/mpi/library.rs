//! Finds the MPI library that suits the launcher, and its functions and handles.

use super::abi::{Abi, Handle, MAX_ERROR_STRING, MAX_LIBRARY_VERSION_STRING, Predefined, Status};
use super::launcher::Launcher;
use super::unusable;
use phlox_shape::{Error, ErrorKind, Result};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

pub(super) type OnCopy =
    extern "C" fn(Handle, c_int, *mut c_void, *mut c_void, *mut c_void, *mut c_int) -> c_int;
pub(super) type OnDelete = extern "C" fn(Handle, c_int, *mut c_void, *mut c_void) -> c_int;

macro_rules! functions {
    ($($name:ident($($type:ty),*);)+) => {
        #[expect(non_snake_case, reason = "they are MPI's names")]
        pub(super) struct Functions {
            $(pub $name: unsafe extern "C" fn($($type),*) -> c_int,)+
        }

        impl Functions {
            /// # Safety
            /// The library is open, and has an [`Abi`].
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
    Comm_rank(Handle, *mut c_int);
    Comm_size(Handle, *mut c_int);
    Comm_set_errhandler(Handle, Handle);
    Comm_create_keyval(OnCopy, OnDelete, *mut c_int, *mut c_void);
    Comm_set_attr(Handle, c_int, *mut c_void);
    Comm_get_attr(Handle, c_int, *mut *const c_int, *mut c_int);
    Isend(*const u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    Irecv(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    Iprobe(c_int, c_int, Handle, *mut c_int, *mut Status);
    Get_count(*const Status, Handle, *mut c_int);
    Test(*mut Handle, *mut c_int, *mut Status);
}

pub(super) struct Library {
    /// What it calls itself.
    pub name: String,
    pub abi: &'static Abi,
    pub functions: Functions,
    pub comm_world: Handle,
    pub comm_self: Handle,
    pub byte: Handle,
    pub errors_return: Handle,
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

/// # Safety
/// The library is open.
unsafe fn handle(library: *mut c_void, predefined: Predefined) -> Result<Handle> {
    let name = match predefined {
        Predefined::Number(handle) => return Ok(handle),
        Predefined::AddressOf(name) => name,
    };
    // A program that links MPI may hold the object itself, and the library then uses that copy.
    // SAFETY: the name ends in a null byte, and the caller's promise.
    let places = [libc::RTLD_DEFAULT, library].map(|scope| unsafe { libc::dlsym(scope, name.as_ptr()) });
    let found = places.into_iter().find(|place| !place.is_null()).map(|place| place.expose_provenance());
    found.ok_or_else(|| unusable(format!("the MPI library has no `{}`", name.to_string_lossy())))
}

fn text(buffer: &[u8]) -> String {
    let text = String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default());
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn open(file: &CStr, flags: c_int) -> Result<*mut c_void> {
    // SAFETY: the name ends in a null byte, and the loader's message is this thread's.
    unsafe {
        let library = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL | flags);
        if !library.is_null() {
            return Ok(library);
        }
        let reason = libc::dlerror().as_ref().map(|why| text(CStr::from_ptr(why).to_bytes()));
        Err(unusable(format!("cannot load MPI ({})", reason.unwrap_or_default())))
    }
}

impl Library {
    /// Opens the library the first time. It starts nothing.
    pub fn get(launcher: &Launcher) -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        LIBRARY.get_or_init(|| Self::find(launcher)).as_ref().map_err(Clone::clone)
    }

    fn find(launcher: &Launcher) -> Result<Self> {
        let named = std::env::var_os("PHLOX_MPI_LIBRARY").filter(|name| !name.is_empty());
        let named = named.and_then(|name| CString::new(name.into_encoded_bytes()).ok());
        let usual = launcher.abis.iter().flat_map(|abi| abi.files).copied().chain([super::os::ANY]);
        let mut files = named.as_deref().map_or_else(|| usual.collect(), |name| vec![name]);
        // A program that uses MPI itself has chosen already.
        files.sort_by_cached_key(|file| open(file, libc::RTLD_NOLOAD).is_err());
        let (mut refusal, mut absence) = (None, None);
        for file in files {
            // SAFETY: `open` gives an open library.
            match open(file, 0).map(|library| unsafe { Self::of(library, launcher) }) {
                Ok(Ok(library)) => return Ok(library),
                Ok(Err(error)) => refusal = refusal.or(Some(error)),
                Err(error) => absence = absence.or(Some(error)),
            }
        }
        let why = refusal.or(absence).map(|error| error.to_string()).unwrap_or_default();
        let wanted = launcher.abis.iter().map(|abi| abi.family[0]).collect::<Vec<_>>().join(" or ");
        Err(unusable(format!(
            "{why}. Under {}, Phlox needs {wanted}: install it, or name its library in PHLOX_MPI_LIBRARY",
            launcher.name
        )))
    }

    /// # Safety
    /// The library is open.
    unsafe fn of(library: *mut c_void, launcher: &Launcher) -> Result<Self> {
        type Describe = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
        type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let (mut name, mut standard) = ([0; MAX_LIBRARY_VERSION_STRING], -1);
        // SAFETY: these two take no handles, so every ABI agrees on them, and they may be called before MPI starts.
        unsafe {
            symbol::<Describe>(library, "MPI_Get_library_version")?(name.as_mut_ptr(), &mut 0);
            if let Ok(version) = symbol::<Version>(library, "MPI_Abi_get_version") {
                version(&mut standard, &mut 0);
            }
        }
        let name = text(name.split(|byte| b",\n".contains(byte)).next().unwrap_or_default());
        if standard > 0 {
            return Err(unusable(format!("the MPI library is {name} with the standard ABI, not its own")));
        }
        let abi = launcher.abis.iter().find(|abi| abi.family.iter().any(|member| name.contains(member)));
        let abi = *abi.ok_or_else(|| unusable(format!("the MPI library is {name}")))?;
        // SAFETY: the library has just said what it is.
        unsafe {
            Ok(Self {
                name,
                abi,
                functions: Functions::of(library)?,
                comm_world: handle(library, abi.comm_world)?,
                comm_self: handle(library, abi.comm_self)?,
                byte: handle(library, abi.byte)?,
                errors_return: handle(library, abi.errors_return)?,
            })
        }
    }

    /// Turns the code that a function gave into an error.
    pub fn outcome(&self, function: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut buffer = [0u8; MAX_ERROR_STRING];
        // SAFETY: the buffer has room for any message.
        unsafe { (self.functions.Error_string)(code, buffer.as_mut_ptr().cast(), &mut 0) };
        Err(Error::new(ErrorKind::Unknown, format!("MPI_{function} failed: {}", text(&buffer))))
    }
}

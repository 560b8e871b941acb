//! The backend for any library that speaks the PJRT C API.
//!
//! The library is trusted to keep the API's contract. Each handle here owns what it points at, and holds its
//! client alive, so "the handle is live" is all that most calls need.

#[macro_use]
mod table;

mod backend;
mod buffer;
mod code;
mod connection;
mod launch;
mod options;
mod order;
mod portable;
mod store;
mod values;

pub use options::{GpuAllocator, GpuOptions, PluginOptions};

use crate::{Attribute, Client, lock};
use phlox_calls::Registry;
use phlox_pjrt_abi::pjrt::Api;
use phlox_shape::{Error, ErrorKind, Result, ensure};
use std::ffi::{CStr, CString, c_void};
use std::path::Path;
use std::sync::Mutex;
use table::Table;

/// A PJRT plugin, such as XLA's for NVIDIA's or AMD's GPUs. It stays loaded for the life of the process.
///
/// ```no_run
/// use phlox_client::{GpuAllocator, Plugin, PluginOptions};
///
/// let mut options = PluginOptions::default();
/// (options.gpu.allocator, options.gpu.preallocate) = (Some(GpuAllocator::Bfc), Some(false));
/// let client = Plugin::load("xla_cuda_plugin.so")?.client(&options)?;
/// println!("{:?}", client.devices());
/// # Ok::<(), phlox_client::shape::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Plugin {
    table: &'static Table,
    /// Tells builds apart, which a GPU plugin's version does not: that is the version of CUDA or ROCm.
    file_bytes: u64,
}

fn open(path: &Path) -> Result<Plugin> {
    let unreadable = |error: std::io::Error| {
        let is_missing = error.kind() == std::io::ErrorKind::NotFound;
        Error::new(if is_missing { ErrorKind::NotFound } else { ErrorKind::Unknown }, error.to_string())
    };
    // The loader would look for a bare name in the system's folders, and not in this one.
    let path = std::path::absolute(path).map_err(unreadable)?;
    let file_bytes = path.metadata().map_err(unreadable)?.len();
    let name = CString::new(path.into_os_string().into_encoded_bytes());
    let name = name.map_err(|_| Error::invalid("the path has a null byte"))?;
    // SAFETY: the names end in null bytes, the loader's message is this thread's, and the caller trusts the
    // library, whose `GetPjrtApi` has this type by the contract.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
        if library.is_null() {
            let reason = libc::dlerror().as_ref().map(|text| CStr::from_ptr(text).to_string_lossy());
            return Err(Error::invalid(reason.as_deref().unwrap_or("it is not a library")));
        }
        let entry = libc::dlsym(library, c"GetPjrtApi".as_ptr());
        ensure!(!entry.is_null(), "it has no function `GetPjrtApi`, so it is not a PJRT plugin");
        let entry = std::mem::transmute::<*mut c_void, unsafe extern "C" fn() -> *const c_void>(entry);
        Ok(Plugin { file_bytes, ..Plugin::from_api(entry())? })
    }
}

impl Plugin {
    /// Loads and initialises a shared library. This runs its code, so trust it as you would a program.
    pub fn load(library: impl AsRef<Path>) -> Result<Self> {
        let path = library.as_ref();
        open(path).map_err(|error| error.at(format_args!("cannot load the plugin {}", path.display())))
    }

    /// Initialises a plugin that is in the process already, given what its `GetPjrtApi` returns.
    ///
    /// # Safety
    /// `api` is null, or a `PJRT_Api` that keeps the API's contract for the life of the process.
    pub unsafe fn from_api(api: *const c_void) -> Result<Self> {
        // A plugin may be initialised only once.
        static KNOWN: Mutex<Vec<(usize, &Table)>> = Mutex::new(Vec::new());
        ensure!(!api.is_null(), "`GetPjrtApi` returned null");
        let mut known = lock(&KNOWN);
        if let Some(&(_, table)) = known.iter().find(|(address, _)| *address == api.addr()) {
            return Ok(Self { table, file_bytes: 0 });
        }
        // SAFETY: the caller's promise.
        let table = unsafe { Table::negotiate(api.cast::<Api>()) }?;
        // SAFETY: the call takes nothing.
        unsafe { call!(table, plugin_initialize {}) }?;
        let table = &*Box::leak(Box::new(table));
        known.push((api.addr(), table));
        Ok(Self { table, file_bytes: 0 })
    }

    /// The major and minor version of the PJRT C API that it was built for.
    pub fn api_version(&self) -> (u32, u32) {
        (self.table.api.version.major as u32, self.table.api.version.minor as u32)
    }

    /// Facts about it, by name. They need no device.
    pub fn attributes(&self) -> Result<Vec<(String, Attribute)>> {
        // SAFETY: the call takes nothing, and its list lives as long as the process.
        unsafe { Ok(values::read(call!(self.table, plugin_attributes {})?.attributes)) }
    }

    /// A client for its devices.
    pub fn client(&self, options: &PluginOptions) -> Result<Client> {
        Ok(Client::assemble(connection::devices(*self, options)?, &options.cache, Registry::new()))
    }
}

impl std::fmt::Debug for Plugin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (major, minor) = self.api_version();
        write!(f, "Plugin(PJRT {major}.{minor})")
    }
}

//! What stands behind a client: Phlox's own runtime in `cpu`, or a PJRT plugin in `plugin`.

use crate::compile::Settings;
use crate::launch::{Executions, Share};
use crate::storage::{Loan, Reading, Value};
use crate::{Attribute, Buffer, Client, Device, Event, Executable, ExecuteOptions, HostRule, MemoryUsage};
use phlox_cache::Key;
use phlox_calls::Registry;
use phlox_hlo::Module;
use phlox_memory::{FeedQueue, MemoryStats};
use phlox_shape::{ArrayShape, DeviceAssignment, Error, Layout, Result, SharedBytes};
use std::any::Any;
use std::borrow::Cow;
use std::sync::atomic::AtomicBool;

/// What a backend keeps in a device, a buffer or an executable. Only that backend looks inside.
pub(crate) type Private = dyn Any + Send + Sync;

/// The public types check that what they hand to a backend is its own.
pub(crate) fn own<T: Any>(private: &dyn Any) -> &T {
    private.downcast_ref().unwrap_or_else(|| unreachable!("a backend was given something of another's"))
}

/// The error for something that only the CPU's client can do.
pub(crate) fn lacks(what: &str) -> Error {
    Error::unimplemented(format!("a PJRT plugin's client does not support {what}"))
}

/// The facts about a client that never change.
pub(crate) struct Platform {
    pub name: String,
    pub version: String,
    pub attributes: Vec<(String, Attribute)>,
    pub process_index: usize,
    /// Names whatever can load its encoded code.
    pub runtime: String,
    pub has_compiler: bool,
}

/// A program that is ready to run. Modules that differ only in their names share it.
pub(crate) type Code = Box<dyn Compiled>;

/// Code, and the constants that were left out of it.
#[derive(Clone)]
pub(crate) struct Encoded {
    pub bytes: Vec<u8>,
    pub constants: Vec<SharedBytes>,
}

pub(crate) trait Compiled: Any + Send + Sync {
    fn encode(&self) -> Result<Vec<u8>>;

    /// As `encode`, with the constants apart if they can be had.
    fn encode_apart(&self) -> Result<Encoded> {
        Ok(Encoded { bytes: self.encode()?, constants: Vec::new() })
    }

    /// What it counts for in the memory cache.
    fn bytes(&self) -> usize;

    fn optimised_module(&self, module: &Module, settings: &Settings) -> Result<Module>;

    fn memory_usage(&self, executable: &Executable) -> Result<MemoryUsage>;
}

/// There is one for each client. It is given only checked arguments and addressable devices. What has a default is
/// not in the PJRT C API.
pub(crate) trait Backend: Send + Sync {
    fn platform(&self) -> &Platform;

    /// The client has at least this many devices.
    fn default_assignment(
        &self,
        client: &Client,
        replicas: usize,
        partitions: usize,
    ) -> Result<DeviceAssignment>;

    /// The settings to compile with, for an executable with this assignment and these addressable devices.
    fn place(
        &self,
        settings: &Settings,
        assignment: Option<&DeviceAssignment>,
        devices: &[Device],
    ) -> Result<Settings>;

    fn key(&self, module: &Module, settings: &Settings) -> Key;

    fn compile(&self, module: &Module, settings: &Settings, cancel: Option<&AtomicBool>) -> Result<Code>;

    /// The bytes must come from [`Compiled::encode`], for this module and the same [`Platform::runtime`].
    fn decode(&self, bytes: &[u8], module: &Module, settings: &Settings) -> Result<Code>;

    /// As `decode`, for [`Compiled::encode_apart`].
    fn decode_apart(&self, code: &Encoded, module: &Module, settings: &Settings) -> Result<Code> {
        self.decode(&code.bytes, module, settings)
    }

    fn dump(&self, _module: &Module, _settings: &Settings, _stage: &str) -> Result<String> {
        Err(lacks("printing the stages of its compiler"))
    }

    /// What one executable's launches need besides the code.
    fn bind(&self, _code: &Code, _module: &Module, _calls: &Registry) -> Result<Box<Private>> {
        Ok(Box::new(()))
    }

    /// An error means that nothing was launched and nothing donated.
    fn launch(
        &self,
        executable: &Executable,
        shares: &[Share],
        options: &ExecuteOptions,
    ) -> Result<Executions>;

    fn memory_stats(&self, device: &Device) -> Result<MemoryStats>;

    fn compact_shape(&self, _shape: &ArrayShape) -> Result<ArrayShape> {
        Err(lacks("asking for a compact layout"))
    }

    fn bytes_needed(&self, _shape: &ArrayShape) -> Result<usize> {
        Err(lacks("asking for a size before there is a buffer"))
    }

    /// The queues of `infeed` and of `outfeed`.
    fn feeds<'a>(&self, _device: &'a Device) -> Result<[&'a FeedQueue; 2]> {
        Err(lacks("infeed or outfeed"))
    }

    fn reset(&self, _device: &Device) -> Result<()> {
        Err(lacks("resetting a device"))
    }

    /// # Safety
    /// As [`Device::put_host`], with a stride for each dimension.
    unsafe fn put_host(
        &self,
        device: &Device,
        loan: Loan,
        shape: &ArrayShape,
        strides: Vec<isize>,
        rule: HostRule,
    ) -> Result<Value>;

    /// Whether [`Backend::view`] takes any of the host's memory.
    fn reads_host_memory(&self) -> bool {
        false
    }

    fn uninitialized(&self, device: &Device, shape: &ArrayShape) -> Result<Value>;

    /// # Safety
    /// As [`Device::view`].
    unsafe fn view(&self, device: &Device, loan: Loan, shape: &ArrayShape) -> Result<Value>;

    /// Waits for a value whose buffer has the shape `bounds`.
    fn logical_shape(&self, value: &Value, bounds: &ArrayShape) -> Result<ArrayShape>;

    fn size_on_device(&self, buffer: &Buffer) -> Result<usize>;

    /// Waits for the value, and gives its logical shape and its bytes, dense in that.
    fn read<'a>(&self, reading: &'a Reading) -> Result<(ArrayShape, Cow<'a, [u8]>)>;

    /// # Safety
    /// As [`Buffer::copy_to_host`](crate::Buffer::copy_to_host).
    unsafe fn copy_to_host(
        &self,
        device: &Device,
        reading: Reading,
        to: *mut u8,
        capacity: usize,
        layout: Layout,
    ) -> Result<Event>;

    /// # Safety
    /// As [`Buffer::copy_raw_to_host`](crate::Buffer::copy_raw_to_host).
    unsafe fn copy_raw_to_host(
        &self,
        device: &Device,
        reading: Reading,
        offset: usize,
        to: *mut u8,
        count: usize,
    ) -> Result<Event>;

    /// A copy on a device of any client, unless the only way there is through the host.
    fn copy_to(&self, reading: Reading, target: &Device) -> Result<Option<Value>>;

    /// The address of a value's memory, and what keeps it there.
    fn pin(&self, value: &Value) -> Result<(*mut u8, Box<Private>)>;

    /// Waits for a pinned value, and gives the number of bytes that the host can read at its address.
    fn readable_bytes(&self, value: &Value, bounds: &ArrayShape) -> Result<usize>;

    /// Whether a pinned value's memory can be handed over for good.
    fn check_release(&self) -> Result<()> {
        Err(lacks("handing a buffer's memory over"))
    }
}

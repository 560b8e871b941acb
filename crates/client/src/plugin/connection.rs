//! A plugin's client and its devices.

use super::backend::Hosted;
use super::table::{Roomy, Table, text};
use super::{Plugin, PluginOptions, store, values};
use crate::backend::{Backend, Platform, own};
use crate::device::Description;
use crate::worker::is_nested;
use crate::{Device, Node};
use phlox_cache::Key;
use phlox_memory::MemoryStats;
use phlox_pjrt_abi::pjrt::device::Statistic;
use phlox_pjrt_abi::pjrt::{self as abi, Span};
use phlox_shape::{DeviceAssignment, Error, ErrorKind, Result, ensure};
use std::sync::Arc;

/// A pointer to something of a plugin's.
pub(super) struct Raw<T>(pub *mut T);

impl<T> Clone for Raw<T> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

// SAFETY: the API lets any thread use its objects, and several at once.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<T> {}

/// A client's handle, and the store that the plugin uses until that is destroyed.
struct Owner(&'static Table, Raw<abi::Client>, Option<Box<Node>>);

impl Drop for Owner {
    fn drop(&mut self) {
        let (table, client, node) = (self.0, Raw(self.1.0), self.2.take());
        let destroy = move || {
            let client = client;
            // SAFETY: whatever came from the client held this alive, and is gone.
            unsafe { call!(table, client_destroy { client: client.0 }) }.ok();
            drop(node);
        };
        // In a callback, this may be one of the threads that the plugin is about to wait for.
        if is_nested() {
            std::thread::Builder::new().spawn(destroy).ok();
        } else {
            destroy();
        }
    }
}

pub(super) struct Connection {
    pub table: &'static Table,
    owner: Owner,
    pub platform: Platform,
    pub synchronous: bool,
    /// The plugin's build, flags and kinds of device: all that decides its code, but for the program.
    pub identity: Key,
    /// By rising id.
    devices: Vec<(Description, PluginDevice)>,
}

#[derive(Clone)]
pub(super) struct PluginDevice {
    pub raw: Raw<abi::Device>,
    /// The default one, or null if the plugin knows of no memories.
    pub memory: Raw<abi::Memory>,
}

fn unsigned(number: i32) -> Result<usize> {
    let negative = |_| Error::new(ErrorKind::Unknown, format!("the plugin gave the id {number}"));
    usize::try_from(number).map_err(negative)
}

/// # Safety
/// The device is live, and this plugin's.
unsafe fn describe(table: &Table, device: *mut abi::Device) -> Result<(Description, PluginDevice)> {
    // SAFETY: the caller's promise. The device owns its description, and that its attributes.
    unsafe {
        let description = call!(table, device_get_description { device: device })?.description;
        let id = unsigned(call!(table, description_id { description: description })?.number)?;
        let memory = call!(table, device_default_memory { device: device }).map(|found| found.memory);
        // Another process's device may have none.
        let hardware_id =
            call!(table, device_local_hardware_id { device: device }).and_then(|a| unsigned(a.id));
        let attributes = call!(table, description_attributes { description: description });
        let attributes = attributes.map(|a| values::read(Span { start: a.attributes, count: a.count }));
        let description = Description {
            id,
            local_hardware_id: hardware_id.unwrap_or(id),
            process_index: unsigned(
                call!(table, description_process_index { description: description })?.number,
            )?,
            is_addressable: call!(table, device_is_addressable { device: device })?.addressable,
            kind: text(call!(table, description_kind { description: description })?.text),
            attributes: attributes.unwrap_or_default(),
        };
        Ok((
            description,
            PluginDevice { raw: Raw(device), memory: Raw(memory.unwrap_or(std::ptr::null_mut())) },
        ))
    }
}

fn create(table: &'static Table, options: &PluginOptions) -> Result<Owner> {
    let (named, node) = (options.by_name()?, options.node.clone().map(Box::new));
    let list: Vec<_> = named.iter().map(|(name, value)| values::write(name, value)).collect();
    let mut arguments = Roomy::<abi::client::Create>::new();
    arguments.fields().options = list[..].into();
    node.iter().for_each(|node| store::offer(node, arguments.fields()));
    // SAFETY: the options outlive the call, and the node the client.
    let created = unsafe { table.invoke("client_create", table.api.client_create, &mut arguments) };
    Ok(Owner(table, Raw(created.map_err(|error| error.at("the plugin cannot make a client"))?.client), node))
}

/// The devices of a new client.
pub(super) fn devices(plugin: Plugin, options: &PluginOptions) -> Result<Vec<Device>> {
    let connection = Connection::new(plugin, options)?;
    let backend: Arc<dyn Backend> = Arc::new(Hosted(connection.clone()));
    let device = |(description, handles)| Device::new(backend.clone(), description, handles);
    Ok(connection.devices.iter().cloned().map(device).collect())
}

impl Connection {
    fn new(plugin: Plugin, options: &PluginOptions) -> Result<Arc<Self>> {
        let (table, attributes) = (plugin.table, plugin.attributes()?);
        let owner = create(table, options)?;
        let client = owner.1.0;
        // SAFETY: the client is live, and owns its devices and its texts.
        let (mut devices, name, version, process_index) = unsafe {
            let devices = call!(table, client_devices { client: client })?.devices.get();
            (
                devices.iter().map(|&device| describe(table, device)).collect::<Result<Vec<_>>>()?,
                text(call!(table, client_platform_name { client: client })?.text),
                text(call!(table, client_platform_version { client: client })?.text),
                unsigned(call!(table, client_process_index { client: client })?.index)?,
            )
        };
        if !devices.iter().any(|(device, _)| device.is_addressable) {
            return Err(Error::new(
                ErrorKind::NotFound,
                "the plugin has no device that this process can use",
            ));
        }
        devices.sort_by_key(|(device, _)| device.id);
        let mut kinds: Vec<_> = devices.iter().map(|(device, _)| &device.kind).collect();
        kinds.dedup();
        let build = (plugin.api_version(), plugin.file_bytes, format!("{attributes:?}"));
        let flags = ["XLA_FLAGS", "LIBTPU_INIT_ARGS"].map(std::env::var_os);
        let identity = Key::of(&(&name, &version, kinds, build, flags));
        let runtime = format!("pjrt {identity}");
        let platform = Platform { name, version, attributes, process_index, runtime, has_compiler: true };
        Ok(Arc::new(Self { table, owner, platform, synchronous: options.synchronous, identity, devices }))
    }

    pub fn raw(&self) -> *mut abi::Client {
        self.owner.1.0
    }

    pub fn id_of(&self, device: *mut abi::Device) -> Option<usize> {
        self.devices.iter().find(|(_, known)| known.raw.0 == device).map(|(known, _)| known.id)
    }

    pub fn is_addressable(&self, id: usize) -> bool {
        self.devices.iter().any(|(known, _)| known.id == id && known.is_addressable)
    }

    /// The client has at least this many devices.
    pub fn default_assignment(&self, replicas: usize, partitions: usize) -> Result<DeviceAssignment> {
        ensure!(replicas > 0 && partitions > 0, "the replica and partition counts must be positive");
        let mut ids = vec![0; replicas * partitions];
        // SAFETY: the client is live, and the list has the capacity that is stated.
        unsafe {
            call!(
                self.table,
                client_default_device_assignment {
                    client: self.raw(),
                    replicas: replicas as i32,
                    partitions: partitions as i32,
                    capacity: ids.len(),
                    devices: ids.as_mut_ptr(),
                }
            )
        }?;
        DeviceAssignment::new(replicas, partitions, ids.into_iter().map(unsigned).collect::<Result<_>>()?)
    }

    pub fn memory_stats(&self, device: &Device) -> Result<MemoryStats> {
        let device = PluginDevice::of(device).raw.0;
        // SAFETY: the device is live.
        let theirs = unsafe { call!(self.table, device_memory_stats { device: device }) }?;
        let known = |statistic: Statistic| usize::try_from(statistic.value).ok().filter(|_| statistic.known);
        let mut stats = MemoryStats::default();
        stats.bytes_in_use = theirs.bytes_in_use.try_into().unwrap_or(0);
        stats.limit = known(theirs.limit).unwrap_or(usize::MAX);
        for (ours, theirs) in [
            (&mut stats.peak_bytes_in_use, theirs.peak_bytes_in_use),
            (&mut stats.pool_bytes, theirs.pool_bytes),
            (&mut stats.largest_free_block, theirs.largest_free_block),
            (&mut stats.largest_allocation, theirs.largest_allocation),
            (&mut stats.allocations, theirs.allocations),
        ] {
            *ours = known(theirs).unwrap_or(0);
        }
        Ok(stats)
    }
}

impl PluginDevice {
    pub fn of(device: &Device) -> &Self {
        own(device.private())
    }
}

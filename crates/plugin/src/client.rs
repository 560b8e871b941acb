//! Clients.

use crate::boundary::{Handle, offer};
use crate::device::Device;
use crate::settings::Settings;
use crate::store::Store;
use crate::{callback, ffi, fork, values};
use phlox_client::shape::{Error, Result, ensure};
use phlox_client::{Attribute, Node};
use phlox_pjrt_abi::pjrt::{self as abi, Api};
use std::fmt::Write;
use std::sync::Arc;

pub struct Client {
    pub client: phlox_client::Client,
    pub settings: Settings,
    version: String,
    /// By rising id.
    devices: Vec<*mut abi::Device>,
    addressable: Vec<*mut abi::Device>,
    memories: Vec<*mut abi::Memory>,
}

impl Handle<abi::Client> for Client {}

impl Client {
    fn new(mut settings: Settings) -> Result<Self> {
        fork::check()?;
        fork::watch();
        settings.client.calls = ffi::registry().clone();
        callback::register(&settings.client.calls);
        let client = phlox_client::Client::new(&settings.client)?;
        // The store was lent for the making of the client.
        settings.client.node = None;
        let (devices, addressable) = (client.devices().iter().map(Device::create).collect(), Vec::new());
        let mut new = Self {
            version: version(&client, &settings),
            client,
            settings,
            devices,
            addressable,
            memories: Vec::new(),
        };
        for device in new.client.addressable_devices() {
            new.addressable.push(new.device(device)?.lend());
            new.memories.extend(new.device(device)?.memory_handles().to_vec());
        }
        Ok(new)
    }

    /// The handle on one of the client's devices.
    pub fn device(&self, device: &phlox_client::Device) -> Result<&Device> {
        let place = self.client.devices().binary_search_by_key(&device.id(), phlox_client::Device::id);
        let place = place.map_err(|_| Error::invalid(format!("{device:?} is another client's")))?;
        // SAFETY: the client owns its devices.
        unsafe { Device::get(self.devices[place]) }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: the client owns its devices.
        self.devices.drain(..).for_each(|device| unsafe { Device::destroy(device) });
    }
}

/// Frameworks key their caches of executables on this, so it names all else that affects the code.
fn version(client: &phlox_client::Client, settings: &Settings) -> String {
    let mut version = client.platform_version().to_owned();
    for (name, attribute) in client.attributes() {
        if let Attribute::Text(text) = attribute {
            _ = write!(version, " {name}={text:.12}");
        }
    }
    if settings.compile.keep_denormals {
        version += " keep_denormals";
    }
    if let Some(cpu) = settings.compile.cpu {
        _ = write!(version, " cpu={}", cpu.name());
    }
    version
}

fn create(a: &mut abi::client::Create) -> Result<()> {
    let mut settings = Settings::from_environment()?;
    // SAFETY: the contract.
    for option in unsafe { a.options.get() } {
        // SAFETY: the contract.
        let (name, text) = unsafe { values::read(option) }?;
        settings.set(&name, &text).map_err(|error| error.at(format_args!("the option `{name}`")))?;
    }
    if settings.nodes > 1 {
        // SAFETY: the number of nodes was given, and the client does not keep the store.
        let store = Arc::new(unsafe { Store::of(a) }?);
        settings.client.node = Some(Node::new(settings.node_id, settings.nodes, store)?);
    }
    a.client = Client::new(settings)?.give();
    Ok(())
}

fn unsigned(number: i32) -> Result<usize> {
    usize::try_from(number).map_err(|_| Error::invalid(format!("{number} must not be negative")))
}

fn default_assignment(client: &Client, a: &abi::client::DefaultAssignment) -> Result<()> {
    let assignment = client.client.default_assignment(unsigned(a.replicas)?, unsigned(a.partitions)?)?;
    let count = assignment.devices().len();
    ensure!(count <= a.capacity, "the assignment has {count} devices, but there is room for {}", a.capacity);
    for (i, &id) in assignment.devices().iter().enumerate() {
        // SAFETY: this is within the capacity that the caller states.
        unsafe { a.devices.add(i).write(id as i32) };
    }
    Ok(())
}

pub fn add(api: &mut Api) {
    offer(&mut api.client_create, create);
    destructor!(api.client_destroy, Client, client);
    offer(&mut api.client_update_global_process_info, |_| Ok(()));
    methods!(api, |client: Client, a| {
        client_platform_name => a.text = client.client.platform_name().into(),
        client_platform_version => a.text = client.version.as_str().into(),
        client_process_index => a.index = client.client.process_index() as i32,
        client_devices => a.devices = client.devices[..].into(),
        client_addressable_devices => a.devices = client.addressable[..].into(),
        client_addressable_memories => a.memories = client.memories[..].into(),
        client_lookup_device => a.device = client.device(client.client.device(unsigned(a.id)?)?)?.lend(),
        client_lookup_addressable_device => {
            a.device = client.device(client.client.local_device(unsigned(a.id)?)?)?.lend();
        },
        client_default_device_assignment => default_assignment(client, a)?,
    });
}

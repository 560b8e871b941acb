//! The client: its devices, and the ways to get an executable.

use crate::compile::{self, Caches, Code, Settings, Toolchain};
use crate::launch::Launches;
use crate::plugin::{Connection, lacks};
use crate::{CacheOptions, CacheStats, ClientOptions, CompileOptions, Device, Executable, SavedExecutable};
use crate::{Plugin, PluginOptions};
use phlox_cache::Scope;
use phlox_calls::Registry;
use phlox_distributed::{Cluster, Member};
use phlox_executor::Pool;
use phlox_hlo::Module;
use phlox_memory::{Memory, MemoryOptions};
use phlox_shape::{DeviceAssignment, Error, ErrorKind, Result, ensure};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const MOST_DEVICES: usize = 4096;

/// A fact about a client or a device, or a plugin's option.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    /// Text.
    Text(String),
    /// A whole number.
    Integer(i64),
    /// A list of whole numbers.
    Integers(Vec<i64>),
    /// Any number.
    Float(f32),
    /// True or false.
    Boolean(bool),
}

impl std::fmt::Display for Attribute {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::Integers(list) => write!(f, "{list:?}"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Boolean(flag) => write!(f, "{flag}"),
        }
    }
}

/// What a client's devices share.
pub(crate) struct Runtime {
    pub pool: Pool,
    pub synchronous: bool,
    pub collective_timeout: Duration,
    /// This process's number, and the others if there are any.
    pub process: usize,
    pub cluster: Option<Cluster>,
    /// Held while a launch claims its arguments and joins the queues, and counts the launches. So every device
    /// sees them in one order, and a launch only ever waits for earlier ones.
    pub launches: Mutex<Launches>,
}

struct State {
    devices: Vec<Device>,
    addressable: Vec<Device>,
    toolchain: Toolchain,
    caches: Caches,
    calls: Registry,
}

/// Devices, a compiler and its caches. Clones share them. Buffers and executables may outlive the client.
#[derive(Clone)]
pub struct Client(Arc<State>);

/// Compiles as its client does. Dropping it unloads from the memory cache what nothing else has asked for.
pub struct CacheScope {
    client: Client,
    scope: Scope<Code>,
}

impl Client {
    /// A client with one device that uses every core.
    pub fn cpu() -> Result<Self> {
        Self::new(&ClientOptions::default())
    }

    /// A client for this machine's CPU.
    pub fn new(options: &ClientOptions) -> Result<Self> {
        let count = options.devices;
        ensure!(
            (1..=MOST_DEVICES).contains(&count),
            "the number of devices must be from 1 to {MOST_DEVICES}, not {count}"
        );
        ensure!(options.threads != Some(0), "a client needs at least one thread");
        ensure!(!options.collective_timeout.is_zero(), "the timeout of collectives must not be zero");
        let mut ids = options.allowed_devices.clone().unwrap_or_else(|| (0..count).collect());
        ids.sort_unstable();
        ids.dedup();
        ensure!(
            ids.last().is_some_and(|&id| id < count),
            "the allowed devices {ids:?} must be some of the ids below {count}"
        );
        let pool = Pool::new(options.threads.unwrap_or(0))?;
        let ClientOptions { synchronous, collective_timeout, .. } = *options;
        let memories = ids.iter().map(|_| Memory::new(&options.memory)).collect::<Result<Vec<_>>>()?;
        let node = options.node.as_ref().filter(|node| node.count() > 1);
        let cluster = node.map(|node| Cluster::join(node, count, &ids, collective_timeout)).transpose()?;
        let members =
            cluster.as_ref().map_or_else(|| Member::alone(&ids), |cluster| cluster.members().to_vec());
        let (process, launches) = (node.map_or(0, |node| node.id() as usize), Mutex::default());
        let runtime = Arc::new(Runtime { pool, synchronous, collective_timeout, process, cluster, launches });
        // Nothing is ever allocated on another process's device.
        let (mut memories, unused) = (memories.into_iter(), Memory::new(&MemoryOptions::default())?);
        let device = |member: Member| {
            let memory = (member.process == process).then(|| memories.next()).flatten();
            Device::new(member, runtime.clone(), memory.unwrap_or_else(|| unused.clone()))
        };
        let devices = members.into_iter().map(device).collect();
        Self::assemble(devices, Toolchain::Native, &options.cache, options.calls.clone())
    }

    /// A client for the devices of the PJRT plugin in this shared library, with the plugin's defaults.
    /// [`Plugin::client`] takes options.
    pub fn plugin(library: impl AsRef<std::path::Path>) -> Result<Self> {
        Plugin::load(library)?.client(&PluginOptions::default())
    }

    pub(crate) fn connect(connection: Arc<Connection>, cache: &CacheOptions) -> Result<Self> {
        Self::assemble(connection.devices(), Toolchain::Plugin(connection), cache, Registry::new())
    }

    fn assemble(
        devices: Vec<Device>,
        toolchain: Toolchain,
        cache: &CacheOptions,
        calls: Registry,
    ) -> Result<Self> {
        let addressable = devices.iter().filter(|device| device.is_addressable()).cloned().collect();
        Ok(Self(Arc::new(State { devices, addressable, toolchain, caches: Caches::new(cache)?, calls })))
    }

    pub(crate) fn toolchain(&self) -> &Toolchain {
        &self.0.toolchain
    }

    fn connection(&self) -> Option<&Connection> {
        if let Toolchain::Plugin(connection) = self.toolchain() { Some(connection) } else { None }
    }

    /// The kind of platform.
    pub fn platform_name(&self) -> &str {
        self.connection().map_or("cpu", |plugin| &plugin.platform_name)
    }

    /// The implementation and its version.
    pub fn platform_version(&self) -> &str {
        self.connection()
            .map_or(concat!("phlox ", env!("CARGO_PKG_VERSION")), |plugin| &plugin.platform_version)
    }

    /// Facts about the platform, by name.
    pub fn attributes(&self) -> Vec<(String, Attribute)> {
        if let Some(plugin) = self.connection() {
            return plugin.attributes.clone();
        }
        vec![("compiler_build".into(), Attribute::Text(env!("PHLOX_COMPILER_HASH").into()))]
    }

    /// This process's number.
    pub fn process_index(&self) -> usize {
        self.connection().map_or_else(|| self.devices()[0].runtime().process, |plugin| plugin.process_index)
    }

    /// The devices of all processes, by rising id. There is at least one.
    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }

    /// The devices that this process can use. There is at least one.
    pub fn addressable_devices(&self) -> &[Device] {
        &self.0.addressable
    }

    fn find<'a>(
        devices: &'a [Device],
        what: &str,
        wanted: usize,
        number: fn(&Device) -> usize,
    ) -> Result<&'a Device> {
        devices.iter().find(|device| number(device) == wanted).ok_or_else(|| {
            let known: Vec<_> = devices.iter().map(number).collect();
            Error::new(ErrorKind::NotFound, format!("no device has the {what} {wanted}; there are {known:?}"))
        })
    }

    /// The device with this id.
    pub fn device(&self, id: usize) -> Result<&Device> {
        Self::find(self.devices(), "id", id, Device::id)
    }

    /// The addressable device with this local hardware id.
    pub fn local_device(&self, hardware_id: usize) -> Result<&Device> {
        Self::find(self.addressable_devices(), "local hardware id", hardware_id, Device::local_hardware_id)
    }

    /// The first devices, going through the replicas of each partition in turn: this process's if it has enough, and
    /// otherwise those of all. A plugin makes its own choice.
    pub fn default_assignment(&self, replicas: usize, partitions: usize) -> Result<DeviceAssignment> {
        let (needed, devices) = (replicas.saturating_mul(partitions), self.devices());
        ensure!(
            needed <= devices.len(),
            "{replicas} replicas of {partitions} partitions need {needed} devices, but the client has {}",
            devices.len()
        );
        if let Some(plugin) = self.connection() {
            return plugin.default_assignment(replicas, partitions);
        }
        let devices = Some(self.addressable_devices()).filter(|own| needed <= own.len()).unwrap_or(devices);
        let places = DeviceAssignment::default_placement(replicas, partitions)?;
        DeviceAssignment::new(
            replicas,
            partitions,
            places.devices().iter().map(|&place| devices[place].id()).collect(),
        )
    }

    /// The functions that custom calls name. They are bound when an executable is made. A plugin knows only its own.
    pub fn calls(&self) -> &Registry {
        &self.0.calls
    }

    fn build(
        &self,
        module: &Module,
        options: &CompileOptions,
        scope: Option<&Scope<Code>>,
        cancel: Option<&AtomicBool>,
    ) -> Result<Executable> {
        let _span = tracing::debug_span!("compile", module = module.name).entered();
        let (module, settings) = compile::specialise(module, options)?;
        Executable::new(self, module, settings, |module, settings, key| {
            self.0.caches.get(self.toolchain(), key, scope, cancel, module, settings)
        })
    }

    /// Verifies, compiles and loads a module, unless a cache has its code.
    pub fn compile(&self, module: &Module, options: &CompileOptions) -> Result<Executable> {
        self.build(module, options, None, None)
    }

    /// As [`Client::compile`]. Setting `cancel` ends it before its next stage, with the error `Cancelled`.
    pub fn compile_cancellable(
        &self,
        module: &Module,
        options: &CompileOptions,
        cancel: &AtomicBool,
    ) -> Result<Executable> {
        self.build(module, options, None, Some(cancel))
    }

    /// Loads a saved executable, and recompiles it if its code does not suit this CPU, this release or this plugin.
    ///
    /// **A saved executable is trusted code.** Its machine code runs unchecked, so load only one that you would run as a
    /// program.
    pub fn load(&self, saved: &SavedExecutable) -> Result<Executable> {
        let _span = tracing::debug_span!("load", module = saved.module().name).entered();
        let recompile = |module: &Module, settings: &Settings, key, reason: Error| {
            let explain = |error: Error| {
                if cfg!(feature = "compiler") || self.connection().is_some() {
                    error
                } else {
                    error.at(reason.at("the saved executable must be recompiled"))
                }
            };
            self.0.caches.get(self.toolchain(), key, None, None, module, settings).map_err(explain)
        };
        Executable::new(self, saved.module().clone(), saved.settings().clone(), |module, settings, key| {
            let code =
                saved.code(self.toolchain()).and_then(|code| self.toolchain().decode(code, module, settings));
            code.map(Arc::new).or_else(|reason| recompile(module, settings, key, reason))
        })
    }

    /// The names of the stages that [`Client::dump`] prints, in order. Like their text, they are for people, and may
    /// change in any release.
    pub fn stages() -> Vec<&'static str> {
        ["input"].into_iter().chain(compile::compiler::stages()).collect()
    }

    /// The text of one stage of a module's compilation. It is given even if a later stage would fail.
    pub fn dump(&self, module: &Module, options: &CompileOptions, stage: &str) -> Result<String> {
        let (module, settings) = compile::specialise(module, options)?;
        if stage == "input" {
            Ok(module.to_string())
        } else if self.connection().is_some() {
            Err(lacks("printing the stages of its compiler"))
        } else {
            compile::compiler::dump(&module, &settings, stage)
        }
    }

    /// A new owner of cache entries.
    pub fn cache_scope(&self) -> CacheScope {
        CacheScope { client: self.clone(), scope: self.0.caches.memory.scope() }
    }

    /// What the caches have done.
    pub fn cache_stats(&self) -> CacheStats {
        self.0.caches.stats()
    }

    /// Empties the memory cache. Executables keep their code.
    pub fn clear_cache(&self) {
        self.0.caches.memory.clear();
    }
}

impl CacheScope {
    /// As [`Client::compile`].
    pub fn compile(&self, module: &Module, options: &CompileOptions) -> Result<Executable> {
        self.client.build(module, options, Some(&self.scope), None)
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client")
            .field("platform", &self.platform_version())
            .field("devices", &self.devices())
            .finish()
    }
}

impl std::fmt::Debug for CacheScope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("CacheScope")
    }
}

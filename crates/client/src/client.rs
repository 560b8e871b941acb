//! The client: its devices, and the ways to get an executable.

use crate::backend::{Backend, Code};
use crate::compile::{self, Caches, Settings};
use crate::{CacheOptions, CacheStats, ClientOptions, CompileOptions, Device, Executable, SavedExecutable};
use crate::{Plugin, PluginOptions};
use phlox_cache::Scope;
use phlox_calls::Registry;
use phlox_hlo::Module;
use phlox_shape::{DeviceAssignment, Error, ErrorKind, Result, ensure};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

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

struct State {
    devices: Vec<Device>,
    addressable: Vec<Device>,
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
        Ok(Self::assemble(crate::cpu::devices(options)?, &options.cache, options.calls.clone()))
    }

    /// A client for the devices of the PJRT plugin in this shared library, with the plugin's defaults.
    /// [`Plugin::client`] takes options.
    pub fn plugin(library: impl AsRef<std::path::Path>) -> Result<Self> {
        Plugin::load(library)?.client(&PluginOptions::default())
    }

    /// The devices, of which there is at least one, share a backend.
    pub(crate) fn assemble(devices: Vec<Device>, cache: &CacheOptions, calls: Registry) -> Self {
        let addressable = devices.iter().filter(|device| device.is_addressable()).cloned().collect();
        Self(Arc::new(State { devices, addressable, caches: Caches::new(cache), calls }))
    }

    pub(crate) fn backend(&self) -> &(dyn Backend + 'static) {
        &**self.0.devices[0].backend()
    }

    /// The kind of platform.
    pub fn platform_name(&self) -> &str {
        &self.backend().platform().name
    }

    /// The implementation and its version.
    pub fn platform_version(&self) -> &str {
        &self.backend().platform().version
    }

    /// Facts about the platform, by name.
    pub fn attributes(&self) -> Vec<(String, Attribute)> {
        self.backend().platform().attributes.clone()
    }

    /// This process's number.
    pub fn process_index(&self) -> usize {
        self.backend().platform().process_index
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
        self.backend().default_assignment(self, replicas, partitions)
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
        let (mut module, settings) = compile::specialise(module, options)?;
        compile::keep_bound_calls(&mut module, self.calls());
        Executable::new(self, module, settings, |module, settings, key| {
            self.0.caches.get(self.backend(), key, scope, cancel, module, settings)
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
                if self.backend().platform().has_compiler {
                    error
                } else {
                    error.at(reason.at("the saved executable must be recompiled"))
                }
            };
            self.0.caches.get(self.backend(), key, None, None, module, settings).map_err(explain)
        };
        Executable::new(self, saved.module().clone(), saved.settings().clone(), |module, settings, key| {
            let code = saved
                .code(&self.backend().platform().runtime)
                .and_then(|code| self.backend().decode_apart(code, module, settings));
            code.map(Arc::new).or_else(|reason| recompile(module, settings, key, reason))
        })
        .inspect(|_| saved.release())
    }

    /// The names of the stages that [`Client::dump`] prints, in order. Like their text, they are for people, and may
    /// change in any release.
    pub fn stages() -> Vec<&'static str> {
        ["input"].into_iter().chain(compile::compiler::stages()).collect()
    }

    /// The text of one stage of a module's compilation. It is given even if a later stage would fail.
    pub fn dump(&self, module: &Module, options: &CompileOptions, stage: &str) -> Result<String> {
        let (module, settings) = compile::specialise(module, options)?;
        if stage == "input" { Ok(module.to_string()) } else { self.backend().dump(&module, &settings, stage) }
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

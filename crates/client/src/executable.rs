//! A compiled program, bound to a client's devices and custom calls.

use crate::backend::{Backend, Code, Private};
use crate::compile::{Settings, Signature};
use crate::{Client, CompileOptions, Device, Parameter};
use phlox_cache::Key;
use phlox_hlo::{Cost, Module};
use phlox_shape::{ArrayShape, DeviceAssignment, Result, SharedBytes};
use std::path::Path;
use std::sync::Arc;

/// The memory that an execution needs on each device, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// The arguments.
    pub argument_bytes: usize,
    /// The results.
    pub result_bytes: usize,
    /// The part of both that they share when every argument is donated.
    pub alias_bytes: usize,
    /// The temporary arrays, and each thread's scratch.
    pub temp_bytes: usize,
    /// The machine code.
    pub code_bytes: usize,
    /// The constants.
    pub constant_bytes: usize,
}

pub(crate) struct State {
    pub module: Module,
    pub settings: Settings,
    pub code: Arc<Code>,
    pub signature: Signature,
    /// `None` if it is portable.
    pub assignment: Option<DeviceAssignment>,
    /// The assignment's addressable devices in its order, or for a portable executable all of the client's.
    pub devices: Vec<Device>,
    pub backend: Arc<dyn Backend>,
    pub private: Box<Private>,
    key: Key,
}

/// A compiled program, which any number of threads can execute at once. Clones share it.
#[derive(Clone)]
pub struct Executable(pub(crate) Arc<State>);

impl Executable {
    /// `module` has been verified, and holds all options but `settings`.
    pub(crate) fn new(
        client: &Client,
        module: Module,
        settings: Settings,
        code: impl FnOnce(&Module, &Settings, Key) -> Result<Arc<Code>>,
    ) -> Result<Self> {
        let assignment = match &settings.assignment {
            None if !settings.portable => {
                Some(client.default_assignment(module.replicas, module.partitions)?)
            }
            given => given.clone(),
        };
        let mut devices: Vec<_> = match &assignment {
            Some(assignment) => {
                assignment.devices().iter().map(|&id| client.device(id).cloned()).collect::<Result<_>>()?
            }
            None => client.devices().to_vec(),
        };
        devices.retain(Device::is_addressable);
        let (backend, signature) = (client.devices()[0].backend().clone(), Signature::of(&module));
        let placed = backend.place(&settings, assignment.as_ref(), &devices)?;
        let key = backend.key(&module, &placed);
        let code = code(&module, &placed, key)?;
        let private = backend.bind(&code, &module, client.calls())?;
        Ok(Self(Arc::new(State {
            module,
            settings,
            code,
            signature,
            assignment,
            devices,
            backend,
            private,
            key,
        })))
    }

    /// The module's name.
    pub fn name(&self) -> &str {
        &self.0.module.name
    }

    /// The caller's module, with the options' counts, layouts, constants and variables written into it.
    /// [`StepTiming::origin`](crate::StepTiming::origin) is a place in its canonical order.
    pub fn module(&self) -> &Module {
        &self.0.module
    }

    /// The options with which [`Executable::module`] compiles to this executable.
    pub fn options(&self) -> CompileOptions {
        self.0.settings.options()
    }

    /// The module that the program's steps come from. The caches hold no names, so on the CPU this runs the compiler again.
    /// With several partitions it is the program of one, before its collectives are taken apart.
    pub fn optimised_module(&self) -> Result<Module> {
        let State { backend, settings, assignment, devices, .. } = &*self.0;
        self.0.code.optimised_module(&self.0.module, &backend.place(settings, assignment.as_ref(), devices)?)
    }

    /// The arrays and tokens of the parameters, depth first. An execution takes one argument for each.
    pub fn parameters(&self) -> &[Parameter] {
        &self.0.signature.parameters
    }

    /// The arrays and tokens of the result, depth first. An execution gives one buffer of this shape for each.
    pub fn results(&self) -> &[ArrayShape] {
        &self.0.signature.results
    }

    /// The number of replicas.
    pub fn replicas(&self) -> usize {
        self.0.module.replicas
    }

    /// The number of partitions.
    pub fn partitions(&self) -> usize {
        self.0.module.partitions
    }

    /// The devices that it runs on, unless it is portable.
    pub fn assignment(&self) -> Option<&DeviceAssignment> {
        self.0.assignment.as_ref()
    }

    /// Those of them that this process can use, in the order of [`DeviceAssignment::devices`]. There may be none.
    pub fn addressable_devices(&self) -> &[Device] {
        if self.0.assignment.is_some() { &self.0.devices } else { &[] }
    }

    /// A hash of all that affects the code, and of no names.
    pub fn fingerprint(&self) -> String {
        self.0.key.to_string()
    }

    /// The work in the source module, counted as XLA counts it.
    pub fn cost(&self) -> Result<Cost> {
        Ok(self.0.module.cost())
    }

    /// The memory that an execution needs.
    pub fn memory_usage(&self) -> Result<MemoryUsage> {
        self.0.code.memory_usage(self)
    }

    /// The saved form, which [`SavedExecutable::read`](crate::SavedExecutable::read) opens in this and every later
    /// release.
    pub fn serialize(&self) -> Result<Vec<u8>> {
        crate::file::join(self.pieces()?.iter().map(|piece| &**piece))
    }

    /// Writes the saved form to a file, for [`SavedExecutable::open`](crate::SavedExecutable::open). It is written under
    /// another name and renamed, so a program that has the old file open keeps it.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let pieces = self.pieces()?;
        crate::file::replace(path.as_ref(), |out| pieces.iter().try_for_each(|piece| out.write_all(piece)))
    }

    fn pieces(&self) -> Result<Vec<SharedBytes>> {
        let runtime = &self.0.backend.platform().runtime;
        crate::saved::write(&self.0.module, &self.0.settings, runtime, self.0.code.encode_apart()?)
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Executable").field("name", &self.name()).field("fingerprint", &self.0.key).finish()
    }
}

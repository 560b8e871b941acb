//! A compiled program, bound to a client's devices and custom calls.

use crate::compile::{self, Code, Settings, Signature, Toolchain};
use crate::launch::Bindings;
use crate::{Client, CompileOptions, Device, Parameter};
use phlox_cache::Key;
use phlox_hlo::{Cost, Module, Op};
use phlox_shape::{ArrayShape, DeviceAssignment, Result, ensure};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// Reading the clock would be a noticeable part of a shorter run.
const TIMED_NS: u64 = 20_000;
/// XLA runs a program with less arithmetic on the caller's thread, however much it copies.
const FEW_FLOPS: u64 = 1000;
/// It also drops ops that Phlox keeps, such as adding zero, so one flop for so many bytes counts as none.
const BYTES_PER_FLOP: u64 = 4;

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
    pub bindings: Bindings,
    /// `None` if it is portable.
    pub assignment: Option<DeviceAssignment>,
    /// The assignment's addressable devices in its order, or for a portable executable all of the client's.
    pub devices: Vec<Device>,
    pub has_effects: bool,
    /// Whether it does next to nothing but move data within one device.
    pub only_moves: bool,
    /// What the last run took, unless the program is surely tiny. With a loop or a host op it starts as endless.
    pub measured_ns: Option<AtomicU64>,
    key: Key,
    /// What can load its code.
    runtime: String,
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
        let (toolchain, signature, mut placed) =
            (client.toolchain(), Signature::of(&module), settings.clone());
        // A plugin's code is tied to its devices.
        if let Toolchain::Plugin(_) = toolchain {
            ensure!(!devices.is_empty(), "none of the assigned devices belongs to this process");
            placed.assignment.clone_from(&assignment);
        }
        let key = toolchain.key(&module, &placed);
        let code = code(&module, &placed, key)?;
        let (host_ops, cost_ns, steps) = match &*code {
            Code::Native { loaded, program } => {
                (loaded.host_ops(), loaded.cost_ns(), &program.entry.steps[..])
            }
            Code::Plugin(_) => (&[][..], 0, &[][..]),
        };
        let bindings = Bindings::new(host_ops, client.calls(), &module)?;
        let ops = || module.ids().flat_map(|id| module[id].iter()).map(|(_, instruction)| &instruction.op);
        let has_effects = ops().any(Op::has_side_effect);
        let loops = ops().any(|op| matches!(op, Op::While { .. }));
        let flops = steps.iter().map(|step| step.flops.saturating_sub(step.bytes / BYTES_PER_FLOP));
        let flops = flops.fold(0, u64::saturating_add);
        let only_moves = flops < FEW_FLOPS && !loops && !bindings.exchanges && !bindings.reaches_out;
        let is_guess = !host_ops.is_empty() || loops;
        let first_ns = if is_guess { u64::MAX } else { cost_ns };
        let measured_ns = (first_ns >= TIMED_NS).then(|| AtomicU64::new(first_ns));
        Ok(Self(Arc::new(State {
            module,
            settings,
            code,
            signature,
            bindings,
            assignment,
            devices,
            has_effects,
            only_moves,
            measured_ns,
            key,
            runtime: toolchain.runtime(),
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
        match &*self.0.code {
            Code::Native { .. } if self.partitions() > 1 => {
                compile::partitioned(&self.0.module, self.0.settings.keep_denormals)
            }
            Code::Native { .. } => compile::compiler::optimised(&self.0.module, &self.0.settings),
            Code::Plugin(code) => code.optimised_module(),
        }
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
        let (program, loaded) = match &*self.0.code {
            Code::Native { program, loaded } => (program, loaded),
            Code::Plugin(code) => return code.memory_usage(),
        };
        let threads = self.0.devices.first().map_or(0, |device| device.runtime().pool.threads());
        let total = |shapes: &mut dyn Iterator<Item = &ArrayShape>| {
            shapes.map(ArrayShape::bytes).fold(0, usize::saturating_add)
        };
        Ok(MemoryUsage {
            argument_bytes: total(&mut self.parameters().iter().map(|parameter| &parameter.shape)),
            result_bytes: total(&mut self.results().iter()),
            alias_bytes: total(
                &mut self
                    .parameters()
                    .iter()
                    .filter_map(|parameter| Some(&self.results()[parameter.result?])),
            ),
            temp_bytes: loaded.arena_bytes() + loaded.thread_scratch_bytes() * threads,
            code_bytes: loaded.code_bytes(),
            constant_bytes: compile::constant_bytes(program),
        })
    }

    /// The saved form, which [`SavedExecutable::read`](crate::SavedExecutable::read) opens in this and every later
    /// release.
    pub fn serialize(&self) -> Result<Vec<u8>> {
        Ok(crate::saved::write(&self.0.module, &self.0.settings, &self.0.runtime, &self.0.code.encode()?))
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Executable").field("name", &self.name()).field("fingerprint", &self.0.key).finish()
    }
}

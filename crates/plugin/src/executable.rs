//! Executables, and what can be asked of them. Loaded and unloaded handles are the same type.

use crate::boundary::{Handle, lend};
use crate::client::Client;
use crate::device::{MEMORY_KINDS, memory_kind};
use crate::dump::Dump;
use crate::{callback, compile, fork, layout, values};
use phlox_client::ShardedShape;
use phlox_client::shape::{ArrayShape, Layout, Result, Sharding, ensure};
use phlox_client::stablehlo::{PARAMETER_MEMORY_KINDS, RESULT_MEMORY_KINDS};
use phlox_pjrt_abi::pjrt::client::Program;
use phlox_pjrt_abi::pjrt::executable::{MemoryStats, Strings};
use phlox_pjrt_abi::pjrt::{self as abi, Api, Extension, Growing, NamedValue, Span, extension::Shardings};
use phlox_proto::{HloModuleConfigProto, HloModuleProto, HloModuleProtoWithConfig, Message};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

/// A list of strings as the API gives one.
struct StringList(Vec<*const u8>, Vec<usize>);

impl StringList {
    fn new<'a>(strings: impl Iterator<Item = &'a [u8]>) -> Self {
        let (starts, lengths) = strings.map(|string| (string.as_ptr(), string.len())).unzip();
        Self(starts, lengths)
    }

    fn answer(&self, a: &mut Strings) {
        (a.count, a.strings, a.lengths) = (self.0.len(), self.0.as_ptr(), self.1.as_ptr());
    }
}

/// The parameters or the results, as lists that live as long as the executable.
pub struct Leaves {
    /// Places in [`MEMORY_KINDS`].
    pub kinds: Vec<usize>,
    kind_names: StringList,
    types: Vec<abi::buffer::ElementType>,
    dims: Vec<usize>,
    ranks: Vec<usize>,
    layout_handles: Vec<*mut abi::Layout>,
    _layouts: Vec<Layout>,
    shardings: StringList,
    _shardings: Vec<Vec<u8>>,
}

impl Leaves {
    fn new(shapes: &[&ArrayShape], shardings: &[Sharding], kinds: Option<&String>) -> Result<Self> {
        let mut names = kinds.into_iter().flat_map(|kinds| kinds.split(','));
        let kinds = shapes
            .iter()
            .map(|_| memory_kind(names.next().unwrap_or_default()))
            .collect::<Result<Vec<_>>>()?;
        let shardings: Vec<_> = shardings.iter().map(Sharding::to_protobuf).collect();
        let layouts: Vec<_> = shapes.iter().map(|shape| shape.layout()).collect();
        Ok(Self {
            kind_names: StringList::new(kinds.iter().map(|&kind| MEMORY_KINDS[kind].as_bytes())),
            kinds,
            types: shapes.iter().map(|shape| layout::element_type(shape.ty())).collect(),
            dims: shapes.iter().flat_map(|shape| shape.dims()).copied().collect(),
            ranks: shapes.iter().map(|shape| shape.rank()).collect(),
            layout_handles: layouts.iter().map(Handle::lend).collect(),
            _layouts: layouts,
            shardings: StringList::new(shardings.iter().map(Vec::as_slice)),
            _shardings: shardings,
        })
    }

    pub fn layouts(&self) -> Span<*mut abi::Layout> {
        self.layout_handles[..].into()
    }
}

pub struct State {
    pub executable: phlox_client::Executable,
    /// By the contract it outlives this.
    pub client: &'static Client,
    pub parameters: Leaves,
    pub results: Leaves,
    /// Whether it has any custom call, and whether one is Python's.
    pub has_calls: bool,
    pub calls_python: bool,
    pub deleted: AtomicBool,
    /// Where the arguments of the first run go, until that run.
    pub snapshot: Option<Mutex<Option<Dump>>>,
    fingerprint: String,
    devices: Vec<*mut abi::Device>,
    places: Vec<[i32; 2]>,
    cost: OnceLock<[NamedValue; 3]>,
    optimised: OnceLock<Result<Vec<u8>>>,
}

// SAFETY: the pointers are to the state's own lists, to constants and to the client's devices, and are only read.
unsafe impl Send for State {}
// SAFETY: as above.
unsafe impl Sync for State {}

#[derive(Clone)]
pub struct Executable(Arc<State>);

impl Handle<abi::Executable> for Executable {}
impl Handle<abi::Loaded> for Executable {}

impl std::ops::Deref for Executable {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Executable {
    pub fn new(
        client: &'static Client,
        executable: phlox_client::Executable,
        dump: Option<Dump>,
    ) -> Result<Self> {
        let kinds = |name| executable.module().frontend_attributes.get(name);
        let shardings =
            |shapes: Vec<ShardedShape>| Vec::from_iter(shapes.into_iter().map(|shape| shape.sharding));
        let mut results = shardings(executable.sharded_results());
        // XLA gives an empty tuple one sharding.
        results.resize(results.len().max(1), Sharding::Replicated);
        let parameters: Vec<_> = executable.parameters().iter().map(|parameter| &parameter.shape).collect();
        let devices = executable.addressable_devices();
        let place = |device: &phlox_client::Device| {
            let (replica, partition) = executable.assignment()?.place(device.id())?;
            Some([replica as i32, partition as i32])
        };
        Ok(Self(Arc::new(State {
            client,
            parameters: Leaves::new(
                &parameters,
                &shardings(executable.sharded_parameters()),
                kinds(PARAMETER_MEMORY_KINDS),
            )?,
            results: Leaves::new(
                &executable.results().iter().collect::<Vec<_>>(),
                &results,
                kinds(RESULT_MEMORY_KINDS),
            )?,
            has_calls: {
                let module = executable.module();
                module
                    .ids()
                    .flat_map(|id| module[id].iter())
                    .any(|(_, x)| matches!(x.op, phlox_client::hlo::Op::CustomCall(_)))
            },
            calls_python: callback::is_in(executable.module()),
            deleted: AtomicBool::new(false),
            fingerprint: executable.fingerprint(),
            devices: devices.iter().map(|device| Ok(client.device(device)?.lend())).collect::<Result<_>>()?,
            places: devices.iter().filter_map(place).collect(),
            snapshot: client.settings.dump_arguments.then(|| Mutex::new(dump)),
            cost: OnceLock::new(),
            optimised: OnceLock::new(),
            executable,
        })))
    }

    fn cost(&self) -> Result<Span<NamedValue>> {
        let cost = self.executable.cost()?;
        let figures = [
            ("flops", cost.flops),
            ("transcendentals", cost.transcendentals),
            ("bytes accessed", cost.bytes),
        ];
        Ok(self.cost.get_or_init(|| figures.map(|(name, value)| values::float(name, value)))[..].into())
    }

    fn memory_stats(&self, a: &mut MemoryStats) -> Result<()> {
        let usage = self.executable.memory_usage()?;
        let signed = |bytes: usize| i64::try_from(bytes).unwrap_or(i64::MAX / 4);
        [a.code, a.arguments, a.outputs, a.aliased, a.temporary] =
            [usage.code_bytes, usage.argument_bytes, usage.result_bytes, usage.alias_bytes, usage.temp_bytes]
                .map(signed);
        a.peak = a.arguments.saturating_add(a.outputs - a.aliased).saturating_add(a.temporary);
        a.total_allocated = a.peak.saturating_add(signed(usage.constant_bytes));
        a.total = a.total_allocated.saturating_add(a.code);
        (a.host, a.indefinite, a.peak_heap) = ([0; 5], a.total_allocated - a.temporary, a.temporary);
        Ok(())
    }

    fn optimised_bytes(&self) -> Result<Vec<u8>> {
        fork::check()?;
        let module = HloModuleProto::from(&self.executable.optimised_module()?);
        let config = HloModuleConfigProto {
            entry_computation_layout: module.host_program_shape.clone(),
            replica_count: self.executable.replicas() as i64,
            num_partitions: self.executable.partitions() as i64,
        };
        Ok(HloModuleProtoWithConfig { hlo_module: Some(module), config: Some(config) }.encode_to_vec())
    }

    fn write_optimised(&self, program: &mut Program) -> Result<()> {
        let bytes = self.optimised.get_or_init(|| self.optimised_bytes()).as_ref().map_err(Clone::clone)?;
        program.format = "hlo_with_config".into();
        if !program.code.start.is_null() {
            ensure!(program.code.count >= bytes.len(), "the program takes {} bytes", bytes.len());
            // SAFETY: by the contract the caller has lent this much memory to write to.
            unsafe { program.code.start.cast_mut().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        program.code.count = bytes.len();
        Ok(())
    }

    fn shardings(&self, leaves: &Leaves, a: &mut Strings) {
        leaves.shardings.answer(a);
        if self.executable.partitions() == 1 {
            (a.count, a.strings, a.lengths) = (0, std::ptr::null(), std::ptr::null());
        }
    }
}

pub fn add(api: &mut Api) {
    destructor!(api.executable_destroy, Executable, executable);
    destructor!(api.loaded_destroy, Executable, loaded);
    methods!(api, |executable: Executable, a| {
        executable_name => a.text = executable.executable.name().into(),
        executable_fingerprint => a.text = executable.fingerprint.as_str().into(),
        executable_num_replicas => a.count = executable.executable.replicas(),
        executable_num_partitions => a.count = executable.executable.partitions(),
        executable_num_outputs => a.count = executable.results.types.len(),
        executable_size_of_generated_code_in_bytes => a.count = executable.executable.memory_usage()?.code_bytes,
        executable_get_cost_analysis => Span { start: a.properties, count: a.count } = executable.cost()?,
        executable_get_compiled_memory_stats => executable.memory_stats(a)?,
        executable_output_memory_kinds => executable.results.kind_names.answer(a),
        executable_parameter_memory_kinds => executable.parameters.kind_names.answer(a),
        executable_output_element_types => a.types = executable.results.types[..].into(),
        executable_output_dimensions => {
            let Leaves { dims, ranks, .. } = &executable.results;
            (a.count, a.dims, a.ranks) = (ranks.len(), layout::signed(dims).start, ranks.as_ptr());
        },
        executable_optimized_program => {
            ensure!(!a.program.is_null(), "the program is null");
            // SAFETY: the contract.
            unsafe { Program::update(a.program, |program| executable.write_optimised(program)) }?
        },
        executable_serialize => a.bytes = lend(executable.executable.serialize()?),
        executable_get_compile_options => a.bytes = lend(compile::write_options(&executable.executable)),
    });
    methods!(api, |loaded: Executable, a| {
        loaded_get_executable => a.executable = loaded.clone().give(),
        loaded_delete => loaded.deleted.store(true, Relaxed),
        loaded_is_deleted => a.deleted = loaded.deleted.load(Relaxed),
        loaded_fingerprint => a.text = loaded.fingerprint.as_str().into(),
        loaded_addressable_devices => a.devices = loaded.devices[..].into(),
        loaded_addressable_device_logical_ids => a.places = loaded.places[..].into(),
        loaded_get_device_assignment => {
            a.bytes = lend(loaded.executable.assignment().map(|devices| devices.to_protobuf()).unwrap_or_default());
        },
    });
}

pub fn shardings(base: Extension) -> Shardings {
    let mut table = Shardings { base, of_parameters: None, of_outputs: None };
    methods!(table, |executable: Executable, a| {
        of_parameters => executable.shardings(&executable.parameters, a),
        of_outputs => executable.shardings(&executable.results, a),
    });
    table
}

//! Has a plugin compile, serialise and load programs.

use super::connection::{Connection, Raw};
use super::portable;
use super::table::{Roomy, take, text};
use crate::backend::{Code, Compiled, Platform, lacks};
use crate::compile::Settings;
use crate::{Executable, MemoryUsage};
use phlox_hlo::{Module, Snapshot};
use phlox_pjrt_abi::pjrt::client::Program;
use phlox_pjrt_abi::pjrt::{self as abi};
use phlox_proto::option_override_proto::Value;
use phlox_proto::{
    CompileOptionsProto, ExecutableBuildOptionsProto, Message, OptionOverrideProto, ShapeProto,
};
use phlox_shape::{DeviceAssignment, Error, ErrorKind, Result, Shape};
use std::sync::Arc;

const PAGE_BYTES: usize = 4096;

/// A plugin's loaded executable.
pub(super) struct PluginCode {
    connection: Arc<Connection>,
    pub loaded: Raw<abi::Loaded>,
    executable: Raw<abi::Executable>,
    /// In the order of the lists that an execution takes and gives.
    pub devices: Vec<Raw<abi::Device>>,
    pub results: usize,
}

/// Arrays get no layout, which asks for the plugin's default, as they do in buffers.
fn entry_shape(shape: &Shape) -> ShapeProto {
    let mut proto = ShapeProto::from(shape);
    match shape {
        Shape::Tuple(elements) => proto.tuple_shapes = elements.iter().map(entry_shape).collect(),
        _ => proto.layout = None,
    }
    proto
}

impl Connection {
    /// The `CompileOptionsProto` for a rewritten module. The assignment must have been chosen, unless it is portable.
    fn compile_options(&self, module: &Module, settings: &Settings) -> Result<Vec<u8>> {
        let Settings { keep_denormals, cpu, assignment, portable, threads, open_loops: _ } = settings;
        for shape in module.entry().parameter_shapes().iter().chain([module.entry().result_shape()]) {
            for array in shape.leaves().into_iter().filter_map(|leaf| leaf.as_array().ok()) {
                self.element_type(array)?;
            }
        }
        let regrouped = |all: &DeviceAssignment| {
            DeviceAssignment::new(module.replicas, module.partitions, all.devices().into())
        };
        let assignment = assignment.as_ref().map(regrouped).transpose()?;
        let build = ExecutableBuildOptionsProto {
            device_ordinal: -1,
            result_layout: Some(entry_shape(module.entry().result_shape())),
            num_replicas: module.replicas as i64,
            num_partitions: module.partitions as i64,
            use_spmd_partitioning: module.partitions > 1,
            device_assignment: assignment.as_ref().map(Into::into),
            ..Default::default()
        };
        let mut options = CompileOptionsProto {
            argument_layouts: module.entry().parameter_shapes().iter().map(entry_shape).collect(),
            executable_build_options: Some(build),
            compile_portable_executable: *portable,
            ..Default::default()
        };
        let mut set = |name: &str, value| {
            options.env_option_overrides.insert(name.into(), OptionOverrideProto { value: Some(value) })
        };
        let Platform { name, version, attributes, .. } = &self.platform;
        if version.starts_with("phlox ") {
            keep_denormals.then(|| set("phlox_keep_denormals", Value::BoolField(true)));
            cpu.iter().for_each(|cpu| _ = set("phlox_cpu", Value::StringField(cpu.name().into())));
            threads
                .iter()
                .for_each(|threads| _ = set("phlox_threads", Value::StringField(threads.to_string())));
        } else if *keep_denormals {
            return Err(lacks("`keep_denormals`"));
        } else if name == "cpu" && attributes.iter().any(|(name, _)| name == "xla_version") {
            // By default its `minimum` and `maximum` lose NaNs.
            set("xla_cpu_enable_fast_min_max", Value::BoolField(false));
        }
        Ok(options.encode_to_vec())
    }

    pub fn compile(self: &Arc<Self>, module: &Module, settings: &Settings) -> Result<Code> {
        let module = portable::rewrite(module)?;
        let (code, options) = (portable::encode(&module)?, self.compile_options(&module, settings)?);
        let mut program = Roomy::<Program>::new();
        (program.fields().code, program.fields().format) = (code[..].into(), "hlo".into());
        // SAFETY: the client is live, the program and the options outlive the call, and the result is ours.
        unsafe {
            let compiled = call!(
                self.table,
                client_compile { client: self.raw(), program: program.as_ptr(), options: options[..].into() }
            );
            Ok(Box::new(PluginCode::new(self, compiled?.loaded, &module)?))
        }
    }

    /// The bytes must come from [`Compiled::encode`], for this module and a client of the same identity.
    pub fn load(self: &Arc<Self>, bytes: &[u8], module: &Module, settings: &Settings) -> Result<Code> {
        let module = portable::rewrite(module)?;
        let options = self.compile_options(&module, settings)?;
        // SAFETY: the client is live, the bytes and the options outlive the call, and the result is ours.
        let code = unsafe {
            let loaded = call!(
                self.table,
                executable_deserialize_and_load {
                    client: self.raw(),
                    saved: bytes.into(),
                    options: options[..].into(),
                }
            );
            PluginCode::new(self, loaded?.loaded, &module)?
        };
        // An older plugin ignores the options, and keeps the devices that the code was compiled for.
        let ids: Vec<_> = code.devices.iter().map(|device| self.id_of(device.0)).collect();
        let fits = settings.assignment.iter().all(|assignment| {
            let wanted = assignment.devices().iter().filter(|&&id| self.is_addressable(id));
            wanted.map(|&id| Some(id)).eq(ids.iter().copied())
        });
        fits.then(|| Box::new(code) as Code)
            .ok_or_else(|| Error::new(ErrorKind::FailedPrecondition, "its code is for other devices"))
    }
}

impl PluginCode {
    /// # Safety
    /// `loaded` is an executable of this client that the caller owns.
    unsafe fn new(connection: &Arc<Connection>, loaded: *mut abi::Loaded, module: &Module) -> Result<Self> {
        let (table, results) = (connection.table, module.entry().result_shape().leaf_count());
        let (executable, devices) = (Raw(std::ptr::null_mut()), Vec::new());
        let mut code =
            Self { connection: connection.clone(), loaded: Raw(loaded), executable, devices, results };
        // SAFETY: the handles are live, and `code` destroys them.
        let count = unsafe {
            code.executable = Raw(call!(table, loaded_get_executable { loaded: loaded })?.executable);
            let devices = call!(table, loaded_addressable_devices { loaded: loaded })?.devices;
            code.devices = devices.get().iter().map(|&device| Raw(device)).collect();
            call!(table, executable_num_outputs { executable: code.executable.0 })?.count
        };
        // An execution writes this many handles.
        if count != results {
            let message = format!("the plugin's executable has {count} results, and the module {results}");
            return Err(Error::new(ErrorKind::Unknown, message));
        }
        Ok(code)
    }

    fn usage(&self) -> Result<MemoryUsage> {
        let (table, executable) = (self.connection.table, self.executable.0);
        // SAFETY: the handle is live.
        let a = unsafe { call!(table, executable_get_compiled_memory_stats { executable: executable }) }?;
        let [argument_bytes, result_bytes, alias_bytes, temp_bytes, code_bytes] =
            [a.arguments, a.outputs, a.aliased, a.temporary, a.code]
                .map(|bytes| bytes.try_into().unwrap_or(0));
        Ok(MemoryUsage {
            argument_bytes,
            result_bytes,
            alias_bytes,
            temp_bytes,
            code_bytes,
            constant_bytes: 0,
        })
    }
}

impl Compiled for PluginCode {
    fn encode(&self) -> Result<Vec<u8>> {
        let (table, executable) = (self.connection.table, self.executable.0);
        // SAFETY: the handle is live, and the bytes are lent to us.
        unsafe { Ok(take(call!(table, executable_serialize { executable: executable })?.bytes)) }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.usage().map_or(0, |usage| usage.code_bytes).next_multiple_of(PAGE_BYTES)
            + PAGE_BYTES
    }

    fn memory_usage(&self, _: &Executable) -> Result<MemoryUsage> {
        self.usage()
    }

    fn optimised_module(&self, _: &Module, _: &Settings) -> Result<Module> {
        let (table, executable, mut program) =
            (self.connection.table, self.executable.0, Roomy::<Program>::new());
        // SAFETY: the handle is live. The first call only gives the size, and the second writes that many bytes.
        let (format, bytes) = unsafe {
            call!(table, executable_optimized_program { executable: executable, program: program.as_ptr() })?;
            let mut bytes = vec![0; program.fields().code.count];
            program.fields().code.start = bytes.as_mut_ptr();
            call!(table, executable_optimized_program { executable: executable, program: program.as_ptr() })?;
            (text(program.fields().format), bytes)
        };
        match &*format {
            "hlo" | "hlo_with_config" => Ok(Snapshot::read(&bytes)?.module),
            _ => Err(lacks(&format!("optimised programs in the format `{format}`"))),
        }
    }
}

impl Drop for PluginCode {
    fn drop(&mut self) {
        let table = self.connection.table;
        // SAFETY: the handles are ours, and are not used again.
        unsafe {
            if !self.executable.0.is_null() {
                call!(table, executable_destroy { executable: self.executable.0 }).ok();
            }
            call!(table, loaded_destroy { loaded: self.loaded.0 }).ok();
        }
    }
}

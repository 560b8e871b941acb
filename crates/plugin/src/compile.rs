//! Compiling and loading.

use crate::boundary::Handle;
use crate::client::Client;
use crate::dump::Dump;
use crate::executable::Executable;
use crate::{fork, interrupt, partitioner, settings, xla_options};
use phlox_client::hlo::{Module, Snapshot};
use phlox_client::shape::{DeviceAssignment, Error, Result, Shape, Sharding, ensure};
use phlox_client::{CompileOptions, SavedExecutable, stablehlo};
use phlox_pjrt_abi::pjrt::client::{Compile, Deserialize, Program};
use phlox_pjrt_abi::pjrt::{Api, Growing};
use phlox_proto::option_override_proto::Value;
use phlox_proto::{CompileOptionsProto, ExecutableBuildOptionsProto, Message};

fn decode(bytes: &[u8]) -> Result<CompileOptionsProto> {
    CompileOptionsProto::decode(bytes)
        .map_err(|error| Error::invalid(format!("malformed compile options: {error}")))
}

/// Leaves to the compiler the shardings of just those arguments and results that the caller lets it choose. For those
/// HLO may say `replicated` to fill a tuple's sharding.
fn open_shardings(module: &mut Module, build: &ExecutableBuildOptionsProto, is_hlo: bool) {
    let open = |given: Vec<Option<Sharding>>, allowed: &[bool]| -> Vec<_> {
        let one =
            |(i, given)| match (given, allowed.get(if allowed.len() == 1 { 0 } else { i }) == Some(&true)) {
                (None, true) => Sharding::Unknown,
                (Some(Sharding::Replicated), true) if is_hlo => Sharding::Unknown,
                (None | Some(Sharding::Unknown), false) => Sharding::Replicated,
                (Some(given), _) => given,
            };
        given.into_iter().enumerate().map(one).collect()
    };
    let parameters = open(module.parameter_shardings(), &build.allow_spmd_sharding_propagation_to_parameters);
    let results = open(module.result_shardings(), &build.allow_spmd_sharding_propagation_to_output);
    module.set_entry_shardings(&parameters, &results);
}

/// `options` with what a `CompileOptionsProto` says.
fn read_options(mut options: CompileOptions, proto: CompileOptionsProto) -> Result<CompileOptions> {
    let build = proto.executable_build_options.unwrap_or_default();
    let count = |count: i64| usize::try_from(count).ok().filter(|&count| count > 0);
    (options.replicas, options.partitions) = (count(build.num_replicas), count(build.num_partitions));
    options.portable = proto.compile_portable_executable;
    options.assignment = match (&build.device_assignment, count(build.device_ordinal)) {
        (Some(assignment), _) => Some(assignment.try_into()?),
        (None, Some(id)) if !options.portable => Some(DeviceAssignment::new(1, 1, vec![id])?),
        (None, _) => None,
    };
    if !proto.argument_layouts.is_empty() {
        options.argument_layouts =
            Some(proto.argument_layouts.iter().map(Shape::try_from).collect::<Result<_>>()?);
    }
    options.result_layout = build.result_layout.as_ref().map(Shape::try_from).transpose()?;
    xla_options::apply(&mut options, &build.debug_options)?;
    // Phlox's own names have the last word.
    for (name, value) in proto.env_option_overrides.iter().rev() {
        let text = match &value.value {
            Some(Value::StringField(text)) => text.clone(),
            Some(Value::BoolField(flag)) => flag.to_string(),
            Some(Value::IntField(integer)) => integer.to_string(),
            Some(Value::DoubleField(number)) => number.to_string(),
            _ => String::new(),
        };
        let is_known = match name.split_once('_') {
            Some(("phlox", ours)) => settings::set_compile_option(&mut options, ours, &text),
            Some(("xla", _)) => xla_options::set(&mut options, name, &text).map(|()| true),
            _ => Ok(false),
        };
        ensure!(is_known.map_err(|error| error.at(name))?, "No such compile option: '{name}'");
    }
    Ok(options)
}

/// The `CompileOptionsProto` that places an executable as it is placed.
pub fn write_options(executable: &phlox_client::Executable) -> Vec<u8> {
    let build = ExecutableBuildOptionsProto {
        device_ordinal: -1,
        num_replicas: executable.replicas() as i64,
        num_partitions: executable.partitions() as i64,
        use_spmd_partitioning: executable.partitions() > 1,
        device_assignment: executable.assignment().map(Into::into),
        ..Default::default()
    };
    let compile_portable_executable = executable.assignment().is_none();
    CompileOptionsProto {
        executable_build_options: Some(build),
        compile_portable_executable,
        ..Default::default()
    }
    .encode_to_vec()
}

fn compile(client: &'static Client, a: &mut Compile) -> Result<()> {
    fork::check()?;
    ensure!(!a.program.is_null(), "the program is null");
    // SAFETY: the contract.
    let (code, format, options) = unsafe {
        let program = Program::read(a.program);
        (program.code.get(), String::from_utf8_lossy(program.format.get()), a.options.get())
    };
    let (module, extension) = match &*format {
        "mlir" => (stablehlo::read(code), "mlirbc"),
        "hlo" | "hlo_with_config" => (Snapshot::read(code).map(|snapshot| snapshot.module), "pb"),
        _ => return Err(Error::invalid(format!("the format `{format}` is neither `mlir` nor `hlo`"))),
    };
    let name = module.as_ref().map_or("unreadable", |module| &module.name);
    let dump = client.settings.dump.as_ref().map(|folder| Dump::new(folder, name));
    dump.iter().try_for_each(|dump| dump.write(extension, code))?;
    let mut module = module?;
    let options = decode(options)?;
    if let Some(build) = options.executable_build_options.as_ref().filter(|build| build.num_partitions > 1) {
        open_shardings(&mut module, build, format != "mlir");
    }
    let options = read_options(client.settings.compile.clone(), options)?;
    module.partitions = options.partitions.unwrap_or(module.partitions);
    partitioner::replace_calls(&mut module)?;
    let inner = client.client.clone();
    let compiled = interrupt::watching(move |cancel| inner.compile_cancellable(&module, &options, cancel))?;
    a.loaded = Executable::new(client, compiled, dump)?.give();
    Ok(())
}

/// A saved executable is trusted code: its machine code runs unchecked.
fn deserialize(client: &'static Client, a: &mut Deserialize) -> Result<()> {
    fork::check()?;
    // SAFETY: the contract.
    let (bytes, options) = unsafe { (a.saved.get(), a.options.get()) };
    let mut saved = SavedExecutable::read(bytes)?;
    if let Some(assignment) = read_options(CompileOptions::default(), decode(options)?)?.assignment {
        saved = saved.with_assignment(assignment)?;
    }
    let inner = client.client.clone();
    let loaded = interrupt::watching(move |_| inner.load(&saved))?;
    let dump = client.settings.dump.as_ref().map(|folder| Dump::new(folder, loaded.name()));
    a.loaded = Executable::new(client, loaded, dump)?.give();
    Ok(())
}

pub fn add(api: &mut Api) {
    methods!(api, |client: Client, a| {
        client_compile => compile(client, a)?,
        executable_deserialize_and_load => deserialize(client, a)?,
    });
}

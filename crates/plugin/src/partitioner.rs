//! JAX's `custom_partitioning` and `inspect_array_sharding`, which call back while a program is compiled.

use crate::boundary::{Shared, guarded};
use crate::{callback, lock};
use phlox_client::hlo::Module;
use phlox_client::shape::{Error, ErrorKind, Result, Sharding};
use phlox_client::stablehlo;
use phlox_passes::custom::{self, Query, Sharded, Share};
use phlox_pjrt_abi::pjrt::partitioner::{
    Callbacks, Infer, Inspection, Inspector, Partition, Partitioner, Register, Reply, Value,
};
use phlox_pjrt_abi::pjrt::{self as abi, Bytes, Extension, Span};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

const INSPECT: &str = "InspectSharding";

static TARGETS: Mutex<BTreeMap<String, Shared<*mut Callbacks>>> = Mutex::new(BTreeMap::new());

unsafe extern "C" fn register(a: *mut Register) -> *mut abi::Error {
    guarded(|| {
        // SAFETY: the contract.
        let (name, callbacks) = unsafe { (String::from_utf8_lossy((*a).name.get()), (*a).callbacks) };
        lock(&TARGETS).insert(name.into(), Shared(callbacks));
        Ok(())
    })
}

/// Any call that states its batch is split along it.
extern "C" fn register_batched(_: *mut c_void) -> *mut abi::Error {
    null_mut()
}

pub fn extension(base: Extension) -> Partitioner {
    Partitioner { base, register, register_batched }
}

/// Reads an answer, and frees it.
///
/// # Safety
/// A callback has filled in `reply`.
unsafe fn take<T>(reply: &Reply, read: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe {
        let failure = || {
            Error::new(
                ErrorKind::from_foreign_code(reply.code.0),
                String::from_utf8_lossy(reply.message.get()),
            )
        };
        let answer = if reply.failed { Err(failure()) } else { read() };
        reply.release.inspect(|release| release(reply.owner));
        answer
    }
}

/// # Safety
/// `callbacks` were registered.
unsafe fn partition(callbacks: *mut Callbacks, query: &Query) -> Result<Share> {
    let encode = |value: &Sharded| [value.shape.to_protobuf(), value.sharding.to_protobuf()];
    let lend = |[shape, sharding]: &[Vec<u8>; 2]| Value {
        shape: shape[..].into(),
        has_sharding: true,
        sharding: sharding[..].into(),
    };
    let (encoded, mut result) = (Vec::from_iter(query.operands.iter().map(encode)), encode(&query.result));
    let values = Vec::from_iter(encoded.iter().map(lend));
    let (count, operands, config) =
        (values.len(), values.as_ptr(), Bytes::from(&query.call.backend_config[..]));
    // SAFETY: the caller's promise. The requests are valid when zero, and what they point at outlives them.
    unsafe {
        // Only a call without a sharding rule has an answer to this.
        let mut ask = Infer { count, operands, shape: result[0][..].into(), config, ..std::mem::zeroed() };
        ((*callbacks).infer)(callbacks, &mut ask);
        if let Some(inferred) =
            take(&ask.reply, || Ok(ask.has_sharding.then(|| ask.sharding.get().to_vec())))?
        {
            result[1] = inferred;
        }
        let mut ask = Partition { count, operands, result: lend(&result), config, ..std::mem::zeroed() };
        ((*callbacks).partition)(callbacks, &mut ask);
        take(&ask.reply, || {
            let read = |bytes: &Bytes| Sharding::from_protobuf(bytes.get());
            Ok(Share {
                body: stablehlo::read(ask.body.get())?,
                operands: Span { start: ask.operand_shardings, count }
                    .get()
                    .iter()
                    .map(read)
                    .collect::<Result<_>>()?,
                result: read(&ask.result_sharding)?,
            })
        })
    }
}

/// # Safety
/// JAX made the call in this process, and keeps its function alive.
unsafe fn inspect(query: &Query) -> Result<()> {
    let config = &query.call.backend_config;
    let ([operand], true) = (&query.operands[..], config.len() == size_of::<Inspector>()) else {
        return Err(Error::invalid(format!("`{INSPECT}` takes one operand, and a function")));
    };
    let sharding = operand.sharding.to_protobuf();
    // SAFETY: the caller's promise, and the struct is valid when zero.
    unsafe {
        let Inspector { call, data } = config.as_ptr().cast::<Inspector>().read_unaligned();
        let mut told = Inspection { sharding: sharding[..].into(), ..std::mem::zeroed() };
        call.inspect(|call| call(data, &mut told));
        if told.error.is_null() {
            return Ok(());
        }
        let error = Error::new(ErrorKind::Unknown, CStr::from_ptr(told.error).to_string_lossy());
        told.release.inspect(|release| release(&mut told));
        Err(error.at("`inspect_array_sharding`"))
    }
}

/// Replaces the calls that need the framework. The shardings of the module's arguments and results must be set.
pub fn replace_calls(module: &mut Module) -> Result<()> {
    if module.partitions == 1 {
        return Ok(());
    }
    let registered = |target: &str| lock(&TARGETS).get(target).map(Shared::get);
    // In any other process, the address in such a call means nothing.
    let is_custom =
        |target: &str| target == INSPECT && callback::has_python() || registered(target).is_some();
    custom::replace_calls(module, is_custom, |query| match registered(&query.call.target) {
        // SAFETY: they were registered.
        Some(callbacks) => unsafe { partition(callbacks, query) }
            .map(Some)
            .map_err(|error| error.at("`custom_partitioning`")),
        // SAFETY: JAX makes such a call anew in each process, and does not export one.
        None => unsafe { inspect(query) }.map(|()| None),
    })
}

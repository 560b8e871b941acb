//! Phlox as a PJRT plugin: the C API over `phlox-client`.
//!
//! Callers are trusted to keep the API's contract: pointers are valid, and no handle is used after it or its
//! client has been destroyed. That is "the contract" in the comments here.

#[macro_use]
mod boundary;

mod buffer;
mod callback;
mod client;
mod compile;
mod device;
mod dump;
mod event;
mod executable;
mod execute;
mod ffi;
mod fork;
mod interrupt;
mod layout;
mod partitioner;
mod profiler;
mod settings;
mod store;
mod trace;
mod values;
mod xla_options;

use boundary::{Shared, offer};
use phlox_client::stablehlo::{NEWEST_VERSION, OLDEST_VERSION};
use phlox_pjrt_abi::pjrt::{Api, Extension, NamedValue, extension::Kind};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// No lock here guards a value that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The plugin's table of functions.
#[unsafe(export_name = "GetPjrtApi")]
pub extern "C" fn api() -> *const Api {
    static API: LazyLock<Shared<Api>> = LazyLock::new(|| Shared(table()));
    &API.0
}

fn table() -> Api {
    let mut api = boundary::table();
    offer(&mut api.plugin_initialize, |_| Ok(()));
    offer(&mut api.plugin_attributes, |a| {
        a.attributes = attributes().into();
        Ok(())
    });
    for add in
        [event::add, client::add, compile::add, device::add, buffer::add, executable::add, execute::add]
    {
        add(&mut api);
    }
    extend(&mut api, Kind::LAYOUTS, layout::extension);
    extend(&mut api, Kind::SHARDINGS, executable::shardings);
    extend(&mut api, Kind::FFI, ffi::extension);
    extend(&mut api, Kind::PARTITIONER, partitioner::extension);
    extend(&mut api, Kind::PROFILER, profiler::extension);
    api
}

/// Puts an extension at the head of the list, for the life of the process.
fn extend<E>(api: &mut Api, kind: Kind, make: fn(Extension) -> E) {
    let base = Extension { struct_size: size_of::<E>(), kind, next: api.extensions };
    api.extensions = Box::into_raw(Box::new(make(base))).cast();
}

fn attributes() -> &'static [NamedValue] {
    static ATTRIBUTES: LazyLock<Shared<[NamedValue; 2]>> = LazyLock::new(|| {
        let version =
            |name, version: [u32; 3]| values::integers(name, Box::leak(Box::new(version.map(i64::from))));
        Shared([
            version("stablehlo_current_version", NEWEST_VERSION),
            version("stablehlo_minimum_version", OLDEST_VERSION),
        ])
    });
    &ATTRIBUTES.0
}

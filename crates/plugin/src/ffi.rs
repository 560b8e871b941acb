//! Registration of FFI handlers and their types, and the user data of an execution.

use crate::boundary::{Handle, offer, succeeds};
use phlox_client::calls::ffi::{Deleter, Foreign, Function, UserData, register_type};
use phlox_client::calls::{Registry, Site};
use phlox_client::shape::{Error, Result};
use phlox_pjrt_abi::pjrt::extension::{Ffi, RegisterHandler, RegisterType};
use phlox_pjrt_abi::pjrt::{self as abi, Bytes, Extension};
use std::ffi::c_void;
use std::sync::{LazyLock, Mutex, MutexGuard};

/// Handlers are registered with the plugin, and serve all of its clients.
pub fn registry() -> &'static Registry {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::new().checking_late());
    &REGISTRY
}

#[derive(Default)]
pub struct Context(Mutex<UserData>);

impl Handle<abi::Context> for Context {}

impl Context {
    pub fn user_data(&self) -> MutexGuard<'_, UserData> {
        crate::lock(&self.0)
    }
}

/// A handler's functions for the stages instantiate, prepare, initialize and execute.
type Stages = [Option<Function>; 4];

/// LAPACK has blocked forms of these routines, which the built-in ones lack.
const BORROWED: [&str; 3] = ["geev_ffi", "gees_ffi", "geqp3_ffi"];

/// Frameworks offer their own handlers for the built-in targets. Only those that are [`BORROWED`] are taken.
///
/// # Safety
/// The name is valid, and the functions are FFI handlers that stay loaded.
unsafe fn register(name: Bytes, [instantiate, prepare, initialize, execute]: Stages) -> Result<()> {
    // SAFETY: the caller's promise.
    let name = String::from_utf8_lossy(unsafe { name.get() });
    let execute = execute.ok_or_else(|| Error::invalid(format!("`{name}` has no function to execute")))?;
    if !Registry::new().contains(&name) || BORROWED.iter().any(|routine| name.ends_with(routine)) {
        // SAFETY: the caller's promise.
        registry()
            .register(name, unsafe { Foreign::new(execute).with_stages(instantiate, prepare, initialize) });
    }
    Ok(())
}

/// Binds a name to an FFI handler with several stages, which the PJRT extension cannot do. It returns
/// whether that succeeded.
///
/// # Safety
/// `name` has `length` bytes. `stages` holds null or a handler that stays loaded for each of instantiate,
/// prepare, initialize and execute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn phlox_register_handler(name: *const u8, length: usize, stages: &Stages) -> bool {
    // SAFETY: the caller's promise.
    succeeds(|| unsafe { register(Bytes { start: name, count: length }, *stages) })
}

/// Binds a name to a refusal, since its handler is untyped. It returns whether that succeeded.
///
/// # Safety
/// `name` has `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn phlox_refuse_untyped_handler(name: *const u8, length: usize) -> bool {
    const ADVICE: &str = "it was registered with `api_version=0`, and Phlox has no untyped custom calls. Define it \
        with XLA_FFI_DEFINE_HANDLER_SYMBOL for `jax.ffi.register_ffi_target`, or call it through `jax.pure_callback`";
    // SAFETY: the caller's promise.
    let name = String::from_utf8_lossy(unsafe { Bytes { start: name, count: length }.get() });
    succeeds(|| {
        if !registry().contains(&name) {
            registry().register(name, |_: &Site| Err(Error::unimplemented(ADVICE)));
        }
        Ok(())
    })
}

/// Declares a type of state under a number that the framework has given it. It returns whether that succeeded.
///
/// # Safety
/// `name` has `length` bytes, and `delete` is null or frees a value of the type and stays loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn phlox_register_type(
    name: *const u8,
    length: usize,
    id: i64,
    delete: Option<Deleter>,
) -> bool {
    // SAFETY: the caller's promise.
    succeeds(|| unsafe { declare(Bytes { start: name, count: length }, id, delete) }.map(drop))
}

/// # Safety
/// As for [`phlox_register_type`].
unsafe fn declare(name: Bytes, id: i64, delete: Option<Deleter>) -> Result<i64> {
    // SAFETY: the caller's promise.
    unsafe { register_type(&String::from_utf8_lossy(name.get()), Some(id).filter(|&id| id != 0), delete) }
}

fn register_handler(a: &mut RegisterHandler) -> Result<()> {
    // SAFETY: by the contract it is null or a handler.
    unsafe {
        register(a.name, [None, None, None, std::mem::transmute::<*mut c_void, Option<Function>>(a.handler)])
    }
}

fn declare_type(a: &mut RegisterType) -> Result<()> {
    // SAFETY: the contract.
    a.id = unsafe { declare(a.name, a.id, a.functions.as_ref().and_then(|functions| functions.delete)) }?;
    Ok(())
}

pub fn extension(base: Extension) -> Ffi {
    let mut table = Ffi { base, register_type: None, add_user_data: None, register_handler: None };
    offer(&mut table.register_type, declare_type);
    offer(&mut table.register_handler, register_handler);
    methods!(table, |context: Context, a| {
        // SAFETY: the contract.
        add_user_data => unsafe { context.user_data().insert(a.type_id, a.data) }?,
    });
    table
}

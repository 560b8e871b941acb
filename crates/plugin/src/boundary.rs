//! What crosses the C boundary: calls, errors, handles and lent data.

use phlox_client::shape::{Error, ErrorKind, Result};
use phlox_pjrt_abi::pjrt::{self as abi, Api, Code, Fallback, Function, Growing, Lent, Owner, Span};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Data with raw pointers in it, which other threads only read or hand back to the caller.
pub struct Shared<T>(pub T);

// SAFETY: the API lets any thread use its pointers.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    /// The data. A closure that calls this captures the whole wrapper.
    pub fn get(&self) -> T {
        self.0
    }
}

/// What a pointer to the opaque type `Raw` points at.
pub trait Handle<Raw>: Sized {
    /// Hands this to the caller, who will destroy it.
    fn give(self) -> *mut Raw {
        Box::into_raw(Box::new(self)).cast()
    }

    /// A handle that the caller does not own.
    fn lend(&self) -> *mut Raw {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// # Safety
    /// `raw` is null, or a handle that stays alive for `'a`.
    unsafe fn get<'a>(raw: *mut Raw) -> Result<&'a Self> {
        // SAFETY: the caller's promise.
        unsafe { raw.cast::<Self>().as_ref() }.ok_or_else(|| Error::invalid("a handle is null"))
    }

    /// # Safety
    /// `raw` is null, or came from [`Handle::give`] and is not used again.
    unsafe fn destroy(raw: *mut Raw) {
        // After a fork, the locks that dropping would take may be held for ever.
        if !raw.is_null() && crate::fork::check().is_ok() {
            // SAFETY: the caller's promise.
            drop(unsafe { Box::from_raw(raw.cast::<Self>()) });
        }
    }
}

/// Runs `work`, and turns its error or its panic into the API's.
#[inline]
pub fn guarded(work: impl FnOnce() -> Result<()>) -> *mut abi::Error {
    catch_unwind(AssertUnwindSafe(|| outcome(work()))).unwrap_or_else(panicked)
}

#[cold]
fn panicked(panic: Box<dyn std::any::Any + Send>) -> *mut abi::Error {
    let message =
        panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    refusal(Error::internal(message.unwrap_or("a panic")))
}

/// Runs `work` for a caller that takes no errors.
pub fn succeeds(work: impl FnOnce() -> Result<()>) -> bool {
    matches!(catch_unwind(AssertUnwindSafe(work)), Ok(Ok(())))
}

/// Makes a closure that captures nothing a function of the API.
pub fn offer<A: Growing, F: Fn(&mut A) -> Result<()> + Copy>(slot: &mut Function<A>, _: F) {
    unsafe extern "C" fn call<A: Growing, F: Fn(&mut A) -> Result<()> + Copy>(
        arguments: *mut A,
    ) -> *mut abi::Error {
        const { assert!(size_of::<F>() == 0) };
        if arguments.is_null() {
            return outcome(Err(Error::invalid("the arguments are null")));
        }
        // SAFETY: `F` has no bytes and `offer` was given one. The struct is valid by the contract.
        guarded(|| unsafe { A::update(arguments, std::mem::zeroed::<F>()) })
    }
    *slot = Some(call::<A, F>);
}

/// Offers functions whose arguments `$a` hold a handle in the field `$this`. A body may use `?`.
macro_rules! methods {
    ($table:ident, |$this:ident: $type:ty, $a:ident| { $($slot:ident => $body:expr,)+ }) => {$(
        $crate::boundary::offer(&mut $table.$slot, |$a| {
            // SAFETY: the contract.
            let $this = unsafe { <$type as $crate::boundary::Handle<_>>::get($a.$this) }?;
            $body;
            Ok(())
        });
    )+};
}

/// Offers the function that destroys a kind of handle.
macro_rules! destructor {
    ($slot:expr, $type:ty, $field:ident) => {
        $crate::boundary::offer(&mut $slot, |a| {
            // SAFETY: the contract.
            unsafe { <$type>::destroy(a.$field) };
            Ok(())
        })
    };
}

/// Items that the caller will release.
pub fn lend<T>(items: Vec<T>) -> Lent<T> {
    unsafe extern "C" fn release<T>(owner: *mut Owner) {
        // SAFETY: it came from `lend`, and is released once by the contract.
        drop(unsafe { Box::from_raw(owner.cast::<Vec<T>>()) });
    }
    let span = Span::from(&items[..]);
    Lent { items: span, owner: Box::into_raw(Box::new(items)).cast(), release: Some(release::<T>) }
}

#[repr(C)]
struct Failure {
    /// Null, so that callers use the functions of the main table.
    functions: *const c_void,
    code: Code,
    message: String,
}

impl Handle<abi::Error> for Failure {}

/// An error for the caller to free.
#[cold]
pub fn failure(code: Code, message: String) -> *mut abi::Error {
    Failure { functions: std::ptr::null(), code, message }.give()
}

/// The same, or null.
#[inline]
pub fn outcome(result: Result<()>) -> *mut abi::Error {
    result.map_or_else(refusal, |()| std::ptr::null_mut())
}

#[cold]
fn refusal(error: Error) -> *mut abi::Error {
    failure(Code(error.kind().code()), error.to_string())
}

/// Frees an error that a function of the caller's has returned.
///
/// # Safety
/// `error` is null, or came from [`failure`] and is not used again.
pub unsafe fn take_failure(error: *mut abi::Error) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    let Failure { code, message, .. } = *unsafe { Box::from_raw(error.cast::<Failure>()) };
    Err(Error::new(ErrorKind::from_foreign_code(code.0), message))
}

impl Fallback for Failure {
    fn unimplemented(name: &'static str) -> *mut abi::Error {
        let feature = match name {
            _ if name == "compile" || name.contains("topology") => {
                ", so it cannot compile for a topology (`jax.experimental.topologies`). Compile for its devices, of \
                 which `jax_num_cpu_devices` gives any number, or use `jax.export`"
            }
            _ if name.contains("transfer_manager") || name.contains("async_host_to_device") => {
                ", so it cannot receive an array in parts (`jax.experimental.transfer`). Use `jax.device_put`"
            }
            _ => "",
        };
        outcome(Err(Error::unimplemented(format!(
            "Phlox does not offer the PJRT function `{name}`{feature}"
        ))))
    }
}

unsafe extern "C" fn destroy_error(arguments: *mut abi::OfError) {
    // SAFETY: the contract.
    unsafe { Failure::destroy(abi::OfError::read(arguments).error) }
}

unsafe extern "C" fn error_message(arguments: *mut abi::ErrorMessage) {
    // SAFETY: the contract.
    unsafe {
        Growing::update(arguments, |a| a.message = Failure::get(a.error).map_or("", |e| &e.message).into())
    }
}

/// A table with only the functions of errors.
pub fn table() -> Api {
    let mut api = Api::unimplemented::<Failure>();
    api.error_destroy = Some(destroy_error);
    api.error_message = Some(error_message);
    methods!(api, |error: Failure, a| { error_get_code => a.code = error.code, });
    offer(&mut api.error_for_each_payload, |_| Ok(()));
    api
}

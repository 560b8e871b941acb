//! Offers a plugin the key-value store through which its processes find each other.

use crate::{KeyValueStore, Node};
use phlox_pjrt_abi::pjrt::client::{Create, MakeError, StoreCallback, StoreGet, StorePut, StoreTryGet};
use phlox_pjrt_abi::pjrt::{self as abi, Bytes, Code, Growing, Span};
use phlox_shape::{Error, ErrorKind, Result};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// Fills in the callbacks. The node must then stay where it is for as long as the client lives.
pub(super) fn offer(node: &Node, create: &mut Create) {
    let pair = |function: *const ()| -> StoreCallback {
        [function.cast_mut().cast(), std::ptr::from_ref(node).cast_mut().cast()].map(MaybeUninit::new)
    };
    create.store_get = pair(get as *const ());
    create.store_put = pair(put as *const ());
    create.store_try_get = pair(try_get as *const ());
}

/// Uses the store, and turns its error or its panic into one of the plugin's own.
///
/// # Safety
/// `node` came from [`offer`], and `make` from the plugin.
unsafe fn answer(
    node: *mut c_void,
    make: *const MakeError,
    work: impl FnOnce(&dyn KeyValueStore) -> Result<()>,
) -> *mut abi::Error {
    // SAFETY: the caller's promise.
    let (store, make) = unsafe { ((*node.cast::<Node>()).store(), *make) };
    let outcome = catch_unwind(AssertUnwindSafe(|| work(store)));
    match outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unknown, "the key-value store panicked"))) {
        Ok(()) => std::ptr::null_mut(),
        // SAFETY: the plugin copies the message.
        Err(error) => unsafe {
            make(Code(error.kind().code()), error.message().as_ptr(), error.message().len())
        },
    }
}

/// A value in memory that [`free`] can free without being told its size.
fn lookup(store: &dyn KeyValueStore, key: &[u8], timeout: Duration, absent: ErrorKind) -> Result<Bytes> {
    let absent = || Error::new(absent, format!("the store has no key `{}`", key.escape_ascii()));
    let value = store.get(key, timeout)?.ok_or_else(absent)?;
    // SAFETY: any size may be asked for.
    let start = unsafe { libc::malloc(value.len().max(1)) }.cast::<u8>();
    if start.is_null() {
        return Err(Error::exhausted("out of memory for a value of the store"));
    }
    // SAFETY: the memory is new, and has this size.
    unsafe { start.copy_from_nonoverlapping(value.as_ptr(), value.len()) };
    Ok(Span { start, count: value.len() })
}

unsafe extern "C" fn free(value: *mut u8) {
    // SAFETY: the plugin passes back what `lookup` gave.
    unsafe { libc::free(value.cast()) }
}

unsafe extern "C" fn get(arguments: *mut StoreGet) -> *mut abi::Error {
    // SAFETY: the plugin's arguments are as the API describes them.
    unsafe {
        StoreGet::update(arguments, |a| {
            // An endless wait overflows the field.
            let timeout = Duration::from_millis(u64::try_from(a.timeout_ms).unwrap_or(u32::MAX.into()));
            answer(a.argument, a.make_error, |store| {
                a.value = lookup(store, a.key.get(), timeout, ErrorKind::DeadlineExceeded)?;
                a.free = Some(free);
                Ok(())
            })
        })
    }
}

unsafe extern "C" fn try_get(arguments: *mut StoreTryGet) -> *mut abi::Error {
    // SAFETY: the plugin's arguments are as the API describes them.
    unsafe {
        StoreTryGet::update(arguments, |a| {
            answer(a.argument, a.make_error, |store| {
                a.value = lookup(store, a.key.get(), Duration::ZERO, ErrorKind::NotFound)?;
                a.free = Some(free);
                Ok(())
            })
        })
    }
}

unsafe extern "C" fn put(arguments: *mut StorePut) -> *mut abi::Error {
    // SAFETY: the plugin's arguments are as the API describes them.
    unsafe {
        let a = StorePut::read(arguments);
        answer(a.argument, a.make_error, |store| store.put(a.key.get(), a.value.get()))
    }
}

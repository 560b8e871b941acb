//! The caller's key-value store, for as long as it is making a client.

use crate::boundary::{Shared, failure, take_failure};
use phlox_client::KeyValueStore;
use phlox_client::shape::{Error, ErrorKind, Result};
use phlox_pjrt_abi::pjrt::client::{Create, MakeError, StoreCallback, StoreGet, StorePut, StoreTryGet};
use phlox_pjrt_abi::pjrt::{self as abi, Bytes, Code, Growing, Span};
use std::ffi::c_void;
use std::time::Duration;

/// A function and its argument.
struct Callback<A>(unsafe extern "C" fn(*mut A) -> *mut abi::Error, Shared<*mut c_void>);

pub struct Store {
    get: Callback<StoreGet>,
    put: Callback<StorePut>,
    /// Early versions of the API lack it.
    try_get: Option<Callback<StoreTryGet>>,
}

static MAKE_ERROR: MakeError = make_error;

unsafe extern "C" fn make_error(code: Code, start: *const u8, count: usize) -> *mut abi::Error {
    // SAFETY: the contract.
    failure(code, String::from_utf8_lossy(unsafe { Span { start, count }.get() }).into())
}

impl<A> Callback<A> {
    /// # Safety
    /// The pair is initialised, and its function is null or takes an `A`.
    unsafe fn of([function, argument]: StoreCallback) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let function: Option<unsafe extern "C" fn(*mut A) -> *mut abi::Error> =
                std::mem::transmute(function);
            Some(Self(function?, Shared(argument.assume_init())))
        }
    }

    fn call(&self, arguments: &mut A) -> Result<()> {
        // SAFETY: by the contract, any error came from `make_error`.
        unsafe { take_failure(self.0(arguments)) }
    }
}

impl Store {
    /// # Safety
    /// The caller gave `num_nodes`, without which its callbacks may be uninitialised, and the store is dropped before
    /// its call returns.
    pub unsafe fn of(a: &Create) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (get, put, try_get) =
            unsafe { (Callback::of(a.store_get), Callback::of(a.store_put), Callback::of(a.store_try_get)) };
        let lacking = || Error::invalid("a client of several processes needs a key-value store");
        Ok(Self { get: get.ok_or_else(lacking)?, put: put.ok_or_else(lacking)?, try_get })
    }
}

/// Copies a value that the store has given, and gives it back.
fn take(value: Bytes, free: Option<unsafe extern "C" fn(*mut u8)>) -> Vec<u8> {
    // SAFETY: the contract.
    unsafe {
        let copy = value.get().to_vec();
        free.inspect(|free| free(value.start.cast_mut()));
        copy
    }
}

impl KeyValueStore for Store {
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let (key, value, argument) = (key.into(), value.into(), self.put.1.get());
        self.put.call(&mut StorePut { key, value, make_error: &MAKE_ERROR, argument, ..Growing::new() })
    }

    fn get(&self, key: &[u8], timeout: Duration) -> Result<Option<Vec<u8>>> {
        let (key, make_error) = (key.into(), &raw const MAKE_ERROR);
        let value = if let Some(try_get) = self.try_get.as_ref().filter(|_| timeout.is_zero()) {
            let mut a = StoreTryGet { key, make_error, argument: try_get.1.get(), ..Growing::new() };
            try_get.call(&mut a).map(|()| take(a.value, a.free))
        } else {
            let timeout_ms = timeout.as_millis().clamp(1, i32::MAX as u128) as i32;
            let mut a =
                StoreGet { key, timeout_ms, make_error, argument: self.get.1.get(), ..Growing::new() };
            self.get.call(&mut a).map(|()| take(a.value, a.free))
        };
        match value {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DeadlineExceeded) => {
                Ok(None)
            }
            value => value.map(Some),
        }
    }
}

/// Says that this process launches nothing more, so that the others do not wait for it in a collective. A host that
/// waits for the other processes on its way out calls this first.
#[unsafe(no_mangle)]
pub extern "C" fn phlox_leave() {
    phlox_distributed::leave();
}

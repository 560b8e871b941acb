//! Calls a plugin's functions, and turns its errors and events into ours.

use crate::worker::nested;
use crate::{Event, Promise};
use phlox_pjrt_abi::pjrt::{self as abi, Api, Bytes, Function, Growing, Lent};
use phlox_shape::{Error, ErrorKind, Result, ensure};
use std::ffi::c_void;
use std::marker::PhantomData;

/// Within a major version, the table and the structs only grow.
const MAJOR: i32 = 0;
const OLDEST_MINOR: i32 = 54;

/// Calls a function with these fields set and the rest zero, and gives the struct back. It is unsafe: the fields
/// must be as the API describes them.
macro_rules! call {
    ($table:expr, $slot:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        let function = $table.api.$slot;
        let arguments = &mut $crate::plugin::table::Roomy::of(function);
        $(arguments.fields().$field = $value;)*
        $table.invoke(stringify!($slot), function, arguments)
    }};
}

/// A struct with zeros after it, which its size includes. XLA's plugins refuse a struct that is shorter than their
/// own, and take zero as the default of each field that a later version adds.
pub struct Roomy<A>([usize; 64], PhantomData<A>);

impl<A: Growing> Roomy<A> {
    pub fn new() -> Self {
        const { assert!(2 * size_of::<A>() <= size_of::<Self>() && align_of::<A>() <= align_of::<Self>()) };
        let mut words = [0; _];
        words[0] = size_of::<Self>();
        Self(words, PhantomData)
    }

    /// The struct that `function` takes.
    pub fn of(_function: Function<A>) -> Self {
        Self::new()
    }

    pub fn as_ptr(&mut self) -> *mut A {
        self.0.as_mut_ptr().cast()
    }

    pub fn fields(&mut self) -> &mut A {
        // SAFETY: the struct fits, and is valid when zero.
        unsafe { &mut *self.as_ptr() }
    }
}

/// A plugin's functions, with none in the slots that its own table is too short to have.
pub struct Table {
    pub api: Api,
}

// SAFETY: the API lets any thread call its functions.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

fn missing(name: &str) -> Error {
    Error::unimplemented(format!("the plugin has no function `{name}`"))
}

/// # Safety
/// The bytes are valid.
pub unsafe fn text(bytes: Bytes) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { bytes.get() }).into_owned()
}

/// Copies lent data, and gives it back.
///
/// # Safety
/// It is as a plugin has just returned it.
pub unsafe fn take(lent: Lent<u8>) -> Vec<u8> {
    // SAFETY: the caller's promise, and nothing is read after the release.
    unsafe {
        let bytes = lent.items.get().to_vec();
        lent.release.into_iter().for_each(|release| release(lent.owner));
        bytes
    }
}

impl Table {
    /// # Safety
    /// `theirs` is valid for the size that it states.
    pub unsafe fn negotiate(theirs: *const Api) -> Result<Self> {
        // SAFETY: the caller's promise.
        let api = unsafe { Api::read(theirs) };
        let (size, abi::Version { major, minor, .. }) = (api.struct_size, api.version);
        ensure!(size >= std::mem::offset_of!(Api, error_destroy), "its table of {size} bytes has no version");
        if major != MAJOR || minor < OLDEST_MINOR {
            let needed = format!("{MAJOR}.{OLDEST_MINOR} or a later {MAJOR}.x");
            let message =
                format!("it speaks version {major}.{minor} of the PJRT API, and Phlox needs {needed}");
            return Err(Error::new(ErrorKind::FailedPrecondition, message));
        }
        // Without these, nobody could tell why a call failed, or when the plugin has finished with our memory.
        let essentials = [
            ("error_destroy", api.error_destroy.is_some()),
            ("error_message", api.error_message.is_some()),
            ("error_get_code", api.error_get_code.is_some()),
            ("event_await", api.event_await.is_some()),
        ];
        essentials.iter().find(|slot| !slot.1).map_or(Ok(Self { api }), |slot| Err(missing(slot.0)))
    }

    /// # Safety
    /// The function is this table's, and the arguments are as the API describes them.
    pub unsafe fn invoke<A: Growing>(
        &self,
        name: &str,
        function: Function<A>,
        arguments: &mut Roomy<A>,
    ) -> Result<A> {
        let function = function.ok_or_else(|| missing(name))?;
        // SAFETY: the caller's promise.
        unsafe { self.outcome(function(arguments.as_ptr())) }.map(|()| *arguments.fields())
    }

    /// # Safety
    /// `error` is null, or one of this plugin's that the caller owns.
    unsafe fn outcome(&self, error: *mut abi::Error) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        let mut code = Roomy::<abi::ErrorCode>::new();
        let (mut message, mut end) = (Roomy::<abi::ErrorMessage>::new(), Roomy::<abi::OfError>::new());
        (code.fields().error, message.fields().error, end.fields().error) = (error, error, error);
        // SAFETY: the error is live until the last of these calls. If it has no code, that stays 0.
        let message = unsafe {
            self.api.error_get_code.into_iter().for_each(|get| _ = get(code.as_ptr()));
            self.api.error_message.into_iter().for_each(|get| get(message.as_ptr()));
            let message = text(message.fields().message);
            self.api.error_destroy.into_iter().for_each(|destroy| destroy(end.as_ptr()));
            message
        };
        Err(Error::new(ErrorKind::from_foreign_code(code.fields().code.0), message))
    }

    /// An event that ends as the plugin's does.
    ///
    /// # Safety
    /// `event` is null, or one of this plugin's that the caller owns.
    pub unsafe fn event(&'static self, event: *mut abi::Event) -> Event {
        struct Waiter(&'static Table, *mut abi::Event, Promise);
        unsafe extern "C" fn ended(error: *mut abi::Error, waiter: *mut c_void) {
            // SAFETY: the plugin calls this once, with the box below and an error for us to own.
            unsafe {
                let Waiter(table, event, promise) = *Box::from_raw(waiter.cast());
                let outcome = table.outcome(error);
                call!(table, event_destroy { event: event }).ok();
                nested(|| promise.set(outcome));
            }
        }
        if event.is_null() {
            return Event::ready();
        }
        // SAFETY: the event is live until it is destroyed here or by the callback, which alone frees the box
        // once it has been accepted.
        unsafe {
            if !call!(self, event_is_ready { event: event }).is_ok_and(|answer| answer.ready) {
                let (ours, promise) = Event::pending();
                let waiter = Box::into_raw(Box::new(Waiter(self, event, promise)));
                match call!(
                    self,
                    event_on_ready { event: event, callback: Some(ended), argument: waiter.cast() }
                ) {
                    Ok(_) => return ours,
                    Err(_) => drop(Box::from_raw(waiter)),
                }
            }
            let outcome = call!(self, event_await { event: event });
            call!(self, event_destroy { event: event }).ok();
            outcome.map_or_else(Event::failed, |_| Event::ready())
        }
    }
}

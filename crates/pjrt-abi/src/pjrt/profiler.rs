//! The extension for profilers. Callers leave the sizes of its structs unset.

use super::{Bytes, Owner};
use super::{Error, ErrorCode, ErrorMessage, Extension, Function, OfError};
use std::ffi::c_void;

/// Makes a profiler.
#[repr(C)]
pub struct Create {
    /// Unset.
    pub struct_size: usize,
    /// A `ProfileOptions` message.
    pub options: Bytes,
    /// Set by the call.
    pub profiler: *mut Owner,
}

/// Starts, stops or frees one.
#[repr(C)]
pub struct Of {
    /// Unset.
    pub struct_size: usize,
    /// Given.
    pub profiler: *mut Owner,
}

/// Gives what one has recorded.
#[repr(C)]
pub struct Collect {
    /// Unset.
    pub struct_size: usize,
    /// Given.
    pub profiler: *mut Owner,
    /// An `XSpace` message. If it has no address, the call gives one that lives as long as the profiler.
    pub data: Bytes,
}

/// The functions. Those of errors take the same structs as the main table's.
///
/// Later versions add more, but jaxlib 0.10 crashes on a table of any other size, and the later ones accept this.
#[repr(C)]
pub struct Functions {
    /// The size of this table.
    pub struct_size: usize,
    /// Null.
    pub private: *const c_void,
    /// Frees an error.
    pub error_destroy: Option<unsafe extern "C" fn(*mut OfError)>,
    /// Gives its text.
    pub error_message: Option<unsafe extern "C" fn(*mut ErrorMessage)>,
    /// Gives its class.
    pub error_get_code: Function<ErrorCode>,
    /// Makes a profiler.
    pub create: unsafe extern "C" fn(*mut Create) -> *mut Error,
    /// Frees it.
    pub destroy: unsafe extern "C" fn(*mut Of) -> *mut Error,
    /// Starts recording.
    pub start: unsafe extern "C" fn(*mut Of) -> *mut Error,
    /// Stops recording.
    pub stop: unsafe extern "C" fn(*mut Of) -> *mut Error,
    /// Gives the record.
    pub collect: unsafe extern "C" fn(*mut Collect) -> *mut Error,
}

/// The extension.
#[repr(C)]
pub struct Profiler {
    /// The entry's start.
    pub base: Extension,
    /// Its functions.
    pub functions: *const Functions,
    /// Used only where a caller attaches this struct to a call.
    pub context_id: i64,
}

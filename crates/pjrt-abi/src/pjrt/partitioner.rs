//! The extension through which JAX partitions its own custom calls. Shapes and shardings are protobuf messages.

use super::{Bytes, Code, Error, Extension};
use std::ffi::{c_char, c_void};

/// How each request starts. The callee sets all but the version, which is 0.
#[repr(C)]
pub struct Reply {
    /// The version.
    pub version: i64,
    /// What holds the answer.
    pub owner: *mut c_void,
    /// Frees it.
    pub release: Option<unsafe extern "C" fn(*mut c_void)>,
    /// Whether there is an error in place of an answer.
    pub failed: bool,
    /// The error's class.
    pub code: Code,
    /// Its text.
    pub message: Bytes,
}

/// An operand or a result.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Value {
    /// Its shape.
    pub shape: Bytes,
    /// Whether the next field is set.
    pub has_sharding: bool,
    /// Its sharding.
    pub sharding: Bytes,
}

/// Asks for one device's share of a call.
#[repr(C)]
pub struct Partition {
    /// The start.
    pub reply: Reply,
    /// The number of operands.
    pub count: usize,
    /// Given.
    pub operands: *const Value,
    /// Given.
    pub result: Value,
    /// The call's `backend_config`.
    pub config: Bytes,
    /// The answer, in MLIR.
    pub body: Bytes,
    /// The sharding that it needs of each operand.
    pub operand_shardings: *const Bytes,
    /// That of its result.
    pub result_sharding: Bytes,
}

/// Asks what the operands' shardings suggest for the result.
#[repr(C)]
pub struct Infer {
    /// The start.
    pub reply: Reply,
    /// The number of operands.
    pub count: usize,
    /// Given.
    pub operands: *const Value,
    /// The result's shape.
    pub shape: Bytes,
    /// The call's `backend_config`.
    pub config: Bytes,
    /// Whether there is an answer.
    pub has_sharding: bool,
    /// The answer.
    pub sharding: Bytes,
}

/// A framework's functions for one target. Each takes this table first.
#[repr(C)]
pub struct Callbacks {
    /// 0.
    pub version: i64,
    /// The framework's own.
    pub private: *mut c_void,
    /// Frees the table.
    pub destroy: unsafe extern "C" fn(*mut Callbacks),
    /// Answers a [`Partition`].
    pub partition: unsafe extern "C" fn(*mut Callbacks, *mut Partition),
    /// Answers an [`Infer`].
    pub infer: unsafe extern "C" fn(*mut Callbacks, *mut Infer),
}

/// Binds a target to its callbacks.
#[repr(C)]
pub struct Register {
    /// The size of this struct.
    pub struct_size: usize,
    /// The target.
    pub name: Bytes,
    /// The callbacks, which the plugin keeps.
    pub callbacks: *mut Callbacks,
}

/// The extension.
#[repr(C)]
pub struct Partitioner {
    /// The entry's start.
    pub base: Extension,
    /// Binds a target.
    pub register: unsafe extern "C" fn(*mut Register) -> *mut Error,
    /// Says that a target may be split along its batch.
    pub register_batched: extern "C" fn(*mut c_void) -> *mut Error,
}

/// The `backend_config` of an `InspectSharding` call: a function of the process that made it, and its first argument.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Inspector {
    /// Is told the sharding.
    pub call: Option<unsafe extern "C" fn(*mut c_void, *mut Inspection)>,
    /// Its argument.
    pub data: *mut c_void,
}

/// What an [`Inspector`] is told.
#[repr(C)]
pub struct Inspection {
    /// Given.
    pub sharding: Bytes,
    /// Null, or the text of the callee's error.
    pub error: *const c_char,
    /// What holds that.
    pub owner: *mut c_void,
    /// Frees it.
    pub release: Option<unsafe extern "C" fn(*mut Inspection)>,
}

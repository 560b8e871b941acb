//! What a handler can ask of its host.

use super::{Attributes, Bytes, Error, Header, Version};
use std::ffi::{c_char, c_int, c_void};

/// A service that can fail.
pub type Service<Args> = unsafe extern "C" fn(args: *mut Args) -> *mut Error;

/// Frees an object of a registered type.
pub type Deleter = unsafe extern "C" fn(object: *mut c_void);

/// The table of services.
#[repr(C)]
#[derive(Debug)]
pub struct Api {
    /// The header.
    pub header: Header,
    /// The host's version.
    pub version: Version,
    /// For handlers that are compiled into XLA itself.
    pub internal: *const c_void,
    /// Gives a new error.
    pub create_error: Service<CreateErrorArgs>,
    /// Reads an error.
    pub read_error: unsafe extern "C" fn(args: *mut ReadErrorArgs),
    /// Frees an error.
    pub destroy_error: unsafe extern "C" fn(args: *mut DestroyErrorArgs),
    /// Binds a name, for a library that links to its host.
    pub register_handler: Service<Header>,
    /// The GPU stream.
    pub stream: Service<Header>,
    /// Numbers a type of state or user data.
    pub register_type: Service<RegisterTypeArgs>,
    /// The execution's user data of one type.
    pub user_data: Service<UserDataArgs>,
    /// Hands a stage's state to the host.
    pub set_state: Service<StateArgs>,
    /// Reads a stage's state.
    pub state: Service<StateArgs>,
    /// Allocates memory.
    pub allocate: Service<AllocateArgs>,
    /// Frees that memory.
    pub free: Service<FreeArgs>,
    /// Runs a task, perhaps on another thread.
    pub schedule: Service<ScheduleArgs>,
    /// Writes how many tasks can run at once through the pointer.
    pub threads: Service<Query<*mut i64>>,
    /// Makes a future.
    pub create_future: Service<FutureArgs>,
    /// Completes a future.
    pub complete_future: Service<FutureArgs>,
    /// Fails a future.
    pub fail_future: Service<FailFutureArgs>,
    /// The number of the run.
    pub run_id: Service<Query<i64>>,
    /// The number of the device.
    pub device: Service<Query<i32>>,
    /// Looks for a back end's extension.
    pub find_extension: Service<FindExtensionArgs>,
    /// The settings of the execution, as against those of the call.
    pub options: Service<Query<*const Attributes>>,
    /// The device's replica and partition, and then the number of each.
    pub place: Service<Query<[i32; 4]>>,
}

// SAFETY: a table is never written, and its services can be called from any thread.
unsafe impl Sync for Api {}

/// Declares argument structs, each of which begins with a header.
macro_rules! arguments {
    ($($(#[$doc:meta])* $name:ident $(<$generic:ident>)? { $($(#[$about:meta])* $field:ident: $ty:ty,)+ })+) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Debug)]
        pub struct $name $(<$generic>)? {
            /// The header.
            pub header: Header,
            $($(#[$about])* pub $field: $ty,)+
        }
    )+};
}

arguments! {
    /// For the services that answer one question about a call.
    Query<T> {
        /// The frame's context.
        context: *const c_void,
        /// The answer.
        answer: T,
    }
    /// For [`Api::create_error`].
    CreateErrorArgs {
        /// A C string, which the host copies.
        message: *const c_char,
        /// A status code, numbered as in PJRT.
        code: c_int,
    }
    /// For [`Api::read_error`].
    ReadErrorArgs {
        /// The error.
        error: *mut Error,
        /// The answer, which lives as long as the error.
        message: *const c_char,
        /// The answer. Older callers lack this field.
        code: c_int,
    }
    /// For [`Api::destroy_error`].
    DestroyErrorArgs {
        /// The error.
        error: *mut Error,
    }
    /// What a host must know of a type.
    TypeInfo {
        /// Frees an object.
        deleter: Option<Deleter>,
    }
    /// For [`Api::register_type`].
    RegisterTypeArgs {
        /// The type's name.
        name: Bytes,
        /// Its number. The host replaces 0 with one of its own.
        id: *mut i64,
        /// The rest.
        info: *const TypeInfo,
    }
    /// For [`Api::user_data`].
    UserDataArgs {
        /// The frame's context.
        context: *const c_void,
        /// The type's number.
        id: *const i64,
        /// The answer.
        data: *mut c_void,
    }
    /// For [`Api::set_state`] and [`Api::state`].
    StateArgs {
        /// The frame's context.
        context: *const c_void,
        /// The stage that makes the state.
        stage: c_int,
        /// The type's number.
        id: *const i64,
        /// The state.
        state: *mut c_void,
    }
    /// For [`Api::allocate`].
    AllocateArgs {
        /// The frame's context.
        context: *const c_void,
        /// The size.
        bytes: usize,
        /// A power of two.
        alignment: usize,
        /// The answer.
        data: *mut c_void,
    }
    /// For [`Api::free`].
    FreeArgs {
        /// The frame's context.
        context: *const c_void,
        /// The size that was asked for.
        bytes: usize,
        /// The memory.
        data: *mut c_void,
    }
    /// For [`Api::schedule`].
    ScheduleArgs {
        /// The frame's context.
        context: *const c_void,
        /// Is called once.
        task: unsafe extern "C" fn(data: *mut c_void),
        /// Its argument.
        data: *mut c_void,
    }
    /// For [`Api::create_future`] and [`Api::complete_future`].
    FutureArgs {
        /// The future.
        future: *const c_void,
    }
    /// For [`Api::fail_future`].
    FailFutureArgs {
        /// The future.
        future: *const c_void,
        /// The error, which the host takes.
        error: *mut Error,
    }
    /// For [`Api::find_extension`].
    FindExtensionArgs {
        /// The frame's context.
        context: *const c_void,
        /// The extension's number.
        kind: i64,
        /// The answer, or null.
        extension: *const c_void,
    }
}

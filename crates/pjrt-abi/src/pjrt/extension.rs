//! The extensions for layouts, shardings and the FFI.

use super::buffer::ElementType;
use super::{Buffer, Bytes, Client, Context, Executable, Extension, Function, Growing, Layout, Lent, Span};
use super::{Header, executable};
use std::ffi::c_void;

cases! {
    /// What an entry in a list of extensions is.
    Kind { PROFILER = 1, PARTITIONER = 2, LAYOUTS = 4, FFI = 5, SHARDINGS = 19 }
}

structs! {
    /// Frees a layout.
    DestroyLayout { layout: *mut Layout }
    /// Gives a layout as HLO text.
    SerializeLayout { layout: *mut Layout => text: Lent<u8> }
    /// Gives a new handle on the layout that an array gets by default.
    DefaultLayout { client: *mut Client, ty: ElementType, dims: Span<i64> => layout: *mut Layout }
    /// Gives a new handle on a buffer's layout.
    BufferLayout { buffer: *mut Buffer => layout: *mut Layout }
    /// Gives the layout of each result or parameter. The executable owns them.
    ExecutableLayouts { executable: *mut Executable => count: usize, layouts: *const *mut Layout }
    /// Registers a type of user data. An `id` of 0 is replaced by a new one.
    RegisterType { name: Bytes, id: i64, functions: *const TypeFunctions }
    /// Attaches user data to a context. The caller keeps it alive until the execution has ended.
    AddUserData { context: *mut Context, type_id: i64, data: *mut c_void }
}

/// What can be done with a type of user data.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TypeFunctions {
    /// Frees a value.
    pub delete: Option<unsafe extern "C" fn(*mut c_void)>,
    /// Places for functions that serialise and deserialise one.
    pub reserved: [*const c_void; 2],
}

/// Binds a name to an FFI handler. Unlike the other structs, it has no list of extensions.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RegisterHandler {
    /// The number of bytes that the writer knew of.
    pub struct_size: usize,
    /// The name that custom calls use.
    pub name: Bytes,
    /// The function that executes them.
    pub handler: *mut c_void,
    /// The platform that it is for.
    pub platform: Bytes,
    /// What it promises, as bits.
    pub traits: u32,
}

// SAFETY: the fields are numbers and pointers.
unsafe impl Growing for RegisterHandler {
    const SIZE: usize = end_of!(Self, traits: u32,);
}

/// The extension for layouts.
#[repr(C)]
pub struct Layouts {
    /// The entry's start.
    pub base: Extension,
    /// Frees one.
    pub destroy: Function<DestroyLayout>,
    /// Prints one.
    pub serialize: Function<SerializeLayout>,
    /// A client's default.
    pub client_default: Function<DefaultLayout>,
    /// A buffer's.
    pub of_buffer: Function<BufferLayout>,
    /// A topology's default.
    pub topology_default: Function<Header>,
    /// An executable's results'.
    pub of_outputs: Function<ExecutableLayouts>,
    /// An executable's parameters'.
    pub of_parameters: Function<ExecutableLayouts>,
}

/// The extension for an executable's shardings. A null list means that it has none.
#[repr(C)]
pub struct Shardings {
    /// The entry's start.
    pub base: Extension,
    /// The parameters'.
    pub of_parameters: Function<executable::Strings>,
    /// The results'.
    pub of_outputs: Function<executable::Strings>,
}

/// The extension for the FFI.
#[repr(C)]
pub struct Ffi {
    /// The entry's start.
    pub base: Extension,
    /// Registers a type.
    pub register_type: Function<RegisterType>,
    /// Attaches user data.
    pub add_user_data: Function<AddUserData>,
    /// Registers a handler.
    pub register_handler: Function<RegisterHandler>,
}

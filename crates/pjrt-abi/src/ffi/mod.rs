//! XLA's foreign function interface, version 0.6: how a host calls a custom call's handler, and the services
//! that the handler can ask of the host.

mod frame;
mod services;

pub use frame::*;
pub use services::*;

use std::ffi::c_int;

/// How most structs begin.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// The bytes of the struct that its writer knew of.
    pub size: usize,
    /// A chain of further structs, or null.
    pub extension: *mut Extension,
}

impl Header {
    /// The header of a whole `T`, with no extension.
    pub const fn of<T>() -> Self {
        Self { size: size_of::<T>(), extension: std::ptr::null_mut() }
    }
}

/// How each struct in a chain of extensions begins.
#[repr(C)]
#[derive(Debug)]
pub struct Extension {
    /// The bytes of the whole struct.
    pub size: usize,
    /// Which struct this is.
    pub kind: c_int,
    /// The next one, or null.
    pub next: *mut Extension,
}

/// A version of this interface.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Version {
    /// The header.
    pub header: Header,
    /// Changes when old handlers stop working.
    pub major: c_int,
    /// Changes with each addition.
    pub minor: c_int,
}

impl Version {
    /// The version that these declarations follow.
    pub const CURRENT: Self = Self { header: Header::of::<Self>(), major: 0, minor: 6 };
}

/// A handler's description of itself.
#[repr(C)]
#[derive(Debug)]
pub struct Metadata {
    /// The bytes of this struct.
    pub size: usize,
    /// The version that the handler was compiled with.
    pub version: Version,
    /// Flags that matter only on a GPU.
    pub traits: u32,
    /// The type of the state that it makes, or 0.
    pub state_type: i64,
}

/// Asks a handler for its [`Metadata`], in place of running it.
#[repr(C)]
#[derive(Debug)]
pub struct MetadataRequest {
    /// Of the kind [`MetadataRequest::KIND`].
    pub base: Extension,
    /// Where to write the answer.
    pub metadata: *mut Metadata,
}

impl MetadataRequest {
    /// This extension's number.
    pub const KIND: c_int = 1;
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use super::*;
    use std::mem::offset_of;

    #[test]
    fn the_structs_have_the_layouts_of_the_c_ones() {
        assert_eq!(
            [offset_of!(Frame, stage), offset_of!(Frame, attributes), offset_of!(Frame, future)],
            [32, 120, 168]
        );
        assert_eq!(
            [offset_of!(Api, create_error), offset_of!(Api, create_future), size_of::<Api>()],
            [48, 152, 216]
        );
        assert_eq!(
            [size_of::<Buffer>(), offset_of!(Metadata, state_type), offset_of!(StateArgs, state)],
            [48, 40, 40]
        );
    }
}

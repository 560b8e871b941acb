//! The PJRT C API.
//!
//! Each function takes one struct that holds its inputs and its outputs, and returns an error or null.
//! A pointer and the count after it are declared as one [`Span`].

#[macro_use]
mod sized;

pub mod buffer;
pub mod client;
pub mod device;
pub mod event;
pub mod executable;
pub mod extension;
pub mod partitioner;
pub mod profiler;
mod table;

pub use sized::Growing;
pub use table::{Api, Fallback, Function, Version};

opaque! {
    /// An array on a device.
    Buffer,
    /// A connection to a platform.
    Client,
    /// What a caller attaches to one execution.
    Context,
    /// What is known of a device without using it.
    Description,
    /// A device.
    Device,
    /// A failure. It starts with a pointer to a table of functions, which may be null.
    Error,
    /// The end of some work.
    Event,
    /// A compiled program.
    Executable,
    /// A layout, as the extension for layouts hands it out.
    Layout,
    /// A compiled program on its devices.
    Loaded,
    /// One kind of a device's memory. It starts as [`Error`] does.
    Memory,
    /// Whatever keeps some returned data alive.
    Owner,
}

/// A pointer and a number of items.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Span<T> {
    /// The first item. It may be null if there are none.
    pub start: *const T,
    /// The number of items.
    pub count: usize,
}

/// Bytes or UTF-8, without a terminator.
pub type Bytes = Span<u8>;

impl<T> Span<T> {
    /// The items.
    ///
    /// # Safety
    /// They stay valid and unchanged for `'a`.
    pub unsafe fn get<'a>(self) -> &'a [T] {
        if self.start.is_null() {
            return &[];
        }
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.start, self.count) }
    }
}

impl<T> From<&[T]> for Span<T> {
    fn from(items: &[T]) -> Self {
        Self { start: items.as_ptr(), count: items.len() }
    }
}

impl From<&str> for Bytes {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

/// Data that stays valid until the caller passes `owner` to `release`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Lent<T> {
    /// The data.
    pub items: Span<T>,
    /// What holds it.
    pub owner: *mut Owner,
    /// Frees it.
    pub release: Option<unsafe extern "C" fn(*mut Owner)>,
}

/// The start of each entry in a list of extensions.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Extension {
    /// The size of the whole entry.
    pub struct_size: usize,
    /// What the entry is.
    pub kind: extension::Kind,
    /// The next entry, or null.
    pub next: *const Extension,
}

cases! {
    /// The class of an error.
    Code {
        OK = 0, CANCELLED = 1, UNKNOWN = 2, INVALID_ARGUMENT = 3, DEADLINE_EXCEEDED = 4, NOT_FOUND = 5,
        RESOURCE_EXHAUSTED = 8, FAILED_PRECONDITION = 9, UNIMPLEMENTED = 12, INTERNAL = 13,
    }
}

cases! {
    /// Which field of a [`Value`] is in use.
    ValueKind { TEXT = 0, INTEGER = 1, INTEGERS = 2, FLOAT = 3, BOOLEAN = 4 }
}

/// The contents of a [`NamedValue`].
#[repr(C)]
#[derive(Clone, Copy)]
pub union Value {
    /// The first byte of some text.
    pub text: *const u8,
    /// An integer.
    pub integer: i64,
    /// The first of some integers.
    pub integers: *const i64,
    /// A number.
    pub float: f32,
    /// 0 or 1.
    pub boolean: u8,
}

structs! {
    /// The start of any function's struct, and all of some.
    Header {}
    /// An option or an attribute. `count` is the length of text or a list, and otherwise 1.
    NamedValue { name: Bytes, kind: ValueKind, value: Value, count: usize }
    /// Lists the plugin's attributes, which live as long as the process.
    PluginAttributes { => attributes: Span<NamedValue> }
    /// Frees an error, or visits its payloads with the fields that follow.
    OfError { error: *mut Error }
    /// Gives an error's text, which lives as long as the error.
    ErrorMessage { error: *mut Error => message: Bytes }
    /// Gives an error's class.
    ErrorCode { error: *mut Error => code: Code }
}

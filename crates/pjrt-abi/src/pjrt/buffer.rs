//! The functions of buffers, and the types of their elements and layouts.

use super::{Buffer, Device, Event, Memory, Span};
use std::ffi::c_void;

/// The type of a buffer's elements: a place in [`ElementType::NAMES`].
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElementType(pub i32);

impl ElementType {
    /// Each type's name in HLO text.
    pub const NAMES: [&str; 35] = [
        "invalid",
        "pred",
        "s8",
        "s16",
        "s32",
        "s64",
        "u8",
        "u16",
        "u32",
        "u64",
        "f16",
        "f32",
        "f64",
        "bf16",
        "c64",
        "c128",
        "f8e5m2",
        "f8e4m3fn",
        "f8e4m3b11fnuz",
        "f8e5m2fnuz",
        "f8e4m3fnuz",
        "s4",
        "u4",
        "token",
        "s2",
        "u2",
        "f8e4m3",
        "f8e3m4",
        "f8e8m0fnu",
        "f4e2m1fn",
        "s1",
        "u1",
        "f6e2m3fn",
        "f6e3m2fn",
        "f8e5m3fnu",
    ];

    /// The name in HLO text.
    pub fn name(self) -> &'static str {
        Self::NAMES.get(self.0 as usize).unwrap_or(&Self::NAMES[0])
    }

    /// The type of this name, or the invalid one.
    pub fn named(name: &str) -> Self {
        Self(Self::NAMES.iter().position(|&other| other == name).unwrap_or(0) as i32)
    }
}

cases! {
    /// How a [`MemoryLayout`] is described.
    LayoutKind { TILED = 0, STRIDES = 1 }
}

structs! {
    /// An order of dimensions with tiles, or only a stride in bytes for each dimension. The two forms share
    /// their first field. `tile_dims` holds every tile in turn, and `tile_ranks` their lengths.
    LayoutDetail { order_or_strides: Span<i64>, tile_dims: *const i64, tile_ranks: Span<usize> }
    /// How an array lies in memory.
    MemoryLayout { detail: LayoutDetail, kind: LayoutKind }
    /// Frees or deletes a buffer, or adds or removes an external reference.
    Of { buffer: *mut Buffer }
    /// Gives the type of its elements.
    Type { buffer: *mut Buffer => ty: ElementType }
    /// Gives its dimensions: their bounds, or their true sizes.
    Dims { buffer: *mut Buffer => dims: Span<i64> }
    /// Lists its dynamic dimensions.
    DynamicDims { buffer: *mut Buffer => dims: Span<usize> }
    /// Gives its layout.
    GetLayout { buffer: *mut Buffer => layout: MemoryLayout }
    /// Gives its size on the device.
    Size { buffer: *mut Buffer => bytes: usize }
    /// Gives its device.
    GetDevice { buffer: *mut Buffer => device: *mut Device }
    /// Gives its memory.
    GetMemory { buffer: *mut Buffer => memory: *mut Memory }
    /// Asks whether it is deleted, or whether it is in the host's memory.
    Question { buffer: *mut Buffer => answer: bool }
    /// Gives an event that ends when its value is there.
    Ready { buffer: *mut Buffer => event: *mut Event }
    /// Gives its address.
    Address { buffer: *mut Buffer => address: *mut c_void }
    /// Copies it to a device.
    CopyToDevice { buffer: *mut Buffer, device: *mut Device => copy: *mut Buffer }
    /// Copies it to a memory.
    CopyToMemory { buffer: *mut Buffer, memory: *mut Memory => copy: *mut Buffer }
    /// Copies it to the host. If `to` is null, it only sets `capacity` to what is needed.
    ToHost { buffer: *mut Buffer, layout: *const MemoryLayout, to: *mut c_void, capacity: usize => event: *mut Event }
    /// Copies some of its bytes to the host.
    RawToHost { buffer: *mut Buffer, to: *mut c_void, offset: i64, count: i64 => event: *mut Event }
}

//! A site in the form that foreign code reads.

use super::services::API;
use crate::{Attribute, Attributes, Call, Site};
use phlox_pjrt_abi::ffi::{self as abi, Buffer, Buffers, Frame, Header, attribute, stage};
use phlox_proto::PrimitiveType;
use phlox_shape::{Array, Result, Shape};
use std::any::Any;
use std::ffi::{c_int, c_void};
use std::ptr;

/// Keeps lists at fixed addresses.
#[derive(Default)]
struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    fn list<T: 'static>(&mut self, items: Vec<T>) -> *const T {
        let first = items.as_ptr();
        self.0.push(Box::new(items));
        first
    }

    fn one<T: 'static>(&mut self, item: T) -> *const T {
        self.list(vec![item])
    }

    fn bytes(&mut self, bytes: &[u8]) -> *const abi::Bytes {
        let data = self.list(bytes.to_vec());
        self.one(abi::Bytes { data, len: bytes.len() })
    }

    fn elements(&mut self, array: &Array) -> (c_int, *const c_void) {
        (
            PrimitiveType::from(array.shape().ty()).into(),
            self.list(crate::call::aligned(array.bytes())).cast(),
        )
    }

    fn attribute(&mut self, value: &Attribute) -> (c_int, *const c_void) {
        match value {
            Attribute::Scalar(scalar) => {
                let (ty, value) = self.elements(scalar);
                (attribute::SCALAR, self.one(abi::Scalar { ty, value }).cast())
            }
            Attribute::Array(array) => {
                let (ty, data) = self.elements(array);
                (attribute::ARRAY, self.one(abi::Array { ty, len: array.shape().elements(), data }).cast())
            }
            Attribute::String(bytes) => (attribute::STRING, self.bytes(bytes).cast()),
            Attribute::Dictionary(entries) => {
                let entries = self.attributes(entries);
                (attribute::DICTIONARY, self.one(entries).cast())
            }
        }
    }

    fn attributes(&mut self, all: &Attributes) -> abi::Attributes {
        let names = all.keys().map(|name| self.bytes(name.as_bytes())).collect();
        let (kinds, values) = all.values().map(|value| self.attribute(value)).unzip();
        let (kinds, names, values) = (self.list(kinds), self.list(names), self.list(values));
        abi::Attributes {
            header: Header::of::<abi::Attributes>(),
            count: all.len() as i64,
            kinds,
            names,
            values,
        }
    }
}

/// Settings in the form that foreign code reads.
pub(super) struct Dictionary {
    pub raw: abi::Attributes,
    _arena: Arena,
}

// SAFETY: the arena holds only numbers and pointers into itself, and nothing writes it after it is made.
unsafe impl Send for Dictionary {}
// SAFETY: as above.
unsafe impl Sync for Dictionary {}

impl Dictionary {
    pub fn new(all: &Attributes) -> Self {
        let mut arena = Arena::default();
        Self { raw: arena.attributes(all), _arena: arena }
    }
}

/// The parts of a frame that are the same in each call.
pub(super) struct Prepared {
    /// The type and dimensions of each leaf of the operands, and then of the result. Tokens count.
    leaves: Vec<(c_int, Vec<i64>)>,
    operands: usize,
    kinds: Vec<c_int>,
    attributes: Dictionary,
}

impl Prepared {
    pub fn new(site: &Site) -> Result<Self> {
        let describe = |leaf: &Shape| match leaf {
            Shape::Array(x) => {
                (PrimitiveType::from(x.ty()).into(), x.dims().iter().map(|&size| size as i64).collect())
            }
            _ => (Buffer::TOKEN, Vec::new()),
        };
        let shapes = site.operand_shapes().iter().chain([site.result_shape()]);
        let leaves: Vec<_> = shapes.flat_map(Shape::leaves).map(describe).collect();
        Ok(Self {
            operands: leaves.len() - site.result_shape().leaf_count(),
            kinds: vec![Buffer::KIND; leaves.len()],
            attributes: Dictionary::new(&site.attributes()?),
            leaves,
        })
    }

    /// Lends a frame without a context. Without a call, its buffers have shapes but no memory.
    pub fn with_frame<T>(&self, call: Option<&Call>, work: impl FnOnce(Frame) -> T) -> T {
        let (operands, results) = call.map(Call::addresses).unwrap_or_default();
        let mut addresses = operands.iter().chain(results);
        let buffer = |&(ty, ref dims): &(c_int, Vec<i64>)| {
            let data = if ty == Buffer::TOKEN { None } else { addresses.next() };
            let data = data.map_or(ptr::null_mut(), |address| address.cast());
            Buffer { header: Header::of::<Buffer>(), ty, data, rank: dims.len() as i64, dims: dims.as_ptr() }
        };
        let buffers: Vec<_> = self.leaves.iter().map(buffer).collect();
        let pointers: Vec<_> = buffers.iter().map(ptr::from_ref).collect();
        let list = |part: &[*const Buffer]| Buffers {
            header: Header::of::<Buffers>(),
            count: part.len() as i64,
            kinds: self.kinds.as_ptr(),
            buffers: part.as_ptr(),
        };
        work(Frame {
            // Handlers insist on this size, which leaves out the last field.
            header: Header { size: std::mem::offset_of!(Frame, future), ..Header::of::<Frame>() },
            api: &raw const API,
            context: ptr::null(),
            stage: stage::EXECUTE,
            operands: list(&pointers[..self.operands]),
            results: list(&pointers[self.operands..]),
            attributes: self.attributes.raw,
            future: ptr::null(),
        })
    }
}

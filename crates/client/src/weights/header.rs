//! Reads the header of one safetensors file.

use crate::file::Contents;
use miniserde::json::{self, Number, Object, Value};
use phlox_shape::{Array, ArrayShape, ElementType, Error, Result, ensure};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Clone)]
pub(super) struct Tensor {
    pub shape: ArrayShape,
    pub path: Arc<Path>,
    file: Contents,
    range: Range<usize>,
}

impl Tensor {
    pub fn array(&self) -> Result<Array> {
        let ty = self.shape.ty();
        if is_packed(ty) {
            return Err(Error::unimplemented(format!("packed elements of {ty} are not supported")));
        }
        Array::from_shared(ty, self.shape.dims(), self.file.part(self.range.clone())?)
    }
}

fn is_packed(ty: ElementType) -> bool {
    ty.is_float() && ty.bits() < 8
}

fn element_type(name: &str) -> Option<ElementType> {
    use ElementType::*;
    Some(match name {
        "BOOL" => Pred,
        "I8" => S8,
        "I16" => S16,
        "I32" => S32,
        "I64" => S64,
        "U8" => U8,
        "U16" => U16,
        "U32" => U32,
        "U64" => U64,
        "F4" => F4E2M1Fn,
        "F6_E2M3" => F6E2M3Fn,
        "F6_E3M2" => F6E3M2Fn,
        "F8_E4M3" => F8E4M3Fn,
        "F8_E4M3FNUZ" => F8E4M3Fnuz,
        "F8_E5M2" => F8E5M2,
        "F8_E5M2FNUZ" => F8E5M2Fnuz,
        "F8_E8M0" => F8E8M0Fnu,
        "F16" => F16,
        "BF16" => Bf16,
        "F32" => F32,
        "F64" => F64,
        "C64" => C64,
        _ => return None,
    })
}

/// The JSON object that is all of `text`.
pub(super) fn object(what: &str, text: &[u8]) -> Result<Object> {
    match str::from_utf8(text).ok().and_then(|text| json::from_str(text).ok()) {
        Some(Value::Object(entries)) => Ok(entries),
        _ => Err(Error::invalid(format!("the {what} is malformed: it is not a JSON object"))),
    }
}

/// The shape of a header's entry, and its place in the `available` bytes after the header.
fn describe(entry: &Value, available: usize) -> Result<(ArrayShape, Range<usize>)> {
    let field = |key: &str| if let Value::Object(fields) = entry { fields.get(key) } else { None };
    let sizes = |key: &str| {
        let size = |item: &Value| match *item {
            Value::Number(Number::U64(size)) => usize::try_from(size).ok(),
            _ => None,
        };
        let list: Option<Vec<_>> =
            if let Some(Value::Array(list)) = field(key) { list.iter().map(size).collect() } else { None };
        list.ok_or_else(|| Error::invalid(format!("its `{key}` is not a list of sizes")))
    };
    let Some(Value::String(name)) = field("dtype") else { return Err(Error::invalid("it has no `dtype`")) };
    let unknown = || Error::unimplemented(format!("unknown dtype `{:.40}`", name.escape_debug()));
    let (ty, dims) = (element_type(name).ok_or_else(unknown)?, sizes("shape")?);
    let shape = ArrayShape::new(ty, dims);
    shape.validate()?;
    let [start, end] = sizes("data_offsets")?[..] else {
        return Err(Error::invalid("its `data_offsets` are not a start and an end"));
    };
    let needed = if is_packed(ty) { (shape.bytes() * ty.bits() as usize).div_ceil(8) } else { shape.bytes() };
    ensure!(end.checked_sub(start) == Some(needed), "{shape} takes {needed} bytes, not {start} to {end}");
    ensure!(end <= available, "it ends at byte {end} of {available}, so the file is truncated");
    Ok((shape, start..end))
}

fn tensors(file: &Contents, path: Arc<Path>) -> Result<BTreeMap<String, Tensor>> {
    let bytes = file.bytes();
    ensure!(!bytes.starts_with(b"version https://git-lfs"), "this is a Git LFS pointer, not the file itself");
    let (&length, rest) = bytes.split_first_chunk().ok_or_else(|| Error::invalid("the file is truncated"))?;
    let length = u64::from_le_bytes(length);
    ensure!(
        length <= MAX_HEADER_BYTES,
        "this is not a safetensors file: its header would take {length} bytes"
    );
    let (header, data) =
        rest.split_at_checked(length as usize).ok_or_else(|| Error::invalid("the header is truncated"))?;
    let mut entries = object("header", header)?;
    entries.remove("__metadata__");
    let (base, mut tensors) = (bytes.len() - data.len(), BTreeMap::new());
    for (name, entry) in entries {
        let (shape, range) = describe(&entry, data.len())
            .map_err(|error| error.at(format_args!("tensor {}", super::quoted(&name))))?;
        let range = base + range.start..base + range.end;
        tensors.insert(name, Tensor { shape, path: path.clone(), file: file.clone(), range });
    }
    // The tensors fill the data exactly, which is all that can show a damaged offset or a repeated name.
    let mut ranges = Vec::from_iter(tensors.values().map(|tensor| (tensor.range.start, tensor.range.end)));
    ranges.sort_unstable();
    let mut at = base;
    for (start, end) in ranges.into_iter().chain([(bytes.len(), bytes.len())]) {
        ensure!(start == at, "the tensors overlap or leave a gap at byte {} of the file", start.min(at));
        at = end;
    }
    Ok(tensors)
}

pub(super) fn read(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    tensors(&Contents::open(path)?, path.into()).map_err(|error| error.at(path.display()))
}

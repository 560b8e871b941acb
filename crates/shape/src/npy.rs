//! NumPy's `.npy` files.

use crate::{Array, ArrayShape, ElementType, Error, Result, ensure};
use std::io;

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's code for a type, without the byte order. Types that it lacks are raw bytes.
fn code(ty: ElementType) -> String {
    let kind = match ty {
        ElementType::Pred => 'b',
        ElementType::F16 | ElementType::F32 | ElementType::F64 => 'f',
        _ if ty.is_complex() => 'c',
        _ if ty.bits() < 8 || ty.is_float() => 'V',
        _ if ty.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", ty.bytes())
}

fn element_type(name: &str, raw: Option<ElementType>) -> Result<ElementType> {
    // `ml_dtypes` saves f8e5m2, and no other type, as a float of one byte.
    if name == "f1" {
        return Ok(ElementType::F8E5M2);
    }
    if let Some(width) = name.strip_prefix('V') {
        let name = name.escape_debug();
        let ty = raw
            .ok_or_else(|| Error::invalid(format!("the raw elements `{name}` could be of several types")))?;
        ensure!(width.parse() == Ok(ty.bytes()), "the raw elements `{name}` do not have the width of {ty}");
        let own = code(ty);
        ensure!(
            own.starts_with('V'),
            "the raw elements `{name}` are of a type that NumPy lacks, not {ty}, which it saves as `{own}`"
        );
        return Ok(ty);
    }
    let found = ElementType::ALL.iter().copied().find(|&ty| code(ty) == name);
    found.ok_or_else(|| {
        Error::invalid(format!("NumPy's type `{:.40}` is not an element type", name.escape_debug()))
    })
}

/// The dictionary in front of the elements.
struct Header<'a>(&'a str);

impl<'a> Header<'a> {
    /// Splits a file into its header and its elements.
    fn split(file: &'a [u8]) -> Result<(Self, &'a [u8])> {
        ensure!(!file.starts_with(b"PK"), "this is a zip archive, such as .npz; save each array as .npy");
        let rest = file.strip_prefix(MAGIC).ok_or_else(|| Error::invalid("this is not a .npy file"))?;
        let truncated = || Error::invalid("the .npy file ends within its header");
        let (length, rest) = match *rest {
            [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
            [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
            [] | [1..=3, ..] => return Err(truncated()),
            [version, ..] => return Err(Error::unimplemented(format!("unknown .npy version {version}"))),
        };
        let (header, data) = rest.split_at_checked(length as usize).ok_or_else(truncated)?;
        let header = str::from_utf8(header).map_err(|_| Error::invalid("the .npy header is not text"))?;
        Ok((Self(header), data))
    }

    /// Gives `read` the text that starts with the value of `key`.
    fn get<T>(&self, key: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let after = self.0.split_once(key).and_then(|(_, after)| after.strip_prefix(['\'', '"']));
        let value = after.and_then(|after| read(after.trim_start().strip_prefix(':')?.trim_start()));
        value.ok_or_else(|| Error::invalid(format!("the .npy header has no `{key}` of a plain array")))
    }
}

fn dimensions(text: &str) -> Option<Vec<usize>> {
    let list = text.strip_prefix('(')?.split_once(')')?.0.trim();
    // Python 2 wrote long integers with an `L`.
    list.split_terminator(',').map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
}

impl Array {
    /// Reads a `.npy` file, in either order and either endianness.
    ///
    /// NumPy saves the types that it lacks, such as `bf16`, as raw bytes. Those are taken to be of type `raw`,
    /// which must be such a type. Any other file names its own type, whatever `raw` is.
    pub fn from_npy(file: &[u8], raw: Option<ElementType>) -> Result<Self> {
        let (header, data) = Header::split(file)?;
        let descr = header.get("descr", |text| text.strip_prefix(['\'', '"'])?.split(['\'', '"']).next())?;
        let ty = element_type(descr.trim_start_matches(['<', '>', '|', '=']), raw)?;
        let flag = |text: &str| ["False", "True"].iter().position(|word| text.starts_with(word));
        let fortran = header.get("fortran_order", flag)? == 1;
        let shape = ArrayShape::new(ty, header.get("shape", dimensions)?);
        shape.validate()?;
        let (needed, found) = (shape.bytes(), data.len());
        ensure!(needed == found, "the .npy file holds {found} bytes of elements, but {shape} takes {needed}");
        let mut swapped = Vec::new();
        if descr.starts_with('>') {
            swapped.extend(data.chunks_exact(ty.real().bytes()).flat_map(|part| part.iter().rev()));
        }
        let rank = shape.rank();
        let order: Vec<_> = (0..rank).map(|i| if fortran { i } else { rank - 1 - i }).collect();
        Self::from_ordered(&shape, &order, shape.dims(), if swapped.is_empty() { data } else { &swapped })
    }

    /// Writes a `.npy` file in C order. Types that NumPy lacks become raw bytes of their width.
    pub fn write_npy(&self, out: &mut dyn io::Write) -> io::Result<()> {
        let code = code(self.shape().ty());
        let order = if self.shape().ty().bytes() == 1 || code.starts_with('V') { '|' } else { '<' };
        let dims: Vec<_> = self.shape().dims().iter().map(usize::to_string).collect();
        let (comma, dims) = (if dims.len() == 1 { "," } else { "" }, dims.join(", "));
        let header =
            format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({dims}{comma}), }}");
        // The elements start at a multiple of 64 bytes, after the version, the length and a newline.
        let prefix = MAGIC.len() + 4;
        let width = (prefix + header.len() + 1).next_multiple_of(64) - prefix - 1;
        let header = format!("{header:width$}\n");
        out.write_all(&[MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat())?;
        out.write_all(self.bytes())
    }
}

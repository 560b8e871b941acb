//! The tables and vectors of a flatbuffer. The crates for it need generated code that is `unsafe`.

use phlox_shape::{Error, Result};
use std::cell::Cell;

pub struct File<'a> {
    bytes: &'a [u8],
    /// How many more bytes may be read. Tables can share their parts, so a small file could describe a huge value.
    budget: Cell<usize>,
}

#[derive(Clone, Copy)]
pub struct Table<'f, 'a> {
    file: &'f File<'a>,
    at: usize,
}

impl<'a> File<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, budget: Cell::new(bytes.len().saturating_mul(16)) }
    }

    pub fn root(&self) -> Result<Table<'_, 'a>> {
        Ok(Table { file: self, at: self.follow(0)? })
    }

    fn take(&self, at: usize, count: usize) -> Result<&'a [u8]> {
        let bytes = self.bytes.get(at..).and_then(|rest| rest.get(..count)).ok_or_else(|| {
            let length = self.bytes.len();
            Error::invalid(format!(
                "it is cut short or corrupt: it has {length} bytes, and lacks {count} at byte {at}"
            ))
        })?;
        let left = self.budget.get().checked_sub(count);
        self.budget
            .set(left.ok_or_else(|| Error::invalid(format!("byte {at}: its parts repeat too often")))?);
        Ok(bytes)
    }

    fn unsigned(&self, at: usize, width: usize) -> Result<usize> {
        self.take(at, width).map(little_endian)
    }

    fn follow(&self, at: usize) -> Result<usize> {
        Ok(at + self.unsigned(at, 4)?)
    }

    /// The elements of the vector that the offset at `at` leads to, and where they start.
    fn vector(&self, at: usize, width: usize) -> Result<(&'a [u8], usize)> {
        let start = self.follow(at)? + 4;
        Ok((self.take(start, self.unsigned(start - 4, 4)? * width)?, start))
    }

    fn text(&self, at: usize) -> Result<&'a str> {
        let (bytes, start) = self.vector(at, 1)?;
        str::from_utf8(bytes).map_err(|_| Error::invalid(format!("byte {start}: the text is not UTF-8")))
    }
}

fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
}

/// A field that is absent reads as zero, or as empty.
impl<'a> Table<'_, 'a> {
    pub fn invalid(&self, message: impl std::fmt::Display) -> Error {
        Error::invalid(format!("byte {}: {message}", self.at))
    }

    /// Where the list of its fields' places is.
    pub fn directory(&self) -> Result<usize> {
        let back = self.file.unsigned(self.at, 4)? as u32 as i32;
        self.at.checked_add_signed(-(back as isize)).ok_or_else(|| self.invalid("the table is corrupt"))
    }

    fn field(&self, number: usize) -> Result<Option<usize>> {
        let (directory, entry) = (self.directory()?, 4 + 2 * number);
        if entry >= self.file.unsigned(directory, 2)? {
            return Ok(None);
        }
        self.file.unsigned(directory + entry, 2).map(|offset| (offset != 0).then_some(self.at + offset))
    }

    pub fn unsigned(&self, number: usize, width: usize) -> Result<usize> {
        self.field(number)?.map_or(Ok(0), |at| self.file.unsigned(at, width))
    }

    fn vector(&self, number: usize, width: usize) -> Result<(&'a [u8], usize)> {
        self.field(number)?.map_or(Ok((&[], 0)), |at| self.file.vector(at, width))
    }

    pub fn bytes(&self, number: usize) -> Result<&'a [u8]> {
        Ok(self.vector(number, 1)?.0)
    }

    pub fn integers(&self, number: usize, width: usize) -> Result<Vec<usize>> {
        Ok(self.vector(number, width)?.0.chunks(width).map(little_endian).collect())
    }

    pub fn text(&self, number: usize) -> Result<&'a str> {
        self.field(number)?.map_or(Ok(""), |at| self.file.text(at))
    }

    fn offsets(&self, number: usize) -> Result<impl Iterator<Item = usize>> {
        self.vector(number, 4).map(|(bytes, start)| (start..start + bytes.len()).step_by(4))
    }

    pub fn texts(&self, number: usize) -> Result<Vec<&'a str>> {
        self.offsets(number)?.map(|at| self.file.text(at)).collect()
    }

    fn at_offset(&self, at: usize) -> Result<Self> {
        Ok(Self { file: self.file, at: self.file.follow(at)? })
    }

    pub fn table(&self, number: usize) -> Result<Self> {
        self.at_offset(self.field(number)?.ok_or_else(|| self.invalid(format!("field {number} is missing")))?)
    }

    pub fn tables(&self, number: usize) -> Result<Vec<Self>> {
        self.offsets(number)?.map(|at| self.at_offset(at)).collect()
    }
}

//! The encodings of builtin, VHLO and Shardy attributes.

use super::{Cursor, Entry, Tables};
use crate::attribute::{Attribute, Tensor};
use crate::tree::Location;
use phlox_shape::{Array, MAX_RANK, Result, ensure};
use std::rc::Rc;

fn case(c: &mut Cursor, names: &[&str]) -> Result<Attribute> {
    c.entry(names, "case").map(Attribute::string)
}

fn integer(c: &mut Cursor) -> Result<Attribute> {
    c.signed().map(Attribute::integer)
}

fn integers(c: &mut Cursor) -> Result<Attribute> {
    c.list(Cursor::signed).map(Attribute::integers)
}

/// The text of a rule, less the kinds of its factors. Each array is a list of dimensions, and each of those of factors.
fn sharding_rule(sizes: &[i64], operands: &Attribute, results: &Attribute) -> Result<String> {
    let name = |factor: usize| match factor {
        ..=17 => char::from(b'i' + factor as u8).to_string(),
        _ => format!("z_{}", factor - 17),
    };
    let list = |items: &Attribute, text: &dyn Fn(&Attribute) -> Result<String>| {
        items.to::<&[Attribute]>()?.iter().map(text).collect::<Result<Vec<_>>>().map(|all| all.join(", "))
    };
    let dim = |dim: &Attribute| {
        let factors: Vec<usize> = dim.to()?;
        ensure!(factors.len() <= MAX_RANK, "a dimension has more than {MAX_RANK} factors");
        Ok(factors.into_iter().map(name).collect())
    };
    let array = |dims: &Attribute| {
        ensure!(dims.to::<&[Attribute]>()?.len() <= MAX_RANK, "an array has more than {MAX_RANK} dimensions");
        list(dims, &dim).map(|dims| format!("[{dims}]"))
    };
    let sizes =
        Vec::from_iter(sizes.iter().enumerate().map(|(factor, size)| format!("{}={size}", name(factor))));
    let (operands, results, sizes) = (list(operands, &array)?, list(results, &array)?, sizes.join(", "));
    Ok(format!("#sdy.op_sharding_rule<({operands})->({results}) {{{sizes}}}>"))
}

impl<'a> Tables<'a> {
    pub(super) fn decode_attribute(&self, entry: &Entry<'a, Attribute>) -> Result<Attribute> {
        let c = &mut { entry.bytes };
        match entry.dialect {
            b"builtin" if entry.binary => self.builtin_attribute(c),
            b"vhlo" if entry.binary => self.vhlo_attribute(c),
            b"sdy" if entry.binary => self.sdy_attribute(c),
            _ => Ok(Attribute::Opaque),
        }
    }

    pub(super) fn location(&self, c: &mut Cursor) -> Result<Rc<Location>> {
        self.attribute(c)?.to().map_err(|error| c.place(error))
    }

    /// Callers past the limit of nesting are left out, so that their chain may be of any length.
    fn caller(&self, c: &mut Cursor) -> Option<Rc<Location>> {
        let (depth, height, caller) = (self.depth.get(), self.height.get(), self.location(c));
        self.depth.set(depth);
        self.height.set(height);
        caller.ok()
    }

    fn name(&self, c: &mut Cursor) -> Result<Rc<str>> {
        let name = self.attribute(c)?;
        Ok(String::from_utf8_lossy(name.to().map_err(|error| c.place(error))?).into())
    }

    fn list(&self, c: &mut Cursor) -> Result<Attribute> {
        Ok(Attribute::List(c.list(|c| self.attribute(c))?.into()))
    }

    fn dictionary(&self, c: &mut Cursor) -> Result<Attribute> {
        Ok(Attribute::Dictionary(c.list(|c| Ok((self.name(c)?, self.attribute(c)?)))?.into()))
    }

    fn number(&self, c: &mut Cursor) -> Result<Attribute> {
        let Some(ty) = self.ty(c)?.element().ok().filter(|ty| !ty.is_complex()) else {
            return Ok(Attribute::Opaque);
        };
        let bits = if ty.bits() <= 8 { c.byte()?.into() } else { c.signed()? as u64 };
        Ok(Attribute::Number(ty, bits & u64::MAX >> (64 - ty.bits())))
    }

    fn tensor(&self, c: &mut Cursor) -> Result<Attribute> {
        let (ty, raw) = (self.ty(c)?, c.blob()?);
        let tensor = ty.shape().and_then(|shape| Tensor::from_raw(shape.as_array()?, raw.rest()));
        Ok(Attribute::Tensor(Rc::new(tensor.map_err(|error| raw.place(error))?)))
    }

    fn array(&self, c: &mut Cursor) -> Result<Attribute> {
        let (ty, count, raw) = (self.ty(c)?, c.varint()?, c.blob()?);
        let values = ty.element().and_then(|ty| Array::from_bytes(ty, [count as usize], raw.rest().to_vec()));
        let values = values.map_err(|error| raw.place(error))?;
        Ok(Attribute::Array(Rc::new(Tensor { shape: values.shape().clone(), values })))
    }

    fn builtin_attribute(&self, c: &mut Cursor) -> Result<Attribute> {
        let location = |location| Ok(Attribute::Location(Rc::new(location)));
        match c.varint()? {
            0 => self.list(c),
            1 => self.dictionary(c),
            2 | 3 => self.string(c).map(Attribute::string),
            // A symbol is its name.
            4 => self.attribute(c),
            10 => Ok(Attribute::Location(self.location(c)?.called_from(|| self.caller(c)))),
            6 => self.ty(c).map(Attribute::Type),
            7 => Ok(Attribute::Unit),
            8 | 9 => self.number(c),
            11 => location(Location::line(&self.name(c)?, c.varint()?)),
            12 | 13 => {
                location(c.list(|c| self.location(c))?.iter().fold(Location::default(), |a, b| a.fused(b)))
            }
            14 => {
                let name = self.name(c)?;
                location(self.location(c)?.named(&name))
            }
            15 => location(Location::default()),
            17 => self.array(c),
            18 => self.tensor(c),
            22 => location(Location::line(
                &self.name(c)?,
                c.list(Cursor::varint)?.first().copied().unwrap_or(0),
            )),
            _ => Ok(Attribute::Opaque),
        }
    }

    fn vhlo_attribute(&self, c: &mut Cursor) -> Result<Attribute> {
        match c.varint()? {
            1 => self.list(c),
            2 => Ok(Attribute::boolean(c.varint()? != 0)),
            3 => case(c, &["EQ", "NE", "GE", "GT", "LE", "LT"]),
            4 => case(c, &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]),
            5 => Ok(Attribute::integer(c.varint()? as i64)),
            6 => self.dictionary(c),
            7 => case(c, &["FFT", "IFFT", "RFFT", "IRFFT"]),
            8 | 9 => self.number(c),
            10 => Ok(Attribute::fields([
                ("output_tuple_indices", integers(c)?),
                ("operand_index", integer(c)?),
                ("operand_tuple_indices", integers(c)?),
            ])),
            11 => case(c, &["DEFAULT", "HIGH", "HIGHEST"]),
            12 => case(c, &["DEFAULT", "THREE_FRY", "PHILOX"]),
            13 => case(c, &["INVALID", "UNIFORM", "NORMAL"]),
            14 => self.string(c).map(Attribute::string),
            15 => self.tensor(c),
            16 => case(c, &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
            17 => self.ty(c).map(Attribute::Type),
            21 => Ok(Attribute::integers([c.signed()?, c.signed()?])),
            22 => {
                let name = ("name", self.attribute(c)?);
                let factor = (c.varint()? != 0).then(|| self.attribute(c)).transpose()?;
                Ok(Attribute::fields([name].into_iter().chain(factor.map(|factor| ("factor", factor)))))
            }
            23 => Ok(Attribute::fields([("mesh", self.attribute(c)?), ("axes", self.attribute(c)?)])),
            24 => Ok(Attribute::fields([("name", self.attribute(c)?), ("size", integer(c)?)])),
            25 => {
                let (axes, devices) = (("axes", self.attribute(c)?), self.optional_attribute(c)?);
                Ok(Attribute::fields([axes].into_iter().chain(devices.map(|ids| ("device_ids", ids)))))
            }
            _ => Ok(Attribute::Opaque),
        }
    }

    /// Gives the structures that the text reader does.
    fn sdy_attribute(&self, c: &mut Cursor) -> Result<Attribute> {
        let name = |c: &mut Cursor| self.string(c).map(Attribute::string);
        Ok(match c.varint()? {
            0 | 7 | 16 => self.list(c)?,
            1 => Attribute::fields([("name", name(c)?), ("size", integer(c)?)]),
            2 => Attribute::fields([("axes", self.list(c)?), ("device_ids", integers(c)?)]),
            3 => Attribute::integers([c.signed()?, c.signed()?]),
            4 => {
                let (name, factor) = (name(c)?, self.optional_attribute(c)?);
                Attribute::fields([("name", name)].into_iter().chain(factor.map(|factor| ("factor", factor))))
            }
            8 => integers(c)?,
            9 => self.list(c)?,
            10 => Attribute::string(sharding_rule(&c.list(Cursor::signed)?, &self.list(c)?, &self.list(c)?)?),
            5 => Attribute::fields([("axes", self.list(c)?), ("open", Attribute::boolean(c.byte()? == 0))]),
            code @ (6 | 15 | 17) => {
                let always =
                    [("mesh", self.attribute(c)?), ("dims", self.list(c)?), ("replicated", self.list(c)?)];
                let unreduced = (code != 6).then(|| self.list(c)).transpose()?;
                // The last encoding is for reductions other than sums.
                let reduction = (code == 17).then(|| ("reduction", Attribute::string("other")));
                Attribute::fields(
                    always.into_iter().chain(unreduced.map(|axes| ("unreduced", axes))).chain(reduction),
                )
            }
            _ => Attribute::Opaque,
        })
    }
}

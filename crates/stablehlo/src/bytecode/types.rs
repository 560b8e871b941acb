//! The encodings of builtin and VHLO types.

use super::{Cursor, Entry, Tables};
use crate::{quantisation::Quantisation, text, tree::Type};
use phlox_shape::ElementType::{self, *};
use phlox_shape::{Result, Shape};

impl<'a> Tables<'a> {
    pub(super) fn decode_type(&self, entry: &Entry<'a, Type>) -> Result<Type> {
        let c = &mut { entry.bytes };
        match entry.dialect {
            _ if !entry.binary => {
                text::read_type(c.terminated_text()?).map_err(|error| entry.bytes.place(error))
            }
            b"builtin" => self.builtin_type(c),
            b"vhlo" => self.vhlo_type(c),
            other => {
                Ok(Type::Unsupported(format!("a type of the dialect `{}`", other.escape_ascii()).into()))
            }
        }
    }

    fn tensor_type(&self, c: &mut Cursor) -> Result<Type> {
        let (dims, element) = (c.list(Cursor::signed)?, self.ty(c)?);
        Type::tensor(&dims, &element).map_err(|error| c.place(error))
    }

    fn tuple_type(&self, c: &mut Cursor) -> Result<Type> {
        Type::tuple(&c.list(|c| self.ty(c))?).map_err(|error| c.place(error))
    }

    fn quantised_type(&self, c: &mut Cursor, has_axis: bool) -> Result<Type> {
        let (is_signed, storage, expressed) = (c.varint()? & 1 == 1, self.ty(c)?, self.ty(c)?);
        let storage = storage.element().ok().filter(|ty| ty.is_integer());
        let storage = storage.and_then(|ty| ElementType::integer(ty.bits(), is_signed));
        let Some((storage, expressed)) = storage.zip(expressed.element().ok()) else {
            return Ok(Quantisation::unsupported());
        };
        let scale = |c: &mut Cursor| c.signed().map(|bits| f64::from_bits(bits as u64));
        let (axis, range, scales, zero_points);
        if has_axis {
            (axis, range) = (Some(c.varint()? as usize), (c.signed()?, c.signed()?));
            (scales, zero_points) = (c.list(scale)?, c.list(Cursor::signed)?);
        } else {
            (scales, zero_points) = (vec![scale(c)?], vec![c.signed()?]);
            (axis, range) = (None, (c.signed()?, c.signed()?));
        }
        let quantisation = Quantisation { storage, range, expressed, axis, scales, zero_points };
        quantisation.into_type().map_err(|error| c.place(error))
    }

    fn builtin_type(&self, c: &mut Cursor) -> Result<Type> {
        Ok(match c.varint()? {
            0 => {
                let packed = c.varint()?;
                Type::integer(packed >> 2, (packed & 3 != 0).then_some(packed & 3 == 1))
            }
            1 => Type::Element(S64),
            2 => Type::Function,
            3 => Type::Element(Bf16),
            4 => Type::Element(F16),
            5 => Type::Element(F32),
            6 => Type::Element(F64),
            9 => Type::complex(&self.ty(c)?),
            10 | 13 => self.tensor_type(c)?,
            12 => Type::None,
            14 => c.varint().and_then(|_encoding| self.tensor_type(c))?.encoded(),
            15 => self.tuple_type(c)?,
            code => Type::Unsupported(format!("the builtin type with code {code}").into()),
        })
    }

    fn vhlo_type(&self, c: &mut Cursor) -> Result<Type> {
        let code = c.varint()?;
        Ok(Type::Element(match code {
            0 => Pred,
            1 => return Ok(Type::complex(&self.ty(c)?)),
            2..=7 => [Bf16, F16, F32, F64, F8E4M3Fn, F8E5M2][code as usize - 2],
            8 => return Ok(Type::Function),
            9..=19 => [S64, S4, S8, S16, S32, S64, U4, U8, U16, U32, U64][code as usize - 9],
            // A buffer holds what a tensor does.
            20 | 41 => return self.tensor_type(c),
            21 => return c.varint().and_then(|_encoding| self.tensor_type(c)).map(Type::encoded),
            22 => return Ok(Type::Value(Shape::Token)),
            23 => return self.tuple_type(c),
            24 | 30 => return self.quantised_type(c, code == 30),
            25 => return Ok(Type::Unsupported("a tensor of unknown rank".into())),
            27..=29 => [F8E4M3Fnuz, F8E5M2Fnuz, F8E4M3B11Fnuz][code as usize - 27],
            31 => S2,
            32 => U2,
            33 => return Ok(Type::None),
            34 => return Ok(Type::Tf32),
            35..=40 => [F8E4M3, F8E3M4, F4E2M1Fn, F6E2M3Fn, F6E3M2Fn, F8E8M0Fnu][code as usize - 35],
            43 => F8E5M3Fnu,
            _ => return Ok(Type::Unsupported(format!("the VHLO type with code {code}").into())),
        }))
    }
}

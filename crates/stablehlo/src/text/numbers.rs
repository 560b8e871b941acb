//! Numbers, and dense tensors and arrays of them.

use super::{Parser, cursor::hex_byte};
use crate::attribute::{Attribute, Tensor};
use phlox_shape::{Array, ArrayShape, ElementType, Error, Result, Scalar, ensure};
use std::rc::Rc;

/// The bit pattern of `numeral` as a `ty`, which is not complex. Hexadecimal gives the bits themselves.
pub(super) fn bits(numeral: &str, ty: ElementType) -> Result<u64> {
    let mask = u64::MAX >> (64 - ty.bits());
    let bits = match (numeral, numeral.strip_prefix("0x")) {
        ("true" | "false", _) => (ty == ElementType::Pred).then_some(u64::from(numeral == "true")),
        (_, Some(digits)) => u64::from_str_radix(digits, 16).ok().filter(|&bits| bits <= mask),
        _ if ty.is_float() => numeral.parse().ok().map(|value| Scalar::Float(value).to_bits(ty) as u64),
        _ => {
            let least = if ty.is_unsigned() { 0 } else { -(1 << (ty.bits() - 1)) };
            let value = numeral.parse::<i128>().ok().filter(|value| (least..=mask.into()).contains(value));
            value.map(|value| value as u64 & mask)
        }
    };
    bits.ok_or_else(|| Error::invalid(format!("`{numeral}` is not a value of type {ty}")))
}

impl Parser<'_> {
    /// A number with an optional type.
    pub(super) fn number(&mut self) -> Result<Attribute> {
        let numeral = self.numeral()?;
        let ty = match numeral {
            _ if self.eat(":") => self.ty()?.element()?,
            _ if numeral.contains('.') => ElementType::F64,
            _ => ElementType::S64,
        };
        ensure!(!ty.is_complex(), "`{numeral}` is not a value of type {ty}");
        Ok(Attribute::Number(ty, bits(numeral, ty)?))
    }

    fn element(&mut self, ty: ElementType, bytes: &mut Vec<u8>) -> Result<()> {
        let mut part = |p: &mut Self| {
            bytes.extend_from_slice(&bits(p.numeral()?, ty.real())?.to_le_bytes()[..ty.real().bytes()]);
            Ok(())
        };
        if !ty.is_complex() {
            return part(self);
        }
        ensure!(self.list("(", ")", part)?.len() == 2, "a complex number has two parts");
        Ok(())
    }

    fn elements(&mut self, ty: ElementType, dims: &[usize], bytes: &mut Vec<u8>) -> Result<()> {
        let Some((&size, inner)) = dims.split_first() else { return self.element(ty, bytes) };
        let count = self.list("[", "]", |p| p.elements(ty, inner, bytes))?.len();
        ensure!(count == size, "expected {size} elements, found {count}");
        Ok(())
    }

    /// What follows `dense`. The type comes last, and is read first.
    pub(super) fn dense(&mut self) -> Result<Attribute> {
        self.expect("<")?;
        let start = self.at;
        self.at += self.text[start..].find('>').unwrap_or(0);
        self.expect(">")?;
        self.expect(":")?;
        let ty = self.ty()?;
        let end = std::mem::replace(&mut self.at, start);
        let tensor = self.tensor(ty.shape()?.as_array()?)?;
        self.expect(">")?;
        self.at = end;
        Ok(Attribute::Tensor(Rc::new(tensor)))
    }

    fn tensor(&mut self, shape: &ArrayShape) -> Result<Tensor> {
        let mut bytes = Vec::new();
        let dims = match self.peek() {
            Some(b'"') => {
                let string = self.string()?;
                let digits = string.strip_prefix(b"0x").filter(|digits| digits.len() % 2 == 0);
                let digits =
                    digits.ok_or_else(|| Error::invalid("expected a string of hexadecimal bytes"))?;
                let raw = digits.chunks(2).map(|pair| hex_byte(pair[0], pair[1]));
                return Tensor::from_raw(shape, &raw.collect::<Result<Vec<_>>>()?);
            }
            Some(b'>') => shape.dims(),
            next => {
                let dims = if next == Some(b'[') { shape.dims() } else { &[] };
                self.elements(shape.ty(), dims, &mut bytes)?;
                dims
            }
        };
        Ok(Tensor { shape: shape.clone(), values: Array::from_bytes(shape.ty(), dims, bytes)? })
    }

    /// What follows `array`.
    pub(super) fn array(&mut self) -> Result<Attribute> {
        self.expect("<")?;
        let (ty, mut bytes) = (self.ty()?.element()?, Vec::new());
        let count = if self.eat(">") { 0 } else { self.list(":", ">", |p| p.element(ty, &mut bytes))?.len() };
        let values = Array::from_bytes(ty, [count], bytes)?;
        Ok(Attribute::Array(Rc::new(Tensor { shape: values.shape().clone(), values })))
    }
}

//! Types.

use super::Parser;
use super::numbers::bits;
use crate::{quantisation::Quantisation, tree::Type};
use phlox_shape::{ElementType, Error, Result, Shape};

/// The type that a single word names.
pub fn simple_type(word: &str) -> Option<Type> {
    let integer = |prefix, signed| Some(Type::integer(word.strip_prefix(prefix)?.parse().ok()?, signed));
    match word {
        "index" => Some(Type::Element(ElementType::S64)),
        "none" => Some(Type::None),
        "tf32" => Some(Type::Tf32),
        _ if word.starts_with(['f', 'b']) => ElementType::from_name(&word.to_lowercase()).map(Type::Element),
        _ => integer("i", None).or_else(|| integer("si", Some(true))).or_else(|| integer("ui", Some(false))),
    }
}

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<Type> {
        self.nested(|p| {
            if p.sees("(") {
                return p.function_type().map(|_| Type::Function);
            }
            if p.sees("!") {
                return p.dialect_type();
            }
            let start = p.at;
            match p.word().unwrap_or_default() {
                "tensor" | "memref" => p.tensor_type(),
                "tuple" => Type::tuple(&p.list("<", ">", Self::ty)?),
                "complex" => {
                    p.expect("<")?;
                    let part = p.ty()?;
                    p.expect(">").map(|()| Type::complex(&part))
                }
                word => simple_type(word).ok_or_else(|| {
                    p.at = start;
                    p.expected("a type")
                }),
            }
        })
    }

    fn dialect_type(&mut self) -> Result<Type> {
        let name = self.name("!")?;
        let start = self.at;
        if name == "quant.uniform" {
            let ty = self.quantised_type()?;
            if matches!(ty, Type::Unsupported(_)) {
                self.at = start;
                self.skip_brackets()?;
            }
            return Ok(ty);
        } else if self.sees("<") {
            self.skip_brackets()?;
        }
        match name {
            "stablehlo.token" => Ok(Type::Value(Shape::Token)),
            _ if name.contains('.') => Ok(Type::Unsupported(format!("the type !{name}").into())),
            _ => self
                .type_aliases
                .get(name)
                .cloned()
                .ok_or_else(|| Error::invalid(format!("!{name} is not defined"))),
        }
    }

    /// `<storage<low:high>:expressed, scale:zero>`, or `<storage:expressed:axis, {scale:zero, ...}>`.
    fn quantised_type(&mut self) -> Result<Type> {
        self.expect("<")?;
        let word = self.word()?;
        let width = word.trim_start_matches(['s', 'u', 'i']).parse().ok();
        let storage = width.and_then(|width| ElementType::integer(width, !word.starts_with('u')));
        let Some((storage, mut range)) = storage.and_then(|ty| Some((ty, Quantisation::limits(ty)?))) else {
            return Ok(Quantisation::unsupported());
        };
        if self.eat("<") {
            range = (self.integer()?, self.expect(":").and_then(|()| self.integer())?);
            self.expect(">")?;
        }
        self.expect(":")?;
        let (expressed, has_axis) = (self.ty()?.element()?, self.eat(":"));
        if self.sees("{") {
            return Ok(Quantisation::unsupported());
        }
        let axis = has_axis.then(|| self.integer().map(|axis| axis as usize)).transpose()?;
        self.expect(",")?;
        let pair = |p: &mut Self| {
            let scale = f64::from_bits(bits(p.numeral()?, ElementType::F64)?);
            Ok((scale, if p.eat(":") { p.integer()? } else { 0 }))
        };
        let pairs = if has_axis { self.list("{", "}", pair)? } else { vec![pair(self)?] };
        let (scales, zero_points) = pairs.into_iter().unzip();
        self.expect(">")?;
        Quantisation { storage, range, expressed, axis, scales, zero_points }.into_type()
    }

    fn tensor_type(&mut self) -> Result<Type> {
        self.expect("<")?;
        let (mut dims, is_unranked) = (Vec::new(), self.sees("*"));
        while let Some(b'0'..=b'9' | b'?' | b'*') = self.peek() {
            dims.push(if self.eat("?") || self.eat("*") { -1 } else { self.integer()? });
            if self.peek() != Some(b'x') {
                return Err(self.expected("`x`"));
            }
            self.at += 1;
        }
        let element = self.ty()?;
        let encoding = self.eat(",").then(|| self.attribute()).transpose()?;
        self.expect(">")?;
        match encoding {
            _ if is_unranked => Ok(Type::Unsupported("a tensor of unknown rank".into())),
            Some(_) => Type::tensor(&dims, &element).map(Type::encoded),
            None => Type::tensor(&dims, &element),
        }
    }

    /// `(arguments) -> results`, giving the results.
    pub(super) fn function_type(&mut self) -> Result<Vec<Type>> {
        self.list("(", ")", Self::ty)?;
        self.expect("->")?;
        self.result_types()
    }

    pub(super) fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.sees("(") { self.list("(", ")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    /// One or more types, separated by commas.
    pub(super) fn bare_types(&mut self) -> Result<Vec<Type>> {
        let mut types = vec![self.ty()?];
        while self.eat(",") {
            types.push(self.ty()?);
        }
        Ok(types)
    }
}

//! The pretty forms of operations.

use super::{Argument, Parser};
use crate::attribute::{Attribute, Tensor};
use crate::tree::{Operation, Region, Type};
use phlox_shape::{Error, Result, ensure};
use std::rc::Rc;

/// The attribute that `key = ...` sets in the pretty form of `op`.
fn attribute_name<'a>(op: &str, key: &'a str) -> &'a str {
    match (op.strip_prefix("stablehlo.").unwrap_or(op), key) {
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("transpose", "dims") => "permutation",
        (_, "dims") => "dimensions",
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        (_, "dim") => "dimension",
        ("broadcast", "sizes") => "broadcast_sizes",
        (_, "sizes") => "slice_sizes",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        (_, "distribution") => "rng_distribution",
        (_, "type") => "fft_type",
        (_, "length") => "fft_length",
        (_, "low") => "edge_padding_low",
        (_, "high") => "edge_padding_high",
        (_, "interior") => "interior_padding",
        (_, "precision") => "precision_config",
        (_, "stride") => "window_strides",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "rhs_dilate") => "rhs_dilation",
        (_, "reverse") => "window_reversal",
        _ => key,
    }
}

impl<'a> Parser<'a> {
    /// An operation with `count` named results, giving their types.
    pub(super) fn pretty(&mut self, operation: &mut Operation, count: usize) -> Result<Vec<Type>> {
        let name = match self.word().map_err(|_| self.expected("an operation"))? {
            "module" => "builtin.module",
            "call" => "func.call",
            "return" => "func.return",
            name => name,
        };
        operation.name = name.into();
        match name {
            "builtin.module" => self.module(operation).map(|()| Vec::new()),
            "func.func" => self.function(operation).map(|()| Vec::new()),
            "sdy.mesh" => self.mesh_definition(operation).map(|()| Vec::new()),
            "stablehlo.constant" | "chlo.constant" | "sdy.constant" => self.constant(operation),
            "stablehlo.reduce" => self.reduce(operation),
            "stablehlo.while" => self.while_loop(operation),
            _ if name.starts_with("sdy.") => self.shardy(operation, count),
            _ => self.clauses(operation, count),
        }
    }

    fn optional_entries(&mut self, operation: &mut Operation) -> Result<()> {
        if self.sees("{") {
            operation.attributes.extend(self.entries()?);
        }
        Ok(())
    }

    /// `attributes {...}`, where a bare brace would open a region.
    fn announced_entries(&mut self, operation: &mut Operation) -> Result<()> {
        if self.eat("attributes") { self.optional_entries(operation) } else { Ok(()) }
    }

    fn module(&mut self, operation: &mut Operation) -> Result<()> {
        if self.sees("@") {
            operation.set("sym_name", self.symbol()?);
        }
        self.announced_entries(operation)?;
        self.region(Vec::new()).map(|body| operation.regions.push(body))
    }

    fn function(&mut self, operation: &mut Operation) -> Result<()> {
        let _visibility = self.take_while(|byte| byte.is_ascii_alphabetic());
        operation.set("sym_name", self.symbol()?);
        let (arguments, attributes): (Vec<_>, Vec<_>) =
            self.list("(", ")", Self::argument)?.into_iter().unzip();
        operation.set("arg_attrs", Attribute::List(attributes.into()));
        if self.eat("->") {
            if self.sees("(") {
                let attributes = self.list("(", ")", |p| Ok(p.annotated_type()?.1))?;
                operation.set("res_attrs", Attribute::List(attributes.into()));
            } else {
                self.ty()?;
            }
        }
        self.announced_entries(operation)?;
        self.region(arguments).map(|body| operation.regions.push(body))
    }

    fn mesh_definition(&mut self, operation: &mut Operation) -> Result<()> {
        operation.set("sym_name", self.symbol()?);
        self.expect("=")?;
        operation.set("mesh", self.mesh()?);
        self.optional_entries(operation)
    }

    fn constant(&mut self, operation: &mut Operation) -> Result<Vec<Type>> {
        // Where the result's type is not the value's, as when it is quantised, the form is the generic one.
        if self.eat("(") {
            self.expect(")")?;
            let has_properties = self.eat("<");
            self.optional_entries(operation)?;
            if has_properties {
                self.expect(">")?;
                self.optional_entries(operation)?;
            }
            self.expect(":")?;
            return self.function_type();
        }
        self.optional_entries(operation)?;
        let value = self.attribute()?;
        let ty = Type::Value(value.to::<&Tensor>()?.shape.clone().into());
        operation.set("value", value);
        Ok(vec![ty])
    }

    /// `(%x init: %a), ... [applies op] across dimensions = [...] : type [reducer(...)... {...}]`
    fn reduce(&mut self, operation: &mut Operation) -> Result<Vec<Type>> {
        let mut initial = Vec::new();
        while self.eat("(") {
            operation.operands.push(self.operand()?);
            self.expect("init")?;
            self.expect(":")?;
            initial.push(self.operand()?);
            self.expect(")")?;
            self.eat(",");
        }
        operation.operands.extend(&initial);
        let applied = self.eat("applies").then(|| self.word()).transpose()?;
        ["across", "dimensions", "="].into_iter().try_for_each(|token| self.expect(token))?;
        operation.set("dimensions", self.attribute()?);
        self.optional_entries(operation)?;
        self.expect(":")?;
        let results = self.function_type()?;
        let body = match (applied, &initial[..]) {
            (Some(name), &[initial]) => {
                self.binary_region(name, self.types[initial].clone(), operation.offset)
            }
            (Some(_), _) => return Err(Error::invalid("`applies` needs exactly one operand")),
            (None, _) => {
                self.expect("reducer")?;
                let (mut accumulators, mut elements) = (Vec::new(), Vec::new());
                while self.sees("(") {
                    let pair = <[_; 2]>::try_from(self.arguments()?);
                    let [accumulator, element] =
                        pair.map_err(|_| Error::invalid("expected two arguments"))?;
                    accumulators.push(accumulator);
                    elements.push(element);
                }
                self.region([accumulators, elements].concat())?
            }
        };
        operation.regions.push(body);
        Ok(results)
    }

    fn binary_region(&mut self, name: &str, ty: Type, offset: usize) -> Region {
        let first = self.types.len();
        self.types.extend([ty.clone(), ty.clone(), ty]);
        let operation = |name: &str, operands, results| Operation {
            name: name.into(),
            operands,
            results,
            offset,
            ..Operation::default()
        };
        Region {
            arguments: first..first + 2,
            locations: vec![Rc::default(); 2],
            operations: vec![
                operation(name, vec![first, first + 1], first + 2..first + 3),
                operation("stablehlo.return", vec![first + 2], 0..0),
            ],
        }
    }

    /// `(%argument = %initial, ...) : types cond {...} do {...}`
    fn while_loop(&mut self, operation: &mut Operation) -> Result<Vec<Type>> {
        let names = self.list("(", ")", |p| {
            let name = p.name("%")?;
            p.expect("=")?;
            operation.operands.push(p.operand()?);
            Ok(name)
        })?;
        let types = if self.eat(":") { self.bare_types()? } else { Vec::new() };
        ensure!(names.len() == types.len(), "expected {} types, found {}", names.len(), types.len());
        self.announced_entries(operation)?;
        let argument =
            |(name, ty): (&'a str, &Type)| Argument { name, ty: ty.clone(), location: Rc::default() };
        let arguments: Vec<_> = names.into_iter().zip(&types).map(argument).collect();
        for keyword in ["cond", "do"] {
            self.expect(keyword)?;
            operation.regions.push(self.region(arguments.clone())?);
        }
        Ok(types)
    }

    /// The type at the end. Without an arrow, the results' types are the last ones listed.
    fn signature(&mut self, count: usize) -> Result<Vec<Type>> {
        if self.sees("(") {
            return self.function_type();
        }
        let mut types = self.bare_types()?;
        if self.eat("->") || self.eat("to") {
            return self.result_types();
        }
        Ok(types.split_off(types.len().saturating_sub(count)))
    }

    /// Whether an opening parenthesis is followed by `token`.
    fn opens_with(&mut self, token: &str) -> bool {
        let start = self.at;
        let seen = self.eat("(") && self.sees(token);
        self.at = start;
        seen
    }

    /// The usual form: operands and clauses in any order, then the type.
    fn clauses(&mut self, operation: &mut Operation, count: usize) -> Result<Vec<Type>> {
        let mut keywords = ["comparison_direction", "compare_type"].into_iter();
        while !self.eat(":") {
            match self.peek() {
                Some(b'%') => operation.operands.push(self.operand()?),
                Some(b'(') if self.opens_with("{") => operation.regions = self.regions()?,
                // A barrier of nothing has no type.
                Some(b'(') if operation.name.ends_with("_barrier") => {
                    return self.skip_brackets().map(|()| Vec::new());
                }
                Some(b'(' | b')' | b',') => self.at += 1,
                Some(b'{') => self.optional_entries(operation)?,
                Some(b'"') => operation.set("name", self.attribute()?),
                Some(b'@') if *operation.name == *"func.call" => operation.set("callee", self.symbol()?),
                Some(b'@') => operation.set("call_target_name", self.symbol()?),
                Some(b'[') => self.subscripts(operation)?,
                _ if self.sees("}") || self.sees("loc") => return Ok(Vec::new()),
                _ => {
                    let start = self.at;
                    let word = self.word().map_err(|_| self.expected("`:`"))?;
                    if self.eat("=") {
                        self.clause(operation, word)?;
                    } else if let Some(name) = keywords.next().filter(|_| operation.name.ends_with("compare"))
                    {
                        operation.set(name, Attribute::string(word));
                    } else {
                        self.at = start;
                        return Err(self.expected("`:`"));
                    }
                }
            }
        }
        self.signature(count)
    }

    /// What follows `key =`.
    fn clause(&mut self, operation: &mut Operation, key: &str) -> Result<()> {
        match key {
            "batching_dims" | "contracting_dims" => {
                let kind = key.trim_end_matches("_dims");
                operation.set(&format!("lhs_{kind}_dimensions"), self.attribute()?);
                self.expect("x")?;
                operation.set(&format!("rhs_{kind}_dimensions"), self.attribute()?);
            }
            "dim_numbers" => operation.set("dimension_numbers", self.convolution_dims()?),
            "window" => {
                self.list("{", "}", |p| {
                    let key = p.word()?;
                    p.expect("=")?;
                    p.nested(|p| p.clause(operation, key))
                })?;
            }
            "pad" => {
                let pairs = self.list("[", "]", |p| p.list("[", "]", Self::integer))?;
                operation.set("padding", Attribute::integers(pairs.concat()));
            }
            "format" => {
                let widths = self.word()?.strip_prefix('e').and_then(|rest| rest.split_once('m'));
                let widths =
                    widths.and_then(|(exponent, mantissa)| exponent.parse().ok().zip(mantissa.parse().ok()));
                let (exponent, mantissa) =
                    widths.ok_or_else(|| Error::invalid("expected a format such as e5m10"))?;
                operation.set("exponent_bits", Attribute::integer(exponent));
                operation.set("mantissa_bits", Attribute::integer(mantissa));
            }
            _ => {
                // A colon after a bare integer begins the operation's type.
                let integer = self.peek().is_some_and(|byte| byte.is_ascii_digit() || byte == b'-');
                let value = if integer { Attribute::integer(self.integer()?) } else { self.attribute()? };
                let name = attribute_name(&operation.name, key);
                operation.set(name, value);
            }
        }
        Ok(())
    }

    /// A tuple's `[index]`, or a slice's `[start:limit:stride, ...]`.
    fn subscripts(&mut self, operation: &mut Operation) -> Result<()> {
        if *operation.name == *"stablehlo.get_tuple_element" {
            self.expect("[")?;
            operation.set("index", Attribute::integer(self.integer()?));
            return self.expect("]");
        }
        let ranges = self.list("[", "]", |p| {
            let start = p.integer()?;
            p.expect(":")?;
            Ok([start, p.integer()?, if p.eat(":") { p.integer()? } else { 1 }])
        })?;
        for (i, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            operation.set(name, Attribute::integers(ranges.iter().map(|range| range[i])));
        }
        Ok(())
    }

    /// Keeps the operands, a sharding that follows one, and the body. The other clauses direct propagation.
    fn shardy(&mut self, operation: &mut Operation, count: usize) -> Result<Vec<Type>> {
        let has_body = operation.name.ends_with("_computation");
        if has_body {
            if self.sees("<") {
                self.skip_brackets()?;
            }
            operation.operands = self.list("(", ")", Self::operand)?;
        }
        while !self.eat(":") {
            match self.peek() {
                Some(b'%') => operation.operands.push(self.operand()?),
                Some(b'<') => operation.set("sharding", self.sharding()?),
                Some(b'(') if has_body => {
                    let arguments = self.arguments()?;
                    operation.regions.push(self.region(arguments)?);
                }
                Some(b'[' | b'{') => self.skip_brackets()?,
                Some(b'=' | b',') => self.at += 1,
                _ if self.sees("}") || self.sees("loc") => return Ok(Vec::new()),
                _ => {
                    let name = self.word().map_err(|_| self.expected("`:`"))?;
                    let value = match name {
                        "in_shardings" | "out_shardings" if self.eat("=") => {
                            Attribute::List(self.list("[", "]", Self::sharding)?.into())
                        }
                        "manual_axes" if self.eat("=") => self.names()?,
                        "group_id" if self.eat("=") => Attribute::integer(self.integer()?),
                        _ => continue,
                    };
                    operation.set(name, value);
                }
            }
        }
        self.signature(count)
    }
}

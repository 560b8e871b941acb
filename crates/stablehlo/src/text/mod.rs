//! MLIR text: its top level, values, regions and the generic form of an operation.

mod attributes;
mod cursor;
mod dialects;
mod locations;
mod numbers;
mod pretty;
mod types;

pub use cursor::place;

use crate::attribute::Attribute;
use crate::tree::{Location, Operation, Program, Region, Type, ValueId};
use phlox_shape::{Error, Result, ensure};
use rustc_hash::FxHashMap;
use std::{borrow::Cow, ops::Range, rc::Rc};

/// The structures whose fields VHLO keeps as separate attributes.
const FLATTENED: &[&str] = &[
    "algorithm",
    "channel_handle",
    "dimension_numbers",
    "dot_dimension_numbers",
    "ragged_dot_dimension_numbers",
    "scatter_dimension_numbers",
];

/// When a method fails, `at` is the place of the fault.
#[derive(Default)]
struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    types: Vec<Type>,
    /// The values in scope.
    values: FxHashMap<&'a str, Range<ValueId>>,
    /// Their names, in the order of definition.
    names: Vec<&'a str>,
    type_aliases: FxHashMap<&'a str, Type>,
    locations: FxHashMap<&'a str, locations::Alias>,
}

/// A block's argument, before it is in scope.
#[derive(Clone)]
struct Argument<'a> {
    name: &'a str,
    ty: Type,
    location: Rc<Location>,
}

pub fn recognises(text: &str) -> bool {
    let mut parser = Parser { text, ..Parser::default() };
    let starts = ["module", "builtin.module", "func.func", "\"builtin.module\"", "\"func.func\"", "sdy.mesh"];
    starts.iter().any(|start| parser.sees(start))
        || (parser.name("#").or_else(|_| parser.name("!")).is_ok() && parser.sees("="))
}

pub fn read(text: Cow<'_, str>) -> Result<Program<'_>> {
    let mut parser = Parser { text: &text, locations: locations::find_aliases(&text), ..Parser::default() };
    let operations = parser.file().map_err(|error| error.at(place(&text, parser.at)))?;
    let types = parser.types;
    Ok(Program { operations, types, text: Some(text) })
}

pub fn read_type(text: &str) -> Result<Type> {
    Parser { text, ..Parser::default() }.ty()
}

impl<'a> Parser<'a> {
    fn file(&mut self) -> Result<Vec<Operation>> {
        let mut operations = Vec::new();
        while let Some(next) = self.peek() {
            match next {
                b'#' => {
                    self.name("#")?;
                    self.expect("=")?;
                    if !self.eat("loc") {
                        return Err(Error::unimplemented("only locations and types may have aliases"));
                    }
                    self.skip_brackets()?;
                }
                b'!' => {
                    let name = self.name("!")?;
                    self.expect("=")?;
                    let ty = self.ty()?;
                    self.type_aliases.insert(name, ty);
                }
                _ => operations.push(self.operation()?),
            }
        }
        Ok(operations)
    }

    fn define(&mut self, name: &'a str, values: Range<ValueId>) -> Result<()> {
        ensure!(self.values.insert(name, values).is_none(), "%{name} is defined twice");
        self.names.push(name);
        Ok(())
    }

    fn operand(&mut self) -> Result<ValueId> {
        let name = self.name("%")?;
        let index = if self.text[self.at..].starts_with('#') && self.eat("#") { self.integer()? } else { 0 };
        let mut values =
            self.values.get(name).ok_or_else(|| Error::invalid(format!("%{name} is not defined")))?.clone();
        let value = usize::try_from(index).ok().and_then(|index| values.nth(index));
        value.ok_or_else(|| Error::invalid(format!("%{name} has no result {index}")))
    }

    /// `%name: type {attributes} loc(...)`
    fn argument(&mut self) -> Result<(Argument<'a>, Attribute)> {
        let name = self.name("%")?;
        self.expect(":")?;
        let (ty, attributes) = self.annotated_type()?;
        Ok((Argument { name, ty, location: self.trailing_location()? }, attributes))
    }

    fn annotated_type(&mut self) -> Result<(Type, Attribute)> {
        let ty = self.ty()?;
        Ok((ty, Attribute::Dictionary(if self.sees("{") { self.entries()? } else { Vec::new() }.into())))
    }

    fn arguments(&mut self) -> Result<Vec<Argument<'a>>> {
        self.list("(", ")", |p| Ok(p.argument()?.0))
    }

    /// A region in braces, whose arguments are given or follow a label.
    fn region(&mut self, mut arguments: Vec<Argument<'a>>) -> Result<Region> {
        self.expect("{")?;
        if self.sees("^") {
            self.name("^")?;
            if self.sees("(") {
                arguments = self.arguments()?;
            }
            self.expect(":")?;
        }
        let (outer, first, mut region) = (self.names.len(), self.types.len(), Region::default());
        for Argument { name, ty, location } in arguments {
            self.define(name, self.types.len()..self.types.len() + 1)?;
            self.types.push(ty);
            region.locations.push(location);
        }
        region.arguments = first..self.types.len();
        while !self.eat("}") {
            if self.sees("^") {
                return Err(Error::unimplemented("a region has several blocks"));
            }
            region.operations.push(self.nested(Self::operation)?);
        }
        for name in self.names.drain(outer..) {
            self.values.remove(name);
        }
        Ok(region)
    }

    fn regions(&mut self) -> Result<Vec<Region>> {
        self.list("(", ")", |p| p.region(Vec::new()))
    }

    /// `%a, %b:2 =`, as names and counts.
    fn result_names(&mut self) -> Result<Vec<(&'a str, usize)>> {
        let mut names = Vec::new();
        while self.sees("%") {
            let name = self.name("%")?;
            let count = if self.eat(":") { self.integer()? } else { 1 };
            names.push((
                name,
                u32::try_from(count).map_err(|_| Error::invalid("a bad count of results"))? as usize,
            ));
            if !self.eat(",") {
                self.expect("=")?;
                break;
            }
        }
        Ok(names)
    }

    fn operation(&mut self) -> Result<Operation> {
        self.rest();
        let mut operation = Operation { offset: self.at, ..Operation::default() };
        let names = self.result_names()?;
        let count = names.iter().map(|(_, count)| count).sum();
        let results =
            if self.sees("\"") { self.generic(&mut operation)? } else { self.pretty(&mut operation, count)? };
        ensure!(
            names.is_empty() || count == results.len(),
            "{count} results are named, but there are {}",
            results.len()
        );
        operation.location = self.trailing_location()?;
        flatten(&mut operation);
        let mut next = self.types.len();
        operation.results = next..next + results.len();
        self.types.extend(results);
        for (name, count) in names {
            self.define(name, next..next + count)?;
            next += count;
        }
        Ok(operation)
    }

    /// `"name"(operands) <{properties}> (regions) {attributes} : type`, giving the results' types.
    fn generic(&mut self, operation: &mut Operation) -> Result<Vec<Type>> {
        operation.name = self.key()?.into();
        operation.operands = self.list("(", ")", Self::operand)?;
        if self.eat("<") {
            operation.attributes = self.entries()?;
            self.expect(">")?;
        }
        if self.sees("(") {
            operation.regions = self.regions()?;
        }
        if self.sees("{") {
            operation.attributes.extend(self.entries()?);
        }
        self.expect(":")?;
        self.function_type()
    }
}

fn flatten(operation: &mut Operation) {
    let mut fields = Vec::new();
    for (name, value) in &operation.attributes {
        if let Attribute::Dictionary(entries) = value
            && FLATTENED.contains(&&**name)
        {
            let renamed =
                |name: &Rc<str>| if **name == *"handle" { "channel_id".into() } else { name.clone() };
            fields.extend(entries.iter().map(|(name, value)| (renamed(name), value.clone())));
        }
    }
    operation.attributes.extend(fields);
}

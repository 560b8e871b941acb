//! The walk over a region, and what the rule for one operation sees.

use super::{Importer, frontend_attributes, table};
use crate::attribute::{Attribute, Dictionary, FromAttribute};
use crate::tree::{Location, Operation, Region, ValueId};
use phlox_hlo::{Builder, Info, Op, Value};
use phlox_shape::{ArrayShape, Error, Result, Shape, ensure};
use rustc_hash::FxHashMap;
use std::{cell::RefCell, sync::Arc};

/// A computation under construction.
pub(super) struct Scope<'a, 'b> {
    pub importer: &'a Importer<'a>,
    pub b: &'b Builder<'b>,
    values: RefCell<FxHashMap<ValueId, Value<'b>>>,
}

/// An operation, with the values of its operands.
pub(super) struct Site<'a, 'b> {
    pub scope: &'a Scope<'a, 'b>,
    pub b: &'b Builder<'b>,
    pub operation: &'a Operation,
    pub attributes: Dictionary<'a>,
    pub operands: Vec<Value<'b>>,
}

/// The values of an operation's results.
pub(super) type Results<'b> = Result<Vec<Value<'b>>>;

pub(super) fn info(location: &Location) -> Info {
    let mut info = Info::default();
    info.metadata.op_type = location.kind.to_string();
    info.metadata.op_name = location.name.to_string();
    info.metadata.source_file = location.file.to_string();
    info.metadata.source_line = location.line;
    info
}

/// HLO gives several results, or none, as a tuple.
pub(super) fn pack<'b>(b: &'b Builder<'b>, values: &[Value<'b>]) -> Value<'b> {
    if let [only] = values { *only } else { b.tuple(values) }
}

impl<'a, 'b> Scope<'a, 'b> {
    pub fn new(importer: &'a Importer<'a>, b: &'b Builder<'b>) -> Self {
        Self { importer, b, values: RefCell::default() }
    }

    pub fn shape(&self, value: ValueId) -> Result<&'a Shape> {
        self.importer.program.types[value].shape()
    }

    pub fn bind(&self, ids: impl IntoIterator<Item = ValueId>, values: impl IntoIterator<Item = Value<'b>>) {
        self.values.borrow_mut().extend(ids.into_iter().zip(values));
    }

    pub fn value(&self, id: ValueId) -> Result<Value<'b>> {
        if let Some(&value) = self.values.borrow().get(&id) {
            return Ok(value);
        }
        let outside =
            || Error::unimplemented("only loops and branches may use values from outside their regions");
        let tensor = self.importer.constants.get(&id).ok_or_else(outside)?;
        let value = self.b.constant(tensor.values.clone());
        let value = if tensor.is_splat() { value.splat(tensor.shape.dims()) } else { value };
        self.bind([id], [value]);
        Ok(value)
    }

    /// The region as a whole computation, whose parameters are its arguments.
    pub fn function(&self, region: &Region) -> Result<Value<'b>> {
        self.b.set_info(Arc::default());
        let parameters = region.arguments.clone().map(|id| Ok(self.b.parameter(self.shape(id)?.clone())));
        Ok(pack(self.b, &self.region(region, parameters.collect::<Result<_>>()?)?))
    }

    /// Adds the region's operations to this computation, and gives what it returns.
    pub fn region(&self, region: &Region, arguments: Vec<Value<'b>>) -> Results<'b> {
        let (wanted, given) = (region.arguments.len(), arguments.len());
        ensure!(wanted == given, "the region must have {given} arguments, but has {wanted}");
        self.bind(region.arguments.clone(), arguments);
        let last = region.operations.split_last().filter(|(last, _)| last.name.ends_with(".return"));
        let (last, operations) = last.ok_or_else(|| Error::invalid("a region must end by returning"))?;
        for operation in operations {
            if operation.results.len() != 1 || !self.importer.constants.contains_key(&operation.results.start)
            {
                self.operation(operation).map_err(|error| self.importer.place(operation, error))?;
            }
        }
        self.b.set_info(Arc::new(info(&last.location)));
        self.operands(last).map_err(|error| self.importer.place(last, error))
    }

    fn operands(&self, operation: &Operation) -> Results<'b> {
        operation.operands.iter().map(|&id| self.value(id)).collect()
    }

    fn operation(&self, operation: &Operation) -> Result<()> {
        let (attributes, mut info) = (operation.attributes(), info(&operation.location));
        info.frontend_attributes.extend(frontend_attributes(attributes)?);
        if self.importer.partitions > 1
            && let Ok(rule) = attributes.get::<&str>("sdy.sharding_rule")
        {
            info.frontend_attributes.insert("xla.sdy.sharding_rule".into(), rule.into());
        }
        info.sharding = self.importer.owner(operation)?;
        self.b.set_info(Arc::new(info));
        let site =
            Site { scope: self, b: self.b, operation, attributes, operands: self.operands(operation)? };
        let results = table::import(&site)?;
        // A failure in the builder shows as a result of the wrong shape.
        self.check(operation, &results)
            .map_err(|error| self.importer.builder.take_patch().err().unwrap_or(error))?;
        self.bind(operation.results.clone(), site.annotate(results)?);
        Ok(())
    }

    fn check(&self, operation: &Operation, results: &[Value]) -> Result<()> {
        let (declared, count) = (operation.results.len(), results.len());
        ensure!(declared == count, "it is declared with {declared} results, but has {count}");
        for (id, result) in operation.results.clone().zip(results) {
            // These only pass values on, in builtin types that may have no stable encoding.
            if !operation.name.starts_with("sdy.") && !operation.name.starts_with("builtin.") {
                let (declared, actual) = (self.shape(id)?, result.shape());
                ensure!(
                    declared.compatible(&actual),
                    "the result is declared as {declared}, but is {actual}"
                );
            }
        }
        Ok(())
    }
}

impl<'a, 'b> Site<'a, 'b> {
    pub fn get<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        self.attributes.get(name)
    }

    pub fn or_default<T: FromAttribute<'a> + Default>(&self, name: &str) -> Result<T> {
        self.attributes.or_default(name)
    }

    /// The case of an enumeration, whose name `decode` knows.
    pub fn case<T>(&self, name: &str, decode: impl Fn(&str) -> Option<T>) -> Result<T> {
        let case: &str = self.get(name)?;
        decode(case).ok_or_else(|| Error::invalid(format!("`{name}` cannot be {case}")))
    }

    pub fn exactly<const N: usize>(&self) -> Result<[Value<'b>; N]> {
        let count = self.operands.len();
        self.operands[..]
            .try_into()
            .map_err(|_| Error::invalid(format!("expected {N} operands, found {count}")))
    }

    /// The integers of an operand that must be a constant.
    pub fn known<T: for<'t> FromAttribute<'t>>(&self, operand: usize) -> Result<T> {
        let tensor =
            self.operation.operands.get(operand).and_then(|id| self.scope.importer.constants.get(id));
        let tensor =
            tensor.ok_or_else(|| Error::unimplemented(format!("operand {operand} must be a constant")))?;
        Attribute::integers(tensor.integers()?).to()
    }

    pub fn region(&self, index: usize) -> Result<&'a Region> {
        self.operation.regions.get(index).ok_or_else(|| Error::invalid(format!("region {index} is missing")))
    }

    pub fn result_shapes(&self) -> Result<Vec<Shape>> {
        self.operation.results.clone().map(|id| self.scope.shape(id).cloned()).collect()
    }

    /// The declared results as one HLO shape.
    pub fn result(&self) -> Result<Shape> {
        self.result_shapes().map(pack_shapes)
    }

    pub fn result_array(&self) -> Result<ArrayShape> {
        self.result()?.as_array().cloned()
    }

    /// The results that an HLO value stands for.
    pub fn unpack(&self, value: Value<'b>) -> Vec<Value<'b>> {
        if self.operation.results.len() == 1 { vec![value] } else { value.elements() }
    }

    /// The operation as one HLO op on the same operands.
    pub fn emit(&self, op: Op) -> Results<'b> {
        self.emit_on(op, &self.operands)
    }

    pub fn emit_on(&self, op: Op, operands: &[Value<'b>]) -> Results<'b> {
        Ok(self.unpack(self.b.op_with_shape(op, operands, self.result()?)))
    }
}

pub(super) fn pack_shapes(mut shapes: Vec<Shape>) -> Shape {
    if shapes.len() == 1 { shapes.remove(0) } else { Shape::tuple(shapes) }
}

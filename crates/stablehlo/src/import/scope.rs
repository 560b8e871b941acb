//! The walk over a region, and what the rule for one operation sees.

use super::{Importer, frontend_attributes, refine, table};
use crate::attribute::{Attribute, Dictionary, FromAttribute, Tensor};
use crate::tree::{Location, Operation, Region, Type, ValueId};
use phlox_hlo::{Builder, Info, Op, Value};
use phlox_shape::{ArrayShape, ElementType, Error, Result, Shape, ensure};
use rustc_hash::FxHashMap;
use std::{borrow::Cow, cell::RefCell, sync::Arc};

/// A computation under construction.
pub(super) struct Scope<'a, 'b> {
    pub importer: &'a Importer<'a>,
    pub b: &'b Builder<'b>,
    values: RefCell<FxHashMap<ValueId, Value<'b>>>,
}

/// An operation, with the values of its operands.
#[derive(Clone)]
pub(super) struct Site<'a, 'b> {
    pub scope: &'a Scope<'a, 'b>,
    pub b: &'b Builder<'b>,
    pub operation: &'a Operation,
    pub attributes: Dictionary<'a>,
    pub operands: Vec<Value<'b>>,
    /// The types of the results.
    pub declared: Cow<'a, [Type]>,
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
        let value = match self.importer.constants.get(&id) {
            // A quantised type says whether its integers have a sign, whatever their attribute says.
            Some(tensor) => match self.importer.program.types[id].quantisation() {
                Some(q) if q.storage != tensor.shape.ty() => self.constant(tensor).bitcast_convert(q.storage),
                _ => self.constant(tensor),
            },
            None => self.b.constant(self.importer.known(id).ok_or_else(outside)?),
        };
        self.bind([id], [value]);
        Ok(value)
    }

    pub fn constant(&self, tensor: &Tensor) -> Value<'b> {
        let value = self.b.constant(tensor.values.clone());
        if tensor.is_splat() { value.splat(tensor.shape.dims()) } else { value }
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
        let is_constant =
            |it: &Operation| it.results.len() == 1 && self.importer.constants.contains_key(&it.results.start);
        self.importer.within_limits(region.operations.len(), || {
            operations.iter().filter(|operation| !is_constant(operation)).try_for_each(|operation| {
                self.operation(operation).map_err(|error| self.importer.place(operation, error))
            })
        })?;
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
        let site = Site::new(self, operation, self.operands(operation)?);
        self.importer.learn(operation.results.clone(), std::iter::repeat(None));
        let results = table::import(&site)?;
        // A failure in the builder shows as a result of the wrong shape.
        self.check(operation, &results)
            .map_err(|error| self.importer.builder.take_patch().err().unwrap_or(error))?;
        refine::fold(&site, &results)?;
        self.bind(operation.results.clone(), site.annotate(results)?);
        Ok(())
    }

    fn check(&self, operation: &Operation, results: &[Value]) -> Result<()> {
        let (declared, count) = (operation.results.len(), results.len());
        ensure!(declared == count, "it is declared with {declared} results, but has {count}");
        for (id, result) in operation.results.clone().zip(results) {
            // These only pass values on, in builtin types that may have no stable encoding.
            if !operation.name.starts_with("sdy.") && !operation.name.starts_with("builtin.") {
                self.importer.program.types[id].admit("the result", &result.shape())?;
            }
        }
        Ok(())
    }
}

impl<'a, 'b> Site<'a, 'b> {
    pub fn new(scope: &'a Scope<'a, 'b>, operation: &'a Operation, operands: Vec<Value<'b>>) -> Self {
        let declared = Cow::Borrowed(&scope.importer.program.types[operation.results.clone()]);
        Self { scope, b: scope.b, operation, attributes: operation.attributes(), operands, declared }
    }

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

    /// The integers of an operand that must be a constant, or follow from the program's sizes.
    pub fn known<T: for<'t> FromAttribute<'t>>(&self, operand: usize) -> Result<T> {
        let id = self.operation.operands.get(operand);
        let id = *id.ok_or_else(|| Error::invalid(format!("operand {operand} is missing")))?;
        self.known_value(id).map_err(|error| error.at(format_args!("operand {operand}")))
    }

    pub fn known_value<T: for<'t> FromAttribute<'t>>(&self, id: ValueId) -> Result<T> {
        let integers = match (self.scope.importer.constants.get(&id), self.scope.importer.known(id)) {
            (Some(tensor), _) => tensor.integers(),
            (_, Some(values)) => Tensor { shape: values.shape().clone(), values }.integers(),
            _ => Err(Error::unimplemented("it must be a constant, or follow from the arguments' sizes")),
        };
        Attribute::integers(integers?).to()
    }

    pub fn known_scalar(&self, operand: usize) -> Result<i64> {
        let [value] = self.known::<Vec<i64>>(operand)?[..] else {
            return Err(Error::invalid(format!("operand {operand} must be one integer")));
        };
        Ok(value)
    }

    pub fn region(&self, index: usize) -> Result<&'a Region> {
        self.operation.regions.get(index).ok_or_else(|| Error::invalid(format!("region {index} is missing")))
    }

    pub fn result_shapes(&self) -> Result<Vec<Shape>> {
        self.declared.iter().map(|ty| ty.shape().cloned()).collect()
    }

    /// The declared results, of which only the types count: symbolic sizes are 0.
    pub fn result_types(&self) -> Result<Vec<Shape>> {
        let one = |ty: &Type| match ty.symbolic() {
            Some(symbolic) => Ok(Shape::array(symbolic.ty, vec![0; symbolic.dims.len()])),
            None => ty.shape().cloned(),
        };
        self.declared.iter().map(one).collect()
    }

    pub fn result_type(&self) -> Result<ElementType> {
        Ok(pack_shapes(self.result_types()?).as_array()?.ty())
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
        let takes_sizes = matches!(
            op,
            Op::Broadcast { .. }
                | Op::Collective(_)
                | Op::Iota { .. }
                | Op::Reshape
                | Op::Rng(_)
                | Op::RngBitGenerator(_)
        );
        let declared = if takes_sizes { self.result_shapes() } else { self.result_types() };
        Ok(self.unpack(self.b.op_with_shape(op, operands, pack_shapes(declared?))))
    }
}

pub(super) fn pack_shapes(mut shapes: Vec<Shape>) -> Shape {
    if shapes.len() == 1 { shapes.remove(0) } else { Shape::tuple(shapes) }
}

//! What specialising a program on its sizes takes: the small integers that are known, and a copy of each function for
//! each way in which it is called. The shapes themselves come from the builder's inference.

use super::scope::{Scope, Site, pack};
use super::{Importer, body, table};
use crate::tree::{MAX_NESTING, Operation, Type, ValueId, too_deep};
use phlox_hlo::{Builder, ComputationId, Value};
use phlox_shape::{Array, ArrayShape, ElementType, Error, MAX_RANK, Result, Scalar, Shape, ensure};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

/// Enough for the padding of every dimension.
const MAX_KNOWN_ELEMENTS: usize = 2 * MAX_RANK;

/// How many ops the copies of functions may add. Each call can double their number.
const MAX_COPIED_OPS: usize = 1 << 20;

/// The ops that are folded, besides the element-wise ones.
const FOLDED: &[&str] = &[
    "broadcast",
    "broadcast_in_dim",
    "clamp",
    "compare",
    "concatenate",
    "convert",
    "dynamic_broadcast_in_dim",
    "dynamic_reshape",
    "dynamic_slice",
    "gather",
    "iota",
    "pad",
    "real_dynamic_slice",
    "reshape",
    "reverse",
    "select",
    "slice",
    "transpose",
];

/// For each of some values, what it is if that is known.
pub(super) type Known = Vec<Option<Array>>;

type Call = (*const Operation, Vec<Shape>, Known);

#[derive(Default)]
pub(super) struct Refinement {
    /// For the copy of each function that is being made, or was made last.
    known: RefCell<FxHashMap<ValueId, Array>>,
    copies: RefCell<FxHashMap<Call, (ComputationId, Known)>>,
    /// The regions and functions that are open.
    depth: Cell<usize>,
    ops: Cell<usize>,
}

fn is_small(shape: &ArrayShape) -> bool {
    (shape.ty().is_integer() || shape.ty() == ElementType::Pred) && shape.elements() <= MAX_KNOWN_ELEMENTS
}

impl Importer<'_> {
    /// A small array of integers, if the program is being specialised and its value is known.
    pub fn known(&self, id: ValueId) -> Option<Array> {
        let refinement = self.refinement.as_ref()?;
        let Some(tensor) = self.constants.get(&id) else {
            return refinement.known.borrow().get(&id).cloned();
        };
        let (shape, step) = (&tensor.shape, usize::from(!tensor.is_splat()));
        let is_plain = is_small(shape) && self.program.types[id].quantisation().is_none();
        is_plain.then(|| Array::from_fn(shape.ty(), shape.dims(), |i| tensor.values.bits(i * step)).ok())?
    }

    pub fn all_known(&self, ids: &[ValueId]) -> Known {
        ids.iter().map(|&id| self.known(id)).collect()
    }

    /// Replaces what is known of these values.
    pub fn learn(
        &self,
        ids: impl IntoIterator<Item = ValueId>,
        values: impl IntoIterator<Item = Option<Array>>,
    ) {
        let Some(refinement) = &self.refinement else { return };
        for (id, value) in ids.into_iter().zip(values) {
            match value {
                Some(value) => refinement.known.borrow_mut().insert(id, value),
                None => refinement.known.borrow_mut().remove(&id),
            };
        }
    }

    /// Imports a region of so many ops, within the limits.
    pub fn within_limits<T>(&self, count: usize, import: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(Refinement { depth, ops, .. }) = &self.refinement else { return import() };
        if depth.get() == MAX_NESTING {
            return Err(too_deep());
        }
        ops.set(ops.get() + count);
        if ops.get() > MAX_COPIED_OPS + 2 * self.program.types.len() {
            return Err(Error::exhausted(format!(
                "specialising adds more than the limit of {MAX_COPIED_OPS} ops"
            )));
        }
        depth.set(depth.get() + 1);
        let imported = import();
        depth.set(depth.get() - 1);
        imported
    }

    /// The function for arguments of these shapes and values, and what is known of its results.
    pub fn callee(&self, name: &str, shapes: Vec<Shape>, known: Known) -> Result<(ComputationId, Known)> {
        let function = self.function(name)?;
        let Some(refinement) = &self.refinement else {
            let id =
                self.functions.get(name).ok_or_else(|| Error::invalid(format!("@{name} is not reached")))?;
            return Ok((*id, Vec::new()));
        };
        let (region, call) = (body(function)?, (std::ptr::from_ref(function), shapes, known));
        if let Some(copy) = refinement.copies.borrow().get(&call) {
            return Ok(copy.clone());
        }
        for (i, (id, shape)) in region.arguments.clone().zip(&call.1).enumerate() {
            self.program.types[id].admit(&format!("argument {i}"), shape)?;
        }
        self.learn(region.arguments.clone(), call.2.iter().cloned().chain(std::iter::repeat(None)));
        let id = self.computation(name, |scope| {
            scope.b.set_info(Arc::default());
            let parameters = call.1.iter().map(|shape| scope.b.parameter(shape.clone())).collect();
            Ok(pack(scope.b, &scope.region(region, parameters)?))
        })?;
        let copy = (id, self.all_known(region.returned()));
        refinement.copies.borrow_mut().insert(call, copy.clone());
        Ok(copy)
    }
}

/// Records the operation's result, if it follows from shapes and known values.
pub(super) fn fold(site: &Site, results: &[Value]) -> Result<()> {
    let (importer, operation) = (site.scope.importer, site.operation);
    let name = operation.name.strip_prefix("stablehlo.").unwrap_or_default();
    if importer.refinement.is_none() {
        return Ok(());
    }
    let passes_on = results.len() == site.operands.len()
        && results.iter().zip(&site.operands).all(|(result, operand)| result.id() == operand.id());
    let known = match results {
        _ if passes_on || name == "optimization_barrier" => importer.all_known(&operation.operands),
        [_] if name == "get_dimension_size" => {
            let (dim, shape) = (site.get("dimension")?, site.exactly::<1>()?[0].shape());
            let shape = shape.as_array()?;
            let size = shape.dims().get(dim).filter(|_| !shape.is_dynamic_dim(dim));
            vec![size.map(|&size| Array::from_scalar(ElementType::S32, Scalar::Int(size as i128)))]
        }
        [result] if result.shape().as_array().is_ok_and(is_small) && !site.is_quantised() => {
            let is_folded = FOLDED.contains(&name) || table::elementwise(name).is_some();
            let operands: Option<Vec<_>> = operation.operands.iter().map(|&id| importer.known(id)).collect();
            vec![operands.filter(|_| is_folded).map(|operands| evaluate(site, operands)).transpose()?]
        }
        _ => return Ok(()),
    };
    // A call or a branch may have said more.
    let learnt = operation.results.clone().zip(known).filter(|(_, value)| value.is_some());
    learnt.for_each(|(id, value)| importer.learn([id], [value]));
    Ok(())
}

/// Imports the operation again, by itself and on constants, and interprets it.
fn evaluate(site: &Site, operands: Vec<Array>) -> Result<Array> {
    let b = Builder::exact("sizes");
    let scope = Scope::new(site.scope.importer, &b);
    let operands = operands.into_iter().map(|operand| b.constant(operand)).collect();
    let module = b.finish(pack(&b, &table::import(&Site::new(&scope, site.operation, operands))?))?;
    phlox_interpreter::evaluate(&module, &[], &Default::default())?.as_array().cloned()
}

impl<'a, 'b> Site<'a, 'b> {
    /// The same operation, in which the last results have the sizes that these operands hold.
    pub fn sized_by(&self, operands: &[usize]) -> Result<Self> {
        let mut site = self.clone();
        ensure!(operands.len() <= site.declared.len(), "there are more shapes than results");
        for (ty, &operand) in site.declared.to_mut().iter_mut().rev().zip(operands.iter().rev()) {
            if let Some(symbolic) = ty.symbolic() {
                let shape = Shape::array(symbolic.ty, self.known::<Vec<usize>>(operand)?);
                *ty = shape.validate().map(|()| Type::Value(shape))?;
            }
        }
        Ok(site)
    }

    /// The same operation on only its first operands.
    pub fn first(mut self, count: usize) -> Self {
        self.operands.truncate(count);
        self
    }
}

/// JAX's `shape_assertion`: a condition, and the values for the `{0}`, `{1}`, ... of its message.
pub(super) fn assertion(site: &Site) -> Result<()> {
    if site.known_scalar(0)? != 0 {
        return Ok(());
    }
    let (mut rest, mut message) = (site.get::<&str>("error_message")?, String::new());
    while let Some((before, after)) = rest.split_once('{') {
        message += before;
        let digits = after.bytes().take_while(u8::is_ascii_digit).count();
        let number = after[..digits].parse::<u16>().ok().filter(|_| after[digits..].starts_with('}'));
        rest = match number.and_then(|number| site.known_scalar(usize::from(number) + 1).ok()) {
            Some(value) => {
                message += &value.to_string();
                &after[digits + 1..]
            }
            None => {
                message.push('{');
                after
            }
        };
    }
    Err(Error::invalid(message + rest))
}

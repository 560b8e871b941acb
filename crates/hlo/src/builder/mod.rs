//! Builds modules, and additions to them, inferring each shape.

mod number;
mod ops;
mod value;

pub use value::{Operand, Value};

use crate::infer::{Inputs, Signature, infer};
use crate::{Computation, ComputationId, Info, InstrId, Instruction, Module, Op};
use phlox_shape::{Error, Result, Shape, ensure};
use smallvec::SmallVec;
use std::{
    cell::{Cell, OnceCell, RefCell},
    sync::Arc,
};

/// Builds a computation and those that it calls.
///
/// No op returns an error. The builder keeps the first one, and reports it at the end.
///
/// ```
/// use phlox_hlo::{BinaryOp, Builder};
/// use phlox_shape::{ElementType, Shape};
///
/// let b = Builder::new("softmax");
/// let x = b.parameter(Shape::array(ElementType::F32, [8, 100]));
/// let e = (x - x.fold(BinaryOp::Maximum, f64::NEG_INFINITY, &[1]).broadcast(&[8, 100], &[0])).exp();
/// let module = b.finish(e / e.sum(&[1]).broadcast(&[8, 100], &[0]))?;
/// assert_eq!(module.entry().result_shape().to_string(), "f32[8,100]");
/// assert_eq!(module.cost().transcendentals, 800.0);
/// # Ok::<(), phlox_shape::Error>(())
/// ```
pub struct Builder<'a> {
    name: &'a str,
    module: Option<&'a Module>,
    /// What precedes the new instructions.
    base: Option<&'a Computation>,
    /// The outermost builder, which keeps the computations and the error for the nested ones.
    outermost: Option<&'a Builder<'a>>,
    info: RefCell<Arc<Info>>,
    instructions: RefCell<Vec<Instruction>>,
    parameters: Cell<usize>,
    computations: RefCell<Vec<Computation>>,
    error: OnceCell<Error>,
}

/// What a builder added. The ids continue those of the computation and the module that it extended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Patch {
    /// The new instructions.
    pub instructions: Vec<Instruction>,
    /// The new computations.
    pub computations: Vec<Computation>,
}

impl<'a> Builder<'a> {
    /// Starts a module and its entry computation.
    pub fn new(name: &'a str) -> Self {
        Self::start(name, None, None, Arc::default())
    }

    /// Starts additions to `computation`, which may call the computations of `module`. Both must be well
    /// formed. New instructions get `info`. See [`Builder::existing`] and [`Builder::take_patch`].
    pub fn extend(module: &'a Module, computation: &'a Computation, info: Arc<Info>) -> Self {
        Self::start(computation.name(), Some(module), Some(computation), info)
    }

    fn start(
        name: &'a str,
        module: Option<&'a Module>,
        base: Option<&'a Computation>,
        info: Arc<Info>,
    ) -> Self {
        Self {
            name,
            module,
            base,
            outermost: None,
            info: RefCell::new(info),
            instructions: RefCell::default(),
            parameters: Cell::new(0),
            computations: RefCell::default(),
            error: OnceCell::new(),
        }
    }

    /// The verified module whose entry gives `root`, or the first error.
    pub fn finish(&self, root: Value) -> Result<Module> {
        ensure!(self.base.is_none() && self.outermost.is_none(), "only a new module's builder can finish it");
        let entry = self.take_computation(root);
        let mut module = Module::new(self.name);
        for computation in self.take_patch()?.computations.into_iter().chain([entry]) {
            module.push(computation);
        }
        module.verify()?;
        Ok(module)
    }

    /// Everything added so far, or the first error.
    pub fn take_patch(&self) -> Result<Patch> {
        match self.error.get() {
            Some(error) => Err(error.clone()),
            None => {
                Ok(Patch { instructions: self.instructions.take(), computations: self.computations.take() })
            }
        }
    }

    /// Builds another computation, for ops to call. `build` gives its result.
    pub fn computation(
        &self,
        name: &str,
        build: impl for<'b> FnOnce(&'b Builder<'b>) -> Value<'b>,
    ) -> ComputationId {
        let info = self.info.borrow().clone();
        let nested =
            Builder { outermost: Some(self.outermost()), ..Builder::start(name, self.module, None, info) };
        self.add_computation(nested.take_computation(build(&nested)))
    }

    /// Adds a well-formed computation, for ops to call.
    pub fn add_computation(&self, computation: Computation) -> ComputationId {
        let mut computations = self.outermost().computations.borrow_mut();
        computations.push(computation);
        ComputationId::new(self.first_computation() + computations.len() - 1)
    }

    /// Sets the names and annotations of the instructions that follow.
    pub fn set_info(&self, info: Arc<Info>) {
        self.info.replace(info);
    }

    /// The value of an instruction that is already there.
    pub fn existing(&self, id: InstrId) -> Value<'_> {
        Value { builder: self, id }
    }

    /// The next parameter.
    pub fn parameter(&self, shape: impl Into<Shape>) -> Value<'_> {
        self.op_with_shape(Op::Parameter(self.parameters.replace(self.parameters.get() + 1)), &[], shape)
    }

    /// Any op whose shape follows from its operands.
    pub fn op(&self, op: Op, operands: &[Value]) -> Value<'_> {
        self.add(op, operands, None)
    }

    /// Any op. `shape` supplies what the operands leave open, such as the type that a `convert` gives.
    pub fn op_with_shape(&self, op: Op, operands: &[Value], shape: impl Into<Shape>) -> Value<'_> {
        self.add(op, operands, Some(&shape.into()))
    }

    /// Appends an instruction as it is, unchecked.
    pub fn push(&self, instruction: Instruction) -> Value<'_> {
        let mut instructions = self.instructions.borrow_mut();
        instructions.push(instruction);
        self.existing(InstrId::new(self.base.map_or(0, Computation::len) + instructions.len() - 1))
    }

    fn add(&self, op: Op, operands: &[Value], declared: Option<&Shape>) -> Value<'_> {
        let shape = self.infer(&op, operands, declared).unwrap_or_else(|error| {
            self.fail(error.at(op.name()));
            Shape::Token
        });
        let ids: SmallVec<[_; 4]> = operands.iter().map(|operand| operand.id).collect();
        self.push(Instruction::with_info(op, &ids, shape, self.info.borrow().clone()))
    }

    fn infer(&self, op: &Op, operands: &[Value], declared: Option<&Shape>) -> Result<Shape> {
        ensure!(operands.iter().all(|&x| self.owns(x)), "an operand belongs to another computation");
        declared.map_or(Ok(()), Shape::validate)?;
        let shapes: SmallVec<[_; 4]> = operands.iter().map(|operand| operand.shape()).collect();
        let signatures = op.called().map(|id| self.signature(id)).collect::<Result<Vec<_>>>()?;
        let operands: SmallVec<[_; 4]> = shapes.iter().collect();
        let callees: SmallVec<[_; 2]> = signatures.iter().collect();
        let shape = infer(op, &Inputs { operands: &operands, callees: &callees, declared })?;
        shape.validate()?;
        Ok(crate::axes::with_dynamic_dims(op, &operands, shape))
    }

    fn signature(&self, id: ComputationId) -> Result<Signature> {
        let added = self.outermost().computations.borrow();
        let computation = match id.index().checked_sub(self.first_computation()) {
            Some(index) => added.get(index),
            None => self.module.map(|module| &module[id]),
        };
        let computation = computation.filter(|computation| computation.root().index() < computation.len());
        computation.map(Signature::of).ok_or_else(|| Error::invalid("the called computation does not exist"))
    }

    /// Reads an instruction's shape. One that does not exist reads as a token, which no array op accepts.
    fn with_shape<T>(&self, id: InstrId, read: impl FnOnce(&Shape) -> T) -> T {
        match self.base {
            Some(base) if id.index() < base.len() => read(&base[id].shape),
            base => {
                let index = id.index() - base.map_or(0, Computation::len);
                read(self.instructions.borrow().get(index).map_or(&Shape::Token, |added| &added.shape))
            }
        }
    }

    fn take_computation(&self, root: Value) -> Computation {
        if !self.owns(root) {
            self.fail(Error::invalid("the result belongs to another computation"));
        }
        let mut computation = Computation::new(self.name);
        for instruction in self.instructions.take() {
            computation.push(instruction);
        }
        computation.set_root(root.id);
        computation
    }

    fn owns(&self, value: Value) -> bool {
        std::ptr::addr_eq(self, value.builder)
    }

    fn outermost(&self) -> &Builder<'_> {
        self.outermost.unwrap_or(self)
    }

    fn first_computation(&self) -> usize {
        self.module.map_or(0, |module| module.ids().len())
    }

    fn fail(&self, error: Error) {
        self.outermost().error.get_or_init(|| error.at(format_args!("computation {}", self.name)));
    }
}

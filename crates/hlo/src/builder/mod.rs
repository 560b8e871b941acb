//! Builds modules, and additions to them, inferring each shape.

mod activation;
mod arrange;
mod broadcast;
mod control;
mod debug;
mod einsum;
mod index;
mod number;
mod operators;
mod ops;
mod place;
mod random;
mod reduce;
mod region;
mod sort;
mod value;
mod window;

pub use value::{Operand, Value};
pub use window::WindowOptions;

use crate::infer::{Inputs, Signature, infer};
use crate::{Computation, ComputationId, Info, InstrId, Instruction, Module, Op};
use phlox_shape::{Error, Result, Shape, ensure};
use place::Places;
use region::Region;
use smallvec::SmallVec;
use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    sync::Arc,
};

/// Builds a computation and those that it calls.
///
/// No op returns an error. The builder keeps the first one, and reports it at the end. The error, and each
/// instruction's metadata, name the file and line that asked for the op.
///
/// ```
/// use phlox_hlo::Builder;
/// use phlox_shape::{ElementType, Shape};
///
/// let b = Builder::new("softmax");
/// let x = b.parameter(Shape::array(ElementType::F32, [8, 100]));
/// let e = (x - x.max_keepdim(&[1])).exp();
/// let module = b.finish(e / e.sum_keepdim(&[1]))?;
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
    /// Whether dimensions must agree as HLO asks. For a pass or an importer, a mismatch is a fault to report.
    is_exact: bool,
    places: Places,
    /// The loop bodies and branches that are being built, the innermost last.
    regions: RefCell<Vec<Region>>,
    /// By scope. What does not depend on a region's argument may still be used after it.
    ended: RefCell<BTreeMap<u32, Region>>,
    regions_opened: Cell<u32>,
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
        Self { is_exact: false, places: Places::new(true), ..Self::exact(name) }
    }

    /// As [`Builder::new`] for an importer: it records no Rust lines, and broadcasts only scalars.
    #[doc(hidden)]
    pub fn exact(name: &'a str) -> Self {
        Self::start(name, None, None, Arc::default())
    }

    /// Starts additions to `computation`, which may call the computations of `module`. Both must be well
    /// formed. New instructions get `info`. See [`Builder::existing`] and [`Builder::take_patch`].
    ///
    /// Being meant for passes, this builder records no Rust lines, and its operators broadcast only scalars.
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
            is_exact: true,
            places: Places::new(false),
            regions: RefCell::default(),
            ended: RefCell::default(),
            regions_opened: Cell::new(0),
        }
    }

    /// The verified module whose entry gives `root`, or the first error.
    #[track_caller]
    pub fn finish(&self, root: Value) -> Result<Module> {
        let is_new = self.base.is_none() && self.outermost.is_none() && self.scope() == 0;
        ensure!(is_new, "only a new module's builder can finish it");
        self.places.note();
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
    #[track_caller]
    pub fn computation(
        &self,
        name: &str,
        build: impl for<'b> FnOnce(&'b Builder<'b>) -> Value<'b>,
    ) -> ComputationId {
        let info = self.info.borrow().clone();
        self.places.note();
        let nested = Builder {
            outermost: Some(self.outermost()),
            is_exact: self.is_exact,
            places: self.places.clone(),
            ..Builder::start(name, self.module, None, info)
        };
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
        self.places.forget_info();
    }

    /// The value of an instruction that is already there.
    pub fn existing(&self, id: InstrId) -> Value<'_> {
        Value { builder: self, scope: self.scope(), id }
    }

    /// The next parameter. One that a loop body or a branch asks for is still the whole computation's.
    #[track_caller]
    pub fn parameter(&self, shape: impl Into<Shape>) -> Value<'_> {
        let (number, regions) = (self.parameters.replace(self.parameters.get() + 1), self.regions.take());
        let parameter = self.op_with_shape(Op::Parameter(number), &[], shape);
        self.regions.replace(regions);
        parameter
    }

    /// Any op whose shape follows from its operands.
    #[track_caller]
    pub fn op(&self, op: Op, operands: &[Value]) -> Value<'_> {
        self.add(op, operands, None)
    }

    /// Any op. `shape` supplies what the operands leave open, such as the type that a `convert` gives.
    #[track_caller]
    pub fn op_with_shape(&self, op: Op, operands: &[Value], shape: impl Into<Shape>) -> Value<'_> {
        self.add(op, operands, Some(&shape.into()))
    }

    /// Appends an instruction as it is, unchecked.
    pub fn push(&self, instruction: Instruction) -> Value<'_> {
        if let Some(region) = self.regions.borrow_mut().last_mut() {
            return Value { builder: self, scope: region.scope, id: region.computation.push(instruction) };
        }
        let mut instructions = self.instructions.borrow_mut();
        instructions.push(instruction);
        self.existing(InstrId::new(self.base.map_or(0, Computation::len) + instructions.len() - 1))
    }

    /// A copy of a computation that ops may call.
    #[doc(hidden)]
    pub fn callee(&self, id: ComputationId) -> Result<Computation> {
        self.with_callee(id, Computation::clone)
    }

    #[track_caller]
    fn add(&self, op: Op, operands: &[Value], declared: Option<&Shape>) -> Value<'_> {
        self.places.note();
        let shape = self.infer(&op, operands, declared).unwrap_or_else(|error| {
            self.fail(error.at(op.name()));
            Shape::Token
        });
        let ids: SmallVec<[_; 4]> = operands.iter().map(|&operand| self.local(operand)).collect();
        self.push(Instruction::with_info(op, &ids, shape, self.places.mark(&self.info.borrow())))
    }

    fn infer(&self, op: &Op, operands: &[Value], declared: Option<&Shape>) -> Result<Shape> {
        operands.iter().try_for_each(|&x| self.check_reach("an operand", x))?;
        declared.map_or(Ok(()), Shape::validate)?;
        let shapes: SmallVec<[_; 4]> = operands.iter().map(|operand| operand.shape()).collect();
        let signatures =
            op.called().map(|id| self.with_callee(id, Signature::of)).collect::<Result<Vec<_>>>()?;
        let operands: SmallVec<[_; 4]> = shapes.iter().collect();
        let callees: SmallVec<[_; 2]> = signatures.iter().collect();
        let shape = infer(op, &Inputs { operands: &operands, callees: &callees, declared })?;
        shape.validate()?;
        Ok(crate::axes::with_dynamic_dims(op, &operands, shape))
    }

    fn with_callee<T>(&self, id: ComputationId, read: impl FnOnce(&Computation) -> T) -> Result<T> {
        let added = self.outermost().computations.borrow();
        let computation = match id.index().checked_sub(self.first_computation()) {
            Some(index) => added.get(index),
            None => self.module.map(|module| &module[id]),
        };
        let computation = computation.filter(|computation| computation.root().index() < computation.len());
        computation.map(read).ok_or_else(|| Error::invalid("the called computation does not exist"))
    }

    /// Reads the instruction of one of this builder's values, if it exists.
    fn with_instruction<T>(&self, value: Value, read: impl FnOnce(Option<&Instruction>) -> T) -> T {
        let id = value.id;
        if value.scope != 0 {
            let (regions, ended) = (self.regions.borrow(), self.ended.borrow());
            let region = regions.iter().find(|open| open.scope == value.scope).or(ended.get(&value.scope));
            let computation = region.map(|region| &region.computation);
            return read(computation.filter(|found| id.index() < found.len()).map(|found| &found[id]));
        }
        match self.base {
            Some(base) if id.index() < base.len() => read(Some(&base[id])),
            base => read(self.instructions.borrow().get(id.index() - base.map_or(0, Computation::len))),
        }
    }

    fn take_computation(&self, root: Value) -> Computation {
        self.check_reach("the result", root).unwrap_or_else(|error| self.fail(error));
        let (root, mut computation) = (self.local(root), Computation::new(self.name));
        for instruction in self.instructions.take() {
            computation.push(instruction);
        }
        computation.set_root(root);
        computation
    }

    /// Checks that the instructions being added can use `value`.
    #[doc(hidden)]
    pub fn check_reach(&self, role: &str, value: Value) -> Result<()> {
        ensure!(std::ptr::addr_eq(self, value.builder), "{role} belongs to another computation");
        let is_open = value.scope == 0 || self.regions.borrow().iter().any(|open| open.scope == value.scope);
        ensure!(
            is_open || self.recipe(value).is_some(),
            "{role} belongs to a loop body or a branch that has ended; return it from there"
        );
        Ok(())
    }

    fn outermost(&self) -> &Builder<'_> {
        self.outermost.unwrap_or(self)
    }

    fn first_computation(&self) -> usize {
        self.module.map_or(0, |module| module.ids().len())
    }

    /// The first error so far.
    #[doc(hidden)]
    pub fn status(&self) -> Result<()> {
        self.outermost().error.get().cloned().map_or(Ok(()), Err)
    }

    /// Keeps `error` for the end, unless there was an earlier one.
    #[doc(hidden)]
    #[track_caller]
    pub fn fail(&self, error: Error) {
        self.places.note();
        self.outermost().error.get_or_init(|| {
            let regions = self.regions.borrow();
            let name = regions.last().map_or(self.name, |region| region.computation.name());
            self.places.locate(error.at(format_args!("computation {name}")))
        });
    }

    /// Builds something of several ops, on behalf of the caller's line. If it fails, it gives a token.
    #[track_caller]
    fn attempt<'b>(&'b self, name: &str, build: impl FnOnce() -> Result<Value<'b>>) -> Value<'b> {
        self.places.note();
        build().unwrap_or_else(|error| {
            self.fail(error.at(name));
            self.op(Op::AfterAll, &[])
        })
    }
}

//! Computations on scalars, as reductions, sorts and scatters call them for each element.

use crate::{arrays::Bits, element::ElementOp, evaluator::Evaluator};
use phlox_hlo::{BinaryOp, Computation, ComputationId, InstrId, Op};
use phlox_shape::{Array, ArrayShape, ElementType, Literal, Result};

enum Step<'a> {
    Parameter(usize),
    Constant(Bits),
    Apply(ElementOp<'a>, &'a [InstrId]),
}

/// A computation whose parameters and results are scalars.
pub(crate) struct Function<'a> {
    evaluator: &'a Evaluator<'a>,
    id: ComputationId,
    /// One for each instruction if they are all element-wise, which lets a call allocate nothing.
    steps: Option<Vec<Step<'a>>>,
    registers: Vec<Bits>,
}

impl<'a> Function<'a> {
    pub fn new(evaluator: &'a Evaluator<'a>, id: ComputationId) -> Self {
        let computation = &evaluator.module[id];
        let steps = computation.ids().map(|at| step(evaluator, computation, at)).collect();
        Self { evaluator, id, steps, registers: vec![0; computation.len()] }
    }

    /// The type of each result, if it is a sum of floats or complex numbers.
    pub fn sum_types(&self) -> Vec<Option<ElementType>> {
        let computation = &self.evaluator.module[self.id];
        let results = results(computation);
        let sum_type = |(k, &id): (usize, &InstrId)| {
            let (ty, parameters) = added(computation, id)?;
            (parameters == [k, results.len() + k] && self.steps.is_some()).then_some(ty)
        };
        results.iter().enumerate().map(sum_type).collect()
    }

    /// Calls the function, leaving its results at the start of `values`, which holds the arguments.
    pub fn call(&mut self, values: &mut [Bits]) -> Result<()> {
        let computation = &self.evaluator.module[self.id];
        let Some(steps) = &self.steps else { return self.call_on_literals(computation, values) };
        self.evaluator.charge(steps.len())?;
        for (i, step) in steps.iter().enumerate() {
            self.registers[i] = match step {
                Step::Parameter(number) => values[*number],
                Step::Constant(bits) => *bits,
                Step::Apply(op, operands) => {
                    op.apply([0, 1, 2].map(|k| operands.get(k).map_or(0, |id| self.registers[id.index()])))?
                }
            };
        }
        let root = computation.root();
        let results =
            if computation[root].op == Op::Tuple { &computation[root].operands[..] } else { &[root] };
        for (value, result) in values.iter_mut().zip(results) {
            *value = self.registers[result.index()];
        }
        Ok(())
    }

    fn call_on_literals(&self, computation: &Computation, values: &mut [Bits]) -> Result<()> {
        let mut arguments = Vec::new();
        for (shape, &bits) in computation.parameter_shapes().iter().zip(&*values) {
            arguments.push(Array::from_fn(shape.as_array()?.ty(), [], |_| bits)?.into());
        }
        for (value, leaf) in values.iter_mut().zip(self.evaluator.run(self.id, &arguments)?.leaves()) {
            *value = leaf.as_array()?.bits(0);
        }
        Ok(())
    }
}

fn step<'a>(evaluator: &Evaluator, computation: &'a Computation, id: InstrId) -> Option<Step<'a>> {
    let scalar =
        |id: InstrId| computation[id].shape.as_array().ok().filter(|x| x.rank() == 0).map(ArrayShape::ty);
    let (op, operands) = (&computation[id].op, &computation[id].operands);
    if *op == Op::Tuple && id == computation.root() {
        return Some(Step::Constant(0));
    }
    let to = scalar(id)?;
    match op {
        Op::Parameter(number) => Some(Step::Parameter(*number)),
        Op::Constant(Literal::Array(array)) => Some(Step::Constant(array.bits(0))),
        _ if op.is_elementwise() || *op == Op::BitcastConvert => Some(Step::Apply(
            ElementOp { op, from: scalar(operands[0])?, to, mode: evaluator.mode },
            operands,
        )),
        _ => None,
    }
}

/// The instructions that give a computation's results.
pub(crate) fn results(computation: &Computation) -> Vec<InstrId> {
    let root = computation.root();
    if computation[root].op == Op::Tuple { computation[root].operands.to_vec() } else { vec![root] }
}

/// If the instruction adds two parameters of floats or complex numbers, their type, and their numbers in order.
pub(crate) fn added(computation: &Computation, id: InstrId) -> Option<(ElementType, [usize; 2])> {
    let sum = &computation[id];
    let (&[a, b], Op::Binary(BinaryOp::Add)) = (&sum.operands[..], &sum.op) else { return None };
    let (&Op::Parameter(a), &Op::Parameter(b)) = (&computation[a].op, &computation[b].op) else {
        return None;
    };
    let ty = sum.shape.as_array().ok()?.ty();
    ty.real().is_float().then_some((ty, [a.min(b), a.max(b)]))
}

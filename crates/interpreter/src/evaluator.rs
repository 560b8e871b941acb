//! Runs computations, and sends each op to its routine.

use crate::arrays::{build, tabulate};
use crate::devices::Network;
use crate::element::{ElementOp, Mode};
use crate::{
    CustomCalls, Options, collective, contraction, custom, dynamic, fft, indexing, linalg, movement, norm,
    random, reduction, scan, sort,
};
use phlox_hlo::{Collective, Computation, ComputationId, InstrId, Instruction, Module, Op};
use phlox_shape::{Array, ArrayShape, Error, Literal, Result, Scalar, Shape};
use smallvec::SmallVec;
use std::cell::Cell;

pub(crate) struct Evaluator<'a> {
    pub module: &'a Module,
    pub mode: Mode,
    /// `replica * partitions + partition`.
    pub device: usize,
    pub network: Option<&'a Network>,
    custom_calls: Option<&'a dyn CustomCalls>,
    work_left: Cell<u64>,
    rng_state: Cell<u128>,
}

impl<'a> Evaluator<'a> {
    pub fn new(module: &'a Module, options: &'a Options) -> Self {
        Self {
            module,
            mode: Mode { keep_denormals: options.keep_denormals },
            device: 0,
            network: None,
            custom_calls: options.custom_calls.as_deref(),
            work_left: Cell::new(options.max_work.unwrap_or(u64::MAX)),
            rng_state: Cell::new(0),
        }
    }

    pub fn on(self, device: usize, network: &'a Network) -> Self {
        Self { device, network: Some(network), ..self }
    }

    /// Accounts for work that is about to be done.
    pub fn charge(&self, work: usize) -> Result<()> {
        let left = self.work_left.get().checked_sub(work as u64);
        self.work_left.set(left.ok_or_else(|| Error::exhausted("the evaluation exceeds its limit on work"))?);
        Ok(())
    }

    pub fn run(&self, id: ComputationId, arguments: &[Literal]) -> Result<Literal> {
        let computation = &self.module[id];
        let mut last_use: Vec<_> = computation.ids().collect();
        for (id, instruction) in computation.iter() {
            instruction.operands.iter().for_each(|operand| last_use[operand.index()] = id);
        }
        let mut values = Vec::with_capacity(computation.len());
        for (id, instruction) in computation.iter() {
            let value = self.instruction(computation, id, arguments, &values);
            values.push(value.map_err(|error| error.at(computation.describe(id)))?);
            for &operand in &instruction.operands {
                if last_use[operand.index()] == id && operand != computation.root() {
                    values[operand.index()] = Literal::Token;
                }
            }
        }
        Ok(values.swap_remove(computation.root().index()))
    }

    fn instruction(
        &self,
        computation: &Computation,
        id: InstrId,
        arguments: &[Literal],
        values: &[Literal],
    ) -> Result<Literal> {
        let instruction = &computation[id];
        let operands: SmallVec<[_; 4]> = instruction.operands.iter().map(|id| &values[id.index()]).collect();
        match instruction.op {
            _ if dynamic::applies(computation, instruction, &operands) => {
                dynamic::apply(self, computation, instruction, &operands)
            }
            Op::Parameter(number) => Ok(arguments[number].clone()),
            Op::Bitcast => {
                let from = computation[instruction.operands[0]].shape.as_array()?;
                Ok(movement::bitcast(operands[0].as_array()?, from, instruction.shape.as_array()?)?.into())
            }
            Op::Collective(ref op) => self.collective(op, computation, instruction, &operands),
            ref op => self.apply(op, &operands, &instruction.shape),
        }
    }

    #[inline(never)]
    fn collective(
        &self,
        op: &Collective,
        computation: &Computation,
        instruction: &Instruction,
        operands: &[&Literal],
    ) -> Result<Literal> {
        let (groups, shape) = (self.module.participants(computation, instruction)?, &instruction.shape);
        let x = operands.iter().map(|operand| operand.as_array().cloned()).collect::<Result<Vec<_>>>()?;
        if !op.is_wrapped() {
            return collective::apply(self, op, &groups, &x, shape);
        }
        let parts = shape.as_tuple()?;
        let inputs = Literal::from_leaves(&parts[0], &mut operands.iter().copied().cloned())?;
        with_contexts([inputs, collective::apply(self, op, &groups, &x, &parts[1])?], shape)
    }

    /// Control flow and plumbing. This recurses over calls, so the rest is kept out of its stack frame.
    pub fn apply(&self, op: &Op, operands: &[&Literal], shape: &Shape) -> Result<Literal> {
        self.charge(1)?;
        let all = || operands.iter().copied().cloned().collect::<Vec<_>>();
        match op {
            Op::Constant(literal) => Ok(literal.clone()),
            Op::Tuple => Ok(Literal::Tuple(all())),
            Op::GetTupleElement(index) => Ok(elements(operands[0])[*index].clone()),
            Op::CopyDone => Ok(elements(operands[0])[0].clone()),
            Op::AsyncDone | Op::AllGatherDone | Op::CollectivePermuteDone => {
                Ok(elements(operands[0])[1].clone())
            }
            Op::Copy
            | Op::OptBarrier
            | Op::Domain
            | Op::AddDependency
            | Op::AsyncUpdate
            | Op::AllReduceDone => Ok(operands[0].clone()),
            Op::CustomCall(call) if call.target == "Sharding" => Ok(operands[0].clone()),
            Op::CustomCall(call) if call.is_manual_boundary() && operands[0].shape().compatible(shape) => {
                Ok(operands[0].clone())
            }
            Op::AfterAll => Ok(Literal::Token),
            Op::CopyStart => with_contexts([operands[0].clone(), operands[0].clone()], shape),
            Op::AsyncStart { body, .. } => {
                with_contexts([Literal::Tuple(all()), self.run(*body, &all())?], shape)
            }
            Op::Call { body, .. } => self.run(*body, &all()),
            Op::Fusion(fusion) => self.run(fusion.body, &all()),
            Op::While { condition, body } => self.while_loop(*condition, *body, operands[0]),
            Op::Conditional { branches } => {
                let branch = match operands[0].as_array()?.get(0) {
                    Scalar::Pred(taken) => usize::from(!taken),
                    number => (number.to_f64() as i64 as usize).min(branches.len() - 1),
                };
                self.run(branches[branch], std::slice::from_ref(operands[1 + branch]))
            }
            Op::Scan(scan) => scan::scan(self, scan, operands, shape),
            Op::CustomCall(call) if call.target != "TopK" => match self.custom_calls {
                Some(calls) => custom::apply(calls, call, operands, shape),
                None => {
                    Err(Error::unimplemented(format!("the interpreter has no custom call {:?}", call.target)))
                }
            },
            Op::Infeed { .. } | Op::Outfeed { .. } | Op::Send(_) | Op::Recv(_) => Err(unsupported(op)),
            _ => self.apply_to_arrays(op, operands, shape),
        }
    }

    fn while_loop(
        &self,
        condition: ComputationId,
        body: ComputationId,
        initial: &Literal,
    ) -> Result<Literal> {
        let mut state = [initial.clone()];
        while self.run(condition, &state)?.as_array()?.bits(0) != 0 {
            self.charge(1)?;
            state = [self.run(body, &state)?];
        }
        let [result] = state;
        Ok(result)
    }

    #[inline(never)]
    fn apply_to_arrays(&self, op: &Op, operands: &[&Literal], shape: &Shape) -> Result<Literal> {
        let x = operands.iter().map(|operand| operand.as_array()).collect::<Result<SmallVec<[_; 4]>>>()?;
        for array in shape.leaves().into_iter().flat_map(Shape::as_array) {
            self.charge(array.elements())?;
        }
        match op {
            Op::Reduce { dims, reducer } => reduction::reduce(self, &x, dims, *reducer, shape),
            Op::ReduceWindow { window, reducer } => {
                reduction::reduce_window(self, &x, window, *reducer, shape)
            }
            Op::SelectAndScatter { window, select, scatter } => {
                reduction::select_and_scatter(self, &x, window, *select, *scatter, shape)
            }
            Op::Map { body } => reduction::map(self, &x, *body, shape),
            Op::Scatter(scatter) => indexing::scatter(self, &x, scatter, shape),
            Op::Sort { dim, comparator, .. } => sort::sort(self, &x, *dim, *comparator, shape),
            Op::TopK { largest, .. } => sort::top_k(self, x[0], *largest, shape),
            Op::CustomCall(_) => sort::top_k(self, x[0], true, shape),
            Op::BatchNormInference(attributes) => norm::inference(self.mode, &x, *attributes, shape),
            Op::BatchNormTraining(attributes) => norm::training(self.mode, &x, *attributes, shape),
            Op::BatchNormGrad(attributes) => norm::gradient(self.mode, &x, *attributes, shape),
            Op::RngBitGenerator(algorithm) => random::generate_bits(x[0], *algorithm, shape),
            _ => {
                self.array_result(op, &x, shape.as_array().map_err(|_| unsupported(op))?).map(Literal::Array)
            }
        }
    }

    #[inline(never)]
    fn array_result(&self, op: &Op, x: &[&Array], shape: &ArrayShape) -> Result<Array> {
        let int = |value: usize| Scalar::Int(value as i128).to_bits(shape.ty());
        match op {
            _ if op.is_elementwise() => self.elementwise(op, x, shape),
            Op::Iota { dim } => build(shape, &mut |index| int(index[*dim])),
            Op::Reshape => x[0].reshape(shape.dims()),
            Op::Bitcast => movement::bitcast(x[0], x[0].shape(), shape),
            Op::BitcastConvert => movement::bitcast_convert(x[0], shape),
            Op::Broadcast { dims } => movement::broadcast(x[0], dims, shape),
            Op::Transpose { permutation } => movement::transpose(x[0], permutation),
            Op::Reverse { dims } => movement::reverse(x[0], dims),
            Op::Slice(dims) => movement::slice(x[0], dims, shape),
            Op::Pad(dims) => movement::pad(x[0], x[1].bits(0), dims, shape),
            Op::Concatenate { dim } => movement::concatenate(x, *dim, shape),
            Op::DynamicSlice { .. } => indexing::dynamic_slice(x[0], &x[1..], shape),
            Op::DynamicUpdateSlice => indexing::dynamic_update_slice(x[0], x[1], &x[2..]),
            Op::Gather(gather) => indexing::gather(x[0], x[1], gather, shape),
            Op::Dot(dot) => contraction::dot(self, x, dot, shape),
            Op::RaggedDot(ragged) => contraction::ragged_dot(self, x, ragged, shape),
            Op::Convolution(convolution) => contraction::convolution(self, x, convolution, shape),
            Op::Fft { kind, lengths } => fft::fft(self, x[0], *kind, lengths, shape),
            Op::Cholesky { lower } => linalg::cholesky(self, x[0], *lower),
            Op::TriangularSolve(solve) => linalg::triangular_solve(self, x[0], x[1], solve),
            Op::Rng(distribution) => {
                random::draw(self.mode, self.advance_rng(shape.elements() as i64), *distribution, x, shape)
            }
            Op::RngGetAndUpdateState { delta } => {
                let state = self.advance_rng(*delta);
                Array::from_slice([2], &[state as u64, (state >> 64) as u64])
            }
            Op::GetDimensionSize { dim } => tabulate(shape, &mut |_| int(x[0].shape().dims()[*dim])),
            Op::ReplicaId => Ok(Array::scalar((self.device / self.module.partitions) as u32)),
            Op::PartitionId => Ok(Array::scalar((self.device % self.module.partitions) as u32)),
            _ => Err(unsupported(op)),
        }
    }

    fn elementwise(&self, op: &Op, x: &[&Array], shape: &ArrayShape) -> Result<Array> {
        let op = ElementOp { op, from: x[0].shape().ty(), to: shape.ty(), mode: self.mode };
        let mut failure = Ok(());
        let result = tabulate(shape, &mut |i| {
            let operand =
                |k: usize| x.get(k).map_or(0, |x| x.bits(if x.shape().rank() == 0 { 0 } else { i }));
            op.apply([operand(0), operand(1), operand(2)]).unwrap_or_else(|error| {
                failure = Err(error);
                0
            })
        });
        failure.and(result)
    }

    fn advance_rng(&self, delta: i64) -> u128 {
        self.rng_state.replace(self.rng_state.get().wrapping_add_signed(delta.into()))
    }
}

/// A tuple's elements, or any other value alone.
fn elements(value: &Literal) -> &[Literal] {
    match value {
        Literal::Tuple(elements) => elements,
        leaf => std::slice::from_ref(leaf),
    }
}

/// The value of an asynchronous op, whose remaining elements are zeros that nothing reads.
fn with_contexts(known: [Literal; 2], shape: &Shape) -> Result<Literal> {
    let contexts = shape.as_tuple()?[2..].iter().map(zeros);
    known.into_iter().map(Ok).chain(contexts).collect::<Result<_>>().map(Literal::Tuple)
}

fn zeros(shape: &Shape) -> Result<Literal> {
    match shape {
        Shape::Array(array) => tabulate(array, &mut |_| 0).map(Literal::Array),
        Shape::Tuple(shapes) => shapes.iter().map(zeros).collect::<Result<_>>().map(Literal::Tuple),
        Shape::Token => Ok(Literal::Token),
    }
}

fn unsupported(op: &Op) -> Error {
    Error::unimplemented(format!("the interpreter does not support {}", op.name()))
}

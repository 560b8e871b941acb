//! A plain evaluator for HLO: the oracle that compiled code is tested against, and the constant folder.
//!
//! ```
//! use phlox_hlo::Builder;
//! use phlox_interpreter::{Options, evaluate};
//! use phlox_shape::{ElementType, Literal, Shape};
//!
//! let builder = Builder::new("sum_of_squares");
//! let x = builder.parameter(Shape::array(ElementType::F32, [3]));
//! let module = builder.finish((x * x).sum(&[0]))?;
//!
//! let result = evaluate(&module, &[Literal::from_slice([3], &[1f32, 2.0, 3.0])?], &Options::default())?;
//! assert_eq!(result.to_vec::<f32>()?, [14.0]);
//! # Ok::<(), phlox_shape::Error>(())
//! ```
//!
//! Where HLO leaves a choice, the evaluator makes these:
//!
//! - Elementary functions, sums, dots, convolutions, transforms and factorisations are computed in `f64`
//!   and rounded at the end. Other reductions run in row-major order and round at each step.
//! - Denormals are flushed in software, at the inputs and outputs of arithmetic and comparisons. Ops that
//!   only move or mask bits keep them, as do conversions between floats of 32 bits or fewer.
//! - Every sort is stable. Complex numbers are ordered by their real, then their imaginary parts.
//! - A window skips its padding. `cholesky` zeroes the other triangle, and gives NaN if it breaks down.
//! - An array with dynamic dimensions has its actual sizes, as an argument and as a result. Growing one
//!   adds zeros.
//! - The hidden state of `rng` starts at zero in each evaluation.
//! - [`evaluate`] runs as replica 0 and partition 0, and ignores shardings.
#![forbid(unsafe_code)]

mod arrays;
mod collective;
mod complex;
mod contraction;
mod custom;
mod devices;
mod dynamic;
mod element;
mod evaluator;
mod fft;
mod function;
mod indexing;
mod linalg;
mod movement;
mod norm;
mod random;
mod real;
mod reduction;
mod scan;
mod sort;

pub use custom::CustomCalls;
pub use devices::evaluate_on_devices;

use evaluator::Evaluator;
use phlox_hlo::{Builder, Computation, Info, Instruction, Module, Op};
use phlox_shape::{Literal, Result, Shape, ensure};
use std::sync::Arc;

/// How to evaluate.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Gives IEEE 754 behaviour for denormal numbers, in place of flushing them to zero.
    pub keep_denormals: bool,
    /// Fails with `ResourceExhausted` after about this many operations on single elements.
    pub max_work: Option<u64>,
    /// Runs custom calls. Without it, all but those that HLO itself defines are refused.
    pub custom_calls: Option<Arc<dyn CustomCalls>>,
}

/// Verifies `module`, and runs it with one argument for each of the entry's parameters. Layouts do not
/// affect the arguments or the result, which are logical values.
pub fn evaluate(module: &Module, arguments: &[Literal], options: &Options) -> Result<Literal> {
    module.verify()?;
    check_arguments(module, arguments)?;
    Evaluator::new(module, options).run(module.entry_id(), arguments)
}

fn check_arguments(module: &Module, arguments: &[Literal]) -> Result<()> {
    let parameters = module.entry().parameter_shapes();
    let (wanted, given) = (parameters.len(), arguments.len());
    ensure!(wanted == given, "the module takes {wanted} arguments, but was given {given}");
    for (i, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
        let shape = argument.shape();
        ensure!(dynamic::fits(&shape, parameter), "argument {i} must be {parameter}, but is {shape}");
    }
    Ok(())
}

/// Evaluates one instruction on `operands`, which stand for its own and are taken to be row-major.
///
/// The instruction is checked against the operands. The computations of `module` that it calls are not,
/// so they must have been verified.
pub fn evaluate_instruction(
    module: &Module,
    instruction: &Instruction,
    operands: &[Literal],
    options: &Options,
) -> Result<Literal> {
    let Instruction { op, shape, .. } = instruction;
    let inferred = infer(module, op, operands, shape)?;
    ensure!(inferred.compatible(shape), "{} gives {inferred} for these operands, not {shape}", op.name());
    Evaluator::new(module, options).apply(op, &operands.iter().collect::<Vec<_>>(), shape)
}

/// Checks `op` against `operands`, and gives its shape.
fn infer(module: &Module, op: &Op, operands: &[Literal], declared: &Shape) -> Result<Shape> {
    let (empty, info) = (Computation::default(), Arc::<Info>::default());
    let builder = Builder::extend(module, &empty, info.clone());
    let stand_in = |x: &Literal| Instruction::with_info(Op::Parameter(0), &[], x.shape(), info.clone());
    let inputs: Vec<_> = operands.iter().map(|operand| builder.push(stand_in(operand))).collect();
    let inferred = builder.op_with_shape(op.clone(), &inputs, declared.clone()).shape();
    builder.take_patch().map(|_| inferred)
}

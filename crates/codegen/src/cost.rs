//! What instructions cost, before any code is emitted for them. `kir` prices the code itself.

use crate::array;
use crate::emit::Statement;
use crate::fuse::is_free;
use phlox_hlo::{BinaryOp, Computation, Instruction, Op, UnaryOp};
use phlox_kernels::{Machine, Rates};

/// The cost of one element of an instruction alone, in simple ops.
pub(crate) fn own_cost(computation: &Computation, instruction: &Instruction) -> f64 {
    let result = array(&instruction.shape);
    let cost = match &instruction.op {
        op if is_free(op) => return 0.0,
        Op::Parameter(_) | Op::Tuple | Op::GetTupleElement(_) => return 0.0,
        Op::Binary(BinaryOp::Power | BinaryOp::Atan2 | BinaryOp::Remainder) => 40.0,
        Op::Binary(BinaryOp::Divide) | Op::Unary(UnaryOp::Sqrt | UnaryOp::Rsqrt) => 12.0,
        op if op.is_transcendental() => 20.0,
        Op::Gather(_) => 6.0,
        Op::Pad(_) | Op::Concatenate { .. } | Op::DynamicUpdateSlice => 3.0,
        Op::Reduce { .. } => {
            (array(&computation[instruction.operands[0]].shape).elements() / result.elements()) as f64
        }
        Op::ReduceWindow { window, .. } => window.iter().map(|w| w.size as f64).product(),
        _ => 1.0,
    };
    if result.ty().is_complex() || result.ty().accumulator() != result.ty() { 3.0 * cost } else { cost }
}

/// The nanoseconds of an instruction's arithmetic.
pub(crate) fn work_ns(computation: &Computation, instruction: &Instruction, machine: &Machine) -> f64 {
    let Rates { ops_per_ns, product_bytes_per_ns, .. } = machine.rates();
    let (result, operand) =
        (array(&instruction.shape), |k: usize| array(&computation[instruction.operands[k]].shape));
    let products = |terms: usize| {
        result.elements() as f64 * terms as f64 * result.ty().bytes().max(4) as f64 / product_bytes_per_ns
    };
    match &instruction.op {
        Op::Dot(dot) => products(dot.lhs_contracting.iter().map(|&dim| operand(0).dims()[dim]).product()),
        Op::Convolution(conv) => products(operand(1).elements() / result.dims()[conv.output.feature].max(1)),
        Op::DynamicUpdateSlice => operand(1).elements() as f64 / ops_per_ns,
        Op::Scatter(_) => operand(instruction.operands.len() - 1).elements() as f64,
        Op::Reduce { .. } | Op::TopK { .. } => operand(0).elements() as f64 / ops_per_ns,
        _ if result.elements() == 0 => 0.0,
        _ => own_cost(computation, instruction).min(64.0) * result.elements() as f64 / ops_per_ns,
    }
}

/// A statement's cycles, guessed before it is emitted.
pub(crate) fn rough_cycles(statement: &Statement, machine: &Machine) -> f64 {
    let (body, rates) = (&statement.body, machine.rates());
    let each = body.iter().map(|(_, x)| {
        let elements = |id| array(&body[id].shape).elements() as f64;
        match x.op {
            Op::Scatter(_) => 16.0 * elements(x.operands[x.operands.len() - 1]),
            Op::DynamicUpdateSlice => 2.0 * elements(x.operands[1]),
            _ => own_cost(body, x) * array(&x.shape).elements().max(8) as f64,
        }
    });
    (each.sum::<f64>() + 4.0 * statement.extent() as f64) * rates.cycles_per_ns / rates.hot_ops_per_ns
}

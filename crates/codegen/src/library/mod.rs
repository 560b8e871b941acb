//! Describes ops as calls of the kernel library.

mod contraction;
mod sort;

use crate::{array, prepare};
use phlox_executor::program::Start;
use phlox_hlo::{Computation, ComputationId, Direction, FftKind, InstrId, Module, Op, Transpose};
use phlox_kernels::{self as kernels, Call};
use phlox_shape::ArrayShape;

/// A call that computes an instruction.
#[derive(Clone, Debug)]
pub(crate) struct Library {
    pub call: Call,
    /// The arrays that it reads.
    pub inputs: Vec<InstrId>,
    /// The scalars that move the start of an input.
    pub starts: Vec<Start<InstrId>>,
    /// The instructions between those and the result, whose work it does too.
    pub absorbed: Vec<InstrId>,
    /// A sort's comparator, if it was not recognised.
    pub comparator: Option<ComputationId>,
}

/// The product of all but the last `count` dimensions.
fn batch(shape: &ArrayShape, count: usize) -> usize {
    shape.dims()[..shape.rank() - count].iter().product()
}

pub(crate) fn recognise(
    module: &Module,
    computation: &Computation,
    users: &[Vec<InstrId>],
    id: InstrId,
) -> Option<Library> {
    let instruction = &computation[id];
    let (operand, result) =
        (|i: usize| array(&computation[instruction.operands[i]].shape), array(&instruction.shape));
    let last = |shape: &ArrayShape, back: usize| shape.dims()[shape.rank() - back];

    let call = match &instruction.op {
        Op::Dot(_) => return contraction::dot(computation, users, id, None),
        Op::Transpose { permutation } => {
            let source = instruction.operands[0];
            let private = users[source.index()] == [id]
                && source != computation.root()
                && computation[source].control.is_empty();
            if let Some(product) =
                private.then(|| contraction::dot(computation, users, source, Some(permutation))).flatten()
            {
                return Some(product);
            }
            // A reduction picks its own order, and short rows are a shuffle.
            let innermost = |shape: &ArrayShape| shape.dims().iter().rposition(|&size| size > 1);
            let (from, to) = (innermost(operand(0))?, innermost(result)?);
            let reduced = id != computation.root()
                && users[id.index()].iter().all(|&user| matches!(computation[user].op, Op::Reduce { .. }));
            if permutation[to] == from
                || operand(0).dims()[from].min(result.dims()[to]) <= 4
                || result.elements() < 4096
                || reduced
            {
                return None;
            }
            let (dims, permutation) = (operand(0).dims().to_vec(), permutation.clone());
            Call::Transpose(kernels::Transpose { element_bytes: result.ty().bytes(), dims, permutation })
        }
        Op::Convolution(convolution) => {
            Call::Conv(contraction::convolution(convolution, operand(0), operand(1), result))
        }
        Op::RaggedDot(_) => Call::RaggedDot(contraction::ragged([0, 1, 2].map(operand), result)),
        Op::ReduceWindow { .. } => {
            let call = Call::Scan(prepare::cumulative(module, computation, instruction)?);
            return Some(Library {
                call,
                inputs: vec![instruction.operands[0]],
                starts: Vec::new(),
                absorbed: vec![instruction.operands[1]],
                comparator: None,
            });
        }
        &Op::Sort { dim, comparator, .. } => {
            return Some(sort::call(module, computation, instruction, dim, comparator));
        }
        &Op::TopK { k, largest } => Call::TopK(kernels::TopK {
            ty: result.ty(),
            rows: batch(result, 1),
            len: last(operand(0), 1),
            k,
            largest,
        }),
        Op::Fft { kind, lengths } => {
            let kind = match kind {
                FftKind::Fft => kernels::FftKind::Fft,
                FftKind::Ifft => kernels::FftKind::Ifft,
                FftKind::Rfft => kernels::FftKind::Rfft,
                _ => kernels::FftKind::Irfft,
            };
            Call::Fft(kernels::Fft {
                kind,
                ty: result.ty(),
                batch: batch(result, lengths.len()),
                lengths: lengths.clone(),
            })
        }
        &Op::Cholesky { lower } => Call::Cholesky(kernels::Cholesky {
            ty: result.ty(),
            batch: batch(result, 2),
            n: last(result, 1),
            lower,
            reports: false,
        }),
        Op::TriangularSolve(solve) => Call::TriangularSolve(kernels::TriangularSolve {
            ty: result.ty(),
            batch: batch(result, 2),
            m: last(result, 2),
            n: last(result, 1),
            left_side: solve.left_side,
            lower: solve.lower,
            unit_diagonal: solve.unit_diagonal,
            transpose: solve.transpose != Transpose::None,
            conjugate: solve.transpose == Transpose::Adjoint,
        }),
        Op::SelectAndScatter { window, select, .. } => {
            let select = match sort::plain_comparison(&module[*select])? {
                Direction::Ge => kernels::Select::Ge,
                Direction::Gt => kernels::Select::Gt,
                Direction::Le => kernels::Select::Le,
                Direction::Lt => kernels::Select::Lt,
                _ => return None,
            };
            let sizes = result.dims().iter().zip(operand(1).dims());
            let dims = window.iter().zip(sizes).map(|(w, (&operand, &source))| kernels::PoolDim {
                operand,
                source,
                window: w.size,
                stride: w.stride,
                low: w.low,
            });
            Call::SelectAndScatter(kernels::SelectAndScatter {
                ty: result.ty(),
                select,
                dims: dims.collect(),
            })
        }
        _ => return None,
    };
    Some(Library {
        call,
        inputs: instruction.operands.to_vec(),
        starts: Vec::new(),
        absorbed: Vec::new(),
        comparator: None,
    })
}

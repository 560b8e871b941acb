//! Dots and convolutions. A dot reads its operands through their views and conversions as it packs them.

use super::Library;
use crate::{array, view::View};
use phlox_executor::program::Start;
use phlox_hlo::{Computation, Convolution, InstrId, Op, OperandPrecision};
use phlox_kernels::{Call, Conv, ConvDim, Dim, Gemm, GemmAxis, GemmTypes, RaggedDot, RaggedMode};
use phlox_shape::{ArrayShape, ElementType};

/// The longest chain of ops that is looked through.
const CHAIN: usize = 6;

/// The array that `id` is a view of, the view, and the ops between. `accepts` says which types will do.
fn source(
    computation: &Computation,
    users: &[Vec<InstrId>],
    id: InstrId,
    accepts: impl Fn(ElementType) -> bool,
) -> (InstrId, View, Vec<InstrId>) {
    let shape = |id: InstrId| array(&computation[id].shape);
    let (mut best, mut chain) = ((id, View::dense(shape(id)), Vec::new()), vec![id]);
    for _ in 0..CHAIN {
        let made = &computation[chain[chain.len() - 1]];
        let Some(&from) = made.operands.first().filter(|_| made.control.is_empty()) else { break };
        let widens = made.op == Op::Convert
            && array(&made.shape).ty() == ElementType::F32
            && shape(from).ty().bits() < 32;
        // Reading it late would keep an array from being updated in place.
        let updates = |&user: &InstrId| {
            matches!(computation[user].op, Op::DynamicUpdateSlice | Op::Scatter(_) | Op::While { .. })
        };
        let moves = matches!(made.op, Op::DynamicSlice { .. })
            && matches!(
                shape(made.operands[made.operands.len() - 1]).ty(),
                ElementType::S32 | ElementType::S64
            )
            && !users[from.index()].iter().any(updates);
        if !(moves
            || widens && accepts(shape(from).ty())
            || matches!(made.op, Op::Reshape | Op::Transpose { .. } | Op::Slice(_)))
        {
            break;
        }
        let view = chain.iter().rev().try_fold(View::dense(shape(from)), |view, &step| {
            match &computation[step].op {
                Op::Convert => Some(view),
                Op::DynamicSlice { sizes } => Some(View { dims: sizes.clone(), ..view }),
                op => view.then(op, shape(step).dims()),
            }
        });
        // Packing is quick only along consecutive elements.
        if let Some(view) = view.filter(|view| {
            view.dims.iter().zip(&view.strides).any(|(&size, &stride)| size > 1 && stride == 1)
        }) {
            best = (from, view, chain.clone());
        }
        if moves {
            break;
        }
        chain.push(from);
    }
    best
}

/// The starts of the `dynamic-slice` that a chain of ops ends in, if it does, for input number `input`.
fn starts(computation: &Computation, chain: &[InstrId], input: usize) -> Vec<Start<InstrId>> {
    let Some(slice) = chain.last().map(|&id| &computation[id]) else { return Vec::new() };
    let Op::DynamicSlice { sizes } = &slice.op else { return Vec::new() };
    let whole = array(&computation[slice.operands[0]].shape);
    let start = |(dim, &scalar): (usize, &InstrId)| Start {
        input,
        scalar,
        most: whole.dims()[dim] - sizes[dim],
        step: whole.strides()[dim] * whole.ty().bytes(),
    };
    slice.operands[1..].iter().enumerate().map(start).collect()
}

/// The dot `id`, with its result transposed by `permutation`.
pub(super) fn dot(
    computation: &Computation,
    users: &[Vec<InstrId>],
    id: InstrId,
    permutation: Option<&[usize]>,
) -> Option<Library> {
    let (instruction, ty) = (&computation[id], |id: InstrId| array(&computation[id].shape).ty());
    let (Op::Dot(dot), &[lhs, rhs]) = (&instruction.op, &instruction.operands[..]) else { return None };
    let (lhs, a, mut absorbed) = source(computation, users, lhs, |a| Gemm::supports(a, ty(rhs), ty(id)));
    let (rhs, b, more) = source(computation, users, rhs, |b| Gemm::supports(ty(lhs), b, ty(id)));
    let starts = [starts(computation, &absorbed, 0), starts(computation, &more, 1)].concat();
    absorbed.extend(more.into_iter().chain(permutation.map(|_| id)));

    let dims = array(&instruction.shape).dims();
    let (mut c, mut stride) = (vec![0; dims.len()], 1);
    for dim in (0..dims.len()).rev().map(|dim| permutation.map_or(dim, |permutation| permutation[dim])) {
        c[dim] = stride;
        stride *= dims[dim] as isize;
    }
    let axis = |in_a: Option<usize>, in_b: Option<usize>, c| GemmAxis {
        size: in_a.map(|dim| a.dims[dim]).or(in_b.map(|dim| b.dims[dim])).unwrap_or(1),
        a: in_a.map_or(0, |dim| a.strides[dim] as isize),
        b: in_b.map_or(0, |dim| b.strides[dim] as isize),
        c,
    };
    let mut c = c.into_iter();
    let gemm = Gemm {
        types: GemmTypes { a: ty(lhs), b: ty(rhs), c: ty(id) },
        batch: dot
            .lhs_batch
            .iter()
            .zip(&dot.rhs_batch)
            .zip(&mut c)
            .map(|((&a, &b), c)| axis(Some(a), Some(b), c))
            .collect(),
        m: dot.lhs_free(a.dims.len()).into_iter().zip(&mut c).map(|(a, c)| axis(Some(a), None, c)).collect(),
        n: dot.rhs_free(b.dims.len()).into_iter().zip(&mut c).map(|(b, c)| axis(None, Some(b), c)).collect(),
        k: dot
            .lhs_contracting
            .iter()
            .zip(&dot.rhs_contracting)
            .map(|(&a, &b)| axis(Some(a), Some(b), 0))
            .collect(),
        a_offset: a.offset as usize,
        b_offset: b.offset as usize,
    };
    Some(Library { call: Call::Gemm(gemm), inputs: vec![lhs, rhs], starts, absorbed, comparator: None })
}

pub(super) fn convolution(
    conv: &Convolution,
    input: &ArrayShape,
    kernel: &ArrayShape,
    output: &ArrayShape,
) -> Conv {
    let dim = |shape: &ArrayShape, dim: usize| Dim {
        size: shape.dims()[dim],
        stride: shape.strides()[dim] as isize,
    };
    let spatial = conv.window.iter().enumerate().map(|(i, window)| ConvDim {
        input: dim(input, conv.input.spatial[i]),
        kernel: dim(kernel, conv.kernel.spatial[i]),
        output: dim(output, conv.output.spatial[i]),
        stride: window.stride,
        low: window.low,
        window_dilation: window.window_dilation,
        base_dilation: window.base_dilation,
        reversed: window.reversed,
    });
    Conv {
        types: GemmTypes { a: input.ty(), b: kernel.ty(), c: output.ty() },
        input_batch: dim(input, conv.input.batch),
        input_feature: dim(input, conv.input.feature),
        kernel_input: dim(kernel, conv.kernel.input_feature),
        kernel_output: dim(kernel, conv.kernel.output_feature),
        output_batch: dim(output, conv.output.batch),
        output_feature: dim(output, conv.output.feature),
        spatial: spatial.collect(),
        feature_groups: conv.feature_groups,
        batch_groups: conv.batch_groups,
        direct: conv.precision.operands.contains(&OperandPrecision::Highest),
    }
}

/// A `ragged-dot` in the form that `prepare` gives it.
pub(super) fn ragged([a, b, sizes]: [&ArrayShape; 3], c: &ArrayShape) -> RaggedDot {
    RaggedDot {
        types: GemmTypes { a: a.ty(), b: b.ty(), c: c.ty() },
        size_type: sizes.ty(),
        mode: if c.rank() == 4 { RaggedMode::Contracting } else { RaggedMode::NonContracting },
        batch: a.dims()[0],
        groups: sizes.dims()[1],
        m: a.dims()[1],
        n: b.dims()[b.rank() - 1],
        k: a.dims()[2],
    }
}

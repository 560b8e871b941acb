//! The ways in which one instruction can be cut into tiles, and the instruction for one tile.

use crate::{array, emit, prepare};
use phlox_hlo::{AxisKind, Computation, Extent, Instruction, Module, Op, PadDim, SliceDim, WindowDim};
use phlox_shape::{ArrayShape, ElementType, Shape};
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// One axis of an instruction, along which it can be cut.
#[derive(Clone, Debug)]
pub(super) struct Link {
    pub size: usize,
    /// The result's dimension. Without one, each tile gives a partial result.
    pub result: Option<usize>,
    /// The operands that are cut too, each with its dimension.
    pub operands: SmallVec<[(usize, usize); 3]>,
    pub reach: Reach,
}

/// Which part of an operand a part of the axis needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    Same,
    /// This many of the operand's positions become that many of the result's.
    Ratio(usize, usize),
    /// Position `i` needs `width` positions from `i * stride - low`, of which some may be padding.
    Window {
        stride: usize,
        low: i64,
        width: usize,
    },
    /// The operands lie end to end.
    Joined,
}

impl Link {
    /// The dimension along which an operand is cut, if it is.
    pub fn dim_of(&self, operand: usize) -> Option<usize> {
        self.operands.iter().find(|&&(number, _)| number == operand).map(|&(_, dim)| dim)
    }

    /// The least part of the axis that holds `range` and can be computed by itself.
    pub fn widen(&self, range: Range<usize>) -> Range<usize> {
        let Reach::Ratio(_, unit) = self.reach else { return range };
        range.start / unit * unit..range.end.next_multiple_of(unit)
    }

    /// What `range` reads of an operand, padding included. The operands before it are `before` long in all.
    pub fn reads(&self, range: &Range<usize>, before: usize) -> Range<i64> {
        let (start, end) = (range.start as i64, range.end as i64);
        match self.reach {
            Reach::Same => start..end,
            Reach::Ratio(from, to) => start / to as i64 * from as i64..end / to as i64 * from as i64,
            Reach::Window { stride, low, width } => {
                start * stride as i64 - low..(end - 1) * stride as i64 - low + width as i64
            }
            Reach::Joined => start - before as i64..end - before as i64,
        }
    }
}

fn window(window: WindowDim) -> Option<Reach> {
    let width = (window.size - 1) * window.window_dilation + 1;
    match window {
        _ if window == WindowDim::default() => Some(Reach::Same),
        WindowDim { base_dilation: 1, stride, low, .. } => Some(Reach::Window { stride, low, width }),
        _ => None,
    }
}

/// A dimension can be followed through a reshape if what lies outside it stays outside.
fn reshape(from: &ArrayShape, to: &ArrayShape) -> Vec<Link> {
    let outside = |shape: &ArrayShape, dim: usize| shape.dims()[..dim].iter().product::<usize>();
    let link = |(result, &size): (usize, &usize)| {
        let dim =
            (0..from.rank()).find(|&d| from.dims()[d] > 1 && outside(from, d) == outside(to, result))?;
        let (length, units) = (from.dims()[dim], emit::gcd(from.dims()[dim], size));
        let reach = if length == size { Reach::Same } else { Reach::Ratio(length / units, size / units) };
        (units > 1).then(|| Link { size, result: Some(result), operands: smallvec![(0, dim)], reach })
    };
    to.dims().iter().enumerate().filter_map(link).collect()
}

/// Whether the partial results of an instruction can be combined afterwards.
fn can_carry(module: &Module, instruction: &Instruction) -> bool {
    match instruction.op {
        Op::Reduce { reducer, .. } => {
            !instruction.shape.is_tuple() && emit::monoid(&module[reducer]).is_some()
        }
        _ => array(&instruction.shape).ty() != ElementType::Pred,
    }
}

pub(super) fn links(module: &Module, computation: &Computation, instruction: &Instruction) -> Vec<Link> {
    let Instruction { op, operands, shape, .. } = instruction;
    let (result, sources) = (array(shape), || operands.iter().map(|&id| &computation[id]));
    let along =
        |dim: usize, operands, reach| Link { size: result.dims()[dim], result: Some(dim), operands, reach };
    if prepare::is_allocation(op) {
        return (0..result.rank()).map(|dim| along(dim, SmallVec::new(), Reach::Same)).collect();
    }
    let is_placed = !instruction.control.is_empty() || matches!(op, Op::CustomCall(_));
    if is_placed || result.elements() == 0 {
        return Vec::new();
    }
    if matches!(op, Op::GetTupleElement(_)) && sources().all(prepare::computes_tuple) {
        return (0..result.rank()).map(|dim| along(dim, smallvec![(0, dim)], Reach::Same)).collect();
    }
    let Ok(arrays) = sources().map(|source| source.shape.as_array()).collect::<Result<Vec<_>, _>>() else {
        return Vec::new();
    };
    let slice = |dim: usize, SliceDim { start, stride, .. }| {
        let is_whole = result.dims()[dim] == arrays[0].dims()[dim];
        let reach =
            if is_whole { Reach::Same } else { Reach::Window { stride, low: -(start as i64), width: 1 } };
        along(dim, smallvec![(0, dim)], reach)
    };
    let mut links = match op {
        Op::Reshape => return reshape(arrays[0], result),
        Op::Slice(dims) => return dims.iter().enumerate().map(|(dim, &range)| slice(dim, range)).collect(),
        Op::Broadcast { dims } => {
            let made = (0..result.rank()).filter(|dim| !dims.contains(dim));
            made.map(|dim| along(dim, SmallVec::new(), Reach::Same)).collect()
        }
        _ => Vec::new(),
    };
    for axis in op.axes(&arrays, shape) {
        let (length, mut operands) =
            (|&(k, d): &(usize, usize)| arrays[k].dims()[d], SmallVec::<[_; 3]>::from(&axis.operands[..]));
        let size = axis.result.map_or_else(|| length(&operands[0]), |dim| result.dims()[dim]);
        let reach = match axis.extent {
            Extent::Same | Extent::Slice(_) => Some(Reach::Same),
            Extent::Sum => Some(Reach::Joined),
            Extent::Pad(PadDim { low: 0, high: 0, interior: 0 }) => Some(Reach::Same),
            Extent::Pad(PadDim { low, interior: 0, .. }) => Some(Reach::Window { stride: 1, low, width: 1 }),
            Extent::Window(dim) => window(dim),
            _ => None,
        };
        if *op == Op::DynamicUpdateSlice {
            operands.push((1, operands[0].1));
        }
        let can_cut = match op.axis_kind(&axis) {
            AxisKind::Parallel => true,
            AxisKind::Reduced => can_carry(module, instruction),
            AxisKind::Sequential => false,
        };
        let agree = reach != Some(Reach::Same) || operands.iter().all(|place| length(place) == size);
        let reach = reach.filter(|_| can_cut && agree);
        links.extend(reach.map(|reach| Link { size, result: axis.result, operands, reach }));
    }
    links
}

/// The same shape with one dimension of another size.
pub(super) fn resized(shape: &Shape, dim: usize, size: usize) -> Shape {
    shape.map_arrays(&mut |array| {
        let mut dims = array.dims().to_vec();
        dims[dim] = size;
        ArrayShape::new(array.ty(), dims)
    })
}

/// Makes an instruction compute `length` positions of a link's axis. Its first operand is cut to `read`
/// positions, and the window meets this much padding before and after those.
pub(super) fn cut(
    instruction: &mut Instruction,
    link: &Link,
    length: usize,
    read: usize,
    padding: (i64, i64),
) {
    let Some(dim) = link.result else { return };
    instruction.shape = resized(&instruction.shape, dim, length);
    let pad = |window: &mut WindowDim| (window.low, window.high) = padding;
    match &mut instruction.op {
        Op::Slice(dims) => dims[dim] = SliceDim { start: 0, limit: read, ..dims[dim] },
        Op::Pad(dims) => (dims[dim].low, dims[dim].high) = padding,
        Op::ReduceWindow { window, .. } => pad(&mut window[dim]),
        Op::Convolution(conv) => {
            let place = conv.output.spatial.iter().position(|&spatial| spatial == dim);
            place.into_iter().for_each(|place| pad(&mut conv.window[place]));
        }
        Op::DynamicSlice { sizes } => sizes[dim] = length,
        Op::Gather(gather) if gather.dims.window.contains(&dim) => {
            link.dim_of(0).into_iter().for_each(|along| gather.slice_sizes[along] = length)
        }
        _ => {}
    }
}

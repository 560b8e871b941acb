//! How the dimensions of an op's operands relate to those of its result. Dynamic sizes, partitioning and loop
//! nests all follow from this table.

use crate::{Convolution, Dot, Gather, IndexingDims, Op, PadDim, SliceDim, WindowDim};
use phlox_shape::{ArrayShape, Shape};

/// Dimensions of operands that an op treats as one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Axis {
    /// Each is an operand's number and one of its dimensions.
    pub operands: Vec<(usize, usize)>,
    /// The dimension that they become in each array of the result, if any.
    pub result: Option<usize>,
    /// How their sizes give its size.
    pub extent: Extent,
}

/// What an op does with the sizes along an [`Axis`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Extent {
    /// The operands should agree. The least size counts.
    Same,
    /// The sizes add up.
    Sum,
    /// The product of the sizes, divided by this.
    Product(usize),
    /// The part of a range that lies within the size.
    Slice(SliceDim),
    /// The size with this padding.
    Pad(PadDim),
    /// The number of places that this window takes.
    Window(WindowDim),
    /// A part of a fixed size is read. An operand with fewer elements than this is extended with zeros.
    AtLeast(usize),
    /// An update, which is cut to the size of the first operand.
    Update,
}

/// What can be done with a part of an [`Axis`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AxisKind {
    /// It gives a part of the result. The extent says from which parts of the operands.
    Parallel,
    /// It gives a partial result, to be combined with the others.
    Reduced,
    /// Nothing: any element may affect any other.
    Sequential,
}

fn axis(operands: impl IntoIterator<Item = (usize, usize)>, result: Option<usize>, extent: Extent) -> Axis {
    Axis { operands: operands.into_iter().collect(), result, extent }
}

fn same(operands: impl IntoIterator<Item = (usize, usize)>, result: Option<usize>) -> Axis {
    axis(operands, result, Extent::Same)
}

impl Op {
    /// The axes of a verified op on arrays. A dimension of an operand that is on none cannot be dynamic.
    #[doc(hidden)]
    pub fn axes(&self, operands: &[&ArrayShape], result: &Shape) -> Vec<Axis> {
        let (Some(x), Some(Shape::Array(y))) = (operands.first(), result.leaves().first().copied()) else {
            return Vec::new();
        };
        // Scalars, such as initial values and the bounds of a clamp, take no part.
        let all = |d: usize| (0..operands.len()).filter(|&k| operands[k].rank() > 0).map(move |k| (k, d));
        let leading = |count: usize| (0..count).map(|d| same(all(d), Some(d)));
        let each = |f: &dyn Fn(usize) -> Axis| (0..x.rank()).map(f).collect();
        let top = || {
            let (last, limit) = (x.rank() - 1, y.dims()[x.rank() - 1]);
            let range = Extent::Slice(SliceDim { start: 0, limit, stride: 1 });
            leading(last).chain([axis([(0, last)], Some(last), range)]).collect()
        };
        match self {
            _ if self.is_elementwise() => leading(y.rank()).collect(),
            Self::Map { .. } | Self::Sort { .. } | Self::Reverse { .. } => leading(y.rank()).collect(),
            Self::BitcastConvert => leading(x.rank().min(y.rank())).collect(),
            Self::Cholesky { .. } => leading(x.rank() - 2).collect(),
            Self::Fft { lengths, .. } => leading(x.rank() - lengths.len()).collect(),
            Self::TriangularSolve(solve) => {
                let free = x.rank() - 1 - usize::from(!solve.left_side);
                leading(x.rank() - 2).chain([same([(1, free)], Some(free))]).collect()
            }
            Self::BatchNormInference(norm) => each(&|d| {
                let vectors = (1..5).filter(|_| d == norm.feature).map(|k| (k, 0));
                same(vectors.chain([(0, d)]), Some(d))
            }),
            Self::Broadcast { dims } => each(&|d| same([(0, d)], Some(dims[d]))),
            Self::Transpose { permutation } => each(&|d| same([(0, permutation[d])], Some(d))),
            Self::Reshape => reshape(x, y),
            Self::Slice(dims) => each(&|d| match y.dims()[d] {
                1 => axis([(0, d)], None, Extent::AtLeast(dims[d].start + 1)),
                _ => axis([(0, d)], Some(d), Extent::Slice(dims[d])),
            }),
            Self::Pad(dims) => each(&|d| axis([(0, d)], Some(d), Extent::Pad(dims[d]))),
            Self::Concatenate { dim } => {
                each(&|d| axis(all(d), Some(d), if d == *dim { Extent::Sum } else { Extent::Same }))
            }
            Self::DynamicSlice { sizes } => each(&|d| part(x, d, sizes[d], Some(d))),
            Self::DynamicUpdateSlice => (0..x.rank())
                .flat_map(|d| [same([(0, d)], Some(d)), axis([(1, d)], None, Extent::Update)])
                .collect(),
            Self::Gather(attributes) => gather(attributes, x, operands[1], y),
            Self::Scatter(attributes) => scatter(&attributes.dims, operands),
            Self::Reduce { dims, .. } => each(&|d| {
                same(all(d), (!dims.contains(&d)).then(|| d - dims.iter().filter(|&&r| r < d).count()))
            }),
            Self::ReduceWindow { window, .. } => each(&|d| axis(all(d), Some(d), Extent::Window(window[d]))),
            Self::SelectAndScatter { window, .. } => leading(x.rank())
                .zip(window)
                .filter_map(|(axis, window)| (*window == WindowDim::default()).then_some(axis))
                .collect(),
            Self::TopK { .. } => top(),
            Self::CustomCall(call) if call.target == "TopK" => top(),
            Self::Dot(attributes) => dot(attributes, x, operands[1]),
            Self::Convolution(attributes) => convolution(attributes),
            _ => Vec::new(),
        }
    }

    /// The kind of one of [`Op::axes`].
    #[doc(hidden)]
    pub fn axis_kind(&self, axis: &Axis) -> AxisKind {
        let is_parallel = match (self, axis.result) {
            (Self::Reduce { .. } | Self::Dot(_) | Self::Convolution(_), None) => return AxisKind::Reduced,
            (_, None) => false,
            (Self::Sort { dim, .. }, Some(d)) => d != *dim,
            (Self::Reverse { dims }, Some(d)) => !dims.contains(&d),
            (Self::TopK { .. } | Self::CustomCall(_), _) => axis.extent == Extent::Same,
            // The updates are on the axis only if each element along it has its own.
            (Self::Scatter(scatter), Some(d)) => {
                let targets = axis.operands.iter().zip(0..).take_while(|((k, _), i)| k == i).count();
                !scatter.dims.index_map.contains(&d)
                    && (axis.operands.len() > targets || scatter.dims.operand_batching.contains(&d))
            }
            _ => true,
        };
        if is_parallel { AxisKind::Parallel } else { AxisKind::Sequential }
    }
}

/// A slice of a whole dimension keeps its size.
fn part(x: &ArrayShape, d: usize, size: usize, result: Option<usize>) -> Axis {
    match size == x.dims()[d] && size != 1 {
        true => same([(0, d)], result),
        false => axis([(0, d)], None, Extent::AtLeast(size)),
    }
}

/// The shortest runs of dimensions that hold as many elements in `x` as in `y`.
fn common_factors(x: &ArrayShape, y: &ArrayShape) -> Vec<[Vec<usize>; 2]> {
    let arrays = [x, y];
    let mut rest =
        arrays.map(|a| (0..a.rank()).filter(|&d| a.dims()[d] != 1 || a.is_dynamic_dim(d)).peekable());
    let mut groups: Vec<[Vec<usize>; 2]> = Vec::new();
    while rest.iter_mut().all(|dims| dims.peek().is_some()) {
        let mut group = [0, 1].map(|side| Vec::from_iter(rest[side].next()));
        loop {
            let [m, n] =
                [0, 1].map(|side| group[side].iter().map(|&d| arrays[side].dims()[d]).product::<usize>());
            let side = usize::from(n < m);
            let Some(d) = rest[side].next_if(|_| m != n) else { break };
            group[side].push(d);
        }
        groups.push(group);
    }
    // What is left has a bound of 1.
    let mut last = groups.pop().unwrap_or_default();
    last.iter_mut().zip(rest).for_each(|(group, dims)| group.extend(dims));
    groups.push(last);
    groups
}

/// In each run one dimension of the result takes up the change: the one declared dynamic, or the first.
fn reshape(x: &ArrayShape, y: &ArrayShape) -> Vec<Axis> {
    let mut axes = Vec::new();
    for [from, to] in if x.elements() > 0 { common_factors(x, y) } else { Vec::new() } {
        let declared = || to.iter().copied().filter(|&d| y.is_dynamic_dim(d));
        let mut wide = declared().filter(|&d| y.dims()[d] > 1);
        match (wide.next().or(declared().next()).or(to.first().copied()), wide.next()) {
            (None, _) => axes.extend(from.iter().map(|&d| axis([(0, d)], None, Extent::AtLeast(1)))),
            (Some(result), None) => {
                let others = to.iter().filter(|&&d| d != result).map(|&d| y.dims()[d]).product();
                axes.push(axis(from.iter().map(|&d| (0, d)), Some(result), Extent::Product(others)));
            }
            (Some(_), Some(_)) => {}
        }
    }
    axes
}

/// Each dimension of the indices but the vector, with its place in the result or updates of `rank`, and the
/// operand's dimension that is batched with it.
fn index_space(dims: &IndexingDims, indices: &ArrayShape, rank: usize) -> Vec<(usize, usize, Option<usize>)> {
    let outer = (0..indices.rank()).filter(|&d| d != dims.index_vector);
    let batched = |d| dims.indices_batching.iter().position(|&b| b == d).map(|k| dims.operand_batching[k]);
    outer.zip((0..rank).filter(|d| !dims.window.contains(d))).map(|(d, at)| (d, at, batched(d))).collect()
}

fn gather(gather: &Gather, x: &ArrayShape, indices: &ArrayShape, y: &ArrayShape) -> Vec<Axis> {
    let dims = &gather.dims;
    let outer = index_space(dims, indices, y.rank()).into_iter();
    let outer =
        outer.map(|(d, at, batched)| same(batched.map(|b| (0, b)).into_iter().chain([(1, d)]), Some(at)));
    let window = dims.operand_window(x.rank()).zip(&dims.window);
    let window = window.map(|(d, &at)| part(x, d, gather.slice_sizes[d], Some(at)));
    outer
        .chain(window)
        .chain(dims.collapsed.iter().map(|&d| axis([(0, d)], None, Extent::AtLeast(1))))
        .collect()
}

fn scatter(dims: &IndexingDims, operands: &[&ArrayShape]) -> Vec<Axis> {
    let count = operands.len() / 2;
    let (x, update) = (operands[0], operands[count + 1]);
    let updates = |at: usize| (count + 1..operands.len()).map(move |k| (k, at));
    let mut axes: Vec<_> = (0..x.rank()).map(|d| same((0..count).map(|k| (k, d)), Some(d))).collect();
    for (d, &at) in dims.operand_window(x.rank()).zip(&dims.window) {
        if update.dims()[at] == x.dims()[d] {
            axes[d].operands.extend(updates(at));
        }
    }
    for (d, at, batched) in index_space(dims, operands[count], update.rank()) {
        let tied = updates(at).chain([(count, d)]);
        match batched {
            Some(b) => axes[b].operands.extend(tied),
            None => axes.push(same(tied, None)),
        }
    }
    axes
}

fn dot(dot: &Dot, lhs: &ArrayShape, rhs: &ArrayShape) -> Vec<Axis> {
    let pairs = |l: &[usize], r: &[usize]| -> Vec<_> {
        l.iter().zip(r).map(|(&l, &r)| vec![(0, l), (1, r)]).collect()
    };
    let kept = (pairs(&dot.lhs_batch, &dot.rhs_batch).into_iter())
        .chain(dot.lhs_free(lhs.rank()).into_iter().map(|d| vec![(0, d)]))
        .chain(dot.rhs_free(rhs.rank()).into_iter().map(|d| vec![(1, d)]));
    let summed = pairs(&dot.lhs_contracting, &dot.rhs_contracting).into_iter().map(|pair| same(pair, None));
    kept.enumerate().map(|(d, operands)| same(operands, Some(d))).chain(summed).collect()
}

fn convolution(convolution: &Convolution) -> Vec<Axis> {
    let Convolution { window, input, kernel, output, feature_groups, batch_groups, .. } = convolution;
    let spatial =
        |i: usize| axis([(0, input.spatial[i])], Some(output.spatial[i]), Extent::Window(window[i]));
    let (whole_batch, whole_features) = (*batch_groups == 1, *feature_groups == 1);
    let others = [
        whole_batch.then(|| same([(0, input.batch)], Some(output.batch))),
        whole_features.then(|| same([(0, input.feature), (1, kernel.input_feature)], None)),
        (whole_batch && whole_features).then(|| same([(1, kernel.output_feature)], Some(output.feature))),
    ];
    (0..window.len()).map(spatial).chain(others.into_iter().flatten()).collect()
}

/// `result` with the dimensions marked that follow from dynamic ones of the operands.
pub(crate) fn with_dynamic_dims(op: &Op, operands: &[&Shape], result: Shape) -> Shape {
    let arrays = || operands.iter().filter_map(|x| if let Shape::Array(x) = x { Some(x) } else { None });
    if !arrays().any(ArrayShape::is_dynamic) || arrays().count() < operands.len() {
        return result;
    }
    let arrays: Vec<_> = arrays().collect();
    let mut axes = op.axes(&arrays, &result);
    axes.retain(|axis| axis.operands.iter().any(|&(k, d)| arrays[k].is_dynamic_dim(d)));
    result.map_arrays(&mut |y| {
        axes.iter().filter_map(|axis| axis.result).fold(y.clone(), |y, d| y.with_dynamic_dim(d, true))
    })
}

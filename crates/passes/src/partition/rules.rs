//! The table that drives propagation and partitioning: how an op's dimensions are made of shared factors.
//!
//! A factor is one loop of the op's work. Splitting it splits every dimension that it appears in. A dimension is
//! usually one factor, and may be several, as in a reshape. One that has none is never split for the op.

use super::marks::{Mark, Role};
use super::split::{Split, gcd};
use crate::normal_form::plain_binary;
use phlox_hlo::{
    Axis, AxisKind, BinaryOp, CollectiveKind, Computation, ComputationId, Convolution, Extent, IndexingDims,
    Instruction, Module, Op, PadDim, SliceDim, WindowDim,
};
use phlox_shape::{ArrayShape, ElementType, Shape};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Each device does its part alone.
    Parallel,
    /// Each device gets a partial result.
    Reduced,
    /// A part is picked from it. Each device gives what it has of that part.
    Lookup,
    /// Elements move along it, so the op needs it whole. Its arrays are still best split alike.
    Moved,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Factor {
    pub size: usize,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) struct Dim {
    pub size: usize,
    /// Most major first.
    pub factors: SmallVec<[usize; 1]>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Rule {
    pub factors: Vec<Factor>,
    /// The dimensions of each leaf of the operands, and then of the result.
    pub arrays: Vec<Vec<Dim>>,
    /// How many of those are operands.
    pub operands: usize,
}

pub(super) fn dims(leaf: &Shape) -> &[usize] {
    if let Shape::Array(array) = leaf { array.dims() } else { &[] }
}

impl Rule {
    fn new<'a>(
        operands: impl IntoIterator<Item = &'a [usize]>,
        results: impl IntoIterator<Item = &'a [usize]>,
    ) -> Self {
        let array =
            |dims: &[usize]| dims.iter().map(|&size| Dim { size, factors: SmallVec::new() }).collect();
        let mut arrays: Vec<_> = operands.into_iter().map(array).collect();
        let operands = arrays.len();
        arrays.extend(results.into_iter().map(array));
        Self { factors: Vec::new(), arrays, operands }
    }

    /// For a value that passes unchanged from one array to another.
    pub fn identity(dims: &[usize]) -> Self {
        let mut rule = Self::new([dims], [dims]);
        (0..dims.len()).for_each(|d| rule.whole(Kind::Parallel, [(0, d)], Some(d)));
        rule
    }

    /// Adds a factor to the minor end of some of the operands' dimensions, and to one of each array of the result.
    fn add(
        &mut self,
        factor: Factor,
        operands: impl IntoIterator<Item = (usize, usize)>,
        result: Option<usize>,
    ) {
        let results = (self.operands..self.arrays.len()).filter_map(|k| Some((k, result?)));
        for (k, d) in operands.into_iter().chain(results) {
            self.arrays[k][d].factors.push(self.factors.len());
        }
        self.factors.push(factor);
    }

    /// Adds a factor that is all of its dimensions.
    pub fn whole(
        &mut self,
        kind: Kind,
        operands: impl IntoIterator<Item = (usize, usize)>,
        result: Option<usize>,
    ) {
        let operands: SmallVec<[_; 3]> = operands.into_iter().collect();
        let first = operands.first().copied().or(result.map(|d| (self.operands, d)));
        self.add(Factor { size: first.map_or(1, |(k, d)| self.arrays[k][d].size), kind }, operands, result);
    }

    fn part(
        &mut self,
        size: usize,
        operands: impl IntoIterator<Item = (usize, usize)>,
        result: Option<usize>,
    ) {
        self.add(Factor { size, kind: Kind::Parallel }, operands, result);
    }

    /// What a dimension's split means for each of its factors.
    pub fn project(&self, dim: &Dim, split: &Split) -> SmallVec<[(usize, Split); 1]> {
        if let [factor] = dim.factors[..]
            && (self.factors[factor].size == dim.size || self.factors[factor].kind == Kind::Moved)
        {
            return smallvec::smallvec![(factor, split.clone())];
        }
        let (mut rest, mut splits) = (split.clone(), SmallVec::new());
        for &factor in &dim.factors {
            let (size, count) = (self.factors[factor].size, gcd(rest.count(), self.factors[factor].size));
            splits.push((factor, rest.major(count)));
            rest = if count == size { rest.after(count) } else { Split::default() };
        }
        splits
    }

    /// The split of a dimension whose factors have these, and whether that uses all of them. A factor can be
    /// split only if those before it are split down to single elements.
    pub fn compose(&self, dim: &Dim, splits: &[Split]) -> (Split, bool) {
        let (mut so_far, mut is_open) = (Split::default(), true);
        for &factor in &dim.factors {
            let (Factor { size, kind }, split) = (self.factors[factor], &splits[factor]);
            let is_alone = dim.factors.len() == 1 && size == dim.size && kind != Kind::Moved;
            let size = if kind == Kind::Moved && dim.factors.len() == 1 { dim.size } else { size };
            let fits = split.is_whole() || is_open && (is_alone || size.is_multiple_of(split.count()));
            let Some(longer) = so_far.then(split).filter(|_| fits) else { return (so_far, false) };
            (so_far, is_open) = (longer, is_open && split.count() == size);
        }
        (so_far, true)
    }

    pub fn of(
        module: &Module,
        computation: &Computation,
        instruction: &Instruction,
        mark: Option<&Mark>,
    ) -> Self {
        let Instruction { op, shape, .. } = instruction;
        let inputs: Vec<_> =
            instruction.operands.iter().flat_map(|&id| computation[id].shape.leaves()).collect();
        let mut rule = Self::new(inputs.iter().copied().map(dims), shape.leaves().into_iter().map(dims));
        let Ok(x) = inputs.iter().map(|leaf| leaf.as_array()).collect::<Result<Vec<_>, _>>() else {
            return rule;
        };
        if x.iter().any(|x| x.elements() == 0) || inputs.len() != instruction.operands.len() {
            return rule;
        }
        match (op, mark.map(|mark| &mark.role)) {
            (_, Some(Role::Constraint)) => return Self::identity(x[0].dims()),
            (_, Some(Role::Enter(counts))) => rule.boundary(counts, 0, x[0].dims()),
            (_, Some(Role::Leave(counts))) => rule.boundary(counts, 1, dims(shape)),
            (Op::CustomCall(_), _) => rule.declare(&instruction.info),
            (Op::Reshape, _) => rule.reshape(x[0].dims(), dims(shape)),
            (Op::Collective(collective), _) if collective.kind != CollectiveKind::RaggedAllToAll => {
                let others = (0..x[0].rank()).filter(|&d| collective.dim() != Some(d));
                others.for_each(|d| rule.whole(Kind::Parallel, [(0, d)], Some(d)));
            }
            (Op::DynamicUpdateSlice, _) => {
                (0..x[0].rank()).for_each(|d| match x[0].dims()[d] == x[1].dims()[d] {
                    true => rule.whole(Kind::Parallel, [(0, d), (1, d)], Some(d)),
                    false if x[1].dims()[d] == 1 => rule.whole(Kind::Parallel, [(0, d)], Some(d)),
                    false => rule.whole(Kind::Moved, [(0, d)], Some(d)),
                })
            }
            _ => {
                for axis in op.axes(&x, shape) {
                    if let Some(kind) = kind(module, computation, instruction, &x, &axis) {
                        rule.whole(kind, axis.operands, axis.result);
                    }
                }
                rule.complete(op);
            }
        }
        rule
    }

    /// Adds the factors that [`Op::axes`] leaves out.
    fn complete(&mut self, op: &Op) {
        match op {
            Op::Broadcast { dims } => {
                (0..self.arrays[1].len())
                    .filter(|d| !dims.contains(d))
                    .for_each(|d| self.whole(Kind::Parallel, [], Some(d)));
            }
            Op::Convolution(convolution) => self.groups(convolution),
            _ => {}
        }
    }

    /// The groups of a convolution are the major factor of its features, or of its input's batch.
    fn groups(
        &mut self,
        Convolution { input, kernel, output, feature_groups, batch_groups, .. }: &Convolution,
    ) {
        let (groups, dim) =
            if *batch_groups > 1 { (*batch_groups, input.batch) } else { (*feature_groups, input.feature) };
        if groups > 1 && (*batch_groups == 1 || *feature_groups == 1) {
            self.part(groups, [(0, dim), (1, kernel.output_feature)], Some(output.feature));
        }
    }

    /// Array number `outer` is whole, and the other is a part of it.
    fn boundary(&mut self, counts: &[usize], outer: usize, whole: &[usize]) {
        for (d, (&count, &size)) in
            counts.iter().zip(whole).enumerate().filter(|(_, (count, size))| size.is_multiple_of(**count))
        {
            if count > 1 {
                self.part(count, (outer == 0).then_some((0, d)), (outer == 1).then_some(d));
            }
            self.part(size / count, [(0, d)], Some(d));
        }
    }

    /// Walks both lists of sizes, sharing what divides the two current ones. Where nothing does, the dimensions up to
    /// the next place at which both sides have covered as many elements get no more factors.
    fn reshape(&mut self, from: &[usize], to: &[usize]) {
        let mut sides =
            [from, to].map(|sizes| (0..).zip(sizes.iter().copied()).filter(|&(_, size)| size > 1).peekable());
        while let [Some((i, m)), Some((j, n))] = sides.each_mut().map(|side| side.peek().copied()) {
            let shared = gcd(m, n);
            if shared > 1 {
                self.part(shared, [(0, i)], Some(j));
            }
            if shared == m || shared == n {
                for side in &mut sides {
                    side.peek_mut().into_iter().for_each(|(_, size)| *size /= shared);
                    side.next_if(|&(_, size)| size == 1);
                }
                continue;
            }
            let mut covered = sides.each_mut().map(|side| side.next().map_or(1, |(_, size)| size));
            while covered[0] != covered[1] {
                let behind = usize::from(covered[1] < covered[0]);
                let Some((_, size)) = sides[behind].next() else { return };
                covered[behind] *= size;
            }
        }
    }
}

/// Whether the op is JAX's callback for each device's own shards, which gives no arrays.
pub(super) fn takes_shards(instruction: &Instruction) -> bool {
    matches!(&instruction.op, Op::CustomCall(call) if call.target.starts_with("xla_ffi_partitioned_python_"))
        && instruction.shape.bytes() == 0
}

/// Whether the indices pick single elements of dimension `d`.
fn is_picked(dims: &IndexingDims, d: usize, size: usize) -> bool {
    size == 1 && dims.index_map.contains(&d)
}

/// The size of a scatter's window along dimension `d` of its operand.
pub(super) fn window_size(dims: &IndexingDims, rank: usize, updates: &[usize], d: usize) -> usize {
    dims.operand_window(rank)
        .zip(&dims.window)
        .find(|&(along, _)| along == d)
        .map_or(1, |(_, &at)| updates[at])
}

/// The unsigned type whose sums can carry the bits of `ty`.
pub(super) fn carrier(ty: ElementType) -> Option<ElementType> {
    if ty.is_float() { ElementType::integer(ty.bits(), false) } else { (!ty.is_complex()).then_some(ty) }
}

pub(super) fn is_sum(module: &Module, reducer: ComputationId, ty: ElementType) -> bool {
    plain_binary(&module[reducer]) == Some(BinaryOp::Add) && ty != ElementType::Pred && ty == ty.accumulator()
}

/// Whether each device may start from a reduction's initial values, and give the same as if only one did.
fn may_repeat_start(
    module: &Module,
    computation: &Computation,
    instruction: &Instruction,
    reducer: ComputationId,
) -> bool {
    let constant =
        |&id| if let Op::Constant(literal) = &computation[id].op { Some(literal.clone()) } else { None };
    let starts = instruction.operands[instruction.operands.len() / 2..].iter().map(constant);
    let Some(starts) = starts.collect::<Option<Vec<_>>>() else {
        use BinaryOp::{And, Maximum, Minimum, Or};
        return matches!(plain_binary(&module[reducer]), Some(Maximum | Minimum | And | Or));
    };
    let call = Instruction::new(
        Op::Call { body: reducer, composite: false },
        &[],
        module[reducer].result_shape().clone(),
    );
    let mut options = phlox_interpreter::Options::default();
    options.max_work = Some(1 << 12);
    let twice =
        phlox_interpreter::evaluate_instruction(module, &call, &[&starts[..], &starts].concat(), &options);
    twice.is_ok_and(|twice| twice.leaves().into_iter().eq(&starts))
}

/// What splitting along one of an op's axes means, if it can be done or is worth passing on.
fn kind(
    module: &Module,
    computation: &Computation,
    instruction: &Instruction,
    x: &[&ArrayShape],
    axis: &Axis,
) -> Option<Kind> {
    let &(first, d) = axis.operands.first()?;
    let (size, parallel_if) =
        (x[first].dims()[d], |holds| Some(if holds { Kind::Parallel } else { Kind::Moved }));
    match (&instruction.op, axis.extent, axis.result) {
        (Op::TopK { .. }, Extent::Slice(_), _) => None,
        (op @ (Op::Sort { .. } | Op::Reverse { .. }), ..) => {
            parallel_if(op.axis_kind(axis) == AxisKind::Parallel)
        }
        (Op::Gather(gather), Extent::AtLeast(_), _) => (is_picked(&gather.dims, d, gather.slice_sizes[d])
            && carrier(x[0].ty()).is_some())
        .then_some(Kind::Lookup),
        (Op::Slice(_) | Op::DynamicSlice { .. }, Extent::AtLeast(_), _) => {
            carrier(x[0].ty()).map(|_| Kind::Lookup)
        }
        (Op::Scatter(scatter), _, Some(_)) => {
            let (dims, window) =
                (&scatter.dims, window_size(&scatter.dims, x[0].rank(), x[x.len() - 1].dims(), d));
            let is_whole = window == size && !dims.index_map.contains(&d) && !dims.collapsed.contains(&d);
            parallel_if(is_whole || dims.operand_batching.contains(&d) || is_picked(dims, d, window))
        }
        (Op::Scatter(scatter), ..) => {
            (x.len() == 3 && is_sum(module, scatter.combiner, x[0].ty())).then_some(Kind::Reduced)
        }
        (&Op::Reduce { reducer, .. }, _, None) => {
            let can = is_sum(module, reducer, x[0].ty())
                || may_repeat_start(module, computation, instruction, reducer);
            can.then_some(Kind::Reduced)
        }
        (Op::Dot(_) | Op::Convolution(_), Extent::Same, None) => Some(Kind::Reduced),
        (_, _, None) => None,
        (_, Extent::Same, _) => Some(Kind::Parallel),
        (_, Extent::Slice(range), _) => parallel_if(range == SliceDim { start: 0, limit: size, stride: 1 }),
        (_, Extent::Pad(padding), _) => parallel_if(padding == PadDim::default()),
        (_, Extent::Window(window), _) => parallel_if(window == WindowDim::default()),
        _ => Some(Kind::Moved),
    }
}

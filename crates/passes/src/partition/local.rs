//! One device's share of an op whose work is split.

use super::choose::Choice;
use super::placement::Placement;
use super::reshard::{Devices, Placed};
use super::rules::{is_sum, window_size};
use super::split::Split;
use crate::graph::Graph;
use phlox_hlo::{BinaryOp, CollectiveKind, ComputationId, InstrId, Instruction, Op};
use phlox_shape::{ArrayShape, Scalar, Shape};

pub(super) struct Local<'a, 'g> {
    pub g: &'a mut Graph<'g>,
    pub devices: Devices,
    pub instruction: &'a Instruction,
    pub choice: &'a Choice<'a>,
    /// Where the first array of the result is best kept.
    pub wanted: &'a Placement,
}

impl Local<'_, '_> {
    /// The arrays of the result, given the operands as the choice places them.
    pub fn emit(&mut self, mut x: Vec<InstrId>) -> Vec<Placed> {
        let (choice, mut op) = (self.choice, self.instruction.op.clone());
        let (partial, mut leaves) = (choice.partial(), choice.rule.operands..);
        let shape =
            local_shape(&self.instruction.shape, &mut || choice.placement(leaves.next().unwrap_or(0)));
        // A dimension that is split is one that the op takes whole.
        let fit = |sizes: &mut dyn Iterator<Item = &mut usize>, g: &Graph| {
            sizes.zip(g.dims(x[0])).for_each(|(size, local)| *size = local.min(*size));
        };
        match &mut op {
            Op::Slice(_) | Op::DynamicSlice { .. } if !partial.is_whole() => {
                return vec![self.slice(&x, &shape)];
            }
            Op::DynamicUpdateSlice => x = self.own_update(&x),
            Op::CustomCall(call) => {
                let shapes = call.operand_layouts.iter_mut().flatten().zip(&x);
                shapes.for_each(|(shape, &operand)| *shape = self.g[operand].shape.clone());
            }
            Op::Slice(ranges) => fit(&mut ranges.iter_mut().map(|range| &mut range.limit), self.g),
            Op::DynamicSlice { sizes } => fit(&mut sizes.iter_mut(), self.g),
            Op::Gather(gather) => {
                fit(&mut gather.slice_sizes.iter_mut(), self.g);
                if !partial.is_whole() {
                    gather.sorted = false;
                    let dims = gather.dims.clone();
                    return vec![self.lookup(op, &dims, &x, &shape)];
                }
            }
            Op::Scatter(scatter) => {
                let (at, updates) = (x.len() / 2, &choice.rule.arrays[x.len() - 1]);
                let (updates, rank) =
                    (updates.iter().map(|dim| dim.size).collect::<Vec<_>>(), self.g.dims(x[0]).len());
                let is_picked = |d| window_size(&scatter.dims, rank, &updates, d) == 1;
                x[at] = self.own_indices(&scatter.dims, x[at], x[0], &is_picked, false).0;
                if !partial.is_whole() {
                    x[0] = self.devices.only_first(self.g, &partial, x[0]);
                }
            }
            Op::Convolution(convolution) => {
                let features = choice.placement(1).dims[convolution.kernel.output_feature].count();
                for groups in [&mut convolution.feature_groups, &mut convolution.batch_groups] {
                    *groups = groups.div_ceil(features);
                }
            }
            &mut Op::Reduce { reducer, .. } if !partial.is_whole() => {
                if !is_sum(&self.g.output.module, reducer, self.g.ty(x[0])) {
                    let parts = self.g.emit(op, &x, shape);
                    return self.combine(parts, reducer, &x[x.len() / 2..]);
                } else if self.g.as_number(x[1]).is_none_or(|start| !is_zero(start)) {
                    x[1] = self.devices.only_first(self.g, &partial, x[1]);
                }
            }
            _ => {}
        }
        if let (Op::Dot(_) | Op::Convolution(_), Shape::Array(array)) = (&op, &shape)
            && !partial.is_whole()
            && array.ty() != array.ty().accumulator()
            && self.wanted.unreduced.is_whole()
        {
            // Narrow floats are rounded once, after the whole sum.
            let wide = self.g.emit(op, &x, array.with_type(array.ty().accumulator()));
            let Placed { id, placement } = self.settle(wide);
            return vec![Placed { id: self.g.convert(id, array.ty()), placement }];
        }
        let result = self.g.emit(op, &x, shape);
        let leaves = self.g.leaves(result).into_iter().zip(choice.rule.operands..);
        leaves.map(|(id, k)| Placed { id, placement: choice.placement(k) }).collect()
    }

    /// Adds up the partial sums of the only result.
    pub(super) fn settle(&mut self, id: InstrId) -> Placed {
        let (k, placement) = (self.choice.rule.operands, self.wanted.reduced());
        let whole: Vec<_> = self.choice.rule.arrays[k].iter().map(|dim| dim.size).collect();
        let parts = Placed { id, placement: self.choice.placement(k) };
        Placed { id: self.devices.reshard(self.g, parts, &whole, &placement).0, placement }
    }

    /// Finishes a reduction other than a sum.
    fn combine(&mut self, parts: InstrId, reducer: ComputationId, starts: &[InstrId]) -> Vec<Placed> {
        let (g, placement) = (&mut *self.g, self.choice.placement(self.choice.rule.operands).reduced());
        let groups = self.choice.partial().groups(&placement.all().unwrap_or_default());
        let leaves = g.leaves(parts);
        let dims = g.dims(leaves[0]);
        let result = if let [only] = leaves[..] {
            self.devices.collective(g, CollectiveKind::AllReduce { reducer }, &groups, only, &dims)
        } else {
            let stack = |leaf| {
                let (one, all) =
                    (g.reshape(leaf, &[&[1], &dims[..]].concat()), [&[groups[0].len()], &dims[..]].concat());
                self.devices.collective(g, CollectiveKind::AllGather { dim: 0 }, &groups, one, &all)
            };
            let operands: Vec<_> = leaves.into_iter().map(stack).chain(starts.iter().copied()).collect();
            g.emit(Op::Reduce { dims: vec![0], reducer }, &operands, g[parts].shape.clone())
        };
        g.leaves(result).into_iter().map(|id| Placed { id, placement: placement.clone() }).collect()
    }
}

fn is_zero(value: Scalar) -> bool {
    if let Scalar::Complex(value) = value {
        value.re == 0.0 && value.im == 0.0
    } else {
        value.to_f64() == 0.0
    }
}

/// The shape of each device's part, given the placement of each leaf in turn. Layouts are kept.
pub(super) fn local_shape(shape: &Shape, next: &mut dyn FnMut() -> Placement) -> Shape {
    match shape {
        Shape::Tuple(shapes) => {
            Shape::tuple(shapes.iter().map(|shape| local_shape(shape, next)).collect::<Vec<_>>())
        }
        Shape::Array(array) => {
            ArrayShape::new(array.ty(), next().local(array.dims())).with_layout(array.layout()).into()
        }
        Shape::Token => {
            next();
            Shape::Token
        }
    }
}

/// The operands that may hold partial sums, for the op to give partial sums. The others must hold whole values.
pub(super) fn linear_operands(
    instruction: &Instruction,
    holds_parts: &dyn Fn(usize) -> bool,
    reduces_by_sum: bool,
) -> Vec<usize> {
    use phlox_hlo::UnaryOp::Negate;
    let all = || (0..instruction.operands.len()).collect();
    match instruction.op {
        Op::Binary(BinaryOp::Add | BinaryOp::Subtract)
        | Op::Unary(Negate)
        | Op::Concatenate { .. }
        | Op::Pad(_) => all(),
        Op::Reduce { .. } if reduces_by_sum => all(),
        Op::Binary(BinaryOp::Multiply) | Op::Dot(_) => (0..2).find(|&k| holds_parts(k)).into_iter().collect(),
        Op::Select => vec![1, 2],
        Op::DynamicUpdateSlice => vec![0, 1],
        Op::Reshape
        | Op::Transpose { .. }
        | Op::Broadcast { .. }
        | Op::Slice(_)
        | Op::DynamicSlice { .. } => vec![0],
        _ => Vec::new(),
    }
}

/// Whether the members of each of a collective's groups have the same coordinate.
pub(super) fn is_within(groups: &[Vec<usize>], split: &Split, partitions: usize) -> bool {
    groups.iter().all(|group| {
        group.iter().all(|member| split.of(member % partitions) == split.of(group[0] % partitions))
    })
}

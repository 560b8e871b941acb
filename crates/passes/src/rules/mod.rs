//! Local rewrites. A rule looks at an instruction that is not in the graph yet, and may give a value to
//! use in its place. What a rule adds goes through the rules in turn.

mod arithmetic;
mod constant;
mod dot;
mod empty;
mod indexing;
mod movement;
mod one_hot;
mod power;
mod reduction;
mod slice;
mod solve;
mod update;

pub(crate) use constant::is_splat;
pub(crate) use dot::transposed_dot;

use crate::{graph::Graph, range::Range};
use phlox_hlo::{BinaryOp, InstrId, Instruction, Op};

type Rule = fn(&mut Graph, &Instruction) -> Option<InstrId>;

/// Tries the rules that establish the normal form, and then, if `simplify` is set, the others.
pub(crate) fn apply(
    g: &mut Graph,
    it: &Instruction,
    range: Option<Range>,
    simplify: bool,
) -> Option<InstrId> {
    let first = |g: &mut Graph, rules: &[Rule]| rules.iter().find_map(|rule| rule(g, it));
    let normalized = empty::remove(g, it).or_else(|| first(g, normalizing(&it.op)));
    if normalized.is_some() || !simplify {
        return normalized;
    }
    constant::from_range(g, it, range)
        .or_else(|| movement::sink_broadcasts(g, it))
        .or_else(|| constant::fold(g, it))
        .or_else(|| first(g, simplifying(&it.op)))
}

fn normalizing(op: &Op) -> &'static [Rule] {
    match op {
        Op::Constant(_) => &[constant::split],
        Op::Iota { .. } => &[movement::iota_of_rank_one],
        Op::Select | Op::Clamp => &[arithmetic::broadcast_scalars],
        Op::Binary(_) => &[arithmetic::order_operands],
        Op::Broadcast { .. } => &[movement::order_broadcast, movement::squeeze_broadcast],
        Op::Reduce { .. } => &[reduction::order_dims, reduction::separate_sums, reduction::widen_sum],
        Op::ReduceWindow { .. } => &[reduction::separate_sums, reduction::widen_sum],
        Op::Gather(_) => &[indexing::nonzero_slice_sizes],
        Op::Map { .. } => &[reduction::inline_map],
        _ => &[],
    }
}

fn simplifying(op: &Op) -> &'static [Rule] {
    match op {
        Op::Unary(_) => &[arithmetic::unary],
        Op::Binary(BinaryOp::Power) => &[power::constant_exponent, power::of_two],
        Op::Binary(BinaryOp::Divide) => &[arithmetic::identity, arithmetic::exact_reciprocal],
        Op::Binary(BinaryOp::Add) => &[arithmetic::identity, arithmetic::merge_offsets, update::add_sparse],
        Op::Binary(_) => &[arithmetic::identity, arithmetic::dominant, arithmetic::merge_offsets],
        Op::Compare { .. } => &[arithmetic::compare_with_itself, arithmetic::compare_rectified],
        Op::Select => &[arithmetic::select, update::select_inside_update],
        Op::Clamp => &[arithmetic::needless_clamp],
        Op::Convert => &[arithmetic::convert, arithmetic::convert_iota],
        Op::BitcastConvert => &[arithmetic::bitcast_convert],
        Op::Broadcast { .. } => &[movement::broadcast],
        Op::Reshape => &[movement::of_splat, movement::reshape, movement::reshape_of_broadcast],
        Op::Transpose { .. } => &[movement::transpose, update::transposed, movement::transpose_of_arithmetic],
        Op::Reverse { .. } => &[movement::of_splat, movement::reverse],
        Op::Pad(_) => &[movement::of_splat, slice::pad_that_only_cuts],
        Op::Concatenate { .. } => &[movement::of_splat, movement::concatenate],
        Op::Slice(_) => {
            &[slice::whole, slice::of_slice, slice::of_broadcast, slice::of_concatenate, slice::of_pad]
        }
        Op::DynamicSlice { .. } => &[
            indexing::known_starts,
            indexing::slice_of_broadcast,
            indexing::slice_of_iota,
            indexing::slice_of_transpose,
            update::read_back,
        ],
        Op::DynamicUpdateSlice => &[update::needless, indexing::known_starts],
        Op::Gather(_) => &[movement::of_splat, indexing::single_gather],
        Op::Scatter(_) => &[indexing::single_scatter],
        Op::Reduce { .. } => &[reduction::single_element, reduction::of_few_updates],
        Op::ReduceWindow { .. } => &[reduction::single_element],
        Op::Dot(_) => &[dot::outer_product, dot::absorb_transposes, one_hot::lookup],
        Op::TriangularSolve(_) | Op::CustomCall(_) => &[solve::absorb_transpose],
        _ => &[],
    }
}

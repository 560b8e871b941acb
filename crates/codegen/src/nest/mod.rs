//! Loop nests: a set of instructions runs one tile of an axis at a time, so that what they pass among themselves
//! is never stored whole.
//!
//! A tile is an ordinary module, which is compiled like any other and so may have nests of its own. [`spread`]
//! follows an axis from a large array to its neighbours, [`loops`] does the same through a `while`, and [`cost`]
//! picks the axis and the length. [`body`] cuts the module, and [`splice`] puts one step in its place.

mod band;
mod body;
mod bounds;
mod check;
mod cost;
mod graph;
mod link;
mod loops;
mod planner;
mod print;
mod recompute;
mod region;
mod skip;
mod softmax;
mod splice;
mod spread;

pub(crate) use planner::Planner;

use crate::Fused;
use std::rc::Rc;

/// A loop over the tiles of one axis.
#[derive(Debug)]
pub(crate) struct Nest {
    /// The length of the axis, and of a tile.
    pub size: usize,
    pub length: usize,
    pub spans: Vec<Span>,
    /// The tiles form this many nearly equal stretches. Each runs in order, and has its own totals.
    pub stretches: usize,
    /// Whether tiles take turns in one piece of memory, and threads share each tile's steps instead.
    pub is_sequential: bool,
}

/// Neighbouring tiles that have the same shapes and meet the same padding.
#[derive(Debug)]
pub(crate) struct Span {
    pub tiles: usize,
    pub body: Rc<Body>,
    pub parameters: Vec<Port>,
    pub results: Vec<Port>,
}

/// What one tile runs.
pub(crate) struct Body {
    pub fused: Fused,
    pub plan: phlox_buffers::Plan,
}

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.fused.module().fmt(f)
    }
}

/// A body's parameter or result, as a part of one of the nest's operands or results.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Port {
    pub array: usize,
    pub part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    Whole,
    /// The span's tile `i` has `length` positions from `start + i * step`.
    Tile {
        dim: usize,
        start: usize,
        length: usize,
        step: usize,
    },
    /// The array's first dimension counts the stretches.
    Carried,
}

impl Part {
    /// Whether a tile works on a copy of its part of an array. It does if the part has several rows, or if it is
    /// a result at an odd address, since a body keeps temporaries of any type in its results.
    pub fn is_copied(self, whole: &phlox_shape::ArrayShape, is_result: bool) -> bool {
        let Self::Tile { dim, start, step, .. } = self else { return false };
        let is_odd = |at: usize| !(at * whole.strides()[dim] * whole.ty().bytes()).is_multiple_of(16);
        whole.dims()[..dim].iter().any(|&size| size > 1) || is_result && (is_odd(start) || is_odd(step))
    }
}

impl Span {
    /// The memory of one tile: its body's, and then the copies of its parts.
    pub fn bytes(&self, operands: &[&phlox_shape::Shape], results: &[&phlox_shape::Shape]) -> usize {
        let sides = [(&self.parameters, operands, false), (&self.results, results, true)];
        let copies = sides.into_iter().flat_map(|(ports, arrays, is_result)| {
            ports.iter().filter_map(move |port| {
                let (whole, Part::Tile { dim, length, .. }) = (crate::array(arrays[port.array]), port.part)
                else {
                    return None;
                };
                port.part.is_copied(whole, is_result).then(|| whole.bytes() / whole.dims()[dim] * length)
            })
        });
        copies.chain([self.body.plan.arena_bytes]).map(|bytes| bytes.next_multiple_of(64)).sum()
    }
}

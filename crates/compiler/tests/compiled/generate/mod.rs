//! Random modules whose results do not depend on the order of evaluation.
//!
//! Element-wise ops that round correctly, movement, and anything on integers are exact for all values. Sums of
//! floats are exact for small whole numbers, so each array carries a bound, and is *tamed* before a sum if that
//! is too large. The signs of NaNs, and of sums that are zero, are left open, so an array is *settled* before
//! an op that would reveal them.

mod contraction;
mod control;
mod elementwise;
mod indexing;
mod movement;
mod reduction;
mod sparse;
mod values;

use crate::check::{Bound, Case};
use crate::random::Random;
use phlox_hlo::{Alias, Builder, InstrId, Module, Op, ParameterPath, UnaryOp, Value};
use phlox_shape::{ArrayShape, ElementType, Layout, Literal};
use values::Node;

/// What holds throughout a module.
#[derive(Clone, Copy)]
struct Style {
    /// Whether arguments hold extreme values. The signs of zeros are then compared too.
    extreme: bool,
    keep_denormals: bool,
    /// About the most elements in one array.
    budget: usize,
}

struct Generator<'r, 'b> {
    b: &'b Builder<'b>,
    random: &'r mut Random,
    style: Style,
    nodes: Vec<Node<'b>>,
    /// The arrays that some later step has drawn.
    used: Vec<InstrId>,
    arguments: Vec<Literal>,
    /// How many loops and branches this is within. Only the entry has parameters to add.
    depth: usize,
}

fn product(dims: &[usize]) -> usize {
    dims.iter().product()
}

impl<'b> Generator<'_, 'b> {
    fn size(&mut self, most: usize) -> usize {
        let most = most.max(1);
        let size = match self.random.below(4) {
            0 => 1 + self.random.below(4),
            // At the edge of a vector or a tile, or just to one side of it.
            1 => {
                let edge = self.random.pick(&[1, 1, 1, 3, 7]) << self.random.below(1 + most.ilog2() as usize);
                edge + self.random.below(3) - 1
            }
            2 => 1 + self.random.below(40),
            _ => 1 + self.random.below(most),
        };
        size.clamp(1, most)
    }

    fn dims(&mut self, rank: usize) -> Vec<usize> {
        let (mut dims, budget) = (Vec::new(), self.style.budget);
        for left in (0..rank).rev() {
            let room = (budget / product(&dims)).max(1);
            dims.push(match left {
                0 if budget > 1000 => room - self.random.below(room / 2 + 1).min(room - 1),
                3.. => 1 + self.random.below(room.min(3)),
                _ => self.size(room),
            });
        }
        if rank > 0 && self.random.one_in(40) {
            dims[0] = 0;
        }
        self.random.permutation(rank).into_iter().map(|dim| dims[dim]).collect()
    }

    fn grow(&mut self, steps: usize) {
        for _ in 0..steps {
            let x = self.any();
            let (count, used) = (self.nodes.len(), self.used.len() - 1);
            let made = match self.random.below(32) {
                // This would take the interpreter long, so it gets only ops that shrink it.
                _ if product(&x.value.dims()) > 4 * self.style.budget => Some(self.sliced(x)),
                0..10 => self.elementwise(x),
                10..18 => self.movement(x),
                18 if self.random.one_in(2) => self.add_sparse(x),
                18..22 => self.indexing(x),
                22..27 => self.reduction(x),
                27..30 => self.contraction(x),
                _ => self.control(x),
            };
            self.nodes.extend(made);
            if self.nodes.len() == count {
                self.used.truncate(used);
            }
        }
    }

    /// An elementary function of the last array, and the bound on its error.
    fn inexact(&mut self) -> (Value<'b>, Bound) {
        use ElementType::*;
        let functions = UnaryOp::ALL.iter().filter(|&&op| Op::Unary(op).is_transcendental());
        let (op, ty) =
            (*self.random.pick(&Vec::from_iter(functions)), self.random.pick(&[F32, F32, F64, Bf16]));
        let x = self.converted(self.nodes[self.nodes.len() - 1], ty);
        (self.settled(x).value.unary(op), Bound::Ulps(if ty == Bf16 { 1.0 } else { 3.0 }))
    }
}

/// Gives other layouts to some arrays, the parameters and results among them.
fn lay_out(module: &mut Module, random: &mut Random) {
    for computation in module.ids() {
        for id in module[computation].ids() {
            let instruction = &mut module[computation][id];
            let mut shuffle = |array: &ArrayShape| match random.one_in(2) {
                true => array.clone().with_layout(Layout::new(random.permutation(array.rank()))),
                false => array.clone(),
            };
            if !matches!(instruction.op, Op::Constant(_)) {
                instruction.shape = instruction.shape.map_arrays(&mut shuffle);
            }
        }
    }
}

/// Lets most results overwrite an argument, if there is one of the same size.
fn alias(module: &mut Module, random: &mut Random) {
    let mut free = Vec::from_iter(module.entry().parameter_shapes().into_iter().enumerate());
    for (output, result) in module.entry().result_shape().clone().leaves().into_iter().enumerate() {
        let fitting = Vec::from_iter((0..free.len()).filter(|&i| free[i].1.bytes() == result.bytes()));
        if !fitting.is_empty() && !random.one_in(4) {
            let parameter = ParameterPath { number: free.remove(random.pick(&fitting)).0, path: Vec::new() };
            module.aliases.push(Alias { output: vec![output], parameter, must: false });
        }
    }
}

/// The module and the arguments for a seed.
pub fn generate(seed: u64) -> Case {
    let (b, mut random) = (Builder::new("random"), Random(seed));
    // Large arrays reach tiles and threads, but cost the interpreter most of a run's time.
    let (budget, most_steps) = match random.below(100) {
        0..12 => (8, 8),
        12..50 => (70, 7),
        50..85 => (500, 6),
        85..97 => (5000, 4),
        _ => (140_000, 3),
    };
    let style = Style { extreme: random.one_in(2), keep_denormals: random.one_in(3), budget };
    let mut g = Generator {
        b: &b,
        random: &mut random,
        style,
        nodes: Vec::new(),
        used: Vec::new(),
        arguments: Vec::new(),
        depth: 0,
    };
    let (ty, rank) =
        (g.element_type(), g.random.pick(&[0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8]));
    let (dims, steps) = (g.dims(rank), 2 + g.random.below(most_steps - 1));
    let first = g.fresh(ty, &dims);
    g.nodes.push(first);
    g.grow(steps);

    let (mut results, mut bound) = (Vec::new(), if style.extreme { Bound::Identical } else { Bound::Equal });
    if style.keep_denormals && g.random.one_in(12) {
        let inexact = g.inexact();
        (results, bound) = (vec![inexact.0], inexact.1);
    } else {
        // Dead code would test nothing, so the results are the arrays that nothing else uses.
        let unused =
            g.nodes.iter().rev().map(|node| node.value).filter(|value| !g.used.contains(&value.id()));
        results.extend(unused.take(4));
        if results.is_empty() || g.random.one_in(4) {
            results.push(g.any().value);
        }
    }
    let (arguments, built) = (g.arguments, b.finish(b.tuple(&results)));
    let mut module = built.unwrap_or_else(|error| panic!("seed {seed} gives a bad module: {error}"));
    if random.one_in(4) {
        lay_out(&mut module, &mut random);
    }
    if random.one_in(2) {
        alias(&mut module, &mut random);
    }
    Case { module, arguments, bound, keep_denormals: style.keep_denormals }
}

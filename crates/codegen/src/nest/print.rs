//! Prints a fused module as a tree of loops.

use super::{Nest, Part, Port};
use crate::emit::{Form, Statement};
use crate::fuse::{Fused, Recipe};
use phlox_hlo::{Computation, ComputationId, Instruction, Op};
use phlox_kernels::Call;
use phlox_shape::Shape;

struct Printer {
    text: String,
    depth: usize,
}

fn list(words: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(words).join(", ")
}

fn shapes(shape: &Shape) -> String {
    list(shape.leaves().into_iter().map(Shape::to_string))
}

/// An array, with the part that tile `i` has of it.
fn port(port: &Port, shape: &Shape, first: usize, tiles: usize) -> String {
    let Part::Tile { dim, start, length, step } = port.part else { return shape.to_string() };
    let start = match start as i64 - (first * step) as i64 {
        _ if tiles == 1 => start.to_string(),
        0 => format!("{step}i"),
        offset => format!("{step}i{offset:+}"),
    };
    let array = crate::array(shape);
    let sizes = array.dims().iter().enumerate();
    let dims = sizes
        .map(|(d, size)| if d == dim { format!("{length} at {start} of {size}") } else { size.to_string() });
    format!("{}[{}]", array.ty(), list(dims))
}

fn verb(statement: &Statement) -> &'static str {
    let reduces =
        statement.body.iter().any(|(_, x)| matches!(x.op, Op::Reduce { .. } | Op::ReduceWindow { .. }));
    match statement.form {
        Form::Scatter => "scatter",
        Form::Update => "update",
        _ if reduces => "reduce",
        _ => "map",
    }
}

fn call(call: &Call) -> &'static str {
    match call {
        Call::Gemm(_) | Call::RaggedDot(_) => "multiply",
        Call::Conv(_) => "convolve",
        Call::Transpose(_) => "transpose",
        _ => "call",
    }
}

impl Printer {
    fn line(&mut self, line: impl std::fmt::Display) {
        self.text += &format!("{:indent$}{line}\n", "", indent = 2 * self.depth);
    }

    fn under(&mut self, heading: impl std::fmt::Display, inside: impl FnOnce(&mut Self)) {
        self.line(heading);
        self.depth += 1;
        inside(self);
        self.depth -= 1;
    }

    fn computation(&mut self, fused: &Fused, id: ComputationId) {
        let computation = &fused.module[id];
        for (_, x) in computation.iter() {
            match &x.op {
                Op::Fusion(fusion) => match &fused.recipes[&fusion.body] {
                    Recipe::Nest(nest) => self.nest(nest, computation, x),
                    Recipe::Library(library) => {
                        self.line(format_args!("{} {}", call(&library.call), shapes(&x.shape)))
                    }
                    &Recipe::Statement(statement) => {
                        self.line(format_args!("{} {}", verb(&fused.statements[statement]), shapes(&x.shape)))
                    }
                },
                &Op::While { condition, body } => {
                    self.under("while", |p| p.computation(fused, condition));
                    self.under("do", |p| p.computation(fused, body));
                }
                Op::Conditional { branches } => {
                    for (number, &branch) in branches.iter().enumerate() {
                        self.under(format_args!("case {number}"), |p| p.computation(fused, branch));
                    }
                }
                op if crate::lower::is_host_op(op) => {
                    self.line(format_args!("{} {}", op.name(), shapes(&x.shape)))
                }
                _ => {}
            }
        }
    }

    fn nest(&mut self, nest: &Nest, computation: &Computation, instruction: &Instruction) {
        let (Nest { size, length, stretches, .. }, results) = (nest, instruction.shape.leaves());
        let kind = if nest.is_sequential { "sequential" } else { "parallel" };
        self.under(format_args!("{kind} {size} by {length}"), |p| {
            let ports = nest.spans.iter().take(1).flat_map(|span| &span.results);
            for total in ports.filter(|port| port.part == Part::Carried) {
                p.line(format_args!("carry {} in {stretches} stretches", results[total.array]));
            }
            let mut first = 0;
            for span in &nest.spans {
                let moves = |port: &&Port| port.part != Part::Carried;
                let operand = |at: &Port| {
                    port(at, &computation[instruction.operands[at.array]].shape, first, span.tiles)
                };
                let result = |at: &Port| port(at, results[at.array], first, span.tiles);
                p.under(format_args!("tiles {first}..{}", first + span.tiles), |p| {
                    span.parameters
                        .iter()
                        .filter(moves)
                        .for_each(|at| p.line(format_args!("read {}", operand(at))));
                    p.computation(&span.body.fused, span.body.fused.module.entry_id());
                    span.results
                        .iter()
                        .filter(moves)
                        .for_each(|at| p.line(format_args!("write {}", result(at))));
                });
                first += span.tiles;
            }
        });
    }
}

impl Fused {
    /// The steps, as a tree of loops.
    pub fn nests(&self) -> String {
        let mut printer = Printer { text: String::new(), depth: 0 };
        printer.computation(self, self.module.entry_id());
        printer.text
    }
}

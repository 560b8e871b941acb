//! The one emitter: turns a statement of fused HLO into vector loops.
//!
//! Every op is a function from a position in its result to an element, and the positions hold a lane
//! number. A [`Schedule`] says how the loops walk the positions; [`schedule`] picks one by trying several.

mod index;
mod memory;
mod movement;
mod patch;
mod prefetch;
mod reduce;
mod scatter;
mod schedule;
mod statement;
mod sums;
mod walk;

pub(crate) use index::gcd;
pub(crate) use reduce::{is_unrolled, monoid};
pub(crate) use schedule::{Placement, Schedules};
pub(crate) use statement::{Form, Statement, Stream};

use crate::array;
use crate::element::{self, Element};
use crate::kir::{Builder, Function, Kind, Val};
use index::{Index, Indices};
use phlox_hlo::{Computation, ComputationId, InstrId, Instruction, Module, Op};
use phlox_kernels::Machine;
use phlox_shape::{ArrayShape, ElementType, Error, Result};
use prefetch::Prefetch;
use rustc_hash::FxHashMap;
use schedule::{Notes, Schedule};
use smallvec::SmallVec;

type Elements<'b> = SmallVec<[Element<'b>; 2]>;

struct Emitter<'a, 'b> {
    module: &'a Module,
    body: &'a Computation,
    b: &'b Builder,
    /// The address of each parameter.
    inputs: &'a [Val<'b>],
    /// The arrays to prefetch, with their addresses.
    streams: Vec<(Val<'b>, Stream)>,
    prefetch: Prefetch,
    schedule: Schedule,
    indices: Indices<'b>,
    known: FxHashMap<(InstrId, Index), Elements<'b>>,
    /// The rows and columns that the lanes stand for, within a walk by patches.
    patch: Option<(usize, usize)>,
    notes: Notes,
    failure: Option<Error>,
}

impl<'a, 'b> Emitter<'a, 'b> {
    fn new(
        module: &'a Module,
        body: &'a Computation,
        b: &'b Builder,
        inputs: &'a [Val<'b>],
        schedule: Schedule,
    ) -> Self {
        let (indices, known) = (Indices::new(b), FxHashMap::default());
        Self {
            module,
            body,
            b,
            inputs,
            streams: Vec::new(),
            prefetch: Prefetch::Never,
            schedule,
            indices,
            known,
            patch: None,
            notes: Notes::default(),
            failure: None,
        }
    }

    fn shape(&self, id: InstrId) -> &'a ArrayShape {
        array(&self.body[id].shape)
    }

    /// An array's elements at the flat positions `at`.
    fn element(&mut self, id: InstrId, at: &Index) -> Element<'b> {
        self.elements(id, at)[0]
    }

    /// As [`Self::element`], for each array of a tuple. The fuser bounds the depth of this recursion.
    fn elements(&mut self, id: InstrId, at: &Index) -> Elements<'b> {
        let key = (id, at.clone());
        let visible =
            |elements: &&Elements| elements.iter().flat_map(|x| x.parts()).all(|x| self.b.is_visible(x));
        if let Some(elements) = self.known.get(&key).filter(visible) {
            return elements.clone();
        }
        let instruction = &self.body[id];
        let elements = match instruction.op {
            Op::Reduce { .. } => self.reduce(id, at),
            Op::ReduceWindow { ref window, reducer } => self.reduce_window(instruction, window, reducer, at),
            _ => SmallVec::from_slice(&[self.compute(instruction, at)]),
        };
        self.known.insert(key, elements.clone());
        elements
    }

    fn compute(&mut self, instruction: &'a Instruction, at: &Index) -> Element<'b> {
        let operands = &instruction.operands;
        match instruction.op {
            Op::Parameter(number) => {
                self.prefetch_beyond(self.inputs[number], array(&instruction.shape), at);
                self.load(self.inputs[number], array(&instruction.shape), at)
            }
            Op::GetTupleElement(index) => self.elements(operands[0], at)[index],
            Op::Reshape => self.element(operands[0], at),
            ref op if op.is_elementwise() || matches!(op, Op::BitcastConvert | Op::Constant(_)) => {
                let args: SmallVec<[_; 3]> =
                    operands.iter().map(|&operand| self.element(operand, at)).collect();
                self.scalar_op(self.body, instruction, &args)
            }
            _ => self.movement(instruction, at),
        }
    }

    fn scalar_op(
        &mut self,
        computation: &Computation,
        instruction: &Instruction,
        args: &[Element<'b>],
    ) -> Element<'b> {
        let to = array(&instruction.shape).ty();
        match &instruction.op {
            Op::Constant(literal) => {
                Element::constant(self.b, to, literal.as_array().map_or(0, |array| array.bits(0)))
            }
            op => self.apply(
                op,
                instruction.operands.first().map_or(to, |&x| array(&computation[x].shape).ty()),
                to,
                args,
            ),
        }
    }

    fn apply(&mut self, op: &Op, from: ElementType, to: ElementType, args: &[Element<'b>]) -> Element<'b> {
        element::apply(op, from, to, args).unwrap_or_else(|| self.unsupported(op, from, to))
    }

    /// Records the failure, and gives an element that lets the walk finish.
    fn unsupported(&mut self, op: &Op, from: ElementType, to: ElementType) -> Element<'b> {
        self.failure
            .get_or_insert_with(|| Error::unimplemented(format!("cannot compile {} of {from}", op.name())));
        Element::constant(self.b, to, 0)
    }

    /// Applies a reducer, combiner or comparator, which holds only scalar ops.
    fn call(&mut self, callee: ComputationId, args: &[Element<'b>]) -> Elements<'b> {
        let callee = &self.module[callee];
        let mut values: Vec<Elements> = Vec::with_capacity(callee.len());
        for (_, instruction) in callee.iter() {
            let operands: Elements =
                instruction.operands.iter().map(|operand| values[operand.index()][0]).collect();
            values.push(match instruction.op {
                Op::Parameter(number) => SmallVec::from_slice(&[args[number]]),
                Op::Tuple => operands,
                _ => SmallVec::from_slice(&[self.scalar_op(callee, instruction, &operands)]),
            });
        }
        values.swap_remove(callee.root().index())
    }
}

/// A sort's comparator, over operands of these shapes. Its range is the two elements to compare.
pub(crate) fn comparator(
    module: &Module,
    callee: ComputationId,
    operands: &[ArrayShape],
    machine: Machine,
) -> Result<Function> {
    let b = Builder::new(machine);
    let mut emitter = Emitter::new(module, &module[callee], &b, &[], Schedule::default());
    let mut args = Vec::new();
    for (number, shape) in operands.iter().enumerate() {
        for position in <[Val; 2]>::from(b.range()) {
            let at = emitter.indices.variable(position, shape.elements() - 1, 1);
            args.push(emitter.load(b.buffer(number), shape, &at));
        }
    }
    b.set_status(emitter.call(callee, &args)[0].re.to_unsigned(Kind::I32));
    let failure = emitter.failure.take();
    drop(emitter);
    failure.map_or(Ok(b.finish()), Err)
}

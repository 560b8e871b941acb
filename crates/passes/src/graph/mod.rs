//! A computation under construction, which simplifies and shares instructions as they are added.
//!
//! Nothing that was added ever changes. Every tuple that `emit` gives is a `tuple` instruction.

mod make;
mod view;

pub(crate) use make::{inverse, pick};
pub(crate) use view::Dims;

use crate::normal_form::{is_empty, is_flat};
use crate::range::{self, Range};
use crate::{Options, rewrite::has_effect, rules};
use phlox_hlo::{Computation, ComputationId, Info, InstrId, Instruction, Module, Op};
use phlox_shape::{Literal, Shape};
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::{ops::Index, sync::Arc};

/// Rules that look through their operands nest, and stop at this depth so that a long chain costs no stack.
const MAX_RULE_DEPTH: usize = 24;

/// The module under construction.
pub(crate) struct Output {
    pub module: Module,
    pub keep_denormals: bool,
    effects: Vec<bool>,
    /// The flat computations, by their hashes.
    flat: FxHashMap<u64, ComputationId>,
}

impl Output {
    pub fn new(options: &Options) -> Self {
        let keep_denormals = options.keep_denormals;
        Self { module: Module::new(""), keep_denormals, effects: Vec::new(), flat: FxHashMap::default() }
    }

    /// Starts with the computations of `module`, under their own ids.
    pub fn extending(module: &Module, options: &Options) -> Self {
        Self { module: module.clone(), effects: module.side_effects(), ..Self::new(options) }
    }

    fn push(&mut self, computation: Computation, has_effect: bool) -> ComputationId {
        self.effects.push(has_effect);
        self.module.push(computation)
    }
}

pub(crate) struct Graph<'a> {
    pub output: &'a mut Output,
    /// What new instructions are attributed to.
    pub info: Arc<Info>,
    instructions: Vec<Instruction>,
    ranges: Vec<Option<Range>>,
    /// The instructions that may be shared, by their hashes.
    known: FxHashMap<u64, InstrId>,
    last_effect: Option<InstrId>,
    depth: usize,
}

impl<'a> Graph<'a> {
    pub fn new(output: &'a mut Output) -> Self {
        Self {
            output,
            info: Arc::default(),
            instructions: Vec::new(),
            ranges: Vec::new(),
            known: FxHashMap::default(),
            last_effect: None,
            depth: 0,
        }
    }

    /// Gives an instruction that computes `op`: an existing one, a simpler one, or the op itself.
    pub fn emit(&mut self, op: Op, operands: &[InstrId], shape: impl Into<Shape>) -> InstrId {
        let instruction = Instruction::with_info(op, operands, shape, self.info.clone());
        let hash = hash(&instruction);
        if let Some(id) = self.find(hash, &instruction) {
            return self.taken_apart(id);
        }
        let range = range::of(self, &instruction);
        self.depth += 1;
        let replacement = rules::apply(self, &instruction, range, self.depth <= MAX_RULE_DEPTH);
        self.depth -= 1;
        replacement.unwrap_or_else(|| {
            let id = self.push(hash, instruction, range);
            self.taken_apart(id)
        })
    }

    /// The instruction that computes `op`, if one was added as just that.
    pub fn existing(&self, op: Op, operands: &[InstrId], shape: Shape) -> Option<InstrId> {
        let instruction = Instruction::with_info(op, operands, shape, self.info.clone());
        self.find(hash(&instruction), &instruction)
    }

    fn find(&self, hash: u64, instruction: &Instruction) -> Option<InstrId> {
        self.known.get(&hash).copied().filter(|&id| same(&self[id], instruction))
    }

    fn push(&mut self, hash: u64, mut instruction: Instruction, range: Option<Range>) -> InstrId {
        let id = InstrId::new(self.instructions.len());
        if self.has_effect(&instruction.op) {
            instruction.control.extend(self.last_effect.replace(id));
        } else if instruction.op != Op::OptBarrier {
            self.known.insert(hash, id);
        }
        self.instructions.push(instruction);
        self.ranges.push(range);
        id
    }

    /// The value as a tree of `tuple` instructions, with constants for its empty arrays.
    fn taken_apart(&mut self, id: InstrId) -> InstrId {
        match (&self[id].op, &self[id].shape) {
            (Op::Tuple | Op::Constant(_), _) => id,
            (_, Shape::Tuple(shapes)) => {
                let shapes = shapes.clone();
                let element =
                    |(k, shape): (usize, &Shape)| self.emit(Op::GetTupleElement(k), &[id], shape.clone());
                let elements: Vec<_> = shapes.iter().enumerate().map(element).collect();
                self.tuple(&elements)
            }
            (_, shape) if is_empty(shape) => self.zeros(&shape.clone()),
            _ => id,
        }
    }

    pub fn has_effect(&self, op: &Op) -> bool {
        has_effect(op, &self.output.effects)
    }

    /// The bounds of an array of integers or predicates.
    pub fn range(&self, id: InstrId) -> Option<Range> {
        self.ranges[id.index()]
    }

    /// Records what the caller knows about a part of a parameter.
    pub fn assume(&mut self, id: InstrId, range: Option<Range>) {
        if range.is_some() && matches!(self[id].op, Op::GetTupleElement(_)) {
            self.ranges[id.index()] = range;
        }
    }

    /// Adds the computation to the module, unless it is flat and an equal one is there.
    pub fn finish(mut self, name: &str, root: InstrId) -> ComputationId {
        let computation = self.live_part(name, root);
        if !is_flat(&computation) {
            return self.output.push(computation, self.last_effect.is_some());
        }
        let key =
            computation.iter().fold(0u64, |key, (_, instruction)| key.rotate_left(7) ^ hash(instruction));
        let key = key ^ computation.root().index() as u64;
        let equal = |other: &Computation| {
            (other.len(), other.root()) == (computation.len(), computation.root())
                && other.iter().all(|(id, instruction)| same(instruction, &computation[id]))
        };
        self.output.flat.get(&key).copied().filter(|&id| equal(&self.output.module[id])).unwrap_or_else(
            || {
                let id = self.output.push(computation, false);
                self.output.flat.insert(key, id);
                id
            },
        )
    }

    pub fn finish_unshared(mut self, name: &str, root: InstrId) -> ComputationId {
        let computation = self.live_part(name, root);
        self.output.push(computation, self.last_effect.is_some())
    }

    fn live_part(&mut self, name: &str, root: InstrId) -> Computation {
        let mut live = vec![false; self.instructions.len()];
        [root].iter().chain(&self.last_effect).for_each(|id| live[id.index()] = true);
        for (i, instruction) in self.instructions.iter().enumerate().rev() {
            live[i] |= matches!(instruction.op, Op::Parameter(_));
            if live[i] {
                instruction
                    .operands
                    .iter()
                    .chain(&instruction.control)
                    .for_each(|id| live[id.index()] = true);
            }
        }
        let (mut computation, mut moved) = (Computation::new(name), vec![root; live.len()]);
        for (i, mut instruction) in self.instructions.drain(..).enumerate().filter(|&(i, _)| live[i]) {
            instruction
                .operands
                .iter_mut()
                .chain(&mut instruction.control)
                .for_each(|id| *id = moved[id.index()]);
            moved[i] = computation.push(instruction);
        }
        computation.set_root(moved[root.index()]);
        computation
    }
}

impl Index<InstrId> for Graph<'_> {
    type Output = Instruction;

    fn index(&self, id: InstrId) -> &Instruction {
        &self.instructions[id.index()]
    }
}

fn same(a: &Instruction, b: &Instruction) -> bool {
    a.operands == b.operands && a.op == b.op && a.shape == b.shape
}

fn hash(Instruction { op, operands, shape, .. }: &Instruction) -> u64 {
    let mut hasher = FxHasher::default();
    match op {
        // A sample is enough to tell weights apart, and they may take gigabytes.
        Op::Constant(Literal::Array(array)) if array.bytes().len() > 1 << 16 => {
            array
                .bytes()
                .chunks_exact(array.bytes().len() >> 8)
                .for_each(|chunk| chunk[..16].hash(&mut hasher));
        }
        _ => op.hash(&mut hasher),
    }
    operands.hash(&mut hasher);
    if let Shape::Array(array) = shape {
        (array.ty(), array.dims()).hash(&mut hasher);
    }
    hasher.finish()
}

//! Instructions, and the computations that hold them in order.

use crate::Op;
use phlox_shape::{Shape, Sharding};
use smallvec::SmallVec;
use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
    sync::Arc,
};

/// An instruction's place in its computation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstrId(u32);

impl InstrId {
    /// The id of the instruction at `index`.
    pub fn new(index: usize) -> Self {
        Self(index as u32)
    }

    /// The place, for indexing side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where in the user's program an instruction came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The framework's kind of operation.
    pub op_type: String,
    /// The framework's name for the operation.
    pub op_name: String,
    /// The source file, or empty.
    pub source_file: String,
    /// The line in it, or 0.
    pub source_line: u32,
}

impl Metadata {
    /// Whether a source file is an installed package's. Of a stack of frames, the innermost that is not is the user's.
    #[doc(hidden)]
    pub fn is_installed(file: &str) -> bool {
        file.contains("/site-packages/") || file.contains("/dist-packages/")
    }
}

/// What is known about an instruction besides what it computes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// Any text. It need not be unique; the serialised forms make it so.
    pub name: String,
    /// The source location.
    pub metadata: Metadata,
    /// How the result is spread over devices.
    pub sharding: Option<Sharding>,
    /// Annotations from the framework.
    pub frontend_attributes: BTreeMap<String, String>,
    /// A back end's annotations. A custom call's are in its op, since they affect its meaning.
    pub backend_config: Vec<u8>,
    /// The number of the source instruction that this one was compiled from. See
    /// [`Module::number_origins`](crate::Module::number_origins).
    #[doc(hidden)]
    pub origin: Option<u32>,
}

/// An op applied to earlier instructions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instruction {
    /// What it computes.
    pub op: Op,
    /// Its inputs.
    pub operands: SmallVec<[InstrId; 4]>,
    /// The shape of its result.
    pub shape: Shape,
    /// Earlier instructions that must run first, though their results are not used.
    pub control: Vec<InstrId>,
    /// Names and annotations, shared with the instructions derived from this one.
    pub info: Arc<Info>,
}

impl Instruction {
    /// An instruction with no name.
    pub fn new(op: Op, operands: &[InstrId], shape: impl Into<Shape>) -> Self {
        Self::with_info(op, operands, shape, Arc::default())
    }

    /// An instruction with the given names and annotations.
    pub fn with_info(op: Op, operands: &[InstrId], shape: impl Into<Shape>, info: Arc<Info>) -> Self {
        Self { op, operands: SmallVec::from_slice(operands), shape: shape.into(), control: Vec::new(), info }
    }

    /// The names and annotations, unshared.
    pub fn info_mut(&mut self) -> &mut Info {
        Arc::make_mut(&mut self.info)
    }

    /// A copy whose operands and control predecessors went through `map`.
    #[must_use]
    pub fn remapped(&self, mut map: impl FnMut(InstrId) -> InstrId) -> Self {
        let mut copy = self.clone();
        copy.operands.iter_mut().chain(&mut copy.control).for_each(|id| *id = map(*id));
        copy
    }
}

/// A function: instructions, each after everything that it depends on, and one of them as the result.
///
/// A pass builds a new computation from an old one in one walk, which keeps that order for free.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Computation {
    name: String,
    instructions: Vec<Instruction>,
    root: Option<InstrId>,
}

impl Computation {
    /// An empty computation.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Appends an instruction.
    pub fn push(&mut self, instruction: Instruction) -> InstrId {
        self.instructions.push(instruction);
        InstrId::new(self.instructions.len() - 1)
    }

    /// The instruction that gives the result: the last, unless another was set.
    pub fn root(&self) -> InstrId {
        self.root.unwrap_or(InstrId::new(self.instructions.len().saturating_sub(1)))
    }

    /// Chooses the result.
    pub fn set_root(&mut self, root: InstrId) {
        self.root = Some(root);
    }

    /// The number of instructions.
    pub fn len(&self) -> usize {
        self.instructions.len()
    }

    /// Whether there are no instructions yet.
    pub fn is_empty(&self) -> bool {
        self.instructions.is_empty()
    }

    /// The ids, in order.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = InstrId> + ExactSizeIterator + use<> {
        (0..self.len()).map(InstrId::new)
    }

    /// The instructions with their ids, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (InstrId, &Instruction)> + ExactSizeIterator {
        self.ids().zip(&self.instructions)
    }

    /// The parameters, by number.
    pub fn parameters(&self) -> Vec<InstrId> {
        let number = |(id, instruction): (_, &Instruction)| match instruction.op {
            Op::Parameter(number) => Some((number, id)),
            _ => None,
        };
        let mut parameters: Vec<_> = self.iter().filter_map(number).collect();
        parameters.sort_unstable();
        parameters.into_iter().map(|(_, id)| id).collect()
    }

    /// The parameters' shapes, by number.
    pub fn parameter_shapes(&self) -> Vec<Shape> {
        self.parameters().into_iter().map(|id| self[id].shape.clone()).collect()
    }

    /// The result's shape.
    pub fn result_shape(&self) -> &Shape {
        &self[self.root()].shape
    }

    /// For each instruction, the distinct instructions that have it as an operand, in order.
    pub fn users(&self) -> Vec<Vec<InstrId>> {
        let mut users = vec![Vec::new(); self.len()];
        for (id, instruction) in self.iter() {
            for operand in &instruction.operands {
                if users[operand.index()].last() != Some(&id) {
                    users[operand.index()].push(id);
                }
            }
        }
        users
    }
}

impl Index<InstrId> for Computation {
    type Output = Instruction;

    fn index(&self, id: InstrId) -> &Instruction {
        &self.instructions[id.index()]
    }
}

impl IndexMut<InstrId> for Computation {
    fn index_mut(&mut self, id: InstrId) -> &mut Instruction {
        &mut self.instructions[id.index()]
    }
}

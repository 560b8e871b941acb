//! The outcome of buffer assignment, as plain data.

use phlox_hlo::{ComputationId, InstrId};
use std::{fmt, ops::Index};

/// The alignment of every offset in the arena.
pub const ALIGNMENT: usize = 64;

/// A buffer's place in [`Plan::buffers`]. The executor holds one pointer for each.
///
/// Values that are updated in place share one id. Unrelated values that reuse the same memory do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(u32);

impl BufferId {
    /// The id of the buffer at `index`.
    pub fn new(index: usize) -> Self {
        Self(index as u32)
    }

    /// The place, for indexing side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a buffer starts. Leaves are numbered as `Shape::leaves` lists them, tokens included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// An argument, counting through the leaves of all parameters. It is never written.
    Parameter(usize),
    /// A leaf of the result. Temporaries may use it first, under other ids.
    Result(usize),
    /// A leaf of a `constant`. It is never written.
    Constant {
        /// The computation that holds the instruction.
        computation: ComputationId,
        /// The instruction.
        instr: InstrId,
        /// The leaf of its literal.
        leaf: usize,
    },
    /// Temporary memory.
    Arena {
        /// A multiple of [`ALIGNMENT`].
        offset: usize,
    },
}

/// A run of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The size, which may be 0.
    pub bytes: usize,
    /// The start.
    pub location: Location,
}

/// One step of a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Runs an instruction.
    Run {
        /// The instruction, in the block's computation.
        instr: InstrId,
        /// The arrays of each operand in turn. Tokens have no buffer.
        operands: Vec<BufferId>,
        /// The arrays of the result. One that is also an operand is written over it.
        results: Vec<BufferId>,
        /// The memory that a fusion asked for.
        scratch: Option<BufferId>,
    },
    /// Copies between two buffers of one size that do not overlap.
    Copy {
        /// The source.
        from: BufferId,
        /// The destination.
        to: BufferId,
    },
    /// Runs `condition`, and while `predicate` then holds, `body` and `condition` again.
    While {
        /// The instruction, in the block's computation.
        instr: InstrId,
        /// The test.
        condition: Block,
        /// The `pred` to read after `condition`.
        predicate: BufferId,
        /// One trip.
        body: Block,
        /// Carries that a trip reads from the first buffer and writes to the second. Each pair's pointers are
        /// exchanged after every trip. If the loop ends after an odd number, the bytes that the first id points
        /// at are copied to where the second points, and the pointers are exchanged back. The second may be
        /// another carry, whose last value is unused.
        swaps: Vec<(BufferId, BufferId)>,
    },
    /// Runs one of several blocks.
    Conditional {
        /// The instruction, in the block's computation.
        instr: InstrId,
        /// The `pred` or `s32` to read first.
        selector: BufferId,
        /// One block for each of the instruction's branches.
        branches: Vec<Block>,
    },
}

/// The steps of one computation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// The computation.
    pub computation: ComputationId,
    /// Where the arrays of its parameters are at the start. For a loop's blocks, this is where the state lives.
    pub parameters: Vec<BufferId>,
    /// Where the arrays of its result are at the end, before any swaps.
    pub results: Vec<BufferId>,
    /// The steps, in an order that is valid for running them one by one.
    pub actions: Vec<Action>,
    /// For each action, the later ones that must wait for it, because of data, side effects or reused memory.
    /// Actions that no path connects may run at the same time.
    pub successors: Vec<Vec<u32>>,
}

/// The order in which a module's instructions run, and the memory that each value lives in. It can be printed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// Every buffer.
    #[doc(hidden)]
    pub buffers: Vec<Buffer>,
    /// The temporary memory that one run needs.
    pub arena_bytes: usize,
    /// Where each leaf of the parameters must be at the start; a token gets an empty buffer. A leaf that the
    /// module aliases to an output is at that [`Location::Result`], where the caller donates or copies it.
    #[doc(hidden)]
    pub parameters: Vec<BufferId>,
    /// Where each leaf of the result is at the end: at its own [`Location::Result`]. A token gets an empty buffer.
    #[doc(hidden)]
    pub results: Vec<BufferId>,
    /// The entry computation's steps.
    #[doc(hidden)]
    pub entry: Block,
}

impl Index<BufferId> for Plan {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.index()]
    }
}

impl fmt::Display for BufferId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parameter(leaf) => write!(f, "parameter {leaf}"),
            Self::Result(leaf) => write!(f, "result {leaf}"),
            Self::Constant { computation, instr, leaf } => {
                write!(f, "constant {}.{}.{leaf}", computation.index(), instr.index())
            }
            Self::Arena { offset } => write!(f, "arena {offset}"),
        }
    }
}

fn list<T: fmt::Display>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

impl Action {
    fn heading(&self) -> String {
        match self {
            Self::Run { instr, operands, results, scratch } => {
                let scratch = scratch.map(|id| format!(" scratch {id}")).unwrap_or_default();
                format!("({}) = run #{} ({}){scratch}", list(results), instr.index(), list(operands))
            }
            Self::Copy { from, to } => format!("{to} = copy {from}"),
            Self::While { instr, predicate, swaps, .. } => {
                let swaps: String = swaps.iter().map(|(a, b)| format!(", swap {a} {b}")).collect();
                format!("while #{} on {predicate}{swaps}", instr.index())
            }
            Self::Conditional { instr, selector, .. } => {
                format!("conditional #{} on {selector}", instr.index())
            }
        }
    }

    /// The blocks within: a loop's condition and body, or a conditional's branches.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::Run { .. } | Self::Copy { .. } => Vec::new(),
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Conditional { branches, .. } => branches.iter().collect(),
        }
    }
}

impl Block {
    fn write(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        let (parameters, results) = (list(&self.parameters), list(&self.results));
        writeln!(f, "{:indent$}computation {} ({parameters}) -> ({results}):", "", self.computation.index())?;
        for (i, (action, successors)) in self.actions.iter().zip(&self.successors).enumerate() {
            let then = if successors.is_empty() { "" } else { " -> " };
            writeln!(f, "{:indent$}  {i}: {}{then}{}", "", action.heading(), list(successors))?;
            action.blocks().into_iter().try_for_each(|block| block.write(f, indent + 4))?;
        }
        Ok(())
    }
}

/// Prints the buffers, then each action with its successors. `#n` is an instruction's place in its computation.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "arena of {} bytes", self.arena_bytes)?;
        for (i, Buffer { bytes, location }) in self.buffers.iter().enumerate() {
            writeln!(f, "{}: {bytes} bytes at {location}", BufferId::new(i))?;
        }
        self.entry.write(f, 0)
    }
}

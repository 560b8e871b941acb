//! A compiled program, as plain data. The compiler writes these types and the executor reads them; they
//! are internal to Phlox, and may change in any release.

use phlox_kernels::{Call, Isa, Machine};
use phlox_shape::{Shape, SharedBytes};
use serde::{Deserialize, Serialize};

/// A place in [`Program::buffers`].
pub type BufferId = u32;

/// A generated function, whose symbol is [`kernel_symbol`].
///
/// Its C signature is `fn(context, buffers: *const *mut u8, start: i64, end: i64) -> i32`, and it gives 0
/// unless it is a comparator or was stopped. The context starts with two pointers: one to the byte that
/// is set to stop the run, and one to `fn(context, number: u32) -> i32`, which runs a callout and gives 0
/// if it succeeded.
pub type KernelId = u32;

/// The name of a kernel in the program's objects.
pub fn kernel_symbol(kernel: KernelId) -> String {
    format!("k{kernel}")
}

/// Everything that is needed to run a module, and none of its names. Its serialised form is for this build alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    /// The instructions that the objects use, and the caches that library calls are planned for.
    #[doc(hidden)]
    pub machine: Machine,
    /// Whether denormal numbers are kept rather than flushed to zero.
    #[doc(hidden)]
    pub keep_denormals: bool,
    /// Relocatable objects that between them define every kernel.
    #[doc(hidden)]
    pub objects: Vec<Vec<u8>>,
    /// The number of kernels.
    #[doc(hidden)]
    pub kernels: u32,
    /// Read-only data, at any alignment.
    #[doc(hidden)]
    pub constants: Vec<SharedBytes>,
    /// The arrays that steps name. Several may use the same memory at different times.
    #[doc(hidden)]
    pub buffers: Vec<Buffer>,
    /// The size of the temporary memory, which must be 64-aligned.
    #[doc(hidden)]
    pub arena_bytes: usize,
    /// The steps.
    #[doc(hidden)]
    pub entry: Block,
}

/// A program that does nothing.
impl Default for Program {
    fn default() -> Self {
        let (objects, constants, buffers, entry) = Default::default();
        Self {
            machine: Machine::new(Isa::Baseline),
            keep_denormals: false,
            objects,
            kernels: 0,
            constants,
            buffers,
            arena_bytes: 0,
            entry,
        }
    }
}

/// The memory of one array.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Buffer {
    /// The size.
    pub bytes: usize,
    /// The place.
    pub location: Location,
}

/// Where a buffer is. Leaves are numbered depth first over all parameters, or over the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Location {
    /// This leaf of the arguments, which is only read.
    Parameter(usize),
    /// This leaf of the result. If the module aliases it to a parameter, it starts as that argument.
    Result(usize),
    /// This entry of [`Program::constants`].
    Constant(usize),
    /// This offset in the arena.
    Arena(usize),
}

/// Steps in an order in which they can run one by one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Block {
    /// The steps.
    pub steps: Vec<Step>,
    /// For each step, the later ones that must wait for it. Any others may run beside it.
    pub successors: Vec<Vec<u32>>,
}

/// One task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// What to do.
    pub work: Work,
    /// The source instruction's place in the module's canonical order.
    pub origin: Option<u32>,
    /// The estimated time on one core. A loop's is that of all its trips, guessed if their number is unknown.
    pub cost_ns: u64,
    /// The arithmetic done, for profiles.
    pub flops: u64,
    /// The bytes of operands and results, for profiles.
    pub bytes: u64,
}

/// The kinds of task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Generated code, which may be split over threads.
    Kernel(Kernel),
    /// A precompiled kernel.
    Library(Box<Library>),
    /// Copies a whole buffer.
    Copy {
        /// The source.
        from: BufferId,
        /// The destination.
        to: BufferId,
    },
    /// A loop that the executor drives.
    While {
        /// Runs before each trip, and once more at the end.
        condition: Block,
        /// One byte, which is zero to stop.
        predicate: BufferId,
        /// One trip.
        body: Block,
        /// Buffers that exchange their memory after each trip. If the loop ends with them exchanged, the
        /// first's contents are copied to its own memory, and both are put back.
        swaps: Vec<(BufferId, BufferId)>,
    },
    /// A branch that the executor takes.
    Conditional {
        /// One byte, which is zero for the second branch; or an `s32`, with the last branch if out of range.
        selector: BufferId,
        /// The branches.
        branches: Vec<Block>,
    },
    /// Control flow that was compiled into one function, which ignores its range.
    Compiled {
        /// The function.
        kernel: KernelId,
        /// Its buffers.
        buffers: Vec<BufferId>,
        /// The steps that it asks the executor to run, by number.
        callouts: Vec<Step>,
    },
    /// A loop over the tiles of one axis.
    Nest(Box<Nest>),
    /// Something that the surroundings of the run must do.
    Host(Box<Host>),
}

/// A loop over tiles. Each runs a small program of its own on its parts of the nest's arrays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nest {
    /// The tiles, in order.
    pub spans: Vec<Span>,
    /// The tiles form this many nearly equal stretches. Each runs in order, and carries its own sums.
    pub stretches: usize,
    /// The memory that every tile uses, if they must take turns. Otherwise each uses its thread's scratch.
    pub shared: Option<BufferId>,
}

/// Neighbouring tiles that run the same steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    /// How many.
    pub tiles: usize,
    /// The steps of one tile. None is a host's.
    pub block: Block,
    /// The arrays that those steps name. The parameters and results are the ports, and the arena is the tile's memory.
    pub buffers: Vec<Buffer>,
    /// The size of a tile's memory.
    pub bytes: usize,
    /// What a tile reads.
    pub parameters: Vec<Port>,
    /// What it writes.
    pub results: Vec<Port>,
}

/// Where a tile's part of an array is. All distances are in bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Port {
    /// The array, in the numbering of the nest's own block.
    pub buffer: BufferId,
    /// The start of the part for the span's first tile, in the first stretch.
    pub offset: usize,
    /// The distance from one tile to the next.
    pub tile_step: usize,
    /// The distance from one stretch to the next.
    pub stretch_step: usize,
    /// Its rows, if the part is not contiguous.
    pub rows: Option<Rows>,
}

/// A part that is copied to or from the tile's memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rows {
    /// The number of rows.
    pub count: usize,
    /// The size of each.
    pub bytes: usize,
    /// Their distance in the array.
    pub step: usize,
    /// Where they are in the tile's memory, one after another.
    pub place: usize,
}

/// A generated function, and the range that threads may share among them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kernel {
    /// The function.
    pub function: KernelId,
    /// Its buffers.
    pub buffers: Vec<BufferId>,
    /// The end of its range. With none, it is not called.
    pub extent: usize,
    /// Every part of the range starts at a multiple of this, and ends at one or at `extent`.
    pub grain: usize,
}

/// A call of a precompiled kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Library {
    /// The operation.
    pub call: Call,
    /// Its inputs and outputs.
    pub buffers: Vec<BufferId>,
    /// What moves the start of its inputs.
    pub starts: Vec<Start<BufferId>>,
    /// Its shared scratch, if it needs any.
    pub scratch: Option<BufferId>,
    /// A sort's comparator. It takes `buffers`, and two flat element numbers as its range, and gives 1 for less.
    pub comparator: Option<KernelId>,
}

/// One start of a `dynamic-slice` that a library call reads through.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Start<T> {
    /// The input's place among the call's buffers.
    pub input: usize,
    /// An `s32` or an `s64`.
    pub scalar: T,
    /// It is clamped between 0 and this.
    pub most: usize,
    /// The bytes that each unit of it moves the input by.
    pub step: usize,
}

impl<T> Start<T> {
    /// The same with its scalar named in another way.
    pub fn of<U>(&self, scalar: U) -> Start<U> {
        Start { input: self.input, scalar, most: self.most, step: self.step }
    }
}

/// An op that is neither generated nor in the kernel library.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    /// The op.
    pub op: HostOp,
    /// The shape of each operand.
    pub operand_shapes: Vec<Shape>,
    /// The shape of the result.
    pub result_shape: Shape,
    /// The operands' arrays, depth first. Tokens have no buffer.
    pub operands: Vec<BufferId>,
    /// The result's arrays, depth first.
    pub results: Vec<BufferId>,
}

/// The ops of [`Host`], with HLO's operands and results.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HostOp {
    /// A function that is bound by name when the program is loaded.
    CustomCall {
        /// The name.
        target: String,
        /// The function's own settings.
        backend_config: Vec<u8>,
        /// XLA's `CustomCallApiVersion`.
        api_version: i32,
    },
    /// Gives the hidden 128-bit random state, and adds this to it.
    RngState(i64),
    /// Gives the replica's number.
    ReplicaId,
    /// Gives the partition's number.
    PartitionId,
    /// Takes a value from the device's queue.
    Infeed,
    /// Puts a value in the device's queue.
    Outfeed,
    /// Sends a value to the host on this channel.
    Send(i64),
    /// Receives a value from the host on this channel.
    Recv(i64),
    /// Trades one array with other devices of the run.
    Exchange(Exchange),
}

/// What every collective is compiled to. Reductions other than large sums are ordinary steps between these.
///
/// A device is named by its place in the run: `replica * partitions + partition`. Each device is in exactly one
/// group. The operand and the result do not overlap, and neither is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exchange {
    /// The result is the operands of the group's members in turn, then zeros if the group is smaller than others.
    Gather(Vec<Vec<usize>>),
    /// Both arrays are one equal part for each member. Part `j` of member `i` becomes part `i` of member `j`.
    AllToAll(Vec<Vec<usize>>),
    /// The result is the sum of the members' operands, added in turn. The groups have one size, which divides the number
    /// of elements.
    Sum(Vec<Vec<usize>>),
    /// Each `(source, target)` gives the target the source's operand. A source may have several targets, itself
    /// among them. A target has one source, and a device that is no target gets zeros.
    Permute(Vec<(usize, usize)>),
}

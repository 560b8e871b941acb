//! A program made ready to run: its code mapped, its library calls planned, its blocks scheduled.

use crate::contest::{Contest, LONGEST_STEP_NS, LONGEST_TURN_NS};
use crate::graph::Graph;
use crate::loader::{Code, Constant};
use crate::nest::{Nest, Span};
use crate::pace::{DOUBTFUL_NS, Pace};
use crate::program::{self, Buffer, BufferId, Host, HostOp, Kernel, KernelId, Program, Work};
use phlox_kernels::{Call, FloatMode, Isa, Prepared};
use phlox_shape::{Error, ErrorKind, Result};
use std::ops::Range;
use std::sync::Arc;

/// A program that is ready to run, any number of times and from any number of threads at once.
pub struct Loaded {
    pub(crate) code: Code,
    pub(crate) constants: Vec<Constant>,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) entry: Block,
    pub(crate) hosts: Vec<Host>,
    pub(crate) host_origins: Vec<Option<u32>>,
    /// Whether any of them is an exchange.
    pub(crate) exchanges: bool,
    pub(crate) keep_denormals: bool,
    arena_bytes: usize,
    thread_scratch: usize,
    cost_ns: u64,
}

pub(crate) struct Block {
    pub steps: Vec<Step>,
    /// The dependencies, if running steps side by side may pay.
    pub graph: Option<Box<Graph>>,
    pub sharing: Sharing,
}

/// Whether a block's steps get the run's threads.
pub(crate) enum Sharing {
    Always,
    /// The block is repeated, and tries both ways.
    Tried(Arc<Contest>),
    /// It does as a loop within it has found, since they have their data in common.
    Follows(Arc<Contest>),
}

/// What decides a block's [`Sharing`].
#[derive(Default)]
struct Survey<'a> {
    longest_ns: u64,
    /// The time of a turn, with one trip of each loop.
    total_ns: u64,
    inner: Option<&'a Arc<Contest>>,
}

impl<'a> Survey<'a> {
    fn add(&mut self, steps: &'a [Step]) {
        for step in steps {
            match &step.task {
                Task::While { body, .. } => {
                    if let Sharing::Tried(contest) | Sharing::Follows(contest) = &body.sharing {
                        self.inner = Some(contest);
                    }
                    self.add(&body.steps);
                }
                Task::Conditional { branches, .. } => {
                    branches.iter().for_each(|branch| self.add(&branch.steps))
                }
                Task::Compiled { callouts, .. } => self.add(callouts),
                task => {
                    // Nothing is known of a host's time.
                    let cost_ns = if matches!(task, Task::Host(_)) { u64::MAX } else { step.cost_ns };
                    (self.longest_ns, self.total_ns) =
                        (self.longest_ns.max(cost_ns), self.total_ns.saturating_add(cost_ns));
                }
            }
        }
    }
}

impl Block {
    /// The same, as a loop's body or a whole program.
    fn repeated(self) -> Self {
        let mut survey = Survey::default();
        survey.add(&self.steps);
        let sharing = match survey.inner {
            _ if !(DOUBTFUL_NS.start..LONGEST_STEP_NS).contains(&survey.longest_ns) => Sharing::Always,
            Some(inner) => Sharing::Follows(inner.clone()),
            None if survey.total_ns <= LONGEST_TURN_NS => Sharing::Tried(Arc::default()),
            None => Sharing::Always,
        };
        Self { sharing, ..self }
    }
}

pub(crate) struct Step {
    pub task: Task,
    pub number: usize,
    /// The number of the step that holds it.
    pub within: Option<usize>,
    pub kind: &'static str,
    pub origin: Option<u32>,
    pub cost_ns: u64,
    pub pace: Pace,
    pub flops: u64,
    pub bytes: u64,
    /// The numbers of the host ops within it.
    pub hosts: Range<usize>,
}

/// [`Work`], with everything looked up.
pub(crate) enum Task {
    Kernel(Kernel),
    Library(Box<(program::Library, Prepared)>),
    Copy { from: BufferId, to: BufferId },
    While { condition: Block, predicate: BufferId, body: Block, swaps: Vec<(BufferId, BufferId)> },
    Conditional { selector: BufferId, branches: Vec<Block> },
    Compiled { kernel: KernelId, buffers: Vec<BufferId>, callouts: Vec<Step> },
    Nest(Box<Nest>),
    Host(usize),
}

struct Preparation<'a> {
    program: &'a Program,
    /// The buffers that the current block names.
    buffers: &'a [Buffer],
    hosts: Vec<Host>,
    host_origins: Vec<Option<u32>>,
    steps: usize,
    within: Option<usize>,
    thread_scratch: usize,
}

fn kind(work: &Work) -> &'static str {
    match work {
        Work::Kernel(_) => "kernel",
        Work::Library(library) => match library.call {
            Call::Gemm(_) | Call::RaggedDot(_) => "gemm",
            Call::Conv(_) => "convolution",
            _ => "library",
        },
        Work::Copy { .. } => "copy",
        Work::While { .. } => "while",
        Work::Conditional { .. } => "conditional",
        Work::Compiled { .. } => "compiled loop",
        Work::Nest(_) => "nest",
        Work::Host(_) => "host",
    }
}

/// The most that any one library call borrows for its threads to share.
fn shared_scratch(steps: &[Step], threads: usize) -> usize {
    let within = |block: &Block| shared_scratch(&block.steps, threads);
    let each = steps.iter().map(|step| match &step.task {
        Task::Library(library) => library.1.borrowed_scratch(threads),
        Task::While { condition, body, .. } => within(condition).max(within(body)),
        Task::Conditional { branches, .. } => branches.iter().map(within).max().unwrap_or(0),
        Task::Compiled { callouts, .. } => shared_scratch(callouts, threads),
        Task::Nest(nest) => nest.spans.iter().map(|span| within(&span.block)).max().unwrap_or(0),
        Task::Kernel(_) | Task::Copy { .. } | Task::Host(_) => 0,
    });
    each.max().unwrap_or(0)
}

impl<'a> Preparation<'a> {
    fn steps(&mut self, steps: &'a [program::Step]) -> Result<Vec<Step>> {
        steps.iter().map(|step| self.step(step)).collect()
    }

    fn block(&mut self, block: &'a program::Block) -> Result<Block> {
        let steps = self.steps(&block.steps)?;
        let graph = Graph::new(&steps, &block.successors).map(Box::new);
        Ok(Block { steps, graph, sharing: Sharing::Always })
    }

    fn nest(&mut self, nest: &'a program::Nest) -> Result<Nest> {
        let (buffers, mut scratch, mut spans) = (self.buffers, self.thread_scratch, Vec::new());
        for span in &nest.spans {
            (self.buffers, self.thread_scratch) = (&span.buffers, 0);
            spans.push(Span::new(span, self.block(&span.block)?));
            scratch = scratch.max(self.thread_scratch + if nest.shared.is_none() { span.bytes } else { 0 });
        }
        (self.buffers, self.thread_scratch) = (buffers, scratch);
        Ok(Nest { spans, stretches: nest.stretches, shared: nest.shared })
    }

    fn step(&mut self, step: &'a program::Step) -> Result<Step> {
        let (number, hosts) = (self.steps, self.hosts.len());
        self.steps += 1;
        let within = self.within.replace(number);
        let task = match &step.work {
            Work::Kernel(kernel) => Task::Kernel(kernel.clone()),
            Work::Library(library) => {
                let prepared = Prepared::new(&library.call, self.program.machine)?;
                if prepared.shared_scratch() > library.scratch.map_or(0, |id| self.buffers[id as usize].bytes)
                {
                    return Err(Error::new(
                        ErrorKind::FailedPrecondition,
                        "the program was compiled for another kind of CPU",
                    ));
                }
                self.thread_scratch = self.thread_scratch.max(prepared.thread_scratch());
                Task::Library(Box::new(((**library).clone(), prepared)))
            }
            &Work::Copy { from, to } => Task::Copy { from, to },
            Work::While { condition, predicate, body, swaps } => Task::While {
                condition: self.block(condition)?,
                predicate: *predicate,
                body: self.block(body)?.repeated(),
                swaps: swaps.clone(),
            },
            Work::Conditional { selector, branches } => Task::Conditional {
                selector: *selector,
                branches: branches.iter().map(|branch| self.block(branch)).collect::<Result<_>>()?,
            },
            Work::Compiled { kernel, buffers, callouts } => {
                Task::Compiled { kernel: *kernel, buffers: buffers.clone(), callouts: self.steps(callouts)? }
            }
            Work::Nest(nest) => Task::Nest(Box::new(self.nest(nest)?)),
            Work::Host(host) => {
                self.hosts.push((**host).clone());
                self.host_origins.push(step.origin);
                Task::Host(self.hosts.len() - 1)
            }
        };
        self.within = within;
        Ok(Step {
            task,
            number,
            within,
            kind: kind(&step.work),
            origin: step.origin,
            cost_ns: step.cost_ns,
            pace: Pace::new(),
            flops: step.flops,
            bytes: step.bytes,
            hosts: hosts..self.hosts.len(),
        })
    }
}

impl Loaded {
    /// Prepares a program. The error is `FailedPrecondition` if it does not suit this CPU, or if the system forbids
    /// executable memory.
    ///
    /// A program holds machine code, so trust one that was deserialised as you would any other program.
    pub fn new(program: &Program) -> Result<Self> {
        if program.machine.isa > Isa::detect() {
            return Err(Error::new(
                ErrorKind::FailedPrecondition,
                format!("the program needs {:?}, which this CPU lacks", program.machine.isa),
            ));
        }
        let _mode = FloatMode::enter(program.keep_denormals);
        let mut preparation = Preparation {
            program,
            buffers: &program.buffers,
            hosts: Vec::new(),
            host_origins: Vec::new(),
            steps: 0,
            within: None,
            thread_scratch: 0,
        };
        let entry = preparation.block(&program.entry)?.repeated();
        Ok(Self {
            code: Code::load(&program.objects, program.kernels)?,
            constants: program.constants.iter().map(Constant::new).collect::<Result<_>>()?,
            buffers: program.buffers.clone(),
            cost_ns: entry.steps.iter().fold(0, |sum, step| step.cost_ns.saturating_add(sum)),
            entry,
            exchanges: preparation.hosts.iter().any(|host| matches!(host.op, HostOp::Exchange(_))),
            hosts: preparation.hosts,
            host_origins: preparation.host_origins,
            keep_denormals: program.keep_denormals,
            arena_bytes: program.arena_bytes,
            thread_scratch: preparation.thread_scratch,
        })
    }

    /// The temporary memory that each run must be given.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// The scratch memory that each thread keeps for the program.
    pub fn thread_scratch_bytes(&self) -> usize {
        self.thread_scratch
    }

    /// The scratch memory of a run on this many threads: each one's own, and the most that they share.
    #[doc(hidden)]
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        self.thread_scratch * threads + shared_scratch(&self.entry.steps, threads)
    }

    /// The size of the mapped code.
    pub fn code_bytes(&self) -> usize {
        self.code.bytes()
    }

    /// The estimated time of a run on one core.
    pub fn cost_ns(&self) -> u64 {
        self.cost_ns
    }

    /// The addresses of each constant.
    #[doc(hidden)]
    pub fn constants(&self) -> impl Iterator<Item = Range<usize>> {
        self.constants.iter().map(Constant::addresses)
    }

    /// The ops that [`Launch::host`](crate::Launch::host) may be asked to do.
    #[doc(hidden)]
    pub fn host_ops(&self) -> &[Host] {
        &self.hosts
    }
}

impl std::fmt::Debug for Loaded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Loaded")
            .field("steps", &self.entry.steps.len())
            .field("arena_bytes", &self.arena_bytes)
            .finish()
    }
}

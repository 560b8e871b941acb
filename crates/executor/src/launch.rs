//! What a caller supplies for one run.

use crate::Pool;
use crate::program::Host;
use crate::rehearsal::Rehearsal;
use phlox_kernels::Keeper;
use phlox_shape::Result;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

type Handler<'a> = dyn Fn(&HostCall) -> Result<()> + Sync + 'a;

/// The memory and the surroundings of one run.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Launch<'a> {
    /// The threads.
    pub pool: &'a Pool,
    /// The address of each leaf of the arguments.
    pub arguments: &'a [*const u8],
    /// The address of each leaf of the result.
    pub results: &'a [*mut u8],
    /// The temporary memory.
    pub arena: *mut u8,
    /// Setting this ends the run soon, with an error.
    pub stop: Option<&'a AtomicBool>,
    /// The most threads to use, if not all of the pool's.
    pub threads: Option<usize>,
    /// Does the program's host ops: in their order, on the thread that called [`Loaded::run`](crate::Loaded::run).
    #[doc(hidden)]
    pub host: Option<&'a Handler<'a>>,
    /// For each host op, whether it only computes on its arrays, and so may be done at any time on any thread.
    #[doc(hidden)]
    pub self_contained: &'a [bool],
    /// Makes the run a rehearsal for more cores, which the observer is not told of.
    #[doc(hidden)]
    pub rehearsal: Option<&'a Rehearsal>,
    /// Keeps the packed forms of weights from one run to the next.
    #[doc(hidden)]
    pub keeper: Option<&'a dyn Keeper>,
    /// Is told of each step after it has run.
    pub observer: Option<&'a (dyn Fn(&Timing) + Sync)>,
}

impl<'a> Launch<'a> {
    /// A run that cannot be stopped. It fails if the program has custom calls, feeds or collectives.
    pub fn new(pool: &'a Pool, arguments: &'a [*const u8], results: &'a [*mut u8], arena: *mut u8) -> Self {
        let (stop, threads, host, self_contained, rehearsal, keeper, observer) = Default::default();
        Self {
            pool,
            arguments,
            results,
            arena,
            stop,
            threads,
            host,
            self_contained,
            rehearsal,
            keeper,
            observer,
        }
    }
}

/// A request to do one host op.
#[non_exhaustive]
pub struct HostCall<'a> {
    /// Its place in [`Loaded::host_ops`](crate::Loaded::host_ops).
    pub number: usize,
    /// The op.
    pub op: &'a Host,
    /// The source instruction's place in the module's canonical order.
    pub origin: Option<u32>,
    /// The address of each of the operands' arrays.
    pub operands: &'a [*mut u8],
    /// The address of each of the result's arrays. One that the op aliases to an operand is that operand's.
    pub results: &'a [*mut u8],
    /// How many threads may share it.
    pub threads: usize,
    /// Calls a task once for each number below a count, on the run's threads.
    pub for_each: &'a (dyn Fn(usize, Task) + Sync),
    pub(crate) pool: &'a Pool,
}

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// One run of one step, or one thread's share of it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// The step's number, which is the same in every run. The steps within a loop follow the loop's.
    pub step: usize,
    /// The number of the loop, branch or nest that it is a step of.
    pub within: Option<usize>,
    /// The kind of step, such as `kernel`, `gemm` or `while`.
    pub kind: &'static str,
    /// The source instruction's place in the module's canonical order.
    pub origin: Option<u32>,
    /// The arithmetic that the step does.
    pub flops: u64,
    /// The bytes of its operands and results.
    pub bytes: u64,
    /// The thread: 0 for the caller's.
    pub thread: usize,
    /// Whether this is a share of a step that another thread is running, rather than the step itself.
    pub helping: bool,
    /// When it started.
    pub start: Instant,
    /// When it ended.
    pub end: Instant,
}

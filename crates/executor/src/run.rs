//! One run of a program: what each kind of step does.

use crate::loaded::{Block, Loaded, Sharing, Step, Task};
use crate::nest::Tiles;
use crate::pace::DOUBTFUL_NS;
use crate::pool::{self, Driven};
use crate::program::{Buffer, BufferId, HostOp, Kernel, KernelId, Library, Location};
use crate::rehearsal::Rehearsal;
use crate::schedule::WAKE_NS;
use crate::scratch::with_scratch;
use crate::{HostCall, Launch, Timing};
use phlox_kernels::FloatMode;
use phlox_kernels::{Env, Parallel, Prepared};
use phlox_shape::{Error, ErrorKind, Result};
use smallvec::SmallVec;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::time::Instant;

/// The longest that one piece of a step should take, so that a run notices soon when it is stopped.
const LONGEST_PIECE_NS: u64 = 20_000_000;
pub(crate) const COPY_PIECE_BYTES: usize = 128 << 10;
const COPIED_PER_NS: usize = 20;

type Addresses = SmallVec<[*mut u8; 24]>;

/// What generated code is given. It knows only the first two fields.
#[repr(C)]
pub(crate) struct Context<'a> {
    stop: &'a AtomicBool,
    callout: extern "C" fn(&Context, u32) -> i32,
    run: &'a Run<'a>,
    callouts: &'a [Step],
}

extern "C" fn callout(context: &Context, number: u32) -> i32 {
    context.run.guarded(|| context.run.step(&context.callouts[number as usize]));
    context.run.is_stopping().into()
}

#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub loaded: &'a Loaded,
    pub launch: &'a Launch<'a>,
    /// Whether the run is long enough to wake other threads for.
    pub wakes: bool,
    /// How many threads it may use, and their team once it has shared anything.
    pub width: usize,
    pub team: &'a OnceLock<Driven>,
    /// Whether the steps in hand keep to this thread all the same.
    pub is_alone: bool,
    /// The buffers that the steps name: the program's, or those of one tile.
    pub buffers: &'a [Buffer],
    /// Each one's address. Only a loop changes any, and only those that are its own.
    pub table: &'a [AtomicPtr<u8>],
    /// The innermost parallel nest that this is a tile of.
    pub within: Option<&'a Tiles<'a>>,
    stop: &'a AtomicBool,
    failure: &'a OnceLock<Error>,
}

// SAFETY: the only fields that are not `Sync` are the launch's addresses. The program's dependencies order
// every pair of steps in which one writes what the other touches, and a step's pieces write distinct elements.
unsafe impl Sync for Run<'_> {}

impl Loaded {
    /// Runs the program. A run that fails sets its [`Launch::stop`], and leaves its results undefined.
    ///
    /// # Safety
    /// The program must be the compiler's, unchanged. Each argument and result must be as large as the
    /// program's shapes say and aligned for its elements, and the arena must be 64-aligned and hold
    /// [`Loaded::arena_bytes`]. Until this returns, nothing else may write the arguments or touch the rest.
    pub unsafe fn run(&self, launch: &Launch) -> Result<()> {
        let table = self.table(&self.buffers, launch.arguments, launch.results, launch.arena)?;
        let (failure, team) = (OnceLock::new(), OnceLock::new());
        let width = launch.rehearsal.map_or_else(|| launch.pool.width(launch.threads), Rehearsal::cores);
        let (never, wakes) = (AtomicBool::new(false), self.cost_ns() >= WAKE_NS);
        let run = Run {
            loaded: self,
            launch,
            wakes,
            width,
            team: &team,
            is_alone: false,
            buffers: &self.buffers,
            table: &table,
            within: None,
            stop: launch.stop.unwrap_or(&never),
            failure: &failure,
        };
        let _mode = FloatMode::enter(self.keep_denormals);
        // The devices wait for each other, so each needs its core from the start.
        if self.exchanges {
            team.get_or_init(|| launch.pool.drive(launch.pool.width(launch.threads)));
        }
        run.guarded(|| run.block(&self.entry));
        let stopped =
            run.is_stopping().then(|| Error::new(ErrorKind::Cancelled, "the execution was cancelled"));
        failure.get().cloned().or(stopped).map_or(Ok(()), Err)
    }

    /// The address of each buffer.
    pub(crate) fn table(
        &self,
        buffers: &[Buffer],
        arguments: &[*const u8],
        results: &[*mut u8],
        arena: *mut u8,
    ) -> Result<SmallVec<[AtomicPtr<u8>; 64]>> {
        let mut table = SmallVec::with_capacity(buffers.len());
        for buffer in buffers {
            let address = match buffer.location {
                Location::Parameter(leaf) => arguments.get(leaf).map(|address| address.cast_mut()),
                Location::Result(leaf) => results.get(leaf).copied(),
                Location::Constant(number) => {
                    self.constants.get(number).map(|bytes| bytes.as_ptr().cast_mut())
                }
                Location::Arena(offset) => Some(arena.wrapping_add(offset)),
            };
            table.push(AtomicPtr::new(
                address.ok_or_else(|| Error::invalid(format!("the launch lacks {:?}", buffer.location)))?,
            ));
        }
        Ok(table)
    }
}

/// What a panic said.
pub(crate) fn message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("no message")
}

/// A run's threads, as a library call sees them.
struct Threads<'a> {
    run: &'a Run<'a>,
    step: &'a Step,
    scratch_bytes: usize,
}

impl Parallel for Threads<'_> {
    fn threads(&self) -> usize {
        self.run.threads()
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, *mut u8) + Sync)) {
        self.run.for_each(self.step, tasks, &|number| {
            with_scratch(self.scratch_bytes, |scratch| task(number, scratch))
        });
    }

    fn lend(&self, bytes: usize, work: &mut dyn FnMut(*mut u8)) -> bool {
        self.run.launch.pool.spare.lend(bytes, work);
        true
    }
}

impl Run<'_> {
    pub fn is_stopping(&self) -> bool {
        self.stop.load(Relaxed)
    }

    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.stop.store(true, Relaxed);
    }

    /// Turns a panic into the run's failure.
    pub fn guarded(&self, work: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            self.fail(Error::internal(format!("a step panicked: {}", message(&*panic))));
        }
    }

    /// Reports the time that `work` takes.
    pub fn observed(&self, step: &Step, helping: bool, work: impl FnOnce()) {
        let Some(observer) = self.launch.observer else { return work() };
        let (start, (), &Step { within, kind, origin, flops, bytes, .. }) = (Instant::now(), work(), step);
        let (end, thread) = (Instant::now(), pool::thread());
        let _mode = FloatMode::enter(true);
        observer(&Timing {
            step: step.number,
            within,
            kind,
            origin,
            flops,
            bytes,
            thread,
            helping,
            start,
            end,
        });
    }

    pub fn address(&self, id: BufferId) -> *mut u8 {
        self.table[id as usize].load(Relaxed)
    }

    fn addresses(&self, ids: &[BufferId]) -> Addresses {
        ids.iter().map(|&id| self.address(id)).collect()
    }

    fn call(
        &self,
        kernel: KernelId,
        buffers: &[*mut u8],
        (start, end): (usize, usize),
        callouts: &[Step],
    ) -> i32 {
        let context = Context { stop: self.stop, callout, run: self, callouts };
        // SAFETY: the compiler made the kernel for these buffers, and for any range within its step's.
        unsafe { self.loaded.code.kernel(kernel)(&context, buffers.as_ptr(), start as i64, end as i64) }
    }

    /// The value of a `pred`, `s32` or `s64` scalar.
    fn scalar(&self, id: BufferId) -> i64 {
        let address = self.address(id);
        // SAFETY: the buffer has this size, and the step that wrote it has finished.
        unsafe {
            match self.buffers[id as usize].bytes {
                1 => address.read().into(),
                4 => address.cast::<i32>().read_unaligned().into(),
                _ => address.cast::<i64>().read_unaligned(),
            }
        }
    }

    pub fn block(&self, block: &Block) {
        let turn = |is_alone: bool| Run { is_alone, ..*self }.steps(block);
        match &block.sharing {
            _ if self.width == 1 || self.within.is_some() || self.launch.rehearsal.is_some() => {
                self.steps(block)
            }
            Sharing::Always => self.steps(block),
            Sharing::Tried(contest) => contest.turn(turn),
            Sharing::Follows(contest) => turn(contest.is_alone()),
        }
    }

    fn steps(&self, block: &Block) {
        if !block.graph.as_ref().is_some_and(|graph| self.side_by_side(&block.steps, graph)) {
            block.steps.iter().take_while(|_| !self.is_stopping()).for_each(|step| self.step(step));
        }
    }

    pub fn step(&self, step: &Step) {
        match (self.launch.rehearsal, self.launch.observer) {
            (None, None) => self.perform(step),
            (Some(rehearsal), _) => rehearsal.step(step, || self.perform(step)),
            (None, Some(_)) => self.observed(step, false, || self.perform(step)),
        }
    }

    fn perform(&self, step: &Step) {
        match &step.task {
            Task::Kernel(kernel) => self.split(step, kernel),
            Task::Library(library) => self.library(step, &library.0, &library.1),
            &Task::Copy { from, to } => self.copy(step, from, to),
            Task::While { condition, predicate, body, swaps } => {
                self.repeat(step, (condition, *predicate), body, swaps)
            }
            Task::Conditional { selector, branches } => {
                let (value, is_pred) = (self.scalar(*selector), self.buffers[*selector as usize].bytes == 1);
                self.block(
                    &branches[if is_pred {
                        usize::from(value == 0)
                    } else {
                        (value as u32 as usize).min(branches.len() - 1)
                    }],
                );
            }
            Task::Compiled { kernel, buffers, callouts } => {
                self.call(*kernel, &self.addresses(buffers), (0, 0), callouts);
            }
            Task::Nest(nest) => self.nest(step, nest),
            &Task::Host(number) => self.host(step, number),
        }
    }

    fn host(&self, step: &Step, number: usize) {
        let (op, pool) = (&self.loaded.hosts[number], self.launch.pool);
        let call = HostCall {
            number,
            op,
            origin: step.origin,
            operands: &self.addresses(&op.operands),
            results: &self.addresses(&op.results),
            threads: self.threads(),
            for_each: &|tasks, task| self.for_each(step, tasks, task),
            pool,
        };
        let missing = || Err(Error::invalid("the program has host ops, and the launch has no host"));
        let perform = || self.launch.host.map_or_else(missing, |host| host(&call));
        // It may block, or start another run. An exchange says for itself when it sleeps.
        let may_rest =
            matches!(op.op, HostOp::CustomCall { .. } | HostOp::Infeed | HostOp::Send(_) | HostOp::Recv(_));
        let is_resting = may_rest && self.is_pinned(step) && self.team.get().is_some();
        if is_resting { pool.resting(perform) } else { perform() }.unwrap_or_else(|error| self.fail(error));
    }

    fn split(&self, step: &Step, &Kernel { function, ref buffers, extent, grain }: &Kernel) {
        let part = |start, end| _ = self.call(function, &self.addresses(buffers), (start, end), &[]);
        let (threads, alone) = (self.threads(), || part(0, extent));
        if extent <= grain {
            return if extent > 0 {
                alone()
            };
        }
        let is_doubtful = DOUBTFUL_NS.contains(&step.cost_ns) && threads > 1 && self.wakes;
        let Some(cost_ns) = (if is_doubtful { step.pace.cost_ns() } else { Some(step.cost_ns) }) else {
            return step.pace.sample(alone);
        };
        let pieces =
            phlox_kernels::pieces(threads, cost_ns as f64).max((cost_ns / LONGEST_PIECE_NS) as usize);
        if pieces < 2 {
            return alone();
        }
        let units = extent.div_ceil(grain);
        let pieces = pieces.min(units);
        let edge =
            |piece: usize| extent.min((piece as u128 * units as u128 / pieces as u128) as usize * grain);
        self.for_each(step, pieces, &|piece| {
            if !self.is_stopping() {
                part(edge(piece), edge(piece + 1));
            }
        });
    }

    fn library(&self, step: &Step, library: &Library, prepared: &Prepared) {
        let threads = Threads { run: self, step, scratch_bytes: prepared.thread_scratch() };
        let mut env = Env::new(
            &threads,
            library.scratch.map_or(std::ptr::without_provenance_mut(64), |id| self.address(id)),
        );
        let less = |i, j| {
            library
                .comparator
                .is_some_and(|kernel| self.call(kernel, &self.addresses(&library.buffers), (i, j), &[]) != 0)
        };
        env.comparator = library.comparator.map(|_| &less as _);
        env.keeper = self.launch.keeper;
        let mut buffers = self.addresses(&library.buffers);
        for start in &library.starts {
            let moved = self.scalar(start.scalar).clamp(0, start.most as i64) as usize * start.step;
            buffers[start.input] = buffers[start.input].wrapping_add(moved);
        }
        // SAFETY: the compiler sized the buffers for this call and kept its outputs apart; loading checked the
        // shared scratch, and `threads` supplies the rest.
        unsafe { prepared.run(&buffers, &env) }
    }

    fn copy(&self, step: &Step, from: BufferId, to: BufferId) {
        let bytes = self.buffers[from as usize].bytes;
        let pieces = phlox_kernels::pieces(self.threads(), (bytes / COPIED_PER_NS) as f64);
        let each = bytes.div_ceil(pieces).next_multiple_of(64).clamp(64, COPY_PIECE_BYTES);
        self.for_each(step, bytes.div_ceil(each), &|piece| {
            let (from, to) = (self.address(from), self.address(to));
            // SAFETY: the two buffers have this size and do not overlap.
            unsafe {
                to.add(piece * each)
                    .copy_from_nonoverlapping(from.add(piece * each), each.min(bytes - piece * each))
            }
        });
    }

    fn repeat(
        &self,
        step: &Step,
        (condition, predicate): (&Block, BufferId),
        body: &Block,
        swaps: &[(BufferId, BufferId)],
    ) {
        let exchange = |&(a, b): &(BufferId, BufferId)| {
            let first = self.address(a);
            self.table[a as usize].store(self.address(b), Relaxed);
            self.table[b as usize].store(first, Relaxed);
        };
        let mut exchanged = false;
        loop {
            self.block(condition);
            if self.is_stopping() || self.scalar(predicate) == 0 {
                break;
            }
            self.block(body);
            swaps.iter().for_each(exchange);
            exchanged = !exchanged;
        }
        for pair in swaps.iter().filter(|_| exchanged) {
            self.copy(step, pair.0, pair.1);
            exchange(pair);
        }
    }
}

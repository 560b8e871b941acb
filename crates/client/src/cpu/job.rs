//! One device's share of a run, from its arguments being ready to its results being so.

use super::packed::RunKeeper;
use super::runs::Seat;
use crate::arguments::may_fit;
use crate::event::cancelled;
use crate::storage::{Value, copy_corner, resized};
use crate::worker::is_nested;
use crate::{Device, Event, Executable, ExecuteOptions, Promise};
use phlox_executor::{HostCall, Launch};
use phlox_memory::{Block, Purpose};
use phlox_shape::{ArrayShape, Error, Result, ensure};
use smallvec::SmallVec;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

/// How often a run that lacks memory looks whether another has given some back.
const MEMORY_POLL: Duration = Duration::from_millis(1);

pub(super) struct Input {
    pub value: Value,
    /// Whether it was donated, and is the memory of a result.
    pub in_place: bool,
    /// The buffer's shape, if it has another layout than the parameter or either is dynamic.
    pub other_shape: Option<Box<ArrayShape>>,
}

pub(super) struct Task {
    pub executable: Executable,
    pub device: Device,
    /// The device's place in the assignment.
    pub place: usize,
    pub run_id: u64,
    pub options: ExecuteOptions,
    pub inputs: SmallVec<[Input; 3]>,
    pub outputs: SmallVec<[Value; 2]>,
    /// What else must end first, well or badly.
    pub after: Vec<Event>,
    /// If the program has exchanges.
    pub seat: Option<Box<Seat>>,
    /// Whether a callback launched it, so that another run may be waiting for it.
    is_nested: bool,
}

/// A run's temporary memory, which counts among its device's [`arenas`](super::Queues::arenas).
struct Arena<'a>(Option<Block>, &'a AtomicUsize);

impl Drop for Arena<'_> {
    fn drop(&mut self) {
        self.0 = None;
        self.1.fetch_sub(1, AcqRel);
    }
}

pub(super) struct Job {
    pub task: Task,
    pub promise: Promise,
}

impl Job {
    #[inline]
    pub fn run(self) {
        let outcome = self.task.run(self.promise.stop());
        self.finish(outcome);
    }

    pub fn fail(self, error: Error) {
        self.finish(Err(error));
    }

    /// Whoever sees the event end must also see the memory freed.
    #[inline]
    fn finish(mut self, outcome: Result<()>) {
        if let Some(seat) = self.task.seat.take() {
            seat.leave(outcome.clone());
        }
        drop(self.task);
        self.promise.set(outcome);
    }
}

fn dynamic_dims(shape: &ArrayShape) -> impl Iterator<Item = usize> {
    (0..shape.rank()).filter(|&d| shape.is_dynamic_dim(d))
}

impl Task {
    #[inline]
    pub fn new(
        executable: &Executable,
        device: &Device,
        place: usize,
        run_id: u64,
        options: &ExecuteOptions,
    ) -> Self {
        let (executable, device, options) = (executable.clone(), device.clone(), options.clone());
        Self {
            executable,
            device,
            place,
            run_id,
            options,
            inputs: SmallVec::new(),
            outputs: SmallVec::new(),
            after: Vec::new(),
            seat: None,
            is_nested: is_nested(),
        }
    }

    /// Whether it does anything that must keep the order of its device's launches.
    pub fn has_effects(&self) -> bool {
        let bound = self.executable.bound();
        bound.has_effects && bound.bindings.reaches_out
    }

    pub fn exchanges(&self) -> bool {
        self.executable.bound().bindings.exchanges
    }

    pub fn is_ready(&self) -> bool {
        self.after.is_empty() && self.inputs.iter().all(|input| input.value.defined.is_done())
    }

    fn wait(&self, stop: &AtomicBool) -> Result<()> {
        self.inputs
            .iter()
            .try_for_each(|input| input.value.defined.wait_unless(stop).ok_or_else(cancelled)?)?;
        let ended = self.after.iter().all(|event| event.wait_unless(stop).is_some());
        if ended && !stop.load(Relaxed) { Ok(()) } else { Err(cancelled()) }
    }

    /// Allocates memory for the length of the run. Runs that do not fit side by side take turns.
    fn temporary(&self, purpose: Purpose, stop: &AtomicBool) -> Result<Arena<'_>> {
        let arenas = &self.device.queues().arenas;
        loop {
            let (before, mut arena) = (arenas.fetch_add(1, AcqRel), Arena(None, arenas));
            match self.device.memory().allocate(purpose) {
                Ok(block) => {
                    arena.0 = Some(block);
                    return Ok(arena);
                }
                Err(error) if self.is_nested || before == 0 && arenas.load(Relaxed) == 1 => {
                    return Err(error);
                }
                Err(_) if stop.load(Relaxed) => return Err(cancelled()),
                Err(_) => drop(arena),
            }
            std::thread::sleep(MEMORY_POLL);
        }
    }

    /// Puts an argument where and how the program expects it, and gives its address. `sizes` gets the size of each
    /// dynamic dimension, and `copies` any memory that this takes.
    fn place_argument(&self, i: usize, sizes: &mut Vec<i32>, copies: &mut Vec<Block>) -> Result<*const u8> {
        let (input, parameter) = (&self.inputs[i], &self.executable.parameters()[i]);
        let (source, wanted) = (input.value.storage.address(), &parameter.shape);
        let result = parameter.result.map(|result| self.outputs[result].storage.address());
        if input.in_place {
            input.value.storage.packed.forget();
        }
        let Some(found) = input.other_shape.as_ref().map(|bounds| input.value.shape(bounds)) else {
            if let Some(result) = result.filter(|_| !input.in_place) {
                // SAFETY: the result's memory is new, and an alias pairs arrays of one size.
                unsafe { result.copy_from_nonoverlapping(source, wanted.bytes()) };
            }
            return Ok(result.unwrap_or(source));
        };
        ensure!(
            may_fit(found, wanted),
            "argument {i} of {}: expected {wanted}, found {found}",
            self.executable.name()
        );
        sizes.extend(dynamic_dims(wanted).map(|d| found.dims()[d] as i32));
        if result.is_none() && *found == resized(wanted, wanted.dims()) {
            return Ok(source);
        }
        let copy =
            result.is_none().then(|| self.device.memory().allocate(Purpose::Array(wanted))).transpose()?;
        let target = copy.as_ref().map(Block::as_ptr).or(result).unwrap_or_default();
        copies.extend(copy);
        // SAFETY: the target is new memory of the parameter's size, and the argument fits within it.
        unsafe {
            target.write_bytes(0, if found.dims() == wanted.dims() { 0 } else { wanted.bytes() });
            copy_corner(found.dims(), (source, found), (target, wanted));
        }
        Ok(target)
    }

    /// Closes up the padding of the dynamic results, given the sizes of their dynamic dimensions.
    fn unpad(&self, sizes: &[i32]) -> Result<()> {
        let mut sizes = sizes.iter();
        for (i, (output, bounds)) in self.outputs.iter().zip(self.executable.results()).enumerate() {
            let Some(logical) = &output.logical else { continue };
            let mut dims = bounds.dims().to_vec();
            for (d, &size) in dynamic_dims(bounds).zip(&mut sizes) {
                ensure!(
                    (0..=dims[d] as i64).contains(&size.into()),
                    "result {i} is {bounds}, but dimension {d} has the size {size}"
                );
                dims[d] = size as usize;
            }
            let (shape, address) = (resized(bounds, &dims), output.storage.address());
            // Padding in the slowest dimension comes after all the elements.
            if bounds.layout().minor_to_major.iter().rev().skip(1).any(|&d| dims[d] < bounds.dims()[d]) {
                let dense = self.device.memory().allocate(Purpose::Array(&shape))?;
                // SAFETY: the result is still this run's alone, and holds the smaller array.
                unsafe {
                    copy_corner(&dims, (address, bounds), (dense.as_ptr(), &shape));
                    address.copy_from_nonoverlapping(dense.as_ptr(), dense.len());
                }
            }
            logical.get_or_init(|| shape);
        }
        Ok(())
    }

    fn run(&self, stop: &AtomicBool) -> Result<()> {
        self.wait(stop)?;
        let (state, loaded) = (&self.executable.0, self.executable.loaded());
        let _span =
            tracing::debug_span!("execute", module = state.module.name, device = self.device.id()).entered();
        let (mut arguments, mut sizes, mut copies) = (SmallVec::<[_; 16]>::new(), Vec::new(), Vec::new());
        for i in 0..self.inputs.len() {
            arguments.push(self.place_argument(i, &mut sizes, &mut copies)?);
        }
        let mut results = SmallVec::<[_; 16]>::new();
        self.outputs.iter().for_each(|output| results.push(output.storage.address()));

        // The size of each dynamic dimension is one more argument or result, after all the others.
        #[derive(Clone, Copy)]
        #[repr(align(64))]
        struct Size(i32);
        let dynamic = state.signature.results.iter().filter(|shape| shape.is_dynamic());
        let mut result_sizes = vec![Size(0); dynamic.map(|shape| dynamic_dims(shape).count()).sum()];
        sizes.iter().for_each(|size| arguments.push(std::ptr::from_ref(size).cast()));
        result_sizes.iter_mut().for_each(|size| results.push(std::ptr::from_mut(size).cast()));

        let temporary = Purpose::Temporary(loaded.arena_bytes());
        let arena = (loaded.arena_bytes() > 0).then(|| self.temporary(temporary, stop)).transpose()?;
        let block = arena.as_ref().and_then(|arena| arena.0.as_ref());
        let arena = block.map_or(std::ptr::without_provenance_mut(phlox_memory::ALIGNMENT), Block::as_ptr);
        let host = |call: &HostCall| self.host(call, stop);
        let keeper = RunKeeper::new(self, stop);
        let mut launch = Launch::new(&self.device.runtime().pool, &arguments, &results, arena);
        (launch.stop, launch.observer) =
            (Some(stop), self.options.observer.as_deref().map(|observer| observer as _));
        launch.host = Some(&host);
        launch.keeper = Some(&keeper);
        launch.self_contained = &self.executable.bound().bindings.self_contained;
        launch.threads = self.options.threads.into_iter().chain(state.settings.threads).min();
        launch.rehearsal = self.options.rehearsal.as_deref();
        let timer = self.executable.bound().measured_ns.as_ref().map(|measured| (measured, Instant::now()));
        // SAFETY: each argument has its parameter's shape, and this run is one of its uses. The results and the arena
        // are this run's alone: a donated argument's readers have ended, and nothing reads a result before the run has.
        unsafe { loaded.run(&launch) }?;
        timer.inspect(|(measured, start)| measured.store(start.elapsed().as_nanos() as u64, Relaxed));
        if result_sizes.is_empty() {
            Ok(())
        } else {
            self.unpad(&result_sizes.iter().map(|size| size.0).collect::<Vec<_>>())
        }
    }
}

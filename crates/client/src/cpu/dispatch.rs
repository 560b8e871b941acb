//! A launch as a transaction: it claims its arguments and its memory, and then either runs or gives them back.

use super::job::{Input, Job, Task};
use super::queue::{Flight, enqueue, keep_order, oldest_if_full, queued, record};
use super::runs::is_whole;
use crate::arguments::{check_argument, check_count};
use crate::buffer::Claim;
use crate::launch::{Executions, Share};
use crate::storage::{Storage, Value};
use crate::worker::is_nested;
use crate::{Argument, Buffer, Dispatch, Event, Executable, ExecuteOptions, Execution, Parameter, lock};
use phlox_memory::Purpose;
use phlox_shape::{Error, ErrorKind, Result, ensure};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A shorter run gains less from overlapping with its caller than it loses by waking two threads in turn.
const CHEAP_NS: u64 = 500_000;
/// How long a launch that lacks memory waits for an earlier execution to end and free some.
const MEMORY_PATIENCE: Duration = Duration::from_secs(5);
/// How long a launch that lacks room waits for the oldest execution, before it looks whether a later one has ended.
const ROOM_PATIENCE: Duration = Duration::from_millis(100);
/// Keeps the ids of other runs apart from launch ids.
const FIRST_RUN_ID: u64 = 1 << 32;

type Claims<'a> = SmallVec<[Claim<'a>; 4]>;
type Jobs = SmallVec<[Job; 1]>;

/// Checks one argument, and takes hold of it for the run that ends with `done`.
fn take<'a>(
    argument: Argument<'a>,
    parameter: &Parameter,
    task: &mut Task,
    done: &Event,
    claims: &mut Claims<'a>,
) -> Result<()> {
    let (buffer, is_exact) = (argument.buffer(), check_argument(argument, parameter, &task.device)?);
    let (value, in_place) = if let Argument::Donate(_) = argument {
        let (claim, value, readers) = buffer.claim(done)?;
        claims.push(claim);
        // One of the readers may be the execution that this launch is nested in.
        let in_place = is_exact
            && parameter.result.is_some()
            && value.storage.is_writable()
            && (readers.is_empty() || !is_nested());
        task.after.extend(readers.into_iter().filter(|_| in_place));
        (value, in_place)
    } else {
        (buffer.use_until(done)?, false)
    };
    task.inputs.push(Input {
        value,
        in_place,
        other_shape: (!is_exact).then(|| Box::new(buffer.shape().clone())),
    });
    Ok(())
}

#[inline(always)]
fn prepare<'a>(
    executable: &Executable,
    share: &Share<'a>,
    options: &ExecuteOptions,
    run_id: u64,
    claims: &mut Claims<'a>,
) -> Result<(Job, Execution)> {
    let (signature, device, name) = (&executable.0.signature, share.device, executable.name());
    check_count(executable, share)?;
    ensure!(options.threads != Some(0), "an execution needs at least one thread");
    let (done, promise) = Event::pending();
    let mut task = Task::new(executable, device, share.place, run_id, options);
    for (i, (&argument, parameter)) in share.arguments.iter().zip(&signature.parameters).enumerate() {
        take(argument, parameter, &mut task, &done, claims)
            .map_err(|error| error.at(format_args!("argument {i} of {name}")))?;
    }
    let mut results = Vec::with_capacity(signature.results.len());
    for (shape, donor) in signature.results.iter().zip(&signature.donors) {
        let storage = match donor.map(|donor| &task.inputs[donor]).filter(|input| input.in_place) {
            Some(input) => input.value.storage.clone(),
            None => Storage::owned(device.memory().allocate(Purpose::Array(shape))?),
        };
        let logical = shape.is_dynamic().then(Arc::default);
        task.outputs.push(Value {
            storage: storage.clone(),
            defined: Event::ready(),
            logical: logical.clone(),
        });
        results.push(Buffer::new(device, shape.clone(), Value { storage, defined: done.clone(), logical }));
    }
    // The arena is allocated when the run starts, so that one thread's queued runs share one.
    if let bytes @ 1.. = executable.loaded().arena_bytes() {
        device.memory().check(Purpose::Temporary(bytes))?;
    }
    Ok((Job { task, promise }, Execution::new(executable, results, done)))
}

/// What a launch has to do once it has let go of the lock.
enum Next {
    /// Run the job that is left, or else wait for the queued ones.
    Finish,
    /// Return at once.
    Return,
    /// Start again after this execution has ended.
    Retry(Event),
}

/// Whether the executions are to have ended when the launch returns.
fn waits(options: &ExecuteOptions, jobs: &Jobs) -> bool {
    let Task { device, executable, .. } = &jobs[0].task;
    // Such a program is how JAX copies a host's array, which its owner may change as soon as that returns.
    let copies_loan = || {
        executable.bound().only_moves
            && jobs.iter().flat_map(|job| &job.task.inputs).any(|input| input.value.storage.is_lent)
            && jobs.iter().all(|job| job.task.is_ready())
    };
    options.dispatch == Dispatch::Inline
        || options.dispatch == Dispatch::Automatic && (device.runtime().synchronous || copies_loan())
}

/// Waits for one of some executions to end, and says whether any did in time.
fn any_ends(executions: &[Event]) -> bool {
    let start = Instant::now();
    while !executions.iter().any(Event::is_done) {
        if start.elapsed() >= MEMORY_PATIENCE {
            return false;
        }
        executions[0].wait_timeout(ROOM_PATIENCE);
    }
    true
}

fn attempt(
    executable: &Executable,
    shares: &[Share],
    options: &ExecuteOptions,
    jobs: &mut Jobs,
    executions: &mut Executions,
) -> Result<Next> {
    let (state, device) = (executable.bound(), shares[0].device);
    let mut launches = lock(&device.runtime().launches);
    launches.count += 1;
    let (run_id, mut claims) =
        (|turn| options.launch_id.map_or(FIRST_RUN_ID + turn, u64::from), Claims::new());
    for share in shares {
        let (job, execution) = prepare(executable, share, options, run_id(launches.count), &mut claims)?;
        jobs.push(job);
        executions.push(execution);
    }
    let (cost_ns, exchanges) = (
        state.measured_ns.as_ref().map_or(state.cost_ns, |measured| measured.load(Relaxed)),
        state.bindings.exchanges,
    );
    let is_cheap = || (cost_ns < CHEAP_NS && !state.has_effects || is_nested()) && jobs[0].task.is_ready();
    let (is_apart, waits) = (exchanges && !is_whole(executable, shares), waits(options, jobs));
    let is_inline = shares.len() == 1
        && !is_apart
        && (waits || options.dispatch == Dispatch::Automatic && !exchanges && is_cheap());
    // The shares that are in flight may be waiting for one that joins their run.
    if !is_inline
        && launches.begins(executable, shares, options.launch_id)
        && let Some(oldest) = jobs.iter().find_map(|job| oldest_if_full(&job.task))
    {
        return Ok(Next::Retry(oldest));
    }
    claims.into_iter().for_each(Claim::commit);
    let (mut next, mut apart) = (if is_inline || waits { Next::Finish } else { Next::Return }, None);
    if exchanges {
        let (run, is_complete) = launches.join(executable, shares, options.launch_id);
        for Job { task, .. } in jobs.iter_mut() {
            (task.seat, task.run_id) = (Some(Box::new(run.seat(task.place))), run_id(run.turn));
        }
        // The caller may be the one to launch the rest of the run.
        (next, apart) = (if is_complete { next } else { Next::Return }, is_apart.then_some(run.turn));
    }
    if is_inline {
        if state.has_effects {
            keep_order(&mut jobs[0].task, true, None);
        }
        if state.measured_ns.is_some() {
            record(device, Flight::inline(executions[0].done()));
        }
    } else {
        jobs.drain(..).zip(executions).for_each(|(job, execution)| enqueue(job, execution, apart));
    }
    Ok(next)
}

/// A refused launch still takes its place in its run and fails it, so that no other device waits for it.
#[cold]
fn refuse(executable: &Executable, shares: &[Share], options: &ExecuteOptions, error: Error) -> Error {
    if executable.bound().bindings.exchanges {
        let (run, _) = lock(&shares[0].device.runtime().launches).join(executable, shares, options.launch_id);
        shares.iter().for_each(|share| run.seat(share.place).leave(Err(error.clone())));
    }
    error
}

pub(super) fn launch(
    executable: &Executable,
    shares: &[Share],
    options: &ExecuteOptions,
) -> Result<Executions> {
    if executable.bound().bindings.exchanges
        && let (Some(cluster), Some(assignment)) =
            (&shares[0].device.runtime().cluster, executable.assignment())
    {
        cluster.check_reach(assignment.devices())?;
    }
    let mut retried = false;
    loop {
        let (mut jobs, mut executions) = (Jobs::new(), Executions::new());
        match attempt(executable, shares, options, &mut jobs, &mut executions) {
            Ok(Next::Finish) => {
                if let Some(job) = jobs.pop() {
                    job.run();
                    if executions[0].done.outcome() == Some(Ok(())) {
                        executions[0].results.iter_mut().for_each(Buffer::mark_ready);
                        executions[0].done = Event::ready();
                    }
                } else {
                    executions.iter().for_each(|execution| drop(execution.done.wait()));
                }
                return Ok(executions);
            }
            Ok(Next::Return) => return Ok(executions),
            Ok(Next::Retry(earlier)) => {
                // The abandoned jobs count as readers of their arguments.
                drop((jobs, executions));
                earlier.wait_timeout(ROOM_PATIENCE);
            }
            Err(error) if error.kind() == ErrorKind::ResourceExhausted && !is_nested() => {
                drop((jobs, executions));
                // An execution that ends frees memory, and one may have ended just now.
                match &shares.iter().flat_map(|share| queued(share.device)).collect::<Vec<_>>()[..] {
                    earlier @ [_, ..] if any_ends(earlier) => {}
                    [] if !retried => retried = true,
                    _ => return Err(refuse(executable, shares, options, error)),
                }
            }
            Err(error) => return Err(refuse(executable, shares, options, error)),
        }
    }
}

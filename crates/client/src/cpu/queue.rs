//! A device's executions in flight, and the threads that drive them.

use super::job::{Job, Task};
use crate::event::cancelled;
use crate::worker::{Workers, is_nested};
use crate::{Device, Event, Execution, lock};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

/// The most executions that a launch may be queued behind, and the most that a device holds from all threads.
const MOST_AHEAD: usize = 32;
const MOST_IN_FLIGHT: usize = 1024;

/// A launched execution.
#[derive(Clone)]
pub(crate) struct Flight {
    pub done: Event,
    /// Unless its caller drives it.
    queued: Option<Arc<Queued>>,
}

struct Queued {
    /// Until some thread takes it.
    job: Mutex<Option<Job>>,
    /// The thread that launched it.
    thread: ThreadId,
    has_effects: bool,
    exchanges: bool,
    /// For a share that was launched apart from the rest of its run, the run's turn. It has a thread of its own,
    /// since two runs would wait for each other if they were in two queues in opposite orders.
    apart: Option<u64>,
}

impl Flight {
    pub fn inline(done: Event) -> Self {
        Self { done, queued: None }
    }

    fn take(&self) -> Option<Job> {
        lock(&self.queued.as_ref()?.job).take()
    }

    pub fn cancel(&self) {
        self.done.request_stop();
        self.take().into_iter().for_each(|job| job.fail(cancelled()));
    }
}

/// Some of the queued executions that have not ended, oldest first.
fn select(device: &Device, mut wanted: impl FnMut(&Queued) -> bool) -> Vec<Event> {
    let flights = lock(&device.queues().flights);
    flights
        .iter()
        .filter(|flight| !flight.done.is_done() && flight.queued.as_deref().is_some_and(&mut wanted))
        .map(|flight| flight.done.clone())
        .collect()
}

/// All of them.
pub(super) fn queued(device: &Device) -> Vec<Event> {
    select(device, |_| true)
}

/// If a launch must wait for room, the oldest of the executions that take it.
pub(super) fn oldest_if_full(task: &Task) -> Option<Event> {
    let (this, mut count) = (thread::current().id(), 0);
    let ahead = select(&task.device, |other| {
        count += 1;
        other.thread == this || other.has_effects && task.has_effects() || other.exchanges && task.exchanges()
    });
    match (ahead.len(), count) {
        _ if is_nested() => None,
        (MOST_AHEAD.., _) => ahead.into_iter().next(),
        (_, MOST_IN_FLIGHT..) => queued(&task.device).into_iter().next(),
        _ => None,
    }
}

/// Makes a job with side effects or collectives wait for those before it, whichever threads launched them. `apart` is
/// as in [`Queued`].
pub(super) fn keep_order(task: &mut Task, is_inline: bool, apart: Option<u64>) {
    let (has_effects, exchanges) = (task.has_effects(), task.exchanges() && !is_inline);
    if !has_effects && !exchanges || is_nested() {
        return;
    }
    let (this, mut has_crossed) = (thread::current().id(), false);
    let earlier = select(&task.device, |other| match apart {
        // Where two runs were launched in opposite orders on two devices, the one that began first goes first.
        Some(turn) => {
            has_crossed |= other.has_effects && other.apart > Some(turn);
            has_effects && other.has_effects && !has_crossed
        }
        None if has_effects && other.has_effects => true,
        None => other.apart.is_none() && (exchanges && other.exchanges || is_inline && other.thread == this),
    });
    task.after.extend(earlier);
}

pub(super) fn record(device: &Device, flight: Flight) {
    let mut flights = lock(&device.queues().flights);
    flights.retain(|flight| !flight.done.is_done());
    flights.push(flight);
}

pub(super) fn enqueue(mut job: Job, execution: &mut Execution, apart: Option<u64>) {
    keep_order(&mut job.task, false, apart);
    let (device, thread) = (job.task.device.clone(), thread::current().id());
    let (has_effects, exchanges) = (job.task.has_effects(), job.task.exchanges());
    let queued = Some(Arc::new(Queued { job: Mutex::new(Some(job)), thread, has_effects, exchanges, apart }));
    let flight = Flight { done: execution.done(), queued };
    record(&device, flight.clone());
    let kept = flight.clone();
    execution.withdraw = Some(Box::new(move || kept.cancel()));
    let workers =
        if is_nested() || apart.is_some() { &Workers::temporary() } else { &device.queues().launches };
    workers.push(Some(thread), move |started| match (flight.take(), started) {
        (Some(job), Ok(())) => job.run(),
        (Some(job), Err(error)) => job.fail(error),
        (None, _) => {}
    });
}

//! A device's executions in flight, and the threads that drive them.

use super::job::Job;
use crate::event::cancelled;
use crate::worker::{Worker, is_nested};
use crate::{Device, Event, lock};
use std::sync::{Arc, Mutex};

const MOST_IN_FLIGHT: usize = 32;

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
    has_effects: bool,
    /// For a share that was launched apart from the rest of its run, the run's turn. It has a thread of its own,
    /// since two runs would wait for each other if they were in two queues in opposite orders.
    apart: Option<u64>,
}

impl Flight {
    /// One that is in no queue of ours.
    pub fn new(done: Event) -> Self {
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

/// The oldest queued execution that has not ended.
pub(super) fn oldest(device: &Device) -> Option<Event> {
    select(device, |_| true).into_iter().next()
}

/// The same, if a launch must wait for room.
pub(super) fn oldest_if_full(device: &Device) -> Option<Event> {
    let mut queued = select(device, |_| true);
    (queued.len() >= MOST_IN_FLIGHT && !is_nested()).then(|| queued.swap_remove(0))
}

/// Makes a job with side effects wait for those before it, where the device's queue would not. `apart` is as in
/// [`Queued`].
pub(super) fn keep_order(job: &mut Job, is_inline: bool, apart: Option<u64>) {
    if !job.task.has_effects() || is_nested() {
        return;
    }
    let mut has_crossed = false;
    let earlier = select(&job.task.device, |other| match apart {
        // Where two runs were launched in opposite orders on two devices, the one that began first goes first.
        Some(turn) => {
            has_crossed |= other.has_effects && other.apart > Some(turn);
            other.has_effects && !has_crossed
        }
        None if other.apart.is_some() => other.has_effects,
        None => is_inline,
    });
    job.task.after.extend(earlier);
}

pub(super) fn record(device: &Device, flight: &Flight) {
    let mut flights = lock(&device.queues().flights);
    flights.retain(|flight| !flight.done.is_done());
    flights.push(flight.clone());
}

pub(super) fn enqueue(mut job: Job, flight: &mut Flight, apart: Option<u64>) {
    keep_order(&mut job, false, apart);
    let (device, has_effects) = (job.task.device.clone(), job.task.has_effects());
    flight.queued = Some(Arc::new(Queued { job: Mutex::new(Some(job)), has_effects, apart }));
    record(&device, flight);
    let worker =
        if is_nested() || apart.is_some() { &Worker::temporary() } else { &device.queues().launches };
    let flight = flight.clone();
    worker.push(move |started| match (flight.take(), started) {
        (Some(job), Ok(())) => job.run(),
        (Some(job), Err(error)) => job.fail(error),
        (None, _) => {}
    });
}

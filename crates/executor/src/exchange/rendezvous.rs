//! The meeting of a run's devices: how each waits, and how a failure reaches the others.

use super::route::{Leg, Route};
use super::table::{Places, Table, Taken};
use super::{Kind, Part, Progress, Transfer, Transport, sum};
use crate::run::COPY_PIECE_BYTES;
use crate::{HostCall, Pool};
use phlox_shape::{Error, ErrorKind, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a device offers its core to other threads before it sleeps. Its peer may need that very core.
const PATIENCE: Duration = Duration::from_micros(500);
/// How often a sleeping device looks at its stop flag and at the clock.
const POLL: Duration = Duration::from_millis(10);
/// The longest sleep of a device that waits for another process, which cannot wake it.
const REMOTE_POLL: Duration = Duration::from_millis(1);

/// Tells a device to look at the table.
#[derive(Default)]
#[repr(align(128))]
struct Bell {
    rung: AtomicBool,
    thread: OnceLock<Thread>,
}

/// Where the devices of one run meet. Each is driven by one thread, and ends with [`Rendezvous::leave`].
pub struct Rendezvous {
    /// The id of the device in each place.
    ids: Vec<usize>,
    timeout: Duration,
    transport: Option<Box<dyn Transport>>,
    table: Mutex<Table>,
    bells: Vec<Bell>,
}

/// The unfinished transfers of one exchange, each with its peer's place.
type Transfers<'a> = Vec<(usize, Box<dyn Transfer + 'a>)>;

impl Rendezvous {
    /// A run on the devices with these ids, in the order of their places. None waits for another for longer than
    /// `timeout`.
    pub fn new(ids: Vec<usize>, timeout: Duration, transport: Option<Box<dyn Transport>>) -> Self {
        let (table, bells) = (Table::new(ids.len()), ids.iter().map(|_| Bell::default()).collect());
        Self { ids, timeout, transport, table: Mutex::new(table), bells }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ring(&self, places: impl IntoIterator<Item = usize>) {
        for bell in places.into_iter().map(|place| &self.bells[place]) {
            bell.rung.store(true, Release);
            bell.thread.get().inspect(|thread| thread.unpark());
        }
    }

    /// Makes this the run's error unless it has one, and gives that.
    fn fail(&self, error: Error) -> Error {
        let mut table = self.table();
        if let Some(first) = &table.failure {
            return first.clone();
        }
        table.failure = Some(error.clone());
        // Under the lock, so that no device drops a transfer before the other processes have been told.
        self.transport.iter().for_each(|transport| transport.fail(&error));
        drop(table);
        self.ring(0..self.ids.len());
        error
    }

    /// Ends a device's share of the run. Its error becomes that of every exchange that is not yet complete.
    pub fn leave(&self, place: usize, error: Option<&Error>) {
        error.map(|error| self.fail(error.clone().at(format_args!("device {} failed", self.ids[place]))));
        self.table().end(place);
        self.transport.iter().for_each(|transport| transport.leave(place));
    }

    /// Does a [`HostOp::Exchange`](crate::program::HostOp::Exchange) for the device in `place`. Once it returns,
    /// well or badly, no other device touches its arrays.
    ///
    /// # Safety
    /// `call` is as the executor made it, for the only share of the run in that place.
    pub unsafe fn exchange(&self, place: usize, call: &HostCall, stop: &AtomicBool) -> Result<()> {
        let mut transfers = Transfers::new();
        self.bells[place].thread.get_or_init(thread::current);
        // SAFETY: the executor lends the arrays until this returns, by when the post and the transfers are gone.
        let trade = AssertUnwindSafe(|| unsafe { self.perform(place, call, stop, &mut transfers) });
        let outcome = catch_unwind(trade).unwrap_or_else(|_| Err(Error::internal("an exchange panicked")));
        let Err(error) = outcome else { return Ok(()) };
        let error = self.fail(error);
        while !self.table().withdraw(place) {
            thread::park_timeout(POLL);
        }
        drop(transfers);
        Err(error)
    }

    /// # Safety
    /// The call's arrays stay valid until the post has been withdrawn and `transfers` dropped.
    unsafe fn perform<'a>(
        &'a self,
        place: usize,
        call: &HostCall,
        stop: &AtomicBool,
        transfers: &mut Transfers<'a>,
    ) -> Result<()> {
        let route = Route::new(call.op, place, self.ids.len())?;
        let (operand, result) = (call.operands[0].cast_const(), call.results[0]);
        let is_remote =
            |leg: &Leg| self.transport.as_ref().is_some_and(|transport| transport.is_remote(leg.peer));
        // SAFETY: the caller's promise. The terms land in the result, whose other parts are free once they are added.
        unsafe {
            if route.label.kind != Kind::Sum || !route.receives.iter().any(is_remote) {
                return self.trade((place, route, operand), call, stop, transfers);
            }
            let ([terms, sums], legs) = (route.in_two(place), || route.receives.iter());
            self.trade((place, terms, operand), call, stop, transfers)?;
            let sources = Vec::from_iter(legs().map(|leg| result.add(leg.offset).cast_const()));
            let own =
                Vec::from_iter(legs().filter(|leg| leg.peer == place).map(|leg| result.add(leg.offset)));
            sum::add(call, &sources, &own, route.label.bytes)?;
            self.trade((place, sums, result), call, stop, transfers)
        }
    }

    /// Sends from `operand`, and receives into the call's result.
    ///
    /// # Safety
    /// As for [`Self::perform`].
    unsafe fn trade<'a>(
        &'a self,
        (place, mut route, operand): (usize, Route, *const u8),
        call: &HostCall,
        stop: &AtomicBool,
        transfers: &mut Transfers<'a>,
    ) -> Result<()> {
        let (label, result) = (route.label, call.results[0]);
        if let Some(transport) = &self.transport {
            self.table().failure.clone().or_else(|| transport.failure()).map_or(Ok(()), Err)?;
            let is_remote = |leg: &Leg| transport.is_remote(leg.peer);
            // SAFETY: each leg lies within its array, and the caller's promise.
            unsafe {
                for Leg { peer, offset } in route.sends.iter().copied().filter(is_remote) {
                    let part = Part { from: place, to: peer, label };
                    transfers.push((peer, transport.send(part, operand.add(offset))?));
                }
                for Leg { peer, offset } in route.receives.iter().copied().filter(is_remote) {
                    let part = Part { from: peer, to: place, label };
                    transfers.push((peer, transport.receive(part, result.add(offset))?));
                }
            }
            route.sends.retain(|leg| !is_remote(leg));
            route.receives.retain(|leg| !is_remote(leg));
        }
        let mut table = self.table();
        table.failure.clone().map_or(Ok(()), Err)?;
        // SAFETY: the caller's promise.
        let woken = unsafe { table.post(place, &route, (operand, result), &self.ids) }?;
        drop(table);
        self.ring(woken);
        // SAFETY: the range is within the result, and no part goes there.
        unsafe { result.add(route.zeros.start).write_bytes(0, route.zeros.len()) };

        let mut wait = Wait::new(call.pool);
        loop {
            self.bells[place].rung.store(false, Relaxed);
            let mut table = self.table();
            if transfers.is_empty() && table.is_done(place) {
                table.withdraw(place);
                return Ok(());
            }
            table.failure.clone().map_or(Ok(()), Err)?;
            let parts = table.take_ready(place);
            if !parts.is_empty() {
                drop(table);
                let reading = Reading { run: self, parts: &parts };
                match label.kind {
                    Kind::Sum => reading.add(call, label.bytes)?,
                    _ => reading.copy(call, label.bytes),
                }
                continue;
            }
            if wait.is_time_to_check() {
                self.check(place, &table, transfers, wait.start.elapsed(), stop)?;
            }
            drop(table);
            if transfers.is_empty() {
                wait.for_bell(&self.bells[place]);
            } else {
                wait.for_transfers(transfers)?;
            }
        }
    }

    /// Fails if a device should wait no longer.
    fn check(
        &self,
        place: usize,
        table: &Table,
        transfers: &Transfers,
        waited: Duration,
        stop: &AtomicBool,
    ) -> Result<()> {
        let id = self.ids[place];
        if stop.load(Relaxed) {
            return Err(Error::new(
                ErrorKind::Cancelled,
                format!("device {id} failed: the execution was cancelled"),
            ));
        }
        self.transport.as_ref().and_then(|transport| transport.failure()).map_or(Ok(()), Err)?;
        table.check_hope(place, &self.ids)?;
        if waited < self.timeout {
            return Ok(());
        }
        // A peer that waits at an earlier exchange is not the one to blame.
        let (mut late, mut next) = (Places::new(), Places::from_iter(table.missing(place)));
        let mut seen = vec![false; self.ids.len()];
        while let Some(peer) = next.pop() {
            if !std::mem::replace(&mut seen[peer], true) {
                late.extend(table.missing(peer).next().is_none().then_some(peer));
                next.extend(table.missing(peer));
            }
        }
        let mut late: Vec<_> =
            late.into_iter().chain(transfers.iter().map(|t| t.0)).map(|peer| self.ids[peer]).collect();
        late.sort_unstable();
        late.dedup();
        let late = match late[..] {
            [] => return Ok(()),
            [one] => format!("device {one}"),
            _ => format!("devices {late:?}"),
        };
        let message =
            format!("device {id} timed out after {:?}: {late} did not reach the collective", self.timeout);
        Err(Error::new(ErrorKind::DeadlineExceeded, message))
    }
}

impl std::fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Rendezvous").field(&self.ids).finish()
    }
}

/// Parts whose senders wait until this is dropped.
struct Reading<'a> {
    run: &'a Rendezvous,
    parts: &'a [Taken],
}

impl Reading<'_> {
    /// Reads the terms where they are, and gives their sum to every sender: one pass over each array.
    fn add(self, call: &HostCall, bytes: usize) -> Result<()> {
        let (sources, targets): (Vec<_>, Vec<_>) =
            self.parts.iter().map(|part| (part.source, part.reply)).unzip();
        // SAFETY: every part has this size, none has been released, and no other device writes this part of a result.
        unsafe { sum::add(call, &sources, &targets, bytes) }
    }

    fn copy(self, call: &HostCall, bytes: usize) {
        let (parts, each) = (self.parts, bytes.div_ceil(COPY_PIECE_BYTES));
        (call.for_each)(parts.len() * each, &|piece| {
            let start = piece % each * COPY_PIECE_BYTES;
            // SAFETY: every part has this size, and none has been released.
            unsafe { parts[piece / each].copy(start, COPY_PIECE_BYTES.min(bytes - start)) }
        });
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        let mut table = self.run.table();
        let woken: Places =
            self.parts.iter().filter(|part| table.release(part)).map(|part| part.sender).collect();
        drop(table);
        self.run.ring(woken);
    }
}

/// The clock of one device at one exchange.
struct Wait<'a> {
    pool: &'a Pool,
    start: Instant,
    checked: Instant,
    /// When a transfer last moved.
    moved: Instant,
}

impl<'a> Wait<'a> {
    fn new(pool: &'a Pool) -> Self {
        let start = Instant::now();
        Self { pool, start, checked: start, moved: start }
    }

    fn is_time_to_check(&mut self) -> bool {
        let now = Instant::now();
        let is_time = now - self.checked >= POLL;
        if is_time {
            self.checked = now;
        }
        is_time
    }

    fn for_bell(&self, bell: &Bell) {
        let start = Instant::now();
        while !bell.rung.load(Acquire) {
            if start.elapsed() > PATIENCE || start - self.start >= POLL {
                return self.pool.rest(POLL);
            }
            thread::yield_now();
        }
    }

    fn for_transfers(&mut self, transfers: &mut Transfers) -> Result<()> {
        for i in (0..transfers.len()).rev() {
            let progress = transfers[i].1.poll()?;
            if progress != Progress::Waiting {
                self.moved = Instant::now();
            }
            if progress == Progress::Done {
                transfers.remove(i);
            }
        }
        // Sleeping for a share of the time so far adds no more than that share to the wait.
        match self.moved.elapsed() {
            _ if transfers.is_empty() => {}
            idle if idle < 4 * PATIENCE => thread::yield_now(),
            idle => self.pool.rest(REMOTE_POLL.min(idle / 32)),
        }
        Ok(())
    }
}

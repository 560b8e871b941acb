//! The end of a piece of work.

use crate::lock;
use phlox_shape::{Error, ErrorKind, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// How often a wait that can be cancelled looks at its flag.
const POLL: Duration = Duration::from_millis(10);

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
struct Waiters {
    callbacks: Vec<Callback>,
    wakers: Vec<Waker>,
    /// Waking a condition variable is a system call, even if nobody waits.
    asleep: bool,
}

#[derive(Default)]
struct State {
    /// Is set before `waiters` is emptied.
    outcome: OnceLock<Result<()>>,
    waiters: Mutex<Waiters>,
    done: Condvar,
    stop: AtomicBool,
}

/// The end of a piece of work, and whether it failed. Wait for it, poll it, give it a callback, or `.await` it.
#[derive(Clone)]
pub struct Event(Option<Arc<State>>);

/// Ends an [`Event`]. Dropping it unset fails the event with `Cancelled`.
pub struct Promise(Arc<State>);

pub(crate) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the execution was cancelled")
}

impl Event {
    /// An event that has succeeded.
    pub const fn ready() -> Self {
        Self(None)
    }

    /// An event that has failed.
    pub fn failed(error: Error) -> Self {
        Self(Some(Arc::new(State { outcome: Err(error).into(), ..State::default() })))
    }

    /// An event that has not ended, and the means to end it.
    pub fn pending() -> (Self, Promise) {
        let state = Arc::new(State::default());
        (Self(Some(state.clone())), Promise(state))
    }

    #[inline]
    fn unfinished(&self) -> Option<&State> {
        self.0.as_deref().filter(|state| state.outcome.get().is_none())
    }

    /// Whether it has ended, well or badly.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.unfinished().is_none()
    }

    /// How it ended, if it has.
    #[inline]
    pub fn outcome(&self) -> Option<Result<()>> {
        self.0.as_ref().map_or(Some(Ok(())), |state| state.outcome.get().cloned())
    }

    /// Blocks until it ends.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        loop {
            if let Some(outcome) = self.outcome() {
                return outcome;
            }
            self.wait_timeout(Duration::from_secs(3600));
        }
    }

    /// Blocks until it ends, or gives `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        if let Some(state) = self.unfinished() {
            let mut waiters = lock(&state.waiters);
            waiters.asleep = true;
            let woken = state.done.wait_timeout_while(waiters, timeout, |_| state.outcome.get().is_none());
            drop(woken.unwrap_or_else(PoisonError::into_inner));
        }
        self.outcome()
    }

    /// Calls `callback` when it ends: at once if it has, and otherwise on the thread that ends it. That may be
    /// a device's own, so the callback must not wait for work that was queued earlier on a device.
    pub fn on_done(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        if let Some(state) = self.unfinished() {
            let mut waiters = lock(&state.waiters);
            if state.outcome.get().is_none() {
                return waiters.callbacks.push(Box::new(callback));
            }
        }
        callback(self.wait());
    }

    /// Blocks until it ends, or gives `None` once `stop` is set.
    pub(crate) fn wait_unless(&self, stop: &AtomicBool) -> Option<Result<()>> {
        let mut outcome = self.outcome();
        while outcome.is_none() && !stop.load(Relaxed) {
            outcome = self.wait_timeout(POLL);
        }
        outcome
    }

    /// Asks the work to end soon.
    pub(crate) fn request_stop(&self) {
        self.0.iter().for_each(|state| state.stop.store(true, Relaxed));
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        if let Some(state) = self.unfinished() {
            let wakers = &mut lock(&state.waiters).wakers;
            if !wakers.iter().any(|waker| waker.will_wake(context.waker())) {
                wakers.push(context.waker().clone());
            }
        }
        self.outcome().map_or(Poll::Pending, Poll::Ready)
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Event").field(&self.outcome()).finish()
    }
}

impl Promise {
    /// Ends the event, and runs its callbacks.
    pub fn set(self, outcome: Result<()>) {
        self.0.outcome.get_or_init(|| outcome);
    }

    /// The flag that [`Event::request_stop`] sets.
    pub(crate) fn stop(&self) -> &AtomicBool {
        &self.0.stop
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let abandoned = || Err(Error::new(ErrorKind::Cancelled, "the work was abandoned"));
        let outcome = self.0.outcome.get_or_init(abandoned);
        let waiters = std::mem::take(&mut *lock(&self.0.waiters));
        if waiters.asleep {
            self.0.done.notify_all();
        }
        waiters.wakers.into_iter().for_each(Waker::wake);
        for callback in waiters.callbacks {
            // The panic has been reported, and must not take the other callbacks or a device's thread with it.
            catch_unwind(AssertUnwindSafe(|| callback(outcome.clone()))).ok();
        }
    }
}

impl std::fmt::Debug for Promise {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Promise")
    }
}

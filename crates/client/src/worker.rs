//! Threads that do each caller's tasks in order, and exist only while they have had one lately.

use crate::lock;
use phlox_shape::{Error, Result};
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(5);
const MOST_THREADS: usize = 64;
const STACK_BYTES: usize = 16 << 20;

thread_local! {
    static NESTED: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside the client's own work, as a callback is. Queues may be waiting for that work,
/// so what the thread starts must not go through them.
pub(crate) fn is_nested() -> bool {
    NESTED.get()
}

pub(crate) fn nested<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            NESTED.set(self.0);
        }
    }
    let _restore = Restore(NESTED.replace(true));
    work()
}

/// It is given an error if no thread could be started for it.
type Task = Box<dyn FnOnce(Result<()>) + Send>;

/// The thread whose tasks one keeps its order with, if any.
type Lane = Option<ThreadId>;

#[derive(Default)]
struct Tasks {
    count: u64,
    /// By age. The oldest goes first, so tasks that wait for older ones cannot keep every thread from those.
    ready: BTreeMap<u64, (Lane, Task)>,
    /// For each lane with a task that is ready or running, its later ones.
    behind: HashMap<ThreadId, VecDeque<(u64, Task)>>,
    threads: usize,
    /// The last to sleep is the first to be woken, so that the spare ones run out of patience.
    asleep: Vec<Thread>,
}

impl Tasks {
    fn advance(&mut self, lane: ThreadId) {
        match self.behind.get_mut(&lane).and_then(VecDeque::pop_front) {
            Some((number, task)) => _ = self.ready.insert(number, (Some(lane), task)),
            None => _ = self.behind.remove(&lane),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Workers {
    name: &'static str,
    tasks: Arc<Mutex<Tasks>>,
    patience: Duration,
}

impl Workers {
    pub fn new(name: &'static str) -> Self {
        Self { name, tasks: Arc::default(), patience: PATIENCE }
    }

    /// Workers that end as soon as they have no task.
    pub fn temporary() -> Self {
        Self { patience: Duration::ZERO, ..Self::new("phlox-nested") }
    }

    pub fn push(&self, lane: Lane, task: impl FnOnce(Result<()>) + Send + 'static) {
        let mut tasks = lock(&self.tasks);
        tasks.count += 1;
        let number = tasks.count;
        if let Some(behind) = lane.and_then(|lane| tasks.behind.get_mut(&lane)) {
            return behind.push_back((number, Box::new(task)));
        }
        let sleeper = tasks.asleep.pop();
        if sleeper.is_none() && tasks.threads < MOST_THREADS {
            let (thread, workers) =
                (thread::Builder::new().name(self.name.into()).stack_size(STACK_BYTES), self.clone());
            match thread.spawn(move || nested(|| workers.serve())) {
                Ok(_) => tasks.threads += 1,
                Err(_) if tasks.threads > 0 => {}
                Err(error) => {
                    drop(tasks);
                    return task(Err(Error::exhausted(format!("cannot start a thread: {error}"))));
                }
            }
        }
        tasks.behind.extend(lane.map(|lane| (lane, VecDeque::new())));
        tasks.ready.insert(number, (lane, Box::new(task)));
        drop(tasks);
        sleeper.iter().for_each(Thread::unpark);
    }

    /// The next task for a thread that has done one of the lane `finished`.
    fn next(&self, finished: Lane) -> Option<(Lane, Task)> {
        let (mut tasks, this, start) = (lock(&self.tasks), thread::current(), Instant::now());
        finished.into_iter().for_each(|lane| tasks.advance(lane));
        while tasks.ready.is_empty() {
            let Some(left) = self.patience.checked_sub(start.elapsed()) else {
                tasks.threads -= 1;
                return None;
            };
            tasks.asleep.push(this.clone());
            drop(tasks);
            thread::park_timeout(left);
            tasks = lock(&self.tasks);
            tasks.asleep.retain(|sleeper| sleeper.id() != this.id());
        }
        tasks.ready.pop_first().map(|(_, next)| next)
    }

    fn serve(&self) {
        let mut finished = None;
        while let Some((lane, task)) = self.next(finished) {
            // Unwinding drops the task's promise, which fails whatever waits for it.
            catch_unwind(AssertUnwindSafe(|| task(Ok(())))).ok();
            finished = lane;
        }
    }
}

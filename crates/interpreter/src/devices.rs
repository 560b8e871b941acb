//! Runs a module on several devices, each a thread, and carries their messages.

use crate::{Options, check_arguments, evaluator::Evaluator};
use phlox_hlo::Module;
use phlox_shape::{Array, Error, Literal, Result, ensure};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

const STACK_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Running,
    WaitingFor(usize),
    Ended,
}

struct State {
    /// By sender and receiver.
    messages: BTreeMap<(usize, usize), VecDeque<Vec<Array>>>,
    devices: Vec<Status>,
    failure: Option<Error>,
}

pub(crate) struct Network {
    state: Mutex<State>,
    changed: Condvar,
}

impl State {
    fn is_stuck(&self) -> bool {
        self.devices.iter().enumerate().all(|(to, status)| match *status {
            Status::Running => false,
            Status::WaitingFor(from) => self.messages.get(&(from, to)).is_none_or(VecDeque::is_empty),
            Status::Ended => true,
        })
    }
}

impl Network {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn send(&self, from: usize, to: usize, arrays: Vec<Array>) {
        self.lock().messages.entry((from, to)).or_default().push_back(arrays);
        self.changed.notify_all();
    }

    pub fn receive(&self, from: usize, to: usize) -> Result<Vec<Array>> {
        let mut state = self.lock();
        loop {
            if let Some(arrays) = state.messages.get_mut(&(from, to)).and_then(VecDeque::pop_front) {
                state.devices[to] = Status::Running;
                return Ok(arrays);
            }
            state.devices[to] = Status::WaitingFor(from);
            ensure!(state.failure.is_none() && !state.is_stuck(), "device {from} never arrives");
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn end<T>(&self, device: usize, outcome: Result<T>) -> Option<T> {
        let mut state = self.lock();
        state.devices[device] = Status::Ended;
        self.changed.notify_all();
        outcome
            .map_err(|error| _ = state.failure.get_or_insert(error.at(format_args!("device {device}"))))
            .ok()
    }
}

/// As [`evaluate`](crate::evaluate), with a list of arguments for each partition of each replica in turn. Each runs
/// the module as it is written, so one with shardings must first be partitioned.
pub fn evaluate_on_devices(
    module: &Module,
    arguments: &[Vec<Literal>],
    options: &Options,
) -> Result<Vec<Literal>> {
    module.verify()?;
    let (wanted, given) = (module.replicas.saturating_mul(module.partitions), arguments.len());
    ensure!(wanted == given, "the module runs on {wanted} devices, but was given {given} lists of arguments");
    arguments.iter().try_for_each(|arguments| check_arguments(module, arguments))?;
    let state = State { messages: BTreeMap::new(), devices: vec![Status::Running; given], failure: None };
    let network = &Network { state: Mutex::new(state), changed: Condvar::new() };
    let results: Vec<_> = std::thread::scope(|scope| {
        let start = |device: usize| {
            let run = move || {
                let evaluator = Evaluator::new(module, options).on(device, network);
                network.end(device, evaluator.run(module.entry_id(), &arguments[device]))
            };
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run);
            let failed = |error| Err(Error::exhausted(format!("cannot start a thread: {error}")));
            thread.map_or_else(|error| network.end(device, failed(error)), Some)
        };
        let threads: Vec<_> = (0..given).map(start).collect();
        threads.into_iter().map(|thread| thread?.join().ok()?).collect()
    });
    let failure = network.lock().failure.take().unwrap_or_else(|| Error::internal("a device panicked"));
    results.into_iter().collect::<Option<_>>().ok_or(failure)
}

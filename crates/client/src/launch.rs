//! The ways to execute a program, and what they give back.

use crate::{Buffer, Device, Event, Executable, StepTiming};
use phlox_executor::rehearsal::Rehearsal;
use phlox_shape::{Error, Literal, Result, Shape, ensure};
use smallvec::SmallVec;
use std::any::Any;
use std::sync::Arc;

/// One device's part of a launch.
pub(crate) struct Share<'a> {
    pub device: &'a Device,
    /// The device's place in the assignment.
    pub place: usize,
    pub arguments: &'a [Argument<'a>],
}

pub(crate) type Executions = SmallVec<[Execution; 1]>;

/// A buffer, and whether an execution consumes it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// The buffer is only read.
    Keep(&'a Buffer),
    /// The buffer is deleted, and a result may take over its memory once its readers have finished. If the launch
    /// returns an error, it is left as it was.
    Donate(&'a Buffer),
}

impl<'a> Argument<'a> {
    /// The buffer.
    pub fn buffer(self) -> &'a Buffer {
        let (Self::Keep(buffer) | Self::Donate(buffer)) = self;
        buffer
    }
}

impl<'a> From<&'a Buffer> for Argument<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self::Keep(buffer)
    }
}

/// Which thread drives an execution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dispatch {
    /// The caller's if the program is cheap, has no side effects and its arguments are ready, or if the client is
    /// synchronous. Otherwise one of the device's.
    #[default]
    Automatic,
    /// The launch returns when the execution has ended. [`Executable::execute_sharded`] has one exception.
    Inline,
    /// One of the device's, after the caller's earlier launches there. A launch blocks while 32 are ahead of it.
    Queued,
}

/// The host's end of a program's `send` and `recv`. An error or a panic fails the execution.
pub trait HostChannels: Send + Sync {
    /// Takes a value that the program sent.
    fn on_send(&self, device: &Device, channel: i64, value: Literal) -> Result<()>;

    /// Gives a value of this shape for the program to receive.
    fn on_recv(&self, device: &Device, channel: i64, shape: &Shape) -> Result<Literal>;
}

/// Is told of each step of a program after it has run, on the thread that ran it.
pub type Observer = dyn Fn(&StepTiming) + Send + Sync;

/// How to execute.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ExecuteOptions {
    /// Which thread drives it.
    pub dispatch: Dispatch,
    /// Separate launches of an executable with one id are one run, and have it as their `run_id`.
    pub launch_id: Option<u32>,
    /// The host's end of `send` and `recv`.
    pub channels: Option<Arc<dyn HostChannels>>,
    /// Anything that the program's custom calls should be given.
    pub user_data: Option<Arc<dyn Any + Send + Sync>>,
    /// A profiler.
    pub observer: Option<Arc<Observer>>,
    /// The most threads that work on it, if fewer than the client and the executable allow. The results are the same.
    pub threads: Option<usize>,
    /// Makes it a rehearsal for more cores.
    #[doc(hidden)]
    pub rehearsal: Option<Arc<Rehearsal>>,
}

impl std::fmt::Debug for ExecuteOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("ExecuteOptions");
        fields.field("dispatch", &self.dispatch).field("launch_id", &self.launch_id).finish_non_exhaustive()
    }
}

/// An execution on one device, which may not have ended. If it fails, so do its results and all that uses them.
/// Dropping this does not cancel it.
pub struct Execution {
    pub(crate) results: Vec<Buffer>,
    shape: Shape,
    pub(crate) done: Event,
    /// Takes it out of its queue, if it is in one.
    pub(crate) withdraw: Option<Box<dyn Fn() + Send + Sync>>,
}

impl Execution {
    pub(crate) fn new(executable: &Executable, results: Vec<Buffer>, done: Event) -> Self {
        Self { results, shape: executable.0.signature.result_shape.clone(), done, withdraw: None }
    }

    /// The arrays and tokens of the result, depth first. They can be used at once.
    pub fn results(&self) -> &[Buffer] {
        &self.results
    }

    /// As [`Execution::results`].
    pub fn into_results(self) -> Vec<Buffer> {
        self.results
    }

    /// Ends when the execution does.
    pub fn done(&self) -> Event {
        self.done.clone()
    }

    /// Waits for the execution to succeed, and gives its results.
    pub fn wait(self) -> Result<Vec<Buffer>> {
        self.done.wait().map(|()| self.results)
    }

    /// Waits, and copies the whole result to the host with its tuples and tokens.
    pub fn to_literal(&self) -> Result<Literal> {
        self.done.wait()?;
        let leaf = |(buffer, shape): (&Buffer, &Shape)| {
            if *shape == Shape::Token { Ok(Literal::Token) } else { buffer.to_literal() }
        };
        let leaves = self.results.iter().zip(self.shape.leaves()).map(leaf).collect::<Result<Vec<_>>>()?;
        Literal::from_leaves(&self.shape, &mut leaves.into_iter())
    }

    /// Ends the execution soon with the error `Cancelled`, unless it finishes first. A plugin's always finishes.
    pub fn cancel(&self) {
        self.done.request_stop();
        self.withdraw.iter().for_each(|withdraw| withdraw());
    }
}

impl std::fmt::Debug for Execution {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Execution").field("done", &self.done).field("results", &self.results).finish()
    }
}

impl Executable {
    /// The place in the assignment of the addressable device with this index.
    fn place(&self, index: usize) -> usize {
        let (own, all) =
            (&self.0.devices, self.assignment().map_or(&[][..], |assignment| assignment.devices()));
        let find = || all.iter().position(|&id| id == own[index].id());
        (own.len() < all.len()).then(find).flatten().unwrap_or(index)
    }

    fn launch_one(&self, share: Share, options: &ExecuteOptions) -> Result<Execution> {
        self.0
            .backend
            .launch(self, &[share], options)?
            .pop()
            .ok_or_else(|| Error::internal("a launch gave no execution"))
    }

    /// Executes a program for one device on this thread, and gives its results. A portable one runs where its first
    /// argument is.
    pub fn run(&self, arguments: &[Argument]) -> Result<Vec<Buffer>> {
        let count = self.addressable_devices().len();
        ensure!(count <= 1, "{} runs on {count} devices, so use `execute`", self.name());
        ensure!(!self.0.devices.is_empty(), "none of the devices of {} belongs to this process", self.name());
        let place = arguments
            .first()
            .map(|first| first.buffer().device())
            .filter(|place| count == 0 && self.0.devices.contains(place));
        let share = Share { device: place.unwrap_or(&self.0.devices[0]), place: self.place(0), arguments };
        self.launch_one(share, &ExecuteOptions { dispatch: Dispatch::Inline, ..ExecuteOptions::default() })?
            .wait()
    }

    /// Launches the program on all of [`Executable::addressable_devices`], with a list of arguments for each.
    ///
    /// An error means that nothing was launched and nothing donated. A later failure is in the [`Execution`].
    pub fn execute(&self, arguments: &[&[Argument]], options: &ExecuteOptions) -> Result<Vec<Execution>> {
        let (devices, name) = (self.addressable_devices(), self.name());
        ensure!(self.assignment().is_some(), "{name} is portable, so use `execute_portable`");
        let (wanted, given) = (devices.len(), arguments.len());
        ensure!(wanted == given, "{name} runs on {wanted} devices, but was given {given} lists of arguments");
        if devices.is_empty() {
            return Ok(Vec::new());
        }
        let shares = devices.iter().zip(arguments).enumerate().map(|(i, (device, arguments))| Share {
            device,
            place: self.place(i),
            arguments,
        });
        Ok(self.0.backend.launch(self, &shares.collect::<SmallVec<[_; 1]>>(), options)?.into_vec())
    }

    /// Launches one device's share of the program. The n-th such launch of this executable on each device, among
    /// those with the same [`ExecuteOptions::launch_id`] or with none, are one run.
    ///
    /// If the program has collectives, only the launch that completes this process's shares of a run ever waits for
    /// its execution, and one that returns an error fails the run.
    pub fn execute_sharded(
        &self,
        device: &Device,
        arguments: &[Argument],
        options: &ExecuteOptions,
    ) -> Result<Execution> {
        let Some(index) = self.addressable_devices().iter().position(|assigned| assigned == device) else {
            device.check_addressable()?;
            let advice =
                if self.assignment().is_none() { ": it is portable, so use `execute_portable`" } else { "" };
            return Err(Error::invalid(format!("{} is not assigned to {device:?}{advice}", self.name())));
        };
        self.launch_one(Share { device, place: self.place(index), arguments }, options)
    }

    /// Launches a portable program on any device of its client.
    pub fn execute_portable(
        &self,
        device: &Device,
        arguments: &[Argument],
        options: &ExecuteOptions,
    ) -> Result<Execution> {
        ensure!(self.assignment().is_none(), "{} was not compiled as portable", self.name());
        ensure!(
            self.0.devices.contains(device),
            "{device:?} is not of the client that compiled {}",
            self.name()
        );
        self.launch_one(Share { device, place: 0, arguments }, options)
    }
}

//! A device: its memory, its queues and its hidden state.

use crate::Attribute;
use crate::backend::{Backend, Private};
use phlox_memory::{Feed, FeedQueue, MemoryStats, layout};
use phlox_shape::{ArrayShape, Error, ErrorKind, Literal, Result, ensure};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The facts about a device that never change.
#[derive(Clone)]
pub(crate) struct Description {
    pub id: usize,
    pub local_hardware_id: usize,
    pub process_index: usize,
    pub is_addressable: bool,
    pub kind: String,
    pub attributes: Vec<(String, Attribute)>,
}

struct State<T: ?Sized = Private> {
    backend: Arc<dyn Backend>,
    description: Description,
    private: T,
}

/// Holds buffers and runs programs. Clones are the same device, and compare equal.
#[derive(Clone)]
pub struct Device(Arc<State>);

impl Device {
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        description: Description,
        private: impl Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(State { backend, description, private }))
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.0.backend
    }

    pub(crate) fn private(&self) -> &Private {
        &self.0.private
    }

    fn feeds(&self) -> Result<[&FeedQueue; 2]> {
        self.check_addressable()?;
        self.backend().feeds(self)
    }

    pub(crate) fn check_addressable(&self) -> Result<()> {
        ensure!(self.is_addressable(), "device {} belongs to process {}", self.id(), self.process_index());
        Ok(())
    }

    pub(crate) fn shares_client(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.backend(), other.backend())
    }

    /// The number that names it among the devices of all processes.
    pub fn id(&self) -> usize {
        self.0.description.id
    }

    /// The number that names it on its own machine.
    pub fn local_hardware_id(&self) -> usize {
        self.0.description.local_hardware_id
    }

    /// The process that can use it.
    pub fn process_index(&self) -> usize {
        self.0.description.process_index
    }

    /// Whether this process can use it.
    pub fn is_addressable(&self) -> bool {
        self.0.description.is_addressable
    }

    /// The kind of hardware.
    pub fn kind(&self) -> &str {
        &self.0.description.kind
    }

    /// Facts about it, by name.
    pub fn attributes(&self) -> Vec<(String, Attribute)> {
        self.0.description.attributes.clone()
    }

    /// The state of its memory. What a plugin does not count is 0, and its limit `usize::MAX`.
    pub fn memory_stats(&self) -> Result<MemoryStats> {
        self.check_addressable()?;
        self.backend().memory_stats(self)
    }

    /// The shape that a buffer has when it is asked for with this one. The CPU keeps the order of the dimensions,
    /// and drops tiles and packing. A plugin may add its own, which do not show.
    pub fn device_shape(&self, shape: &ArrayShape) -> Result<ArrayShape> {
        shape.validate().map(|()| {
            if *shape == ArrayShape::new(shape.ty(), shape.dims()) {
                shape.clone()
            } else {
                layout::dense(shape)
            }
        })
    }

    /// The shape in the layout that takes the least of this device's memory.
    pub fn compact_shape(&self, shape: &ArrayShape) -> Result<ArrayShape> {
        self.backend().compact_shape(shape)
    }

    /// The memory that a buffer of this shape takes.
    pub fn bytes_needed(&self, shape: &ArrayShape) -> Result<usize> {
        self.backend().bytes_needed(&self.device_shape(shape)?)
    }

    /// Queues a [`Feed`] or a `&Literal` for the next `infeed` on this device. It does not block.
    pub fn infeed(&self, feed: impl Into<Feed>) -> Result<()> {
        self.feeds().map(|[infeed, _]| infeed.push(feed.into()))
    }

    /// Waits for the oldest value that an `outfeed` on this device has left. After `timeout` the error is
    /// `DeadlineExceeded`.
    pub fn outfeed(&self, timeout: Option<Duration>) -> Result<Literal> {
        let start = Instant::now();
        let keep_waiting = || match timeout.filter(|&timeout| start.elapsed() >= timeout) {
            Some(timeout) => {
                Err(Error::new(ErrorKind::DeadlineExceeded, format!("no outfeed came within {timeout:?}")))
            }
            None => Ok(()),
        };
        let [_, outfeed] = self.feeds()?;
        outfeed.pop(&keep_waiting)?.to_literal()
    }

    /// Cancels the device's executions and waits for them to end, empties its feed queues and fails their waiters,
    /// zeroes the state of `rng`, and returns idle memory to the system. Buffers stay valid.
    pub fn reset(&self) -> Result<()> {
        self.check_addressable()?;
        self.backend().reset(self)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Device({} {})", self.kind(), self.id())
    }
}

//! The values that infeed and outfeed carry, and their queues.

use crate::{layout, lock};
use phlox_shape::{Error, ErrorKind, Literal, Result, Shape, SharedBytes, ensure};
use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

/// How often a waiter asks whether to give up.
const POLL: Duration = Duration::from_millis(10);

/// A value whose arrays have been laid out as bytes, ready to be fed. Clones share the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Feed {
    shape: Shape,
    arrays: Vec<SharedBytes>,
}

impl Feed {
    /// A value in the layouts of `shape`.
    pub fn new(literal: &Literal, shape: &Shape) -> Result<Self> {
        ensure!(literal.shape().compatible(shape), "cannot feed {} as {shape}", literal.shape());
        let mut arrays = Vec::new();
        for pair in literal.leaves().into_iter().zip(shape.leaves()) {
            if let (Literal::Array(array), Shape::Array(shape)) = pair {
                arrays.push(if shape.is_row_major() {
                    array.shared_bytes()
                } else {
                    layout::encode(array, shape)?.into()
                });
            }
        }
        Ok(Self { shape: shape.clone(), arrays })
    }

    /// The shape, with the layouts of the bytes.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The bytes of each array, depth first.
    pub fn arrays(&self) -> impl Iterator<Item = &[u8]> {
        self.arrays.iter().map(|bytes| &bytes[..])
    }

    /// The value.
    pub fn to_literal(&self) -> Result<Literal> {
        let mut arrays = self.arrays();
        let leaf = |shape: &Shape| match shape {
            Shape::Array(shape) => {
                layout::decode(arrays.next().unwrap_or_default(), shape).map(Literal::Array)
            }
            _ => Ok(Literal::Token),
        };
        let leaves = self.shape.leaves().into_iter().map(leaf).collect::<Result<Vec<_>>>()?;
        Literal::from_leaves(&self.shape, &mut leaves.into_iter())
    }
}

/// The value in row-major order, which takes no copy.
impl From<&Literal> for Feed {
    fn from(literal: &Literal) -> Self {
        let arrays =
            literal.leaves().into_iter().filter_map(|leaf| Some(leaf.as_array().ok()?.shared_bytes()));
        Self { shape: literal.shape(), arrays: arrays.collect() }
    }
}

/// A first-in, first-out queue whose waiters can be failed.
#[derive(Debug, Default)]
pub struct FeedQueue {
    /// The values, and the number of resets so far.
    state: Mutex<(VecDeque<Feed>, u64)>,
    changed: Condvar,
}

impl FeedQueue {
    /// Adds a value. It never blocks.
    pub fn push(&self, feed: Feed) {
        lock(&self.state).0.push_back(feed);
        self.changed.notify_all();
    }

    /// Waits for the oldest value. It fails if the queue is reset meanwhile, or if `keep_waiting` does, which is
    /// asked every few milliseconds and must not use the queue.
    pub fn pop(&self, keep_waiting: &dyn Fn() -> Result<()>) -> Result<Feed> {
        let mut state = lock(&self.state);
        let resets = state.1;
        while state.1 == resets {
            if let Some(feed) = state.0.pop_front() {
                return Ok(feed);
            }
            keep_waiting()?;
            state = self.changed.wait_timeout(state, POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        Err(Error::new(ErrorKind::Cancelled, "the feed queue was reset"))
    }

    /// Drops every value, and fails every waiter.
    pub fn reset(&self) {
        let mut state = lock(&self.state);
        *state = (VecDeque::new(), state.1 + 1);
        self.changed.notify_all();
    }
}

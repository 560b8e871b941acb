//! Everything that goes through MPI.
//!
//! Ranks send each other short [notes](note), which are read as they come. A small part of an exchange is in its
//! note. A large one follows under a tag of its own, straight from the operand to the result.

mod abi;
mod communicator;
mod launcher;
mod library;
mod note;
mod office;
mod os;
mod transport;
mod world;

pub(crate) use communicator::{Rank, check};
pub(crate) use note::{Channel, Stamp};
pub(crate) use transport::RunLink;
pub(crate) use world::World;
pub use world::leave;

use phlox_shape::{Error, ErrorKind};

fn unusable(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::FailedPrecondition, why)
}

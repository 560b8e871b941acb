//! Decides in which order a module's instructions run, and where each value lives.
//!
//! [`assign`] makes a [`Plan`], and [`check`] proves one right without sharing any of that code.
//!
//! ```
//! use phlox_buffers::{assign, check};
//!
//! let module = "ENTRY main {
//!       x = f32[1024] parameter(0)
//!       y = f32[1024] negate(x)
//!       ROOT z = f32[1024] reverse(y), dimensions={0}
//!     }"
//! .parse()?;
//! let plan = assign(&module)?;
//! check(&module, &plan)?;
//! assert_eq!(plan.arena_bytes, 4096);
//! # Ok::<(), phlox_shape::Error>(())
//! ```
//!
//! Each computation is planned as a block of its own. To the block around it, a loop or conditional is one step
//! that reads, writes and overwrites values, and whose temporaries are one piece of scratch. The stages are:
//!
//! 1. `lower` flattens tuples and views into a graph of steps and arrays.
//! 2. `place` decides what is updated in place, and where results go. `claims` orders the readers of an old
//!    value before its writer; only where that would make a cycle is there a copy, or a second buffer to swap.
//! 3. `schedule` proposes orders. For each, `storage` joins values into buffers, and the smallest wins.
//! 4. `pack` gives the buffers their offsets.
//! 5. `emit` writes the plan, with the dependencies from `edges`.
#![forbid(unsafe_code)]

mod block;
mod checker;
mod claims;
mod edges;
mod emit;
mod graph;
mod lower;
mod pack;
mod place;
mod plan;
mod schedule;
mod storage;

pub use checker::check;
pub use emit::assign;
pub use plan::{ALIGNMENT, Plan};
#[doc(hidden)]
pub use plan::{Action, Block, Buffer, BufferId, Location};

//! XLA's HLO in Rust.
#![forbid(unsafe_code)]

mod attributes;
mod axes;
mod builder;
mod collective;
mod computation;
mod cost;
mod infer;
mod module;
mod names;
mod op;
mod serial;
mod sharded;
mod verify;

pub use attributes::*;
#[doc(hidden)]
pub use axes::{Axis, AxisKind, Extent};
pub use builder::{Builder, Operand, Patch, Value, WindowOptions};
pub use collective::{Collective, CollectiveKind};
pub use computation::{Computation, Info, InstrId, Instruction, Metadata};
pub use cost::Cost;
pub use module::{Alias, ComputationId, Module, ParameterPath};
pub use names::*;
pub use op::Op;
#[doc(hidden)]
pub use serial::decode_text;
pub use serial::{Snapshot, parse_sharding};
pub use verify::MAX_CALL_DEPTH;

//! The serialised forms of a module: HLO text and protobuf.

mod assemble;
mod codes;
mod naming;
mod protobuf;
mod snapshot;
mod text;

pub use snapshot::Snapshot;
pub use text::parse_sharding;

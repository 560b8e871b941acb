//! The serialised forms of a module: HLO text and protobuf.

mod assemble;
mod codes;
mod encoding;
mod naming;
mod protobuf;
mod snapshot;
mod text;

pub use encoding::decode_text;
pub use snapshot::Snapshot;
pub use text::parse_sharding;

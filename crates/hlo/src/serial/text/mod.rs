//! HLO text.

mod attributes;
mod cursor;
mod header;
mod op;
mod parse;
mod print;
mod print_op;
mod sharding;
mod value;

pub use sharding::parse_sharding;

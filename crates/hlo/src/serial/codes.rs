//! What the text and protobuf forms spell alike.

use crate::{BinaryOp, CollectiveKind, ComputationId, Op, UnaryOp};
use phlox_shape::{Error, Result};

/// The names of custom-call API versions, by number.
pub const API_VERSIONS: [&str; 5] = [
    "API_VERSION_UNSPECIFIED",
    "API_VERSION_ORIGINAL",
    "API_VERSION_STATUS_RETURNING",
    "API_VERSION_STATUS_RETURNING_UNIFIED",
    "API_VERSION_TYPED_FFI",
];

/// The names of dot algorithms, by number.
pub const ALGORITHMS: [&str; 16] = [
    "unset",
    "dot_any_f8_any_f8_f32",
    "dot_any_f8_any_f8_f32_fast_accum",
    "dot_f16_f16_f16",
    "dot_f16_f16_f32",
    "dot_bf16_bf16_bf16",
    "dot_bf16_bf16_f32",
    "dot_bf16_bf16_f32_x3",
    "dot_bf16_bf16_f32_x6",
    "dot_tf32_tf32_f32",
    "dot_tf32_tf32_f32_x3",
    "dot_f32_f32_f32",
    "dot_f64_f64_f64",
    "dot_bf16_bf16_f32_x9",
    "dot_bf16_bf16_fp8x3",
    "dot_bf16_bf16_fp8x4",
];

static PLAIN_OPS: [Op; 25] = [
    Op::Tuple,
    Op::Reshape,
    Op::Convert,
    Op::Select,
    Op::Copy,
    Op::Bitcast,
    Op::BitcastConvert,
    Op::Clamp,
    Op::DynamicUpdateSlice,
    Op::Fma,
    Op::StochasticConvert,
    Op::DynamicReshape,
    Op::OptBarrier,
    Op::AfterAll,
    Op::AddDependency,
    Op::Domain,
    Op::AsyncUpdate,
    Op::AsyncDone,
    Op::CopyStart,
    Op::CopyDone,
    Op::ReplicaId,
    Op::PartitionId,
    Op::AllReduceDone,
    Op::AllGatherDone,
    Op::CollectivePermuteDone,
];

/// The op with this opcode and no attributes.
pub fn plain_op(opcode: &str) -> Result<Op> {
    UnaryOp::from_name(opcode)
        .map(Op::Unary)
        .or_else(|| BinaryOp::from_name(opcode).map(Op::Binary))
        .or_else(|| PLAIN_OPS.iter().find(|op| op.name() == opcode).cloned())
        .ok_or_else(|| {
            Error::unimplemented(format!("unknown or unsupported opcode `{}`", opcode.escape_debug()))
        })
}

/// Whether a comparison's `type` (older XLA) or `order` (newer XLA) asks for the total order.
pub fn is_total_order(name: &str) -> Result<bool> {
    match name {
        "TOTAL" | "TOTALORDER" => Ok(true),
        "" | "PARTIAL" | "FLOAT" | "SIGNED" | "UNSIGNED" => Ok(false),
        _ => Err(Error::unimplemented(format!("unsupported comparison order `{}`", name.escape_debug()))),
    }
}

/// The kind of collective that has this opcode, if any, and whether it is the start form.
pub fn collective_kind(
    opcode: &str,
    dim: impl FnOnce() -> Result<Option<usize>>,
    reducer: impl FnOnce() -> Result<ComputationId>,
) -> Result<Option<(CollectiveKind, bool)>> {
    let required =
        |dim: Option<usize>| dim.ok_or_else(|| Error::invalid(format!("{opcode} needs a dimension")));
    let kind = match opcode {
        "all-reduce" | "all-reduce-start" => CollectiveKind::AllReduce { reducer: reducer()? },
        "all-gather" | "all-gather-start" => CollectiveKind::AllGather { dim: required(dim()?)? },
        "reduce-scatter" => CollectiveKind::ReduceScatter { dim: required(dim()?)?, reducer: reducer()? },
        "all-to-all" => CollectiveKind::AllToAll { dim: dim()? },
        "ragged-all-to-all" => CollectiveKind::RaggedAllToAll,
        "collective-permute" | "collective-permute-start" => CollectiveKind::Permute,
        "collective-broadcast" => CollectiveKind::Broadcast,
        _ => return Ok(None),
    };
    Ok(Some((kind, opcode.ends_with("-start"))))
}

/// A pattern for the ops that have nothing to write but their opcode.
macro_rules! without_attributes {
    () => {
        Op::Unary(_)
            | Op::Binary(_)
            | Op::Fma
            | Op::Select
            | Op::Clamp
            | Op::Convert
            | Op::BitcastConvert
            | Op::StochasticConvert
            | Op::Reshape
            | Op::DynamicReshape
            | Op::Bitcast
            | Op::Copy
            | Op::DynamicUpdateSlice
            | Op::Tuple
            | Op::OptBarrier
            | Op::AfterAll
            | Op::AddDependency
            | Op::AsyncUpdate
            | Op::AsyncDone
            | Op::CopyStart
            | Op::CopyDone
            | Op::ReplicaId
            | Op::PartitionId
            | Op::AllReduceDone
            | Op::AllGatherDone
            | Op::CollectivePermuteDone
    };
}
pub(crate) use without_attributes;

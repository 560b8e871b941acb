//! Which rule imports each operation.

use super::scope::{Results, Site};
use super::{arrays, calls, chlo, collective, control, quantised};
use phlox_hlo::{
    BatchNorm, BinaryOp, Direction, Distribution, FftKind, Op, RngAlgorithm, Transpose, TriangularSolve,
    UnaryOp,
};
use phlox_shape::{Error, Result};

pub(super) fn import<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    if site.is_quantised() { quantised::import(site) } else { unquantised(site) }
}

/// The operation on its operands as they are stored.
pub(super) fn unquantised<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    match site.operation.name.split_once('.').unwrap_or_default() {
        ("stablehlo", name) => stablehlo(site, name),
        ("chlo", name) => chlo::import(site, name),
        ("sdy", name) => site.shardy(name),
        ("check", name) => calls::check(site, name),
        ("func", "call") => calls::call(site, site.get("callee")?),
        ("builtin", "unrealized_conversion_cast") => Ok(site.operands.clone()),
        _ => Err(unsupported()),
    }
}

pub(super) fn unsupported() -> Error {
    Error::unimplemented("this operation is not supported")
}

/// The element-wise op of this name, which is HLO's with underscores. Those that XLA lacks are expanded instead.
pub(super) fn elementwise(name: &str) -> Option<Op> {
    let name = name.replace('_', "-");
    UnaryOp::from_name(&name)
        .filter(|op| op.custom_call().is_none())
        .map(Op::Unary)
        .or_else(|| BinaryOp::from_name(&name).map(Op::Binary))
}

pub(super) fn comparison(site: &Site) -> Result<Op> {
    let is_float = site.operands.first().is_some_and(|x| x.ty().is_float());
    Ok(Op::Compare {
        direction: site.case("comparison_direction", Direction::from_name)?,
        total_order: is_float && site.or_default::<&str>("compare_type")? == "TOTALORDER",
    })
}

pub(super) fn bit_generator(site: &Site) -> Result<Op> {
    let named = |name: &str| RngAlgorithm::from_name(&format!("rng_{}", name.to_lowercase()));
    site.case("rng_algorithm", named).map(Op::RngBitGenerator)
}

fn stablehlo<'b>(site: &Site<'_, 'b>, name: &str) -> Results<'b> {
    match name {
        "broadcast" => arrays::broadcast(site),
        "broadcast_in_dim" => arrays::broadcast_in_dim(site),
        "dynamic_broadcast_in_dim" => arrays::broadcast_in_dim(&site.sized_by(&[1])?),
        "convert" => arrays::convert(site),
        "convolution" | "dynamic_conv" => arrays::convolution(site),
        "dot" => arrays::dot(site),
        "dynamic_iota" => site.sized_by(&[0])?.emit_on(Op::Iota { dim: site.get("iota_dimension")? }, &[]),
        "dynamic_reshape" => site.sized_by(&[1])?.emit_on(Op::Reshape, &site.exactly::<2>()?[..1]),
        "gather" | "dynamic_gather" => arrays::gather(site),
        "pad" | "dynamic_pad" => arrays::pad(site),
        "slice" | "real_dynamic_slice" => arrays::slice(site),
        "rng" => {
            let named = |name: &str| Distribution::from_name(&format!("rng_{}", name.to_lowercase()));
            site.sized_by(&[2])?
                .emit_on(Op::Rng(site.case("rng_distribution", named)?), &site.exactly::<3>()?[..2])
        }
        "reduce" | "reduce_window" | "scatter" | "select_and_scatter" => arrays::combining(site, name),
        "while" => control::while_loop(site),
        "if" | "case" => control::branches(site),
        "optimization_barrier" => control::barrier(site),
        "infeed" | "recv" => control::receive(site, name),
        "outfeed" | "send" => control::send(site, name),
        "all_gather"
        | "all_reduce"
        | "all_to_all"
        | "collective_broadcast"
        | "collective_permute"
        | "collective_reduce"
        | "reduce_scatter" => collective::collective(site, name),
        "uniform_quantize" | "uniform_dequantize" => {
            site.result_type()?;
            Err(Error::invalid("neither its operand nor its result is quantised"))
        }
        "composite" => calls::composite(site),
        "custom_call" => calls::custom_call(site),
        _ => site.emit(plain(site, name)?),
    }
}

/// The operations that are one HLO op on the same operands.
fn plain(site: &Site, name: &str) -> Result<Op> {
    let norm =
        || Ok::<_, Error>(BatchNorm::new(site.get::<f64>("epsilon")? as f32, site.get("feature_index")?));
    let width = |name| Ok::<_, Error>(u32::try_from(site.get::<usize>(name)?).unwrap_or(u32::MAX));
    Ok(match name {
        "after_all" | "create_token" => Op::AfterAll,
        "batch_norm_grad" => Op::BatchNormGrad(norm()?),
        "batch_norm_inference" => Op::BatchNormInference(norm()?),
        "batch_norm_training" => Op::BatchNormTraining(norm()?),
        "bitcast_convert" => Op::BitcastConvert,
        "cholesky" => Op::Cholesky { lower: site.or_default("lower")? },
        "clamp" => Op::Clamp,
        "compare" => comparison(site)?,
        "concatenate" => Op::Concatenate { dim: site.get("dimension")? },
        "constant" => return Err(Error::invalid("expected one result, and a dense `value`")),
        "dot_general" => Op::Dot(Box::new(arrays::dot_dimensions(site)?)),
        "dynamic_slice" => Op::DynamicSlice { sizes: site.get("slice_sizes")? },
        "dynamic_update_slice" => Op::DynamicUpdateSlice,
        "fft" => {
            Op::Fft { kind: site.case("fft_type", FftKind::from_name)?, lengths: site.get("fft_length")? }
        }
        "fma" => Op::Fma,
        "get_dimension_size" => Op::GetDimensionSize { dim: site.get("dimension")? },
        "get_tuple_element" => Op::GetTupleElement(site.get("index")?),
        "iota" => Op::Iota { dim: site.get("iota_dimension")? },
        "map" => Op::Map { body: site.computation(0)? },
        "partition_id" => Op::PartitionId,
        "reduce_precision" => Op::ReducePrecision {
            exponent_bits: width("exponent_bits")?,
            mantissa_bits: width("mantissa_bits")?,
        },
        "replica_id" => Op::ReplicaId,
        "reshape" => Op::Reshape,
        "reverse" => Op::Reverse { dims: site.get("dimensions")? },
        "rng_bit_generator" => bit_generator(site)?,
        "select" => Op::Select,
        "set_dimension_size" => Op::SetDimensionSize { dim: site.get("dimension")? },
        "sort" => {
            let rank = site.operands.first().map_or(0, |x| x.rank());
            let dim: i64 = site.attributes.optional("dimension")?.unwrap_or(-1);
            let dim = usize::try_from(if dim < 0 { dim + rank as i64 } else { dim })
                .map_err(|_| Error::invalid(format!("dimension {dim} is out of range for rank {rank}")))?;
            Op::Sort { dim, stable: site.or_default("is_stable")?, comparator: site.computation(0)? }
        }
        "transpose" => Op::Transpose { permutation: site.get("permutation")? },
        "triangular_solve" => Op::TriangularSolve(TriangularSolve {
            left_side: site.get("left_side")?,
            lower: site.get("lower")?,
            unit_diagonal: site.get("unit_diagonal")?,
            transpose: site.case("transpose_a", Transpose::from_name)?,
        }),
        "tuple" => Op::Tuple,
        _ => elementwise(name).ok_or_else(unsupported)?,
    })
}

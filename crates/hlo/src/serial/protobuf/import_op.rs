//! Reads an op from an instruction's fields.

use super::{
    ALGORITHMS, DISTRIBUTIONS, FFT_KINDS, GENERATORS, PRECISIONS, TRANSPOSES, TRI_STATES, required, size,
    sizes,
};
use crate::{
    serial::codes::{API_VERSIONS, collective_kind, is_total_order, plain_op},
    *,
};
use phlox_proto::{DotDimensionNumbers, HloInstructionProto as Proto};
use phlox_shape::{DeviceGroups, DeviceList, Error, MeshSharding, Result, Shape, ensure};

fn dim(value: i64) -> Result<usize> {
    size("a dimension", value)
}

fn dims(values: &[i64]) -> Result<Vec<usize>> {
    sizes("a dimension", values)
}

fn only_dim(p: &Proto) -> Result<usize> {
    ensure!(p.dimensions.len() == 1, "expected exactly one dimension, found {}", p.dimensions.len());
    dim(p.dimensions[0])
}

fn exactly<const N: usize>(called: &[ComputationId]) -> Result<[ComputationId; N]> {
    called
        .try_into()
        .map_err(|_| Error::invalid(format!("it must call {N} computations, not {}", called.len())))
}

fn named<T>(what: &str, name: &str, lookup: fn(&str) -> Option<T>) -> Result<T> {
    lookup(name).ok_or_else(|| Error::invalid(format!("unknown {what} `{}`", name.escape_debug())))
}

pub fn op(p: &Proto, called: &[ComputationId]) -> Result<Op> {
    let callee = || exactly(called).map(|[only]| only);
    let channel = Channel { id: p.channel_id, host: p.is_host_transfer };
    let batch_norm = || dim(p.feature_index).map(|feature| BatchNorm::new(p.epsilon, feature));
    let any_dim = || (!p.dimensions.is_empty()).then(|| only_dim(p)).transpose();
    if let Some((kind, started)) = collective_kind(&p.opcode, any_dim, callee)? {
        if p.has_dynamic_root {
            return Err(Error::unimplemented("a root that is chosen at run time is not supported"));
        }
        let (channel, global_ids) = (p.channel_id, p.use_global_device_ids);
        return Ok(Op::Collective(Box::new(Collective {
            kind,
            groups: groups(p)?,
            channel,
            global_ids,
            started,
        })));
    }
    Ok(match p.opcode.as_str() {
        "parameter" => Op::Parameter(size("its number", p.parameter_number)?),
        "constant" => {
            let literal =
                p.literal.as_deref().ok_or_else(|| Error::invalid("this constant's value is elided"))?;
            Op::Constant(literal.try_into()?)
        }
        "iota" => Op::Iota { dim: only_dim(p)? },
        "compare" => Op::Compare {
            direction: named("direction", &p.comparison_direction, Direction::from_name)?,
            total_order: is_total_order(&p.comparison_type)? | is_total_order(&p.comparison_order)?,
        },
        "reduce-precision" => Op::ReducePrecision {
            exponent_bits: size("`exponent_bits`", p.exponent_bits.into())? as u32,
            mantissa_bits: size("`mantissa_bits`", p.mantissa_bits.into())? as u32,
        },
        "broadcast" => Op::Broadcast { dims: dims(&p.dimensions)? },
        "transpose" => Op::Transpose { permutation: dims(&p.dimensions)? },
        "reverse" => Op::Reverse { dims: dims(&p.dimensions)? },
        "slice" => Op::Slice(slice(p)?),
        "pad" => Op::Pad(padding(p)?),
        "concatenate" => Op::Concatenate { dim: only_dim(p)? },
        "dynamic-slice" => Op::DynamicSlice { sizes: sizes("a slice's size", &p.dynamic_slice_sizes)? },
        "gather" => Op::Gather(Box::new(gather(p)?)),
        "scatter" => Op::Scatter(Box::new(scatter(p, callee()?)?)),
        "reduce" => Op::Reduce { dims: dims(&p.dimensions)?, reducer: callee()? },
        "reduce-window" => Op::ReduceWindow { window: window(p)?, reducer: callee()? },
        "select-and-scatter" => {
            let [select, scatter] = exactly(called)?;
            Op::SelectAndScatter { window: window(p)?, select, scatter }
        }
        "map" => Op::Map { body: callee()? },
        "scan" => Op::Scan(Scan {
            body: callee()?,
            dim: only_dim(p)?,
            carries: size("the number of carries", p.num_carries)?,
            reverse: p.is_reverse,
            associative: TRI_STATES.value("`is_associative`", p.is_associative)?,
        }),
        "dot" => Op::Dot(Box::new(dot(p, required("dot_dimension_numbers", &p.dot_dimension_numbers)?)?)),
        "ragged-dot" => {
            let numbers = required("ragged_dot_dimension_numbers", &p.ragged_dot_dimension_numbers)?;
            Op::RaggedDot(Box::new(RaggedDot {
                dot: dot(p, required("dot_dimension_numbers", &numbers.dot_dimension_numbers)?)?,
                lhs_ragged: dims(&numbers.lhs_ragged_dimensions)?,
                rhs_group: dims(&numbers.rhs_group_dimensions)?,
            }))
        }
        "convolution" => Op::Convolution(Box::new(convolution(p)?)),
        "sort" => Op::Sort { dim: only_dim(p)?, stable: p.is_stable, comparator: callee()? },
        "topk" => Op::TopK { k: size("`k`", p.k)?, largest: p.largest },
        "fft" => Op::Fft {
            kind: FFT_KINDS.value("transform", p.fft_type)?,
            lengths: sizes("a length", &p.fft_length)?,
        },
        "cholesky" => Op::Cholesky { lower: p.cholesky_options.is_some_and(|options| options.lower) },
        "triangular-solve" => {
            let options = required("triangular_solve_options", &p.triangular_solve_options)?;
            Op::TriangularSolve(TriangularSolve {
                left_side: options.left_side,
                lower: options.lower,
                unit_diagonal: options.unit_diagonal,
                transpose: TRANSPOSES.value("transpose", options.transpose_a)?,
            })
        }
        "batch-norm-inference" => Op::BatchNormInference(batch_norm()?),
        "batch-norm-training" => Op::BatchNormTraining(batch_norm()?),
        "batch-norm-grad" => Op::BatchNormGrad(batch_norm()?),
        "rng" => Op::Rng(DISTRIBUTIONS.value("distribution", p.distribution)?),
        "rng-bit-generator" => Op::RngBitGenerator(GENERATORS.value("generator", p.rng_algorithm)?),
        "rng-get-and-update-state" => Op::RngGetAndUpdateState { delta: p.delta },
        "get-tuple-element" => Op::GetTupleElement(size("its index", p.tuple_index)?),
        "call" => Op::Call { body: callee()?, composite: p.is_composite },
        "fusion" => {
            let kind = named("kind of fusion", &p.fusion_kind, FusionKind::from_name)?;
            Op::Fusion(Box::new(Fusion::new(kind, callee()?)))
        }
        "while" => exactly(called).map(|[body, condition]| Op::While { condition, body })?,
        "conditional" => Op::Conditional { branches: called.to_vec() },
        "custom-call" => Op::CustomCall(Box::new(custom_call(p, called)?)),
        "async-start" => {
            let thread = Some(p.async_execution_thread.as_str()).filter(|name| !name.is_empty());
            Op::AsyncStart { body: callee()?, thread: thread.unwrap_or("main").to_owned() }
        }
        "infeed" => Op::Infeed { config: p.infeed_config.clone() },
        "outfeed" => Op::Outfeed {
            config: p.outfeed_config.clone(),
            shape: p.outfeed_shape.as_deref().map_or(Ok(Shape::Token), Shape::try_from)?,
        },
        "send" => Op::Send(channel),
        "send-done" => Op::SendDone(channel),
        "recv" => Op::Recv(channel),
        "recv-done" => Op::RecvDone(channel),
        "get-dimension-size" => Op::GetDimensionSize { dim: only_dim(p)? },
        "set-dimension-size" => Op::SetDimensionSize { dim: only_dim(p)? },
        opcode => plain_op(opcode)?,
    })
}

fn groups(p: &Proto) -> Result<DeviceGroups> {
    let ids = |ids: &[i64]| sizes("a group's member", ids);
    if let Some(iota) = &p.iota_collective_device_list {
        let order: Vec<_> = iota.iota_transpose_perm.iter().map(|&d| d.into()).collect();
        let devices = DeviceList::iota(&dims(&iota.iota_reshape_dims)?, &dims(&order)?)?;
        let count = |count| size("a number of groups or members", count);
        DeviceGroups::even(devices, count(iota.num_replica_groups)?, count(iota.num_devices_per_group)?)
    } else if let Some(axes) = &p.mesh_axes_replica_group_list {
        MeshSharding::try_from(&**axes)?.groups()
    } else if !p.source_target_pairs.is_empty() {
        p.source_target_pairs.iter().map(|pair| ids(&[pair.source, pair.target])).collect()
    } else {
        let listed = p.collective_device_list.as_ref().map_or(&p.replica_groups, |list| &list.replica_groups);
        listed.iter().map(|group| ids(&group.replica_ids)).collect()
    }
}

fn slice(p: &Proto) -> Result<Vec<SliceDim>> {
    let bound = |value| size("a slice's bound or stride", value);
    let dims = p.slice_dimensions.iter();
    dims.map(|d| Ok(SliceDim { start: bound(d.start)?, limit: bound(d.limit)?, stride: bound(d.stride)? }))
        .collect()
}

fn padding(p: &Proto) -> Result<Vec<PadDim>> {
    let dims = p.padding_config.iter().flat_map(|config| &config.dimensions);
    dims.map(|d| {
        let interior = size("the interior padding", d.interior_padding)?;
        Ok(PadDim { low: d.edge_padding_low, high: d.edge_padding_high, interior })
    })
    .collect()
}

fn window(p: &Proto) -> Result<Vec<WindowDim>> {
    let dims = p.window.iter().flat_map(|window| &window.dimensions);
    dims.map(|d| {
        Ok(WindowDim {
            size: size("a window's size", d.size)?,
            stride: size("a window's stride", d.stride)?,
            low: d.padding_low,
            high: d.padding_high,
            window_dilation: size("a window's dilation", d.window_dilation)?,
            base_dilation: size("a window's dilation", d.base_dilation)?,
            reversed: d.window_reversal,
        })
    })
    .collect()
}

fn gather(p: &Proto) -> Result<Gather> {
    let numbers = required("gather_dimension_numbers", &p.gather_dimension_numbers)?;
    let dims = IndexingDims {
        window: dims(&numbers.offset_dims)?,
        collapsed: dims(&numbers.collapsed_slice_dims)?,
        index_map: dims(&numbers.start_index_map)?,
        operand_batching: dims(&numbers.operand_batching_dims)?,
        indices_batching: dims(&numbers.start_indices_batching_dims)?,
        index_vector: dim(numbers.index_vector_dim)?,
    };
    Ok(Gather {
        dims,
        slice_sizes: sizes("a slice's size", &p.gather_slice_sizes)?,
        sorted: p.indices_are_sorted,
    })
}

fn scatter(p: &Proto, combiner: ComputationId) -> Result<Scatter> {
    let numbers = required("scatter_dimension_numbers", &p.scatter_dimension_numbers)?;
    let dims = IndexingDims {
        window: dims(&numbers.update_window_dims)?,
        collapsed: dims(&numbers.inserted_window_dims)?,
        index_map: dims(&numbers.scatter_dims_to_operand_dims)?,
        operand_batching: dims(&numbers.input_batching_dims)?,
        indices_batching: dims(&numbers.scatter_indices_batching_dims)?,
        index_vector: dim(numbers.index_vector_dim)?,
    };
    Ok(Scatter { dims, combiner, sorted: p.indices_are_sorted, unique: p.unique_indices })
}

fn precision(p: &Proto) -> Result<Precision> {
    if !p.sparsity_config.is_empty() || !p.block_scaling_config.is_empty() {
        return Err(Error::unimplemented("sparse and block-scaled operands are not supported"));
    }
    let Some(config) = &p.precision_config else { return Ok(Precision::default()) };
    let operands = &config.operand_precision;
    let operands = if operands.iter().all(|&number| number == 0) { &[] } else { &operands[..] };
    let algorithm = (config.algorithm != 0).then(|| ALGORITHMS.value("dot algorithm", config.algorithm));
    Ok(Precision {
        operands: operands
            .iter()
            .map(|&number| PRECISIONS.value("precision", number))
            .collect::<Result<_>>()?,
        algorithm: algorithm.transpose()?.map(str::to_owned),
    })
}

fn dot(p: &Proto, numbers: &DotDimensionNumbers) -> Result<Dot> {
    Ok(Dot {
        lhs_batch: dims(&numbers.lhs_batch_dimensions)?,
        rhs_batch: dims(&numbers.rhs_batch_dimensions)?,
        lhs_contracting: dims(&numbers.lhs_contracting_dimensions)?,
        rhs_contracting: dims(&numbers.rhs_contracting_dimensions)?,
        precision: precision(p)?,
    })
}

fn convolution(p: &Proto) -> Result<Convolution> {
    let n = required("convolution_dimension_numbers", &p.convolution_dimension_numbers)?;
    let image = |batch, feature, spatial| -> Result<_> {
        Ok(ImageDims { batch: dim(batch)?, feature: dim(feature)?, spatial: dims(spatial)? })
    };
    Ok(Convolution {
        window: window(p)?,
        input: image(n.input_batch_dimension, n.input_feature_dimension, &n.input_spatial_dimensions)?,
        kernel: KernelDims {
            input_feature: dim(n.kernel_input_feature_dimension)?,
            output_feature: dim(n.kernel_output_feature_dimension)?,
            spatial: dims(&n.kernel_spatial_dimensions)?,
        },
        output: image(n.output_batch_dimension, n.output_feature_dimension, &n.output_spatial_dimensions)?,
        feature_groups: size("a group count", p.feature_group_count)?.max(1),
        batch_groups: size("a group count", p.batch_group_count)?.max(1),
        precision: precision(p)?,
    })
}

/// The caller adds the `backend_config`, which may be elsewhere in the module.
fn custom_call(p: &Proto, called: &[ComputationId]) -> Result<CustomCall> {
    let version = p.custom_call_api_version;
    ensure!((0..API_VERSIONS.len() as i32).contains(&version), "unknown API version number {version}");
    let layouts =
        p.constrain_layout.then(|| p.operand_shapes_with_layout.iter().map(Shape::try_from).collect());
    let aliases = p.output_operand_aliasing.iter().map(|alias| {
        Ok(OperandAlias {
            output: sizes("a tuple index", &alias.output_shape_index)?,
            operand: size("an aliased operand's number", alias.operand_index)?,
            operand_path: sizes("a tuple index", &alias.operand_shape_index)?,
        })
    });
    Ok(CustomCall {
        target: p.custom_call_target.clone(),
        backend_config: Vec::new(),
        api_version: version.max(1),
        has_side_effect: p.custom_call_has_side_effect,
        operand_layouts: layouts.transpose()?,
        aliases: aliases.collect::<Result<_>>()?,
        called: called.to_vec(),
    })
}

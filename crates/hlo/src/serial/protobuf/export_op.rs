//! Writes an op into an instruction's fields.

use super::{ALGORITHMS, DISTRIBUTIONS, FFT_KINDS, GENERATORS, PRECISIONS, TRANSPOSES, TRI_STATES, signed};
use crate::{serial::codes, *};
use phlox_proto::{
    CholeskyOptions, ConvolutionDimensionNumbers, DotDimensionNumbers, GatherDimensionNumbers,
    HloInstructionProto as Proto, IotaReplicaGroupListProto, OutputOperandAliasing, PaddingConfig,
    PrecisionConfig, RaggedDotDimensionNumbers, ReplicaGroup, ScatterDimensionNumbers, SourceTarget,
    TriangularSolveOptions, Window, WindowDimension, hlo_instruction_proto::SliceDimensions,
    padding_config::PaddingConfigDimension,
};

pub fn set_attributes(p: &mut Proto, instruction: &Instruction) {
    match &instruction.op {
        Op::Parameter(number) => p.parameter_number = *number as i64,
        Op::Constant(literal) => p.literal = Some(Box::new(literal.to_message_like(&instruction.shape))),
        Op::Iota { dim }
        | Op::Concatenate { dim }
        | Op::GetDimensionSize { dim }
        | Op::SetDimensionSize { dim } => {
            p.dimensions = signed(&[*dim]);
        }
        Op::Broadcast { dims }
        | Op::Reverse { dims }
        | Op::Reduce { dims, .. }
        | Op::Transpose { permutation: dims } => {
            p.dimensions = signed(dims);
        }
        Op::Compare { direction, total_order } => {
            p.comparison_direction = direction.name().to_owned();
            // The older field, which every XLA reads.
            p.comparison_type = if *total_order { "TOTALORDER" } else { "" }.to_owned();
        }
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            // Any width beyond that of the type means the same.
            let width = |bits: &u32| i32::try_from(*bits).unwrap_or(i32::MAX);
            (p.exponent_bits, p.mantissa_bits) = (width(exponent_bits), width(mantissa_bits));
        }
        Op::Slice(dims) => {
            let dim = |d: &SliceDim| SliceDimensions {
                start: d.start as i64,
                limit: d.limit as i64,
                stride: d.stride as i64,
            };
            p.slice_dimensions = dims.iter().map(dim).collect();
        }
        Op::Pad(dims) => {
            let dim = |d: &PadDim| PaddingConfigDimension {
                edge_padding_low: d.low,
                edge_padding_high: d.high,
                interior_padding: d.interior as i64,
            };
            p.padding_config = Some(PaddingConfig { dimensions: dims.iter().map(dim).collect() });
        }
        Op::DynamicSlice { sizes } => p.dynamic_slice_sizes = signed(sizes),
        Op::Gather(gather) => set_gather(p, gather),
        Op::Scatter(scatter) => set_scatter(p, scatter),
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => set_window(p, window),
        Op::Map { .. } => {
            p.dimensions.extend(0..instruction.shape.as_array().map_or(0, |array| array.rank() as i64))
        }
        Op::Scan(scan) => {
            (p.dimensions, p.num_carries) = (signed(&[scan.dim]), scan.carries as i64);
            (p.is_reverse, p.is_associative) = (scan.reverse, TRI_STATES.number(scan.associative));
        }
        Op::Dot(dot) => {
            p.dot_dimension_numbers = Some(Box::new(dot_numbers(dot)));
            set_precision(p, &dot.precision);
        }
        Op::RaggedDot(ragged) => {
            p.ragged_dot_dimension_numbers = Some(Box::new(RaggedDotDimensionNumbers {
                dot_dimension_numbers: Some(dot_numbers(&ragged.dot)),
                lhs_ragged_dimensions: signed(&ragged.lhs_ragged),
                rhs_group_dimensions: signed(&ragged.rhs_group),
            }));
            set_precision(p, &ragged.dot.precision);
        }
        Op::Convolution(convolution) => set_convolution(p, convolution),
        Op::Sort { dim, stable, .. } => (p.dimensions, p.is_stable) = (signed(&[*dim]), *stable),
        Op::TopK { k, largest } => (p.k, p.largest, p.is_stable) = (*k as i64, *largest, true),
        Op::Fft { kind, lengths } => (p.fft_type, p.fft_length) = (FFT_KINDS.number(*kind), signed(lengths)),
        Op::Cholesky { lower } => p.cholesky_options = Some(CholeskyOptions { lower: *lower }),
        &Op::TriangularSolve(TriangularSolve { left_side, lower, unit_diagonal, transpose }) => {
            let transpose_a = TRANSPOSES.number(transpose);
            p.triangular_solve_options =
                Some(TriangularSolveOptions { left_side, lower, unit_diagonal, transpose_a });
        }
        Op::BatchNormInference(norm) | Op::BatchNormTraining(norm) | Op::BatchNormGrad(norm) => {
            (p.epsilon, p.feature_index) = (norm.epsilon(), norm.feature as i64);
        }
        Op::Rng(distribution) => p.distribution = DISTRIBUTIONS.number(*distribution),
        Op::RngBitGenerator(algorithm) => p.rng_algorithm = GENERATORS.number(*algorithm),
        Op::RngGetAndUpdateState { delta } => p.delta = *delta,
        Op::GetTupleElement(index) => p.tuple_index = *index as i64,
        Op::Call { composite, .. } => p.is_composite = *composite,
        Op::Fusion(fusion) => p.fusion_kind = fusion.kind.name().to_owned(),
        // The body comes first here.
        Op::While { .. } => p.called_computation_ids.reverse(),
        Op::CustomCall(call) => set_custom_call(p, call),
        Op::AsyncStart { thread, .. } => p.async_execution_thread = thread.clone(),
        Op::Infeed { config } => p.infeed_config = config.clone(),
        Op::Outfeed { config, shape } => {
            (p.outfeed_config, p.outfeed_shape) = (config.clone(), Some(Box::new(shape.into())));
        }
        Op::Send(channel) | Op::SendDone(channel) | Op::Recv(channel) | Op::RecvDone(channel) => {
            (p.channel_id, p.is_host_transfer) = (channel.id, channel.host);
        }
        Op::Collective(collective) => set_collective(p, collective),
        Op::Conditional { .. } | Op::Domain | codes::without_attributes!() => {}
    }
    if let Op::Unary(op) = &instruction.op
        && let Some(target) = op.custom_call()
    {
        p.opcode = "custom-call".into();
        set_custom_call(p, &CustomCall { api_version: 4, ..CustomCall::new(target) });
    }
}

fn set_window(p: &mut Proto, window: &[WindowDim]) {
    let dim = |d: &WindowDim| WindowDimension {
        size: d.size as i64,
        stride: d.stride as i64,
        padding_low: d.low,
        padding_high: d.high,
        window_dilation: d.window_dilation as i64,
        base_dilation: d.base_dilation as i64,
        window_reversal: d.reversed,
    };
    p.window = Some(Window { dimensions: window.iter().map(dim).collect() });
}

fn set_gather(p: &mut Proto, Gather { dims, slice_sizes, sorted }: &Gather) {
    (p.gather_slice_sizes, p.indices_are_sorted) = (signed(slice_sizes), *sorted);
    p.gather_dimension_numbers = Some(Box::new(GatherDimensionNumbers {
        offset_dims: signed(&dims.window),
        collapsed_slice_dims: signed(&dims.collapsed),
        start_index_map: signed(&dims.index_map),
        index_vector_dim: dims.index_vector as i64,
        operand_batching_dims: signed(&dims.operand_batching),
        start_indices_batching_dims: signed(&dims.indices_batching),
    }));
}

fn set_scatter(p: &mut Proto, Scatter { dims, sorted, unique, .. }: &Scatter) {
    (p.indices_are_sorted, p.unique_indices) = (*sorted, *unique);
    p.scatter_dimension_numbers = Some(Box::new(ScatterDimensionNumbers {
        update_window_dims: signed(&dims.window),
        inserted_window_dims: signed(&dims.collapsed),
        scatter_dims_to_operand_dims: signed(&dims.index_map),
        index_vector_dim: dims.index_vector as i64,
        input_batching_dims: signed(&dims.operand_batching),
        scatter_indices_batching_dims: signed(&dims.indices_batching),
    }));
}

fn set_precision(p: &mut Proto, precision: &Precision) {
    let mut operand_precision: Vec<_> = precision.operands.iter().map(|&p| PRECISIONS.number(p)).collect();
    operand_precision.resize(operand_precision.len().max(2), 0);
    let known = codes::ALGORITHMS.into_iter().find(|&name| precision.algorithm.as_deref() == Some(name));
    let algorithm = known.map_or(0, |name| ALGORITHMS.number(name));
    p.precision_config = Some(PrecisionConfig { operand_precision, algorithm });
}

fn dot_numbers(dot: &Dot) -> DotDimensionNumbers {
    DotDimensionNumbers {
        lhs_contracting_dimensions: signed(&dot.lhs_contracting),
        rhs_contracting_dimensions: signed(&dot.rhs_contracting),
        lhs_batch_dimensions: signed(&dot.lhs_batch),
        rhs_batch_dimensions: signed(&dot.rhs_batch),
    }
}

fn set_convolution(p: &mut Proto, convolution: &Convolution) {
    let Convolution { window, input, kernel, output, feature_groups, batch_groups, precision } = convolution;
    set_window(p, window);
    set_precision(p, precision);
    (p.feature_group_count, p.batch_group_count) = (*feature_groups as i64, *batch_groups as i64);
    p.convolution_dimension_numbers = Some(Box::new(ConvolutionDimensionNumbers {
        input_batch_dimension: input.batch as i64,
        input_feature_dimension: input.feature as i64,
        input_spatial_dimensions: signed(&input.spatial),
        kernel_input_feature_dimension: kernel.input_feature as i64,
        kernel_output_feature_dimension: kernel.output_feature as i64,
        kernel_spatial_dimensions: signed(&kernel.spatial),
        output_batch_dimension: output.batch as i64,
        output_feature_dimension: output.feature as i64,
        output_spatial_dimensions: signed(&output.spatial),
    }));
}

fn set_custom_call(p: &mut Proto, call: &CustomCall) {
    let alias = |alias: &OperandAlias| OutputOperandAliasing {
        output_shape_index: signed(&alias.output),
        operand_index: alias.operand as i64,
        operand_shape_index: signed(&alias.operand_path),
    };
    p.custom_call_target = call.target.clone();
    p.backend_config = call.backend_config.clone();
    p.custom_call_api_version = call.api_version.max(1);
    p.custom_call_has_side_effect = call.has_side_effect;
    p.constrain_layout = call.operand_layouts.is_some();
    p.operand_shapes_with_layout = call.operand_layouts.iter().flatten().map(Into::into).collect();
    p.output_operand_aliasing = call.aliases.iter().map(alias).collect();
    (p.feature_group_count, p.batch_group_count) = (1, 1);
}

fn set_collective(p: &mut Proto, collective: &Collective) {
    (p.channel_id, p.use_global_device_ids) = (collective.channel, collective.global_ids);
    p.dimensions = signed(collective.dim().as_slice());
    let groups = collective.groups.iter().map(|group| signed(&group));
    if collective.kind == CollectiveKind::Permute {
        p.source_target_pairs =
            groups.map(|pair| SourceTarget { source: pair[0], target: pair[1] }).collect();
    } else if let Some(((count, size), (dims, order))) =
        collective.groups.grid().zip(collective.groups.members().briefly())
    {
        p.iota_collective_device_list = Some(
            IotaReplicaGroupListProto {
                num_replica_groups: count as i64,
                num_devices_per_group: size as i64,
                iota_reshape_dims: signed(&dims),
                iota_transpose_perm: order.into_iter().map(|d| d as i32).collect(),
            }
            .into(),
        );
    } else {
        // The oldest of the fields, which every XLA reads.
        p.replica_groups = groups.map(|replica_ids| ReplicaGroup { replica_ids }).collect();
    }
}

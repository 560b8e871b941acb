//! The versions of each op, and the attributes that each stores as properties.

use phlox_shape::{Error, Result, ensure};
use std::rc::Rc;

const MAX_NAME_BYTES: usize = 256;

const CONVOLUTION: &str = "batch_group_count feature_group_count input_batch_dimension \
    input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension \
    kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation output_batch_dimension \
    output_feature_dimension output_spatial_dimensions padding precision_config rhs_dilation \
    window_reversal window_strides";

const DYNAMIC_CONVOLUTION: &str = "batch_group_count feature_group_count input_batch_dimension \
    input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension \
    kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation output_batch_dimension \
    output_feature_dimension output_spatial_dimensions precision_config rhs_dilation window_reversal \
    window_strides";

/// Properties are stored without names, in alphabetical order. A list stops at the last one that the
/// importer reads, and `?` marks an optional one.
fn vhlo_properties(name: &str, version: u32) -> Option<&'static str> {
    Some(match (name, version) {
        ("all_gather", 1 | 2) => "all_gather_dim channel_id replica_groups use_global_device_ids",
        ("all_reduce", 1 | 2) => "channel_id replica_groups use_global_device_ids",
        ("all_to_all", 1 | 2) => "channel_id concat_dimension replica_groups split_count split_dimension",
        ("batch_norm_grad" | "batch_norm_inference" | "batch_norm_training", 1) => "epsilon feature_index",
        ("broadcast", 1) => "broadcast_sizes",
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", 1) => "broadcast_dimensions",
        ("call", 1) => "callee",
        ("cholesky", 1) => "lower",
        ("collective_broadcast", 1) => "channel_id replica_groups",
        ("collective_broadcast", 2) => "channel_id has_dynamic_root replica_groups",
        ("collective_permute", 1) => "channel_id source_target_pairs",
        ("compare", 1) => "compare_type comparison_direction",
        ("composite", 1 | 2) => "composite_attributes decomposition name",
        ("concatenate" | "get_dimension_size" | "set_dimension_size", 1) => "dimension",
        ("constant", 1) => "value",
        ("convolution" | "dynamic_conv", 1) => CONVOLUTION,
        ("custom_call", 1 | 2) => {
            "api_version backend_config call_target_name called_computations has_side_effect \
             operand_layouts output_operand_aliases result_layouts"
        }
        ("dot", 1) => "precision_config",
        ("dot_general", 1) => {
            "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions \
             rhs_contracting_dimensions"
        }
        ("dot_general", 2) => {
            "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions lhs_component_count \
             lhs_contracting_dimensions lhs_precision_type num_primitive_operations precision_config \
             rhs_batching_dimensions rhs_component_count rhs_contracting_dimensions rhs_precision_type"
        }
        ("dynamic_conv", 2) => DYNAMIC_CONVOLUTION,
        ("dynamic_gather", 1) => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map"
        }
        ("dynamic_gather", 2) => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims \
             start_index_map start_indices_batching_dims"
        }
        ("dynamic_iota" | "iota", 1) => "iota_dimension",
        ("dynamic_slice", 1) => "slice_sizes",
        ("fft", 1) => "fft_length fft_type",
        ("func", 1) => "arg_attrs function_type res_attrs sym_name",
        ("gather", 1) => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes start_index_map"
        }
        ("gather", 2) => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims \
             slice_sizes start_index_map start_indices_batching_dims"
        }
        ("get_tuple_element", 1) => "index",
        ("infeed", 1) => "infeed_config",
        ("outfeed", 1) => "outfeed_config",
        ("pad", 1) => "edge_padding_high edge_padding_low interior_padding",
        ("recv" | "send", 1 | 2) => "channel_id channel_type is_host_transfer",
        ("reduce" | "reverse", 1) => "dimensions",
        ("reduce_precision", 1) => "exponent_bits mantissa_bits",
        ("reduce_scatter", 1) => "channel_id replica_groups scatter_dimension use_global_device_ids",
        ("reduce_window", 1) => "base_dilations padding window_dilations window_dimensions window_strides",
        ("rng", 1) => "rng_distribution",
        ("rng_bit_generator", 1) => "rng_algorithm",
        ("scatter", 1) => {
            "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims \
             unique_indices update_window_dims"
        }
        ("scatter", 2) => {
            "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims \
             scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices update_window_dims"
        }
        ("select_and_scatter", 1) => "padding window_dimensions window_strides",
        ("slice", 1) => "limit_indices start_indices strides",
        ("sort", 1) => "dimension is_stable",
        ("transpose", 1) => "permutation",
        ("triangular_solve", 1) => "left_side lower transpose_a unit_diagonal",
        // These added `result_accuracy`, and the most accurate function is the only one there is.
        (
            "cbrt"
            | "cosine"
            | "exponential"
            | "exponential_minus_one"
            | "log"
            | "log_plus_one"
            | "logistic"
            | "rsqrt"
            | "sine"
            | "sqrt"
            | "tan"
            | "tanh",
            2,
        ) => "",
        (_, 1) => "",
        _ => return None,
    })
}

fn other_properties(name: &str) -> &'static str {
    match name {
        "builtin.module" => "sym_name?",
        "sdy.all_gather" => "gathering_axes out_sharding",
        "sdy.all_reduce"
        | "sdy.all_slice"
        | "sdy.all_to_all"
        | "sdy.collective_permute"
        | "sdy.reduce_scatter" => "out_sharding",
        "sdy.manual_computation" => "in_shardings manual_axes out_shardings",
        "sdy.replicated_to_unreduced" | "sdy.sharded_to_unreduced" => "axes out_sharding",
        "sdy.sharding_group" => "group_id",
        "sdy.constant" => "value",
        "sdy.mesh" => "mesh sym_name",
        "sdy.reshard" | "sdy.sharding_constraint" => "sharding",
        _ => "",
    }
}

/// A kind of operation that the file uses.
pub struct Kind {
    /// The name in text.
    pub name: Rc<str>,
    /// Each property's name, and whether it is optional. With no list they are one dictionary.
    pub properties: Option<Vec<(Rc<str>, bool)>>,
}

impl Kind {
    pub fn new(dialect: &[u8], name: &[u8], registered: bool) -> Result<Self> {
        ensure!(dialect.len() + name.len() <= MAX_NAME_BYTES, "an op's name is too long");
        let full = format!("{}.{}", dialect.escape_ascii(), name.escape_ascii());
        let (name, properties) = match dialect {
            b"vhlo" => {
                let known = full["vhlo.".len()..]
                    .rsplit_once("_v")
                    .and_then(|(name, version)| Some((name, vhlo_properties(name, version.parse().ok()?)?)));
                let newer = || Error::unimplemented(format!("`{full}` is newer than this reader"));
                let (name, properties) = known.ok_or_else(newer)?;
                let dialect = if matches!(name, "func" | "call") { "func" } else { "stablehlo" };
                (format!("{dialect}.{name}"), properties)
            }
            b"builtin" | b"sdy" => {
                let properties = other_properties(&full);
                (full, properties)
            }
            _ => {
                return Err(Error::unimplemented(format!(
                    "`{full}` has no stable encoding: give the program as text or as a portable artifact"
                )));
            }
        };
        let property = |name: &str| (name.trim_end_matches('?').into(), name.ends_with('?'));
        let properties = registered.then(|| properties.split_whitespace().map(property).collect());
        Ok(Self { name: name.into(), properties })
    }
}

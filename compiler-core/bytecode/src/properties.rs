//! The attributes that ops store without their names, in the alphabetical order of those.

/// Each has the ops, and then their attributes. One that may be absent has a `?`, except in VHLO, where none is.
/// An op of VHLO has its version, unless that is 1 and its attributes are those that it has in StableHLO.
/// What follows a `..` does not matter.
const PROPERTIES: &[(&str, &str)] = &[
    ("batch_norm_grad batch_norm_inference batch_norm_training", "epsilon feature_index"),
    ("broadcast", "broadcast_sizes"),
    ("broadcast_in_dim", "broadcast_dimensions"),
    ("call_v1", "callee"),
    (
        "cbrt cosine exponential exponential_minus_one log log_plus_one logistic rsqrt sine sqrt tan tanh cbrt_v2 \
         cosine_v2 exponential_v2 exponential_minus_one_v2 log_v2 log_plus_one_v2 logistic_v2 rsqrt_v2 sine_v2 sqrt_v2 \
         tan_v2 tanh_v2",
        "result_accuracy?",
    ),
    ("cholesky", "lower?"),
    ("compare", "compare_type? comparison_direction"),
    ("composite composite_v2", "composite_attributes? decomposition name version?"),
    ("concatenate get_dimension_size", "dimension"),
    ("constant chlo.constant chlo.constant_like arith.constant", "value"),
    (
        "convolution",
        "batch_group_count dimension_numbers feature_group_count lhs_dilation? padding? precision_config? \
         rhs_dilation? window_reversal? window_strides?",
    ),
    (
        "convolution_v1 dynamic_conv_v1",
        "batch_group_count feature_group_count input_batch_dimension input_feature_dimension input_spatial_dimensions \
         kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
         output_batch_dimension output_feature_dimension output_spatial_dimensions padding precision_config \
         rhs_dilation window_reversal window_strides",
    ),
    (
        "custom_call",
        "api_version? backend_config? call_target_name called_computations? has_side_effect? operand_layouts? \
         output_operand_aliases? result_layouts?",
    ),
    ("dot", "precision_config?"),
    ("dot_general", "algorithm? dot_dimension_numbers precision_config?"),
    (
        "dot_general_v1",
        "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions \
         rhs_contracting_dimensions",
    ),
    (
        "dot_general_v2",
        "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions lhs_component_count \
         lhs_contracting_dimensions lhs_precision_type num_primitive_operations precision_config \
         rhs_batching_dimensions rhs_component_count rhs_contracting_dimensions rhs_precision_type",
    ),
    ("dynamic_broadcast_in_dim", "broadcast_dimensions known_expanding_dimensions? known_nonexpanding_dimensions?"),
    (
        "dynamic_conv",
        "batch_group_count dimension_numbers feature_group_count lhs_dilation? precision_config? rhs_dilation? \
         window_reversal? window_strides?",
    ),
    (
        "dynamic_conv_v2",
        "batch_group_count feature_group_count input_batch_dimension input_feature_dimension input_spatial_dimensions \
         kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
         output_batch_dimension output_feature_dimension output_spatial_dimensions precision_config rhs_dilation \
         window_reversal window_strides",
    ),
    ("dynamic_gather", "dimension_numbers indices_are_sorted?"),
    ("dynamic_gather_v1", "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map"),
    (
        "dynamic_gather_v2",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims start_index_map \
         start_indices_batching_dims",
    ),
    ("dynamic_iota iota", "iota_dimension"),
    ("dynamic_slice", "slice_sizes"),
    ("fft", "fft_length fft_type"),
    ("func_v1", "arg_attrs function_type res_attrs sym_name sym_visibility"),
    ("gather", "dimension_numbers indices_are_sorted? slice_sizes"),
    ("gather_v1", "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes start_index_map"),
    (
        "gather_v2",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims slice_sizes \
         start_index_map start_indices_batching_dims",
    ),
    ("get_tuple_element", "index"),
    ("map reduce reverse", "dimensions"),
    ("pad", "edge_padding_high edge_padding_low interior_padding"),
    ("reduce_precision", "exponent_bits mantissa_bits"),
    ("reduce_window", "base_dilations? padding? window_dilations? window_dimensions window_strides?"),
    ("rng_bit_generator", "rng_algorithm"),
    ("scatter", "indices_are_sorted? scatter_dimension_numbers unique_indices?"),
    (
        "scatter_v1",
        "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims unique_indices \
         update_window_dims",
    ),
    (
        "scatter_v2",
        "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims scatter_dims_to_operand_dims \
         scatter_indices_batching_dims unique_indices update_window_dims",
    ),
    ("select_and_scatter", "padding? window_dimensions? window_strides?"),
    ("slice", "limit_indices start_indices strides"),
    ("sort", "dimension? is_stable?"),
    ("torch_index_select", "batch_dims dim"),
    ("transpose", "permutation"),
    ("triangular_solve", "left_side lower transpose_a unit_diagonal"),
    ("chlo.broadcast_compare", "broadcast_dimensions? compare_type? comparison_direction"),
    ("chlo.broadcast_", "broadcast_dimensions?"),
    ("chlo.ragged_dot", "precision_config? ragged_dot_dimension_numbers"),
    ("chlo.scan", "dimension is_associative? is_reverse? .."),
    ("chlo.top_k", "k"),
    // Later versions of MLIR have more, so the shorter forms follow.
    ("func.call", "arg_attrs? callee no_inline? res_attrs?"),
    ("func.call", "arg_attrs? callee res_attrs?"),
    ("func.call", "callee"),
    ("func.func", "arg_attrs? function_type no_inline? res_attrs? sym_name sym_visibility?"),
    ("func.func", "arg_attrs? function_type res_attrs? sym_name sym_visibility?"),
];

/// Later versions of ops that the importer refuses in any case.
const REFUSED: [&str; 5] = ["all_gather_v2", "all_reduce_v2", "all_to_all_v2", "recv_v2", "send_v2"];

fn listed(name: &str) -> Vec<&'static str> {
    PROPERTIES.iter().filter(|(ops, _)| ops.split(' ').any(|op| op == name)).map(|&(_, keys)| keys).collect()
}

/// The forms that an op's properties may have, of which there are none if they do not matter. None at all for a
/// version of an op that is not known.
pub fn forms(dialect: &str, name: &str) -> Option<Vec<&'static str>> {
    let found =
        listed(&if matches!(dialect, "vhlo" | "stablehlo") { name.into() } else { format!("{dialect}.{name}") });
    match dialect {
        _ if !found.is_empty() || REFUSED.contains(&name) => Some(found),
        "vhlo" => name.strip_suffix("_v1").map(listed),
        "chlo" if name.starts_with("broadcast_") => Some(listed("chlo.broadcast_")),
        _ => Some(found),
    }
}

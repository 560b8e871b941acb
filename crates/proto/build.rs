//! Generates the messages. protox stands in for `protoc`, so that nothing needs to be installed.

/// Few instructions have these, and a module may have very many instructions.
const RARE_ATTRIBUTES: [&str; 10] = [
    "literal",
    "sharding",
    "outfeed_shape",
    "convolution_dimension_numbers",
    "dot_dimension_numbers",
    "ragged_dot_dimension_numbers",
    "gather_dimension_numbers",
    "scatter_dimension_numbers",
    "iota_collective_device_list",
    "mesh_axes_replica_group_list",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut config = prost_build::Config::new();
    // Sorted maps make the bytes reproducible.
    config.btree_map(["."]);
    config.enum_attribute(".", "#[non_exhaustive]");
    for field in RARE_ATTRIBUTES {
        config.boxed(format!(".xla.HloInstructionProto.{field}"));
    }
    Ok(config.compile_fds(protox::compile(["hlo.proto", "options.proto"], ["proto"])?)?)
}

//! Programs as JAX and StableHLO's tools write them.

use crate::Shell;

const ROWS: &str = r#"func.func @main(%x: tensor<?x3xf32> loc("x")) -> tensor<?x3xf32> {
  %0 = stablehlo.add %x, %x : tensor<?x3xf32>
  return %0 : tensor<?x3xf32> }"#;
const DOUBLED: &str = "0: f32[2,3] {{2, 4, 6}, {8, 10, 12}}\n";

#[test]
fn symbolic_sizes_come_from_the_files_or_the_flags() {
    let shell = Shell::new();
    shell.write("rows", ROWS);
    assert_eq!(shell.prints("run rows x.npy"), DOUBLED);
    shell.prints("compile rows --shape 2x3 --output saved");
    assert_eq!(shell.prints("run saved x.npy"), DOUBLED);
    assert!(shell.prints("convert rows --shape 7,3").contains("f32[7,3]"));
    shell.says("run rows", 1, "one `--shape` such as 8x4 for each of `x: f32[?,3]`");
    shell.says("run rows k.npy", 1, "argument 0: expected x: f32[?,3], found f32[]");
    shell.says("run scale --shape 2x3", 1, "the module has no symbolic size");
    shell.says("run rows --shape big", 2, "expected sizes such as 8x4");
}

#[test]
fn the_platforms_index_may_be_given_or_left_out() {
    let shell = Shell::new();
    let index = r#"%p: tensor<i32> {jax.global_constant = "_platform_index"}, %x:"#;
    shell.write("several", ROWS.replace("%x:", index));
    let mut file = Vec::new();
    phlox_shape::Array::scalar(1i32).write_npy(&mut file).unwrap();
    shell.write("index.npy", file);
    assert_eq!(shell.prints("run several x.npy"), DOUBLED);
    assert_eq!(shell.prints("run several index.npy x.npy"), DOUBLED);
}

#[test]
fn a_partitioned_dump_asks_for_shards() {
    let shell = Shell::new();
    shell.write("dump", "HloModule m, num_partitions=2 ENTRY main { ROOT x = f32[1,3] parameter(0) }");
    shell.says("run dump x.npy", 1, "it takes shards, not whole arrays");
}

#[test]
fn a_program_that_checks_itself_fails_on_a_difference() {
    let shell = Shell::new();
    let checks = [
        "%1 = stablehlo.custom_call @check.eq(%k, %0) : (tensor<f32>, tensor<f32>) -> tensor<i1>",
        r#""check.expect_almost_eq_const"(%k) <{value = dense<VALUE> : tensor<f32>}> : (tensor<f32>) -> ()"#,
    ];
    for check in checks {
        let text = format!(
            "func.func @main(%k: tensor<f32>) {{ %0 = stablehlo.constant dense<VALUE> : tensor<f32> {check} return }}"
        );
        shell.write("near", text.replace("VALUE", "2.00001"));
        shell.write("far", text.replace("VALUE", "2.001"));
        shell.prints("run near k.npy");
        shell.says("run far k.npy", 1, "the check fails at element 0");
    }
}

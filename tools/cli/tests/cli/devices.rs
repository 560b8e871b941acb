//! Programs for several devices.

use crate::{Shell, matrix};

const TOTAL: &str = "HloModule total
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
ENTRY main { x = f32[2,3] parameter(0)  ROOT y = f32[2,3] all-reduce(x), replica_groups={}, to_apply=add }";

/// Each partition adds the first row to its own, and the rows are then reversed.
const ROWS: &str = r#"module attributes {mhlo.num_partitions = 2 : i32} {
  sdy.mesh @mesh = <["a"=2]>
  func.func @main(%x: tensor<2x3xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> tensor<2x3xf32> {
    %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"a"}, {}]>] out_shardings=[<@mesh, [{"a"}, {}]>]
        manual_axes={"a"} (%row: tensor<1x3xf32>) {
      %all = "stablehlo.all_gather"(%row) <{all_gather_dim = 0 : i64, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "a">]>
      }> : (tensor<1x3xf32>) -> tensor<2x3xf32>
      %first = stablehlo.slice %all [0:1, 0:3] : (tensor<2x3xf32>) -> tensor<1x3xf32>
      %sum = stablehlo.add %first, %row : tensor<1x3xf32>
      sdy.return %sum : tensor<1x3xf32>
    } : (tensor<2x3xf32>) -> tensor<2x3xf32>
    %1 = stablehlo.reverse %0, dims = [0] {mhlo.sharding = "{devices=[2,1]<=[2]}"} : tensor<2x3xf32>
    return %1 : tensor<2x3xf32>
  }
}"#;

#[test]
fn replicas_share_their_arguments_or_have_their_own() {
    let shell = Shell::new();
    shell.write("total", TOTAL);
    let mut bytes = Vec::new();
    matrix(10.0).write_npy(&mut bytes).unwrap();
    shell.write("y.npy", bytes);
    let twice = |array: &str| format!("0: f32[2,3] {array}\n1: f32[2,3] {array}\n");
    for backend in ["cpu", "interpreter"] {
        let run =
            |arguments| shell.prints(&format!("run total {arguments} --replicas 2 --backend {backend}"));
        assert_eq!(run("x.npy"), twice("{{2, 4, 6}, {8, 10, 12}}"));
        assert_eq!(run("x.npy y.npy"), twice("{{11, 22, 33}, {44, 55, 66}}"));
    }
}

#[test]
fn a_sharded_program_takes_and_gives_whole_arrays() {
    let shell = Shell::new();
    shell.write("rows", ROWS);
    shell.prints("compile rows --output rows.phlox");
    shell.prints("convert rows --output rows.pb");
    for arguments in
        ["rows x.npy", "rows.phlox x.npy", "rows.pb x.npy --partitions 2", "rows x.npy --backend interpreter"]
    {
        assert_eq!(shell.prints(&format!("run {arguments}")), "0: f32[2,3] {{5, 7, 9}, {2, 4, 6}}\n");
    }
    let dump = shell.prints("inspect rows --stage partitioned");
    assert!(
        dump.lines()
            .next()
            .unwrap()
            .ends_with("(reverse): gathers f32[2,3] from parts of [1, 3] to parts of [2, 3]"),
        "{dump}"
    );
    let refusal = shell.command("run rows.pb x.npy").output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("it is for several partitions"));
}

#[test]
fn a_group_passes_its_sharding_on() {
    let program = r#"module attributes {mhlo.num_partitions = 2 : i32} {
      func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<mesh<["a"=2]>, [{"a"}]>}) -> tensor<4xf32> {
        %0 = stablehlo.iota dim = 0 : tensor<4xf32>
        %cast = "builtin.unrealized_conversion_cast"(%0) : (tensor<4xf32>) -> tensor<4xf32>
        sdy.sharding_group %x group_id=7 : tensor<4xf32>
        sdy.sharding_group %cast group_id=7 : tensor<4xf32>
        return %0 : tensor<4xf32>
      }
    }"#;
    let shell = Shell::new();
    shell.write("group", program);
    assert!(shell.prints("inspect group --stage partitioned").contains("{(f32[2]{0})->f32[2]{0}}"));
}

//! What `profile` says, apart from its times.

use crate::Shell;
use serde_json::Value;

const MODEL: &str = r#"func.func @main(%table: tensor<4096x64xf32>, %at: tensor<i32>, %w: tensor<64x64xf32>, %x: tensor<2048x64xf32>)
    -> (tensor<1x64xf32>, tensor<2048x64xf32>) {
  %row = stablehlo.dynamic_slice %table, %at, %at, sizes = [1, 64] : (tensor<4096x64xf32>, tensor<i32>, tensor<i32>) -> tensor<1x64xf32> loc("model.py":3:0)
  %y = stablehlo.dot %x, %w : (tensor<2048x64xf32>, tensor<64x64xf32>) -> tensor<2048x64xf32>
    loc(callsite("/v/site-packages/linear.py":9:0 at callsite("/v/site-packages/module.py":8:0 at "model.py":4:0)))
  return %row, %y : tensor<1x64xf32>, tensor<2048x64xf32>
}"#;

const LOOP: &str = r#"HloModule looped
test { s = (s32[], f32[8]) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(1000)
  ROOT go = pred[] compare(i, n), direction=LT }
trip { s = (s32[], f32[8]) parameter(0)  i = s32[] get-tuple-element(s), index=0  x = f32[8] get-tuple-element(s), index=1
  one = s32[] constant(1)  j = s32[] add(i, one)  bent = f32[8] sine(x), metadata={source_file="ode.py" source_line=5}
  ROOT next = (s32[], f32[8]) tuple(j, bent) }
ENTRY main { x = f32[8] parameter(0)  zero = s32[] constant(0)  s = (s32[], f32[8]) tuple(zero, x)
  ROOT all = (s32[], f32[8]) while(s), condition=test, body=trip }"#;

fn shell() -> Shell {
    let shell = Shell::new();
    [("model", MODEL), ("loop", LOOP)].into_iter().for_each(|(name, text)| shell.write(name, text));
    shell
}

fn report(line: &str) -> Value {
    serde_json::from_str(&shell().prints(&format!("profile {line} --seconds 0 --json"))).unwrap()
}

fn find<'a>(list: &'a Value, key: &str, wanted: &str) -> &'a Value {
    list.as_array()
        .unwrap()
        .iter()
        .find(|item| item[key] == wanted)
        .unwrap_or_else(|| panic!("no {wanted} in {list}"))
}

#[test]
fn totals_name_products_the_users_lines_and_the_bytes_that_are_touched() {
    let report = report("model");
    let product = find(&report["by_kind"], "shape", "f32[2048,64] x f32[64,64]");
    assert!(product["kind"] == "product (gemm)" && product["floor_share"].as_f64() > Some(0.0), "{product}");
    assert_eq!(find(&report["by_source"], "source", "model.py:4")["flops"], 2.0 * 2048.0 * 64.0 * 64.0);
    assert_eq!(find(&report["by_source"], "source", "model.py:3")["bytes"], 2.0 * 256.0 + 4.0);
}

#[test]
fn a_compiled_loops_time_is_divided_among_its_steps() {
    let report = report("loop");
    let (whole, sine) =
        (find(&report["steps"], "kind", "compiled loop"), find(&report["steps"], "source", "ode.py:5"));
    assert!(
        sine["within"] == whole["step"] && sine["count"] == 1000.0 && sine["estimated"] == true,
        "{sine}"
    );
    let inner = report["steps"].as_array().unwrap().iter().filter(|step| step["within"] == whole["step"]);
    let sum: f64 = inner.map(|step| step["seconds"].as_f64().unwrap()).sum();
    assert!((sum / whole["seconds"].as_f64().unwrap() - 1.0).abs() < 1e-6);
}

#[test]
fn a_prediction_cuts_the_steps_for_its_cores_and_says_what_it_is() {
    let pieces = |report: &Value| find(&report["steps"], "source", "model.py:4")["pieces"].as_u64().unwrap();
    let [one, many] = ["model --cores 1", "model --cores 8 --bandwidth 0.001"].map(report);
    assert!(pieces(&one) == 1 && pieces(&many) >= 8, "{many}");
    // The product's arrays are just over a megabyte.
    assert!(many["predicted_seconds"].as_f64() > Some(1.0), "{many}");
    let (shell, words) =
        (shell(), ["This is a prediction", "bandwidth is not in it", "critical path", "model.py:4"]);
    let text = shell.prints("profile model --cores 8 --seconds 0");
    assert!(words.iter().all(|words| text.contains(words)), "{text}");
    shell.says("profile model --cores 8 --replicas 2", 1, "one device");
    shell.says("profile model --cores 8 --bandwidth 0", 2, "positive");
}

//! What `inspect` and `PHLOX_PERF_MAP` say of a compiled program.

use crate::Shell;
use std::collections::BTreeSet;
use std::process::Stdio;

const LOOP: &str = "HloModule looped
test { x = f32[40,40] parameter(0)  corner = f32[1,1] slice(x), slice={[0:1], [0:1]}  first = f32[] reshape(corner)
  limit = f32[] constant(-2)  ROOT go = pred[] compare(first, limit), direction=LT }
trip { x = f32[40,40] parameter(0)  bent = f32[40,40] sine(x)
  ROOT square = f32[40,40] dot(bent, bent), lhs_contracting_dims={1}, rhs_contracting_dims={0} }
ENTRY main { x = f32[40,40] parameter(0)  ROOT all = f32[40,40] while(x), condition=test, body=trip }";

fn shell() -> Shell {
    let shell = Shell::new();
    shell.write("loop", LOOP);
    shell
}

#[test]
fn refusals_name_each_stored_array_and_its_reason() {
    let shell = shell();
    let text = shell.prints("inspect loop --stage refusals");
    assert!(text.contains("square f32[40,40]: stored because the kernel library computes it\n"), "{text}");
    assert!(text.contains("bent f32[40,40]: stored because a result, a loop, a library call"), "{text}");
    // StableHLO's values have no names.
    shell.write("unnamed", "func.func @main(%x: tensor<9xf32>) -> tensor<9xf32> { %y = stablehlo.sine %x : tensor<9xf32>  return %y : tensor<9xf32> }");
    assert!(shell.prints("inspect unnamed --stage refusals").starts_with("sine f32[9]: stored because"));
}

#[test]
fn the_graph_has_a_frame_for_each_computation_and_no_loose_edge() {
    let text = shell().prints("inspect loop --stage dot");
    assert!(text.contains(r#"[label="square\nfusion(dot)\nf32[40,40]"#), "{text}");
    assert_eq!((text.matches("subgraph").count(), text.matches("dashed").count()), (3, 2));
    let lines =
        || text.lines().map(|line| Vec::from_iter(line.split([' ', ';']).filter(|word| !word.is_empty())));
    let nodes: BTreeSet<_> = lines()
        .filter(|words| words.len() > 1 && words[1].starts_with("[label"))
        .map(|words| words[0])
        .collect();
    let edges: Vec<_> = lines().filter(|words| words.get(1) == Some(&"->")).collect();
    assert!(edges.len() > 4 && edges.iter().all(|edge| nodes.contains(edge[0]) && nodes.contains(edge[2])));
}

#[test]
fn the_perf_map_lists_each_kernel_once_and_only_on_request() {
    let shell = shell();
    let map = |value: &str| {
        let mut command = shell.command("run loop");
        let child = command
            .env("PHLOX_PERF_MAP", value)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let path = format!("/tmp/perf-{}.map", child.id());
        assert!(child.wait_with_output().unwrap().status.success());
        std::fs::read_to_string(&path).inspect(|_| std::fs::remove_file(&path).unwrap()).ok()
    };
    assert_eq!(map("0"), None);
    let (map, kernels) = (map("1").unwrap(), shell.prints("inspect loop --stage kernels"));
    let (mut names, mut end) = (BTreeSet::new(), 0);
    for words in map.lines().map(|line| Vec::from_iter(line.split(' '))) {
        let [start, size] = [0, 1].map(|i| u64::from_str_radix(words[i], 16).unwrap());
        assert!(start >= end && size > 0 && names.insert(words[2].to_owned()), "{map}");
        end = start + size;
    }
    let headings = kernels.lines().filter(|line| line.starts_with('k'));
    assert_eq!(names, headings.map(|line| format!("phlox_{}", line.trim_end_matches(':'))).collect());
}

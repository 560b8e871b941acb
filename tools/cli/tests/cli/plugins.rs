//! `devices`, and `--plugin` with Phlox's own.

use crate::{SCALED, Shell};
use phlox_hlo::{Module, Snapshot};
use phlox_shape::Literal;
use std::process::Command;

/// Cargo builds it beside the tests, as one of their dependencies.
fn library() -> std::path::PathBuf {
    std::env::current_exe()
        .unwrap()
        .with_file_name("libphlox_pjrt")
        .with_extension(std::env::consts::DLL_EXTENSION)
}

#[test]
fn lists_devices_and_runs_on_a_plugin() {
    let (shell, library) = (Shell::new(), library());
    std::os::unix::fs::symlink(library, shell.0.path().join("p.so")).unwrap();
    assert!(shell.prints("devices").contains("device 0: cpu\n  memory_limit: "));
    let listed = shell.prints("devices --plugin p.so --plugin-option cpu_device_count=2");
    assert!(listed.starts_with("plugin: PJRT 0.") && listed.contains("device 1: cpu"), "{listed}");

    assert_eq!(
        shell.prints("run scale x.npy k.npy --plugin p.so --plugin-option asynchronous=false"),
        SCALED
    );
    assert!(shell.prints("bench scale --plugin p.so --seconds 0 --json").contains("run_seconds"));
    shell.says("run scale --plugin absent.so", 1, "cannot load the plugin absent.so");
    shell.says("devices --plugin p.so --plugin-option ids=[0,1]", 1, "the option `ids` cannot be a list");
    shell.says("devices --plugin p.so --plugin-option ids", 2, "expected NAME=VALUE");
    shell.says("run scale --plugin p.so --threads 2", 2, "cannot be used with");
    shell.says("profile scale --plugin p.so", 1, "use `bench`");
}

/// Phlox's plugin, under the platform name of NVIDIA's.
const RENAMED: &str = r#"#include <string.h>
void **GetPjrtApi(void), *dlopen(const char *, int), *dlsym(void *, const char *);
static void *table[1024];
static void *name(size_t *fields) { fields[3] = (size_t)"cuda"; fields[4] = 4; return 0; }
void **GetPjrtApi(void) {
  void **own = ((void **(*)(void))dlsym(dlopen("./p.so", 2), "GetPjrtApi"))();
  memcpy(table, own, (size_t)own[0]);
  table[17] = name;
  return table;
}"#;

#[test]
fn check_allows_for_tf32_only_after_a_gpus_products() {
    let (shell, library) = (Shell::new(), library());
    std::os::unix::fs::symlink(library, shell.0.path().join("p.so")).unwrap();
    shell.write("gpu.c", RENAMED);
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o", "gpu.so", "gpu.c"]).current_dir(&shell.0).status();
    assert!(built.unwrap().success());
    let record = |precision: &str, results: [f32; 2]| {
        let text = format!(
            "ENTRY main {{ x = f32[2] parameter(0)  first = f32[1] slice(x), slice={{[0:1]}}  plain = f32[] reshape(first)
              dot = f32[] dot(x, x), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}{precision}
              y = f32[] negate(dot)  ROOT both = (f32[], f32[]) tuple(plain, y) }}"
        );
        let mut snapshot = Snapshot::from(text.parse::<Module>().unwrap());
        snapshot.arguments = vec![Literal::from_slice([2], &[1f32, 3.0]).unwrap()];
        snapshot.result = Some(Literal::Tuple(results.map(Literal::scalar).into()));
        shell.write("s.pb", snapshot.to_protobuf());
    };
    record("", [1.0, -10.01]);
    assert!(shell.prints("check s.pb --plugin gpu.so").contains("agree"));
    for line in ["check s.pb", "check s.pb --plugin p.so", "check s.pb --plugin gpu.so --tolerance 1e-4"] {
        shell.says(line, 1, "result 1: 1 of 1 elements differ");
    }
    for (precision, results, words) in [
        ("", [1.001, -10.0], "result 0"),
        ("", [1.0, -10.5], "result 1"),
        (", operand_precision={highest,highest}", [1.0, -10.01], "result 1"),
    ] {
        record(precision, results);
        shell.says("check s.pb --plugin gpu.so", 1, words);
    }
}

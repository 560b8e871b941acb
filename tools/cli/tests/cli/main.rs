//! The command, as a shell runs it.

mod devices;
mod exports;
mod frameworks;
mod instruments;
mod names;
mod pipelines;
mod plugins;
mod profile;

use phlox_hlo::{Module, Snapshot};
use phlox_shape::{Array, Literal};
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

const SCALE: &str = "HloModule scale
ENTRY main {
  pair = (f32[2,3]{0,1}, token[]) parameter(0)
  k = f32[] parameter(1)
  x = f32[2,3]{0,1} get-tuple-element(pair), index=0
  t = token[] get-tuple-element(pair), index=1
  ks = f32[2,3] broadcast(k), dimensions={}
  y = f32[2,3]{0,1} multiply(x, ks), metadata={source_file=\"a\\\"b.py\" source_line=7}
  ROOT all = (token[], f32[2,3]{0,1}, f32[]) tuple(t, y, k)
}";
const SCALED: &str = "0: f32[2,3] {{2, 4, 6}, {8, 10, 12}}\n1: f32[] 2\n";

/// A folder with `SCALE` and its arguments.
struct Shell(tempfile::TempDir);

fn matrix(scale: f32) -> Array {
    Array::from_slice([2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(|x| x * scale)).unwrap()
}

impl Shell {
    fn new() -> Self {
        let shell = Self(tempfile::tempdir().unwrap());
        shell.write("scale", SCALE);
        for (name, array) in
            [("x.npy", matrix(1.0)), ("k.npy", Array::scalar(2f32)), ("tiny.npy", Array::scalar(1e-40f32))]
        {
            array.write_npy(&mut fs::File::create(shell.0.path().join(name)).unwrap()).unwrap();
        }
        shell
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_phlox"));
        command.args(line.split(' ')).current_dir(&self.0).env_remove("PHLOX_CACHE_DIR");
        command
    }

    #[track_caller]
    fn prints(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn says(&self, line: &str, status: i32, words: &str) {
        let output = self.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && message.contains(words),
            "{line}: {}: {message}",
            output.status
        );
    }
}

#[test]
fn runs_every_form_with_every_setting() {
    let (shell, mut snapshot) = (Shell::new(), Snapshot::from(SCALE.parse::<Module>().unwrap()));
    snapshot.arguments =
        vec![Literal::Tuple(vec![matrix(1.0).into(), Literal::Token]), Literal::scalar(2f32)];
    shell.write("proto", snapshot.module.to_protobuf());
    shell.write("snapshot", snapshot.to_protobuf());
    shell.prints("compile scale --cpu x86-64 --output saved");
    for files in ["scale x.npy k.npy", "proto x.npy k.npy", "snapshot", "saved x.npy k.npy"] {
        for flags in ["--backend interpreter", "--threads 7 --memory-limit 1K", "--cpu avx2"] {
            assert_eq!(shell.prints(&format!("run {files} {flags}")), SCALED, "{files} {flags}");
        }
    }
    assert_eq!(shell.prints("run scale x.npy k.npy --output new/folder"), "");
    assert_eq!(
        ["0", "1"].map(|i| Array::from_npy(&shell.read(&format!("new/folder/{i}.npy")), None).unwrap()),
        [matrix(2.0), Array::scalar(2f32)]
    );
}

#[test]
fn seeds_missing_arguments_and_says_so() {
    let shell = Shell::new();
    assert_eq!(shell.prints("run scale"), shell.prints("run scale --backend interpreter"));
    shell.says("run scale", 0, "seeded");
}

#[test]
fn keeps_denormals_on_request_and_in_a_saved_file() {
    let shell = Shell::new();
    shell.prints("compile scale --output flushing");
    shell.prints("compile scale --output keeping --keep-denormals");
    for (module, keeps) in [
        ("scale", false),
        ("scale --keep-denormals", true),
        ("keeping", true),
        ("flushing --keep-denormals", true),
    ] {
        for backend in ["cpu", "interpreter"] {
            let printed = shell.prints(&format!("run {module} x.npy tiny.npy --backend {backend}"));
            assert_eq!(printed.contains("{0, 0, 0}"), !keeps, "{module} {backend}: {printed}");
        }
    }
}

#[test]
fn failures_give_one_message_and_their_status() {
    let shell = Shell::new();
    shell.write("broken", SCALE.replace("multiply", "multiplie"));
    shell.write("huge", "ENTRY main { ROOT x = f32[1000000,1000000] parameter(0) }");
    shell.write("cut", b"\x89PHLOX\r\n\x01\0\0\0HLOM");
    shell.says("run absent", 1, "cannot read absent");
    shell.says("run broken", 1, "multiplie");
    shell.says("run cut", 1, "cut: the saved executable is truncated");
    shell.says("run huge", 1, "out of memory");
    shell.says("run scale x.npy", 1, "takes 2 arrays, but was given 1");
    shell.says("bench scale k.npy x.npy", 1, "argument 0 (k.npy): expected f32[2,3], found f32[]");
    shell.says("run scale x.npy scale", 1, "argument 1 (scale): this is not a .npy file");
    shell.says("run scale x.npy k.npy --memory-limit 40", 1, "out of memory for f32[2,3]");
    shell.says("run scale --output x.npy", 1, "cannot create x.npy");
    for line in [
        "run",
        "run scale --threads 0",
        "run scale --cpu z80",
        "bench scale --seconds=-1",
        "run scale --memory-limit much",
        "inspect scale --stage last",
    ] {
        shell.says(line, 2, "error");
    }
}

#[test]
fn bench_prints_json_even_if_arguments_must_be_donated() {
    let shell = Shell::new();
    shell.write("donating", "HloModule m, input_output_alias={ {}: (0, {}, must-alias) } ENTRY main { x = f32[9] parameter(0)  ROOT y = f32[9] negate(x) }");
    let report: serde_json::Value =
        serde_json::from_str(&shell.prints("bench donating --json --seconds 0")).unwrap();
    assert!(
        report["compile_seconds"].as_f64() > Some(0.0)
            && report["run_seconds"][0].as_f64() > Some(0.0)
            && report["temp_bytes"] == 0
    );
    assert!(shell.prints("bench scale --seconds 0").contains("median of 1;"));
}

#[test]
fn profile_and_inspect_show_the_users_names() {
    let shell = Shell::new();
    shell.write("scale", SCALE.replace("{0,1}", ""));
    assert!(
        shell
            .prints("profile scale --seconds 0 --trace trace")
            .contains("kernel         y f32[2,3]  a\"b.py:7\n")
    );
    let trace: serde_json::Value = serde_json::from_slice(&shell.read("trace")).unwrap();
    assert!(
        trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .any(|event| event["ph"] == "X" && event["args"]["source"] == "a\"b.py:7")
    );
    assert!(shell.prints("inspect scale --stage optimised").contains("multiply("));
    assert!(shell.prints("inspect scale --stage assembly --cpu baseline").contains("mul"));
}

#[test]
fn four_processes_fill_one_cache_which_the_command_clears() {
    let shell = Shell::new();
    shell.says("cache", 1, "the disk cache is off");
    let racers = [(); 4].map(|()| {
        shell
            .command("run scale x.npy k.npy")
            .env("PHLOX_CACHE_DIR", "kept")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    });
    assert_eq!(
        racers.map(|racer| String::from_utf8(racer.wait_with_output().unwrap().stdout).unwrap()),
        [SCALED; 4]
    );
    assert_eq!(shell.prints("run scale x.npy k.npy --cache-dir kept"), SCALED);
    assert!(shell.prints("cache clear --cache-dir kept").starts_with("kept was cleared of 1 entry"));
    assert_eq!(shell.prints("cache --cache-dir kept"), "kept holds 0 entries in 0 bytes\n");
    shell.says("run scale --cache-dir x.npy/cache", 0, "warning: cannot create the cache folder");
    let shared = std::os::unix::fs::PermissionsExt::from_mode(0o775);
    std::fs::set_permissions(AsRef::<std::path::Path>::as_ref(&shell.0).join("kept"), shared).unwrap();
    shell.says("run scale --cache-dir kept", 0, "warning: refusing the cache folder kept (mode 775");
    shell.says("cache --cache-dir kept", 1, "other users can write to it");
}

#[test]
fn ctrl_c_ends_an_endless_loop() {
    let shell = Shell::new();
    shell.write(
        "endless",
        "more { n = u32[] parameter(0)  ten = u32[] constant(10)  ROOT small = pred[] compare(n, ten), direction=LT }
        halve { n = u32[] parameter(0)  two = u32[] constant(2)  ROOT half = u32[] divide(n, two) }
        ENTRY main { n = u32[] parameter(0)  ROOT last = u32[] while(n), condition=more, body=halve }",
    );
    let mut child = shell.command("run endless").stderr(Stdio::piped()).spawn().unwrap();
    // The note about seeded arguments comes just before the run.
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::INT)
        .unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn a_python_callback_fails_only_when_it_is_reached() {
    let shell = Shell::new();
    let guarded = |target: &str| {
        format!(
            r#"HloModule guarded
            pass {{ ROOT x = f32[] parameter(0) }}
            report {{
              x = f32[] parameter(0)
              ROOT y = f32[] custom-call(x), custom_call_target="{target}", metadata={{source_file="a.py" source_line=7}}
            }}
            ENTRY main {{
              x = f32[] parameter(0)
              one = f32[] constant(1)
              bad = pred[] compare(x, one), direction=LT
              ROOT y = f32[] conditional(bad, x, x), true_computation=report, false_computation=pass
            }}"#
        )
    };
    shell.write("callback", guarded("xla_ffi_python_cpu_callback"));
    assert_eq!(shell.prints("run callback k.npy"), "0: f32[] 2\n");
    shell.prints("profile callback k.npy");
    shell.prints("compile callback --output saved");
    shell.says("run saved tiny.npy", 1, "`pure_callback`");
    shell.says("run callback tiny.npy", 1, "a.py:7");
    shell.write("other", guarded("missing"));
    shell.says("run other k.npy", 1, "no function of that name is registered");
}

//! Arguments that go by name, and those of a wider type.

use crate::Shell;
use phlox_shape::Array;
use std::io::{Cursor, Write};

const SUBTRACT: &str =
    "ENTRY e { a = f32[2] parameter(0) b = f32[2] parameter(1) ROOT c = f32[2] subtract(a, b) }";
const DIFFERENCE: &str = "0: f32[2] {9, 18}\n";

fn pair(x: f32) -> Array {
    Array::from_slice([2], &[x, 2.0 * x]).unwrap()
}

fn npy(array: &Array) -> Vec<u8> {
    let mut file = Vec::new();
    array.write_npy(&mut file).unwrap();
    file
}

fn safetensors(tensors: &[(&str, Array)]) -> Vec<u8> {
    let (mut header, mut data) = (serde_json::json!({}), Vec::new());
    for (name, array) in tensors {
        let (shape, offsets) = (array.shape(), [data.len(), data.len() + array.bytes().len()]);
        let dtype = shape.ty().name().to_uppercase().replace('S', "I");
        header[name] = serde_json::json!({"dtype": dtype, "shape": shape.dims(), "data_offsets": offsets});
        data.extend_from_slice(array.bytes());
    }
    let header = format!("{:248}", header.to_string());
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

fn subtraction() -> Shell {
    let shell = Shell::new();
    shell.write("subtract", SUBTRACT);
    shell.write("a.npy", npy(&pair(10.0)));
    shell.write("b.safetensors", safetensors(&[("b", pair(1.0))]));
    shell
}

#[test]
fn safetensors_go_by_name_and_other_files_fill_the_rest() {
    let shell = subtraction();
    shell.write("both", safetensors(&[("b", pair(1.0)), ("a", pair(10.0))]));
    shell.write("a.safetensors", safetensors(&[("a", pair(10.0))]));
    for files in
        ["both", "b.safetensors a.safetensors", ".", "b.safetensors a.npy", "both --backend interpreter"]
    {
        assert_eq!(shell.prints(&format!("run subtract {files}")), DIFFERENCE);
    }
    shell.write("c.npy", npy(&pair(2.0)));
    let replicas = shell.prints("run subtract b.safetensors a.npy c.npy --replicas 2");
    assert_eq!(replicas, format!("{DIFFERENCE}1: f32[2] {{1, 2}}\n"));
    shell.says("run subtract b.safetensors", 1, "no array is named for `a`");
    shell.says("run subtract both a.npy", 1, "names fill 2 of the 2 parameters");
    shell.says("run subtract both b.safetensors", 1, "tensor `b` is in both");
    shell.write("long", safetensors(&[("b", crate::matrix(1.0))]));
    shell.says("run subtract long a.npy", 1, "argument 1 (`b` of long): expected f32[2], found f32[2,3]");
}

#[test]
fn symbolic_sizes_come_from_tensors_too() {
    let shell = subtraction();
    let text = r#"func.func @main(%a: T loc("x"), %b: T loc("params['b']")) -> T {
        %0 = stablehlo.subtract %a, %b : T  return %0 : T }"#;
    shell.write("any", text.replace('T', "tensor<?xf32>"));
    assert_eq!(shell.prints("run any b.safetensors a.npy"), DIFFERENCE);
    shell.says("run any b.safetensors", 1, "no array is named for `x`");
    shell.write("wide", safetensors(&[("x", Array::from_slice([2], &[10f64, 20.0]).unwrap())]));
    shell.says("run any b.safetensors wide", 1, "`--narrow` converts it");
    assert_eq!(shell.prints("run any b.safetensors wide --narrow"), DIFFERENCE);
}

#[test]
fn an_archive_in_another_order_warns_unless_names_are_used() {
    let shell = subtraction();
    let archive = |members: [(&str, f32); 2]| {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, value) in members {
            archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(&npy(&pair(value))).unwrap();
        }
        archive.finish().unwrap().into_inner()
    };
    shell.write("ba.npz", archive([("b.npy", 1.0), ("a.npy", 10.0)]));
    shell.write("ab.npz", archive([("a.npy", 10.0), ("b.npy", 1.0)]));
    assert_eq!(shell.prints("run subtract ba.npz"), "0: f32[2] {-9, -18}\n");
    shell.says("run subtract ba.npz", 0, "`a` of ba.npz goes to `b` by its position");
    for line in ["run subtract ba.npz --by-name", "run subtract ab.npz"] {
        let output = shell.command(line).output().unwrap();
        assert_eq!((&output.stdout[..], &output.stderr[..]), (DIFFERENCE.as_bytes(), &[][..]));
    }
}

#[test]
fn wider_arrays_are_narrowed_only_on_request() {
    let shell = Shell::new();
    for ty in ["s32", "u8", "f32"] {
        shell.write(ty, format!("ENTRY e {{ ROOT x = {ty}[2] parameter(0) }}"));
    }
    shell.write("small.npy", npy(&Array::from_slice([2], &[7i64, -8]).unwrap()));
    shell.write("large.npy", npy(&Array::from_slice([2], &[7i64, (1 << 31) + 1]).unwrap()));
    shell.write("floats.npy", npy(&Array::from_slice([2], &[0.5f64, 1.0 + 1e-12]).unwrap()));
    shell.says("run s32 small.npy", 1, "expected s32[2], found s64[2]: `--narrow` converts it");
    assert_eq!(shell.prints("run s32 small.npy --narrow"), "0: s32[2] {7, -8}\n");
    assert_eq!(shell.prints("run f32 floats.npy --narrow"), "0: f32[2] {0.5, 1}\n");
    shell.says("run s32 large.npy --narrow", 1, "element 1 is 2147483649, which does not fit s32");
    shell.says("run f32 large.npy --narrow", 1, "does not fit f32");
    shell.says("run u8 small.npy --narrow", 1, "element 1 is -8");
    shell.says("run s32 floats.npy --narrow", 1, "expected s32[2], found f64[2]");
}

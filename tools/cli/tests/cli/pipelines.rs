//! Converting, checking, archives and snapshots.

use crate::{SCALE, SCALED, Shell, matrix};
use phlox_hlo::{Module, Snapshot};
use phlox_shape::{Array, Literal};
use std::io::{Cursor, Write};

#[test]
fn converts_between_text_and_protobuf() {
    let shell = Shell::new();
    shell.prints("convert scale --output scale.pb");
    shell.prints("convert scale --to protobuf --output other");
    assert!(shell.read("scale.pb") == shell.read("other") && !shell.read("other").starts_with(b"HloModule"));
    shell.write("again", shell.prints("convert scale.pb"));
    assert_eq!(shell.prints("run again x.npy k.npy"), SCALED);
    shell.write("mlir", "module { func.func @main(%x: tensor<f32>) -> tensor<f32> {\n%y = stablehlo.negate %x : tensor<f32>\nreturn %y : tensor<f32> } }");
    assert!(shell.prints("convert mlir").contains("negate("));
}

#[test]
fn checks_against_the_interpreter_or_a_snapshot() {
    let shell = Shell::new();
    assert_eq!(shell.prints("check scale --no-run"), "the module is valid\n");
    assert!(shell.prints("check scale").ends_with("agree with the interpreter's\n"));
    assert_eq!(shell.prints("run scale x.npy k.npy --snapshot run.pb"), SCALED);
    assert!(shell.prints("check run.pb").ends_with("agree with the snapshot's\n"));
    assert!(shell.prints("check run.pb x.npy tiny.npy").ends_with("agree with the interpreter's\n"));

    let mut snapshot = Snapshot::read(&shell.read("run.pb")).unwrap();
    for (name, scale) in [("off.pb", 2.125), ("nan.pb", f32::NAN)] {
        snapshot.result =
            Some(Literal::Tuple(vec![Literal::Token, matrix(scale).into(), Array::scalar(2f32).into()]));
        shell.write(name, snapshot.to_protobuf());
    }
    shell.says("check off.pb", 1, "result 0: 6 of 6 elements differ; element 0 is 2.0, not 2.125");
    shell.prints("check off.pb --tolerance 0.1");
    shell.says("check nan.pb --tolerance 100", 1, "is 2.0, not NaN");
    shell.write("bad", "ENTRY main { x = f32[2] parameter(0)  ROOT y = f32[3] negate(x) }");
    shell.says("check bad --no-run", 1, "f32[3]");
}

#[test]
fn an_archive_stands_for_its_arrays_in_order() {
    let shell = Shell::new();
    for method in [zip::CompressionMethod::Stored, zip::CompressionMethod::Deflated] {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for name in ["x.npy", "k.npy"] {
            archive
                .start_file(name, zip::write::SimpleFileOptions::default().compression_method(method))
                .unwrap();
            archive.write_all(&shell.read(name)).unwrap();
        }
        shell.write("both.npz", archive.finish().unwrap().into_inner());
        assert_eq!(shell.prints("run scale both.npz"), SCALED);
    }
    shell.says("run scale both.npz k.npy", 1, "takes 2 arrays, but was given 3");
    shell.write("cut.npz", &shell.read("both.npz")[..40]);
    shell.says("run scale cut.npz", 1, "cut.npz");
}

#[test]
fn help_has_examples_and_shells_get_completions() {
    let shell = Shell::new();
    assert!(shell.prints("--help").contains("Examples:\n  phlox run "));
    assert!(shell.prints("completions bash").contains("--plugin-option"));
}

#[test]
fn names_with_quotes_and_newlines_stay_text() {
    const ODD: &str = "a\"];}\n\\ROOT injected -> {'\r\u{1b}[2J";
    let (shell, mut module) = (Shell::new(), SCALE.replace("{0,1}", "").parse::<Module>().unwrap());
    (module.name, module.frontend_attributes) = (ODD.into(), [(ODD.into(), ODD.into())].into());
    for (computation, id) in module.canonical_order() {
        let info = module[computation][id].info_mut();
        (info.metadata.op_name, info.metadata.source_file) = (ODD.into(), ODD.into());
        info.frontend_attributes.insert(ODD.into(), ODD.into());
    }
    shell.write("odd.pb", module.to_protobuf());

    for command in ["convert odd.pb", "inspect odd.pb --stage optimised", "inspect odd.pb --stage fused"] {
        let read: Module = shell.prints(command).parse().unwrap();
        let product = read
            .canonical_order()
            .into_iter()
            .map(|(c, id)| &read[c][id])
            .find(|it| it.op.name() == "multiply");
        let info = &product.unwrap().info;
        assert_eq!([&info.metadata.op_name, &info.frontend_attributes[ODD]], [ODD, ODD], "{command}");
    }
    // A protobuf's own names are cleaned as it is written, so these are put in afterwards.
    let (plain, odd) = (b"an_ordinary_name", b"a\"];\nb -> c; //\\");
    let mut bytes = SCALE
        .replace(" k ", " an_ordinary_name ")
        .replace("k)", "an_ordinary_name)")
        .parse::<Module>()
        .unwrap()
        .to_protobuf();
    while let Some(at) = bytes.windows(plain.len()).position(|window| window == plain) {
        bytes[at..][..odd.len()].copy_from_slice(odd);
    }
    shell.write("named.pb", bytes);
    let graph = shell.prints("inspect named.pb --stage dot");
    assert!(graph.contains(r#"[label="a\"];\\nb -> c; //\\\nparameter\nf32[]"];"#), "{graph}");
    shell.prints("convert named.pb").parse::<Module>().unwrap();

    let table = shell.prints("profile odd.pb --seconds 0 --trace trace");
    assert!(table.contains(r#"a"];}\n"#) && !table.contains(['\r', '\u{1b}']), "{table}");
    let trace: serde_json::Value = serde_json::from_slice(&shell.read("trace")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(events.iter().any(|event| event["args"]["source"] == format!("{ODD}:7")));
}

//! Every form of a program means the same.

use crate::{forms, results};
use phlox_hlo::{Channel, Op};
use phlox_shape::{Sharding, Tiling};
use phlox_stablehlo::{PARAMETER_MEMORY_KINDS, RESULT_MEMORY_KINDS, read, recognises};

fn check(program: &str, expected: &[&[f64]]) {
    for (name, bytes) in forms(program) {
        assert!(recognises(&bytes), "{name}");
        assert_eq!(results(&read(&bytes).expect(&name)), expected, "{name}");
    }
}

#[test]
fn array_operations() {
    check(
        "arrays",
        &[
            &[14.0, 32.0, 32.0, 77.0],
            &[1.0, 23.0, 45.0, 60.0],
            &[6.0, 15.0],
            &[4.0, 0.0, 2.0],
            &[-7.0, 1.0, -5.0, 3.0, -3.0],
            &[1.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0],
            &[2.0, 2.0],
        ],
    );
}

#[test]
fn quantised_tensors_are_their_stored_integers() {
    check(
        "quantised",
        &[
            &[-2.0, -5.0, 127.0, 1.0],
            &[132.0, 126.0, 200.0, 138.0],
            &[1.0, -1.0, 2.0, 4.0],
            &[6.0, -3.0, 252.0, 138.0],
            &[1.0, -30.0, 2.0, 24.0],
            &[1.0, -2.0, 65.0, 4.0],
            &[-4.0, 127.0],
        ],
    );
}

#[test]
fn a_float_without_a_sign() {
    check("unsigned_float", &[&[0.0, 1.125, 114_688.0], &[0.0, 1.25, 73728.0]]);
}

#[test]
fn text_as_other_systems_save_it() {
    let (_, bytes) = forms("control.").pop().unwrap();
    let text = format!("\u{feff}// A comment.\n{}", String::from_utf8(bytes).unwrap());
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [utf16, text.replace('\n', "\r\n").into_bytes(), text.replace('\n', "\r").into_bytes()] {
        assert!(recognises(&bytes));
        assert_eq!(results(&read(&bytes).unwrap())[0], [27.0]);
    }
}

#[test]
fn regions_calls_and_composites() {
    check("control", &[&[27.0], &[81.0], &[9.0, 4.0], &[108.0]]);
}

#[test]
fn the_contract_with_the_caller() {
    for (name, bytes) in forms("interface") {
        let module = read(&bytes).expect(&name);
        let entry = module.entry();
        let find = |op: &str| entry.iter().map(|(_, i)| i).filter(|i| i.op.name() == op).collect::<Vec<_>>();
        assert_eq!((module.name.as_str(), module.partitions), ("interface", 4));
        assert_eq!((&module.aliases[0].output[..], module.aliases[0].parameter.number), (&[1][..], 1));
        assert_eq!(module.donors[0].number, 2);
        assert_eq!(module.frontend_attributes[PARAMETER_MEMORY_KINDS], ",,pinned_host");
        assert_eq!(module.frontend_attributes[RESULT_MEMORY_KINDS], ",,unpinned_host");
        assert_eq!(format!("{:#}", entry.result_shape()), "(token[], f32[4,2]{0,1}, f32[4,2]{1,0})");

        let x = find("parameter")[1];
        assert_eq!(format!("{:#}", x.shape), "f32[4,2]{0,1}");
        let tiling = Tiling::new(vec![2, 2], vec![3, 1, 2, 0], Vec::new());
        assert_eq!(x.info.sharding, Some(Sharding::Tiled(tiling)));

        let [constraint, solve] = find("custom-call")[..] else { panic!("{module}") };
        assert!(matches!(&constraint.info.sharding, Some(Sharding::Tiled(grid)) if grid.dims == [2, 1, 2]));
        let Op::CustomCall(call) = &solve.op else { panic!("{module}") };
        let config = r#"{"a b" = "q\22\0A", flags = [true], n = 200 : ui8, scale = 1.500000e+00 : f32, table = dense<[[1, 2]]> : tensor<1x2xi16>}"#;
        assert_eq!((str::from_utf8(&call.backend_config), call.api_version), (Ok(config), 4));
        assert_eq!(call.operand_layouts, Some(vec![x.shape.clone()]));
        assert_eq!((&solve.shape, call.aliases.len()), (&x.shape, 1));
        assert_eq!(find("send")[0].op, Op::Send(Channel { id: 5, host: true }));
        assert_eq!(find("recv-done")[0].op, Op::RecvDone(Channel { id: 6, host: true }));

        if !name.contains("generic") {
            let at = &find("fma")[0].info.metadata;
            assert_eq!((&*at.op_name, &*at.source_file, at.source_line), ("jit(f)/fma", "model.py", 12));
        }
    }
}

#[test]
fn one_device_is_its_own_group() {
    let text = r#"sdy.mesh @m = <["a"=1]>
        func.func @main() -> tensor<2xf32> {
          %x = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
          %0 = sdy.manual_computation(%x) in_shardings=[<@m, [{"a"}]>] out_shardings=[<@m, [{}]>]
              manual_axes={"a"} (%y: tensor<2xf32>) {
            %1 = "stablehlo.all_gather"(%y) <{all_gather_dim = 0, replica_groups = dense<0> : tensor<1x1xi64>}>
                : (tensor<2xf32>) -> tensor<2xf32>
            sdy.return %1 : tensor<2xf32>
          } : (tensor<2xf32>) -> tensor<2xf32>
          return %0 : tensor<2xf32>
        }"#;
    assert_eq!(results(&read(text.as_bytes()).unwrap()), [[1.0, 2.0]]);
}

#[test]
fn hlo_is_not_mistaken_for_it() {
    assert!(!recognises(b"HloModule module\nENTRY e { ROOT x = f32[] constant(1) }"));
    assert!(!recognises(b"\n\x06module"));
}

use crate::{EVERY_OP, corrupt};
use phlox_hlo::{Computation, Instruction, Module, Op, Snapshot};
use phlox_shape::{Array, ElementType, Shape};

#[test]
fn every_op_round_trips() {
    let module = Module::parse(EVERY_OP).unwrap();
    assert_eq!(Module::parse(&module.to_string()), Ok(module));
}

#[test]
fn old_and_new_spellings_agree() {
    let new = "HloModule m
        FileNames
        1 \"a.py\"
        FunctionNames
        1 \"f\"
        FileLocations
        1 {file_name_id=1 function_name_id=1 line=7 end_line=7 column=0 end_column=4}
        StackFrames
        1 {file_location_id=1 parent_frame_id=1}
        ENTRY main {
          x = f32[2] parameter(0)
          k = f32[2] constant({1, 2})
          ROOT c = pred[2] compare(x, k), direction=LT, order=TOTAL, metadata={stack_frame_id=1}
        }";
    let old = "\u{feff}// A comment.\r\nHloModule m\r\n\r\nENTRY %main (x: f32[2]) -> pred[2] {\r
          %x = f32[2]{0} parameter(0) /* another */\r
          %k = f32[2]{0} constant(f32[2] {1, 2})\r
          ROOT %c = pred[2]{0} compare(f32[2]{0} %x, /*index=1*/f32[2]{0} %k), direction=LT, type=TOTALORDER, \
              metadata={source_file=\"a.py\" source_line=7}\r\n}\r\n";
    let utf16: Vec<_> = old.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = Module::parse(new).unwrap();
    assert_eq!(Snapshot::read(old.as_bytes()).unwrap().module, expected);
    assert_eq!(Snapshot::read(&utf16).unwrap().module, expected);
    assert_eq!(Module::parse(&old.replace('\n', "")).unwrap(), expected);
}

#[test]
fn constants_keep_their_bits() {
    for &ty in ElementType::ALL {
        let spread = |i: usize| (i as u128).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        let array = Array::from_fn(ty, [1024], spread).unwrap();
        let (mut module, mut main) = (Module::new("m"), Computation::new("main"));
        let id = main.push(Instruction::new(Op::Constant(array.clone().into()), &[], array.shape().clone()));
        module.push(main);
        assert!(Module::parse(&module.to_string()).unwrap().entry()[id].op == module.entry()[id].op, "{ty}");
    }
}

#[test]
fn any_name_prints_as_a_valid_one() {
    let (mut module, mut main) = (Module::new("my module"), Computation::new("f32"));
    for (number, name) in ["a b", "a_b", "", "ROOT", "1\n}"].into_iter().enumerate() {
        let id = main.push(Instruction::new(Op::Parameter(number), &[], Shape::Token));
        main[id].info_mut().name = name.to_owned();
    }
    module.push(main);
    let read = Module::parse(&module.to_string()).unwrap();
    let names: Vec<_> = read.entry().iter().map(|(_, instruction)| &instruction.info.name).collect();
    assert_eq!(names, ["a_b", "a_b.1", "parameter", "ROOT_", "_1__"]);
}

#[test]
fn errors_name_the_cause_and_the_place() {
    let cases = [
        ("y = f32[2] constant({...})", "line 3, column 21: this constant's value is elided"),
        ("y = f32[2] constant({1})", "line 3, column 21: expected 2 elements here, found 1"),
        ("y = s8[] constant(128)", "line 3, column 19: 128 is out of range for s8"),
        ("y = f32[2] frobnicate(x)", "line 3, column 12: unknown or unsupported opcode `frobnicate`"),
        ("y = f32[2] negate(z)", "line 3, column 19: instruction `z` is not defined"),
        ("y = f32[2] negate(y)", "line 3, column 1: this instruction is on a cycle"),
        ("y = f32[2] negate(x), fast=true", "line 3, column 23: unknown or unsupported attribute `fast`"),
        ("y = f32[2] call(x), to_apply=f", "line 3, column 30: computation `f` is not defined"),
        ("y = f32[4294967296,4294967296] iota()", "line 3, column 5: the size of"),
        ("y = f32[3] negate(x)", "computation main, instruction y (negate): its shape is f32[3]"),
    ];
    for (line, expected) in cases {
        let error =
            Module::parse(&format!("ENTRY main {{\nx = f32[2] parameter(0)\n{line}\n}}")).unwrap_err();
        assert!(error.message().starts_with(expected), "{error}");
    }
    let deep = format!("ENTRY main {{ x = {} parameter(0) }}", "(".repeat(100_000));
    assert!(Module::parse(&deep).unwrap_err().message().contains("nest deeper"));
    let axes = format!("ENTRY main {{ x = f32[] parameter(0), sharding={{mesh[{}]}} }}", "'a'=1,".repeat(65));
    assert!(Module::parse(&axes).unwrap_err().message().contains("more than 64 mesh axes"));
}

#[test]
fn a_long_chain_in_reverse_order_needs_no_deep_stack() {
    let chain: String = (0..30_000).map(|i| format!("v{i} = f32[] negate(v{})\n", i + 1)).collect();
    let module =
        Module::parse(&format!("ENTRY main {{ ROOT {chain} v30000 = f32[] parameter(0) }}")).unwrap();
    assert_eq!(module.entry().root().index(), 30_000);
}

#[test]
fn corrupt_text_never_panics() {
    let refused =
        corrupt(EVERY_OP.as_bytes(), b"0129-,{}()[]\"\\/ \xff", |bytes| Snapshot::read(bytes).is_ok());
    assert!(refused > 200);
}

#[test]
fn lists_of_very_many_devices_stay_brief() {
    let line = |i| {
        format!(
            "v{} = f32[4,4] all-to-all(v{i}), dimensions={{0}}, replica_groups=[32768,4]<=[2,2,32768]T(2,0,1), \
             sharding={{devices=[2,2,32768]<=[256,512]T(1,0) last_tile_dim_replicate}}\n",
            i + 1
        )
    };
    let text =
        format!("ENTRY main {{ v0 = f32[4,4] parameter(0) {} }}", String::from_iter((0..2000).map(line)));
    let module = Module::parse(&text).unwrap();
    let (printed, encoded) = (module.to_string(), module.to_protobuf());
    assert!(printed.contains("[32768,4]<=[4,32768]T(1,0)") && printed.contains("<=[256,512]T(1,0)"));
    assert!(printed.len().max(encoded.len()) < 2 * text.len());
    assert_eq!(Module::parse(&printed).unwrap().to_string(), printed);
    assert_eq!(Module::from_protobuf(&encoded).unwrap().to_string(), printed);
}

#[test]
fn an_operand_may_be_an_element_of_a_tuple() {
    let text = |operands: &str| {
        format!("ENTRY main {{ t = (s32[], (f32[], f32[])) parameter(0)\n y = f32[] add({operands}) }}")
    };
    let printed = Module::parse(&text("%t#1#0, f32[] %t#1#1")).unwrap().to_string();
    assert_eq!(printed.matches("get-tuple-element(").count(), 3, "{printed}");
    assert!(printed.contains("ROOT %y = f32[] add(%get-tuple-element.1, %get-tuple-element.2)"), "{printed}");
    let message = Module::parse(&text("%t#0#0, %t#0")).unwrap_err().to_string();
    assert!(message.contains("line 2, column 16: s32[] has no element 0"), "{message}");
}

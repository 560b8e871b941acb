//! Bad input gets an error that names its cause and place.

use crate::forms;
use phlox_stablehlo::read;

#[track_caller]
fn refused(input: impl AsRef<[u8]>, expected: &str) {
    let message = read(input.as_ref()).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

fn function(body: &str) -> String {
    format!("func.func @main(%x: tensor<2xf32>) {{\n{body}\nreturn }}")
}

#[test]
fn text_errors_name_their_place() {
    refused(function("%0 = stablehlo.abs %y : tensor<2xf32>"), "line 2, column 22: %y is not defined");
    refused(function("%0 = stablehlo.abs %x : tensor<2xf33>"), "line 2, column 34: expected a type");
    refused(function("%0 = stablehlo.frob %x : tensor<2xf32>"), "line 2, column 1: `stablehlo.frob`: this");
    refused(function("%0 = stablehlo.not %x : tensor<2xf32>"), "not is not defined for f32");
    refused(function("%0 = stablehlo.abs %x : tensor<?x?xf32>"), "declared as f32[?,?], but is f32[2]");
    refused(function("%0 = stablehlo.abs %x : tensor<*xf32>"), "a tensor of unknown rank is not supported");
    let quantised =
        |ty| function(&format!("%0 = stablehlo.uniform_quantize %x : tensor<2x!quant.uniform<{ty}>>"));
    refused(quantised("i8:f32, 0.0"), "the scale 0 is not positive");
    refused(quantised("u8:f32, 1.0:-1"), "the zero point -1 is not a value of u8");
    refused(quantised("i8:f32:0, {1.0}"), "1 scales along dimension 0 must have that size");
    refused(quantised("i8:f32:{0:1}, {1.0, 2.0}"), "per tensor or per axis is not supported");
    refused(function("%0 = stablehlo.constant dense<256> : tensor<i8>"), "`256` is not a value of type s8");
    refused(function("%0 = stablehlo.constant dense<[1]> : tensor<2xi8>"), "expected 2 elements, found 1");
    refused(function("%0\u{a0}= stablehlo.abs %x"), "line 2, column 3: expected `=`, found `\\u{a0}=`");
    refused(function("\x1b[32m%0"), "found `\\u{1b}[32m%0`");
    refused(function("call @main(%x) : (tensor<2xf32>) -> ()"), "@main calls itself");
    let located = function(r#"%0 = stablehlo.abs %x : tensor<3xf32> loc("train.py":7:2)"#);
    refused(located, "train.py:7: line 2, column 1: `stablehlo.abs`: the result is declared as f32[3]");
}

#[test]
fn newer_bytecode_is_refused() {
    let (_, bytecode) = forms("control").remove(0);
    let replaced = |old: &[u8], new: &[u8]| {
        let at = bytecode.windows(old.len()).position(|window| window == old).unwrap();
        [&bytecode[..at], new, &bytecode[at + old.len()..]].concat()
    };
    refused(replaced(b"v1.25.", b"v1.26."), "StableHLO 1.26.0 is not supported");
    refused(replaced(b"add_v1", b"add_v2"), "`vhlo.add_v2` is newer than this reader");
    refused(replaced(b"R\x0d", b"R\x0f"), "MLIR bytecode version 7 is newer");
}

#[test]
fn nesting_is_limited_to_what_a_small_stack_holds() {
    let nested = |depth: usize| {
        let open = "\"stablehlo.case\"(%i) ({".repeat(depth);
        let close = "stablehlo.return }) : (tensor<i32>) -> ()\n".repeat(depth);
        format!("func.func @main(%i: tensor<i32>) {{ {open} {close} return }}")
    };
    let checks = move || {
        assert_eq!(read(nested(90).as_bytes()).unwrap().ids().len(), 91);
        refused(nested(5000), "nesting is deeper");
        refused(format!("module attributes {{a = {}", "[".repeat(5000)), "nesting is deeper");
        refused("#a = loc(#a)\nmodule {} loc(#a)", "nesting is deeper");
        let doubled: String = (1..40).map(|i| format!("!t{i} = tuple<!t{0}, !t{0}>\n", i - 1)).collect();
        refused(format!("!t0 = tensor<f32>\n{doubled}"), "a tuple exceeds the limit");
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(checks).unwrap().join().unwrap();
}

#[test]
fn a_huge_splat_takes_no_memory() {
    let text = "func.func @main() -> tensor<1000000000000xf32> {
        %0 = stablehlo.constant dense<1.0> : tensor<1000000000000xf32>
        return %0 : tensor<1000000000000xf32> }";
    assert_eq!(read(text.as_bytes()).unwrap().entry().result_shape().bytes(), 4_000_000_000_000);
}

#[test]
fn damaged_files_give_an_error_or_a_valid_module() {
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    for (name, bytes) in ["arrays", "control", "interface", "quantised"].into_iter().flat_map(forms) {
        let mut refusals = 0;
        for round in 0..300 {
            let (mut damaged, at) = (bytes.clone(), below(bytes.len()));
            match round % 4 {
                0 => damaged.truncate(at),
                1 => damaged[at] = below(256) as u8,
                2 => damaged[at] ^= 1 << below(4),
                _ => damaged[at] = bytes[below(bytes.len())],
            }
            match read(&damaged) {
                Ok(module) => module.verify().expect(&name),
                Err(_) => refusals += 1,
            }
        }
        assert!(refusals > 75, "{name}: {refusals}");
    }
}

//! Bare modules with symbolic sizes or several platforms.

use crate::results;
use phlox_shape::{ArrayShape, ElementType, Result};
use phlox_stablehlo::{Source, read};

fn specialised(text: &str, size: usize) -> Result<String> {
    let module =
        Source::read(text.as_bytes(), "cpu")?.specialise(&[ArrayShape::new(ElementType::F32, [size])])?;
    Ok(module.entry().result_shape().to_string())
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

/// `body` makes `%m` from `%n`, the size of `%x`. The result has `%m` elements.
fn sized(body: &str, functions: &str) -> String {
    format!(
        "!n = tensor<i32>
         func.func @main(%x: tensor<?xf32>) -> tensor<?xi32> {{
           %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> !n
           {body}
           %shape = stablehlo.reshape %m : (!n) -> tensor<1xi32>
           %y = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
           return %y : tensor<?xi32> }}
         {functions}"
    )
}

#[test]
fn sizes_are_known_through_calls_and_loops_that_keep_them() {
    let double = "func.func @double(%n: !n) -> !n { %m = stablehlo.add %n, %n : !n  return %m : !n }";
    let calls = "%a = call @double(%n) : (!n) -> !n  %m = call @double(%a) : (!n) -> !n";
    assert_eq!(specialised(&sized(calls, double), 3).unwrap(), "s32[12]");
    let looped = |results: &str| {
        let body = format!(
            "{results} = stablehlo.while(%i = %n, %k = %n) : !n, !n
             cond {{ %go = stablehlo.compare LE, %i, %k : (!n, !n) -> tensor<i1>  stablehlo.return %go : tensor<i1> }}
             do {{ %next = stablehlo.add %i, %k : !n  stablehlo.return %next, %k : !n, !n }}"
        );
        specialised(&sized(&body, ""), 3)
    };
    assert_eq!(looped("%last, %m").unwrap(), "s32[3]");
    refused(looped("%m, %kept"), "operand 0: it must be a constant, or follow from the arguments' sizes");
    refused(specialised(&sized("%m = stablehlo.negate %n : !n", ""), 3), "-3 must not be negative");
}

#[test]
fn an_assertion_has_its_own_message() {
    let body = r#"%m = stablehlo.constant dense<4> : !n
        %ok = stablehlo.compare GE, %n, %m : (!n, !n) -> tensor<i1>
        stablehlo.custom_call @shape_assertion(%ok, %n, %m) {error_message = "{0} < {1} in {b} {7}"} : (tensor<i1>, !n, !n) -> ()"#;
    assert_eq!(specialised(&sized(body, ""), 5).unwrap(), "s32[4]");
    refused(specialised(&sized(body, ""), 3), "3 < 4 in {b} {7}");
}

#[test]
fn calls_nest_no_deeper_than_a_small_stack_holds() {
    let chain = |depth: usize| {
        let link = |i| {
            format!(
                "func.func @f{i}(%n: !n) -> !n {{ %m = call @f{}(%n) : (!n) -> !n  return %m : !n }}\n",
                i + 1
            )
        };
        let last = format!("func.func @f{depth}(%n: !n) -> !n {{ return %n : !n }}");
        specialised(
            &sized("%m = call @f0(%n) : (!n) -> !n", &((0..depth).map(link).collect::<String>() + &last)),
            3,
        )
    };
    let checks = move || {
        assert_eq!(chain(90).unwrap(), "s32[3]");
        refused(chain(5000), "nesting is deeper");
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(checks).unwrap().join().unwrap();
}

/// A module for two platforms, in the form that JAX gives it. Each makes `%r`, and `more` makes `%y` of that.
fn platforms([first, second]: [&str; 2], more: &str) -> String {
    format!(
        r#"!n = tensor<i32>
        func.func @main(%platform: !n {{jax.global_constant = "_platform_index"}}) -> !n {{
          %0 = stablehlo.constant dense<0> : !n
          %1 = stablehlo.constant dense<1> : !n
          %rule = "stablehlo.case"(%platform) ({{ stablehlo.return %0 : !n }}, {{ stablehlo.return %1 : !n }}) : (!n) -> !n
          %r = "stablehlo.case"(%rule) ({{ {first} stablehlo.return %0 : !n }}, {{ {second} stablehlo.return %1 : !n }}) : (!n) -> !n
          {more}
          return %y : !n }}"#
    )
}

#[test]
fn custom_calls_tell_which_platform_is_the_cpu() {
    let (cuda, tpu) = (
        "stablehlo.custom_call @cusolver_geqrf_ffi() : () -> ()",
        "stablehlo.custom_call @tpu_custom_call() : () -> ()",
    );
    let chosen = r#"%y = "stablehlo.case"(%r) ({ stablehlo.return %0 : !n }, { stablehlo.return %1 : !n }) : (!n) -> !n"#;
    let module = |branches, more| read(platforms(branches, more).as_bytes());
    assert_eq!(results(&module([cuda, ""], chosen).unwrap()), [[1.0]]);
    assert_eq!(results(&module(["", cuda], chosen).unwrap()), [[0.0]]);
    let lapack = module(["", "stablehlo.custom_call @lapack_sgeqrf_ffi() : () -> ()"], chosen).unwrap();
    assert!(lapack.to_string().contains("lapack_sgeqrf_ffi"));
    refused(module([cuda, tpu], chosen), "needs another's custom calls, such as `cusolver_geqrf_ffi`");
    // With nothing to tell by, the index stays a parameter only if the program's author chose by platform.
    assert_eq!(module(["", ""], chosen).unwrap().entry().parameters().len(), 1);
    assert!(module(["", ""], "%y = stablehlo.abs %1 : !n").unwrap().entry().parameters().is_empty());
}

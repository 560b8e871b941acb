//! Products of quantised tensors against the same products of the floats that they stand for.

use crate::results;
use phlox_hlo::Op;
use phlox_shape::ElementType::{self, F32, S8};
use phlox_stablehlo::read;

/// Makes `%{name}` of stored integers from all over their range, and `%{name}f` of their floats.
fn operand(name: &str, dims: &str, element: &str) -> String {
    let count: usize = dims.split('x').map(|size| size.parse::<usize>().unwrap()).product();
    let values = Vec::from_iter((0..count).map(|i| format!("{}.0", (i * 37 + dims.len()) as i64 % 101 - 50)));
    format!(
        "%{name}0 = stablehlo.constant dense<[{}]> : tensor<{count}xf32>
         %{name}1 = stablehlo.reshape %{name}0 : (tensor<{count}xf32>) -> tensor<{dims}xf32>
         %{name} = stablehlo.uniform_quantize %{name}1 : (tensor<{dims}xf32>) -> tensor<{dims}x{element}>
         %{name}f = stablehlo.uniform_dequantize %{name} : (tensor<{dims}x{element}>) -> tensor<{dims}xf32>",
        values.join(", ")
    )
}

/// The scales are powers of two, so both ways are exact. Gives the type that the first product multiplies.
#[track_caller]
fn multiplies(op: &str, [lhs, rhs, result]: [&str; 3], left: Option<&str>, right: &str) -> ElementType {
    let quantised = |parameters: &str| format!("!quant.uniform<{parameters}>");
    let (x, own) = left.map_or(("%xf", "f32".to_owned()), |left| ("%x", quantised(left)));
    let (right, gives) = (quantised(right), format!("tensor<{result}xf32>"));
    let text = format!(
        "func.func @main() {{ {} {}
           %found = {} : (tensor<{lhs}x{own}>, tensor<{rhs}x{right}>) -> {gives}
           %wanted = {} : (tensor<{lhs}xf32>, tensor<{rhs}xf32>) -> {gives}
           return %found, %wanted : {gives}, {gives} }}",
        operand("x", lhs, &quantised(left.unwrap_or("i8:f32, 1.0"))),
        operand("w", rhs, &right),
        op.replace("OPERANDS", &format!("{x}, %w")),
        op.replace("OPERANDS", "%xf, %wf"),
    );
    let module = read(text.as_bytes()).unwrap();
    let (values, entry) = (results(&module), module.entry());
    assert_eq!(values[0], values[1], "{text}");
    let (_, product) = entry.iter().find(|(_, it)| matches!(it.op, Op::Dot(_) | Op::Convolution(_))).unwrap();
    entry[product.operands[1]].shape.as_array().unwrap().ty()
}

#[test]
fn products_of_small_integers_stay_integers() {
    let convolution = |groups: &str| {
        format!(
            "stablehlo.convolution(OPERANDS) dim_numbers = [b, 0, f]x[0, i, o]->[f, b, 0],
               window = {{stride = [2], pad = [[2, 1]], lhs_dilate = [2]}} {{{groups}}}"
        )
    };
    let dot = "stablehlo.dot_general OPERANDS, batching_dims = [1] x [0], contracting_dims = [2] x [1]";
    let cases = [
        (dot.to_owned(), ["3x2x5", "2x5x2", "2x3x2"]),
        (convolution("batch_group_count = 1, feature_group_count = 1"), ["2x4x3", "3x3x2", "2x2x4"]),
        (convolution("batch_group_count = 1, feature_group_count = 2"), ["2x4x6", "3x3x2", "2x2x4"]),
        (convolution("batch_group_count = 2, feature_group_count = 1"), ["4x4x3", "3x3x2", "2x2x4"]),
    ];
    for (op, dims) in cases {
        for right in ["i8:f32, 0.5", "u8:f32, 0.25:100", "i4:f32, 4.0:-1", "i8:f32:2, {0.5:7, 2.0:-100}"] {
            for left in ["i8:f32, 0.5", "i8:f32, 0.25:-128", "u8:f32, 0.5:3"] {
                assert_eq!(multiplies(&op, dims, Some(left), right), S8);
            }
            assert_eq!(multiplies(&op, dims, None, right), F32);
        }
        assert_eq!(multiplies(&op, dims, None, "i8:f32:2, {0.5, 2.0}"), F32);
        assert_eq!(multiplies(&op, dims, Some("i16:f32, 0.5:300"), "i8:f32, 0.5"), F32);
    }
}

#[test]
fn scales_along_a_sum_are_applied_before_it() {
    let (dot, dims) = ("stablehlo.dot OPERANDS", ["3x2", "2x3", "3x3"]);
    assert_eq!(multiplies(dot, dims, Some("i8:f32, 0.5:1"), "i8:f32:0, {0.5, 2.0}"), F32);
}

!byte = !quant.uniform<i8:f32, 0.5:-3>
!narrow = !quant.uniform<u8<1:200>:f32, 0.25:130>
!columns = !quant.uniform<i8:f32:1, {0.5:1, 2.0:-2}>
!weights = !quant.uniform<i8:f32:1, {0.5, 2.0}>
!rows = !quant.uniform<i8:f32:0, {0.5:1, 2.0:-2}>
!nibbles = !quant.uniform<i4:f32:1, {0.5, 2.0}>
!sums = !quant.uniform<i32:f32:1, {0.25, 1.0}>
func.func @main() -> (tensor<2x2x!byte>, tensor<2x2x!narrow>, tensor<2x2xf32>, tensor<2x2x!sums>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x!byte>) {
  %x = stablehlo.constant dense<[[0.25, -1.0], [100.0, 2.2]]> : tensor<2x2xf32>
  %q = stablehlo.uniform_quantize %x : (tensor<2x2xf32>) -> tensor<2x2x!byte>
  %again = stablehlo.uniform_quantize %q : (tensor<2x2x!byte>) -> tensor<2x2x!narrow>
  %w = stablehlo.constant() <{value = dense<[[3, -1], [-1, 0]]> : tensor<2x2xi8>}> : () -> tensor<2x2x!columns>
  %turned = stablehlo.transpose %w, dims = [1, 0] : (tensor<2x2x!columns>) -> tensor<2x2x!rows>
  %floats = stablehlo.uniform_dequantize %turned : (tensor<2x2x!rows>) -> tensor<2x2xf32>
  %v = stablehlo.uniform_quantize %w : (tensor<2x2x!columns>) -> tensor<2x2x!weights>
  %sums = stablehlo.dot_general %q, %v, contracting_dims = [1] x [0] : (tensor<2x2x!byte>, tensor<2x2x!weights>) -> tensor<2x2x!sums>
  %small = stablehlo.constant() <{value = dense<[[2, -8], [0, 7]]> : tensor<2x2xi4>}> : () -> tensor<2x2x!nibbles>
  %hybrid = stablehlo.dot_general %floats, %small, contracting_dims = [1] x [0] : (tensor<2x2xf32>, tensor<2x2x!nibbles>) -> tensor<2x2xf32>
  %twice = stablehlo.add %q, %q : tensor<2x2x!byte>
  %doubled = stablehlo.uniform_dequantize %twice : (tensor<2x2x!byte>) -> tensor<2x2xf32>
  %zero = stablehlo.constant() <{value = dense<-3> : tensor<i8>}> : () -> tensor<!byte>
  %total = stablehlo.reduce(%q init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x2x!byte>, tensor<!byte>) -> tensor<2x!byte>
  return %q, %again, %floats, %sums, %hybrid, %doubled, %total : tensor<2x2x!byte>, tensor<2x2x!narrow>, tensor<2x2xf32>, tensor<2x2x!sums>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x!byte>
}

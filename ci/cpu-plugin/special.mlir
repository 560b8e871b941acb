// The first two are imported as series with `fma`, and XLA gained an op for the third only lately.
func.func @main(%x: tensor<32xf32>) -> (tensor<32xf32>, tensor<32xf32>, tensor<32xf32>) {
  %bounded = stablehlo.tanh %x : tensor<32xf32>
  %normal = chlo.erf_inv %bounded : tensor<32xf32> -> tensor<32xf32>
  %tail = chlo.erfc %x : tensor<32xf32> -> tensor<32xf32>
  %area = chlo.asinh %x : tensor<32xf32> -> tensor<32xf32>
  return %normal, %tail, %area : tensor<32xf32>, tensor<32xf32>, tensor<32xf32>
}

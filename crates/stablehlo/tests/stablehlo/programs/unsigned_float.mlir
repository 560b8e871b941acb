func.func @main() -> (tensor<3xf8E5M3FNU>, tensor<3xf8E5M3FNU>) {
  %0 = stablehlo.constant dense<[0.0, 1.125, 114688.0]> : tensor<3xf8E5M3FNU>
  %1 = stablehlo.constant dense<[-0.0, 1.1875, 70000.0]> : tensor<3xf32>
  %2 = stablehlo.convert %1 : (tensor<3xf32>) -> tensor<3xf8E5M3FNU>
  return %0, %2 : tensor<3xf8E5M3FNU>, tensor<3xf8E5M3FNU>
}

"builtin.module"() ({
  "func.func"() <{function_type = () -> (tensor<3xf8E5M3FNU>, tensor<3xf8E5M3FNU>), sym_name = "main"}> ({
    %0 = "stablehlo.constant"() <{value = dense<[0.000000e+00, 1.125000e+00, 1.146880e+05]> : tensor<3xf8E5M3FNU>}> : () -> tensor<3xf8E5M3FNU>
    %1 = "stablehlo.constant"() <{value = dense<[-0.000000e+00, 1.187500e+00, 7.000000e+04]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %2 = "stablehlo.convert"(%1) : (tensor<3xf32>) -> tensor<3xf8E5M3FNU>
    "func.return"(%0, %2) : (tensor<3xf8E5M3FNU>, tensor<3xf8E5M3FNU>) -> ()
  }) : () -> ()
}) : () -> ()

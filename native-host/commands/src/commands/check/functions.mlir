func.func @main(%x: tensor<{n}x{n}xf32>) -> tensor<{n}x{n}xf32> {
  %0 = stablehlo.exponential %x : tensor<{n}x{n}xf32>
  %1 = stablehlo.sine %0 : tensor<{n}x{n}xf32>
  %2 = stablehlo.power %0, %1 : tensor<{n}x{n}xf32>
  %3 = stablehlo.log %2 : tensor<{n}x{n}xf32>
  %4 = stablehlo.tanh %3 : tensor<{n}x{n}xf32>
  %5 = stablehlo.rsqrt %0 : tensor<{n}x{n}xf32>
  %y = stablehlo.divide %4, %5 : tensor<{n}x{n}xf32>
  return %y : tensor<{n}x{n}xf32>
}

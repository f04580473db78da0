func.func @main(%x: tensor<16x{n}x{n}xf32>) -> tensor<16x{n}x{n}xf32> {
  %y = stablehlo.negate %x : tensor<16x{n}x{n}xf32>
  return %y : tensor<16x{n}x{n}xf32>
}

func.func @main(%x: tensor<{n}xf16>, %w: tensor<16x{n}x{n}xf16>) -> tensor<16x{n}xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [0] x [2]
    : (tensor<{n}xf16>, tensor<16x{n}x{n}xf16>) -> tensor<16x{n}xf32>
  return %y : tensor<16x{n}xf32>
}

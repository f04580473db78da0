func.func @main(%q: tensor<2x{n}x64xf16>, %k: tensor<2x{n}x64xf16>, %v: tensor<2x{n}x64xf16>) -> tensor<2x{n}x64xf32> {
  %s = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2]
    : (tensor<2x{n}x64xf16>, tensor<2x{n}x64xf16>) -> tensor<2x{n}x{n}xf32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %peak = stablehlo.reduce(%s init: %least) applies stablehlo.maximum across dimensions = [2]
    : (tensor<2x{n}x{n}xf32>, tensor<f32>) -> tensor<2x{n}xf32>
  %peaks = stablehlo.broadcast_in_dim %peak, dims = [0, 1] : (tensor<2x{n}xf32>) -> tensor<2x{n}x{n}xf32>
  %d = stablehlo.subtract %s, %peaks : tensor<2x{n}x{n}xf32>
  %e = stablehlo.exponential %d : tensor<2x{n}x{n}xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [2]
    : (tensor<2x{n}x{n}xf32>, tensor<f32>) -> tensor<2x{n}xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : (tensor<2x{n}xf32>) -> tensor<2x{n}x{n}xf32>
  %p = stablehlo.divide %e, %sums : tensor<2x{n}x{n}xf32>
  %h = stablehlo.convert %p : (tensor<2x{n}x{n}xf32>) -> tensor<2x{n}x{n}xf16>
  %y = stablehlo.dot_general %h, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1]
    : (tensor<2x{n}x{n}xf16>, tensor<2x{n}x64xf16>) -> tensor<2x{n}x64xf32>
  return %y : tensor<2x{n}x64xf32>
}

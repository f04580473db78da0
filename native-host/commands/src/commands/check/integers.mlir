func.func @main(%x: tensor<{n}x{n}xf32>) -> (tensor<{n}x{n}xi64>, tensor<{n}x{n}xi8>) {
  %bits = stablehlo.bitcast_convert %x : (tensor<{n}x{n}xf32>) -> tensor<{n}x{n}xi32>
  %bytes = stablehlo.convert %bits : (tensor<{n}x{n}xi32>) -> tensor<{n}x{n}xi8>
  %sums = stablehlo.dot_general %bytes, %bytes, contracting_dims = [1] x [1]
    : (tensor<{n}x{n}xi8>, tensor<{n}x{n}xi8>) -> tensor<{n}x{n}xi32>
  %wide = stablehlo.convert %sums : (tensor<{n}x{n}xi32>) -> tensor<{n}x{n}xi64>
  %y = stablehlo.multiply %wide, %wide : tensor<{n}x{n}xi64>
  return %y, %bytes : tensor<{n}x{n}xi64>, tensor<{n}x{n}xi8>
}

func.func @main(%x: tensor<{n}x{n}xf32>) -> (tensor<{n}x8xi32>, tensor<i32>) {
  %top, %at = chlo.top_k(%x, k = 8) : tensor<{n}x{n}xf32> -> (tensor<{n}x8xf32>, tensor<{n}x8xi32>)
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %best:2 = stablehlo.reduce(%top init: %least), (%at init: %zero) across dimensions = [0, 1]
    : (tensor<{n}x8xf32>, tensor<{n}x8xi32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
   reducer(%a: tensor<f32>, %b: tensor<f32>) (%i: tensor<i32>, %j: tensor<i32>) {
    %wins = stablehlo.compare GT, %b, %a : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %is_nan = stablehlo.compare NE, %b, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %is_number = stablehlo.compare EQ, %a, %a : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %first_nan = stablehlo.and %is_nan, %is_number : tensor<i1>
    %takes = stablehlo.or %wins, %first_nan : tensor<i1>
    %value = stablehlo.select %takes, %b, %a : tensor<i1>, tensor<f32>
    %place = stablehlo.select %takes, %j, %i : tensor<i1>, tensor<i32>
    stablehlo.return %value, %place : tensor<f32>, tensor<i32>
  }
  return %at, %best#1 : tensor<{n}x8xi32>, tensor<i32>
}

/** Small models, with answers that are worked out here. All values are small integers, so every sum is exact. */

export const SIZE = 192;
const MATRIX = `tensor<${SIZE}x${SIZE}xf32>`;

/** `max(x w v, 0)`: large enough to be shared between threads. */
export const LAYERS = `func.func @main(%w: ${MATRIX} loc("w"), %v: ${MATRIX} loc("v"), %x: ${MATRIX} loc("x")) -> ${MATRIX} {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (${MATRIX}, ${MATRIX}) -> ${MATRIX}
  %1 = stablehlo.dot_general %0, %v, contracting_dims = [1] x [0] : (${MATRIX}, ${MATRIX}) -> ${MATRIX}
  %zero = stablehlo.constant dense<0.0> : ${MATRIX}
  %2 = stablehlo.maximum %1, %zero : ${MATRIX}
  return %2 : ${MATRIX}
}`;

export function matrix(seed: number): Float32Array {
  return Float32Array.from({ length: SIZE * SIZE }, (_, n) => ((n * seed + (n >> 5)) % 7) - 3);
}

export function product(a: Float32Array, b: Float32Array): Float32Array {
  return a.map((_, n) => {
    const [row, column] = [a.subarray(n - (n % SIZE)).subarray(0, SIZE), n % SIZE];
    return row.reduce((sum, value, k) => sum + value * (b[k * SIZE + column] ?? NaN), 0);
  });
}

export function layers(x: Float32Array): Float32Array {
  return product(product(x, matrix(2)), matrix(3)).map((value) => Math.max(value, 0));
}

/** `w` and `v` as a `.safetensors` file. */
export function weights(): Uint8Array {
  const bytes = 4 * SIZE * SIZE;
  const tensor = (n: number) => ({ dtype: "F32", shape: [SIZE, SIZE], data_offsets: [n * bytes, (n + 1) * bytes] });
  const header = Buffer.from(JSON.stringify({ w: tensor(0), v: tensor(1) }));
  const parts = [BigUint64Array.of(BigInt(header.length)), matrix(2), matrix(3)].map((part) =>
    Buffer.from(part.buffer),
  );
  return Buffer.concat(parts.toSpliced(1, 0, header));
}

/** The steps that the Collatz sequence takes from a number to 1. */
export const COLLATZ = `func.func @main(%start: tensor<i64>) -> tensor<i32> {
  %none = stablehlo.constant dense<0> : tensor<i32>
  %step = stablehlo.constant dense<1> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i64>
  %two = stablehlo.constant dense<2> : tensor<i64>
  %three = stablehlo.constant dense<3> : tensor<i64>
  %end:2 = stablehlo.while(%n = %start, %count = %none) : tensor<i64>, tensor<i32>
  cond {
    %more = stablehlo.compare GT, %n, %one : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %rest = stablehlo.remainder %n, %two : tensor<i64>
    %odd = stablehlo.convert %rest : (tensor<i64>) -> tensor<i32>
    %next = "stablehlo.case"(%odd) ({
      %half = stablehlo.divide %n, %two : tensor<i64>
      stablehlo.return %half : tensor<i64>
    }, {
      %triple = stablehlo.multiply %n, %three : tensor<i64>
      %up = stablehlo.add %triple, %one : tensor<i64>
      stablehlo.return %up : tensor<i64>
    }) : (tensor<i32>) -> tensor<i64>
    %counted = stablehlo.add %count, %step : tensor<i32>
    stablehlo.return %next, %counted : tensor<i64>, tensor<i32>
  }
  return %end#1 : tensor<i32>
}`;

/** The sums of two vectors of any one length, and the total of those. */
export const SUMS = `func.func @main(%a: tensor<?xi32> loc("a"), %b: tensor<?xi32> loc("b")) -> (tensor<?xi32>, tensor<i32>) {
  %c = stablehlo.add %a, %b : tensor<?xi32>
  %seven = stablehlo.constant dense<7> : tensor<i32>
  %total = stablehlo.reduce(%c init: %seven) applies stablehlo.add across dimensions = [0]
    : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
  return %c, %total : tensor<?xi32>, tensor<i32>
}`;

/** `-a` if `which` is 0, and otherwise `a + b`, for which alone the lengths must agree. */
export const EITHER = `func.func @main(%which: tensor<i32>, %a: tensor<?xi32> loc("a"), %b: tensor<?xi32> loc("b")) -> tensor<?xi32> {
  %c = "stablehlo.case"(%which) ({
    %minus = stablehlo.negate %a : tensor<?xi32>
    stablehlo.return %minus : tensor<?xi32>
  }, {
    %sum = stablehlo.add %a, %b : tensor<?xi32>
    stablehlo.return %sum : tensor<?xi32>
  }) : (tensor<i32>) -> tensor<?xi32>
  return %c : tensor<?xi32>
}`;

/** A vector of ones. */
export function ones(length: number): { data: Int32Array; shape: number[] } {
  return { data: new Int32Array(length).fill(1), shape: [length] };
}

/** One op on one vector. */
export function unary(op: string, type: string, name = "main"): string {
  return `func.func public @${name}(%x: tensor<${type}> loc("x")) -> tensor<${type}> {
  %y = stablehlo.${op} %x : tensor<${type}>
  return %y : tensor<${type}>
}`;
}

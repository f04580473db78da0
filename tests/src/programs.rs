//! Programs that reach each part of the GPU schedule. Those of a seed give exact results, in any order of summing.

use std::fmt::Write;

/// Applies each op to `%x`, which has four elements.
pub fn math(dtype: &str, ops: &[&str]) -> String {
    let ty = format!("tensor<4x{dtype}>");
    let mut body = String::new();
    for (number, op) in ops.iter().enumerate() {
        let (operands, result) = match *op {
            "add" | "power" | "atan2" | "remainder" => ("%x, %x", String::new()),
            "erf" | "erfc" => ("%x", format!(" -> {ty}")),
            _ => ("%x", String::new()),
        };
        let dialect = if result.is_empty() { "stablehlo" } else { "chlo" };
        writeln!(body, "  %{number} = {dialect}.{op} {operands} : {ty}{result}").unwrap();
    }
    let results: Vec<String> = (0..ops.len()).map(|number| format!("%{number}")).collect();
    let (results, types) = (results.join(", "), vec![ty.clone(); ops.len()].join(", "));
    format!("func.func @main(%x: {ty}) -> ({types}) {{\n{body}  return {results} : {types}\n}}\n")
}

/// Every op that calls the device library.
pub const ROUTINES: [&str; 16] = [
    "sqrt",
    "rsqrt",
    "cbrt",
    "exponential",
    "exponential_minus_one",
    "log",
    "log_plus_one",
    "sine",
    "cosine",
    "tan",
    "tanh",
    "erf",
    "erfc",
    "power",
    "atan2",
    "remainder",
];

/// Defines `%NAME` as a matrix of scrambled integers from 0 to 7.
fn scrambled(name: &str, rows: u64, columns: u64, dtype: &str) -> String {
    let (flat, shape) = (format!("tensor<{}xui32>", rows * columns), format!("{rows}x{columns}"));
    format!(
        "%{name}0 = stablehlo.iota dim = 0 : {flat}
         %{name}1 = stablehlo.constant dense<2654435761> : {flat}
         %{name}2 = stablehlo.broadcast_in_dim %seed, dims = [] : (tensor<ui32>) -> {flat}
         %{name}3 = stablehlo.add %{name}0, %{name}2 : {flat}
         %{name}4 = stablehlo.multiply %{name}3, %{name}3 : {flat}
         %{name}5 = stablehlo.multiply %{name}4, %{name}1 : {flat}
         %{name}6 = stablehlo.constant dense<29> : {flat}
         %{name}7 = stablehlo.shift_right_logical %{name}5, %{name}6 : {flat}
         %{name}8 = stablehlo.reshape %{name}7 : ({flat}) -> tensor<{shape}xui32>
         %{name} = stablehlo.convert %{name}8 : (tensor<{shape}xui32>) -> tensor<{shape}x{dtype}>\n"
    )
}

/// A function of one `ui32`, whose result is `%r`.
fn seeded(result: &str, body: &str) -> String {
    format!("func.func @main(%seed: tensor<ui32>) -> tensor<{result}> {{\n{body}\nreturn %r : tensor<{result}>\n}}\n")
}

pub fn matmul([m, k, n]: [u64; 3], dtype: &str) -> String {
    let sum = if dtype == "i8" { "i32" } else { "f32" };
    let product = format!(
        "%p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
             : (tensor<{m}x{k}x{dtype}>, tensor<{k}x{n}x{dtype}>) -> tensor<{m}x{n}x{sum}>
         %r = stablehlo.negate %p : tensor<{m}x{n}x{sum}>"
    );
    seeded(&format!("{m}x{n}x{sum}"), &(scrambled("a", m, k, dtype) + &scrambled("b", k, n, dtype) + &product))
}

/// Each element less the sum along its row, or along its column.
pub fn centre([rows, columns]: [u64; 2], axis: usize) -> String {
    let (all, sums) = (format!("tensor<{rows}x{columns}xf32>"), format!("tensor<{}xf32>", [columns, rows][axis]));
    let body = format!(
        "%zero = stablehlo.constant dense<0.0> : tensor<f32>
         %s = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [{axis}]
             : ({all}, tensor<f32>) -> {sums}
         %w = stablehlo.broadcast_in_dim %s, dims = [{}] : ({sums}) -> {all}
         %r = stablehlo.subtract %a, %w : {all}",
        1 - axis
    );
    seeded(&format!("{rows}x{columns}xf32"), &(scrambled("a", rows, columns, "f32") + &body))
}

pub fn cumulative_sum([rows, columns]: [u64; 2]) -> String {
    let all = format!("tensor<{rows}x{columns}xi32>");
    let body = format!(
        "%zero = stablehlo.constant dense<0> : tensor<i32>
         %r = \"stablehlo.reduce_window\"(%a, %zero) <{{window_dimensions = array<i64: 1, {columns}>,
             padding = dense<[[0, 0], [{}, 0]]> : tensor<2x2xi64>}}> ({{
           ^bb0(%x: tensor<i32>, %y: tensor<i32>):
             %z = stablehlo.add %x, %y : tensor<i32>
             stablehlo.return %z : tensor<i32>
         }}) : ({all}, tensor<i32>) -> {all}",
        columns - 1
    );
    seeded(&format!("{rows}x{columns}xi32"), &(scrambled("a", rows, columns, "i32") + &body))
}

/// Where each element of a sorted row came from. Most keys are tied, so this shows whether the sort is stable.
pub fn argsort([rows, columns]: [u64; 2]) -> String {
    let (keys, places) = (format!("tensor<{rows}x{columns}xf64>"), format!("tensor<{rows}x{columns}xi64>"));
    let body = format!(
        "%i = stablehlo.iota dim = 1 : {places}
         %k, %r = \"stablehlo.sort\"(%a, %i) <{{dimension = 1 : i64, is_stable = true}}> ({{
           ^bb0(%x: tensor<f64>, %y: tensor<f64>, %p: tensor<i64>, %q: tensor<i64>):
             %z = stablehlo.compare LT, %x, %y : (tensor<f64>, tensor<f64>) -> tensor<i1>
             stablehlo.return %z : tensor<i1>
         }}) : ({keys}, {places}) -> ({keys}, {places})"
    );
    seeded(&format!("{rows}x{columns}xi64"), &(scrambled("a", rows, columns, "f64") + &body))
}

/// Where each row first has its greatest element. Most are tied.
pub fn argmax([rows, columns]: [u64; 2]) -> String {
    let (keys, places) = (format!("tensor<{rows}x{columns}xf32>"), format!("tensor<{rows}x{columns}xi32>"));
    let body = format!(
        "%i = stablehlo.iota dim = 1 : {places}
         %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
         %zero = stablehlo.constant dense<0> : tensor<i32>
         %k, %r = \"stablehlo.reduce\"(%a, %i, %least, %zero) <{{dimensions = array<i64: 1>}}> ({{
           ^bb0(%x: tensor<f32>, %p: tensor<i32>, %y: tensor<f32>, %q: tensor<i32>):
             %above = stablehlo.compare GT, %x, %y : (tensor<f32>, tensor<f32>) -> tensor<i1>
             %nan = stablehlo.compare NE, %x, %x : (tensor<f32>, tensor<f32>) -> tensor<i1>
             %wins = stablehlo.or %above, %nan : tensor<i1>
             %tied = stablehlo.compare EQ, %x, %y : (tensor<f32>, tensor<f32>) -> tensor<i1>
             %before = stablehlo.compare LT, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
             %first = stablehlo.and %tied, %before : tensor<i1>
             %stays = stablehlo.or %wins, %first : tensor<i1>
             %z = stablehlo.select %wins, %x, %y : tensor<i1>, tensor<f32>
             %s = stablehlo.select %stays, %p, %q : tensor<i1>, tensor<i32>
             stablehlo.return %z, %s : tensor<f32>, tensor<i32>
         }}) : ({keys}, {places}, tensor<f32>, tensor<i32>) -> (tensor<{rows}xf32>, tensor<{rows}xi32>)"
    );
    seeded(&format!("{rows}xi32"), &(scrambled("a", rows, columns, "f32") + &body))
}

/// Attention over f16, whose results are not exact.
pub fn attention([queries, keys, width]: [u64; 3]) -> String {
    let (scores, rows) = (format!("tensor<{queries}x{keys}xf32>"), format!("tensor<{queries}xf32>"));
    let (weights, memory) = (format!("tensor<{queries}x{keys}xf16>"), format!("tensor<{keys}x{width}xf16>"));
    let body = format!(
        "%dots = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1]
             : (tensor<{queries}x{width}xf16>, {memory}) -> {scores}
         %scale = stablehlo.constant dense<0.03> : {scores}
         %s = stablehlo.multiply %dots, %scale : {scores}
         %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
         %peak = stablehlo.reduce(%s init: %least) applies stablehlo.maximum across dimensions = [1]
             : ({scores}, tensor<f32>) -> {rows}
         %peaks = stablehlo.broadcast_in_dim %peak, dims = [0] : ({rows}) -> {scores}
         %d = stablehlo.subtract %s, %peaks : {scores}
         %e = stablehlo.exponential %d : {scores}
         %zero = stablehlo.constant dense<0.0> : tensor<f32>
         %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1]
             : ({scores}, tensor<f32>) -> {rows}
         %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : ({rows}) -> {scores}
         %p = stablehlo.divide %e, %sums : {scores}
         %h = stablehlo.convert %p : ({scores}) -> {weights}
         %r = stablehlo.dot_general %h, %k, contracting_dims = [1] x [0]
             : ({weights}, {memory}) -> tensor<{queries}x{width}xf32>"
    );
    let sides = scrambled("q", queries, width, "f16") + &scrambled("k", keys, width, "f16");
    seeded(&format!("{queries}x{width}xf32"), &(sides + &body))
}

/// All but the products of 16-bit floats.
pub fn assorted() -> Vec<String> {
    let products = [([70, 35, 67], "f32"), ([5, 40, 130], "i8"), ([72, 40, 64], "f32"), ([1, 520, 72], "f32")];
    let products = products.map(|(sizes, dtype)| matmul(sizes, dtype));
    let folds = [centre([11, 700], 1), centre([300, 45], 0), centre([1, 140_000], 1), cumulative_sum([3, 1000])];
    // The longer rows exceed workgroup memory.
    [&products[..], &folds, &[argmax([3, 5000]), argsort([21, 37]), argsort([2, 1700])]].concat()
}

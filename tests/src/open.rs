//! Models with open shapes, and what the command must do with them on every target.

use std::process::{Command, Output};

use crate::{Build, Folder, assert_says};

/// Like attention, and exact on small whole numbers. Its last result has a shape that no input has.
pub const ATTEND: &str = r#"
func.func @main(%q: tensor<?x4xf32> loc("q"), %k: tensor<?x4xf32> loc("k"), %v: tensor<?x4xf32> loc("v"))
    -> (tensor<?x4xf32>, tensor<?xf32>, tensor<?x4xf32>) {
  %scores = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1]
      : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x?xf32>
  %weights = stablehlo.abs %scores : tensor<?x?xf32>
  %mixed = stablehlo.dot_general %weights, %v, contracting_dims = [1] x [0]
      : (tensor<?x?xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  %floor = stablehlo.constant dense<-1.0> : tensor<f32>
  %most = stablehlo.reduce(%weights init: %floor) applies stablehlo.maximum across dimensions = [1]
      : (tensor<?x?xf32>, tensor<f32>) -> tensor<?xf32>
  %both = stablehlo.concatenate %q, %k, dim = 0 : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  return %mixed, %most, %both : tensor<?x4xf32>, tensor<?xf32>, tensor<?x4xf32>
}"#;

/// Only its first branch needs the two to have one length.
pub const MAYBE_ADD: &str = r#"
func.func @main(%add: tensor<i1>, %a: tensor<?xi32> loc("a"), %b: tensor<?xi32> loc("b")) -> tensor<?xi32> {
  %y = "stablehlo.if"(%add) ({
    %sum = stablehlo.add %a, %b : tensor<?xi32>
    stablehlo.return %sum : tensor<?xi32>
  }, {
    stablehlo.return %a : tensor<?xi32>
  }) : (tensor<i1>) -> tensor<?xi32>
  return %y : tensor<?xi32>
}"#;

/// Its input and result are small, and it works on a square of that side.
pub const SQUARE: &str = r#"
func.func @main(%x: tensor<?xf32> loc("x")) -> tensor<?xf32> {
  %square = stablehlo.dot_general %x, %x, contracting_dims = [] x [] : (tensor<?xf32>, tensor<?xf32>) -> tensor<?x?xf32>
  %sorted = "stablehlo.sort"(%square) <{dimension = 0 : i64}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<?x?xf32>) -> tensor<?x?xf32>
  %y = stablehlo.dot_general %sorted, %x, contracting_dims = [1] x [0]
      : (tensor<?x?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}"#;

/// A folder with those three as `attend.mlir`, `maybe.mlir` and `square.mlir`.
pub fn folder(build: Build) -> Folder {
    let files = [("attend.mlir", ATTEND), ("maybe.mlir", MAYBE_ADD), ("square.mlir", SQUARE)];
    Folder::with_build(build, &files.map(|(name, text)| (name, text.as_bytes())))
}

/// The options that give [`ATTEND`] inputs of so many rows.
pub fn rows(counts: [u64; 3]) -> String {
    let input = |(rows, step): (u64, u64)| {
        let values = (0..4 * rows).map(|n| (n * n * step % 7) as i64 - 3);
        format!(" --input {rows}x4xf32={}", davit_ir::text::join(values, ","))
    };
    counts.into_iter().zip(1..).map(input).collect()
}

/// Compiles each model once for `target`, and has `execute` run it at many shapes with these `options`.
pub fn check(target: &str, options: &str, execute: impl Fn(&mut Command) -> Output) {
    let folder = folder(Build::Native);
    for model in ["attend.mlir --dim q.0=..300", "maybe.mlir", "square.mlir"] {
        let name = model.split('.').next().unwrap();
        folder.succeed(&format!("compile {model} --target {target} -o {name}.dvm"));
    }
    let run = |status: i32, arguments: &str| {
        let output = execute(&mut folder.command(&format!("run {arguments} --target {target} {options}")));
        let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{arguments:.200} on {target}\n{errors}");
        if status == 0 { printed } else { errors }
    };

    for [queries, keys] in [[0, 0], [1, 1], [0, 3], [3, 0], [7, 13], [70, 131]] {
        let inputs = rows([queries, keys, keys]);
        folder.succeed(&format!("run attend.mlir{inputs} --target interp -o expected.npz"));
        run(0, &format!("attend.dvm{inputs} -o got.npz"));
        assert!(folder.read("got.npz") == folder.read("expected.npz"), "{target} differs at {queries} and {keys}");
    }
    let disagreeing = run(1, &format!("attend.dvm{}", rows([2, 3, 5])));
    assert_says(&disagreeing, &["when `k` is a 3x4xf32 and `v` is a 5x4xf32", "must be equal"]);
    let unbounded = run(1, &format!("attend.dvm{}", rows([301, 1, 1])));
    assert_says(&unbounded, &["input `q`", "301x4xf32", "`q.0` must be from 0 to 300"]);

    let maybe = |status, add: bool, b: u64| {
        run(status, &format!("maybe.dvm --input bool={add} --input 2xi32=1,2 --input {b}xi32=5"))
    };
    assert_says(&maybe(0, true, 2), &["[6, 7]"]);
    assert_says(&maybe(0, false, 1), &["[1, 2]"]);
    assert_says(&maybe(1, true, 1), &["when `a` is a 2xi32 and `b` is a 1xi32", "must be equal"]);

    assert_says(&run(0, "square.dvm --input 3xf32=2,-1,1"), &["[-3.0, 6.0, 9.0]"]);
    assert_says(&run(1, "square.dvm --input 4000000xf32=1"), &["when `x` is a 4000000xf32"]);
}

//! What the command shows of the compiler's work: its reasons, and the code of the back ends that are Davit's own.

use davit_tests::{Build, Folder, assert_says, open};
use expect_test::expect_file;

const SMALL: &str = "func.func @main(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4xf32> {
  %p = stablehlo.multiply %x, %y : tensor<4x8xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.reduce(%p init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<4x8xf32>, tensor<f32>) -> tensor<4xf32>
  return %s : tensor<4xf32>
}";

const STRIDED: &str = "func.func @main(%x: tensor<1x33x33x32xf32>) -> tensor<1x16x16x32xf32> {
  %w = stablehlo.iota dim = 3 : tensor<3x3x32x32xf32>
  %c = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [2, 2]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x33x33x32xf32>, tensor<3x3x32x32xf32>) -> tensor<1x16x16x32xf32>
  %y = stablehlo.tanh %c : tensor<1x16x16x32xf32>
  return %y : tensor<1x16x16x32xf32>
}";

#[test]
fn explain_says_what_was_fused_and_why_a_fast_path_was_refused() {
    let folder = Folder::new(&[("strided.mlir", STRIDED.as_bytes())]);
    let text = folder.succeed("compile strided.mlir --target wasm --explain");
    assert_says(
        &text,
        &["target wasm", "convolution iota tanh", "epilogue: elementwise", "window does not slide by one"],
    );
    assert_eq!(folder.succeed("compile strided.mlir --target wasm --explain -o strided.wasm"), text);
    assert!(folder.path("strided.wasm").exists());
    assert_says(&folder.refuse("compile strided.mlir --target interp --explain"), &["no kernels to explain"]);
    assert_says(&folder.refuse("compile strided.mlir --explain -o -"), &["give the module a file"]);
}

#[test]
fn explain_takes_open_shapes_and_gpus() {
    let text = open::folder(Build::Native).succeed("compile attend.mlir --target cpu --target vulkan --explain");
    assert_says(&text, &["target cpu", "target vulkan", "at typical sizes", "workgroups of"]);
}

#[test]
fn webassembly_and_shaders_are_as_recorded() {
    let folder = Folder::new(&[("small.mlir", SMALL.as_bytes())]);
    expect_file!["snapshots/small.wat"].assert_eq(&folder.succeed("compile small.mlir --target wasm-simd --emit wat"));
    expect_file!["snapshots/small.wgsl"].assert_eq(&folder.succeed("compile small.mlir --target webgpu --emit wgsl"));
}

//! Shaders take open shapes.

use davit_tests::open;

use crate::{assert_says, ending, folder_with, validated};

#[test]
fn on_vulkan_base() {
    open::check("vulkan-base", "", validated);
}

#[test]
fn on_vulkan_full() {
    open::check("vulkan-full", "", validated);
}

#[test]
fn on_webgpu() {
    open::check("webgpu", "", validated);
}

#[test]
fn a_grid_is_folded_when_a_call_has_many_tiles() {
    let folder = folder_with(
        "func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
           %y = stablehlo.negate %x : tensor<?xi32>
           return %y : tensor<?xi32>
         }",
    );
    folder.succeed("compile model.mlir --target webgpu -o model.dvm");
    assert_says(&folder.succeed("compile model.mlir --target webgpu --emit wgsl"), &["var<storage> "]);
    ending(0, &mut folder.command("run model.dvm --input 17000001xi32=1 -o y.npy"));
    let saved = folder.read("y.npy");
    assert!(saved[saved.len() - 4 * 17_000_001..].iter().all(|&byte| byte == 255));
}

/// Subtraction cannot be regrouped, so one thread does it all.
#[test]
fn a_call_that_lavapipe_would_cut_short_is_refused() {
    let folder = folder_with(
        "func.func @main(%x: tensor<?xi32> loc(\"x\"), %init: tensor<i32>) -> tensor<i32> {
           %y = stablehlo.reduce(%x init: %init) applies stablehlo.subtract across dimensions = [0]
               : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
           return %y : tensor<i32>
         }",
    );
    folder.succeed("compile model.mlir --target vulkan -o model.dvm");
    let run = |status, length: u64| {
        ending(status, &mut folder.command(&format!("run model.dvm --input {length}xi32=1 --input i32=0")))
    };
    assert_says(&run(0, 65_000), &["-65000"]);
    assert_says(&run(1, 66_000), &["`x` is a 66000xi32", "cuts them short"]);
}

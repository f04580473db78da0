//! Missing, lesser and failing devices, as `shim.c` makes lavapipe seem.

use std::process::Command;

use davit_tests::{Folder, programs};

use crate::{ENVIRONMENT, assert_says, ending, folder_with, validated};

const RUN: &str = "run model.mlir --target vulkan --input 4xf32=1";

fn with_shim(program: &str) -> Folder {
    let folder = folder_with(program);
    folder.write("shim.c", include_bytes!("shim.c"));
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Werror", "shim.c", "-o", "shim.so", "-ldl"]).current_dir(folder.path(""));
    assert!(cc.status().unwrap().success());
    folder
}

/// `fault` is as the shim describes it.
fn shimmed(folder: &Folder, fault: &str, arguments: &str) -> Command {
    let mut command = folder.command(arguments);
    command.env("DAVIT_VULKAN_LIBRARY", "./shim.so").env("FAULT", fault);
    command
}

#[test]
fn the_validation_layer_is_watching() {
    let output = shimmed(&with_shim(&programs::math("f32", &["add"])), "leak", RUN).envs(ENVIRONMENT).output().unwrap();
    assert_says(&String::from_utf8_lossy(&output.stdout), &["Validation Error", "has not been destroyed"]);
}

#[test]
fn a_missing_loader_driver_or_gpu_is_named() {
    let folder = folder_with(&programs::math("f32", &["add"]));
    let refusal = |variable: &str, value: &str| {
        let output = folder.command(RUN).env(variable, value).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    assert_says(&refusal("DAVIT_VULKAN_LIBRARY", "./none.so"), &["cannot load Vulkan", "none.so", "libvulkan1"]);
    assert_says(&refusal("DAVIT_VULKAN_LIBRARY", "libm.so.6"), &["cannot load Vulkan", "vkGetInstanceProcAddr"]);
    assert_says(&refusal("VK_ICD_FILENAMES", "./none.json"), &["Vulkan finds no GPU"]);
    assert_says(&refusal("DAVIT_VULKAN_DEVICE", "abacus"), &["`abacus`", "llvmpipe"]);
}

#[test]
fn a_lesser_gpu_gets_the_base_target_and_refuses_f64() {
    let folder = with_shim(&programs::math("i64", &["add"]));
    folder.succeed("compile model.mlir --target vulkan -o model.dvm");
    for model in ["model.mlir --target vulkan", "model.dvm"] {
        for fault in ["narrow", "small"] {
            let mut bench = shimmed(&folder, fault, &format!("bench {model} --iterations 1 --json"));
            assert_says(&ending(0, &mut bench), &["\"vulkan-base\""]);
        }
    }
    folder.write("model.mlir", programs::math("f64", &["add"]).as_bytes());
    let refusal = ending(1, &mut shimmed(&folder, "narrow", "run model.mlir --target vulkan --input 4xf64=1"));
    assert_says(&refusal, &["llvmpipe", "lacks: shaderFloat64"]);
}

#[test]
fn the_check_passes_a_sound_gpu_and_fails_one_that_gives_a_wrong_value() {
    let folder = with_shim("");
    let report = ending(0, &mut folder.command("doctor --check"));
    assert_says(&report, &["cpu: ", "vulkan-base: llvmpipe", "vulkan-full: ", "webgpu: ", "GFLOP/s", "GB/s"]);
    let output = validated(&mut shimmed(&folder, "skip", "doctor --check --target vulkan-base"));
    assert_says(&String::from_utf8_lossy(&output.stdout), &["WRONG element", "and should be"]);
    assert_says(&String::from_utf8_lossy(&output.stderr), &["programs failed the check"]);
    assert_eq!(output.status.code(), Some(1));
}

/// Whichever step fails, the error says why, and the layer finds nothing leaked.
#[test]
fn a_lost_device_and_exhausted_memory_are_errors() {
    let folder = with_shim(&programs::math("f32", &["add"]));
    for (fault, steps, message) in [("lose", 1, "the GPU was lost"), ("exhaust", 8, "out of GPU memory")] {
        for step in 0..steps {
            assert_says(&ending(1, &mut shimmed(&folder, &format!("{fault} {step}"), RUN)), &[message]);
        }
    }
}

/// Doubles `%x` three times in each of `%turns` turns.
fn nested_loops(turns: &str) -> String {
    let repeat = |name: &str, start: &str, bound: &str, body: &str| {
        format!(
            "%{name}:2 = stablehlo.while(%{name}_i = %zero, %{name}_x = {start}) : tensor<i32>, tensor<i32> cond {{
               %{name}_more = stablehlo.compare LT, %{name}_i, {bound} : (tensor<i32>, tensor<i32>) -> tensor<i1>
               stablehlo.return %{name}_more : tensor<i1>
             }} do {{
               %{name}_next = stablehlo.add %{name}_i, %one : tensor<i32>
               {body} : tensor<i32>, tensor<i32>
             }}"
        )
    };
    let double = "%twice = stablehlo.add %b_x, %b_x : tensor<i32>\n stablehlo.return %b_next, %twice";
    let outer =
        repeat("a", "%x", turns, &(repeat("b", "%a_x", "%three", double) + "\n stablehlo.return %a_next, %b#1"));
    format!(
        "func.func @main(%x: tensor<i32>) -> tensor<i32> {{
           %zero = stablehlo.constant dense<0> : tensor<i32>
           %one = stablehlo.constant dense<1> : tensor<i32>
           %three = stablehlo.constant dense<3> : tensor<i32>
           %many = stablehlo.constant dense<1000000> : tensor<i32>
           {outer}
           return %a#1 : tensor<i32>
         }}"
    )
}

#[test]
fn only_a_loop_that_data_steers_cuts_a_submission() {
    for (turns, result, submissions) in [("%three", "1024", 1), ("%x", "128", 4)] {
        let folder = with_shim(&nested_loops(turns));
        let printed = ending(0, &mut shimmed(&folder, "count", "run model.mlir --target vulkan --input i32=2"));
        assert_says(&printed, &[result]);
        assert_eq!(folder.read("calls.log").iter().filter(|&&letter| letter == b'S').count(), submissions);
    }
}

#[test]
fn a_loop_too_long_to_count_leaves_its_inner_loop_counted() {
    let folder = folder_with(&nested_loops("%many"));
    ending(0, &mut folder.command("compile model.mlir --target webgpu -o model.dvm"));
    let module = String::from_utf8_lossy(&folder.read("model.dvm")).into_owned();
    assert_says(&module, &["\"turns\":3"]);
}

#[test]
fn a_call_is_one_submission_and_is_recorded_once() {
    let folder = with_shim(&programs::matmul([9, 8, 7], "f32"));
    let log = |arguments: &str| {
        ending(0, &mut shimmed(&folder, "count", &format!("{arguments} model.mlir --target vulkan --input ui32=1")));
        String::from_utf8(folder.read("calls.log")).unwrap()
    };
    assert_eq!(log("run"), "RS");
    let repeated = log("bench --iterations 5");
    assert!(repeated.starts_with("RSSSSSS") && repeated.matches('R').count() == 1, "{repeated}");
}

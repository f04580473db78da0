//! Runs code through HIP.

use std::path::Path;

use crate::libraries::debian_prefix;
use crate::schedule::{agrees, attends};
use crate::{assert_says, folder_with, link_libraries, programs, staged};

/// The elements of every result that `davit run` printed.
fn numbers(printed: &str) -> Vec<f64> {
    let rows = printed.lines().filter_map(|line| line.strip_prefix('[')?.strip_suffix(']'));
    rows.flat_map(|row| row.split(", ")).map(|number| number.parse().unwrap()).collect()
}

fn refusal_with(variable: &str, value: &str) -> String {
    let folder = folder_with(&programs::math("f32", &["add"]));
    let output =
        folder.command("run model.mlir --target rocm-gfx1100 --input 4xf32=1").env(variable, value).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn without_hip_a_module_runs_only_if_it_has_other_code() {
    assert_says(&refusal_with("DAVIT_HIP_LIBRARY", "./none.so"), &["cannot load HIP", "none.so", "install ROCm"]);
    assert_says(&refusal_with("DAVIT_HIP_LIBRARY", "libm.so.6"), &["cannot load HIP", "undefined symbol: hip"]);

    let folder = folder_with(&programs::math("f32", &["add"]));
    folder.succeed("compile model.mlir --target rocm-gfx1100 --target cpu -o model.dvm");
    let output =
        folder.command("run model.dvm --input 4xf32=1").env("DAVIT_HIP_LIBRARY", "./none.so").output().unwrap();
    assert_eq!(numbers(&String::from_utf8_lossy(&output.stdout)), [2.0; 4]);
}

#[test]
#[ignore = "needs a gfx1100"]
fn the_driver_chooses_the_code_for_the_chip_that_is_there() {
    assert_says(&refusal_with("HIP_VISIBLE_DEVICES", "-1"), &["finds no GPU", "HIP_VISIBLE_DEVICES"]);
    let folder = folder_with(&programs::math("f32", &["add"]));
    folder.succeed("compile model.mlir --target rocm-* --target cpu -o model.dvm");
    assert_says(&folder.succeed("bench model.dvm --iterations 2 --profile --json"), &["\"rocm-gfx1100\""]);
    let refusal = folder.refuse("run model.dvm --target rocm-gfx90a --input 4xf32=1");
    assert_says(&refusal, &["the code is for rocm-gfx90a, but this machine has gfx1100", "--target rocm-gfx1100"]);
}

#[test]
#[ignore = "needs a gfx1100"]
fn products_folds_and_sorts_agree() {
    // In the last, only some threads store a result, but all must multiply.
    let halves = [([70, 35, 67], "f16"), ([5, 9, 20], "bf16"), ([1030, 24, 1024], "f16"), ([4, 6, 5], "f16")];
    let halves = halves.map(|(sizes, dtype)| programs::matmul(sizes, dtype));
    programs::assorted().iter().chain(&halves).for_each(|program| agrees(program, &["--target rocm-gfx1100"]));
    attends(&["--target rocm-gfx1100"]);
}

#[test]
#[ignore = "needs a gfx1100"]
fn the_check_passes() {
    assert_says(&folder_with("").succeed("doctor --check --target rocm-gfx1100"), &["attention", "GFLOP/s"]);
}

#[test]
#[ignore = "needs a gfx1100"]
fn the_math_options_change_results() {
    let folder = folder_with(&programs::math("f32", &["add", "sqrt", "sine"]));
    let run = |options: &str| {
        let printed =
            folder.succeed(&format!("run model.mlir --target rocm-gfx1100 --input 4xf32=1e-40,2,inf,0 {options}"));
        numbers(&printed).into_iter().map(|number| number as f32).collect::<Vec<f32>>()
    };
    let (denormal, plain) = (1e-40f32, run(""));
    assert_eq!([plain[0], plain[4], plain[5]], [denormal + denormal, denormal.sqrt(), 2f32.sqrt()]);
    let flushed = run("--flush-denormals");
    assert_eq!([flushed[0], flushed[4], flushed[5]], [0.0, 0.0, plain[5]]);
    assert!(run("--approx-sqrt")[5].to_bits().abs_diff(plain[5].to_bits()) <= 1);
    // The routine no longer looks for an infinity.
    assert!(plain[10].is_nan() && !run("--finite-math")[10].is_nan());
}

#[test]
#[ignore = "needs a gfx1100"]
fn a_product_rounded_to_f16_keeps_the_sign_of_zero() {
    let folder = folder_with(
        "func.func @main(%x: tensor<2xf16>, %y: tensor<2xf16>) -> tensor<2xf16> {
           %0 = stablehlo.multiply %x, %y : tensor<2xf16>
           return %0 : tensor<2xf16>
         }",
    );
    let printed = folder.succeed("run model.mlir --target rocm-gfx1100 --input 2xf16=-1,1 --input 2xf16=0");
    assert_says(&printed, &["[-0.0, 0.0]"]);
}

/// Compares every routine with the interpreter, to within 16 units of the last place.
fn routines_agree(options: &str) {
    for (dtype, epsilon) in [("f32", f32::EPSILON.into()), ("f64", f64::EPSILON)] {
        let folder = folder_with(&programs::math(dtype, &programs::ROUTINES));
        let run = |options: &str| {
            numbers(&folder.succeed(&format!("run model.mlir --input 4x{dtype}=0.01,0.7,2.5,8 {options}")))
        };
        let (got, expected) = (run(&format!("--target rocm-gfx1100 {options}")), run("--target interp"));
        assert_eq!(got.len(), 4 * programs::ROUTINES.len());
        for (position, (got, expected)) in got.into_iter().zip(expected).enumerate() {
            let op = programs::ROUTINES[position / 4];
            assert!(
                (got - expected).abs() <= 16.0 * epsilon * expected.abs(),
                "{op} of {dtype}: {got}, not {expected}"
            );
        }
    }
}

#[test]
#[ignore = "needs a gfx1100"]
fn the_shipped_routines_and_davits_own_are_accurate() {
    ["--code-object-version 4", "--code-object-version 6", "--no-device-libs"].into_iter().for_each(routines_agree);
}

#[test]
#[ignore = "needs a gfx1100, and Debian's device libraries"]
fn debians_routines_are_accurate_once_they_are_told_of_the_chip() {
    let folder = tempfile::tempdir().unwrap();
    let debian = Path::new(&debian_prefix()).join(format!("lib/{}-linux-gnu/amdgcn/bitcode", std::env::consts::ARCH));
    link_libraries(&debian, folder.path(), |_| true);
    link_libraries(&staged(), folder.path(), |name| name == "oclc_isa_version_1100.bc");
    routines_agree(&format!("--rocm-device-lib-path {}", folder.path().display()));
}

#[test]
#[ignore = "needs a gfx1100"]
fn one_module_runs_at_any_shapes() {
    davit_tests::open::check("rocm-gfx1100", "", |command| command.output().unwrap());
}

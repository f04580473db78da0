//! The target `vm` runs every chip's schedule, and finds no race and the interpreter's results.

use crate::{assert_says, folder_with, programs};

/// Runs a seeded program with each of the options, and compares the results with the interpreter's.
#[track_caller]
pub fn agrees(program: &str, options: &[&str]) {
    let folder = folder_with(program);
    let results = |options: &str| {
        folder.succeed(&format!("run model.mlir --input ui32=7 -o results.npz {options}"));
        folder.read("results.npz")
    };
    let expected = results("--target interp");
    options.iter().for_each(|options| assert!(results(options) == expected, "{options} differs on\n{program}"));
}

#[test]
fn products_folds_and_sorts_agree() {
    for program in programs::assorted() {
        agrees(&program, &["--target vm", "--target vm --schedule rocm-gfx942"]);
    }
}

#[test]
fn every_kind_of_matrix_instruction_agrees() {
    let schedules = ["gfx90a", "gfx1100", "gfx1100 --wavefront-size 64", "gfx1201", "gfx1201 --wavefront-size 64"];
    let options = schedules.map(|chip| format!("--target vm --schedule rocm-{chip}"));
    for (sizes, dtype) in [
        ([70, 35, 67], "f16"),
        ([5, 9, 20], "bf16"),
        ([72, 40, 64], "f16"),
        ([2, 256, 24], "f16"),
        ([20, 80, 32], "i8"),
    ] {
        agrees(&programs::matmul(sizes, dtype), &options.each_ref().map(String::as_str));
    }
}

/// Runs attention with each of the options. Its weights are rounded to f16, and its values are below 8.
#[track_caller]
pub fn attends(options: &[&str]) {
    for sizes in [[70, 150, 64], [33, 47, 40]] {
        let folder = folder_with(&programs::attention(sizes));
        let results = |options: &str| {
            folder.succeed(&format!("run model.mlir --input ui32=7 -o results.npy {options}"));
            let elements = folder
                .read("results.npy")
                .rchunks(4)
                .take((sizes[0] * sizes[2]) as usize)
                .map(Vec::from)
                .collect::<Vec<_>>();
            elements.into_iter().map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap()))
        };
        for options in options {
            assert!(results(options).zip(results("--target interp")).all(|(a, b)| (a - b).abs() < 0.01), "{options}");
        }
    }
}

#[test]
fn attention_is_one_kernel_that_stores_no_score() {
    let schedules = ["gfx942", "gfx1100", "gfx1201 --wavefront-size 64", "gfx1030"];
    attends(&schedules.map(|chip| format!("--target vm --schedule rocm-{chip}")).each_ref().map(String::as_str));
    let kernels = folder_with(&programs::attention([70, 150, 64]))
        .succeed("compile model.mlir --target rocm-gfx942 --emit kernel");
    assert!(kernels.contains("exp") && !kernels.contains("10500"), "{kernels}");
}

#[test]
fn a_row_and_its_sum_share_a_workgroup() {
    let kernels =
        folder_with(&programs::centre([64, 1024], 1)).succeed("compile model.mlir --target rocm-gfx1100 --emit kernel");
    assert_eq!(kernels.matches("kernel ").count(), 1, "{kernels}");
    assert_says(&kernels, &["tiles 64 threads 256", "barrier"]);
}

#[test]
fn a_module_for_the_vm_takes_any_schedule() {
    let folder = folder_with(&programs::math("f32", &["add"]));
    folder.succeed("compile model.mlir --target vm -o model.dvm");
    let run = "run model.dvm --input 4xf32=1,2,3,4";
    assert_says(&folder.succeed(&format!("{run} --target vm --schedule rocm-gfx950")), &["[2.0, 4.0, 6.0, 8.0]"]);
    assert_says(&folder.refuse(&format!("{run} --schedule rocm-gfx950")), &["--schedule goes with --target vm"]);
    assert_says(&folder.refuse(&format!("{run} --target vm --schedule interp")), &["interp has no schedule"]);
}

#[test]
fn open_shapes_stay_in_bounds_and_free_of_races() {
    davit_tests::open::check("vm", "--schedule rocm-gfx942", |command| command.output().unwrap());
}

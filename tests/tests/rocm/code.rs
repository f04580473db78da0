//! The code objects, as LLVM's own tools see them.

use std::process::Command;

use davit_tests::Folder;

use crate::{assert_says, folder_with, programs};

/// Compiles `model.mlir`, and gives what a tool says of the code object.
fn examine(folder: &Folder, target: &str, options: &str) -> impl Fn(&str) -> String + use<> {
    folder.succeed(&format!("compile model.mlir --target {target} {options} -o model.dvm"));
    folder.succeed("inspect model.dvm --extract code");
    let path = folder.path(format!("code/{target}/kernels.hsaco"));
    move |tool| {
        let mut words = tool.split(' ');
        let output = Command::new(words.next().unwrap()).args(words).arg(&path).output().unwrap();
        assert!(output.status.success(), "{tool}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

/// Compiles `model.mlir`, checks that the code object is whole and exports only kernels, and gives its metadata.
#[track_caller]
pub fn check_whole(folder: &Folder, target: &str, options: &str) -> String {
    let tool = examine(folder, target, options);
    let symbols = tool("llvm-nm --dynamic");
    let is_kernel =
        |line: &str| line.contains(" T davit_kernel_") || line.contains(" R davit_kernel_") && line.ends_with(".kd");
    assert!(!symbols.is_empty() && symbols.lines().all(is_kernel), "{target}:\n{symbols}");
    assert_eq!(tool("llvm-nm --undefined-only"), "");
    tool("llvm-readelf --file-header --notes").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn targets() -> Vec<String> {
    let listed = Folder::new(&[]).succeed("targets rocm-*");
    listed.lines().map(|line| line.split(' ').take(1).collect()).collect()
}

#[test]
fn every_chip_links_every_routine() {
    let folder = folder_with(&programs::math("f32", &programs::ROUTINES));
    assert!(targets().len() >= 8);
    for target in targets() {
        assert_says(&check_whole(&folder, &target, ""), &[&target.replace("rocm-", "amdgcn-amd-amdhsa--")]);
    }
    check_whole(&folder_with(&programs::math("f64", &programs::ROUTINES)), "rocm-gfx942", "");
}

#[test]
fn products_use_matrix_instructions_and_no_scratch() {
    let chips = targets().into_iter().map(|target| (target, "f16", ""));
    let others = [
        ("gfx90a", "bf16", ""),
        ("gfx1100", "bf16", "--wavefront-size 64"),
        ("gfx1201", "bf16", "--wavefront-size 64"),
        ("gfx942", "f32", ""),
        ("gfx1100", "f32", ""),
        ("gfx90a", "i8", ""),
        ("gfx950", "i8", ""),
        ("gfx1100", "i8", ""),
        ("gfx1201", "i8", ""),
        ("gfx1201", "i8", "--wavefront-size 64"),
    ];
    for (target, dtype, options) in
        chips.chain(others.map(|(chip, dtype, options)| (format!("rocm-{chip}"), dtype, options)))
    {
        let folder = folder_with(&programs::matmul([256, 200, 128], dtype));
        let tool = examine(&folder, &target, options);
        let notes = tool("llvm-readelf --notes");
        let scratch: Vec<&str> = notes.lines().filter(|line| line.contains(".private_segment_fixed_size:")).collect();
        assert!(!scratch.is_empty() && scratch.iter().all(|line| line.ends_with(" 0")), "{target}: {scratch:?}");
        let is_cdna = target.starts_with("rocm-gfx9");
        let instruction = if is_cdna { "v_mfma_" } else { "v_wmma_" };
        let expected = (is_cdna || dtype != "f32") && !target.starts_with("rocm-gfx103") && target != "rocm-gfx908";
        assert_eq!(tool("llvm-objdump --disassemble").contains(instruction), expected, "{target} {dtype}");
    }
}

#[test]
fn the_wave_size_and_the_version_are_as_asked() {
    let folder = folder_with(&programs::math("f32", &["tanh"]));
    // The ELF header numbers the versions from 2.
    for (wave, version) in [(32, 4), (64, 5), (32, 6)] {
        let options = format!("--wavefront-size {wave} --code-object-version {version}");
        let wanted = [format!(".wavefront_size: {wave}"), format!("ABI Version: {}", version - 2)];
        assert_says(&check_whole(&folder, "rocm-gfx1100", &options), &wanted.each_ref().map(String::as_str));
    }
    let refusal = folder.refuse("compile model.mlir --target rocm-gfx942 --wavefront-size 32 -o model.dvm");
    assert_says(&refusal, &["gfx942 has no wavefronts of 32 threads"]);
}

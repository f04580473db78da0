//! Which device libraries a module gets, and what is said when they will not do.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use davit_ir::DType;
use davit_ir::index::Index;
use davit_ir::kernel::{Array, Builder, Kernel, Memory};
use davit_ir::scalar::ScalarOp;
use davit_llvm::Output;
use davit_llvm::amdgpu::search::{Search, Surroundings};
use davit_llvm::amdgpu::{self, Math, Options};

use crate::code::check_whole;
use crate::{assert_says, folder_with, gfx1100, link_libraries, programs, staged};

/// The libraries that LLVM's text says were linked, and the text of its functions.
fn linked(text: &str) -> (Vec<&str>, Vec<&str>) {
    let names = text.lines().filter_map(|line| line.split_once(" = !{!\"")?.1.strip_suffix("\"}"));
    let code = text.lines().filter(|line| line.starts_with("  ") || line.starts_with("attributes"));
    (names.filter(|name| name.starts_with("oc")).collect(), code.collect())
}

#[test]
fn each_option_chooses_its_control_and_changes_the_code() {
    let folder = folder_with(&programs::math("f32", &["sqrt", "sine", "power"]));
    let compile = |options| folder.succeed(&format!("compile model.mlir --target rocm-gfx1100 --emit llvm {options}"));
    let plain = compile("");
    let (usual, code) = linked(&plain);
    assert_eq!(
        usual.join(" "),
        "ocml oclc_daz_opt_off oclc_unsafe_math_off oclc_finite_only_off oclc_correctly_rounded_sqrt_on \
         oclc_wavefrontsize64_off oclc_isa_version_1100 oclc_abi_version_500"
    );
    assert!(!plain.contains("@__ocml_") && !plain.contains("@__oclc_"), "a routine was not inlined:\n{plain}");
    let cases = [
        ("--flush-denormals", "oclc_daz_opt_on"),
        ("--unsafe-math", "oclc_unsafe_math_on"),
        ("--finite-math", "oclc_finite_only_on"),
        ("--fast-math", "oclc_unsafe_math_on oclc_finite_only_on"),
        ("--approx-sqrt", "oclc_correctly_rounded_sqrt_off"),
        ("--wavefront-size 64", "oclc_wavefrontsize64_on"),
    ];
    for (option, controls) in cases {
        let text = compile(option);
        let (mut names, changed) = linked(&text);
        names.retain(|name| !usual.contains(name));
        assert_eq!(names.join(" "), controls);
        assert!(changed != code, "{option} changed no code");
    }
    assert_eq!(linked(&compile("--no-device-libs")).0, [""; 0]);
}

#[test]
fn a_module_that_calls_nothing_links_nothing() {
    let text =
        folder_with(&programs::math("f32", &["add"])).succeed("compile model.mlir --target rocm-gfx1100 --emit llvm");
    assert_eq!(linked(&text).0, [""; 0]);
}

#[test]
fn modules_in_one_process_keep_their_own_options() {
    let mut b = Builder::new(DType::I32, vec![Array::new(DType::F32, 1)]);
    let address = b.address(Memory::Binding(0), &Index::default());
    let x = b.load(address, 1, b.level());
    let root = b.call(ScalarOp::Sqrt, &[x]);
    b.store(address, root);
    let kernels = [Kernel { threads: Some(1), ..b.finish("root".into(), 1) }];

    let search = Search::new(&Surroundings { device_lib_path: Some(staged()), ..Surroundings::default() });
    let compile = |approximate_sqrt| {
        let options = Options { math: Math { approximate_sqrt, ..Math::default() }, ..gfx1100() };
        String::from_utf8(amdgpu::compile(&kernels, &options, Some(&search), Output::Asm).unwrap()).unwrap()
    };
    let [exact, approximate, again] = [false, true, false].map(compile);
    // Rounding correctly takes the residuals of the instruction's answer and its neighbours.
    assert!(exact.contains("v_fma_f32") && !approximate.contains("v_fma_f32") && approximate.contains("v_sqrt_f32"));
    assert_eq!(exact, again);
}

#[test]
fn unfit_libraries_are_refused_with_the_cause() {
    let folder = folder_with(&programs::math("f32", &["sqrt"]));
    let compile =
        |name: &str| format!("compile model.mlir --target rocm-gfx1100 -o model.dvm --rocm-device-lib-path {name}");
    let cases = [
        ("ocml", "has no ocml.bc"),
        ("ockl", "lacks ockl.bc"),
        ("oclc_isa_version_1100", "does not know gfx1100"),
        ("oclc_abi_version_500", "no ABI library for code object version 5; --code-object-version may be 4, 6"),
        (
            "oclc_correctly",
            "do not define __oclc_correctly_rounded_sqrt32; they lack oclc_correctly_rounded_sqrt_on.bc",
        ),
    ];
    for (missing, cause) in cases {
        link_libraries(&staged(), &folder.path(missing), |name| !name.starts_with(missing));
        assert_says(&folder.refuse(&compile(missing)), &[cause, "--no-device-libs"]);
    }

    link_libraries(&staged(), &folder.path("damaged"), |name| name != "ocml.bc");
    folder.write("damaged/ocml.bc", &fs::read(staged().join("ocml.bc")).unwrap()[..4096]);
    assert_says(&folder.refuse(&compile("damaged")), &["cannot use the device library damaged/ocml.bc", "LLVM 22"]);

    // Each release of ROCm lacks some control that no routine of its own reads.
    link_libraries(&staged(), &folder.path("spare"), |name| !name.contains("abi_version") && !name.contains("daz"));
    check_whole(&folder, "rocm-gfx1100", "--rocm-device-lib-path spare");
}

#[test]
fn a_moved_program_finds_its_libraries_through_a_link_with_no_environment() {
    let folder = folder_with(&programs::math("f32", &["tanh"]));
    let program = PathBuf::from(folder.command("").get_program());
    // A hard link saves copying the program, and must be on its file system.
    let moved = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::hard_link(&program, moved.path().join("davit")).unwrap();
    for file in fs::read_to_string(program.with_file_name("davit_platform_libs/MANIFEST")).unwrap().lines() {
        fs::create_dir_all(moved.path().join(file).parent().unwrap()).unwrap();
        fs::copy(program.with_file_name(file), moved.path().join(file)).unwrap();
    }
    let shipped = moved.path().canonicalize().unwrap().join("davit_platform_libs/rocm");
    assert!(shipped.join("LICENSE.TXT").is_file());
    std::os::unix::fs::symlink(moved.path().join("davit"), folder.path("link")).unwrap();
    let run = |arguments: &str| {
        let mut command = Command::new(folder.path("link"));
        let output = command.args(arguments.split(' ')).env_clear().current_dir(folder.path("")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    assert_says(&run("doctor"), &[&format!("used  {} (shipped with Davit): serves every chip", shipped.display())]);
    run("compile model.mlir --target rocm-gfx1100 -o model.dvm");
}

/// The prefix under which Debian 12's `rocm-device-libs`, version 5.2.3, is unpacked.
pub fn debian_prefix() -> String {
    std::env::var("DAVIT_DEBIAN_ROCM").expect("DAVIT_DEBIAN_ROCM is set")
}

#[test]
#[ignore = "needs Debian's device libraries"]
fn debians_libraries_serve_the_chips_and_versions_that_they_know() {
    let prefix = format!("--rocm-path {}", debian_prefix());
    for dtype in ["f32", "f64"] {
        let folder = folder_with(&programs::math(dtype, &programs::ROUTINES));
        for options in ["--code-object-version 4", "--fast-math --flush-denormals --approx-sqrt"] {
            check_whole(&folder, "rocm-gfx90a", &format!("{prefix} {options}"));
        }
        let refusal = |options| folder.refuse(&format!("compile model.mlir -o model.dvm {prefix} --target {options}"));
        assert_says(&refusal("rocm-gfx1100"), &["does not know gfx1100"]);
        assert_says(&refusal("rocm-gfx90a --code-object-version 6"), &["may be 4, 5"]);
    }
}

//! The modules and programs of `tests/fixtures`, which every version must run as they are.

#[path = "../../fixtures/v1/program.rs"]
mod v1;
#[path = "../../fixtures/v2/program.rs"]
mod v2;

use davit_tests::tools::source;
use davit_tests::{Build, Folder};

use davit_tests::c;

const VERSIONS: [&str; 2] = ["tests/fixtures/v1", "tests/fixtures/v2"];
const TOTAL: &str = "sum 22,1.5,49,9\n";

fn folder_with(version: &str, module: &str) -> Folder {
    let file = std::fs::read(source(version).join(module)).unwrap();
    Folder::with_build(Build::Native, &[("model.dvm", &file)])
}

fn check(module: &str, options: &str) {
    for version in VERSIONS {
        let printed = folder_with(version, module)
            .succeed(&format!("run model.dvm --input 2x3xf32=1,2,3,4,5,6 --input 2x2xf32=1 {options}"));
        assert_eq!(
            printed, "y: 2x2xf32\n[[11.0, 0.75],\n [24.5, 4.5]]\nsum: 2x2xf32\n[[12.0, 1.75],\n [25.5, 5.5]]\n",
            "{version}/{module} {options}"
        );
    }
}

#[test]
fn the_modules_run() {
    check("interp.dvm", "--target interp");
    // The stored tensor program compiles, too.
    check("interp.dvm", "--target cpu");
    ["wasm-simd", "wasm-relaxed"].into_iter().for_each(|target| check("wasm.dvm", &format!("--target {target}")));
    ["cpu.dvm", "vulkan.dvm", "webgpu.dvm"].into_iter().for_each(|module| check(module, ""));
    let features = davit_runtime::host_features();
    for variant in davit_runtime::Module::open(&source("tests/fixtures/v1/cpu.dvm")).unwrap().variants {
        if variant.requires.iter().all(|wanted| features.contains(&&wanted[..])) {
            check("cpu.dvm", &format!("--target {}", variant.target));
        }
    }
}

#[test]
#[ignore = "needs a gfx1100"]
fn the_module_for_an_amd_gpu_runs() {
    check("rocm.dvm", "");
}

#[test]
fn the_rust_program_runs() {
    assert_eq!(v1::run(&source("tests/fixtures/v1/cpu.dvm")).unwrap(), TOTAL);
    assert_eq!(v2::run(&source("tests/fixtures/v2/cpu.dvm")).unwrap(), TOTAL);
}

/// It is built with its own version's header too, as a program that is already installed was.
#[test]
fn the_c_program_runs() {
    for (version, include) in VERSIONS.into_iter().flat_map(|version| [(version, version), (version, c::INCLUDE)]) {
        let folder = folder_with(version, "cpu.dvm");
        c::build_with(&folder, &format!("{version}/program.c"), include);
        assert_eq!(c::run(&folder, "./program model.dvm"), TOTAL);
    }
}

//! Compiles each variant of the microkernels to bitcode, with the clang that belongs to the LLVM in use, and
//! stages that toolchain's ROCm device libraries beside the program.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const X86: &str = "--target=x86_64-unknown-unknown-elf";
const ARM: &str = "--target=aarch64-unknown-unknown-elf";

/// Each variant's name, source and target.
const VARIANTS: [(&str, &str, &[&str]); 9] = [
    ("avx2", "avx", &[X86, "-mavx2", "-mfma", "-mf16c"]),
    ("avx512", "avx", &[X86, "-mavx512bw"]),
    ("avxvnni", "vnni", &[X86, "-mavxvnni"]),
    ("avx512vnni", "vnni", &[X86, "-mavx512vnni"]),
    ("avx512bf16", "bf16", &[X86, "-mavx512bf16"]),
    ("amx", "amx", &[X86, "-mavx512vnni", "-mavx512bf16", "-mamx-int8", "-mamx-bf16"]),
    ("neon", "neon", &[ARM]),
    ("dotprod", "dotprod", &[ARM, "-march=armv8-a+dotprod"]),
    ("i8mm", "i8mm", &[ARM, "-march=armv8-a+i8mm"]),
];

/// These are built for WebAssembly, which assumes nothing of a machine but the width of its pointers.
const PORTABLE: [&str; 4] = ["portable", "matrices", "elementwise", "support"];
const WIDTHS: [(u32, &[&str]); 2] = [(32, &["--target=wasm32", "-msimd128"]), (64, &["--target=wasm64", "-msimd128"])];

/// `-O1` unrolls the tile's loops and keeps its sums in registers. More would multiply the tests around them.
const FLAGS: &str =
    "--no-default-config -std=c23 -ffreestanding -Wall -Wextra -Werror -O1 -fwrapv -fwrapv-pointer -emit-llvm -c";

fn main() {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-env-changed=LLVM_SYS_221_PREFIX");
    let out = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let prefix = env::var_os("LLVM_SYS_221_PREFIX").map(PathBuf::from);
    stage_rocm(prefix.as_deref().unwrap_or("/usr".as_ref()), out.as_ref());
    let clang = prefix.map_or("clang".into(), |prefix| prefix.join("bin/clang"));
    let portable =
        WIDTHS.iter().flat_map(|&(bits, target)| PORTABLE.map(|file| (format!("{file}{bits}"), file, target)));
    let start = |(name, file, target): (String, &str, &[&str])| {
        let files = [format!("c/{file}.c"), format!("-o{out}/{name}.bc")];
        let child = Command::new(&clang).args(target).args(FLAGS.split(' ')).args(files).spawn();
        (name, child.unwrap_or_else(|error| panic!("cannot run {}: {error}; build with ./x", clang.display())))
    };
    let units = VARIANTS.into_iter().map(|(name, file, target)| (name.to_owned(), file, target)).chain(portable);
    for (name, mut child) in units.map(start).collect::<Vec<_>>() {
        assert!(child.wait().is_ok_and(|status| status.success()), "clang could not compile the unit {name}");
    }
}

/// Without them the program still works, and looks for an installation of ROCm when it needs one.
fn stage_rocm(prefix: &Path, out: &Path) {
    println!("cargo::rerun-if-changed=stage-rocm.sh");
    // `out` is PROFILE/build/PACKAGE/out, and programs go in PROFILE.
    let programs = out.ancestors().nth(3).expect("OUT_DIR lies within the target folder");
    let outcome = Command::new("bash").arg("stage-rocm.sh").args([prefix, programs]).output().expect("bash can be run");
    if !outcome.status.success() {
        println!("cargo::warning={}", String::from_utf8_lossy(&outcome.stderr).trim());
    }
}

//! What of the microkernel library ends up in a module.

use davit_tests::tools::processor;
use davit_tests::{Build, Folder};

use crate::objects::save;
use crate::programs::matmul;

/// A product of two inputs of `dtype`, at a stage.
fn emitted(dtype: &str, options: &str) -> String {
    let folder = Folder::with_build(Build::Native, &[]);
    save(&folder, "model", &matmul([24, 64, 100], [dtype, dtype, if dtype == "i8" { "i32" } else { dtype }], false));
    folder.succeed(&format!("compile model.dvm {options}"))
}

/// The units that the module's metadata names.
fn units(llvm: &str) -> Vec<&str> {
    let node =
        |name: &str| llvm.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" = !{")?.strip_suffix('}'));
    let numbers = node("!davit.microkernels").into_iter().flat_map(|list| list.split(", "));
    numbers.map(|number| node(number).unwrap().trim_matches(['!', '"'])).collect()
}

#[test]
fn a_target_links_its_own_variant_and_the_portable_code_of_its_width() {
    for (target, dtype, expected) in [
        ("i686", "f32", &["portable32", "matrices32"][..]),
        ("armv7", "f32", &["portable32", "matrices32"]),
        ("riscv64", "f32", &["portable64", "matrices64"]),
        ("x86_64-v1", "f32", &["portable64", "matrices64"]),
        ("x86_64-v3", "f32", &["avx2", "matrices64"]),
        ("x86_64-v4+avx512vnni", "f32", &["avx512", "matrices64"]),
        ("x86_64-v4+avx512vnni", "i8", &["avx512vnni"]),
        ("aarch64+i8mm", "f32", &["neon", "matrices64"]),
        ("aarch64+i8mm", "i8", &["i8mm"]),
    ] {
        let llvm = emitted(dtype, &format!("--target cpu-{target} --emit llvm"));
        assert_eq!(units(&llvm), expected, "{target}");
        for foreign in ["target-cpu", "target-features", "wasm", "simd128"] {
            assert!(!llvm.contains(foreign), "{foreign} is left for {target}");
        }
        let own = format!("\"tune-cpu\"=\"{}\"", processor(&crate::target(&format!("cpu-{target}"))).1.tuning);
        assert!(llvm.contains(&own) && !llvm.replace(&own, "").contains("tune-cpu"), "{target} has foreign tuning");
        for line in llvm.lines().filter(|line| line.starts_with("define") || line.starts_with("declare")) {
            assert!(line.contains("@davit_kernel_") || line.contains("@llvm."), "{target} keeps {line}");
        }
    }
    assert_eq!(units(&emitted("f32", "--emit llvm --ukernels none")), [""; 0]);
}

#[test]
fn the_portable_code_is_built_for_each_width() {
    for bits in [32, 64] {
        let triple = format!("wasm{bits}");
        for unit in davit_bitcode::units(&[], bits) {
            assert!(unit.bitcode.windows(6).any(|window| window == triple.as_bytes()), "{}", unit.name);
        }
    }
}

#[test]
fn bytes_are_multiplied_by_the_instruction_that_a_target_has() {
    for (target, instruction) in [
        ("x86_64-v3", "vpmaddwd"),
        ("x86_64-v3+avxvnni", "vpdpbusd\t%ymm"),
        ("x86_64-v4+avx512vnni", "vpdpbusd\t%zmm"),
        ("x86_64-v4+amx", "tdpbssd"),
        ("aarch64+dotprod", "sdot"),
        ("aarch64+i8mm", "smmla"),
    ] {
        let asm = emitted("i8", &format!("--target cpu-{target} --emit asm"));
        assert!(asm.contains(instruction), "{target} has no {instruction}");
        assert!(!asm.contains("vpmaddubsw") && !asm.contains("vpdpbusds"), "{target} saturates");
    }
}

#[test]
fn pairs_of_bf16_are_too() {
    for (extension, instruction) in [("avx512bf16", "vdpbf16ps"), ("amx", "tdpbf16ps")] {
        let asm = emitted("bf16", &format!("--target cpu-x86_64-v4+{extension} --emit asm"));
        assert!(asm.contains(instruction), "{extension} has no {instruction}");
    }
}

#[test]
fn f32_is_rounded_to_bf16_only_if_that_is_asked_for_and_quicker() {
    let model = "func.func @main(%x: tensor<3x2xf32>) -> tensor<3x16xf32> {
      %0 = stablehlo.iota dim = 0 : tensor<2x16xf32>
      %w = stablehlo.exponential %0 : tensor<2x16xf32>
      %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
          : (tensor<3x2xf32>, tensor<2x16xf32>) -> tensor<3x16xf32>
      return %y : tensor<3x16xf32>
    }";
    let folder = Folder::with_build(Build::Native, &[("model.mlir", model.as_bytes())]);
    // In bf16, 257 is 256, and e is 2.71875.
    for (options, sum) in [
        ("v4+avx512bf16", "259.718"),
        ("v4+avx512bf16 --bf16-products", "258.71"),
        ("v4+amx --bf16-products", "258.71"),
        ("v4 --bf16-products", "259.718"),
    ] {
        let input = "--input 3x2xf32=257,1,257,1,257,1";
        let printed = folder.succeed(&format!("run model.mlir {input} --target vm --schedule cpu-x86_64-{options}"));
        assert!(printed.contains(sum), "{options}: {printed}");
    }
}

#[test]
fn a_buffer_beyond_a_32_bit_target_is_refused() {
    let model = "func.func @main(%x: tensor<32768x16384xf32>) -> tensor<32768x16384xf32> {
      %y = stablehlo.negate %x : tensor<32768x16384xf32>
      return %y : tensor<32768x16384xf32>
    }";
    let folder = Folder::with_build(Build::Native, &[("model.mlir", model.as_bytes())]);
    for target in ["i686", "armv7"] {
        assert!(folder.refuse(&format!("compile model.mlir --target cpu-{target} -o out.dvm")).contains("too large"));
    }
    folder.succeed("compile model.mlir --target cpu-aarch64 -o out.dvm");
}

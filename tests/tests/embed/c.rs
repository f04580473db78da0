//! C programs over `libdavit.so`.

use davit_tests::c::{build, run};
use davit_tests::tools::built;
use davit_tests::{Build, Folder};
use expect_test::expect;

use crate::compiled;

#[test]
fn every_function_works_and_every_misuse_is_explained() {
    let folder = compiled("");
    build(&folder, "tests/c/library_user.c");
    let printed = run(&folder, "./program");
    let (damaged, rest): (Vec<&str>, Vec<&str>) = printed.lines().partition(|line| line.starts_with("damaged"));
    assert!(damaged[0].ends_with("fail their checksum"), "{damaged:?}");
    expect![[r#"
        cut: the module is truncated or damaged: its end is missing
        other target: the module has no target `cpu-armv7`, but only cpu
        cpu has 1 entry, main
        input x: 2x3xf32, f32 1, rank 2, 3 columns, 24 bytes, alias -1
        input total: 2x2xf32, f32 1, rank 2, 2 columns, 16 bytes, alias 1
        output y: 2x2xf32, f32 1, rank 2, 2 columns, 16 bytes, alias -1
        output sum: 2x2xf32, f32 1, rank 2, 2 columns, 16 bytes, alias 1
        thread 0: 2250
        thread 1: 2250
        thread 2: 2250
        thread 3: 2250
        short: input `x` is a 2x3xf32, but has 20 bytes
        no data: an input's data is NULL
        misaligned: output `sum` is not aligned to 4 bytes
        overlapping: output 0 overlaps output 1, and is not its alias
        not the alias: input 1 overlaps output 0, and is not its alias
        wrong tensor: input `x` is a 2x3xf32, but was given a 2x2xf32
        one tensor twice: output 0 overlaps output 1, and is not its alias
        too few: `main` has 2 inputs, not 1
        no entry: the entry point is NULL
        unknown name: there is no entry point `step`, but only main
        unknown number: there is no entry point 1
        unknown type: -1 is not a davit_dtype
        huge tensor: out of memory: cannot allocate 18446744073709551615 bytes
        short write: the tensor is a 2x2xf32, but was given 4 bytes of ui8
        no file: cannot read none.dvm: No such file or directory (os error 2)
        after closing: 4"#]]
    .assert_eq(&rest.join("\n"));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn one_module_gives_each_processor_the_best_that_it_can_run() {
    let folder = compiled("--target cpu-x86_64-* --target cpu-x86_64-v4+avx512vnni --target cpu-aarch64");
    build(&folder, "tests/c/chooser.c");
    for (processor, level) in [("Opteron_G1", 1), ("Penryn", 1), ("Nehalem", 2), ("SandyBridge", 2), ("Haswell", 3)] {
        assert_eq!(run(&folder, &format!("qemu-x86_64 -cpu {processor} ./program")), format!("cpu-x86_64-v{level} 11"));
    }
    let features = davit_runtime::host_features();
    let level = 1 + ["sse4.2", "avx2", "avx512vl"].iter().filter(|feature| features.contains(feature)).count();
    let vnni = if features.contains(&"avx512vnni") { "+avx512vnni" } else { "" };
    assert_eq!(run(&folder, "./program"), format!("cpu-x86_64-v{level}{vnni} 11"));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_processor_that_can_run_nothing_is_told_what_it_lacks() {
    let folder = compiled("--target cpu-x86_64-v3 --target cpu-aarch64 --target wasm-simd");
    build(&folder, "tests/c/chooser.c");
    let expected = "the module has no code that this machine can run; \
                    cpu-x86_64-v3 needs lzcnt, movbe, bmi1, bmi2, avx2, f16c, fma, which this CPU lacks; \
                    cpu-aarch64 is not for x86_64; wasm-simd is not native code; \
                    compile the model for this machine, with `--target cpu`";
    assert_eq!(run(&folder, "qemu-x86_64 -cpu SandyBridge ./program"), expected);
}

#[test]
fn both_examples_rank_the_classes_alike() {
    // Each class's score is one colour of one pixel.
    let model = "func.func @main(%x: tensor<1x3x1x2xf32>) -> tensor<1x6xf32> {
      %y = stablehlo.reshape %x : (tensor<1x3x1x2xf32>) -> tensor<1x6xf32>
      return %y : tensor<1x6xf32>
    }";
    let files: [(&str, &[u8]); 2] = [("model.mlir", model.as_bytes()), ("picture.rgb", &[0, 255, 51, 255, 102, 204])];
    let folder = Folder::with_build(Build::Native, &files);
    folder.succeed("compile model.mlir -o model.dvm");
    build(&folder, "examples/c/classify.c");
    std::os::unix::fs::symlink(built("classify"), folder.path("classify")).unwrap();
    for program in ["./program", "./classify"] {
        let expected = "class 2: 2.429\nclass 1: 2.249\nclass 5: 1.751\nclass 3: -0.250\nclass 4: -0.916\n";
        assert_eq!(run(&folder, &format!("{program} model.dvm picture.rgb")), expected);
    }
}

#[test]
fn neither_a_fork_nor_the_floating_point_mode_disturbs_a_model() {
    let model = "func.func @main(%x: tensor<1048576xf32>) -> tensor<1048576xf32> {
      %y = stablehlo.multiply %x, %x : tensor<1048576xf32>
      return %y : tensor<1048576xf32>
    }";
    let folder = Folder::with_build(Build::Native, &[("model.mlir", model.as_bytes())]);
    folder.succeed("compile model.mlir -o model.dvm");
    build(&folder, "tests/c/neighbour.c");
    expect![[r"
        denormal 1
        threads 1, closing: status 0
        agrees 1, threads 4, calling: status 0
        agrees 1, threads 7, other agrees 1, opening another: status 0
        11 11 11 11 mode kept 1
    "]]
    .assert_eq(&run(&folder, "./program"));
}

//! Bad input ends in status 1 and a message that names the cause, and leaves every file as it was.

use davit_tests::samples::{DENSE, W, dense_folder, npy, safetensors};
use expect_test::expect;

#[test]
fn an_error_shows_its_line_of_the_model() {
    let folder = dense_folder();
    folder.write("model.mlir", DENSE.replace("negate %0", "negate %ghost").as_bytes());
    expect![[r#"
        error: `%ghost` is not defined
         --> model.mlir:5:25
          |
        5 |   %1 = stablehlo.negate %ghost : tensor<2x2xf32>
          |                         ^^^^^^
    "#]]
    .assert_eq(&folder.refuse("compile model.mlir -o out.dvm"));
}

#[test]
fn a_long_line_gives_a_short_message() {
    let folder = dense_folder();
    for padding in [10_000, 1_000_000] {
        let long = format!("negate {}%ghost /*{}", " ".repeat(padding), "x".repeat(padding));
        folder.write("model.mlir", DENSE.replace("negate %0", &long).as_bytes());
        let message = folder.refuse("compile model.mlir -o out.dvm");
        assert!(message.contains("model.mlir:5:") && message.len() < 1000, "{message}");
    }
}

#[test]
fn each_mistake_is_named() {
    let folder = dense_folder();
    let (weights, x) = (folder.read("w.safetensors"), folder.read("x.npy"));
    folder.write("out", b"yesterday's work");
    folder.write("empty", b"");
    folder.write("pointer", b"version https://git-lfs.github.com/spec/v1\n");
    folder.write("pointer.json", &folder.read("pointer"));
    folder.write("cut.safetensors", &weights[..weights.len() - 4]);
    folder.write("turned.safetensors", &safetensors("w", &[2, 3], &W));
    folder.write("cut.npy", &x[..x.len() - 4]);
    folder.write("bytes.npy", &npy("|u1", "2, 3", &[0; 6]));
    for (arguments, reason) in [
        ("compile typo.mlir", "cannot read typo.mlir"),
        ("compile .", "directory"),
        ("compile empty", "empty is empty"),
        ("compile pointer", "Git LFS pointer"),
        ("compile w.safetensors", "weights go with --weights"),
        ("compile model.mlir --target cpu-z80", "no target `cpu-z80`"),
        ("compile model.mlir --entry predict", "predict"),
        ("compile model.mlir --weights pointer", "Git LFS pointer"),
        ("compile model.mlir --weights pointer.json", "Git LFS pointer"),
        ("compile model.mlir --schedule webgpu --emit kernel", "goes with --target vm"),
        ("compile model.mlir --weights cut.safetensors", "cut.safetensors: tensor `w`: the file is truncated"),
        ("compile model.mlir --weights turned.safetensors", "2x3"),
        ("run model.mlir --input x.npy", "takes 2 inputs, and --input gives 1"),
        ("run model.mlir --input x.npy --input x.npy", "is 3x2xf32, but x.npy is 2x3xf32"),
        ("run model.mlir --input 3x2xf32=0 --input bytes.npy", "is 2x3xf32, but bytes.npy is 2x3xui8"),
        ("run model.mlir --input pixels=x.npy", "no input `pixels`"),
        ("run model.mlir --input x=x.npy --input x=x.npy", "given twice"),
        ("run model.mlir --input cut.npy", "cut.npy: the file is truncated"),
        ("run model.mlir --input 2x3xf32=1,2", "needs 6 values"),
        ("run model.mlir --input 2x3xfloat32=1", "`2x3xfloat32`"),
        ("run model.mlir --input 1,2,3", "such as 2x2xf32=1,2,3,4"),
        ("run model.mlir --input ui8=256", "`256` is not a value of type ui8"),
    ] {
        let message = folder.refuse(&format!("{arguments} --output out"));
        assert!(message.contains(reason), "davit {arguments}\n{message}");
    }
}

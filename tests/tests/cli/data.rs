//! Models, inputs and weights in each form that people save give the same result.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use davit_tests::samples::{DENSE, DENSE_RESULT, W, X, bytes, dense_folder, npy, safetensors};
use davit_tests::{Folder, tools};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

fn npz(method: CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, content) in members {
        archive.start_file(format!("{name}.npy"), SimpleFileOptions::default().compression_method(method)).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn inputs_and_weights_come_in_many_forms() {
    let folder = dense_folder();
    let (x, w) = (folder.read("x.npy"), npy("<f4", "3, 2", &bytes(&W)));
    folder.write("w.npy", &w);
    folder.write("wide.npy", &npy(">f8", "2, 3", &X.map(|value| f64::from(value).to_be_bytes()).concat()));
    folder.write("named.npz", &npz(CompressionMethod::Deflated, &[("x", &x), ("params['w']", &w)]));
    folder.write("numbered.npz", &npz(CompressionMethod::Stored, &[("arr_1", &x), ("arr_0", &w)]));
    folder.write("w.npz", &npz(CompressionMethod::Stored, &[("w", &w)]));
    for options in [
        "--input w.npy --input x.npy",
        "--input x=x.npy --input w.npy",
        "--input arg1=x.npy --input arg0=w.npy",
        "--input named.npz",
        "--input numbered.npz",
        "--input w.npy --input wide.npy",
        "--weights w.npz --input arg1=x.npy",
        "--weights w.safetensors --input 2x3xf32=1,-2,3.5,4,2.5e-1,-6",
        "--weights w.safetensors --input x=2x3xf32=[[1,-2,3.5],[4,0.25,-6]]",
    ] {
        assert_eq!(folder.succeed(&format!("run model.mlir {options}")), DENSE_RESULT, "{options}");
    }
}

#[test]
fn a_model_may_be_piped_in_any_encoding() {
    let marked = format!("\u{feff}{}", DENSE.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let (little, big) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
    let returns = format!("// A comment\n{DENSE}").replace('\n', "\r");
    for text in [marked.as_bytes(), returns.as_bytes(), &little, &big, &little[2..], &big[2..]] {
        let printed = dense_folder().succeed_with_input("run - --weights w.safetensors --input x.npy", text);
        assert_eq!(printed, DENSE_RESULT);
    }
}

#[test]
fn a_path_may_hold_any_bytes() {
    let (folder, odd) = (dense_folder(), OsStr::from_bytes(b"lr=0.1 *\xf6\n"));
    fs::create_dir(folder.path(odd)).unwrap();
    let [model, weights, x] = ["model.mlir", "w.safetensors", "x.npy"].map(|name| {
        let path = folder.path(odd).join(name);
        fs::rename(folder.path(name), &path).unwrap();
        path.into_os_string()
    });
    for input in [x.clone(), [OsStr::new("x"), &x].join(OsStr::new("="))] {
        let mut command = folder.command("run");
        command.arg(&model).arg("--weights").arg(&weights).arg("--input").arg(input);
        assert_eq!(tools::output(&mut command), DENSE_RESULT.as_bytes());
    }
}

#[test]
fn an_archive_of_another_compression_is_not_called_damaged() {
    const BZIP2: u8 = 12;
    let folder = dense_folder();
    let mut archive = npz(CompressionMethod::Stored, &[("x", &folder.read("x.npy"))]);
    let listing = archive.windows(4).position(|word| word == b"PK\x01\x02").unwrap();
    (archive[8], archive[listing + 10]) = (BZIP2, BZIP2);
    folder.write("x.npz", &archive);
    assert!(folder.refuse("run model.mlir --input x.npz").contains("another method than deflate"));
}

#[test]
fn saved_results_can_be_given_as_inputs() {
    let types = "tensor<2xbf16>, tensor<i1>, tensor<0x3xui8>, tensor<2xi64>";
    let model = format!(
        "func.func @main(%a: tensor<2xbf16>, %b: tensor<i1>, %c: tensor<0x3xui8>, %d: tensor<2xi64>) -> ({types}) {{
           return %a, %b, %c, %d : {types}
         }}"
    );
    let folder = Folder::new(&[("same.mlir", model.as_bytes())]);
    let literals = "--input 2xbf16=1.5,-inf --input bool=true --input 0x3xui8= --input 2xi64=-9007199254740993";
    folder.succeed(&format!("run same.mlir {literals} --output out.npz"));
    let printed = folder.succeed("run same.mlir --input out.npz");
    let values: Vec<_> = printed.lines().skip(1).step_by(2).collect();
    assert_eq!(values, ["[1.5, -inf]", "true", "[]", "[-9007199254740993, -9007199254740993]"]);
}

#[test]
fn types_that_only_a_model_has_survive_modules_and_files() {
    let [z, f, i] = ["2xcomplex<f32>", "3xf8E4M3FN", "2xi4"].map(|ty| format!("tensor<{ty}>"));
    let model = format!(
        "func.func @main(%a: {z}, %b: {f}, %c: {i}) -> ({z}, {f}, {i}) {{
           %z = stablehlo.multiply %a, %a : {z}
           %f = stablehlo.negate %b : {f}
           %i = stablehlo.not %c : {i}
           return %z, %f, %i : {z}, {f}, {i}
         }}"
    );
    let folder = Folder::new(&[("model.mlir", model.as_bytes())]);
    folder.succeed("compile model.mlir --emit ir -o ir.dvm");
    folder.succeed("compile ir.dvm -o cpu.dvm");
    folder.succeed(
        "run cpu.dvm --input 2xc128=1+1j,-2e+0j --input 3xf8E4M3FN=1.3,448,-0 --input 2xi4=7,-3 --output y.npz",
    );
    let expected = "result0: 2xcomplex<f32>\n[-4.0+0.0j, 16.0+0.0j]\n\
        result1: 3xf8E4M3FN\n[1.25, 448.0, -0.0]\nresult2: 2xi4\n[7, -3]\n";
    assert_eq!(folder.succeed("run cpu.dvm --input y.npz"), expected);
    assert!(folder.refuse("run cpu.dvm --input 2xi4=8").contains("`8` is not a value of type i4"));
    assert!(folder.refuse("run cpu.dvm --input 2xc64=0 --input 3xui8=0 --input 2xi4=0").contains("is 3xui8"));
}

#[test]
fn an_index_stands_for_the_shards_beside_it() {
    let folder = dense_folder();
    folder.write("spare.safetensors", &safetensors("head", &[6], &W));
    folder
        .write("index.json", br#"{"metadata": {}, "weight_map": {"w": "w.safetensors", "head": "spare.safetensors"}}"#);
    assert_eq!(folder.succeed("run model.mlir --weights index.json --input x.npy"), DENSE_RESULT);
    folder.write("index.json", br#"{"weight_map": {"w": "../w.safetensors"}}"#);
    assert!(folder.refuse("run model.mlir --weights index.json --input x.npy").contains("not beside it"));
}

#[test]
fn a_model_that_cannot_be_compiled_yet_is_still_described() {
    let model = "func.func @main(%x: tensor<?x3xf32> loc(\"x\")) -> tensor<?x3xf32> {
      %y = stablehlo.custom_call @mine(%x) : (tensor<?x3xf32>) -> tensor<?x3xf32>
      return %y : tensor<?x3xf32>
    }";
    assert_eq!(
        Folder::new(&[("model.mlir", model.as_bytes())]).succeed("inspect model.mlir"),
        "entry main\n  input  x: ?x3xf32\n  output result0: ?x3xf32\n  unsupported op mine (at line 2)\n"
    );
}

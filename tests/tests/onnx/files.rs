//! Named dimensions, large weights and external data, through the command.

use std::fs;
use std::os::unix::fs::symlink;

use davit_ir::{ConstantData, DType, FixedType};
use davit_tests::{Build, Folder};
use expect_test::expect;

use crate::support::import;
use crate::write::{Message, field, graph, literal, model, tensor};

fn folder_with(model: &Message) -> Folder {
    Folder::with_build(Build::Native, &[("model.onnx", &model.0)])
}

/// Looks up `ids`, of the given type, in a table of the numbers below 10,000.
fn lookup(ids: &str) -> Message {
    let numbers: Vec<u8> = (0..10_000).flat_map(i32::to_le_bytes).collect();
    let table = tensor("table", &FixedType::new(DType::I32, &[10_000])).bytes(9, numbers);
    model(21, graph(&[ids], &["y = Gather table ids"], "y").bytes(5, table))
}

#[test]
fn a_large_initializer_stays_in_the_file() {
    let program = import(lookup("ids: 2 i64")).unwrap();
    assert!(matches!(program.constants[..], [ref only] if matches!(only.data, ConstantData::External { .. })));
}

#[test]
fn dimensions_come_from_the_inputs_or_stay_open() {
    let folder = folder_with(&lookup("ids: seq i64"));
    assert!(folder.succeed("run model.onnx --input 2xi64=1234,-1").contains("9999"));
    folder.succeed("compile model.onnx -o open.dvm");
    assert!(folder.succeed("run open.dvm --input 3xi64=1,2,-2").contains("9998"));
    assert!(folder.succeed("run open.dvm --input 1xi64=-3").contains("9997"));
    assert!(folder.refuse("compile model.onnx --dim sequence=4 -o out.dvm").contains("are `seq`"));
}

#[test]
fn entry_points_share_their_weights_and_are_picked_by_shape() {
    let folder = folder_with(&lookup("ids: seq i64"));
    folder.succeed("compile model.onnx --dim seq=1,2,3 -o all.dvm");
    let description = folder.succeed("inspect all.dvm");
    assert!(description.matches("entry main").count() == 3 && description.contains("1 constant,"), "{description}");
    assert!(folder.succeed("run all.dvm --input 3xi64=1,2,-2").contains("9998"));
    assert!(folder.succeed("run all.dvm --input 1xi64=-3").contains("9997"));
    assert!(folder.refuse("run all.dvm --input 4xi64=0").contains("(1xi64), (2xi64), (3xi64)"));
}

#[test]
fn inspect_lists_free_dimensions_and_every_unsupported_op() {
    let lines = ["a = StringConcat x", "b = own.Wobble a", "y = own.Wobble b"];
    let folder = folder_with(&model(17, graph(&["x: batch seq 3 f32"], &lines, "y")));
    expect![[r#"
        ONNX model, opset 17
          input  x: [batch, seq, 3] f32
          output y: [...] of an unsupported type
          free dimension batch
          free dimension seq
          unsupported op StringConcat (at `a`)
          unsupported op own.Wobble (at `b` and 1 more)
    "#]]
    .assert_eq(&folder.succeed("inspect model.onnx"));
}

/// A folder whose `net/model.onnx` gives the two numbers that follow three bytes at `location`. `secret` holds such.
fn external(location: &str) -> Folder {
    let (ty, numbers) = literal("2xi32=4321,8765");
    let entries = [("location", location), ("offset", "3")].map(|(key, value)| field(1, key).bytes(2, value));
    let model = model(21, graph(&[], &["y = Identity w"], "y").bytes(5, tensor("w", &ty).each(13, entries).int(14, 1)));
    let folder = Folder::with_build(Build::Native, &[("secret", &[b"...", &numbers[..]].concat())]);
    fs::create_dir_all(folder.path("net/parts")).unwrap();
    folder.write("net/model.onnx", &model.0);
    folder
}

const RUN: &str = "run net/model.onnx --target interp";

#[test]
fn external_data_is_read_from_the_models_folder() {
    let folder = external("parts/w.bin");
    assert!(folder.refuse(RUN).contains("cannot read the external data `parts/w.bin`"));
    folder.write("net/parts/w.bin", &folder.read("secret")[..10]);
    assert!(folder.refuse(RUN).contains("ends 1 bytes too soon"));
    folder.write("net/parts/w.bin", &folder.read("secret"));
    assert!(folder.succeed(RUN).contains("8765"));
}

#[test]
fn external_data_is_read_through_a_hub_caches_links() {
    let folder = external("w.bin");
    fs::create_dir(folder.path("blobs")).unwrap();
    for (file, blob, link) in [("net/model.onnx", "blobs/1", "net/model.onnx"), ("secret", "blobs/2", "net/w.bin")] {
        fs::rename(folder.path(file), folder.path(blob)).unwrap();
        symlink(format!("../{blob}"), folder.path(link)).unwrap();
    }
    assert!(folder.succeed(RUN).contains("8765"));
}

#[test]
fn external_data_is_read_from_nowhere_else() {
    let linked = external("w.bin");
    symlink("../secret", linked.path("net/w.bin")).unwrap();
    for folder in [external("../secret"), external(linked.path("secret").to_str().unwrap()), linked] {
        assert!(folder.refuse(RUN).contains("outside the model's folder"));
    }
}

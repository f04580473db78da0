//! An output is written whole or not at all, where the user meant it, and costs no other file.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Output};

use davit_tests::Folder;
use davit_tests::samples::{DIGITS, bytes, dense_folder};

const RUN: &str = "run model.mlir --weights w.safetensors --input x.npy";

/// Runs `davit` after some commands of the shell.
fn after(preparation: &str, folder: &Folder, arguments: &str) -> Output {
    let (davit, mut shell) = (folder.command(arguments), Command::new("sh"));
    shell.args(["-c", &format!("{preparation}; exec \"$0\" \"$@\"")]).current_dir(folder.path(""));
    shell.arg(davit.get_program()).args(davit.get_args()).output().unwrap()
}

#[test]
fn an_output_that_cannot_be_written_is_named() {
    let folder = dense_folder();
    symlink("loop", folder.path("loop")).unwrap();
    for path in ["model.mlir/out.dvm", "nowhere/out.dvm", "nowhere/", ".", "loop", "/dev/full"] {
        let message = folder.refuse(&format!("compile model.mlir -o {path}"));
        assert!(message.contains(&format!("cannot write {path}")), "{message}");
    }
}

/// A limit on the size of files stands for a full disk. Unless its signal is ignored, it also stands for a kill.
#[test]
fn a_write_that_fails_or_is_killed_halfway_leaves_the_old_file_and_no_other() {
    let folder = Folder::new(&[("model.mlir", DIGITS), ("out.dvm", b"old")]);
    for (preparation, status) in [("trap '' XFSZ", Some(1)), ("ulimit -c 0", None)] {
        let output = after(&format!("{preparation}; ulimit -f 1"), &folder, "compile model.mlir --emit ir -o out.dvm");
        assert_eq!((output.status.code(), &folder.read("out.dvm")[..]), (status, &b"old"[..]));
        assert!(status.is_none() || String::from_utf8_lossy(&output.stderr).contains("cannot write out.dvm"));
        assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 2);
    }
}

/// As the room grows, first the objects fail to be written, and then the library.
#[test]
fn a_full_temporary_folder_is_named() {
    let folder = dense_folder();
    let with_room = |blocks| after(&format!("trap '' XFSZ; ulimit -f {blocks}"), &folder, RUN);
    let failures: Vec<Output> = (1..64).map(with_room).take_while(|output| !output.status.success()).collect();
    assert!(!failures.is_empty());
    for output in failures {
        assert!(String::from_utf8_lossy(&output.stderr).contains("set TMPDIR"), "{output:?}");
    }
}

#[test]
fn the_model_and_its_weights_are_never_replaced() {
    let folder = dense_folder();
    symlink("model.mlir", folder.path("link")).unwrap();
    for command in [RUN, "compile model.mlir --weights w.safetensors"] {
        for path in ["./model.mlir", "link", "w.safetensors"] {
            assert!(folder.refuse(&format!("{command} -o {path}")).contains("would replace"));
        }
    }
    folder.succeed("compile model.mlir --emit ir -o ir.dvm");
    folder.succeed("compile ir.dvm --target cpu --target interp -o ir.dvm");
}

#[test]
fn a_link_stays_a_link_and_a_file_keeps_its_permissions() {
    let folder = dense_folder();
    let mode = |name| fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777;
    symlink("out.dvm", folder.path("link")).unwrap();
    for mask in ["027", "077"] {
        assert!(after(&format!("umask {mask}"), &folder, "compile model.mlir --emit ir -o link").status.success());
        assert!(folder.path("link").is_symlink());
        assert_eq!(mode("out.dvm"), 0o640);
    }
}

#[test]
fn a_redirected_stream_is_written_and_not_replaced() {
    let folder = dense_folder();
    folder.write("log", b"earlier\n");
    assert!(after("exec >>log", &folder, "compile model.mlir --emit tensor -o /dev/stdout").status.success());
    assert!(folder.read("log").starts_with(b"earlier\nfunc"));
}

#[test]
fn a_single_result_may_be_saved_as_npy() {
    let folder = dense_folder();
    folder.succeed(&format!("{RUN} -o y.npy"));
    let saved = folder.read("y.npy");
    assert!(saved.starts_with(b"\x93NUMPY") && saved.ends_with(&bytes(&[-10.5, -4.875, 13.875, -6.25])));
    let twice =
        "func.func @main(%x: tensor<i8>) -> (tensor<i8>, tensor<i8>) { return %x, %x : tensor<i8>, tensor<i8> }";
    folder.write("twice.mlir", twice.as_bytes());
    assert!(folder.refuse("run twice.mlir --input i8=1 -o y.npy").contains("2 results"));
}

//! Each variant of the library against plain loops, and its query against the schedule's own sizes.
//!
//! A variant that neither this machine nor qemu can run is compiled and linked.

use std::collections::BTreeMap;
use std::process::Command;

use davit_driver::Target;
use davit_ir::kernel::{Expr, Statement, walk};
use davit_tests::Folder;
use davit_tests::tools::{output, processor, source, with_microkernels};

use crate::{Board, on_every_board, programs, target};

/// The rows, columns and depth of the tile that the schedule gives a large product.
fn scheduled_tile(target: &Target, [factor, sum]: [&str; 2]) -> Option<[u64; 3]> {
    let sample = programs::matmul([48, 100, 768], [factor, factor, sum], true);
    let (mut found, kernels) = (None, davit_lower::lower(&sample.program, processor(target).0).unwrap().kernels);
    for kernel in &kernels {
        let mut constants = BTreeMap::new();
        walk(&kernel.body, &mut |statement| {
            if let Statement::Let(value, Expr::Constant(scalar)) = statement {
                constants.insert(*value, scalar.bits());
            }
            if let Statement::Tile(_, tile) = statement {
                found = found.or(Some([
                    tile.rows.len() as u64,
                    tile.columns,
                    100 / (constants[&tile.depth[0].count] * constants[&tile.depth[1].count]),
                ]));
            }
        });
    }
    found
}

fn check_with(board: Board, file: &str, options: &[&str]) {
    let target = target(board.0);
    let folder = Folder::new(&[("test.o", &with_microkernels(&target, file, options))]);
    let printed = String::from_utf8(board.run(&folder, &["test.o".into()], b"")).unwrap();
    if !board.can_run() {
        return;
    }
    let [floats, halves] = ["f32", "f16"].map(|factor| scheduled_tile(&target, [factor, "f32"]).unwrap());
    // Without instructions for bytes the schedule calls no routine for them, and so has no sizes of its own.
    let bytes = scheduled_tile(&target, ["i8", "i32"]);
    assert_eq!(bytes.is_some(), processor(&target).0.byte_products.is_some());
    // The query is of the vector registers, so it says nothing of a matrix unit's rows.
    let bytes = bytes.filter(|&[rows, ..]| rows != processor(&target).0.matrix_rows);
    let sizes = [floats, halves, bytes.unwrap_or([floats[0], floats[1], 4])];
    assert_eq!(printed, sizes.map(|[rows, columns, depth]| format!("{rows:02} {columns:02} {depth:02} \n")).concat());
}

fn check(board: Board) {
    check_with(board, "microkernels.c", &[]);
}

on_every_board!(check);

#[test]
fn vnni_on_a_model_of_its_instruction() {
    check_with(Board("cpu-x86_64-v3", Some("qemu-x86_64 -cpu Haswell")), "vnni_model.c", &["-mavx2"]);
}

mod linkable {
    use super::*;

    fn check(board: Board) {
        let folder = Folder::new(&[]);
        output(Command::new(source("bitcode/build-tiles.sh")).arg(folder.path("")).arg(board.0));
        let files = [source("tests/c/tiles.c").display().to_string(), format!("{}/libdavit_tiles.a", board.0)];
        assert_eq!(board.run(&folder, &files, b""), if board.can_run() { &b"fhbi"[..] } else { b"" });
    }

    on_every_board! { check:
        x86_64_v3 "cpu-x86_64-v3" Some("qemu-x86_64 -cpu Haswell"),
        x86_64_v4 "cpu-x86_64-v4" None,
        x86_64_v4_vnni "cpu-x86_64-v4+avx512vnni" None,
        aarch64 "cpu-aarch64" Some("qemu-aarch64 -cpu cortex-a53"),
        aarch64_dotprod "cpu-aarch64+dotprod" Some("qemu-aarch64 -cpu cortex-a76"),
    }
}

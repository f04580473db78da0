//! An object takes any extents within its bounds, and stays within its workspace.

use davit_tests::{Build, assert_says, open};

use crate::{Board, on_every_board};

fn check(board: Board) {
    let folder = open::folder(Build::Native);
    let models =
        [("attend", "--dim q.0=..40 --dim k.0=..70 --dim v.0=..70"), ("maybe", "--dim a.0=1..4 --dim b.0=1..4")];
    for (name, dims) in models {
        folder.succeed(&format!("compile {name}.mlir {dims} --target {} --emit object -o {name}.o", board.0));
    }
    folder.write("main.c", include_bytes!("../../c/bounded.c"));
    let printed = board.run(&folder, &["main.c", "attend.o", "maybe.o"].map(String::from), b"");
    assert!(!board.can_run() || printed == b"done", "{}", String::from_utf8_lossy(&printed));
}

on_every_board!(check);

#[test]
fn an_object_needs_bounds_that_memory_can_meet() {
    let folder = open::folder(Build::Native);
    let refusal = |dims: &str| folder.refuse(&format!("compile attend.mlir {dims} --emit object -o attend.o"));
    assert_says(&refusal("--dim q.0=1..4"), &["`k.0` has no bound", "--dim k.0=1..512"]);
    let wide = ["q", "k", "v"].map(|input| format!("--dim {input}.0=1..2000000000")).join(" ");
    assert_says(&refusal(&wide), &["could be too large", "narrower bounds"]);
}

//! Models that are imported once, with open dimensions, and run at several sizes.

use davit_driver::Request;
use davit_ir::Fault;
use davit_ir::text::list;
use expect_test::expect;

use crate::support::{call, import, import_with, survives_damage};
use crate::write::{Message, graph, model, node, port};

/// A model that returns the last node's results.
fn taking(ports: &[&str], lines: &[&str]) -> Message {
    model(23, graph(ports, lines, lines[lines.len() - 1].split_once(" = ").unwrap().0))
}

/// A line for each call: its results, or its error.
fn calls(model: &Message, calls: &[&[&str]]) -> String {
    survives_damage(&model.0);
    let program = import(model).unwrap();
    calls.iter().map(|inputs| call(model, &program, inputs).unwrap_or_else(|error| error.message) + "\n").collect()
}

/// The types of the inputs and the outputs.
fn signature(model: &Message, change: impl FnOnce(&mut Request)) -> String {
    let signature = import_with(model, change).map(|program| program.functions[0].signature.clone());
    signature.map_or_else(|error| error.message, |own| list(own.inputs.iter().chain(&own.outputs).map(|port| &port.ty)))
}

#[test]
fn sizes_that_disagree_name_the_node_and_the_inputs() {
    let product = taking(&["a: rows depth i32", "b: depth i32"], &["y = MatMul a b"]);
    expect![[r#"
        1xi32=11
        2xi32=0,0
        the model cannot run when `a` is a 1x2xi32 and `b` is a 1xi32: the MatMul node that makes `y`: the inner extents of a matrix product: 2 and 1 must be equal
    "#]].assert_eq(&calls(
        &product,
        &[&["1x2xi32=1,2", "2xi32=3,4"], &["2x0xi32=", "0xi32="], &["1x2xi32=1,2", "1xi32=3"]],
    ));
}

#[test]
fn either_of_two_open_extents_may_be_one() {
    let sum = taking(&["a: n i32", "b: n i32"], &["y = Add a b"]);
    let (none, one, two) = ("0xi32=", "1xi32=10", "2xi32=1,2");
    expect![[r#"
        2xi32=2,4
        2xi32=11,12
        2xi32=11,12
        0xi32=
        the model cannot run when `a` is a 2xi32 and `b` is a 0xi32: the Add node that makes `y`: the operands cannot be broadcast: 2 and 0 must be equal, or one of them 1
    "#]].assert_eq(&calls(&sum, &[&[two, two], &[one, two], &[two, one], &[none, one], &[two, none]]));
}

#[test]
fn names_that_are_reused_or_false_decide_nothing() {
    let joined = taking(&["a: n ? i32", "b: n ? i32"], &["y = Concat a b axis=0"]);
    expect![[r#"
        3x1xi32=1,2,3
    "#]]
    .assert_eq(&calls(&joined, &[&["1x1xi32=1", "2x1xi32=2,3"]]));
    expect!["{n}x{a.1}xi32, {n}x{b.1}xi32, {n.1.0 + n}x{a.1}xi32"].assert_eq(&signature(&joined, |_| {}));
    let misnamed = model(23, graph(&["a: n i32"], &["y = Concat a a axis=0"], "").bytes(12, port("y: n i32")));
    expect![[r#"
        2xi32=1,1
    "#]]
    .assert_eq(&calls(&misnamed, &[&["1xi32=1"]]));
    expect!["{n}xi32, {n}xi32"].assert_eq(&signature(&misnamed, |_| {}));
}

#[test]
fn a_request_fixes_or_bounds_dimensions_by_name_or_place() {
    let negated = taking(&["a: n ? i32"], &["y = Neg a"]);
    let bounded =
        |name: &'static str, min, max| move |request: &mut Request| request.bounds.push((name.into(), min, max));
    let both = |request: &mut Request| {
        request.dims.push(("n".into(), vec![9]));
        bounded("a.0", 1, 8)(request);
    };
    let signatures = [
        signature(&negated, |request| request.dims.push(("a.1".into(), vec![3]))),
        signature(&negated, bounded("n", 4, 4)),
        signature(&negated, bounded("n", 4, 3)),
        signature(&negated, bounded("m", 1, 2)),
        signature(&negated, bounded("n", 1 << 40, 1 << 41)),
        signature(&negated, both),
    ];
    expect![[r#"
        {n}x3xi32, {n}x3xi32
        4x{a.1}xi32, 4x{a.1}xi32
        the bounds of the dimension `n` leave it no extent
        the model has no dimension `m`
        the open dimension `n` exceeds the limit of 2147483647
        the dimension `n` of the input `a` is 9, outside its bounds 1..8"#]]
    .assert_eq(&signatures.join("\n"));
    let program = import_with(&negated, bounded("n", 1, 2)).unwrap();
    assert_eq!(call(&negated, &program, &["2x1xi32=1,2"]).unwrap(), "2x1xi32=-1,-2");
    for input in ["3x1xi32=1,2,3", "0x1xi32="] {
        let message = call(&negated, &program, &[input]).unwrap_err().message;
        assert!(message.contains("`a`"), "{message}");
    }
}

#[test]
fn what_needs_a_number_says_which_dimension_to_fix() {
    let programs: [&[&str]; 3] = [&["y = Squeeze a"], &["y = Conv a a"], &["y = DFT a"]];
    let errors = programs.map(|lines| import(taking(&["a: 1 n m f32"], lines)).unwrap_err());
    assert!(errors.iter().all(|error| error.fault == Fault::Unsupported));
    expect![[r#"
        the Squeeze node that makes `y`: without `axes`, its rank depends on the extents of 1x{n}x{m}xf32
          give the extents that it depends on, as in `--dim m=N --dim n=N`
        the Conv node that makes `y`: the size of a kernel must be known when compiling, but is {m}
          give the extents that it depends on, as in `--dim m=N`
        the DFT node that makes `y`: the number of points must be known when compiling, but is {n}
          give the extents that it depends on, as in `--dim n=N`
    "#]]
    .assert_eq(&errors.map(|error| format!("{error}\n  {}\n", error.help.as_ref().unwrap())).concat());
}

#[test]
fn an_index_that_is_known_must_lie_within_an_open_axis() {
    let picked = taking(&["a: n i32"], &["i := i64=-2", "y = Gather a i"]);
    expect![[r#"
        i32=2
        the model cannot run when `a` is a 1xi32: the Gather node that makes `y`: an index is out of range: 0 must not exceed -1
    "#]].assert_eq(&calls(&picked, &[&["3xi32=1,2,3"], &["1xi32=1"]]));
}

#[test]
fn a_reshape_infers_an_open_extent() {
    let pairs = taking(&["a: n m i32"], &["s := 2xi64=-1,2", "y = Reshape a s"]);
    expect![[r#"
        2x2xi32=1,2,3,4
        0x2xi32=
        the model cannot run when `a` is a 1x3xi32: the Reshape node that makes `y`: a reshape's counts of elements: 3 and 2 must be equal
    "#]].assert_eq(&calls(&pairs, &[&["4x1xi32=1,2,3,4"], &["0x3xi32="], &["1x3xi32=1,2,3"]]));
}

/// Drops the last axis of `a` if its extent is 1, as PyTorch exports `squeeze(1)`, and goes on with `lines`.
fn squeezing(lines: &[&str]) -> Message {
    let start = ["one := 1xi64=1", "s = Shape a start=1", "c = Equal s one"];
    let branch = node("x = If c")
        .with_graph("then_branch", graph(&[], &["t = Squeeze a one"], "t"))
        .with_graph("else_branch", graph(&[], &[], "a"));
    model(23, graph(&["a: n m i32"], &[&start, lines].concat(), "y").bytes(1, branch))
}

#[test]
fn of_branches_that_differ_in_rank_the_one_that_fits_is_required() {
    let inputs: [&[&str]; 2] = [&["2x1xi32=1,2"], &["1x2xi32=1,2"]];
    expect![[r#"
        2xi32=1,2
        the model cannot run when `a` is a 1x2xi32: the If node that makes `x`: only its `then` branch fits the model, and these shapes take the other: 0 and 1 must be equal
    "#]].assert_eq(&calls(&squeezing(&["y = Transpose x perm=0"]), &inputs));
    expect![[r#"
        the model cannot run when `a` is a 2x1xi32: the If node that makes `x`: only its `else` branch fits the model, and these shapes take the other: 1 and 0 must be equal
        2x1xi32=1,2
    "#]].assert_eq(&calls(&squeezing(&["y = Transpose x perm=1,0"]), &inputs));
    let error = import(squeezing(&["y = Transpose x perm=2,1,0"])).unwrap_err();
    assert!(error.message.contains("Transpose"), "{error}");
}

#[test]
fn a_branch_on_sizes_may_compute_a_shape() {
    let start = ["two := 1xi64=2", "s = Shape a", "c = Less s two", "y = Expand two count"];
    let branch = node("count = If c")
        .with_graph("then_branch", graph(&[], &[], "two"))
        .with_graph("else_branch", graph(&[], &[], "s"));
    let model = model(23, graph(&["a: n i32"], &start, "y").bytes(1, branch));
    expect![[r#"
        2xi64=2,2
        3xi64=2,2,2
    "#]]
    .assert_eq(&calls(&model, &[&["1xi32=1"], &["3xi32=1,2,3"]]));
}

#[test]
fn a_branch_requires_nothing_unless_it_is_taken() {
    let branch = node("y = If c")
        .with_graph("then_branch", graph(&[], &["s := 1xi64=2", "t = Reshape a s"], "t"))
        .with_graph("else_branch", graph(&[], &[], "a"));
    let model = model(23, graph(&["a: n i32", "c: bool"], &[], "y").bytes(1, branch));
    expect![[r#"
        2xi32=1,2
        1xi32=1
        the model cannot run when `a` is a 1xi32: the Reshape node that makes `t`: a reshape's counts of elements: 1 and 2 must be equal
    "#]].assert_eq(&calls(
        &model,
        &[&["2xi32=1,2", "bool=true"], &["1xi32=1", "bool=false"], &["1xi32=1", "bool=true"]],
    ));
}

#[test]
fn loops_run_over_an_open_length() {
    let inputs: [&[&str]; 3] = [&["3xi32=1,2,3"], &["1xi32=5"], &["0xi32="]];
    let scan = node("last all = Scan first a num_scan_inputs=1");
    let scan = scan.with_graph("body", graph(&["sum", "x"], &["next = Add sum x"], "next next"));
    expect![[r#"
        i32=16; 3xi32=11,13,16
        i32=15; 1xi32=15
        i32=10; 0xi32=
    "#]]
    .assert_eq(&calls(&model(23, graph(&["a: n i32"], &["first := i32=10"], "last all").bytes(1, scan)), &inputs));
    let repeat = node("last all = Loop n _ a");
    let repeat = repeat.with_graph("body", graph(&["i", "going", "x"], &["next = Add x x"], "going next i"));
    expect![[r#"
        3xi32=8,16,24; 3xi64=0,1,2
        1xi32=10; 1xi64=0
        0xi32=; 0xi64=
    "#]]
    .assert_eq(&calls(&model(23, graph(&["a: n i32"], &["n = Size a"], "last all").bytes(1, repeat)), &inputs));
}

#[test]
fn an_integer_product_is_exact_at_any_depth() {
    let product = taking(&["a: 1 n ui8", "b: n 1 i8"], &["p := ui8=200", "q := i8=-100", "y = MatMulInteger a b p q"]);
    expect![[r#"
        1x1xi32=-46940
        1x1xi32=0
    "#]]
    .assert_eq(&calls(&product, &[&["1x2xui8=0,255", "2x1xi8=127,-128"], &["1x0xui8=", "0x1xi8="]]));
}

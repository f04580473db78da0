//! Branches, loops and functions.

use crate::support::{import, run};
use crate::write::{Message, attribute, field, graph, model, node};

fn branches(condition: &str, otherwise: &str) -> Message {
    let then = graph(&[], &["t = Neg x"], "t");
    node(&format!("y = If {condition}"))
        .with_graph("then_branch", then)
        .with_graph("else_branch", graph(&[], &[otherwise], "e"))
}

#[test]
fn a_branch_sees_the_values_around_it() {
    let model = model(21, graph(&["x: 2 i32", "c: bool"], &[], "y").bytes(1, branches("c", "e = Add x x")));
    assert_eq!(run(&model, &["2xi32=1,2", "bool=true"]), "2xi32=-1,-2");
    assert_eq!(run(&model, &["2xi32=1,2", "bool=false"]), "2xi32=2,4");
}

#[test]
fn a_branch_that_is_known_not_to_run_may_be_wrong() {
    let outer = graph(&["x: 2 i32"], &["n = Size x", "c = Equal n n"], "y");
    let model = model(21, outer.bytes(1, branches("c", "e = Transpose x perm=1,0")));
    assert_eq!(run(&model, &["2xi32=1,2"]), "2xi32=-1,-2");
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let scan =
        node("last all = Scan first x num_scan_inputs=1 scan_input_axes=1 scan_input_directions=1 scan_output_axes=-1");
    let scan = scan.with_graph("body", graph(&["sum", "column"], &["next = Add sum column"], "next next"));
    let model = model(21, graph(&["x: 2 3 i32"], &["first := 2xi32=0,100"], "last all").bytes(1, scan));
    assert_eq!(run(&model, &["2x3xi32=1,2,3,4,5,6"]), "2xi32=6,115; 2x3xi32=3,5,6,106,111,115");
}

/// Doubles `x` at most five times, while `test` makes `go` true.
fn doubling(test: &str, stacks: bool) -> Message {
    let (results, outputs) = if stacks { ("go next i", "y all") } else { ("go next", "y") };
    let body = graph(&["i", "going", "old"], &["next = Add old old", test], results);
    let repeat = node(&format!("{outputs} = Loop most yes x")).with_graph("body", body);
    model(21, graph(&["x: i32"], &["most := i64=5", "yes := bool=true", "limit := i32=50"], outputs).bytes(1, repeat))
}

#[test]
fn a_loop_stops_at_its_count_or_its_condition() {
    let model = doubling("go = Less next limit", false);
    assert_eq!(run(&model, &["i32=1"]), "i32=32");
    assert_eq!(run(&model, &["i32=20"]), "i32=80");
}

#[test]
fn a_loop_stacks_one_slice_for_each_turn() {
    assert_eq!(run(&doubling("go = Identity going", true), &["i32=1"]), "i32=32; 5xi64=0,1,2,3,4");
    assert_eq!(run(&doubling("go = Less next limit", true), &["i32=20"]), "i32=80; 2xi64=0,1");
}

/// The function `own.Ramp` from `in` to `out`, whose attribute `slope` is 0.5 unless it is given.
fn with_ramp(lines: &[&str], body: &str) -> Message {
    let function = field(1, "Ramp").bytes(10, "own").bytes(4, "in").bytes(5, "out").bytes(11, attribute("slope=0.5"));
    model(21, graph(&["x: 2 f32"], lines, "y z")).bytes(25, function.bytes(7, node(body)))
}

const CALLS: [&str; 2] = ["y = own.Ramp x", "z = own.Ramp x slope=2.0"];

#[test]
fn a_function_takes_its_callers_attributes_or_its_defaults() {
    let model = with_ramp(&CALLS, "out = LeakyRelu in alpha=@slope");
    assert_eq!(run(&model, &["2xf32=-4,4"]), "2xf32=-2.0,4.0; 2xf32=-8.0,4.0");
}

#[test]
fn recursion_is_refused() {
    let message = import(with_ramp(&CALLS, "out = own.Ramp in")).unwrap_err().message;
    assert!(message.contains("recurse") && message.len() < 200, "{message}");
}

#[test]
fn branches_nest_as_deeply_as_the_limit() {
    let around =
        |inner| node("y = If c").with_graph("then_branch", inner).with_graph("else_branch", graph(&[], &[], "x"));
    let nested = |depth| {
        let inner =
            (1..depth).fold(graph(&[], &["y = Neg x"], "y"), |inner, _| graph(&[], &[], "y").bytes(1, around(inner)));
        import(model(21, graph(&["x: i8", "c: bool"], &[], "y").bytes(1, around(inner))))
    };
    assert_eq!(davit_interp::run(&nested(256).unwrap(), 0, &[], &[&[], &[]], &[&[1], &[1]]).unwrap()[0].1, [255]);
    assert_eq!(nested(257).unwrap_err().message, "graphs nest deeper than the limit of 256");
}

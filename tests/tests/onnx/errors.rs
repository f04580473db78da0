//! A model that is wrong, or beyond Davit, is refused with its node and the cause.

use expect_test::expect;

use crate::support::{import, taking};

const INPUTS: [&str; 2] = ["2x2xf32=1,2,3,4", "3xi64=1,2,3"];

#[test]
fn messages_name_the_node_and_the_cause() {
    let programs: [&[&str]; 8] = [
        &["y = Neg ghost"],
        &["y = Add a b"],
        &["y = Squeeze a b"],
        &["y = Softmax a axis=2"],
        &["y = Softmax a axis=0.5"],
        &["y = Relu a leak=0.5"],
        &["i := i64=2", "y = Gather a i"],
        &["x = StringConcat a", "w = Wobble x", "y = Wobble w"],
    ];
    let messages = programs.map(|lines| import(taking(21, &INPUTS, lines)).unwrap_err().message + "\n");
    expect![[r#"
        the Neg node that makes `y`: `ghost` has no value: no node makes it, or it is part of a cycle
        the Add node that makes `y`: the shapes [2, 2] and [3] do not broadcast together
        the Squeeze node that makes `y`: input 1 must be known when compiling, but depends on data
        the Softmax node that makes `y`: a tensor of rank 2 has no axis 2
        the Softmax node that makes `y`: the attribute `axis` is not supported, or has the wrong type
        the Relu node that makes `y`: the attribute `leak` is not supported, or has the wrong type
        the Gather node that makes `y`: an index is out of range for axis 0 of 2x2xf32
        the model has ops that are not supported: StringConcat (at `x`), Wobble (at `w` and 1 more)
    "#]]
    .assert_eq(&messages.concat());
}

#[test]
fn an_opset_outside_the_known_ones_is_refused() {
    for opset in [6, 30] {
        let error = import(taking(opset, &INPUTS, &["y = Add a a"])).unwrap_err();
        assert_eq!(error.message, format!("opset {opset} is not supported, only 7 to 29"));
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused() {
    let file = taking(21, &INPUTS, &["y = Neg a"]).0;
    for length in 2..file.len() {
        assert!(import(&file[..length]).unwrap_err().message.contains("truncated"), "at {length}");
    }
}

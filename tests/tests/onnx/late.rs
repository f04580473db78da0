//! A loaded model whose sizes depend on data, through the libraries.

use davit::{DType, Input, Model, Output};
use davit_tests::{Build, Folder, assert_says, c};

use crate::write::{graph, model};

fn compiled(input: &str, lines: &[&str]) -> Folder {
    let folder = Folder::with_build(Build::Native, &[("model.onnx", &model(21, graph(&[input], lines, "y")).0)]);
    folder.succeed("compile model.onnx -o model.dvm");
    folder
}

#[test]
fn a_call_shapes_its_output_and_the_model_outlives_a_size_that_cannot_be() {
    let folder =
        compiled("n: 1 i64", &["one := 1xi64=1", "ones = Expand one n", "axis := i64=0", "y = CumSum ones axis"]);
    let model = Model::read(&folder.read("model.dvm")).unwrap();
    let (entry, mut y) = (&model.entries()[0], model.tensor(DType::I64, &[]).unwrap());
    assert!(entry.outputs()[0].dimension(0).unwrap().from_data);
    assert_eq!(entry.output_shapes(&[&[1]]).unwrap(), [[0]]);
    for count in [3i64, -1, 100_000, 1 << 40, 0, 5] {
        let outcome = entry.call(&[Input::slice(&[count])], &mut [Output::tensor(&mut y)]);
        if !(0..1 << 31).contains(&count) {
            assert_says(
                &outcome.unwrap_err().to_string(),
                &[if count < 0 { "an extent is negative" } else { "an extent is too large" }],
            );
            continue;
        }
        outcome.unwrap();
        let mut sums = vec![0i64; y.shape()[0]];
        y.read(&mut sums).unwrap();
        assert!(sums.into_iter().eq(1..=count));
    }
    let refusal = entry.call(&[Input::slice(&[1i64])], &mut [Output::slice(&mut [0i64])]).unwrap_err();
    assert_says(&refusal.to_string(), &["output `y` depends on data"]);
    assert_says(&folder.refuse("compile model.onnx --emit object -o model.o"), &["sizes from data"]);
}

#[test]
fn each_call_draws_anew_and_each_loaded_model_starts_over() {
    let file = compiled("x: 8 f32", &["y = RandomNormalLike x seed=3.0"]).read("model.dvm");
    let series = || {
        let (model, mut draws) = (Model::read(&file).unwrap(), [[0f32; 8]; 2]);
        draws
            .iter_mut()
            .for_each(|y| model.entries()[0].call(&[Input::slice(&[0f32; 8])], &mut [Output::slice(y)]).unwrap());
        draws
    };
    let first = series();
    assert!(first[0] != first[1] && first == series(), "{first:?}");
}

#[test]
fn a_c_program_reads_the_shape_that_a_call_gave() {
    let folder = compiled("n: 1 i64", &["one := 1xi64=1", "y = Expand one n"]);
    c::build(&folder, "tests/c/finder.c");
    let lines = ["from data: 1", "rank 1, length 3, second 1", "rank 1, length 0, second 0", ""];
    assert_eq!(c::run(&folder, "./program 3 0"), lines.join("\n"));
}

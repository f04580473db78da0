//! Entry points, weights, shapes and donated arguments.

use davit_import::{GivenInput, Imported, Request, Weight, WeightFile};
use davit_ir::text::list;
use davit_ir::{Constant, ConstantData, DType, Element, Encoding, FixedType, SourceId};
use expect_test::{Expect, expect};

use crate::support::{describe, import_text, import_with, literal, request};

/// Imports `text` with a second source of f32 twos, and checks the program and notes, or the error.
#[track_caller]
fn check(text: &str, change: impl FnOnce(&mut Request), expected: Expect) {
    let mut request = request(text);
    change(&mut request);
    let outcome = import_with(&[text.as_bytes(), &literal("2xf32=2,2").1], &request);
    expected
        .assert_eq(&outcome.map_or_else(describe, |Imported { program, notes }| format!("{program}{}", list(notes))));
}

fn weights(tensors: &[(&str, &[u64])]) -> impl FnOnce(&mut Request) + use<> {
    let data = ConstantData::External { source: SourceId(1), offset: 0, encoding: Encoding::Raw };
    let tensor = |&(name, shape): &(&str, &[u64])| {
        let constant = Constant { ty: FixedType::new(DType::F32, shape), data: data.clone() };
        Weight { name: name.to_owned(), element: Some(Element::Plain(DType::F32)), constant }
    };
    let file = WeightFile { name: "w.npz".to_owned(), tensors: tensors.iter().map(tensor).collect() };
    |request| request.weights.push(file)
}

const LAYER: &str = r#"
func.func @main(%w: tensor<2xf32> loc("params['fc'][0]['w']"), %s: tensor<f32> loc("params['fc.scale']"),
                %x: tensor<2xf32> {tf.aliasing_output = 1 : i32} loc("x"), %y: tensor<f32> {jax.buffer_donor = true})
    -> (tensor<f32>, tensor<2xf32>) {
  %0 = stablehlo.multiply %x, %w : tensor<2xf32>
  %1 = stablehlo.multiply %y, %s : tensor<f32>
  return %1, %0 : tensor<f32>, tensor<2xf32>
}"#;

#[test]
fn weights_bind_by_path_and_scalars_are_folded() {
    check(
        LAYER,
        weights(&[("fc.0.w", &[2]), ("fc.scale", &[]), ("w", &[2])]),
        expect![[r#"
        func "main"(%0 "x": 2xf32, %1 "arg3": f32) at [2, 3] -> ("result0": f32 aliases %1, "result1": 2xf32 aliases %0) {
          %2 = constant @0 : 2xf32
          %3 = splat 2.0 : f32
          %4 = mul %0, %2 : 2xf32
          %5 = mul %1, %3 : f32
          return %5, %4
        }
        w.npz has tensors that bind no input: `w`"#]],
    );
}

#[test]
fn weights_of_another_precision_are_converted_with_a_note() {
    check(
        &LAYER.replace("f32", "bf16"),
        weights(&[("fc.0.w", &[2]), ("fc.scale", &[])]),
        expect![[r#"
        func "main"(%0 "x": 2xbf16, %1 "arg3": bf16) at [2, 3] -> ("result0": bf16 aliases %1, "result1": 2xbf16 aliases %0) {
          %2 = constant @0 : 2xf32
          %3 = convert.bf16 %2 : 2xbf16
          %4 = splat 2.0 : bf16
          %5 = mul %0, %3 : 2xbf16
          %6 = mul %1, %4 : bf16
          return %6, %5
        }
        w.npz has weights of f32 that were converted to bf16"#]],
    );
}

#[test]
fn weights_that_do_not_fit_are_refused() {
    check(
        &LAYER.replace("f32", "i32"),
        weights(&[("x", &[2])]),
        expect!["Invalid at 0:0: `x` in w.npz is 2xf32, but the input `x` is 2xi32"],
    );
    check(
        LAYER,
        weights(&[("arg2", &[1, 2])]),
        expect!["Invalid at 0:0: `arg2` in w.npz is 1x2xf32, but the input `x` is 2xf32"],
    );
    check(
        LAYER,
        weights(&[("x", &[2]), ("arg2", &[2])]),
        expect!["Invalid at 0:0: `arg2` in w.npz is a second weight for the input `x`"],
    );
    check(
        LAYER,
        weights(&[("fc.bias", &[2])]),
        expect![
            "Invalid at 0:0: w.npz binds no input: its tensors are `fc.bias` (help: the model's inputs are `params['fc'][0]['w']`, `params['fc.scale']`, `x`, `arg3`)"
        ],
    );
    check(
        &LAYER.replace(r#""x""#, r#""ema.fc.0.w""#),
        weights(&[("fc.0.w", &[2])]),
        expect!["Invalid at 0:0: `fc.0.w` in w.npz could bind any of the inputs `params['fc'][0]['w']`, `ema.fc.0.w`"],
    );
}

const POLYMORPHIC: &str = r#"
func.func @main(%x: tensor<?x2xf32> loc("x")) -> tensor<?xf32> {
  %rows = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x2xf32>) -> tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %enough = stablehlo.compare GE, %rows, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%enough, %rows) {error_message = "b is {0}"} : (tensor<i1>, tensor<i32>) -> ()
  %count = stablehlo.multiply %rows, %two : tensor<i32>
  %shape = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
  %flat = stablehlo.dynamic_reshape %x, %shape : (tensor<?x2xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %flat : tensor<?xf32>
}"#;

#[test]
fn unknown_dimensions_are_open_unless_they_are_given() {
    let shape = |name: &'static str, shape: [u64; 2]| {
        move |request: &mut Request| request.shapes.push((name.into(), shape.into()))
    };
    check(
        POLYMORPHIC,
        shape("x", [3, 2]),
        expect![[r#"
        func "main"(%0 "x": 3x2xf32) -> ("result0": 6xf32) {
          %1 = view %0 [i0/2, i0%2] : 6xf32
          return %1
        }
    "#]],
    );
    check(
        POLYMORPHIC,
        |request| request.given.push(GivenInput { name: None, shape: vec![5, 2] }),
        expect![[r#"
        func "main"(%0 "x": 5x2xf32) -> ("result0": 10xf32) {
          %1 = view %0 [i0/2, i0%2] : 10xf32
          return %1
        }
    "#]],
    );
    check(
        POLYMORPHIC,
        |_| {},
        expect![[r#"
        size x_0 "x.0" input 0 axis 0 from 0 to 2147483647 typical 128
        func "main"(%0 "x": {x_0}x2xf32) -> ("result0": {2*x_0}xf32) {
          require 2 at_most {x_0} "b is N"
          %1 = view %0 [i0/2, i0%2] : {2*x_0}xf32
          return %1
        }
    "#]],
    );
    check(
        POLYMORPHIC,
        shape("arg0", [3, 3]),
        expect!["Invalid at 2:17: the input `x` is ?x2xf32, so its shape cannot be [3, 3]"],
    );
    check(
        POLYMORPHIC,
        |request| request.dims.extend([("x.0".into(), vec![4]), ("rows".into(), vec![1])]),
        expect![[r#"
            func "main"(%0 "x": 4x2xf32) -> ("result0": 8xf32) {
              %1 = view %0 [i0/2, i0%2] : 8xf32
              return %1
            }
            StableHLO does not name its dimensions, so `rows` had no effect; call one by its input and axis, as in `x.0`"#]],
    );
    check(
        POLYMORPHIC,
        |request| request.bounds.push(("x.0".into(), 2, 9)),
        expect![[r#"
        size x_0 "x.0" input 0 axis 0 from 2 to 9 typical 9
        func "main"(%0 "x": {x_0}x2xf32) -> ("result0": {2*x_0}xf32) {
          %1 = view %0 [i0/2, i0%2] : {2*x_0}xf32
          return %1
        }
    "#]],
    );
    check(POLYMORPHIC, shape("x", [1, 2]), expect!["Invalid at 6:3: `stablehlo.custom_call` of (bool, i32): b is 1"]);
    check(
        LAYER,
        shape("z", [1, 2]),
        expect![
            "Invalid at 0:0: a shape is given for `z`, which is no input (help: the model's inputs are `params['fc'][0]['w']`, `params['fc.scale']`, `x`, `arg3`)"
        ],
    );
}

#[test]
fn an_exported_function_lends_its_names_to_its_wrapper() {
    let text = r#"
        func.func @main(%x: tensor<f32> loc(unknown)) -> tensor<f32> {
          %n = stablehlo.constant dense<1> : tensor<i32>
          %y = call @_wrapped_jax_export_main(%n, %x) : (tensor<i32>, tensor<f32>) -> tensor<f32>
          return %y : tensor<f32>
        }
        func.func private @_wrapped_jax_export_main(%n: tensor<i32> loc("n"), %x: tensor<f32> loc("x")) -> tensor<f32> {
          return %x : tensor<f32>
        }"#;
    assert_eq!(import_text(text).unwrap().functions[0].signature.inputs[0].name, "x");
}

#[test]
fn entry_points_share_their_constants() {
    let function = |name: &str| {
        format!("func.func @{name}(%w: tensor<2xf32> loc(\"w\")) -> tensor<2xf32> {{ return %w : tensor<2xf32> }}\n")
    };
    let text = function("encode") + &function("decode");
    let both = |request: &mut Request| {
        request.entries = vec!["encode".into(), "decode".into()];
        weights(&[("w", &[2])])(request);
    };
    check(
        &text,
        both,
        expect![[r#"
        func "encode"() -> ("result0": 2xf32) {
          %0 = constant @0 : 2xf32
          return %0
        }
        func "decode"() -> ("result0": 2xf32) {
          %0 = constant @0 : 2xf32
          return %0
        }
    "#]],
    );
    check(
        &text,
        |_| {},
        expect![
            "Invalid at 0:0: the model has no `main`, so choose a function with `--entry` (help: the public functions are `decode`, `encode`)"
        ],
    );
    check(
        &text,
        |request| request.entries.push("predict".into()),
        expect![
            "Invalid at 0:0: the model has no function `predict` (help: the public functions are `decode`, `encode`)"
        ],
    );
}

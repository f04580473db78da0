//! Programs with `?`, imported once and run at several sizes. The same text imported at each size is the reference.

use davit_import::GivenInput;
use davit_ir::scalar::Scalar;
use davit_ir::text::{join, list};
use davit_ir::{DType, FixedType};
use expect_test::{Expect, expect};

use crate::support::{call, describe, elements, import_text, import_with, literal, request, run, survives_damage};

/// `<?x2xf32>` stands for `tensor<?x2xf32>`, and `$add` for `stablehlo.add`. The arguments are `%a`, `%b`, ..., and
/// the last op's results are `%r`. `%n` is the first extent of `%a`, and `%ns` a list of that alone. `%c0` to `%c3`
/// and `%v0` to `%v3` are those numbers and lists of them.
fn program(arguments: &[&str], body: &str) -> String {
    let types = body.rsplit_once("->").unwrap().1.trim().trim_matches(['(', ')']);
    let values = list((0..types.split(',').count()).map(|n| format!("%r#{n}")));
    let number = |n| format!("%c{n} = $constant dense<{n}> : <i32>\n%v{n} = $constant dense<{n}> : <1xi32>\n");
    let numbers =
        (0..4).map(number).filter(|text| body.contains(&text[..3]) || body.contains(&text[..3].replace('c', "v")));
    let text = format!(
        "func.func @main({}) -> ({types}) {{
        %n = $get_dimension_size %a, dim = 0 : (<{}>) -> <i32>
        %ns = $reshape %n : (<i32>) -> <1xi32>
        {}{body}
        return {values} : {types} }}",
        list(arguments.iter().zip('a'..).map(|(ty, name)| format!("%{name}: <{ty}>"))),
        arguments[0],
        numbers.collect::<String>(),
    );
    text.replace(" <", " tensor<").replace("(<", "(tensor<").replace('$', "stablehlo.")
}

/// Small whole numbers, so that sums are exact in any order.
fn sample(dtype: DType, shape: &[u64], seed: usize) -> (FixedType, Vec<u8>) {
    let ty = FixedType::new(dtype, shape);
    let mut bytes = vec![0; ty.bytes() as usize];
    (0..ty.elements() as usize)
        .for_each(|at| Scalar::int(dtype, ((at * at + 3 * seed) % 23) as i128 - 9).write(&mut bytes, at));
    (ty, bytes)
}

/// Compares the open program with the fixed one in each call, which has a shape for each input.
#[track_caller]
fn agrees(text: &str, calls: &[&[&[u64]]]) {
    let open = import_text(text).unwrap_or_else(|error| panic!("{}", describe(error)));
    assert!(open.functions[0].signature.is_open());
    for shapes in calls {
        let mut request = request(text);
        request.given = shapes.iter().map(|shape| GivenInput { name: None, shape: shape.to_vec() }).collect();
        let fixed = import_with(&[text.as_bytes()], &request).unwrap().program;
        let ports = open.functions[0].signature.inputs.iter().zip(*shapes).enumerate();
        let inputs: Vec<_> = ports.map(|(seed, (port, shape))| sample(port.ty.dtype, shape, seed)).collect();
        let [got, expected] = [&open, &fixed].map(|program| {
            let results = call(program, text.as_bytes(), &inputs).unwrap_or_else(|error| panic!("{}", describe(error)));
            join(results.iter().map(|result| format!("{}={}", result.0, list(elements(result)))), "; ")
        });
        assert_eq!(got, expected, "at {shapes:?}");
    }
    survives_damage(text);
}

#[track_caller]
fn refuses(text: &str, inputs: &[&str], expected: Expect) {
    let inputs: Vec<_> = inputs.iter().map(|input| literal(input)).collect();
    expected
        .assert_eq(&describe(import_text(text).and_then(|open| call(&open, text.as_bytes(), &inputs)).unwrap_err()));
}

#[track_caller]
fn has_form(text: &str, expected: Expect) {
    expected.assert_eq(&import_text(text).unwrap().to_string());
}

const ADD: &str = "({ ^bb0(%x: <f32>, %y: <f32>): %z = $add %x, %y : <f32> $return %z : <f32> })";

#[test]
fn an_extent_is_a_value_and_a_shape() {
    let text = program(
        &["?xi32"],
        "%0 = $dynamic_iota %ns, dim = 0 : (<1xi32>) -> <?xi32>
        %1 = $dynamic_broadcast_in_dim %n, %ns, dims = [] : (<i32>, <1xi32>) -> <?xi32>
        %2 = $multiply %0, %1 : <?xi32>
        %r = $add %2, %a : (<?xi32>, <?xi32>) -> <?xi32>",
    );
    assert_eq!(run(&text, &["3xi32=1,1,2"]), "1,4,8");
    agrees(&text, &[&[&[0]], &[&[1]], &[&[70]]]);
}

#[test]
fn products_require_their_depths_to_be_equal() {
    let text = program(
        &["?x?xf32", "?x?xf32"],
        "%r = $dot_general %a, %b, contracting_dims = [1] x [0] : (<?x?xf32>, <?x?xf32>) -> <?x?xf32>",
    );
    has_form(
        &text,
        expect![[r#"
        size arg0_0 "arg0.0" input 0 axis 0 from 0 to 2147483647 typical 2
        size arg0_1 "arg0.1" input 0 axis 1 from 0 to 2147483647 typical 128
        size arg1_0 "arg1.0" input 1 axis 0 from 0 to 2147483647 typical 2
        size arg1_1 "arg1.1" input 1 axis 1 from 0 to 2147483647 typical 128
        func "main"(%0 "arg0": {arg0_0}x{arg0_1}xf32, %1 "arg1": {arg0_1}x{arg1_1}xf32) -> ("result0": {arg0_0}x{arg1_1}xf32) {
          require {arg0_1} equals {arg1_0} "`stablehlo.dot_general`: the extents that a product pairs up"
          %2 = contract %0, %1 [i0, i2] [i2, i1] depth [{arg0_1}] : {arg0_0}x{arg1_1}xf32
          return %2
        }
    "#]],
    );
    agrees(&text, &[&[&[2, 3], &[3, 4]], &[&[1, 0], &[0, 2]], &[&[0, 1], &[1, 1]]]);
    refuses(
        &text,
        &["1x2xf32=1,2", "1x1xf32=3"],
        expect![
            "Invalid at 4:14: the model cannot run when `arg0` is a 1x2xf32 and `arg1` is a 1x1xf32: `stablehlo.dot_general`: the extents that a product pairs up: 2 and 1 must be equal"
        ],
    );
}

#[test]
fn a_declared_extent_is_required() {
    let text = program(&["?xf32"], "%r = $negate %a : (<?xf32>) -> <2xf32>");
    assert_eq!(run(&text, &["2xf32=1,2"]), "-1.0,-2.0");
    refuses(
        &text,
        &["1xf32=1"],
        expect![
            "Invalid at 4:14: the model cannot run when `arg0` is a 1xf32: `stablehlo.negate`: an extent and the one that is declared: 1 and 2 must be equal"
        ],
    );
}

#[test]
fn convolutions_take_any_batch_and_length() {
    let convolution = |kernel: &str, window: &str| {
        let body = format!(
            "%r = $convolution(%a, %b) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {{{window}}}
            : (<?x?x2xf32>, <{kernel}>) -> <?x?x3xf32>"
        );
        program(&["?x?x2xf32", kernel], &body)
    };
    let kernel: &[u64] = &[4, 2, 3];
    for window in [
        "stride = [2]",
        "pad = [[2, -1]], rhs_dilate = [2]",
        "pad = [[2, 1]], lhs_dilate = [3]",
        "pad = [[1, 1]], lhs_dilate = [5]",
    ] {
        let calls: [&[&[u64]]; 4] =
            [&[&[2, 9, 2], kernel], &[&[1, 1, 2], kernel], &[&[0, 4, 2], kernel], &[&[1, 2, 2], kernel]];
        agrees(&convolution("4x2x3xf32", window), &calls);
    }
    agrees(&convolution("?x2x3xf32", "stride = [2]"), &[&[&[2, 9, 2], kernel], &[&[1, 3, 2], &[1, 2, 3]]]);
    has_form(
        &convolution("4x2x3xf32", "pad = [[2, 2]], lhs_dilate = [2]"),
        expect![[r#"
        size arg0_0 "arg0.0" input 0 axis 0 from 0 to 2147483647 typical 2
        size arg0_1 "arg0.1" input 0 axis 1 from 0 to 2147483647 typical 128
        func "main"(%0 "arg0": {arg0_0}x{arg0_1}x2xf32, %1 "arg1": 4x2x3xf32) -> ("result0": {arg0_0}x{2*arg0_1}x3xf32) {
          require 1 at_most {arg0_1} "`stablehlo.convolution`: the input of a transposed convolution is empty along a spatial axis"
          %2 = splat 0.0 : f32
          %3 = view %1 [2*i0 - i2/3 + 1, i1, i2%3] : 2x2x6xf32
          %4 = pad %0, %2 [0:0:0, 1:1:0, 0:0:0] : {arg0_0}x{arg0_1 + 2}x2xf32
          %5 = contract %4, %3 [i0, i1 + i3, i4] [i3, i4, i2] depth [2, 2] : {arg0_0}x{arg0_1 + 1}x6xf32
          %6 = view %5 [i0, (i1 + 1)/2, i2 + 3*((i1 + 1)%2)] : {arg0_0}x{2*arg0_1}x3xf32
          return %6
        }
    "#]],
    );
}

#[test]
fn a_window_as_long_as_its_axis_is_a_scan() {
    let body = "%zero = $constant dense<0.0> : <f32>
        %low = $subtract %ns, %v1 : <1xi32>
        %edges = $concatenate %low, %v0, dim = 0 : (<1xi32>, <1xi32>) -> <2xi32>
        %pairs = $reshape %edges : (<2xi32>) -> <1x2xi32>
        %r = $custom_call @stablehlo.dynamic_reduce_window(%a, %zero, %ns, %v1, %v1, %v1, %pairs) {called_computations = [@add]}
            : (<?xf32>, <f32>, <1xi32>, <1xi32>, <1xi32>, <1xi32>, <1x2xi32>) -> <?xf32>";
    let add = "func.func private @add(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
        %z = stablehlo.add %x, %y : tensor<f32>
        return %z : tensor<f32> }";
    let text = program(&["?xf32"], body) + add;
    has_form(
        &text,
        expect![[r#"
        size arg0_0 "arg0.0" input 0 axis 0 from 0 to 2147483647 typical 128
        func "main"(%0 "arg0": {arg0_0}xf32) -> ("result0": {arg0_0}xf32) {
          %1 = splat 0.0 : f32
          %2 = scan %0, %1 (f32, f32) { $2 = add $0, $1; $2 } : {arg0_0}xf32
          return %2
        }
    "#]],
    );
    agrees(&text, &[&[&[1]], &[&[6]]]);
    agrees(
        &text
            .replace("%ns, %v1, %v1, %v1", "%ns, %v1, %v1, %v2")
            .replace("%low =", "%v2 = stablehlo.add %v1, %v1 : tensor<1xi32>\n%low ="),
        &[&[&[1]], &[&[6]]],
    );
    refuses(
        &text.replace("%ns, %v1, %v1, %v1", "%v1, %ns, %v1, %v1"),
        &[],
        expect![
            "Unsupported at 12:14: `stablehlo.custom_call` of (?xf32, f32, 1xi32, 1xi32, 1xi32, 1xi32, 1x2xi32): `window_strides` must be known when compiling, but is {arg0_0} (help: give the extents that it depends on, as in `--dim arg0.0=N`)"
        ],
    );
}

#[test]
fn pooling_and_its_gradient() {
    let window = "window_dimensions = array<i64: 3>, window_strides = array<i64: 2>";
    let body = format!(
        r#"%zero = $constant dense<0.0> : <f32>
        %sums = "$reduce_window"(%a, %zero) {ADD} {{{window}}} : (<?xf32>, <f32>) -> <?xf32>
        %r = "$select_and_scatter"(%a, %sums, %zero) ({{ ^bb0(%x: <f32>, %y: <f32>):
            %z = $compare GE, %x, %y : (<f32>, <f32>) -> <i1> $return %z : <i1> }}, {} {{{window}}}
            : (<?xf32>, <?xf32>, <f32>) -> <?xf32>"#,
        &ADD[1..]
    );
    agrees(&program(&["?xf32"], &body), &[&[&[0]], &[&[2]], &[&[3]], &[&[10]]]);
}

#[test]
fn slices_and_padding_follow_the_sizes() {
    let text = program(
        &["?xf32"],
        "%fill = $constant dense<7.0> : <f32>
        %odd = $real_dynamic_slice %a, %v1, %ns, %v2 : (<?xf32>, <1xi32>, <1xi32>, <1xi32>) -> <?xf32>
        %high = $subtract %v2, %ns : <1xi32>
        %r = $dynamic_pad %odd, %fill, %ns, %high, %v1 : (<?xf32>, <f32>, <1xi32>, <1xi32>, <1xi32>) -> <?xf32>",
    );
    assert_eq!(run(&text, &["2xf32=1,2"]), "7.0,7.0,2.0");
    agrees(&text, &[&[&[1]], &[&[4]], &[&[9]]]);
    refuses(
        &text,
        &["0xf32="],
        expect![
            "Invalid at 9:16: the model cannot run when `arg0` is a 0xf32: `stablehlo.real_dynamic_slice`: a slice is outside its axis: 1 must not exceed 0"
        ],
    );
}

#[test]
fn the_gaps_of_a_padding_may_be_open() {
    let text = program(
        &["?xf32", "?xf32"],
        "%fill = $constant dense<7.0> : <f32>
        %r = $dynamic_pad %b, %fill, %v1, %v0, %ns : (<?xf32>, <f32>, <1xi32>, <1xi32>, <1xi32>) -> <?xf32>",
    );
    assert_eq!(run(&text, &["2xf32=0,0", "2xf32=1,2"]), "7.0,1.0,7.0,7.0,2.0");
    agrees(&text, &[&[&[0], &[3]], &[&[3], &[0]], &[&[3], &[1]], &[&[4], &[5]]]);
}

#[test]
fn starts_from_data_are_clamped_to_open_extents() {
    let text = program(
        &["?xf32", "?xf32", "1xi32"],
        "%end = $add %c, %ns : <1xi32>
        %part = $real_dynamic_slice %b, %c, %end, %v1 : (<?xf32>, <1xi32>, <1xi32>, <1xi32>) -> <?xf32>
        %sum = $add %a, %part : <?xf32>
        %r = $dynamic_update_slice %b, %sum, %n : (<?xf32>, <?xf32>, <i32>) -> <?xf32>",
    );
    assert_eq!(run(&text, &["2xf32=10,20", "3xf32=1,2,3", "1xi32=5"]), "1.0,12.0,23.0");
    agrees(&text, &[&[&[0], &[0], &[1]], &[&[2], &[2], &[1]], &[&[2], &[9], &[1]]]);
    refuses(
        &text,
        &["2xf32=1,2", "1xf32=1", "1xi32=0"],
        expect![
            "Invalid at 7:17: the model cannot run when `arg0` is a 2xf32 and `arg1` is a 1xf32: `stablehlo.real_dynamic_slice`: a slice is longer than its axis: 2 must not exceed 1"
        ],
    );
}

#[test]
fn gathers_and_scatters() {
    let body = format!(
        r#"%sizes = $concatenate %ns, %v1, dim = 0 : (<1xi32>, <1xi32>) -> <2xi32>
        %columns = "$dynamic_gather"(%a, %b, %sizes) {{dimension_numbers = #$gather<offset_dims = [0],
            collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 1>}}
            : (<?x?xf32>, <?xi32>, <2xi32>) -> <?x?xf32>
        %r = "$scatter"(%a, %b, %columns) {ADD} {{scatter_dimension_numbers = #$scatter<update_window_dims = [0],
            inserted_window_dims = [1], scatter_dims_to_operand_dims = [1], index_vector_dim = 1>}}
            : (<?x?xf32>, <?xi32>, <?x?xf32>) -> <?x?xf32>"#
    );
    agrees(
        &program(&["?x?xf32", "?xi32"], &body),
        &[&[&[2, 9], &[12]], &[&[1, 1], &[5]], &[&[0, 3], &[2]], &[&[2, 3], &[0]]],
    );
}

#[test]
fn the_largest_of_any_length() {
    let top = |k: &str| {
        let body = format!(
            "%half = $divide %n, %c2 : <i32>
            %r:2 = $custom_call @stablehlo.dynamic_top_k(%a, {k}) : (<?xf32>, <i32>) -> (<?xf32>, <?xi32>)"
        );
        program(&["?xf32"], &body)
    };
    agrees(&top("%c3"), &[&[&[3]], &[&[5]], &[&[13]], &[&[700]]]);
    agrees(&top("%half"), &[&[&[0]], &[&[1]], &[&[301]]]);
    refuses(
        &top("%c3"),
        &["2xf32=1,2"],
        expect![
            "Invalid at 9:20: the model cannot run when `arg0` is a 2xf32: `stablehlo.custom_call`: more elements are asked for than the axis has: 3 must not exceed 2"
        ],
    );
}

#[test]
fn loops_and_branches_carry_open_state() {
    let text = program(
        &["?xf32", "?xf32", "i1"],
        r#"%0:2 = $while(%i = %c0, %x = %a) : <i32>, <?xf32> cond {
            %more = $compare LT, %i, %n : (<i32>, <i32>) -> <i1>
            $return %more : <i1>
        } do {
            %j = $add %i, %c1 : <i32>
            %y = $add %b, %x : <?xf32>
            $return %j, %y : <i32>, <?xf32>
        }
        %r = "$if"(%c) ({ $return %0#1 : <?xf32> }, { $return %b : <?xf32> }) : (<i1>) -> <?xf32>"#,
    );
    assert_eq!(run(&text, &["2xf32=1,2", "2xf32=10,20", "bool=true"]), "21.0,42.0");
    assert_eq!(run(&text, &["1xf32=1", "1xf32=10", "bool=false"]), "10.0");
    agrees(&text, &[&[&[0], &[0], &[]], &[&[5], &[5], &[]]]);
    refuses(
        &text,
        &["1xf32=1", "2xf32=1,2", "bool=true"],
        expect![
            "Invalid at 13:18: the model cannot run when `arg0` is a 1xf32 and `arg1` is a 2xf32: `stablehlo.add`: the operands' extents: 1 and 2 must be equal"
        ],
    );
}

#[test]
fn a_scan_may_have_no_steps() {
    let text = program(
        &["?x?xi32", "?xi32"],
        "%r:2 = chlo.scan(%a) inits (%b) dimension=0 attributes {is_reverse = true} {
        ^bb0(%x: <?xi32>, %sum: <?xi32>):
            %next = $add %x, %sum : <?xi32>
            $return %sum, %next : <?xi32>, <?xi32>
        } : (<?x?xi32>, <?xi32>) -> (<?x?xi32>, <?xi32>)",
    );
    assert_eq!(run(&text, &["3x1xi32=1,2,3", "1xi32=10"]), "15,13,10; 16");
    agrees(&text, &[&[&[0, 2], &[2]], &[&[1, 2], &[2]], &[&[4, 3], &[3]]]);
}

#[test]
fn numerical_ops_take_open_extents() {
    let solve = r#"%r = "$triangular_solve"(%a, %b) {left_side = true, lower = true, unit_diagonal = true,
        transpose_a = #stablehlo<transpose NO_TRANSPOSE>} : (<?x?xf32>, <?x?xf32>) -> <?x?xf32>"#;
    agrees(&program(&["?x?xf32"; 2], solve), &[&[&[1, 1], &[1, 2]], &[&[4, 4], &[4, 3]]]);
    let fft = "%z = $complex %a, %b : <?x?xcomplex<f32>>
        %w = $fft %z, type = FFT, length = [4] : (<?x?xcomplex<f32>>) -> <?x?xcomplex<f32>>
        %r = $multiply %w, %z : (<?x?xcomplex<f32>>, <?x?xcomplex<f32>>) -> <?x?xcomplex<f32>>";
    agrees(&program(&["?x?xf32"; 2], fft), &[&[&[0, 4], &[0, 4]], &[&[3, 4], &[3, 4]]]);
    let normalize = r#"%r:3 = "$batch_norm_training"(%a, %b, %b) {epsilon = 0.5 : f32, feature_index = 1 : i64}
        : (<?x?xf32>, <?xf32>, <?xf32>) -> (<?x?xf32>, <?xf32>, <?xf32>)"#;
    agrees(&program(&["?x?xf32", "?xf32"], normalize), &[&[&[1, 1], &[1]], &[&[4, 3], &[3]]]);
    let broadcast = "%r = chlo.broadcast_add %a, %b : (<?x?xf32>, <?xf32>) -> <?x?xf32>";
    agrees(&program(&["?x?xf32", "?xf32"], broadcast), &[&[&[2, 1], &[3]], &[&[2, 3], &[1]], &[&[2, 3], &[3]]]);
}

#[test]
fn random_bits_are_open_unless_their_order_depends_on_a_size() {
    let bits = |algorithm: &str, extents: &str| {
        let body = format!(
            "%shape = $concatenate {extents}, dim = 0 : (<1xi32>, <1xi32>) -> <2xi32>
            %r:2 = $custom_call @stablehlo.dynamic_rng_bit_generator(%b, %shape) {{rng_algorithm = #stablehlo<rng_algorithm {algorithm}>}}
                : (<2xui64>, <2xi32>) -> (<2xui64>, <?x?xui32>)"
        );
        program(&["?xf32", "2xui64"], &body)
    };
    for text in [bits("PHILOX", "%ns, %v3"), bits("THREE_FRY", "%v2, %ns"), bits("THREE_FRY", "%v1, %ns")] {
        agrees(&text, &[&[&[0], &[2]], &[&[1], &[2]], &[&[6], &[2]], &[&[7], &[2]]]);
    }
    refuses(
        &bits("THREE_FRY", "%ns, %v3"),
        &[],
        expect![
            "Unsupported at 7:20: `stablehlo.custom_call` of (2xui64, 2xi32): an extent that decides the order of Threefry's bits must be known when compiling, but is {arg0_0} (help: give the extents that it depends on, as in `--dim arg0.0=N`)"
        ],
    );
}

/// What `jax.export` writes for the shapes `2*b` and `b`.
#[test]
fn assertions_are_checked_by_each_call_and_simplify_the_sizes() {
    let text = program(
        &["?xf32", "?xf32"],
        r#"%q = $divide %n, %c2 : <i32>
        %rest = $remainder %n, %c2 : <i32>
        %s = $sign %n : <i32>
        %differ = $compare NE, %s, %c1, SIGNED : (<i32>, <i32>) -> <i1>
        %inexact = $compare NE, %rest, %c0, SIGNED : (<i32>, <i32>) -> <i1>
        %both = $and %differ, %inexact : <i1>
        %less = $subtract %q, %c1 : <i32>
        %half = $select %both, %less, %q : <i1>, <i32>
        %even = $compare EQ, %rest, %c0, SIGNED : (<i32>, <i32>) -> <i1>
        $custom_call @shape_assertion(%even, %rest) {error_message = "Division had remainder {0}."} : (<i1>, <i32>) -> ()
        %some = $compare GE, %half, %c1, SIGNED : (<i32>, <i32>) -> <i1>
        $custom_call @shape_assertion(%some, %half) {error_message = "Expected 'b' >= 1. Obtained dimension variables: 'b' = {0}, ."} : (<i1>, <i32>) -> ()
        %m = $get_dimension_size %b, dim = 0 : (<?xf32>) -> <i32>
        %same = $compare EQ, %m, %half, SIGNED : (<i32>, <i32>) -> <i1>
        $custom_call @shape_assertion(%same, %m, %half) {error_message = "The second size (= {0}) is not 'b' (= {1})."} : (<i1>, <i32>, <i32>) -> ()
        %odd = $real_dynamic_slice %a, %v1, %ns, %v2 : (<?xf32>, <1xi32>, <1xi32>, <1xi32>) -> <?xf32>
        %r = $add %b, %odd : (<?xf32>, <?xf32>) -> <?xf32>"#,
    );
    has_form(
        &text,
        expect![[r#"
        size arg0_0 "arg0.0" input 0 axis 0 from 0 to 2147483647 typical 128
        size arg1_0 "arg1.0" input 1 axis 0 from 0 to 2147483647 typical 128
        func "main"(%0 "arg0": {arg0_0}xf32, %1 "arg1": {div(arg0_0, 2)}xf32) -> ("result0": {div(arg0_0, 2)}xf32) {
          require {-2*div(arg0_0, 2) + arg0_0} equals 0 "Division had remainder N"
          require 1 at_most {div(arg0_0, 2)} "Expected 'b' >= 1"
          require {arg1_0} equals {div(arg0_0, 2)} "The second size is not 'b'"
          require 1 at_most {arg0_0} "`stablehlo.real_dynamic_slice`: a slice is outside its axis"
          require {div(max(arg0_0 - 1, 0) + 1, 2)} equals {div(arg0_0, 2)} "`stablehlo.add`: the operands' extents"
          %2 = view %0 [2*i0 + 1] : {div(arg0_0, 2)}xf32
          %3 = add %1, %2 : {div(arg0_0, 2)}xf32
          return %3
        }
    "#]],
    );
    agrees(&text, &[&[&[2], &[1]], &[&[8], &[4]]]);
    refuses(
        &text,
        &["3xf32=1,2,3", "1xf32=1"],
        expect![
            "Invalid at 19:9: the model cannot run when `arg0` is a 3xf32: Division had remainder N: 1 and 0 must be equal"
        ],
    );
    refuses(
        &text,
        &["0xf32=", "0xf32="],
        expect!["Invalid at 21:9: the model cannot run when `arg0` is a 0xf32: Expected 'b' >= 1: 1 must not exceed 0"],
    );
    refuses(
        &text,
        &["2xf32=1,2", "2xf32=1,2"],
        expect![
            "Invalid at 24:9: the model cannot run when `arg0` is a 2xf32 and `arg1` is a 2xf32: The second size is not 'b': 2 and 1 must be equal"
        ],
    );
}

#[test]
fn a_remainder_of_a_size_that_may_be_negative_is_floored() {
    let text = program(
        &["?xf32"],
        "%x = $subtract %ns, %v2 : <1xi32>
        %rest = $remainder %x, %v3 : <1xi32>
        %inexact = $compare NE, %rest, %v0 : (<1xi32>, <1xi32>) -> <1xi1>
        %below = $compare LT, %rest, %v0 : (<1xi32>, <1xi32>) -> <1xi1>
        %flipped = $compare LT, %v3, %v0 : (<1xi32>, <1xi32>) -> <1xi1>
        %differ = $compare NE, %below, %flipped : (<1xi1>, <1xi1>) -> <1xi1>
        %both = $and %differ, %inexact : <1xi1>
        %more = $add %rest, %v3 : <1xi32>
        %shape = $select %both, %more, %rest : <1xi1>, <1xi32>
        %r = $dynamic_iota %shape, dim = 0 : (<1xi32>) -> <?xi32>",
    );
    has_form(
        &text,
        expect![[r#"
        size arg0_0 "arg0.0" input 0 axis 0 from 0 to 2147483647 typical 128
        func "main"(%0 "arg0": {arg0_0}xf32) -> ("result0": {-3*div(arg0_0 + 1, 3) + arg0_0 + 1}xi32) {
          %1 = iota [i0] : {-3*div(arg0_0 + 1, 3) + arg0_0 + 1}xi32
          return %1
        }
    "#]],
    );
    agrees(&text, &[&[&[0]], &[&[1]], &[&[2]], &[&[7]]]);
}

/// `jnp.roll(x, 2)` starts at `-2 % n`.
#[test]
fn a_divisor_may_be_open() {
    let text = program(
        &["?xf32"],
        "%x = $negate %v2 : <1xi32>
        %empty = $compare EQ, %ns, %v0 : (<1xi32>, <1xi32>) -> <1xi1>
        %y = $select %empty, %v1, %ns : <1xi1>, <1xi32>
        %rest = $remainder %x, %y : <1xi32>
        %inexact = $compare NE, %rest, %v0 : (<1xi32>, <1xi32>) -> <1xi1>
        %below = $compare LT, %rest, %v0 : (<1xi32>, <1xi32>) -> <1xi1>
        %flipped = $compare LT, %y, %v0 : (<1xi32>, <1xi32>) -> <1xi1>
        %differ = $compare NE, %below, %flipped : (<1xi1>, <1xi1>) -> <1xi1>
        %both = $and %differ, %inexact : <1xi1>
        %more = $add %rest, %y : <1xi32>
        %start = $select %both, %more, %rest : <1xi1>, <1xi32>
        %r = $real_dynamic_slice %a, %start, %ns, %v1 : (<?xf32>, <1xi32>, <1xi32>, <1xi32>) -> <?xf32>",
    );
    assert_eq!(run(&text, &["3xf32=1,2,3"]), "2.0,3.0");
    agrees(&text, &[&[&[0]], &[&[1]], &[&[2]], &[&[7]]]);
}

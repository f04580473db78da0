//! What is said about a program that is wrong, unsupported or too large.

use davit_import::Request;
use davit_ir::SourceId;
use expect_test::{Expect, expect};

use crate::support::{describe, function, import_text, import_with};

#[track_caller]
fn refused(text: &str, expected: Expect) {
    expected.assert_eq(&describe(import_text(text).unwrap_err()));
}

/// `op` is on line 2, and must give a `tensor<2x3xf32>` from `%a`, which is one too, and `%b`.
fn with_op(op: &str) -> String {
    function(&["2x3xf32=0,0,0,0,0,0", "1xi32=0"], &format!("%r = {op} // -> tensor<2x3xf32>"))
}

#[test]
fn wrong_ops_are_placed_and_explained() {
    refused(
        &with_op("stablehlo.negate %a oops tensor<2x3xf32>"),
        expect!["Invalid at 2:26: `stablehlo.negate` does not take `oops` here"],
    );
    refused(&with_op("stablehlo.negate %ghost : tensor<2x3xf32>"), expect!["Invalid at 2:23: `%ghost` is not defined"]);
    refused(
        &with_op("stablehlo.add %a, %b : tensor<2x3xf32>"),
        expect!["Invalid at 2:6: `stablehlo.add` of (2x3xf32, 1xi32): `add` cannot take (f32, i32)"],
    );
    refused(
        &with_op("stablehlo.transpose %a, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<2x3xf32>"),
        expect!["Invalid at 2:6: `stablehlo.transpose` of (2x3xf32): it gives (3x2xf32), where (2x3xf32) is declared"],
    );
    refused(
        &with_op("stablehlo.reverse %a, dims = [-1] : tensor<2x3xf32>"),
        expect!["Invalid at 2:6: `stablehlo.reverse` of (2x3xf32): -1 is out of range in `dimensions`"],
    );
    refused(
        &with_op("stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : tensor<2x3xf32>"),
        expect![
            "Invalid at 2:6: `stablehlo.dot_general` of (2x3xf32, 2x3xf32): axis 1 of extent 3 is paired with axis 0 of extent 2"
        ],
    );
    refused(
        &with_op("stablehlo.negate %b : tensor<1xi32>"),
        expect!["Invalid at 3:1: the function returns (1xi32), where (2x3xf32) is declared"],
    );
    refused(
        &with_op("call @ghost(%a) : (tensor<2x3xf32>) -> tensor<2x3xf32>"),
        expect!["Invalid at 2:6: the function `ghost` is not defined"],
    );
    refused(
        "func.func @main() {\n  %0 = stablehlo.iota dim",
        expect!["Invalid at 2:26: unexpected end of file: expected an attribute"],
    );
}

#[test]
fn wrong_constants_are_refused() {
    let constant = |value: &str| with_op(&format!("stablehlo.constant {value} : tensor<2x3xf32>"));
    refused(
        &constant("dense<[[1.0, 2.0], [3.0, 4.0]]>"),
        expect!["Invalid at 2:32: this list has 2 items, and its type says 3"],
    );
    refused(
        &constant("dense<\"0x0000803F0000\">"),
        expect!["Invalid at 2:6: `stablehlo.constant`: 2x3xf32 takes 24 bytes, not 6"],
    );
    refused(
        &constant("dense_resource<__elided__>"),
        expect![
            "Invalid at 2:6: `stablehlo.constant`: its elements were elided when the model was printed (help: print it without a limit on large elements, or pass the weights as arguments)"
        ],
    );
    refused(
        &constant("dense_resource<blob>"),
        expect!["Invalid at 2:6: `stablehlo.constant`: the file does not hold the resource `blob`"],
    );
}

#[test]
fn what_is_unsupported_is_named() {
    refused(
        &with_op("stablehlo.uniform_dequantize %a : tensor<2x3xf32>"),
        expect!["Unsupported at 2:6: the op `stablehlo.uniform_dequantize` is not supported"],
    );
    refused(
        &with_op("stablehlo.custom_call @mine(%a) : (tensor<2x3xf32>) -> tensor<2x3xf32>"),
        expect!["Unsupported at 2:6: `stablehlo.custom_call` to `mine` is not supported"],
    );
    refused(
        &with_op("stablehlo.convert %a : (tensor<2x3xf32>) -> tensor<2x3xf80>"),
        expect![
            "Unsupported at 2:61: the element type `f80` is not supported (help: the types are i1, integers of 2 to 64 bits, floats of 4 to 64, complex<f32> and complex<f64>)"
        ],
    );
    refused(
        &with_op("stablehlo.dynamic_iota %b, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>"),
        expect![
            "Unsupported at 2:6: `stablehlo.dynamic_iota` of (1xi32): the shape depends on data, and must be known when compiling"
        ],
    );
    refused(
        &with_op("call @main(%a, %b) : (tensor<2x3xf32>, tensor<1xi32>) -> tensor<2x3xf32>"),
        expect!["Unsupported at 2:6: `main` is recursive, so it cannot be inlined"],
    );
}

#[test]
fn limits_are_named() {
    refused(
        &with_op("stablehlo.iota dim = 0 : tensor<4294967296x4294967296xf32>"),
        expect!["Limit at 2:31: the shape [4294967296, 4294967296] is too large: the limit is 2^48 elements"],
    );
    refused(
        &with_op(&format!("stablehlo.negate %a {{note = {}", "[".repeat(100_000))),
        expect!["Limit at 2:306: the text nests deeper than the limit of 256"],
    );
    refused(
        &with_op(&"\"stablehlo.case\"(%b) ({ %r = ".repeat(100_000)),
        expect!["Limit at 2:7918: the text nests deeper than the limit of 256"],
    );

    let chain = |length: usize, calls: usize| {
        let link = |n: usize| {
            format!(
                "func.func private @f{n}() {{ {} return }}\n",
                format!("call @f{}() : () -> ()", n + 1).repeat(calls)
            )
        };
        let links: String = (0..length).map(link).collect();
        format!("{links}func.func private @f{length}() {{ return }}").replace("private @f0", "@main")
    };
    refused(
        &chain(40, 2),
        expect!["Limit at 1:1: with its calls inlined, `main` has more ops than the limit of 1000000"],
    );
    refused(&chain(10_000, 1), expect!["Limit at 257:29: calls and regions nest deeper than the limit of 256"]);
}

#[test]
fn too_long_a_text_is_refused_before_it_is_read() {
    expect!["Limit at 0:0: the text has 2000000001 bytes, which exceeds the limit of 2 GB (help: pass the weights as arguments, and bind them with --weights)"]
        .assert_eq(&describe(import_with(&[b"f"], &Request::new(SourceId(0), 2_000_000_001)).unwrap_err()));
}

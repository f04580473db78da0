//! Each pass alone, after only those that it needs. A snapshot has some lines of the graph before it, and after.

use davit_ir::DType;
use davit_ir::machine::{Gpu, Machine, MatrixUnit};
use expect_test::{Expect, expect};

use super::operands::{DEPTHWISE, LOOPED};
use super::passes::{BORDERED, DONATED};
use super::{lowered_by, parse, passes};
use crate::PASSES;
use crate::pipeline::form;

/// Tests the last of the passes. The lines that hold one of the words are shown.
fn check_on(machine: &Machine, names: &[&str], constants: &[&str], source: &str, words: &[&str], expected: Expect) {
    let program = parse(constants, source).0;
    let [before, after] = [&names[..names.len() - 1], names].map(|names| {
        let text = form(&program, machine, &passes(names)).unwrap().to_string();
        let shown = text.lines().filter(|line| words.iter().any(|word| line.contains(word)));
        shown.flat_map(|line| [line.trim(), "\n"]).collect::<String>()
    });
    assert_ne!(before, after, "the pass changed nothing");
    expected.assert_eq(&format!("{before}\n{after}"));
    // The schedule takes nothing that is not packed and grouped.
    lowered_by((&[names, &["pack", "group"]].concat(), machine), 1e-2, constants, source);
}

fn check(names: &[&str], constants: &[&str], source: &str, words: &[&str], expected: Expect) {
    check_on(&Machine::AVX2, names, constants, source, words, expected);
}

const PRODUCT: &str = r#"func "f"(%x "x": 3x6xf32) -> ("y": 3x20xf32) {
    %w = constant @0 : 6x20xf32
    %p = contract %x, %w [i0, i2] [i2, i1] depth [6] : 3x20xf32
    %y = abs %p : 3x20xf32
    return %y }"#;

fn attention(dtype: &str) -> String {
    format!(
        r#"func "f"(%q "q": 64x64x{dtype}, %k "k": 64x64x{dtype}, %v "v": 64x64x{dtype}) -> ("y": 64x64xf32) {{
        %s = contract %q, %k [i0, i2] [i1, i2] depth [64] : 64x64xf32
        %least = splat 0xff800000 : f32
        %m = reduce %s, %least axes 1 (f32, f32) {{ $2 = max $0, $1; $2 }} : 64xf32
        %peak = view %m [i0] : 64x64xf32
        %d = sub %s, %peak : 64x64xf32
        %e = exp %d : 64x64xf32
        %zero = splat 0.0 : f32
        %l = reduce %e, %zero axes 1 (f32, f32) {{ $2 = add $0, $1; $2 }} : 64xf32
        %b = view %l [i0] : 64x64xf32
        %p = div %e, %b : 64x64xf32
        %n = convert.{dtype} %p : 64x64x{dtype}
        %y = contract %n, %v [i0, i2] [i2, i1] depth [64] : 64x64xf32
        return %y }}"#
    )
}

#[test]
fn codes() {
    let source = r#"func "f"(%x "x": 200x64xi8) -> ("y": 200x260xf32) {
        %s = constant @2 : 2xf32
        %by = view %s [i1/32] : 200x64xf32
        %bytes = convert.f32 %x : 200x64xf32
        %left = mul %bytes, %by : 200x64xf32
        %w = constant @0 : 64x260xi32
        %mask = splat 15 : 64x260xi32
        %low = and %w, %mask : 64x260xi32
        %raw = convert.f32 %low : 64x260xf32
        %zero = splat 8.0 : 64x260xf32
        %codes = sub %raw, %zero : 64x260xf32
        %t = constant @1 : 2x260xf32
        %scales = view %t [i0/32, i1] : 64x260xf32
        %right = mul %codes, %scales : 64x260xf32
        %y = contract %left, %right [i0, i2] [i2, i1] depth [64] : 200x260xf32
        return %y }"#;
    check(
        &["codes"],
        &["64x260xi32", "2x260xf32", "2xf32"],
        source,
        &["contract"],
        expect![[r#"
        s1: contract [200, 260] depth [64] f32 b4[64*i0 + i2] by %7 {

        s1: contract [200, 260] depth [2, 8] f32 quads b9[16*i0 + 8*i2 + i3] by codes 16 %4 summing %12 {
    "#]],
    );
}

#[test]
fn idioms() {
    check(
        &["idioms"],
        &[],
        &attention("f32"),
        &["contract", "div"],
        expect![[r#"
        s0: contract [64, 64] depth [64] f32 b0[64*i0 + i2] by %0 {
        %2 = div %0, %1
        s5: contract [64, 64] depth [64] f32 b7[64*i0 + i2] by %0 {

        s0: contract [64, 64] depth [64] f32 b0[64*i0 + i2] by %0 {
        %3 = div %2, %1
        s5: contract [64, 64] depth [64] f32 b7[64*i0 + i2] by %0 {
    "#]],
    );
}

#[test]
fn epilogue() {
    check(
        &["epilogue"],
        &["6x20xf32"],
        PRODUCT,
        &["map", "abs", "] = "],
        expect![[r#"
        b2[20*i0 + i1] = %1
        s1: map [3, 20] {
        %1 = abs %0
        b3[20*i0 + i1] = %1

        %2 = abs %1
        b3[20*i0 + i1] = %2
    "#]],
    );
}

#[test]
fn embed() {
    check(
        &["embed"],
        &[],
        BORDERED,
        &["load", "] = "],
        expect![[r#"
        %0 = load b0[i0]
        b1[i0] = %1
        %0 = load b1[i0]
        b2[i0 + 2] = %0
        b2[i1] = %0
        %0 = load b2[i0]
        b3[i0] = %0
        %0 = load b1[i0]
        b4[i0] = %1

        %0 = load b0[i0]
        b3[i0 + 2] = %1
        b3[i1] = %0
        %0 = load b3[i0 + 2]
        b4[i0] = %1
    "#]],
    );
}

#[test]
fn layout() {
    let source = r#"func "f"(%x "x": 8x12xf32) -> ("y": 10x16xf32) {
        %a = abs %x : 8x12xf32
        %w = constant @0 : 16x8x3xf32
        %y = contract %a, %w [i2, i0 + i3] [i1, i2, i3] depth [8, 3] : 10x16xf32
        return %y }"#;
    check(
        &["layout"],
        &["16x8x3xf32"],
        source,
        &["contract", "] = "],
        expect![[r#"
        b2[12*i0 + i1] = %1
        s1: contract [10, 16] depth [8, 3] f32 b2[i0 + 12*i2 + i3] by %0 {
        b3[16*i0 + i1] = %1
        b4[16*i0 + i1] = %0

        b2[8*i0 + i1] = %1
        s1: contract [10, 16] depth [3, 8] f32 b2[8*i0 + 8*i2 + i3] by %0 {
        b3[16*i0 + i1] = %1
        b4[16*i0 + i1] = %0
    "#]],
    );
}

#[test]
fn winograd() {
    let source = r#"func "f"(%x "x": 10x18x32xf32) -> ("y": 8x16x32xf32) {
        %w = constant @0 : 3x3x32x32xf32
        %y = contract %x, %w [i0 + i3, i1 + i4, i5] [i3, i4, i5, i2] depth [3, 3, 32] : 8x16x32xf32
        return %y }"#;
    check(
        &["winograd"],
        &["3x3x32x32xf32"],
        source,
        &["contract", "map"],
        expect![[r#"
            s0: contract [128, 32] depth [3, 3, 32] f32 b1[576*i2 + 32*i3 + i4 + 576*(i0/16) + 32*(i0%16)] by %0 {
            s1: map [8, 16, 32] {

            s2: map [32, 32] {
            s3: contract [16, 32, 32] depth [32] f32 b4[1024*i0 + 32*i1 + i3] by %66 {
            s0: map [32, 32] {
            s1: map [8, 16, 32] {
        "#]],
    );
}

/// A window of stride 2 down and 1 across, over a picture of two channels with an uneven border of nines.
fn window(height: u64) -> String {
    let (padded, results) = (height + 3, height / 2);
    format!(
        r#"func "f"(%x "x": {height}x40x2xf32) -> ("y": {results}x40x2xf32) {{
        %nine = splat 9.0 : f32
        %p = pad %x, %nine [2:1:0, 1:1:0, 0:0:0] : {padded}x42x2xf32
        %w = constant @0 : 4x3x2xf32
        %y = contract %p, %w [2*i0 + i3, i1 + i4, i2] [i3, i4, i2] depth [4, 3] : {results}x40x2xf32
        return %y }}"#
    )
}

#[test]
fn rims() {
    let machine = Machine { l2_bytes: 4 << 10, ..Machine::AVX2 };
    check_on(
        &machine,
        &["rims"],
        &["4x3x2xf32"],
        &window(80),
        &["map", "reduce", "load b1"],
        expect![[r#"
        s0: map [80, 40, 2] {
        %0 = load b1[80*i0 + 2*i1 + i2]
        s1: map [1, 2, 42, 2] {
        s2: map [1, 1, 42, 2] {
        s3: map [80, 1, 1, 2] {
        s4: map [80, 1, 1, 2] {
        s5: reduce [40, 40, 2] depth [4, 3] of %2 from %3 (f32, f32) { $2 = add $0, $1; $2 } {
        s6: map [40, 40, 2] {

        s7: reduce [1, 40, 2] depth [4, 3] of %7 from %8 (f32, f32) { $2 = add $0, $1; $2 } {
        %0 = load b1[i2 + 2*((i1 + i4 + 39)%40) + 80*((i3 + 78)%80)]
        s8: reduce [39, 1, 2] depth [4, 3] of %5 from %6 (f32, f32) { $2 = add $0, $1; $2 } {
        %0 = load b1[160*i0 + i2 + 80*i3 + 2*((i4 + 39)%40)]
        s9: reduce [39, 1, 2] depth [4, 3] of %5 from %6 (f32, f32) { $2 = add $0, $1; $2 } {
        %0 = load b1[160*i0 + i2 + 80*i3 + 2*((i4 + 38)%40)]
        s5: reduce [39, 38, 2] depth [4, 3] of %2 from %3 (f32, f32) { $2 = add $0, $1; $2 } {
        %0 = load b1[160*i0 + 2*i1 + i2 + 80*i3 + 2*i4]
        s6: map [40, 40, 2] {
    "#]],
    );
    // Here the rim would be most of the work.
    let graph = form(&parse(&["4x3x2xf32"], &window(6)).0, &machine, &passes(&["rims"])).unwrap();
    assert_eq!(graph.to_string().matches("reduce").count(), 1);
}

#[test]
fn strips() {
    let source = r#"func "f"(%x "x": 48x20xf32) -> ("y": 24x20xf32) {
        %e = abs %x : 48x20xf32
        %nine = splat 9.0 : f32
        %p = pad %e, %nine [2:1:0, 1:1:0] : 51x22xf32
        %w = constant @0 : 4x3xf32
        %y = contract %p, %w [2*i0 + i2, i1 + i3] [i2, i3] depth [4, 3] : 24x20xf32
        return %y }"#;
    let machine = Machine { l2_bytes: 4 << 10, ..Machine::AVX2 };
    check_on(
        &machine,
        &["embed", "strips"],
        &["4x3xf32"],
        source,
        &["map", "reduce", "load b0"],
        expect![[r#"
        s0: map [48, 20] {
        s1: map [1, 2, 22] {
        s2: map [1, 1, 22] {
        s3: map [48, 1, 1] {
        s4: map [48, 1, 1] {
        s5: reduce [24, 20] depth [4, 3] of %2 from %3 (f32, f32) { $2 = add $0, $1; $2 } {
        %1 = load b0[3*i2 + i3]

        s0: map [g0, 14, 20] {
        s3: map [g0, 14, 1, 1] {
        s4: map [g0, 14, 1, 1] {
        s5: reduce [g0, 6, 20] depth [4, 3] of %2 from %3 (f32, f32) { $2 = add $0, $1; $2 } {
        %1 = load b0[3*i3 + i4]
    "#]],
    );
}

#[test]
fn split() {
    let source = r#"func "f"(%x "x": 72000xf32) -> ("y": f32) {
        %zero = splat 0.0 : f32
        %y = reduce %x, %zero axes 1 (f32, f32) { $2 = add $0, $1; $2 } : f32
        return %y }"#;
    check(
        &["split"],
        &[],
        source,
        &["reduce"],
        expect![[r#"
        s0: reduce [] depth [72000] of %0 from %1 (f32, f32) { $2 = add $0, $1; $2 } {

        s2: reduce [4] depth [18000] of %0 from %2 (f32, f32) { $2 = add $0, $1; $2 } {
        s0: reduce [] depth [4] of %2 from %0 (f32, f32) { $2 = add $0, $1; $2 } {
    "#]],
    );
}

#[test]
fn arrange() {
    check(
        &["arrange"],
        &["24x3xf32"],
        DEPTHWISE,
        &["load", "map"],
        expect![[r#"
        %0 = load b1[24*i0 + i1 + 24*i2]
        %1 = load b0[3*i1 + i2]
        s1: map [10, 24] {
        %0 = load b2[24*i0 + i1]

        s2: map [3, 24] {
        %0 = load b0[i0 + 3*i1]
        %0 = load b1[24*i0 + i1 + 24*i2]
        %1 = load b4[i1 + 24*i2]
        s1: map [10, 24] {
        %0 = load b2[24*i0 + i1]
    "#]],
    );
}

#[test]
fn pack() {
    check(
        &["pack"],
        &["6x20xf32"],
        PRODUCT,
        &["contract", "state"],
        expect![[r#"
        s0: contract [3, 20] depth [6] f32 b1[6*i0 + i2] by %0 {

        buffer b4: 1x2x6x16xf32 state in ^0 fixed
        s0: contract [3, 20] depth [6] f32 b1[6*i0 + i2] by panels 16 b4[0] {
    "#]],
    );
}

#[test]
fn pack_flips_bytes_to_the_kind_that_the_machine_multiplies() {
    let product = |dtype: &str, depth: u64| {
        format!(
            r#"func "f"(%x "x": 3x{depth}x{dtype}) -> ("y": 3x20xi32) {{
            %w = constant @0 : {depth}x20xi8
            %p = contract %x, %w [i0, i2] [i2, i1] depth [{depth}] : 3x20xi32
            %y = abs %p : 3x20xi32
            return %y }}"#
        )
    };
    let machine = |bytes, tile_routine| Machine { byte_products: Some(bytes), tile_routine, ..Machine::AVX2 };
    let words = ["contract", "reduce", "xor", "sub"];
    check_on(
        &machine(DType::U8, true),
        &["epilogue", "pack"],
        &["8x20xi8"],
        &product("i8", 8),
        &words,
        expect![[r#"
        s1: contract [3, 20] depth [8] i32 b1[8*i0 + i2] by %0 {

        s2: reduce [1, 20] depth [8] of %4 from %2 (i32, i32) { $2 = add $0, $1; $2 } {
        %20 = xor %18, %19
        s1: contract [3, 20] depth [2] i32 quads b5[2*i0 + i2] by panels 16 b6[0] {
        %2 = sub %0, %1
    "#]],
    );
    for (bytes, tile_routine) in [(DType::U8, false), (DType::I8, false), (DType::I8, true)] {
        for (dtype, depth) in [("i8", 8), ("ui8", 8), ("i8", 9), ("ui8", 9), ("i8", 10), ("ui8", 7)] {
            let weights = format!("{depth}x20xi8");
            lowered_by((PASSES, &machine(bytes, tile_routine)), 0.0, &[&weights], &product(dtype, depth));
        }
    }
}

#[test]
fn hoist() {
    check(
        &["pack", "hoist"],
        &[],
        LOOPED,
        &["while", "20, 20]", "contract"],
        expect![[r#"
            while b4 ^3 {
            s10: map [20, 20] {
            s3: contract [4, 20] depth [20] i32 b3[20*i0 + i2] by panels 16 b9[0] {

            s10: map [20, 20] {
            while b4 ^3 {
            s3: contract [4, 20] depth [20] i32 b3[20*i0 + i2] by panels 16 b9[0] {
        "#]],
    );
}

#[test]
fn share() {
    let source = format!("{PRODUCT}\n{}", PRODUCT.replace("3x", "50x"));
    check(
        &["pack", "share"],
        &["6x20xf32"],
        &source,
        &["state", "contract"],
        expect![[r#"
        buffer b7: 1x2x6x16xf32 state in ^0 fixed
        buffer b8: 1x2x6x16xf32 state in ^0 fixed
        s0: contract [3, 20] depth [6] f32 b1[6*i0 + i2] by panels 16 b7[0] {
        s2: contract [50, 20] depth [6] f32 b4[6*i0 + i2] by panels 16 b8[0] {

        buffer b7: 1x2x6x16xf32 state in ^0 fixed
        s0: contract [3, 20] depth [6] f32 b1[6*i0 + i2] by panels 16 b7[0] {
        s2: contract [50, 20] depth [6] f32 b4[6*i0 + i2] by panels 16 b7[0] {
    "#]],
    );
}

#[test]
fn coalesce() {
    check(
        &["coalesce"],
        &[],
        DONATED,
        &["map", "scatter", "] = ", "put"],
        expect![[r#"
        buffer b0: 9x4xf32 input 0 in ^1 fixed
        buffer b1: 4xf32 input 1 in ^1 fixed
        buffer b2: i32 input 2 in ^1 fixed
        buffer b4: 9x4xf32 output 0 in ^1 fixed rewritten aliases b0
        s0: map [9, 4] {
        b3[4*i0 + i1] = %0
        s1: scatter [4] {
        b3[i0 + 4*v0{0..8}] = %1
        s2: map [9, 4] {
        b5[4*i0 + i1] = %0
        s3: map [9, 4] {
        b4[4*i0 + i1] = %0

        buffer b0: 9x4xf32 input 0 in ^1 fixed
        buffer b1: 4xf32 input 1 in ^1 fixed
        buffer b2: i32 input 2 in ^1 fixed
        buffer b4: 9x4xf32 output 0 in ^1 fixed rewritten aliases b0
        s0: map [9, 4] {
        b4[4*i0 + i1] = %0
        s1: scatter [4] {
        b4[i0 + 4*v0{0..8}] = %1
    "#]],
    );
}

#[test]
fn attend() {
    let matrix = Some(MatrixUnit::Rdna3);
    let gpu = Gpu { wave: 32, threads: 256, shared_bytes: 32 << 10, matrix, math_library: false, shader: None };
    check_on(
        &Machine::for_gpu(gpu),
        &["idioms", "epilogue", "attend"],
        &[],
        &attention("f16"),
        &["group", "g0"],
        expect![[r#"

        group s0, s1, s2, s3, s4, s6
        s0: contract [g0, 64] depth [64] f32 b0[64*i0 + i2] by %0 {
        s1: reduce [g0] depth [64] of %0 from %1 (f32, f32) { $2 = max $0, $1; $2 } {
        s2: map [g0, 64] {
        s3: reduce [g0] depth [64] of %0 from %1 (f32, f32) { $2 = add $0, $1; $2 } {
        s4: map [g0, 64] {
        s6: contract [g0, 64] depth [64] f32 b7[64*i0 + i2] by %0 {
    "#]],
    );
}

#[test]
fn group() {
    check(
        &["group"],
        &[],
        &attention("f32"),
        &["group", "g0"],
        expect![[r#"

        group s0, s1, s2, s3, s4, s5, s6
        s0: contract [g0, 64] depth [64] f32 b0[64*i0 + i2] by %0 {
        s1: reduce [g0] depth [64] of %0 from %1 (f32, f32) { $2 = max $0, $1; $2 } {
        s2: map [g0, 64] {
        s3: reduce [g0] depth [64] of %0 from %1 (f32, f32) { $2 = add $0, $1; $2 } {
        s4: map [g0, 64] {
        s5: contract [g0, 64] depth [64] f32 b7[64*i0 + i2] by %0 {
        s6: map [g0, 64] {
    "#]],
    );
}

#[test]
fn reuse() {
    let source = r#"func "f"(%x "x": 8x8xf32) -> ("y": 8x8xf32) {
        %w = constant @0 : 8x8xf32
        %a = contract %x, %w [i0, i2] [i2, i1] depth [8] : 8x8xf32
        %b = contract %a, %w [i0, i2] [i2, i1] depth [8] : 8x8xf32
        %c = contract %b, %w [i0, i2] [i2, i1] depth [8] : 8x8xf32
        %s = add %c, %a : 8x8xf32
        %y = contract %s, %w [i0, i2] [i2, i1] depth [8] : 8x8xf32
        return %y }"#;
    check(
        &["epilogue", "pack", "group", "reuse"],
        &["8x8xf32"],
        source,
        &["] = "],
        expect![[r#"
        b8[8*i0 + i1] = %0
        b9[8*i0 + i1] = %0
        b10[8*i0 + i1] = %0
        b11[8*i0 + i1] = %0
        b2[8*i0 + i1] = %0
        b3[8*i0 + i1] = %0
        b5[8*i0 + i1] = %2
        b7[8*i0 + i1] = %0

        b8[8*i0 + i1] = %0
        b9[8*i0 + i1] = %0
        b10[8*i0 + i1] = %0
        b11[8*i0 + i1] = %0
        b2[8*i0 + i1] = %0
        b3[8*i0 + i1] = %0
        b2[8*i0 + i1] = %2
        b7[8*i0 + i1] = %0
    "#]],
    );
}

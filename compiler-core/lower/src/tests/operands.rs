//! The passes that choose where, when and in which order a stage's operands are stored.

use davit_ir::flow::Place;
use davit_ir::hal::Command;
use expect_test::expect;

use super::{STEPS, check, check_flow, lowered};

pub const DEPTHWISE: &str = r#"func "f"(%x "x": 12x24xf32) -> ("y": 10x24xf32) {
        %w = constant @0 : 24x3xf32
        %y = contract %x, %w [i0 + i2, i1] [i1, i2] depth [3] : 10x24xf32
        return %y }"#;

#[test]
fn arrange_puts_the_channels_of_depthwise_filters_innermost() {
    check(
        &["24x3xf32"],
        DEPTHWISE,
        &["dispatch", "load"],
        expect![[r#"
        dispatch @0(b0: 72xf32, b1: 72xf32) grid [3, 24] {
        %0 = load b0[i0 + 3*i1]
        dispatch @1(b0: 288xf32, b1: 72xf32, b2: 240xf32) grid [10, 24] {
        %0 = load b0[24*i0 + i1 + 24*i2]
        %1 = load b1[i1 + 24*i2]
    "#]],
    );
}

#[test]
fn a_group_norm_runs_its_vectors_across_groups_of_channels() {
    let source = r#"func "f"(%x "x": 4096x4xf32) -> ("y": 4096x16xf32) {
        %w = constant @0 : 4x16xf32
        %c = contract %x, %w [i1, i2] [i2, i0] depth [4] : 16x4096xf32
        %g = view %c [2*i0 + i1/4096, i1%4096] : 8x8192xf32
        %low = splat -999.0 : f32
        %m = reduce %g, %low axes 1 (f32, f32) { $2 = max $0, $1; $2 } : 8xf32
        %b = view %m [i0] : 8x8192xf32
        %d = sub %g, %b : 8x8192xf32
        %y = view %d [i1/2, 4096*(i1%2) + i0] : 4096x16xf32
        return %y }"#;
    check(
        &["4x16xf32"],
        source,
        &["map", "reduce", "contract"],
        expect![[r#"
            contract [g0, g1] depth [4] f32 b0[4*i0 + i2] by panels 16 b1[0] {
            reduce [g0, g1] depth [1024] of %0 from %2 (f32, f32) { $2 = max $0, $1; $2 } {
            reduce [g0] depth [4, 2] of %2 from %0 (f32, f32) { $2 = max $0, $1; $2 } {
            map [g0, 2] {
            map [g0, g1] {
        "#]],
    );
}

#[test]
fn narrow_keeps_codes_of_four_bits_and_shares_them_between_shapes() {
    let function = |rows: u64| {
        format!(
            r#"func "f"(%x "x": {rows}x272xf32) -> ("y": {rows}x256xf32) {{
            %codes = constant @0 : 256x136xui8
            %scales = constant @1 : 256x17xf32
            %bytes = view %codes [i0, i1/2] : 256x272xui8
            %words = convert.i32 %bytes : 256x272xi32
            %shifts = iota [4*(i1%2)] : 256x272xi32
            %shifted = lshr %words, %shifts : 256x272xi32
            %mask = splat 15 : 256x272xi32
            %code = and %shifted, %mask : 256x272xi32
            %step = convert.f32 %code : 256x272xf32
            %scale = view %scales [i0, i1/16] : 256x272xf32
            %w = mul %step, %scale : 256x272xf32
            %y = contract %x, %w [i0, i2] [i1, i2] depth [272] : {rows}x256xf32
            return %y }}"#
        )
    };
    let lowered = lowered(&["256x136xui8", "256x17xf32"], &(function(1) + "\n" + &function(4)));
    let state = lowered.flow.buffers.iter().filter(|buffer| buffer.place == Place::State);
    assert_eq!(state.map(|buffer| buffer.array.bytes().typical()).sum::<u64>(), 256 * (136 + 17 * 4));
    check_flow(
        &lowered,
        &["reduce", "contract"],
        expect![[r#"
        reduce [g0, g1] depth [17, 8, 2] of %11 from %12 (f32, f32) { $2 = add $0, $1; $2 } {
        contract [g0, g1] depth [17, 8, 2] f32 b0[272*i0 + 16*i2 + 2*i3 + i4] by %8 {
    "#]],
    );
}

pub const LOOPED: &str = r#"func "f"(%x "x": 4x20xi32, %w "w": 20x20xi32) -> ("y": 4x20xi32) {
        %zero = splat 0 : i32
        %n, %y = while %zero, %x : i32, 4x20xi32
        block(%i: i32, %h: 4x20xi32) {
          %limit = splat 3 : i32
          %more = lt %i, %limit : bool
          return %more
        }
        block(%j: i32, %g: 4x20xi32) {
          %one = splat 1 : i32
          %next = add %j, %one : i32
          %p = contract %g, %w [i0, i2] [i2, i1] depth [20] : 4x20xi32
          return %next, %p
        }
        return %y }"#;

#[test]
fn hoist_packs_the_weights_of_a_loop_before_it() {
    check(
        &[],
        LOOPED,
        &[STEPS, &["contract"]].concat(),
        expect![[r#"
            while b1
            contract [4, 20] depth [20] i32 b2[20*i0 + i2] by panels 16 b3[0] {
            entry {
            call @0(#0)
            copy #1 to #2
            call @1(#3, #4)
            call @2(#0, #5, #2, #3)
        "#]],
    );
}

fn product(sides: [&str; 2], maps: &str, depth: u64, result: &str) -> String {
    let [x, w] = sides;
    format!(
        r#"func "f"(%x "x": {x}, %w "w": {w}) -> ("y": {result}) {{
        %y = contract %x, %w {maps} depth [{depth}] : {result}
        return %y }}"#
    )
}

#[test]
fn pack_transposes_a_left_side_whose_depth_is_far_apart() {
    let source = product(["128x256xf32", "128x128xf32"], "[i2, i0] [i2, i1]", 128, "256x128xf32");
    check(
        &[],
        &source,
        &["map", "contract"],
        expect![[r#"
        map [g0, 128] {
        contract [g0, 128] depth [128] f32 l0[i2] by %0 {
    "#]],
    );
}

#[test]
fn a_thin_product_packs_no_large_side() {
    let source = product(["3x9xf32", "256x9xf32"], "[i0, i2] [i1, i2]", 9, "3x256xf32");
    check(
        &[],
        &source,
        &["dispatch", "contract"],
        expect![[r#"
        dispatch @0(b0: 2304xf32, b1: 27xf32, b2: 768xf32) grid [256, 3] {
        contract [g0, g1] depth [9] f32 b0[9*i0 + i2] by %0 {
    "#]],
    );
    let kernels = lowered(&[], &product(["3x9xf32", "9x256xf32"], "[i0, i2] [i2, i1]", 9, "3x256xf32")).kernels;
    assert_eq!((&kernels[0].name[..], kernels[0].locals.len()), ("contract_3x256x9", 1), "only the sums are a local");
}

#[test]
fn a_vector_meets_several_panels_at_once() {
    let source = r#"func "f"(%x "x": 1x5xf32) -> ("y": 1x530xf32) {
        %w = constant @0 : 5x530xf32
        %y = contract %x, %w [i0, i2] [i2, i1] depth [5] : 1x530xf32
        return %y }"#;
    assert_eq!(lowered(&["5x530xf32"], source).kernels[1].locals[0].len, 4 * 16);
}

#[test]
fn share_looks_up_a_tied_embedding_in_its_panels() {
    let source = r#"func "f"(%ids "ids": 2xi32) -> ("y": 2x50xf32) {
        %w = constant @0 : 50x6xf32
        %at = view %ids [i0] : 2x6xi32
        %x = view %w, %at [v0{0..49}, i1] : 2x6xf32
        %y = contract %x, %w [i0, i2] [i1, i2] depth [6] : 2x50xf32
        return %y }"#;
    let commands = lowered(&["50x6xf32"], source).hal.initializer.commands;
    assert_eq!(commands.last(), Some(&Command::Release(0)));
}

/// Adds the first product to a second, as `%s`, and multiplies that again. `extra` may read the first once more.
fn residual(extra: &str) -> String {
    format!(
        r#"func "f"(%x "x": 8x8xf32) -> ("y": 8x8xf32) {{
        %w = constant @0 : 8x8xf32
        %a = contract %x, %w [i0, i2] [i2, i1] depth [8] : 8x8xf32
        %b = contract %a, %w [i0, i2] [i2, i1] depth [8] : 8x8xf32
        %c = contract %b, %w [i0, i2] [i2, i1] depth [8] : 8x8xf32
        %s = add %c, %a : 8x8xf32
        %d = contract %s, %w [i0, i2] [i2, i1] depth [8] : 8x8xf32
        %y = {extra} : 8x8xf32
        return %y }}"#
    )
}

#[test]
fn reuse_writes_a_sum_over_its_residual_unless_that_is_read_again() {
    check(
        &["8x8xf32"],
        &residual("neg %d"),
        &["call"],
        expect![[r#"
        call @0(#2, #1, #3)
        call @0(#3, #1, #4)
        call @1(#4, #1, #3)
        call @2(#3, #1, #5)
    "#]],
    );
    check(
        &["8x8xf32"],
        &residual("add %d, %a"),
        &["call"],
        expect![[r#"
        call @0(#2, #1, #3)
        call @0(#3, #1, #4)
        call @1(#4, #1, #3, #5)
        call @1(#5, #1, #3, #6)
    "#]],
    );
}

#[test]
fn a_gradient_is_computed_transposed_and_added_in_place() {
    let source = r#"func "f"(%w "w": 240x160xf32, %x "x": 5x240xf32, %d "d": 5x160xf32) -> ("y": 240x160xf32) {
        %yes = splat true : bool
        %more, %y, %last = while %yes, %w, %d : bool, 240x160xf32, 5x160xf32
        block(%flag: bool, %sum: 240x160xf32, %e: 5x160xf32) { return %flag }
        block(%flag: bool, %sum: 240x160xf32, %e: 5x160xf32) {
          %g = contract %e, %x [i2, i0] [i2, i1] depth [5] : 160x240xf32
          %t = view %g [i1, i0] : 240x160xf32
          %next = add %sum, %t : 240x160xf32
          %no = not %flag : bool
          %f = neg %e : 5x160xf32
          return %no, %next, %f
        }
        return %y }"#;
    check(
        &[],
        source,
        &["contract", "dispatch"],
        expect![[r#"
        dispatch @0(b0: 1xbool) grid [] {
        dispatch @1(b0: 38400xf32, b1: 38400xf32) grid [38400] {
        dispatch @2(b0: 1xbool) grid [] {
        dispatch @3(b0: 1200xf32, b1: 800xf32, b2: 38400xf32) grid [240, 160] {
        contract [g0, g1] depth [5] f32 b0[i0 + 240*i2] by %0 {
        dispatch @4(b0: 800xf32) grid [800] {
    "#]],
    );
}

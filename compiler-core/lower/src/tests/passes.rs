//! The passes that form, group and place stages.

use davit_ir::machine::Machine;
use davit_ir::tensor;
use expect_test::{Expect, expect};

use super::{STEPS, check, lowered, lowered_within, parse};
use crate::{graph_after, lower};

#[test]
fn fuse_inlines_views_and_elementwise_work() {
    let source = r#"func "f"(%x "x": 4x6xf32, %y "y": 4xf32) -> ("z": 6x4xf32) {
        %t = view %x [i1, i0] : 6x4xf32
        %b = view %y [i1] : 6x4xf32
        %n = neg %t : 6x4xf32
        %z = add %n, %b : 6x4xf32
        return %z }"#;
    check(
        &[],
        source,
        &[],
        expect![[r#"
        dispatch @0(b0: 24xf32, b1: 4xf32, b2: 24xf32) grid [6, 4] {
          map [g0, g1] {
            %0 = load b0[i0 + 6*i1]
            %1 = neg %0
            %2 = load b1[i1]
            %3 = add %1, %2
            b2[4*i0 + i1] = %3
          }
        }
        entry {
          call @0(#0, #1, #2)
        }
    "#]],
    );
}

#[test]
fn fuse_computes_nothing_twice_and_constants_at_load() {
    let source = r#"func "f"(%x "x": 200x200xf32) -> ("z": 200x200xf32) {
        %w = constant @0 : 200x200xf32
        %v = abs %w : 200x200xf32
        %a = mul %x, %v : 200x200xf32
        %t = view %a [i1, i0] : 200x200xf32
        %z = add %a, %t : 200x200xf32
        return %z }"#;
    check(
        &["200x200xf32"],
        source,
        STEPS,
        expect![[r#"
            initializer {
            call @0(#0, #1)
            entry {
            call @1(#2, #1, #3)
            call @2(#3, #4)
        "#]],
    );
}

#[test]
fn epilogue_takes_a_bias_and_a_transposing_reshape() {
    let source = r#"func "f"(%a "a": 2x8x4xf32, %b "b": 2x4x16xf32, %c "c": 8x32xf32) -> ("z": 8x32xf32) {
        %p = contract %a, %b [i0, i1, i3] [i0, i3, i2] depth [4] : 2x8x16xf32
        %v = view %p [i1/16, i0, i1%16] : 8x32xf32
        %z = add %v, %c : 8x32xf32
        return %z }"#;
    check(
        &[],
        source,
        &[],
        expect![[r#"
        dispatch @0(b0: 64xf32, b1: 128xf32, b2: 256xf32, b3: 256xf32) grid [2, 8, 16] {
          contract [g0, g1, g2] depth [4] f32 b0[32*i0 + 4*i1 + i3] by %0 {
            %0 = load b1[64*i0 + i2 + 16*i3]
            %1 = result 0
            %2 = load b2[16*i0 + 32*i1 + i2]
            %3 = add %1, %2
            b3[16*i0 + 32*i1 + i2] = %3
          }
        }
        entry {
          call @0(#0, #1, #2, #3)
        }
    "#]],
    );
}

#[test]
fn epilogue_leaves_alone_a_shuffle_that_would_scatter_every_store() {
    let source = r#"func "f"(%x "x": 200x3xf32) -> ("y": 16x400xf32) {
        %w = constant @0 : 3x32xf32
        %c = contract %x, %w [i0, i2] [i2, i1] depth [3] : 200x32xf32
        %y = view %c [i1/2, i0 + 16*(i1%2)] : 16x400xf32
        return %y }"#;
    check(
        &["3x32xf32"],
        source,
        &["contract", "map"],
        expect![[r#"
        map [g0, g1, g2] {
        contract [g0, g1] depth [3] f32 b0[3*i0 + i2] by panels 16 b1[0] {
        map [g0, g1] {
    "#]],
    );
}

#[test]
fn epilogue_leaves_a_slice_alone() {
    let source = r#"func "f"(%a "a": 4x4xf32) -> ("z": 4x3xf32) {
        %p = contract %a, %a [i0, i2] [i2, i1] depth [4] : 4x4xf32
        %z = view %p [i0, i1 + 1] : 4x3xf32
        return %z }"#;
    check(
        &[],
        source,
        STEPS,
        expect![[r#"
            entry {
            call @0(#0, #1)
            call @1(#1 + 1, #2)
        "#]],
    );
}

pub const BORDERED: &str = r#"func "f"(%x "x": 4xf32) -> ("y": 6xf32, "z": 4xf32) {
        %a = abs %x : 4xf32
        %zero = splat 0.0 : f32
        %y = pad %a, %zero [2:0:0] : 6xf32
        %z = neg %a : 4xf32
        return %y, %z }"#;

#[test]
fn embed_puts_a_shared_value_inside_its_border() {
    check(
        &[],
        BORDERED,
        &[],
        expect![[r#"
        dispatch @0(b0: 4xf32, b1: 6xf32, b2: 4xf32) grid [] {
          map [4] {
            %0 = load b0[i0]
            %1 = abs %0
            b1[i0 + 2] = %1
          }
          map [2] {
            %0 = f32 0.0
            b1[i0] = %0
          }
          map [4] {
            %0 = load b1[i0 + 2]
            %1 = neg %0
            b2[i0] = %1
          }
        }
        entry {
          call @0(#0, #1, #2)
        }
    "#]],
    );
}

#[test]
fn layout_runs_a_channels_first_convolution_channels_last() {
    let source = r#"func "f"(%x "x": 8x10xf32) -> ("y": 10x16xf32) {
        %zero = splat 0.0 : f32
        %p = pad %x, %zero [0:0:0, 1:1:0] : 8x12xf32
        %w = constant @0 : 16x8x3xf32
        %y = contract %p, %w [i2, i0 + i3] [i1, i2, i3] depth [8, 3] : 10x16xf32
        return %y }"#;
    check(
        &["16x8x3xf32"],
        source,
        &["contract", "] = "],
        expect![[r#"
            b1[128*i0 + 16*i1 + i2] = %0
            b1[8*i0 + i1 + 8] = %0
            b1[i0] = %0
            b1[i0 + 88] = %0
            contract [g0, g1] depth [24] f32 b0[8*i0 + i2] by panels 16 b1[0] {
            b2[16*i0 + i1] = %0
        "#]],
    );
}

fn convolution(stride: u64, expected: Expect) {
    let (height, width) = (4 / stride, 16 / stride);
    let source = format!(
        r#"func "f"(%x "x": 2x6x18x32xf32) -> ("y": 2x{height}x{width}x33xf32) {{
            %w = constant @0 : 3x3x32x33xf32
            %p = contract %x, %w [i0, {stride}*i1 + i4, {stride}*i2 + i5, i6] [i4, i5, i6, i3] depth [3, 3, 32] : 2x{height}x{width}x33xf32
            %y = abs %p : 2x{height}x{width}x33xf32
            return %y }}"#
    );
    check(&["3x3x32x33xf32"], &source, &["contract"], expected);
}

#[test]
fn winograd_takes_only_a_window_that_slides_by_one() {
    convolution(
        1,
        expect![[r#"
          contract [g0, g1, g2] depth [32] f32 b0[1024*i0 + 32*i1 + i3] by panels 16 b1[1536*i0] {
    "#]],
    );
    convolution(
        2,
        expect![[r#"
          contract [g0, g1] depth [3, 96] f32 b0[576*i2 + i3 + 3456*(i0/16) + 64*(i0%8) + 1152*(i0/8%2)] by panels 16 b1[0] {
    "#]],
    );
}

#[test]
fn winograd_is_exact_for_bytes_until_a_sum_could_overflow() {
    let source = |(left, right): (&str, &str), channels: u64| {
        format!(
            r#"func "f"(%x "x": 13x15x{channels}x{left}) -> ("y": 11x13x32xi32) {{
            %w = constant @0 : 3x3x{channels}x32x{right}
            %y = contract %x, %w [i0 + i3, i1 + i4, i5] [i3, i4, i5, i2] depth [3, 3, {channels}] : 11x13x32xi32
            return %y }}"#
        )
    };
    for (types, channels) in [(("i8", "i8"), 32u64), (("ui8", "i8"), 33), (("ui8", "ui8"), 34)] {
        let flow = lowered(&[&format!("3x3x{channels}x32x{}", types.1)], &source(types, channels)).flow;
        assert!(flow.to_string().contains(&format!("depth [{}] i32 pairs", channels.div_ceil(2))), "{flow}");
    }
    let is_used = |channels: u64| {
        let program = parse(&[&format!("3x3x{channels}x32xui8")], &source(("ui8", "ui8"), channels)).0;
        graph_after(&program, &Machine::AVX2, "winograd").unwrap().contains("i16")
    };
    assert_eq!([910, 911].map(is_used), [true, false]);
}

#[test]
fn winograd_chooses_its_patch_and_steps_back_at_an_edge() {
    // How many matrix products there are. The larger patch's transforms round, by a millionth of these sums' range.
    let products = |images: u64, height: u64, width: u64, tolerance: f64| {
        let (x, y) =
            (format!("{images}x{}x{}x32xf32", height + 2, width + 2), format!("{images}x{height}x{width}x32xf32"));
        let source = format!(
            r#"func "f"(%x "x": {x}, %r "r": {y}) -> ("y": {y}) {{
            %w = constant @0 : 3x3x32x32xf32
            %p = contract %x, %w [i0, i1 + i4, i2 + i5, i6] [i4, i5, i6, i3] depth [3, 3, 32] : {y}
            %y = add %p, %r : {y}
            return %y }}"#
        );
        let flow = lowered_within(tolerance, &["3x3x32x32xf32"], &source).flow;
        let mut stages = flow.dispatches.iter().flat_map(|dispatch| &dispatch.stages);
        stages.find(|stage| stage.depth == [32]).map(|stage| stage.extents[0].typical())
    };
    for (images, height, width) in [(1, 13, 11), (2, 7, 10), (1, 8, 17), (1, 2, 260), (6, 9, 10)] {
        assert_eq!(products(images, height, width, 0.0), Some(16), "{images}x{height}x{width}");
    }
    for (images, height, width) in [(1, 16, 32), (1, 21, 26), (2, 12, 23)] {
        assert_eq!(products(images, height, width, 1e-3), Some(36), "{images}x{height}x{width}");
    }
    assert_eq!(products(15, 3, 3, 0.0), None);
}

#[test]
fn split_shares_a_long_sum_and_adds_its_initial_value_once() {
    let source = r#"func "f"(%x "x": 2x36000xf32) -> ("y": 2xf32, "z": 4x4xf32) {
        %five = splat 5.0 : f32
        %y = reduce %x, %five axes 1 (f32, f32) { $2 = add $0, $1; $2 } : 2xf32
        %z = contract %x, %x [0, 4*i2 + i0] [1, 4*i2 + i1] depth [4500] : 4x4xf32
        return %y, %z }"#;
    check(
        &[],
        source,
        &["grid", "depth"],
        expect![[r#"
            dispatch @0(b0: 72000xf32, b1: 8xf32) grid [4, 2] {
            reduce [g0, g1] depth [9000] of %0 from %2 (f32, f32) { $2 = add $0, $1; $2 } {
            dispatch @1(b0: 8xf32, b1: 2xf32) grid [2] {
            reduce [g0] depth [4] of %2 from %0 (f32, f32) { $2 = add $0, $1; $2 } {
            dispatch @2(b0: 54000xf32, b1: 64xf32) grid [4, 4, 4] {
            contract [g0, g1, g2] depth [1125] f32 b0[4500*i0 + i1 + 4*i3] by %0 {
            dispatch @3(b0: 64xf32, b1: 16xf32) grid [16] {
            reduce [g0] depth [4] of %1 from %2 (f32, f32) { $2 = add $0, $1; $2 } {
        "#]],
    );
}

#[test]
fn pack_keeps_weights_narrow_and_pairs_bytes() {
    let source = r#"func "f"(%x "x": 3x6xi8, %h "h": 3x6xf32) -> ("y": 3x20xi32, "z": 3x20xf32) {
        %w = constant @0 : 6x20xi8
        %y = contract %x, %w [i0, i2] [i2, i1] depth [6] : 3x20xi32
        %v = constant @1 : 6x20xbf16
        %u = convert.f32 %v : 6x20xf32
        %z = contract %h, %u [i0, i2] [i2, i1] depth [6] : 3x20xf32
        return %y, %z }"#;
    check(
        &["6x20xi8", "6x20xbf16"],
        source,
        &["state", "contract"],
        expect![[r#"
            buffer #1: 96xi16 state
            buffer #3: 192xbf16 state
            contract [g0, g1] depth [3] i32 pairs b0[3*i0 + i2] by panels 16 b1[0] {
            contract [g0, g1] depth [6] f32 b0[6*i0 + i2] by panels 16 b1[0] {
        "#]],
    );
}

#[test]
fn share_packs_weights_once_for_two_entry_points() {
    let entry = |rows: u64| {
        format!(
            r#"func "f"(%x "x": {rows}x6xf32) -> ("y": {rows}x20xf32) {{
                %w = constant @0 : 6x20xf32
                %y = contract %x, %w [i0, i2] [i2, i1] depth [6] : {rows}x20xf32
                return %y }}"#
        )
    };
    check(
        &["6x20xf32"],
        &(entry(2) + &entry(50)),
        STEPS,
        expect![[r#"
            initializer {
            call @0(#0, #1)
            entry {
            call @1(#2, #1, #3)
            entry {
            call @2(#4, #1, #5)
        "#]],
    );
}

pub const DONATED: &str = r#"func "f"(%x "x": 9x4xf32, %u "u": 4xf32, %i "i": i32) -> ("y": 9x4xf32 aliases %x) {
        %at = view %i [] : 4xi32
        %y = scatter %x, %u, %at [v0{0..8}, i0] (f32, f32) { $1 } : 9x4xf32
        return %y }"#;

#[test]
fn coalesce_updates_a_donated_input_in_place() {
    check(
        &[],
        DONATED,
        &["call", "copy", "put"],
        expect![[r#"
            buffer #0: 36xf32 input 0
            buffer #1: 36xf32 output 0
            buffer #2: 1xi32 input 2
            buffer #3: 4xf32 input 1
            copy #0 to #1
            call @0(#2, #3, #1)
        "#]],
    );
}

#[test]
fn coalesce_keeps_the_copy_that_a_swap_needs() {
    let source = r#"func "f"(%x "x": 40000xf32, %y "y": 40000xf32) -> ("z": 40000xf32) {
        %yes = splat true : bool
        %more, %z, %other = while %yes, %x, %y : bool, 40000xf32, 40000xf32
        block(%flag: bool, %a: 40000xf32, %b: 40000xf32) { return %flag }
        block(%flag: bool, %a: 40000xf32, %b: 40000xf32) {
          %no = not %flag : bool
          return %no, %b, %a
        }
        return %z }"#;
    check(
        &[],
        source,
        STEPS,
        expect![[r#"
            entry {
            call @0(#0)
            call @1(#1, #2)
            call @1(#3, #4)
            loop {
            copy #0 to #5
            while #5 {
            call @2(#0)
            call @1(#4, #6)
            call @1(#2, #4)
            call @1(#6, #2)
        "#]],
    );
}

#[test]
fn group_makes_attention_one_dispatch() {
    let source = r#"func "f"(%q "q": 2x9x4xf32, %k "k": 2x20x4xf32, %v "v": 2x20x8xf32) -> ("y": 2x9x8xf32) {
        %s = contract %q, %k [i0, i1, i3] [i0, i2, i3] depth [4] : 2x9x20xf32
        %low = splat -99.0 : f32
        %m = reduce %s, %low axes 1 (f32, f32) { $2 = max $0, $1; $2 } : 2x9xf32
        %b = view %m [i0, i1] : 2x9x20xf32
        %p = sub %s, %b : 2x9x20xf32
        %y = contract %p, %v [i0, i1, i3] [i0, i3, i2] depth [20] : 2x9x8xf32
        return %y }"#;
    check(
        &[],
        source,
        &["grid", "local", "g0", "call"],
        expect![[r#"
            dispatch @0(b0: 72xf32, b1: 160xf32, b2: 320xf32, b3: 144xf32) grid [2, 9] {
            local l0: 20xf32
            local l1: 1xf32
            contract [g0, g1, 20] depth [4] f32 b0[36*i0 + 4*i1 + i3] by %0 {
            reduce [g0, g1] depth [20] of %0 from %1 (f32, f32) { $2 = max $0, $1; $2 } {
            map [g0, g1, 20] {
            contract [g0, g1, 8] depth [20] f32 l0[i3] by %0 {
            call @0(#0, #1, #2, #3)
        "#]],
    );
}

#[test]
fn group_keeps_a_loop_of_small_steps_in_one_kernel() {
    let source = r#"func "f"(%x "x": 3xi32) -> ("y": 3xi32) {
        %zero = splat 0 : i32
        %n, %y = while %zero, %x : i32, 3xi32
        block(%i: i32, %h: 3xi32) {
          %limit = splat 5 : i32
          %more = lt %i, %limit : bool
          return %more
        }
        block(%j: i32, %g: 3xi32) {
          %one = splat 1 : i32
          %next = add %j, %one : i32
          %turned = view %g [(i0 + 1)%3] : 3xi32
          %p = sub %g, %turned : 3xi32
          return %next, %p
        }
        return %y }"#;
    check(
        &[],
        source,
        &[STEPS, &["local"]].concat(),
        expect![[r#"
        local l0: 3xi32
        while b1
        entry {
        call @0(#0)
        copy #1 to #2
        call @1(#0, #3, #2)
    "#]],
    );
}

#[test]
fn outline_and_tidy_make_one_kernel_of_equal_work() {
    let source = r#"func "f"(%x "x": 2x3x4xf32, %y "y": 24x1xf32) -> ("a": 2x3x4xf32, "b": 24x1xf32) {
        %a = neg %x : 2x3x4xf32
        %b = neg %y : 24x1xf32
        return %a, %b }"#;
    check(
        &[],
        source,
        &[],
        expect![[r#"
        dispatch @0(b0: 24xf32, b1: 24xf32) grid [24] {
          map [g0] {
            %0 = load b0[i0]
            %1 = neg %0
            b1[i0] = %1
          }
        }
        entry {
          call @0(#0, #1)
          call @0(#2, #3)
        }
    "#]],
    );
}

#[test]
fn allocate_reuses_the_arena_and_releases_packed_constants() {
    let source = r#"func "f"(%x "x": 2x8xf32) -> ("y": 2x8xf32) {
        %w = constant @0 : 8x8xf32
        %a = contract %x, %w [i0, i2] [i2, i1] depth [8] : 2x8xf32
        %b = contract %a, %w [i0, i2] [i2, i1] depth [8] : 2x8xf32
        %c = contract %b, %w [i0, i2] [i2, i1] depth [8] : 2x8xf32
        %y = contract %c, %w [i0, i2] [i2, i1] depth [8] : 2x8xf32
        return %y }"#;
    expect![[r#"
        kernel 0 contract_2x8x8: tiles 1, scratch 64
        state 256

        initializer(arena 0) {
          0: copy constant0[0..256] -> state[0..256]
          1: release constant0
        }

        entry 0(arena 128) {
          0: dispatch 0(input0[0..64], state[0..256], arena[0..64])
          1: dispatch 0(arena[0..64], state[0..256], arena[64..128])
          2: dispatch 0(arena[64..128], state[0..256], arena[0..64])
          3: dispatch 0(arena[0..64], state[0..256], output0[0..64])
        }
    "#]]
    .assert_eq(&lowered(&["8x8xf32"], source).hal.to_string());
}

#[test]
fn a_tensor_beyond_a_32_bit_target_is_refused() {
    let source = r#"func "f"(%x "x": 1073741824xf32) -> ("y": 1073741824xf32) { return %x }"#;
    let machine = Machine { index: davit_ir::DType::I32, ..Machine::AVX2 };
    let error = lower(&tensor::parse(source, Vec::new()).unwrap(), &machine).err().unwrap();
    expect!["a tensor of 4294967296 bytes is too large: this target's limit is 2^31"].assert_eq(&error.message);
}

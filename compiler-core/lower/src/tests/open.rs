//! The passes keep their gains when extents are open.

use expect_test::expect;

use super::*;

/// Declares the first input's axes, by their numbers and names.
fn sizes(axes: &[(u32, &str)]) -> String {
    let line =
        |(axis, name): &(u32, &str)| format!("size {name} \"\" input 0 axis {axis} from 0 to 100000 typical 128\n");
    axes.iter().map(line).collect()
}

#[test]
fn attention_over_an_open_length_is_one_dispatch() {
    let source = r#"func "f"(%x "x": 4x{n}x16xf32) -> ("y": 4x{n}x16xf32) {
        %scores = contract %x, %x [i0, i1, i3] [i0, i2, i3] depth [16] : 4x{n}x{n}xf32
        %least = splat 0xff800000 : f32
        %peak = reduce %scores, %least axes 1 (f32, f32) { $2 = max $0, $1; $2 } : 4x{n}xf32
        %peaks = view %peak [i0, i1] : 4x{n}x{n}xf32
        %shifted = sub %scores, %peaks : 4x{n}x{n}xf32
        %weights = exp %shifted : 4x{n}x{n}xf32
        %zero = splat 0.0 : f32
        %sum = reduce %weights, %zero axes 1 (f32, f32) { $2 = add $0, $1; $2 } : 4x{n}xf32
        %sums = view %sum [i0, i1] : 4x{n}x{n}xf32
        %shares = div %weights, %sums : 4x{n}x{n}xf32
        %y = contract %shares, %x [i0, i1, i3] [i0, i3, i2] depth [{n}] : 4x{n}x16xf32
        return %y
    }"#;
    check_flow(
        &lowered_within(1e-4, &[], &(sizes(&[(1, "n")]) + source)),
        &["dispatch", "local", "call"],
        expect![[r#"
            dispatch @0(b0: {64*n}xf32, b1: {64*n}xf32) grid [4, {n}] {
            local l0: {n}xf32
            local l1: 1xf32
            local l2: 1xf32
            call @0(#0, #1)
        "#]],
    );
}

#[test]
fn a_picture_of_any_size_takes_winograd() {
    let source = r#"func "f"(%x "x": {h}x{w}x32xf32) -> ("y": {h}x{w}x32xf32) {
        %zero = splat 0.0 : f32
        %padded = pad %x, %zero [1:1:0, 1:1:0, 0:0:0] : {h + 2}x{w + 2}x32xf32
        %filters = constant @0 : 3x3x32x32xf32
        %y = contract %padded, %filters [i0 + i3, i1 + i4, i5] [i3, i4, i5, i2] depth [3, 3, 32] : {h}x{w}x32xf32
        return %y
    }"#;
    check_flow(
        &lowered_within(1e-3, &["3x3x32x32xf32"], &(sizes(&[(0, "h"), (1, "w")]) + source)),
        &["contract", "state"],
        expect![[r#"
            buffer #1: 36864xf32 state
            contract [36, g0, 32] depth [32] f32 l0[32*i0 + i3] by panels 16 b1[1024*i0] {
        "#]],
    );
}

#[test]
fn bytes_times_codes_are_summed_as_integers() {
    let source = r#"func "f"(%x "x": {n}x64xi8) -> ("y": {n}x260xf32) {
        %s = constant @2 : 2xf32
        %by = view %s [i1/32] : {n}x64xf32
        %bytes = convert.f32 %x : {n}x64xf32
        %left = mul %bytes, %by : {n}x64xf32
        %w = constant @0 : 64x260xi32
        %mask = splat 15 : 64x260xi32
        %low = and %w, %mask : 64x260xi32
        %codes = convert.f32 %low : 64x260xf32
        %zero = splat 8.0 : 64x260xf32
        %centred = sub %codes, %zero : 64x260xf32
        %t = constant @1 : 2x260xf32
        %scales = view %t [i0/32, i1] : 64x260xf32
        %right = mul %centred, %scales : 64x260xf32
        %y = contract %left, %right [i0, i2] [i2, i1] depth [64] : {n}x260xf32
        return %y
    }"#;
    check(
        &["64x260xi32", "2x260xf32", "2xf32"],
        &(sizes(&[(0, "n")]) + source),
        &["contract", "state"],
        expect![[r#"
        buffer #1: 2304xi32 state
        buffer #3: 576xf32 state
        contract [g0, 260] depth [2, 8] f32 quads b2[16*i0 + 8*i2 + i3] by codes 16 %4 summing %12 {
    "#]],
    );
}

#[test]
fn a_cache_with_room_is_handed_over_and_one_without_is_moved() {
    let source = r#"size n "" input 0 axis 1 from 0 to 99 typical 9
    func "f"(%x "x": 2x{n}xf32) -> ("y": 2x{max(-n + 4, 0) + n}xf32 aliases %x) {
        %stays = view %x [i0, i1] : 2x{n - n*min(max(-n + 4, 0), 1)}xf32
        %moves = view %x [i0, i1] : 2x{n*min(max(-n + 4, 0), 1)}xf32
        %room = splat 0.0 : 2x{max(-n + 4, 0)}xf32
        %cache = concat %stays, %moves, %room axis 1 : 2x{max(-n + 4, 0) + n}xf32
        %new = splat 7.0 : 2xf32
        %y = scatter %cache, %new [i0, 3] (f32, f32) { $1 } : 2x{max(-n + 4, 0) + n}xf32
        return %y
    }"#;
    check(
        &[],
        source,
        &["buffer", "call", "copy"],
        expect![[r#"
        buffer #0: {2*n}xf32 input 0
        buffer #1: {2*max(-n + 4, 0) + 2*n}xf32 output 0
        copy #0 to #1
        call @0(#0, #1)
        call @1(#1)
        call @2(#1)
    "#]],
    );
}

#[test]
fn the_graph_prints_after_a_pass() {
    let source = r#"func "f"(%x "x": {n}x4xf32) -> ("y": {n + 1}x4xf32) {
        require {n} at_most 9 "a test"
        %negated = neg %x : {n}x4xf32
        %one = splat 1.0 : f32
        %y = pad %negated, %one [1:0:0, 0:0:0] : {n + 1}x4xf32
        return %y
    }"#;
    let program = tensor::parse(&(sizes(&[(0, "n")]) + source), Vec::new()).unwrap();
    expect![[r#"
        buffer b0: {n}x4xf32 input 0 in ^1 fixed
        buffer b2: {n + 1}x4xf32 output 0 in ^1 fixed
        initializer ^0 {
        }
        entry ^1 {
          require {n} at_most 9 "a test"
          s0: map [{n}, 4] {
            %0 = load b0[4*i0 + i1]
            %1 = neg %0
            b2[4*i0 + i1 + 4] = %1
          }
          s1: map [1, 1, 4] {
            %0 = f32 1.0
            b2[i2] = %0
          }
        }
    "#]]
    .assert_eq(&crate::graph_after(&program, &Machine::AVX2, "embed").unwrap());
    let refusal = crate::graph_after(&program, &Machine::AVX2, "nothing").unwrap_err();
    assert!(refusal.help.unwrap().contains("fuse, codes"));
}

#[test]
fn the_verifier_names_a_stage_that_reads_too_soon() {
    let source = r#"func "f"(%x "x": 4xf32) -> ("y": 4xf32) {
        %negated = neg %x : 4xf32
        %reversed = view %negated [-i0 + 3] : 4xf32
        %y = add %negated, %reversed : 4xf32
        return %y
    }"#;
    let mut graph = crate::fuse::fuse(&tensor::parse(source, Vec::new()).unwrap());
    graph.verify().unwrap();
    graph.blocks[graph.entries[0]].reverse();
    expect!["s1: it reads b1 before anything writes it"].assert_eq(&graph.verify().unwrap_err().message);
}

#[test]
fn inputs_of_one_name_keep_their_own_extents_and_share_a_kernel() {
    let source = r#"size a "past" input 0 axis 0 from 0 to 99 typical 9
    size b "past" input 1 axis 0 from 0 to 99 typical 9
    func "f"(%x "x": {a}xf32, %y "y": {b}xf32) -> ("p": {a}xf32, "q": {b}xf32) {
        %p = neg %x : {a}xf32
        %q = neg %y : {b}xf32
        return %p, %q
    }"#;
    check(
        &[],
        source,
        &["dispatch", "call"],
        expect![[r#"
        dispatch @0(b0: {a}xf32, b1: {a}xf32) grid [{a}] {
        call @0(#0, #1)
        call @0(#2, #3) with a = b
    "#]],
    );
}

#[test]
fn a_fold_of_lookups_keeps_its_vectors_off_rows_that_may_be_few() {
    let source = r#"func "f"(%x "x": {n}x40xf32) -> ("y": {n}xf32) {
        %c = constant @0 : 100xi32
        %at = view %c [i1] : {n}x100xi32
        %g = view %x, %at [i0, v0{0..39}] : {n}x100xf32
        %zero = splat 0.0 : f32
        %y = reduce %g, %zero axes 1 (f32, f32) { $2 = add $0, $1; $2 } : {n}xf32
        return %y }"#;
    let flow = lowered(&["100xi32"], &(sizes(&[(0, "n")]) + source)).flow;
    let choices = crate::schedule::choices(flow.dispatches.last().unwrap(), &Machine::AVX2);
    assert_eq!(choices, ["reduce takes 8 elements at once along axis 1"]);
}

#[test]
fn long_rows_are_not_split_if_there_may_be_many() {
    let dispatches = |length: u64| {
        let source = format!(
            r#"size n "" input 0 axis 0 from 0 to 100 typical 32
            func "f"(%x "x": {{n}}x{length}xf32) -> ("y": {{n}}xf32) {{
            %zero = splat 0.0 : f32
            %y = reduce %x, %zero axes 1 (f32, f32) {{ $2 = add $0, $1; $2 }} : {{n}}xf32
            return %y }}"#
        );
        lowered(&[], &source).kernels.len()
    };
    assert_eq!([1 << 13, 1 << 16].map(dispatches), [1, 2]);
}

#[test]
fn tiles_leave_their_panel_only_in_calls_with_many_rows() {
    // Four times this L2 holds 64 rows. The calls have 0, 10, 70 and 180, and the last two are cut into blocks.
    let machine = Machine { l2_bytes: 4 << 10, ..Machine::AVX2 };
    let source = r#"func "f"(%x "x": {n}x10x64xf32) -> ("y": {n}x10x48xf32) {
        %w = constant @0 : 64x48xf32
        %y = contract %x, %w [i0, i1, i3] [i3, i2] depth [64] : {n}x10x48xf32
        return %y }"#;
    let kernels = lowered_by((PASSES, &machine), 0.0, &["64x48xf32"], &(sizes(&[(0, "n")]) + source)).kernels;
    let kernel = kernels.last().unwrap().to_string();
    let before_loops = kernel.lines().take_while(|line| !line.contains("for "));
    assert_eq!(before_loops.filter(|line| line.contains("select")).count(), 2, "{kernel}");
}

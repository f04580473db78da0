//! The CPU schedule's choices, as the kernels show them.

use davit_ir::FixedType;
use davit_ir::kernel::Kernel;
use davit_ir::machine::Machine;
use davit_ir::scalar::Scalar;
use davit_ir::{DType, tensor};
use expect_test::expect;

use super::{lowered, lowered_by, lowered_within};
use crate::{Lowered, PASSES, lower};

fn last_kernel(source: &str) -> Kernel {
    lowered_within(1e-5, &[], source).kernels.pop().unwrap()
}

fn count(kernel: &Kernel, words: [&str; 2]) -> usize {
    kernel.to_string().lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
}

#[test]
fn schedule_gives_a_ragged_end_its_own_vector() {
    let source = r#"func "f"(%x "x": 37xf32) -> ("y": 37xf32) {
        %y = neg %x : 37xf32
        return %y }"#;
    expect![[r#"
        kernel map_37(b0: 37xf32, b1: 37xf32) tiles 1 {
          %1 = 0 : i64
          %2 = 2 : i64
          %5 = 16 : i64
          for %3 < %2 {
            %6 = mul %3, %5 : i64
            %7 = b0[%6] : f32x16
            %8 = neg %7 : f32x16
            b1[%6] = %8
          }
          %10 = b0[%1 + 32] : f32x5
          %11 = neg %10 : f32x5
          b1[%1 + 32] = %11
        }
    "#]]
    .assert_eq(&lowered(&[], source).kernels[0].to_string());
}

#[test]
fn a_math_table_does_not_disturb_the_locals_of_later_stages() {
    let source = r#"func "f"(%x "x": 8x4xf32, %k "k": 4x8xf32) -> ("y": 8x8xf32) {
        %s = sin %x : 8x4xf32
        %f = floor %s : 8x4xf32
        %y = contract %f, %k [i0, i2] [i2, i1] depth [4] : 8x8xf32
        return %y }"#;
    assert_eq!(lowered(&[], source).kernels.len(), 1);
}

#[test]
fn a_long_formula_after_a_sum_runs_on_vectors() {
    let source = |op: &str| {
        format!(
            r#"func "f"(%a "a": 70x50xf32, %x "x": 50xf32) -> ("y": 70xf32) {{
            %s = contract %a, %x [i0, i1] [i1] depth [50] : 70xf32
            %y = {op} %s : 70xf32
            return %y }}"#
        )
    };
    assert_eq!(last_kernel(&source("tanh")).locals.len(), 1);
    assert_eq!(last_kernel(&source("neg")).locals, []);
}

#[test]
fn a_histogram_computes_its_bins_in_batches() {
    let source = r#"func "f"(%x "x": 600xi32, %h "h": 5xf32) -> ("y": 5xf32) {
        %at = mul %x, %x : 600xi32
        %one = splat 1.0 : 600xf32
        %y = scatter %h, %one, %at [v0{-1..5}] (f32, f32) { $2 = add $0, $1; $2 } : 5xf32
        return %y }"#;
    assert!(count(&last_kernel(source), ["mul", "i32x"]) > 0);
}

#[test]
fn a_transpose_prefetches_only_what_is_beyond_the_cache() {
    let source = |rows: u64| {
        format!(
            r#"func "f"(%x "x": {rows}x301xf32) -> ("y": 301x{rows}xf32) {{
            %y = view %x [i1, i0] : 301x{rows}xf32
            return %y }}"#
        )
    };
    assert!(count(&last_kernel(&source(499)), ["prefetch", "b1"]) > 0);
    assert_eq!(count(&last_kernel(&source(43)), ["prefetch", ""]), 0);
}

/// A depthwise convolution of 40 channels with a window of 3, whose result is viewed through `map`.
fn depthwise(map: &str, ty: &str) -> Kernel {
    let source = format!(
        r#"func "f"(%x "x": 38x40xf32) -> ("y": {ty}) {{
        %w = constant @0 : 3x40xf32
        %s = contract %x, %w [i0 + i2, i1] [i2, i1] depth [3] : 36x40xf32
        %y = view %s [{map}] : {ty}
        return %y }}"#
    );
    lowered(&["3x40xf32"], &source).kernels.pop().unwrap()
}

#[test]
fn neighbouring_windows_share_their_loads() {
    let kernel = depthwise("i0, i1", "36x40xf32");
    let [inputs, weights] = ["= b0[", "= b1["].map(|load| count(&kernel, [load, "f32x8"]));
    // Six results at once.
    assert_eq!((count(&kernel, ["mul_add", ""]), inputs, weights), (6 * 3, 6 + 2, 3));
}

#[test]
fn results_that_are_stored_the_other_way_are_transposed() {
    let kernel = depthwise("i1, i0", "40x36xf32");
    assert_eq!((kernel.locals.len(), count(&kernel, ["scatter", ""])), (1, 0));
    assert!(count(&kernel, ["shuffle", ""]) > 0);
}

#[test]
fn narrow_groups_run_channels_last_and_share_a_tile() {
    let source = r#"func "f"(%x "x": 32x2102xf32) -> ("y": 2100x8x6xf32) {
        %w = constant @0 : 8x6x4x3xf32
        %n = neg %x : 32x2102xf32
        %y = contract %n, %w [4*i1 + i3, i0 + i4] [i1, i2, i3, i4] depth [4, 3] : 2100x8x6xf32
        return %y }"#;
    let Lowered { flow, kernels, .. } = lowered(&["8x6x4x3xf32"], source);
    assert!(flow.to_string().contains("depth [3, 4] f32 b0[4*i0 + 32*i1 + 32*i3 + i4]"), "{flow}");
    // Each takes 84 rows of all eight groups.
    assert_eq!(kernels.last().unwrap().tiles, 2100 / 84);
}

#[test]
fn a_vector_spans_narrow_groups_by_rotating_their_channels() {
    // Five groups end in half a vector.
    let source = r#"func "f"(%x "x": 32x20xf32) -> ("y": 30x5x4xf32) {
        %w = constant @0 : 5x4x4x3xf32
        %y = contract %x, %w [i0 + i3, 4*i1 + i4] [i1, i2, i4, i3] depth [3, 4] : 30x5x4xf32
        return %y }"#;
    let Lowered { flow, kernels, .. } = lowered(&["5x4x4x3xf32"], source);
    assert!(flow.to_string().contains("load b0[20*i0 + 20*i2 + 4*(i1/4) + (i1 + 3)%4]"), "{flow}");
    let kernel = kernels.last().unwrap();
    assert_eq!(count(kernel, ["gather", ""]), 0);
    assert!(count(kernel, ["shuffle", ""]) > 0);
}

#[test]
fn two_filters_over_many_channels_are_dot_products() {
    let source = r#"func "f"(%x "x": 302x48xf32) -> ("y": 300x2xf32) {
        %w = constant @0 : 3x48x2xf32
        %y = contract %x, %w [i0 + i2, i3] [i2, i3, i1] depth [3, 48] : 300x2xf32
        return %y }"#;
    let Lowered { flow, kernels, .. } = lowered(&["3x48x2xf32"], source);
    assert!(flow.to_string().contains("load b1[144*i1 + i2]"), "{flow}");
    assert_eq!(count(kernels.last().unwrap(), ["tile.", ""]), 0);
}

#[test]
fn a_shallow_product_writes_whole_rows_and_packs_only_its_ragged_panel() {
    let kernel = last_kernel(
        r#"func "f"(%a "a": 240x2xf32, %b "b": 2x603xf32) -> ("y": 240x603xf32) {
        %y = contract %a, %b [i0, i2] [i2, i1] depth [2] : 240x603xf32
        return %y }"#,
    );
    assert_eq!((kernel.tiles.typical(), count(&kernel, ["pack", ""])), (40, 1));
}

#[test]
fn no_accumulator_is_ragged_beyond_one_register() {
    let kernel = last_kernel(
        r#"func "f"(%x "x": 40xf32, %a "a": 40x27xf32) -> ("y": 27xf32) {
        %y = contract %x, %a [i1] [i1, i0] depth [40] : 27xf32
        return %y }"#,
    );
    assert_eq!(kernel.variables.iter().map(|ty| ty.lanes).collect::<Vec<_>>(), [16, 8, 3]);
}

#[test]
fn the_extremes_of_floats_heed_every_nan_and_the_signs_of_zeros() {
    let specials =
        [0.0, f32::INFINITY, f32::MAX, 1e-45, 1.5, f32::NAN, f32::from_bits(0x7f80_0001), f32::from_bits(!0)];
    let values: Vec<f32> = specials.into_iter().flat_map(|x| [x, -x]).collect();
    let rows = values.iter().flat_map(|&x| values.iter().flat_map(move |&y| [vec![x; 40], vec![y]].concat()));
    let input: Vec<u8> = rows.flat_map(f32::to_le_bytes).collect();
    for (op, start) in [("max", "0xff800000"), ("min", "0x7f800000")] {
        let source = format!(
            r#"func "f"(%x "x": 256x41xf32) -> ("y": 256xf32) {{
            %start = splat {start} : f32
            %y = reduce %x, %start axes 1 (f32, f32) {{ $2 = {op} $0, $1; $2 }} : 256xf32
            return %y }}"#
        );
        let program = tensor::parse(&source, Vec::new()).unwrap();
        let Lowered { hal, kernels, .. } = lower(&program, &Machine::AVX2).unwrap();
        assert!(count(&kernels[0], [op, "i32x"]) > 0);
        let floats = |results: Vec<(FixedType, Vec<u8>)>| -> Vec<String> {
            (0..256).map(|n| format!("{:?}", Scalar::read(DType::F32, &results[0].1, n).to_f64())).collect()
        };
        let shape = program.functions[0].signature.inputs[0].fixed().unwrap().shape;
        let got =
            davit_interp::hal::run((&hal, &kernels), (0, &program.functions[0].signature), &[], &[&shape], &[&input]);
        assert_eq!(floats(got.unwrap()), floats(davit_interp::run(&program, 0, &[], &[&shape], &[&input]).unwrap()));
    }
}

#[test]
fn a_transposition_stores_whole_lines_where_they_share_a_set_of_the_cache() {
    let locals = |rows: u64| {
        let source = format!(
            r#"func "f"(%x "x": {rows}x21xf32) -> ("y": 21x{rows}xf32) {{
            %y = view %x [i1, i0] : 21x{rows}xf32
            return %y }}"#
        );
        count(&last_kernel(&source), ["local", "256xf32"])
    };
    assert_eq!([512, 520].map(locals), [1, 0]);
}

#[test]
fn two_lines_of_a_window_share_their_loads_where_registers_allow() {
    let source = r#"func "f"(%x "x": 6x10x16xf32, %w "w": 3x3x16xf32) -> ("y": 4x8x16xf32) {
        %y = contract %x, %w [i0 + i3, i1 + i4, i2] [i3, i4, i2] depth [3, 3] : 4x8x16xf32
        return %y }"#;
    let machine = Machine { vector_bytes: 64, vector_registers: 32, ..Machine::AVX2 };
    // Two lines of four results read four lines of six inputs.
    assert_eq!(count(&lowered_by((PASSES, &machine), 0.0, &[], source).kernels[0], ["= b0[", ""]), 24);
}

#[test]
fn a_long_formula_takes_four_vectors_at_once_if_registers_can_hold_its_values() {
    let chain = "%b = neg %a; %c = tanh %b; %d = add %c, %x; %y = exp %d";
    // Each of a, b, c and x is read again after their sum.
    let fan = "%b = tanh %a; %c = tanh %b; %d = add %a, %b; %e = add %d, %c; %f = add %e, %x; \
        %g = mul %f, %a; %h = mul %g, %b; %i = mul %h, %c; %y = mul %i, %x";
    let (wide, narrow) = (Machine::AVX2, Machine { vector_bytes: 16, ..Machine::AVX2 });
    for (formula, machine, vector) in [(chain, wide, "f32x32"), (fan, wide, "f32x16"), (chain, narrow, "f32x8")] {
        let body = format!("%a = tanh %x; {formula};").replace(';', " : 256xf32\n");
        let source = format!(r#"func "f"(%x "x": 256xf32) -> ("y": 256xf32) {{ {body} return %y }}"#);
        let kernel = lowered_by((PASSES, &machine), 1e-4, &[], &source).kernels.pop().unwrap();
        assert_eq!(count(&kernel, ["= b0[", vector]), 1, "{formula} does not load {vector}");
    }
}

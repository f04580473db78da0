//! Softmax and GELU.

use expect_test::{Expect, expect};

use super::{check_flow, lowered_within};

fn check(source: &str, words: &[&str], expected: Expect) {
    check_flow(&lowered_within(2e-6, &[], source), words, expected);
}

/// Normalizes the exponentials of `%x` along an axis, as `%p`.
fn softmax(axis: usize, rest: &str) -> String {
    let (summed, kept) = (["i1, i0", "i0, i1"][axis], ["i1", "i0"][axis]);
    format!(
        r#"func "f"(%x "x": 20x20xf32, %v "v": 20x8xf32) -> ("y": 20x8xf32) {{
        %rows = view %x [{summed}] : 20x20xf32
        %least = splat 0xff800000 : f32
        %m = reduce %rows, %least axes 1 (f32, f32) {{ $2 = max $0, $1; $2 }} : 20xf32
        %peak = view %m [{kept}] : 20x20xf32
        %d = sub %x, %peak : 20x20xf32
        %e = exp %d : 20x20xf32
        %t = view %e [{summed}] : 20x20xf32
        %zero = splat 0.0 : f32
        %s = reduce %t, %zero axes 1 (f32, f32) {{ $2 = add $0, $1; $2 }} : 20xf32
        %b = view %s [{kept}] : 20x20xf32
        %p = div %e, %b : 20x20xf32
        {rest}
        return %y }}"#
    )
}

const PRODUCT: &str = "%y = contract %p, %v [i0, i2] [i2, i1] depth [20] : 20x8xf32";

#[test]
fn attention_divides_after_its_second_product() {
    check(
        &softmax(1, PRODUCT),
        &["map", "contract", "div", "mul"],
        expect![[r#"
            map [g0, 20] {
            contract [g0, 8] depth [20] f32 l1[i2] by %0 {
            %4 = div %3, %1
            %5 = mul %2, %4
        "#]],
    );
}

#[test]
fn a_sum_that_changes_along_the_depth_divides_first() {
    check(
        &softmax(0, PRODUCT),
        &["map", "contract", "div", "mul"],
        expect![[r#"
        map [20, g0] {
        map [20, g0] {
        %3 = div %2, %1
        %4 = mul %0, %3
        contract [g0, g1] depth [20] f32 b0[20*i0 + i2] by %0 {
    "#]],
    );
}

#[test]
fn without_its_own_maximum_a_division_stays() {
    for (from, to) in [("exp %d", "exp %x"), ("view %m [i0]", "view %m [i1]"), ("view %x [i0, i1]", "view %x [i1, i0]")]
    {
        let flow = lowered_within(1e-5, &[], &softmax(1, PRODUCT).replace(from, to)).flow.to_string();
        assert!(flow.contains("div") && !flow.contains("mul"), "{flow}");
    }
}

#[test]
fn only_gelu_gives_up_the_tail_of_erfc() {
    let source = |factor: f64| {
        format!(
            r#"func "f"(%x "x": 70xf32) -> ("y": 70xf32) {{
            %c = splat {factor} : 70xf32
            %n = neg %x : 70xf32
            %a = mul %n, %c : 70xf32
            %e = erfc %a : 70xf32
            %y = mul %x, %e : 70xf32
            return %y }}"#
        )
    };
    check(
        &source(std::f64::consts::FRAC_1_SQRT_2),
        &["erf"],
        expect![[r#"
        %5 = erf %3
    "#]],
    );
    check(
        &source(0.5),
        &["erf"],
        expect![[r#"
        %4 = erfc %3
    "#]],
    );
}

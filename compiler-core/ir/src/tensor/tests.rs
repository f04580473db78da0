use expect_test::{Expect, expect};

use super::*;
use crate::size::MAX_OPEN;
use crate::text::list;
use crate::{ConstantData, DType, Extent, OpenExtent, Result, sizes};

/// Builds a function of `f32` inputs with these shapes, and checks its body.
#[track_caller]
fn check<const N: usize>(
    shapes: [&[u64]; N],
    body: impl FnOnce(&mut Builder, [Value; N]) -> Result<Value>,
    expected: Expect,
) {
    check_extents(shapes.map(|shape| shape.iter().map(|&extent| extent.into()).collect()), body, expected);
}

/// As [`check`], for shapes such as `n 4`, in which a word is an open extent.
#[track_caller]
fn check_open<const N: usize>(
    shapes: [&str; N],
    body: impl FnOnce(&mut Builder, [Value; N]) -> Result<Value>,
    expected: Expect,
) {
    check_extents(shapes.map(extents), body, expected);
}

fn extents(shape: &str) -> Vec<Extent> {
    let open = |name: &str| Extent::Open(OpenExtent { name: name.into(), min: 0, max: MAX_OPEN, from_data: false });
    shape.split(' ').map(|word| word.parse().map_or_else(|_| open(word), Extent::Fixed)).collect()
}

#[track_caller]
fn check_extents<const N: usize>(
    shapes: [Vec<Extent>; N],
    body: impl FnOnce(&mut Builder, [Value; N]) -> Result<Value>,
    expected: Expect,
) {
    let mut b = Builder::default();
    let params = shapes.map(|shape| b.input(DType::F32, &shape).unwrap());
    let result = body(&mut b, params).unwrap();
    b.finish_function("f", vec![String::new(); N], vec![(String::new(), result)], Vec::new());
    let program = b.finish();
    let text = program.to_string();
    assert_eq!(parse(&text, program.constants.clone()).unwrap(), program);
    expected.assert_eq(
        &text.lines().filter_map(|line| Some(line.strip_prefix("  ")?.to_owned() + "\n")).collect::<String>(),
    );
}

fn scalar(b: &mut Builder, dtype: DType, value: f64) -> Result<Value> {
    b.splat(Scalar::float(dtype, value), &[])
}

#[test]
fn views_merge_and_cancel() {
    let there_and_back =
        |b: &mut Builder, [x]: [Value; 1]| b.reshape(x, &sizes![3, 8]).and_then(|y| b.reshape(y, &sizes![4, 6]));
    check(
        [&[4, 6]],
        there_and_back,
        expect![[r#"
        return %0
    "#]],
    );
    check(
        [&[4, 6]],
        |b, [x]| b.reshape(x, &sizes![4, 2, 3]).and_then(|y| b.transpose(y, &[1, 0, 2])),
        expect![[r#"
        %1 = view %0 [i1, 3*i0 + i2] : 2x4x3xf32
        return %1
    "#]],
    );
}

#[test]
fn maps_stop_merging_before_they_grow_large() {
    let mut b = Builder::default();
    let mut x = b.param(TensorType::new(DType::F32, &sizes![6, 35])).unwrap();
    for _ in 0..40 {
        x = b.transpose(x, &[1, 0]).and_then(|x| b.reshape(x, &sizes![6, 35])).unwrap();
        if let Some(Node { op: Op::View { map, .. }, .. }) = b.maker(x) {
            assert!(map.iter().map(Index::size).sum::<usize>() <= 48);
        }
    }
}

#[test]
fn equal_ops_are_shared_but_not_across_branches() {
    check(
        [&[2]],
        |b, [x]| {
            let selector =
                b.slice_axis(x, 0, 0, 1).and_then(|x| b.reshape(x, &[])).and_then(|x| b.convert(x, DType::I32))?;
            let mut branch = || b.block(&[], |b, _| Ok(vec![b.apply(ScalarOp::Exp, &[x])?]));
            let branches = vec![branch()?, branch()?];
            let chosen = b.one(Op::Case { branches }, &[selector])?;
            let twins = [b.apply(ScalarOp::Neg, &[chosen])?, b.apply(ScalarOp::Neg, &[chosen])?];
            b.apply(ScalarOp::Mul, &twins)
        },
        expect![[r#"
            %1 = view %0 [0] : f32
            %2 = convert.i32 %1 : i32
            %5 = case %2 : 2xf32
            block() {
              %3 = exp %0 : 2xf32
              return %3
            }
            block() {
              %4 = exp %0 : 2xf32
              return %4
            }
            %6 = neg %5 : 2xf32
            %7 = mul %6, %6 : 2xf32
            return %7
        "#]],
    );
}

#[test]
fn identities_vanish_unless_they_change_a_zero() {
    check(
        [&[2]],
        |b, [x]| {
            let steps =
                [(ScalarOp::Mul, 1.0), (ScalarOp::Add, -0.0), (ScalarOp::Max, f64::NEG_INFINITY), (ScalarOp::Add, 0.0)];
            steps
                .into_iter()
                .try_fold(x, |x, (op, value)| b.splat_like(x, value).and_then(|value| b.apply(op, &[value, x])))
        },
        expect![[r#"
            %1 = splat 0.0 : 2xf32
            %2 = add %0, %1 : 2xf32
            return %2
        "#]],
    );
}

#[test]
fn a_division_becomes_a_product_unless_its_factor_would_be_subnormal() {
    for (exponent, op) in [(126, ScalarOp::Mul), (127, ScalarOp::Div)] {
        let mut b = Builder::default();
        let operands = [b.param(TensorType::new(DType::F32, &[])), scalar(&mut b, DType::F32, 2f64.powi(exponent))];
        let quotient = b.apply(ScalarOp::Div, &operands.map(Result::unwrap)).unwrap();
        assert_eq!(b.maker(quotient).unwrap().op, Op::Elementwise(op));
    }
}

#[test]
fn a_true_constant_is_one() {
    let (mut b, ty) = (Builder::default(), TensorType::new(DType::Bool, &[3]));
    b.constant(Constant { ty, data: ConstantData::Bytes(vec![0, 2, 255]) }).unwrap();
    assert_eq!(b.constants()[0].data, ConstantData::Bytes(vec![0, 1, 1]));
}

#[test]
fn work_is_done_before_a_broadcast() {
    check(
        [&[3]],
        |b, [x]| b.broadcast(x, &[1], &sizes![100, 3]).and_then(|x| b.apply(ScalarOp::Exp, &[x])),
        expect![[r#"
        %1 = view %0 [i1] : 1x3xf32
        %2 = exp %1 : 1x3xf32
        %3 = view %2 [0, i1] : 100x3xf32
        return %3
    "#]],
    );
}

#[test]
fn small_constants_are_computed_and_large_ones_are_not() {
    let mut b = Builder::default();
    let mut squares = |count| {
        let x = b.iota(TensorType::new(DType::I32, &sizes![count]), 0).unwrap();
        let squares = b.apply(ScalarOp::Mul, &[x, x]).unwrap();
        let tail = b.slice_axis(squares, 0, 2, 4).and_then(|tail| b.concat(&[tail, tail], 0)).unwrap();
        b.elements(tail).map(list)
    };
    assert_eq!(squares(64).as_deref(), Some("4, 9, 4, 9"));
    assert_eq!(squares(65), None);
    let uniform = Constant { ty: TensorType::new(DType::U16, &[99]), data: ConstantData::Bytes([1, 2].repeat(99)) };
    check(
        [],
        |b, []| b.constant(uniform),
        expect![[r#"
        %0 = splat 513 : 99xui16
        return %0
    "#]],
    );
}

#[test]
fn a_known_start_is_clamped_into_the_map() {
    check(
        [&[9]],
        |b, [x]| {
            let start = b.splat(Scalar::int(DType::I32, 100), &sizes![2])?;
            b.one(
                Op::View { map: vec![Index::axis(0, 2) + Index::value(0, 0, 7)], shape: sizes![2].into() },
                &[x, start],
            )
        },
        expect![[r#"
            %1 = view %0 [i0 + 7] : 2xf32
            return %1
        "#]],
    );
}

#[test]
fn padding_never_crops() {
    let pad = |low: i64, high: i64| {
        let [low, high] = sizes![low, high];
        move |b: &mut Builder, [x, fill]: [Value; 2]| b.pad(x, fill, vec![Padding { low, high, interior: 2 }])
    };
    check(
        [&[4], &[]],
        pad(-1, -3),
        expect![[r#"
        %2 = view %0 [i0 + 1] : 2xf32
        %3 = pad %2, %1 [2:0:2] : 6xf32
        return %3
    "#]],
    );
    check(
        [&[4], &[]],
        pad(-10, 2),
        expect![[r#"
        %2 = view %1 [] : 2xf32
        return %2
    "#]],
    );
}

#[test]
fn empty_tensors_leave_no_work() {
    let sum = |b: &mut Builder, [x, init]: [Value; 2]| {
        Ok(b.reduce(&[x], &[init], &[0], Lambda::binary(ScalarOp::Add, DType::F32))?[0])
    };
    check(
        [&[0, 3], &[]],
        sum,
        expect![[r#"
        %2 = view %1 [] : 3xf32
        return %2
    "#]],
    );
    check(
        [&[0], &[2]],
        |b, parts| b.concat(&parts, 0),
        expect![[r#"
        return %1
    "#]],
    );
}

#[test]
fn halves_are_summed_in_f32() {
    check(
        [&[9]],
        |b, [x]| {
            let (halves, zero) = (b.convert(x, DType::F16)?, scalar(b, DType::F16, 0.0)?);
            Ok(b.reduce(&[halves], &[zero], &[0], Lambda::binary(ScalarOp::Add, DType::F16))?[0])
        },
        expect![[r#"
            %1 = convert.f16 %0 : 9xf16
            %2 = convert.f32 %1 : 9xf32
            %3 = splat 0.0 : f32
            %4 = reduce %2, %3 axes 1 (f32, f32) { $2 = add $0, $1; $2 } : f32
            %5 = convert.f16 %4 : f16
            return %5
        "#]],
    );
}

#[test]
fn extents_that_must_agree_become_one() {
    let join = |b: &mut Builder, [x, y]: [Value; 2]| b.apply(ScalarOp::Exp, &[y]).and_then(|y| b.concat(&[x, y], 1));
    check_open(
        ["n 2", "m 3"],
        join,
        expect![[r#"
        require {m} equals {n} "the operands' extents"
        %2 = exp %1 : {n}x3xf32
        %3 = concat %0, %2 axis 1 : {n}x5xf32
        return %3
    "#]],
    );
}

#[test]
fn a_name_that_is_used_twice_is_two_sizes() {
    check_open(
        ["n", "n"],
        |b, parts| b.concat(&parts, 0),
        expect![[r#"
        %2 = concat %0, %1 axis 0 : {n.1.0 + n}xf32
        return %2
    "#]],
    );
}

#[test]
fn either_open_extent_may_be_broadcast() {
    let add = |b: &mut Builder, [x, y]: [Value; 2]| {
        let joint = [b.broadcast_extent(b.shape(x)[0], b.shape(y)[0])?];
        let operands = [b.broadcast(x, &[0], &joint)?, b.broadcast(y, &[0], &joint)?];
        b.apply(ScalarOp::Add, &operands)
    };
    check_open(
        ["n", "m"],
        add,
        expect![[r#"
        require {n} broadcasts {m} "the operands cannot be broadcast"
        %2 = view %0 [{div(min(n, 2), 2)}*i0] : {joint(n, m)}xf32
        %3 = view %1 [{div(min(m, 2), 2)}*i0] : {joint(n, m)}xf32
        %4 = add %2, %3 : {joint(n, m)}xf32
        return %4
    "#]],
    );
}

#[test]
fn an_extent_is_what_it_broadcasts_to_with_its_first_element() {
    let mut b = Builder::default();
    let x = b.input(DType::F32, &extents("n")).unwrap();
    let n = b.shape(x)[0];
    assert_eq!(b.broadcast_extent(n.min(1), n), Ok(n));
}

#[test]
fn two_paths_from_one_axis_do_not_stretch_each_other() {
    let mut b = Builder::default();
    let [n, m] = ["n", "m"].map(|name| b.input(DType::F32, &extents(name)).map(|x| b.shape(x)[0]).unwrap());
    let joint = b.broadcast_extent(n, m).unwrap();
    assert_eq!(b.broadcast_extent(joint, n.min(512)), Ok(joint));
    assert_eq!(b.known(n.min(512)), n);
}

#[test]
fn a_batch_of_products_is_stretched_before_it_is_formed() {
    let masked = |b: &mut Builder, [x, mask]: [Value; 2]| {
        let (own, point) = (b.shape(x), crate::index::axes(&b.shape(x)));
        let dots = b.contract([(x, point.clone()), (x, point)], &own[1..], TensorType::new(DType::F32, &own[..1]))?;
        let scores = b.splat_like(dots, 3.0).and_then(|scale| b.apply(ScalarOp::Div, &[dots, scale]))?;
        let joint = [b.broadcast_extent(own[0], b.shape(mask)[0])?];
        b.broadcast(scores, &[0], &joint)
    };
    check_open(
        ["n 4", "m"],
        masked,
        expect![[r#"
        require {n} broadcasts {m} "the operands cannot be broadcast"
        %2 = contract %0, %0 [{div(min(n, 2), 2)}*i0, i1] [{div(min(n, 2), 2)}*i0, i1] depth [4] : {joint(n, m)}xf32
        %3 = splat 3.0 : {joint(n, m)}xf32
        %4 = div %2, %3 : {joint(n, m)}xf32
        return %4
    "#]],
    );
}

#[test]
fn extents_that_turn_out_to_agree_are_not_stretched() {
    let add = |b: &mut Builder, [x, y]: [Value; 2]| {
        let joint = [b.broadcast_extent(b.shape(x)[0], b.shape(y)[0])?];
        let wide = b.broadcast(y, &[0], &joint)?;
        b.apply(ScalarOp::Add, &[x, y]).and_then(|sum| b.apply(ScalarOp::Mul, &[sum, wide]))
    };
    check_open(
        ["n", "m"],
        add,
        expect![[r#"
        require {n} broadcasts {m} "the operands cannot be broadcast"
        require {m} equals {n} "the operands' extents"
        %2 = add %0, %1 : {n}xf32
        %3 = mul %2, %1 : {n}xf32
        return %3
    "#]],
    );
}

#[test]
fn open_reshapes_cancel() {
    let there_and_back = |b: &mut Builder, [x]: [Value; 1]| {
        let shape = b.shape(x);
        let rows = b.reshape(x, &sizes![shape[0] * shape[1], 2, 3])?;
        b.reshape(rows, &shape)
    };
    check_open(
        ["n m 6"],
        there_and_back,
        expect![[r#"
        return %0
    "#]],
    );
}

#[test]
fn an_equation_of_a_branch_holds_only_there() {
    let choose = |b: &mut Builder, [x, y, flag]: [Value; 3]| {
        let selector = b.reshape(flag, &[]).and_then(|flag| b.convert(flag, DType::I32))?;
        let [n, m] = [x, y].map(|x| b.shape(x)[0]);
        let sum = b.block(&[], |b, _| {
            let sum = b.apply(ScalarOp::Add, &[x, y])?;
            assert_eq!(b.known(n), b.known(m));
            Ok(vec![sum])
        })?;
        assert_ne!(b.known(n), b.known(m));
        let branches = vec![sum, b.block(&[], |_, _| Ok(vec![x]))?];
        b.one(Op::Case { branches }, &[selector])
    };
    check_open(
        ["n", "m", "1"],
        choose,
        expect![[r#"
        %3 = view %2 [0] : f32
        %4 = convert.i32 %3 : i32
        %7 = case %4 : {n}xf32
        block() {
          require {m} equals {n} "the operands' extents"
          %5 = view %1 [i0] : {n}xf32
          %6 = add %0, %5 : {n}xf32
          return %6
        }
        block() {
          return %0
        }
        return %7
    "#]],
    );
}

#[test]
fn what_can_never_hold_is_refused_at_once() {
    let mut b = Builder::default();
    let x = b.input(DType::F32, &extents("n")).unwrap();
    b.subject = "the node".into();
    let n = b.shape(x)[0];
    expect!["the node: the lengths: {n} and {n + 1} must be equal"]
        .assert_eq(&b.require_equal(n, n + 1, "the lengths").unwrap_err().message);
}

#[test]
fn open_padding_never_crops() {
    let shift = |b: &mut Builder, [x, y]: [Value; 2]| {
        let (fill, low) = (scalar(b, DType::F32, 0.0)?, b.shape(y)[0] - 2);
        b.pad(x, fill, vec![Padding { low, high: 2.into(), interior: 0 }])
    };
    check_open(
        ["n", "m"],
        shift,
        expect![[r#"
        %2 = splat 0.0 : f32
        %3 = pad %0, %2 [{max(m - 2, 0)}:2:0] : {max(m - 2, 0) + n + 2}xf32
        %4 = view %3 [i0 + {max(-m + 2, 0)}] : {m + n}xf32
        return %4
    "#]],
    );
}

/// What the builder knows of `n` after each step is applied to it in `dtype`, beside what the ops give for small `n`.
fn follow(dtype: DType, steps: &[(ScalarOp, Option<f64>)]) -> Option<Size> {
    let apply = |b: &mut Builder, n: Size| {
        let mut x = b.size_list(&sizes![7, n], DType::I64).and_then(|x| b.convert(x, dtype))?;
        for &(op, operand) in steps {
            let operand = operand.map(|value| b.splat_like(x, value)).transpose()?;
            x = b.apply(op, &[&[x], operand.as_slice()].concat())?;
        }
        b.convert(x, DType::I64).and_then(|x| b.slice_axis(x, 0, 1, 2))
    };
    let mut b = Builder::default();
    let x = b.input(DType::F32, &extents("n")).unwrap();
    let n = b.shape(x)[0];
    let result = apply(&mut b, n).unwrap();
    let formula = b.sizes(result)?[0];
    for n in 0..40 {
        let result = apply(&mut b, n.into()).unwrap();
        assert_eq!(formula.at(&[&[n]]), b.elements(result).unwrap()[0].to_int(), "{formula} at {n}");
    }
    Some(formula)
}

#[test]
fn arithmetic_on_sizes_is_followed_exactly() {
    use ScalarOp::*;
    let less = Compare(crate::scalar::Comparison::Lt);
    let whole: [&[_]; 4] = [
        &[(Mul, Some(3.0)), (Add, Some(1.0)), (Div, Some(2.0))],
        &[(Sub, Some(9.0)), (Div, Some(4.0))],
        &[(Sub, Some(9.0)), (Rem, Some(4.0)), (Abs, None)],
        &[(Min, Some(20.0)), (less, Some(5.0))],
    ];
    let floats: [&[_]; 5] = [
        &[(Mul, Some(1.5)), (Floor, None)],
        &[(Div, Some(7.0)), (Ceil, None), (Mul, Some(7.0))],
        &[(Sub, Some(9.25)), (Div, Some(-3.0))],
        &[(Mul, Some(0.5)), (Max, Some(2.5)), (Neg, None), (Floor, None)],
        &[(Mul, Some(0.25)), (less, Some(1.5))],
    ];
    assert!(whole.iter().all(|steps| follow(DType::I64, steps).is_some()));
    assert!(floats.iter().all(|steps| follow(DType::F32, steps).is_some()));
}

#[test]
fn steps_that_round_are_not_followed() {
    use ScalarOp::*;
    assert_eq!(follow(DType::F32, &[(Mul, Some(0.7))]), None);
    assert_eq!(follow(DType::F32, &[(Div, Some(3.0)), (Mul, Some(3.0))]), None);
    assert_eq!(follow(DType::F16, &[]), None);
}

const EVERY_OP: &str = r#"func "f\22"(%0 "x": 4xf32, %1 "é": 2xi32) -> ("y": 4xf32 aliases %0, "": 2xf32) {
  %2 = splat 0xff800000 : f32 loc(3:14)
  %3 = constant @0 : 2xf32
  %4 = iota [-2*(i0/2) + i0%2] : 4xi32
  %5 = view %0, %1 [-i0 + v0{0..2} + 1] : 2xf32
  %6 = pad %5, %2 [1:0:1] : 4xf32
  %7 = concat %3, %5 axis 0 : 4xf32
  %8 = reduce %6, %2 axes 1 (f32, f32) { $2 = f32 -1.5e-7; $3 = mul_add $0, $1, $2; $3 } : f32
  %9 = scan %7, %8 (f32, f32) { $2 = max $0, $1; $2 } : 4xf32
  %10 = contract %9, %0 [i0 + i1] [i1] depth [3] : 2xf32
  %11 = scatter %0, %10, %1 [v0{-1..4}] (f32, f32) { $1 } : 4xf32
  %12, %13 = sort %11, %4 (f32, i32, f32, i32) { $4 = lt $0, $2; $4 } : 4xf32, 4xi32
  %14 = convert.i32 %8 : i32
  %20 = case %14 : 4xf32
  block() {
    %18 = while %12 : 4xf32 loc(9:1)
    block(%15: 4xf32) {
      %16 = splat false : bool
      return %16
    }
    block(%17: 4xf32) {
      return %17
    }
    return %18
  }
  block() {
    %19 = neg %0 : 4xf32
    return %19
  }
  return %20, %10
}
"#;

fn parse_sample(text: &str) -> Result<Program> {
    parse(text, vec![Constant { ty: TensorType::new(DType::F32, &[2]), data: ConstantData::Bytes(vec![0; 8]) }])
}

#[test]
fn parsing_inverts_printing() {
    assert_eq!(format!("{:#}", parse_sample(EVERY_OP).unwrap()), EVERY_OP);
    assert_eq!(parse_sample(&EVERY_OP.replace("%14", "%which.one")), parse_sample(EVERY_OP));
}

#[test]
fn wrong_text_is_refused() {
    let refusal = |old: &str, new: &str| parse_sample(&EVERY_OP.replace(old, new)).unwrap_err().message;
    expect!["the index [-i0 + v0{0..3} + 1] is out of range for 4xf32"].assert_eq(&refusal("v0{0..2}", "v0{0..3}"));
    expect!["%19 is made twice, or is out of scope"].assert_eq(&refusal("return %20", "return %19"));
    expect!["expected an op, found `wobble`"].assert_eq(&refusal("neg %0", "wobble %0"));
    expect!["the file ends before this bracket is closed"].assert_eq(&refusal("i0%2", &"(".repeat(100_000)));
}

#[test]
fn damaged_text_never_panics() {
    let mut refused = 0;
    for (at, old) in EVERY_OP.char_indices() {
        let numbers = ["0", "7", "-1", "281474976710656", "9223372036854775807"];
        for new in numbers.into_iter().filter(|_| old.is_ascii_digit()).chain([""]) {
            let text = [&EVERY_OP[..at], new, &EVERY_OP[at + old.len_utf8()..]].concat();
            match parse_sample(&text) {
                Ok(program) => assert_eq!(parse_sample(&format!("{program:#}")), Ok(program)),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > EVERY_OP.len());
}

#[test]
fn a_reshape_leaves_alone_the_axes_that_stay_even_if_their_sign_is_unknown() {
    let body = |b: &mut Builder, [x]: [Value; 1]| {
        let width = b.shape(x)[2];
        let short = (width - 1).max(0) * 3 - width * 3 + 5;
        let part = b.slice_axis(x, 2, 0, 1)?;
        let wide = b.broadcast(part, &[0, 1, 2], &sizes![b.shape(x)[0], 6, short])?;
        let negated = b.apply(ScalarOp::Neg, &[wide])?;
        b.reshape(negated, &sizes![b.shape(x)[0], 2, 3, short])
    };
    check_open(
        ["n 6 w"],
        body,
        expect![[r#"
        require 1 at_most {w} "a slice is outside its axis"
        %1 = view %0 [i0, i1, 0] : {n}x6x{3*max(w - 1, 0) - 3*w + 5}xf32
        %2 = neg %1 : {n}x6x{3*max(w - 1, 0) - 3*w + 5}xf32
        %3 = view %2 [i0, 3*i1 + i2, i3] : {n}x2x3x{3*max(w - 1, 0) - 3*w + 5}xf32
        return %3
    "#]],
    );
}

#[test]
fn a_position_whose_text_could_not_be_read_back_is_refused() {
    let mut b = Builder::default();
    let x = b.input(DType::F32, &extents("n")).unwrap();
    let extent = b.shape(x)[0];
    let start: Size = (2..1500).map(|divisor| extent / divisor).sum();
    let error = b.view(x, vec![Index::constant(start)], &[]).unwrap_err();
    assert_eq!(error.message, "a position's formula has more parts than the limit of 4096");
}

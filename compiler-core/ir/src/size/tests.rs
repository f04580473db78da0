use super::*;
use crate::text::Cursor;

fn symbols() -> Vec<Symbol> {
    let symbol = |(name, input): (&str, u32)| Symbol {
        input,
        axis: 0,
        label: name.into(),
        name: name.into(),
        min: 0,
        max: MAX_OPEN,
        typical: 128,
    };
    ["a", "b", "c"].into_iter().zip(0..).map(symbol).collect()
}

fn size(text: &str) -> Size {
    Cursor::new(&format!("{{{text}}}")).with_symbols(&symbols()).size().unwrap()
}

#[test]
fn equal_sizes_have_one_form() {
    for (text, simplest) in [
        ("div(a - 1, 2) + 1", "div(a + 1, 2)"),
        ("div(div(a + 1, 2) + 1, 2)", "div(a + 3, 4)"),
        ("div(384*a*b, 32*b)", "12*a"),
        ("div(a*b + 2*a + 2*b + 3, b + 2)", "a + 1"),
        ("div(4*a + 2, 8)", "div(a, 2)"),
        ("min(a, a + b)", "a"),
        ("max(a - min(a, 5), 0)", "-min(a, 5) + a"),
        ("joint(joint(b, a), joint(1, b))", "joint(a, b)"),
    ] {
        assert_eq!(size(text).formula(), simplest);
        assert_eq!(size(simplest), size(text));
    }
}

#[test]
fn a_strided_window_is_proved_to_stay_inside() {
    assert!(size("2*div(a + 3, 4)").is_at_most(size("div(a + 1, 2) + 1")));
    assert!(!size("2*div(a + 3, 4)").is_at_most(size("div(a + 1, 2)")));
    assert!(size("63").is_remainder_of(size("64*a + 64*b")));
    assert!(!size("63").is_below(size("64*a + 64*b")));
}

#[test]
fn a_product_of_many_sums_stays_small() {
    let product: Size = (0..60).map(|n| (size("a") + n) / (n + 2) + 1).product();
    assert!(product.weight() < Size::MAX_WEIGHT, "{}", product.weight());
}

/// A random size, and its value in each of the calls, worked out without the algebra.
fn random(next: &mut impl FnMut(u64) -> u64, calls: &[[u64; 3]], depth: u32) -> (Size, Vec<i64>) {
    if depth == 0 {
        let (symbol, number) = (next(5) as usize, next(9) as i64 - 2);
        return match symbols().get(symbol) {
            Some(known) => (Size::symbol(known.clone()), calls.iter().map(|call| call[symbol] as i64).collect()),
            None => (number.into(), vec![number; calls.len()]),
        };
    }
    let shallower = next(depth.into()) as u32;
    let ((x, xs), (y, ys), by) = (random(next, calls, depth - 1), random(next, calls, shallower), next(5) as i64 + 2);
    let each = |op: &dyn Fn(i64, i64) -> i64| xs.iter().zip(&ys).map(|(&x, &y)| op(x, y)).collect();
    match next(7) {
        0 => (x + y, each(&|x, y| x + y)),
        1 => (x - y, each(&|x, y| x - y)),
        2 => (x * y, each(&|x, y| x * y)),
        3 => (x / by, each(&|x, _| x.div_euclid(by))),
        4 => (x / y.max(1), each(&|x, y| x.div_euclid(y.max(1)))),
        5 => (x.min(y), each(&i64::min)),
        _ => (x.max(y), each(&i64::max)),
    }
}

#[test]
fn simplifying_and_proving_agree_with_arithmetic() {
    let mut state = 1u64;
    let mut next = |limit: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % limit
    };
    let calls: Vec<[u64; 3]> = (0..40).map(|n| [0; 3].map(|_| next(if n < 25 { 4 } else { 40 }))).collect();
    for _ in 0..3000 {
        let ((x, xs), (y, ys)) = (random(&mut next, &calls, 3), random(&mut next, &calls, 1));
        for ((call, &value), &other) in calls.iter().zip(&xs).zip(&ys) {
            let shapes = call.each_ref().map(std::slice::from_ref);
            assert_eq!(x.at(&shapes), value, "{x} at {call:?}");
            assert!(!x.is_at_most(y) || value <= other, "{x} and {y} at {call:?}");
            assert!(!x.is_nonnegative_given(y) || other < 1 || value >= 0, "{x} given {y} at {call:?}");
            assert!(other < 1 || (x - x.whole_part(y) * y).at(&shapes).is_nonnegative(), "{x} by {y} at {call:?}");
        }
        assert_eq!(size(&x.formula()), x);
    }
}

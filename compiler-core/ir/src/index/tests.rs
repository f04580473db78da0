use super::*;
use crate::size::{MAX_OPEN, Symbol};
use crate::sizes;

fn open(axis: u32) -> Size {
    Size::symbol(Symbol {
        input: 0,
        axis,
        label: String::new(),
        name: format!("n{axis}"),
        min: 0,
        max: MAX_OPEN,
        typical: 100,
    })
}

#[test]
fn a_reshape_and_its_inverse_cancel() {
    let (batch, height, width) = (open(0), (open(1) + 1) / 2, open(2) + 2);
    for (from, to) in [
        (&sizes![6, 35][..], &sizes![2, 3, 5, 7][..]),
        (&sizes![4, 6], &sizes![3, 8]),
        (&sizes![2, 3, 4, 5], &sizes![5, 4, 3, 2]),
        (&sizes![batch * height * width, 64], &sizes![batch, height, width, 4, 16]),
        (&sizes![batch, 12, height + width], &sizes![batch * 12 * (height + width)]),
    ] {
        let position = linearize(&axes(from), from);
        assert_eq!(linearize(&delinearize(&position, to), to), position, "{from:?} to {to:?}");
    }
}

#[test]
fn digits_that_are_not_neighbours_stay_apart() {
    let (row, column) = (Index::axis(0, 8), Index::axis(1, 32));
    let index = linearize(&[column.quotient(16), row, column.remainder(16)], &sizes![2, 8, 16]);
    assert_eq!(index.to_string(), "16*i0 + 128*(i1/16) + i1%16");
}

#[test]
fn lanes_stay_contiguous_within_a_panel() {
    let column = Index::axis(0, 100) * 16 + Index::axis(1, 16);
    let packed = column.quotient(64) * 4096 + column.remainder(64);
    assert_eq!(packed.to_string(), "i1 + 4096*(i0/4) + 16*(i0%4)");
    assert_eq!(packed.stride(Name::Axis(1)), Some(Size::ONE));
    assert_eq!(packed.stride(Name::Axis(0)), None);
}

/// Builds random expressions, and keeps each one's true value at every point of a small space beside it.
#[test]
fn simplifying_changes_no_value() {
    const SHAPE: [u64; 3] = [6, 4, 9];
    let points: Vec<[i64; 3]> = (0..216).map(|n| [n / 36, n / 9 % 4, n % 9]).collect();
    let mut state = 1u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    for _ in 0..1500 {
        let mut pool: Vec<(Index, Vec<i64>)> =
            (0..3).map(|axis| (Index::axis(axis, SHAPE[axis]), points.iter().map(|p| p[axis]).collect())).collect();
        for _ in 0..10 {
            let ((x, xs), (y, ys)) = (pool[below(pool.len())].clone(), pool[below(pool.len())].clone());
            let n = [2, 3, 4, 6, 8, 9, 12, 36][below(8)];
            let (index, truth): (Index, &dyn Fn(i64, i64) -> i64) = match below(6) {
                0 => (x * n + y, &|x, y| x * n + y),
                1 => (x - y + n, &|x, y| x - y + n),
                2 => (x.quotient(n as u64), &|x, _| x.div_euclid(n)),
                3 => (x.remainder(n as u64), &|x, _| x.rem_euclid(n)),
                4 => (x.quotient(n as u64) * n + x.remainder(n as u64), &|x, _| x),
                _ => (x.quotient(n as u64).remainder(3) * n + x.remainder(n as u64), &|x, _| x.rem_euclid(3 * n)),
            };
            let values: Vec<i64> = xs.iter().zip(&ys).map(|(&x, &y)| truth(x, y)).collect();
            let (min, max) = index.range();
            for (point, &value) in points.iter().zip(&values) {
                let got = index.eval(&|(Name::Axis(axis) | Name::Value(axis))| point[axis as usize]);
                assert!(
                    got == value && min.is_at_most(value) && Size::from(value).is_at_most(max),
                    "{index} at {point:?}: {got}, not {value}"
                );
            }
            if index.size() <= 48 {
                assert_eq!(crate::text::Cursor::new(&index.to_string()).index(&Size::all(&SHAPE)).unwrap(), index);
            }
            pool.push((index, values));
        }
    }
}

#[test]
fn an_open_position_gives_back_its_coordinates() {
    let shape = sizes![open(0), 12, open(1) + open(2), open(1), 32];
    assert_eq!(delinearize(&linearize(&axes(&shape), &shape), &shape), axes(&shape));
}

/// An index that is simplified with open sizes and then given their values is the one that is built from those.
#[test]
fn simplifying_with_open_sizes_changes_no_value() {
    let shape = [open(0), open(1) + 1, open(0) + open(1)];
    let factors = sizes![2, 4, shape[0], shape[1], shape[2], shape[1] * 4, shape[0] * shape[1], shape[1] * shape[2]];
    let mut state = 1u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    for _ in 0..1500 {
        let call = [1 + below(4) as u64, below(5) as u64];
        let at = |size: Size| size.at(&[&call]).typical_int();
        let point = shape.map(|extent| below(at(extent) as usize) as i64);
        let mut pool: Vec<(Index, i64)> = axes(&shape).into_iter().zip(point).collect();
        for _ in 0..6 {
            let ((x, xs), (y, ys), n) =
                (pool[below(pool.len())].clone(), pool[below(pool.len())].clone(), factors[below(8)]);
            let (index, value) = match below(6) {
                0 | 1 => (x * n + y, xs * at(n) + ys),
                2 => (x - y + (n - 1), xs - ys + at(n) - 1),
                3 => (x.quotient(n), xs.div_euclid(at(n))),
                4 => (x.remainder(n), xs.rem_euclid(at(n))),
                _ => (x.quotient(n) * n + x.remainder(n), xs),
            };
            let got = index
                .map_sizes(&|size| at(size).into())
                .eval(&|(Name::Axis(axis) | Name::Value(axis))| point[axis as usize]);
            let (min, max) = index.range();
            assert!(
                got == value && (at(min)..=at(max)).contains(&value),
                "{index} at {point:?} of {call:?}: {got}, not {value}"
            );
            pool.push((index, value));
        }
    }
}

//! Ops that keep some of their elements, so that data decides how many results they have.

use davit_ir::scalar::ScalarOp::{Add, Or, Rem};
use davit_ir::scalar::{Lambda, Scalar};
use davit_ir::tensor::{Builder, Op, Padding, Value};
use davit_ir::{DType, Result, Size, TensorType};

use super::arrays::{each, fold, map, refit};
use super::bits::value_order_key;
use super::indexing::{put_along, take};
use super::loops::counted;
use super::ordering::sort;

fn numbers(b: &mut Builder, count: Size) -> Result<Value> {
    b.iota(TensorType::new(DType::I32, &[count]), 0)
}

/// For each flag of a vector, how many of those up to it are set.
fn tally(b: &mut Builder, flags: Value) -> Result<Value> {
    let operands = [b.convert(flags, DType::I32)?, b.splat(Scalar::zero(DType::I32), &[])?];
    b.one(Op::Scan { combiner: Lambda::binary(Add, DType::I32) }, &operands)
}

/// A vector of `count` that has each of the `values` at its place.
fn placed(b: &mut Builder, values: Value, places: Value, count: Size) -> Result<Value> {
    let blank = b.splat(Scalar::zero(DType::I32), &[count])?;
    put_along(b, [blank, places, values], 0, Lambda::replace(DType::I32))
}

/// The row-major positions of the flags that are set, in `I32`.
pub fn set_positions(b: &mut Builder, flags: Value) -> Result<Value> {
    let length = b.ty(flags).elements();
    b.require_at_most(length, i32::MAX, "there are too many elements to choose from")?;
    let (flags, all) = (b.reshape(flags, &[length])?, numbers(b, length)?);
    if let Some(flag) = b.as_splat(flags) {
        return b.slice_axis(all, 0, 0, length * flag.bits());
    }
    let count = b.convert(flags, DType::I32).and_then(|ones| fold(b, Add, ones, &[0]))?;
    let count = b.resolve_count(count, length.typical().div_ceil(2))?;
    let places = tally(b, flags)
        .and_then(|totals| map(b, [totals, flags], |[total, flag]| total.like(-1).unless(flag, total - 1)))?;
    placed(b, all, places, count)
}

/// For each axis of `shape`, the coordinates of some row-major positions, in `I64`.
pub fn coordinates(b: &mut Builder, mut positions: Value, shape: &[Size]) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for extent in shape.iter().skip(1).rev().map(|extent| Size::max(*extent, 1)) {
        found.insert(0, map(b, [positions], |[position]| position.binary(Rem, extent))?);
        positions = map(b, [positions], |[position]| position / extent)?;
    }
    found.insert(0, positions);
    each(b, &found, |b, x| b.convert(x, DType::I64))
}

/// The distinct rows of a matrix, in ascending order or else in that of their first appearances: where each first
/// appears, which of them each row is, and how often each appears.
pub fn distinct_rows(b: &mut Builder, rows: Value, ascending: bool) -> Result<Vec<Value>> {
    let (length, width) = (b.ty(rows).shape[0], b.ty(rows).shape[1]);
    let keys = map(b, [rows], |[x]| value_order_key(x))?;
    // Stable sorts by each column, from the last on.
    let (first, limit) = (numbers(b, length)?, b.size(width, DType::I32)?);
    let order = counted(b, &[first], &|_, _| Ok(limit), &|b, turn, state| {
        let (column, keys) =
            (map(b, [limit, turn], |[width, turn]| width - 1 - turn)?, refit(b, keys, &[length, width.max(1)])?);
        let keys = take(b, keys, column, 1, 0).and_then(|keys| take(b, keys, state[0], 0, 0))?;
        Ok(sort(b, &[keys, state[0]], false)?.split_off(1))
    })?[0];
    let (sorted, earlier) = (take(b, keys, order, 0, 0)?, map(b, [first], |[at]| at - 1)?);
    let differ = take(b, sorted, earlier, 0, 0).and_then(|earlier| map(b, [sorted, earlier], |[x, y]| x.ne(y)))?;
    let differ = fold(b, Or, differ, &[1]).and_then(|any| b.reshape(any, &[length]))?;
    let begins = map(b, [differ, first], |[differs, at]| differs | at.eq(0))?;
    let starts = set_positions(b, begins)?;
    let (count, end) = (b.ty(starts).shape[0], b.size(length, DType::I32)?);
    let ends = b.pad(starts, end, vec![Padding { low: -Size::ONE, high: Size::ONE, interior: 0 }])?;
    let groups = tally(b, begins).and_then(|totals| map(b, [totals], |[total]| total - 1))?;
    let mut found = [
        take(b, order, starts, 0, 0)?,
        placed(b, groups, order, length)?,
        map(b, [starts, ends], |[start, end]| end - start)?,
    ];
    if !ascending {
        let ranks = numbers(b, count)?;
        let sorted = sort(b, &[found[0], ranks, found[2]], false)?;
        let renamed = placed(b, ranks, sorted[1], count)?;
        found = [sorted[0], take(b, renamed, found[1], 0, 0)?, sorted[2]];
    }
    each(b, &found, |b, x| b.convert(x, DType::I64))
}

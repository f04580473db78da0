//! Triangular solves, Cholesky factors and determinants of batches of matrices, as loops that eliminate row by row.
//!
//! A matrix is its real part, and then its imaginary one if it has any.

use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{Add, Div, Max, Min, Mul, Neg, Sqrt};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Result, Size, ensure, sizes};

use super::arrays::{along, apply, each, fold, map, positions, spread, transpose_matrices, widen};
use super::complex::{Complex, bilinear};
use super::formula::formulas;
use super::indexing::take;
use super::ordering::SliceLoop;
use super::sizes::{agree, agree_all};

/// Which system a triangular matrix `a` stands in: `a x = b` if it is `on_left`, and otherwise `x a = b`.
#[derive(Clone, Copy)]
pub struct System {
    pub on_left: bool,
    /// Which triangle is stored. The other is never used.
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transposed: bool,
    pub conjugated: bool,
}

/// The side of square matrices of floats, and the axis of their rows.
fn square(b: &mut Builder, a: Value) -> Result<(Size, usize)> {
    let ty = b.ty(a).clone();
    ensure!(
        ty.dtype.is_float() && matches!(ty.shape[..], [.., m, n] if !m.is_never(n)),
        "{ty} is no square matrix of floats"
    );
    let axis = ty.rank() - 2;
    Ok((agree(b, ty.shape[axis], ty.shape[axis + 1], "the sides of a square matrix")?, axis))
}

fn transpose_if(b: &mut Builder, x: &[Value], wanted: bool) -> Result<Vec<Value>> {
    each(b, x, |b, x| if wanted { transpose_matrices(b, x) } else { Ok(x) })
}

fn conjugate(b: &mut Builder, x: &[Value]) -> Result<Vec<Value>> {
    Ok([&x[..1], &each(b, &x[1..], |b, x| b.apply(Neg, &[x]))?].concat())
}

fn outer_product(b: &mut Builder, column: &[Value], row: &[Value]) -> Result<Vec<Value>> {
    bilinear(b, [column, row], &|b, x, y| apply(b, Mul, &[x, y]))
}

fn quotient(b: &mut Builder, x: &[Value], by: &[Value]) -> Result<Vec<Value>> {
    let [_, _] = by else { return each(b, x, |b, x| apply(b, Div, &[x, by[0]])) };
    let mut parts = [x, by].concat();
    spread(b, &mut parts)?;
    formulas(b, &parts, |parts| {
        let Complex { re, im } = Complex { re: parts[0], im: parts[1] } / Complex { re: parts[2], im: parts[3] };
        vec![re, im]
    })
}

/// Takes a position, as a vector of one element, and the state, and gives the next state.
type Step<'a> = &'a dyn Fn(&mut Builder, Value, &[Value]) -> Result<Vec<Value>>;

/// The steps work in the type in which sums are formed.
fn for_each_position(b: &mut Builder, side: Size, reversed: bool, first: &[Value], step: Step) -> Result<Vec<Value>> {
    let (inputs, inits) = (&[positions(b, &sizes![side, 1], 0)?], &each(b, first, widen)?);
    let steps = SliceLoop { inputs, inits, outputs: &[], axis: 0, reversed };
    let last = steps.build(b, |b, arguments| step(b, arguments[0], &arguments[1..]))?;
    each(b, &last, |b, x| b.convert(x, b.dtype(first[0])))
}

pub fn solve(b: &mut Builder, [a, rhs]: [&[Value]; 2], system: System) -> Result<Vec<Value>> {
    let (side, axis) = square(b, a[0])?;
    // On the right, the system is the transpose of one on the left.
    let turned = system.transposed == system.on_left;
    let (matrix, columns) = (transpose_if(b, a, turned)?, transpose_if(b, rhs, !system.on_left)?);
    let (ty, given) = (b.ty(a[0]).clone(), b.ty(columns[0]).clone());
    let fits = given.rank() == axis + 2 && b.may_equal(&given.shape[..=axis], &ty.shape[..=axis]);
    ensure!(fits && ty.dtype == given.dtype && a.len() == rhs.len(), "{ty} cannot be solved for {}", b.ty(rhs[0]));
    agree_all(b, &ty.shape[..=axis], &given.shape[..=axis], "the extents of a system's two sides")?;
    let matrix = if system.conjugated { conjugate(b, &matrix)? } else { matrix };
    let (matrix, rows, upwards) =
        (each(b, &matrix, widen)?, positions(b, &sizes![side, 1], 0)?, system.lower == turned);
    let solution = for_each_position(b, side, upwards, &columns, &|b, at, rest| {
        let column = each(b, &matrix, |b, x| take(b, x, at, axis + 1, 0))?;
        let mut solved = each(b, rest, |b, x| take(b, x, at, axis, 0))?;
        if !system.unit_diagonal {
            let pivot = each(b, &column, |b, x| take(b, x, at, axis, 0))?;
            solved = quotient(b, &solved, &pivot)?;
        }
        let known = outer_product(b, &column, &solved)?;
        let next = |part: usize| {
            map(b, [rest[part], known[part], solved[part], rows, at], |[rest, known, solved, row, at]| {
                rest.unless(if upwards { row.lt(at) } else { row.gt(at) }, rest - known).unless(row.eq(at), solved)
            })
        };
        (0..rest.len()).map(next).collect()
    })?;
    transpose_if(b, &solution, !system.on_left)
}

/// The factor, from the same triangle of `a`. A matrix that is not positive definite gives NaN from some column on.
pub fn cholesky(b: &mut Builder, a: &[Value], lower: bool) -> Result<Vec<Value>> {
    let (side, axis) = square(b, a[0])?;
    let (matrix, places) = (transpose_if(b, a, !lower)?, positions(b, &[side], 0)?);
    let rows = along(b, places, 0, 2)?;
    let factor = for_each_position(b, side, false, &matrix, &|b, at, rest| {
        let mut column = each(b, rest, |b, x| take(b, x, at, axis + 1, 0))?;
        let pivot = take(b, column[0], at, axis, 0).and_then(|pivot| b.apply(Sqrt, &[pivot]))?;
        // The diagonal is real.
        for (x, skipped) in column.iter_mut().zip(0..) {
            *x = map(b, [*x, pivot, rows, at], |[x, pivot, row, at]| (x / pivot).unless(row.lt(at + skipped), 0.0))?;
        }
        let across = transpose_if(b, &column, true).and_then(|row| conjugate(b, &row))?;
        let known = outer_product(b, &column, &across)?;
        let next = |part: usize| {
            map(b, [rest[part], known[part], column[part], places, at], |[rest, known, column, place, at]| {
                rest.unless(place.gt(at), rest - known).unless(place.eq(at), column)
            })
        };
        (0..rest.len()).map(next).collect()
    })?;
    transpose_if(b, &factor, !lower)
}

/// The product of the pivots of Gaussian elimination, each the largest in what is left of its column.
pub fn determinant(b: &mut Builder, a: Value) -> Result<Value> {
    let (side, axis) = square(b, a)?;
    let (batch, rows) = (b.shape(a)[..axis].to_vec(), positions(b, &sizes![side, 1], 0)?);
    let one = b.splat(Scalar::float(b.dtype(a), 1.0), &[&batch[..], &sizes![1, 1]].concat())?;
    let last = for_each_position(b, side, false, &[a, one], &|b, at, state| {
        let column = take(b, state[0], at, axis + 1, 0)?;
        let sizes = map(b, [column, rows, at], |[x, row, at]| x.abs().unless(row.lt(at), -1.0))?;
        let largest = fold(b, Max, sizes, &[axis])?;
        let rivals = map(b, [sizes, largest, rows], |[size, most, row]| row.unless(size.lt(most), side))?;
        let chosen = fold(b, Min, rivals, &[axis])?;
        let alone = map(b, [state[0], rows, chosen], |[x, row, chosen]| x.unless(row.ne(chosen), 0.0))?;
        let (leading, displaced) = (fold(b, Add, alone, &[axis])?, take(b, state[0], at, axis, 0)?);
        // The row at this position moves to the chosen one's place. Rows up to this position are not read again.
        let swapped = map(b, [state[0], displaced, rows, chosen], |[x, other, row, to]| x.unless(row.eq(to), other))?;
        let (column, pivot) = (take(b, swapped, at, axis + 1, 0)?, take(b, leading, at, axis + 1, 0)?);
        let rest = map(b, [swapped, column, pivot, leading], |[x, column, pivot, leading]| {
            x - (column / pivot).unless(pivot.eq(0.0), 0.0) * leading
        })?;
        let product = map(b, [state[1], pivot, chosen, at], |[product, pivot, chosen, at]| {
            product * pivot.unless(chosen.ne(at), -pivot)
        })?;
        Ok(vec![rest, product])
    })?;
    b.reshape(last[1], &batch)
}

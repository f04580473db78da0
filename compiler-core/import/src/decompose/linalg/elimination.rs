//! Gaussian elimination, with the largest of what is left of each column as its pivot.

use davit_ir::Size;
use davit_ir::scalar::ScalarOp::Mul;

use super::matrix::{COLUMNS, Matrix, ROWS};
use super::triangular::substitute;

/// The most columns that are eliminated one by one.
const PANEL: u64 = 32;

pub struct Factors<'a> {
    /// `U`, and `L` without its diagonal of ones.
    pub both: Matrix<'a>,
    /// The row with which each was exchanged in turn.
    pub pivots: Matrix<'a>,
    /// The row of the matrix that each row of `LU` is.
    pub order: Matrix<'a>,
}

/// A column without a pivot is left as it is, so a singular matrix has factors too.
pub fn lu(a: Matrix) -> Factors {
    let Some(cut) = a.cut(PANEL) else { return by_columns(a) };
    let [left, right] = a.split(COLUMNS, cut);
    let first = lu(left);
    let ([corner, below], [early, late]) = (first.both.split(ROWS, cut), first.order.split(COLUMNS, cut));
    let beside = substitute(corner, right.pick(ROWS, early.transposed()), true, true);
    let rest = lu(right.pick(ROWS, late.transposed()) - below.dot(beside));
    Factors {
        both: Matrix::from_quarters([[corner, beside], [below.pick(ROWS, rest.order.transposed()), rest.both]]),
        pivots: first.pivots.join(COLUMNS, rest.pivots + a.number(cut)),
        order: early.join(COLUMNS, late.pick(COLUMNS, rest.order)),
    }
}

/// It works on the transpose, in which a tall panel's columns are contiguous.
fn by_columns(a: Matrix) -> Factors {
    let (side, turned) = (a.side(), a.transposed());
    let (lines, places) = (turned.places(ROWS), turned.places(COLUMNS));
    let last = Matrix::turns(side, &[turned, a.counters(side), a.counters(a.rows()) + places], &|at, state| {
        let line = state[0].pick(ROWS, at);
        let chosen = line.size().largest_from(at);
        let (leading, displaced) = (state[0].pick(COLUMNS, chosen), state[0].pick(COLUMNS, at));
        let (pivot, line) = (leading.pick(ROWS, at), line.unless(places.eq(chosen), displaced.pick(ROWS, at)));
        let ratios = (line / pivot.unless(pivot.size().eq(0), 1)).unless(places.le(at), 0);
        let moved = state[0].unless(places.eq(chosen), displaced);
        let rest = moved.unless(lines.gt(at), moved - leading * ratios).unless(lines.eq(at) & places.gt(at), ratios);
        vec![
            rest.unless(places.eq(at), leading),
            state[1].put(COLUMNS, at, chosen),
            state[2].exchange(COLUMNS, at, chosen),
        ]
    });
    Factors { both: last[0].transposed(), pivots: last[1], order: last[2] }
}

/// That of a real matrix.
pub fn determinant(a: Matrix) -> Matrix {
    let Factors { both, pivots, .. } = lu(a.square());
    both.diagonal().unless(pivots.ne(pivots.places(COLUMNS)), -both.diagonal()).fold(Mul, COLUMNS)
}

/// Solves a tridiagonal system, given its three diagonals as rows of one length. Also gives the pivots.
pub fn solve_tridiagonal<'a>(diagonals: [Matrix<'a>; 3], b: Matrix<'a>) -> [Matrix<'a>; 2] {
    let (side, width, one) = (b.rows(), b.columns(), Size::ONE);
    let [below, middle, above] =
        diagonals.map(|x| x.fit(COLUMNS, side, "the extents of a system's two sides").transposed());
    let above = above.unless(above.places(ROWS).eq(b.number(side - 1)), 0);
    // An equation is its three coefficients and then its right side. One of zeros follows the last.
    let all = below.join(COLUMNS, middle).join(COLUMNS, above).join(COLUMNS, b).join(ROWS, b.zeros(one, width + 3));
    let shifted = |x: Matrix<'a>| {
        x.slice(COLUMNS, 1, 3).join(COLUMNS, b.zeros(one, one)).join(COLUMNS, x.slice(COLUMNS, 3, width + 3))
    };
    let term = |x: Matrix<'a>, n: u64| x.slice(COLUMNS, n, n + 1);
    let upper = Matrix::turns(side, &[b.zeros(side, width + 3), shifted(all.slice(ROWS, 0, 1))], &|at, state| {
        let next = all.pick(ROWS, at + 1);
        let is_larger = term(next, 0).size().gt(term(state[1], 0).size());
        let (leading, other) = (state[1].unless(is_larger, next), next.unless(is_larger, state[1]));
        vec![state[0].put(ROWS, at, leading), shifted(other - term(other, 0) / term(leading, 0) * leading)]
    })[0];
    let x = Matrix::turns(side, &[b.zeros(side + 2, width)], &|turn, x| {
        let at = turn.number(side - 1) - turn;
        let row = upper.pick(ROWS, at);
        let known = term(row, 1) * x[0].pick(ROWS, at + 1) + term(row, 2) * x[0].pick(ROWS, at + 2);
        vec![x[0].put(ROWS, at, (row.slice(COLUMNS, 3, width + 3) - known) / term(row, 0))]
    })[0];
    [x.slice(ROWS, 0, side), term(upper, 0).transposed()]
}

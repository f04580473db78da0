//! Triangular solves and Cholesky factors.

use davit_ir::scalar::ScalarOp::Sqrt;

use super::matrix::{COLUMNS, Matrix, ROWS};

/// The most rows that are solved by substitution alone. With a few hundred columns they stay in L1.
const SOLVED_ROWS: u64 = 16;
const FACTORED_ROWS: u64 = 32;
/// Up to this side, a symmetric product is formed whole, though half is not needed.
const WHOLE_PRODUCT: u64 = 128;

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

pub fn solve<'a>(a: Matrix<'a>, b: Matrix<'a>, system: System) -> Matrix<'a> {
    // On the right, the system is the transpose of one on the left.
    let turned = system.transposed == system.on_left;
    let a = if system.conjugated { a.conj() } else { a }.square().transposed_if(turned);
    let b = b.transposed_if(!system.on_left).fit(ROWS, a.rows(), "the extents of a system's two sides");
    substitute(a, b, system.lower != turned, system.unit_diagonal).transposed_if(!system.on_left)
}

/// Solves `a x = b`, where one triangle of `a` counts.
pub fn substitute<'a>(a: Matrix<'a>, b: Matrix<'a>, lower: bool, unit_diagonal: bool) -> Matrix<'a> {
    if let Some(cut) = a.cut(SOLVED_ROWS) {
        let (a, mut x, [early, late]) = (a.quarters(cut), b.split(ROWS, cut), if lower { [0, 1] } else { [1, 0] });
        x[early] = substitute(a[early][early], x[early], lower, unit_diagonal);
        x[late] = substitute(a[late][late], x[late] - a[late][early].dot(x[early]), lower, unit_diagonal);
        return x[0].join(ROWS, x[1]);
    }
    Matrix::turns(a.rows(), &[b.zeros(b.rows(), b.columns())], &|turn, x| {
        let at = if lower { turn } else { turn.number(a.rows() - 1) - turn };
        let (row, columns) = (a.pick(ROWS, at), a.places(COLUMNS));
        let rest = b.pick(ROWS, at) - row.unless(if lower { columns.ge(at) } else { columns.le(at) }, 0).dot(x[0]);
        vec![x[0].put(ROWS, at, if unit_diagonal { rest } else { rest / a.diagonal().pick(COLUMNS, at) })]
    })[0]
}

/// The factor, from the same triangle of `a`. A matrix that is not positive definite gives NaN from some column on.
pub fn cholesky(a: Matrix, lower: bool) -> Matrix {
    upper_factor(a.square().transposed_if(lower)).transposed_if(lower)
}

fn upper_factor(a: Matrix) -> Matrix {
    if let Some(cut) = a.cut(FACTORED_ROWS) {
        let [[first, beside], [_, rest]] = a.quarters(cut);
        let first = upper_factor(first);
        let beside = substitute(first.adjoint(), beside, true, false);
        return with_zeros(first, beside, upper_factor(less_square(rest, beside)));
    }
    Matrix::turns(a.rows(), &[a.zeros(a.rows(), a.rows())], &|at, factor| {
        let (row, columns) =
            (a.pick(ROWS, at) - factor[0].pick(COLUMNS, at).adjoint().dot(factor[0]), a.places(COLUMNS));
        let square = row.re().pick(COLUMNS, at);
        let pivot = square.unary(Sqrt).unless(square.eq(0), f64::NAN);
        vec![factor[0].put(ROWS, at, (row / pivot).unless(columns.eq(at), pivot).unless(columns.lt(at), 0))]
    })[0]
}

/// A matrix whose upper triangle is that of `a - xᴴx`.
fn less_square<'a>(a: Matrix<'a>, x: Matrix<'a>) -> Matrix<'a> {
    let Some(cut) = a.cut(WHOLE_PRODUCT) else { return a - x.adjoint().dot(x) };
    let ([[first, beside], [_, rest]], [left, right]) = (a.quarters(cut), x.split(COLUMNS, cut));
    with_zeros(less_square(first, left), beside - left.adjoint().dot(right), less_square(rest, right))
}

fn with_zeros<'a>(first: Matrix<'a>, beside: Matrix<'a>, rest: Matrix<'a>) -> Matrix<'a> {
    Matrix::from_quarters([[first, beside], [first.zeros(rest.rows(), first.columns()), rest]])
}

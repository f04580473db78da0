//! Eigenvalues of Hermitian matrices and singular values, by Jacobi's rotations.
//!
//! In step `s` of a sweep, row `i` of `n` is rotated with row `(s - i) mod n`. So all rows are at work at once, none
//! moves, and the sweep meets every pair.

use davit_ir::scalar::ScalarOp::{Add, Max, Min, Or, Sqrt};
use davit_ir::{DType, Size};

use super::householder::qr;
use super::matrix::{COLUMNS, Matrix, ROWS};

/// Convergence is quadratic, and takes about ten.
const MAX_SWEEPS: i32 = 60;

fn epsilon(x: Matrix) -> f64 {
    if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// One step. Each field is a column, with an element for each row.
struct Rotation<'a> {
    partners: Matrix<'a>,
    /// The cosine less 1, which keeps small rotations from changing lengths.
    shrink: Matrix<'a>,
    sine: Matrix<'a>,
    acts: Matrix<'a>,
}

impl<'a> Rotation<'a> {
    /// Annuls the `coupling` of each pair of a Hermitian matrix with this `diagonal`, unless it is within `slack`.
    fn new(partners: Matrix<'a>, diagonal: Matrix<'a>, coupling: Matrix<'a>, slack: Matrix<'a>) -> Rotation<'a> {
        let (rows, size) = (partners.places(ROWS), coupling.abs());
        let acts = size.gt(slack) & rows.ne(partners);
        let gap = (diagonal.pick(ROWS, partners) - diagonal) * 0.5;
        let unit = gap.abs().binary(Max, size);
        let span = gap.abs() + ((gap / unit).energy() + (size / unit).energy()).unary(Sqrt) * unit;
        let tangent = (coupling / span.unless(gap.lt(0) | (gap.eq(0) & rows.gt(partners)), -span)).unless(!acts, 0);
        let secant = (tangent.energy() + 1).unary(Sqrt);
        Rotation { partners, shrink: -tangent.energy() / (secant * (secant + 1)), sine: tangent / secant, acts }
    }

    fn of_rows(&self, x: Matrix<'a>) -> Matrix<'a> {
        x + (self.shrink * x - self.sine * x.pick(ROWS, self.partners))
    }
}

/// Takes a matrix and each row's partner, and gives the rotation and the next matrix.
type Step<'f, 'a> = &'f dyn Fn(Matrix<'a>, Matrix<'a>) -> (Rotation<'a>, Matrix<'a>);

/// Sweeps until no rotation acts. Gives the last matrix, and the product of the rotations.
fn sweep<'a>(a: Matrix<'a>, step: Step<'_, 'a>) -> [Matrix<'a>; 2] {
    let (side, rows) = (a.rows(), a.places(ROWS));
    let idle = a.re().zeros(side, Size::ONE).ne(0);
    let first = [a, a.identity(side, side), !idle];
    let last = Matrix::repeat(&first, &|count, state| vec![state[2].any() & count.lt(MAX_SWEEPS)], &|_, state| {
        Matrix::turns(side, &[state[0], state[1], idle], &|at, state| {
            let (rotation, next) = step(state[0], (at - rows).unless(rows.gt(at), at - rows + at.number(side)));
            vec![next, rotation.of_rows(state[1]), state[2].binary(Or, rotation.acts)]
        })
    });
    [last[0], last[1]]
}

/// The eigenvectors as columns, and the eigenvalues from the least on. One triangle of `a` counts.
pub fn eigen(a: Matrix, lower: bool) -> [Matrix; 2] {
    let a = a.square();
    let (rows, columns) = (a.places(ROWS), a.places(COLUMNS));
    let a =
        a.unless(if lower { rows.lt(columns) } else { rows.gt(columns) }, a.adjoint()).unless(rows.eq(columns), a.re());
    let scale = a.scale();
    let [last, rotations] = sweep(a / scale, &|a, partners| {
        // Both rows of a pair must see the same number.
        let own = a.pick(COLUMNS, partners);
        let coupling = own.unless(rows.gt(partners), own.pick(ROWS, partners).conj());
        let slack = scale.re().zeros(Size::ONE, Size::ONE) + epsilon(a) / 4.0;
        let rotation = Rotation::new(partners, a.re().diagonal().transposed(), coupling, slack);
        let next = rotation.of_rows(rotation.of_rows(a).adjoint());
        (rotation, next.unless(columns.eq(partners) & rows.ne(partners), 0))
    });
    let (values, order) = (last.re().diagonal(), last.re().diagonal().order(false));
    [rotations.pick(ROWS, order.transposed()).adjoint(), values.pick(COLUMNS, order) * scale]
}

/// `U`, the singular values from the greatest on, and `Vᴴ`. Both matrices are square if `full`.
pub fn singular(a: Matrix, full: bool) -> [Matrix; 3] {
    let (side, scale) = (a.side(), a.scale());
    if a.rows().is_below(a.columns()) {
        let [u, values, v] = singular(a.adjoint(), full);
        return [v.adjoint(), values, u.adjoint()];
    }
    // The rows of `R` are few and short, and converge sooner than those of `a`.
    let outer = qr(a / scale);
    let tolerance = epsilon(a) * (a.columns().typical() as f64).sqrt();
    let [last, rotations] = sweep(outer.both.slice(ROWS, 0, side).upper(), &|x, partners| {
        let (own, coupling) = (x.energy().fold(Add, COLUMNS), (x * x.pick(ROWS, partners).conj()).fold(Add, COLUMNS));
        let other = own.pick(ROWS, partners);
        // A row that is only rounding error need not be orthogonal to any.
        let is_noise = own.binary(Min, other).lt((epsilon(a) / 16.0).powi(2));
        let slack = ((own * other).unary(Sqrt) * tolerance).unless(is_noise, f64::INFINITY);
        // With a fused multiply and add, the two sums of a pair may differ.
        let coupling = coupling.unless(partners.places(ROWS).gt(partners), coupling.pick(ROWS, partners).conj());
        let rotation = Rotation::new(partners, own, coupling, slack);
        let next = rotation.of_rows(x);
        (rotation, next)
    });
    let values = last.energy().fold(Add, COLUMNS).unary(Sqrt).transposed();
    let order = values.order(true);
    // Reflections give the rows' directions, and make up orthogonal ones for those that are zero.
    let inner = qr(last.pick(ROWS, order.transposed()).adjoint());
    let [tall, wide] = if full { [a.rows(), a.columns()] } else { [side; 2] };
    let mut u = rotations.pick(ROWS, order.transposed()).adjoint();
    u = u.unless(inner.both.diagonal().re().lt(0), -u).join(ROWS, a.zeros(a.rows() - side, side));
    u = u.join(COLUMNS, a.identity(a.rows(), tall).slice(COLUMNS, side, tall));
    [outer.apply(u, false), values.pick(COLUMNS, order) * scale, inner.basis(wide).adjoint()]
}

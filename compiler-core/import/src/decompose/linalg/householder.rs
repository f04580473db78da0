//! QR factors by Householder's reflections. `Q` is the product of the `I - τvvᴴ`, where each `v` starts with a 1.

use davit_ir::Size;
use davit_ir::scalar::ScalarOp::{Add, Sqrt};

use super::matrix::{COLUMNS, Matrix, ROWS};
use super::triangular::substitute;

/// The most columns that are reflected one by one.
const PANEL: u64 = 32;
/// The most reflections that are applied at once. The work of joining them grows with the square.
const JOINED: u64 = 128;

#[derive(Clone, Copy)]
pub struct Reflections<'a> {
    /// `R`, and below it the rest of each `v`.
    pub both: Matrix<'a>,
    /// Each `τ`.
    pub weights: Matrix<'a>,
}

pub fn qr(a: Matrix) -> Reflections {
    let Some(cut) = a.cut(PANEL) else { return by_columns(a, false).0 };
    let [left, right] = a.split(COLUMNS, cut);
    let first = qr(left);
    let [beside, rest] = first.apply(right, true).split(ROWS, cut);
    let rest = qr(rest);
    Reflections {
        both: first.both.join(COLUMNS, beside.join(ROWS, rest.both)),
        weights: first.weights.join(COLUMNS, rest.weights),
    }
}

/// Also gives the order of the columns. If `pivoting`, each is the longest of those that are left.
pub fn by_columns(a: Matrix, pivoting: bool) -> (Reflections, Matrix) {
    let turned = a.transposed();
    let (lines, places) = (turned.places(ROWS), turned.places(COLUMNS));
    let first = [turned, a.zeros(Size::ONE, a.side()), a.counters(a.columns()) + a.places(COLUMNS)];
    let last = Matrix::turns(a.side(), &first, &|at, state| {
        let (mut all, mut order) = (state[0], state[2]);
        if pivoting {
            let rest = all.unless(places.lt(at) | lines.lt(at), 0);
            let chosen = (rest / rest.scale()).energy().fold(Add, COLUMNS).transposed().largest_from(at);
            (all, order) = (all.exchange(ROWS, at, chosen), order.exchange(COLUMNS, at, chosen));
        }
        let line = all.pick(ROWS, at);
        let scale = line.unless(places.lt(at), 0).scale();
        let (head, tail) = (line.pick(COLUMNS, at) / scale, (line / scale).unless(places.le(at), 0));
        let below = tail.energy().fold(Add, COLUMNS);
        let (length, is_done) = ((below + head.energy()).unary(Sqrt), below.eq(0) & head.im().eq(0));
        let image = (-length).unless(head.re().lt(0), length).unless(is_done, head.re());
        let weight = ((image - head) / image).unless(is_done, 0);
        let v = (tail * (1.0 / (head - image)).unless(is_done, 0)).unless(places.eq(at), 1);
        let stored = line.unless(places.eq(at), image * scale).unless(places.gt(at), v);
        let reflected = all - all.dot(v.adjoint()) * weight.conj() * v;
        vec![all.unless(lines.gt(at), reflected).unless(lines.eq(at), stored), state[1].put(COLUMNS, at, weight), order]
    });
    (Reflections { both: last[0].transposed(), weights: last[1] }, last[2])
}

impl<'a> Reflections<'a> {
    /// `Qc`, or `Qᴴc`.
    pub fn apply(self, c: Matrix<'a>, adjoint: bool) -> Matrix<'a> {
        let v = self.both.slice(COLUMNS, 0, self.weights.columns());
        if let Some(cut) = v.cut(JOINED) {
            let [early, late] = self.weights.split(COLUMNS, cut);
            let first = Reflections { both: v, weights: early };
            let rest = Reflections { both: v.quarters(cut)[1][1], weights: late };
            let [top, bottom] = if adjoint { first.apply(c, true) } else { c }.split(ROWS, cut);
            let c = top.join(ROWS, rest.apply(bottom, adjoint));
            return if adjoint { c } else { first.apply(c, false) };
        }
        let (rows, columns) = (v.places(ROWS), v.places(COLUMNS));
        let v = v.unless(rows.lt(columns), 0).unless(rows.eq(columns), 1);
        // How much of each `v` is taken off depends on those that were taken off before: a triangular system.
        let weights = if adjoint { self.weights.adjoint() } else { self.weights.transposed() };
        c - v.dot(substitute(weights * v.adjoint().dot(v), weights * v.adjoint().dot(c), adjoint, true))
    }

    /// The first columns of `Q`.
    pub fn basis(self, columns: Size) -> Matrix<'a> {
        self.apply(self.both.identity(self.both.rows(), columns), false)
    }
}

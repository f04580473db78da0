//! The three transforms of a line. Filters and inputs are taken as polynomials, multiplied at some points, and
//! interpolated again. The points are 0, then each of a few numbers and its negative, then infinity.

use davit_ir::DType;
use davit_ir::flow::{Expr, ExprId, Stage};
use davit_ir::index::Index;
use davit_ir::scalar::{Scalar, ScalarOp};

#[derive(Clone, Copy)]
pub struct Points {
    positive: &'static [f64],
    /// Of the transformed inputs and filters.
    pub dtype: DType,
    /// What a line of a filter is multiplied by, so that it stays whole.
    gain: f64,
}

impl Points {
    pub const FOR_TWO: Points = Points { positive: &[1.0], dtype: DType::F32, gain: 1.0 };
    /// The usual 1 and 2 give twice the rounding error of these.
    pub const FOR_FOUR: Points = Points { positive: &[0.75, 1.5], ..Points::FOR_TWO };
    /// These give exactly four times each sum of bytes.
    pub const FOR_BYTES: Points = Points { dtype: DType::I16, gain: 2.0, ..Points::FOR_TWO };

    /// The results in a line of a patch. It has two more inputs, and as many products as inputs.
    pub fn side(self) -> usize {
        2 * self.positive.len()
    }

    /// The product of `x^2 - p^2` over the points `p` but one, as the coefficients of 1, `x^2` and `x^4`.
    fn vanishing(self, except: f64) -> [f64; 3] {
        let squares = self.positive.iter().filter(|&&point| point != except).map(|point| point * point);
        squares.fold([1.0, 0.0, 0.0], |[a, b, c], square| [-square * a, a - square * b, b - square * c])
    }

    pub fn inputs(self, stage: &mut Stage, line: &[ExprId]) -> Vec<ExprId> {
        let alternate = |stage: &mut Stage, from: usize, except: f64| {
            let terms = self.vanishing(except).into_iter().zip(line[from..].iter().copied().step_by(2));
            self.sum(stage, &Vec::from_iter(terms))
        };
        let mut values = vec![alternate(stage, 0, 0.0)];
        for &point in self.positive {
            let (even, odd) = (alternate(stage, 2, point), alternate(stage, 1, point));
            values.extend([point, -point].map(|point| self.sum(stage, &[(point, odd), (1.0, even)])));
        }
        values.push(alternate(stage, 1, 0.0));
        values
    }

    pub fn products(self, stage: &mut Stage, line: &[ExprId]) -> Vec<ExprId> {
        let side = self.side();
        let both = |pair: &[ExprId]| [ScalarOp::Add, ScalarOp::Sub].map(|op| stage.apply(op, pair));
        let pairs = Vec::from_iter(line[1..=side].chunks(2).map(both));
        let mut results = Vec::new();
        for power in 0..side {
            let term = |(point, pair): (&f64, &[ExprId; 2])| (point.powi(power as i32), pair[power % 2]);
            let mut terms = Vec::from_iter(self.positive.iter().zip(&pairs).map(term));
            terms.extend((power == 0 || power == side - 1).then(|| (1.0, line[if power == 0 { 0 } else { side + 1 }])));
            results.push(self.sum(stage, &terms));
        }
        results
    }

    /// A filter's value at point number `position`, divided by what interpolation would multiply it by.
    pub fn filter(self, stage: &mut Stage, taps: &[ExprId], position: &Index) -> ExprId {
        let mut value = self.sum(stage, &[(self.gain, taps[2])]);
        for (number, point) in
            (0..).zip([0.0].into_iter().chain(self.positive.iter().flat_map(|&point| [point, -point])))
        {
            let ([a, b, _], square) = (self.vanishing(f64::abs(point)), point * point);
            let scale = if number == 0 { a } else { 2.0 * square * (a + b * square) } / self.gain;
            let own = self.sum(stage, &[(1.0 / scale, taps[0]), (point / scale, taps[1]), (square / scale, taps[2])]);
            let differs = stage.push(Expr::Index(position.clone() + -number, DType::Bool));
            value = stage.apply(ScalarOp::Select, &[differs, value, own]);
        }
        value
    }

    /// Of values times their factors, starting from the last.
    fn sum(self, stage: &mut Stage, terms: &[(f64, ExprId)]) -> ExprId {
        let mut total = None;
        for &(factor, mut value) in terms.iter().rev().filter(|(factor, _)| *factor != 0.0) {
            let (op, factor) =
                if factor == -1.0 && total.is_some() { (ScalarOp::Sub, 1.0) } else { (ScalarOp::Add, factor) };
            if factor != 1.0 {
                let factor = stage.push(Expr::Constant(Scalar::float(DType::F32, factor).convert(self.dtype)));
                value = stage.apply(ScalarOp::Mul, &[value, factor]);
            }
            total = Some(total.map_or(value, |total| stage.apply(op, &[total, value])));
        }
        total.expect("some factor is not 0")
    }
}

/// Applies a transform to the columns of a square, which is given row by row, and then to the rows.
pub fn both_ways(square: &[ExprId], mut transform: impl FnMut(&[ExprId]) -> Vec<ExprId>) -> Vec<ExprId> {
    let side = square.len().isqrt();
    let column = |x: usize| transform(&Vec::from_iter(square[x..].iter().copied().step_by(side)));
    let columns = Vec::from_iter((0..side).map(column));
    (0..columns[0].len()).flat_map(|y| transform(&Vec::from_iter(columns.iter().map(|column| column[y])))).collect()
}

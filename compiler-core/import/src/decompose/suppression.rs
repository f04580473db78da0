//! Non-maximum suppression: keeps the best box, drops those that overlap it too much, and goes on with the rest.
//!
//! All the classes of all the pictures take their turns together, over just the boxes that could be kept.

use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{Add, Max, Min};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Result, Size, TensorType, sizes};

use super::arrays::{each, expand, extents, fold, map, refit, stack};
use super::bits::value_order_key;
use super::formula::formulas;
use super::indexing::{take, take_along};
use super::loops::counted;
use super::ordering::largest;
use super::selection::{coordinates, set_positions};

/// How many boxes are expected to pass a threshold.
const TYPICAL_CANDIDATES: u64 = 64;
const NONE: i128 = i32::MAX as i128;

pub struct Suppression {
    /// Each is `[picture, 1, box]`: the least coordinates along two axes, and then the greatest.
    pub edges: [Value; 4],
    /// `[picture, class, box]`.
    pub scores: Value,
    /// These have rank 0: the most to keep of one class, the most that two may overlap, and the score to exceed.
    pub most: Value,
    pub overlap: Value,
    pub threshold: Option<Value>,
}

impl Suppression {
    /// A row for each box that is kept: its picture, class and number. Those of a class go from the best on.
    pub fn build(&self, b: &mut Builder) -> Result<Value> {
        let all @ [pictures, classes, mut candidates] = extents(b, self.scores)?;
        let mut passing = b.size(candidates, DType::I32)?;
        if let Some(threshold) = self.threshold {
            passing = map(b, [self.scores, threshold], |[score, least]| score.gt(least).convert(DType::I32))?;
            passing = fold(b, Add, passing, &[2])?;
            let most = fold(b, Max, passing, &[0, 1])?;
            candidates = b.resolve_count(most, TYPICAL_CANDIDATES.min(candidates.typical()))?;
        }
        let keys = map(b, [self.scores], |[score]| value_order_key(score.unless(score.is_nan(), f64::NEG_INFINITY)))?;
        let order = largest(b, keys, candidates)?;
        // The loop must have a box to read even in a call in which it never runs.
        let shape = sizes![pictures, classes, candidates.max(1)];
        let edges = each(b, &self.edges, |b, edge| {
            let chosen = expand(b, edge, &all).and_then(|edge| take_along(b, edge, order, 2))?;
            refit(b, chosen, &shape)
        })?;
        let places = b.iota(TensorType::new(DType::I32, &shape), 2)?;
        let best_of = |b: &mut Builder, alive| {
            map(b, [places, alive], |[place, alive]| place.like(NONE).unless(alive, place))
                .and_then(|x| fold(b, Min, x, &[2]))
        };
        let alive = map(b, [places, passing], |[place, passing]| place.lt(passing))?;
        let first = [b.splat(Scalar::bool(false), &shape)?, alive, best_of(b, alive)?];
        let limit = |b: &mut Builder, state: &[Value]| {
            let best = fold(b, Min, state[2], &[0, 1])?;
            map(b, [self.most, best], |[most, best]| most.min(NONE).max(0).convert(DType::I32).unless(best.eq(NONE), 0))
        };
        let kept = counted(b, &first, &limit, &|b, _, state| {
            let winner = each(b, &edges, |b, edge| take_along(b, edge, state[2], 2))?;
            let operands =
                each(b, &[&edges, &winner, state, &[places, self.overlap]].concat(), |b, x| expand(b, x, &shape))?;
            let mut next = formulas(b, &operands, |x| {
                let area = |at: usize| (x[at + 2] - x[at]) * (x[at + 3] - x[at + 1]);
                let side = |at: usize| (x[at + 2].min(x[at + 6]) - x[at].max(x[at + 4])).max(0.0);
                let (shared, is_best) = (side(0) * side(1), x[11].eq(x[10]));
                let is_covered = shared.gt(0.0) & (shared / (area(0) + area(4) - shared)).gt(x[12]);
                vec![x[8] | is_best, x[9] & !is_best & !is_covered]
            })?;
            next.push(best_of(b, next[1])?);
            Ok(next)
        })?[0];
        let chosen = set_positions(b, kept)?;
        let mut columns = coordinates(b, chosen, &shape)?;
        let order = refit(b, order, &shape).and_then(|order| b.reshape(order, &[shape.iter().product::<Size>()]))?;
        columns[2] = take(b, order, chosen, 0, 0).and_then(|numbers| b.convert(numbers, DType::I64))?;
        stack(b, &columns, 1)
    }
}

//! The ops of the standard's preview domains: attention that subgraphs modify, and the steps of optimizers.

use davit_ir::scalar::ScalarOp::Mul;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Result, ensure};

use super::Rule::{Many, One};
use super::attention::scale;
use super::{Site, Table};
use crate::decompose::arrays::{apply, extents, matmul, repeat, scalar, softmax, spread, transpose_matrices};
use crate::decompose::formula::{Expr, formulas};

pub const OPS: Table = &[
    ("ai.onnx.preview.FlexAttention", One(flexible_attention)),
    ("ai.onnx.preview.training.Adagrad", Many(|b, site| optimize(b, site, 1, adagrad))),
    ("ai.onnx.preview.training.Adam", Many(|b, site| optimize(b, site, 2, adam))),
    ("ai.onnx.preview.training.Momentum", Many(momentum)),
];

fn flexible_attention(b: &mut Builder, site: &Site) -> Result<Value> {
    let [queries, keys, values] = site.first()?;
    let ([_, heads, _, features], dtype) = (extents(b, queries)?, b.dtype(queries));
    let wide = site.dtype("softmax_precision")?.unwrap_or(dtype.accumulator());
    let mut shared = |x: Value| {
        let [_, own, _, _] = extents(b, x)?;
        b.require_equal(heads % own.max(1), 0, "the heads of queries that are left over from whole groups")?;
        repeat(b, x, 1, heads / own.max(1), heads)
    };
    let (keys, values) = (shared(keys)?, shared(values)?);
    let modified = |b: &mut Builder, x: Value, key: &str| {
        let Ok(graph) = site.graph(key) else { return Ok(x) };
        let results = site.scope.nested(b, graph, &[x])?;
        ensure!(results.len() == 1 && b.dtype(results[0]) == wide, "`{key}` must give one tensor of {wide}");
        b.conform(results[0], &b.shape(x), "the extents of what a modifier takes and gives")
    };
    let products = transpose_matrices(b, keys).and_then(|keys| matmul(b, [queries, keys], dtype.accumulator()))?;
    let factors = [b.convert(products, wide)?, scalar(b, wide, scale(site, features)?)?];
    let scores = apply(b, Mul, &factors).and_then(|scores| modified(b, scores, "score_mod"))?;
    let shares = softmax(b, scores, &[3], false).and_then(|shares| modified(b, shares, "prob_mod"))?;
    let y = b.convert(values, wide).and_then(|values| matmul(b, [shares, values], wide.accumulator()))?;
    b.convert(y, dtype)
}

/// From the rate, the number of the step, a tensor, its gradient and its states, to the next tensor and states.
type Step = for<'a> fn(&Site, [Expr<'a>; 4], &[Expr<'a>]) -> Vec<Expr<'a>>;

/// The inputs after the first two, and the results, list every tensor's first part, then every one's second, and so on.
fn optimize(b: &mut Builder, site: &Site, states: usize, step: Step) -> Result<Vec<Value>> {
    let ([rate, turn], tensors, decay) = (site.first()?, site.rest(2)?, site.float("norm_coefficient", 0.0));
    let count = tensors.len() / (states + 2);
    ensure!(count * (states + 2) == tensors.len(), "each tensor needs a gradient and {states} states");
    let mut results = vec![Vec::new(); states + 1];
    for n in 0..count {
        let dtype = b.dtype(tensors[n]);
        let mut operands = vec![b.convert(rate, dtype)?, b.convert(turn, dtype)?];
        operands.extend(tensors[n..].iter().step_by(count));
        spread(b, &mut operands)?;
        let next = formulas(b, &operands, |xs| step(site, [xs[0], xs[1], xs[2], xs[3] + xs[2] * decay], &xs[4..]))?;
        results.iter_mut().zip(next).for_each(|(list, x)| list.push(x));
    }
    Ok(results.concat())
}

fn adagrad<'a>(site: &Site, [rate, turn, x, gradient]: [Expr<'a>; 4], states: &[Expr<'a>]) -> Vec<Expr<'a>> {
    let (rate, squares) = (rate / (turn * site.float("decay_factor", 0.0) + 1.0), states[0] + gradient * gradient);
    vec![x - rate * gradient / (squares.sqrt() + site.float("epsilon", 1e-6)), squares]
}

fn adam<'a>(site: &Site, [rate, turn, x, gradient]: [Expr<'a>; 4], states: &[Expr<'a>]) -> Vec<Expr<'a>> {
    let (alpha, beta) = (site.float("alpha", 0.9), site.float("beta", 0.999));
    let (mean, squares) =
        (states[0] * alpha + gradient * (1.0 - alpha), states[1] * beta + gradient * gradient * (1.0 - beta));
    // The weight that the steps so far have in a running mean.
    let filled = |keep: f64| -(turn * keep.ln()).expm1();
    let rate = rate.unless(turn.gt(0.0), rate * filled(beta).sqrt() / filled(alpha));
    let moved = x - rate * mean / (squares.sqrt() + site.float("epsilon", 1e-6));
    vec![moved * (1.0 - site.float("norm_coefficient_post", 0.0)), mean, squares]
}

fn momentum(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    site.choice("mode", &["standard", "nesterov"])?;
    optimize(b, site, 1, |site, [rate, turn, x, gradient], states| {
        let (alpha, looks_ahead) =
            (site.float("alpha", 0.0), site.strings("mode").is_some_and(|mode| mode == ["nesterov"]));
        let speed = states[0] * alpha + gradient.unless(turn.gt(0.0), gradient * site.float("beta", 0.0));
        vec![x - rate * if looks_ahead { gradient + speed * alpha } else { speed }, speed]
    })
}

//! From a model's scores to its results. The standard says little of a lone score, so that follows ONNX Runtime.

use std::f64::consts::{PI, SQRT_2};

use davit_ir::scalar::ScalarOp::{Add, Logistic, Max, Min};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Result, ensure};

use super::{Site, ints, refuse_strings};
use crate::decompose::arrays::{fold, integers, map, positions, softmax};
use crate::decompose::bits::copysign;
use crate::decompose::formula::Expr;
use crate::decompose::indexing::take;
use crate::onnx::ops::reduction::winning_place;

/// In the order in which `TreeEnsemble` numbers them.
pub const TRANSFORMS: [&str; 5] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

pub fn transform(site: &Site) -> Result<&'static str> {
    site.choice("post_transform", &TRANSFORMS)
}

/// With Winitzki's approximation of the inverse error function, which is the one that ONNX Runtime has.
fn probit([p]: [Expr; 1]) -> Expr {
    const A: f64 = 0.147;
    let x = p * 2.0 - 1.0;
    let log = ((1.0 - x) * (1.0 + x)).log();
    let middle = log * 0.5 + 2.0 / (PI * A);
    copysign(((middle * middle - log / A).sqrt() - middle).max(0.0).sqrt() * SQRT_2, x)
}

/// Transforms each row of scores. Only `PROBIT` changes a row of one.
pub fn transformed(b: &mut Builder, scores: Value, transform: &str) -> Result<Value> {
    match transform {
        "PROBIT" => map(b, [scores], probit),
        _ if b.shape(scores)[1] == 1 => Ok(scores),
        "LOGISTIC" => b.apply(Logistic, &[scores]),
        "SOFTMAX" => softmax(b, scores, &[1], false),
        "SOFTMAX_ZERO" => {
            let peak = fold(b, Max, scores, &[1])?;
            let weights = map(b, [scores, peak], |[x, peak]| (x - peak).exp().unless(x.abs().le(1e-7), 0.0))?;
            let total = fold(b, Add, weights, &[1])?;
            map(b, [weights, total], |[weight, total]| weight / total)
        }
        _ => Ok(scores),
    }
}

/// The results for two classes, from the score of the second. The first has the rest of 1, or else the negation.
pub fn paired(b: &mut Builder, score: Value, transform: &str, is_share: bool) -> Result<Value> {
    let first = map(b, [score], |[x]| if is_share && transform != "LOGISTIC" { 1.0 - x } else { -x })?;
    let both = b.concat(&[first, score], 1)?;
    if transform.starts_with("SOFTMAX") { Ok(both) } else { transformed(b, both, transform) }
}

/// The labels of a classifier.
pub struct Classes<'a>(pub &'a [i64]);

impl<'a> Classes<'a> {
    pub fn of(site: &Site<'a>, key: &str) -> Result<Classes<'a>> {
        refuse_strings(site, "classlabels_strings")?;
        let labels = ints(site, key)?;
        ensure!((1..1 << 16).contains(&labels.len()), "it cannot have {} classes", labels.len());
        Ok(Classes(labels))
    }

    fn at(&self, b: &mut Builder, column: Value) -> Result<Value> {
        let (labels, places) = (integers(b, self.0)?, b.reshape(column, &b.shape(column)[..1])?);
        take(b, labels, places, 0, 0)
    }

    /// The first with the greatest score in each row.
    pub fn best(&self, b: &mut Builder, scores: Value) -> Result<Value> {
        let places = positions(b, &b.shape(scores), 1)?;
        winning_place(b, [scores, places], &[1], Max, Min).and_then(|column| self.at(b, column))
    }

    /// The second where a column of scores is above `threshold`, and otherwise the first.
    pub fn either(&self, b: &mut Builder, score: Value, threshold: f64) -> Result<Value> {
        map(b, [score], |[x]| x.gt(threshold).convert(DType::I32)).and_then(|column| self.at(b, column))
    }
}

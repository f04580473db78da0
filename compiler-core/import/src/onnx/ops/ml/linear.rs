//! Linear models.

use davit_ir::DType::F32;
use davit_ir::scalar::ScalarOp::Add;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Result, ensure};

use super::scores::{Classes, paired, transform, transformed};
use super::{Site, matrix, rows, vector};
use crate::decompose::arrays::{apply, matmul, transpose_matrices};

/// The product of each row of the input with each of the `count` rows of the attribute `key`.
pub fn products(b: &mut Builder, site: &Site, key: &str, count: usize) -> Result<Value> {
    let weights = matrix(b, site, key, count).and_then(|weights| transpose_matrices(b, weights))?;
    rows(b, site, F32).and_then(|x| matmul(b, [x, weights], F32))
}

fn scores(b: &mut Builder, site: &Site, count: usize) -> Result<Value> {
    let sums = products(b, site, "coefficients", count)?;
    if site.floats("intercepts").is_none_or(<[f64]>::is_empty) {
        return Ok(sums);
    }
    vector(b, site, "intercepts", count).and_then(|intercepts| apply(b, Add, &[sums, intercepts]))
}

pub fn regressor(b: &mut Builder, site: &Site) -> Result<Value> {
    scores(b, site, site.size("targets")? as usize).and_then(|scores| transformed(b, scores, transform(site)?))
}

pub fn classifier(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    // It tells how the model was trained.
    site.ignore(&["multi_class"]);
    let (classes, transform) = (Classes::of(site, "classlabels_ints")?, transform(site)?);
    let count = site.floats("intercepts").map(<[f64]>::len).filter(|&count| count > 0).unwrap_or(classes.0.len());
    let scores = scores(b, site, count)?;
    if count == 1 && classes.0.len() == 2 {
        return Ok(vec![classes.either(b, scores, 0.0)?, paired(b, scores, transform, true)?]);
    }
    ensure!(count == classes.0.len(), "it has {count} intercepts for {} classes", classes.0.len());
    Ok(vec![classes.best(b, scores)?, transformed(b, scores, transform)?])
}

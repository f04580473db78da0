//! The ops of `ai.onnx.ml`, on numbers.

mod features;
mod linear;
mod scores;
mod svm;
mod trees;

use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Diagnostic, Result, Size, ensure, sizes};

use super::Rule::{Many, One};
use super::{Site, Table};
use crate::decompose::arrays::floats;
use crate::onnx::site::missing;

pub const OPS: Table = &[
    ("ai.onnx.ml.ArrayFeatureExtractor", One(features::extract)),
    ("ai.onnx.ml.Binarizer", One(features::binarize)),
    ("ai.onnx.ml.FeatureVectorizer", One(features::vectorize)),
    ("ai.onnx.ml.Imputer", One(features::impute)),
    ("ai.onnx.ml.LabelEncoder", One(features::encode)),
    ("ai.onnx.ml.LinearClassifier", Many(linear::classifier)),
    ("ai.onnx.ml.LinearRegressor", One(linear::regressor)),
    ("ai.onnx.ml.Normalizer", One(features::normalize)),
    ("ai.onnx.ml.OneHotEncoder", One(features::one_hot)),
    ("ai.onnx.ml.SVMClassifier", Many(svm::classifier)),
    ("ai.onnx.ml.SVMRegressor", One(svm::regressor)),
    ("ai.onnx.ml.Scaler", One(features::scale)),
    ("ai.onnx.ml.TreeEnsemble", One(trees::ensemble)),
    ("ai.onnx.ml.TreeEnsembleClassifier", Many(trees::classifier)),
    ("ai.onnx.ml.TreeEnsembleRegressor", One(trees::regressor)),
];

pub fn refuse_strings(site: &Site, key: &str) -> Result<()> {
    match site.strings(key) {
        Some([_, ..]) => Err(Diagnostic::unsupported(format!("strings are not supported, and `{key}` has some"))),
        _ => Ok(()),
    }
}

pub fn ints<'a>(site: &Site<'a>, key: &str) -> Result<&'a [i64]> {
    site.ints(key).ok_or_else(|| missing(key))
}

/// The elements of a tensor attribute.
fn elements(site: &Site, key: &str) -> Result<Option<Vec<Scalar>>> {
    site.tensor(key).map(|tensor| site.scope.context.elements(tensor)).transpose()
}

/// A list that may be floats or a tensor, and is empty if it is not given.
fn numbers(site: &Site, key: &str) -> Result<Vec<f64>> {
    let listed = site.floats(key).unwrap_or_default();
    let tensor = elements(site, key)?.or(elements(site, &format!("{key}_as_tensor"))?);
    Ok(tensor.map_or_else(|| listed.to_vec(), |elements| elements.into_iter().map(Scalar::to_f64).collect()))
}

/// The first input as a matrix of `dtype`. A vector is one row.
fn rows(b: &mut Builder, site: &Site, dtype: DType) -> Result<Value> {
    let x = b.convert(site.input(0)?, dtype)?;
    match b.ty(x).shape[..] {
        [features] => b.reshape(x, &[Size::ONE, features]),
        [_, _] => Ok(x),
        _ => Err(Diagnostic::invalid(format!("{} is not rows of features", b.ty(x)))),
    }
}

/// The attribute `key` as a matrix of f32 with so many rows.
fn matrix(b: &mut Builder, site: &Site, key: &str, rows: usize) -> Result<Value> {
    let values = site.floats(key).ok_or_else(|| missing(key))?;
    ensure!(rows > 0 && values.len().is_multiple_of(rows), "`{key}` has {} numbers for {rows} rows", values.len());
    floats(b, DType::F32, values).and_then(|flat| b.reshape(flat, &sizes![rows, values.len() / rows]))
}

/// The attribute `key` as a vector of f32 of this length.
fn vector(b: &mut Builder, site: &Site, key: &str, length: usize) -> Result<Value> {
    let values = site.floats(key).ok_or_else(|| missing(key))?;
    ensure!(values.len() == length, "`{key}` has {} numbers, not {length}", values.len());
    floats(b, DType::F32, values)
}

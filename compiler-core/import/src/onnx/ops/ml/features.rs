//! Ops that prepare features for a model.

use davit_ir::DType::{self, F32, I64};
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{Add, Max};
use davit_ir::tensor::{Builder, Padding, Value};
use davit_ir::types::volume;
use davit_ir::{Diagnostic, FixedType, Result, Size, ensure};

use super::{Site, elements, ints, refuse_strings, rows};
use crate::decompose::arrays::{floats, fold, integers, literal, map, scalar};
use crate::decompose::indexing::take;
use crate::decompose::lookup::{find, key, key_of};
use crate::onnx::site::missing;

pub fn extract(b: &mut Builder, site: &Site) -> Result<Value> {
    let [mut x, indices] = site.first()?;
    if let [features] = b.ty(x).shape[..] {
        x = b.reshape(x, &[Size::ONE, features])?;
    }
    let indices = b.reshape(indices, &[b.ty(indices).elements()])?;
    take(b, x, indices, b.ty(x).rank().saturating_sub(1), 0)
}

pub fn binarize(b: &mut Builder, site: &Site) -> Result<Value> {
    map(b, site.first()?, |[x]| {
        x.convert(x.by_precision(F32, DType::F64)).gt(site.float("threshold", 0.0)).convert(x.dtype())
    })
}

/// Joins the inputs, each cut or padded to its stated number of features.
pub fn vectorize(b: &mut Builder, site: &Site) -> Result<Value> {
    ints(site, "inputdimensions")?;
    let (zero, mut parts) = (scalar(b, F32, 0.0)?, site.rest(0)?);
    for (x, width) in parts.iter_mut().zip(site.sizes("inputdimensions", site.inputs.len(), 0)?) {
        let shape = b.shape(*x);
        let (outer, inner) = shape.split_at(usize::from(shape.len() > 1));
        let flat = b.convert(*x, F32).and_then(|x| b.reshape(x, &[volume(outer), volume(inner)]))?;
        let padding = Padding { high: Size::from(width) - volume(inner), ..Padding::default() };
        *x = b.pad(flat, zero, vec![Padding::default(), padding])?;
    }
    b.concat(&parts, 1)
}

/// Gives each element of `x` the number that a list has for its feature, or the list's only one.
fn per_feature(b: &mut Builder, x: Value, list: Value) -> Result<Value> {
    let shape = b.shape(x);
    let features = usize::from(shape.len() > 1);
    let list = if b.ty(list).elements() == 1 { b.reshape(list, &[])? } else { list };
    b.broadcast(list, &[features][..b.ty(list).rank()], &shape)
}

pub fn impute(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = site.input(0)?;
    let (dtype, float, int) =
        (b.dtype(x), site.float("replaced_value_float", 0.0), site.int("replaced_value_int64", 0));
    let (values, replaced) = match (site.floats("imputed_value_floats"), site.ints("imputed_value_int64s")) {
        (Some(values @ [_, ..]), _) if dtype.is_float() => (floats(b, dtype, values)?, Scalar::float(dtype, float)),
        (_, Some(values @ [_, ..])) if dtype.is_integer() => (integers(b, values)?, Scalar::int(dtype, int.into())),
        _ => return Err(Diagnostic::invalid(format!("it has no values to impute in {}", b.ty(x)))),
    };
    let operands = [x, per_feature(b, x, values)?, b.splat(replaced, &[])?];
    map(b, operands, |[x, value, replaced]| {
        x.unless(x.eq(replaced) | x.is_nan() & replaced.is_nan(), value.convert(dtype))
    })
}

pub fn scale(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = site.input(0)?;
    let dtype = if b.dtype(x) == DType::F64 { DType::F64 } else { F32 };
    let mut list = |key, default| {
        floats(b, dtype, site.floats(key).unwrap_or(&[default])).and_then(|list| per_feature(b, x, list))
    };
    let operands = [x, list("offset", 0.0)?, list("scale", 1.0)?];
    map(b, operands, |[x, offset, scale]| ((x.convert(dtype) - offset) * scale).convert(F32))
}

/// A row whose norm is zero stays as it is. `MAX` is the greatest element, with its sign.
pub fn normalize(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, norm) = (rows(b, site, F32)?, site.choice("norm", &["MAX", "L1", "L2"])?);
    let terms = map(b, [x], |[x]| match norm {
        "MAX" => x,
        "L1" => x.abs(),
        _ => x * x,
    })?;
    let total = fold(b, if norm == "MAX" { Max } else { Add }, terms, &[1])?;
    let y = map(b, [x, total], |[x, total]| {
        (x / if norm == "L2" { total.sqrt() } else { total }).unless(total.eq(0.0), x)
    })?;
    b.reshape(y, &b.shape(site.input(0)?))
}

pub fn one_hot(b: &mut Builder, site: &Site) -> Result<Value> {
    refuse_strings(site, "cats_strings")?;
    // Without it an unknown category has no result, so zeros will do.
    site.ignore(&["zeros"]);
    let (x, categories) = (site.input(0)?, integers(b, ints(site, "cats_int64s")?)?);
    let x = b.reshape(x, &[b.shape(x), vec![Size::ONE]].concat())?;
    map(b, [x, categories], |[x, category]| x.convert(I64).eq(category).convert(F32))
}

/// The keys or the values of a `LabelEncoder`, from whichever attribute has them.
fn labels(site: &Site, role: &str) -> Result<Vec<Scalar>> {
    refuse_strings(site, &format!("{role}_strings"))?;
    let mut labels = elements(site, &format!("{role}_tensor"))?.unwrap_or_default();
    labels.extend(site.ints(&format!("{role}_int64s")).into_iter().flatten().map(|&n| Scalar::int(I64, n.into())));
    labels.extend(site.floats(&format!("{role}_floats")).into_iter().flatten().map(|&x| Scalar::float(F32, x)));
    if labels.is_empty() { Err(missing(role)) } else { Ok(labels) }
}

pub fn encode(b: &mut Builder, site: &Site) -> Result<Value> {
    refuse_strings(site, "classes_strings")?;
    site.ignore(&["default_string"]);
    let (x, keys, mut values) = (site.input(0)?, labels(site, "keys")?, labels(site, "values")?);
    ensure!(keys.len() == values.len(), "it has {} keys and {} values", keys.len(), values.len());
    let (from, to) = (b.dtype(x), values[0].dtype());
    ensure!(keys.iter().all(|key| key.dtype().is_float() == from.is_float()), "its keys are not those of {}", b.ty(x));
    let defaults =
        [Scalar::int(I64, site.int("default_int64", -1).into()), Scalar::float(F32, site.float("default_float", -0.0))];
    let given = elements(site, "default_tensor")?.and_then(|elements| elements.first().copied());
    values.push(given.unwrap_or(defaults[usize::from(to.is_float())]));
    let values = literal(b, FixedType::new(to, &[values.len() as u64]), &values)?;
    let wanted = map(b, [x], |[x]| key(x))?;
    let places = find(b, wanted, &Vec::from_iter(keys.iter().map(|key| key_of(key.convert(from)))))?;
    take(b, values, places, 0, 0)
}

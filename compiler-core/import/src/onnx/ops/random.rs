//! Ops with random results.

use std::f64::consts::TAU;

use davit_ir::scalar::ScalarOp::{Add, Cos, Max};
use davit_ir::scalar::{Lambda, Scalar};
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{DType, Result, Size, TensorType, ensure, sizes};

use super::Rule::{Many, One};
use super::{Site, Table};
use crate::decompose::arrays::{extents, fold, map, scalar, widen};
use crate::decompose::random::fresh_uniforms;
use crate::onnx::site::{as_extents, missing};

pub const OPS: Table = &[
    ("Bernoulli", One(bernoulli)),
    ("Dropout", Many(dropout)),
    ("Multinomial", One(multinomial)),
    ("RandomNormal", One(normal)),
    ("RandomNormalLike", One(normal)),
    ("RandomUniform", One(uniform)),
    ("RandomUniformLike", One(uniform)),
];

/// In the type in which `dtype` is summed.
fn draw(b: &mut Builder, site: &Site, dtype: DType, shape: &[Size]) -> Result<[Value; 2]> {
    ensure!(dtype.is_float(), "it needs floats, not {dtype}");
    let seed = site.floats("seed").and_then(<[f64]>::first).map(|&seed| (seed as f32).to_bits());
    fresh_uniforms(
        b,
        seed.or(site.optional_int("seed").map(|seed| seed as u32)),
        &TensorType::new(dtype.accumulator(), shape),
    )
}

/// The type of the result, and a draw of its shape: the input's, if there is one.
fn shaped_draw(b: &mut Builder, site: &Site) -> Result<(DType, [Value; 2])> {
    let TensorType { dtype, shape } = match site.optional(0) {
        Some(like) => b.ty(like).clone(),
        None => {
            TensorType::new(DType::F32, &Size::all(&as_extents(site.ints("shape").ok_or_else(|| missing("shape"))?)?))
        }
    };
    let dtype = site.dtype("dtype")?.unwrap_or(dtype);
    Ok((dtype, draw(b, site, dtype, &shape)?))
}

fn uniform(b: &mut Builder, site: &Site) -> Result<Value> {
    let ((dtype, [unit, _]), low, high) = (shaped_draw(b, site)?, site.float("low", 0.0), site.float("high", 1.0));
    map(b, [unit], |[unit]| (unit * (high - low) + low).convert(dtype))
}

/// By Box and Muller's transform.
fn normal(b: &mut Builder, site: &Site) -> Result<Value> {
    let ((dtype, units), mean, scale) = (shaped_draw(b, site)?, site.float("mean", 0.0), site.float("scale", 1.0));
    map(b, units, |[radius, angle]| {
        (((1.0 - radius).log() * -2.0).sqrt() * (angle * TAU).unary(Cos) * scale + mean).convert(dtype)
    })
}

fn bernoulli(b: &mut Builder, site: &Site) -> Result<Value> {
    let chances = site.input(0)?;
    let dtype = site.dtype("dtype")?.unwrap_or(b.dtype(chances));
    let [unit, _] = draw(b, site, b.dtype(chances), &b.shape(chances))?;
    map(b, [unit, chances], |[unit, chance]| unit.lt(chance.convert(unit.dtype())).convert(dtype))
}

/// A sample is the number of classes whose running weight does not exceed a random share of the total.
fn multinomial(b: &mut Builder, site: &Site) -> Result<Value> {
    let (logits, dtype) = (widen(b, site.input(0)?)?, site.dtype("dtype")?.unwrap_or(DType::I32));
    let ([batch, classes], samples) = (extents(b, logits)?, site.size("sample_size")?);
    let [share, _] = draw(b, site, b.dtype(logits), &sizes![batch, samples, 1])?;
    let logits = b.reshape(logits, &sizes![batch, 1, classes])?;
    let peak = fold(b, Max, logits, &[2])?;
    let operands = [map(b, [logits, peak], |[logit, peak]| (logit - peak).exp())?, scalar(b, b.dtype(logits), 0.0)?];
    let running = b.one(Op::Scan { combiner: Lambda::binary(Add, b.dtype(logits)) }, &operands)?;
    let total = fold(b, Max, running, &[2])?;
    let passed = map(b, [running, total, share], |[running, total, share]| {
        (running.le(total * share) & running.lt(total)).convert(dtype)
    })?;
    fold(b, Add, passed, &[2]).and_then(|counts| b.reshape(counts, &sizes![batch, samples]))
}

fn dropout(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    site.ignore(&["ratio", "seed"]);
    let (x, is_zero) = (site.input(0)?, |x: Value| b.as_splat(x).is_some_and(|x| x.to_f64() == 0.0));
    let Some(training) =
        site.optional(2).filter(|&training| !is_zero(training) && !site.optional(1).is_some_and(is_zero))
    else {
        let kept = if site.opset() < 10 { Scalar::float(b.dtype(x), 1.0) } else { Scalar::bool(true) };
        return Ok(vec![x, b.splat(kept, &b.shape(x))?]);
    };
    let ([unit, _], dtype) = (draw(b, site, b.dtype(x), &b.shape(x))?, b.dtype(x));
    let ratio = site.optional(1).map_or_else(|| scalar(b, dtype, 0.5), Ok)?;
    let ratio =
        map(b, [ratio, training], |[ratio, training]| ratio.convert(dtype.accumulator()).unless(!training, 0.0))?;
    let kept = map(b, [unit, ratio], |[unit, ratio]| unit.ge(ratio))?;
    Ok(vec![
        map(b, [x, ratio, kept], |[x, ratio, kept]| {
            (x.convert(ratio.dtype()) / (1.0 - ratio)).unless(!kept, 0.0).convert(dtype)
        })?,
        kept,
    ])
}

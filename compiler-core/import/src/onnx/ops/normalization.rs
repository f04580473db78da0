//! Normalizations. Those of 16-bit floats are worked out in f32.

use davit_ir::scalar::ScalarOp::{Add, Mul, Rsqrt, Sub};
use davit_ir::tensor::{Builder, Padding, Value};
use davit_ir::types::volume;
use davit_ir::{DType, Diagnostic, Result, Size, ensure};

use super::Rule::{Many, One};
use super::reduction::norm;
use super::window::pool;
use super::{Site, Table};
use crate::decompose::arrays::{apply, expand, map, mean, per_channel, widen};
use crate::decompose::window::Slide;
use crate::onnx::site::axes_in;

pub const OPS: Table = &[
    ("BatchNormalization", Many(batch)),
    ("GroupNormalization", One(|b, site| grouped(b, site, Some(site.required_size("num_groups")?)))),
    ("InstanceNormalization", One(|b, site| grouped(b, site, None))),
    ("LRN", One(local_response)),
    ("LayerNormalization", Many(layer)),
    ("LpNormalization", One(unit_norm)),
    ("MeanVarianceNormalization", One(mean_variance)),
    ("RMSNormalization", One(|b, site| Ok(root_mean_square(b, site)?[0]))),
    ("SimplifiedLayerNormalization", Many(root_mean_square)),
];

struct Moments {
    mean: Value,
    centred: Value,
    variance: Value,
}

fn moments(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Moments> {
    let x = widen(b, x)?;
    let mean = mean(b, x, dims)?;
    let centred = apply(b, Sub, &[x, mean])?;
    Ok(Moments { mean, centred, variance: mean_square(b, centred, dims)? })
}

fn mean_square(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    let squares = b.apply(Mul, &[x, x])?;
    mean(b, squares, dims)
}

fn inverse_deviation(b: &mut Builder, site: &Site, variance: Value) -> Result<Value> {
    site.ignore(&["stash_type"]);
    map(b, [variance], |[variance]| (variance + site.float("epsilon", 1e-5)).unary(Rsqrt))
}

/// The axes from `axis` on.
fn trailing(b: &Builder, site: &Site) -> Result<Vec<usize>> {
    let rank = b.ty(site.input(0)?).rank();
    Ok((site.axis(-1, rank)?..rank).collect())
}

/// `x * factor`, times input 1 and plus input 2.
fn affine(b: &mut Builder, site: &Site, x: Value, factor: Value) -> Result<Value> {
    let mut y = apply(b, Mul, &[x, factor])?;
    for (op, operand) in [(Mul, Some(site.input(1)?)), (Add, site.optional(2))] {
        if let Some(operand) = operand {
            let operand = b.convert(operand, b.dtype(y))?;
            let operand = expand(b, operand, &b.shape(y))?;
            y = b.apply(op, &[y, operand])?;
        }
    }
    b.convert(y, b.dtype(site.input(1)?))
}

fn layer(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let Moments { mean, centred, variance } = moments(b, site.input(0)?, &trailing(b, site)?)?;
    let factor = inverse_deviation(b, site, variance)?;
    let stash = site.dtype("stash_type")?.unwrap_or(DType::F32);
    Ok(vec![affine(b, site, centred, factor)?, b.convert(mean, stash)?, b.convert(factor, stash)?])
}

fn root_mean_square(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let x = widen(b, site.input(0)?)?;
    let square = mean_square(b, x, &trailing(b, site)?)?;
    let factor = inverse_deviation(b, site, square)?;
    Ok(vec![affine(b, site, x, factor)?, factor])
}

fn batch(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let [x, scale, bias, running_mean, running_variance] = site.first()?;
    if site.int("spatial", 1) == 0 {
        return Err(Diagnostic::unsupported("statistics for each place, as `spatial` 0 asks, are not supported"));
    }
    let (wide, momentum) = (widen(b, x)?, site.float("momentum", 0.9));
    let dtype = b.dtype(wide);
    let (mut statistics, mut results) = ([running_mean, running_variance], Vec::new());
    if site.flag("training_mode") {
        let found = moments(b, x, &(0..b.ty(x).rank()).filter(|&axis| axis != 1).collect::<Vec<_>>())?;
        for (running, own) in statistics.iter_mut().zip([found.mean, found.variance]) {
            let own = b.reshape(own, &b.shape(*running))?;
            results.push(map(b, [*running, own], |[old, new]| {
                (old.convert(dtype) * momentum + new * (1.0 - momentum)).convert(old.dtype())
            })?);
            *running = own;
        }
    }
    // As one scale and one shift, which the weights and the bias of a convolution can absorb.
    let variance = b.convert(statistics[1], dtype)?;
    let factor = inverse_deviation(b, site, variance)?;
    let factor = map(b, [factor, scale], |[factor, scale]| factor * scale.convert(dtype))?;
    let shift = map(b, [bias, statistics[0], factor], |[bias, mean, k]| bias.convert(dtype) - mean.convert(dtype) * k)?;
    let y = per_channel(b, Mul, wide, Some(factor))?;
    let y = per_channel(b, Add, y, Some(shift))?;
    results.insert(0, b.convert(y, b.dtype(x))?);
    Ok(results)
}

/// Normalizes groups of channels, or else each channel, in each sample.
fn grouped(b: &mut Builder, site: &Site, groups: Option<u64>) -> Result<Value> {
    let [x, scale, bias] = site.first()?;
    let mut shape = b.shape(x);
    ensure!(shape.len() >= 2, "{} has no channels", b.ty(x));
    if shape[1].is_open() && (groups.is_none() || site.opset() >= 21) {
        shape[1] = b.ty(scale).elements();
    }
    let x = b.conform(x, &shape, "the channels and their scales")?;
    let groups = groups.map_or(shape[1], Size::from);
    let split = b.reshape(x, &[&[shape[0], groups, shape[1] / groups], &shape[2..]].concat())?;
    let Moments { centred, variance, .. } = moments(b, split, &(2..=shape.len()).collect::<Vec<_>>())?;
    let factor = inverse_deviation(b, site, variance)?;
    let mut y = apply(b, Mul, &[centred, factor])?;
    // Before opset 21, a group has one scale and one bias.
    if site.opset() >= 21 || volume(&b.shape(scale)) != groups {
        y = b.reshape(y, &shape)?;
    }
    let y = per_channel(b, Mul, y, Some(scale))?;
    let y = per_channel(b, Add, y, Some(bias))?;
    let y = b.reshape(y, &shape)?;
    b.convert(y, b.dtype(x))
}

fn mean_variance(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = site.input(0)?;
    let dims = axes_in(site.ints("axes").unwrap_or(&[0, 2, 3]), b.ty(x).rank())?;
    let (Moments { centred, variance, .. }, dtype) = (moments(b, x, &dims)?, b.dtype(x));
    map(b, [centred, variance], |[x, variance]| (x / (variance.sqrt() + site.float("epsilon", 1e-9))).convert(dtype))
}

fn unit_norm(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = site.input(0)?;
    let (dtype, wide) = (b.dtype(x), widen(b, x)?);
    let length = norm(b, wide, &[site.axis(-1, b.ty(x).rank())?], site.int("p", 2) as f64)?;
    map(b, [wide, length], |[x, length]| (x / length).unless(length.eq(0.0), 0.0).convert(dtype))
}

fn local_response(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, size) = (site.input(0)?, site.required_size("size")?);
    let (dtype, wide) = (b.dtype(x), widen(b, x)?);
    let mut slides = vec![Slide::default(); b.ty(x).rank().max(2)];
    let padding = Padding { low: ((size - 1) / 2).into(), high: (size / 2).into(), interior: 0 };
    slides[1] = Slide { size: size.into(), padding, ..Slide::default() };
    ensure!(b.ty(x).rank() >= 2, "{} has no channels", b.ty(x));
    let squares = b.apply(Mul, &[wide, wide])?;
    let sums = pool(b, Add, squares, &slides)?;
    let (alpha, beta, bias) = (site.float("alpha", 1e-4), site.float("beta", 0.75), site.float("bias", 1.0));
    map(b, [wide, sums], |[x, sum]| (x / (sum * (alpha / size as f64) + bias).pow(beta)).convert(dtype))
}

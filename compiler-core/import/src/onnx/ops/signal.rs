//! Fourier transforms and their windows. A last axis of two holds real and imaginary parts, and one of one only real.

use std::f64::consts::TAU;

use davit_ir::index::{Index, axes};
use davit_ir::scalar::ScalarOp::{Cos, Mul};
use davit_ir::tensor::{Builder, Padding, Value, check_size};
use davit_ir::{DType, Result, Size, ensure, sizes};

use super::Rule::{One, Wide};
use super::{Site, Table};
use crate::decompose::arrays::{along, apply, each, extents, map, positions, scalar};
use crate::decompose::fourier;
use crate::extents::fixed;
use crate::onnx::site::{as_extents, axis_in};

pub const OPS: Table = &[
    ("BlackmanWindow", One(|b, site| window(b, site, [0.42, 0.5, 0.08]))),
    ("DFT", One(dft)),
    ("HammingWindow", One(hamming)),
    ("HannWindow", One(|b, site| window(b, site, [0.5, 0.5, 0.0]))),
    ("MelWeightMatrix", One(mel_weights)),
    ("STFT", Wide(&One(short_time))),
];

fn hamming(b: &mut Builder, site: &Site) -> Result<Value> {
    let (alpha, beta) = if site.opset() < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    window(b, site, [site.float("alpha", alpha), site.float("beta", beta), 0.0])
}

/// A sum of cosines with these weights and alternating signs.
fn window(b: &mut Builder, site: &Site, weights: [f64; 3]) -> Result<Value> {
    let (size, dtype) = (site.number(b, 0, "size")?, site.dtype("output_datatype")?.unwrap_or(DType::F32));
    let period = size as f64 - f64::from(site.int("periodic", 1) == 0);
    let steps = positions(b, &Size::all(&as_extents(&[size])?), 0)?;
    map(b, [steps], |[step]| {
        let angle = step.convert(DType::F64) * (TAU / period);
        (weights[0] - angle.unary(Cos) * weights[1] + (angle * 2.0).unary(Cos) * weights[2]).convert(dtype)
    })
}

/// The transform of `length` points along `axis`. With `one_sided`, the spectrum is only the first half, and the
/// signal is real.
fn transform(b: &mut Builder, x: Value, axis: usize, length: u64, inverse: bool, one_sided: bool) -> Result<Value> {
    let (shape, dtype) = (b.shape(x), b.dtype(x));
    let last = shape.len() - 1;
    let parts = fixed(shape[last], "the number of parts")?;
    let fits = axis < last && matches!(parts, 1 | 2) && length > 0;
    ensure!(fits, "{} has no transform of {length} points along axis {axis}", b.ty(x));
    let bins = if one_sided { length / 2 + 1 } else { length };
    let mut padding = vec![Padding::default(); shape.len()];
    padding[axis].high = -shape[axis] + if inverse { bins } else { length };
    let padded = scalar(b, dtype, 0.0).and_then(|zero| b.pad(x, zero, padding))?;
    let parts = (0..parts).map(|part| b.slice_axis(padded, last, part, part + 1)).collect::<Result<Vec<_>>>()?;
    if inverse && one_sided {
        return fourier::inverse_of_half(b, &parts, axis, length);
    }
    let whole = fourier::transform(b, &parts, axis, inverse)?;
    let kept = each(b, &whole, |b, part| b.slice_axis(part, axis, 0, bins))?;
    b.concat(&kept, last)
}

fn dft(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, inverse, one_sided) = (site.input(0)?, site.flag("inverse"), site.flag("onesided"));
    let axis = site.list(b, 2, "axis")?.and_then(|axis| axis.first().copied());
    let axis = axis_in(axis.unwrap_or(if site.opset() < 20 { 1 } else { -2 }), b.ty(x).rank())?;
    let length = match (site.optional(1), b.ty(x).shape[axis]) {
        (Some(_), _) => site.number(b, 1, "dft_length")?.max(0) as u64,
        (None, bins) if inverse && one_sided => 2 * fixed(bins, "the number of bins")?.saturating_sub(1),
        (None, extent) => fixed(extent, "the number of points")?,
    };
    transform(b, x, axis, length, inverse, one_sided)
}

fn short_time(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, step, weights) = (site.input(0)?, site.number(b, 1, "frame_step")?, site.optional(2));
    // ONNX Runtime takes a real signal without its last axis too.
    let x = if let Ok([batch, samples]) = extents(b, x) { b.reshape(x, &sizes![batch, samples, 1])? } else { x };
    let [batch, samples, parts] = extents(b, x)?;
    let length = match weights {
        Some(weights) => fixed(extents::<1>(b, weights)?[0], "the length of a frame")?,
        None => site.number(b, 3, "frame_length")? as u64,
    };
    ensure!(step > 0 && !samples.is_below(length), "{} has no frames of {length} samples, {step} apart", b.ty(x));
    b.require_at_most(length, samples, "the signal is shorter than a frame")?;
    let shape = sizes![batch, ((samples - length) / step + 1).max(0), length, parts];
    check_size(&shape)?;
    let point = axes(&shape);
    let sample: Index = point[1].clone() * step + point[2].clone();
    let mut frames = b.view(x, vec![point[0].clone(), sample, point[3].clone()], &shape)?;
    if let Some(weights) = weights {
        let weights = along(b, weights, 2, 4)?;
        frames = apply(b, Mul, &[frames, weights])?;
    }
    transform(b, frames, 2, length, false, site.int("onesided", 1) != 0)
}

/// Triangles whose corners are evenly spaced in mels, and then rounded down to bins of the spectrum.
fn mel_weights(b: &mut Builder, site: &Site) -> Result<Value> {
    let (bands, length) = (site.number(b, 0, "num_mel_bins")?, site.number(b, 1, "dft_length")?);
    let space = Size::all(&as_extents(&[length.div_euclid(2) + 1, bands])?);
    let (bin, band) = (positions(b, &space, 0)?, positions(b, &space, 1)?);
    let [rate, low, high] = [2, 3, 4].map(|n| site.input(n).and_then(|x| b.reshape(x, &[])));
    let dtype = site.dtype("output_datatype")?.unwrap_or(DType::F32);
    map(b, [bin, band, rate?, low?, high?], |operands| {
        let [bin, band, rate, low, high] = operands.map(|x| x.convert(DType::F64));
        let [low, high] = [low, high].map(|hertz| (hertz / 700.0).log1p());
        let [left, peak, right] = [0.0, 1.0, 2.0].map(|n| {
            let hertz = ((band + n) * ((high - low) / (bands as f64 + 2.0)) + low).expm1() * 700.0;
            (hertz * (length as f64 + 1.0) / rate).floor()
        });
        let slope = ((bin - left) / (peak - left)).unless(bin.gt(peak), (right - bin) / (right - peak));
        slope.max(0.0).unless(bin.eq(peak), 1.0).convert(dtype)
    })
}

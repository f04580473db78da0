//! Discrete Fourier transforms of any length in O(n log n). A tensor is its real part, then its imaginary one if any.
//!
//! A short transform is a product with a matrix, which the tiles do at full speed. A long one is split into short ones
//! by Cooley and Tukey's method, or by Bluestein's if its prime factors are all large.

use std::f64::consts::FRAC_PI_2;

use davit_ir::scalar::ScalarOp::{Cos, Mul, Neg, Rem, Sin};
use davit_ir::tensor::{Builder, Padding, Value, check_size};
use davit_ir::types::volume;
use davit_ir::{DType, Diagnostic, Result, Size, TensorType, ensure, sizes};

use super::arrays::{apply, each, einsum, map, rearrange, scalar};
use super::complex::bilinear;
use super::formula::{Expr, formula, formulas};
use super::ordering::along_last;
use crate::extents::fixed;

/// The usual length of a step. Its matrix stays in L1, and a longer one would save few passes over the data.
const RADIX: u64 = 32;

/// Up to this, a prime is cheaper as a matrix than as Bluestein's two transforms of twice its length or more.
const LARGEST_STEP: u64 = 256;

/// It keeps the squares of positions within 64 bits.
const MAX_LENGTH: u64 = 1 << 30;

/// The transform along `axis`. The inverse one is divided by its length.
pub fn transform(b: &mut Builder, x: &[Value], axis: usize, inverse: bool) -> Result<Vec<Value>> {
    let dtype = b.dtype(x[0]);
    ensure!(dtype.is_float(), "{} has no Fourier transform", b.ty(x[0]));
    along_last(b, x, axis, |b, x| {
        let shape = b.shape(x[0]);
        let (batch, length) = (
            volume(&shape[..shape.len() - 1]),
            fixed(b.known(shape[shape.len() - 1]), "the length of a Fourier transform")?,
        );
        if length > MAX_LENGTH {
            return Err(Diagnostic::limit(format!("a transform of {length} points exceeds the limit of {MAX_LENGTH}")));
        }
        if batch * length == 0 {
            return Ok(vec![x[0]; 2]);
        }
        let rows =
            each(b, x, |b, x| b.convert(x, dtype.accumulator()).and_then(|x| b.reshape(x, &sizes![batch, length])))?;
        let sums = of_rows(b, &rows, length, inverse)?;
        each(b, &sums, |b, sum| {
            let scaled = formula(b, [sum], |[sum]| (if inverse { sum / length as f64 } else { sum }).convert(dtype))?;
            b.reshape(scaled, &shape)
        })
    })
}

/// The real signal of `length` points along `axis` whose spectrum starts with `half`.
pub fn inverse_of_half(b: &mut Builder, half: &[Value], axis: usize, length: u64) -> Result<Value> {
    let (bins, mut shape) = (length / 2 + 1, b.shape(half[0]));
    if length == 0 {
        shape[axis] = Size::ZERO;
        return scalar(b, b.dtype(half[0]), 0.0).and_then(|zero| b.broadcast(zero, &[], &shape));
    }
    ensure!(!shape[axis].is_never(bins), "a signal of {length} points has {bins} bins, not {}", shape[axis]);
    shape[axis] = bins.into();
    let mut whole = Vec::new();
    for (part, &x) in half.iter().enumerate() {
        let x = b.conform(x, &shape, "the bins of a spectrum")?;
        let mirrored = rearrange(b, x, axis, length - bins, &|position| position * -1 + (length - bins))?;
        let mirrored = if part == 1 { b.apply(Neg, &[mirrored])? } else { mirrored };
        whole.push(b.concat(&[x, mirrored], axis)?);
    }
    Ok(transform(b, &whole, axis, true)?[0])
}

/// The unscaled transform of each row of a matrix.
fn of_rows(b: &mut Builder, x: &[Value], length: u64, inverse: bool) -> Result<Vec<Value>> {
    let TensorType { dtype, shape } = b.ty(x[0]).clone();
    let batch = shape[0];
    let divides = |step: &u64| length.is_multiple_of(*step);
    let step =
        if length <= 2 * RADIX { Some(length) } else { (2..=RADIX).rev().chain(RADIX..=LARGEST_STEP).find(divides) };
    let Some(step) = step else { return bluestein(b, x, length, inverse) };
    let rest = length / step;

    let matrix = roots(b, dtype, [step, step], step, inverse, |[row, column]| row * column)?;
    let blocks = each(b, x, |b, x| b.reshape(x, &sizes![batch, step, rest]))?;
    let sums =
        bilinear(b, [&blocks, &matrix], &|b, x, w| einsum(b, &[(x, &[0, 1, 2]), (w, &[1, 3])], &[0, 2, 3], dtype))?;
    if rest == 1 {
        return each(b, &sums, |b, x| b.reshape(x, &shape));
    }
    let twiddles = roots(b, dtype, [rest, step], length, inverse, |[row, column]| row * column)?;
    let turned = times(b, &sums, &twiddles)?;
    let rows =
        each(b, &turned, |b, x| b.transpose(x, &[0, 2, 1]).and_then(|x| b.reshape(x, &sizes![batch * step, rest])))?;
    let done = of_rows(b, &rows, rest, inverse)?;
    each(b, &done, |b, x| {
        let blocks = b.reshape(x, &sizes![batch, step, rest])?;
        b.transpose(blocks, &[0, 2, 1]).and_then(|x| b.reshape(x, &shape))
    })
}

/// Since `2jk = j² + k² - (k - j)²`, the transform is a convolution between two chirps, which may be padded.
fn bluestein(b: &mut Builder, x: &[Value], length: u64, inverse: bool) -> Result<Vec<Value>> {
    let dtype = b.dtype(x[0]);
    let size = (2 * length).next_power_of_two();
    let chirp = roots(b, dtype, [1, length], 2 * length, inverse, |[_, j]| j * j)?;
    // Between the two ends lie values that meet only the padding, or results that are dropped.
    let filter = roots(b, dtype, [1, size], 2 * length, !inverse, |[_, j]| {
        let distance = j.min(-j + i128::from(size));
        distance * distance
    })?;
    let (signal, zero) = (times(b, x, &chirp)?, scalar(b, dtype, 0.0)?);
    let padding = [Padding::default(), Padding { high: (size - length).into(), ..Padding::default() }];
    let signal = each(b, &signal, |b, x| b.pad(x, zero, padding.to_vec()))?;
    let (signal, filter) = (of_rows(b, &signal, size, false)?, of_rows(b, &filter, size, false)?);
    let filter = each(b, &filter, |b, x| map(b, [x], |[x]| x / size as f64))?;
    let product = times(b, &signal, &filter)?;
    let convolved = of_rows(b, &product, size, true)?;
    let kept = each(b, &convolved, |b, x| b.slice_axis(x, 1, 0, length))?;
    times(b, &kept, &chirp)
}

fn times(b: &mut Builder, x: &[Value], y: &[Value]) -> Result<Vec<Value>> {
    bilinear(b, [x, y], &|b, x, y| apply(b, Mul, &[x, y]))
}

/// A matrix of the `order`th root of unity, raised to a `power` of each row and column that is at most their squares.
///
/// Whole quarter turns are taken out in integers, so the angle that is rounded is small and the axes are hit exactly.
fn roots(
    b: &mut Builder,
    dtype: DType,
    shape: [u64; 2],
    order: u64,
    inverse: bool,
    power: impl FnOnce([Expr; 2]) -> Expr,
) -> Result<Vec<Value>> {
    check_size(&Size::all(&shape))?;
    let greatest = shape[0].max(shape[1]).pow(2).max(8 * order);
    let ty = TensorType::new(if greatest < 1 << 31 { DType::I32 } else { DType::I64 }, &Size::all(&shape));
    let place = [b.iota(ty.clone(), 0)?, b.iota(ty, 1)?];
    formulas(b, &place, |place| {
        let order = i128::from(order);
        let quarters = power([place[0], place[1]]).binary(Rem, order) * 4;
        let whole = (quarters + order / 2) / order;
        let angle = (quarters - whole * order).convert(dtype) * (FRAC_PI_2 / order as f64);
        let (cos, sin, is_odd) = (angle.unary(Cos), angle.unary(Sin), (whole & 1).ne(0));
        let [re, im] = [cos.unless(is_odd, -sin), sin.unless(is_odd, cos)].map(|x| x.unless((whole & 2).ne(0), -x));
        vec![re, if inverse { im } else { -im }]
    })
}

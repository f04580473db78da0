//! Discrete Fourier transforms of any length in O(n log n). A tensor is its real part, then its imaginary one if any.
//!
//! A transform is a few passes of Stockham's method, each for one factor of the length. A pass is butterflies, across
//! the lanes of vectors. For an odd factor, and while too few points lie side by side to fill a vector, it is a product
//! with a matrix. A length with a large prime factor goes by Bluestein's method.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2};

use davit_ir::scalar::ScalarOp::{Cos, Mul, Neg, Rem, Sin};
use davit_ir::tensor::{Builder, Padding, Value, check_size};
use davit_ir::types::volume;
use davit_ir::{DType, Diagnostic, Result, Size, TensorType, ensure, sizes};

use super::arrays::{apply, each, einsum, extents, map, rearrange, scalar, spread, stack, together};
use super::complex::{Complex, bilinear};
use super::formula::{Expr, formula, formulas};
use crate::extents::fixed;

/// The most points of a butterfly, which has to fit in one stage. It is also how many fill a vector.
const RADIX: u64 = 8;
/// The usual limit of a matrix's side, so that it stays in L1.
const MATRIX: u64 = 32;
/// Up to this, a prime is cheaper as a matrix than as Bluestein's two transforms of twice its length or more.
const LARGEST_STEP: u64 = 256;
/// It keeps the squares of positions within 64 bits.
const MAX_LENGTH: u64 = 1 << 30;

/// The transform along `axis`. The inverse one is divided by its length.
pub fn transform(b: &mut Builder, x: &[Value], axis: usize, inverse: bool) -> Result<Vec<Value>> {
    let TensorType { dtype, shape } = b.ty(x[0]).clone();
    ensure!(dtype.is_float(), "{} has no Fourier transform", b.ty(x[0]));
    let length = fixed(b.known(shape[axis]), "the length of a Fourier transform")?;
    if length > MAX_LENGTH {
        return Err(Diagnostic::limit(format!("a transform of {length} points exceeds the limit of {MAX_LENGTH}")));
    }
    if volume(&shape) == 0 {
        return Ok(vec![x[0]; 2]);
    }
    let is_real = x.get(1).and_then(|&im| b.as_splat(im)).is_some_and(|im| im.bits() == 0);
    let lines = sizes![volume(&shape[..axis]), length, volume(&shape[axis + 1..])];
    let lines = each(b, if is_real { &x[..1] } else { x }, |b, x| {
        b.convert(x, dtype.accumulator()).and_then(|x| b.reshape(x, &lines))
    })?;
    let sums = of_lines(b, &lines, length, inverse)?;
    each(b, &sums, |b, sum| b.convert(sum, dtype).and_then(|sum| b.reshape(sum, &shape)))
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

/// Takes the points and the factors that turn them, the points of a step, whether it is inverse, and a scale.
type Pass = fn(&mut Builder, [&[Value]; 2], u64, bool, f64) -> Result<Vec<Value>>;

/// The factor of what is `left` of a length to take next, and how, when `width` points lie side by side.
fn next_pass(left: u64, width: u64) -> Option<(u64, Pass)> {
    let odd = left >> left.trailing_zeros();
    if odd == 1 && width >= RADIX {
        return Some((left.min(RADIX), butterflies));
    }
    let mut factors = (2..=MATRIX).rev().chain(MATRIX..=LARGEST_STEP);
    let mut step = if odd == 1 { 1 } else { factors.find(|&step| odd.is_multiple_of(step))? };
    // It takes in twos until the next pass fills vectors, and a last two that would be a pass of its own.
    while left.is_multiple_of(2 * step) && (width.saturating_mul(step) < RADIX || (left == 2 * step && left <= MATRIX))
    {
        step *= 2;
    }
    Some((step, multiply))
}

/// The transform along the second of three axes.
fn of_lines(b: &mut Builder, x: &[Value], length: u64, inverse: bool) -> Result<Vec<Value>> {
    let ([outer, _, inner], dtype) = (extents(b, x[0])?, b.dtype(x[0]));
    let (mut parts, mut done) = (x.to_vec(), 1);
    loop {
        let left = length / done;
        let Some((step, pass)) = next_pass(left, (inner * done).typical()) else {
            return bluestein(b, x, length, inverse);
        };
        // Each point holds a transform of `done` points. Those that lie `left / step` apart are joined.
        let blocks = each(b, &parts, |b, x| b.reshape(x, &sizes![outer, step, left / step, done, inner]))?;
        let twiddles = roots(b, dtype, [step, done], step * done, inverse, |[row, column]| row * column)?;
        let twiddles =
            each(b, &twiddles[..if done == 1 { 0 } else { 2 }], |b, x| b.reshape(x, &sizes![1, step, 1, done, 1]))?;
        let scale = if inverse && step == left { 1.0 / length as f64 } else { 1.0 };
        parts = pass(b, [&blocks, &twiddles], step, inverse, scale)?;
        done *= step;
        if done == length {
            return each(b, &parts, |b, x| b.reshape(x, &sizes![outer, length, inner]));
        }
    }
}

/// A pass as one real product, whose depth and columns have both parts.
fn multiply(
    b: &mut Builder,
    [blocks, twiddles]: [&[Value]; 2],
    step: u64,
    inverse: bool,
    scale: f64,
) -> Result<Vec<Value>> {
    let dtype = b.dtype(blocks[0]);
    let turned = if twiddles.is_empty() { blocks.to_vec() } else { times(b, blocks, twiddles)? };
    let roots = roots(b, dtype, [step, step], step, inverse, |[row, column]| row * column)?;
    let [re, im, negated] =
        [(0, scale), (1, scale), (1, -scale)].map(|(part, by)| formula(b, [roots[part]], |[x]| x * by));
    let rows = [stack(b, &[re.clone()?, im?], 1)?, stack(b, &[negated?, re?], 1)?];
    let (matrix, turned) = (stack(b, &rows[..turned.len()], 0)?, stack(b, &turned, 0)?);
    let sums = einsum(b, &[(turned, &[0, 1, 2, 3, 4, 5]), (matrix, &[0, 2, 6, 7])], &[1, 3, 6, 7, 4, 5], dtype)?;
    (0..2).map(|part| b.slice_axis(sums, 2, part, part + 1)).collect()
}

/// A pass of 8 points or fewer, a power of two.
fn butterflies(
    b: &mut Builder,
    [blocks, twiddles]: [&[Value]; 2],
    step: u64,
    inverse: bool,
    scale: f64,
) -> Result<Vec<Value>> {
    let [outer, _, rest, done, inner] = extents(b, blocks[0])?;
    let whole = [blocks[0], blocks.get(1).copied().map_or_else(|| b.splat_like(blocks[0], 0.0), Ok)?];
    let mut operands = Vec::new();
    for point in 0..step {
        operands.extend(each(b, &[&whole, twiddles].concat(), |b, x| b.slice_axis(x, 1, point, point + 1))?);
    }
    spread(b, &mut operands)?;
    let results = formulas(b, &operands, |operands| {
        let points = operands.chunks(2 + twiddles.len()).enumerate().map(|(n, own)| match *own {
            [re, im, cos, sin] if n > 0 => Complex { re, im } * Complex { re: cos, im: sin },
            _ => Complex { re: own[0], im: own[1] },
        });
        let mut sums = butterfly(&Vec::from_iter(points));
        if inverse {
            sums[1..].reverse();
        }
        let parts = sums.iter().map(|z| z.re).chain(sums.iter().map(|z| z.im));
        parts.map(|x| if scale == 1.0 { x } else { x * scale }).collect()
    })?;
    // Joined along an axis of one point, they would not keep their order in memory.
    let results = together(b, &results)?;
    let results = each(b, &results, |b, x| b.reshape(x, &sizes![outer, rest, done, inner]))?;
    results.chunks(step as usize).map(|part| b.concat(part, if done == 1 { 3 } else { 2 })).collect()
}

/// The transform of 1, 2, 4 or 8 points.
fn butterfly<'a>(points: &[Complex<'a>]) -> Vec<Complex<'a>> {
    if points.len() == 1 {
        return points.to_vec();
    }
    let [even, odd] = [0, 1].map(|first| butterfly(&Vec::from_iter(points[first..].iter().step_by(2).copied())));
    let (mut sums, mut differences) = (Vec::new(), Vec::new());
    for (n, (&even, &Complex { re, im })) in even.iter().zip(&odd).enumerate() {
        // By this many eighths of a turn.
        let eighths = 8 * n / points.len();
        let z = if eighths.is_multiple_of(2) {
            Complex { re, im }
        } else {
            Complex { re: (re + im) * FRAC_1_SQRT_2, im: (im - re) * FRAC_1_SQRT_2 }
        };
        let [sum, difference] = match eighths {
            0 | 1 => [even + z, even - z],
            _ => {
                [Complex { re: even.re + z.im, im: even.im - z.re }, Complex { re: even.re - z.im, im: even.im + z.re }]
            }
        };
        sums.push(sum);
        differences.push(difference);
    }
    [sums, differences].concat()
}

/// Since `2jk = j² + k² - (k - j)²`, the transform is a convolution between two chirps, which may be padded.
fn bluestein(b: &mut Builder, x: &[Value], length: u64, inverse: bool) -> Result<Vec<Value>> {
    let dtype = b.dtype(x[0]);
    let size = (2 * length).next_power_of_two();
    let chirp = roots(b, dtype, [length, 1], 2 * length, inverse, |[j, _]| j * j)?;
    // Between the two ends lie values that meet only the padding, or results that are dropped.
    let filter = roots(b, dtype, [size, 1], 2 * length, !inverse, |[j, _]| {
        let distance = j.min(-j + i128::from(size));
        distance * distance
    })?;
    let (signal, zero) = (times(b, x, &chirp)?, scalar(b, dtype, 0.0)?);
    let mut padding = [Padding::default(); 3];
    padding[1].high = (size - length).into();
    let signal = each(b, &signal, |b, x| b.pad(x, zero, padding.to_vec()))?;
    let filter = each(b, &filter, |b, x| {
        map(b, [x], |[x]| if inverse { x / length as f64 } else { x }).and_then(|x| b.reshape(x, &sizes![1, size, 1]))
    })?;
    let (signal, filter) = (of_lines(b, &signal, size, false)?, of_lines(b, &filter, size, false)?);
    let product = times(b, &signal, &filter)?;
    let convolved = of_lines(b, &product, size, true)?;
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

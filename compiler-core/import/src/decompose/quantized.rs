//! Linear quantization, and products of quantized tensors as exact integer sums.
//!
//! Subtracting a zero point would widen the operands and lose the speed of 8-bit products. So the narrow codes are
//! multiplied as they are, and the zero points come in afterwards:
//! `Σ (x - a)(w - c) = Σ xw - c Σ x - a (Σ w - depth · c)`. For constant weights the last bracket is a constant.

use davit_ir::DType::{self, F32, I8, I32};
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::tensor::{Builder, Padding, Value};
use davit_ir::types::volume;
use davit_ir::{Result, Size, ensure};

use super::arrays::{along, apply, expand, fold, map, matmul, repeat, squeeze};
use super::contraction::{Convolution, convolution};

/// The most products of two differences of bytes whose sum is sure to fit an `I32`.
const EXACT_DEPTH: u64 = i32::MAX as u64 / (255 * 255);

/// Stands for `(codes - zero) * scale`. The scale and the zero point broadcast to the codes.
#[derive(Clone, Copy)]
pub struct Quantized {
    pub codes: Value,
    pub scale: Value,
    pub zero: Value,
}

impl Quantized {
    pub fn dequantize(self, b: &mut Builder, dtype: DType) -> Result<Value> {
        let wide = dtype.accumulator();
        map(b, [self.codes, self.zero, self.scale], |[codes, zero, scale]| {
            let exact = if codes.dtype().is_float() { codes.dtype() } else { I32 };
            ((codes.convert(exact) - zero.convert(exact)).convert(wide) * scale.convert(wide)).convert(dtype)
        })
    }

    /// Whether products of the codes can be summed along `dims` as integers: they are 8-bit, share their scale and
    /// zero point along those, and are too few to overflow.
    pub fn can_sum(self, b: &Builder, dims: &[usize]) -> bool {
        let extents: Vec<Size> = dims.iter().map(|&axis| b.ty(self.codes).shape[axis]).collect();
        self.is_uniform(b, dims) && volume(&extents).is_at_most(EXACT_DEPTH)
    }

    /// Whether the codes are 8-bit, and share their scale and zero point along each of `dims`.
    pub fn is_uniform(self, b: &Builder, dims: &[usize]) -> bool {
        let rank = b.ty(self.codes).rank();
        let varies = |x: Value| {
            dims.iter()
                .any(|&axis| b.ty(x).shape.iter().nth_back(rank - 1 - axis).is_some_and(|extent| !extent.is_at_most(1)))
        };
        b.dtype(self.codes).bits() == 8 && !varies(self.scale) && !varies(self.zero)
    }
}

/// Rounds `x`, which is already divided by its scale, to codes of the zero point's type. They saturate.
pub fn round_to_codes(b: &mut Builder, x: Value, zero: Value) -> Result<Value> {
    ensure!(b.dtype(zero).is_integer(), "the codes must be integers, not {}", b.dtype(zero));
    map(b, [x, zero], |[x, zero]| {
        let wide = x.dtype().accumulator();
        (x.convert(wide).round() + zero.convert(wide)).convert(zero.dtype())
    })
}

/// `x` in f32, with each `block` along its last axis rounded to a signed byte times a scale.
pub fn round_by_blocks(b: &mut Builder, x: Value, block: u64) -> Result<Value> {
    let (shape, last) = (b.shape(x), b.ty(x).rank() - 1);
    let blocks = b.reshape(x, &[&shape[..last], &[shape[last] / block, block.into()]].concat())?;
    let blocks = b.convert(blocks, F32)?;
    let peak = b.apply(ScalarOp::Abs, &[blocks]).and_then(|sizes| fold(b, ScalarOp::Max, sizes, &[last + 1]))?;
    let scale = map(b, [peak], |[peak]| peak * (1.0 / 127.0) + f64::from(f32::MIN_POSITIVE))?;
    let rounded = map(b, [blocks, scale], |[x, scale]| (x / scale).round().convert(I8).convert(F32) * scale)?;
    b.reshape(rounded, &shape)
}

fn is_zero(b: &Builder, x: Value) -> bool {
    b.as_splat(x).is_some_and(|value| value.bits() == 0)
}

fn sum(b: &mut Builder, codes: Value, dims: &[usize]) -> Result<Value> {
    let wide = b.convert(codes, I32)?;
    fold(b, ScalarOp::Add, wide, dims)
}

/// Brings the zero points into `products`, given each operand's sums over the `depth`.
fn correct(b: &mut Builder, mut products: Value, sums: [Value; 2], zeros: [Value; 2], depth: Size) -> Result<Value> {
    let shape = b.shape(products);
    let centred = map(b, [sums[1], zeros[1]], |[sum, zero]| sum - zero.convert(I32) * depth)?;
    for (zero, other) in [(zeros[1], sums[0]), (zeros[0], centred)] {
        if !is_zero(b, zero) {
            let excess = map(b, [zero, other], |[zero, other]| zero.convert(I32) * other)?;
            let excess = expand(b, excess, &shape)?;
            products = apply(b, ScalarOp::Sub, &[products, excess])?;
        }
    }
    Ok(products)
}

/// The matrix product of `codes - zeros`, in i32. The zero points may differ by row on the left, and by column on the
/// right.
pub fn integer_matmul(b: &mut Builder, codes: [Value; 2], zeros: [Value; 2]) -> Result<Value> {
    let products = matmul(b, codes, I32)?;
    let [left, right] = codes.map(|x| b.ty(x).rank());
    let mut sums = [sum(b, codes[0], &[left - 1])?, sum(b, codes[1], &[right.saturating_sub(2)])?];
    // A vector on one side takes an axis from the result, and so from the other side's sums.
    if right == 1 {
        sums = [squeeze(b, sums[0], &[left - 1])?, squeeze(b, sums[1], &[0])?];
    } else if left == 1 {
        sums[1] = squeeze(b, sums[1], &[right - 2])?;
    }
    correct(b, products, sums, zeros, b.ty(codes[0]).shape[left - 1])
}

/// The convolution of `codes - zeros`, in i32, with channels on axis 1. The kernel's zero point may differ by output
/// channel.
pub fn integer_convolution(
    b: &mut Builder,
    [x, kernel]: [Value; 2],
    [zero, kernel_zero]: [Value; 2],
    mut conv: Convolution,
) -> Result<Value> {
    let (mut shape, zero) = (b.shape(kernel), b.reshape(zero, &[])?);
    let mut padding = vec![Padding::default(); 2];
    padding.extend(conv.window.iter_mut().map(|slide| std::mem::take(&mut slide.padding)));
    let padded = b.pad(x, zero, padding)?;
    let products = convolution(b, [padded, kernel], &conv, I32)?;

    let (rank, channels) = (shape.len(), std::mem::replace(&mut shape[0], conv.feature_groups.into()));
    let ones = b.splat(Scalar::int(b.dtype(kernel), 1), &shape)?;
    let window_sums = convolution(b, [padded, ones], &conv, I32)?;
    let window_sums = repeat(b, window_sums, 1, channels / conv.feature_groups, channels)?;
    let kernel_sums = sum(b, kernel, &(1..rank).collect::<Vec<_>>())?;
    let (kernel_sums, kernel_zero) = (along(b, kernel_sums, 1, rank)?, along(b, kernel_zero, 1, rank)?);
    correct(b, products, [window_sums, kernel_sums], [zero, kernel_zero], volume(&shape[1..]))
}

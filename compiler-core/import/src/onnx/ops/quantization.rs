//! Quantized ops. Their sums are exact: see [`quantized`](crate::decompose::quantized).

use davit_ir::DType::{self, F32, I32, U8};
use davit_ir::index::Index;
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{Add, Max, Min, Mul};
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{Diagnostic, Element, Result, Size, TensorType, ensure, sizes};

use super::Rule::{Many, One};
use super::narrow::{decoded, encoded, of_results};
use super::window::described;
use super::{Site, Table};
use crate::decompose::arrays::{add_and_round, along, apply, expand, fold, map, matmul, per_channel, repeat, scalar};
use crate::decompose::contraction::Convolution;
use crate::decompose::quantized::{Quantized, integer_convolution, integer_matmul, round_by_blocks, round_to_codes};
use crate::decompose::storage::working_type;
use crate::onnx::site::axis_in;

pub const OPS: Table = &[
    ("ConvInteger", One(conv_integer)),
    ("DequantizeLinear", One(dequantize)),
    ("DynamicQuantizeLinear", Many(dynamic_quantize)),
    ("MatMulInteger", One(matmul_integer)),
    ("QLinearConv", One(linear_conv)),
    ("QLinearMatMul", One(linear_matmul)),
    ("QuantizeLinear", One(quantize)),
    ("com.microsoft.MatMulNBits", One(matmul_packed)),
];

/// The integers behind the first two inputs, if both come straight from a `DequantizeLinear`.
pub fn dequantized(site: &Site) -> Option<[Quantized; 2]> {
    let known = site.scope.context.dequantized.borrow();
    Some([*known.get(&site.optional(0)?)?, *known.get(&site.optional(1)?)?])
}

fn zero_point(b: &mut Builder, site: &Site, position: usize, dtype: DType) -> Result<Value> {
    site.optional(position).map_or_else(|| scalar(b, dtype, 0.0), Ok)
}

/// Makes a scale or zero point broadcast to `x`, whether it is for the tensor, for each slice, or for each block.
fn fitted(b: &mut Builder, site: &Site, x: Value, parameter: Value) -> Result<Value> {
    let (shape, axis, block) = (b.shape(x), site.int("axis", 1), site.sizes("block_size", 1, 0)?[0]);
    if b.ty(parameter).elements() == 1 {
        return b.reshape(parameter, &[]);
    }
    let axis = axis_in(axis, shape.len())?;
    ensure!(block == 0 || b.ty(parameter).rank() == shape.len(), "{} has no blocks of {}", b.ty(x), b.ty(parameter));
    let fitted = match block {
        0 => along(b, parameter, axis, shape.len())?,
        _ => repeat(b, parameter, axis, block, shape[axis])?,
    };
    expand(b, fitted, &shape).and(Ok(fitted))
}

fn quantize(b: &mut Builder, site: &Site) -> Result<Value> {
    site.ignore(&["saturate", "output_dtype"]);
    let (x, scale, narrow) = (site.input(0)?, decoded(b, site, 1)?, of_results("QuantizeLinear", site)?);
    let zero = match site.optional(2) {
        Some(_) => decoded(b, site, 2)?,
        None => scalar(b, site.element("output_dtype")?.map_or(U8, working_type), 0.0)?,
    };
    let (scale, zero) = (fitted(b, site, x, scale)?, fitted(b, site, x, zero)?);
    let precision = site.dtype("precision")?.unwrap_or(b.dtype(scale));
    let steps = map(b, [x, scale], |[x, scale]| x.convert(precision) / scale.convert(precision))?;
    match narrow {
        Some(Element::Short { bits, signed }) => {
            let (codes, least) = (round_to_codes(b, steps, zero)?, if signed { -1 << (bits - 1) } else { 0 });
            map(b, [codes], |[code]| code.max(least).min(least + (1 << bits) - 1))
        }
        Some(float) => {
            map(b, [steps, zero], |[x, zero]| x.convert(F32) + zero).and_then(|x| encoded(b, site, x, float))
        }
        None => round_to_codes(b, steps, zero),
    }
}

fn dequantize(b: &mut Builder, site: &Site) -> Result<Value> {
    let (codes, scale) = (decoded(b, site, 0)?, decoded(b, site, 1)?);
    let is_integer = b.dtype(codes).is_integer();
    ensure!(is_integer || site.narrow(0).is_some(), "the codes must be integers, not {}", b.dtype(codes));
    let zero = if site.optional(2).is_some() { decoded(b, site, 2)? } else { scalar(b, b.dtype(codes), 0.0)? };
    let quantized = Quantized { codes, scale: fitted(b, site, codes, scale)?, zero: fitted(b, site, codes, zero)? };
    let floats = quantized.dequantize(b, site.dtype("output_dtype")?.unwrap_or(b.dtype(scale)))?;
    site.scope.context.dequantized.borrow_mut().extend(is_integer.then_some((floats, quantized)));
    Ok(floats)
}

fn dynamic_quantize(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let Quantized { codes, scale, zero } = dynamic_codes(b, site.input(0)?)?;
    Ok(vec![codes, scale, zero])
}

/// Spreads the range of `x`, with zero in it, over the 256 codes.
pub fn dynamic_codes(b: &mut Builder, x: Value) -> Result<Quantized> {
    let all: Vec<usize> = (0..b.ty(x).rank()).collect();
    let (low, high) = (fold(b, Min, x, &all)?, fold(b, Max, x, &all)?);
    let (low, high) = (b.reshape(low, &[])?, b.reshape(high, &[])?);
    let scale = map(b, [low, high], |[low, high]| {
        let range = high.max(0.0) - low.min(0.0);
        (range / 255.0).unless(range.eq(0.0), 1.0)
    })?;
    let zero = map(b, [low, scale], |[low, scale]| (-low.min(0.0) / scale).round().convert(U8))?;
    let steps = map(b, [x, scale], |[x, scale]| x / scale)?;
    Ok(Quantized { codes: round_to_codes(b, steps, zero)?, scale, zero })
}

/// Makes a vector with an element for each row of a left operand broadcast along the rows.
fn by_row(b: &mut Builder, parameter: Value) -> Result<Value> {
    match b.ty(parameter).shape[..] {
        [rows] if rows == 1 => b.reshape(parameter, &[]),
        [rows] => b.reshape(parameter, &sizes![rows, 1]),
        _ => Ok(parameter),
    }
}

fn integer_operands(b: &mut Builder, site: &Site) -> Result<([Value; 2], [Value; 2])> {
    let codes @ [x, y] = site.first()?;
    ensure!(b.dtype(x).is_integer() && b.dtype(y).is_integer(), "{} and {} are not both integers", b.ty(x), b.ty(y));
    Ok((codes, [zero_point(b, site, 2, b.dtype(x))?, zero_point(b, site, 3, b.dtype(y))?]))
}

fn matmul_integer(b: &mut Builder, site: &Site) -> Result<Value> {
    let (codes, [left, right]) = integer_operands(b, site)?;
    let zeros = [by_row(b, left)?, right];
    integer_matmul(b, codes, zeros)
}

fn conv_integer(b: &mut Builder, site: &Site) -> Result<Value> {
    let (codes, zeros) = integer_operands(b, site)?;
    integer_convolution(b, codes, zeros, described(b, site, codes)?)
}

fn rescale(b: &mut Builder, sums: Value, scales: [Value; 2]) -> Result<Value> {
    let scale = map(b, scales, |[left, right]| left.convert(F32) * right.convert(F32))?;
    let sums = b.convert(sums, F32)?;
    apply(b, Mul, &[sums, scale])
}

/// The matrix product, in f32.
pub fn scaled_matmul(b: &mut Builder, [x, y]: [Quantized; 2]) -> Result<Value> {
    let sums = integer_matmul(b, [x.codes, y.codes], [x.zero, y.zero])?;
    rescale(b, sums, [x.scale, y.scale])
}

/// The convolution, in f32. The bias is in units of the integer sums.
pub fn scaled_convolution(
    b: &mut Builder,
    [x, kernel]: [Quantized; 2],
    conv: Convolution,
    bias: Option<Value>,
) -> Result<Value> {
    let sums = integer_convolution(b, [x.codes, kernel.codes], [x.zero, kernel.zero], conv)?;
    let sums = per_channel(b, Add, sums, bias)?;
    let scales = [b.reshape(x.scale, &[])?, along(b, kernel.scale, 1, b.ty(sums).rank())?];
    rescale(b, sums, scales)
}

/// The two operands of a `QLinear` op.
fn linear_operands(site: &Site) -> Result<[Quantized; 2]> {
    let inputs: [Value; 6] = site.first()?;
    Ok([0, 3].map(|n| Quantized { codes: inputs[n], scale: inputs[n + 1], zero: inputs[n + 2] }))
}

fn requantize(b: &mut Builder, site: &Site, y: Value) -> Result<Value> {
    let steps = map(b, [y, site.input(6)?], |[y, scale]| y / scale.convert(F32))?;
    round_to_codes(b, steps, site.input(7)?)
}

fn linear_matmul(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, y] = linear_operands(site)?;
    let x = Quantized { scale: by_row(b, x.scale)?, zero: by_row(b, x.zero)?, ..x };
    let product = scaled_matmul(b, [x, y])?;
    requantize(b, site, product)
}

fn linear_conv(b: &mut Builder, site: &Site) -> Result<Value> {
    let operands = linear_operands(site)?;
    let conv = described(b, site, operands.map(|operand| operand.codes))?;
    let sums = scaled_convolution(b, operands, conv, site.optional(8))?;
    requantize(b, site, sums)
}

/// The first `count` codes in each of `rows` rows of bytes, the low bits first.
fn unpack(b: &mut Builder, packed: Value, bits: u64, [rows, count]: [u64; 2]) -> Result<Value> {
    ensure!(b.dtype(packed) == U8, "packed codes cannot be {}", b.ty(packed));
    let bytes = b.reshape(packed, &sizes![rows, b.ty(packed).elements() / rows])?;
    let index = Index::axis(1, count).remainder(8 / bits) * bits as i64;
    let shifts = b.one(Op::Iota { index, ty: TensorType::new(I32, &sizes![rows, count]) }, &[])?;
    let bytes = repeat(b, bytes, 1, 8 / bits, count)?;
    map(b, [bytes, shifts], |[byte, shift]| (byte.convert(I32) >> shift) & ((1 << bits) - 1))
}

/// A product with weights of a few bits each, stored by column, with a scale and zero point for each block of one.
fn matmul_packed(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, packed, scales] = site.first()?;
    let (depth, columns, block) =
        (site.required_size("K")?, site.required_size("N")?, site.required_size("block_size")?);
    let bits = site.int("bits", 4) as u64;
    if ![2, 4, 8].contains(&bits) || site.optional(4).is_some() {
        return Err(Diagnostic::unsupported("only codes of 2, 4 or 8 bits, without `g_idx`, are supported"));
    }
    let (dtype, blocks) = (b.dtype(x), [columns, depth.div_ceil(block)]);
    let zeros = match site.optional(3) {
        Some(zeros) if b.dtype(zeros) == U8 => {
            let zeros = unpack(b, zeros, bits, blocks)?;
            b.convert(zeros, U8)?
        }
        Some(zeros) => b.reshape(zeros, &Size::all(&blocks))?,
        None => b.splat(Scalar::int(I32, 1 << (bits - 1)), &Size::all(&blocks))?,
    };
    let (codes, scales) = (unpack(b, packed, bits, [columns, depth])?, b.reshape(scales, &Size::all(&blocks))?);
    let operands = [codes, repeat(b, zeros, 1, block, depth)?, repeat(b, scales, 1, block, depth)?];
    // Only the lowest accuracy lets a product round its input to bytes.
    let rounds = site.int("accuracy_level", 0) == 4 && block % 16 == 0 && b.ty(x).shape.last() == Some(&depth.into());
    let run = if block % 32 == 0 { 32 } else { 16 };
    let (x, working) = if rounds && depth % run == 0 && dtype.accumulator() == F32 {
        (round_by_blocks(b, x, run)?, F32)
    } else {
        (x, dtype)
    };
    let weights = map(b, operands, |[code, zero, scale]| {
        (code.convert(working) - zero.convert(working)) * scale.convert(working)
    })?;
    let weights = b.transpose(weights, &[1, 0])?;
    let sums = matmul(b, [x, weights], dtype.accumulator())?;
    add_and_round(b, sums, site.optional(5), dtype)
}

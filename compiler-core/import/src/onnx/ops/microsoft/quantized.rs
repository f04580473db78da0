//! Ops on codes. Products sum those as integers; the others work on the floats that the codes stand for.

use davit_ir::DType::{F32, I32, I64, U8};
use davit_ir::index::Index;
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{DType, Result, Size, TensorType, ensure};

use super::{Site, forward};
use crate::decompose::arrays::{add_and_round, extents, map, repeat, scalar, softmax};
use crate::decompose::indexing::take;
use crate::decompose::quantized::{Quantized, integer_matmul, round_to_codes};
use crate::onnx::ops::bounds::checked;
use crate::onnx::ops::quantization::{dynamic_codes, scaled_matmul};
use crate::onnx::ops::recurrent::coarse_lstm;
use crate::onnx::site::axis_in;

/// A scale or zero point, which has no axes if it is for the whole tensor. A zero point that is left out is 0.
fn parameter(b: &mut Builder, given: Option<Value>, dtype: DType) -> Result<Value> {
    match given {
        Some(x) if b.ty(x).elements() == 1 => b.reshape(x, &[]),
        Some(x) => Ok(x),
        None => scalar(b, dtype, 0.0),
    }
}

/// The codes, the scale and the zero point at these positions.
pub fn operand(b: &mut Builder, site: &Site, [codes, scale, zero]: [usize; 3]) -> Result<Quantized> {
    let codes = site.input(codes)?;
    ensure!(b.dtype(codes).is_integer(), "the codes must be integers, not {}", b.dtype(codes));
    let scale = parameter(b, Some(site.input(scale)?), F32)?;
    Ok(Quantized { codes, scale, zero: parameter(b, site.optional(zero), b.dtype(codes))? })
}

pub fn floats(b: &mut Builder, site: &Site, positions: [usize; 3]) -> Result<Value> {
    operand(b, site, positions)?.dequantize(b, F32)
}

/// Rounds `y` by the scale at this position and the zero point after it. Without that, the codes are of the first
/// input's type.
fn to_codes(b: &mut Builder, site: &Site, y: Value, position: usize) -> Result<Value> {
    let Quantized { scale, zero, .. } = operand(b, site, [0, position, position + 1])?;
    let steps = map(b, [y, scale], |[y, scale]| y / scale.convert(F32))?;
    round_to_codes(b, steps, zero)
}

pub fn unary(b: &mut Builder, site: &Site, op: &str) -> Result<Value> {
    let x = floats(b, site, [0, 1, 2])?;
    forward(b, site, op, &[Some(x)]).and_then(|y| to_codes(b, site, y, 3))
}

pub fn binary(b: &mut Builder, site: &Site, op: &str) -> Result<Value> {
    let operands = [floats(b, site, [0, 1, 2])?, floats(b, site, [3, 4, 5])?];
    forward(b, site, op, &operands.map(Some)).and_then(|y| to_codes(b, site, y, 6))
}

pub fn select(b: &mut Builder, site: &Site) -> Result<Value> {
    let operands = [site.input(0)?, floats(b, site, [1, 2, 3])?, floats(b, site, [4, 5, 6])?];
    let y = forward(b, site, "Where", &operands.map(Some))?;
    to_codes(b, &site.taking(site.inputs[1..].to_vec()), y, 6)
}

pub fn concat(b: &mut Builder, site: &Site) -> Result<Value> {
    let [scale, zero, first] = site.first()?;
    let parts = (2..site.inputs.len()).step_by(3).map(|n| floats(b, site, [n, n + 1, n + 2]).map(Some));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let y = forward(b, site, "Concat", &parts)?;
    to_codes(b, &site.taking([first, scale, zero].map(Some).to_vec()), y, 1)
}

/// A softmax as in the `opset` that the node names.
pub fn classes(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, is_flat) = (floats(b, site, [0, 1, 2])?, site.required_size("opset")? < 13);
    let rank = b.ty(x).rank();
    let axis = site.axis(-1, rank)?;
    let y = softmax(b, x, &(axis..if is_flat { rank } else { axis + 1 }).collect::<Vec<_>>(), false)?;
    to_codes(b, site, y, 3)
}

/// Has `work` see the channels of the first input on axis 1, wherever they are.
fn channels_first(b: &mut Builder, site: &Site, work: &dyn Fn(&mut Builder, &Site) -> Result<Value>) -> Result<Value> {
    if !site.flag("channels_last") {
        return work(b, site);
    }
    let (x, mut inputs) = (site.input(0)?, site.inputs.clone());
    inputs[0] = Some(b.move_last(x, &(1..b.ty(x).rank().saturating_sub(1)).collect::<Vec<_>>())?);
    work(b, &site.taking(inputs)).and_then(|y| b.move_last(y, &[1]))
}

pub fn pool(b: &mut Builder, site: &Site, op: &str) -> Result<Value> {
    channels_first(b, site, &|b, site| unary(b, site, op))
}

pub fn conv(b: &mut Builder, site: &Site) -> Result<Value> {
    channels_first(b, site, &|b, site| forward(b, site, "QLinearConv", &site.inputs))
}

/// The bias is in units of the integer sums. Without a scale for it, the result stays in floats.
pub fn gemm(b: &mut Builder, site: &Site) -> Result<Value> {
    let mut pair = [operand(b, site, [0, 1, 2])?, operand(b, site, [3, 4, 5])?];
    for (x, key) in pair.iter_mut().zip(["transA", "transB"]) {
        x.codes = b.transpose(x.codes, if site.flag(key) { &[1, 0] } else { &[0, 1] })?;
    }
    let sums = integer_matmul(b, pair.map(|x| x.codes), pair.map(|x| x.zero))?;
    let operands = [add_and_round(b, sums, site.optional(6), F32)?, pair[0].scale, pair[1].scale];
    let y = map(b, operands, |[sum, left, right]| sum * (left * site.float("alpha", 1.0) * right))?;
    if site.optional(7).is_some() { to_codes(b, site, y, 7) } else { Ok(y) }
}

pub fn matmul_to_float(b: &mut Builder, site: &Site) -> Result<Value> {
    let pair = [operand(b, site, [0, 2, 4])?, operand(b, site, [1, 3, 5])?];
    let product = scaled_matmul(b, pair)?;
    add_and_round(b, product, site.optional(6), b.dtype(pair[0].scale))
}

pub fn dynamic_matmul(b: &mut Builder, site: &Site) -> Result<Value> {
    let pair = [dynamic_codes(b, site.input(0)?)?, operand(b, site, [1, 2, 3])?];
    let product = scaled_matmul(b, pair)?;
    add_and_round(b, product, site.optional(4), F32)
}

/// The weights are transposed, and have a scale and zero point for each direction, or each column of one.
pub fn lstm(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let mut inputs: Vec<_> = (0..8).map(|position| site.optional(position)).collect();
    for (position, scale) in [(1, 8), (2, 10)] {
        let mut weights = operand(b, site, [position, scale, scale + 1])?;
        let [directions, _, _] = extents(b, weights.codes)?;
        for x in [&mut weights.scale, &mut weights.zero] {
            if b.ty(*x).rank() > 0 {
                let columns = b.ty(*x).shape[1..].iter().copied().product();
                *x = b.reshape(*x, &[directions, Size::ONE, columns])?;
            }
        }
        inputs[position] = Some(weights.dequantize(b, F32).and_then(|weights| b.transpose(weights, &[0, 2, 1]))?);
    }
    inputs[0] = Some(dynamic_codes(b, site.input(0)?)?.dequantize(b, F32)?);
    coarse_lstm(b, &site.taking(inputs))
}

/// The first `count` codes in the bytes along the last axis, the low bits first.
fn unpack(b: &mut Builder, bytes: Value, bits: u64, count: Size) -> Result<Value> {
    let last = axis_in(-1, b.ty(bytes).rank())?;
    let bytes = repeat(b, bytes, last, 8 / bits, count)?;
    let index = Index::axis(last, count).remainder(8 / bits) * bits as i64;
    let shifts = b.one(Op::Iota { index, ty: TensorType::new(I32, &b.shape(bytes)) }, &[])?;
    map(b, [bytes, shifts], |[byte, shift]| (byte.convert(I32) >> shift) & ((1 << bits) - 1))
}

/// Only the slices that are taken become floats. An index that is out of range gives zeros.
pub fn gather_blocks(b: &mut Builder, site: &Site) -> Result<Value> {
    let [data, indices, scales] = site.first()?;
    let (mut shape, bits) = (b.shape(data), site.int("bits", 4) as u64);
    let (rank, block) = (shape.len(), if site.ints("block_size").is_some() { site.size("block_size")? } else { 128 });
    let (axis, blocked) = (axis_in(site.int("gather_axis", 0), rank)?, axis_in(site.int("quantize_axis", 1), rank)?);
    ensure!([2, 4, 8].contains(&bits), "codes cannot have {bits} bits");
    let is_bytes = b.dtype(data) == U8 && site.narrow(0).is_none();
    let is_packed = is_bytes && bits < 8;
    if is_packed {
        ensure!(axis + 1 < rank, "packed codes cannot be gathered along their last axis");
        shape[rank - 1] *= 8 / bits;
    }
    let mut blocks = shape.clone();
    blocks[blocked] = shape[blocked].next_multiple_of(block) / block;

    let places = map(b, [indices], |[index]| {
        let index = index.convert(I64);
        index.unless(index.lt(0), index + shape[axis])
    })?;
    let places = checked(b, site, places, &[shape[axis]])?;
    let taken = |b: &mut Builder, x: Value| {
        let x = b.conform(x, &blocks, "the blocks of the codes")?;
        repeat(b, x, blocked, block, shape[blocked]).and_then(|x| take(b, x, places, axis, 0))
    };
    let zero = match site.optional(3) {
        Some(zeros) if is_packed => unpack(b, zeros, bits, blocks[rank - 1]).and_then(|zeros| taken(b, zeros))?,
        Some(zeros) => taken(b, zeros)?,
        None => scalar(b, I32, if is_bytes { f64::from(1 << (bits - 1)) } else { 0.0 })?,
    };
    let (mut codes, scale) = (take(b, data, places, axis, 0)?, taken(b, scales)?);
    if is_packed {
        codes = unpack(b, codes, bits, shape[rank - 1])?;
    }
    let y = Quantized { codes, scale, zero }.dequantize(b, b.dtype(scales))?;
    let places = b.reshape(places, &[b.shape(places), vec![Size::ONE; rank - 1 - axis]].concat())?;
    map(b, [y, places], |[y, place]| y.unless(place.lt(0) | place.ge(shape[axis]), 0.0))
}

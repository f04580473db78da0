//! Attention as in BERT and GPT-2, where a mask lowers the scores of padding. Heads are laid out as batch, head, step,
//! feature.

use davit_ir::DType::{F32, I32};
use davit_ir::scalar::ScalarOp::{Add, Tanh};
use davit_ir::tensor::{Builder, Padding, Value};
use davit_ir::{Result, Size, TensorType, ensure, sizes};

use super::quantized::operand;
use super::{Site, refuse};
use crate::decompose::arrays::{
    add_and_round, along, einsum, expand, extents, map, matmul, scalar, softmax, squeeze, stack,
};
use crate::onnx::ops::attention::{merge_heads, scale, split_heads};
use crate::onnx::ops::quantization::scaled_matmul;

/// What becomes of the scaled products of queries and keys, in this order.
#[derive(Default)]
pub struct Scoring {
    /// The bound of a soft cap, or 0.
    pub cap: f64,
    /// Terms that broadcast to the scores.
    pub biases: [Option<Value>; 2],
    /// For each head, the score of one more key, whose value is zero.
    pub sinks: Option<Value>,
}

/// Gives the heads side by side.
pub fn attend(b: &mut Builder, site: &Site, [queries, keys, values]: [Value; 3], scoring: Scoring) -> Result<Value> {
    let (Scoring { cap, biases, sinks }, dtype) = (scoring, b.dtype(queries));
    ensure!(dtype.is_float(), "the queries cannot be {}", b.ty(queries));
    let ([batch, heads, steps, depth], [_, shared, length, width]) = (extents(b, queries)?, extents(b, values)?);
    let keys = b.conform(keys, &[batch, shared, length, depth], "the queries, keys and values")?;
    let values = b.conform(values, &[batch, shared, length, width], "the queries, keys and values")?;
    // The heads that share their keys keep an axis of their own throughout, so that all steps tile alike.
    let grouped = |b: &mut Builder, x: Value, last: Size| {
        let x = expand(b, x, &[batch, heads, steps, last])?;
        b.reshape(x, &[batch, shared, heads / shared.max(1), steps, last])
    };
    let (queries, wide, factor) = (grouped(b, queries, depth)?, dtype.accumulator(), scale(site, depth)?);
    let products = einsum(b, &[(queries, &[0, 1, 2, 3, 5]), (keys, &[0, 1, 4, 5])], &[0, 1, 2, 3, 4], wide)?;
    let mut scores =
        map(b, [products], |[x]| if cap > 0.0 { (x * (factor / cap)).unary(Tanh) * cap } else { x * factor })?;
    for bias in biases.into_iter().flatten() {
        let bias = b.convert(bias, wide).and_then(|bias| grouped(b, bias, length))?;
        scores = b.apply(Add, &[scores, bias])?;
    }
    if let Some(sinks) = sinks {
        let sinks = b.convert(sinks, wide).and_then(|sinks| along(b, sinks, 1, 4))?;
        let sinks = grouped(b, sinks, Size::ONE)?;
        scores = b.concat(&[scores, sinks], 4)?;
    }
    let weights = softmax(b, scores, &[4], false).and_then(|weights| b.slice_axis(weights, 4, 0, length))?;
    let mixed = einsum(b, &[(weights, &[0, 1, 2, 3, 5]), (values, &[0, 1, 5, 4])], &[0, 1, 2, 3, 4], wide)?;
    let mixed = b.reshape(mixed, &[batch, heads, steps, width])?;
    b.convert(mixed, dtype).and_then(|mixed| merge_heads(b, mixed))
}

pub fn split(b: &mut Builder, x: Value, heads: u64) -> Result<Value> {
    split_heads(b, x, heads, [0, 2, 1, 3])
}

/// Three runs of the last axis, with these widths.
pub fn thirds(b: &mut Builder, x: Value, [first, second, third]: [Size; 3]) -> Result<[Value; 3]> {
    let (axis, end) = (b.ty(x).rank().saturating_sub(1), first + second + third);
    let width = b.ty(x).shape.last().copied().unwrap_or(Size::ONE);
    b.require_equal(width, end, "the features of the queries, keys and values")?;
    Ok([
        b.slice_axis(x, axis, 0, first)?,
        b.slice_axis(x, axis, first, first + second)?,
        b.slice_axis(x, axis, first + second, end)?,
    ])
}

/// The position of each step along one of four axes.
pub fn places(b: &mut Builder, count: Size, axis: usize) -> Result<Value> {
    b.iota(TensorType::new(I32, &[count]), 0).and_then(|places| along(b, places, axis, 4))
}

/// Which keys are padding. A mask has a flag for each key, or each query and key; or it lists where each sequence ends,
/// and then perhaps where each starts.
fn padding(b: &mut Builder, mask: Value, [batch, steps, length]: [Size; 3]) -> Result<Value> {
    const WHAT: &str = "the mask and the keys";
    let mask = b.convert(mask, I32)?;
    let (mask, rows) = match b.ty(mask).shape[..] {
        [count] => {
            b.require_equal(
                (count - batch) * (count - batch * 2),
                0,
                "a mask of one or two numbers for each sequence",
            )?;
            let (zero, high) = (scalar(b, I32, 0.0)?, (batch * 2 - count).max(0));
            let both = b.pad(mask, zero, vec![Padding { high, ..Padding::default() }])?;
            let [ends, starts] =
                [Size::ZERO, batch].map(|at| b.slice_axis(both, 0, at, at + batch).and_then(|x| along(b, x, 0, 4)));
            let operands = [places(b, length, 3)?, starts?, ends?];
            return map(b, operands, |[key, start, end]| key.lt(start) | key.ge(end));
        }
        [_, _] => (b.conform(mask, &[batch, length], WHAT)?, Size::ONE),
        _ => (b.conform(mask, &[batch, steps, length], WHAT)?, steps),
    };
    let mask = b.reshape(mask, &sizes![batch, 1, rows, length])?;
    map(b, [mask], |[flag]| flag.lt(1))
}

/// Attends to the past and the new keys, and also gives all the keys and values.
fn masked(
    b: &mut Builder,
    site: &Site,
    mut heads: [Value; 3],
    past: Option<[Value; 2]>,
    [mask, bias]: [Option<Value>; 2],
) -> Result<[Value; 3]> {
    let mut before = Size::ZERO;
    for (new, past) in heads[1..].iter_mut().zip(past.into_iter().flatten()) {
        before = extents::<4>(b, past)?[2];
        *new = b.concat(&[past, *new], 2)?;
    }
    let ([batch, _, steps, _], [_, _, length, _]) = (extents(b, heads[0])?, extents(b, heads[1])?);
    let (lowered, mut hidden) = (site.float("mask_filter_value", -10000.0), None);
    if let Some(mask) = mask {
        let padding = padding(b, mask, [batch, steps, length])?;
        hidden = Some(map(b, [padding], |[padding]| padding.convert(F32).like(0.0).unless(padding, lowered))?);
    }
    if site.flag("unidirectional") {
        // A single query sees every key.
        let reach = before + length * steps.one_if_at_most(Size::ONE);
        let operands = [hidden.map_or_else(|| scalar(b, F32, 0.0), Ok)?, places(b, steps, 2)?, places(b, length, 3)?];
        hidden = Some(map(b, operands, |[bias, query, key]| bias.unless(key.gt(query + reach), f64::from(f32::MIN)))?);
    }
    Ok([attend(b, site, heads, Scoring { biases: [bias, hidden], ..Scoring::default() })?, heads[1], heads[2]])
}

/// Self-attention on projections that lie side by side. The past holds the keys and then the values.
fn packed(
    b: &mut Builder,
    site: &Site,
    all: Value,
    past: Option<Value>,
    masks: [Option<Value>; 2],
) -> Result<Vec<Value>> {
    let (count, widths) = (site.required_size("num_heads")?, site.sizes("qkv_hidden_sizes", 3, 0)?);
    let widths = if widths[0] == 0 { [extents::<3>(b, all)?[2] / 3; 3] } else { [0, 1, 2].map(|n| widths[n].into()) };
    let [queries, keys, values] = thirds(b, all, widths)?.map(|x| split(b, x, count));
    let mut half = |past: Value, n: u64| b.slice_axis(past, 0, n, n + 1).and_then(|half| squeeze(b, half, &[0]));
    let past = match past {
        Some(past) => Some([half(past, 0)?, half(past, 1)?]),
        None => None,
    };
    let [y, keys, values] = masked(b, site, [queries?, keys?, values?], past, masks)?;
    Ok(if site.outputs > 1 { vec![y, stack(b, &[keys, values], 0)?] } else { vec![y] })
}

const UNSUPPORTED: [&str; 2] = ["do_rotary", "past_present_share_buffer"];

pub fn projected(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    refuse(site, &UNSUPPORTED, 6, &["past_sequence_length"])?;
    site.ignore(&["rotary_embedding_dim"]);
    let operands @ [x, _] = site.first()?;
    let sums = matmul(b, operands, b.dtype(x).accumulator())?;
    let all = add_and_round(b, sums, site.optional(2), b.dtype(x))?;
    packed(b, site, all, site.optional(4), [site.optional(3), site.optional(5)])
}

pub fn quantized(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    refuse(site, &UNSUPPORTED, 9, &[])?;
    let (operands, bias) = ([operand(b, site, [0, 3, 6])?, operand(b, site, [1, 4, 7])?], site.input(2)?);
    let sums = scaled_matmul(b, operands)?;
    let all = add_and_round(b, sums, Some(bias), b.dtype(bias))?;
    packed(b, site, all, site.optional(8), [site.optional(5), None])
}

/// Keys and values that come with an axis for their heads have their bias in them already.
pub fn multi_head(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    refuse(site, &[], 8, &["past_sequence_length", "cache_indirection"])?;
    let (mut heads, count) = (site.first::<3>()?, site.required_size("num_heads")?);
    let width = extents::<3>(b, heads[0])?[2];
    let value_width = match b.ty(heads[2]).shape[..] {
        [_, count, _, features] => count * features,
        _ => extents::<3>(b, heads[2])?[2],
    };
    let biases = site.optional(3).map(|all| thirds(b, all, [width, width, value_width])).transpose()?;
    for (n, x) in heads.iter_mut().enumerate() {
        if b.ty(*x).rank() != 4 {
            let sums = b.convert(*x, b.dtype(*x).accumulator())?;
            *x =
                add_and_round(b, sums, biases.map(|biases| biases[n]), b.dtype(*x)).and_then(|x| split(b, x, count))?;
        }
    }
    Ok(masked(b, site, heads, past(site, 6)?, [site.optional(4), site.optional(5)])?.to_vec())
}

/// The past keys at this position and the past values after them, which come together or not at all.
pub fn past(site: &Site, position: usize) -> Result<Option<[Value; 2]>> {
    let given = site.optional(position).or(site.optional(position + 1));
    given.map(|_| Ok([site.input(position)?, site.input(position + 1)?])).transpose()
}

//! Attention, its linear kinds, and rotary positions. Heads are laid out as batch, head, step, feature.

use davit_ir::DType::{self, Bool, I64};
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{Add, Max, Select, Tanh};
use davit_ir::tensor::{Builder, Padding, Value};
use davit_ir::{Result, Size, ensure, sizes};

use super::Rule::{Many, One};
use super::control::over_slices;
use super::{Site, Table};
use crate::decompose::arrays::{
    along, apply, einsum, expand, extents, float_map, fold, map, positions, repeat, scalar, softmax,
};
use crate::decompose::indexing::take;
use crate::extents::fixed;

pub const OPS: Table =
    &[("Attention", Many(attention)), ("LinearAttention", Many(linear)), ("RotaryEmbedding", One(rotary))];

/// Gives heads that lie side by side along the last of three axes an axis of their own, and orders the four axes.
pub fn split_heads(b: &mut Builder, x: Value, heads: u64, order: [usize; 4]) -> Result<Value> {
    let [batch, steps, features] = extents(b, x)?;
    let x = b.reshape(x, &sizes![batch, steps, heads, features / heads])?;
    b.transpose(x, &order)
}

/// An input with four axes, or with three and as many heads as the attribute `key` says.
fn heads(b: &mut Builder, site: &Site, position: usize, key: &str) -> Result<Value> {
    let x = site.input(position)?;
    site.ignore(&[key]);
    if b.ty(x).rank() == 4 { Ok(x) } else { split_heads(b, x, site.required_size(key)?, [0, 2, 1, 3]) }
}

/// Undoes [`heads`] for the first input.
fn like_input(b: &mut Builder, site: &Site, y: Value) -> Result<Value> {
    let x = site.input(0)?;
    let y = b.convert(y, b.dtype(x))?;
    if b.ty(x).rank() == 4 { Ok(y) } else { merge_heads(b, y) }
}

/// Lays the heads side by side along the last of three axes.
pub fn merge_heads(b: &mut Builder, y: Value) -> Result<Value> {
    let [batch, heads, steps, features] = extents(b, y)?;
    let y = b.transpose(y, &[0, 2, 1, 3])?;
    b.reshape(y, &[batch, steps, heads * features])
}

/// A matrix product for each head of `x`, where runs of heads share one of `y`. The `matrix` labels the last two axes
/// of `y`: 4 for the one that stays, and 5 for the one that is summed.
fn by_heads(b: &mut Builder, [x, y]: [Value; 2], matrix: [usize; 2], dtype: DType) -> Result<Value> {
    let ([batch, heads, rows, depth], [_, shared, ..]) = (extents(b, x)?, extents::<4>(b, y)?);
    let [_, _, y_rows, y_columns] = extents(b, y)?;
    let y = if b.ty(y).shape[0] == 1 { y } else { b.conform(y, &[batch, shared, y_rows, y_columns], "the batches")? };
    let x = b.reshape(x, &[batch, shared, heads / shared, rows, depth])?;
    let product = einsum(b, &[(x, &[0, 1, 2, 3, 5]), (y, &[0, 1, matrix[0], matrix[1]])], &[0, 1, 2, 3, 4], dtype)?;
    b.reshape(product, &[batch, heads, rows, b.ty(product).shape[4]])
}

/// The factor for the products of queries and keys.
pub fn scale(site: &Site, features: Size) -> Result<f64> {
    match site.float("scale", 0.0) {
        0.0 => Ok(1.0 / (fixed(features, "the width of a head")? as f64).sqrt()),
        given => Ok(given),
    }
}

fn attention(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let queries = heads(b, site, 0, "q_num_heads")?;
    let [keys, values] = [1, 2].map(|position| {
        let new = heads(b, site, position, "kv_num_heads")?;
        site.optional(position + 3).map_or(Ok(new), |past| b.concat(&[past, new], 2))
    });
    let (keys, values, dtype) = (keys?, values?, b.dtype(queries));
    let precision =
        site.dtype("softmax_precision")?.filter(|&asked| asked == DType::F64).unwrap_or(dtype.accumulator());
    let (factor, cap) = (scale(site, extents::<4>(b, queries)?[3])?, site.float("softcap", 0.0));

    let products = by_heads(b, [queries, keys], [4, 5], dtype.accumulator())?;
    let scores = map(b, [products], |[product]| (product * factor).convert(precision))?;
    let capped = map(b, [scores], |[score]| if cap > 0.0 { (score / cap).unary(Tanh) * cap } else { score })?;
    let bias = bias(b, site, extents(b, scores)?, precision)?;
    let shape = b.shape(capped);
    let biased =
        bias.map_or(Ok(capped), |bias| expand(b, bias, &shape).and_then(|bias| b.apply(Add, &[capped, bias])))?;
    let mut weights = softmax(b, biased, &[3], false)?;
    if let Some(bias) = bias {
        // A query that sees no key gives zeros.
        let best = fold(b, Max, bias, &[b.ty(bias).rank() - 1]).and_then(|best| expand(b, best, &shape))?;
        weights = map(b, [weights, best], |[weight, best]| weight.unless(best.eq(f64::NEG_INFINITY), 0.0))?;
    }
    let mixed = by_heads(b, [weights, values], [5, 4], dtype.accumulator())?;
    let stage = site.int("qk_matmul_output_mode", 0);
    ensure!((0..4).contains(&stage), "`qk_matmul_output_mode` cannot be {stage}");
    let shown = [scores, capped, biased, weights][stage as usize];
    Ok(vec![like_input(b, site, mixed)?, keys, values, b.convert(shown, dtype)?])
}

/// What is added to scores of this shape: the mask, and -∞ for each key that a query must not see.
fn bias(b: &mut Builder, site: &Site, [_, _, queries, keys]: [Size; 4], dtype: DType) -> Result<Option<Value>> {
    let (zero, hidden) = (scalar(b, dtype, 0.0)?, scalar(b, dtype, f64::NEG_INFINITY)?);
    let mut bias = None;
    if let Some(mask) = site.optional(3) {
        let mask =
            if b.dtype(mask) == Bool { apply(b, Select, &[mask, zero, hidden])? } else { b.convert(mask, dtype)? };
        let shape = b.shape(mask);
        ensure!(!shape.is_empty(), "the mask cannot be {}", b.ty(mask));
        let mut padding = vec![Padding::default(); shape.len()];
        padding[shape.len() - 1].high = keys - shape[shape.len() - 1];
        b.require_at_most(shape[shape.len() - 1], keys, "the mask is longer than the keys")?;
        bias = Some(b.pad(mask, hidden, padding)?);
    }
    let lengths = site.optional(6).map(|lengths| along(b, lengths, 0, 4)).transpose()?;
    let (before, after) = (site.int("left_window_size", -1), site.int("right_window_size", -1));
    let after = if site.flag("is_causal") { 0 } else { after };
    if lengths.is_none() && before < 0 && after < 0 {
        return Ok(bias);
    }
    let past = site.optional(4).map_or(Ok([Size::ZERO; 4]), |past| extents(b, past))?[2];
    let length = lengths.map_or_else(|| b.size(past + queries, I64), Ok)?;
    let count = b.size(queries, I64)?;
    let (query, key) = (positions(b, &[queries, keys], 0)?, positions(b, &[queries, keys], 1)?);
    let bias = map(b, [bias.unwrap_or(zero), query, key, length, count], |[bias, query, key, length, count]| {
        let ahead = key - (query + length - count);
        let limits = [
            (lengths.is_some(), key.ge(length)),
            (before >= 0, ahead.lt(-i128::from(before))),
            (after >= 0, ahead.gt(i128::from(after))),
        ];
        limits.into_iter().filter(|limit| limit.0).fold(bias, |bias, limit| bias.unless(limit.1, f64::NEG_INFINITY))
    })?;
    Ok(Some(bias))
}

/// A recurrence over a matrix for each head, which decays, and learns each key's value or its error.
fn linear(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    site.ignore(&["chunk_size"]);
    let [query, key, value] = site.first()?;
    let rule = site.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    let (decay, rate) = (site.optional(4), site.optional(5));
    let fits = rule.contains("gated") == decay.is_some() && rule.contains("delta") == rate.is_some();
    ensure!(fits, "the inputs `decay` and `beta` do not fit the rule `{rule}`");
    let (query_heads, key_heads) = (site.required_size("q_num_heads")?, site.required_size("kv_num_heads")?);
    let heads = site.sizes("v_num_heads", 1, 0)?[0].max(key_heads);
    let (dtype, wide) = (b.dtype(query), b.dtype(query).accumulator());

    // Each input becomes step, batch, head, feature, with at least the heads of the state.
    let by_step = |b: &mut Builder, x: Value, own: u64| {
        let x = b.convert(x, wide)?;
        let x = split_heads(b, x, own, [1, 0, 2, 3])?;
        if own < heads { repeat(b, x, 2, heads / own, heads) } else { Ok(x) }
    };
    let mut inputs = vec![by_step(b, query, query_heads)?, by_step(b, key, key_heads)?, by_step(b, value, heads)?];
    for gate in [decay, rate].into_iter().flatten() {
        inputs.push(by_step(b, gate, fixed(extents::<3>(b, gate)?[2], "the width of a gate")?.clamp(1, heads))?);
    }
    let ([_, batch, readers, depth], [.., width]) = (extents(b, inputs[0])?, extents::<4>(b, inputs[2])?);
    let first =
        site.optional(3).map_or_else(|| b.splat(Scalar::zero(dtype), &sizes![batch, heads, depth, width]), Ok)?;
    let (state_type, first, factor) = (b.dtype(first), b.convert(first, wide)?, scale(site, depth)?);

    let results = over_slices(b, &inputs, &[first], &|b, slices, state| {
        let column = |b: &mut Builder, x: Value| b.reshape(x, &[b.shape(x), vec![Size::ONE]].concat());
        let (mut state, mut value) = (state[0], slices[2]);
        if decay.is_some() {
            let decay = column(b, slices[3])?;
            state = map(b, [state, decay], |[state, decay]| state * decay.exp())?;
        }
        if rate.is_some() {
            let recalled = einsum(b, &[(slices[1], &[0, 1, 2]), (state, &[0, 1, 2, 3])], &[0, 1, 3], wide)?;
            value = map(b, [value, recalled, slices[slices.len() - 1]], |[value, old, rate]| rate * (value - old))?;
        }
        let operands = [state, column(b, slices[1])?, b.reshape(value, &sizes![batch, heads, 1, width])?];
        let state = map(b, operands, |[state, key, value]| state + key * value)?;
        let query = b.reshape(slices[0], &sizes![batch, readers, 1, depth])?;
        let read = by_heads(b, [query, state], [5, 4], wide)?;
        let read = b.reshape(read, &[batch, readers * width])?;
        Ok([state, map(b, [read], |[read]| read * factor)?, state][..site.outputs.clamp(2, 3)].to_vec())
    })?;
    let output = b.transpose(results[1], &[1, 0, 2])?;
    let mut outputs = vec![b.convert(output, dtype)?, b.convert(results[0], state_type)?];
    if let Some(&states) = results.get(2) {
        let states = b.transpose(states, &[1, 0, 2, 3, 4])?;
        outputs.push(b.convert(states, state_type)?);
    }
    Ok(outputs)
}

/// Turns pairs of features by each step's angles.
fn rotary(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = heads(b, site, 0, "num_heads")?;
    let [batch, count, steps, features] = extents(b, x)?;
    let turned = Some(site.sizes("rotary_embedding_dim", 1, 0)?[0]).filter(|&n| n > 0).map_or(features, Size::from);
    let (pairs, interleaved) = (turned / 2, site.flag("interleaved"));
    // Each pair lies along an axis of its own, so that one formula turns both of its features.
    let (within, pair) = if interleaved { (4, sizes![pairs, 2]) } else { (3, sizes![2, pairs]) };
    let [cos, sin] = [1, 2].map(|position| {
        let table = site.input(position)?;
        let table = site.optional(3).map_or(Ok(table), |places| take(b, table, places, 0, 0))?;
        let (table, mut shape) = (expand(b, table, &[batch, steps, pairs])?, sizes![batch, 1, steps, pair[0], pair[1]]);
        shape[within] = Size::ONE;
        b.reshape(table, &shape)
    });
    let second = positions(b, &sizes![2], 0).and_then(|second| along(b, second, within, 5))?;
    let sin = map(b, [second, sin?], |[second, sin]| sin.unless(second.eq(0), -sin))?;
    let own = b.slice_axis(x, 3, 0, turned).and_then(|own| b.reshape(own, &[batch, count, steps, pair[0], pair[1]]))?;
    let operands = [own, b.reverse(own, &[within])?, cos?, sin];
    let joined = float_map(b, operands, |[own, other, cos, sin]| own * cos + other * sin)?;
    let parts = [b.reshape(joined, &[batch, count, steps, turned])?, b.slice_axis(x, 3, turned, features)?];
    let y = b.concat(&parts, 3)?;
    like_input(b, site, y)
}

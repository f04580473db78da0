//! `GroupQueryAttention`: a decoder's attention with its cache, which each sequence of a batch fills to its own length.

use davit_ir::DType::{F32, I32};
use davit_ir::scalar::{Lambda, Scalar};
use davit_ir::tensor::{Builder, Padding, Value};
use davit_ir::{Result, Size, ensure, sizes};

use super::attention::{Scoring, attend, past, places, split, thirds};
use super::rotary::turn;
use super::{Site, refuse};
use crate::decompose::arrays::{extents, map, positions, scalar};
use crate::decompose::indexing::{Indexing, scatter};

pub fn attention(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let inputs = ["k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"];
    refuse(site, &["qk_output", "sliding_window_cache", "kv_cache_bit_width"], 12, &inputs)?;
    site.choice("k_quant_type", &["NONE"]).and(site.choice("v_quant_type", &["NONE"]))?;
    site.ignore(&["qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    let mut heads = heads(b, site)?;
    let [batch, _, steps, _] = extents(b, heads[0])?;

    let last = b.convert(site.input(5)?, I32).and_then(|last| b.reshape(last, &sizes![batch, 1, 1, 1]))?;
    let start = map(b, [last], |[last]| (last + 1 - steps).max(0))?;
    let step = places(b, steps, 2)?;
    let query = map(b, [start, step], |[start, step]| start + step)?;
    let stated = b.sizes(site.input(6)?).and_then(|sizes| <[Size; 1]>::try_from(sizes).ok()).map(|[total]| total);

    let interleaved = site.flag("rotary_interleaved");
    if site.flag("do_rotary") {
        let positions = match site.optional(9) {
            Some(given) => stated_positions(b, given, site.input(6)?, steps)?,
            None => {
                let [angles, _] = extents(b, site.input(7)?)?;
                b.require_at_most(
                    stated.unwrap_or(steps),
                    angles,
                    "the context is longer than the table of positions",
                )?;
                b.reshape(query, &[batch, steps])?
            }
        };
        for x in &mut heads[..2] {
            *x = turn(b, site, [*x, site.input(7)?, site.input(8)?, positions], interleaved)?;
        }
    }

    let past = past(site, 3)?;
    let held = past.map_or(Ok([Size::ZERO; 4]), |past| extents(b, past[0]))?[2];
    // The cache grows to the total length, unless it has the room. One from data is taken to be the past and the new.
    let (total, growth) = match stated {
        Some(total) => (total, (total - held).max(0)),
        None => (held + steps, steps),
    };
    b.require_at_most(steps, total, "the total length is less than that of the queries")?;
    let mut caches = Vec::new();
    for (n, new) in heads[1..].iter_mut().enumerate() {
        let past = past.map(|past| past[n]);
        caches.push(extend(b, past, *new, start, [held, growth])?);
        site.scope.context.caches.borrow_mut().extend(past.filter(|_| stated.is_some()).map(|past| [past, caches[n]]));
        *new = b.slice_axis(caches[n], 2, 0, total)?;
    }

    let (is_causal, window) = (site.int("causal", 1) != 0, site.int("local_window_size", -1).min(i32::MAX.into()));
    ensure!(window == -1 || (window > 0 && is_causal), "`local_window_size` cannot be {window}");
    let operands = [scalar(b, F32, 0.0)?, if is_causal { query } else { last }, last, places(b, total, 3)?];
    let hidden = map(b, operands, |[zero, query, last, key]| {
        let bias = zero.unless(key.gt(query.min(last)), f64::NEG_INFINITY);
        if window > 0 { bias.unless((query - key).ge(i128::from(window)), f64::NEG_INFINITY) } else { bias }
    })?;
    let bias = site.optional(10).map(|bias| lengthen(b, bias, total)).transpose()?;
    let smooth = (site.int("smooth_softmax", 0) == 1).then(|| scalar(b, F32, 0.0)).transpose()?;
    let scoring =
        Scoring { cap: site.float("softcap", 0.0), biases: [bias, Some(hidden)], sinks: site.optional(11).or(smooth) };
    let mut y = attend(b, site, heads, scoring)?;
    // The window of a query in the padding may hold no key.
    if window > 0 {
        let beyond = map(b, [query, last], |[query, last]| query - last)?;
        let beyond = b.reshape(beyond, &sizes![batch, steps, 1])?;
        y = map(b, [y, beyond], |[y, beyond]| y.unless(beyond.ge(i128::from(window)), 0.0))?;
    }
    Ok(vec![y, caches[0], caches[1]])
}

/// The queries and the new keys and values. Without keys, all three lie side by side in the first input.
fn heads(b: &mut Builder, site: &Site) -> Result<[Value; 3]> {
    let (own, shared) = (site.required_size("num_heads")?, site.required_size("kv_num_heads")?);
    ensure!(own % shared == 0, "{own} heads cannot share {shared}");
    let (x, counts) = (site.input(0)?, [own, shared, shared]);
    let [batch, steps, width] = extents(b, x)?;
    let (mut heads, features) = match site.optional(1).or(site.optional(2)) {
        Some(_) => (site.first()?, width / own),
        None => {
            let features = width / (own + 2 * shared);
            (thirds(b, x, counts.map(|count| features * count))?, features)
        }
    };
    for (x, count) in heads.iter_mut().zip(counts) {
        *x = b
            .conform(*x, &[batch, steps, features * count], "the queries, keys and values")
            .and_then(|x| split(b, x, count))?;
    }
    Ok(heads)
}

/// A first prompt, which is as long as the `total`, counts on from the very first of the given positions.
fn stated_positions(b: &mut Builder, given: Value, total: Value, steps: Size) -> Result<Value> {
    let first = b.slice(given, &extents::<2>(b, given)?.map(|extent| (Size::ZERO, extent.min(1), 1)))?;
    let operands = [given, first, positions(b, &[steps], 0)?, b.reshape(total, &[])?];
    map(b, operands, |[given, first, step, total]| given.unless(total.eq(steps), first + step))
}

/// Gives a bias a column for each key.
fn lengthen(b: &mut Builder, x: Value, length: Size) -> Result<Value> {
    let (mut padding, zero) = (vec![Padding::default(); 4], scalar(b, b.dtype(x), 0.0)?);
    padding[3].high = (length - extents::<4>(b, x)?[3]).max(0);
    b.pad(x, zero, padding).and_then(|x| b.slice_axis(x, 3, 0, length))
}

/// The next cache: each sequence's past up to its `start`, then its new steps, then zeros. One that has the room
/// keeps the rest of its past instead, so that only the new steps are written.
fn extend(b: &mut Builder, past: Option<Value>, new: Value, start: Value, [held, growth]: [Size; 2]) -> Result<Value> {
    let ([batch, heads, _, features], dtype) = (extents(b, new)?, b.dtype(new));
    let mut cache = b.splat(Scalar::zero(dtype), &[batch, heads, growth, features])?;
    if let Some(past) = past {
        let past = b.conform(past, &[batch, heads, held, features], "the cache and the new steps")?;
        let stays = Size::ONE - growth.min(1);
        let [same, moved] = [stays, growth.min(1)].map(|flag| b.slice_axis(past, 2, 0, held * flag));
        let operands = [moved?, places(b, held * growth.min(1), 2)?, start];
        let kept = map(b, operands, |[past, place, start]| past.unless(place.ge(start), 0.0))?;
        cache = b.concat(&[same?, kept, cache], 2)?;
    }
    let indexing = Indexing {
        window_axes: vec![1, 2, 3],
        collapsed_axes: Vec::new(),
        batching_axes: [vec![0], vec![0]],
        indexed_axes: vec![2],
        vector_axis: 1,
    };
    let start = b.reshape(start, &[batch])?;
    Ok(scatter(b, &[cache], start, &[new], &indexing, Lambda::replace(dtype))?[0])
}

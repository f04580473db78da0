//! Layer normalizations of a sum: that of a skip connection, or that of a token's embeddings.

use davit_ir::DType::I32;
use davit_ir::Result;
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::Add;
use davit_ir::tensor::{Builder, Value};

use super::quantized::floats;
use super::{Site, call};
use crate::decompose::arrays::{add_and_round, extents, fold, map, widen};
use crate::decompose::indexing::take;
use crate::onnx::ops::bounds::checked;

/// Normalizes `x` plus the terms. Gives the result, the mean, the inverse deviation and the sum.
fn of_sum(
    b: &mut Builder,
    site: &Site,
    x: Value,
    terms: [Option<Value>; 2],
    [scale, shift]: [Option<Value>; 2],
    centres: bool,
) -> Result<Vec<Value>> {
    let mut sum = widen(b, x)?;
    for term in terms {
        sum = add_and_round(b, sum, term, b.dtype(sum))?;
    }
    let op = if centres { "LayerNormalization" } else { "SimplifiedLayerNormalization" };
    let mut results = call(b, site, op, &[Some(sum), scale, shift], &[("epsilon", site.float("epsilon", 1e-12))])?;
    if !centres {
        results.insert(1, b.splat_like(results[1], 0.0)?);
    }
    results.push(b.convert(sum, b.dtype(x))?);
    Ok(results)
}

pub fn skip(b: &mut Builder, site: &Site, centres: bool) -> Result<Vec<Value>> {
    let [x, skipped, scale] = site.first()?;
    let (shift, bias) = if centres { (site.optional(3), site.optional(4)) } else { (None, site.optional(3)) };
    of_sum(b, site, x, [bias, Some(skipped)], [Some(scale), shift], centres)
}

/// Also gives the number of tokens that the mask keeps of each sequence, and the sum of the embeddings.
pub fn embed(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    site.ignore(&["mask_index_type"]);
    let tokens = site.input(0)?;
    let shape @ [batch, steps] = extents(b, tokens)?;
    let rows = |b: &mut Builder, table: Value, indices: Value| {
        let [count, _] = extents(b, table)?;
        checked(b, site, indices, &[count]).and_then(|indices| take(b, table, indices, 0, 0))
    };
    let words = rows(b, site.input(2)?, tokens)?;
    let places = match site.optional(8) {
        Some(places) => rows(b, site.input(3)?, places)?,
        None => b.slice_axis(site.input(3)?, 0, 0, steps)?,
    };
    let segments = site.optional(1).map(|segments| {
        let segments = b.conform(segments, &shape, "the tokens and their segments")?;
        rows(b, site.input(4)?, segments)
    });
    let weights = [Some(site.input(5)?), Some(site.input(6)?)];
    let results = of_sum(b, site, words, [Some(places), segments.transpose()?], weights, true)?;
    let lengths = match site.optional(7) {
        Some(mask) => {
            let mask = b.conform(mask, &shape, "the tokens and their mask")?;
            let kept = map(b, [mask], |[flag]| flag.eq(1).convert(I32))?;
            fold(b, Add, kept, &[1]).and_then(|counts| b.reshape(counts, &[batch]))?
        }
        None => b.splat(Scalar::zero(I32), &[batch])?,
    };
    Ok(vec![results[0], lengths, results[3]])
}

/// The scales of the five weights follow the mask, and their zero points follow those.
pub fn embed_quantized(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let mut inputs: Vec<_> = (0..8).map(|position| site.optional(position)).collect();
    for n in (2..7).filter(|&n| site.optional(n).is_some()) {
        inputs[n] = Some(floats(b, site, [n, n + 6, n + 11])?);
    }
    embed(b, &site.taking(inputs))
}

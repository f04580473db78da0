//! Rotary positions, whose tables say how many of a head's features are turned.

use davit_ir::DType::I64;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Result, ensure};

use super::attention::split;
use super::{Site, call, refuse};
use crate::decompose::arrays::{extents, map, positions};
use crate::extents::fixed;
use crate::onnx::ops::attention::merge_heads;

fn turned(b: &Builder, table: Value) -> Result<u64> {
    let pairs = fixed(extents::<2>(b, table)?[1], "the width of a table of angles")?;
    ensure!(pairs > 0, "{} has no angles", b.ty(table));
    Ok(2 * pairs)
}

/// The operands are the heads, the cosines, the sines and each step's position.
pub fn turn(b: &mut Builder, site: &Site, operands: [Value; 4], interleaved: bool) -> Result<Value> {
    let attributes = [("rotary_embedding_dim", turned(b, operands[1])? as f64), ("interleaved", interleaved.into())];
    Ok(call(b, site, "RotaryEmbedding", &operands.map(Some), &attributes)?[0])
}

pub fn embedding(b: &mut Builder, site: &Site) -> Result<Value> {
    refuse(site, &["is_packed_batching"], 4, &[])?;
    ensure!(site.float("scale", 1.0) == 1.0, "a `scale` other than 1 is not supported");
    let [x, mut places, cos, sin] = site.first()?;
    let (width, stated) = (turned(b, cos)?, site.sizes("rotary_embedding_dim", 1, 0)?[0]);
    ensure!(stated == 0 || stated == width, "{} does not turn {stated} features", b.ty(cos));
    let is_split = b.ty(x).rank() == 4;
    let heads = match site.sizes("num_heads", 1, 0)?[0] {
        _ if is_split => x,
        0 => split(b, x, (fixed(extents::<3>(b, x)?[2], "the number of features")? / width).max(1))?,
        count => split(b, x, count)?,
    };
    // A single position is that of the first step.
    if b.ty(places).rank() < 2 {
        let [batch, _, steps, _] = extents(b, heads)?;
        let operands = [b.reshape(places, &[])?, positions(b, &[batch, steps], 1)?];
        places = map(b, operands, |[first, step]| first.convert(I64) + step)?;
    }
    let y = turn(b, site, [heads, cos, sin, places], site.flag("interleaved"))?;
    if is_split { Ok(y) } else { merge_heads(b, y) }
}

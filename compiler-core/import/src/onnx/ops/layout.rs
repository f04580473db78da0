//! Ops that move elements to places that the shapes decide.

use davit_ir::scalar::ScalarOp::Rem;

use davit_ir::tensor::{Builder, Padding, Value};
use davit_ir::text::list;
use davit_ir::types::MAX_ELEMENTS;
use davit_ir::{DType, Result, Size, TensorType, ensure, sizes};

use super::Rule::{Many, One};
use super::slice::slice;
use super::{Site, Table};
use crate::decompose::arrays::{extents, map, positions, rearrange, scalar};
use crate::decompose::indexing::take;
use crate::onnx::site::axes_in;

pub const OPS: Table = &[
    ("CenterCropPad", One(center_crop_pad)),
    ("Concat", One(|b, site| b.concat(&site.rest(0)?, site.axis(0, b.ty(site.input(0)?).rank())?))),
    ("DepthToSpace", One(depth_to_space)),
    ("Pad", One(pad)),
    ("Slice", One(slice)),
    ("SpaceToDepth", One(space_to_depth)),
    ("Split", Many(split)),
    ("Tile", One(tile)),
    ("Transpose", One(transpose)),
    ("Trilu", One(triangle)),
];

/// The axes that a list names, or else all.
pub fn axes_or_all(axes: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    axes.map_or(Ok((0..rank).collect()), |axes| axes_in(axes, rank))
}

fn transpose(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = site.input(0)?;
    let rank = b.ty(x).rank();
    b.transpose(x, &site.ints("perm").map_or(Ok((0..rank).rev().collect()), |order| axes_in(order, rank))?)
}

fn split(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let x = site.input(0)?;
    let axis = site.axis(0, b.ty(x).rank())?;
    let (extent, count) = (b.ty(x).shape[axis], site.int("num_outputs", site.outputs as i64) as u64);
    ensure!(count > 0 && count == site.outputs as u64, "it cannot give {count} parts to {} outputs", site.outputs);
    let even = extent.div_ceil(count);
    let sizes = match site.open_list(b, 1, "split")? {
        Some(_) => site.shape(b, 1, "split")?,
        None => (0..count).map(|part| even.min((extent - even * part).max(0))).collect(),
    };
    parts(b, x, axis, sizes)
}

/// Cuts `x` into parts with these extents along `axis`.
pub fn parts(b: &mut Builder, x: Value, axis: usize, sizes: Vec<Size>) -> Result<Vec<Value>> {
    let (total, extent): (Size, _) = (sizes.iter().sum(), b.ty(x).shape[axis]);
    ensure!(!total.is_never(extent), "the parts [{}] do not add up to {extent}", list(&sizes));
    b.require_equal(total, extent, "the sum of the parts, and the extent")?;
    let mut end = Size::ZERO;
    let part = |size: Size| {
        end += size;
        b.slice_axis(x, axis, end - size, end)
    };
    sizes.into_iter().map(part).collect()
}

fn tile(b: &mut Builder, site: &Site) -> Result<Value> {
    let (mut x, repeats) = (site.input(0)?, site.shape(b, 1, "repeats")?);
    ensure!(repeats.len() == b.ty(x).rank(), "{} cannot be repeated [{}] times", b.ty(x), list(&repeats));
    for (axis, (extent, times)) in b.shape(x).into_iter().zip(repeats).enumerate() {
        x = rearrange(b, x, axis, extent * times, &|position| {
            position.remainder(if extent == 0 { Size::ONE } else { extent })
        })?;
    }
    Ok(x)
}

fn pad(b: &mut Builder, site: &Site) -> Result<Value> {
    let (mut x, edges) = (site.input(0)?, site.required_open_list(b, 1, "pads")?);
    let TensorType { dtype, shape } = b.ty(x).clone();
    let axes = axes_or_all(site.list(b, 3, "axes")?.as_deref(), shape.len())?;
    let fits = edges.len() == 2 * axes.len() && edges.iter().all(|n| n.typical() <= MAX_ELEMENTS);
    ensure!(fits, "[{}] are not two edges for each of {} axes", list(&edges), axes.len());
    let mut padding = vec![Padding::default(); shape.len()];
    for (n, &axis) in axes.iter().enumerate() {
        padding[axis] = Padding { low: edges[n], high: edges[axes.len() + n], interior: 0 };
    }
    let fill = scalar(b, dtype, site.float("value", 0.0))?;
    let mode = site.choice("mode", &["constant", "edge", "reflect", "wrap"])?;
    if mode == "constant" {
        let fill = site.optional(2).map_or(Ok(fill), |given| b.reshape(given, &[]))?;
        return b.pad(x, fill, padding);
    }
    let crop = padding.iter().map(|pad| Padding { low: pad.low.min(0), high: pad.high.min(0), interior: 0 });
    x = b.pad(x, fill, crop.collect())?;
    for (axis, pad) in padding.iter().enumerate().filter(|(_, pad)| !pad.low.max(pad.high).is_at_most(0)) {
        let (extent, low) = (b.ty(x).shape[axis], pad.low.max(0));
        let places = positions(b, &[low + extent + pad.high.max(0)], 0)?;
        let period = (if mode == "wrap" { extent } else { (extent - 1) * 2 }).max(1);
        let [low, shift, period] = [low, -low % period, period].map(|size| b.size(size, DType::I64));
        let sources = map(b, [places, low?, shift?, period?], |[place, low, shift, period]| {
            let phase = (place + shift).binary(Rem, period);
            match mode {
                // Taking clamps.
                "edge" => place - low,
                "wrap" => phase,
                _ => phase.min(-phase + period),
            }
        })?;
        x = take(b, x, sources, axis, 0)?;
    }
    Ok(x)
}

fn center_crop_pad(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, wanted) = (site.input(0)?, site.shape(b, 1, "shape")?);
    let shape = b.shape(x);
    let axes = axes_or_all(site.ints("axes"), shape.len())?;
    ensure!(axes.len() == wanted.len(), "[{}] is not an extent for each of {} axes", list(&wanted), axes.len());
    let mut padding = vec![Padding::default(); shape.len()];
    for (axis, extent) in axes.into_iter().zip(wanted) {
        let growth = extent - shape[axis];
        let low = growth.max(0) / 2 - (-growth).max(0) / 2;
        padding[axis] = Padding { low, high: growth - low, interior: 0 };
    }
    let zero = scalar(b, b.dtype(x), 0.0)?;
    b.pad(x, zero, padding)
}

/// The side of a block, and whether the depth is ordered by place in the block before channel.
fn blocks(site: &Site) -> Result<(u64, bool)> {
    Ok((site.required_size("blocksize")?, site.choice("mode", &["DCR", "CRD"])? == "DCR"))
}

fn depth_to_space(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, (side, place_first)) = (site.input(0)?, blocks(site)?);
    let [batch, depth, height, width] = extents(b, x)?;
    let channels = depth / (side * side);
    let (parts, order) = match place_first {
        true => (sizes![batch, side, side, channels, height, width], [0, 3, 4, 1, 5, 2]),
        false => (sizes![batch, channels, side, side, height, width], [0, 1, 4, 2, 5, 3]),
    };
    let x = b.reshape(x, &parts)?;
    let x = b.transpose(x, &order)?;
    b.reshape(x, &[batch, channels, height * side, width * side])
}

fn space_to_depth(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, (side, place_first)) = (site.input(0)?, blocks(site)?);
    let [batch, channels, height, width] = extents(b, x)?;
    let x =
        b.conform(x, &[batch, channels, height / side * side, width / side * side], "the sides must be whole blocks")?;
    let x = b.reshape(x, &sizes![batch, channels, height / side, side, width / side, side])?;
    let x = b.transpose(x, if place_first { &[0, 3, 5, 1, 2, 4] } else { &[0, 1, 3, 5, 2, 4] })?;
    b.reshape(x, &[batch, channels * side * side, height / side, width / side])
}

fn triangle(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, upper) = (site.input(0)?, site.int("upper", 1) != 0);
    let shape = b.shape(x);
    ensure!(shape.len() >= 2, "{} is not a matrix", b.ty(x));
    let matrix = &shape[shape.len() - 2..];
    let (row, column) = (positions(b, matrix, 0)?, positions(b, matrix, 1)?);
    let diagonal = site.optional(1).map_or_else(|| scalar(b, b.dtype(row), 0.0), Ok)?;
    map(b, [x, row, column, diagonal], |[x, row, column, diagonal]| {
        x.unless(if upper { (column - row).lt(diagonal) } else { (column - row).gt(diagonal) }, 0)
    })
}

//! Ops whose results' lengths depend on data.

use davit_ir::tensor::{Builder, Value};
use davit_ir::types::volume;
use davit_ir::{DType, Result, Size, ensure, sizes};

use super::Rule::{Many, One};
use super::{Site, Table};
use crate::decompose::arrays::{extents, map, scalar, stack};
use crate::decompose::indexing::take;
use crate::decompose::selection::{coordinates, distinct_rows, set_positions};
use crate::decompose::sizes::require_all;
use crate::decompose::suppression::Suppression;
use crate::onnx::site::axis_in;

pub const OPS: Table = &[
    ("Compress", One(compress)),
    ("NonMaxSuppression", One(suppress)),
    ("NonZero", One(non_zero)),
    ("Unique", Many(unique)),
];

/// A scalar counts as a vector of one, as in ONNX Runtime.
fn non_zero(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = site.input(0)?;
    let positions = b.convert(x, DType::Bool).and_then(|flags| set_positions(b, flags))?;
    coordinates(b, positions, &b.shape(x)).and_then(|rows| stack(b, &rows, 0))
}

/// The first input and its `axis`. Without that attribute, it is flattened.
fn along_axis(b: &mut Builder, site: &Site) -> Result<(Value, usize)> {
    let x = site.input(0)?;
    match site.optional_int("axis") {
        Some(axis) => Ok((x, axis_in(axis, b.ty(x).rank())?)),
        None => Ok((b.reshape(x, &[b.ty(x).elements()])?, 0)),
    }
}

/// Of the flags and the axis, the longer is cut to the shorter.
fn compress(b: &mut Builder, site: &Site) -> Result<Value> {
    let ((x, axis), flags) = (along_axis(b, site)?, site.input(1)?);
    ensure!(b.dtype(flags) == DType::Bool && b.ty(flags).rank() == 1, "the condition cannot be {}", b.ty(flags));
    let flags = b.slice_axis(flags, 0, 0, b.ty(flags).shape[0].min(b.ty(x).shape[axis]))?;
    set_positions(b, flags).and_then(|positions| take(b, x, positions, axis, 0))
}

fn unique(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let (x, axis) = along_axis(b, site)?;
    let rows = b.move_last(x, &Vec::from_iter((0..b.ty(x).rank()).filter(|&other| other != axis)))?;
    let rows = b.reshape(rows, &[b.ty(x).shape[axis], volume(&b.ty(rows).shape[1..])])?;
    let mut results = distinct_rows(b, rows, site.int("sorted", 1) != 0)?;
    results.insert(0, take(b, x, results[0], axis, 0)?);
    Ok(results)
}

fn suppress(b: &mut Builder, site: &Site) -> Result<Value> {
    let [boxes, scores] = site.first()?;
    let [pictures, _, count] = extents(b, scores)?;
    let boxes = b.conform(boxes, &sizes![pictures, count, 4], "the extents of the boxes and of their scores")?;
    let mut edges = [boxes; 4];
    for (edge, n) in edges.iter_mut().zip(0..) {
        *edge = b.slice_axis(boxes, 2, n, n + 1).and_then(|column| b.reshape(column, &[pictures, Size::ONE, count]))?;
    }
    let is_centred = site.flag("center_point_box");
    for axis in 0..2 {
        let pair = [edges[axis], edges[axis + 2]];
        edges[axis] = map(b, pair, |[x, y]| if is_centred { x - y * 0.5 } else { x.min(y) })?;
        edges[axis + 2] = map(b, pair, |[x, y]| if is_centred { x + y * 0.5 } else { x.max(y) })?;
    }
    let number = |b: &mut Builder, position| site.optional(position).map(|x| b.reshape(x, &[])).transpose();
    let most = number(b, 2)?.map_or_else(|| scalar(b, DType::I64, 0.0), Ok)?;
    let overlap = number(b, 3)?.map_or_else(|| scalar(b, b.dtype(boxes), 0.0), Ok)?;
    let is_share = map(b, [overlap], |[overlap]| overlap.ge(0.0) & overlap.le(1.0))?;
    require_all(b, is_share, "`iou_threshold` must be from 0 to 1")?;
    Suppression { edges, scores, most, overlap, threshold: number(b, 4)? }.build(b)
}

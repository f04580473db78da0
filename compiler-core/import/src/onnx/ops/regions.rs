//! Pooling over regions of an image whose corners are known only at run time.

use davit_ir::index::Index;
use davit_ir::scalar::ScalarOp::{Add, Max};
use davit_ir::tensor::{Builder, Op, Value, check_size};
use davit_ir::{DType, Diagnostic, Result, Size, ensure, sizes};

use super::Rule::One;
use super::indexing::last;
use super::{Site, Table};
use crate::decompose::arrays::{along, apply, expand, extents, fold, map, positions, widen};
use crate::decompose::elementary::exact_quotient;

pub const OPS: Table = &[("RoiAlign", One(roi_align))];

/// Along one axis, the two pixels on either side of each sample, with their weights.
///
/// The samples are numbered by the axes `2 + axis` and `4 + axis` of `space`: their bin, and their place in it.
fn taps(b: &mut Builder, site: &Site, space: &[Size; 6], axis: usize, extent: Size) -> Result<[[Value; 2]; 2]> {
    let modes =
        if site.opset() < 16 { ["output_half_pixel", "half_pixel"] } else { ["half_pixel", "output_half_pixel"] };
    let centred = site.choice("coordinate_transformation_mode", &modes)? == "half_pixel";
    let (boxes, scale) = (widen(b, site.input(1)?)?, site.float("spatial_scale", 1.0));
    // A box is x1, y1, x2, y2.
    let mut corner = |n: u64| b.slice_axis(boxes, 1, n, n + 1).and_then(|column| along(b, column, 0, space.len()));
    let corners = [corner(1 - axis as u64)?, corner(3 - axis as u64)?];
    let (bin, sample) = (positions(b, space, 2 + axis)?, positions(b, space, 4 + axis)?);
    let [bins, samples, extent] = [space[2 + axis], space[4 + axis], extent].map(|size| b.size(size, b.dtype(boxes)));
    let (operands, extent) = ([corners[0], corners[1], bin, sample, bins?, samples?], extent?);
    let at = map(b, operands, |[start, end, bin, sample, bins, samples]| {
        let [start, end] = [start, end].map(|corner| corner * scale - if centred { 0.5 } else { 0.0 });
        let divided = |x, count| exact_quotient(x, count).0;
        let size = divided(if centred { end - start } else { (end - start).max(1.0) }, bins);
        let [bin, sample] = [bin, sample].map(|number| number.convert(start.dtype()));
        start + bin * size + divided((sample + 0.5) * size, samples)
    })?;
    let mut tap = |side: f64| -> Result<[Value; 2]> {
        let weight = map(b, [at, extent], |[at, extent]| {
            let inside = at.max(0.0).min(extent - 1.0);
            (1.0 - (inside - (inside.floor() + side)).abs()).unless(at.lt(-1.0) | at.gt(extent), 0.0)
        })?;
        Ok([map(b, [at], |[at]| (at.max(0.0).floor() + side).convert(DType::I64))?, weight])
    };
    Ok([tap(0.0)?, tap(1.0)?])
}

fn roi_align(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, boxes, images] = site.first()?;
    let ([batch, channels, height, width], [count, corners]) = (extents(b, x)?, extents(b, boxes)?);
    let dtype = b.dtype(x);
    let fits =
        !corners.is_never(4) && b.may_equal(&b.shape(images), &[count]) && dtype.is_float() && dtype == b.dtype(boxes);
    ensure!(fits, "{} and {} are not boxes in {} and their images", b.ty(boxes), b.ty(images), b.ty(x));
    b.require_equal(corners, 4, "the numbers of a box")?;
    let images = b.conform(images, &[count], "the boxes and their images")?;
    if site.int("sampling_ratio", 0) <= 0 {
        return Err(Diagnostic::unsupported("without a `sampling_ratio`, the number of samples depends on data"));
    }
    let samples = site.size("sampling_ratio")?;
    let space = sizes![count, channels, site.size("output_height")?, site.size("output_width")?, samples, samples];
    check_size(&space)?;
    let (rows, columns) = (taps(b, site, &space, 0, height)?, taps(b, site, &space, 1, width)?);
    let images = along(b, images, 0, space.len()).and_then(|images| expand(b, images, &space))?;
    let read = |number, extent: Size| Index::value(number, 0, last(extent));
    let view = vec![read(0, batch), Index::axis(1, channels), read(1, height), read(2, width)];

    let op = if site.choice("mode", &["avg", "max"])? == "max" { Max } else { Add };
    let mut terms = Vec::new();
    for ([row, down], [column, across]) in rows.into_iter().flat_map(|row| columns.map(|column| (row, column))) {
        let pixel = b.one(Op::View { map: view.clone(), shape: space.to_vec() }, &[x, images, row, column])?;
        terms.push(map(b, [pixel, down, across], |[x, down, across]| x.convert(down.dtype()) * (down * across))?);
    }
    let sampled = terms[1..].iter().try_fold(terms[0], |total, &term| apply(b, op, &[total, term]))?;
    let pooled = fold(b, op, sampled, &[4, 5]).and_then(|pooled| b.reshape(pooled, &space[..4]))?;
    map(b, [pooled], |[pooled]| (if op == Add { pooled / (samples * samples) as f64 } else { pooled }).convert(dtype))
}

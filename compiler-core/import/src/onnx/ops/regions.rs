//! Pooling over regions of an image whose corners are known only at run time.

use davit_ir::index::Index;
use davit_ir::scalar::ScalarOp::{Add, Ceil, Div, Max, Mul, Rem};
use davit_ir::tensor::{Builder, Op, Value, check_size};
use davit_ir::{DType, Result, Size, ensure, sizes};

use super::Rule::One;
use super::{Site, Table};
use crate::decompose::arrays::{along, apply, expand, extents, fold, map, positions, start, widen};
use crate::decompose::elementary::{exact_quotient, round_away};
use crate::decompose::indexing::{last, take};
use crate::decompose::loops::counted;
use crate::onnx::site::missing;

pub const OPS: Table = &[("MaxRoiPool", One(roi_pool)), ("RoiAlign", One(roi_align))];

/// Along one axis, where each box starts and the size of its bins, along the first of six axes.
fn bins(b: &mut Builder, site: &Site, axis: usize, count: Size) -> Result<[Value; 2]> {
    let modes =
        if site.opset() < 16 { ["output_half_pixel", "half_pixel"] } else { ["half_pixel", "output_half_pixel"] };
    let centred = site.choice("coordinate_transformation_mode", &modes)? == "half_pixel";
    let (boxes, scale) = (widen(b, site.input(1)?)?, site.float("spatial_scale", 1.0));
    let placed = map(b, [boxes], |[corner]| corner * scale - if centred { 0.5 } else { 0.0 })?;
    // A box is x1, y1, x2, y2.
    let mut corner = |n: usize| b.slice_axis(placed, 1, n, n + 1).and_then(|column| along(b, column, 0, 6));
    let (start, end) = (corner(1 - axis)?, corner(3 - axis)?);
    let size = map(b, [start, end], |[start, end]| {
        exact_quotient(if centred { end - start } else { (end - start).max(1.0) }, start.like(count)).0
    })?;
    Ok([start, size])
}

/// Along one axis, the two pixels on either side of each sample, with their weights. A sample is given by its box's
/// [`bins`], the number of its bin, its place in that, and the number of places.
fn taps(b: &mut Builder, samples: [Value; 5], extent: Size) -> Result<[[Value; 2]; 2]> {
    let extent = b.size(extent, b.dtype(samples[0]))?;
    let at = map(b, samples, |[start, size, bin, sample, samples]| {
        let [bin, sample, samples] = [bin, sample, samples].map(|number| number.convert(start.dtype()));
        start + bin * size + exact_quotient((sample + 0.5) * size, samples).0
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
    let is_adaptive = site.int("sampling_ratio", 0) <= 0;
    let samples = if is_adaptive { 1 } else { site.size("sampling_ratio")? };
    let space = sizes![count, channels, site.size("output_height")?, site.size("output_width")?, samples, samples];
    check_size(&space)?;
    let sides = [bins(b, site, 0, space[2])?, bins(b, site, 1, space[3])?];
    let images = along(b, images, 0, space.len()).and_then(|images| expand(b, images, &space))?;
    let read = |number, extent: Size| Index::value(number, 0, last(extent));
    let view = vec![read(0, batch), Index::axis(1, channels), read(1, height), read(2, width)];
    let op = if site.choice("mode", &["avg", "max"])? == "max" { Max } else { Add };
    // The image at these places in each bin, out of so many along each axis.
    let sample = |b: &mut Builder, places: [Value; 2], counts: [Value; 2]| {
        let mut along_axis = |n: usize, extent| {
            let bin = positions(b, &space, 2 + n)?;
            taps(b, [sides[n][0], sides[n][1], bin, places[n], counts[n]], extent)
        };
        let (rows, columns, mut terms) = (along_axis(0, height)?, along_axis(1, width)?, Vec::new());
        for ([row, down], [column, across]) in rows.into_iter().flat_map(|row| columns.map(|column| (row, column))) {
            let pixel = b.one(Op::View { map: view.clone(), shape: space.to_vec() }, &[x, images, row, column])?;
            terms.push(map(b, [pixel, down, across], |[x, down, across]| x.convert(down.dtype()) * (down * across))?);
        }
        terms[1..].iter().try_fold(terms[0], |total, &term| apply(b, op, &[total, term]))
    };
    let (pooled, total) = if is_adaptive {
        // A bin has a sample for each pixel that it spans. Each turn takes one in every box that has some left.
        let [rows, columns] =
            sides.map(|[_, size]| map(b, [size], |[size]| size.unary(Ceil).convert(DType::I32).max(0)));
        let counts @ [_, columns] = [rows?, columns?];
        let total = apply(b, Mul, &counts)?;
        let (turns, first) = (fold(b, Max, total, &[0])?, b.splat(start(op, dtype.accumulator()), &space)?);
        let pooled = counted(b, &[first], &|_, _| Ok(turns), &|b, turn, state| {
            let places = [apply(b, Div, &[turn, columns])?, apply(b, Rem, &[turn, columns])?];
            let operands = [state[0], sample(b, places, counts)?, turn, total];
            Ok(vec![map(b, operands, |[pooled, x, turn, total]| pooled.unless(turn.lt(total), pooled.binary(op, x)))?])
        })?;
        (pooled[0], total)
    } else {
        let (places, count) =
            ([positions(b, &space, 4)?, positions(b, &space, 5)?], b.size(samples.into(), DType::I64)?);
        let sampled = sample(b, places, [count; 2])?;
        (fold(b, op, sampled, &[4, 5])?, apply(b, Mul, &[count; 2])?)
    };
    let y = map(b, [pooled, total], |[pooled, total]| {
        let y = if op == Add { pooled / total.convert(pooled.dtype()) } else { pooled };
        y.unless(total.le(0), 0.0).convert(dtype)
    })?;
    b.reshape(y, &space[..4])
}

/// The maximum of each bin of whole pixels, along one axis and then the other. An empty bin gives 0.
fn roi_pool(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, boxes] = site.first()?;
    let ([_, channels, height, width], [count, numbers]) = (extents(b, x)?, extents(b, boxes)?);
    b.require_equal(numbers, 5, "the numbers of a box")?;
    site.ints("pooled_shape").ok_or_else(|| missing("pooled_shape"))?;
    let (bins, scale, boxes) = (site.sizes("pooled_shape", 2, 1)?, site.float("spatial_scale", 1.0), widen(b, boxes)?);
    // A box is an image, x1, y1, x2, y2.
    let column = |b: &mut Builder, n: usize, rank| b.slice_axis(boxes, 1, n, n + 1).and_then(|x| along(b, x, 0, rank));
    let images = column(b, 0, 1).and_then(|images| b.convert(images, DType::I64))?;
    let mut pooled = take(b, x, images, 0, 0)?;
    for (axis, extent, other) in [(0, height, width), (1, width, bins[0].into())] {
        let space = sizes![count, channels, bins[axis], extent, other];
        let corners = [column(b, 2 - axis, 5)?, column(b, 4 - axis, 5)?];
        let image = b.broadcast(pooled, &[0, 1, 3, 4], &space)?;
        let operands = [image, corners[0], corners[1], positions(b, &space, 2)?, positions(b, &space, 3)?];
        let inside = map(b, operands, |[x, start, end, bin, pixel]| {
            let [start, end] = [start, end].map(|corner| round_away([corner * scale]));
            let size = exact_quotient((end - start + 1.0).max(1.0), start.like(bins[axis] as f64)).0;
            let (bin, at) = (bin.convert(size.dtype()), pixel.convert(size.dtype()) - start);
            x.unless(at.lt((bin * size).floor()) | at.ge(((bin + 1.0) * size).unary(Ceil)), f64::NEG_INFINITY)
        })?;
        let greatest = fold(b, Max, inside, &[3]).and_then(|x| b.reshape(x, &[count, channels, space[2], other]))?;
        pooled = b.transpose(greatest, &[0, 1, 3, 2])?;
    }
    map(b, [pooled], |[x]| x.unless(x.eq(f64::NEG_INFINITY), 0.0))
}

//! Sampling an image at coordinates that are known only at run time. They run from -1 to 1, the last axis first.

use davit_ir::index::{Index, axes};
use davit_ir::scalar::ScalarOp::{Add, Rem};
use davit_ir::tensor::{Builder, Op, Value, check_size};
use davit_ir::text::list;
use davit_ir::{DType, Diagnostic, Result, Size, TensorType, ensure};

use super::Rule::One;
use super::{Site, Table};
use crate::decompose::arrays::{apply, einsum, expand, map, scalar, widen};
use crate::decompose::elementary::cubic_weight;
use crate::decompose::formula::Expr;
use crate::decompose::indexing::last;

pub const OPS: Table = &[("AffineGrid", One(affine_grid)), ("GridSample", One(grid_sample))];

fn affine_grid(b: &mut Builder, site: &Site) -> Result<Value> {
    let (theta, size) = (site.input(0)?, site.shape(b, 1, "size")?);
    ensure!(matches!(size.len(), 4 | 5), "[{}] is not the size of a batch of images or volumes", list(&size));
    check_size(&size)?;
    let (dtype, rank, aligned) = (b.dtype(theta), size.len() - 2, site.flag("align_corners"));
    let ty = TensorType::new(dtype.accumulator(), &[&size[2..], &[Size::ONE]].concat());
    let mut point = Vec::new();
    for axis in (0..rank).rev() {
        let (position, extent) = (b.iota(ty.clone(), axis)?, b.size(ty.shape[axis], ty.dtype)?);
        point.push(map(b, [position, extent], |[at, extent]| match aligned {
            true => at * (2.0 / (extent - 1.0).max(1.0)) - 1.0,
            false => (at * 2.0 + 1.0) / extent - 1.0,
        })?);
    }
    point.push(b.splat_like(point[0], 1.0)?);
    let (points, labels) = (b.concat(&point, rank)?, (1..=rank).chain([rank + 2]).collect::<Vec<_>>());
    einsum(b, &[(points, &labels), (theta, &[0, rank + 1, rank + 2])], &(0..rank + 2).collect::<Vec<_>>(), dtype)
}

/// Folds `x` into `low..=high`, as between two mirrors.
fn reflect<'a>(x: Expr<'a>, low: f64, high: Expr<'a>) -> Expr<'a> {
    let period = ((high - low) * 2.0).max(f64::from(f32::MIN_POSITIVE));
    let phase = (x - low).abs().binary(Rem, period);
    phase.min(period - phase) + low
}

/// The places that are read along one axis for each coordinate, with their weights.
fn taps(b: &mut Builder, site: &Site, coordinates: Value, extent: Size) -> Result<Vec<[Value; 2]>> {
    let mode = site.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let padding = site.choice("padding_mode", &["zeros", "border", "reflection"])?;
    let (low, extent) = (if site.flag("align_corners") { 0.0 } else { -0.5 }, b.size(extent, b.dtype(coordinates))?);
    let high = map(b, [extent], |[extent]| extent - (1.0 + low))?;
    let is_cubic = mode.ends_with("cubic");
    let source = map(b, [coordinates, extent, high], |[at, extent, high]| {
        // The nearest pixel to a point midway between two depends on how each step rounds.
        let source = if low == 0.0 { (at + 1.0) * 0.5 * high } else { ((at + 1.0) * extent - 1.0) * 0.5 };
        if padding == "reflection" && !is_cubic { reflect(source, low, high) } else { source }
    })?;
    let tap = |offset: i128| {
        let place = map(b, [source], |[at]| if mode == "nearest" { at.round() } else { at.floor() + offset })?;
        let weight = map(b, [source, place, extent], |[source, place, extent]| {
            let distance = (source - place).abs();
            let weight = match mode {
                "nearest" => source.like(1.0),
                _ if is_cubic => cubic_weight(distance, -0.75),
                _ => 1.0 - distance,
            };
            if padding == "zeros" { weight.unless(place.lt(0.0) | place.ge(extent), 0.0) } else { weight }
        })?;
        // Reading clamps.
        let place = map(b, [place, high], |[at, high]| {
            (if padding == "reflection" { reflect(at, low, high).round() } else { at }).convert(DType::I64)
        })?;
        Ok([place, weight])
    };
    (if is_cubic { -1..3 } else { 0..1 + i128::from(mode != "nearest") }).map(tap).collect()
}

fn grid_sample(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, grid] = site.first()?;
    let (image, points) = (b.shape(x), b.shape(grid));
    let rank = image.len().saturating_sub(2);
    let fits =
        rank > 0 && points.len() == rank + 2 && b.may_equal(&[points[0], points[rank + 1]], &[image[0], rank.into()]);
    ensure!(fits, "{} cannot be sampled at {}", b.ty(x), b.ty(grid));
    if rank > 3 {
        return Err(Diagnostic::limit("sampling is limited to 3 spatial axes"));
    }
    let grid = b.conform(grid, &[&image[..1], &points[1..=rank], &[rank.into()]].concat(), "the image and its grid")?;
    let (shape, grid) = ([&image[..2], &points[1..=rank]].concat(), widen(b, grid)?);
    check_size(&shape)?;
    let dtype = b.dtype(grid);
    // Each corner of the neighbourhood: its weight, and the operands of the view that reads it.
    let (mut corners, mut view) = (vec![(scalar(b, dtype, 1.0)?, vec![x])], axes(&shape));
    for (n, &extent) in image[2..].iter().enumerate() {
        view[2 + n] = Index::value(n, 0, last(extent));
        let coordinates = b.slice_axis(grid, rank + 1, (rank - 1 - n) as u64, (rank - n) as u64)?;
        let coordinates = b.reshape(coordinates, &[&[shape[0], Size::ONE], &shape[2..]].concat())?;
        let earlier = std::mem::take(&mut corners);
        for [place, weight] in taps(b, site, coordinates, extent)? {
            let place = expand(b, place, &shape)?;
            for (product, operands) in &earlier {
                corners.push((map(b, [*product, weight], |[x, y]| x * y)?, [&operands[..], &[place]].concat()));
            }
        }
    }
    let mut sum = scalar(b, dtype, -0.0)?;
    for (weight, operands) in corners {
        let element = b.one(Op::View { map: view.clone(), shape: shape.clone() }, &operands)?;
        let term = map(b, [element, weight], |[x, weight]| (x.convert(dtype) * weight).unless(weight.eq(0.0), 0.0))?;
        sum = apply(b, Add, &[sum, term])?;
    }
    b.convert(sum, b.dtype(x))
}

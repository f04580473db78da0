//! `Slice`. Bounds that the shapes decide become formulas. Of those from data, only the slice's length becomes a size.

use davit_ir::scalar::{Lambda, Scalar};
use davit_ir::size::MAX_OPEN;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Result, Size, ensure};

use super::Site;
use super::indexing::from_start;
use crate::decompose::arrays::{element, integers, map, positions, rearrange};
use crate::decompose::formula::formulas;
use crate::decompose::indexing::{dynamic_slice, put_along, take};
use crate::decompose::sizes::require_all;
use crate::onnx::site::{axes_in, missing};

const MISFIT: &str = "each axis needs a start, an end, and a step that is not zero";

pub fn slice(b: &mut Builder, site: &Site) -> Result<Value> {
    let mut x = site.input(0)?;
    let (axes, lists) = bounds(b, site, b.ty(x).rank())?;
    for (n, axis) in axes.into_iter().enumerate() {
        let [start, end, step] = lists.map(|list| element(b, list, n));
        let bounds = [start?, end?, step?];
        x = match bounds.map(|bound| b.sizes(bound).map(|sizes| sizes[0])) {
            [Some(start), Some(end), Some(Size::Fixed(step))] => by_sizes(b, x, axis, [start, end], step)?,
            _ => by_data(b, x, axis, bounds)?,
        };
    }
    Ok(x)
}

/// The axes, and vectors of their starts, ends and steps. If data chooses the axes, these cover them all.
fn bounds(b: &mut Builder, site: &Site, rank: usize) -> Result<(Vec<usize>, [Value; 3])> {
    let mut list = |position, key| -> Result<Option<Value>> {
        let Some(list) = site.ints(key).map(|list| integers(b, list)).transpose()?.or(site.optional(position)) else {
            return Ok(None);
        };
        ensure!(b.dtype(list).is_integer(), "`{key}` must be integers");
        let list = match site.list(b, position, key) {
            Ok(Some(known)) => integers(b, &known)?,
            _ => b.reshape(list, &[b.ty(list).elements()])?,
        };
        b.convert(list, DType::I64).map(Some)
    };
    let (starts, ends) =
        (list(1, "starts")?.ok_or_else(|| missing("starts"))?, list(2, "ends")?.ok_or_else(|| missing("ends"))?);
    let (axes, steps, shape) = (list(3, "axes")?, list(4, "steps")?, b.shape(starts));
    let mut lists = [starts, ends, steps.map_or_else(|| b.splat_like(starts, 1.0), Ok)?];
    let mut axes = axes.map_or_else(|| positions(b, &shape, 0), Ok)?;
    for list in lists.iter_mut().chain([&mut axes]) {
        *list = b.conform(*list, &shape, MISFIT)?;
    }
    if let Some(known) = b.elements(axes) {
        return Ok((axes_in(&Vec::from_iter(known.iter().map(|axis| axis.to_int() as i64)), rank)?, lists));
    }
    let axes = from_start(b, axes, &[rank.into()])?;
    let exist = map(b, [axes], |[axis]| axis.ge(0) & axis.lt(rank as i128))?;
    require_all(b, exist, "an axis does not exist")?;
    for (list, whole) in lists.iter_mut().zip([0, i64::MAX, 1]) {
        let whole = b.splat(Scalar::int(DType::I64, whole.into()), &[rank.into()])?;
        *list = put_along(b, [whole, axes, *list], 0, Lambda::replace(DType::I64))?;
    }
    Ok(((0..rank).collect(), lists))
}

/// How much of `start..end` lies in `0..extent`, in the form that is most likely to simplify.
fn overlap([start, end]: [Size; 2], extent: Size) -> Size {
    match end.min(extent) {
        end if start.is_nonnegative() => (end - start).max(0),
        end => (end - start).min(end).max(0),
    }
}

fn by_sizes(b: &mut Builder, x: Value, axis: usize, bounds: [Size; 2], step: i64) -> Result<Value> {
    ensure!(step != 0, "{MISFIT}");
    let extent = b.known(b.ty(x).shape[axis]);
    let longest = extent.as_int().unwrap_or(MAX_OPEN as i64);
    let [start, end] = bounds.map(|at| match at {
        Size::Fixed(at) if at >= longest => extent,
        Size::Fixed(at) if at < -longest => -Size::ONE,
        _ => at + extent * at.one_if_at_most(-1),
    });
    let step = step.clamp(-longest - 1, longest + 1);
    let (start, distance) = match step {
        // From beyond the end nothing is read.
        1.. => (start.max(0), overlap([start, end], extent)),
        _ => (start.max(0).min(extent - 1), overlap([end + 1, start.max(0) + 1], extent)),
    };
    rearrange(b, x, axis, distance.div_ceil(step.abs()), &|position| position * step + start)
}

fn by_data(b: &mut Builder, x: Value, axis: usize, bounds: [Value; 3]) -> Result<Value> {
    let (mut shape, is_dense) = (b.shape(x), b.as_splat(bounds[2]).is_some_and(|step| step.to_int() == 1));
    let moves = map(b, [bounds[2]], |[step]| step.ne(0))?;
    require_all(b, moves, MISFIT)?;
    let extent = shape[axis];
    let found = formulas(b, &bounds, |bounds| {
        let [start, end] = [bounds[0], bounds[1]].map(|at| at.unless(at.lt(0), at + extent));
        let step = bounds[2].min(extent + 1).max(-extent - 1);
        let back = bounds[2].lt(0).convert(DType::I64);
        let [start, end] = [start.max(0), end.max(-back)].map(|at| at.min(-back + extent));
        let distance = (end - start).unless(bounds[2].lt(0), start - end).max(0);
        vec![start, step, if is_dense { distance } else { (distance + step.abs() - 1) / step.abs() }]
    })?;
    shape[axis] = b.resolve_count(found[2], extent.typical())?;
    if is_dense {
        let mut starts = vec![b.splat_like(found[0], 0.0)?; shape.len()];
        starts[axis] = found[0];
        return dynamic_slice(b, x, &starts, &shape);
    }
    let numbers = positions(b, &[shape[axis]], 0)?;
    let places = map(b, [found[0], found[1], numbers], |[start, step, number]| start + step * number)?;
    take(b, x, places, axis, 0)
}

//! Ops that read or write at places that their inputs give. A negative index counts from the end. Beyond the ends,
//! where ONNX gives no answer, a read takes the nearest element and a write is skipped, unless the request
//! has them [`checked`].

use davit_ir::index::Index;
use davit_ir::scalar::Lambda;
use davit_ir::scalar::ScalarOp::{Add, Max, Min, Mul, Rem};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Result, Size, ensure};

use super::Rule::One;
use super::bounds::{checked, ends};
use super::{Site, Table};
use crate::decompose::arrays::{along, expand, extents, map, positions, rearrange, scalar, widened};
use crate::decompose::indexing::{Indexing, gather, put_along, scatter, take, take_along};
use crate::extents::fixed;
use crate::onnx::site::{TYPICAL_SIZE, axis_in};

pub const OPS: Table = &[
    ("Gather", One(gather_slices)),
    ("GatherElements", One(gather_elements)),
    ("GatherND", One(gather_points)),
    ("OneHot", One(one_hot)),
    ("ReverseSequence", One(reverse_sequence)),
    ("Scatter", One(scatter_elements)),
    ("ScatterElements", One(scatter_elements)),
    ("ScatterND", One(scatter_points)),
    ("TensorScatter", One(update_cache)),
];

/// Counts negative indices from the end. There is one extent, or one for each place along the indices' last axis.
pub fn from_start(b: &mut Builder, indices: Value, extents: &[Size]) -> Result<Value> {
    ensure!(b.dtype(indices).is_integer(), "the indices cannot be {}", b.ty(indices));
    let ends = ends(b, extents)?;
    let dtype = if extents.iter().all(|n| n.is_open() || n.is_below(1u64 << 31)) && b.dtype(indices) == DType::I32 {
        DType::I32
    } else {
        DType::I64
    };
    map(b, [indices, ends], |operands| {
        let [index, end] = operands.map(|x| x.convert(dtype));
        index.unless(index.lt(0), index + end)
    })
}

/// The places that indices stand for.
fn places(b: &mut Builder, site: &Site, indices: Value, extents: &[Size]) -> Result<Value> {
    from_start(b, indices, extents).and_then(|places| checked(b, site, places, extents))
}

fn gather_slices(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, indices] = site.first()?;
    let shape = b.shape(x);
    let axis = site.axis(0, shape.len())?;
    let indices = places(b, site, indices, &[shape[axis]])?;
    let Some(known) = b.sizes(indices) else { return take(b, x, indices, axis, 0) };
    for &index in &known {
        let is_outside = index.is_below(0) || shape[axis].is_at_most(index);
        ensure!(!is_outside, "an index is out of range for axis {axis} of {}", b.ty(x));
        b.require_at_most(0, index, "an index is out of range")?;
        b.require_at_most(index + 1, shape[axis], "an index is out of range")?;
    }
    // One slice needs no indices, and slices of a shape fold where a gather would not.
    if known.is_empty() || (known.len() > 1 && b.elements(x).is_none()) {
        return take(b, x, indices, axis, 0);
    }
    let slices = known.iter().map(|&index| rearrange(b, x, axis, Size::ONE, &|_| Index::constant(index)));
    let slices = slices.collect::<Result<Vec<_>>>()?;
    let joined = b.concat(&slices, axis)?;
    b.reshape(joined, &[&shape[..axis], &b.shape(indices), &shape[axis + 1..]].concat())
}

fn gather_elements(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, indices] = site.first()?;
    let axis = site.axis(0, b.ty(x).rank())?;
    let indices = places(b, site, indices, &[b.ty(x).shape[axis]])?;
    take_along(b, x, indices, axis)
}

/// For indices whose last axis holds points of `x`: those counted from the start, and how they index.
fn points(b: &mut Builder, site: &Site) -> Result<(Value, Indexing)> {
    let [x, indices] = site.first()?;
    let (shape, rank) = (b.shape(x), b.ty(indices).rank());
    let batch = axis_in(site.int("batch_dims", 0), rank)?;
    let end = batch as u64 + fixed(b.ty(indices).shape[rank - 1], "the length of a point")?;
    ensure!(end <= shape.len() as u64, "{} cannot index {}", b.ty(indices), b.ty(x));
    let end = end as usize;
    let indexing = Indexing {
        window_axes: (rank - 1..rank - 1 + shape.len() - end).collect(),
        collapsed_axes: (batch..end).collect(),
        batching_axes: [(0..batch).collect(), (0..batch).collect()],
        indexed_axes: (batch..end).collect(),
        vector_axis: rank - 1,
    };
    Ok((places(b, site, indices, &shape[batch..end])?, indexing))
}

fn gather_points(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, (indices, indexing)) = (site.input(0)?, points(b, site)?);
    let mut sizes = b.shape(x);
    let thin = sizes.len() - indexing.window_axes.len();
    sizes[..thin].iter_mut().for_each(|size| *size = (*size).min(1));
    gather(b, x, indices, &indexing, &sizes)
}

/// Combines updates into a target with a lambda.
type Put<'a> = &'a dyn Fn(&mut Builder, Value, Value, Lambda) -> Result<Value>;

fn scatter_with(b: &mut Builder, site: &Site, put: Put) -> Result<Value> {
    let [x, _, updates] = site.first()?;
    match site.choice("reduction", &["none", "add", "mul", "min", "max", "mean"])? {
        exact @ ("none" | "min" | "max") => combine(b, [x, updates], exact, put),
        rounding => {
            Ok(widened(b, &[x, updates], |b, wide| Ok(vec![combine(b, [wide[0], wide[1]], rounding, put)?]))?[0])
        }
    }
}

fn combine(b: &mut Builder, [x, updates]: [Value; 2], reduction: &str, put: Put) -> Result<Value> {
    let dtype = b.dtype(x);
    let combiner = match reduction {
        "none" => Lambda::replace(dtype),
        "mul" => Lambda::binary(Mul, dtype),
        "min" => Lambda::binary(Min, dtype),
        "max" => Lambda::binary(Max, dtype),
        _ => Lambda::binary(Add, dtype),
    };
    let combined = put(b, x, updates, combiner.clone())?;
    if reduction != "mean" {
        return Ok(combined);
    }
    let ones = [b.splat_like(x, 1.0)?, b.splat_like(updates, 1.0)?];
    let counts = put(b, ones[0], ones[1], combiner)?;
    map(b, [combined, counts], |[sum, count]| {
        // Integers round down.
        if dtype.is_signed() {
            (sum / count).unless(sum.binary(Rem, count).lt(0), sum / count - 1)
        } else {
            sum / count
        }
    })
}

fn scatter_elements(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, indices] = site.first()?;
    let axis = site.axis(0, b.ty(x).rank())?;
    let indices = places(b, site, indices, &[b.ty(x).shape[axis]])?;
    scatter_with(b, site, &|b, x, updates, combiner| put_along(b, [x, indices, updates], axis, combiner))
}

fn scatter_points(b: &mut Builder, site: &Site) -> Result<Value> {
    let (indices, indexing) = points(b, site)?;
    scatter_with(b, site, &|b, x, updates, combiner| Ok(scatter(b, &[x], indices, &[updates], &indexing, combiner)?[0]))
}

fn update_cache(b: &mut Builder, site: &Site) -> Result<Value> {
    let [cache, update] = site.first()?;
    let shape = b.shape(update);
    let (axis, wraps) =
        (site.axis(-2, b.ty(cache).rank())?, site.choice("mode", &["linear", "circular"])? == "circular");
    let starts = site.optional(2).map_or_else(|| scalar(b, DType::I64, 0.0), Ok)?;
    let length = b.size(b.ty(cache).shape[axis], DType::I64)?;
    let operands = [along(b, starts, 0, shape.len())?, positions(b, &shape, axis)?, length];
    let places = map(
        b,
        operands,
        |[start, step, length]| if wraps { (start + step).binary(Rem, length) } else { start + step },
    )?;
    put_along(b, [cache, places, update], axis, Lambda::replace(b.dtype(cache)))
}

fn one_hot(b: &mut Builder, site: &Site) -> Result<Value> {
    let [indices, depth, values] = site.first()?;
    let depth = b.reshape(depth, &[]).and_then(|depth| b.convert(depth, DType::I64))?;
    let (depth, mut shape) = (b.resolve(depth, TYPICAL_SIZE)?[0].max(0), b.shape(indices));
    let axis = site.axis(-1, shape.len() + 1)?;
    shape.insert(axis, Size::ONE);
    let indices = b.convert(indices, DType::I64)?;
    let indices = b.reshape(indices, &shape)?;
    shape[axis] = depth;
    let (classes, indices) = (positions(b, &shape, axis)?, from_start(b, indices, &[depth])?);
    let (off, on) = (b.slice_axis(values, 0, 0, 1)?, b.slice_axis(values, 0, 1, 2)?);
    map(b, [indices, classes, off, on], |[index, class, off, on]| off.unless(index.eq(class), on))
}

/// Reverses the first `lengths[n]` steps of each sequence `n`.
pub fn reverse_prefixes(b: &mut Builder, x: Value, lengths: Value, [batch, time]: [usize; 2]) -> Result<Value> {
    let shape = b.shape(x);
    extents::<1>(b, lengths)?;
    let operands = [along(b, lengths, batch, shape.len())?, positions(b, &shape, time)?];
    let sources = map(b, operands, |[length, step]| {
        let mirrored = length.convert(DType::I64) - 1 - step;
        mirrored.unless(mirrored.lt(0), step)
    })?;
    let sources = expand(b, sources, &shape)?;
    take_along(b, x, sources, time)
}

fn reverse_sequence(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, lengths] = site.first()?;
    let axis = |key, default| axis_in(site.int(key, default), b.ty(x).rank());
    let axes = [axis("batch_axis", 1)?, axis("time_axis", 0)?];
    reverse_prefixes(b, x, lengths, axes)
}

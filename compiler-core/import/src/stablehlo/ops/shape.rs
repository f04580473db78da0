//! Ops that rearrange elements. A `dynamic_` op is its static twin, with the sizes that its shape operands hold.

use davit_ir::scalar::ScalarOp;
use davit_ir::tensor::{Builder, Op, Padding, Value};
use davit_ir::{DType, Diagnostic, Result, Size, TensorType, ensure};

use super::Site;
use crate::decompose::arrays::stack;
use crate::decompose::indexing::dynamic_slice;
use crate::stablehlo::syntax::{malformed, narrow};

pub fn build(b: &mut Builder, name: &str, site: &Site) -> Result<Option<Value>> {
    let attributes = site.attributes;
    let only = || site.exactly().map(|[x]| x);
    let with_shape =
        |b: &mut Builder| site.exactly().and_then(|[x, shape]| Ok((x, site.extents(b, shape, "the shape")?)));
    let result = match name {
        "iota" => b.iota(site.result_type()?, attributes.integer("dim|iota_dimension")?),
        "dynamic_iota" => {
            let ty = TensorType { dtype: site.result_dtype()?, shape: site.extents(b, only()?, "the shape")? };
            b.iota(ty, attributes.integer("dim|iota_dimension")?)
        }
        "broadcast_in_dim" => {
            b.broadcast(only()?, &attributes.integers("dims|broadcast_dimensions")?, &site.result_type()?.shape)
        }
        "dynamic_broadcast_in_dim" => {
            let (x, shape) = with_shape(b)?;
            b.broadcast(x, &attributes.integers("dims|broadcast_dimensions")?, &shape)
        }
        "broadcast" => {
            let (x, sizes) = (only()?, Size::all(&attributes.integers("sizes|broadcast_sizes")?));
            let shape = [&sizes[..], &b.ty(x).shape].concat();
            b.broadcast(x, &(sizes.len()..shape.len()).collect::<Vec<_>>(), &shape)
        }
        "reshape" => b.reshape(only()?, &site.result_type()?.shape),
        "dynamic_reshape" => with_shape(b).and_then(|(x, shape)| b.reshape(x, &shape)),
        "transpose" => b.transpose(only()?, &attributes.integers("dims|permutation")?),
        "reverse" => b.reverse(only()?, &attributes.integers("dims|dimensions")?),
        "concatenate" => b.concat(site.operands, attributes.integer("dim|dimension")?),
        "slice" => ranges(b, site).and_then(|ranges| b.slice(only()?, &ranges)),
        "real_dynamic_slice" => real_dynamic_slice(b, site),
        "pad" | "dynamic_pad" => pad(b, site),
        "get_dimension_size" => {
            let axis: usize = attributes.integer("dim|dimension")?;
            let extent = b.ty(only()?).shape.get(axis).copied().filter(|extent| extent.range().0 <= i32::MAX.into());
            let extent =
                extent.ok_or_else(|| Diagnostic::invalid(format!("axis {axis} is missing, or too long for an i32")))?;
            b.size(extent, DType::I32)
        }
        _ => return Ok(None),
    };
    result.map(Some)
}

fn ranges(b: &mut Builder, site: &Site) -> Result<Vec<(Size, Size, u64)>> {
    if let Some(ranges) = site.attributes.get("ranges") {
        let ranges = ranges.as_list().iter().map(|range| {
            match narrow::<u64>(&range.integers().unwrap_or_default(), "ranges")?[..] {
                [start, end] => Ok((start.into(), end.into(), 1)),
                [start, end, step] => Ok((start.into(), end.into(), step)),
                _ => Err(malformed("ranges")),
            }
        });
        return ranges.collect();
    }
    zip3(site.list(b, 1, "start_indices")?, site.list(b, 2, "limit_indices")?, site.numbers(b, 3, "strides")?)
}

fn zip3<A, B, C>(a: Vec<A>, b: Vec<B>, c: Vec<C>) -> Result<Vec<(A, B, C)>> {
    ensure!(a.len() == b.len() && a.len() == c.len(), "its lists have {}, {} and {} items", a.len(), b.len(), c.len());
    Ok(a.into_iter().zip(b).zip(c).map(|((a, b), c)| (a, b, c)).collect())
}

fn pad(b: &mut Builder, site: &Site) -> Result<Value> {
    let (&[mut x, fill], _) = site.leading()?;
    let (low, high) = (site.list(b, 2, "low|edge_padding_low")?, site.list(b, 3, "high|edge_padding_high")?);
    let mut padding = Vec::new();
    for (axis, (low, mut high, gap)) in
        zip3(low, high, site.counts(b, 4, "interior|interior_padding")?)?.into_iter().enumerate()
    {
        if gap.is_open() && axis < b.ty(x).rank() {
            // The gap after the last element is taken off again.
            high -= gap * b.ty(x).shape[axis].min(1);
            x = with_gaps(b, x, fill, axis, gap)?;
        }
        padding.push(Padding { low, high, interior: gap.fixed().unwrap_or(0) });
    }
    b.pad(x, fill, padding)
}

/// Puts `gap` copies of `fill` after each slice along `axis`.
fn with_gaps(b: &mut Builder, x: Value, fill: Value, axis: usize, gap: Size) -> Result<Value> {
    let (mut shape, column) = (b.shape(x), stack(b, &[x], axis + 1)?);
    let mut padding = vec![Padding::default(); shape.len() + 1];
    padding[axis + 1].high = gap;
    shape[axis] *= gap + 1;
    b.pad(column, fill, padding).and_then(|rows| b.reshape(rows, &shape))
}

/// JAX writes a `dynamic_slice` of polymorphic size as this op, with limits that are the starts plus the sizes.
fn real_dynamic_slice(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, starts, limits, _] = site.exactly()?;
    let sizes = match b.maker(limits).map(|node| (&node.op, &node.operands[..])) {
        _ if b.sizes(starts).is_some() => None,
        // Sizes that are all zero leave no sum behind.
        _ if limits == starts => Some(b.splat_like(starts, 0.0)?),
        Some((Op::Elementwise(ScalarOp::Add), &[base, sizes] | &[sizes, base])) if base == starts => Some(sizes),
        _ => None,
    };
    match sizes {
        Some(sizes) if site.numbers(b, 3, "strides")?.iter().all(|&stride| stride == 1) => {
            let sizes = site.extents(b, sizes, "the size")?;
            let start = |n| b.slice_axis(starts, 0, n, n + 1).and_then(|start| b.reshape(start, &[]));
            let starts = (0..sizes.len() as u64).map(start).collect::<Result<Vec<_>>>()?;
            dynamic_slice(b, x, &starts, &sizes)
        }
        _ => ranges(b, site).and_then(|ranges| b.slice(x, &ranges)),
    }
}
